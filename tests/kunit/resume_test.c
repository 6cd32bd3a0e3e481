// SPDX-License-Identifier: GPL-2.0-only
/* Resumes onto mock connections, for devices and timings that the guests do not have. */
#include "rig.h"

/**
 * struct spare - a connection that the rig's peer dials to resume
 * @conn: the connection
 * @rig: whose link it is for
 * @path: its addresses
 * @generation: its number
 * @successor: is dialed while this one is being accepted
 * @accepted: by the link
 * @status: with which it was refused
 * @most_frags: that a packet on it has had
 * @bytes: of all those packets
 */
struct spare {
	struct sluice_conn conn;
	struct rig *rig;
	struct sluice_path path;
	u32 generation;
	struct spare *successor;
	bool accepted;
	u8 status;
	u32 most_frags;
	u32 bytes;
};

static enum sluice_cm_status spare_dial(struct spare *spare)
{
	struct sluice_link *link = spare->rig->link;
	struct sluice_cm_msg resume;

	sluice_cm_msg_init(&resume, SLUICE_RESUME);
	resume.flags = link->acceptor ? 0 : SLUICE_CM_MSG_ACCEPTOR;
	resume.instance = cpu_to_le64(link->peer_instance);
	resume.nonce = cpu_to_le64(link->nonce);
	resume.serial = cpu_to_le32(spare->generation);
	resume.proof = sluice_link_proof(link, &resume, &spare->path.remote, &spare->path.local);
	return sluice_resume_request(link->snet, &spare->conn, &spare->path, &resume);
}

static int spare_accept(struct sluice_conn *conn, const struct sluice_conn_params *params)
{
	struct spare *spare = container_of(conn, struct spare, conn);

	spare->accepted = true;
	if (spare->successor)
		WARN_ON(spare_dial(spare->successor));
	return 0;
}

static void spare_reject(struct sluice_conn *conn, const void *data, u8 len)
{
	const struct sluice_cm_msg *cm_msg = data;

	container_of(conn, struct spare, conn)->status = cm_msg->status;
}

static int spare_send(struct sluice_conn *conn, const struct sluice_packet *packet, bool signal)
{
	struct spare *spare = container_of(conn, struct spare, conn);

	spare->most_frags = max(spare->most_frags, packet->nr_frags);
	spare->bytes += packet->len - sizeof(struct sluice_header);
	return 0;
}

static int spare_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	return 0;
}

static void spare_close(struct sluice_conn *conn)
{
}

static const struct sluice_conn_kind spare_kind = {
	.accept = spare_accept,
	.reject = spare_reject,
	.send = spare_send,
	.recycle = spare_recycle,
	.close = spare_close,
};

/* Made before their rig, so that they outlive it. */
static struct spare *spares_create(struct kunit *test, int count)
{
	struct spare *spares = kunit_kcalloc(test, count, sizeof(*spares), GFP_KERNEL);
	struct rig *rig;
	int i;

	KUNIT_ASSERT_NOT_NULL(test, spares);
	rig = rig_create(test);
	for (i = 0; i < count; i++) {
		spares[i].conn.kind = &spare_kind;
		spares[i].conn.max_frags = 1;
		spares[i].rig = rig;
		spares[i].path = rig->link->key.path;
		spares[i].generation = 101 + 2 * i;
	}
	return spares;
}

static void spare_resume(struct kunit *test, struct spare *spare)
{
	KUNIT_ASSERT_EQ(test, spare_dial(spare), SLUICE_CM_OK);
	rig_settle(spare->rig);
	KUNIT_ASSERT_TRUE(test, spare->accepted);
}

/* A host that is slower than its peer's retries would otherwise never use any of them. */
static void fault_resume_outlasts_the_next_attempt(struct kunit *test)
{
	struct spare *spares = spares_create(test, 2);
	struct rig *rig = spares->rig;

	rig_open(test, rig, 1, SZ_4K);
	spares[0].successor = &spares[1];
	spare_resume(test, &spares[0]);
	rig_settle(rig);
	KUNIT_EXPECT_FALSE(test, spares[1].accepted);
	KUNIT_EXPECT_EQ(test, spares[1].status, SLUICE_CM_BUSY);
	KUNIT_EXPECT_PTR_EQ(test, rig->link->conn, &spares[0].conn);
}

