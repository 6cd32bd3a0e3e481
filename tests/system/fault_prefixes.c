// SPDX-License-Identifier: GPL-2.0-only
/* The list of allowed prefixes. The server has one, with only the second network in it. */
#include "outages.h"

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

TEST(fault_prefixes_keep_strangers_out, ANY_FABRIC)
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

TEST(fault_prefixes_end_links_but_not_between_lines, ANY_FABRIC | LENGTHY)
{
	int kept = pair_at(ALLOWED_IP), ended = pair(), file;
	long start;
	char byte;

	reload_afterwards();
	if (server) {
		write_afterwards(PREFIXES, "\n");
		file = OK(open(PREFIXES, O_WRONLY));
		OK(dprintf(file, "10.2.0.0/24\n"));
		sleep_ms(GAP_MS - LOOK_MS - 300);
		OK(dprintf(file, "10.1.0.0/24\n"));
		close(file);
	}
	meet();
	round_trip(ended);

	allow("10.2.0.0/24\n");
	start = now_ms();
	FAILS(recv(ended, &byte, 1, 0), server ? EPERM : ECONNRESET);
	BETWEEN(now_ms() - start, 0, GAP_MS + LOOK_MS + GRACE_MS);
	transfer_both_ways(kept, 40 * KIB, 16 * KIB);
}
