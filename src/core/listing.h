/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_LISTING_H
#define SLUICE_LISTING_H

#include <linux/sluice.h>

/**
 * struct sluice_listing - a snapshot that a layer fills under its own locks
 * @entries: zeroed room for @capacity entries
 * @entry_size: the size of one entry
 * @capacity: the number of entries that fit; zero to count only
 * @count: entries offered so far, whether or not they fitted
 */
struct sluice_listing {
	void *entries;
	size_t entry_size;
	u32 capacity;
	u32 count;
};

/* Counts one more entry. Returns the entry to fill in, or NULL if the listing is full. */
static inline void *sluice_listing_add(struct sluice_listing *listing)
{
	u32 index = listing->count++;

	return index < listing->capacity ? listing->entries + index * listing->entry_size : NULL;
}

#endif /* SLUICE_LISTING_H */