/* The same for the dialer, whose later attempt is the one that was refused. */
static void fault_resume_keeps_its_grace_past_a_refusal(struct kunit *test)
{
	struct spare *spares = spares_create(test, 2);
	struct sluice_link *link = spares->rig->link;
	struct sluice_resume *resume = &link->resume;
	unsigned long attempt_at;

	rig_open(test, spares->rig, 1, SZ_4K);
	spare_resume(test, &spares[0]);
	mutex_lock(&link->setup);
	attempt_at = resume->attempt_at;
	resume->attempts[0] = (struct sluice_attempt) {
		.conn = &spares[1].conn,
		.generation = ++resume->highest,
		.since = resume->connected_at,
		.error = -EBUSY,
	};
	sluice_attempts_reap(link);
	KUNIT_EXPECT_NULL(test, resume->attempts[0].conn);
	KUNIT_EXPECT_EQ(test, resume->attempt_at, attempt_at);
	mutex_unlock(&link->setup);
}

static void fault_resume_on_a_device_with_fewer_fragments(struct kunit *test)
{
	struct spare *spare = spares_create(test, 1);
	struct rig *rig = spare->rig;
	struct socket *sock = rig_open(test, rig, 1, SZ_1M);
	struct sluice_first_packet *first = page_address(rig->buf.page);
	struct sluice_header *header = &first->header;
	u8 *bytes = sluice_test_bytes(test, SZ_4K);
	struct sluice_link *link = rig->link;
	u32 seq, frags = 0, len = 0;
	int i;

	for (i = 0; i < 12; i++)
		KUNIT_ASSERT_EQ(test, sluice_test_send(sock, bytes, SZ_4K, MSG_DONTWAIT), SZ_4K);
	rig_complete(rig);
	for (seq = link->flow.acked; seq != link->flow.max_sent; seq++) {
		frags = max(frags, sluice_sender_slot(&link->tx, seq)->packet.nr_frags);
		len += sluice_sender_slot(&link->tx, seq)->packet.len - sizeof(*header);
	}
	KUNIT_ASSERT_GT(test, frags, 1);

	ipv6_addr_set_v4mapped(htonl(0xc00002ff), &spare->path.remote);
	spare_resume(test, spare);
	/* The peer's first header says that it has none of them. */
	*header = (struct sluice_header) {
		.seq = cpu_to_le32(link->flow.expected),
		.ack = cpu_to_le32(link->flow.acked),
		.limit = cpu_to_le32(link->flow.acked + SLUICE_CREDITS),
	};
	first->proof = sluice_link_first_proof(link, false);
	rig->buf.len = sizeof(*first);
	rcu_read_lock_bh();
	sluice_receiver_packet(&spare->conn, &rig->buf);
	rcu_read_unlock_bh();
	KUNIT_EXPECT_EQ(test, spare->most_frags, 1);
	KUNIT_EXPECT_GE(test, spare->bytes, len);
}

/* Or a link whose peer is slow now and then would stay away for good. */
static void fault_resume_home_is_not_put_off_by_other_dials(struct kunit *test)
{
	struct spare *spare = spares_create(test, 1);
	struct sluice_link *link = spare->rig->link;
	unsigned long start = jiffies, soon = start + HZ;

	rig_open(test, spare->rig, 1, SZ_4K);
	spare_resume(test, spare);
	mutex_lock(&link->setup);
	KUNIT_EXPECT_TRUE(test,
			  time_after_eq(link->resume.primary_at, start + SLUICE_PRIMARY_DELAY));
	link->resume.primary_at = soon;
	sluice_attempts_pause(link, 0);
	KUNIT_EXPECT_EQ(test, link->resume.primary_at, soon);
	mutex_unlock(&link->setup);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(fault_resume_outlasts_the_next_attempt),
	KUNIT_CASE(fault_resume_keeps_its_grace_past_a_refusal),
	KUNIT_CASE(fault_resume_on_a_device_with_fewer_fragments),
	KUNIT_CASE(fault_resume_home_is_not_put_off_by_other_dials),
	{}
};

static struct kunit_suite suite = { .name = "sluice_resume", .test_cases = cases };

kunit_test_suite(suite);
