// SPDX-License-Identifier: GPL-2.0-only
/*
 * SO_TIMESTAMP and SO_TIMESTAMPNS on a stream. A receive reports when the latest data arrived, as
 * TCP does for segments that it has merged in its queue.
 */
#include "socket.h"

/* @sock is the program's socket. A message socket does not keep each message's time, so refuses. */
int sluice_timestamp_set_option(struct socket *sock, struct sock *sk, int name, sockptr_t value,
				unsigned int len)
{
	int on, err = sluice_option_read_int(&on, value, len);

	if (!err && on && sk->sk_type != SOCK_STREAM)
		err = -ENOPROTOOPT;
	err = err ?: sock_setsockopt(sock, SOL_SOCKET, name, KERNEL_SOCKPTR(&on), sizeof(on));
	if (err || !on)
		return err;
	lock_sock(sk);
	if (sluice_sk_channel(sk))
		sluice_channel_arrival_time(sluice_sk_channel(sk));
	release_sock(sk);
	return 0;
}

/* Repeats the option of @from on a TCP socket, which needs more than the flags to stamp packets. */
int sluice_timestamp_replay(const struct sock *from, struct socket *tcp)
{
	bool ns = sock_flag(from, SOCK_RCVTSTAMPNS);
	int on = 1, name;

	if (!sock_flag(from, SOCK_RCVTSTAMP))
		return 0;
	if (sock_flag(from, SOCK_TSTAMP_NEW))
		name = ns ? SO_TIMESTAMPNS_NEW : SO_TIMESTAMP_NEW;
	else
		name = ns ? SO_TIMESTAMPNS_OLD : SO_TIMESTAMP_OLD;
	return sock_setsockopt(tcp, SOL_SOCKET, name, KERNEL_SOCKPTR(&on), sizeof(on));
}

/* Adds the control message that the options of @front ask for. */
void sluice_timestamp_put(const struct sock *front, struct sluice_channel *ch, struct msghdr *msg)
{
	struct timespec64 time = ktime_to_timespec64(sluice_channel_arrival_time(ch));
	bool ns = sock_flag(front, SOCK_RCVTSTAMPNS);
	long fraction = ns ? time.tv_nsec : time.tv_nsec / NSEC_PER_USEC;

	/* A timeval has the layout of the timespec of its generation. */
	if (sock_flag(front, SOCK_TSTAMP_NEW)) {
		struct __kernel_timespec stamp = { time.tv_sec, fraction };

		put_cmsg(msg, SOL_SOCKET, ns ? SO_TIMESTAMPNS_NEW : SO_TIMESTAMP_NEW,
			 sizeof(stamp), &stamp);
	} else {
		struct __kernel_old_timespec stamp = { time.tv_sec, fraction };

		put_cmsg(msg, SOL_SOCKET, ns ? SO_TIMESTAMPNS_OLD : SO_TIMESTAMP_OLD,
			 sizeof(stamp), &stamp);
	}
}
