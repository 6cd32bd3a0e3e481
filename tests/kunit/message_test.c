// SPDX-License-Identifier: GPL-2.0-only
/* Message channels against a peer that is played by hand. */
#include <linux/delay.h>
#include <net/sock.h>

#include "channel/message.h"
#include "channel/send_desc.h"
#include "message/internal.h"
#include "rig.h"

#define MESSAGE_PORT	(RIG_PORT + 2)
#define HEADER_SIZE	sizeof(struct sluice_message_header)

static u8 *put_message(u8 *place, u32 len, u64 tag)
{
	struct sluice_message_header header = { cpu_to_le32(len), 0, cpu_to_le64(tag) };

	memcpy(place, &header, sizeof(header));
	return place + sizeof(header) + len;
}

static void message_framer_splits_anywhere(struct kunit *test)
{
	static const u32 lens[] = { 0, 1, 0, 0, 15, 16, 17, 100, 0 };
	u8 *bytes = sluice_test_bytes(test, SZ_1K), *ends[ARRAY_SIZE(lens)], *end = bytes, *at;
	u32 i, step, len, whole;

	for (i = 0; i < ARRAY_SIZE(lens); i++) {
		end = put_message(end, lens[i], i);
		ends[i] = end;
	}
	for (step = 1; step <= end - bytes; step++) {
		struct sluice_framer framer = {};

		for (at = bytes, whole = 0; at < end;) {
			len = min_t(u32, step, end - at);
			KUNIT_ASSERT_EQ(test, sluice_framer_feed(&framer, at, len), SLUICE_OK);
			at += len;
			while (whole < ARRAY_SIZE(lens) && ends[whole] <= at)
				whole++;
			KUNIT_ASSERT_EQ(test, framer.count, whole);
			KUNIT_ASSERT_EQ(test, sluice_framer_is_midway(&framer),
					!whole || ends[whole - 1] != at);
		}
	}
}

static void send_open_from(struct rig *rig, u16 port, u32 channel, u8 type, u32 window)
{
	struct {
		struct sluice_open open;
		struct sluice_open_instance instance;
	} payload = {
		{ cpu_to_le16(port), cpu_to_le16(MESSAGE_PORT), type },
		{ cpu_to_le64(77) },
	};
	struct sluice_frame frame = {
		SLUICE_FRAME_OPEN, 0, channel, window, sizeof(payload), &payload
	};

	rig_frame(rig, &frame);
}

static void send_open(struct rig *rig, u32 channel, u8 type, u32 window)
{
	send_open_from(rig, 1000 + channel, channel, type, window);
}

static void send_receipt(struct rig *rig, u8 flags, u32 received, u32 read, u32 spent)
{
	struct sluice_receipt receipt = {
		cpu_to_le32(received), cpu_to_le32(read), cpu_to_le32(spent)
	};
	struct sluice_frame frame = {
		SLUICE_FRAME_RECEIPT, flags, 1, SZ_4K, sizeof(receipt), &receipt
	};

	rig_frame(rig, &frame);
}

static void send_bytes(struct rig *rig, const void *bytes, u32 len)
{
	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_DATA, 0, 1, SZ_4K, len, bytes });
}

/* A connected message socket on channel 1, with nothing in flight. */
static struct socket *open_messages(struct kunit *test, struct rig *rig)
{
	struct socket *listener = sluice_test_listen_as(test, SOCK_RDM, MESSAGE_PORT);

	send_open(rig, 1, SLUICE_OPEN_MESSAGES, SZ_4K);
	rig_complete(rig);
	rig_ack(rig);
	rig->nr_frames = 0;
	return sluice_test_accept(test, listener);
}

static int take_event(struct socket *sock, struct sluice_event *event)
{
	return sluice_test_recv(sock, event, sizeof(*event), MSG_ERRQUEUE);
}

