// SPDX-License-Identifier: GPL-2.0-only
/* The ioctls of a message socket. */
#include <asm/ioctls.h>
#include <linux/compat.h>

#include "internal.h"

static int sluice_ioctl_connected(struct sluice_mailbox *box, unsigned int key,
				  struct sluice_peer *peer)
{
	if (key != SLUICE_IOC_KEY(SLUICE_IOC_GET_PEER))
		return -EISCONN;
	if (peer->id)
		return -ENOENT;
	sluice_connection_describe(box, peer);
	return 0;
}

static int sluice_ioctl_endpoint(struct sluice_mailbox *box, unsigned int key,
				 struct sluice_peer *peer)
{
	bool add = key == SLUICE_IOC_KEY(SLUICE_IOC_ADD_PEER);
	struct sluice_contact *contact;
	int err;

	err = add ? sluice_endpoint_start(box->sk) : 0;
	if (err)
		return err;
	contact = peer->id ? sluice_contact_by_id(box, peer->id) :
			     sluice_contact_by_address(box, (void *)&peer->address,
						       sizeof(peer->address), add);
	err = PTR_ERR_OR_ZERO(contact);
	if (!err && add)
		err = sluice_peer_add(box, contact);
	if (err)
		return err;

	box->used |= add;
	if (key == SLUICE_IOC_KEY(SLUICE_IOC_REMOVE_PEER))
		sluice_peer_remove(box, contact);
	sluice_contact_describe(box, contact, peer);
	if (contact->removed)
		sluice_contact_tidy(box, contact);
	else if (!peer->room && contact->out && !sluice_contact_loss(contact))
		sluice_peer_want_room(box, contact);
	return 0;
}

static int sluice_ioctl_peer(struct sock *sk, unsigned int cmd, void __user *arg)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_peer peer;
	int err;

	err = sluice_copy_in(&peer, sizeof(peer), arg, _IOC_SIZE(cmd), SLUICE_PEER_MIN);
	if (err)
		return err;
	if (peer.flags || peer.reserved)
		return -EINVAL;

	lock_sock(sk);
	sluice_mailbox_settle(box);
	if (sk->sk_state == TCP_LISTEN)
		err = -ENOTCONN;
	else if (box->line)
		err = sluice_ioctl_connected(box, SLUICE_IOC_KEY(cmd), &peer);
	else
		err = sluice_ioctl_endpoint(box, SLUICE_IOC_KEY(cmd), &peer);
	release_sock(sk);
	return err ?: sluice_copy_out(arg, _IOC_SIZE(cmd), &peer, sizeof(peer));
}

static int sluice_ioctl_flush(struct sock *sk, unsigned int cmd, void __user *arg)
{
	struct sluice_flush_args args;
	int err;

	err = sluice_copy_in(&args, sizeof(args), arg, _IOC_SIZE(cmd), SLUICE_FLUSH_ARGS_MIN);
	if (err)
		return err;
	if (args.reserved || (args.flags & ~SLUICE_FLUSH_NOWAIT))
		return -EINVAL;

	lock_sock(sk);
	sluice_mailbox_settle(sluice_mailbox(sk));
	err = sk->sk_state == TCP_LISTEN ? -ENOTCONN :
					   sluice_mailbox_flush(sluice_mailbox(sk), &args);
	release_sock(sk);
	return err;
}

static int sluice_mailbox_unsent(struct sluice_mailbox *box, bool or_in_flight)
{
	struct sluice_line *line;
	u64 bytes = 0;

	list_for_each_entry(line, &box->lines, node) {
		bytes += or_in_flight ? sluice_channel_undelivered(line->ch) :
					sluice_channel_unsent(line->ch);
		cond_resched();
	}
	return min_t(u64, bytes, INT_MAX);
}

static int sluice_ioctl_queue(struct sock *sk, unsigned int cmd, int __user *arg)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	int value;

	lock_sock(sk);
	if (sk->sk_state == TCP_LISTEN)
		value = -EINVAL;
	else if (cmd == SIOCINQ)
		value = sluice_mailbox_next_size(box);
	else
		value = sluice_mailbox_unsent(box, cmd == SIOCOUTQ);
	release_sock(sk);
	return value < 0 ? value : put_user(value, arg);
}

static int sluice_ioctl_own(struct sock *sk, unsigned int cmd, void __user *arg)
{
	switch (SLUICE_IOC_KEY(cmd)) {
	case SLUICE_IOC_KEY(SLUICE_IOC_ADD_PEER):
	case SLUICE_IOC_KEY(SLUICE_IOC_REMOVE_PEER):
	case SLUICE_IOC_KEY(SLUICE_IOC_GET_PEER):
		return sluice_ioctl_peer(sk, cmd, arg);
	case SLUICE_IOC_KEY(SLUICE_IOC_FLUSH):
		return sluice_ioctl_flush(sk, cmd, arg);
	default:
		return -ENOIOCTLCMD;
	}
}

int sluice_message_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	if (cmd == SIOCINQ || cmd == SIOCOUTQ || cmd == SIOCOUTQNSD)
		return sluice_ioctl_queue(sock->sk, cmd, (int __user *)arg);
	if (_IOC_TYPE(cmd) == SLUICE_IOC_TYPE)
		return sluice_ioctl_own(sock->sk, cmd, (void __user *)arg);
	return sluice_sock_ioctl(sock, cmd, arg);
}

#ifdef CONFIG_COMPAT
/* The socket core translates the others. */
int sluice_message_compat_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	return sluice_ioctl_own(sock->sk, cmd, compat_ptr(arg));
}
#endif
