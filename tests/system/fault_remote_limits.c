// SPDX-License-Identifier: GPL-2.0-only
/* The limits for each remote address. The client has two, and the second must not suffer. */
#include "impostor.h"
#include "outages.h"

#define PORT		(UNUSED_PORT + 1)
#define FIRST_WINDOW	(32 * KIB)

static int listener;

static void serve_other_address(void)
{
	int fd = pair_at(BYSTANDER_IP);

	transfer_both_ways(fd, 40 * KIB, 16 * KIB);
	meet();
	close(fd);
}

static int open_one(void)
{
	return server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, PORT);
}

static void open_is_refused(void)
{
	long limited = counter("opens_limited");
	int fd;

	meet();
	if (client) {
		fd = new_socket(SERVER_IP, 0);
		FAILS(connect_to(fd, SERVER_IP, PORT), EUSERS);
		close(fd);
	}
	serve_other_address();
	if (server)
		EQUAL(counter("opens_limited"), limited + 1);
}

static void limit(const char *name, long value)
{
	if (server)
		set_sysctl(name, value);
	meet();
}

static void close_all(const int *fds, int count)
{
	for (int i = 0; i < count; i++)
		close(fds[i]);
}

static int links_alive(void)
{
	struct sluice_link_entry *links;
	int count, alive = 0;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++)
		alive += links[i].state != SLUICE_LINK_FAILED;
	free(links);
	return alive;
}

static void check_links(void)
{
	int fds[2], extra;

	set_sysctl("links_per_peer", 4);
	set_sysctl("link_idle_ms", 100);
	limit("remote_links", COUNT(fds));
	/* The second time it has its allowance back. */
	for (int round = 1; round <= 2; round++) {
		for (int i = 0; i < COUNT(fds); i++)
			fds[i] = open_one();
		if (client) {
			extra = new_socket(SERVER_IP, 0);
			FAILS(connect_to(extra, SERVER_IP, PORT), EUSERS);
			close(extra);
		}
		meet();
		if (server)
			EQUAL(counter("links_limited"), round);
		for (int i = 0; i < COUNT(fds); i++)
			round_trip(fds[i]);
		if (round == 2)
			break;
		serve_other_address();
		close_all(fds, COUNT(fds));
		EVENTUALLY(!links_alive());
		meet();
	}
	close_all(fds, COUNT(fds));
	set_sysctl("link_idle_ms", 60000);
	/* Two links share the allowances that follow. */
	set_sysctl("links_per_peer", 2);
	limit("remote_links", 256);
}

static void check_half_open(void)
{
	enum { MOST = 4 };
	int fds[MOST];

	limit("remote_half_open", MOST);
	/* The first counts although it has ended, and its link has too. */
	set_sysctl("link_idle_ms", 100);
	if (client)
		close(open_one());
	meet();
	EVENTUALLY(!links_alive());
	set_sysctl("link_idle_ms", 60000);
	meet();
	for (int i = 1; client && i < MOST; i++)
		fds[i] = open_one();
	open_is_refused();

	/* To accept one makes room for another. */
	if (server)
		close(open_one());
	meet();
	if (client)
		fds[0] = open_one();
	for (int i = 1; server && i <= MOST; i++)
		fds[i % MOST] = open_one();
	for (int i = 0; i < MOST; i++)
		round_trip(fds[i]);
	meet();
	close_all(fds, COUNT(fds));
	limit("remote_half_open", 8192);
}

/* A reader that waits for @bytes gets a window of twice that, if it may. */
static void ask_for_window(int fd, int bytes)
{
	set_int(fd, SOL_SOCKET, SO_RCVLOWAT, bytes / 2);
	set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
}

static void check_memory(void)
{
	/* Windows grow within three quarters of the allowance. */
	int fds[2 + MIB / 4 / FIRST_WINDOW];

	if (server)
		EVENTUALLY(!channels_on_links());
	limit("remote_memory_mb", 1);
	fds[0] = open_one();
	fds[1] = open_one();
	if (server) {
		ask_for_window(fds[0], MIB / 4 * 3 - FIRST_WINDOW);
		EQUAL(counter("windows_limited"), 0);
		ask_for_window(fds[1], 2 * FIRST_WINDOW);
		EQUAL(counter("windows_limited"), 1);
	}
	/* A window that cannot grow is only slower. */
	transfer_both_ways(fds[1], 4 * FIRST_WINDOW, 64 * KIB);
	for (int i = 2; i < COUNT(fds); i++)
		fds[i] = open_one();
	open_is_refused();

	/* What an ended connection has left counts until it is read, and not until the close. */
	if (client) {
		send_pattern(fds[0], 0, MIB / 4 * 3 - 2 * FIRST_WINDOW);
		close(fds[0]);
	} else {
		await_events(fds[0], POLLRDHUP);
		ask_for_window(fds[1], MIB / 4);
		recv_pattern(fds[0], 0, MIB / 4 * 3 - 2 * FIRST_WINDOW);
	}
	meet();
	round_trip(fds[1]);
	round_trip(open_one());
	if (server) {
		long limited = counter("windows_limited");

		ask_for_window(fds[1], MIB / 4);
		EQUAL(counter("windows_limited"), limited);
	}
}

TEST(fault_remote_limits, ANY_FABRIC)
{
	reload_module("");
	if (server)
		listener = listen_on(SERVER_IP, PORT, 64);
	check_links();
	check_half_open();
	check_memory();
}

static void ask(struct link *link, uint32_t first, int count)
{
	struct packet packet = { .skew.flags = HEADER_ANSWER };

	for (int i = 0; i < count; i++)
		packet_add_open(&packet, first + i, OPEN_STREAM, 0);
	link_send(link, &packet);
	link_settle(link);
}

TEST(fault_remote_refusals_are_limited, ANY_FABRIC)
{
	enum { MOST = 16, FIRST = 10, SECOND = 30, LATER = 100 };
	struct link *links[2] = {};
	struct arrival extra;

	impostor_start();
	limit("remote_refusals", MOST);
	if (client) {
		for (int i = 0; i < COUNT(links); i++) {
			links[i] = link_dial_stingily(i);
			/* That takes the only credit, and none comes back. */
			EXPECT(links[i], ADDRESSES, 0);
		}
		ask(links[0], 0, FIRST);
		ask(links[1], 0, SECOND);
		FAILS(connect_to(new_socket(BYSTANDER_IP, 0), BYSTANDER_IP, PORT), ECONNREFUSED);
	}
	serve_other_address();
	if (server)
		EQUAL(counter("opens_dropped"), FIRST + SECOND - MOST);
	meet();

	for (int i = 0; client && i < COUNT(links); i++) {
		links[i]->withholds = false;
		link_send(links[i], &(struct packet){});
		for (int channel = 0; channel < (i ? MOST - FIRST : FIRST); channel++)
			EXPECT(links[i], RESET, channel | YOURS);
	}
	if (client) {
		ask(links[1], LATER, MOST);
		for (int i = 0; i < MOST; i++)
			EXPECT(links[1], RESET, (LATER + i) | YOURS);
		CHECK(!link_take(links[1], RESET, ANY_CHANNEL, &extra));
	}
	meet();
	if (server)
		EQUAL(counter("opens_dropped"), FIRST + SECOND - MOST);
}
