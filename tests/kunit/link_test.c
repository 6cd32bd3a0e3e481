// SPDX-License-Identifier: GPL-2.0-only
/* Links and channels against a peer that is played by hand. */
#include <linux/delay.h>
#include <net/sock.h>
#include <net/tcp_states.h>

#include "channel/channel.h"
#include "compat/compat.h"
#include "fabric/internal.h"
#include "rig.h"

static void send_all(struct kunit *test, struct socket *sock, const void *data, int len)
{
	KUNIT_ASSERT_EQ(test, sluice_test_send(sock, data, len, MSG_DONTWAIT), len);
}

static void stream_link_credits_before_completions(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = rig_open(test, rig, 1, SZ_1M);
	int i;

	for (i = 0; i < 200; i++) {
		send_all(test, sock, "x", 1);
		rig_ack(rig);
	}
	KUNIT_EXPECT_GE(test, rig->most_pending, SLUICE_CREDITS / 2);
	KUNIT_EXPECT_LE(test, rig->most_pending, SLUICE_CONN_DEPTH);
	KUNIT_EXPECT_LT(test, rig->bytes, 200);

	for (i = 0; i < 3; i++) {
		rig_complete(rig);
		rig_ack(rig);
	}
	KUNIT_EXPECT_EQ(test, rig->bytes, 200);
}

static void stream_link_waits_for_credits(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = rig_open(test, rig, 1, SZ_1M);
	int i;

	for (i = 0; i < 2 * SLUICE_CREDITS; i++) {
		send_all(test, sock, "x", 1);
		rig_complete(rig);
	}
	KUNIT_EXPECT_EQ(test, rig->numbered, SLUICE_CREDITS);
	rig_ack(rig);
	KUNIT_EXPECT_EQ(test, rig->numbered, SLUICE_CREDITS + 1);
	KUNIT_EXPECT_EQ(test, rig->bytes, 2 * SLUICE_CREDITS);
}

/* A peer may give more credits than we use, and set the header's reserved byte. */
static void stream_link_ignores_further_credits(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = rig_open(test, rig, 1, SZ_1M);
	u32 before = rig->numbered;
	int i;

	rig->extra_credits = SLUICE_CREDITS;
	rig->reserved = 7;
	rig_complete(rig);
	rig_ack(rig);
	KUNIT_ASSERT_EQ(test, rig->link->flow.limit - rig->link->flow.next, 2 * SLUICE_CREDITS);
	for (i = 0; i < 2 * SLUICE_CREDITS; i++) {
		send_all(test, sock, "x", 1);
		rig_complete(rig);
	}
	KUNIT_EXPECT_EQ(test, rig->numbered - before, SLUICE_CREDITS);
	rig_ack(rig);
	KUNIT_EXPECT_EQ(test, rig->bytes, 2 * SLUICE_CREDITS);
}

static void stream_link_packs_only_when_busy(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *one = rig_open(test, rig, 1, SZ_1M), *two = rig_open(test, rig, 2, SZ_1M);
	u32 sent;
	int i;

	send_all(test, one, "x", 1);
	KUNIT_EXPECT_EQ(test, rig->bytes, 1);

	for (i = 0; i < 50; i++)
		send_all(test, i % 2 ? one : two, "0123456789", 10);
	sent = rig->numbered;
	KUNIT_EXPECT_LE(test, sent, 16);
	rig_complete(rig);
	KUNIT_EXPECT_EQ(test, rig->numbered, sent + 1);
	KUNIT_EXPECT_EQ(test, rig->bytes, 501);
}

static void stream_link_channels_take_turns(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	u8 *bytes = sluice_test_bytes(test, SZ_256K);
	struct socket *socks[3];
	u32 i, first;

	for (i = 0; i < ARRAY_SIZE(socks); i++)
		socks[i] = rig_open(test, rig, i, SZ_1M);
	/* Use up the credits, so that all three are waiting when the turns begin. */
	for (i = 0; i < SLUICE_CREDITS; i++) {
		send_all(test, socks[0], "x", 1);
		rig_complete(rig);
	}
	for (i = 0; i < ARRAY_SIZE(socks); i++)
		send_all(test, socks[i], bytes, SZ_256K);

	first = rig->nr_frames;
	rig_ack(rig);
	KUNIT_EXPECT_LE(test, rig->bytes, 3 * SLUICE_BUFFER_SIZE);
	for (i = 0; i < 4; i++)
		rig_complete(rig);
	KUNIT_ASSERT_GE(test, rig->nr_frames, first + 9);
	for (i = 0; i < 9; i++)
		KUNIT_EXPECT_EQ(test, rig->frames[first + i].channel, SLUICE_CHANNEL_YOURS | i % 3);
}

