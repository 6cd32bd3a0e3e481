// SPDX-License-Identifier: GPL-2.0-only
/*
 * How much a socket may queue, and who pays.
 *
 * The first window is small, and what arrives in it is charged as it comes. A
 * larger one is charged whole before it is offered: to the user, and as socket
 * memory to the cgroup and the protocol. An offer cannot be taken back, so the
 * charge stays until the connection ends.
 */
#include "internal.h"

static u32 sluice_buffer_limit(int size)
{
	return min(size, SLUICE_MAX_BUFFER);
}

static bool sluice_window_pay(struct sock *sk, u32 size)
{
	struct sluice_sock *ssk = sluice_sk(sk);
	int more = size - ssk->window_paid;

	if (size <= SLUICE_FIRST_WINDOW || more <= 0)
		return true;
	if (!sluice_payer_may_promise(&ssk->payer, more) ||
	    !__sk_mem_schedule(sk, more, SK_MEM_RECV))
		return false;
	sk_mem_charge(sk, more);
	sluice_user_charge(ssk->payer.user, more);
	ssk->window_paid = size;
	return true;
}

void sluice_window_refund(struct sock *sk)
{
	struct sluice_sock *ssk = sluice_sk(sk);

	if (!ssk->window_paid)
		return;
	sk_mem_uncharge(sk, ssk->window_paid);
	sluice_user_charge(ssk->payer.user, -(long)ssk->window_paid);
	ssk->window_paid = 0;
}

/* As near to @size as SO_RCVBUF and the payer allow. */
static void sluice_window_set(struct sock *sk, struct sluice_channel *ch, u32 size)
{
	size = min(size, sluice_buffer_limit(READ_ONCE(sk->sk_rcvbuf)));
	if (!sluice_window_pay(sk, size))
		size = ch->window.size;
	sluice_channel_resize(ch, size, sluice_sk(sk)->window_paid);
}

/* Makes room for @bytes to gather unread, since somebody waits for that many. */
void sluice_window_fit(struct sock *sk, u32 bytes)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (ch && bytes > ch->window.size / 2)
		sluice_window_set(sk, ch, 2 * min_t(u32, bytes, SLUICE_MAX_BUFFER));
}

/* For a program that will not read until more has come, or until it has written. */
void sluice_window_relieve(struct sock *sk, struct sluice_channel *ch)
{
	if (READ_ONCE(ch->starved))
		sluice_window_set(sk, ch, 2 * ch->window.size);
}

/* After a read. A window is too small if the sender waited and the reader then ran dry. */
void sluice_window_tune(struct sock *sk, struct sluice_channel *ch)
{
	if (unlikely(ch->window.size > READ_ONCE(sk->sk_rcvbuf)))
		sluice_window_set(sk, ch, ch->window.size);
	else if (!sluice_channel_unread(ch))
		sluice_window_relieve(sk, ch);
}

int sluice_set_rcvlowat(struct sock *sk, int bytes)
{
	bytes = min_t(u32, bytes, sluice_buffer_limit(sk->sk_rcvbuf) / 2) ?: 1;
	WRITE_ONCE(sk->sk_rcvlowat, bytes);
	sluice_window_fit(sk, bytes);
	if (sluice_sk_channel(sk) && sluice_channel_unread(sluice_sk_channel(sk)) >= bytes)
		sk->sk_data_ready(sk);
	return 0;
}

static u32 sluice_send_limit(struct sock *sk)
{
	u32 limit = sluice_buffer_limit(READ_ONCE(sk->sk_sndbuf));

	if (!sluice_user_may_grow(sluice_sk(sk)->payer.user, 0))
		return min_t(u32, limit, SLUICE_SEND_FLOOR);
	return limit;
}

/* How much may be written now. */
u32 sluice_send_room(struct sock *sk, struct sluice_channel *ch)
{
	u32 limit = sluice_send_limit(sk);

	return limit - min(limit, sluice_channel_unsent(ch));
}

/* Whether a third of the send buffer is free. If not, the socket is woken when it is. */
bool sluice_send_is_ready(struct sock *sk, struct sluice_channel *ch)
{
	return sluice_channel_await_room(ch, sluice_send_limit(sk) / 3 * 2);
}
