/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_PROGRAM_H
#define SLUICE_PROGRAM_H

#include <limits.h>
#include <stdbool.h>

enum program_kind {
	PROGRAM_DYNAMIC,
	PROGRAM_STATIC,
	PROGRAM_GO,
	PROGRAM_FOREIGN,
	PROGRAM_PRIVILEGED,
};

/* As execvp() would. Sets errno if there is none. */
bool program_find(const char *name, char path[PATH_MAX]);
/* Looks at the program, or at its interpreter, whose name @path then becomes. */
enum program_kind program_examine(char path[PATH_MAX]);
/* What keeps a preloaded library from working in such a program, as in "is linked statically". */
const char *program_obstacle(enum program_kind kind);

/* The path of this command, and that of the library to preload. Both are constant. */
const char *own_path(void);
const char *preload_path(void);

#endif /* SLUICE_PROGRAM_H */
