// SPDX-License-Identifier: GPL-2.0-only
/* Links: how they open, share, keep alive and close, and which adapter they take. */
#include <net/if.h>
#include <sched.h>
#include <sys/stat.h>

#include "outages.h"

static char buffer[64 * KIB];

static void start_cold(const char *module_args)
{
	reload_module(module_args);
	set_sysctl("links_per_peer", 1);
	meet();
}

/* The entry of the link that a socket is on. */
static struct sluice_link_entry link_of(int fd)
{
	struct sluice_link_entry *links, found = {};
	struct sluice_socket_entry *sockets;
	struct stat file;
	uint64_t id = 0;
	int count;

	OK(fstat(fd, &file));
	sockets = list_state(SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	for (int i = 0; i < count; i++)
		id = sockets[i].inode == file.st_ino ? sockets[i].link : id;
	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++)
		found = links[i].id == id ? links[i] : found;
	free(sockets);
	free(links);
	CHECK(found.id);
	return found;
}

static int adapter_of(int fd)
{
	struct sluice_link_entry link = link_of(fd);

	CHECK(!strncmp(link.device, uses_siw() ? "siw" : "rxe", 3));
	return atoi(link.device + 3);
}

static bool queue_is_shared(void)
{
	const char *args = getenv("MODULE_ARGS");

	return !uses_siw() && !(args && strstr(args, "use_srq=0"));
}

TEST(stream_link_takes_the_right_queue, BOTH_QUEUES)
{
	bool shared = queue_is_shared();

	round_trip(pair());
	EQUAL(count_lines(shell_output(NULL, "rdma resource show srq"), "sluice") > 0, shared);
	CHECK(STATUS_SHOWS(" %s ", shared ? "shared" : "plain"));
}

TEST(stream_link_adapter_choice, SLUICE_ONLY)
{
	int port, listener = serve("0.0.0.0", 4, &port), fd;

	EQUAL(adapter_of(pair_at("10.1.0.1")), 0);
	EQUAL(adapter_of(pair_at("10.2.0.1")), 1);
	if (server) {
		for (int i = 0; i < 2; i++)
			round_trip(OK(accept(listener, NULL, NULL)));
		return;
	}

	/* Now the route leads to the interface that has no RDMA. */
	undo("ip route del 10.2.0.1 dev eth2");
	RUN("ip route add 10.2.0.1 dev eth2");
	FAILS(connect_to(new_socket("0.0.0.0", 0), "10.2.0.1", port), ENODEV);
	/* TCP would leave by that interface from any address. */
	OK(bind_to(fd = new_socket("0.0.0.0", 0), "10.2.0.2", 0));
	FAILS(connect_to(fd, "10.2.0.1", port), ENETUNREACH);
	for (int by_address = 0; by_address < 2; by_address++) {
		fd = new_socket("0.0.0.0", 0);
		OK(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "eth1", 4));
		if (by_address)
			OK(bind_to(fd, "10.2.0.2", 0));
		OK(connect_to(fd, "10.2.0.1", port));
		EQUAL(adapter_of(fd), 1);
		round_trip(fd);
	}

	fd = new_socket("0.0.0.0", 0);
	OK(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "eth1", 4));
	OK(bind_to(fd, CLIENT_IP, 0));
	FAILS(connect_to(fd, "10.2.0.1", port), ENETUNREACH);
}

TEST(stream_link_to_own_adapter, LOCALHOST)
{
	const char *own = server ? SERVER_IP : CLIENT_IP;
	int listener = listen_on(own, 0, 1), fd = dial(own, local_port(listener));

	EQUAL(adapter_of(fd), 0);
	send_pattern(fd, 0, 200 * KIB);
	recv_pattern(OK(accept(listener, NULL, NULL)), 0, 200 * KIB);
}

TEST(stream_link_both_dial_at_once, SLUICE_ONLY)
{
	const char *other = server ? CLIENT_IP : SERVER_IP;
	int listener, port;

	start_cold("");
	set_sysctl("link_idle_ms", 100);
	listener = listen_on("0.0.0.0", 0, 1);
	port = exchange(local_port(listener));
	/* The delay makes sure that the requests cross. */
	path_prepare(0);
	path_shape(0, "delay 20ms");

	for (long i = 0; i < scaled(2, 3, 20); i++) {
		int out, in;

		meet();
		out = dial(other, port);
		in = OK(accept(listener, NULL, NULL));
		send_pattern(out, i, 1000);
		recv_pattern(in, i, 1000);
		EQUAL(link_of(in).id, link_of(out).id);
		EQUAL(links_established(), 1);
		EVENTUALLY(queue_pairs() <= 1);
		meet();
		close(in);
		close(out);
		EVENTUALLY(!links_up());
	}
	CHECK(counter("dial_collisions") + exchange(counter("dial_collisions")) > 0);
	EQUAL(counter("links_failed"), 0);
}

