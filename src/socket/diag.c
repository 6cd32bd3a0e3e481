// SPDX-License-Identifier: GPL-2.0-only
/* Listing sockets and ending their connections, for an administrator. */
#include <linux/seq_file.h>

#include "port.h"

/* Sockets that a listing looks at before it drops the bucket's mutex. */
#define SLUICE_LIST_BATCH	128

static void sluice_sock_describe(struct sock *sk, struct sluice_socket_entry *entry)
{
	struct sluice_tuple ends;
	struct sluice_channel *ch;

	sluice_sock_get_ends(sk, &ends);
	memcpy(&entry->local, &ends.path.local, sizeof(entry->local));
	if (ends.remote_port)
		memcpy(&entry->remote, &ends.path.remote, sizeof(entry->remote));
	entry->local_port = ends.local_port;
	entry->remote_port = ends.remote_port;
	entry->family = sk->sk_family;
	entry->type = sk->sk_type;
	entry->state = sluice_sk_state(sk);
	entry->flags = sk->sk_ipv6only ? SLUICE_SOCKET_ENTRY_V6ONLY : 0;
	entry->uid = from_kuid_munged(current_user_ns(), sk->sk_uid);
	/* sk_socket is valid: a socket leaves the port table before it loses its inode. */
	entry->inode = SOCK_INODE(sk->sk_socket)->i_ino;

	rcu_read_lock();
	ch = rcu_dereference(sluice_sk(sk)->channel);
	if (ch) {
		struct sluice_channel_stats stats = sluice_channel_stats(ch);

		entry->bytes_sent = stats.sent;
		entry->bytes_received = stats.received;
		if (READ_ONCE(ch->state) != SLUICE_CHANNEL_ENDED)
			entry->link = sluice_link_id(ch->link);
		entry->receive_queue = sluice_channel_unread(ch);
		entry->send_queue = sluice_channel_undelivered(ch);
		entry->window = READ_ONCE(ch->window.size);
	} else if (entry->state == TCP_LISTEN) {
		entry->receive_queue = READ_ONCE(sk->sk_ack_backlog);
		entry->send_queue = READ_ONCE(sk->sk_max_ack_backlog);
	}
	rcu_read_unlock();
	if (!ch && entry->state != TCP_LISTEN && sluice_sk_is_msg(sk))
		sluice_message_ops->describe(sk, entry);
}

static void sluice_bucket_list(struct sluice_bucket *bucket, struct net *net,
			       struct sluice_listing *listing)
{
	struct sluice_socket_entry *entry;
	struct sluice_port_cursor cursor;
	unsigned int seen = 0;
	struct sock *sk;

	mutex_lock(&bucket->mutex);
	cursor.next = bucket->bound.first;
	hlist_add_head(&cursor.node, &bucket->cursors);
	while (cursor.next) {
		sk = &hlist_entry(cursor.next, struct sluice_sock, port_node)->inet.sk;
		cursor.next = cursor.next->next;
		entry = net_eq(sock_net(sk), net) ? sluice_listing_add(listing) : NULL;
		if (entry)
			sluice_sock_describe(sk, entry);
		if (++seen % SLUICE_LIST_BATCH)
			continue;
		mutex_unlock(&bucket->mutex);
		cond_resched();
		mutex_lock(&bucket->mutex);
	}
	hlist_del(&cursor.node);
	mutex_unlock(&bucket->mutex);
}

void sluice_ports_list(struct net *net, struct sluice_listing *listing)
{
	int i;

	for (i = 0; i < SLUICE_PORT_BUCKETS; i++) {
		if (!hlist_empty(&sluice_buckets[i].bound))
			sluice_bucket_list(&sluice_buckets[i], net, listing);
		cond_resched();
	}
}

static int sluice_sock_kill(struct sock *sk)
{
	struct sluice_channel *ch;

	rcu_read_lock();
	ch = rcu_dereference(sluice_sk(sk)->channel);
	if (ch && (sluice_sk_state(sk) == TCP_CLOSE || !refcount_inc_not_zero(&ch->ref)))
		ch = NULL;
	rcu_read_unlock();
	if (!ch)
		return -ENOTCONN;
	sluice_channel_fail(ch, -ECONNABORTED);
	sluice_channel_put(ch);
	return 0;
}

/* Resets the connection of the socket with @port and @inode. Returns zero, -ENOENT or -ENOTCONN. */
int sluice_port_kill(struct net *net, u16 port, u64 inode)
{
	struct sluice_bucket *bucket = sluice_bucket_lock(net, port);
	struct sluice_sock *ssk;
	int err = -ENOENT;

	hlist_for_each_entry(ssk, &bucket->bound, port_node) {
		struct sock *sk = &ssk->inet.sk;

		if (sk->sk_num == port && net_eq(sock_net(sk), net) &&
		    SOCK_INODE(sk->sk_socket)->i_ino == inode) {
			err = sluice_sock_kill(sk);
			break;
		}
	}
	mutex_unlock(&bucket->mutex);
	return err;
}

/* Marks each descriptor that holds the module, with or without a port, in /proc/PID/fdinfo. */
void sluice_sock_show_fdinfo(struct seq_file *seq, struct socket *sock)
{
	seq_printf(seq, "sluice:\t%s\n", sock->type == SOCK_STREAM ? "stream" : "message");
}