/* Its next message would wait behind all that the other has posted. */
static void stream_link_keeps_room_for_a_quiet_channel(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *bulk = rig_open(test, rig, 1, SZ_1M), *quiet = rig_open(test, rig, 2, SZ_1M);

	send_all(test, quiet, "x", 1);
	send_all(test, bulk, sluice_test_bytes(test, SZ_256K), SZ_256K);
	KUNIT_EXPECT_GE(test, rig->bytes, SLUICE_BUFFER_SIZE);
	KUNIT_EXPECT_LE(test, rig->bytes, 3 * SLUICE_BUFFER_SIZE);
}

static void stream_link_refuses_and_forgets(struct kunit *test)
{
	struct rig *rig = rig_create(test);

	rig_send_open(rig, 1, RIG_PORT + 1, SZ_4K);
	KUNIT_ASSERT_EQ(test, rig->nr_frames, 1);
	KUNIT_EXPECT_EQ(test, rig->frames[0].type, SLUICE_FRAME_RESET);
	KUNIT_EXPECT_EQ(test, rig->link->nr_channels, 0);

	/* What crossed the refusal is ignored. */
	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_RESET, 0, 1 });
	KUNIT_EXPECT_EQ(test, rig->link->state, SLUICE_LINK_S_UP);
}

/* FIN has gone both ways, but the peer never got our last data. */
static void stream_link_reports_a_lost_ending(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *whole = rig_open(test, rig, 1, SZ_4K), *lost = rig_open(test, rig, 2, SZ_4K);
	struct socket *socks[] = { whole, lost };
	int i;

	for (i = 0; i < ARRAY_SIZE(socks); i++) {
		/* This frame's header acknowledges all that the first socket sent. */
		rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_FIN, 0, i + 1, SZ_4K });
		send_all(test, socks[i], "tail", 4);
		KUNIT_EXPECT_EQ(test, kernel_sock_shutdown(socks[i], SHUT_WR), 0);
	}
	KUNIT_EXPECT_EQ(test, lost->sk->sk_state, TCP_LAST_ACK);

	sluice_link_break(rig->link, -ETIMEDOUT, false, NULL);
	rig_settle(rig);
	KUNIT_EXPECT_EQ(test, sock_error(lost->sk), -ETIMEDOUT);
	KUNIT_EXPECT_EQ(test, sock_error(whole->sk), 0);
	KUNIT_EXPECT_EQ(test, whole->sk->sk_state, TCP_CLOSE);
}

/* The peer keeps talking, but never acknowledges the refusal that it caused. */
static void stream_link_drops_a_peer_that_takes_nothing(struct kunit *test)
{
	unsigned int *timeout = &sluice_net(&init_net)->settings.value[SLUICE_SET_TIMEOUT];
	struct rig *rig = rig_create(test);
	unsigned int saved = *timeout;
	int i;

	rig_send_open(rig, 1, RIG_PORT + 1, SZ_4K);
	WRITE_ONCE(*timeout, 100);
	for (i = 0; i < 8 && READ_ONCE(rig->link->state) == SLUICE_LINK_S_UP; i++) {
		WRITE_ONCE(rig->link->rx.heard, jiffies);
		mod_delayed_work(sluice_link_wq, &rig->link->work, 0);
		rig_settle(rig);
		msleep(50);
	}
	WRITE_ONCE(*timeout, saved);
	KUNIT_EXPECT_EQ(test, rig->link->error, -ETIMEDOUT);
}

/* Its handshake has just shown that the peer is there. */
static void stream_link_old_silence_spares_a_new_channel(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = rig_open(test, rig, 1, SZ_4K);

	KUNIT_EXPECT_TRUE(test, sluice_link_ops->silent(rig->link, 3600 * HZ));
	KUNIT_EXPECT_EQ(test, sock_error(sock->sk), 0);
}

