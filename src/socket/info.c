// SPDX-License-Identifier: GPL-2.0-only
/*
 * The options that describe a connection. In TCP_INFO the round trip is the link's, and the fields
 * that only TCP has are zero.
 */
#include "socket.h"

static void sluice_channel_describe(struct sluice_channel *ch, struct tcp_info *info)
{
	struct sluice_channel_stats stats = sluice_channel_stats(ch);
	struct sluice_rtt rtt = sluice_link_rtt(READ_ONCE(ch->link));

	info->tcpi_rtt = rtt.smoothed_us;
	info->tcpi_rttvar = rtt.deviation_us;
	info->tcpi_min_rtt = rtt.least_us ?: U32_MAX;
	info->tcpi_bytes_sent = stats.sent;
	info->tcpi_bytes_acked = stats.acked;
	info->tcpi_bytes_received = stats.received;
	info->tcpi_notsent_bytes = sluice_channel_unsent(ch);
	info->tcpi_rcv_space = READ_ONCE(ch->window.size);
}

void sluice_sock_get_info(struct sock *sk, struct tcp_info *info)
{
	memset(info, 0, sizeof(*info));
	info->tcpi_snd_mss = SLUICE_SEGMENT;
	info->tcpi_rcv_mss = SLUICE_SEGMENT;

	lock_sock(sk);
	info->tcpi_state = sluice_sk_state(sk);
	if (info->tcpi_state == TCP_LISTEN) {
		/* TCP reuses these two fields for the accept queue. */
		info->tcpi_unacked = READ_ONCE(sk->sk_ack_backlog);
		if (READ_ONCE(sluice_sk(sk)->has_tcp))
			info->tcpi_unacked += READ_ONCE(sluice_sk_front(sk)->sk_ack_backlog);
		info->tcpi_sacked = READ_ONCE(sk->sk_max_ack_backlog);
	} else if (sluice_sk_channel(sk)) {
		sluice_channel_describe(sluice_sk_channel(sk), info);
	}
	release_sock(sk);
}

/* Returns the MTU, or an errno. A socket keeps no route, so this looks one up. */
int sluice_sock_get_mtu(struct sock *sk)
{
	struct dst_entry *dst = ERR_PTR(-ENOTCONN);
	struct sluice_tuple ends;
	int mtu;

	lock_sock(sk);
	sluice_sock_get_ends(sk, &ends);
	if (sluice_sk_channel(sk))
		dst = sluice_route_lookup(sluice_sk_front(sk), &ends, sk->sk_bound_dev_if);
	release_sock(sk);
	if (IS_ERR(dst))
		return PTR_ERR(dst);
	mtu = dst_mtu(dst);
	dst_release(dst);
	return mtu;
}
