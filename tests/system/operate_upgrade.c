// SPDX-License-Identifier: GPL-2.0-only
/* Ending links and connections, and draining a host for an upgrade. */
#include <sys/mman.h>

#include "fallback.h"
#include "messages.h"

static void expect_error(int fd, int error)
{
	FAILS(recv(fd, &(char){ 0 }, 1, 0), error);
}

static void expect_failure(const char *command, const char *text)
{
	int status;
	const char *output = shell_output(&status, "%s", command);

	if (status != 1 || !strstr(output, text))
		FAIL("%s: status %d: %s", command, status, output);
}

TEST(operate_kill_ends_connections, ANY_FABRIC)
{
	int by_inode = pair(), by_filter = pair(), spared = pair();
	int listener = listen_on(OWN_IP, 0, 1);
	char command[128];

	if (client) {
		sprintf(command, "setpriv --reuid nobody sluice kill --socket %llu",
			socket_entry(spared).inode);
		expect_failure(command, "only root");
		sprintf(command, "sluice kill --socket %llu", socket_entry(listener).inode);
		expect_failure(command, "it has no connection");
		expect_failure("sluice kill --socket 1", "none with that number");
		RUN("sluice kill --socket %llu", socket_entry(by_inode).inode);
		EQUAL(count_lines(shell_output(NULL, "sluice ss -HanK sport = :%d or sport = :%d",
					       local_port(by_filter), local_port(listener)), "."), 1);
	}
	expect_error(by_inode, client ? ECONNABORTED : ECONNRESET);
	expect_error(by_filter, client ? ECONNABORTED : ECONNRESET);
	round_trip(spared);
}

TEST(operate_kill_ends_a_link, SLUICE_ONLY)
{
	int fd = pair(), spared = pair_at("10.2.0.1");

	round_trip(fd);
	meet();
	if (client) {
		expect_failure("sluice kill --link 999999999", "none with that number");
		RUN("sluice kill --link %llu", socket_entry(fd).link);
	}
	expect_error(fd, client ? ECONNABORTED : ECONNRESET);
	if (client)
		CHECK(STATUS_SHOWS("ended by an administrator"));
	round_trip(spared);
	round_trip(pair());
}

/* Both guests call it. Each gets its end of a connection from the client's fallback socket. */
static int reach(int listener, int port, int wanted)
{
	int fd = server ? OK(accept(listener, NULL, NULL)) : converted_socket(SERVER_IP, true);

	if (client)
		OK(connect_to(fd, SERVER_IP, port));
	talk_by(wanted, fd);
	return fd;
}

TEST(operate_drain_sends_new_connections_to_tcp, ANY_FABRIC)
{
	int listener = converted_socket(SERVER_IP, true), port, old;
	long drained = counter("fallback_draining");

	set_sysctl("fallback_ms", 20000);
	write_afterwards("/sys/module/sluice/parameters/drain", "N");
	OK(listen(listener, 4));
	port = exchange(local_port(listener));
	old = reach(listener, port, IPPROTO_SLUICE);
	for (int turn = 0; turn < 2; turn++) {
		bool drains = turn == server;

		if (drains)
			RUN("sluice drain > /dev/null");
		meet();
		reach(listener, port, IPPROTO_TCP);
		talk_by(IPPROTO_SLUICE, old);
		/* A socket that may not use TCP has no other way. */
		round_trip(pair());
		if (drains)
			RUN("sluice drain --undo");
		meet();
	}
	EQUAL(counter("fallback_draining"), drained + client);
	reach(listener, port, IPPROTO_SLUICE);
}

static bool holds(int sockets, int devices)
{
	return STATUS_SHOWS("^  %d  *sluice-test .* %d  *%d$", getpid(), sockets, devices);
}

TEST(operate_status_shows_what_holds_the_module, DEBIAN_KERNEL | LOCALHOST)
{
	struct sluice_ring_args args = { .sq_entries = 1 };
	int sockets[3], device, tcp = OK(socket(AF_INET, SOCK_STREAM, 0));
	void *ring;

	reload_afterwards();
	sockets[0] = converted_socket(SERVER_IP, true);
	sockets[1] = message_socket(SERVER_IP);
	if (!OK(fork())) {
		enter_new_namespace();
		close(sockets[0]);
		close(sockets[1]);
		new_socket(SERVER_IP, 0);
		RUN("nsenter -t %d -n sluice status --holders | grep -q '^  %d '", getppid(), getpid());
		_exit(0);
	}
	join_child(-1);
	sockets[2] = new_socket(SERVER_IP, 0);
	device = OK(open(SLUICE_DEVICE_PATH, O_RDWR));
	OK(ioctl(device, SLUICE_IOC_RING, &args));
	ring = mmap(NULL, args.map_size, PROT_READ, MAP_SHARED, device, 0);
	CHECK(ring != MAP_FAILED);
	close(device);
	for (int i = 0; i < COUNT(sockets); i++)
		OK(fcntl(sockets[i], F_SETFD, FD_CLOEXEC));

	CHECK(!STATUS_SHOWS("Holders"));
	RUN("sluice drain > /dev/null");
	FAILS(setsockopt(tcp, IPPROTO_TCP, TCP_ULP, SLUICE_ULP_TCP_NAME, 10), ESHUTDOWN);
	CHECK(holds(3, 1));
	for (int i = 0; i < COUNT(sockets); i++)
		close(sockets[i]);
	CHECK(holds(0, 1));
	FAILS(unload_module(), EAGAIN);
	OK(munmap(ring, args.map_size));
	CHECK(!STATUS_SHOWS("sluice-test"));
	reload_module("");
	CHECK(!STATUS_SHOWS("Draining"));
}
