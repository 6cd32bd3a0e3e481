// SPDX-License-Identifier: GPL-2.0-only
/* Netfilter judges a connection of Sluice's as it does TCP's. */
#include <sys/fsuid.h>

#include "messages.h"
#include "outages.h"
#include "rules.h"

#define CHAIN(hook, priority, rules) \
	"chain " hook " { type filter hook " hook " priority " priority "; " rules " }\n"
#define NAT_CHAIN(hook, rules) \
	"chain nat_" hook " { type nat hook " hook " priority -100; " rules " }\n"

static const char *const server_ips[] = { SERVER_IP, "fd01::1" };

/* One guest has the rule. Each case has a port of its own, for which %d stands. */
static const struct rule {
	enum ruling outcome;
	bool at_server;
	const char *hook, *priority, *text;
} rules[] = {
	{ DENIED_BY_SERVER, true, "input", "0", "tcp dport %d drop" },
	{ DENIED_BY_SERVER, true, "input", "0", "tcp dport %d reject with tcp reset" },
	{ DENIED_BY_SERVER, true, "input", "0", "tcp dport %d iifname eth0 reject" },
	{ PASSES, true, "input", "0", "tcp dport %d iifname eth1 drop" },
	{ DENIED_BY_SERVER, true, "input", "0", "tcp dport %d ct state new reject" },
	{ PASSES, true, "input", "0", "udp dport %d drop" },
	{ DENIED_BY_SERVER, true, "input", "0",
	  "tcp dport %1$d ip saddr " CLIENT_IP " reject; tcp dport %1$d ip6 saddr fd01::2 reject" },
	{ DENIED_BY_SERVER, true, "prerouting", "-300", "tcp dport %d drop" },
	/* Where conntrack confirms. */
	{ DENIED_BY_SERVER, true, "input", "2147483647", "tcp dport %d reject" },
	{ DENIED_BY_SERVER, true, "output", "0", "tcp sport %d drop" },
	{ PASSES, true, "output", "0", "tcp sport %d ct state != established drop" },
	{ DENIED_BY_CLIENT, false, "output", "0", "tcp dport %d reject" },
	{ DENIED_BY_CLIENT, false, "output", "0", "tcp dport %d oifname eth0 ct state new reject" },
	{ DENIED_BY_CLIENT, false, "postrouting", "0", "tcp dport %d drop" },
	{ DENIED_BY_CLIENT, false, "input", "0", "tcp sport %d drop" },
	{ PASSES, false, "input", "0", "tcp sport %d ct state != established drop" },
};

static void load_rules(void)
{
	char *text;
	size_t len;
	FILE *chains = open_memstream(&text, &len);

	for (int i = 0; i < COUNT(rules); i++) {
		if (rules[i].at_server != server)
			continue;
		fprintf(chains, "chain c%d { type filter hook %s priority %s; ", i, rules[i].hook,
			rules[i].priority);
		fprintf(chains, rules[i].text, RULE_PORT + i);
		fputs("; }\n", chains);
	}
	fclose(chains);
	nft_table("%s", text);
}

TEST(safe_firewall_holds_at_both_ends, TCP_TOO | ANY_FABRIC | CORE)
{
	set_sysctl("fallback_ms", 20000);
	load_rules();
	for (int i = 0; i < COUNT(rules); i++) {
		int listener = server ? listen_anywhere(RULE_PORT + i) : -1;

		for (int j = 0; j < COUNT(server_ips); j++)
			expect_outcome(rules[i].outcome,
				       server ? listener : new_socket(server_ips[j], 0),
				       server_ips[j], RULE_PORT + i);
		close(listener);
	}
}

TEST(safe_firewall_knows_the_owner, TCP_TOO | ANY_FABRIC)
{
	int listener = server ? listen_anywhere(RULE_PORT) : -1;

	if (client)
		nft_table(CHAIN("output", "0", "meta skuid %d tcp dport %d reject;"), NOBODY,
			  RULE_PORT);
	set_sysctl("fallback_ms", 20000);
	expect_outcome(PASSES, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP, RULE_PORT);
	become(NOBODY);
	expect_outcome(DENIED_BY_CLIENT, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP,
		       RULE_PORT);
}

