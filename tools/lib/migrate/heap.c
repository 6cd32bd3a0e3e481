// SPDX-License-Identifier: MIT
/*
 * Chunks with boundary tags, which join their free neighbours. Memory that has never been
 * allocated is never touched, so the unused part of an object costs nothing to move.
 */
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "heap.h"

#define ALIGNMENT	16
#define USED		1
/* Chunks to try in the bin that may have one large enough, before one where all are. */
#define SEARCH_STEPS	8

struct sluice_chunk {
	size_t size;			/* with these two, and with USED */
	size_t size_before;		/* zero in the first */
	/* Only while it is free. */
	_Alignas(ALIGNMENT) struct sluice_chunk *next;
	struct sluice_chunk *previous;
};

#define HEADER		offsetof(struct sluice_chunk, next)
#define MIN_CHUNK	sizeof(struct sluice_chunk)

static unsigned int sluice_heap_bin(size_t size)
{
	return SLUICE_HEAP_BINS - 1 - __builtin_clzl(size);
}

static struct sluice_chunk *sluice_chunk_at(void *base, ptrdiff_t offset)
{
	return (struct sluice_chunk *)((char *)base + offset);
}

/* The one that starts @size after @chunk, or NULL at the end. */
static struct sluice_chunk *sluice_chunk_after(struct sluice_heap *heap, struct sluice_chunk *chunk,
					       size_t size)
{
	chunk = sluice_chunk_at(chunk, size);
	return chunk == sluice_chunk_at(heap, heap->size) ? NULL : chunk;
}

static void sluice_chunk_release(struct sluice_heap *heap, struct sluice_chunk *chunk, size_t size)
{
	struct sluice_chunk **bin = &heap->bins[sluice_heap_bin(size)];
	struct sluice_chunk *after = sluice_chunk_after(heap, chunk, size);

	chunk->size = size;
	if (after)
		after->size_before = size;
	chunk->previous = NULL;
	chunk->next = *bin;
	if (*bin)
		(*bin)->previous = chunk;
	*bin = chunk;
}

static void sluice_chunk_unlist(struct sluice_heap *heap, const struct sluice_chunk *chunk)
{
	if (chunk->previous)
		chunk->previous->next = chunk->next;
	else
		heap->bins[sluice_heap_bin(chunk->size)] = chunk->next;
	if (chunk->next)
		chunk->next->previous = chunk->previous;
}

void sluice_heap_init(struct sluice_heap *heap, size_t size)
{
	struct sluice_chunk *all = sluice_chunk_at(heap, sizeof(*heap));

	memset(heap, 0, sizeof(*heap));
	heap->size = size;
	all->size_before = 0;
	sluice_chunk_release(heap, all, size - sizeof(*heap));
}

static struct sluice_chunk *sluice_heap_find(const struct sluice_heap *heap, size_t size)
{
	unsigned int bin = sluice_heap_bin(size), steps = 0;
	struct sluice_chunk *chunk = heap->bins[bin], *larger = NULL;

	while (!larger && ++bin < SLUICE_HEAP_BINS)
		larger = heap->bins[bin];
	for (; chunk && (!larger || steps++ < SEARCH_STEPS); chunk = chunk->next) {
		if (chunk->size >= size)
			return chunk;
	}
	return larger;
}

