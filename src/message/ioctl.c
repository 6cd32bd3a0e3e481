// SPDX-License-Identifier: GPL-2.0-only
/* The ioctls of a message socket. */
#include <asm/ioctls.h>
#include <linux/compat.h>

#include "internal.h"

static int sluice_ioctl_connected(struct sluice_msg_sock *msk, unsigned int key,
				  struct sluice_peer *peer)
{
	if (key != SLUICE_IOC_KEY(SLUICE_IOC_GET_PEER))
		return -EISCONN;
	if (peer->id)
		return -ENOENT;
	sluice_connection_describe(msk, peer);
	return 0;
}

static int sluice_ioctl_endpoint(struct sluice_msg_sock *msk, unsigned int key,
				 struct sluice_peer *peer)
{
	bool add = key == SLUICE_IOC_KEY(SLUICE_IOC_ADD_PEER);
	struct sluice_msg_peer *mpeer;
	int err;

	err = add ? sluice_endpoint_start(msk->sk) : 0;
	if (err)
		return err;
	mpeer = peer->id ? sluice_msg_peer_by_id(msk, peer->id) :
			   sluice_msg_peer_by_address(msk, (void *)&peer->address,
						      sizeof(peer->address), add);
	err = PTR_ERR_OR_ZERO(mpeer);
	if (!err && add)
		err = sluice_peer_add(msk, mpeer);
	if (err)
		return err;

	msk->used |= add;
	if (key == SLUICE_IOC_KEY(SLUICE_IOC_REMOVE_PEER))
		sluice_peer_remove(msk, mpeer);
	sluice_msg_peer_describe(msk, mpeer, peer);
	if (mpeer->removed)
		sluice_msg_peer_requeue(msk, mpeer);
	else if (!peer->room && mpeer->out && !sluice_msg_peer_loss(mpeer))
		sluice_peer_want_room(msk, mpeer);
	return 0;
}

static int sluice_ioctl_peer(struct sock *sk, unsigned int cmd, void __user *arg)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_peer peer;
	int err;

	err = sluice_copy_in(&peer, sizeof(peer), arg, _IOC_SIZE(cmd), SLUICE_PEER_MIN);
	if (err)
		return err;
	if (peer.flags || peer.reserved)
		return -EINVAL;

	sluice_sock_lock(sk);
	sluice_msg_sock_review(msk);
	if (sk->sk_state == TCP_LISTEN)
		err = -ENOTCONN;
	else if (msk->mchan)
		err = sluice_ioctl_connected(msk, SLUICE_IOC_KEY(cmd), &peer);
	else
		err = sluice_ioctl_endpoint(msk, SLUICE_IOC_KEY(cmd), &peer);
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

	sluice_sock_lock(sk);
	sluice_msg_sock_review(sluice_msg_sock(sk));
	err = sk->sk_state == TCP_LISTEN ? -ENOTCONN :
					   sluice_msg_sock_flush(sluice_msg_sock(sk), &args);
	release_sock(sk);
	return err;
}

static int sluice_msg_sock_unsent(struct sluice_msg_sock *msk, bool or_in_flight)
{
	struct sluice_msg_chan *mchan;
	u64 bytes = 0;

	list_for_each_entry(mchan, &msk->mchans, node) {
		bytes += or_in_flight ? sluice_channel_undelivered(mchan->ch) :
					sluice_channel_unsent(mchan->ch);
		cond_resched();
	}
	return min_t(u64, bytes, INT_MAX);
}

static int sluice_ioctl_queue(struct sock *sk, unsigned int cmd, int __user *arg)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	int value;

	sluice_sock_lock(sk);
	if (sk->sk_state == TCP_LISTEN)
		value = -EINVAL;
	else if (cmd == SIOCINQ)
		value = sluice_msg_sock_next_size(msk);
	else
		value = sluice_msg_sock_unsent(msk, cmd == SIOCOUTQ);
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
/* The socket core translates the ioctls that are not Sluice's own. */
int sluice_message_compat_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	return sluice_ioctl_own(sock->sk, cmd, compat_ptr(arg));
}
#endif
