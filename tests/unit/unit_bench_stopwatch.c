// SPDX-License-Identifier: GPL-2.0-only
/* What sluice bench counts of a run, also when a stall is longer than the run. */
#include "../../tools/bench/bench.h"
#include "unit.h"

static double clock_time;

double now(void)
{
	return clock_time;
}

void bench_fail(const char *format, ...)
{
	unit_fail(__FILE__, __LINE__, format);
}

void *bench_alloc(size_t size)
{
	bench_fail("nothing here takes %zu bytes", size);
}

int compare_doubles(const void *a, const void *b)
{
	bench_fail("nothing here compares %p and %p", a, b);
}

/* The run starts at 100 s, and is warm at 101 s. Each arrival brings 1,200 bytes. */
static double speed_of(const double *arrivals)
{
	struct bench bench = { .ms = 4000, .size = 1, .figures = json_object_new_object() };
	struct stopwatch watch;
	double speed;

	clock_time = 100;
	watch = stopwatch_start(&bench);
	for (; *arrivals; arrivals++) {
		clock_time = *arrivals;
		stopwatch_count(&watch, 1200);
	}
	report_throughput(&bench, &watch, false);
	speed = json_object_get_double(json_object_object_get(bench.figures, "bytes_per_second"));
	json_object_put(bench.figures);
	return speed;
}

int main(void)
{
	CASE("a steady run after a quick start");
	CHECK(speed_of((double[]){ 100.125, 100.25, 100.5, 102.5, 104.5, 0 }) == 600);
	CASE("one arrival after the warm-up");
	CHECK(speed_of((double[]){ 100.5, 106.5, 0 }) == 200);
	CASE("none in it");
	CHECK(speed_of((double[]){ 108, 0 }) == 150);
	CASE("none after it");
	CHECK(speed_of((double[]){ 100.25, 100.5, 0 }) == 4800);
	return 0;
}
