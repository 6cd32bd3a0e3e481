// SPDX-License-Identifier: GPL-2.0-only
/* A peer or a device that goes away, a stranger at the door, and memory that runs out. */
#include <endian.h>
#include <rdma/rdma_cma.h>

#include "harness.h"

static char buffer[64 * KIB];

/* Later tests get a link that has no retransmissions pending. */
static void forget_links_afterwards(void)
{
	undo("rmmod sluice && modprobe sluice $MODULE_ARGS");
}

TEST(stream_silent_peer_times_out, SLUICE_ONLY)
{
	int port, idle, busy, patient, fresh;
	long start;

	forget_links_afterwards();
	set_sysctl("links_per_peer", 1);
	idle = pair();
	busy = pair();
	patient = pair();
	serve(SERVER_IP, 1, &port);
	if (server)
		go_silent();
	meet();

	if (client) {
		set_sysctl("timeout_ms", 1500);
		set_int(busy, IPPROTO_TCP, TCP_USER_TIMEOUT, 700);
		set_int(patient, IPPROTO_TCP, TCP_USER_TIMEOUT, 60000);
		start = now_ms();
		fresh = new_socket(SERVER_IP, SOCK_NONBLOCK);
		FAILS(connect_to(fresh, SERVER_IP, port), EINPROGRESS);
		while (send(busy, buffer, sizeof(buffer), MSG_NOSIGNAL) == sizeof(buffer))
			;
		FAILS(send(busy, buffer, 1, MSG_NOSIGNAL), ETIMEDOUT);
		FAILS(recv(idle, buffer, 1, 0), ETIMEDOUT);
		BETWEEN(now_ms() - start, 1000, 1500 + 2000);
		await_events(fresh, POLLOUT);
		EQUAL(get_int(fresh, SOL_SOCKET, SO_ERROR), ETIMEDOUT);
	}
	meet();

	/* The socket that was willing to wait goes on, and the peer hears of the others. */
	if (server) {
		end_silence();
		FAILS(recv(idle, buffer, 1, 0), ECONNRESET);
	}
	round_trip(patient);
}

TEST(stream_peer_unloads, SLUICE_ONLY)
{
	int fd = pair();
	long sent = 0;

	/* The closed socket leaves a channel that still has data. */
	if (server) {
		sent = fill(fd, 0);
		close(fd);
		reload_module("");
	}
	sent += exchange(sent);
	if (client) {
		long done = 0, part;

		for (; (part = recv(fd, buffer, sizeof(buffer), 0)) > 0; done += part)
			verify(buffer, done, part);
		FAILS(part, ECONNRESET);
		BETWEEN(done, 1, sent - 1);
	}
	round_trip(pair());
}

/* Its counters start again from zero, so the harness cannot check them. */
TEST(stream_device_goes_and_returns, LOCALHOST)
{
	const char *driver = uses_siw() ? "siw" : "rxe";
	int port, listener = serve("0.0.0.0", 1, &port), fd = pair_at("10.2.0.1");

	set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 2000);
	fill(fd, 0);
	meet();
	if (server) {
		RUN("rdma link del %s1", driver);
		EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), ENETDOWN);
		RUN("rdma link add %s1 type %s netdev eth1", driver, driver);
		EVENTUALLY(!shell("sluice status | grep -q '%s1 .*eth1 *10.2.0.1 '", driver));
	} else {
		int error;

		await_events(fd, 0);
		error = get_int(fd, SOL_SOCKET, SO_ERROR);
		CHECK(error == ECONNRESET || error == ETIMEDOUT);
	}
	meet();
	round_trip(server ? OK(accept(listener, NULL, NULL)) : dial("10.2.0.1", port));
}

/* As Documentation/protocol.md has it, and on purpose not from the module's header. */
struct greeting {
	char magic[4];
	uint8_t version, min_version, kind, verdict;
	uint64_t instance, nonce;
	uint32_t features, serial, first_seq, max_packet;
	uint16_t credits;
	uint8_t slot, reserved[5];
};

/* Greets the server's listener as an ordinary program can, and returns the verdict. */
static int verdict_on(const struct greeting *greeting)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *where;
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct rdma_conn_param request = {
		.private_data = greeting,
		.private_data_len = sizeof(*greeting),
	};
	struct greeting reply;
	struct rdma_cm_id *id;

	OK(rdma_getaddrinfo(SERVER_IP, "1005", &hints, &where));
	OK(rdma_create_ep(&id, where, NULL, &queues));
	CHECK(rdma_connect(id, &request));
	EQUAL(id->event->event, RDMA_CM_EVENT_REJECTED);
	BETWEEN(id->event->param.conn.private_data_len, sizeof(reply), 255);
	memcpy(&reply, id->event->param.conn.private_data, sizeof(reply));
	rdma_destroy_ep(id);
	rdma_freeaddrinfo(where);

	CHECK(!memcmp(reply.magic, "SLCE", 4));
	EQUAL(reply.kind, 4);
	return reply.verdict;
}

TEST(stream_link_needs_confirmation, SLUICE_ONLY)
{
	enum { VERSION = 1, INVALID, CONFIRMED, UNKNOWN, UNCONFIRMED };
	struct greeting hello = {
		{ 'S', 'L', 'C', 'E' }, .version = 1, .min_version = 1, .kind = 1, .instance = 1,
		.nonce = 2, .max_packet = htole32(32768), .credits = htole16(32),
	};
	long unconfirmed = counter("links_unconfirmed"), failed = counter("links_failed");
	int fd;

	set_sysctl("links_per_peer", 1);
	fd = pair();
	if (client) {
		RUN("modprobe rdma_ucm");
		/* This host's kernel never sent it, and it names the slot that is in use. */
		EQUAL(verdict_on(&hello), UNCONFIRMED);
		hello.kind = 3;
		EQUAL(verdict_on(&hello), UNKNOWN);
		hello.kind = 77;
		EQUAL(verdict_on(&hello), INVALID);
		hello.version = 9;
		hello.min_version = 9;
		EQUAL(verdict_on(&hello), VERSION);
	}
	meet();
	if (server) {
		EQUAL(counter("links_unconfirmed"), unconfirmed + 1);
		RUN("dmesg | grep -q 'versions 9 to 9, and this host 1 to 1'");
	}
	round_trip(fd);
	EQUAL(counter("links_failed"), failed);
}

TEST(stream_no_memory_delays_data, DEBUG_KERNEL)
{
	long stalls = counter("receive_stalls");
	int fd = pair(), second = pair();

	/* Only the cgroup's caches fail, so the network below keeps working. */
	if (server) {
		undo("cd /sys/kernel/debug/failslab; echo 0 > probability; "
		     "echo 0 > /sys/kernel/slab/kmalloc-cg-256/failslab");
		RUN("cd /sys/kernel/debug/failslab; echo 0 > verbose; echo Y > cache-filter; "
		    "echo -1 > times; echo 1 > /sys/kernel/slab/kmalloc-cg-256/failslab; "
		    "echo 100 > probability");
	}
	meet();
	for (int i = 0; client && i < 100; i++) {
		send_pattern(fd, 100 * i, 100);
		send_pattern(second, 7 * i, 7);
	}
	if (server) {
		EVENTUALLY(counter("receive_stalls") > stalls + 10);
		EQUAL(ioctl_int(fd, FIONREAD), 0);
		write_text("/sys/kernel/debug/failslab/probability", "50");
		recv_pattern(fd, 0, 10000);
		recv_pattern(second, 0, 700);
	}
}
