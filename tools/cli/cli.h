/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_H
#define SLUICE_CLI_H

#include <linux/sluice.h>
#include <stddef.h>
#include <stdint.h>

/* Beside EXIT_FAILURE, which means that the job itself failed. */
#define EXIT_USAGE	2
#define EXIT_NO_MODULE	3

int cat_main(int argc, char **argv);
int status_main(int argc, char **argv);

/* util.c. Whatever returns no error exits with a message instead. */
int device_open(void);
int device_socket(int device, int family);
void *device_list(int device, enum sluice_list_kind kind, size_t entry_size, size_t *count);
const char *explain_errno(int error);
void format_bytes(char *text, size_t size, double bytes);
_Noreturn void usage_error(const char *command, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
_Noreturn void option_error(const char *command, int option, char **argv);

#endif /* SLUICE_CLI_H */
