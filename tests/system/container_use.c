// SPDX-License-Identifier: GPL-2.0-only
/* Containers use their own devices, ports and settings. */
#include "containers.h"

#define SETTINGS	"/proc/sys/net/sluice/"
#define SHARED_PORT	5310
#define PLACES		3
#define GUEST		2	/* the place that is no container */

TEST(container_carries_all_traffic, CONTAINER_TEST)
{
	struct container container = container_create(0, PLAIN_PARENT);
	long sent = counter("bytes_sent"), connects = counter("connects");

	container_enter(&container);
	container_check_traffic(&container);
	CHECK(counter("bytes_sent") && counter("bytes_read") && counter("bytes_written"));
	container_leave();
	EQUAL(counter("bytes_sent"), sent);
	EQUAL(counter("connects"), connects);
}

static void go_to(const struct container *containers, int place)
{
	if (place == GUEST)
		container_leave();
	else
		container_enter(&containers[place]);
}

static const char *server_of(int place)
{
	return place == 1 ? "10.2.0.1" : SERVER_IP;
}

static int sockets_listed(void)
{
	int count;

	free(list_state(SLUICE_LIST_SOCKETS, sizeof(struct sluice_socket_entry), &count));
	return count;
}

/* All three places have the same ports at once, and each must get only what is meant for it. */
static void check_ports(const struct container *containers)
{
	int listeners[PLACES], hubs[PLACES], streams[PLACES];

	for (int place = 0; place < PLACES; place++) {
		go_to(containers, place);
		EQUAL(sockets_listed(), 0);
		listeners[place] = listen_on("0.0.0.0", SHARED_PORT, 1);
		hubs[place] = endpoint("0.0.0.0", SHARED_PORT + 1);
		FAILS(bind_to(new_socket("0.0.0.0", 0), "0.0.0.0", SHARED_PORT), EADDRINUSE);
	}
	meet();
	for (int place = 0; client && place < PLACES; place++) {
		struct address hub = address(server_of(place), SHARED_PORT + 1);

		go_to(containers, place);
		streams[place] = dial(server_of(place), SHARED_PORT);
		send_pattern(streams[place], 1000 * place, 10 * KIB);
		SEND(hubs[place], &hub, 1 + place, KIB);
	}
	for (int place = 0; server && place < PLACES; place++) {
		streams[place] = OK(accept(listeners[place], NULL, NULL));
		recv_pattern(streams[place], 1000 * place, 10 * KIB);
		RECV(hubs[place], 1 + place, KIB);
	}
	meet();

	/* The guest still listens on the very address and port that container 0 gives up. */
	close(listeners[0]);
	meet();
	go_to(containers, 0);
	FAILS(connect_to(new_socket(OTHER_IP, 0), OTHER_IP, SHARED_PORT), ECONNREFUSED);
	meet();
	for (int place = 0; place < PLACES; place++) {
		CHECK(!place || !(events_now(listeners[place]) & POLLIN));
		NO_MESSAGE(hubs[place]);
	}
}

static void check_settings(const struct container *containers)
{
	long initial;

	go_to(containers, GUEST);
	initial = read_number(SETTINGS "rcvbuf");
	set_sysctl("rcvbuf", 3 * MIB);
	go_to(containers, 0);
	write_text(SETTINGS "rcvbuf", "1048576");
	write_text(SETTINGS "allowed_prefixes", "10.9.0.0/24\n");

	for (int place = 0; place < PLACES; place++) {
		go_to(containers, place);
		EQUAL(get_int(new_socket(SERVER_IP, 0), SOL_SOCKET, SO_RCVBUF),
		      place == GUEST ? 3 * MIB : place ? initial : MIB);
		EQUAL(count_lines(read_text(SETTINGS "allowed_prefixes"), "^10"), !place);
		/* There is no link on this path yet, which would have a grace. */
		if (!place && client)
			FAILS(connect_to(new_socket("fd01::1", 0), "fd01::1", SHARED_PORT), EPERM);
		else if (place)
			round_trip(pair_at(place == GUEST ? "fd01::1" : "fd02::1"));
	}
}

TEST(container_ports_and_settings_stay_apart, CONTAINER_TEST)
{
	struct container containers[] = {
		container_create(0, PLAIN_PARENT), container_create(1, PLAIN_PARENT),
	};

	check_ports(containers);
	check_settings(containers);
}
