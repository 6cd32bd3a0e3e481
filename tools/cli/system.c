// SPDX-License-Identifier: GPL-2.0-only
/* What the subcommands learn from the system's files and from other commands. */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"

char *read_line(char line[LINE_SIZE], const char *format, ...)
{
	char path[PATH_MAX];
	va_list args;
	FILE *file;

	va_start(args, format);
	vsnprintf(path, sizeof(path), format, args);
	va_end(args);
	file = fopen(path, "re");
	if (!file || !fgets(line, LINE_SIZE, file))
		*line = '\0';
	if (file)
		fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return line;
}

/* Returns what the command prints, for free(), or NULL if it is missing or fails. */
char *command_output(const char * const argv[])
{
	posix_spawn_file_actions_t actions;
	int ends[2], error, status = 0;
	char *text = NULL;
	size_t size = 0;
	FILE *from;
	pid_t child;

	if (pipe2(ends, O_CLOEXEC) || !(from = fdopen(ends[0], "r")))
		err(EXIT_FAILURE, "cannot run %s", argv[0]);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	error = posix_spawnp(&child, argv[0], &actions, NULL, (char **)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	if (getdelim(&text, &size, '\0', from) < 0) {
		free(text);
		text = strdup("");
	}
	fclose(from);
	if (!error && waitpid(child, &status, 0) == child && !status)
		return text;
	free(text);
	return NULL;
}

bool module_is_draining(void)
{
	char line[LINE_SIZE];

	return *read_line(line, DRAIN_PARAMETER) == 'Y';
}
