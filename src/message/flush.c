// SPDX-License-Identifier: GPL-2.0-only
/*
 * A flush waits until the peers' sockets have the messages that were sent before it began. It holds
 * references to channels, since message channels and peers may be freed while it waits.
 */
#include <linux/sched/mm.h>

#include "internal.h"

struct sluice_awaited {
	struct sluice_channel *ch;
	u64 written;
};

static void sluice_flush_add_mchan(struct sluice_flush *flush, struct sluice_msg_chan *mchan)
{
	struct sluice_awaited *awaited = &flush->awaited[flush->count++];

	awaited->ch = mchan->ch;
	awaited->written = sluice_channel_request_receipt(mchan->ch);
	sluice_channel_get(mchan->ch);
}

static void sluice_flush_add_mpeer(struct sluice_flush *flush, struct sluice_msg_peer *mpeer)
{
	if (mpeer->notice.undelivered)
		flush->loss = flush->loss ?: mpeer->notice.error;
	else if (mpeer->out)
		sluice_flush_add_mchan(flush, mpeer->out);
}

/* Starts a flush to @peer, or with zero to all peers. On success sluice_flush_end() must follow. */
int sluice_flush_start(struct sluice_flush *flush, struct sock *sk, u64 peer)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_peer *mpeer = peer ? sluice_msg_peer_by_id(msk, peer) : NULL;
	const struct sluice_account *account = &sluice_sk(sk)->account;
	struct mem_cgroup *memcg;
	unsigned long index;

	if (sk->sk_state == TCP_LISTEN)
		return -ENOTCONN;
	if (IS_ERR(mpeer))
		return PTR_ERR(mpeer);
	*flush = (struct sluice_flush) {
		.user = account->user,
		.size = (mpeer ? 1 : msk->nr_chans) * sizeof(*flush->awaited),
	};
	if (flush->size > PAGE_SIZE && !sluice_user_may_reserve(flush->user))
		return -ENOBUFS;
	memcg = set_active_memcg(account->memcg);
	flush->awaited = kvmalloc(flush->size, GFP_KERNEL_ACCOUNT);
	set_active_memcg(memcg);
	if (!flush->awaited)
		return -ENOMEM;
	sluice_user_charge(flush->user, flush->size);

	if (msk->mchan) {
		sluice_flush_add_mchan(flush, msk->mchan);
	} else if (mpeer) {
		sluice_flush_add_mpeer(flush, mpeer);
	} else {
		xa_for_each(&msk->index, index, mpeer) {
			sluice_flush_add_mpeer(flush, mpeer);
			cond_resched();
		}
	}
	return 0;
}

/* Returns the flush's result, or -EAGAIN; then the socket is woken when the result may be known. */
int sluice_flush_check(struct sluice_flush *flush)
{
	struct sluice_awaited *awaited;
	int err;

	for (; flush->done < flush->count; flush->done++) {
		awaited = &flush->awaited[flush->done];
		err = sluice_channel_await_receipt(awaited->ch, awaited->written, false);
		if (err == -EAGAIN)
			return err;
		flush->loss = flush->loss ?: err;
	}
	return flush->loss;
}

void sluice_flush_end(struct sluice_flush *flush)
{
	while (flush->count)
		sluice_channel_put(flush->awaited[--flush->count].ch);
	sluice_user_charge(flush->user, -(long)flush->size);
	kvfree(flush->awaited);
}

static int sluice_flush_push(struct sluice_msg_sock *msk, u64 peer)
{
	struct sluice_msg_peer *mpeer = peer ? sluice_msg_peer_by_id(msk, peer) : NULL;

	if (IS_ERR(mpeer))
		return PTR_ERR(mpeer);
	if (!mpeer)
		sluice_msg_sock_push(msk->sk);
	else if (mpeer->out)
		sluice_channel_flush(mpeer->out->ch);
	return 0;
}

/* SLUICE_IOC_FLUSH. */
int sluice_msg_sock_flush(struct sluice_msg_sock *msk, const struct sluice_flush_args *args)
{
	long timeout = sock_sndtimeo(msk->sk, false);
	struct sluice_flush flush;
	int result, err;
	u32 wake_seq;

	if (args->flags & SLUICE_FLUSH_NOWAIT)
		return sluice_flush_push(msk, args->peer);
	err = sluice_flush_start(&flush, msk->sk, args->peer);
	if (err)
		return err;
	do {
		wake_seq = sluice_msg_sock_wake_seq(msk);
		result = sluice_flush_check(&flush);
		if (result == -EAGAIN)
			err = sluice_msg_sock_wait(msk, wake_seq, &timeout);
	} while (result == -EAGAIN && !err);
	sluice_flush_end(&flush);

	/* Queue the notice of any failure before the flush reports that failure. */
	sluice_msg_sock_review(msk);
	return err ?: result;
}
