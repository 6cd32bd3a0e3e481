// SPDX-License-Identifier: GPL-2.0-only
/* Users and sandboxes: whose port it is, who is at the other end, Landlock and seccomp. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "messages.h"
#include "rules.h"

#define ALICE	1001
#define BOB	1002

/* From linux/landlock.h, whose older releases lack them. */
#define LANDLOCK_BIND_TCP	1
#define LANDLOCK_CONNECT_TCP	2
#define LANDLOCK_RULE_PORT	2

#define AS_USER(uid, call)	({ setfsuid(uid); int _fd = (call); setfsuid(0); _fd; })

static void talk_to(int wanted, int listener, int fd, int port)
{
	meet();
	if (server)
		fd = OK(accept(listener, NULL, NULL));
	else
		OK(connect_to(fd, SERVER_IP, port));
	talk_by(wanted, fd);
}

TEST(safe_tcp_port_is_not_captured, ANY_FABRIC)
{
	int bobs = server ? AS_USER(BOB, listen_anywhere(RULE_PORT)) : -1, alices = -1;
	long before = counter("opens_left_to_tcp");

	set_sysctl("fallback_ms", 20000);
	talk_to(IPPROTO_SLUICE, bobs, fallback_socket(SERVER_IP, 0), RULE_PORT);
	/* Alice comes second, so no check at a bind could see it. */
	if (server)
		alices = AS_USER(ALICE, listen_by_tcp(RULE_PORT));
	talk_to(IPPROTO_TCP, alices, fallback_socket(SERVER_IP, 0), RULE_PORT);
	talk_to(IPPROTO_TCP, alices, converted_socket(SERVER_IP, true), RULE_PORT);
	if (client) {
		FAILS(connect_to(converted_socket(SERVER_IP, false), SERVER_IP, RULE_PORT), EACCES);
		FAILS(connect_to(converted_socket("::", false), "fd01::1", RULE_PORT), EACCES);
	}
	/* Nor can she take Bob's own clients from him. */
	talk_to(IPPROTO_SLUICE, bobs, new_socket(SERVER_IP, 0), RULE_PORT);
	EQUAL(counter("opens_left_to_tcp") - before, server ? 4 : 0);

	if (server) {
		close(alices);
		AS_USER(BOB, listen_by_tcp(RULE_PORT));
	}
	talk_to(IPPROTO_SLUICE, bobs, fallback_socket(SERVER_IP, 0), RULE_PORT);
}

static int get_peer_uid(int fd, struct sluice_peer_uid *args)
{
	return getsockopt(fd, SOL_SLUICE, SLUICE_SO_PEER_UID, args, &(socklen_t){ sizeof(*args) });
}

TEST(safe_peer_uid_is_vouched_for, ANY_FABRIC)
{
	const int other = server ? BOB : ALICE;
	struct sluice_peer_uid args = {};
	struct ucred credentials;
	struct address to;
	int fd;

	become(server ? ALICE : BOB);
	FAILS(get_peer_uid(new_socket(SERVER_IP, 0), &args), ENOTCONN);
	EQUAL(get_int(fd = pair(), SOL_SLUICE, SLUICE_SO_PEER_UID), other);
	OK(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials,
		      &(socklen_t){ sizeof(credentials) }));
	EQUAL(credentials.uid, (uid_t)-1);
	EQUAL(get_int(message_pair(), SOL_SLUICE, SLUICE_SO_PEER_UID), other);
	FAILS(getsockopt(fd, SOL_SLUICE, SLUICE_SO_PEER_UID, &args, &(socklen_t){ 3 }), EINVAL);
	FAILS(get_peer_uid(fd, &(struct sluice_peer_uid){ .reserved = 1 }), EINVAL);

	fd = endpoint(OWN_IP, 0);
	to = other_end(fd);
	message_round_trip(fd, &to);
	args.peer = PEER(fd, &to).id;
	OK(get_peer_uid(fd, &args));
	EQUAL(args.uid, other);
	args.peer++;
	FAILS(get_peer_uid(fd, &args), ENOENT);
}

/* An unadded sender waits, and loses nothing. */
TEST(safe_endpoint_takes_only_added_peers, ANY_FABRIC)
{
	int fd = endpoint(OWN_IP, 0);
	long before = counter("backlog_full");
	struct address to;

	set_int(fd, SOL_SLUICE, SLUICE_SO_ADDED_ONLY, server);
	to = other_end(fd);
	if (client) {
		SEND(fd, &to, 1, 100);
		return;
	}
	EVENTUALLY(counter("backlog_full") > before + 1);
	NO_MESSAGE(fd);
	add_peer(fd, &to);
	RECV(fd, 1, 100);
}

