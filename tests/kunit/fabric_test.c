// SPDX-License-Identifier: GPL-2.0-only
/* Queue pairs and receive pools on a mock device. */
#include <kunit/test.h>

#include "fabric/internal.h"

struct mock {
	struct ib_device device;
	struct ib_pd pd;
	struct ib_srq srq;
	struct list_head posted;
};

static int mock_post(struct ib_srq *srq, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	for (; wr; wr = wr->next)
		list_add_tail(&container_of(wr->wr_cqe, struct sluice_receive, cqe)->buf.node,
			      &container_of(srq, struct mock, srq)->posted);
	return 0;
}

KUNIT_DEFINE_ACTION_WRAPPER(destroy_pool, sluice_pool_destroy, struct sluice_pool *);

static struct sluice_receive *mock_take(struct kunit *test, struct mock *mock)
{
	struct list_head *first = mock->posted.next;

	KUNIT_ASSERT_FALSE_MSG(test, list_empty(&mock->posted), "the SRQ has run dry");
	list_del(first);
	return container_of(first, struct sluice_receive, buf.node);
}

/* Leaves a batch almost full, and then loses every buffer, with @packets between losses. */
static void wear_out(struct kunit *test, u32 size, u32 packets)
{
	struct mock *mock = kunit_kzalloc(test, sizeof(*mock), GFP_KERNEL);
	struct sluice_receive *receive;
	struct sluice_pool *pool;

	KUNIT_ASSERT_NOT_NULL(test, mock);
	mock->device.ops.post_srq_recv = mock_post;
	mock->pd.device = &mock->device;
	mock->srq.device = &mock->device;
	INIT_LIST_HEAD(&mock->posted);
	pool = sluice_pool_create(&mock->pd, &mock->srq, NULL, size);
	KUNIT_ASSERT_NOT_NULL(test, pool);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, destroy_pool, pool), 0);
	KUNIT_ASSERT_EQ(test, sluice_pool_post(pool), 0);

	for (u32 lost = 0; lost < size; lost++) {
		sluice_pool_set_batch(pool, lost + 1);
		for (u32 i = 0; i < (lost ? packets : pool->batch - 1); i++) {
			receive = mock_take(test, mock);
			local_bh_disable();
			sluice_pool_recycle(receive);
			local_bh_enable();
		}
		mock_take(test, mock);
	}
	kunit_release_action(test, destroy_pool, pool);
}

static void fault_pool_refills_while_it_has_a_buffer(struct kunit *test)
{
	static const u32 sizes[] = { 4, 9, 16, 64, 256 };

	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		wear_out(test, sizes[i], 0);
		wear_out(test, sizes[i], 17);
	}
}

/* Its slot has no room to map them. */
static void fault_send_with_too_many_fragments_is_refused(struct kunit *test)
{
	struct sluice_qp *qp = kunit_kzalloc(test, sizeof(*qp), GFP_KERNEL);
	struct sluice_packet packet = { .nr_frags = 2 };

	KUNIT_ASSERT_NOT_NULL(test, qp);
	qp->slots = kunit_kzalloc(test, PAGE_SIZE, GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, qp->slots);
	qp->conn.max_frags = 1;
	KUNIT_EXPECT_EQ(test, sluice_qp_send(&qp->conn, &packet, false), -EINVAL);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(fault_pool_refills_while_it_has_a_buffer),
	KUNIT_CASE(fault_send_with_too_many_fragments_is_refused),
	{}
};

static struct kunit_suite suite = { .name = "sluice_fabric", .test_cases = cases };

kunit_test_suite(suite);
