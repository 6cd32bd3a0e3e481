// SPDX-License-Identifier: GPL-2.0-only
/*
 * Random sequences of socket calls, made on TCP and on Sluice in step. Every result and errno
 * must be the same, and after each call so must all that can be seen without changing it.
 *
 * Both ends are in one guest: the server's on localhost, and the client's through its device.
 * Every socket has SO_REUSEADDR and an ephemeral port, which hides TIME_WAIT.
 */
#include "messages.h"

#define SLOTS		4
#define STEPS		14
#define MOST_REPORTS	12
/* TCP on localhost acts within the call. Sluice ends a connection on a timer of 25 ms. */
#define PATIENCE_MS	3000
#define HASTY_MS	200

enum { ORACLE, SUBJECT, SIDES };

enum call {
	BIND, LISTEN, CONNECT, CONNECT_NOWHERE, CONNECT_AND_WAIT, DISCONNECT, ACCEPT, SEND_SOME,
	SEND_NOTHING, RECV_ALL, RECV_BYTE, RECV_NOTHING, PEEK, SHUT_READ, SHUT_WRITE, SHUT_BOTH,
	CLOSE,
	ABORT, TAKE_ERROR, CALLS
};

/*
 * Kernels differ on whether a TCP socket may both listen and connect in its life, so none is
 * asked to. Nor does one listen after a shutdown has failed, which TCP applies to its children.
 */
enum role { UNUSED, LISTENER, CALLER, NEITHER };

static const char * const call_names[CALLS] = {
	"bind", "listen", "connect", "connect-nowhere", "connect-and-wait", "disconnect", "accept",
	"send", "send-nothing", "recv", "recv-byte", "recv-nothing", "peek", "shut-rd", "shut-wr",
	"shut-rdwr", "close", "abort", "so-error",
};

static struct {
	int fds[SIDES][SLOTS];
	enum role roles[SLOTS];
	int fence[2];
	const char *ip;
	char story[STEPS * 40 + 200];
	int reports;
} run;

static int open_side(int side)
{
	int fd = side == ORACLE ? OK(socket(AF_INET, SOCK_STREAM, 0)) : new_socket(run.ip, 0);

	set_nonblocking(fd);
	set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	set_int(fd, SOL_TCP, TCP_NODELAY, 1);
	return fd;
}

static long outcome(long result)
{
	return result < 0 ? -errno : result;
}

static long connect_and_wait(int fd, int port)
{
	long result;

	OK(fcntl(fd, F_SETFL, 0));
	result = outcome(connect_to(fd, run.ip, port));
	set_nonblocking(fd);
	return result;
}

static long accept_into(int listener, int *slot)
{
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);

	if (fd < 0)
		return -errno;
	close(*slot);
	*slot = fd;
	return 0;
}

static long receive(int fd, size_t len, int flags)
{
	char bytes[1000];
	long got = outcome(recv(fd, bytes, len, flags));

	for (long i = 0; i < got; i++)
		EQUAL(bytes[i], 'x');
	return got;
}

/* Calls that need a second socket use @other. Returns the result, or minus the errno. */
static long make_call(int side, enum call call, int slot, int other)
{
	struct sockaddr nowhere = { AF_UNSPEC };
	int *fds = run.fds[side], fd = fds[slot];
	bool listens = get_int(run.fds[ORACLE][other], SOL_SOCKET, SO_ACCEPTCONN);
	int port = listens && call != CONNECT_NOWHERE ? local_port(fds[other]) : UNUSED_PORT;

	switch (call) {
	case BIND:
		return outcome(bind_to(fd, run.ip, 0));
	case LISTEN:
		return outcome(listen(fd, STEPS));
	case CONNECT:
	case CONNECT_NOWHERE:
		return outcome(connect_to(fd, run.ip, port));
	case CONNECT_AND_WAIT:
		return connect_and_wait(fd, port);
	case DISCONNECT:
		return outcome(connect(fd, &nowhere, sizeof(nowhere)));
	case ACCEPT:
		return accept_into(fd, &fds[other]);
	case SEND_SOME:
	case SEND_NOTHING:
		return outcome(send(fd, "xxxxx", call == SEND_SOME ? 5 : 0, MSG_NOSIGNAL));
	case RECV_ALL:
	case PEEK:
		return receive(fd, 1000, call == PEEK ? MSG_PEEK : 0);
	case RECV_BYTE:
	case RECV_NOTHING:
		return receive(fd, call == RECV_BYTE, 0);
	case SHUT_READ:
	case SHUT_WRITE:
	case SHUT_BOTH:
		return outcome(shutdown(fd, SHUT_RD + call - SHUT_READ));
	case TAKE_ERROR:
		return get_int(fd, SOL_SOCKET, SO_ERROR);
	default:
		if (call == ABORT)
			set_linger(fd, 0);
		OK(close(fd));
		fds[slot] = open_side(side);
		return 0;
	}
}

static void describe(int fd, char *text, size_t size)
{
	struct address addr = { .len = sizeof(addr.v6) };
	int unread = 0;
	long queued = outcome(ioctl(fd, FIONREAD, &unread)) ?: unread;
	long peer = outcome(getpeername(fd, &addr.any, &addr.len));

	snprintf(text, size, "poll %#x, unread %ld, getpeername %ld, listens %d", events_now(fd),
		 queued, peer, get_int(fd, SOL_SOCKET, SO_ACCEPTCONN));
}

