// SPDX-License-Identifier: GPL-2.0-only
/*
 * Counting pinned pages against their user's RLIMIT_MEMLOCK.
 *
 * The count is per user, as in io_uring: a limit per process could be multiplied by fork. A pin
 * on any part of a huge page keeps all of it in memory, so the whole huge page is charged. A
 * huge page is charged once for all the user's regions, since many small buffers may share one.
 */
#include <linux/hashtable.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "memlock.h"

/**
 * struct sluice_huge_pin - a large folio that a user has pinned
 * @node: in sluice_huge_pins
 * @folio: the folio, which cannot be split while it is pinned
 * @user: the user who is charged for @folio
 * @runs: runs of consecutive pages of @folio, in all of @user's regions
 */
struct sluice_huge_pin {
	struct hlist_node node;
	const struct folio *folio;
	const struct user_struct *user;
	unsigned long runs;
};

/* Covers sluice_huge_pins and its entries. */
static DEFINE_MUTEX(sluice_huge_pins_lock);
static DEFINE_HASHTABLE(sluice_huge_pins, 10);

static int sluice_memlock_add(struct user_struct *user, unsigned long pages)
{
	unsigned long limit = rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT;
	long before = atomic_long_read(&user->locked_vm);

	do {
		if (before + pages > limit)
			return -EDQUOT;
	} while (!atomic_long_try_cmpxchg(&user->locked_vm, &before, before + pages));
	return 0;
}

static struct sluice_huge_pin *sluice_huge_pin_find(const struct user_struct *user,
						    const struct folio *folio)
{
	struct sluice_huge_pin *pin;

	hash_for_each_possible(sluice_huge_pins, pin, node, (unsigned long)folio) {
		if (pin->folio == folio && pin->user == user)
			return pin;
	}
	return NULL;
}

static int sluice_huge_pin_add(struct user_struct *user, struct folio *folio)
{
	struct sluice_huge_pin *pin = kmalloc(sizeof(*pin), GFP_KERNEL_ACCOUNT);
	int err = pin ? sluice_memlock_add(user, folio_nr_pages(folio)) : -ENOMEM;

	if (err) {
		kfree(pin);
		return err;
	}
	*pin = (struct sluice_huge_pin) { .folio = folio, .user = user, .runs = 1 };
	hash_add(sluice_huge_pins, &pin->node, (unsigned long)folio);
	return 0;
}

static bool sluice_page_starts_run(const struct bio_vec *pages, unsigned long at)
{
	return !at || page_folio(pages[at].bv_page) != page_folio(pages[at - 1].bv_page);
}

/* Charges @pages[@at] against the current task's limit. Earlier pages must be charged already. */
int sluice_memlock_charge(struct user_struct *user, const struct bio_vec *pages, unsigned long at)
{
	struct folio *folio = page_folio(pages[at].bv_page);
	struct sluice_huge_pin *pin;
	int err = 0;

	if (!folio_test_large(folio))
		return sluice_memlock_add(user, 1);
	if (!sluice_page_starts_run(pages, at))
		return 0;

	mutex_lock(&sluice_huge_pins_lock);
	pin = sluice_huge_pin_find(user, folio);
	if (pin)
		pin->runs++;
	else
		err = sluice_huge_pin_add(user, folio);
	mutex_unlock(&sluice_huge_pins_lock);
	return err;
}

/* Returns how many pages no longer count. */
static unsigned long sluice_huge_pin_put(struct user_struct *user, struct folio *folio)
{
	struct sluice_huge_pin *pin;
	bool last;

	mutex_lock(&sluice_huge_pins_lock);
	pin = sluice_huge_pin_find(user, folio);
	last = !WARN_ON_ONCE(!pin) && !--pin->runs;
	if (last) {
		hash_del(&pin->node);
		kfree(pin);
	}
	mutex_unlock(&sluice_huge_pins_lock);
	return last ? folio_nr_pages(folio) : 0;
}

/* Uncharges a region's first @count pages, which must still be pinned. */
void sluice_memlock_uncharge(struct user_struct *user, const struct bio_vec *pages,
			     unsigned long count)
{
	unsigned long at, freed = 0;
	struct folio *folio;

	for (at = 0; at < count; at++) {
		folio = page_folio(pages[at].bv_page);
		if (!folio_test_large(folio))
			freed++;
		else if (sluice_page_starts_run(pages, at))
			freed += sluice_huge_pin_put(user, folio);
		cond_resched();
	}
	atomic_long_sub(freed, &user->locked_vm);
}
