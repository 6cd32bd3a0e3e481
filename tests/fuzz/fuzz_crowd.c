// SPDX-License-Identifier: GPL-2.0-only
/*
 * One host with limited bandwidth and CPU, and a link to each of 1,000 peers. The input is two
 * bytes for each outage. No connection may fail or lose a byte, the host's dials and queue pairs
 * must stay bounded, and after each outage all must come to rest.
 */
#include "fuzz.h"

#define PEERS		(MAX_HOSTS - 1)
#define BANDWIDTH	(20000000 / HZ)
#define SETTLE_TIME	(60 * HZ)
#define REST_TIME	(5 * HZ)
#define MAX_WRITE	SZ_64K

enum outage { CUT_ALL, CUT_INCOMING, CUT_OUTGOING, CUT_ONE_PATH, BREAK_ALL, BURST, OUTAGES };

/* The host's end of each connection, and the peer's. */
static struct sock ends[PEERS][2];
static u32 write_size;

#define for_each_end(sk)	for (struct sock *sk = *ends; sk < (struct sock *)(ends + PEERS); sk++)

static struct sluice_channel_config crowd_config(void)
{
	return (struct sluice_channel_config) {
		.account = &users.account, .window = SLUICE_FIRST_WINDOW, .type = SLUICE_OPEN_STREAM,
	};
}

static int crowd_incoming(struct sluice_channel *ch)
{
	struct sock *sk = &ends[ch->ends.remote_port - 1][ch->link->snet->net != &init_net];
	struct sluice_channel_config config = crowd_config();

	CHECK(!sk->ch && sluice_channel_admit(ch, &config));
	sk->ch = ch;
	return 0;
}

static unsigned int crowd_sync(struct sock *sk, const struct sluice_channel *ch,
			       unsigned int events)
{
	if (ch->error && !sk->closed)
		die("the connection with peer %d has failed: %s", sk->id + 1, strerror(-ch->error));
	return events;
}

static void crowd_wake(struct sock *sk, unsigned int events)
{
}

static const struct sluice_channel_ops crowd_ops = { crowd_incoming, crowd_sync, crowd_wake };

/* The host opens every other connection, and all begin at once. */
static void connect_all(void)
{
	struct sluice_channel_config config = crowd_config();

	for (int i = 0; i < PEERS; i++) {
		struct sock *opener = &ends[i][i % 2];
		struct sluice_tuple between = { .local_port = i + 1, .remote_port = 1 };

		ends[i][0] = (struct sock) { .id = i, .peer = &ends[i][1] };
		ends[i][1] = (struct sock) { .id = i, .peer = &ends[i][0], .host = i + 1 };
		between.path.local = port_address(opener->host, 0);
		between.path.remote = port_address(opener->peer->host, 0);
		opener->adopted = true;
		opener->ch = sluice_channel_connect(sluice_net(&nets[opener->host]), opener,
						    &between, &config);
		CHECK(!IS_ERR(opener->ch));
	}
}

/* A byte tells its place in the stream. */
static const u8 *bytes_at(u64 offset)
{
	static u8 bytes[251 + MAX_WRITE];

	for (size_t i = bytes[sizeof(bytes) - 1] ? sizeof(bytes) : 0; i < sizeof(bytes); i++)
		bytes[i] = 1 + i % 251;
	return bytes + offset % 251;
}

static void write_all(void)
{
	for_each_end(sk) {
		struct kvec vec = { (void *)bytes_at(sk->written), write_size };
		struct iov_iter iter;

		iov_iter_kvec(&iter, ITER_SOURCE, &vec, 1, write_size);
		while (iov_iter_count(&iter))
			CHECK(sluice_channel_write(sk->ch, &iter, iov_iter_count(&iter),
						   SLUICE_HOLD_NONE, GFP_KERNEL) > 0);
		sk->written += write_size;
	}
}