static void stream_link_window_grows_only_with_use(struct kunit *test)
{
	struct sluice_frame data = { SLUICE_FRAME_DATA, SLUICE_DATA_STARVED, 1, SZ_4K, 1 };
	struct rig *rig = rig_create(test);
	struct socket *sock = rig_open(test, rig, 1, SZ_4K);
	u8 *bytes = sluice_test_bytes(test, SZ_32K);

	rig_frame(rig, &data);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, bytes, SZ_32K, 0), 1);
	KUNIT_EXPECT_EQ(test, rig->nr_frames, 0);

	data.len = 30000;
	rig_frame(rig, &data);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, bytes, SZ_32K, 0), data.len);
	KUNIT_ASSERT_GT(test, rig->nr_frames, 0);
	KUNIT_EXPECT_EQ(test, rig->frames[rig->nr_frames - 1].window,
			1 + data.len + 2 * SLUICE_FRAME_COST + SZ_64K);
}

/* Less than half the window is used, which alone would not be worth a frame. */
static void speed_window_rides_on_an_acknowledgment(struct kunit *test)
{
	struct sluice_frame data = { SLUICE_FRAME_DATA, 0, 1, SZ_4K, 1000 };
	struct rig *rig = rig_create(test);
	struct socket *sock = rig_open(test, rig, 1, SZ_4K);
	u8 *bytes = sluice_test_bytes(test, data.len);
	u32 batch = SLUICE_ACK_BATCH;

	/* Or its timer could acknowledge them first. */
	mod_timer(&rig->link->rx.ack_timer, jiffies + 10 * HZ);
	for (u32 i = 0; i < batch; i++) {
		KUNIT_EXPECT_EQ(test, rig->nr_frames, 0);
		rig_frame(rig, &data);
		KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, bytes, data.len, 0), data.len);
	}
	KUNIT_ASSERT_EQ(test, rig->nr_frames, 1);
	KUNIT_EXPECT_EQ(test, rig->frames[0].type, SLUICE_FRAME_WINDOW);
}

#define OPEN_BYTES	"\1\0\1\0\1\0\0\0\0\0\0"

/* Each case gets a link of its own, with channel 1 open. */
static const struct bad_input {
	const char *name;
	struct sluice_frame frames[2];
} bad_inputs[] = {
	{ "past the window", { { SLUICE_FRAME_DATA, 0, 1, SZ_4K, 20000 },
			       { SLUICE_FRAME_DATA, 0, 1, SZ_4K, 20000 } } },
	{ "shrunk window", { { SLUICE_FRAME_WINDOW, 0, 1, SZ_2K } } },
	{ "data after FIN", { { SLUICE_FRAME_FIN, 0, 1, SZ_4K },
			      { SLUICE_FRAME_DATA, 0, 1, SZ_4K, 1 } } },
	{ "ACCEPT of its own OPEN", { { SLUICE_FRAME_ACCEPT, 0, 1, SZ_4K, 4 } } },
	{ "number in use", { { SLUICE_FRAME_OPEN, 0, 1, SZ_4K, 12, OPEN_BYTES } } },
	{ "our number", { { SLUICE_FRAME_OPEN, 0, SLUICE_CHANNEL_YOURS, 0, 12, OPEN_BYTES } } },
	{ "addresses off localhost", { { SLUICE_FRAME_OPEN, 0, 2, SZ_4K, 44 } } },
	{ "unknown frame", { { 99 } } },
	{ "short packet" },
};

KUNIT_ARRAY_PARAM_DESC(bad_input, bad_inputs, name);

static void stream_link_ends_on_bad_input(struct kunit *test)
{
	const struct bad_input *input = test->param_value;
	struct rig *rig = rig_create(test);
	struct socket *sock = rig_open(test, rig, 1, SZ_4K);
	struct socket *bystander = rig_open(test, rig, 9, SZ_4K);
	struct sluice_net *snet = sluice_net(&init_net);
	u64 errors = sluice_counters_read(snet->counters, SLUICE_COUNT_PROTOCOL_ERRORS);
	u8 byte;
	int i;

	for (i = 0; i < ARRAY_SIZE(input->frames) && input->frames[i].type; i++)
		rig_frame(rig, &input->frames[i]);
	if (!i)
		rig_raw(rig, "short", 5);

	KUNIT_EXPECT_EQ(test, sluice_counters_read(snet->counters, SLUICE_COUNT_PROTOCOL_ERRORS),
			errors + 1);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(bystander, &byte, 1, 0), -EPROTO);
	KUNIT_EXPECT_EQ(test, sluice_test_send(sock, &byte, 1, 0), -EPROTO);
}