/* All connections share one link, so what was sent before this has arrived and been answered. */
static void fence(void)
{
	char byte = 0;

	for (int i = 0; i < 4; i++) {
		EQUAL(send(run.fence[i % 2], &byte, 1, 0), 1);
		EQUAL(recv(run.fence[!(i % 2)], &byte, 1, 0), 1);
	}
}

static bool slots_agree(char *difference, size_t size)
{
	char seen[SIDES][100];

	for (int slot = 0; slot < SLOTS; slot++) {
		for (int side = 0; side < SIDES; side++)
			describe(run.fds[side][slot], seen[side], sizeof(seen[side]));
		if (strcmp(seen[ORACLE], seen[SUBJECT])) {
			snprintf(difference, size, "socket %d has %s on TCP, but %s", slot,
				 seen[ORACLE], seen[SUBJECT]);
			return false;
		}
	}
	return true;
}

/* Returns whether the socket may make the call. */
static bool take_role(enum call call, int slot)
{
	enum role role = call == LISTEN ? LISTENER : CALLER;

	if (call == CLOSE || call == ABORT)
		run.roles[slot] = UNUSED;
	if (call < LISTEN || call > CONNECT_AND_WAIT)
		return true;
	run.roles[slot] = run.roles[slot] ?: role;
	return run.roles[slot] == role;
}

/* Returns whether the two sides still agree. */
static bool step(enum call call, int slot, int other)
{
	long deadline = now_ms() + (run.reports ? HASTY_MS : PATIENCE_MS);
	bool two = call == ACCEPT || call == CONNECT || call == CONNECT_AND_WAIT;
	char difference[300], *end = strchr(run.story, 0);
	long subject, oracle;

	if (!take_role(call, slot))
		return true;
	subject = make_call(SUBJECT, call, slot, other);
	oracle = make_call(ORACLE, call, slot, other);
	if (call == ACCEPT && !oracle)
		run.roles[other] = CALLER;
	if (call >= SHUT_READ && call <= SHUT_BOTH && oracle)
		run.roles[slot] = run.roles[slot] == UNUSED || run.roles[slot] == CALLER ? CALLER :
											    NEITHER;

	sprintf(end, two ? " %d.%s(%d)" : " %d.%s", slot, call_names[call], other);
	if (oracle)
		sprintf(strchr(end, 0), "=%ld", oracle);
	snprintf(difference, sizeof(difference), "Sluice gives %ld", subject);
	fence();
	while (oracle == subject && now_ms() < deadline) {
		if (slots_agree(difference, sizeof(difference)))
			return true;
		sleep_ms(2);
	}
	dprintf(STDOUT_FILENO, "# %s: %s\n", run.story, difference);
	run.reports++;
	return false;
}

static void run_sequence(unsigned int seed)
{
	bool connected, same = true;

	sprintf(run.story, "seed %u:", seed);
	memset(run.roles, 0, sizeof(run.roles));
	for (int i = 0; i < SIDES * SLOTS; i++)
		run.fds[i / SLOTS][i % SLOTS] = open_side(i / SLOTS);
	/* Chance alone would seldom get this far. */
	connected = rand_r(&seed) % 4;
	if (connected)
		same = step(LISTEN, 2, 0) &&
		       step(rand_r(&seed) % 2 ? CONNECT : CONNECT_AND_WAIT, 0, 2) &&
		       step(ACCEPT, 2, 1);
	for (int i = 0; same && i < STEPS; i++) {
		int slot = rand_r(&seed) % (rand_r(&seed) % 4 ? 2 : SLOTS);
		int other = connected && slot != 2 && rand_r(&seed) % 2 ? 2 :
			    (slot + 1 + rand_r(&seed) % (SLOTS - 1)) % SLOTS;

		same = step(rand_r(&seed) % CALLS, slot, other);
	}
	for (int i = 0; i < SIDES * SLOTS; i++) {
		set_linger(run.fds[i / SLOTS][i % SLOTS], 0);
		close(run.fds[i / SLOTS][i % SLOTS]);
	}
}

static void compare_with_tcp(void)
{
	const int sequences = scaled(10, 150, 1500);
	unsigned int seed = (2 * test_seed() + client) * sequences;
	int listener;

	reload_module("");
	set_sysctl("links_per_peer", 1);
	run.ip = server ? "127.0.0.1" : CLIENT_IP;
	listener = listen_on(run.ip, 0, 1);
	run.fence[0] = dial(run.ip, local_port(listener));
	run.fence[1] = OK(accept(listener, NULL, NULL));
	for (int i = 0; i < sequences && run.reports < MOST_REPORTS; i++)
		run_sequence(seed + i);
	meet();
	EQUAL(run.reports, 0);
}

TEST(stream_random_calls_match_tcp, LOCALHOST | ANY_FABRIC)
{
	compare_with_tcp();
}

TEST(fallback_random_calls_match_tcp, LOCALHOST | ANY_FABRIC)
{
	with_tcp = true;
	compare_with_tcp();
}
