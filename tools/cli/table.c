// SPDX-License-Identifier: GPL-2.0-only
/* Prints an array of JSON objects as aligned columns. */
#include <stdio.h>
#include <string.h>

#include "table.h"

#define MAX_COLUMNS	16
#define CELL_SIZE	256

static void format_cell(char *cell, json_object *row, const struct column *column)
{
	json_object *value = json_object_object_get(row, column->key);

	if (!value)
		strcpy(cell, "-");
	else if (column->format)
		column->format(cell, CELL_SIZE, row, value);
	else
		snprintf(cell, CELL_SIZE, "%s", json_object_get_string(value));
}

static void print_cell(FILE *to, const char *cell, int width, const struct column *column)
{
	if (column[1].title)
		fprintf(to, "  %-*s", width, cell);
	else
		fprintf(to, "  %s\n", cell);
}

/* @columns ends with an empty one. */
void table_print(FILE *to, const char *title, json_object *rows, const struct column *columns)
{
	size_t count = json_object_array_length(rows);
	int widths[MAX_COLUMNS];
	char cell[CELL_SIZE];

	fprintf(to, "%s\n", title);
	if (!count) {
		fputs("  none\n", to);
		return;
	}
	for (int c = 0; columns[c].title; c++) {
		widths[c] = strlen(columns[c].title);
		for (size_t r = 0; r < count; r++) {
			format_cell(cell, json_object_array_get_idx(rows, r), &columns[c]);
			if ((int)strlen(cell) > widths[c])
				widths[c] = strlen(cell);
		}
		print_cell(to, columns[c].title, widths[c], &columns[c]);
	}
	for (size_t r = 0; r < count; r++) {
		for (int c = 0; columns[c].title; c++) {
			format_cell(cell, json_object_array_get_idx(rows, r), &columns[c]);
			print_cell(to, cell, widths[c], &columns[c]);
		}
	}
}
