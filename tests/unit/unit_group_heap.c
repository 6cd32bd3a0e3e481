// SPDX-License-Identifier: GPL-2.0-only
/* The allocator within an object, under random use. */
#include <stdint.h>

#include "migrate/heap.h"
#include "unit.h"

#define SIZE	(256 << 10)
#define SLOTS	500

static struct {
	unsigned char *memory;
	size_t size;
} slots[SLOTS];

static size_t any_size(void)
{
	return random() % (random() % 8 ? 200 : 20000);
}

static void take(struct sluice_heap *heap, size_t i)
{
	size_t alignment = 1UL << random() % (random() % 4 ? 5 : 13);

	slots[i].size = any_size();
	slots[i].memory = sluice_heap_alloc(heap, alignment, slots[i].size);
	if (!slots[i].memory)
		return;
	CHECK(!((uintptr_t)slots[i].memory % 16) && !((uintptr_t)slots[i].memory % alignment));
	memset(slots[i].memory, i, slots[i].size);
}

static void resize(struct sluice_heap *heap, size_t i)
{
	size_t size = any_size();
	unsigned char *memory = sluice_heap_realloc(heap, slots[i].memory, size);

	CHECK(size > slots[i].size || memory == slots[i].memory);
	if (!memory)
		return;
	for (size_t j = 0; j < size && j < slots[i].size; j++)
		CHECK(memory[j] == (unsigned char)i);
	slots[i].memory = memset(memory, i, size);
	slots[i].size = size;
}

static void give_back(struct sluice_heap *heap, size_t i)
{
	for (size_t j = 0; j < slots[i].size; j++)
		CHECK(slots[i].memory[j] == (unsigned char)i);
	CHECK(sluice_heap_free(heap, slots[i].memory + 8) == -EINVAL);
	CHECK(!sluice_heap_free(heap, slots[i].memory));
	CHECK(sluice_heap_free(heap, slots[i].memory) == -EINVAL);
	slots[i].memory = NULL;
}

int main(void)
{
	struct sluice_heap *heap = aligned_alloc(16, SIZE);
	size_t whole = SIZE - sizeof(*heap) - 16, refusals = 0;
	void *all;

	CHECK(heap);
	sluice_heap_init(heap, SIZE);
	for (int round = 0; round < 100000; round++) {
		size_t i = random() % SLOTS;

		CASE("round %d", round);
		if (slots[i].memory && !(random() % 3)) {
			resize(heap, i);
		} else if (slots[i].memory) {
			give_back(heap, i);
		} else {
			take(heap, i);
			refusals += !slots[i].memory;
		}
	}
	CHECK(refusals > 100 && refusals < 10000);

	CASE("a heap that is all free again");
	for (size_t i = 0; i < SLOTS; i++) {
		if (slots[i].memory)
			give_back(heap, i);
	}
	CHECK(!sluice_heap_alloc(heap, 1, whole + 1) && !sluice_heap_alloc(heap, 1, SIZE_MAX));
	CHECK(!sluice_heap_alloc(heap, 0, 1) && !sluice_heap_alloc(heap, 48, 1) &&
	      !sluice_heap_alloc(heap, SIZE_MAX / 2 + 1, 1));
	all = sluice_heap_alloc(heap, 1, 1);
	CHECK(sluice_heap_realloc(heap, all, whole) == all);
	CHECK(!sluice_heap_realloc(heap, all, whole + 1) && !sluice_heap_realloc(heap, slots, 1));
	CHECK(all && !sluice_heap_alloc(heap, 1, 0) && !heap->root);
	CHECK(sluice_heap_free(heap, heap) == -EINVAL && sluice_heap_free(heap, slots) == -EINVAL);
	CHECK(!sluice_heap_free(heap, all));
	free(heap);
	return 0;
}
