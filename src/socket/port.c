// SPDX-License-Identifier: GPL-2.0-only
/*
 * The port table: a port space for each namespace and socket type, with TCP's rules.
 * A connectionless socket counts as a listener.
 *
 * Channels are told apart by number and not by address, so the table is needed
 * only to bind, to connect and to find a listener. Nothing waits in TIME_WAIT.
 */
#include <linux/jhash.h>
#include <net/addrconf.h>
#include <net/ip.h>
#include <net/netns/hash.h>

#include "port.h"

struct sluice_bucket *sluice_buckets;

static struct sluice_bucket *sluice_bucket_of(const struct net *net, u16 port)
{
	return &sluice_buckets[(port + net_hash_mix(net)) % SLUICE_PORT_BUCKETS];
}

struct sluice_bucket *sluice_bucket_lock(const struct net *net, u16 port)
{
	struct sluice_bucket *bucket = sluice_bucket_of(net, port);

	mutex_lock(&bucket->mutex);
	return bucket;
}

static bool sluice_port_is_held_by(const struct sock *sk, const struct net *net, int type, u16 port)
{
	return sk->sk_num == port && sk->sk_type == type && net_eq(sock_net(sk), net);
}

/* Whether @sk, which is bound to @bound, takes @addr: exactly, or by a wildcard. */
static bool sluice_port_covers(const struct sock *sk, const struct in6_addr *bound,
			       const struct in6_addr *addr)
{
	if (ipv6_addr_equal(bound, addr))
		return true;
	if (ipv6_addr_v4mapped(addr))
		return sluice_addr_is_any(bound) && !sk->sk_ipv6only;
	return ipv6_addr_any(bound);
}

static bool sluice_port_overlaps(const struct sock *sk, const struct sock *other)
{
	int other_device = READ_ONCE(other->sk_bound_dev_if);
	int device = READ_ONCE(sk->sk_bound_dev_if);
	struct sluice_tuple ours, theirs;

	if (device && other_device && device != other_device)
		return false;
	sluice_sock_get_ends(sk, &ours);
	sluice_sock_get_ends(other, &theirs);
	return sluice_port_covers(sk, &ours.path.local, &theirs.path.local) ||
	       sluice_port_covers(other, &theirs.path.local, &ours.path.local);
}

static bool sluice_port_may_share(const struct sock *sk, const struct sock *other)
{
	if (sk->sk_reuse && other->sk_reuse && hlist_unhashed(&sluice_sk(other)->listen_node))
		return true;
	return sk->sk_reuseport && other->sk_reuseport && uid_eq(sk->sk_uid, other->sk_uid);
}

/* Whether another socket keeps @sk from @port. With @alone, the reuse options are ignored. */
static bool sluice_port_conflicts(struct sluice_bucket *bucket, const struct sock *sk, u16 port,
				  bool alone)
{
	struct sluice_sock *ssk;

	hlist_for_each_entry(ssk, &bucket->bound, port_node) {
		const struct sock *other = &ssk->inet.sk;

		if (other != sk && sluice_port_is_held_by(other, sock_net(sk), sk->sk_type, port) &&
		    sluice_port_overlaps(sk, other) && (alone || !sluice_port_may_share(sk, other)))
			return true;
	}
	return false;
}

/* Whether another socket keeps @sk from connecting from @port to @ends. */
static bool sluice_port_is_taken(struct sluice_bucket *bucket, const struct sock *sk, u16 port,
				 const struct sluice_tuple *ends)
{
	struct sluice_tuple theirs;
	struct sluice_sock *ssk;

	hlist_for_each_entry(ssk, &bucket->bound, port_node) {
		const struct sock *other = &ssk->inet.sk;

		if (other == sk || !sluice_port_is_held_by(other, sock_net(sk), sk->sk_type, port))
			continue;
		if (!sk->sk_num && !ssk->shares_port)
			return true;
		sluice_sock_get_ends(other, &theirs);
		if (theirs.remote_port == ends->remote_port &&
		    sluice_path_equal(&theirs.path, &ends->path))
			return true;
	}
	return false;
}

static void sluice_port_add(struct sluice_bucket *bucket, struct sock *sk, u16 port)
{
	sk->sk_num = port;
	inet_sk(sk)->inet_sport = htons(port);
	hlist_add_head(&sluice_sk(sk)->port_node, &bucket->bound);
}

