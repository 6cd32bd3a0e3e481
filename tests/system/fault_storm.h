/* SPDX-License-Identifier: GPL-2.0-only */
/* Failing queue pairs, and the traffic that must not notice. */
#ifndef SLUICE_TEST_FAULT_STORM_H
#define SLUICE_TEST_FAULT_STORM_H

#include <stdatomic.h>

#include "rings.h"

#define INJECT_FOLDER	"/sys/kernel/debug/sluice_inject/"

/* fault_storm.c */

enum phase { IN_RENDEZVOUS, IN_CLOSE, PHASES };

bool break_pair(const char *moment, const char *kind, long number, long delay_ms);
/* The traffic calls it in the middle of a @phase, where a queue pair then fails now and again. */
void storm_enter(enum phase phase, unsigned int *seed);

/* fault_storm_traffic.c. Both guests call these. */

void traffic_start(unsigned int seed);
/* Until each kind of traffic has got further than at the last call. */
void traffic_await_progress(void);
/* Checks that all that was sent has come. */
void traffic_finish(void);

#endif /* SLUICE_TEST_FAULT_STORM_H */
