// SPDX-License-Identifier: GPL-2.0-only
/* sluice ss -K: ss applies the filter, and the inodes that it prints name what to end. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "ss.h"

#define INODE_LABEL	" ino:"

static int compare_inodes(const void *a, const void *b)
{
	const struct sluice_socket_entry *first = a, *second = b;

	return (first->inode > second->inode) - (first->inode < second->inode);
}

/* Without the user's options, so that no text of a process's choosing is in the output. */
static char *list_matches(const struct ss_selection *selection, char **filter)
{
	size_t words = 0, at = 2;
	const char **command;
	char *text;

	while (filter[words])
		words++;
	command = calloc(words + 5, sizeof(*command));
	if (!command)
		err(EXIT_FAILURE, "cannot list the sockets");
	command[0] = "ss";
	command[1] = "-Htane";
	if (selection->filter_file) {
		command[at++] = "-F";
		command[at++] = selection->filter_file;
	}
	memcpy(command + at, filter, words * sizeof(*command));
	text = command_output(command);
	if (!text)
		errx(EXIT_FAILURE, "ss has failed, so no connection was ended");
	free(command);
	return text;
}

size_t ss_kill(int device, struct sluice_socket_entry *sockets, size_t count,
	       const struct ss_selection *selection, char **filter)
{
	bool *ended = calloc(count + 1, sizeof(*ended));
	struct sluice_socket_entry wanted, *found;
	size_t kept = 0;
	char *text;

	if (!ended)
		err(EXIT_FAILURE, "cannot list the sockets");
	ss_dump(device, sockets, count);
	text = list_matches(selection, filter);
	qsort(sockets, count, sizeof(*sockets), compare_inodes);
	for (char *at = text; (at = strstr(at, INODE_LABEL));) {
		wanted.inode = strtoull(at + strlen(INODE_LABEL), &at, 10);
		found = bsearch(&wanted, sockets, count, sizeof(*sockets), compare_inodes);
		if (found && !kill_socket(device, found))
			ended[found - sockets] = true;
	}
	for (size_t i = 0; i < count; i++) {
		if (ended[i])
			sockets[kept++] = sockets[i];
	}
	free(text);
	free(ended);
	return kept;
}
