// SPDX-License-Identifier: GPL-2.0-only
/* sluice enable: asking systemd about units, and telling it of changes. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "enable.h"

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

bool unit_is_socket(const char *unit)
{
	return ends_with(unit, ".socket");
}

static bool unit_can_move(const char *unit)
{
	return unit_is_socket(unit) || ends_with(unit, ".service");
}

bool unit_is_template(const char *unit)
{
	return ends_with(unit, "@.service") || ends_with(unit, "@.socket");
}

/* Returns the value, for free(). systemd describes only instances, so a template gets one. */
char *unit_property(const char *unit, const char *name)
{
	int stem = unit_is_template(unit) ? strcspn(unit, "@") + 1 : 0;
	char instance[2 * UNIT_NAME_SIZE], *value;

	snprintf(instance, sizeof(instance), "%.*s%s%s", stem, unit, stem ? "sluice" : "",
		 unit + stem);
	value = command_output((const char *[]){ "systemctl", "show", "--value", "--property", name,
						 "--", instance, NULL });
	if (!value)
		errx(EXIT_FAILURE, "cannot ask systemd about %s. Without systemd, use 'sluice run'",
		     unit);
	value[strcspn(value, "\n")] = '\0';
	return value;
}

/* Returns false if it was there already. */
bool units_add(struct units *units, const char *name)
{
	for (int i = 0; i < units->count; i++) {
		if (!strcmp(units->names[i], name))
			return false;
	}
	units->names = reallocarray(units->names, units->count + 1, sizeof(*units->names));
	if (!units->names || !(units->names[units->count++] = strdup(name)))
		err(EXIT_FAILURE, "%s", name);
	return true;
}

/* Returns the unit's own name, for free(): systemd adds ".service", and resolves an alias. */
static char *unit_find(const char *command, const char *given, bool must_exist)
{
	char *typed, *name, *state;

	if (!*given || strlen(given) >= UNIT_NAME_SIZE || strpbrk(given, "/*?[ \t\n"))
		usage_error(command, "'%s' is not the name of a unit", given);
	if (asprintf(&typed, "%s%s", given, ends_with(given, "@") ? ".service" : "") < 0)
		err(EXIT_FAILURE, "%s", given);
	name = unit_is_template(typed) ? strdup(typed) : unit_property(typed, "Id");
	if (!name || !unit_can_move(name))
		errx(EXIT_FAILURE, "%s is neither a service nor a socket", given);
	state = unit_property(name, "LoadState");
	if (must_exist && strcmp(state, "loaded"))
		errx(EXIT_FAILURE, "systemd has no usable unit %s: it is %s", name, state);
	free(state);
	free(typed);
	return name;
}

/* Calls @visit for each unit that a property of @unit lists. */
void unit_for_each_related(const char *unit, const char *property,
			   void (*visit)(const char *related, void *context), void *context)
{
	char *list = unit_property(unit, property);

	for (char *rest = list, *word; (word = strsep(&rest, " "));) {
		if (*word)
			visit(word, context);
	}
	free(list);
}

static void add_if_movable(const char *unit, void *units)
{
	if (unit_can_move(unit))
		units_add(units, unit);
}

/* Adds a unit, with the sockets that activate it or the service that it activates. */
void units_add_with_partners(struct units *units, const char *command, const char *given,
			     bool must_exist)
{
	char *name = unit_find(command, given, must_exist), *accepts = NULL;

	units_add(units, name);
	if (unit_is_socket(name))
		accepts = unit_property(name, "Accept");
	/* The services of a socket with Accept=yes come and go with its connections. */
	if (!unit_is_template(name) && !(accepts && !strcmp(accepts, "yes")))
		unit_for_each_related(name, accepts ? "Triggers" : "TriggeredBy", add_if_movable,
				      units);
	free(accepts);
	free(name);
}

/* Runs systemctl with the names of @units, which may be NULL. A template names its instances. */
bool systemctl(const char *verb, const struct units *units)
{
	int count = units ? units->count : 0;
	char names[count + 1][UNIT_NAME_SIZE + 1], *output;
	const char *command[count + 4];

	if (units && !count)
		return true;
	command[0] = "systemctl";
	command[1] = verb;
	command[2] = "--";
	for (int i = 0; i < count; i++) {
		const char *name = units->names[i];
		int stem = unit_is_template(name) ? strcspn(name, "@") + 1 : 0;

		snprintf(names[i], sizeof(names[i]), "%.*s%s%s", stem, name, stem ? "*" : "",
			 name + stem);
		command[3 + i] = names[i];
	}
	command[3 + count] = NULL;
	output = command_output(command);
	if (!output) {
		warnx("'systemctl %s' has failed", verb);
		return false;
	}
	free(output);
	return true;
}
