/* SPDX-License-Identifier: GPL-2.0-only */
/* Many sockets, many links, and what they cost. */
#ifndef SLUICE_TEST_LOAD_H
#define SLUICE_TEST_LOAD_H

#include "outages.h"

#define CGROUP	"/sys/fs/cgroup/sluice-test"

void allow_descriptors(long count);
/* All memory that is neither free nor a program's own. It empties the caches first. */
long kernel_bytes(void);
/* The memory limit of every user, for the length of the test. */
void limit_users(long mib);
/* Moves the test into CGROUP, which is removed afterwards. */
void enter_cgroup(void);
void leave_cgroup(void);
/* Both guests call it. Returns a connection that has made a round trip. */
int open_used(int listener, int port);

#endif /* SLUICE_TEST_LOAD_H */
