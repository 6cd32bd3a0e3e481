// SPDX-License-Identifier: MIT
/*
 * A connection that carries a group's messages.
 *
 * Sending neither waits nor fails. What the socket has no room for is kept, and a broken
 * connection is reported by the receiving side, after all that came before the break.
 */
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "group.h"

/* Messages that are read before other connections get their turns. */
#define RECEIVE_BUDGET	32
/* The kernel reports a silent peer within this much after a socket's timeout. */
#define KERNEL_SLACK_MS	2000

int sluice_message_socket(int family, int flags)
{
	int fd = socket(family, SOCK_RDM | SOCK_CLOEXEC | flags, IPPROTO_SLUICE);

	return fd < 0 ? -errno : fd;
}

/* The other end must not wait for a message that is lost, so both see the connection end. */
static void sluice_conn_spoil(struct sluice_conn *conn)
{
	conn->spoiled = true;
	sluice_parcels_clear(&conn->outbox);
	if (conn->watch.fd >= 0)
		shutdown(conn->watch.fd, SHUT_RDWR);
}

/* Returns whether the message is dealt with, as it is if the connection has broken. */
static bool sluice_conn_put(struct sluice_conn *conn, struct iovec *parts, size_t count)
{
	struct msghdr header = { .msg_iov = parts, .msg_iovlen = count };

	if (sendmsg(conn->watch.fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return true;
	if (errno == EAGAIN || errno == ENOBUFS)
		return false;
	if (errno == ENOMEM)
		shutdown(conn->watch.fd, SHUT_RDWR);
	else if (!conn->error)
		conn->error = -errno;
	return true;
}

static bool sluice_conn_is_admitted(const struct sluice_conn *conn)
{
	return conn->admission.stage == SLUICE_ADMITTED;
}

static bool sluice_conn_is_dialing(const struct sluice_conn *conn)
{
	return conn->admission.dialed && conn->admission.stage == SLUICE_UNCHECKED;
}

static __u32 sluice_conn_events(const struct sluice_conn *conn)
{
	bool sends = sluice_conn_is_admitted(conn) && !TAILQ_EMPTY(&conn->outbox);

	return EPOLLIN | (sends || sluice_conn_is_dialing(conn) ? EPOLLOUT : 0);
}

/* A socket that has sent nothing else has room for those of the admission. */
static bool sluice_conn_may_put(const struct sluice_conn *conn, __u16 type)
{
	if (sluice_conn_is_admitted(conn))
		return TAILQ_EMPTY(&conn->outbox);
	return type == SLUICE_MSG_CHALLENGE || type == SLUICE_MSG_PROOF || type == SLUICE_MSG_REFUSE;
}

void sluice_conn_send(struct sluice_group *group, struct sluice_conn *conn,
		      struct sluice_message message)
{
	unsigned char head[SLUICE_WIRE_HEAD_MAX];
	struct iovec parts[] = { { head, 0 }, { (void *)message.data, message.len } };

	message.epoch = group->epoch;
	parts[0].iov_len = sluice_message_encode(&message, head);
	if (conn->spoiled || (conn->watch.events && sluice_conn_may_put(conn, message.type) &&
			      sluice_conn_put(conn, parts, 2)))
		return;
	if (sluice_parcel_keep(&conn->outbox, &message, NULL))
		sluice_conn_spoil(conn);
	if (conn->watch.events)
		sluice_watch_set(group, &conn->watch, sluice_conn_events(conn));
}

void sluice_conn_flush(struct sluice_group *group, struct sluice_conn *conn)
{
	struct sluice_parcel *parcel;

	for_each_safe(parcel, &conn->outbox) {
		if (!sluice_conn_put(conn, &(struct iovec){ parcel->bytes, parcel->len }, 1))
			break;
		sluice_parcel_drop(&conn->outbox, parcel);
	}
	sluice_watch_set(group, &conn->watch, sluice_conn_events(conn));
	group->news |= TAILQ_EMPTY(&conn->outbox);
}

static int sluice_conn_receive(struct sluice_group *group, struct sluice_conn *conn)
{
	ssize_t len = recv(conn->watch.fd, group->buffer, sizeof(group->buffer),
			   MSG_DONTWAIT | MSG_TRUNC);
	struct sluice_message message;
	int ret;

	if (len < 0 && errno == EAGAIN)
		return -EAGAIN;
	if (len <= 0) {
		int error = conn->error ?: len ? -errno : -EPIPE;

		/* Only a BYE makes an end orderly. */
		return error == -EPIPE ? -ECONNRESET : error;
	}
	if ((size_t)len > sizeof(group->buffer))
		return -EPROTO;
	ret = sluice_message_decode(&message, group->buffer, len);
	if (ret)
		return ret;
	return sluice_conn_is_admitted(conn) ? conn->received(group, conn, &message) :
					       sluice_admit_receive(group, conn, &message);
}

static int sluice_conn_dialed(struct sluice_group *group, struct sluice_conn *conn)
{
	int ret = sluice_admit_dialed(group, conn);

	sluice_watch_set(group, &conn->watch, sluice_conn_events(conn));
	/* The next receive says why the connection has failed. */
	return ret == -ENOTCONN ? 0 : ret;
}

static void sluice_conn_ready(struct sluice_group *group, struct sluice_watch *watch, __u32 events)
{
	struct sluice_conn *conn = container_of(watch, struct sluice_conn, watch);
	unsigned int unwatched = group->unwatched;
	int ret = 0;

	if (sluice_conn_is_dialing(conn))
		ret = sluice_conn_dialed(group, conn);
	if ((events & EPOLLOUT) && sluice_conn_is_admitted(conn))
		sluice_conn_flush(group, conn);
	if (!ret && !(events & ~EPOLLOUT))
		return;
	/* A handler that succeeds may have freed the connection. */
	for (int i = 0; !ret && i < RECEIVE_BUDGET && unwatched == group->unwatched; i++)
		ret = sluice_conn_receive(group, conn);
	if (ret && ret != -EAGAIN)
		conn->ended(group, conn, ret);
}

void sluice_conn_init(struct sluice_conn *conn, sluice_received_fn *received,
		      sluice_ended_fn *ended)
{
	*conn = (struct sluice_conn){
		.watch = { .fd = -1, .ready = sluice_conn_ready },
		.received = received,
		.ended = ended,
	};
	TAILQ_INIT(&conn->outbox);
}

/* Takes @fd, even if it fails. A silent host will be noticed within @timeout_ms. */
int sluice_conn_adopt(struct sluice_group *group, struct sluice_conn *conn, int fd,
		      __u32 timeout_ms)
{
	int silence_ms = timeout_ms - MIN(timeout_ms / 2, KERNEL_SLACK_MS);

	conn->watch.fd = fd;
	if (conn->spoiled)
		return -ENOMEM;
	if (setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &silence_ms, sizeof(silence_ms)))
		return -errno;
	return sluice_watch_set(group, &conn->watch, sluice_conn_events(conn));
}

static int sluice_conn_dial_from(struct sluice_group *group, struct sluice_conn *conn,
				 const union sluice_address *own,
				 const union sluice_address *address, __u32 timeout_ms)
{
	int fd = sluice_message_socket(address->any.sa_family, SOCK_NONBLOCK), ret;

	if (fd < 0)
		return fd;
	ret = sluice_conn_adopt(group, conn, fd, timeout_ms);
	if (!ret && own && bind(fd, &own->any, sluice_address_len(own)))
		ret = -errno;
	if (!ret && connect(fd, &address->any, sluice_address_len(address)) && errno != EINPROGRESS)
		ret = -errno;
	return ret;
}

int sluice_conn_dial(struct sluice_group *group, struct sluice_conn *conn,
		     const union sluice_address *address, __u32 timeout_ms)
{
	union sluice_address own = group->address;
	int ret;

	conn->admission.dialed = true;
	/* The route might choose an address that the others' host file lacks. */
	if (own.any.sa_family == address->any.sa_family) {
		sluice_address_set_port(&own, 0);
		ret = sluice_conn_dial_from(group, conn, &own, address, timeout_ms);
		if (ret != -ENETUNREACH)
			return ret;
		/* The other member is on another of this host's networks. */
		sluice_watch_close(group, &conn->watch);
	}
	return sluice_conn_dial_from(group, conn, NULL, address, timeout_ms);
}

/* Stops sending and receiving. The socket stays, for one-sided operations to end on. */
void sluice_conn_stop(struct sluice_group *group, struct sluice_conn *conn)
{
	sluice_watch_set(group, &conn->watch, 0);
	sluice_parcels_clear(&conn->outbox);
}

/* It may be used again. */
void sluice_conn_close(struct sluice_group *group, struct sluice_conn *conn)
{
	sluice_conn_stop(group, conn);
	sluice_watch_close(group, &conn->watch);
	conn->spoiled = false;
	conn->error = 0;
	conn->admission = (struct sluice_admission){ 0 };
}
