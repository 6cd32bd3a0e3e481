/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_ENABLE_H
#define SLUICE_CLI_ENABLE_H

#include "cli.h"

#define STATE_FOLDER	"/run/sluice"
/* systemd's limit, with the NUL. */
#define UNIT_NAME_SIZE	256

/*
 * enable_bpf.c. @units is a hash map from a cgroup's id to its unit's name. @offered is an array of
 * one __u32, which says whether to use IPPROTO_SLUICE_TCP. Each returns a link, or a negative errno.
 */
int bpf_attach_chooser(int units, int offered);
int bpf_attach_follower(int offered, bool registers);

/* enable_hook.c. All but the last need the lock. */
int hook_install(void);
int hook_add(const char *unit, uint64_t cgroup);
void hook_remove(const char *unit);
void hook_remove_if_unused(void);
void hook_follow_module(void);

/* enable_start.c */
int lock_state(void);
const char *hook_obstacle(void);
void unit_starts(const char *unit);
void unit_stops(const char *unit);

/* enable_units.c */
struct units {
	int count;
	char **names;
};

char *unit_property(const char *unit, const char *name);
void unit_for_each_related(const char *unit, const char *property,
			   void (*visit)(const char *related, void *context), void *context);
bool unit_is_socket(const char *unit);
bool unit_is_template(const char *unit);
bool units_add(struct units *units, const char *name);
void units_add_with_partners(struct units *units, const char *command, const char *given,
			     bool must_exist);
bool systemctl(const char *verb, const struct units *units);

/* enable_restart.c */
bool units_restart(const struct units *units);

#endif /* SLUICE_CLI_ENABLE_H */
