/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_H
#define SLUICE_CLI_H

#include <linux/sluice.h>
#include <netdb.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../../src/core/release.h"

/* Beside EXIT_FAILURE, which means that the job itself failed. */
#define EXIT_USAGE	2
#define EXIT_NO_MODULE	3

int bench_main(int argc, char **argv);
int cast_main(int argc, char **argv);
int cat_main(int argc, char **argv);
int disable_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int drain_main(int argc, char **argv);
int enable_main(int argc, char **argv);
int kill_main(int argc, char **argv);
int ping_main(int argc, char **argv);
int run_main(int argc, char **argv);
int ss_main(int argc, char **argv);
int status_main(int argc, char **argv);

/* util.c. Whatever returns no error exits with a message instead. */
int device_open(void);
int open_sluice_socket(int family, int type);
void *device_list(int device, enum sluice_list_kind kind, size_t entry_size, size_t *count);
struct sluice_link_entry *device_list_links(int device, size_t *count);
const struct sluice_link_entry *find_link(const struct sluice_link_entry *links, size_t count,
					  uint64_t id);
const char *explain_errno(int error);
void format_bytes(char *text, size_t size, double bytes);
double now(void);
int compare_doubles(const void *a, const void *b);
int parse_ms(const char *command, const char *what, const char *text);
long parse_number(const char *command, const char *what, const char *text, long low, long high);
long parse_size(const char *command, const char *what, const char *text, long most);
char *parse_host(char *text);
_Noreturn void usage_error(const char *command, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
_Noreturn void option_error(const char *command, int option, char **argv);

/* system.c */
#define LINE_SIZE	256
#define DRAIN_PARAMETER	"/sys/module/sluice/parameters/drain"

/* The first line of a file, or an empty string. */
char *read_line(char line[LINE_SIZE], const char *format, ...)
	__attribute__((format(printf, 2, 3)));
char *command_output(const char * const argv[]);
bool module_is_draining(void);

/* proc.c. @fd is a descriptor's number, and @target the text of its link. */
void for_each_process(void (*visit)(int pid, void *arg), void *arg);
void for_each_descriptor(int pid, void (*visit)(const char *fd, const char *target, void *arg),
			 void *arg);

/* kill.c. Returns zero, or an errno. */
int kill_socket(int device, const struct sluice_socket_entry *socket);

/* net.c */
#define ADDRESS_TEXT_SIZE	128

struct addrinfo *resolve(const char *host, const char *port, int family);
int source_family(const char *source, int family);
void bind_source(int fd, const char *source, int family);
void set_option(int fd, int level, int name, int value);
int take_error(int fd);
const char *format_ip(char text[ADDRESS_TEXT_SIZE], const struct sluice_ip *ip);
const char *format_address(char text[ADDRESS_TEXT_SIZE], const void *address);

/* probe.c */
struct probe {
	const struct addrinfo *addr;
	const char *source;	/* or NULL */
	int timeout_ms;
	int stop;		/* ends the wait when it is readable; may be -1 */
};

int probe_wait(const struct probe *probe, int fd, double deadline);
int probe_connect(const struct probe *probe, int type, double *ms);
int probe_run(const struct probe *probe, double *ms);

#endif /* SLUICE_CLI_H */
