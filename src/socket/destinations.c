// SPDX-License-Identifier: GPL-2.0-only
/* SLUICE_SO_DESTINATIONS: the addresses that a stream may reach through Sluice. */
#include "socket.h"

static_assert(SLUICE_MAX_DESTINATIONS == SLUICE_MAX_PREFIXES);

/* An empty list stands for the subnets of RDMA interfaces. */
struct sluice_destinations {
	unsigned int count;
	struct sluice_prefix prefixes[];
};

static struct sluice_destinations sluice_default_destinations;

void sluice_destinations_free(struct sluice_destinations *list)
{
	if (list != &sluice_default_destinations)
		kfree(list);
}

static int sluice_destination_read(struct sluice_prefix *prefix, sockptr_t value, size_t offset)
{
	struct sluice_destination given;
	struct in6_addr masked;

	if (copy_from_sockptr_offset(&given, value, offset, sizeof(given)))
		return -EFAULT;
	if (given.prefix_len > 128 || given.reserved)
		return -EINVAL;
	memcpy(&prefix->addr, &given.address, sizeof(prefix->addr));
	prefix->bits = given.prefix_len;
	/* Refuse bits past the prefix, and so an IPv4 length that was not given in mapped form. */
	ipv6_addr_prefix(&masked, &prefix->addr, prefix->bits);
	return ipv6_addr_equal(&masked, &prefix->addr) ? 0 : -EINVAL;
}

/* Returns a list for kfree(), or an ERR_PTR(). */
static struct sluice_destinations *sluice_destinations_read(sockptr_t value, unsigned int len)
{
	size_t size = sizeof(struct sluice_destination);
	unsigned int i, count = len / size;
	struct sluice_destinations *list;
	int err;

	if (len % size)
		return ERR_PTR(-EINVAL);
	if (count > SLUICE_MAX_DESTINATIONS)
		return ERR_PTR(-E2BIG);
	list = kzalloc(struct_size(list, prefixes, count), GFP_KERNEL_ACCOUNT);
	if (!list)
		return ERR_PTR(-ENOMEM);
	list->count = count;
	for (i = 0; i < count; i++) {
		err = sluice_destination_read(&list->prefixes[i], value, i * size);
		if (err) {
			kfree(list);
			return ERR_PTR(err);
		}
	}
	return list;
}

int sluice_destinations_set(struct sock *sk, sockptr_t value, unsigned int len)
{
	struct sluice_destinations *list = sluice_destinations_read(value, len);
	bool fresh;

	if (IS_ERR(list))
		return PTR_ERR(list);
	lock_sock(sk);
	fresh = sluice_sock_is_fresh(sk);
	if (fresh)
		list = xchg(&sluice_sk(sk)->destinations, list);
	release_sock(sk);
	sluice_destinations_free(list);
	return fresh ? 0 : -EINVAL;
}

/* Gives a socket the default destinations, unless it has a list already. Needs no lock. */
void sluice_destinations_require(struct sock *sk)
{
	cmpxchg(&sluice_sk(sk)->destinations, NULL, &sluice_default_destinations);
}

/* Whether @path leaves by an RDMA interface, and stays in one of that interface's subnets. */
static bool sluice_path_is_on_rdma_subnet(struct net *net, const struct sluice_path *path)
{
	struct net_device *dev;
	int ifindex;
	bool on;

	if (sluice_path_is_loopback(path))
		return false;
	sluice_listeners_flush(sluice_net(net));
	ifindex = sluice_listeners_try_lookup(sluice_net(net), path);
	if (ifindex < 0)
		return false;
	rcu_read_lock();
	dev = dev_get_by_index_rcu(net, ifindex);
	on = dev && sluice_interface_is_on_link(dev, &path->remote);
	rcu_read_unlock();
	return on;
}

/**
 * sluice_destinations_cover() - find out whether a connect would use Sluice
 * @sk: a socket that has destinations, and is not locked
 * @addr: the destination, as the program gave it
 * @len: the size of @addr
 * @path: gets the addresses of the connection
 *
 * Return: the errno of a bad address, or else whether @addr has a route and is among the socket's
 * destinations.
 */
int sluice_destinations_cover(struct sock *sk, const struct sockaddr_unsized *addr, int len,
			      struct sluice_path *path)
{
	const struct sluice_destinations *list;
	bool routed, by_default, listed = false;
	struct sluice_tuple ends;
	unsigned int i;
	int err;

	lock_sock(sk);
	err = sluice_sock_parse(sk, addr, len, &ends);
	routed = !err && !sluice_sock_route(sk, &ends);
	list = sluice_sk(sk)->destinations;
	by_default = !list->count;
	for (i = 0; i < list->count; i++)
		listed |= sluice_prefix_covers(&list->prefixes[i], &ends.path.remote);
	release_sock(sk);

	*path = ends.path;
	if (!routed)
		return err;
	/* Outside the socket lock: the subnet test waits for listeners, and siw's are sockets. */
	return by_default ? sluice_path_is_on_rdma_subnet(sock_net(sk), path) : listed;
}
