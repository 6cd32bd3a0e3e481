/* SPDX-License-Identifier: GPL-2.0-only */
/* Upper bounds on time, which a guest on a loaded machine can break by merely stalling. */
#ifndef SLUICE_TEST_TIMING_H
#define SLUICE_TEST_TIMING_H

#include "harness.h"

/* Well below the default timeout of 30 s, so that waiting for that still fails a test. */
#define STALL_MS	10000

/* The bound is exact only at full size. Smaller runs allow for a stall. */
static inline long allow_stall(long ms)
{
	return ms + scaled(STALL_MS, STALL_MS, 0);
}

#endif /* SLUICE_TEST_TIMING_H */