static void read_all(void)
{
	struct sluice_channel_config config = crowd_config();
	static u8 got[MAX_WRITE];

	for_each_end(sk) {
		struct kvec vec = { got, sizeof(got) };
		struct iov_iter iter;
		int len;

		if (sk->ch && !xchg(&sk->adopted, true))
			sluice_channel_adopt(sk->ch, sk, &config);
		iov_iter_kvec(&iter, ITER_DEST, &vec, 1, sizeof(got));
		len = sk->ch ? sluice_channel_read(sk->ch, &iter, sizeof(got), 0, true) : 0;
		CHECK(!memcmp(got, bytes_at(sk->read), len));
		sk->read += len;
	}
}

static void close_all(void)
{
	for_each_end(sk)
		sk->closed = true;
	for_each_end(sk) {
		sluice_channel_close(sk->ch, -ECONNRESET);
		sluice_channel_put(sk->ch);
	}
}

static void send_on_all(u32 size)
{
	write_size = size;
	tasks_call(write_all);
}

static bool all_are_well(void)
{
	for_each_end(sk) {
		if (!sk->ch || !sk->ch->connected || sk->read != sk->peer->written ||
		    sk->ch->link->state != SLUICE_LINK_S_UP || sk->ch->link->moved)
			return false;
	}
	return capacity.queue_pairs == PEERS;
}

/* Until all has arrived, every link is on its own path, and nobody has dialed for a while. */
static void await_rest(const char *after)
{
	unsigned long start = jiffies, busy_at = jiffies, dials = capacity.all_dials, first = dials;

	while (jiffies - busy_at < REST_TIME) {
		tasks_pass_time(HZ / 4);
		tasks_call(read_all);
		if (xchg(&dials, capacity.all_dials) != capacity.all_dials || !all_are_well())
			busy_at = jiffies;
		if (busy_at - start > SETTLE_TIME)
			die("no rest after %s, with %lu dials so far", after, dials - first);
	}
	fprintf(stderr, "after %s: at rest in %u ms and %lu dials, with at most %u dials and %u queue pairs\n",
		after, jiffies_to_msecs(busy_at - start), dials - first, capacity.most_dials,
		capacity.most_queue_pairs);
	CHECK(capacity.most_queue_pairs <= PEERS + SLUICE_NET_DIALS);
}

static void run_outage(enum outage outage, unsigned long length)
{
	static const char * const names[OUTAGES] = {
		"a cut", "a cut of the way in", "a cut of the way out", "a cut of one path",
		"the failure of all queue pairs", "a burst",
	};
	u8 loses = outage == CUT_INCOMING ? LOSE_INCOMING : outage == CUT_OUTGOING ?
		   LOSE_OUTGOING : LOSE_INCOMING | LOSE_OUTGOING;

	capacity.most_dials = 0;
	if (outage == BREAK_ALL)
		fabric_break_port(&ports[0][0]);
	if (outage <= CUT_ONE_PATH)
		ports[0][0].loses = loses;
	if (outage < CUT_ONE_PATH)
		ports[0][1].loses = loses;
	send_on_all(outage == BURST ? MAX_WRITE : 64);
	if (outage <= CUT_ONE_PATH)
		tasks_pass_time(length);
	network_heal();
	await_rest(names[outage]);
	CHECK(capacity.most_dials <= SLUICE_NET_DIALS);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	goal_set("resume");
	goal_set("failover");
	return 0;
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	if (!size)
		return 0;
	input_start(data, size);
	kernel_start(data[0], 1 + PEERS);
	fabric_start(0);
	capacity_start(BANDWIDTH);
	hosts_start_with(&crowd_ops, 1 + PEERS);
	tasks_call(connect_all);
	await_rest("the start");

	while (input_left()) {
		u16 event = take(2);

		/* Up to 10 s, which leaves two thirds of the timeout. */
		run_outage((u8)event % OUTAGES, (event >> 8) * 10 * HZ / U8_MAX);
	}

	capacity_start(0);
	tasks_call(close_all);
	hosts_stop();
	fabric_stop();
	kernel_check_clean();
	return 0;
}

size_t LLVMFuzzerCustomMutator(u8 *data, size_t size, size_t max_size, unsigned int seed)
{
	return mutate_events(data, size, max_size, seed, 2);
}
