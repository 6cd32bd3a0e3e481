// SPDX-License-Identifier: GPL-2.0-only
/*
 * How much a socket may queue, and who pays.
 *
 * The first window is small, and what arrives in it is charged as it comes. A
 * larger one is charged whole before it is offered: to the user, and as socket
 * memory to the cgroup and the protocol. A stream does not take an offer back,
 * so its charge stays until the connection ends. message/budget.c sizes the
 * windows of messages.
 */
#include "internal.h"

bool sluice_sock_prepay(struct sock *sk, u32 bytes)
{
	if (!__sk_mem_schedule(sk, bytes, SK_MEM_RECV))
		return false;
	sk_mem_charge(sk, bytes);
	sluice_user_charge(sluice_sk(sk)->payer.user, bytes);
	sluice_sk(sk)->prepaid += bytes;
	return true;
}

/* The same for what only adds speed, which must leave room for what is needed. */
bool sluice_sock_promise(struct sock *sk, u32 bytes)
{
	return atomic_long_read(sk->sk_prot->memory_allocated) < sk_prot_mem_limits(sk, 2) / 2 &&
	       sluice_payer_may_promise(&sluice_sk(sk)->payer, bytes) &&
	       sluice_sock_prepay(sk, bytes);
}

void sluice_sock_refund(struct sock *sk, u32 bytes)
{
	if (!bytes)
		return;
	sk_mem_uncharge(sk, bytes);
	sluice_user_charge(sluice_sk(sk)->payer.user, -(long)bytes);
	sluice_sk(sk)->prepaid -= bytes;
}

static bool sluice_window_pay(struct sock *sk, u32 size)
{
	u32 paid = sluice_sk(sk)->prepaid;

	return size <= SLUICE_FIRST_WINDOW || size <= paid || sluice_sock_promise(sk, size - paid);
}

/* As near to @size as SO_RCVBUF and the payer allow. */
static void sluice_window_set(struct sock *sk, struct sluice_channel *ch, u32 size)
{
	size = min(size, sluice_buffer_limit(sluice_sk_rcvbuf(sk)));
	if (!sluice_channel_may_grow(ch, size) || !sluice_window_pay(sk, size))
		size = ch->window.size;
	sluice_channel_resize(ch, size, sluice_sk(sk)->prepaid);
}

/* Makes room for @bytes to gather unread, since somebody waits for that many. */
void sluice_window_fit(struct sock *sk, u32 bytes)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (ch && !ch->msgs && bytes > ch->window.size / 2)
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
	if (unlikely(ch->window.size > sluice_sk_rcvbuf(sk)))
		sluice_window_set(sk, ch, ch->window.size);
	else if (!sluice_channel_unread(ch))
		sluice_window_relieve(sk, ch);
}

int sluice_set_rcvlowat(struct sock *sk, int bytes)
{
	bytes = min_t(u32, bytes, sluice_buffer_limit(sluice_sk_rcvbuf(sk)) / 2) ?: 1;
	WRITE_ONCE(sluice_sk_front(sk)->sk_rcvlowat, bytes);
	sluice_window_fit(sk, bytes);
	if (sluice_sk_channel(sk) && sluice_channel_unread(sluice_sk_channel(sk)) >= bytes)
		sk->sk_data_ready(sk);
	return 0;
}

u32 sluice_send_limit(struct sock *sk)
{
	u32 limit = sluice_send_most(sk);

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

/* A socket is writable when a third of its send buffer is free. */
u32 sluice_send_level(struct sock *sk)
{
	return sluice_send_limit(sk) / 3 * 2;
}

/* Whether it is. If not, the socket is woken when it is. */
bool sluice_send_is_ready(struct sock *sk, struct sluice_channel *ch)
{
	return sluice_channel_await_room(ch, sluice_send_level(sk));
}
