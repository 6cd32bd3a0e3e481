// SPDX-License-Identifier: GPL-2.0-only
/*
 * MSG_ZEROCOPY on a stream. The kernel's own notification, or io_uring's, is held until the link
 * no longer needs the pages, and is then queued on the socket's error queue as for TCP.
 */
#include <linux/errqueue.h>

#include "socket.h"

struct sluice_zerocopy {
	struct sluice_zc_notify zc;
	struct ubuf_info *uarg;
};

static void sluice_zerocopy_done(struct sluice_zc_notify *zc)
{
	struct sluice_zerocopy *zerocopy = container_of(zc, struct sluice_zerocopy, zc);

	net_zcopy_put(zerocopy->uarg);
	kfree(zerocopy);
}

/* Returns the notification of the last send, with a reference, if its bytes are still unsent. */
static struct ubuf_info *sluice_zerocopy_get_last(struct sock *sk)
{
	struct ubuf_info *uarg = NULL;
	struct sluice_zc_notify *zc;
	struct sluice_channel *ch;

	rcu_read_lock();
	ch = rcu_dereference(sluice_sk(sk)->channel);
	if (ch) {
		spin_lock_bh(&ch->lock);
		zc = list_last_entry(&ch->zc_list, struct sluice_zc_notify, node);
		if (!list_empty(&ch->zc_list) && zc->holds_sock) {
			uarg = container_of(zc, struct sluice_zerocopy, zc)->uarg;
			net_zcopy_get(uarg);
		}
		spin_unlock_bh(&ch->lock);
	}
	rcu_read_unlock();
	return uarg;
}

/* Queued sends share a notification, as on TCP, or they would soon use up net.core.optmem_max. */
static struct ubuf_info *sluice_zerocopy_number(struct sock *sk, size_t len)
{
	struct sock *front = sluice_sk_front(sk);
	struct ubuf_info *last, *uarg;

	lock_sock(front);
	last = sluice_zerocopy_get_last(sk);
	uarg = sluice_zerocopy_realloc(front, len, last);
	release_sock(front);
	net_zcopy_put(last);
	return uarg;
}

/*
 * Returns what sluice_zerocopy_end() needs, NULL if @msg is to be copied, or an ERR_PTR(). The
 * socket is not locked.
 */
struct sluice_zerocopy *sluice_zerocopy_begin(struct sock *sk, struct msghdr *msg)
{
	struct sluice_zerocopy *zerocopy;

	if (!msg_data_left(msg) ||
	    (!msg->msg_ubuf && !sock_flag(sluice_sk_front(sk), SOCK_ZEROCOPY)))
		return NULL;
	zerocopy = kzalloc(sizeof(*zerocopy), GFP_KERNEL_ACCOUNT);
	if (!zerocopy)
		return ERR_PTR(-ENOBUFS);
	zerocopy->uarg = msg->msg_ubuf ?: sluice_zerocopy_number(sk, msg_data_left(msg));
	if (!zerocopy->uarg) {
		kfree(zerocopy);
		return ERR_PTR(-ENOBUFS);
	}
	if (msg->msg_ubuf)
		net_zcopy_get(zerocopy->uarg);
	zerocopy->zc.holds_sock = !msg->msg_ubuf;
	zerocopy->zc.done = sluice_zerocopy_done;
	return zerocopy;
}

/*
 * @ch has taken some of the send, with @lent by reference. If @ch is NULL nothing was sent, which
 * uses up no notification.
 */
void sluice_zerocopy_end(struct sluice_zerocopy *zerocopy, struct sluice_channel *ch, bool lent)
{
	if (ch) {
		if (zerocopy->zc.holds_sock && (!lent || sluice_path_is_loopback(&ch->ends.path)))
			uarg_to_msgzc(zerocopy->uarg)->zerocopy = 0;
		sluice_channel_await_ack(ch, &zerocopy->zc, false);
	} else if (zerocopy->zc.holds_sock) {
		net_zcopy_put_abort(zerocopy->uarg, true);
		kfree(zerocopy);
	} else {
		sluice_zerocopy_done(&zerocopy->zc);
	}
}

/* The generic code refuses SO_ZEROCOPY for any stream but TCP's. */
int sluice_zerocopy_set_option(struct sock *sk, sockptr_t value, unsigned int len)
{
	int on, err = sluice_option_read_int(&on, value, len);

	if (err || on < 0 || on > 1)
		return err ?: -EINVAL;
	lock_sock(sk);
	sock_valbool_flag(sk, SOCK_ZEROCOPY, on);
	release_sock(sk);
	return 0;
}

int sluice_zerocopy_recv_error(struct sock *sk, struct msghdr *msg, size_t len)
{
	bool ipv6 = sk->sk_family == AF_INET6;

	msg->msg_namelen = 0;
	return sock_recv_errqueue(sluice_sk_front(sk), msg, min_t(size_t, len, INT_MAX),
				  ipv6 ? SOL_IPV6 : SOL_IP, ipv6 ? IPV6_RECVERR : IP_RECVERR);
}
