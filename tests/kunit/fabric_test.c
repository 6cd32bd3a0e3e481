// SPDX-License-Identifier: GPL-2.0-only
/* Queue pairs and receive pools on a mock device. */
#include <kunit/test.h>

#include "fabric/internal.h"

struct mock {
	struct ib_device device;
	struct ib_pd pd;
	struct ib_srq srq;
	struct list_head posted;
	struct sluice_pool *pool;
};

static int mock_post(struct ib_srq *srq, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	for (; wr; wr = wr->next)
		list_add_tail(&container_of(wr->wr_cqe, struct sluice_receive, cqe)->buf.node,
			      &container_of(srq, struct mock, srq)->posted);
	return 0;
}

KUNIT_DEFINE_ACTION_WRAPPER(close_pages, sluice_page_pool_close, struct sluice_page_pool *);
KUNIT_DEFINE_ACTION_WRAPPER(destroy_pool, sluice_pool_destroy, struct sluice_pool *);

static struct sluice_receive *mock_take(struct kunit *test, struct mock *mock)
{
	struct list_head *first = mock->posted.next;

	KUNIT_ASSERT_FALSE_MSG(test, list_empty(&mock->posted), "the SRQ has run dry");
	list_del(first);
	return container_of(first, struct sluice_receive, buf.node);
}

static struct mock *mock_create(struct kunit *test, u32 size)
{
	struct mock *mock = kunit_kzalloc(test, sizeof(*mock), GFP_KERNEL);
	struct sluice_page_pool *pages;

	KUNIT_ASSERT_NOT_NULL(test, mock);
	mock->device.ops.post_srq_recv = mock_post;
	mock->pd.device = &mock->device;
	mock->srq.device = &mock->device;
	INIT_LIST_HEAD(&mock->posted);
	pages = sluice_page_pool_create(&mock->device, DMA_FROM_DEVICE, UINT_MAX);
	KUNIT_ASSERT_NOT_NULL(test, pages);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, close_pages, pages), 0);
	mock->pool = sluice_pool_create(pages, &mock->pd, &mock->srq, NULL, size);
	KUNIT_ASSERT_NOT_NULL(test, mock->pool);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, destroy_pool, mock->pool), 0);
	KUNIT_ASSERT_EQ(test, sluice_pool_post(mock->pool), 0);
	return mock;
}

static void mock_receive(struct kunit *test, struct mock *mock)
{
	struct sluice_receive *receive = mock_take(test, mock);

	local_bh_disable();
	sluice_pool_recycle(receive);
	local_bh_enable();
}

/* Leaves a batch almost full, and then loses every buffer, with @packets between losses. */
static void wear_out(struct kunit *test, u32 size, u32 packets)
{
	struct mock *mock = mock_create(test, size);
	struct sluice_pool *pool = mock->pool;

	for (u32 lost = 0; lost < size; lost++) {
		sluice_pool_set_limit(pool, size, lost + 1);
		for (u32 i = 0; i < (lost ? packets : pool->batch - 1); i++)
			mock_receive(test, mock);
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

static void adapter_pool_follows_its_limit(struct kunit *test)
{
	struct mock *mock = mock_create(test, 64);

	sluice_pool_set_limit(mock->pool, 96, 3);
	sluice_pool_grow(mock->pool, 128);
	KUNIT_EXPECT_EQ(test, mock->pool->size, 96);
	KUNIT_EXPECT_EQ(test, list_count_nodes(&mock->posted) + mock->pool->nr_idle, 96);

	sluice_pool_set_limit(mock->pool, 64, 2);
	for (int i = 0; i < 200; i++)
		mock_receive(test, mock);
	KUNIT_EXPECT_EQ(test, mock->pool->size, 64);
}

/* The test's reference stands for that of TCP under siw. */
static void adapter_page_that_others_hold_is_not_reused(struct kunit *test)
{
	struct sluice_page_pool *pool = sluice_page_pool_create(NULL, DMA_NONE, 1);
	struct page *first, *second;

	KUNIT_ASSERT_NOT_NULL(test, pool);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, close_pages, pool), 0);
	first = sluice_page_pool_get(pool, true);
	KUNIT_ASSERT_NOT_NULL(test, first);
	KUNIT_EXPECT_NULL(test, sluice_page_pool_get(pool, false));
	sluice_page_put(first);
	KUNIT_ASSERT_PTR_EQ(test, sluice_page_pool_get(pool, false), first);

	get_page(first);
	sluice_page_put(first);
	second = sluice_page_pool_get(pool, true);
	KUNIT_EXPECT_PTR_NE(test, second, first);
	put_page(first);
	KUNIT_ASSERT_NOT_NULL(test, second);
	sluice_page_put(second);
}

/* The errno of a dial that iw_cm rejects with @status and no private data. */
static int rejection_errno(struct kunit *test, u32 quirks, int status)
{
	struct rdma_cm_event event = { .event = RDMA_CM_EVENT_REJECTED, .status = status };
	struct sluice_conn *conn = sluice_cm_create(&init_net);
	struct sluice_qp *qp = sluice_qp_of(conn);
	int err;

	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, conn);
	qp->quirks = quirks;
	qp->id->event_handler(qp->id, &event);
	err = conn->error;
	sluice_conn_close(conn);
	return err;
}

static void adapter_iwarp_reset_means_no_listener(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, rejection_errno(test, 0, -ECONNRESET), -EPROTONOSUPPORT);
	KUNIT_EXPECT_EQ(test, rejection_errno(test, SLUICE_QUIRK_REJECT_RESETS, -ECONNRESET),
			-ECONNRESET);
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
	KUNIT_CASE(adapter_pool_follows_its_limit),
	KUNIT_CASE(adapter_page_that_others_hold_is_not_reused),
	KUNIT_CASE(adapter_iwarp_reset_means_no_listener),
	{}
};

static struct kunit_suite suite = { .name = "sluice_fabric", .test_cases = cases };

kunit_test_suite(suite);
