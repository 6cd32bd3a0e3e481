// SPDX-License-Identifier: GPL-2.0-only
/* Policy routing, IPsec, VRFs and bound interfaces hold for Sluice as they do for TCP. */
#include "outages.h"
#include "rules.h"
#include "timing.h"

#define SECOND_IP	"10.2.0.1"

static int marked_socket(const char *ip, int mark)
{
	int fd = new_socket(ip, 0);

	set_int(fd, SOL_SOCKET, SO_MARK, mark);
	return fd;
}

/* Only the rules that the test adds have preferences from 1 to 9. */
static void add_routing(const char *family, const char *commands)
{
	undo("for rule in 1 2 3; do ip %s rule del pref $rule; done 2> /dev/null; "
	     "ip %s route flush table 7 2> /dev/null; :", family, family);
	RUN("ip %s -batch - << END\n%s\nEND", family, commands);
}

static void check_no_way(int fd, const char *ip, int port, int wanted)
{
	long denied = counter("connects_denied");

	EQUAL(connect_in_vain(fd, ip, port), wanted);
	if (protocol == IPPROTO_SLUICE && !with_tcp)
		EQUAL(counter("connects_denied") - denied, 1);
}

TEST(safe_routing_rules_hold, TCP_TOO | ANY_FABRIC)
{
	static const char *const ips[] = { SERVER_IP, "fd01::1" };
	int open = server ? listen_anywhere(RULE_PORT) : -1;
	int mute = server ? listen_anywhere(RULE_PORT + 2) : -1;

	set_sysctl("fallback_ms", 20000);
	for (int i = 0; i < COUNT(ips); i++) {
		add_routing(i ? "-6" : "-4",
			    server ? "rule add pref 1 ipproto tcp sport 5502 blackhole" :
				     "rule add pref 1 ipproto tcp dport 5501 prohibit\n"
				     "rule add pref 2 fwmark 7 prohibit");
		expect_outcome(PASSES, server ? open : marked_socket(ips[i], 6), ips[i], RULE_PORT);
		expect_outcome(DENIED_BY_SERVER, server ? mute : new_socket(ips[i], 0), ips[i],
			       RULE_PORT + 2);
		if (client) {
			check_no_way(new_socket(ips[i], 0), ips[i], RULE_PORT + 1, EACCES);
			check_no_way(marked_socket(ips[i], 7), ips[i], RULE_PORT, EACCES);
		}
	}
}

static void check_takes_tcp(int listener, int fd, int port)
{
	if (server)
		fd = OK(accept(listener, NULL, NULL));
	else
		OK(connect_to(fd, SERVER_IP, port));
	talk_by(IPPROTO_TCP, fd);
}

static int marked_fallback(int mark)
{
	int fd = fallback_socket(SERVER_IP, 0);

	set_int(fd, SOL_SOCKET, SO_MARK, mark);
	OK(bind_to(fd, OWN_IP, 0));
	return fd;
}

/* A dial would know nothing of the mark, and so go straight there by eth0. */
TEST(safe_dial_never_leaves_the_sockets_route, ANY_FABRIC)
{
	int listener, fd = marked_socket(SERVER_IP, 7);

	with_tcp = true;
	listener = server ? listen_anywhere(RULE_PORT) : -1;
	with_tcp = false;
	if (client)
		add_routing("-4", "rule add pref 1 fwmark 6/6 table 7\n"
			    "rule add pref 2 ipproto tcp dport 5501 table 7\n"
			    "route add table 7 " SERVER_IP " via " ABSENT_IP " dev eth0");
	expect_outcome(DIVERTED_BY_CLIENT, server ? listener : fd, SERVER_IP, RULE_PORT);
	expect_outcome(DIVERTED_BY_CLIENT, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP,
		       RULE_PORT + 1);

	/* As if into a tunnel. */
	if (client) {
		RUN("ip route replace table 7 " SERVER_IP " via " PLAIN_IP " dev eth2");
		fd = marked_socket(SERVER_IP, 7);
		OK(bind_to(fd, CLIENT_IP, 0));
		FAILS(connect_to(fd, SERVER_IP, RULE_PORT), ENETUNREACH);
	}
	check_takes_tcp(listener, marked_fallback(7), RULE_PORT);
}

