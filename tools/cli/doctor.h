/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_DOCTOR_H
#define SLUICE_CLI_DOCTOR_H

#include <json-c/json.h>
#include <stdbool.h>

#include "cli.h"

/* A warning is for what limits Sluice, and a problem for what stops it. */
enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_PROBLEM };

struct doctor {
	bool json;
	json_object *findings;
	const char *check;	/* the one in hand */
	int problems;
	bool no_module;
	int device;		/* or -1 */
	struct sluice_info info;
	struct sluice_address_entry *addresses;
	size_t nr_addresses;
	char failed_interface[LINE_SIZE];	/* its device can make no connection */
};

/* doctor.c. All but VERDICT_OK is followed by at least one mend(). */
void report(struct doctor *doctor, enum verdict verdict, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void mend(struct doctor *doctor, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* doctor_module.c */
void check_module(struct doctor *doctor);
void check_permissions(struct doctor *doctor);
void check_memlock(struct doctor *doctor);

/* doctor_devices.c */
void check_devices(struct doctor *doctor);
void mend_with_rxe(struct doctor *doctor, const char *interface);

/* doctor_class.c */
void check_traffic_class(struct doctor *doctor);

/* doctor_rules.c */
void check_rules(struct doctor *doctor);
void check_port_rules(struct doctor *doctor, struct probe probe, int port);
bool report_local_rule(struct doctor *doctor, const char *place, uint64_t verdicts_before);
uint64_t count_local_verdicts(const struct doctor *doctor);

/* doctor_path.c */
void check_path(struct doctor *doctor, const char *host, int port, int family, int timeout_ms);

#endif /* SLUICE_CLI_DOCTOR_H */
