/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_SS_H
#define SLUICE_CLI_SS_H

#include <stdio.h>

#include "cli.h"

/* The sockets to list. Each field has a bit for each TCP state or address family. */
struct ss_selection {
	unsigned int states;
	unsigned int families;
};

/* ss_dump.c */
void ss_dump(FILE *to, const struct ss_selection *selection);

#endif /* SLUICE_CLI_SS_H */
