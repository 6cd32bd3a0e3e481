/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Outages of the guests' networks and devices, and a checked load to run through them.
 * Path 0 is eth0 with its RDMA device, and path 1 is eth1. A test's changes end with it.
 */
#ifndef SLUICE_TEST_OUTAGES_H
#define SLUICE_TEST_OUTAGES_H

#include "rings.h"

/* How long after its timeout a socket may fail. */
#define GRACE_MS	2000

/* outages.c */

/* From 1 to @max, and small ones are as likely as large ones. */
long draw_size(unsigned int *seed, long max);

/* Comes first, to have the path mended when the test ends. */
void path_prepare(int path);
/* What this guest sends there gets netem's treatment. */
void path_shape(int path, const char *netem);
#define path_cut(path)	path_shape(path, "loss 100%")
#define path_mend(path)	path_shape(path, "loss 0%")

/* These are for path 0. Both guests call the first two, and one says that the port is its own. */
void port_down(bool ours);
void port_up(bool ours);
/* Returns how many milliseconds it took. Its counters start again, so the test needs LOCALHOST. */
long device_remove(void);
void device_add(void);

/* Whether there are links with channels, and all belong on path 0 and are up on @path. */
bool links_run_on(int path);
void await_primary_paths(void);
long channels_on_links(void);
long pinned_pages(void);

/* background.c */

/*
 * Both guests call the first and the last. The load is on path 0, and has each kind of
 * traffic in both directions. Any error or wrong byte in it fails the test.
 */
void background_start(unsigned int seed);
/* Until each kind has made a whole round that began after the call. */
void background_await(void);
/* The longest that a round of any kind has taken since the last call, in milliseconds. */
long background_pause(void);
/* While they are held, the flows only finish the rounds that they have begun. */
void background_hold(bool held);
void background_stop(void);

#endif /* SLUICE_TEST_OUTAGES_H */
