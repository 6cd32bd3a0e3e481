// SPDX-License-Identifier: GPL-2.0-only
/* A device, a namespace or the module goes away while it is in use. */
#include <net/if.h>
#include <sched.h>

#include "outages.h"
#include "timing.h"

#define SHARED_PORT	5300

static long promptly_ms(void)
{
	return allow_stall(on_debug_kernel() ? 10000 : 2000);
}

static void read_grant(struct ring *ring, const struct end *end, struct sluice_token token)
{
	struct sluice_span to = ring_space(ring, PAGE);

	GIVES(ring, ring_read(ring, end, to, token, 0, 0), PAGE);
	span_verify(ring, to, 7, 0);
}

/* Stops with a grant in use and sends unfinished, and finds them whole when it goes on. */
static _Noreturn void hold_everything(void)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_token token = ring_share(ring, &end, ring_payload(ring, 7, PAGE),
					       SLUICE_GRANT_READ);
	uint64_t sent;

	narrow(end.fd);
	read_grant(ring, &end, token);
	meet();
	sent = ring_jam(ring, &end);
	ring_submit(ring);
	raise(SIGSTOP);

	read_grant(ring, &end, token);
	ring_unjam(ring, &end);
	for (int i = 0; i < JAM_MESSAGES; i++)
		GIVES(ring, sent + i, JAM_SIZE);
	meet();
	_exit(0);
}

static pid_t start_stopped_holder(void)
{
	pid_t child = OK(fork());
	int status;

	if (!child)
		hold_everything();
	OK(waitpid(child, &status, WUNTRACED));
	CHECK(WIFSTOPPED(status));
	return child;
}

/* On a new link, which only the device's own listener can give. */
static void check_listener(int listener, int port)
{
	set_sysctl("link_idle_ms", 100);
	EVENTUALLY(!links_up());
	meet();
	round_trip(server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port));
	CHECK(links_run_on(0));
}

static void go_and_return(bool failover)
{
	int port, listener = serve(failover ? "0.0.0.0" : SERVER_IP, 1, &port);
	unsigned int seed = test_seed();
	pid_t holder;

	reload_afterwards();
	set_sysctl("failover", failover);
	holder = start_stopped_holder();
	background_start(seed);
	for (int i = 0; i < scaled(1, 1, 5); i++) {
		bool loses = i % 2 != server;

		sleep_ms(rand_r(&seed) % 200);
		if (loses) {
			long took;

			/* Or on the debug kernel the time is only that of waiting for a CPU. */
			background_hold(on_debug_kernel());
			took = device_remove();
			background_hold(false);
			note("the removal took %ld ms", took);
			BETWEEN(took, 0, promptly_ms());
		}
		meet();
		if (failover) {
			background_await();
			EVENTUALLY(links_run_on(1));
		}
		meet();
		if (loses)
			device_add();
		meet();
		background_await();
		note("paused for %ld ms at most", background_pause());
		/* The next removal must find them there. */
		if (!failover || scaled(false, false, true))
			await_primary_paths();
		meet();
	}
	background_stop();
	OK(kill(holder, SIGCONT));
	join_child(holder);
	check_listener(listener, port);
}

/* spdk/spdk#2786 */
TEST(fault_device_goes_and_returns_with_failover, LOCALHOST)
{
	go_and_return(true);
}

TEST(fault_device_goes_and_returns_without_failover, LOCALHOST)
{
	go_and_return(false);
}

/* Both guests call it. Their links keep trying to resume, since the server has no device. */
static void strand_links(void)
{
	long attempts = counter("resume_attempts");

	set_sysctl("failover", 0);
	meet();
	if (server)
		device_remove();
	meet();
	if (client)
		EVENTUALLY(counter("resume_attempts") > attempts);
	meet();
}

/* What the closed ring and socket leave behind needs the link, and holds pages. */
TEST(fault_device_module_unloads_while_resuming, LOCALHOST)
{
	long pinned = pinned_pages(), start;
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);

	read_grant(ring, &end, ring_share(ring, &end, ring_payload(ring, 7, PAGE), ALL_RIGHTS));
	reload_afterwards();
	strand_links();
	ring_jam(ring, &end);
	ring_submit(ring);
	ring_close(ring);
	close(end.fd);
	CHECK(channels_on_links() && pinned_pages() > pinned);

	start = now_ms();
	reload_module(NULL);
	note("unloading took %ld ms", now_ms() - start);
	BETWEEN(now_ms() - start, 0, promptly_ms());
	/* Writing that note pins a page for a moment. A pin of the module's would stay for good. */
	EVENTUALLY(pinned_pages() <= pinned);
	EQUAL(queue_pairs(), 0);
	EQUAL(count_lines(shell_output(NULL, "rdma resource show cm_id"), "sluice"), 0);
}

