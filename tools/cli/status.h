/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_STATUS_H
#define SLUICE_CLI_STATUS_H

#include <json-c/json.h>
#include <stdio.h>

#include "cli.h"

/* The links at one moment, from which their rates are counted. */
struct link_sample {
	struct sluice_link_entry *links;
	size_t count;
	double time;
};

/* status_collect.c. @sample is zeroed at first, and is replaced each time. */
json_object *status_collect(struct link_sample *sample, bool holders);
json_object *status_collect_counts(void);

/* status_prometheus.c */
void status_print_prometheus(json_object *status);

/* status_processes.c */
json_object *status_describe_process(int pid);
void status_add_processes(json_object *sockets);

/* status_holders.c */
json_object *status_collect_holders(void);

/* status_tables.c */
void status_print(FILE *to, json_object *status);
void status_print_holders(FILE *to, json_object *holders);

#endif /* SLUICE_CLI_STATUS_H */
