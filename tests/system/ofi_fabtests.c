// SPDX-License-Identifier: GPL-2.0-only
/*
 * libfabric's own tests: those of 1.13 on the machine's libfabric, and those of 2.1 on libfabric
 * 2.6. A program that says "not supported" exits with 61, and so fails here.
 *
 * The programs register 128 buffers of the largest size for RMA, so those cases keep sizes and
 * windows within the limit on locked memory.
 */
#include "ofi.h"

#define OLD		"fabtests"
#define NEW		"fabtests2"
#define CASE_LIMIT_S	120
#define SLUICE_PORT	9228
/* Where some programs wait for their client over TCP, before they open an endpoint. */
#define TCP_PORTS	"\\(0BB8\\|0A96\\)"

static bool server_waits(void)
{
	struct sluice_socket_entry *sockets;
	bool found = false;
	int count;

	sockets = list_state(SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	while (count--)
		found |= sockets[count].local_port == SLUICE_PORT && !sockets[count].remote_port;
	free(sockets);
	return found || count_lines(read_text("/proc/net/tcp"), ":" TCP_PORTS " 0*:0000 0A");
}

static pid_t start_case(const char *suite, const char *command, const char *addresses)
{
	return ofi_start("exec timeout --foreground %d %s/build/%s/fi_%s -p sluice %s", CASE_LIMIT_S,
			 getenv("TOP"), suite, command, addresses);
}

static bool case_passes(pid_t child, const char *command)
{
	int status;
	const char *output = ofi_join(child, &status);

	if (status)
		printf("# fi_%s exited with %d:\n%s", command, status, output);
	return !status;
}

static bool pair_passes(const char *suite, const char *command)
{
	long packets = ofi_packets();
	pid_t child = 0;

	if (server) {
		child = start_case(suite, command, "-s " SERVER_IP);
		EVENTUALLY(server_waits() || ofi_has_exited(child));
	}
	meet();
	if (client)
		child = start_case(suite, command, "-s " CLIENT_IP " " SERVER_IP);
	if (!case_passes(child, command))
		return false;
	CHECK(ofi_packets() > packets);
	return true;
}

/* All cases run, so that one failure does not hide the others. */
static void run_pairs(const char *suite, const char *const *commands, int count)
{
	int failed = 0;

	for (int i = 0; i < count; i++) {
		bool passed = pair_passes(suite, commands[i]);

		failed += !(exchange(passed) && passed);
	}
	if (server)
		note("%d of %d cases passed", count - failed, count);
	EQUAL(failed, 0);
}

#define RUN_PAIRS(suite, ...) ({					\
	static const char *const commands[] = { __VA_ARGS__ };		\
									\
	run_pairs(suite, commands, COUNT(commands));			\
})

/* The guests share the programs between them. @av_test differs between the suites. */
static void run_unit_tests(const char *suite, const char *av_test)
{
	const char *commands[] = {
		av_test, "dom_test -n 2", "eq_test", "cq_test", "cntr_test", "getinfo_test",
	};
	int failed = 0;

	for (int i = client; i < COUNT(commands); i += 2)
		failed += !case_passes(start_case(suite, commands[i], ""), commands[i]);
	/* This one has peers reach 8 MiB from malloc(), which is a page more than the limit. */
	ofi_memlock = 2 * OFI_MEMLOCK;
	failed += client && !case_passes(start_case(suite, "mr_test", ""), "mr_test");
	ofi_memlock = OFI_MEMLOCK;
	EQUAL(failed, 0);
}

TEST(ofi_fabtests_few, DEBIAN_KERNEL)
{
	RUN_PAIRS(OLD, "cm_data", "rdm_tagged_peek", "rdm_tagged_bw -v -I 8 -W 4 -S 300000",
		  "rma_bw -e rdm -o writedata -I 8 -W 4 -S 100000");
}

TEST(ofi_fabtests_units, DEBIAN_KERNEL | FULL_ONLY | LOCALHOST)
{
	run_unit_tests(OLD, "av_test -n 1 -g " ABSENT_IP " -s " SERVER_IP);
	run_unit_tests(NEW, "av_test -n 1 -g " ABSENT_IP " -s " SERVER_IP " -e rdm");
}

