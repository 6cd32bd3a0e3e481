/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_SS_H
#define SLUICE_CLI_SS_H

#include "cli.h"

/* The sockets to list. The first two fields have a bit for each TCP state or address family. */
struct ss_selection {
	unsigned int states;
	unsigned int families;
	bool kill;
	const char *filter_file;
};

/* ss_dump.c. Names the dump in $TCPDIAG_FILE. */
void ss_dump(int device, const struct sluice_socket_entry *sockets, size_t count);

/* ss_kill.c. Ends the connections that pass @filter, keeps only those, and returns their number. */
size_t ss_kill(int device, struct sluice_socket_entry *sockets, size_t count,
	       const struct ss_selection *selection, char **filter);

#endif /* SLUICE_CLI_SS_H */
