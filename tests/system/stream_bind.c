// SPDX-License-Identifier: GPL-2.0-only
/* Ports: who may bind what, and which listener gets a connection. */
#include "harness.h"

static int bound(const char *ip, int port, int option)
{
	int fd = new_socket(ip, 0);

	if (option)
		set_int(fd, option == IPV6_V6ONLY ? IPPROTO_IPV6 : SOL_SOCKET, option, 1);
	if (!bind_to(fd, ip, port))
		return fd;
	EQUAL(errno, EADDRINUSE);
	close(fd);
	return -1;
}

TEST(stream_bind_conflicts, TCP_TOO | ANY_FABRIC)
{
	static const struct {
		const char *first, *second;
		int first_option, second_option;
		bool allowed;
	} cases[] = {
		{ "127.0.0.1", "127.0.0.1", 0, 0, false },
		{ "127.0.0.1", "127.0.0.2", 0, 0, true },
		{ "127.0.0.1", "0.0.0.0", 0, 0, false },
		{ "0.0.0.0", "127.0.0.1", 0, 0, false },
		{ "0.0.0.0", "::", 0, 0, false },
		{ "0.0.0.0", "::", 0, IPV6_V6ONLY, true },
		{ "::", "127.0.0.1", 0, 0, false },
		{ "::", "127.0.0.1", IPV6_V6ONLY, 0, true },
		{ "::", "::1", IPV6_V6ONLY, 0, false },
		{ "::1", "0.0.0.0", 0, 0, true },
		{ "::1", "::", 0, IPV6_V6ONLY, false },
		{ "::1", "::1", 0, 0, false },
		{ "::", "::", IPV6_V6ONLY, IPV6_V6ONLY, false },
		{ "::ffff:127.0.0.1", "127.0.0.1", 0, 0, false },
		{ "::ffff:127.0.0.1", "127.0.0.2", 0, 0, true },
		{ "::ffff:127.0.0.1", "0.0.0.0", 0, 0, false },
		{ "::ffff:127.0.0.1", "::", 0, 0, false },
		{ "::ffff:127.0.0.1", "::", 0, IPV6_V6ONLY, true },
		{ "0.0.0.0", "0.0.0.0", SO_REUSEADDR, SO_REUSEADDR, true },
		{ "0.0.0.0", "0.0.0.0", SO_REUSEADDR, 0, false },
		{ "0.0.0.0", "0.0.0.0", 0, SO_REUSEADDR, false },
		{ "0.0.0.0", "0.0.0.0", SO_REUSEPORT, SO_REUSEPORT, true },
		{ "0.0.0.0", "0.0.0.0", SO_REUSEPORT, SO_REUSEADDR, false },
	};

	for (int i = 0; i < COUNT(cases); i++) {
		int first = OK(bound(cases[i].first, 4000 + i, cases[i].first_option));
		int second = bound(cases[i].second, 4000 + i, cases[i].second_option);

		if ((second >= 0) != cases[i].allowed)
			FAIL("case %d: %s then %s", i, cases[i].first, cases[i].second);
		close(first);
		if (second < 0)
			OK(bound(cases[i].second, 4000 + i, 0));
	}
}

TEST(stream_bind_errors, TCP_TOO | ANY_FABRIC)
{
	struct address addr = address("127.0.0.1", 4100);
	int fd = new_socket("0.0.0.0", 0), fd6 = new_socket("::", 0);

	FAILS(bind(fd, &addr.any, addr.len - 1), EINVAL);
	FAILS(bind_to(fd, "::1", 4100), EAFNOSUPPORT);
	FAILS(bind_to(fd, ABSENT_IP, 4100), EADDRNOTAVAIL);
	FAILS(bind_to(fd6, "fe80::1", 4100), EINVAL);
	become(NOBODY);
	FAILS(bind_to(fd, "0.0.0.0", 80), EACCES);
	OK(bind_to(fd, "127.0.0.1", 4100));
	FAILS(bind_to(fd, "127.0.0.1", 4101), EINVAL);
	EQUAL(local_port(fd), 4100);
}

