// SPDX-License-Identifier: GPL-2.0-only
/* Links through a real RDMA device, to this host's own address on it. */
#include "fabric/internal.h"
#include "helpers.h"
#include "link/state.h"
#include "socket/socket.h"

#define PORT	7778
#define ENTRIES	32

static void find_address(struct kunit *test, struct sluice_address_entry *found)
{
	struct sluice_address_entry *entries = kunit_kcalloc(test, ENTRIES, sizeof(*entries),
							     GFP_KERNEL);
	struct sluice_listing listing = { entries, sizeof(*entries), ENTRIES };
	u32 i;

	KUNIT_ASSERT_NOT_NULL(test, entries);
	sluice_listeners_list(sluice_net(&init_net), &listing);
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
	sluice_net_list_links(sluice_net(&init_net), &listing);
	for (i = 0; i < min(listing.count, ENTRIES); i++)
		sum += strcmp(links[i].device, device) ? 0 : links[i].bytes_received;
	return sum;
}

static int connect_to(struct socket *sock, const struct sluice_address_entry *address, u16 port)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(port) };

	memcpy(&to.sin_addr, &address->address.bytes[12], sizeof(to.sin_addr));
	return kernel_connect(sock, (struct sockaddr_unsized *)&to, sizeof(to), 0);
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

/**
 * struct watch - a stream, and what is posted to the SRQ that it arrives on
 * @out: its sending end
 * @in: its receiving end
 * @qp: the queue pair of @in
 * @post: the device's own function, which the test stands in front of
 * @receives: how many were posted; like the rest, under the pool's lock
 * @misshapen: those that were not one whole buffer
 * @shortest: the fewest in one call
 * @longest: the most in one call
 */
static struct watch {
	struct socket *out, *in;
	struct sluice_qp *qp;
	int (*post)(struct ib_srq *srq, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad);
	u32 receives, misshapen, shortest, longest;
} watch;

static int watch_post(struct ib_srq *srq, const struct ib_recv_wr *wr,
		      const struct ib_recv_wr **bad)
{
	u32 count = 0;

	if (srq == watch.qp->qp->srq) {
		for (const struct ib_recv_wr *one = wr; one; one = one->next, count++)
			watch.misshapen += one->num_sge != 1 ||
					   one->sg_list->length != SLUICE_BUFFER_SIZE;
		watch.receives += count;
		watch.shortest = min(watch.shortest, count);
		watch.longest = max(watch.longest, count);
	}
	return watch.post(srq, wr, bad);
}

static void watch_stop(void *context)
{
	struct ib_device *ibdev = context;

	WRITE_ONCE(ibdev->ops.post_srq_recv, watch.post);
	/* Pools post with bottom halves off. */
	synchronize_rcu();
}

/* Connects the stream, and returns the CQ that it arrives on. */
static struct sluice_cq *watch_connect(struct kunit *test)
{
	struct socket *listener = sluice_test_listen(test, PORT);
	struct sluice_address_entry address;

	watch = (struct watch) { .out = sluice_test_socket(test), .shortest = U32_MAX };
	find_address(test, &address);
	KUNIT_ASSERT_EQ(test, connect_to(watch.out, &address, PORT), 0);
	watch.in = sluice_test_accept(test, listener);
	lock_sock(watch.in->sk);
	watch.qp = sluice_qp_of(sluice_sk_channel(watch.in->sk)->link->conn);
	release_sock(watch.in->sk);
	KUNIT_ASSERT_NOT_NULL(test, watch.qp->qp->srq);
	return watch.qp->cq;
}

/* Sends at least @packets, checks their bytes, and expects refills of @batch meanwhile. */
static void watch_refills(struct kunit *test, u32 packets, u32 batch)
{
	u8 *out = sluice_test_bytes(test, SZ_64K + packets), *in = sluice_test_bytes(test, SZ_64K);
	struct ib_device *ibdev = watch.qp->qp->device;

	watch.post = ibdev->ops.post_srq_recv;
	/* Another CPU may post at once, and then needs the watch. */
	smp_store_release(&ibdev->ops.post_srq_recv, watch_post);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, watch_stop, ibdev), 0);
	for (u32 i = 0; i < packets; i++) {
		/* A small packet is copied out of its buffer, and a full one takes the page. */
		int len = i % 23 ? 1 + i * 37 % 2000 : SZ_64K;

		KUNIT_ASSERT_EQ(test, sluice_test_send(watch.out, out + i, len, 0), len);
		KUNIT_ASSERT_EQ(test, sluice_test_recv(watch.in, in, len, MSG_WAITALL), len);
		KUNIT_ASSERT_EQ(test, memcmp(in, out + i, len), 0);
	}
	kunit_release_action(test, watch_stop, ibdev);

	KUNIT_EXPECT_GE(test, watch.receives, packets - batch);
	KUNIT_EXPECT_EQ(test, watch.misshapen, 0);
	KUNIT_EXPECT_EQ(test, watch.shortest, batch);
	KUNIT_EXPECT_EQ(test, watch.longest, batch);
}

