// SPDX-License-Identifier: GPL-2.0-only
/* Links and channels against a peer that is played by hand. */
#include <linux/delay.h>
#include <net/sock.h>
#include <net/tcp_states.h>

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
	KUNIT_EXPECT_LE(test, sent, 4);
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
	KUNIT_EXPECT_LE(test, rig->bytes, SZ_128K + SLUICE_BUFFER_SIZE);
	rig_complete(rig);
	rig_complete(rig);
	KUNIT_ASSERT_GE(test, rig->nr_frames, first + 9);
	for (i = 0; i < 9; i++)
		KUNIT_EXPECT_EQ(test, rig->frames[first + i].channel, SLUICE_CHANNEL_YOURS | i % 3);
}

static void stream_link_refuses_and_forgets(struct kunit *test)
{
	struct rig *rig = rig_create(test);

	rig_send_open(rig, 1, RIG_PORT + 1, SZ_4K);
	KUNIT_ASSERT_EQ(test, rig->nr_frames, 1);
	KUNIT_EXPECT_EQ(test, rig->frames[0].type, SLUICE_FRAME_RESET);
	KUNIT_EXPECT_EQ(test, rig->link->members, 0);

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

	sluice_link_break(rig->link, -ETIMEDOUT, false);
	flush_delayed_work(&rig->link->work);
	KUNIT_EXPECT_EQ(test, sock_error(lost->sk), -ETIMEDOUT);
	KUNIT_EXPECT_EQ(test, sock_error(whole->sk), 0);
	KUNIT_EXPECT_EQ(test, whole->sk->sk_state, TCP_CLOSE);
}

/* The peer keeps talking, but never acknowledges the refusal that it caused. */
static void stream_link_drops_a_peer_that_takes_nothing(struct kunit *test)
{
	unsigned int *timeout = &sluice_host(&init_net)->settings.value[SLUICE_SET_TIMEOUT];
	struct rig *rig = rig_create(test);
	unsigned int saved = *timeout;
	int i;

	rig_send_open(rig, 1, RIG_PORT + 1, SZ_4K);
	WRITE_ONCE(*timeout, 100);
	for (i = 0; i < 8 && READ_ONCE(rig->link->state) == SLUICE_LINK_S_UP; i++) {
		WRITE_ONCE(rig->link->rx.heard, jiffies);
		mod_delayed_work(sluice_link_wq, &rig->link->work, 0);
		flush_delayed_work(&rig->link->work);
		msleep(50);
	}
	WRITE_ONCE(*timeout, saved);
	KUNIT_EXPECT_EQ(test, rig->link->error, -ETIMEDOUT);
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

#define OPEN_BYTES	"\1\0\1\0\1\0\0"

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
	{ "ACCEPT of its own OPEN", { { SLUICE_FRAME_ACCEPT, 0, 1, SZ_4K } } },
	{ "number in use", { { SLUICE_FRAME_OPEN, 0, 1, SZ_4K, 8, OPEN_BYTES } } },
	{ "our number", { { SLUICE_FRAME_OPEN, 0, SLUICE_CHANNEL_YOURS, 0, 8, OPEN_BYTES } } },
	{ "addresses off localhost", { { SLUICE_FRAME_OPEN, 0, 2, SZ_4K, 40 } } },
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
	struct sluice_host *host = sluice_host(&init_net);
	u64 errors = sluice_counters_read(host->counters, SLUICE_COUNT_PROTOCOL_ERRORS);
	u8 byte;
	int i;

	for (i = 0; i < ARRAY_SIZE(input->frames) && input->frames[i].type; i++)
		rig_frame(rig, &input->frames[i]);
	if (!i)
		rig_raw(rig, "short", 5);

	KUNIT_EXPECT_EQ(test, sluice_counters_read(host->counters, SLUICE_COUNT_PROTOCOL_ERRORS),
			errors + 1);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(bystander, &byte, 1, 0), -EPROTO);
	KUNIT_EXPECT_EQ(test, sluice_test_send(sock, &byte, 1, 0), -EPROTO);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(stream_link_credits_before_completions),
	KUNIT_CASE(stream_link_waits_for_credits),
	KUNIT_CASE(stream_link_packs_only_when_busy),
	KUNIT_CASE(stream_link_channels_take_turns),
	KUNIT_CASE(stream_link_refuses_and_forgets),
	KUNIT_CASE(stream_link_reports_a_lost_ending),
	KUNIT_CASE(stream_link_drops_a_peer_that_takes_nothing),
	KUNIT_CASE(stream_link_window_grows_only_with_use),
	KUNIT_CASE_PARAM(stream_link_ends_on_bad_input, bad_input_gen_params),
	{}
};

static struct kunit_suite suite = { .name = "sluice_link", .test_cases = cases };

kunit_test_suite(suite);
