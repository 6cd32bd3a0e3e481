// SPDX-License-Identifier: GPL-2.0-only
/*
 * Fetching a rendezvous: a message whose payload has stayed at the sender.
 *
 * While the payload is READ, the sender has no turn and the socket is unlocked. The message channel
 * may be freed meanwhile, so the fetcher holds a reference to the struct sluice_channel, and looks
 * the message channel up again afterwards. If the payload cannot be fetched, the channel fails,
 * since the later messages would follow a gap.
 */
#include "internal.h"

#define SLUICE_BOUNCE_PAGES	(SZ_1M >> PAGE_SHIFT)

/*
 * Bounce pages for recv(), whose memory is not pinned. If the caller is killed, the READ's
 * completion frees them.
 */
struct sluice_bounce {
	refcount_t ref;
	struct sluice_access access;
	struct completion done;
	int error;
	unsigned int nr_pages;
	struct bio_vec pages[SLUICE_BOUNCE_PAGES];
};

/* Suspends the sender's turns. Returns the channel, with a reference, for sluice_fetch_end(). */
struct sluice_channel *sluice_fetch_begin(struct sock *sk, struct sluice_msg_chan *mchan)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	msk->used |= msk->open;
	sluice_msg_chan_set_fetching(msk, mchan, true);
	sluice_channel_get(mchan->ch);
	return mchan->ch;
}

/* Returns the message channel of @ch, or NULL if it has been freed. */
static struct sluice_msg_chan *sluice_fetch_find(struct sock *sk, struct sluice_channel *ch)
{
	/* The socket lock keeps ch->sk from being cleared. */
	return ch->sk == sk ? ch->msgs->priv : NULL;
}

/**
 * sluice_fetch_take() - take a fetched message, and leave the sender without turns
 * @sk: the locked socket
 * @ch: from sluice_fetch_begin()
 * @receipt_batch: how many rendezvous may share a receipt
 *
 * Return: false if the message was dropped meanwhile, with its message channel.
 */
bool sluice_fetch_take(struct sock *sk, struct sluice_channel *ch, u8 receipt_batch)
{
	struct sluice_msg_chan *mchan = sluice_fetch_find(sk, ch);
	struct sluice_message message;

	if (!mchan)
		return false;
	sluice_channel_peek_message(ch, &message, NULL, 0);
	message.receipt_batch = receipt_batch;
	sluice_msg_chan_take(sluice_msg_sock(sk), mchan, &message);
	sluice_count(sluice_sk_net(sk), SLUICE_COUNT_RENDEZVOUS, 1);
	return true;
}

/* Gives the sender its turns again. Returns the message channel, or NULL if it has been freed. */
static struct sluice_msg_chan *sluice_fetch_return(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_msg_chan *mchan = sluice_fetch_find(sk, ch);

	if (mchan) {
		sluice_msg_chan_set_fetching(sluice_msg_sock(sk), mchan, false);
		sk->sk_data_ready(sk);
		sluice_sk_alert(sk);
	}
	return mchan;
}

/**
 * sluice_fetch_end() - take, keep or fail a fetched message; does not sleep
 * @sk: the locked socket
 * @ch: from sluice_fetch_begin(), whose reference is dropped here
 * @outcome: what to do with the message
 *
 * Return: false if the message was dropped meanwhile, with its message channel.
 */
bool sluice_fetch_end(struct sock *sk, struct sluice_channel *ch, enum sluice_fetch_outcome outcome)
{
	struct sluice_msg_chan *mchan = sluice_fetch_return(sk, ch);

	if (outcome == SLUICE_FETCH_TAKE) {
		sluice_fetch_take(sk, ch, 1);
	} else if (mchan && outcome != SLUICE_FETCH_KEEP) {
		/* A ring may have fetched a message that was staged too. */
		sluice_stage_drop(sluice_msg_sock(sk), mchan);
		sluice_channel_fail_rx(ch, outcome == SLUICE_FETCH_LOSE);
	}
	sluice_channel_put(ch);
	return mchan;
}

static void sluice_bounce_put(struct sluice_bounce *bounce)
{
	if (!refcount_dec_and_test(&bounce->ref))
		return;
	while (bounce->nr_pages)
		put_page(bounce->pages[--bounce->nr_pages].bv_page);
	kfree(bounce);
}

