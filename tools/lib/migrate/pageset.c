// SPDX-License-Identifier: MIT
/* Sets of pages, as bitmaps. */
#include <stdlib.h>

#include "migrate.h"

#define BITS	(8 * sizeof(unsigned long))

/* The caller frees the words. */
int sluice_pageset_init(struct sluice_pageset *set, __u32 pages)
{
	*set = (struct sluice_pageset){ calloc(pages / BITS + 1, sizeof(*set->words)), pages, 0 };
	return set->words ? 0 : -ENOMEM;
}

bool sluice_pageset_has(const struct sluice_pageset *set, __u32 page)
{
	return page < set->pages && set->words[page / BITS] >> page % BITS & 1;
}

void sluice_pageset_put(struct sluice_pageset *set, __u32 page, bool present)
{
	if (sluice_pageset_has(set, page) == present)
		return;
	set->words[page / BITS] ^= 1UL << page % BITS;
	set->count += present ? 1 : -1;
}

/* The first at @from or after it, or else the number of pages. */
__u32 sluice_pageset_next(const struct sluice_pageset *set, __u32 from)
{
	for (; set->count && from < set->pages; from += BITS - from % BITS) {
		unsigned long rest = set->words[from / BITS] >> from % BITS;

		if (rest)
			return from + __builtin_ctzl(rest);
	}
	return set->pages;
}

/* How many there are in a row, up to @most. */
__u32 sluice_pageset_run(const struct sluice_pageset *set, __u32 first, __u32 most)
{
	__u32 count = 0;

	while (count < most && sluice_pageset_has(set, first + count))
		count++;
	return count;
}
