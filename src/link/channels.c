// SPDX-License-Identifier: GPL-2.0-only
/*
 * A link's channels, by number. The entries belong to the channel layer.
 *
 * Each end numbers the channels that it opens from zero up. So each end's numbers have an XArray
 * of their own: under SLUICE_CHANNEL_YOURS the peer's would lie six levels deep.
 */
#include "internal.h"

void sluice_link_init_ids(struct sluice_link *link)
{
	for (int i = 0; i < ARRAY_SIZE(link->channels); i++) {
		xa_init_flags(&link->channels[i], XA_FLAGS_ALLOC | XA_FLAGS_LOCK_BH);
		link->last_erased[i] = U32_MAX;
	}
}

void sluice_link_destroy_ids(struct sluice_link *link)
{
	for (int i = 0; i < ARRAY_SIZE(link->channels); i++)
		xa_destroy(&link->channels[i]);
}

static bool sluice_id_is_peers(u32 id)
{
	return id & SLUICE_CHANNEL_YOURS;
}

static struct xarray *sluice_link_table(struct sluice_link *link, u32 id)
{
	return &link->channels[sluice_id_is_peers(id)];
}

static u32 sluice_id_index(u32 id)
{
	return id & ~SLUICE_CHANNEL_YOURS;
}

/* Allocates a number for a channel that this end opens. A NULL @entry only reserves the number. */
int sluice_link_alloc_id(struct sluice_link *link, u32 *id, void *entry)
{
	return xa_alloc_cyclic_bh(sluice_link_table(link, 0), id, entry, xa_limit_31b,
				  &link->next_channel, GFP_KERNEL);
}

/* Fills a number that is reserved or in use, which cannot fail. Call with bottom halves off. */
void sluice_link_fill_id(struct sluice_link *link, u32 id, void *entry)
{
	xa_store(sluice_link_table(link, id), sluice_id_index(id), entry, GFP_ATOMIC);
}

/* Enters a number that the peer has chosen. Call with bottom halves off. */
int sluice_link_insert_id(struct sluice_link *link, u32 id, void *entry)
{
	void *old;

	/* Only the link's receiver inserts, so the number stays free between the two steps. */
	if (sluice_link_find_id(link, id))
		return -EBUSY;
	old = xa_store(sluice_link_table(link, id), sluice_id_index(id), entry,
		       GFP_ATOMIC | __GFP_NOWARN);
	return xa_err(old);
}

/*
 * The number stays reserved until the next one is erased. Otherwise, with one short connection
 * after another, the XArray would build and free a path of nodes for each. Call with bottom halves
 * off.
 */
void sluice_link_erase_id(struct sluice_link *link, u32 id)
{
	struct xarray *table = sluice_link_table(link, id);

	sluice_link_fill_id(link, id, NULL);
	xa_release(table, xchg(&link->last_erased[sluice_id_is_peers(id)], sluice_id_index(id)));
}

void *sluice_link_find_id(struct sluice_link *link, u32 id)
{
	return xa_load(sluice_link_table(link, id), sluice_id_index(id));
}

/* Returns the first entry from the number *@next on, and moves *@next past that entry. */
void *sluice_link_next_id(struct sluice_link *link, u64 *next)
{
	unsigned long index;
	void *entry = NULL;

	while (!entry && *next <= U32_MAX) {
		index = sluice_id_index(*next);
		entry = xa_find(sluice_link_table(link, *next), &index, INT_MAX, XA_PRESENT);
		*next = (*next & SLUICE_CHANNEL_YOURS) + (entry ? index : INT_MAX) + 1;
	}
	return entry;
}
