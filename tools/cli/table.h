/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_TABLE_H
#define SLUICE_CLI_TABLE_H

#include <json-c/json.h>
#include <stdio.h>

struct column {
	const char *title;
	const char *key;
	/* Optional. It is not called for a value that is null. */
	void (*format)(char *cell, size_t size, json_object *row, json_object *value);
};

void table_print(FILE *to, const char *title, json_object *rows, const struct column *columns);

#endif /* SLUICE_CLI_TABLE_H */