/* Its packets leave and get lost, so on siw TCP would try for two minutes. */
static void start_dead_dial(void)
{
	int fd = new_socket(ABSENT_IP, SOCK_NONBLOCK), pairs = queue_pairs();

	FAILS(connect_to(fd, ABSENT_IP, UNUSED_PORT), EINPROGRESS);
	EVENTUALLY(queue_pairs() > pairs);
	close(fd);
}

TEST(fault_device_and_module_go_during_a_dial, LOCALHOST)
{
	long start;

	reload_module("");
	if (server)
		return;
	lose_packets_to(ABSENT_IP);
	start_dead_dial();
	start = now_ms();
	reload_module("");
	BETWEEN(now_ms() - start, 0, promptly_ms());
	start_dead_dial();
	BETWEEN(device_remove(), 0, promptly_ms());
}

/* No host answers ARP for these addresses, so each dial resolves again and again. */
static void start_unresolved_dials(int *fds, int count)
{
	char ip[INET_ADDRSTRLEN];

	for (int i = 0; i < count; i++) {
		snprintf(ip, sizeof(ip), "10.1.0.%d", 80 + i);
		fds[i] = new_socket(ip, SOCK_NONBLOCK);
		FAILS(connect_to(fds[i], ip, UNUSED_PORT), EINPROGRESS);
		sleep_ms(5);
	}
}

static int resolving_ids(void)
{
	return count_lines(shell_output(NULL, "rdma resource show cm_id"), "ADDR_.*sluice");
}

TEST(fault_device_and_module_go_while_resolving, LOCALHOST)
{
	int fds[16];

	if (server)
		return;
	start_unresolved_dials(fds, COUNT(fds));
	CHECK(resolving_ids());
	for (int i = 0; i < COUNT(fds); i++)
		close(fds[i]);
	reload_module("");
	EQUAL(resolving_ids(), 0);

	start_unresolved_dials(fds, COUNT(fds));
	BETWEEN(device_remove(), 0, promptly_ms());
	for (int i = 0; i < COUNT(fds); i++)
		CHECK(await_events(fds[i], POLLOUT) & POLLERR);
}

static int count_of(enum sluice_list_kind kind)
{
	int count;

	free(list_state(kind, sizeof(struct sluice_link_entry), &count));
	return count;
}

/* Mellanox/k8s-rdma-sriov-dev-plugin#22 */
static void check_apart(void)
{
	struct address own = address("127.0.0.1", SHARED_PORT);
	int fd;

	EQUAL(count_of(SLUICE_LIST_LINKS), 0);
	EQUAL(count_of(SLUICE_LIST_SOCKETS), 0);
	EQUAL(counter("resume_attempts") + counter("connects"), 0);
	/* It starts with the host's settings. */
	EQUAL(read_number("/proc/sys/net/sluice/failover"), 0);
	fd = endpoint("0.0.0.0", SHARED_PORT);
	SEND(fd, &own, 1, 100);
	RECV(fd, 1, 100);
	close(fd);
}

/* rxe carries nothing here, but it is enough for listeners, and for a link that keeps dialing. */
static void leave_a_link_dialing(void)
{
	struct address absent = address("10.3.0.99", UNUSED_PORT);
	struct ring *ring = ring_new();
	struct end end;

	RUN("ip -batch - << END\nlink add inside type veth peer name witness netns 1\n"
	    "link add stub up type dummy\naddress add 10.3.0.1/24 dev stub\nEND");
	RUN("rdma link add stub type rxe netdev stub");
	write_text("/proc/sys/net/sluice/timeout_ms", "1000");
	end = ring_attach(ring, endpoint("0.0.0.0", 0), 0);
	EVENTUALLY(count_of(SLUICE_LIST_ADDRESSES));
	end.peer = add_peer(end.fd, &absent).id;
	ring_send(ring, &end, 1, JAM_SIZE, 0);
	ring_submit(ring);
	EVENTUALLY(channels_on_links());
	ring_close(ring);
	close(end.fd);
}

TEST(fault_device_namespace_goes_while_resuming, LOCALHOST | ANY_FABRIC)
{
	int home = OK(open("/proc/self/ns/net", O_RDONLY)), fd = pair();
	int outer = endpoint("0.0.0.0", SHARED_PORT);
	long pinned = pinned_pages(), timeout = read_number("/proc/sys/net/sluice/timeout_ms");

	reload_afterwards();
	strand_links();
	send_pattern(fd, 0, 10 * KIB);
	if (client) {
		enter_new_namespace();
		check_apart();
		leave_a_link_dialing();
		OK(setns(home, CLONE_NEWNET));
		EVENTUALLY(!if_nametoindex("witness") &&
			   access("/sys/class/infiniband/stub", F_OK));
		EVENTUALLY(pinned_pages() <= pinned);
		EQUAL(read_number("/proc/sys/net/sluice/timeout_ms"), timeout);
		NO_MESSAGE(outer);
	}
	meet();
	if (server)
		device_add();
	recv_pattern(fd, 0, 10 * KIB);
}
