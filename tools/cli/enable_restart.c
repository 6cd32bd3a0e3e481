// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice enable --now: restarting the units that are running.
 *
 * A socket cannot start while its service runs, and systemctl gives each unit a transaction of its
 * own (systemd/systemd#23581). So such units are all stopped, and then started with sockets first.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "enable.h"

struct by_kind {
	struct units sockets;
	struct units others;
};

static bool add_by_kind(struct by_kind *units, const char *unit)
{
	return units_add(unit_is_socket(unit) ? &units->sockets : &units->others, unit);
}

static bool unit_is_running(const char *unit)
{
	char *state = unit_property(unit, "ActiveState");
	bool running = !strcmp(state, "active") || !strcmp(state, "activating") ||
		       !strcmp(state, "reloading");

	free(state);
	return running;
}

static void note_if_socket(const char *unit, void *found)
{
	*(bool *)found |= unit_is_socket(unit);
}

static bool unit_has_socket(const char *unit)
{
	bool found = false;

	unit_for_each_related(unit, "TriggeredBy", note_if_socket, &found);
	return found;
}

/* Adds @unit if it is running, and likewise the units that systemd stops with it. */
static void add_running(const char *unit, void *running)
{
	static const char *const dependents[] = { "RequiredBy", "RequisiteOf", "BoundBy",
						  "ConsistsOf", NULL };

	if (!unit_is_running(unit) || !add_by_kind(running, unit))
		return;
	for (const char *const *property = dependents; *property; property++)
		unit_for_each_related(unit, *property, add_running, running);
}

/* Signals wait, also in systemctl, or a hangup or Ctrl-C would leave the units stopped. */
static bool stop_and_start(const struct by_kind *to_stop, const struct by_kind *to_start)
{
	sigset_t all, before;
	bool ok;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	ok = systemctl("stop", &to_stop->sockets);
	ok &= systemctl("stop", &to_stop->others);
	ok &= systemctl("start", &to_start->sockets);
	ok &= systemctl("start", &to_start->others);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return ok;
}

/* Goes on after a failure, so that as little as possible stays stopped. */
bool units_restart(const struct units *units)
{
	static struct by_kind activated, running;
	static struct units plain;
	bool ok;

	for (int i = 0; i < units->count; i++) {
		const char *unit = units->names[i];

		if (unit_is_template(unit) || !(unit_is_socket(unit) || unit_has_socket(unit))) {
			units_add(&plain, unit);
			continue;
		}
		/* Even an idle service is stopped, since a client may start it meanwhile. */
		add_by_kind(&activated, unit);
		add_running(unit, &running);
	}
	ok = stop_and_start(&activated, &running);
	ok &= systemctl("try-restart", &plain);
	return ok;
}
