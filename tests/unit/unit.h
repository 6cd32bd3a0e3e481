/* SPDX-License-Identifier: GPL-2.0-only */
/* A unit test is a program that runs on the host, and fails by its exit status. */
#ifndef SLUICE_TEST_UNIT_H
#define SLUICE_TEST_UNIT_H

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array)	(sizeof(array) / sizeof((array)[0]))

/* The case in hand, for a failure to name. */
__attribute__((weak)) char unit_case[512];

#define CASE(...)	snprintf(unit_case, sizeof(unit_case), __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : unit_fail(__FILE__, __LINE__, #condition))

static inline _Noreturn void unit_fail(const char *file, int line, const char *what)
{
	fprintf(stderr, "%s:%d: %s is false, for %s\n", file, line, what, unit_case);
	abort();
}

#endif /* SLUICE_TEST_UNIT_H */
