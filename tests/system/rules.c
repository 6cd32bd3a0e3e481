// SPDX-License-Identifier: GPL-2.0-only
/* See rules.h. */
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "rules.h"
#include "timing.h"

#define CGROUP		"/sys/fs/cgroup/rules"
/* TCP gets no answer to a SYN that is dropped. One that passes takes a fraction of this. */
#define SILENCE_MS	scaled(300, 150, 1500)
#define PROMPT_MS	2000

void nft_table(const char *format, ...)
{
	FILE *nft = popen("nft -f -", "w");
	va_list args;

	CHECK(nft);
	undo("nft flush ruleset");
	fputs("table inet test {\n", nft);
	va_start(args, format);
	vfprintf(nft, format, args);
	va_end(args);
	fputs("\n}\n", nft);
	EQUAL(pclose(nft), 0);
}

int listen_anywhere(int port)
{
	int fd = new_socket("::", SOCK_CLOEXEC);

	set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	OK(bind_to(fd, "::", port));
	OK(listen(fd, 64));
	return fd;
}

int listen_by_tcp(int port)
{
	int before = protocol, fd;

	protocol = IPPROTO_TCP;
	fd = listen_anywhere(port);
	protocol = before;
	return fd;
}

int connect_in_vain(int fd, const char *ip, int port)
{
	struct pollfd ended = { .fd = fd, .events = POLLOUT };
	int error;

	set_nonblocking(fd);
	CHECK(connect_to(fd, ip, port));
	if (errno != EINPROGRESS)
		return errno;
	if (!OK(poll(&ended, 1, protocol == IPPROTO_TCP ? SILENCE_MS : allow_stall(PROMPT_MS))))
		return ETIMEDOUT;
	error = get_int(fd, SOL_SOCKET, SO_ERROR);
	if (!error)
		FAIL("%s port %d was reached", ip, port);
	return error;
}

static void expect_data(int fd, const char *ip, int port)
{
	if (server)
		fd = OK(accept(fd, NULL, NULL));
	else if (connect_to(fd, ip, port))
		FAIL("%s port %d: %m", ip, port);
	talk_by(protocol, fd);
	close(fd);
}

void expect_outcome(enum ruling outcome, int fd, const char *ip, int port)
{
	static const char *const counters[] = {
		[PASSES] = "connects",
		[DENIED_BY_CLIENT] = "connects_denied",
		[DENIED_BY_SERVER] = "opens_denied",
		[DIVERTED_BY_CLIENT] = "connects_diverted",
		[DIVERTED_BY_SERVER] = "opens_diverted",
	};
	bool by_server = outcome == DENIED_BY_SERVER || outcome == DIVERTED_BY_SERVER;
	long before = counter(counters[outcome]);

	meet();
	if (outcome == PASSES) {
		expect_data(fd, ip, port);
		return;
	}
	if (client) {
		int error = connect_in_vain(fd, ip, port);

		if (protocol == IPPROTO_SLUICE && error != (by_server ? EACCES : EPERM))
			FAIL("%s port %d: %s", ip, port, strerror(error));
		close(fd);
	}
	meet();
	if (server)
		EQUAL(events_now(fd), 0);
	if (protocol == IPPROTO_SLUICE)
		EQUAL(counter(counters[outcome]) - before, server == by_server);
	meet();
}

void enter_new_cgroup(void)
{
	OK(mkdir(CGROUP, 0755));
	undo_call(rmdir, CGROUP);
	be_in_cgroup(true);
}

void be_in_cgroup(bool inside)
{
	write_text(inside ? CGROUP "/cgroup.procs" : "/sys/fs/cgroup/cgroup.procs", "0");
}

void attach_program(enum bpf_attach_type type, const struct bpf_insn *code, int len)
{
	bool sees_packets = type == BPF_CGROUP_INET_INGRESS || type == BPF_CGROUP_INET_EGRESS;
	union bpf_attr load, attach;

	/* An initialiser would leave the rest of the union as it is. */
	memset(&load, 0, sizeof(load));
	load.prog_type = sees_packets ? BPF_PROG_TYPE_CGROUP_SKB : BPF_PROG_TYPE_CGROUP_SOCK_ADDR;
	if (type == BPF_CGROUP_INET_SOCK_CREATE)
		load.prog_type = BPF_PROG_TYPE_CGROUP_SOCK;
	load.expected_attach_type = type;
	load.insns = (uintptr_t)code;
	load.insn_cnt = len;
	load.license = (uintptr_t)"GPL";

	memset(&attach, 0, sizeof(attach));
	attach.attach_type = type;
	attach.attach_bpf_fd = OK(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load)));
	attach.target_fd = OK(open(CGROUP, O_DIRECTORY));
	OK(syscall(SYS_bpf, BPF_PROG_ATTACH, &attach, sizeof(attach)));
	close(attach.attach_bpf_fd);
	close(attach.target_fd);
}

void attach_verdict(enum bpf_attach_type type, bool passes)
{
	const struct bpf_insn code[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0, .imm = passes },
		{ .code = BPF_JMP | BPF_EXIT },
	};

	attach_program(type, code, COUNT(code));
}
