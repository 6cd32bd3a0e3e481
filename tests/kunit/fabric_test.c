// SPDX-License-Identifier: GPL-2.0-only
/* Queue pairs and receive pools on a mock device. */
#include <kunit/test.h>

#include "fabric/internal.h"

struct mock {
	struct ib_device device;
	struct ib_pd pd;
	struct ib_srq srq;
	u32 posted;
};

static int mock_post(struct ib_srq *srq, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	for (; wr; wr = wr->next)
		container_of(srq, struct mock, srq)->posted++;
	return 0;
}

/* Queue pairs that were cut off may hold all the others. */
static void fault_pool_for_trains_posts_its_last_receive(struct kunit *test)
{
	struct mock *mock = kunit_kzalloc(test, sizeof(*mock), GFP_KERNEL);
	struct sluice_pool *pool;

	KUNIT_ASSERT_NOT_NULL(test, mock);
	mock->device.ops.post_srq_recv = mock_post;
	mock->pd.device = &mock->device;
	mock->srq.device = &mock->device;
	pool = sluice_pool_create(&mock->pd, &mock->srq, NULL, 16, 2);
	KUNIT_ASSERT_NOT_NULL(test, pool);
	KUNIT_EXPECT_EQ(test, sluice_pool_post(pool), 0);
	KUNIT_EXPECT_EQ(test, mock->posted, 16);

	local_bh_disable();
	sluice_pool_lend(pool->receives, 100);
	sluice_pool_recycle(pool->receives->buffers);
	local_bh_enable();
	KUNIT_EXPECT_EQ(test, mock->posted, 17);
	sluice_pool_destroy(pool);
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
	KUNIT_CASE(fault_pool_for_trains_posts_its_last_receive),
	KUNIT_CASE(fault_send_with_too_many_fragments_is_refused),
	{}
};

static struct kunit_suite suite = { .name = "sluice_fabric", .test_cases = cases };

kunit_test_suite(suite);
