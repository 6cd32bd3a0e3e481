// SPDX-License-Identifier: GPL-2.0-only
/*
 * How much of a user's memory limit each socket may take.
 *
 * Data that was promised room is never dropped, so the limit acts before the promise. One buffer
 * may take only a small fraction of the user's free memory. The fraction shrinks as stalled
 * sockets fill up, so they approach the limit without reaching it, and a socket that needs
 * little always finds room. Switches share their packet buffers by this scheme, known as
 * "dynamic thresholds".
 */
#include <linux/mm.h>
#include <linux/module.h>

#include "user.h"

/*
 * A socket may hold half of its user's free memory, and one buffer may take an eighth of what
 * the socket has left.
 */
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

/* The most that one buffer of the socket may take, with @reserved bytes counted as used. */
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

/* Whether the socket may take a message of @bytes, which may exceed the cap on a buffer. */
bool sluice_account_may_hold(const struct sluice_account *account, u64 bytes)
{
	u64 limit, own, held;

	if (sluice_account_cap(account, min_t(u64, bytes, U32_MAX)) == bytes)
		return true;
	limit = sluice_user_limit();
	own = sluice_account_held(account);
	held = sluice_user_held(account->user);
	/* The tests without @bytes admit a message that is large compared with the limit. */
	return (own + bytes <= limit / 4 || own < limit / 16) &&
	       (held + bytes <= limit / 4 * 3 || held < limit / 4);
}

/*
 * Whether a receive window may grow to @window. The growth of all the user's windows stays
 * within half of the free memory.
 */
bool sluice_account_may_promise(const struct sluice_account *account, u32 window)
{
	if (window <= sluice_account_room(account, 2 * atomic_long_read(&account->user->promised)))
		return true;
	sluice_reclaim_soon(account->user);
	return false;
}

/* Every channel can fill a minimum window, so the number of channels is limited too. */
static bool sluice_user_has_too_many(struct sluice_user *user)
{
	return (u64)atomic_read(&user->channels) * SLUICE_LEAST_WINDOW >= sluice_user_limit();
}

static bool sluice_account_has_room_to_open(const struct sluice_account *account)
{
	struct sluice_user *user = account->user;

	/* The per-CPU counter lags, and a user that can open nothing may never update it. */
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

/* A first window is never taken back, so only a limited number of channels get a full one. */
u32 sluice_user_first_window(struct sluice_user *user)
{
	u64 all = (u64)atomic_read(&user->channels) * SLUICE_FIRST_WINDOW;

	return all < sluice_user_limit() / 2 ? SLUICE_FIRST_WINDOW : SLUICE_LEAST_WINDOW;
}

/* Whether the user is so near the limit that orphans must be evicted. */
bool sluice_user_is_full(struct sluice_user *user)
{
	return percpu_counter_sum_positive(&user->bytes) > sluice_user_limit() / 8 * 7 ||
	       sluice_user_has_too_many(user);
}

/*
 * Charges a ring's memory if the user stays within half of the limit. The charge comes before
 * the exact check, so that concurrent callers cannot all claim the same room.
 */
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

/*
 * Lets one message at a time be received past the limit, since the user's own senders may be
 * waiting for that receive to free their memory. sluice_user_end_overdraft() ends the overdraft.
 */
bool sluice_user_overdraw(struct sluice_user *user)
{
	return !atomic_xchg(&user->overdrawn, 1);
}

void sluice_user_end_overdraft(struct sluice_user *user)
{
	atomic_set(&user->overdrawn, 0);
}
