// SPDX-License-Identifier: GPL-2.0-only
/* Many endpoints at once: races from cold, floods, and destinations that fail in mid-flow. */
#include <stdatomic.h>
#include <sys/mman.h>

#include "messages.h"

/* Consecutive ports spread over all the links. */
#define MESH_PORT	5200
#define RACE_PORT	5300
#define FLOOD_PORT	5400
#define BURST_PORT	5700
#define READER_PORT	5800

#define MAX_LINKS	16
#define MAX_ENDPOINTS	64
#define MAX_SENDERS	200

static void start_cold(const char *module_args, int links)
{
	reload_module(module_args);
	set_sysctl("links_per_peer", links);
	meet();
}

/* A link to this guest itself has both its ends here. */
static bool one_link_per_slot(int slots)
{
	struct address own = address(server ? "::ffff:" SERVER_IP : "::ffff:" CLIENT_IP, 0);
	int count, across[MAX_LINKS] = {}, within[MAX_LINKS] = {};
	struct sluice_link_entry *links;
	bool settled = true;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++) {
		BETWEEN(links[i].slot, 0, slots - 1);
		settled &= links[i].state == SLUICE_LINK_UP;
		if (memcmp(&links[i].remote, &own.v6.sin6_addr, sizeof(links[i].remote)))
			across[links[i].slot]++;
		else
			within[links[i].slot]++;
	}
	free(links);
	for (int slot = 0; slot < slots; slot++)
		settled &= across[slot] == 1 && within[slot] <= 2;
	return settled;
}

/* Returns how often the two guests' dials crossed. */
static long check_links(int slots)
{
	long collisions = counter("dial_collisions");

	EVENTUALLY(one_link_per_slot(slots));
	EVENTUALLY(queue_pairs() <= links_up());
	EQUAL(counter("links_failed"), 0);
	return collisions + exchange(collisions);
}

/* The server has the first half of the endpoints. */
static struct address mesh_address(int index, int endpoints)
{
	return address(index < endpoints / 2 ? SERVER_IP : CLIENT_IP, MESH_PORT + index);
}

static uint64_t mesh_tag(uint64_t from, uint64_t to, uint64_t number)
{
	return from << 32 | to << 16 | number;
}

/* Some fit the first window, and some are announced. */
static long mesh_size(uint64_t tag)
{
	return tag % 7 ? tag % 997 : 6000;
}

static void talk_to_all(int fd, int self, int endpoints, int each)
{
	int next[MAX_ENDPOINTS] = {};

	for (int number = 0; number < each; number++) {
		for (int step = 1; step < endpoints; step++) {
			int index = (self + step) % endpoints;
			struct address to = mesh_address(index, endpoints);
			uint64_t tag = mesh_tag(self, index, number);

			SEND(fd, &to, tag, mesh_size(tag));
		}
	}
	for (int i = 0; i < each * (endpoints - 1); i++) {
		struct message message = RECV_ANY(fd);
		int index = port_of(&message.from) - MESH_PORT;
		struct address from = mesh_address(index, endpoints);

		BETWEEN(index, 0, endpoints - 1);
		CHECK(index != self && same_address(&message.from, &from));
		BETWEEN(next[index], 0, each - 1);
		EQUAL(message.tag, mesh_tag(index, self, next[index]++));
		EQUAL(message.len, mesh_size(message.tag));
	}
	FLUSH(fd);
}

TEST(message_all_to_all_from_cold, SLUICE_ONLY)
{
	enum { LINKS = 4 };
	const int endpoints = scaled(8, 24, MAX_ENDPOINTS), each = scaled(5, 5, 20);
	const int here = endpoints / 2, first = server ? 0 : here;
	int fds[MAX_ENDPOINTS / 2], gate[2];
	pid_t children[MAX_ENDPOINTS / 2];
	long start, collisions;

	start_cold("", LINKS);
	OK(pipe(gate));
	for (int i = 0; i < here; i++) {
		fds[i] = endpoint(OWN_IP, MESH_PORT + first + i);
		children[i] = OK(fork());
		if (!children[i]) {
			close(gate[1]);
			await_events(gate[0], POLLIN);
			talk_to_all(fds[i], first + i, endpoints, each);
			_exit(0);
		}
	}
	EQUAL(links_up(), 0);
	meet();
	start = now_ms();
	close(gate[1]);
	for (int i = 0; i < here; i++)
		join_child(children[i]);
	meet();
	start = now_ms() - start;

	for (int i = 0; i < here; i++) {
		NO_MESSAGE(fds[i]);
		NO_EVENT(fds[i]);
		EQUAL(socket_entry(fds[i]).peers, endpoints - 1);
	}
	collisions = check_links(LINKS);
	if (server)
		note("%d endpoints, %d messages in %ld ms, %ld dials crossed, %d links here",
		     endpoints, endpoints * (endpoints - 1) * each, start, collisions, links_up());
}