/* Only RULE_PORT may be connected to, and nothing may be bound. */
static void enter_landlock(void)
{
	const uint64_t handled[] = { 0, LANDLOCK_BIND_TCP | LANDLOCK_CONNECT_TCP };
	const uint64_t rule[] = { LANDLOCK_CONNECT_TCP, RULE_PORT };
	int ruleset = OK(syscall(SYS_landlock_create_ruleset, handled, sizeof(handled), 0));

	OK(syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PORT, rule, 0));
	OK(syscall(SYS_landlock_restrict_self, ruleset, 0));
}

static void check_landlocked(int listener, int fd)
{
	if (client) {
		FAILS(bind_to(fd, CLIENT_IP, RULE_PORT), EACCES);
		FAILS(connect_to(fd, SERVER_IP, RULE_PORT + 1), EACCES);
	}
	talk_to(IPPROTO_SLUICE, listener, fd, RULE_PORT);
	meet();
	if (client) {
		OK(connect(fd, &(struct sockaddr){ AF_UNSPEC, {} }, sizeof(struct sockaddr)));
		FAILS(connect_to(fd, SERVER_IP, RULE_PORT + 1), EACCES);
	}
}

TEST(safe_landlock_holds_converted_sockets, NEWER_KERNEL | ANY_FABRIC)
{
	int allowed = -1, forbidden = -1;

	set_sysctl("fallback_ms", 20000);
	if (server) {
		allowed = listen_anywhere(RULE_PORT);
		forbidden = listen_anywhere(RULE_PORT + 1);
	} else {
		enter_landlock();
	}
	check_landlocked(allowed, converted_socket(SERVER_IP, true));
	check_landlocked(allowed, converted_socket(SERVER_IP, false));
	check_landlocked(allowed, fallback_socket(SERVER_IP, 0));
	for (int strict = 0; client && strict < scaled(0, 2, 2); strict++)
		CHECK(strstr(shell_output(&(int){ 0 }, "sluice run %s bash -c ': <> /dev/tcp/%s/%d'",
					  strict ? "--strict" : "", SERVER_IP, RULE_PORT + 1),
			     "Permission denied"));
	meet();
	if (server)
		EQUAL(events_now(forbidden), 0);
}

static pthread_barrier_t turn;
static _Atomic int racing;

static void *keep_asking_for_tcp(void *unused)
{
	for (;;) {
		pthread_barrier_wait(&turn);
		setsockopt(racing, SOL_SLUICE, SLUICE_SO_TCP, &(int){ 1 }, sizeof(int));
		pthread_barrier_wait(&turn);
	}
	return unused;
}

/* Landlock passes a connect on a socket that is not TCP's yet, which must then not become one. */
TEST(safe_landlock_is_not_raced, NEWER_KERNEL | LOCALHOST | ANY_FABRIC)
{
	int listener = listen_by_tcp(RULE_PORT + 1);
	long refused = 0, denied = 0;
	pthread_t thread;

	enter_landlock();
	EQUAL(pthread_barrier_init(&turn, NULL, 2), 0);
	EQUAL(pthread_create(&thread, NULL, keep_asking_for_tcp, NULL), 0);
	for (long i = 0; i < scaled(100, 400, 20000); i++) {
		racing = new_socket("127.0.0.1", 0);
		pthread_barrier_wait(&turn);
		for (volatile long spin = random() % (1L << i % 20); spin; spin--)
			;
		CHECK(connect_to(racing, "127.0.0.1", RULE_PORT + 1));
		refused += errno == ECONNREFUSED;
		denied += errno == EACCES;
		pthread_barrier_wait(&turn);
		close(racing);
	}
	note("%ld connects came first, and %ld second", refused, denied);
	EQUAL(refused + denied, scaled(100, 400, 20000));
	EQUAL(events_now(listener), 0);
}

/* The filter allows everything, so the command still works by socket(). */
TEST(safe_device_gives_no_socket_under_seccomp, ANY_FABRIC)
{
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	struct sluice_socket_args args = { .family = AF_INET, .type = SOCK_STREAM };
	int device = OK(open(SLUICE_DEVICE_PATH, O_RDWR));

	OK(ioctl(device, SLUICE_IOC_SOCKET, &args));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 1, &allow }));
	FAILS(ioctl(device, SLUICE_IOC_SOCKET, &args), EPERM);
	round_trip(pair());
	RUN("sluice ping -c 1 %s > /dev/null", OTHER_IP);
}
