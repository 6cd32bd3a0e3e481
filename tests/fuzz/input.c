// SPDX-License-Identifier: GPL-2.0-only
/* Reading an input, and changing one that is a list of events. */
#include "fuzz.h"

static const u8 *input, *input_end;

void input_start(const u8 *data, size_t size)
{
	input = data;
	input_end = data + size;
}

size_t input_left(void)
{
	return input_end - input;
}

u64 take(unsigned int bytes)
{
	u64 value = 0;

	for (unsigned int i = 0; i < bytes && input_left(); i++)
		value |= (u64)*input++ << 8 * i;
	return value;
}

/* libFuzzer's own changes would shift the bytes, and so turn all later events into others. */
size_t mutate_events(u8 *data, size_t size, size_t max_size, unsigned int seed, size_t width)
{
	size_t count = size / width;

	for (int changes = 1 + rand_r(&seed) % 4; changes; changes--) {
		size_t at = rand_r(&seed) % (count + 1), run = 1 + rand_r(&seed) % 6;
		size_t from = rand_r(&seed) % (count + 1);
		int how = rand_r(&seed) % 6;

		if (how < 3 && (count + run) * width <= max_size) {
			memmove(data + (at + run) * width, data + at * width, (count - at) * width);
			count += run;
			if (how == 0)
				memmove(data + at * width, data + from * width, run * width);
			for (size_t i = 0; how && i < run * width; i++)
				data[at * width + i] = rand_r(&seed) >> 8;
		} else if (how < 4 && at + run < count) {
			count -= run;
			memmove(data + at * width, data + (at + run) * width, (count - at) * width);
		} else if (at < count) {
			data[at * width + rand_r(&seed) % width] = rand_r(&seed) >> 8;
		}
	}
	return count * width;
}
