// SPDX-License-Identifier: GPL-2.0-only
/*
 * How much of its memory limit a user's sockets may take.
 *
 * Data that was promised room is never dropped, so the limit acts before a promise. One buffer
 * may take only a small part of what is still free. That part shrinks as sockets get stuck, so
 * they approach the limit without reaching it, and a socket that needs little always finds it.
 * Switches share their packet buffers in this way, as "dynamic thresholds".
 */
#include <linux/mm.h>
#include <linux/module.h>

#include "user.h"

/* A socket may hold half of what its user has free, and a buffer an eighth of the rest of that. */
#define SLUICE_SOCKET_PART	2
#define SLUICE_BUFFER_PART	8

static unsigned int user_memory_mb;
module_param(user_memory_mb, uint, 0644);
MODULE_PARM_DESC(user_memory_mb,
		 "MiB of socket memory for each user (default: 0, a quarter of RAM)");

u64 sluice_user_limit(void)
{
	return (u64)READ_ONCE(user_memory_mb) * SZ_1M ?: (u64)totalram_pages() * PAGE_SIZE / 4;
}

static s64 sluice_user_held(struct sluice_user *user)
{
	return percpu_counter_read_positive(&user->bytes);
}

static s64 sluice_account_held(const struct sluice_account *account)
{
	return account->usage ? atomic_long_read(&account->usage->bytes) : 0;
}

/* The most that one buffer of the socket may take, if @reserved bytes are spoken for. */
static u64 sluice_account_room(const struct sluice_account *account, s64 reserved)
{
	s64 free = (s64)sluice_user_limit() - sluice_user_held(account->user) - reserved;
	s64 left = free / SLUICE_SOCKET_PART - sluice_account_held(account);

	return left > 0 ? (u64)left / SLUICE_BUFFER_PART : 0;
}

/* Cuts the size of a buffer to what the socket may have now. */
u32 sluice_account_cap(const struct sluice_account *account, u32 wanted)
{
	u64 room = sluice_account_room(account, 0);

	if (likely(wanted <= room))
		return wanted;
	sluice_reclaim_soon(account->user);
	room = max_t(u64, room, sluice_user_may_reserve(account->user) ? SLUICE_SEND_FLOOR :
									 SLUICE_LEAST_WINDOW);
	return min_t(u64, wanted, room);
}

/* Whether the socket may take a message of @bytes. One that is larger than a buffer may too. */
bool sluice_account_may_hold(const struct sluice_account *account, u64 bytes)
{
	u64 limit, own, held;

	if (sluice_account_cap(account, min_t(u64, bytes, U32_MAX)) == bytes)
		return true;
	limit = sluice_user_limit();
	own = sluice_account_held(account);
	held = sluice_user_held(account->user);
	/* The second terms let a message through that is large beside the whole limit. */
	return (own + bytes <= limit / 4 || own < limit / 16) &&
	       (held + bytes <= limit / 4 * 3 || held < limit / 4);
}

/* Whether a receive window may grow to this size. All growth stays within half of what is free. */
bool sluice_account_may_promise(const struct sluice_account *account, u32 window)
{
	if (window <= sluice_account_room(account, 2 * atomic_long_read(&account->user->promised)))
		return true;
	sluice_reclaim_soon(account->user);
	return false;
}

/* Every channel can fill its least buffers, so their number is limited too. */
static bool sluice_user_has_too_many(struct sluice_user *user)
{
	return (u64)atomic_read(&user->channels) * SLUICE_LEAST_WINDOW >= sluice_user_limit();
}

static bool sluice_account_has_room_to_open(const struct sluice_account *account)
{
	struct sluice_user *user = account->user;

	/* The quick count lags, and a user that can open nothing may never bring it up to date. */
	return sluice_account_room(account, 0) >= SLUICE_LEAST_WINDOW ||
	       sluice_account_room(account, percpu_counter_sum_positive(&user->bytes) -
					    sluice_user_held(user)) >= SLUICE_LEAST_WINDOW;
}

bool sluice_account_may_open(const struct sluice_account *account)
{
	if (sluice_account_has_room_to_open(account) && !sluice_user_has_too_many(account->user))
		return true;
	sluice_reclaim_soon(account->user);
	return false;
}

/* First windows are never taken back, so the larger kind is only for so many channels. */
u32 sluice_user_first_window(struct sluice_user *user)
{
	u64 all = (u64)atomic_read(&user->channels) * SLUICE_FIRST_WINDOW;

	return all < sluice_user_limit() / 2 ? SLUICE_FIRST_WINDOW : SLUICE_LEAST_WINDOW;
}

/* Whether the user is so near its limit that closed channels have to make way. */
bool sluice_user_is_full(struct sluice_user *user)
{
	return percpu_counter_sum_positive(&user->bytes) > sluice_user_limit() / 8 * 7 ||
	       sluice_user_has_too_many(user);
}

/* For rings. Charges before it looks, so that callers at one moment cannot all find one room. */
bool sluice_user_try_grow(struct sluice_user *user, long bytes)
{
	if (sluice_user_held(user) + bytes > sluice_user_limit() / 2)
		return false;
	sluice_user_charge(user, bytes);
	if (percpu_counter_sum_positive(&user->bytes) <= sluice_user_limit() / 2)
		return true;
	sluice_user_charge(user, -bytes);
	return false;
}

bool sluice_user_may_reserve(struct sluice_user *user)
{
	return sluice_user_held(user) < sluice_user_limit();
}

/* One message may be received past the limit, since only that may free the user's senders. */
bool sluice_user_overdraw(struct sluice_user *user)
{
	return !atomic_xchg(&user->overdrawn, 1);
}

void sluice_user_repay(struct sluice_user *user)
{
	atomic_set(&user->overdrawn, 0);
}
