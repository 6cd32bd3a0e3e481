// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice cat --connectionless: sends to one receiver.
 *
 * The receiver is added as a peer, so the channel stays open while the input is
 * idle, and each end learns when the other goes. Once it has been reached, no
 * notice is read: that would let messages follow a gap.
 */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#include "cat.h"

static int reach(struct cat *cat, const struct addrinfo *addr)
{
	struct pollfd error_queue = { .fd = cat->fd };
	struct sluice_peer peer = { 0 };
	struct sluice_event event;

	memcpy(&peer.address, addr->ai_addr, addr->ai_addrlen);
	cat_reset_on_close(cat, true);
	set_option(cat->fd, SOL_SLUICE, SLUICE_SO_EVENTS, SLUICE_EVENT_JOIN);
	if (ioctl(cat->fd, SLUICE_IOC_ADD_PEER, &peer))
		return -1;
	while (!cat_next_event(cat, &event))
		poll(&error_queue, 1, -1);
	cat->peer = event.peer;
	errno = event.error;
	return event.type == SLUICE_EVENT_JOIN ? 0 : -1;
}

static void check_receiver(struct cat *cat)
{
	struct sluice_peer peer = { .id = cat->peer.id };

	if (ioctl(cat->fd, SLUICE_IOC_GET_PEER, &peer))
		cat_fail("receiver", strerror(errno));
	/* One that has read everything and closed is a failure only if more is sent. */
	if (peer.state == SLUICE_PEER_GONE &&
	    !((peer.flags & SLUICE_PEER_F_FINAL) && peer.read == peer.sent))
		cat_fail("receiver", strerror(peer.error));
	if (peer.state != SLUICE_PEER_GONE && peer.instance != cat->peer.instance)
		cat_fail("receiver", "another program has taken its place");
}

const struct cat_mode sendto_mode = {
	.type = SOCK_RDM,
	.attach = reach,
	.send = cat_send_messages,
	.check = check_receiver,
	.drain = cat_flush,
};
