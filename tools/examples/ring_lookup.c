// SPDX-License-Identifier: MIT
/*
 * Usage: ring_lookup serve PORT KEY=VALUE...
 *        ring_lookup get IPV4-ADDRESS PORT KEY...
 *
 * The server grants each client its hash table, and sends the token. It has no part in
 * the lookups: clients READ the slots themselves. The table never changes; one that did
 * would need a checksum in each slot, since a READ may see half an update.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SLOTS	1024

/* Free while its key is empty. A key whose slot is taken goes into the next free one. */
struct slot {
	char key[32];
	char value[96];
};

static struct sluice_ring *ring;

static long long must(long long result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, strerror(-result));
	return result;
}

static unsigned int hash(const char *key)
{
	unsigned int sum = 5381;

	while (*key)
		sum = sum * 33 + (unsigned char)*key++;
	return sum;
}

static struct sluice_span pin(void *memory, size_t len, __u32 access)
{
	char why[SLUICE_WHY_SIZE];
	int region = sluice_region_register(ring, memory, len, access, why, sizeof(why));

	if (region < 0)
		errx(1, "%s", why);
	return sluice_region_span(region, 0, len);
}

static struct sluice_cqe next_completion(void)
{
	struct sluice_cqe cqe;
	int ready;

	do {
		ready = sluice_ring_wait(ring, 1, 0, SLUICE_WAIT_FOREVER);
	} while (ready == -EINTR);
	must(ready, "wait");
	cqe = *sluice_cqe_peek(ring, 0);
	must(sluice_cqe_consume(ring, 1), "consume");
	return cqe;
}

static void insert(struct slot *table, const char *pair)
{
	struct slot slot = {};
	unsigned int at;
	int end = 0;

	if (sscanf(pair, "%31[^=]=%95[^\n]%n", slot.key, slot.value, &end) != 2 || pair[end])
		errx(2, "'%s' is not KEY=VALUE, or is too long", pair);
	for (at = hash(slot.key); table[at % SLOTS].key[0]; at++)
		;
	table[at % SLOTS] = slot;
}

static void welcome(int fd, struct sluice_span table)
{
	int socket = must(sluice_socket_attach(ring, fd, 0, 0), "attach");
	struct sluice_token token;

	if (sluice_region_grant(ring, socket, 0, table, SLUICE_GRANT_READ, &token) ||
	    send(fd, &token, sizeof(token), MSG_NOSIGNAL) < 0) {
		close(fd);
		return;
	}
	/* Clients send nothing, so this completes when one leaves. */
	sluice_prep_recv(sluice_sqe_get(ring), socket, sluice_no_span(), SLUICE_SQE_DISCARD, fd);
	must(sluice_ring_submit(ring), "submit");
}

static void serve(const struct sockaddr_in *address, char **pairs, int count)
{
	int listener = socket(AF_INET, SOCK_RDM | SOCK_NONBLOCK, IPPROTO_SLUICE), on = 1, fd;
	static struct slot table[SLOTS];
	struct sluice_span span;

	if (listener < 0)
		err(1, "cannot open a Sluice socket");
	if (count > SLOTS)
		errx(2, "the table has only %d slots", SLOTS);
	for (int i = 0; i < count; i++)
		insert(table, pairs[i]);
	span = pin(table, sizeof(table), 0);
	must(sluice_socket_attach(ring, listener, SLUICE_WATCH_ACCEPT, 0), "attach");
	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(listener, (const struct sockaddr *)address, sizeof(*address)) ||
	    listen(listener, SOMAXCONN))
		err(1, "cannot listen");

	for (;;) {
		struct sluice_cqe cqe = next_completion();

		if (cqe.op == SLUICE_OP_RECV) {
			close(cqe.cookie);	/* which revokes its grant too */
			continue;
		}
		while ((fd = accept(listener, NULL, NULL)) >= 0)
			welcome(fd, span);
		if (errno != EAGAIN)
			warn("accept");
	}
}

static void get(const struct sockaddr_in *address, char **keys, int count)
{
	int fd = socket(AF_INET, SOCK_RDM, IPPROTO_SLUICE), socket;
	struct slot slot = {};
	struct sluice_span span = pin(&slot, sizeof(slot), SLUICE_ACCESS_WRITE);
	struct sluice_token token;

	if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof(*address)))
		err(1, "cannot connect");
	if (recv(fd, &token, sizeof(token), 0) != sizeof(token))
		errx(1, "the server sent no token");
	socket = must(sluice_socket_attach(ring, fd, 0, 0), "attach");

	for (int i = 0; i < count; i++) {
		unsigned int at = hash(keys[i]), left = SLOTS;
		int found;

		do {
			sluice_prep_read(sluice_sqe_get(ring), socket, span, token,
					 at++ % SLOTS * sizeof(slot), 0, 0);
			must(sluice_ring_submit(ring), "submit");
			must(next_completion().result, "read");
			found = slot.key[0] && !strncmp(slot.key, keys[i], sizeof(slot.key));
		} while (!found && slot.key[0] && --left);
		if (found)
			printf("%s=%.*s\n", keys[i], (int)sizeof(slot.value), slot.value);
		else
			printf("%s is not there\n", keys[i]);
	}
}

int main(int argc, char **argv)
{
	struct sluice_ring_params params = { .sq_entries = 1, .cq_entries = 64 };
	struct sockaddr_in address = { .sin_family = AF_INET };
	int serves = argc > 3 && !strcmp(argv[1], "serve"), port = 0;

	if (serves)
		port = atoi(argv[2]);
	else if (argc > 4 && !strcmp(argv[1], "get") && inet_aton(argv[2], &address.sin_addr))
		port = atoi(argv[3]);
	if (port < 1 || port > 65535)
		errx(2, "usage: ring_lookup serve PORT KEY=VALUE... | get ADDRESS PORT KEY...");
	address.sin_port = htons(port);
	must(sluice_ring_open(&ring, &params, sizeof(params)), "cannot open a ring");
	if (serves)
		serve(&address, argv + 3, argc - 3);
	else
		get(&address, argv + 4, argc - 4);
	return 0;
}