static void sluice_port_set_ends(struct sock *sk, const struct sluice_tuple *ends)
{
	sluice_sock_set_local(sk, &ends->path.local);
	sluice_sock_set_remote(sk, &ends->path.remote, ends->remote_port);
}

/* Takes @port for a connect to @ends, or for a bind if @ends is NULL. */
static bool sluice_port_try(struct sock *sk, u16 port, const struct sluice_tuple *ends,
			    bool ephemeral)
{
	struct sluice_bucket *bucket = sluice_bucket_lock(sock_net(sk), port);
	bool ok;

	ok = ends ? !sluice_port_is_taken(bucket, sk, port, ends) :
		    !sluice_port_conflicts(bucket, sk, port, ephemeral);
	if (ok && ends)
		sluice_port_set_ends(sk, ends);
	if (ok && !sk->sk_num) {
		sluice_sk(sk)->shares_port = ends;
		sluice_port_add(bucket, sk, port);
	}
	mutex_unlock(&bucket->mutex);
	return ok;
}

static bool sluice_port_try_ephemeral(struct sock *sk, const struct sluice_tuple *ends)
{
	struct net *net = sock_net(sk);
	u32 span, offset, i;
	int low, high;

	sluice_local_port_range(sluice_sk_front(sk), &low, &high);
	span = high - low + 1;
	offset = get_random_u32_below(span);
	for (i = 0; i < span; i++) {
		u16 port = low + (offset + i) % span;

		if (!inet_is_local_reserved_port(net, port) &&
		    sluice_port_try(sk, port, ends, true))
			return true;
		cond_resched();
	}
	return false;
}

/* The get_port callback. inet_bind() has set the socket's address. */
int sluice_port_bind(struct sock *sk, unsigned short port)
{
	bool ok = port ? sluice_port_try(sk, port, NULL, false) :
			 sluice_port_try_ephemeral(sk, NULL);

	return ok ? 0 : -EADDRINUSE;
}

/* Gives @sk the addresses of @ends, and an ephemeral port if unbound. @ends gets the local port. */
int sluice_port_connect(struct sock *sk, struct sluice_tuple *ends)
{
	bool ok = sk->sk_num ? sluice_port_try(sk, sk->sk_num, ends, false) :
			       sluice_port_try_ephemeral(sk, ends);

	ends->local_port = sk->sk_num;
	return ok ? 0 : -EADDRNOTAVAIL;
}

/* An accepted socket holds its listener's port. */
void sluice_port_inherit(struct sock *sk, const struct sluice_tuple *ends)
{
	struct sluice_bucket *bucket = sluice_bucket_lock(sock_net(sk), ends->local_port);

	sluice_port_set_ends(sk, ends);
	sluice_port_add(bucket, sk, ends->local_port);
	mutex_unlock(&bucket->mutex);
}

int sluice_port_listen(struct sock *sk)
{
	struct sluice_bucket *bucket;
	int err;

	if (!hlist_unhashed_lockless(&sluice_sk(sk)->listen_node))
		return 0;
	err = sk->sk_num ? 0 : sluice_port_bind(sk, 0);
	if (err)
		return err;
	/* sk_hash seeds the choice among SO_REUSEPORT listeners. */
	sk->sk_hash = get_random_u32();
	/* SO_REUSEADDR lets several sockets bind, but only one listen. */
	bucket = sluice_bucket_lock(sock_net(sk), sk->sk_num);
	if (sluice_port_conflicts(bucket, sk, sk->sk_num, false)) {
		err = -EADDRINUSE;
	} else {
		spin_lock_bh(&bucket->lock);
		hlist_add_head(&sluice_sk(sk)->listen_node, &bucket->listening);
		spin_unlock_bh(&bucket->lock);
	}
	mutex_unlock(&bucket->mutex);
	return err;
}

void sluice_port_unlisten(struct sock *sk)
{
	struct sluice_bucket *bucket = sluice_bucket_lock(sock_net(sk), sk->sk_num);

	spin_lock_bh(&bucket->lock);
	hlist_del_init(&sluice_sk(sk)->listen_node);
	spin_unlock_bh(&bucket->lock);
	mutex_unlock(&bucket->mutex);
}

