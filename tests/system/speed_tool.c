// SPDX-License-Identifier: GPL-2.0-only
/* sluice bench works and checks its data. Its figures are for `make bench` to judge. */
#include "harness.h"

#define BENCH		"sluice bench --verify --time 0.2 "
#define BENCH_PORT	18253
#define TESTS		14

static const char *bench(int status, const char *arguments)
{
	int got;
	const char *output = shell_output(&got, BENCH "%s", arguments);

	if (got != status)
		FAIL("'%s' gave %d: %s", arguments, got, output);
	return output;
}

static void check_usage(void)
{
	CHECK(strstr(bench(2, SERVER_IP " latency"), "unknown test 'latency'"));
	CHECK(strstr(bench(2, "-T tcp " SERVER_IP " read"), "for Sluice alone"));
	CHECK(strstr(bench(2, "-s 0 " SERVER_IP), "the size '0'"));
	CHECK(strstr(bench(2, "--listen"), "the client chooses"));
	CHECK(strstr(bench(1, "-p 1 " SERVER_IP), "cannot reach 'sluice bench --listen'"));
	/* The control connection works there, but no RDMA device has the address. */
	CHECK(strstr(bench(1, "10.0.0.1 connect"), "no RDMA device"));
}

static void check_stray_client(void)
{
	struct address to = address(SERVER_IP, BENCH_PORT);
	int fd = OK(socket(AF_INET, SOCK_STREAM, 0));
	char reply[128] = "";

	OK(connect(fd, &to.any, to.len));
	OK(dprintf(fd, "GET / HTTP/1.0\n"));
	OK(recv(fd, reply, sizeof(reply) - 1, MSG_WAITALL));
	CHECK(strstr(reply, "not sluice bench"));
	close(fd);
}

/* Linux 6.1 lets no ordinary user raise SO_BUSY_POLL, on TCP either. */
static void check_socket_spin(void)
{
	const char *arguments = "--spin 50 " SERVER_IP " datagram-latency";
	int tcp = OK(socket(AF_INET, SOCK_STREAM, 0)), usecs = 50;

	if (setsockopt(tcp, SOL_SOCKET, SO_BUSY_POLL, &usecs, sizeof(usecs)))
		CHECK(strstr(bench(1, arguments), "CAP_NET_ADMIN"));
	else
		EQUAL(count_lines(bench(0, arguments), "^  datagram-latency"), 1);
	close(tcp);
}

TEST(speed_bench_tool, DEBIAN_KERNEL)
{
	const char *output;

	become(NOBODY);
	if (server) {
		FILE *says = popen("exec sluice bench --listen 2> /dev/null", "r");

		CHECK(says && fgetc(says) != EOF);
	}
	meet();
	if (server)
		return;
	check_usage();
	check_stray_client();
	check_socket_spin();
	output = bench(0, "--idle 5 --size 3001 fd01::1 datagram-latency ring-rate");
	EQUAL(count_lines(output, "^  \\(datagram-latency\\|ring-rate\\)  *2.9 KiB"), 2);

	output = bench(0, "--json " SERVER_IP);
	EQUAL(count_lines(output, "\"test\":"), TESTS);
	EQUAL(count_lines(output, "\"count\":[1-9]"), TESTS);
	EQUAL(count_lines(output, "\"p99_us\":[0-9.]*[1-9]"), 6);
	EQUAL(count_lines(output, "\"bytes_per_second\":[1-9]"), 8);
	/* The three tests between regions fill their four slots at least once. */
	count_verified(12 * MIB);

	/* A ring needs no privilege to spin. */
	CHECK(count_lines(bench(0, "--spin 50 " SERVER_IP " ring-latency"), "ring-latency"));
	CHECK(count_lines(bench(0, "-T tcp -b 100K " SERVER_IP " stream-bandwidth"), "iB  *-$"));
}