/* As if the server's answers went into a tunnel. There is no rule but that route. */
TEST(safe_answer_never_leaves_its_route, ANY_FABRIC)
{
	int listener = server ? listen_anywhere(RULE_PORT) : -1;

	expect_outcome(PASSES, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP, RULE_PORT);
	if (server) {
		undo("ip route del " CLIENT_IP " dev eth2");
		RUN("ip route add " CLIENT_IP " dev eth2");
	}
	expect_outcome(DIVERTED_BY_SERVER, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP,
		       RULE_PORT);
}

#define POLICY(direction, ports) \
	"xfrm policy add dir " direction " " ports " tmpl proto esp mode transport\n"
#define TO_SERVER(port)	"src " CLIENT_IP " dst " SERVER_IP " proto tcp dport " port
#define TO_CLIENT(port)	"src " SERVER_IP " dst " CLIENT_IP " proto tcp sport " port

static void add_ipsec(const char *commands)
{
	undo("ip xfrm policy flush; ip xfrm state flush");
	RUN("ip -batch - << END\n%sEND", commands);
}

/* Each direction of each host has its own port. With no keys, TCP would not get through either. */
TEST(safe_ipsec_policy_holds, ANY_FABRIC)
{
	static const enum ruling outcomes[] = {
		DIVERTED_BY_CLIENT, DIVERTED_BY_CLIENT, DIVERTED_BY_SERVER, DIVERTED_BY_SERVER,
		DENIED_BY_CLIENT, PASSES,
	};

	add_ipsec(server ? POLICY("in", TO_SERVER("5502")) POLICY("out", TO_CLIENT("5503")) :
			   POLICY("out", TO_SERVER("5500")) POLICY("in", TO_CLIENT("5501"))
			   "xfrm policy add dir out " TO_SERVER("5504") " action block\n"
			   POLICY("out", "src fd01::2 dst fd01::1 proto tcp"));
	for (int i = 0; i < COUNT(outcomes); i++)
		expect_outcome(outcomes[i],
			       server ? listen_anywhere(RULE_PORT + i) : new_socket(SERVER_IP, 0),
			       SERVER_IP, RULE_PORT + i);
	expect_outcome(DIVERTED_BY_CLIENT,
		       server ? listen_anywhere(RULE_PORT + 9) : new_socket("::", 0), "fd01::1",
		       RULE_PORT + 9);
}

TEST(safe_ipsec_policy_holds_on_localhost, TCP_TOO | LOCALHOST | ANY_FABRIC)
{
	int listener;

	enter_new_namespace();
	listener = listen_anywhere(RULE_PORT);
	RUN("ip xfrm policy add src ::1 dst ::1 proto tcp dport %d dir in action block", RULE_PORT);
	EQUAL(connect_in_vain(new_socket("::1", 0), "::1", RULE_PORT),
	      protocol == IPPROTO_TCP || with_tcp ? ETIMEDOUT : EPERM);
	EQUAL(events_now(listener), 0);
}

TEST(safe_ipsec_gets_tcp, DEBIAN_KERNEL)
{
	static const char state[] = "xfrm state add src " CLIENT_IP " dst " SERVER_IP
		" proto esp spi 7 enc cipher_null \"\" auth digest_null \"\"\n";
	char commands[512];
	int listener;

	sprintf(commands, "%s" POLICY("%s", TO_SERVER("5500")), state, server ? "in" : "out");
	add_ipsec(commands);
	with_tcp = true;
	listener = server ? listen_anywhere(RULE_PORT) : -1;
	with_tcp = false;
	expect_outcome(DIVERTED_BY_CLIENT, server ? listener : new_socket(SERVER_IP, 0), SERVER_IP,
		       RULE_PORT);
	check_takes_tcp(listener, fallback_socket(SERVER_IP, 0), RULE_PORT);
	CHECK(count_lines(shell_output(NULL, "ip -s xfrm state"), " [0-9]\\{4,\\}(bytes)"));
}