/* Or a connect that met it in the moment it closed would fail. */
static void stream_link_forgets_failures_when_unused(struct kunit *test)
{
	struct rig *rig = rig_create(test);

	rig_open(test, rig, 1, SZ_1M);
	rig->link->failures = 100;
	rig_frame(rig, &(struct sluice_frame) { .type = SLUICE_FRAME_RESET, .channel = 1 });
	sluice_link_break(rig->link, -ECONNABORTED, true, NULL);
	KUNIT_EXPECT_TRUE(test, rig->link->retry);
}

static sluice_frame_handler *real_open;
static void (*real_fill)(struct sluice_tx_source *source, struct sluice_writer *writer);
static struct sluice_link *watched;

/* Holds off the link's work item, so that the test can do what it may do on another CPU. */
static void spy_start(struct rig *rig)
{
	watched = rig->link;
	mutex_lock(&watched->setup);
}

static enum sluice_link_phase spy_stop(void)
{
	enum sluice_link_phase state = watched->state;

	mutex_unlock(&watched->setup);
	return state;
}

static void watch_as_long_empty(struct sluice_link *link)
{
	bool doubt;

	link->empty_since = jiffies - MAX_JIFFY_OFFSET / 2;
	sluice_link_watch(link, &doubt);
}

static enum sluice_fault watch_before_frame(struct sluice_link *link,
					    const struct sluice_frame *frame,
					    struct sluice_buffer *buf)
{
	if (link == watched)
		watch_as_long_empty(link);
	return real_open(link, frame, buf);
}

/* Or the listener would get a dead connection, beside the one that the peer opens again. */
static void stream_link_is_not_idle_during_an_open(struct kunit *test)
{
	struct rig *rig = rig_create(test);

	spy_start(rig);
	real_open = sluice_frame_handlers[SLUICE_FRAME_OPEN];
	sluice_frame_register(SLUICE_FRAME_OPEN, watch_before_frame);
	rig_send_open(rig, 1, RIG_PORT, SZ_4K);
	sluice_frame_register(SLUICE_FRAME_OPEN, real_open);
	KUNIT_EXPECT_EQ(test, spy_stop(), SLUICE_LINK_S_UP);
	KUNIT_EXPECT_EQ(test, sluice_test_accept(test, rig->listener)->sk->sk_err, 0);
}

static void watch_after_fill(struct sluice_tx_source *source, struct sluice_writer *writer)
{
	real_fill(source, writer);
	if (!watched->nr_channels)
		watch_as_long_empty(watched);
}

/* Or a closed stream's end would be sent once, and never again if the path lost it. */
static void stream_link_is_not_idle_during_a_last_turn(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = rig_open(test, rig, 1, SZ_4K);
	struct sluice_channel *ch = sluice_link_find_id(rig->link, SLUICE_CHANNEL_YOURS | 1);

	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_FIN, 0, 1, SZ_4K });
	send_all(test, sock, "tail", 4);
	rig_ack(rig);
	spy_start(rig);
	real_fill = ch->source.fill;
	WRITE_ONCE(ch->source.fill, watch_after_fill);
	sluice_test_close(test, sock);
	KUNIT_EXPECT_EQ(test, rig->link->nr_channels, 0);
	KUNIT_EXPECT_EQ(test, spy_stop(), SLUICE_LINK_S_UP);
}

/* The peer's channel waits for that, and would be reset if it came back to find no link. */
static void stream_link_is_not_idle_before_its_ack_arrives(struct kunit *test)
{
	unsigned int *idle = &sluice_net(&init_net)->settings.value[SLUICE_SET_LINK_IDLE];
	struct rig *rig = rig_create(test);
	struct sluice_link *link = rig->link;
	unsigned int saved = *idle;
	bool doubt;

	rig_open(test, rig, 1, SZ_4K);
	mutex_lock(&link->setup);
	rig_frame(rig, &(struct sluice_frame) { .type = SLUICE_FRAME_RESET, .channel = 1 });
	spin_lock_bh(&link->lock);
	link->flow.answer = true;
	sluice_sender_run(link);
	link->empty_since = jiffies - HZ;
	spin_unlock_bh(&link->lock);

	WRITE_ONCE(*idle, 100);
	sluice_link_watch(link, &doubt);
	KUNIT_EXPECT_EQ(test, link->state, SLUICE_LINK_S_UP);
	/* The answer counts although a later header has crossed it. */
	link->flow.pure_acks_sent++;
	rig_ack(rig);
	sluice_link_watch(link, &doubt);
	KUNIT_EXPECT_EQ(test, link->state, SLUICE_LINK_S_BROKEN);
	WRITE_ONCE(*idle, saved);
	mutex_unlock(&link->setup);
}

