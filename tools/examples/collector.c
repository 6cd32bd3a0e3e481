// SPDX-License-Identifier: MIT
/*
 * Usage: collector PORT
 *
 * Prints what any number of senders (see sender.c) send to one connectionless
 * socket, and when they come and go.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <linux/sluice.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

static void print_message(int fd)
{
	char text[256];
	union {
		struct cmsghdr align;
		char bytes[2 * CMSG_SPACE(sizeof(__u64))];
	} control;
	struct iovec data = { text, sizeof(text) };
	struct msghdr msg = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t len = recvmsg(fd, &msg, MSG_DONTWAIT);
	__u64 tag = 0, id = 0;

	if (len < 0 && errno == EAGAIN)
		return;
	if (len < 0)
		err(1, "recvmsg");
	for (struct cmsghdr *cmsg = CMSG_FIRSTHDR(&msg); cmsg; cmsg = CMSG_NXTHDR(&msg, cmsg)) {
		if (cmsg->cmsg_level == SOL_SLUICE && cmsg->cmsg_type == SLUICE_CMSG_TAG)
			memcpy(&tag, CMSG_DATA(cmsg), sizeof(tag));
		if (cmsg->cmsg_level == SOL_SLUICE && cmsg->cmsg_type == SLUICE_CMSG_PEER)
			memcpy(&id, CMSG_DATA(cmsg), sizeof(id));
	}
	/* The index is small, so a program can keep its senders in an array. */
	printf("peer %u tag %llu: %.*s%s\n", SLUICE_PEER_INDEX(id), (unsigned long long)tag,
	       (int)len, text, msg.msg_flags & MSG_TRUNC ? "..." : "");
}

static void handle_event(int fd)
{
	struct sluice_event event;
	struct sluice_peer peer = { 0 };
	struct sockaddr_in from;
	socklen_t len = sizeof(from);
	unsigned int index;

	if (recvfrom(fd, &event, sizeof(event), MSG_ERRQUEUE, (struct sockaddr *)&from, &len) < 0) {
		if (errno != EAGAIN)
			err(1, "error queue");
		return;
	}
	peer.id = event.peer.id;
	index = SLUICE_PEER_INDEX(peer.id);

	switch (event.type) {
	case SLUICE_EVENT_JOIN:
	case SLUICE_EVENT_RESTART:
		printf("peer %u %s from %s port %d\n", index,
		       event.type == SLUICE_EVENT_JOIN ? "joined" : "restarted",
		       inet_ntoa(from.sin_addr), ntohs(from.sin_port));
		/* Only an added peer is watched while it is quiet. */
		if (event.peer.state != SLUICE_PEER_GONE && ioctl(fd, SLUICE_IOC_ADD_PEER, &peer))
			warn("cannot add peer %u", index);
		break;
	case SLUICE_EVENT_LEAVE:
		/* This comes after its last message. With no error, none is missing. */
		printf("peer %u left: %s\n", index,
		       event.error ? strerror(event.error) : "complete");
		/* Or the kernel would keep trying to reach it. */
		if (event.peer.state == SLUICE_PEER_GONE &&
		    (event.peer.flags & SLUICE_PEER_F_ADDED) &&
		    ioctl(fd, SLUICE_IOC_REMOVE_PEER, &peer))
			warn("cannot remove peer %u", index);
		break;
	case SLUICE_EVENT_NOTICE:
		/* Nothing is sent from here, so nothing was lost. sender.c has a use for these. */
		break;
	}
}

int main(int argc, char **argv)
{
	int events = SLUICE_EVENT_JOIN | SLUICE_EVENT_LEAVE | SLUICE_EVENT_RESTART, on = 1;
	int port = argc == 2 ? atoi(argv[1]) : 0;
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct pollfd ready = { .events = POLLIN };

	if (port < 1 || port > 65535)
		errx(2, "usage: collector PORT");
	ready.fd = socket(AF_INET, SOCK_RDM, IPPROTO_SLUICE);
	if (ready.fd < 0)
		err(1, "cannot open a Sluice socket");
	/* Options first: senders can come from the moment it is bound. */
	if (setsockopt(ready.fd, SOL_SLUICE, SLUICE_SO_EVENTS, &events, sizeof(events)) ||
	    setsockopt(ready.fd, SOL_SLUICE, SLUICE_SO_RECV_PEER, &on, sizeof(on)) ||
	    bind(ready.fd, (struct sockaddr *)&address, sizeof(address)))
		err(1, "cannot listen on port %d", port);

	setlinebuf(stdout);
	while (poll(&ready, 1, -1) > 0) {
		if (ready.revents & POLLERR)
			handle_event(ready.fd);
		else
			print_message(ready.fd);
	}
	err(1, "poll");
}