/* Of the chunk for an allocation. */
static size_t sluice_chunk_size(size_t size)
{
	return HEADER + ((size ?: 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* Makes @chunk, which is in no bin and has @room, one in use of @size. No free chunk follows it. */
static void *sluice_chunk_use(struct sluice_heap *heap, struct sluice_chunk *chunk, size_t room,
			      size_t size)
{
	struct sluice_chunk *after;

	if (room - size < MIN_CHUNK)
		size = room;
	chunk->size = size | USED;
	after = sluice_chunk_after(heap, chunk, size);
	if (after)
		after->size_before = size;
	if (room > size)
		sluice_chunk_release(heap, after, room - size);
	return sluice_chunk_at(chunk, HEADER);
}

void *sluice_heap_alloc(struct sluice_heap *heap, size_t alignment, size_t size)
{
	size_t slack = alignment > ALIGNMENT ? alignment + MIN_CHUNK : 0, skip, room;
	struct sluice_chunk *chunk;

	if (!alignment || (alignment & (alignment - 1)) || alignment > heap->size ||
	    size > heap->size || (slack && heap->size - size < slack))
		return NULL;
	size = sluice_chunk_size(size);
	chunk = sluice_heap_find(heap, size + slack);
	if (!chunk)
		return NULL;
	sluice_chunk_unlist(heap, chunk);
	room = chunk->size;
	skip = -((uintptr_t)chunk + HEADER) % alignment;
	if (skip) {
		/* What is skipped must be large enough to be a chunk. */
		skip += skip < MIN_CHUNK ? alignment : 0;
		sluice_chunk_release(heap, chunk, skip);
	}
	return sluice_chunk_use(heap, sluice_chunk_at(chunk, skip), room - skip, size);
}

/* As far as its tags and its neighbours' can tell. */
static bool sluice_heap_has_allocated(struct sluice_heap *heap, const void *memory)
{
	size_t offset = (uintptr_t)memory - (uintptr_t)heap - HEADER, size;
	struct sluice_chunk *chunk, *after;

	if (offset < sizeof(*heap) || offset > heap->size - MIN_CHUNK || offset % ALIGNMENT)
		return false;
	chunk = sluice_chunk_at(heap, offset);
	size = chunk->size - USED;
	if (size % ALIGNMENT || size < MIN_CHUNK || size > heap->size - offset ||
	    chunk->size_before % ALIGNMENT || chunk->size_before > offset - sizeof(*heap))
		return false;
	after = sluice_chunk_after(heap, chunk, size);
	if (after && after->size_before != size)
		return false;
	if (!chunk->size_before)
		return offset == sizeof(*heap);
	return (sluice_chunk_at(chunk, -chunk->size_before)->size & ~USED) == chunk->size_before;
}

int sluice_heap_free(struct sluice_heap *heap, void *memory)
{
	struct sluice_chunk *chunk, *before, *after;
	size_t size;

	if (!sluice_heap_has_allocated(heap, memory))
		return -EINVAL;
	chunk = sluice_chunk_at(memory, -HEADER);
	size = chunk->size - USED;
	before = sluice_chunk_at(chunk, -chunk->size_before);
	after = sluice_chunk_after(heap, chunk, size);
	/* So that a second free is noticed, also after it has joined the one before. */
	chunk->size = size;
	if (after && !(after->size & USED)) {
		sluice_chunk_unlist(heap, after);
		size += after->size;
	}
	if (before != chunk && !(before->size & USED)) {
		sluice_chunk_unlist(heap, before);
		size += before->size;
		chunk = before;
	}
	sluice_chunk_release(heap, chunk, size);
	return 0;
}

/* In place, if that is possible. A failure leaves @memory as it is. */
void *sluice_heap_realloc(struct sluice_heap *heap, void *memory, size_t size)
{
	struct sluice_chunk *chunk, *after;
	size_t old_size, spare;
	void *moved;

	if (size > heap->size || !sluice_heap_has_allocated(heap, memory))
		return NULL;
	chunk = sluice_chunk_at(memory, -HEADER);
	old_size = chunk->size - USED;
	after = sluice_chunk_after(heap, chunk, old_size);
	spare = after && !(after->size & USED) ? after->size : 0;
	if (sluice_chunk_size(size) <= old_size + spare) {
		if (spare)
			sluice_chunk_unlist(heap, after);
		return sluice_chunk_use(heap, chunk, old_size + spare, sluice_chunk_size(size));
	}
	moved = sluice_heap_alloc(heap, 1, size);
	if (moved) {
		memcpy(moved, memory, old_size - HEADER);
		sluice_heap_free(heap, memory);
	}
	return moved;
}