TEST(stream_link_closes_when_idle, SLUICE_ONLY)
{
	int fd;

	start_cold("");
	set_sysctl("link_idle_ms", 100);
	/* An idle link then probes once a second. */
	set_sysctl("timeout_ms", 8000);
	EQUAL(queue_pairs(), 0);
	fd = pair();
	sleep_ms(2500);
	round_trip(fd);
	CHECK(counter("keepalives") + exchange(counter("keepalives")) > 0);
	EQUAL(counter("links_up"), 1);
	meet();
	close(fd);
	EVENTUALLY(!links_up() && !queue_pairs());
	EQUAL(counter("links_failed"), 0);
	meet();
	round_trip(pair());
}

/* The OPEN is on its way while the other end closes the link for being idle. */
TEST(stream_link_closes_under_a_connect, BOTH_QUEUES)
{
	int port, listener, fd;

	start_cold("");
	listener = serve(SERVER_IP, 1, &port);
	fd = pair();
	round_trip(fd);
	/* A link whose peer is silent stays for this long. */
	if (server)
		set_sysctl("timeout_ms", 6000);
	close(fd);
	if (client) {
		EVENTUALLY(count_lines(shell_output(NULL, "sluice status --json"),
				       "\"channels\": 0") == 1);
		sleep_ms(100);
		go_silent();
		fd = new_socket(SERVER_IP, SOCK_NONBLOCK);
		FAILS(connect_to(fd, SERVER_IP, port), EINPROGRESS);
	}
	meet();
	if (server) {
		set_sysctl("link_idle_ms", 100);
		EVENTUALLY(counter("links_idled") == 1);
	}
	meet();
	if (client) {
		end_silence();
		EQUAL(await_events(fd, POLLOUT), POLLOUT);
		OK(fcntl(fd, F_SETFL, 0));
	}
	round_trip(server ? OK(accept(listener, NULL, NULL)) : fd);
	EQUAL(counter("links_up"), 2);
}

TEST(stream_link_limit, ANY_FABRIC)
{
	int port, listener, fd;

	start_cold("");
	listener = serve("0.0.0.0", 1, &port);
	round_trip(pair());
	if (server)
		set_sysctl("max_links", 1);
	meet();
	if (client) {
		fd = new_socket(SERVER_IP, 0);
		OK(connect_to(fd, "10.2.0.1", port));
	} else {
		EVENTUALLY(counter("links_refused") >= 2);
		EQUAL(links_established(), 1);
		set_sysctl("max_links", 2);
		fd = OK(accept(listener, NULL, NULL));
	}
	round_trip(fd);
}

TEST(stream_link_packs_small_writes, ANY_HOST)
{
	const long writes = scaled(5000, 50000, 500000);
	int fd = pair();
	long sends;

	/* An idle link holds nothing back, and a reply carries the acknowledgment. */
	round_trip(fd);
	sends = link_of(fd).sends;
	for (int i = 0; i < 100; i++)
		round_trip(fd);
	BETWEEN(link_of(fd).sends - sends, 100, scaled(190, 130, 130));
	meet();

	if (server) {
		recv_pattern(fd, 0, 64 * writes);
		return;
	}
	sends = link_of(fd).sends;
	for (long i = 0; i < writes; i++)
		send_pattern(fd, 64 * i, 64);
	EVENTUALLY(!ioctl_int(fd, SIOCOUTQ));
	sends = link_of(fd).sends - sends;
	note("%ld writes in %ld sends", writes, sends);
	BETWEEN(sends, 1, writes * 3 / 4);
}

/* The data goes round a shared queue three times, and the device counts what it receives. */
TEST(stream_link_takes_a_receive_for_each_packet, BOTH_QUEUES)
{
	const long buffers = 80, size = 3 * buffers * 32 * KIB;
	long receives, packets;
	int fd;

	start_cold("srq_size=80");
	receives = uses_siw() ? 0 : rxe_counter("rxe0", "rdma_recvs");
	meet();
	fd = pair();
	if (server) {
		recv_pattern(fd, 0, size);
		packets = link_of(fd).receives;
		CHECK(packets >= 3 * buffers);
		CHECK(uses_siw() || rxe_counter("rxe0", "rdma_recvs") - receives >= packets);
		EQUAL(counter("bad_oversized"), 0);
	} else {
		send_pattern(fd, 0, size);
	}
	meet();
}

