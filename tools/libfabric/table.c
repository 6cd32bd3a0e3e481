// SPDX-License-Identifier: MIT
/* Tables that grow as their entries are needed. */
#include "provider.h"

/* Makes @index valid in a table. New entries are zero. Returns NULL if there is no memory. */
void *sfi_table_reach(void *table, size_t *count, size_t size, size_t index)
{
	size_t wanted = 2 * index + 1;
	char *larger;

	if (index < *count)
		return table;
	larger = reallocarray(table, wanted, size);
	if (!larger)
		return NULL;
	memset(larger + *count * size, 0, (wanted - *count) * size);
	*count = wanted;
	return larger;
}
