// SPDX-License-Identifier: GPL-2.0-only
/*
 * How much a socket may queue, and what its cgroup is charged for as socket memory.
 *
 * Most data is charged as the kernel memory that holds it. Two kinds are charged here instead:
 * receive buffers that a socket keeps, which belong to no cgroup, and announced messages, which are
 * charged before they arrive. A window is not charged; the user's allowance limits its size.
 */
#include "socket.h"

/*
 * Charges whole pages as socket memory, or uncharges them if @bytes is negative. Softirq calls this
 * without the socket lock, so sk_forward_alloc is not kept balanced and must not be used.
 */
bool sluice_sock_charge(struct sock *sk, int bytes)
{
	if (bytes >= 0)
		return __sk_mem_schedule(sk, bytes, SK_MEM_RECV);
	__sk_mem_reclaim(sk, -bytes);
	return true;
}

/* Charges for an announced message. With bottom halves on, the cgroup may reclaim to make room. */
bool sluice_sock_precharge(struct sock *sk, u32 bytes)
{
	bytes = PAGE_ALIGN(bytes);
	if (!sluice_sock_charge(sk, bytes))
		return false;
	sluice_account_charge(&sluice_sk(sk)->account, bytes);
	sluice_sk(sk)->precharged += bytes;
	return true;
}

/* Precharges without reclaim, for a reservation that adds speed and is not needed for progress. */
bool sluice_sock_precharge_if_free(struct sock *sk, u32 bytes)
{
	bool charged;

	if (!sluice_account_may_hold(&sluice_sk(sk)->account, bytes))
		return false;
	local_bh_disable();
	charged = sluice_sock_precharge(sk, bytes);
	local_bh_enable();
	return charged;
}

void sluice_sock_uncharge(struct sock *sk, u32 bytes)
{
	if (!bytes)
		return;
	bytes = PAGE_ALIGN(bytes);
	sluice_sock_charge(sk, -bytes);
	sluice_account_charge(&sluice_sk(sk)->account, -(long)bytes);
	sluice_sk(sk)->precharged -= bytes;
}

/* Resizes the window to as near @size as SO_RCVBUF and the account allow. */
static void sluice_window_set(struct sock *sk, struct sluice_channel *ch, u32 size)
{
	size = min(size, sluice_buffer_limit(sluice_sk_rcvbuf(sk)));
	sluice_channel_resize(ch, sluice_channel_may_grow(ch, size) ? size :
								      READ_ONCE(ch->window.size));
}

/* Sizes a stream's window so that @bytes can gather unread. The size holds until the next call. */
void sluice_window_fit(struct sock *sk, u32 bytes)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);
	u32 size = 2 * min_t(u32, bytes, SLUICE_MAX_BUFFER);

	if (!ch || ch->msgs)
		return;
	if (size > SLUICE_LEAST_WINDOW || ch->kept_window)
		sluice_channel_keep_window(ch, size > SLUICE_LEAST_WINDOW ? size : 0);
	if (size > READ_ONCE(ch->window.size))
		sluice_window_set(sk, ch, size);
}

/* Doubles an exhausted window, for a program that reads only after more data or after a write. */
void sluice_window_grow_if_exhausted(struct sock *sk, struct sluice_channel *ch)
{
	if (READ_ONCE(ch->starved))
		sluice_window_set(sk, ch, 2 * READ_ONCE(ch->window.size));
}

/*
 * Called after a read of @bytes. The window is too small if the sender waited and the queue is now
 * empty. On a short path the queue refills during the read, so half a window counts as all.
 */
void sluice_window_tune(struct sock *sk, struct sluice_channel *ch, u32 bytes)
{
	if (unlikely(READ_ONCE(ch->window.size) > sluice_sk_rcvbuf(sk)))
		sluice_window_set(sk, ch, SLUICE_MAX_BUFFER);
	else if (!sluice_channel_unread(ch) || bytes >= READ_ONCE(ch->window.size) / 2)
		sluice_window_grow_if_exhausted(sk, ch);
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
	return sluice_account_cap(&sluice_sk(sk)->account, sluice_sndbuf_limit(sk));
}

/* The bytes that may be written now. As in TCP, the last packet may pass TCP_NOTSENT_LOWAT. */
u32 sluice_send_room(struct sock *sk, struct sluice_channel *ch)
{
	u32 limit = sluice_send_limit(sk), lowat = sluice_notsent_lowat(sk);
	u32 unsent = sluice_channel_unsent(ch);

	if (unsent >= min(limit, lowat))
		return 0;
	return min(limit - unsent, max_t(u32, lowat - unsent, SLUICE_SEGMENT));
}

/*
 * The unsent bytes at which a socket becomes writable: a third of the send buffer is then free,
 * and half of TCP_NOTSENT_LOWAT.
 */
u32 sluice_send_level(struct sock *sk)
{
	return min(sluice_send_limit(sk) / 3 * 2, (sluice_notsent_lowat(sk) - 1) / 2);
}

/* Whether the socket is writable. If not, arms the wake-up for when it is. */
bool sluice_send_is_ready(struct sock *sk, struct sluice_channel *ch)
{
	return sluice_channel_await_room(ch, sluice_send_level(sk));
}

/* Clears @desc->zc, so that the payload is copied, if the send is small and the buffer has room. */
void sluice_send_choose_copy(struct sock *sk, struct sluice_channel *ch,
			     struct sluice_send_desc *desc)
{
	if (desc->len <= SLUICE_COPY_MAX && sluice_send_room(sk, ch))
		desc->zc = NULL;
}