/* Root's TCP connection has the same addresses and ports, and is established. */
TEST(safe_firewall_ignores_tcps_connections, ANY_FABRIC)
{
	int listener = server ? listen_anywhere(RULE_PORT) : -1, port = 0, fd;
	int tcp = server ? listen_by_tcp(RULE_PORT) : -1;

	nft_table(CHAIN("output", "0", "ct state established accept; meta skuid %d reject;"),
		  NOBODY);
	meet();
	tcp = server ? OK(accept(tcp, NULL, NULL)) : dial_by(IPPROTO_TCP, SERVER_IP, RULE_PORT);
	talk_by(IPPROTO_TCP, tcp);
	for (int denied = 0; denied < 2; denied++) {
		fd = listener;
		if (client) {
			port = local_port(tcp);
			setfsuid(denied ? NOBODY : 0);
			fd = new_socket(SERVER_IP, 0);
			set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1);
			OK(bind_to(fd, CLIENT_IP, port));
			setfsuid(0);
		}
		expect_outcome(denied ? DENIED_BY_CLIENT : PASSES, fd, SERVER_IP, RULE_PORT);
		EVENTUALLY(!channels_on_links());
	}
	talk_by(IPPROTO_TCP, tcp);
}

/* A new peer is judged like a new connection, and a refusal tells nothing about listeners. */
TEST(safe_firewall_holds_for_messages, ANY_FABRIC)
{
	struct address in = address(SERVER_IP, RULE_PORT), out = address(SERVER_IP, RULE_PORT + 1);
	struct address open = address(SERVER_IP, RULE_PORT + 2);
	int fd = endpoint(OWN_IP, RULE_PORT), other = endpoint(OWN_IP, RULE_PORT + 2);

	if (server)
		nft_table(CHAIN("input", "0", "tcp dport { %d, %d } drop;"), RULE_PORT,
			  RULE_PORT + 3);
	else
		nft_table(CHAIN("output", "0", "tcp dport %d drop;"), RULE_PORT + 1);
	meet();
	if (client) {
		FAILS(connect(message_socket(SERVER_IP), &in.any, in.len), EACCES);
		FAILS(connect(message_socket(SERVER_IP), &out.any, out.len), EPERM);
		FAILS(connect_to(message_socket(SERVER_IP), SERVER_IP, RULE_PORT + 3), EACCES);
		FAILS(try_send(fd, &out, 1, 100, 0), EPERM);
		FAILS(peer_ioctl(fd, SLUICE_IOC_ADD_PEER, &out, 0, NULL), EPERM);
		SEND(fd, &in, 1, 100);
		NOTICE(fd, EACCES, 1, 0);
		SEND(fd, &open, 2, 100);
	} else {
		RECV(other, 2, 100);
		NO_MESSAGE(fd);
	}
}

static void check_localhost(const char *ip, int port, bool passes)
{
	int listener = listen_anywhere(port), fd = new_socket(ip, 0), error, accepted;
	char byte;

	if (passes) {
		OK(connect_to(fd, ip, port));
		accepted = OK(accept(listener, NULL, NULL));
		EQUAL(write(fd, "x", 1), 1);
		EQUAL(read(accepted, &byte, 1), 1);
		EQUAL(get_int(fd, SOL_SOCKET, SO_PROTOCOL), protocol);
	} else {
		error = connect_in_vain(fd, ip, port);
		CHECK(protocol == IPPROTO_TCP || error == EPERM);
		EQUAL(events_now(listener), 0);
	}
	close(listener);
}

TEST(safe_firewall_holds_on_localhost, TCP_TOO | LOCALHOST | ANY_FABRIC)
{
	enter_new_namespace();
	nft_table(CHAIN("input", "0", "iifname lo tcp dport 1 reject; tcp sport 3 drop; "
			"tcp dport 4 meta mark != 7 reject;")
		  CHAIN("output", "0", "oifname lo tcp dport 2 reject; tcp dport 4 meta mark set 7;")
		  NAT_CHAIN("prerouting", "tcp dport 5 redirect to 6;"));
	for (int i = 0; i < 2; i++) {
		/* The mark carries over, and NAT does not see a local connection come in. */
		for (int port = 1; port <= 5; port++)
			check_localhost(i ? "::1" : "127.0.0.1", port, port >= 4);
	}
}

/* In a namespace of its own, since a legacy table cannot be removed. */
TEST(safe_firewall_of_iptables, TCP_TOO | LOCALHOST | DEBIAN_KERNEL)
{
	enter_new_namespace();
	RUN("iptables-legacy -A INPUT -p tcp --dport 2001 -m conntrack --ctstate NEW -j REJECT");
	RUN("ip6tables-legacy -A OUTPUT -p tcp --dport 2002 -m owner --uid-owner %d -j REJECT",
	    NOBODY);
	RUN("iptables-nft -A INPUT -i lo -p tcp --dport 2003 -j REJECT");
	RUN("iptables-nft -A INPUT -p tcp --syn -m tcpmss ! --mss 536:65535 -j DROP");
	RUN("ip6tables-nft -t mangle -A OUTPUT -p tcp --syn -j TCPMSS --set-mss 1300");
	check_localhost("127.0.0.1", 2000, true);
	check_localhost("127.0.0.1", 2001, false);
	check_localhost("::1", 2001, true);
	check_localhost("::1", 2002, true);
	check_localhost("127.0.0.1", 2003, false);
	become(NOBODY);
	check_localhost("::1", 2002, false);
}

