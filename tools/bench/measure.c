// SPDX-License-Identifier: GPL-2.0-only
/* Timing, and checking what arrives. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

/* Of the time that is counted. */
#define WARM_UP	0.25

void pattern_make(struct bench *bench)
{
	bench->pattern = bench_alloc(bench->size);
	/* A prime, so that a shift by whole pages shows. None is zero, as fresh memory is. */
	for (long i = 0; i < bench->size; i++)
		bench->pattern[i] = 1 + i % 251;
}

/* @offset is the place in a stream. Only the two ends are looked at, unless all was asked for. */
void pattern_check(const struct bench *bench, const char *data, uint64_t offset, size_t len)
{
	size_t at = offset % bench->size, part;
	bool right = data[0] == bench->pattern[at] &&
		     data[len - 1] == bench->pattern[(offset + len - 1) % bench->size];

	for (; bench->verify && right && len; data += part, len -= part, at = 0) {
		part = len < bench->size - at ? len : bench->size - at;
		right = !memcmp(data, bench->pattern + at, part);
	}
	if (!right)
		bench_fail("wrong data has arrived");
}

void figure_add(struct bench *bench, const char *name, double value)
{
	char text[32];

	snprintf(text, sizeof(text), "%.*f", value < 10000 ? 2 : 0, value);
	json_object_object_add(bench->figures, name, json_object_new_double_s(value, text));
}

struct stopwatch stopwatch_start(const struct bench *bench)
{
	double start = now(), warm = start + WARM_UP * bench->ms / 1e3;

	return (struct stopwatch){ .warm = warm, .end = warm + bench->ms / 1e3, .first = start };
}

/* An operation that began at @start has just ended. Returns whether to go on. */
bool stopwatch_sample(struct stopwatch *watch, double start)
{
	watch->last = now();
	if (start < watch->warm)
		return true;
	if (watch->count == watch->capacity) {
		watch->capacity = 2 * watch->capacity + 4096;
		watch->samples = reallocarray(watch->samples, watch->capacity, sizeof(double));
		if (!watch->samples)
			bench_fail("cannot keep the times: %m");
	}
	if (!watch->count)
		watch->first = start;
	watch->samples[watch->count++] = watch->last - start;
	return watch->last < watch->end;
}

/* These bytes have arrived by now. The warm-up is dropped only when something follows it. */
void stopwatch_count(struct stopwatch *watch, size_t bytes)
{
	double time = now();

	if (!bytes)
		return;
	if (watch->bytes && watch->last < watch->warm && time >= watch->warm) {
		watch->first = watch->last;
		watch->bytes = 0;
	}
	watch->last = time;
	watch->bytes += bytes;
}

void report_latency(struct bench *bench, struct stopwatch *watch)
{
	static const struct {
		const char *name;
		double share;
	} ranks[] = { { "p50_us", .5 }, { "p90_us", .9 }, { "p99_us", .99 }, { "max_us", 1 } };
	double sum = 0;

	qsort(watch->samples, watch->count, sizeof(double), compare_doubles);
	for (size_t i = 0; i < watch->count; i++)
		sum += watch->samples[i];
	figure_add(bench, "mean_us", sum / watch->count * 1e6);
	for (size_t i = 0; i < sizeof(ranks) / sizeof(ranks[0]); i++)
		figure_add(bench, ranks[i].name,
			   watch->samples[(size_t)(ranks[i].share * (watch->count - 1) + .5)] * 1e6);
	figure_add(bench, "per_second", watch->count / (watch->last - watch->first));
	json_object_object_add(bench->figures, "count", json_object_new_int64(watch->count));
	free(watch->samples);
}

void report_throughput(struct bench *bench, const struct stopwatch *watch, bool with_rate)
{
	double speed = watch->bytes / (watch->last - watch->first);

	if (!watch->bytes)
		bench_fail("too little has arrived to measure: give a longer --time");
	figure_add(bench, "bytes_per_second", speed);
	if (!with_rate)
		return;
	figure_add(bench, "per_second", speed / bench->size);
	json_object_object_add(bench->figures, "count",
			       json_object_new_int64(watch->bytes / bench->size));
}