/* The link acknowledges frames for a socket that has closed, so only receipts may count. */
static void message_link_ack_is_no_delivery(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = open_messages(test, rig);
	struct sluice_event event;
	int i;

	for (i = 0; i < 3; i++)
		KUNIT_ASSERT_EQ(test, sluice_test_send(sock, "abc", 3, 0), 3);
	send_receipt(rig, 0, 2, 1, 0);
	rig_complete(rig);
	rig_ack(rig);
	KUNIT_EXPECT_EQ(test, take_event(sock, &event), -EAGAIN);

	sluice_link_break(rig->link, -ETIMEDOUT, false, NULL);
	rig_settle(rig);
	KUNIT_ASSERT_EQ(test, take_event(sock, &event), sizeof(event));
	KUNIT_EXPECT_EQ(test, event.error, ETIMEDOUT);
	KUNIT_EXPECT_EQ(test, event.peer.sent, 3);
	KUNIT_EXPECT_EQ(test, event.peer.delivered, 2);
	KUNIT_EXPECT_EQ(test, event.peer.read, 1);
	KUNIT_EXPECT_EQ(test, event.peer.flags, 0);
}

static void message_link_drops_half_a_message(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = open_messages(test, rig);
	u8 *bytes = sluice_test_bytes(test, SZ_1K), got[64];
	struct sluice_channel *ch = sluice_link_find_id(rig->link, SLUICE_CHANNEL_YOURS | 1);

	put_message(put_message(bytes, 10, 1), 50, 2);
	send_bytes(rig, bytes, 2 * HEADER_SIZE + 10 + 49);
	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_RESET, 0, 1 });

	KUNIT_EXPECT_EQ(test, sluice_channel_unread(ch), HEADER_SIZE + 10);
	/* recvmmsg() would report an error ahead of the message. */
	KUNIT_EXPECT_EQ(test, sock_error(sock->sk), 0);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, got, sizeof(got), 0), 10);
	KUNIT_EXPECT_MEMEQ(test, got, bytes + HEADER_SIZE, 10);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, got, sizeof(got), 0), -ECONNRESET);
}

static u32 last_offer(const struct rig *rig, u32 otherwise)
{
	return rig->nr_frames ? rig->frames[rig->nr_frames - 1].window : otherwise;
}

/* The cost of its frames eats the window of a message that would just fit. */
static void message_link_finishes_in_tiny_frames(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = open_messages(test, rig);
	u32 size = SLUICE_FIRST_WINDOW, limit = size, spent = 0, done, len;
	u8 *bytes = sluice_test_bytes(test, size), *got = sluice_test_bytes(test, size);

	put_message(bytes, size - HEADER_SIZE, 1);
	for (done = 0; done < size; done += len) {
		limit = last_offer(rig, limit);
		rig->nr_frames = 0;
		KUNIT_ASSERT_GT(test, limit - spent, SLUICE_FRAME_COST);
		len = min3(size - done, limit - spent - SLUICE_FRAME_COST, 100U);
		send_bytes(rig, bytes + done, len);
		spent += len + SLUICE_FRAME_COST;
		rig_complete(rig);
	}
	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, got, size, MSG_DONTWAIT), size - HEADER_SIZE);
	KUNIT_EXPECT_MEMEQ(test, got, bytes + HEADER_SIZE, size - HEADER_SIZE);
}

static void message_link_gives_a_window_back(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = open_messages(test, rig);

	send_receipt(rig, SLUICE_RECEIPT_RECALL, 0, 0, 0);
	KUNIT_ASSERT_EQ(test, rig->nr_frames, 1);
	KUNIT_EXPECT_EQ(test, rig->frames[0].type, SLUICE_FRAME_RECEIPT);
	KUNIT_EXPECT_EQ(test, sluice_test_send(sock, "abc", 3, 0), 3);
	KUNIT_EXPECT_EQ(test, rig->bytes, 0);

	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_WINDOW, 0, 1, SZ_8K });
	KUNIT_EXPECT_EQ(test, rig->bytes, HEADER_SIZE + 3);
}