/* Each slot is cold once, and gets a race of its own. */
TEST(message_both_open_at_once, ANY_FABRIC)
{
	const int links = scaled(4, MAX_LINKS, MAX_LINKS);
	long collisions;

	start_cold("", links);
	for (int slot = 0; slot < links; slot++) {
		int fd = endpoint(OWN_IP, RACE_PORT + (server ? 2 * slot : MAX_LINKS - slot));
		struct address other = other_end(fd);

		for (int tag = 0; tag < 3; tag++)
			SEND(fd, &other, tag, 3000);
		for (int tag = 0; tag < 3; tag++)
			RECV(fd, tag, 3000);
		FLUSH(fd);
		meet();
		NO_MESSAGE(fd);
		NO_EVENT(fd);
		EQUAL(socket_entry(fd).peers, 1);
	}
	collisions = check_links(links);
	if (server)
		note("%ld dials crossed on %d links", collisions, links);
	CHECK(collisions > 0);
}

#define FLOOD_SIZE	1000
/* With its header. */
#define FLOOD_QUEUED	(FLOOD_SIZE + 16)

struct flood {
	int senders, fds[MAX_SENDERS], hub;
	struct address to;
	/* The number of each sender's next message. */
	long next[MAX_SENDERS];
	long peak_memory;
};

static void flood_send(struct flood *flood, int index, long len)
{
	SEND(flood->fds[index], &flood->to, flood->next[index]++ * MAX_SENDERS + index, len);
}

/* Senders queue all they have, so that only the kernels decide on the shares. */
static void flood_queue(struct flood *flood, int first_sender, long each)
{
	while (each--) {
		for (int i = first_sender; i < flood->senders; i++)
			flood_send(flood, i, FLOOD_SIZE);
	}
}

static void flood_flush(struct flood *flood)
{
	for (int i = 0; i < flood->senders; i++) {
		FLUSH(flood->fds[i]);
		NO_EVENT(flood->fds[i]);
	}
}

static void sample_memory(struct flood *flood)
{
	long now = kernel_memory();

	if (now > flood->peak_memory)
		flood->peak_memory = now;
}

/* Reads slowly, and returns the number of bytes. */
static long flood_read(struct flood *flood, long count)
{
	long bytes = 0;

	for (long i = 0; i < count; i++) {
		struct message message = RECV_ANY(flood->hub);
		int index = message.tag % MAX_SENDERS;

		EQUAL(port_of(&message.from), FLOOD_PORT + index);
		EQUAL(message.tag / MAX_SENDERS, flood->next[index]++);
		bytes += message.len;
		if (i % 16 == 0)
			sleep_ms(1);
		if (i % 512 == 0 || message.len > FLOOD_SIZE)
			sample_memory(flood);
	}
	return bytes;
}

/*
 * A short flood lasts a few round trips, and its shares would show only which links were
 * quickest. So the receiver is slow by agreement: it reads on when every sender has a
 * message there.
 */
static void flood_in_rounds(struct flood *flood, long each, long rounds)
{
	while (rounds--) {
		each--;
		for (int i = 0; client && i < flood->senders; i++)
			EVENTUALLY(ioctl_int(flood->fds[i], SIOCOUTQ) <= each * FLOOD_QUEUED);
		meet();
		if (server)
			flood_read(flood, flood->senders);
	}
}

static void flood_fairly(struct flood *flood)
{
	const long each = scaled(40, 80, 400), half = flood->senders * each / 2;
	long least = each, most = 0;

	if (client)
		flood_queue(flood, 0, each);
	meet();
	if (scaled(true, true, false))
		flood_in_rounds(flood, each, each / 2);
	else if (server)
		EQUAL(flood_read(flood, half), half * FLOOD_SIZE);
	if (client) {
		flood_flush(flood);
		return;
	}
	for (int i = 0; i < flood->senders; i++) {
		/* Less the message that opened its channel. */
		long share = flood->next[i] - 1;

		least = share < least ? share : least;
		most = share > most ? share : most;
	}
	note("%d senders on %d links: shares from %ld to %ld, mean %ld", flood->senders, links_up(),
	     least, most, each / 2);
	BETWEEN(least, each / scaled(2, 2, 4), each / 2);
	EQUAL(flood_read(flood, half), half * FLOOD_SIZE);
}

