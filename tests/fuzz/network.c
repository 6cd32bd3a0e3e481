// SPDX-License-Identifier: GPL-2.0-only
/* What lies under the mock connections: the hosts' interfaces, their routes and listeners. */
#include "fuzz.h"

struct sluice_listener {
	int host, port;
	bool lost;
};

struct port ports[MAX_HOSTS][2];

static struct sluice_listener *listeners[MAX_HOSTS][2];

struct in6_addr port_address(int host, int port)
{
	struct in6_addr addr;

	ipv6_addr_set_v4mapped(htonl(0x0a000001 + (port << 16) + host), &addr);
	return addr;
}

/* Which of a host's interfaces has @addr, or -1. */
int port_number(int host, const struct in6_addr *addr)
{
	int port = address_port(addr);
	struct in6_addr expected = port_address(host, port);

	return port < 2 && ipv6_addr_equal(addr, &expected) ? port : -1;
}

bool network_has_route(int host, const struct sluice_path *path)
{
	int peer = address_host(&path->remote);
	int there = peer == host || peer >= MAX_HOSTS ? -1 : port_number(peer, &path->remote);

	return there >= 0 && (fabric.routed || there == port_number(host, &path->local));
}

/* Whether what @host sends on @path gets to the other. */
bool network_carries(int host, const struct sluice_path *path)
{
	const struct port *from, *to;

	if (!network_has_route(host, path))
		return false;
	from = &ports[host][port_number(host, &path->local)];
	to = &ports[address_host(&path->remote)][address_port(&path->remote)];
	return !from->removed && !to->removed && !(from->loses & LOSE_OUTGOING) &&
	       !(to->loses & LOSE_INCOMING);
}

bool network_listens(int host, const struct in6_addr *addr)
{
	const struct sluice_listener *listener = listeners[host][port_number(host, addr)];

	return listener && !listener->lost;
}

struct sluice_listener *sluice_listener_open(struct net *net, const struct in6_addr *addr,
					     int ifindex)
{
	int host = net - nets, port = port_number(host, addr);
	struct sluice_listener *listener;

	if (ports[host][port].removed)
		return ERR_PTR(-ENODEV);
	if (listeners[host][port])
		return ERR_PTR(-EADDRINUSE);
	listener = kmalloc(sizeof(*listener), GFP_KERNEL);
	if (!listener)
		return ERR_PTR(-ENOMEM);
	*listener = (struct sluice_listener) { host, port };
	return listeners[host][port] = listener;
}

void sluice_listener_close(struct sluice_listener *listener)
{
	fabric_flush(listener->host);
	listeners[listener->host][listener->port] = NULL;
	kfree(listener);
}

bool sluice_listener_has_keys(const struct sluice_listener *listener)
{
	return true;
}

struct sluice_rdma_port sluice_listener_port(const struct sluice_listener *listener)
{
	return (struct sluice_rdma_port) { listener };
}

struct ib_device *sluice_listener_get_device(const struct sluice_listener *listener)
{
	return NULL;
}

int sluice_dmabuf_attach_and_put(struct sluice_dmabuf *dmabuf, struct ib_device *ibdev)
{
	return -EOPNOTSUPP;
}

bool sluice_listener_is_lost(const struct sluice_listener *listener)
{
	return listener->lost;
}

void sluice_listener_describe(const struct sluice_listener *listener,
			      struct sluice_address_entry *entry)
{
}

/* Interfaces keep their addresses, and are in no VRF. */
bool sluice_net_has(struct net *net, int ifindex, const struct in6_addr *addr)
{
	return port_number(net - nets, addr) >= 0;
}

bool sluice_interface_has(struct net *net, int ifindex, const struct in6_addr *addr)
{
	return sluice_net_has(net, ifindex, addr);
}

int sluice_interface_vrf(struct net *net, int ifindex)
{
	return 0;
}

int sluice_sysctl_apply(void)
{
	return 0;
}

/* The list and its parser are left to KUnit. */
bool sluice_prefixes_allow(const struct sluice_prefixes *prefixes, const struct in6_addr *addr)
{
	int host = addr->s6_addr[15] == 2, port = port_number(host, addr);

	return port < 0 || !ports[host][port].forbidden;
}

int sluice_prefixes_init(struct sluice_prefixes *prefixes, struct net *net)
{
	return 0;
}

int sluice_prefixes_copy(struct sluice_prefixes *prefixes, struct sluice_prefixes *from)
{
	return 0;
}

void sluice_prefixes_exit(struct sluice_prefixes *prefixes)
{
}

/* Takes away an interface's RDMA device, or gives it back. */
void network_remove(int host, int port, bool removed)
{
	if (xchg(&ports[host][port].removed, removed) == removed)
		return;
	note("host %d port %d: the device %s", host, port, removed ? "GOES" : "returns");
	if (removed)
		fabric_break_port(&ports[host][port]);
	if (removed && listeners[host][port])
		listeners[host][port]->lost = true;
	sluice_fabric_ops->changed();
}

/* Whether every interface works, but for @except. */
bool network_is_whole(const struct port *except)
{
	for (int i = 0; i < 4; i++) {
		const struct port *port = &ports[i / 2][i % 2];

		if (port != except && (port->loses || port->removed))
			return false;
	}
	return true;
}

unsigned long network_round_trip(void)
{
	return max(ports[0][0].delay, ports[0][1].delay) +
	       max(ports[1][0].delay, ports[1][1].delay);
}

void network_heal(void)
{
	for (int i = 0; i < 4; i++) {
		network_remove(i / 2, i % 2, false);
		ports[i / 2][i % 2] = (struct port) {};
	}
}