#define HEADER(len, reserved)	len reserved "\0\0\0\0\0\0\0\0"
#define DATA(bytes)		{ SLUICE_FRAME_DATA, 0, 1, SZ_4K, sizeof(bytes) - 1, bytes }
#define RECEIPT(flags, bytes)	{ SLUICE_FRAME_RECEIPT, flags, 1, SZ_4K, 12, bytes }
#define N0			"\0\0\0\0"
#define N1			"\1\0\0\0"
#define N2			"\2\0\0\0"

/* Each case gets a link of its own, with one message sent on channel 1, and a stream on 9. */
static const struct bad_input {
	const char *name;
	struct sluice_frame frames[2];
} bad_inputs[] = {
	{ "message too long", { DATA(HEADER("\1\0\0\1", N0)) } },
	{ "reserved bits in a header", { DATA(HEADER(N0, N2)) } },
	{ "rendezvous of a wrong size", { DATA(HEADER(N1, N1)) } },
	{ "FIN within a message", { DATA(HEADER(N1, N0)), { SLUICE_FRAME_FIN, 0, 1, SZ_4K } } },
	{ "FIN within a header", { DATA("\1"), { SLUICE_FRAME_FIN, 0, 1, SZ_4K } } },
	{ "CLOSE with no last receipt", { { SLUICE_FRAME_CLOSE, 0, 1 } } },
	{ "more received than sent", { RECEIPT(0, N2 N0 N0) } },
	{ "more read than received", { RECEIPT(0, N0 N1 N0) } },
	{ "counts go back", { RECEIPT(0, N1 N1 N0), RECEIPT(0, N1 N0 N0) } },
	{ "counts after the last", { RECEIPT(SLUICE_RECEIPT_FINAL, N0 N0 N0),
				     RECEIPT(0, N1 N0 N0) } },
	{ "more given back than offered", { RECEIPT(0, N0 N0 "\0\0\0\1") } },
	{ "receipt on a stream", { { SLUICE_FRAME_RECEIPT, 0, 9, SZ_4K, 12, N0 N0 N0 } } },
	{ "OPEN with no instance", { { SLUICE_FRAME_OPEN, 0, 2, SZ_4K, 8, "\1\0\1\0\2\0\0" } } },
};

KUNIT_ARRAY_PARAM_DESC(bad_input, bad_inputs, name);

static void message_link_ends_on_bad_input(struct kunit *test)
{
	const struct bad_input *input = test->param_value;
	struct rig *rig = rig_create(test);
	struct socket *sock = open_messages(test, rig);
	struct socket *bystander = rig_open(test, rig, 9, SZ_4K);
	u8 byte;
	int i;

	KUNIT_ASSERT_EQ(test, sluice_test_send(sock, "x", 1, 0), 1);
	for (i = 0; i < ARRAY_SIZE(input->frames) && input->frames[i].type; i++) {
		KUNIT_ASSERT_EQ(test, rig->link->state, SLUICE_LINK_S_UP);
		rig_frame(rig, &input->frames[i]);
	}
	KUNIT_EXPECT_EQ(test, sluice_test_recv(bystander, &byte, 1, 0), -EPROTO);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, &byte, 1, 0), -EPROTO);
}

/* The OPEN waits for the socket lock, and its peer gives up meanwhile. */
static void message_link_forgets_a_withdrawn_open(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = sluice_test_bind_as(test, SOCK_RDM, MESSAGE_PORT);
	u8 byte;

	lock_sock(sock->sk);
	send_open(rig, 1, SLUICE_OPEN_CONNECTIONLESS, SZ_4K);
	send_open(rig, 2, SLUICE_OPEN_CONNECTIONLESS, SZ_4K);
	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_RESET, 0, 1 });
	KUNIT_EXPECT_EQ(test, rig->nr_frames, 0);
	release_sock(sock->sk);

	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, &byte, 1, MSG_DONTWAIT), -EAGAIN);
	KUNIT_ASSERT_EQ(test, rig->nr_frames, 1);
	KUNIT_EXPECT_EQ(test, rig->frames[0].type, SLUICE_FRAME_ACCEPT);
	KUNIT_EXPECT_EQ(test, rig->frames[0].channel, SLUICE_CHANNEL_YOURS | 2);
	KUNIT_EXPECT_EQ(test, rig->link->nr_channels, 1);
}