static void flood_with_large_ones(struct flood *flood, long memory_before)
{
	const long large = scaled(4, 8, 20), size = scaled(400 * KIB, 4 * MIB, 16 * MIB);
	const long each = scaled(10, 20, 100), small = (flood->senders - large) * each;
	long growth;

	if (client) {
		for (int i = 0; i < large; i++)
			flood_send(flood, i, size);
		flood_queue(flood, large, each);
		meet();
		flood_flush(flood);
		return;
	}
	meet();
	/* The worst case: it holds all that it may before anything is read. */
	EVENTUALLY((long)socket_entry(flood->hub).receive_queue >= 3 * size);
	sample_memory(flood);
	EQUAL(flood_read(flood, small + large), small * FLOOD_SIZE + large * size);
	growth = flood->peak_memory - memory_before;
	/* There, KASAN's quarantine keeps what is freed. */
	if (scaled(true, false, false))
		return;
	note("with %ld messages of %ld MiB, the receiver's kernel grew by at most %ld MiB", large,
	     size / MIB, growth / MIB);
	BETWEEN(growth, size / 2, 128 * MIB);
}

/* A link has 32 credits, and all of them share 16 buffers. */
TEST(message_flood_of_slow_receiver, SLUICE_ONLY)
{
	struct flood flood = { .senders = scaled(32, 100, MAX_SENDERS) };
	const int links = scaled(8, MAX_LINKS, MAX_LINKS);
	long memory_before;

	start_cold("srq_size=16", links);
	/* The reload afterwards restores it. The senders' messages all wait in one guest. */
	if (client)
		write_text("/sys/module/sluice/parameters/user_memory_mb", "1200");
	memory_before = kernel_memory();
	flood.hub = endpoint(OWN_IP, 0);
	/* Fewer senders get a smaller buffer, which would otherwise take the whole flood. */
	if (flood.senders < MAX_SENDERS)
		set_int(flood.hub, SOL_SOCKET, SO_RCVBUF, flood.senders * 2 * KIB);
	flood.to = other_end(flood.hub);

	if (client) {
		for (int i = 0; i < flood.senders; i++)
			flood.fds[i] = endpoint(OWN_IP, FLOOD_PORT + i);
		flood_queue(&flood, 0, 1);
		flood_flush(&flood);
	} else {
		flood_read(&flood, flood.senders);
	}
	meet();
	EQUAL(links_established(), links);

	flood_fairly(&flood);
	meet();
	flood_with_large_ones(&flood, memory_before);
	meet();
	NO_MESSAGE(flood.hub);
	EQUAL(counter("links_failed"), 0);
}