TEST(stream_bind_to_devices, TCP_TOO | ANY_FABRIC)
{
	const char *devices[] = { "eth0", "eth1", "eth0" };

	for (int i = 0; i < COUNT(devices); i++) {
		int fd = new_socket("0.0.0.0", 0);

		OK(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, devices[i], 4));
		EQUAL(bind_to(fd, "0.0.0.0", 4200), i < 2 ? 0 : -1);
	}
	EQUAL(bound("0.0.0.0", 4200, 0), -1);
}

TEST(stream_reuseaddr, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int port = 0, first = -1, fd;

	if (server) {
		int second;

		first = OK(bound(SERVER_IP, 0, SO_REUSEADDR));
		port = local_port(first);
		second = OK(bound(SERVER_IP, port, SO_REUSEADDR));
		OK(listen(first, 1));
		FAILS(listen(second, 1), EADDRINUSE);
		EQUAL(bound(SERVER_IP, port, SO_REUSEADDR), -1);
		close(second);
	}
	port += exchange(port);
	fd = server ? OK(accept(first, NULL, NULL)) : dial(SERVER_IP, port);

	/* A server restarts while one of its connections lives on. */
	if (server) {
		close(first);
		EQUAL(bound(SERVER_IP, port, 0), -1);
		OK(listen(OK(bound(SERVER_IP, port, SO_REUSEADDR)), 1));
	}
	round_trip(fd);
}

TEST(stream_reuseport, TCP_TOO | ANY_FABRIC)
{
	enum { LISTENERS = 3, CONNECTIONS = 60 };
	int listeners[LISTENERS], fds[CONNECTIONS], port = 0, total = 0;

	for (int i = 0; server && i < LISTENERS; i++) {
		listeners[i] = OK(bound(SERVER_IP, port, SO_REUSEPORT));
		port = local_port(listeners[i]);
		OK(listen(listeners[i], CONNECTIONS));
		set_nonblocking(listeners[i]);
	}
	port += exchange(port);
	for (int i = 0; client && i < CONNECTIONS; i++) {
		fds[i] = dial(SERVER_IP, port);
		send_pattern(fds[i], 0, 1);
	}
	for (int i = 0; client && i < CONNECTIONS; i++)
		EVENTUALLY(!ioctl_int(fds[i], SIOCOUTQ));
	meet();
	if (client)
		return;

	for (int i = 0; i < LISTENERS; i++) {
		int fd, share = 0;

		for (; (fd = accept(listeners[i], NULL, NULL)) >= 0; share++)
			recv_pattern(fd, 0, 1);
		BETWEEN(share, 1, CONNECTIONS);
		total += share;
	}
	EQUAL(total, CONNECTIONS);
	become(NOBODY);
	EQUAL(bound(SERVER_IP, port, SO_REUSEPORT), -1);
}

TEST(stream_ephemeral_ports, TCP_TOO | ANY_FABRIC)
{
	int fds[3], fd;

	enter_new_namespace();
	write_text("/proc/sys/net/ipv4/ip_local_port_range", "50000 50003");
	write_text("/proc/sys/net/ipv4/ip_local_reserved_ports", "50002");
	for (int i = 0; i < COUNT(fds); i++) {
		fds[i] = OK(bound("0.0.0.0", 0, 0));
		BETWEEN(local_port(fds[i]), 50000, 50003);
		CHECK(local_port(fds[i]) != 50002);
	}
	EQUAL(bound("0.0.0.0", 0, 0), -1);
	fd = new_socket("0.0.0.0", 0);
	FAILS(listen(fd, 1), EADDRINUSE);
	for (int i = 0; i < COUNT(fds); i++)
		close(fds[i]);

	/* Connections to different places share ports. */
	for (int port = 4300; port < 4302; port++) {
		listen_on("127.0.0.1", port, 10);
		for (int i = 0; i < COUNT(fds); i++)
			BETWEEN(local_port(dial("127.0.0.1", port)), 50000, 50003);
		FAILS(connect_to(fd, "127.0.0.1", port), EADDRNOTAVAIL);
	}
}

