// SPDX-License-Identifier: GPL-2.0-only
/* Links through a real RDMA device, to this host's own address on it. */
#include <linux/delay.h>

#include "fabric/internal.h"
#include "helpers.h"
#include "socket/internal.h"

#define PORT	7778
#define ENTRIES	32

static void find_address(struct kunit *test, struct sluice_address_entry *found)
{
	struct sluice_address_entry *entries = kunit_kcalloc(test, ENTRIES, sizeof(*entries),
							     GFP_KERNEL);
	struct sluice_listing listing = { entries, sizeof(*entries), ENTRIES };
	u32 i;

	KUNIT_ASSERT_NOT_NULL(test, entries);
	sluice_service_list(sluice_host(&init_net), &listing);
	for (i = 0; i < min(listing.count, ENTRIES); i++) {
		*found = entries[i];
		if (ipv6_addr_v4mapped((struct in6_addr *)&found->address) && !found->error)
			return;
	}
	KUNIT_FAIL_AND_ABORT(test, "no RDMA device has an IPv4 address");
}

static u64 bytes_through(struct kunit *test, const char *device)
{
	struct sluice_link_entry *links = kunit_kcalloc(test, ENTRIES, sizeof(*links), GFP_KERNEL);
	struct sluice_listing listing = { links, sizeof(*links), ENTRIES };
	u64 sum = 0;
	u32 i;

	KUNIT_ASSERT_NOT_NULL(test, links);
	sluice_host_list_links(sluice_host(&init_net), &listing);
	for (i = 0; i < min(listing.count, ENTRIES); i++)
		sum += strcmp(links[i].device, device) ? 0 : links[i].bytes_received;
	return sum;
}

static int connect_to(struct socket *sock, const struct sluice_address_entry *address, u16 port)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(port) };

	memcpy(&to.sin_addr, &address->address.bytes[12], sizeof(to.sin_addr));
	return kernel_connect(sock, (struct sockaddr *)&to, sizeof(to), 0);
}

static void stream_rdma_carries_data(struct kunit *test)
{
	struct socket *listener = sluice_test_listen(test, PORT), *ends[4][2];
	u8 *out = sluice_test_bytes(test, SZ_512K), *in = sluice_test_bytes(test, SZ_256K);
	struct sluice_address_entry address;
	u64 before, total = 0;
	int i, len;

	find_address(test, &address);
	before = bytes_through(test, address.device);
	for (i = 0; i < ARRAY_SIZE(ends); i++) {
		ends[i][0] = sluice_test_socket(test);
		KUNIT_ASSERT_EQ(test, connect_to(ends[i][0], &address, PORT), 0);
		ends[i][1] = sluice_test_accept(test, listener);
	}

	for (len = 1; len <= SZ_256K; len = len * 4 + 1) {
		for (i = 0; i < 2 * ARRAY_SIZE(ends); i++)
			KUNIT_ASSERT_EQ(test, sluice_test_send(ends[i / 2][i % 2], out + i, len, 0),
					len);
		for (i = 0; i < 2 * ARRAY_SIZE(ends); i++) {
			KUNIT_ASSERT_EQ(test, sluice_test_recv(ends[i / 2][!(i % 2)], in, len,
							       MSG_WAITALL), len);
			KUNIT_ASSERT_EQ(test, memcmp(in, out + i, len), 0);
			total += len;
		}
	}
	KUNIT_EXPECT_GE(test, bytes_through(test, address.device) - before, total);

	sluice_test_close(test, ends[0][0]);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(ends[0][1], in, 1, 0), 0);
}

static void stream_rdma_refuses_a_closed_port(struct kunit *test)
{
	struct sluice_address_entry address;

	find_address(test, &address);
	KUNIT_EXPECT_EQ(test, connect_to(sluice_test_socket(test), &address, PORT + 1),
			-ECONNREFUSED);
}

static struct sluice_lane *lane_of(struct socket *sock)
{
	struct sluice_lane *lane;

	lock_sock(sock->sk);
	lane = sluice_qp_of(sluice_sk_channel(sock->sk)->link->conn)->lane;
	release_sock(sock->sk);
	return lane;
}

/* The test stands for a receiver that is woken to poll, and gets no CPU. */
static void speed_sleeper_that_never_polls_stalls_nobody(struct kunit *test)
{
	struct socket *listener = sluice_test_listen(test, PORT), *in;
	struct socket *out = sluice_test_socket(test);
	struct sluice_address_entry address;
	struct sluice_lane *lane;
	u8 sent, got;
	int ret;

	find_address(test, &address);
	KUNIT_ASSERT_EQ(test, connect_to(out, &address, PORT), 0);
	in = sluice_test_accept(test, listener);
	lane = lane_of(in);

	for (sent = 0; sent < 20; sent++) {
		unsigned long end = jiffies + 2 * HZ;

		xchg(&lane->sleeper, current);
		/* A poll that is already due would find the byte, and nobody would be woken. */
		while (test_bit(IRQ_POLL_F_SCHED, &lane->cq->iop.state) &&
		       time_before(jiffies, end))
			usleep_range(500, 1000);
		KUNIT_EXPECT_EQ(test, sluice_test_send(out, &sent, 1, 0), 1);
		do {
			msleep(20);
			ret = sluice_test_recv(in, &got, 1, MSG_DONTWAIT);
		} while (ret == -EAGAIN && time_before(jiffies, end));
		KUNIT_ASSERT_NULL(test, xchg(&lane->sleeper, NULL));
		KUNIT_ASSERT_EQ(test, ret, 1);
		KUNIT_ASSERT_EQ(test, got, sent);
	}
}

static struct kunit_case cases[] = {
	KUNIT_CASE(speed_sleeper_that_never_polls_stalls_nobody),
	KUNIT_CASE(stream_rdma_carries_data),
	KUNIT_CASE(stream_rdma_refuses_a_closed_port),
	{}
};

static struct kunit_suite suite = { .name = "sluice_rdma", .test_cases = cases };

kunit_test_suite(suite);