static void sluice_bounce_filled(struct sluice_access *access, int err)
{
	struct sluice_bounce *bounce = container_of(access, struct sluice_bounce, access);

	bounce->error = err;
	complete(&bounce->done);
	sluice_bounce_put(bounce);
}

static struct sluice_bounce *sluice_bounce_alloc(u32 len)
{
	struct sluice_bounce *bounce = kzalloc(sizeof(*bounce), GFP_KERNEL_ACCOUNT);
	struct page *page;

	if (!bounce)
		return NULL;
	refcount_set(&bounce->ref, 1);
	init_completion(&bounce->done);
	while (bounce->nr_pages < min_t(u32, DIV_ROUND_UP(len, PAGE_SIZE), SLUICE_BOUNCE_PAGES)) {
		/* Zeroed, since a faulty peer could complete the READ without filling the page. */
		page = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
		if (!page) {
			sluice_bounce_put(bounce);
			return NULL;
		}
		bounce->pages[bounce->nr_pages++] = (struct bio_vec) { page, PAGE_SIZE, 0 };
	}
	return bounce;
}

/* Copies the first @len bytes of whole @pages. Returns zero or -EFAULT. */
int sluice_fetch_copy_out(const struct bio_vec *pages, struct iov_iter *to, u32 len)
{
	size_t size;

	for (; len; len -= size) {
		size = min_t(size_t, len, PAGE_SIZE);
		if (copy_page_to_iter((pages++)->bv_page, 0, size, to) != size)
			return -EFAULT;
		cond_resched();
	}
	return 0;
}

/* Returns zero, -ECONNRESET if the payload cannot be fetched, or a local errno. */
static int sluice_bounce_copy(struct sluice_bounce *bounce, struct sluice_channel *ch,
			      const struct sluice_message *message, struct iov_iter *to, u32 len)
{
	u32 done, part;

	for (done = 0; done < len; done += part) {
		part = min_t(u32, len - done, bounce->nr_pages * PAGE_SIZE);
		bounce->access = (struct sluice_access) {
			.op = SLUICE_OP_READ,
			.token = message->token,
			.offset = done,
			.local = { .pages = bounce->pages, .len = part },
			.retries = SLUICE_RENDEZVOUS_RETRIES,
			.repeatable = true,
			.done = sluice_bounce_filled,
		};
		refcount_inc(&bounce->ref);
		sluice_access_start(&bounce->access, ch);
		/* Only killable: a signal would discard the READ, and periodic ones every retry. */
		if (wait_for_completion_killable(&bounce->done))
			return -EINTR;
		if (bounce->error)
			return bounce->error == -ENOMEM ? -ENOMEM : -ECONNRESET;
		if (sluice_fetch_copy_out(bounce->pages, to, part))
			return -EFAULT;
	}
	return 0;
}

/**
 * sluice_fetch_copy() - fetch the start of a channel's first message for recv()
 * @sk: the socket, whose lock is dropped meanwhile
 * @mchan: the message channel
 * @message: the first message of @mchan, a rendezvous
 * @to: the destination
 * @len: the bytes to fetch; not zero
 *
 * Return: zero, with the message still first in @mchan; -EAGAIN if the message is lost, in
 * which case @mchan may have been freed; or another errno.
 */
int sluice_fetch_copy(struct sock *sk, struct sluice_msg_chan *mchan,
		      const struct sluice_message *message, struct iov_iter *to, u32 len)
{
	struct sluice_bounce *bounce = sluice_bounce_alloc(len);
	size_t room = iov_iter_count(to);
	struct sluice_channel *ch;
	int err;

	if (!bounce)
		return -ENOMEM;
	ch = sluice_fetch_begin(sk, mchan);
	release_sock(sk);
	err = sluice_bounce_copy(bounce, ch, message, to, len);
	sluice_bounce_put(bounce);
	sluice_sock_lock(sk);

	if (sluice_fetch_end(sk, ch, err == -ECONNRESET ? SLUICE_FETCH_LOSE : SLUICE_FETCH_KEEP) &&
	    err != -ECONNRESET)
		return err;
	iov_iter_revert(to, room - iov_iter_count(to));
	return -EAGAIN;
}
