// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice cat --connectionless --listen: receives from many senders.
 *
 * A sender that is cut off is reported at once, but fails the command only at
 * its end, so that the others can finish.
 */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cat.h"

struct senders {
	bool *present;		/* by the index in a peer's id */
	size_t size;
	long active, ended, cut;
};

static int bind_for_senders(struct cat *cat, const struct addrinfo *addr)
{
	/* Before the bind, or the first sender could join unseen. */
	set_option(cat->fd, SOL_SLUICE, SLUICE_SO_EVENTS,
		   SLUICE_EVENT_JOIN | SLUICE_EVENT_LEAVE | SLUICE_EVENT_RESTART);
	return cat_bind(cat, addr);
}

/* Returns whether the sender was present before. */
static bool set_present(struct senders *senders, const struct sluice_peer *peer, bool present)
{
	size_t index = SLUICE_PEER_INDEX(peer->id);
	bool before;

	if (index >= senders->size) {
		size_t size = 2 * index + 1;
		bool *larger = reallocarray(senders->present, size, sizeof(*larger));

		if (!larger)
			cat_fail("senders", strerror(ENOMEM));
		memset(larger + senders->size, 0, (size - senders->size) * sizeof(*larger));
		senders->present = larger;
		senders->size = size;
	}
	before = senders->present[index];
	senders->present[index] = present;
	senders->active += present - before;
	return before;
}

static void report(const struct sluice_peer *peer, const char *text)
{
	char address[ADDRESS_TEXT_SIZE];

	cat_warn(format_address(address, &peer->address), text);
}

static void count_end(struct cat *cat, struct senders *senders, const struct sluice_peer *peer,
		      int error)
{
	char text[128];

	senders->ended++;
	if (error) {
		senders->cut++;
		snprintf(text, sizeof(text), "cut off: %s", strerror(error));
		report(peer, text);
	} else if (cat->options.verbose) {
		report(peer, "finished");
	}
}

static void change_peer(struct cat *cat, unsigned long request, const struct sluice_peer *peer)
{
	struct sluice_peer named = { .id = peer->id };

	if (ioctl(cat->fd, request, &named) && errno != ENOENT)
		cat_fail("socket", strerror(errno));
}

/* Notices do not matter, since nothing is sent. */
static void handle_event(struct cat *cat, struct senders *senders, const struct sluice_event *event)
{
	const struct sluice_peer *peer = &event->peer;
	bool gone = peer->state == SLUICE_PEER_GONE;

	if (event->type & (SLUICE_EVENT_JOIN | SLUICE_EVENT_RESTART)) {
		if (set_present(senders, peer, true) && event->type == SLUICE_EVENT_RESTART)
			count_end(cat, senders, peer, ECONNRESET);
		if (cat->options.verbose)
			report(peer, "joined");
		/* Or it could go idle, and leave unnoticed. */
		if (!gone)
			change_peer(cat, SLUICE_IOC_ADD_PEER, peer);
	} else if (event->type == SLUICE_EVENT_LEAVE) {
		set_present(senders, peer, false);
		count_end(cat, senders, peer, event->error);
		if (gone && (peer->flags & SLUICE_PEER_F_ADDED))
			change_peer(cat, SLUICE_IOC_REMOVE_PEER, peer);
	}
}

/* Senders beyond the count are not cut short. */
static bool all_ended(const struct cat *cat, const struct senders *senders)
{
	return cat->options.senders && senders->ended >= cat->options.senders && !senders->active;
}

static void collect(struct cat *cat)
{
	struct pollfd ready = { .fd = cat->fd, .events = POLLIN };
	char *buffer = cat_buffer(MESSAGE_BUFFER_SIZE);
	struct senders senders = { 0 };
	struct sluice_event event;

	while (!all_ended(cat, &senders)) {
		if (TEMP_FAILURE_RETRY(poll(&ready, 1, -1)) < 0)
			cat_fail("socket", strerror(errno));
		if (ready.revents & POLLIN)
			cat_receive_message(cat, buffer, MSG_DONTWAIT);
		while ((ready.revents & POLLERR) && cat_next_event(cat, &event))
			handle_event(cat, &senders, &event);
	}
	free(senders.present);
	free(buffer);
	if (senders.cut) {
		char text[64];

		snprintf(text, sizeof(text), "%ld of %ld were cut off", senders.cut, senders.ended);
		cat_fail("senders", text);
	}
}

const struct cat_mode collect_mode = {
	.type = SOCK_RDM,
	.attach = bind_for_senders,
	.receive = collect,
};
