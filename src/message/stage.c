// SPDX-License-Identifier: GPL-2.0-only
/*
 * Fetching a rendezvous for a recv() that may not block.
 *
 * The caller's buffer is not ours between calls, so the message is READ into kernel pages, a stage,
 * and a later recv() copies from there. The sender has no turn until the READ has ended. One work
 * item allocates the pages, reports the end of the READ, and frees the pages.
 *
 * If memory runs out, the next recv() fails and the message stays queued. If the READ fails
 * otherwise, the channel fails.
 */
#include <linux/sched/mm.h>

#include "internal.h"

/* Stages at a time: more than one, so that a silent sender does not stop the rest. */
#define SLUICE_MAX_STAGES	3
/* Polled, since nothing signals that another socket of the user has freed memory. */
#define SLUICE_STAGE_RETRY	(HZ / 10)

/**
 * struct sluice_stage - a channel's first message, or the start of it, in kernel pages
 * @ref: one for the message channel, and one from the start until the READ's end is reported
 * @ch: the channel; referenced
 * @account: charged for @len from when the stage starts until the pages are freed
 * @overdrawn: the stage is the one message that the user may have past its memory limit
 * @len: bytes to fetch
 * @work: runs sluice_stage_fill(), sluice_stage_report() and sluice_stage_free() in turn
 * @access: the READ
 * @pages: the destination of the READ
 * @nr_pages: the entries of @pages that have been allocated
 * @error: the outcome, as sluice_stage_copy() reports it
 * @done: @error and @pages are final
 * @awaited: the sender's turns are still suspended; under the socket lock
 * @node: in the msk's @stage_queue until the stage starts; under the socket lock
 */
struct sluice_stage {
	refcount_t ref;
	struct sluice_channel *ch;
	struct sluice_account account;
	bool overdrawn;
	u32 len;
	struct work_struct work;
	struct sluice_access access;
	struct bio_vec *pages;
	u32 nr_pages;
	int error;
	bool done;

	bool awaited;
	struct list_head node;
};

static void sluice_stage_free(struct work_struct *work)
{
	struct sluice_stage *stage = container_of(work, struct sluice_stage, work);

	while (stage->nr_pages) {
		put_page(stage->pages[--stage->nr_pages].bv_page);
		cond_resched();
	}
	kvfree(stage->pages);
	if (stage->account.user)
		sluice_account_charge(&stage->account, -(long)stage->len);
	if (stage->overdrawn)
		sluice_user_end_overdraft(stage->account.user);
	sluice_account_release(&stage->account);
	sluice_channel_put(stage->ch);
	kfree(stage);
}

/* A work item frees the stage: the caller may be in softirq, and the pages very many. */
static void sluice_stage_put(struct sluice_stage *stage)
{
	if (!refcount_dec_and_test(&stage->ref))
		return;
	INIT_WORK(&stage->work, sluice_stage_free);
	queue_work(sluice_msg_sock_wq, &stage->work);
}

static void sluice_stage_report(struct work_struct *work)
{
	struct sluice_stage *stage = container_of(work, struct sluice_stage, work);

	/* Pairs with sluice_stage_is_done(). */
	smp_store_release(&stage->done, true);
	sluice_channel_wake_socket(stage->ch);
	sluice_stage_put(stage);
}

static bool sluice_stage_is_done(const struct sluice_stage *stage)
{
	/* Orders the reads of error and pages; pairs with sluice_stage_report(). */
	return smp_load_acquire(&stage->done);
}

/* A work item reports the end: the link's RMA lock may be held, and nests inside the channel's. */
static void sluice_stage_filled(struct sluice_access *access, int err)
{
	struct sluice_stage *stage = container_of(access, struct sluice_stage, access);

	stage->error = !err || err == -ENOMEM ? err : -ECONNRESET;
	INIT_WORK(&stage->work, sluice_stage_report);
	queue_work(sluice_msg_sock_wq, &stage->work);
}

static int sluice_stage_alloc_pages(struct sluice_stage *stage)
{
	const gfp_t gfp = GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;
	u32 count = DIV_ROUND_UP(stage->len, PAGE_SIZE);
	struct page *page;

	stage->pages = kvmalloc_array(count, sizeof(*stage->pages), gfp);
	if (!stage->pages)
		return -ENOMEM;
	while (stage->nr_pages < count) {
		/* Zeroed, since a faulty peer could complete the READ without filling the page. */
		page = alloc_page(gfp | __GFP_ZERO);
		if (!page)
			return -ENOMEM;
		stage->pages[stage->nr_pages++] = (struct bio_vec) { page, PAGE_SIZE, 0 };
		cond_resched();
	}
	return 0;
}