/* Has the link send a probe, and the peer a header that left before that probe arrived. */
static void cross_a_probe(struct rig *rig)
{
	bool doubt;

	rig->link->probed_at = 0;
	rig->link->rx.heard = jiffies - 20 * HZ;
	sluice_link_watch(rig->link, &doubt);
	rig->flow.pure_acks_seen--;
	rig_ack(rig);
	rig->flow.pure_acks_seen++;
}

/* Or a path whose round trip is longer than the time between probes would never be measured. */
static void link_times_its_oldest_probe(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct sluice_link *link = rig->link;

	rig_open(test, rig, 1, SZ_4K);
	mutex_lock(&link->setup);
	rig_complete(rig);
	rig_ack(rig);
	cross_a_probe(rig);
	KUNIT_EXPECT_NE(test, link->trip_since, 0);
	link->trip_since -= 5 * HZ;
	cross_a_probe(rig);
	KUNIT_EXPECT_EQ(test, link->trip_since, 0);
	KUNIT_EXPECT_GE(test, link->port->trip.value, 5 * HZ);
	mutex_unlock(&link->setup);
}

static void stream_link_learns_late_of_bad_input(struct kunit *test)
{
	struct rig *rig = rig_create(test);

	rig_open(test, rig, 1, SZ_4K);
	mutex_lock(&rig->link->setup);
	sluice_conn_fail(&rig->conn, -ECONNABORTED, NULL, 0);
	KUNIT_EXPECT_EQ(test, rig->link->state, SLUICE_LINK_S_INTERRUPTED);
	sluice_conn_fail_protocol(&rig->conn, -EMSGSIZE);
	KUNIT_EXPECT_EQ(test, rig->link->error, -EPROTO);
	mutex_unlock(&rig->link->setup);
}

static void keep_rescanning(struct work_struct *work)
{
	unsigned long end = jiffies + HZ / 2;

	while (time_before(jiffies, end)) {
		sluice_listeners_rescan(sluice_net(&init_net));
		usleep_range(50, 100);
	}
}

/* Or one of several programs would find a new address missing. */
static void link_scan_is_awaited_while_others_ask(struct kunit *test)
{
	struct sluice_net *snet = sluice_net(&init_net);
	struct work_struct other;
	u32 before, early = 0;

	INIT_WORK_ONSTACK(&other, keep_rescanning);
	queue_work(system_dfl_wq, &other);
	do {
		before = READ_ONCE(snet->scans);
		sluice_listeners_rescan(snet);
		sluice_listeners_flush(snet);
		early += READ_ONCE(snet->scans) == before;
	} while (work_busy(&other));
	flush_work(&other);
	destroy_work_on_stack(&other);
	KUNIT_EXPECT_EQ(test, early, 0);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(link_scan_is_awaited_while_others_ask),
	KUNIT_CASE(stream_link_credits_before_completions),
	KUNIT_CASE(stream_link_waits_for_credits),
	KUNIT_CASE(stream_link_ignores_further_credits),
	KUNIT_CASE(stream_link_packs_only_when_busy),
	KUNIT_CASE(stream_link_channels_take_turns),
	KUNIT_CASE(stream_link_keeps_room_for_a_quiet_channel),
	KUNIT_CASE(stream_link_refuses_and_forgets),
	KUNIT_CASE(stream_link_reports_a_lost_ending),
	KUNIT_CASE(stream_link_drops_a_peer_that_takes_nothing),
	KUNIT_CASE(stream_link_old_silence_spares_a_new_channel),
	KUNIT_CASE(stream_link_forgets_failures_when_unused),
	KUNIT_CASE(stream_link_is_not_idle_during_an_open),
	KUNIT_CASE(stream_link_is_not_idle_during_a_last_turn),
	KUNIT_CASE(stream_link_is_not_idle_before_its_ack_arrives),
	KUNIT_CASE(link_times_its_oldest_probe),
	KUNIT_CASE(stream_link_learns_late_of_bad_input),
	KUNIT_CASE(stream_link_window_grows_only_with_use),
	KUNIT_CASE(speed_window_rides_on_an_acknowledgment),
	KUNIT_CASE_PARAM(stream_link_ends_on_bad_input, bad_input_gen_params),
	{}
};

static struct kunit_suite suite = { .name = "sluice_link", .test_cases = cases };

kunit_test_suite(suite);
