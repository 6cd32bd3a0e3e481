// SPDX-License-Identifier: GPL-2.0-only
/* sluice ss: Sluice's sockets, as the kernel's inet_diag would dump TCP's. */
#include <netinet/in.h>

#include <err.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "ss.h"

/* Netlink aligns to four bytes, and struct tcp_info to eight. */
struct record {
	struct nlmsghdr header;
	struct inet_diag_msg socket;
	struct nlattr info_header;
	unsigned char info[sizeof(struct tcp_info)];
	struct nlattr v6only_header;
	unsigned char v6only[NLA_ALIGNTO];
};

static void set_address(__be32 to[4], const struct sluice_ip *ip, int family)
{
	size_t len = family == AF_INET ? sizeof(struct in_addr) : sizeof(ip->bytes);

	memcpy(to, ip->bytes + sizeof(ip->bytes) - len, len);
}

static void write_record(FILE *to, const struct sluice_socket_entry *entry, uint32_t rtt_us)
{
	struct tcp_info info = {
		.tcpi_state = entry->state,
		.tcpi_rtt = rtt_us,
		.tcpi_rcv_space = entry->window,
		.tcpi_bytes_sent = entry->bytes_sent,
		.tcpi_bytes_received = entry->bytes_received,
	};
	struct record record = {
		.header = { .nlmsg_len = sizeof(record), .nlmsg_type = SOCK_DIAG_BY_FAMILY },
		.socket = {
			.idiag_family = entry->family,
			.idiag_state = entry->state,
			.id.idiag_sport = htons(entry->local_port),
			.id.idiag_dport = htons(entry->remote_port),
			.idiag_rqueue = entry->receive_queue,
			.idiag_wqueue = entry->send_queue,
			.idiag_uid = entry->uid,
			.idiag_inode = entry->inode,
		},
		.info_header = { .nla_len = NLA_HDRLEN + sizeof(info), .nla_type = INET_DIAG_INFO },
		.v6only_header = { .nla_len = NLA_HDRLEN + 1 },
		.v6only = { !!(entry->flags & SLUICE_SOCKET_ENTRY_V6ONLY) },
	};

	/* The kernel tells only of sockets without a peer, and ss skips an attribute of type zero. */
	if (entry->family == AF_INET6 && !entry->remote_port)
		record.v6only_header.nla_type = INET_DIAG_SKV6ONLY;
	set_address(record.socket.id.idiag_src, &entry->local, entry->family);
	set_address(record.socket.id.idiag_dst, &entry->remote, entry->family);
	memcpy(record.info, &info, sizeof(info));
	fwrite(&record, sizeof(record), 1, to);
}

void ss_dump(int device, const struct sluice_socket_entry *sockets, size_t count)
{
	const struct nlmsghdr end = { .nlmsg_len = sizeof(end), .nlmsg_type = NLMSG_DONE };
	FILE *to = fdopen(memfd_create("sluice-ss", 0), "w");
	struct sluice_link_entry *links;
	size_t nr_links;
	char path[32];

	if (!to)
		err(EXIT_FAILURE, "cannot list the sockets");
	links = device_list_links(device, &nr_links);
	for (size_t i = 0; i < count; i++) {
		const struct sluice_link_entry *link = find_link(links, nr_links, sockets[i].link);

		write_record(to, &sockets[i], link ? link->rtt_us : 0);
	}
	free(links);
	fwrite(&end, sizeof(end), 1, to);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fileno(to));
	if (fflush(to) || ferror(to) || setenv("TCPDIAG_FILE", path, true))
		err(EXIT_FAILURE, "cannot list the sockets");
	/* The file stays open for ss. */
	/* cppcheck-suppress resourceLeak */
}