/* The sender's last OPEN and its close both come after the message socket looked for OPENs. */
static void message_link_peer_stays_for_its_last_channel(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = sluice_test_bind_as(test, SOCK_RDM, MESSAGE_PORT);
	struct sluice_msg_sock *msk = sluice_msg_sock(sock->sk);
	struct sluice_msg_peer *mpeer;
	struct sluice_msg_chan *mchan;
	u8 byte;

	send_open(rig, 1, SLUICE_OPEN_CONNECTIONLESS, SZ_4K);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, &byte, 1, MSG_DONTWAIT), -EAGAIN);
	KUNIT_ASSERT_EQ(test, msk->nr_chans, 1);
	rig_complete(rig);

	lock_sock(sock->sk);
	mchan = list_first_entry(&msk->mchans, struct sluice_msg_chan, node);
	send_open_from(rig, 1001, 2, SLUICE_OPEN_CONNECTIONLESS, SZ_4K);
	send_receipt(rig, SLUICE_RECEIPT_FINAL, 0, 0, 0);
	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_CLOSE, 0, 1 });
	sluice_msg_chan_review(msk, mchan);

	mchan = list_first_entry_or_null(&msk->mchans, struct sluice_msg_chan, node);
	mpeer = mchan ? mchan->mpeer : NULL;
	KUNIT_EXPECT_TRUE(test, mchan && mchan->ch->id == (SLUICE_CHANNEL_YOURS | 2));
	KUNIT_EXPECT_TRUE(test, mpeer && mpeer->present);
	release_sock(sock->sk);
}

/* The channel fails after a send has looked for news. A ring may have told of the first loss. */
static void message_link_takes_nothing_after_a_loss(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	struct socket *sock = sluice_test_bind_as(test, SOCK_RDM, MESSAGE_PORT);
	struct sluice_send_desc desc = { .len = 1, .bytes = "x" };
	struct sluice_channel *ch;
	u8 byte;

	send_open(rig, 1, SLUICE_OPEN_CONNECTIONLESS, SZ_4K);
	KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, &byte, 1, MSG_DONTWAIT), -EAGAIN);
	ch = sluice_link_find_id(rig->link, SLUICE_CHANNEL_YOURS | 1);
	KUNIT_ASSERT_NOT_NULL(test, ch);

	lock_sock(sock->sk);
	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_RESET, 0, 1 });
	KUNIT_EXPECT_EQ(test, sluice_channel_send(ch, &desc, GFP_KERNEL), 0);
	KUNIT_EXPECT_EQ(test, sluice_channel_send(ch, &desc, GFP_KERNEL), -ECONNRESET);
	KUNIT_EXPECT_EQ(test, ch->msgs->written, 1);
	release_sock(sock->sk);
}

/* Or the sender would idle the channel, and the accepted socket read an end. */
static void message_link_declares_a_listener(struct kunit *test)
{
	struct rig *rig = rig_create(test);

	sluice_test_listen_as(test, SOCK_RDM, MESSAGE_PORT);
	send_open(rig, 1, SLUICE_OPEN_CONNECTIONLESS, SZ_4K);
	KUNIT_ASSERT_EQ(test, rig->nr_frames, 2);
	KUNIT_EXPECT_EQ(test, rig->frames[1].type, SLUICE_FRAME_RECEIPT);
	KUNIT_EXPECT_EQ(test, rig->frames[1].flags, SLUICE_RECEIPT_CONNECTED);
}

static unsigned int swap_setting(enum sluice_setting which, unsigned int value)
{
	return xchg(&sluice_net(&init_net)->settings.value[which], value);
}

static u32 count_frames(struct rig *rig, u8 type)
{
	u32 i, count = 0;

	spin_lock_bh(&rig->lock);
	for (i = 0; i < rig->nr_frames; i++)
		count += rig->frames[i].type == type;
	spin_unlock_bh(&rig->lock);
	return count;
}