static void sluice_stage_fill(struct work_struct *work)
{
	struct sluice_stage *stage = container_of(work, struct sluice_stage, work);
	struct mem_cgroup *old = set_active_memcg(stage->account.memcg);
	int err = sluice_stage_alloc_pages(stage);

	set_active_memcg(old);
	stage->access.local.pages = stage->pages;
	stage->access.local.len = stage->len;
	if (err)
		sluice_stage_filled(&stage->access, err);
	else
		sluice_access_start(&stage->access, stage->ch);
}

static bool sluice_stage_may_start(struct sluice_msg_sock *msk, struct sluice_stage *stage)
{
	const struct sluice_account *account = &sluice_sk(msk->sk)->account;

	/* The first stage is needed for progress, and further ones only for speed. */
	if (msk->nr_stages)
		return sluice_account_may_hold(account, stage->len);
	if (sluice_user_may_reserve(account->user))
		return true;
	stage->overdrawn = sluice_user_overdraw(account->user);
	return stage->overdrawn;
}

/* Starts the stages whose turn has come. */
void sluice_stages_start(struct sluice_msg_sock *msk)
{
	struct sluice_stage *stage;

	while (msk->nr_stages < SLUICE_MAX_STAGES && !list_empty(&msk->stage_queue)) {
		stage = list_first_entry(&msk->stage_queue, struct sluice_stage, node);
		if (!sluice_stage_may_start(msk, stage)) {
			sluice_msg_sock_plan(msk, SLUICE_TASK_STAGE, SLUICE_STAGE_RETRY);
			return;
		}
		list_del_init(&stage->node);
		msk->nr_stages++;
		sluice_account_copy(&stage->account, &sluice_sk(msk->sk)->account);
		sluice_account_charge(&stage->account, stage->len);
		refcount_inc(&stage->ref);
		queue_work(sluice_msg_sock_wq, &stage->work);
	}
}

/* Drops the stage of @mchan, if there is one. Does not sleep. */
void sluice_stage_drop(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	struct sluice_stage *stage = mchan->stage;

	if (!stage)
		return;
	mchan->stage = NULL;
	msk->nr_stages -= list_empty(&stage->node);
	list_del(&stage->node);
	if (!list_empty(&msk->stage_queue))
		sluice_msg_sock_plan(msk, SLUICE_TASK_STAGE, 0);
	sluice_stage_put(stage);
}

/**
 * sluice_stage_start() - begin to fetch a channel's first message in the background
 * @msk: the message socket, which is locked
 * @mchan: the message channel
 * @message: the first message of @mchan, a rendezvous
 * @len: the bytes to fetch; not zero
 *
 * Return: -EINPROGRESS on success, or another errno.
 */
int sluice_stage_start(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
		       const struct sluice_message *message, u32 len)
{
	struct sluice_stage *stage;

	if (len > sluice_user_limit())
		return -ENOBUFS;
	stage = kzalloc(sizeof(*stage), GFP_KERNEL_ACCOUNT);
	if (!stage)
		return -ENOMEM;
	refcount_set(&stage->ref, 1);
	stage->len = len;
	INIT_WORK(&stage->work, sluice_stage_fill);
	stage->access = (struct sluice_access) {
		.op = SLUICE_OP_READ,
		.token = message->token,
		.retries = SLUICE_RENDEZVOUS_RETRIES,
		.repeatable = true,
		.done = sluice_stage_filled,
	};
	stage->ch = sluice_fetch_begin(msk->sk, mchan);
	stage->awaited = true;
	mchan->stage = stage;
	list_add_tail(&stage->node, &msk->stage_queue);
	sluice_stages_start(msk);

	/* An edge-triggered loop stops at EAGAIN, and other senders' messages may be there. */
	if (!sluice_msg_sock_is_empty(msk))
		msk->sk->sk_data_ready(msk->sk);
	return -EINPROGRESS;
}

/* Gives the sender its turns again once the stage's READ has ended. */
void sluice_stage_review(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	struct sluice_stage *stage = mchan->stage;

	if (!stage || !stage->awaited || !sluice_stage_is_done(stage))
		return;
	stage->awaited = false;
	sluice_channel_get(stage->ch);
	sluice_fetch_end(msk->sk, stage->ch,
			 stage->error == -ECONNRESET ? SLUICE_FETCH_LOSE : SLUICE_FETCH_KEEP);
}

/* Copies @len bytes of a readable channel's first message. Returns -ENODATA if not staged. */
int sluice_stage_copy(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
		      struct iov_iter *to, u32 len)
{
	struct sluice_stage *stage = mchan->stage;
	int err;

	if (!stage)
		return -ENODATA;
	if (stage->len >= len && !stage->error)
		return sluice_fetch_copy_out(stage->pages, to, len);
	err = stage->error ?: -ENODATA;
	sluice_stage_drop(msk, mchan);
	return err;
}
