/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_CAT_H
#define SLUICE_CLI_CAT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "cli.h"

#define READ_SIZE	(256 * 1024)

struct cat;

/**
 * struct cat_mode - a way to use the socket
 * @type: SOCK_STREAM or SOCK_RDM
 * @connected: the socket connects or is accepted, and each direction has an end
 * @attach: optional; binds or reaches the address in place of listen() or
 *	connect(), and returns -1 with errno set on failure
 * @send: optional; sends standard input until it ends
 * @receive: optional; writes what arrives until no more will
 * @check: optional; fails if the other end has, while only @send runs
 * @drain: optional; waits until the other host's kernel has all that was sent
 */
struct cat_mode {
	int type;
	bool connected;
	int (*attach)(struct cat *cat, const struct addrinfo *addr);
	void (*send)(struct cat *cat);
	void (*receive)(struct cat *cat);
	void (*check)(struct cat *cat);
	void (*drain)(struct cat *cat);
};

struct cat_options {
	const char *host, *port, *source;
	int family, timeout_ms;
	size_t block;		/* zero for lines */
	long senders;		/* zero for no end */
	bool listen, quiet, verbose, messages, connectionless, bare;
};

struct cat {
	struct cat_options options;
	const struct cat_mode *mode;
	int fd;
	struct sluice_peer peer;	/* of a connectionless sender, as first reached */
	atomic_ullong sent, received;
};

extern const struct cat_mode stream_mode, message_mode, sendto_mode, collect_mode;

/* cat_open.c */
void cat_open(struct cat *cat);
int cat_bind(struct cat *cat, const struct addrinfo *addr);
void cat_reset_on_close(struct cat *cat, bool reset);

/* cat_transfer.c */
void cat_transfer(struct cat *cat);
void cat_warn(const char *what, const char *text);
_Noreturn void cat_fail(const char *what, const char *text);
void cat_check_connection(struct cat *cat);

/* cat_io.c. @name is what a failure is blamed on. */
void *cat_buffer(size_t size);
size_t cat_read(int fd, const char *name, char *buffer, size_t size);
void cat_write(int fd, const char *name, const char *data, size_t len, atomic_ullong *count);

/* cat_message.c. A buffer for a message has MESSAGE_BUFFER_SIZE bytes. */
#define MESSAGE_BUFFER_SIZE	(SLUICE_MAX_MESSAGE + 1)

void cat_send_messages(struct cat *cat);
bool cat_receive_message(struct cat *cat, char *buffer, int flags);
void cat_flush(struct cat *cat);
bool cat_next_event(struct cat *cat, struct sluice_event *event);

#endif /* SLUICE_CLI_CAT_H */
