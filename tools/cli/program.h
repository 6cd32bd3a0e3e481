/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_PROGRAM_H
#define SLUICE_PROGRAM_H

#include <limits.h>
#include <stdbool.h>

/* As execvp() would. Sets errno if there is none. */
bool program_find(const char *name, char path[PATH_MAX]);
/* Why a preloaded library cannot work in it, or NULL. @path may become its interpreter's. */
const char *program_obstacle(char path[PATH_MAX]);

#endif /* SLUICE_PROGRAM_H */
