// SPDX-License-Identifier: GPL-2.0-only
/* Sockets and processes: sharing, signals, privilege, and one that stops. */
#include <pthread.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "harness.h"

static char buffer[PATTERN_MAX];
static volatile sig_atomic_t alarms;

union descriptor_message {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

/* Sends @fd, or with -1 receives and returns one. */
static int pass_descriptor(int channel, int fd)
{
	union descriptor_message control = {
		.header = { CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS },
	};
	struct iovec byte = { buffer, 1 };
	struct msghdr message = { .msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	EQUAL(fd < 0 ? recvmsg(channel, &message, 0) : sendmsg(channel, &message, 0), 1);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

TEST(stream_fork_dup_and_pass, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int channel[2], fd, copy;
	pid_t stranger, child;

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
	stranger = OK(fork());
	if (!stranger) {
		round_trip(pass_descriptor(channel[1], -1));
		_exit(0);
	}

	fd = pair();
	child = OK(fork());
	if (!child) {
		round_trip(fd);
		_exit(0);
	}
	join_child(child);
	copy = OK(dup(fd));
	close(fd);
	round_trip(copy);
	pass_descriptor(channel[0], copy);
	join_child(stranger);
	round_trip(copy);

	/* Only the last close ends the stream. */
	if (client)
		close(copy);
	else
		recv_eof(copy);
}

static void count_alarm(int signal)
{
	(void)signal;
	alarms++;
}

static void start_alarms(long ms, int flags)
{
	struct sigaction action = { .sa_handler = count_alarm, .sa_flags = flags };
	struct itimerval timer = { { 0, ms * 1000 }, { 0, ms * 1000 } };

	OK(sigaction(SIGALRM, &action, NULL));
	OK(setitimer(ITIMER_REAL, &timer, NULL));
}

TEST(stream_signals_interrupt, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair(), listener = listen_on("0.0.0.0", 0, 1);

	start_alarms(100, 0);
	FAILS(recv(fd, buffer, 1, 0), EINTR);
	FAILS(accept(listener, NULL, NULL), EINTR);
	meet();

	start_alarms(50, SA_RESTART);
	if (client) {
		sleep_ms(500);
		send_pattern(fd, 0, 10);
	} else {
		alarms = 0;
		recv_pattern(fd, 0, 10);
		BETWEEN(alarms, 1, 1000);
	}
	start_alarms(0, 0);
}

TEST(stream_signals_lose_nothing, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	const long len = scaled(4, 32, 128) * MIB;
	long done = 0, part, cut_short = 0;
	int fd = pair();

	start_alarms(scaled(10, 3, 3), 0);
	while (done < len) {
		long want = len - done < PATTERN_MAX ? len - done : PATTERN_MAX;

		part = client ? send(fd, pattern(done), want, 0) :
				recv(fd, buffer, want, MSG_WAITALL);
		cut_short += part < want;
		if (part < 0) {
			FAILS(part, EINTR);
			continue;
		}
		CHECK(part > 0);
		if (server)
			verify(buffer, done, part);
		done += part;
	}
	start_alarms(0, 0);
	CHECK(cut_short + exchange(cut_short) > 0);
	OK(shutdown(fd, SHUT_WR));
	recv_eof(fd);
}

static void *write_own_byte(void *arg)
{
	const int *job = arg;
	char bytes[3000];

	memset(bytes, job[1], sizeof(bytes));
	for (int i = 0; i < 100; i++)
		EQUAL(send(job[0], bytes, sizeof(bytes), 0), sizeof(bytes));
	return NULL;
}

TEST(stream_threads_share_a_socket, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	enum { THREADS = 4 };
	long counts[256] = {}, part;
	pthread_t threads[THREADS];
	int fd = pair(), jobs[THREADS][2];

	for (int i = 0; client && i < THREADS; i++) {
		jobs[i][0] = fd;
		jobs[i][1] = i;
		EQUAL(pthread_create(&threads[i], NULL, write_own_byte, jobs[i]), 0);
	}
	for (int i = 0; client && i < THREADS; i++)
		EQUAL(pthread_join(threads[i], NULL), 0);
	if (client) {
		close(fd);
		return;
	}
	while ((part = OK(recv(fd, buffer, sizeof(buffer), 0)))) {
		count_verified(part);
		while (part--)
			counts[(unsigned char)buffer[part]]++;
	}
	for (int i = 0; i < COUNT(counts); i++)
		EQUAL(counts[i], i < THREADS ? 300000 : 0);
}

TEST(stream_unprivileged, TCP_TOO)
{
	struct rlimit none = {};

	OK(setrlimit(RLIMIT_MEMLOCK, &none));
	become(NOBODY);
	/* An address that no other test uses as a client, so that this user opens the link. */
	transfer_both_ways(pair_at("fd02::1"), MIB, 100 * KIB);
}

TEST(stream_frozen_reader_stops_nobody, TCP_TOO | BOTH_QUEUES)
{
	int frozen;
	long sent = 0;
	pid_t reader = 0;

	set_sysctl("links_per_peer", 1);
	frozen = pair();
	if (server) {
		reader = OK(fork());
		if (!reader) {
			raise(SIGSTOP);
			CHECK(recv_rest(frozen, 0) > 0);
			_exit(0);
		}
		OK(waitpid(reader, NULL, WUNTRACED));
	} else {
		sent = fill(frozen, 0);
	}
	meet();

	for (int i = 0; i < 3; i++)
		transfer_both_ways(pair(), 512 * KIB, 64 * KIB);

	if (server) {
		OK(kill(reader, SIGCONT));
		join_child(reader);
	} else {
		send_pattern(frozen, sent, MIB);
		close(frozen);
	}
}

static long cpu_ticks(long *idle)
{
	long user, nice, system, wait, irq, softirq;
	FILE *stat = fopen("/proc/stat", "r");

	CHECK(stat);
	EQUAL(fscanf(stat, "cpu %ld %ld %ld %ld %ld %ld %ld", &user, &nice, &system, idle, &wait,
		     &irq, &softirq), 7);
	fclose(stat);
	return user + nice + system + irq + softirq;
}

/* The whole guest is measured, so that the kernel's threads and timers count too. */
TEST(stream_idle_uses_no_cpu, TCP_TOO | DEBIAN_KERNEL)
{
	long busy, idle, idle_before;
	int fd = pair();

	for (int i = 0; i < 20; i++)
		round_trip(pair());
	set_timeout(fd, SO_RCVTIMEO, 4000);
	busy = -cpu_ticks(&idle_before);
	FAILS(recv(fd, buffer, 1, 0), EAGAIN);
	busy += cpu_ticks(&idle);
	note("%ld busy and %ld idle ticks", busy, idle - idle_before);
	BETWEEN(100 * busy / (busy + idle - idle_before), 0, 4);
}