static int on_device(int fd, const char *name)
{
	OK(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, name, strlen(name)));
	return fd;
}

static int listen_on_device(const char *name, int port)
{
	int fd = on_device(new_socket(SERVER_IP, 0), name);

	set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	OK(bind_to(fd, "0.0.0.0", port));
	OK(listen(fd, 4));
	return fd;
}

/* Joining or leaving a VRF takes the interface down, which its RDMA device does not survive. */
#define MOVE_ETH1(how) \
	"rdma link del %1$s1 && ip link set eth1 " how " && rdma link add %1$s1 type %1$s netdev eth1"
#define ACCEPT_FROM_VRFS	"/proc/sys/net/ipv4/tcp_l3mdev_accept"

static void put_server_in_vrf(void)
{
	const char *driver = uses_siw() ? "siw" : "rxe";

	undo(MOVE_ETH1("nomaster") " && ip link del red && ip route flush table 10 && "
	     "ip address add fd02::1/64 dev eth1 && ip address add fe80::1/64 dev eth1", driver);
	write_afterwards(ACCEPT_FROM_VRFS, "0");
	/* siw's own TCP sockets are in no VRF. */
	if (uses_siw())
		add_routing("-4", "rule add pref 1 from " SECOND_IP " table 10");
	write_afterwards("/proc/sys/net/ipv4/ip_nonlocal_bind", "0");
	write_text("/proc/sys/net/ipv4/ip_nonlocal_bind", "1");
	RUN("ip route add table 10 unreachable default && "
	    "ip link add red up type vrf table 10 && " MOVE_ETH1("master red"), driver);
	EVENTUALLY(STATUS_SHOWS("%s1 .*" SECOND_IP, driver));
}

static void check_vrf_is_entered(int inside, int outside)
{
	/* siw needs it for its link. */
	if (server)
		write_text(ACCEPT_FROM_VRFS, "1");
	expect_outcome(PASSES, server ? outside : new_socket(SECOND_IP, 0), SECOND_IP, RULE_PORT);
	if (server)
		write_text(ACCEPT_FROM_VRFS, "0");
	expect_outcome(PASSES, server ? inside :
		       new_socket(SECOND_IP, 0), SECOND_IP, RULE_PORT + 1);
	if (client)
		FAILS(connect_to(new_socket(SECOND_IP, 0), SECOND_IP, RULE_PORT), ECONNREFUSED);
	else
		nft_table("chain c { type filter hook input priority 0; "
			  "iifname red tcp dport %d reject; }", RULE_PORT + 1);
	expect_outcome(DENIED_BY_SERVER, server ? inside : new_socket(SECOND_IP, 0), SECOND_IP,
		       RULE_PORT + 1);
}

TEST(safe_vrf_keeps_its_traffic, TCP_TOO | LOCALHOST)
{
	int outside = -1, inside = -1;

	reload_afterwards();
	set_sysctl("fallback_ms", 20000);
	set_sysctl("links_per_peer", 1);
	if (server) {
		put_server_in_vrf();
		outside = listen_anywhere(RULE_PORT);
		inside = listen_on_device("red", RULE_PORT + 1);
		FAILS(connect_to(new_socket(SERVER_IP, 0), "10.2.0.2", RULE_PORT), ENETUNREACH);
		FAILS(connect_to(on_device(new_socket(SERVER_IP, 0), "red"), CLIENT_IP, RULE_PORT),
		      EHOSTUNREACH);
	}
	expect_outcome(PASSES, server ? outside : new_socket(SERVER_IP, 0), SERVER_IP, RULE_PORT);
	if (client)
		FAILS(connect_to(new_socket(SERVER_IP, 0), SERVER_IP, RULE_PORT + 1), ECONNREFUSED);
	/* rxe drops what arrives in a VRF, since the packet then names the VRF's device. */
	if (protocol == IPPROTO_TCP || uses_siw())
		check_vrf_is_entered(inside, outside);
	meet();
}

