/* SPDX-License-Identifier: GPL-2.0-only */
/* Small workloads that between them reach every call of the module that can fail. */
#ifndef SLUICE_TEST_FAULT_INJECT_H
#define SLUICE_TEST_FAULT_INJECT_H

#include "fault_storm.h"

/* The exit status of a workload. Wrong data is EXIT_FAILURE, as in any test. */
enum outcome {
	WORKED = 0,
	GOT_ERROR = 2,
	DESERTED,	/* by the other guest, which must have got an error */
};

struct workload {
	const char *name;
	void (*run)(void);
	const char *fresh;	/* it needs the module newly loaded, with these parameters */
	bool local;
};

/* The cheapest first. An entry without a name ends them. */
extern const struct workload workloads[];
extern const struct workload resume_workload, link_workload, dmabuf_workload;

/* Both guests run it at once, each in a process of its own, joined by the TCP socket @line. */
_Noreturn void run_workload(const struct workload *workload, int line);

#endif /* SLUICE_TEST_FAULT_INJECT_H */
