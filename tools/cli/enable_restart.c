// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice enable --now: restarting the units that are running.
 *
 * A socket cannot start while its service runs, and systemctl gives each unit a transaction of its
 * own (systemd/systemd#23581). So such units are all stopped, and then started with sockets first.
 */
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

static bool unit_has_socket(const char *unit)
{
	char *triggers = unit_property(unit, "TriggeredBy");
	bool found = strstr(triggers, ".socket");

	free(triggers);
	return found;
}

/* Adds @unit if it is running, and likewise the units that systemd stops with it. */
static void add_running(struct by_kind *running, const char *unit)
{
	static const char *const dependents[] = { "RequiredBy", "RequisiteOf", "BoundBy",
						  "ConsistsOf", NULL };

	if (!unit_is_running(unit) || !add_by_kind(running, unit))
		return;
	for (const char *const *name = dependents; *name; name++) {
		char *list = unit_property(unit, *name);

		for (char *rest = list, *word; (word = strsep(&rest, " "));) {
			if (*word)
				add_running(running, word);
		}
		free(list);
	}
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
		add_running(&running, unit);
	}
	ok = systemctl("stop", &activated.sockets);
	ok &= systemctl("stop", &activated.others);
	ok &= systemctl("start", &running.sockets);
	ok &= systemctl("start", &running.others);
	ok &= systemctl("try-restart", &plain);
	return ok;
}