/* Plays a live peer for @ms, or until the link has sent a frame of @type. */
static bool await_frame(struct rig *rig, u8 type, int ms)
{
	for (; ms > 0 && !count_frames(rig, type); ms -= 20) {
		rig_complete(rig);
		rig_ack(rig);
		msleep(20);
	}
	return count_frames(rig, type);
}

/* It may yet listen, and accept() must not return a socket that is half shut. */
static void message_link_unused_socket_does_not_idle(struct kunit *test)
{
	struct rig *rig = rig_create(test);
	unsigned int saved;

	sluice_test_bind_as(test, SOCK_RDM, MESSAGE_PORT);
	saved = swap_setting(SLUICE_SET_CHANNEL_IDLE, 100);
	send_open(rig, 1, SLUICE_OPEN_CONNECTIONLESS, SZ_4K);
	KUNIT_EXPECT_TRUE(test, await_frame(rig, SLUICE_FRAME_ACCEPT, 10000));
	KUNIT_EXPECT_FALSE(test, await_frame(rig, SLUICE_FRAME_FIN, 300));
	rig_frame(rig, &(struct sluice_frame) { SLUICE_FRAME_FIN, 0, 1, SZ_4K });
	KUNIT_EXPECT_TRUE(test, await_frame(rig, SLUICE_FRAME_FIN, 10000));
	swap_setting(SLUICE_SET_CHANNEL_IDLE, saved);
}

/* The peer announces four large messages, answers keepalives, and sends none of them. */
static void message_link_takes_back_unused_room(struct kunit *test)
{
	struct sluice_frame data = { SLUICE_FRAME_DATA, 0, 0, SZ_4K, HEADER_SIZE };
	struct rig *rig = rig_create(test);
	struct socket *sock = sluice_test_bind_as(test, SOCK_RDM, MESSAGE_PORT);
	struct sluice_message_header header = { cpu_to_le32(SZ_1M) };
	unsigned int saved;
	u8 byte;

	sock->sk->sk_rcvbuf = SZ_1M;
	data.payload = &header;
	for (data.channel = 1; data.channel <= 4; data.channel++) {
		send_open(rig, data.channel, SLUICE_OPEN_CONNECTIONLESS, SZ_4K);
		KUNIT_EXPECT_EQ(test, sluice_test_recv(sock, &byte, 1, MSG_DONTWAIT), -EAGAIN);
		rig_complete(rig);
		rig_frame(rig, &data);
	}
	KUNIT_EXPECT_FALSE(test, await_frame(rig, SLUICE_FRAME_RESET, 100));
	saved = swap_setting(SLUICE_SET_TIMEOUT, 500);
	KUNIT_EXPECT_TRUE(test, await_frame(rig, SLUICE_FRAME_RESET, 10000));
	swap_setting(SLUICE_SET_TIMEOUT, saved);
	KUNIT_EXPECT_EQ(test, rig->link->state, SLUICE_LINK_S_UP);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(message_framer_splits_anywhere),
	KUNIT_CASE(message_link_ack_is_no_delivery),
	KUNIT_CASE(message_link_drops_half_a_message),
	KUNIT_CASE(message_link_finishes_in_tiny_frames),
	KUNIT_CASE(message_link_gives_a_window_back),
	KUNIT_CASE_PARAM(message_link_ends_on_bad_input, bad_input_gen_params),
	KUNIT_CASE(message_link_forgets_a_withdrawn_open),
	KUNIT_CASE(message_link_peer_stays_for_its_last_channel),
	KUNIT_CASE(message_link_takes_nothing_after_a_loss),
	KUNIT_CASE(message_link_declares_a_listener),
	KUNIT_CASE(message_link_unused_socket_does_not_idle),
	KUNIT_CASE(message_link_takes_back_unused_room),
	{}
};

static struct kunit_suite suite = { .name = "sluice_message", .test_cases = cases };

kunit_test_suite(suite);
