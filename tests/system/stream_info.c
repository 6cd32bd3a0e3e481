// SPDX-License-Identifier: GPL-2.0-only
/* TCP_INFO. */
#include <stddef.h>

#include "harness.h"
#include "timing.h"

/* The C library's struct tcp_info may end before the byte counts. */
struct full_info {
	char start[offsetof(struct tcp_info, tcpi_total_retrans) + sizeof(uint32_t)];
	uint64_t pacing_rate, max_pacing_rate, bytes_acked, bytes_received;
	uint32_t segs_out, segs_in, notsent_bytes, min_rtt, data_segs_in, data_segs_out;
	uint64_t delivery_rate, busy_time, rwnd_limited, sndbuf_limited;
	uint32_t delivered, delivered_ce;
	uint64_t bytes_sent, bytes_retrans;
};

union info {
	struct tcp_info tcp;
	struct full_info full;
};

static union info info_of(int fd)
{
	socklen_t len = sizeof(struct full_info);
	union info info = {};

	OK(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len));
	EQUAL(len, sizeof(struct full_info));
	return info;
}

/* TCP counts its SYN and FIN as bytes. */
TEST(stream_info_has_round_trip_and_bytes, TCP_TOO | ANY_HOST)
{
	const long len = 100 * KIB;
	int fd = pair();
	union info info;

	EVENTUALLY(info_of(fd).tcp.tcpi_rtt);
	info = info_of(fd);
	BETWEEN(info.tcp.tcpi_rtt, 1, allow_stall(1000) * 1000);
	BETWEEN(info.full.min_rtt, 1, info.tcp.tcpi_rtt);
	meet();
	if (server) {
		recv_pattern(fd, 0, len);
		EQUAL(info_of(fd).full.bytes_received, len);
		EQUAL(info_of(fd).full.bytes_sent, 0);
	} else {
		send_pattern(fd, 0, len);
		EVENTUALLY(info_of(fd).full.bytes_acked >= (uint64_t)len);
		info = info_of(fd);
		BETWEEN(info.full.bytes_acked, len, len + 1);
		EQUAL(info.full.bytes_sent - info.full.bytes_retrans, len);
		EQUAL(info.full.bytes_received, 0);
	}
	meet();
}

TEST(stream_info_has_unsent_bytes, TCP_TOO | ANY_FABRIC)
{
	int fd = pair();
	union info info;
	long taken = 0;

	if (client) {
		taken = fill(fd, 0);
		info = info_of(fd);
		BETWEEN(info.full.notsent_bytes, 1, taken);
		EQUAL(info.full.bytes_sent - info.full.bytes_retrans + info.full.notsent_bytes, taken);
	}
	taken = exchange(taken);
	if (server)
		recv_pattern(fd, 0, taken);
	meet();
}

TEST(stream_info_has_a_listeners_queue, TCP_TOO | ANY_FABRIC)
{
	int port, listener = serve(SERVER_IP, 7, &port), fd;

	if (client) {
		fd = dial(SERVER_IP, port);
	} else {
		EVENTUALLY(info_of(listener).tcp.tcpi_unacked == 1);
		EQUAL(info_of(listener).tcp.tcpi_sacked, 7);
		fd = OK(accept(listener, NULL, NULL));
		EQUAL(info_of(listener).tcp.tcpi_unacked, 0);
	}
	round_trip(fd);
}
