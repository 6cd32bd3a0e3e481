// SPDX-License-Identifier: GPL-2.0-only
/* A connection that has fallen back is TCP in every respect. */
#include <linux/filter.h>
#include <linux/tls.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "fallback.h"

#define SIZE	(40 * KIB)

/* The client's socket has tried Sluice first, or with @at_once has not. */
static int fallen_pair(const char *ip, bool at_once)
{
	int port, listener = serve_by(IPPROTO_TCP, SERVER_IP, &port), fd;

	if (server)
		return OK(accept(listener, NULL, NULL));
	fd = converted_socket(ip, true);
	if (at_once)
		OK(set_destination(fd, "10.9.0.0", 16));
	/* OpenSSL does this to every socket. */
	FAILS(setsockopt(fd, IPPROTO_TCP, TCP_ULP, "tls", 3), ENOTCONN);
	OK(connect_to(fd, ip, port));
	return fd;
}

static void start_tls(int fd)
{
	struct tls12_crypto_info_aes_gcm_128 keys = {
		.info = { TLS_1_2_VERSION, TLS_CIPHER_AES_GCM_128 },
		.key = "a key for tests",
	};

	OK(setsockopt(fd, IPPROTO_TCP, TCP_ULP, "tls", 3));
	OK(setsockopt(fd, SOL_TLS, TLS_TX, &keys, sizeof(keys)));
	OK(setsockopt(fd, SOL_TLS, TLS_RX, &keys, sizeof(keys)));
}

static void receive_by_splice(int fd)
{
	static char data[SIZE];
	int ends[2];

	OK(pipe(ends));
	for (long got = 0; got < SIZE;) {
		long piece;

		CHECK(await_events(fd, POLLIN) & POLLIN);
		piece = OK(splice(fd, NULL, ends[1], NULL, SIZE - got, 0));
		CHECK(piece);
		EQUAL(read(ends[0], data + got, piece), piece);
		got += piece;
	}
	CHECK(!memcmp(data, pattern(0), SIZE));
}

TEST(fallback_connection_takes_kernel_tls, DEBIAN_KERNEL | LOCALHOST)
{
	int file = OK(memfd_create("data", 0));

	set_sysctl("fallback_ms", 20000);
	EQUAL(write(file, pattern(0), SIZE), SIZE);
	for (int at_once = 0; at_once < 2; at_once++) {
		int fd = fallen_pair(SERVER_IP, at_once);

		start_tls(fd);
		meet();
		talk_by(IPPROTO_TCP, fd);
		EQUAL(sendfile(fd, file, &(off_t){ 0 }, SIZE), SIZE);
		receive_by_splice(fd);
		meet();
		close(fd);
	}
	/* The close has still reached the module. */
	reload_module("");
}

static int form_ipv4(int fd)
{
	return setsockopt(fd, IPPROTO_IPV6, IPV6_ADDRFORM, &(int){ AF_INET }, sizeof(int)) ? errno : 0;
}

/* A child with IPv6's operations would use its listener's memory. */
static void expect_ipv4_children(int fd)
{
	OK(connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC }, sizeof(struct sockaddr)));
	OK(listen(fd, 1));
	dial_by(IPPROTO_TCP, "127.0.0.1", local_port(fd));
	CHECK(!strcmp(peer_ip(OK(accept(fd, NULL, NULL))), "127.0.0.1"));
}

TEST(fallback_connection_is_plain_tcp, LOCALHOST | ANY_FABRIC)
{
	char name[16];
	socklen_t len = sizeof(name);
	bool formed = false;
	int fd;

	set_sysctl("fallback_ms", 20000);
	fd = fallen_pair("::ffff:" SERVER_IP, false);
	OK(getsockopt(fd, IPPROTO_TCP, TCP_ULP, name, &len));
	EQUAL(len, 0);
	CHECK(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0) != MAP_FAILED);
	if (client) {
		FAILS(setsockopt(fd, IPPROTO_TCP, TCP_ULP, SLUICE_ULP_NAME, 6), EEXIST);
		FAILS(setsockopt(fd, IPPROTO_TCP, TCP_ULP, "smc", 3), ENOPROTOOPT);
		/* Newer kernels have dropped IPV6_ADDRFORM. */
		if (form_ipv4(OK(socket(AF_INET6, SOCK_STREAM, 0))) != ENOPROTOOPT) {
			EQUAL(form_ipv4(fd), 0);
			CHECK(!strcmp(peer_ip(fd), SERVER_IP));
			formed = true;
		}
	}
	talk_by(IPPROTO_TCP, fd);
	EQUAL(write(fd, pattern(0), SIZE), SIZE);
	receive_by_splice(fd);
	meet();
	if (formed)
		expect_ipv4_children(fd);
}

/* The connect returns at once, and the first send makes it. */
TEST(fallback_fast_open_connect_takes_tcp, LOCALHOST | ANY_FABRIC)
{
	int listener = converted_socket(SERVER_IP, true), fd = converted_socket(SERVER_IP, true);
	int port;

	OK(listen(listener, 1));
	port = exchange(local_port(listener));
	if (server) {
		fd = OK(accept(listener, NULL, NULL));
	} else {
		set_int(fd, IPPROTO_TCP, TCP_FASTOPEN_NO_COOKIE, 1);
		set_int(fd, IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 1);
		OK(connect_to(fd, SERVER_IP, port));
	}
	talk_by(IPPROTO_TCP, fd);
}

/* A listener that demands a TTL must not be reached around that, even if it asks late. */
TEST(fallback_listener_that_checks_the_ttl, LOCALHOST | ANY_FABRIC)
{
	int listener = converted_socket(SERVER_IP, true), fd = converted_socket(SERVER_IP, true);
	int port;

	set_sysctl("fallback_ms", 20000);
	OK(listen(listener, 1));
	set_int(listener, IPPROTO_IP, IP_MINTTL, 255);
	set_int(listener, IPPROTO_IP, IP_TTL, 255);
	port = exchange(local_port(listener));
	if (server) {
		fd = OK(accept(listener, NULL, NULL));
	} else {
		FAILS(connect_to(new_socket(SERVER_IP, 0), SERVER_IP, port), ECONNREFUSED);
		set_int(fd, IPPROTO_IP, IP_TTL, 255);
		OK(connect_to(fd, SERVER_IP, port));
	}
	talk_by(IPPROTO_TCP, fd);
}

/* The program sends every client to the second listener, and is attached to the first. */
TEST(fallback_reuseport_program_chooses_the_listener, LOCALHOST | ANY_FABRIC)
{
	struct sock_filter second = BPF_STMT(BPF_RET | BPF_K, 1);
	int listeners[2], port = 0;

	set_sysctl("fallback_ms", 20000);
	for (int i = 0; server && i < COUNT(listeners); i++) {
		listeners[i] = converted_socket(SERVER_IP, true);
		set_int(listeners[i], SOL_SOCKET, SO_REUSEPORT, 1);
		OK(bind_to(listeners[i], SERVER_IP, port));
		OK(listen(listeners[i], 8));
		port = local_port(listeners[i]);
	}
	if (server)
		OK(setsockopt(listeners[0], SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF,
			      &(struct sock_fprog){ 1, &second }, sizeof(struct sock_fprog)));
	port += exchange(port);
	for (int i = 0; i < 8; i++) {
		int fd = server ? OK(accept(listeners[1], NULL, NULL)) :
				  converted_socket(SERVER_IP, true);

		if (client)
			OK(connect_to(fd, SERVER_IP, port));
		talk_by(IPPROTO_TCP, fd);
	}
}