TEST(ofi_fabtests_1_functional, DEBIAN_KERNEL | FULL_ONLY)
{
	RUN_PAIRS(OLD, "av_xfer -e rdm", "cm_data", "cq_data -e msg", "cq_data -e rdm", "msg",
		  "msg_epoll", "msg_sockets", "poll -t queue", "poll -t counter", "rdm", "rdm -U",
		  "shared_ctx --no-tx-shared-ctx", "shared_ctx -e msg --no-tx-shared-ctx",
		  "rdm_tagged_peek", "recv_cancel -e rdm -V", "unexpected_msg -e msg -i 10",
		  "unexpected_msg -e rdm -i 10", "inj_complete -e msg", "inj_complete -e rdm",
		  "inj_complete -e msg -SR", "inj_complete -e rdm -SR", "bw -e rdm -v -T 1",
		  "bw -e rdm -v -T 1 -U", "bw -e msg -v -T 1", "multi_recv -e rdm -I 5 -v",
		  "multi_recv -e msg -I 5 -v", "multi_ep -e msg -v",
		  "unmap_mem -e msg -I 10 -S 1000000");
}

TEST(ofi_fabtests_1_transfers, DEBIAN_KERNEL | FULL_ONLY)
{
	RUN_PAIRS(OLD, "msg_pingpong -I 3 -v -W 1", "msg_bw -I 4 -v -W 2",
		  "rdm_pingpong -I 3 -v -W 1", "rdm_tagged_pingpong -I 3 -v -W 1 -U",
		  "rdm_tagged_bw -I 4 -v -W 2 -c fd", "rdm_cntr_pingpong -I 3 -W 1 -c sread",
		  "rma_bw -e msg -o write -I 8 -W 2 -S 1000000",
		  "rma_bw -e msg -o read -I 8 -W 2 -S 1000000",
		  "rma_bw -e msg -o writedata -I 8 -W 2 -S 100",
		  "rma_bw -e rdm -o write -I 8 -W 2 -S 100",
		  "rma_bw -e rdm -o read -I 8 -W 2 -S 1000000",
		  "rma_bw -e rdm -o writedata -I 8 -W 2 -S 1000000 -U",
		  "rdm_atomic -o all -I 2 -S 64");
}

TEST(ofi_fabtests_2_functional, DEBIAN_KERNEL | FULL_ONLY)
{
	RUN_PAIRS(NEW, "av_xfer -e rdm", "cm_data", "cq_data -e msg -o senddata",
		  "cq_data -e rdm -o senddata", "cq_data -e msg -o writedata",
		  "cq_data -e rdm -o writedata", "msg", "msg_epoll", "msg_sockets", "rdm", "rdm -U",
		  "shared_ctx --no-tx-shared-ctx", "shared_ctx -e msg --no-tx-shared-ctx",
		  "rdm_tagged_peek", "multi_ep -e msg -v -Q -S 256",
		  "multi_ep -e rdm -v -A -S 256", "recv_cancel -e rdm -V",
		  "unexpected_msg -e msg -I 10 -v", "unexpected_msg -e rdm -I 10 -v",
		  "inject_test -A inject -v", "inject_test -N -A inject -v",
		  "inject_test -A inj_complete -v", "flood -e rdm -v -T 1", "flood -e rdm -v -T 1 -U",
		  "flood -e msg -v -T 1", "rdm_multi_client -C 4 -I 5",
		  "multi_recv -e rdm -I 5 -v", "multi_recv -e msg -I 5 -v",
		  "unmap_mem -e rdm -I 10 -S 1000000");
}

TEST(ofi_fabtests_2_transfers, DEBIAN_KERNEL | FULL_ONLY)
{
	RUN_PAIRS(NEW, "msg_pingpong -I 3 -v -W 1", "msg_bw -I 4 -v -W 2",
		  "rdm_pingpong -I 3 -v -W 1 -U", "rdm_tagged_pingpong -I 1 -w 0 -v -W 1 -S all",
		  "rdm_tagged_bw -I 4 -v -W 2 -c sread", "rdm_cntr_pingpong -I 3 -v -W 1",
		  "rma_bw -e msg -o write -v -I 8 -W 2 -S 1000000",
		  "rma_bw -e msg -o read -v -I 8 -W 2 -S 1000000",
		  "rma_bw -e msg -o writedata -v -I 8 -W 2 -S 100",
		  "rma_bw -e rdm -o write -v -I 8 -W 2 -S 100",
		  "rma_bw -e rdm -o read -v -I 8 -W 2 -S 1000000",
		  "rma_bw -e rdm -o writedata -v -I 8 -W 2 -S 1000000 -U",
		  "rma_pingpong -e rdm -o writedata -v -I 8 -W 1 -S 5000",
		  "rdm_atomic -o all -v -I 2 -S 64");
}
