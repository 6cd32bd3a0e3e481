// SPDX-License-Identifier: GPL-2.0-only
/* sluice ss: Sluice's sockets, as the kernel's inet_diag would dump TCP's. */
#include <netinet/in.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ss.h"

/* Netlink aligns to four bytes, and struct tcp_info to eight. */
struct record {
	struct nlmsghdr header;
	struct inet_diag_msg socket;
	struct nlattr info_header;
	unsigned char info[sizeof(struct tcp_info)];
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
	};

	set_address(record.socket.id.idiag_src, &entry->local, entry->family);
	set_address(record.socket.id.idiag_dst, &entry->remote, entry->family);
	memcpy(record.info, &info, sizeof(info));
	fwrite(&record, sizeof(record), 1, to);
}

void ss_dump(FILE *to, const struct ss_selection *selection)
{
	const struct nlmsghdr end = { .nlmsg_len = sizeof(end), .nlmsg_type = NLMSG_DONE };
	struct sluice_socket_entry *sockets;
	struct sluice_link_entry *links;
	size_t nr_sockets, nr_links;
	int device = device_open();

	sockets = device_list(device, SLUICE_LIST_SOCKETS, sizeof(*sockets), &nr_sockets);
	links = device_list_links(device, &nr_links);
	close(device);
	for (const struct sluice_socket_entry *entry = sockets; entry < sockets + nr_sockets; entry++) {
		const struct sluice_link_entry *link = find_link(links, nr_links, entry->link);

		if (selection->states & 1U << entry->state && selection->families & 1U << entry->family)
			write_record(to, entry, link ? link->rtt_us : 0);
	}
	fwrite(&end, sizeof(end), 1, to);
	free(sockets);
	free(links);
}
