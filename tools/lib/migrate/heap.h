/* SPDX-License-Identifier: MIT */
/* The allocator within an object. All its state is in that memory, and so moves with it. */
#ifndef SLUICE_MIGRATE_HEAP_H
#define SLUICE_MIGRATE_HEAP_H

#include <stddef.h>

#define SLUICE_HEAP_BINS	(8 * sizeof(size_t))

struct sluice_heap {
	void *root;					/* the program's */
	size_t size;					/* with this header */
	struct sluice_chunk *bins[SLUICE_HEAP_BINS];	/* free chunks, by their size's logarithm */
} __attribute__((aligned(16)));

/* @size is a multiple of 16, and at least 1 KiB. */
void sluice_heap_init(struct sluice_heap *heap, size_t size);
void *sluice_heap_alloc(struct sluice_heap *heap, size_t alignment, size_t size);
void *sluice_heap_realloc(struct sluice_heap *heap, void *memory, size_t size);
int sluice_heap_free(struct sluice_heap *heap, void *memory);

#endif /* SLUICE_MIGRATE_HEAP_H */