TEST(stream_same_addresses_twice, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int port, first, second;

	serve(SERVER_IP, 2, &port);
	if (server)
		return;
	first = OK(bound(CLIENT_IP, 0, SO_REUSEADDR));
	second = OK(bound(CLIENT_IP, local_port(first), SO_REUSEADDR));
	OK(connect_to(first, SERVER_IP, port));
	FAILS(connect_to(second, SERVER_IP, port), EADDRNOTAVAIL);
}

TEST(stream_most_specific_listener, TCP_TOO | ANY_FABRIC)
{
	const char *ips[] = { "::", "0.0.0.0", SERVER_IP };
	int listeners[COUNT(ips)] = {}, port = 0;

	for (int i = 0; server && i < COUNT(ips); i++) {
		listeners[i] = OK(bound(ips[i], port, SO_REUSEPORT));
		port = local_port(listeners[i]);
		OK(listen(listeners[i], 1));
	}
	port += exchange(port);
	for (int i = COUNT(ips) - 1; i >= 0; i--) {
		round_trip(server ? OK(accept(listeners[i], NULL, NULL)) : dial(SERVER_IP, port));
		if (server)
			close(listeners[i]);
		meet();
	}
}

TEST(stream_dual_stack, TCP_TOO | CORE)
{
	static const char * const cases[][3] = {
		{ SERVER_IP, "::ffff:" SERVER_IP, "::ffff:" CLIENT_IP },
		{ "::ffff:" SERVER_IP, "::ffff:" SERVER_IP, "::ffff:" CLIENT_IP },
		{ "fd01::1", "fd01::1", "fd01::2" },
	};
	int port, listener = serve("::", 1, &port), fd;

	for (int i = 0; i < COUNT(cases); i++) {
		fd = server ? OK(accept(listener, NULL, NULL)) : dial(cases[i][0], port);
		CHECK(!strcmp(server ? local_ip(fd) : peer_ip(fd), cases[i][server]));
		CHECK(client || !strcmp(peer_ip(fd), cases[i][2]));
		round_trip(fd);
	}

	port = 0;
	if (server) {
		listener = OK(bound("::", 0, IPV6_V6ONLY));
		OK(listen(listener, 1));
		port = local_port(listener);
	}
	port += exchange(port);
	if (client) {
		FAILS(connect_to(new_socket(SERVER_IP, 0), SERVER_IP, port), ECONNREFUSED);
		fd = OK(bound("::", 0, IPV6_V6ONLY));
		FAILS(connect_to(fd, "::ffff:" SERVER_IP, port), ENETUNREACH);
		OK(connect_to(fd, "fd01::1", port));
	}
}

TEST(stream_ports_apart_from_tcp, ANY_FABRIC | ANY_HOST)
{
	int tcp = OK(socket(AF_INET, SOCK_STREAM, 0));

	OK(bind_to(tcp, "127.0.0.1", 4400));
	OK(listen(tcp, 1));
	EQUAL(get_int(tcp, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
	FAILS(connect_to(new_socket("127.0.0.1", 0), "127.0.0.1", 4400), ECONNREFUSED);
	EQUAL(get_int(listen_on("127.0.0.1", 4400, 1), SOL_SOCKET, SO_PROTOCOL), IPPROTO_SLUICE);
}

TEST(stream_ports_apart_in_namespaces, TCP_TOO | LOCALHOST | ANY_FABRIC)
{
	int outer = listen_on("127.0.0.1", 4500, 1), inner;

	enter_new_namespace();
	FAILS(connect_to(new_socket("127.0.0.1", 0), "127.0.0.1", 4500), ECONNREFUSED);
	inner = listen_on("127.0.0.1", 4500, 1);
	send_pattern(dial("127.0.0.1", 4500), 0, 100);
	recv_pattern(OK(accept(inner, NULL, NULL)), 0, 100);
	EQUAL(events_now(outer), 0);
}
