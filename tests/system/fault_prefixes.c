// SPDX-License-Identifier: GPL-2.0-only
/* The list of allowed prefixes. The server has one, with only the second network in it. */
#include "outages.h"
#include "timing.h"

#define PREFIXES	"/proc/sys/net/sluice/allowed_prefixes"
#define ALLOWED_IP	"10.2.0.1"
/* How long an established link may be outside the list, and its next look. */
#define GAP_MS		2000
#define LOOK_MS		1000

static void allow(const char *list)
{
	if (server)
		write_text(PREFIXES, list);
	meet();
}

static void refused(const char *ip, int port, int error)
{
	int fd = new_socket(ip, 0);

	FAILS(connect_to(fd, ip, port), error);
	close(fd);
}

TEST(fault_prefixes_keep_strangers_out, ANY_FABRIC | CORE)
{
	int port, fd;

	reload_module("");
	if (server)
		write_afterwards(PREFIXES, "\n");
	serve("0.0.0.0", 1, &port);
	allow("10.2.0.0/24\n");
	fd = pair_at(ALLOWED_IP);
	if (client)
		refused(SERVER_IP, port, EACCES);
	else
		refused(CLIENT_IP, port, EPERM);
	meet();
	if (server) {
		EQUAL(counter("links_forbidden"), 1);
		FAILS(write(OK(open(PREFIXES, O_WRONLY)), "10.1.0.2/24", 11), EINVAL);
		CHECK(!strcmp(read_text(PREFIXES), "10.2.0.0/24\n"));
	}
	transfer_both_ways(fd, 40 * KIB, 16 * KIB);
	EQUAL(counter("links_failed"), 0);
}

/* The server leaves the first network out for @gap_ms, between two lines of one list. */
static void allow_line_by_line(long gap_ms)
{
	if (server) {
		int file = OK(open(PREFIXES, O_WRONLY));

		OK(dprintf(file, "10.2.0.0/24\n"));
		sleep_ms(gap_ms);
		OK(dprintf(file, "10.1.0.0/24\n"));
		close(file);
	}
	meet();
}

TEST(fault_prefixes_end_links_but_not_between_lines, ANY_FABRIC)
{
	int kept = pair_at(ALLOWED_IP), ended = pair(), spared;
	long start = tick_ms();
	char byte;

	reload_afterwards();
	if (server)
		write_afterwards(PREFIXES, "\n");
	allow("10.2.0.0/24\n");
	FAILS(recv(ended, &byte, 1, 0), server ? EPERM : ECONNRESET);
	/* A stall can only lengthen the time, so the lower bound proves the grace at any load. */
	BETWEEN(now_ms() - start, server ? GAP_MS - 10 : 0,
		allow_stall(GAP_MS + 2 * LOOK_MS + GRACE_MS));
	transfer_both_ways(kept, 40 * KIB, 16 * KIB);

	allow("\n");
	spared = pair();
	allow_line_by_line(scaled(0, 0, LOOK_MS + 100));
	round_trip(spared);
	round_trip(kept);
}
