// SPDX-License-Identifier: GPL-2.0-only
/* sluice doctor: the path to a peer, from its name to its kernel's answer. */
#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"

#define ROCE_PORT	4791

struct path {
	char remote[ADDRESS_TEXT_SIZE];
	char local[ADDRESS_TEXT_SIZE];
	char interface[LINE_SIZE];
};

/* Connecting a datagram socket asks the routes, and sends nothing. */
static void find_route(struct path *path, const struct addrinfo *addr)
{
	int fd = socket(addr->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in6 local = {};
	socklen_t len = sizeof(local);
	char text[ADDRESS_TEXT_SIZE];
	struct ifaddrs *all, *entry;

	*path = (struct path){ .local = "ADDRESS", .interface = "INTERFACE" };
	format_address(path->remote, addr->ai_addr);
	if (fd < 0)
		return;
	if (!connect(fd, addr->ai_addr, addr->ai_addrlen) &&
	    !getsockname(fd, (struct sockaddr *)&local, &len) && !getifaddrs(&all)) {
		/* The port has the same place in both families. */
		local.sin6_port = 0;
		format_address(path->local, &local);
		for (entry = all; entry; entry = entry->ifa_next) {
			if (entry->ifa_addr && entry->ifa_addr->sa_family == local.sin6_family &&
			    !strcmp(format_address(text, entry->ifa_addr), path->local))
				snprintf(path->interface, LINE_SIZE, "%s", entry->ifa_name);
		}
		freeifaddrs(all);
	}
	close(fd);
}

static void mend_prefixes(struct doctor *doctor, const char *address, const char *where)
{
	mend(doctor, "sudo sysctl net.sluice.allowed_prefixes="
	     "\"$(sysctl -n net.sluice.allowed_prefixes) %s\"%s", address, where);
}

static void explain(struct doctor *doctor, const struct path *path, int error)
{
	if (error == ENODEV) {
		report(doctor, VERDICT_PROBLEM, "the route to %s leaves by %s, which has no RDMA "
		       "device. Use that host's address on the RDMA network, or on both hosts:",
		       path->remote, path->interface);
		mend_with_rxe(doctor, path->interface);
		return;
	}
	if (!strcmp(path->interface, doctor->failed_interface)) {
		report(doctor, VERDICT_PROBLEM, "%s cannot be reached, since the device on %s has "
		       "failed", path->remote, path->interface);
		mend(doctor, "sluice doctor %s   # once that device is mended", path->remote);
		return;
	}
	report(doctor, VERDICT_PROBLEM, "%s: %s", path->remote, explain_errno(error));
	switch (error) {
	case ENETUNREACH:
		mend(doctor, "sudo ip route add %s dev INTERFACE", path->remote);
		break;
	case EHOSTUNREACH:
		mend(doctor, "sudo ip address add %s/LENGTH dev INTERFACE   # there, if "
		     "'ip address' lacks it", path->remote);
		break;
	case EPROTONOSUPPORT:
		mend(doctor, "sudo modprobe sluice port=%u   # there", doctor->info.service_port);
		break;
	case EPERM:
		mend_prefixes(doctor, path->remote, "");
		break;
	case EACCES:
		mend_prefixes(doctor, path->local, "   # there");
		break;
	case EUSERS:
		mend(doctor, "sudo sysctl net.sluice.remote_links=COUNT   # there");
		break;
	case EPROTO:
		mend(doctor, "sudo dmesg | grep sluice   # names the versions; upgrade the older");
		break;
	case ETIMEDOUT:
		mend(doctor, "sluice doctor %s   # there", path->local);
		mend(doctor, "sudo iptables -I INPUT -p udp --dport %d -j ACCEPT   # on both, if "
		     "rxe is behind a firewall", ROCE_PORT);
		break;
	default:
		mend(doctor, "sluice status   # says why the link has failed");
	}
}

/* Programs try a name's addresses in turn, so one that answers is enough. */
void check_path(struct doctor *doctor, const char *host, int port, int family, int timeout_ms)
{
	struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_STREAM }, *found;
	struct probe probe = { .timeout_ms = timeout_ms, .stop = -1 };
	uint64_t verdicts = count_local_verdicts(doctor);
	const struct addrinfo *best = NULL;
	int error, verdict = 0;
	struct path path;
	double ms = 0;

	doctor->check = "path";
	error = getaddrinfo(host, NULL, &hints, &found);
	if (error) {
		report(doctor, VERDICT_PROBLEM, "%s: %s", host, gai_strerror(error));
		mend(doctor, "echo 'ADDRESS NAME' | sudo tee -a /etc/hosts   # or give the address");
		return;
	}
	for (probe.addr = found; probe.addr && doctor->device >= 0; probe.addr = probe.addr->ai_next) {
		/* The first may have to open the link. */
		error = probe_run(&probe, &ms) ?: probe_run(&probe, &ms);
		/* A failure that came from the network says more than one from this host. */
		if (!best || !error || verdict == ENODEV || verdict == ENETUNREACH) {
			best = probe.addr;
			verdict = error;
		}
		if (!error)
			break;
	}

	find_route(&path, best ?: found);
	if (!best) {
		report(doctor, VERDICT_WARNING, "%s was not tried, for the problems above", host);
		mend(doctor, "sluice doctor %s   # once they are mended", path.remote);
	} else if (verdict) {
		if (!report_local_rule(doctor, path.remote, verdicts))
			explain(doctor, &path, verdict);
	} else {
		report(doctor, VERDICT_OK, "%s answers in %.3f ms, from %s on %s", path.remote, ms,
		       path.local, path.interface);
		if (port)
			check_port_rules(doctor, probe, port);
	}
	freeaddrinfo(found);
}
