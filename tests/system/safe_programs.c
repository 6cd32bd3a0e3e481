// SPDX-License-Identifier: GPL-2.0-only
/* Cgroup programs and socket filters judge a connection of Sluice's as they do TCP's. */
#include <linux/filter.h>
#include <stddef.h>

#include "messages.h"
#include "rules.h"

#define RETURN(value)	{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = (value) }, \
			{ .code = BPF_JMP | BPF_EXIT }

/* As systemd's IPAddressDeny=any attaches them, but one at a time. */
TEST(safe_cgroup_packet_programs_hold, TCP_TOO | ANY_FABRIC)
{
	static const enum bpf_attach_type types[] = {
		BPF_CGROUP_INET_INGRESS, BPF_CGROUP_INET_EGRESS,
	};
	int listener;

	set_sysctl("fallback_ms", 20000);
	enter_new_cgroup();
	listener = server ? listen_anywhere(RULE_PORT) : -1;
	for (int i = 0; i < 4; i++) {
		const char *ip = i % 2 ? "fd01::1" : SERVER_IP;
		bool at_server = i / 2;

		if (server == at_server)
			attach_verdict(types[i % 2], false);
		expect_outcome(at_server ? DENIED_BY_SERVER : DENIED_BY_CLIENT,
			       server ? listener : new_socket(ip, 0), ip, RULE_PORT);
		if (server == at_server)
			attach_verdict(types[i % 2], true);
		expect_outcome(PASSES, server ? listener : new_socket(ip, 0), ip, RULE_PORT);
	}
}

/* The listener is outside the cgroup, and a message socket is held too. */
TEST(safe_cgroup_holds_on_localhost, LOCALHOST | ANY_FABRIC)
{
	struct address hub = address("127.0.0.1", RULE_PORT);
	int outside = listen_anywhere(RULE_PORT), caller = new_socket("127.0.0.1", 0), inside;

	enter_new_cgroup();
	inside = listen_anywhere(RULE_PORT + 1);
	attach_verdict(BPF_CGROUP_INET_EGRESS, false);
	EQUAL(connect_in_vain(new_socket("127.0.0.1", 0), "127.0.0.1", RULE_PORT), EPERM);
	FAILS(try_send(endpoint("127.0.0.1", 0), &hub, 1, 10, 0), EPERM);
	FAILS(connect_to(caller, "127.0.0.1", RULE_PORT + 1), EPERM);
	attach_verdict(BPF_CGROUP_INET_EGRESS, true);
	attach_verdict(BPF_CGROUP_INET_INGRESS, false);
	FAILS(connect_to(caller, "127.0.0.1", RULE_PORT + 1), EACCES);
	EQUAL(events_now(outside) | events_now(inside), 0);
}

static void attach_refusal_of_tcp(enum bpf_attach_type type)
{
	static const struct bpf_insn code[] = {
		{ .code = BPF_LDX | BPF_W | BPF_MEM, .dst_reg = BPF_REG_2, .src_reg = BPF_REG_1,
		  .off = offsetof(struct bpf_sock_addr, protocol) },
		{ .code = BPF_JMP | BPF_JEQ | BPF_K, .dst_reg = BPF_REG_2, .imm = IPPROTO_TCP,
		  .off = 2 },
		RETURN(1),
		RETURN(0),
	};

	attach_program(type, code, COUNT(code));
}

TEST(safe_cgroup_address_programs_see_tcp, TCP_TOO | ANY_FABRIC)
{
	int listener = server ? listen_anywhere(RULE_PORT) : -1;

	enter_new_cgroup();
	attach_refusal_of_tcp(BPF_CGROUP_INET4_CONNECT);
	attach_refusal_of_tcp(BPF_CGROUP_INET6_CONNECT);
	attach_refusal_of_tcp(BPF_CGROUP_INET4_BIND);
	expect_outcome(DENIED_BY_CLIENT, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP,
		       RULE_PORT);
	expect_outcome(DENIED_BY_CLIENT, server ? listener : new_socket("::", 0), "fd01::1",
		       RULE_PORT);
	FAILS(bind_to(new_socket(OWN_IP, 0), OWN_IP, RULE_PORT + 1), EPERM);
}

/* As a service mesh does. */
TEST(safe_cgroup_leaves_redirection_to_tcp, ANY_FABRIC)
{
	const struct bpf_insn code[] = {
		{ .code = BPF_ALU | BPF_MOV | BPF_K, .dst_reg = BPF_REG_2,
		  .imm = htons(RULE_PORT + 1) },
		{ .code = BPF_STX | BPF_W | BPF_MEM, .dst_reg = BPF_REG_1, .src_reg = BPF_REG_2,
		  .off = offsetof(struct bpf_sock_addr, user_port) },
		RETURN(1),
	};
	int listener = server ? listen_anywhere(RULE_PORT) : -1, fd;

	enter_new_cgroup();
	attach_program(BPF_CGROUP_INET4_CONNECT, code, COUNT(code));
	fd = server ? listen_by_tcp(RULE_PORT + 1) : -1;
	expect_outcome(DIVERTED_BY_CLIENT, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP,
		       RULE_PORT);
	if (server)
		fd = OK(accept(fd, NULL, NULL));
	else
		OK(connect_to(fd = fallback_socket(SERVER_IP, 0), SERVER_IP, RULE_PORT));
	talk_by(IPPROTO_TCP, fd);
}

static int socket_from(int port)
{
	int fd = new_socket(CLIENT_IP, 0);

	set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	OK(bind_to(fd, CLIENT_IP, port));
	return fd;
}

/* The filter reads the source port, and is attached after the listen. */
TEST(safe_socket_filter_holds, TCP_TOO | ANY_FABRIC)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, RULE_PORT + 1, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
	};
	struct sock_fprog filter = { COUNT(code), code };
	int listener = server ? listen_anywhere(RULE_PORT) : -1;

	set_sysctl("fallback_ms", 20000);
	if (server)
		OK(setsockopt(listener, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)));
	expect_outcome(DENIED_BY_SERVER, server ? listener : socket_from(RULE_PORT + 1), SERVER_IP,
		       RULE_PORT);
	expect_outcome(PASSES, server ? listener : socket_from(0), SERVER_IP, RULE_PORT);
}
