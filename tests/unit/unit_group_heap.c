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

static void take(struct sluice_heap *heap, size_t i)
{
	slots[i].size = random() % (random() % 8 ? 200 : 20000);
	slots[i].memory = sluice_heap_alloc(heap, slots[i].size);
	if (!slots[i].memory)
		return;
	CHECK(!((uintptr_t)slots[i].memory % 16));
	memset(slots[i].memory, i, slots[i].size);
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
		if (slots[i].memory) {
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
	CHECK(!sluice_heap_alloc(heap, whole + 1) && !sluice_heap_alloc(heap, SIZE_MAX));
	all = sluice_heap_alloc(heap, whole);
	CHECK(all && !sluice_heap_alloc(heap, 0) && !heap->root);
	CHECK(sluice_heap_free(heap, heap) == -EINVAL && sluice_heap_free(heap, slots) == -EINVAL);
	CHECK(!sluice_heap_free(heap, all));
	free(heap);
	return 0;
}