/* Each port has a listener, and the rules send both to that of a third. */
TEST(safe_firewall_leaves_translation_to_tcp, ANY_FABRIC)
{
	static const enum ruling outcomes[] = { DIVERTED_BY_SERVER, DIVERTED_BY_CLIENT };
	int listeners[3] = {};

	set_sysctl("fallback_ms", 20000);
	if (server)
		nft_table(NAT_CHAIN("prerouting", "tcp dport %d redirect to %d;"), RULE_PORT,
			  RULE_PORT + 2);
	else
		nft_table(NAT_CHAIN("output", "tcp dport %1$d dnat ip to " SERVER_IP ":%2$d; "
				    "tcp dport %1$d dnat ip6 to [fd01::1]:%2$d;"),
			  RULE_PORT + 1, RULE_PORT + 2);
	with_tcp = true;
	for (int i = 0; server && i < COUNT(listeners); i++)
		listeners[i] = listen_anywhere(RULE_PORT + i);
	with_tcp = false;

	for (int i = 0; i < 4; i++) {
		const char *ip = server_ips[i / 2];
		long before = counter("fallback_rule");
		int fd = server ? listeners[i % 2] : new_socket(ip, 0);

		expect_outcome(outcomes[i % 2], fd, ip, RULE_PORT + i % 2);
		meet();
		if (server)
			fd = OK(accept(listeners[2], NULL, NULL));
		else
			OK(connect_to(fd = fallback_socket(ip, 0), ip, RULE_PORT + i % 2));
		talk_by(IPPROTO_TCP, fd);
		EQUAL(counter("fallback_rule") - before, client);
	}
}

/* No program reads the queue, so TCP's SYN is dropped. */
TEST(safe_firewall_does_not_pass_a_queue, DEBIAN_KERNEL)
{
	int listener = server ? listen_anywhere(RULE_PORT) : -1;

	if (server)
		nft_table(CHAIN("input", "0", "tcp dport %d queue num 3;"), RULE_PORT);
	expect_outcome(DIVERTED_BY_SERVER, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP,
		       RULE_PORT);
}

/* The device's own flows and the test's control connection may add a few. */
TEST(safe_firewall_keeps_no_conntrack_entry, ANY_FABRIC)
{
	static const char count[] = "/proc/sys/net/netfilter/nf_conntrack_count";
	/* TCP connections of other tests may still be sending their FINs to RULE_PORT. */
	const int port = RULE_PORT + 20;
	int listener = server ? listen_anywhere(port) : -1;
	const char *rules;
	long before;

	nft_table(CHAIN("input", "0", "ct state established accept; tcp dport %d counter;")
		  CHAIN("output", "0", "ct state established accept; tcp dport %d counter;"),
		  port, port);
	before = read_number(count);
	for (int i = 0; i < 40; i++)
		expect_outcome(PASSES, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP,
			       port);
	BETWEEN(read_number(count) - before, -before, 12);
	rules = shell_output(NULL, "nft list ruleset");
	if (!strstr(rules, "packets 40 "))
		FAIL("no rule has counted 40 packets:\n%s", rules);
}

/* The case of the manual: both ends are unmodified programs. */
TEST(safe_firewall_holds_under_sluice_run, DEBIAN_KERNEL)
{
	const char *output;
	int status;

	if (server) {
		FILE *says;

		nft_table(CHAIN("input", "0", "tcp dport %d drop;"), RULE_PORT);
		says = popen("exec sluice run socat -d -d -u TCP-LISTEN:5500 STDOUT 2>&1", "r");
		CHECK(says && fgetc(says) != EOF);
	}
	meet();
	if (client) {
		output = shell_output(&status, "sluice run bash -c 'exec 3<> /dev/tcp/%s/%d'",
				      SERVER_IP, RULE_PORT);
		CHECK(status && strstr(output, "Permission denied"));
		output = shell_output(&status, "sluice doctor %s %d", SERVER_IP, RULE_PORT);
		CHECK(status == 1 && count_lines(output, "^problem *rules .* a rule of that host"));
		output = shell_output(&status, "sluice doctor %s %d", SERVER_IP, RULE_PORT + 1);
		CHECK(!status && count_lines(output, "^ok *rules *no rule stops"));
		nft_table(CHAIN("output", "0", "tcp dport %d drop;"), RULE_PORT + 1);
		output = shell_output(&status, "sluice doctor %s %d", SERVER_IP, RULE_PORT + 1);
		CHECK(status == 1 && count_lines(output, "^problem *rules .* a rule of this host"));
	}
	meet();
	CHECK(count_lines(shell_output(NULL, "sluice doctor"), "^warning *rules .* have stopped"));
}