void sluice_port_release(struct sock *sk)
{
	struct sluice_bucket *bucket = sluice_bucket_lock(sock_net(sk), sk->sk_num);
	struct hlist_node *node = &sluice_sk(sk)->port_node;
	struct sluice_port_cursor *cursor;

	hlist_for_each_entry(cursor, &bucket->cursors, node) {
		if (cursor->next == node)
			cursor->next = node->next;
	}
	hlist_del_init(node);
	sk->sk_num = 0;
	mutex_unlock(&bucket->mutex);
}

/* Releases the ephemeral port of an ended connection, as TCP does, so that bind() works again. */
void sluice_port_expire(struct sock *sk)
{
	lock_sock(sk);
	if (sk->sk_type == SOCK_STREAM && sluice_sk_state(sk) == TCP_CLOSE && sk->sk_dport &&
	    !(sk->sk_userlocks & SOCK_BINDPORT_LOCK))
		sluice_port_release(sk);
	release_sock(sk);
}

/* Gives up the remote address, and any local address or port that bind() did not ask for. */
void sluice_port_disconnect(struct sock *sk)
{
	static const struct in6_addr any;
	struct sluice_bucket *bucket;

	if (!(sk->sk_userlocks & SOCK_BINDPORT_LOCK))
		sluice_port_release(sk);

	bucket = sluice_bucket_lock(sock_net(sk), sk->sk_num);
	sluice_sock_set_remote(sk, &any, 0);
	if (!(sk->sk_userlocks & SOCK_BINDADDR_LOCK))
		sluice_sock_set_local(sk, &any);
	mutex_unlock(&bucket->mutex);
}

/* How closely a listener matches a connection, or zero for no match. */
static unsigned int sluice_listener_score(const struct sock *sk, const struct in6_addr *addr,
					  int ifindex, int vrf)
{
	int device = READ_ONCE(sluice_sk_front(sk)->sk_bound_dev_if) ?:
		     READ_ONCE(sk->sk_bound_dev_if);
	struct sluice_tuple bound;
	bool exact;

	sluice_sock_get_ends(sk, &bound);
	if (!sluice_port_covers(sk, &bound.path.local, addr) ||
	    !inet_sk_bound_dev_eq(sock_net(sk), device, ifindex, vrf))
		return 0;
	exact = ipv6_addr_equal(&bound.path.local, addr);
	return 8 | exact << 2 | !!device << 1 | (sk->sk_family == AF_INET);
}

/*
 * Returns the listener for a peer's OPEN with a reference, or NULL. Listeners that match equally
 * well share connections by a hash of the peer's address and port.
 */
struct sock *sluice_port_find_listener(struct net *net, int type,
				       const struct sluice_tuple *ends, int ifindex, int vrf)
{
	struct sluice_bucket *bucket = sluice_bucket_of(net, ends->local_port);
	u32 peer = ipv6_addr_hash(&ends->path.remote);
	struct sock *best = NULL;
	struct sluice_sock *ssk;
	u64 best_rank = 0, rank;

	spin_lock_bh(&bucket->lock);
	hlist_for_each_entry(ssk, &bucket->listening, listen_node) {
		struct sock *sk = &ssk->inet.sk;

		if (!sluice_port_is_held_by(sk, net, type, ends->local_port))
			continue;
		rank = sluice_listener_score(sk, &ends->path.local, ifindex, vrf);
		if (rank)
			rank = rank << 32 | jhash_2words(peer, ends->remote_port, sk->sk_hash);
		if (rank > best_rank) {
			best_rank = rank;
			best = sk;
		}
	}
	if (best)
		sock_hold(best);
	spin_unlock_bh(&bucket->lock);
	return best;
}

int sluice_ports_init(void)
{
	int i;

	sluice_buckets = kvcalloc(SLUICE_PORT_BUCKETS, sizeof(*sluice_buckets), GFP_KERNEL);
	if (!sluice_buckets)
		return -ENOMEM;
	for (i = 0; i < SLUICE_PORT_BUCKETS; i++) {
		mutex_init(&sluice_buckets[i].mutex);
		spin_lock_init(&sluice_buckets[i].lock);
	}
	return 0;
}

void sluice_ports_exit(void)
{
	kvfree(sluice_buckets);
}