TEST(stream_link_takes_fair_turns, SLUICE_ONLY)
{
	enum { STREAMS = 4 };
	const long each = scaled(2, 8, 32) * MIB;
	struct pollfd fds[STREAMS];
	long done[STREAMS] = {}, most = 0;

	set_sysctl("links_per_peer", 1);
	for (int i = 0; i < STREAMS; i++)
		fds[i] = (struct pollfd){ .fd = pair(), .events = server ? POLLIN : POLLOUT };
	EQUAL(link_of(fds[0].fd).id, link_of(fds[STREAMS - 1].fd).id);

	/* The client keeps every stream full until the server closes them. */
	while (most < each) {
		OK(poll(fds, STREAMS, -1));
		for (int i = 0; i < STREAMS; i++) {
			long part = server ? recv(fds[i].fd, buffer, sizeof(buffer), MSG_DONTWAIT) :
				    send(fds[i].fd, pattern(done[i]), 256 * KIB,
					 MSG_DONTWAIT | MSG_NOSIGNAL);

			if (part < 0 && errno == EAGAIN)
				continue;
			if (part < 0 && client)
				return;
			if (server)
				verify(buffer, done[i], OK(part));
			done[i] += part;
			most = server && done[i] > most ? done[i] : most;
		}
	}
	for (int i = 0; i < STREAMS; i++) {
		BETWEEN(done[i], each / 2, most);
		close(fds[i].fd);
	}
}

/* Four links of 32 credits each share four buffers, with both directions full. */
TEST(stream_link_tiny_pool, ANY_FABRIC)
{
	enum { STREAMS = 4 };
	pid_t children[STREAMS];
	int fds[STREAMS];

	start_cold("srq_size=4");
	set_sysctl("links_per_peer", STREAMS);
	for (int i = 0; i < STREAMS; i++)
		fds[i] = pair();
	EQUAL(links_established(), STREAMS);
	for (int i = 0; i < STREAMS; i++) {
		children[i] = OK(fork());
		if (!children[i]) {
			transfer_both_ways(fds[i], scaled(1, 4, 32) * MIB, 256 * KIB);
			_exit(0);
		}
	}
	for (int i = 0; i < STREAMS; i++)
		join_child(children[i]);
	EQUAL(counter("links_failed"), 0);
}

TEST(stream_link_follows_addresses, SLUICE_ONLY)
{
	static const char * const added[] = { "10.1.0.77", "fd01::77" };

	if (server) {
		write_afterwards("/proc/sys/net/ipv6/conf/eth0/accept_dad", "0");
		write_text("/proc/sys/net/ipv6/conf/eth0/accept_dad", "1");
	}
	for (int i = 0; i < COUNT(added); i++) {
		const char *prefix = i ? "64" : "24";
		int fd;

		if (server) {
			RUN("ip address add %s/%s dev eth0", added[i], prefix);
			EVENTUALLY(STATUS_SHOWS("eth0 *%s ", added[i]));
		}
		fd = pair_at(added[i]);
		round_trip(fd);
		close(fd);
		meet();
		if (server) {
			RUN("ip address del %s/%s dev eth0", added[i], prefix);
			EVENTUALLY(!STATUS_SHOWS("eth0 *%s ", added[i]));
		}
	}
}

/* Listeners and links hold their namespace, and must let go with the last socket. */
TEST(stream_link_frees_its_namespace, LOCALHOST | ANY_FABRIC)
{
	int home = OK(open("/proc/self/ns/net", O_RDONLY)), listener, fd, accepted;

	enter_new_namespace();
	RUN("ip link add inside type veth peer name witness netns 1");
	listener = listen_on("127.0.0.1", 0, 1);
	fd = dial("127.0.0.1", local_port(listener));
	accepted = OK(accept(listener, NULL, NULL));
	OK(setns(home, CLONE_NEWNET));

	send_pattern(fd, 0, 100 * KIB);
	close(fd);
	close(listener);
	EQUAL(recv_rest(accepted, 0), 100 * KIB);
	CHECK(if_nametoindex("witness"));
	close(accepted);
	EVENTUALLY(!if_nametoindex("witness"));
}
