/* SPDX-License-Identifier: GPL-2.0-only */
/* For the tests of the host's rules. TCP gives the expected outcome, where they run on it too. */
#ifndef SLUICE_TEST_RULES_H
#define SLUICE_TEST_RULES_H

#include <linux/bpf.h>

#include "fallback.h"

/* This and the hundred after it are below the ephemeral range. */
#define RULE_PORT	5500

enum ruling {
	PASSES,
	DENIED_BY_CLIENT,
	DENIED_BY_SERVER,
	/* A socket that may use TCP would take it, so these are for the others. */
	DIVERTED_BY_CLIENT,
	DIVERTED_BY_SERVER,
};

/* Loads the chains of an inet table, which goes when the test ends. */
void nft_table(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* For both families, so that one listener serves either. */
int listen_anywhere(int port);
int listen_by_tcp(int port);
/* Connects @fd, which must not get through. Returns the errno, or ETIMEDOUT if TCP hangs. */
int connect_in_vain(int fd, const char *ip, int port);
/*
 * Both guests call it: the server with its listener, and the client with a fresh socket,
 * which it closes. Data must cross, or else the errno and the counter must tell why not.
 */
void expect_outcome(enum ruling outcome, int fd, const char *ip, int port);

/* Moves the process to a new cgroup. Its control connection stays outside. */
void enter_new_cgroup(void);
void be_in_cgroup(bool inside);
/* Gives that cgroup a program, in place of its last of the @type. */
void attach_program(enum bpf_attach_type type, const struct bpf_insn *code, int len);
/* The program refuses everything, or passes it. */
void attach_verdict(enum bpf_attach_type type, bool passes);

#endif /* SLUICE_TEST_RULES_H */