static void stream_rdma_refills_the_srq_by_16(struct kunit *test)
{
	watch_refills(test, 3 * watch_connect(test)->pool->size + 16, 16);
}

static void stream_rdma_completes_in_napi(struct kunit *test)
{
	struct sluice_cq *cq = watch_connect(test);
	char byte = 0;

	KUNIT_EXPECT_PTR_EQ(test, watch.qp->qp->recv_cq, cq->ibcq);
	napi_disable(&cq->napi);
	KUNIT_EXPECT_EQ(test, sluice_test_send(watch.out, "x", 1, 0), 1);
	msleep(100);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(watch.in, &byte, 1, MSG_DONTWAIT), -EAGAIN);

	napi_enable(&cq->napi);
	sluice_bh_work_queue(&cq->kick_work);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(watch.in, &byte, 1, 0), 1);
	KUNIT_EXPECT_EQ(test, byte, 'x');
}

/* Stand-ins for @count queue pairs join @cq, and then all die. */
static void kill_queue_pairs(struct kunit *test, struct sluice_cq *cq, u32 count)
{
	struct sluice_qp *qps = kunit_kcalloc(test, count, sizeof(*qps), GFP_KERNEL), *qp;

	KUNIT_ASSERT_NOT_NULL(test, qps);
	for (qp = qps; qp < qps + count; qp++) {
		qp->id = watch.qp->id;
		qp->vector_hint = watch.qp->vector_hint;
		qp->live = true;
		qp->no_data = true;
		KUNIT_EXPECT_EQ(test, sluice_cq_join(qp), 0);
		KUNIT_EXPECT_PTR_EQ(test, qp->cq, cq);
	}
	for (qp = qps; qp < qps + count; qp++) {
		if (qp->cq)
			sluice_cq_leave(qp);
	}
}

/* The worst case: as many die as still leaves the CQ open, and then a whole CQ's worth. */
static void fault_rdma_worn_cq_refills_at_once(struct kunit *test)
{
	struct sluice_cq *cq = watch_connect(test);

	/* Any completion, even of a probe, would prove that the stand-ins have lost no buffer. */
	napi_disable(&cq->napi);
	kill_queue_pairs(test, cq, cq->pool->size / 4 - 1 - cq->missing);
	kill_queue_pairs(test, cq, cq->max_users - cq->users);
	napi_enable(&cq->napi);
	sluice_bh_work_queue(&cq->kick_work);
	watch_refills(test, 32, 1);
}

/* On a queue of its own, whose completions are made up: the first buffer never comes back. */
static void fault_rdma_lost_buffer_is_found(struct kunit *test)
{
	struct ib_srq_init_attr attr = { .attr = { .max_wr = 8, .max_sge = 1 } };
	struct sluice_qp *qp = kunit_kzalloc(test, sizeof(*qp), GFP_KERNEL);
	struct sluice_cq *cq = watch_connect(test);
	struct ib_pd *pd = cq->dev->pd;
	struct sluice_receive *receive;
	struct sluice_pool *pool;
	struct ib_srq *srq;

	KUNIT_ASSERT_NOT_NULL(test, qp);
	srq = ib_create_srq(pd, &attr);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, srq);
	pool = sluice_pool_create(cq->pages, pd, srq, NULL, attr.attr.max_wr / 2);
	KUNIT_ASSERT_NOT_NULL(test, pool);
	KUNIT_EXPECT_EQ(test, sluice_pool_post(pool), 0);
	list_for_each_entry(receive, &pool->receives, node) {
		if (receive->number == 2)
			sluice_pool_completed(receive, qp);
	}

	/* A queue pair that has completed nothing yet may still be filling it. */
	KUNIT_EXPECT_EQ(test, sluice_pool_recover(pool, 0), 1);
	KUNIT_EXPECT_EQ(test, pool->nr_idle, 0);
	KUNIT_EXPECT_EQ(test, sluice_pool_recover(pool, qp->last_buffer), 0);
	KUNIT_EXPECT_EQ(test, pool->nr_idle, 1);
	KUNIT_EXPECT_EQ(test, container_of(pool->idle, struct sluice_receive, wr)->number, 1);
	ib_destroy_srq(srq);
	sluice_pool_destroy(pool);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(stream_rdma_carries_data),
	KUNIT_CASE(stream_rdma_refuses_a_closed_port),
	KUNIT_CASE_SLOW(stream_rdma_refills_the_srq_by_16),
	KUNIT_CASE(stream_rdma_completes_in_napi),
	KUNIT_CASE(fault_rdma_lost_buffer_is_found),
	/* Last, since its link stays on the worn CQ. */
	KUNIT_CASE(fault_rdma_worn_cq_refills_at_once),
	{}
};

static struct kunit_suite suite = { .name = "sluice_rdma", .test_cases = cases };

kunit_test_suite(suite);
