/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Pages that have been passed on, to be used again when all others have let go of them.
 * A new page costs more, since most kernels clear it. The owner provides the lock.
 */
#ifndef SLUICE_SPARES_H
#define SLUICE_SPARES_H

#include <linux/mm.h>

/* Twice as many as a link has in flight, so that one is free before it is pushed out. */
#define SLUICE_SPARES	64

/**
 * struct sluice_spares - see above; all zero when new
 * @pages: each with a reference
 * @oldest: counts those that have left
 * @next: and those that have come
 */
struct sluice_spares {
	struct page *pages[SLUICE_SPARES];
	u32 oldest;
	u32 next;
};

static inline void sluice_spares_drop_oldest(struct sluice_spares *spares)
{
	put_page(spares->pages[spares->oldest++ % SLUICE_SPARES]);
}

/* Takes a reference of its own. */
static inline void sluice_spares_add(struct sluice_spares *spares, struct page *page)
{
	if (spares->next - spares->oldest == SLUICE_SPARES)
		sluice_spares_drop_oldest(spares);
	get_page(page);
	spares->pages[spares->next++ % SLUICE_SPARES] = page;
}

/* Returns a page that is the caller's alone, with its old bytes, or NULL. */
static inline struct page *sluice_spares_take(struct sluice_spares *spares)
{
	struct page *page = spares->pages[spares->oldest % SLUICE_SPARES];

	if (spares->oldest == spares->next || page_ref_count(page) != 1)
		return NULL;
	spares->oldest++;
	return page;
}

static inline void sluice_spares_drop(struct sluice_spares *spares)
{
	while (spares->oldest != spares->next)
		sluice_spares_drop_oldest(spares);
}

#endif /* SLUICE_SPARES_H */