static int compare_longs(const void *a, const void *b)
{
	return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

/* Every link bursts at once. Returns the time in which nine in ten bursts were answered. */
static long time_bursts(const char *label)
{
	enum { EACH = 4, SIZE = 8000, MAX_ROUNDS = 300 };
	const int rounds = scaled(20, 20, MAX_ROUNDS);
	int hub = endpoint(OWN_IP, 0), fds[MAX_LINKS];
	struct address other = other_end(hub);
	long times[MAX_ROUNDS] = {};

	for (int i = 0; i < MAX_LINKS; i++)
		fds[i] = endpoint(OWN_IP, BURST_PORT + i);
	/* The rounds below zero open the links and widen the windows. */
	for (int round = -3; round < rounds; round++) {
		long start = now_ms();
		int next[MAX_LINKS] = {};

		for (int i = 0; i < EACH * MAX_LINKS; i++) {
			if (client) {
				SEND(fds[i % MAX_LINKS], &other, i, SIZE);
			} else {
				struct message message = RECV_ANY(hub);

				EQUAL(message.tag / MAX_LINKS, next[message.tag % MAX_LINKS]++);
				EQUAL(message.len, SIZE);
			}
		}
		if (server)
			SEND(hub, &other, 0, 0);
		else
			RECV(hub, 0, 0);
		if (round >= 0)
			times[round] = now_ms() - start;
	}
	meet();
	for (int i = 0; i < MAX_LINKS; i++)
		close(fds[i]);
	close(hub);
	meet();

	qsort(times, rounds, sizeof(times[0]), compare_longs);
	if (client)
		note("%s: median %ld ms, nine in ten %ld ms, worst %ld ms", label,
		     times[rounds / 2], times[rounds * 9 / 10 - 1], times[rounds - 1]);
	return times[rounds * 9 / 10 - 1];
}

/* The cliff would be a long RNR timer, such as the usual 655 ms. */
TEST(message_no_latency_cliff, DEBIAN_KERNEL)
{
	long roomy, starved;

	set_sysctl("links_per_peer", MAX_LINKS);
	roomy = time_bursts("256 buffers");
	start_cold("srq_size=4", MAX_LINKS);
	starved = time_bursts("4 buffers");
	if (client)
		BETWEEN(starved, 0, 5 * roomy + 300);
	EQUAL(counter("links_failed"), 0);
}

enum { KILLED, STOPPED, HEALTHY, READERS };

#define READER_SIZE	2000
#define READ_BEFORE	50

struct reader {
	atomic_bool bound, waiting;
	atomic_long count;
};

/* Until an empty message. */
static _Noreturn void run_reader(int index, struct reader *reader)
{
	int fd = endpoint(SERVER_IP, READER_PORT + index);
	struct message message;

	set_int(fd, SOL_SOCKET, SO_RCVBUF, 32 * KIB);
	reader->bound = true;
	do {
		/* It dies with messages unread, at a count that its notice must match. */
		if (index == KILLED && reader->count == READ_BEFORE) {
			await_events(fd, POLLIN);
			reader->waiting = true;
			pause();
		}
		message = RECV_ANY(fd);
		EQUAL(message.tag, reader->count++ * READERS + index);
		CHECK(message.len == READER_SIZE || !message.len);
	} while (message.len);
	_exit(0);
}

static void kill_one_and_stop_one(void)
{
	struct reader *readers = mmap(NULL, READERS * sizeof(*readers), PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t children[READERS];
	int status;

	CHECK(readers != MAP_FAILED);
	for (int i = 0; i < READERS; i++) {
		children[i] = OK(fork());
		if (!children[i])
			run_reader(i, &readers[i]);
		EVENTUALLY(readers[i].bound);
	}
	meet();
	EVENTUALLY(readers[KILLED].waiting && readers[STOPPED].count);
	OK(kill(children[STOPPED], SIGSTOP));
	OK(waitpid(children[STOPPED], &status, WUNTRACED));
	CHECK(WIFSTOPPED(status));
	OK(kill(children[KILLED], SIGKILL));
	OK(waitpid(children[KILLED], &status, 0));
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);

	join_child(children[HEALTHY]);
	EQUAL(readers[HEALTHY].count, exchange(0));
	OK(kill(children[STOPPED], SIGCONT));
	join_child(children[STOPPED]);
	EQUAL(readers[STOPPED].count, exchange(0));
}

struct flow {
	struct address to;
	long sent;
};

/* Returns zero or the errno. */
static int feed(int fd, struct flow *flows, int index, long len, int flags)
{
	struct flow *flow = &flows[index];

	if (try_send(fd, &flow->to, flow->sent * READERS + index, len, flags) < 0)
		return errno;
	flow->sent++;
	return 0;
}

/* The reader exits after the empty message, having read everything. */
static void finish_flow(int fd, struct flow *flows, int index)
{
	struct sluice_peer notice;

	EQUAL(feed(fd, flows, index, 0, 0), 0);
	notice = NOTICE(fd, EPIPE, flows[index].sent, flows[index].sent);
	CHECK(peer_is(&notice, &flows[index].to));
	NO_EVENT(fd);
}

TEST(message_one_killed_one_stopped_one_well, SLUICE_ONLY)
{
	const long afterwards = scaled(300, 3000, 50000);
	long refused = 0, longest = 0;
	struct flow flows[READERS];
	struct sluice_peer peer;
	int fd;

	if (server) {
		kill_one_and_stop_one();
		return;
	}
	fd = endpoint(CLIENT_IP, 0);
	set_int(fd, SOL_SOCKET, SO_SNDBUF, 32 * KIB);
	for (int i = 0; i < READERS; i++)
		flows[i] = (struct flow){ .to = address(SERVER_IP, READER_PORT + i) };
	meet();

	/* The notice stays unread meanwhile, so the sends to the killed one keep failing. */
	for (int full = 0; refused < afterwards || !full;) {
		int error = feed(fd, flows, KILLED, READER_SIZE, MSG_DONTWAIT);
		long start;

		CHECK(error == EPIPE || (!refused && (!error || error == EAGAIN)));
		refused += error == EPIPE;
		full = feed(fd, flows, STOPPED, READER_SIZE, MSG_DONTWAIT);
		CHECK(!full || full == EAGAIN);
		start = now_ms();
		EQUAL(feed(fd, flows, HEALTHY, READER_SIZE, 0), 0);
		if (now_ms() - start > longest)
			longest = now_ms() - start;
	}

	peer = NOTICE(fd, EPIPE, flows[KILLED].sent, READ_BEFORE);
	CHECK(peer_is(&peer, &flows[KILLED].to));
	note("killed: sent %ld, delivered %ld, read %ld; the third took %ld, none over %ld ms",
	     (long)peer.sent, (long)peer.delivered, (long)peer.read, flows[HEALTHY].sent, longest);
	finish_flow(fd, flows, HEALTHY);

	/* A stopped program is not gone. */
	peer = PEER(fd, &flows[STOPPED].to);
	EQUAL(peer.state, SLUICE_PEER_UP);
	EQUAL(peer.sent, flows[STOPPED].sent);
	BETWEEN(peer.delivered, peer.read, peer.sent - 1);
	exchange(flows[HEALTHY].sent);
	finish_flow(fd, flows, STOPPED);
	exchange(flows[STOPPED].sent);
}