static void check_stays_silent(int fd)
{
	char byte;

	set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 2500);
	EQUAL(send(fd, "x", 1, 0), 1);
	FAILS(recv(fd, &byte, 1, 0), ETIMEDOUT);
}

/* The client's is bound, and the connection beside it is not. */
TEST(safe_bound_socket_never_fails_over, SLUICE_ONLY)
{
	int loose = pair(), port, listener = serve(SERVER_IP, 1, &port), bound;

	if (server)
		bound = OK(accept(listener, NULL, NULL));
	else
		OK(connect_to(bound = on_device(new_socket(SERVER_IP, 0), "eth0"), SERVER_IP,
			      port));
	round_trip(bound);
	round_trip(loose);
	reload_afterwards();
	path_prepare(0);
	path_cut(0);
	meet();
	check_stays_silent(bound);
	round_trip(loose);
}

/* The server's is bound, and the connection beside it is not. */
TEST(safe_bound_listener_never_fails_over, SLUICE_ONLY)
{
	int listener = server ? listen_on_device("eth0", RULE_PORT) : -1, fd, loose;
	long redirected = counter("opens_redirected");

	reload_afterwards();
	set_sysctl("links_per_peer", 1);
	loose = pair();
	fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, RULE_PORT);
	round_trip(fd);
	EQUAL(counter("opens_redirected") - redirected, server);
	path_prepare(0);
	path_cut(0);
	meet();
	check_stays_silent(fd);
	round_trip(loose);

	/* Nor does it take a connection that comes by the link which has moved. */
	if (client) {
		fd = new_socket(SERVER_IP, 0);
		set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000);
		FAILS(connect_to(fd, SERVER_IP, RULE_PORT), ETIMEDOUT);
	}
	meet();
	if (server)
		EQUAL(events_now(listener), 0);
}

/* The messages are queued, and their socket is closing, before the channel changes links. */
TEST(safe_bound_endpoint_gets_early_messages, ANY_FABRIC | CORE)
{
	struct address to = address(SERVER_IP, RULE_PORT);
	int fd = OK(socket(AF_INET, SOCK_RDM, IPPROTO_SLUICE));
	char bytes[KIB];

	if (server)
		OK(bind_to(on_device(fd, "eth0"), "0.0.0.0", RULE_PORT));
	meet();
	for (int i = 0; i < 20; i++) {
		if (client) {
			EQUAL(sendto(fd, pattern(i), KIB, 0, &to.any, to.len), KIB);
		} else {
			EQUAL(recv(fd, bytes, KIB, 0), KIB);
			verify(bytes, i, KIB);
		}
	}
	set_linger(fd, 10);
	close(fd);
}

static void check_bind_is_refused(int fd)
{
	FAILS(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "eth0", 4), EISCONN);
	FAILS(setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &(int){ 1 }, sizeof(int)), EISCONN);
	EQUAL(get_int(fd, SOL_SOCKET, SO_BINDTOIFINDEX), 0);
	round_trip(fd);
}

TEST(safe_open_connection_cannot_be_bound, ANY_FABRIC | NEWER_KERNEL)
{
	int port, listener = serve(SERVER_IP, 2, &port), fd = -1;

	check_bind_is_refused(pair());

	/* A connection that waits in the queue stays unbound, as on TCP. */
	if (client)
		OK(connect_to(fd = fallback_socket(SERVER_IP, 0), SERVER_IP, port));
	meet();
	if (server)
		fd = OK(accept(on_device(listener, "eth0"), NULL, NULL));
	check_bind_is_refused(fd);

	/* Naming the interface that it has changes nothing. */
	meet();
	fd = server ? on_device(OK(accept(listener, NULL, NULL)), "eth0") : dial(SERVER_IP, port);
	round_trip(fd);
}
