// SPDX-License-Identifier: GPL-2.0-only
/* Flushes. They hold on to channels, since lines and contacts may go while they wait. */
#include <linux/sched/mm.h>

#include "internal.h"

struct sluice_awaited {
	struct sluice_channel *ch;
	u64 written;
};

static void sluice_flush_add_line(struct sluice_flush *flush, struct sluice_line *line)
{
	struct sluice_awaited *awaited = &flush->awaited[flush->count++];

	awaited->ch = line->ch;
	awaited->written = sluice_channel_ask(line->ch);
	sluice_channel_get(line->ch);
}

static void sluice_flush_add_contact(struct sluice_flush *flush, struct sluice_contact *contact)
{
	if (contact->notice.undelivered)
		flush->loss = flush->loss ?: contact->notice.error;
	else if (contact->out)
		sluice_flush_add_line(flush, contact->out);
}

/* For one peer, or with zero for all. If it succeeds, sluice_flush_end() must follow. */
int sluice_flush_start(struct sluice_flush *flush, struct sock *sk, u64 peer)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_contact *contact = peer ? sluice_contact_by_id(box, peer) : NULL;
	const struct sluice_account *account = &sluice_sk(sk)->account;
	struct mem_cgroup *memcg;
	unsigned long index;

	if (sk->sk_state == TCP_LISTEN)
		return -ENOTCONN;
	if (IS_ERR(contact))
		return PTR_ERR(contact);
	*flush = (struct sluice_flush) {
		.user = account->user,
		.size = (contact ? 1 : box->nr_lines) * sizeof(*flush->awaited),
	};
	if (flush->size > PAGE_SIZE && !sluice_user_may_reserve(flush->user))
		return -ENOBUFS;
	memcg = set_active_memcg(account->memcg);
	flush->awaited = kvmalloc(flush->size, GFP_KERNEL_ACCOUNT);
	set_active_memcg(memcg);
	if (!flush->awaited)
		return -ENOMEM;
	sluice_user_charge(flush->user, flush->size);

	if (box->line) {
		sluice_flush_add_line(flush, box->line);
	} else if (contact) {
		sluice_flush_add_contact(flush, contact);
	} else {
		xa_for_each(&box->index, index, contact) {
			sluice_flush_add_contact(flush, contact);
			cond_resched();
		}
	}
	return 0;
}

/* Its result, or -EAGAIN, and then the socket is woken when that may have changed. */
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

static int sluice_flush_push(struct sluice_mailbox *box, u64 peer)
{
	struct sluice_contact *contact = peer ? sluice_contact_by_id(box, peer) : NULL;

	if (IS_ERR(contact))
		return PTR_ERR(contact);
	if (!contact)
		sluice_mailbox_push(box->sk);
	else if (contact->out)
		sluice_channel_flush(contact->out->ch);
	return 0;
}

/* SLUICE_IOC_FLUSH. */
int sluice_mailbox_flush(struct sluice_mailbox *box, const struct sluice_flush_args *args)
{
	long timeout = sock_sndtimeo(box->sk, false);
	struct sluice_flush flush;
	int result, err;
	u32 stirs;

	if (args->flags & SLUICE_FLUSH_NOWAIT)
		return sluice_flush_push(box, args->peer);
	err = sluice_flush_start(&flush, box->sk, args->peer);
	if (err)
		return err;
	do {
		stirs = sluice_mailbox_stirs(box);
		result = sluice_flush_check(&flush);
		if (result == -EAGAIN)
			err = sluice_mailbox_wait(box, stirs, &timeout);
	} while (result == -EAGAIN && !err);
	sluice_flush_end(&flush);

	/* A failure that is reported has its notice queued. */
	sluice_mailbox_settle(box);
	return err ?: result;
}
