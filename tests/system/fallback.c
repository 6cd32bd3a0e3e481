// SPDX-License-Identifier: GPL-2.0-only
/* See fallback.h. */
#include "fallback.h"

int fallback_socket(const char *ip, int type_flags)
{
	int fd = new_socket(ip, type_flags);

	set_int(fd, SOL_SLUICE, SLUICE_SO_TCP, 1);
	return fd;
}

int converted_socket(const char *ip, bool keeps_tcp)
{
	int fd = OK(socket(address(ip, 0).any.sa_family, SOCK_STREAM, 0));

	OK(setsockopt(fd, IPPROTO_TCP, TCP_ULP, SLUICE_ULP_NAME, strlen(SLUICE_ULP_NAME)));
	if (keeps_tcp)
		set_int(fd, SOL_SLUICE, SLUICE_SO_TCP, 1);
	return fd;
}

int set_destination(int fd, const char *ip, int bits)
{
	struct sluice_destination to = { .address.bytes = { [10] = 0xff, 0xff },
					 .prefix_len = bits };
	struct address given = address(ip, 0);

	if (given.any.sa_family == AF_INET) {
		memcpy(to.address.bytes + 12, &given.v4.sin_addr, 4);
		to.prefix_len += 96;
	} else {
		memcpy(to.address.bytes, &given.v6.sin6_addr, 16);
	}
	return setsockopt(fd, SOL_SLUICE, SLUICE_SO_DESTINATIONS, &to, sizeof(to));
}

int serve_by(int wanted, const char *ip, int *port)
{
	int fd;

	protocol = wanted;
	fd = serve(ip, 8, port);
	protocol = IPPROTO_SLUICE;
	return fd;
}

int dial_by(int wanted, const char *ip, int port)
{
	int fd;

	protocol = wanted;
	fd = dial(ip, port);
	protocol = IPPROTO_SLUICE;
	return fd;
}

void talk_by(int wanted, int fd)
{
	char data[5000];

	EQUAL(send(fd, pattern(server), sizeof(data), MSG_NOSIGNAL), sizeof(data));
	if (wanted == IPPROTO_SLUICE) {
		recv_pattern(fd, client, sizeof(data));
	} else {
		/* The RDMA device does not account for these. */
		EQUAL(recv(fd, data, sizeof(data), MSG_WAITALL), sizeof(data));
		CHECK(!memcmp(data, pattern(client), sizeof(data)));
	}
	EQUAL(get_int(fd, SOL_SOCKET, SO_PROTOCOL), wanted);
}
