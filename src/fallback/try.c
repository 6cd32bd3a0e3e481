// SPDX-License-Identifier: GPL-2.0-only
/*
 * Trying Sluice, and falling back to TCP.
 *
 * A connect starts on the Sluice half, without blocking. If it succeeds, or a rule denies it,
 * the socket uses Sluice for good.
 *
 * If the connect fails otherwise, or the host stays silent for fallback_ms, a connect starts on
 * the TCP half. The first to notice does that: a call of the program, or the work item. The
 * program sees a single connect in progress throughout.
 */
#include <net/inet_common.h>

#include "internal.h"

#define SLUICE_LOOK_AGAIN	(HZ / 50)

static enum sluice_counter sluice_fallback_reason(int err)
{
	switch (err) {
	case -ECONNREFUSED:
		return SLUICE_COUNT_FALLBACK_REFUSED;
	case -EREMOTE:
		return SLUICE_COUNT_FALLBACK_RULE;
	case -EPROTONOSUPPORT:
	case -EPROTO:
	case -EACCES:
		return SLUICE_COUNT_FALLBACK_REJECTED;
	case -ETIMEDOUT:
	case -EHOSTUNREACH:
		return SLUICE_COUNT_FALLBACK_SILENT;
	case -ENODEV:
		return SLUICE_COUNT_FALLBACK_NO_DEVICE;
	default:
		return SLUICE_COUNT_FALLBACK_FAILED;
	}
}

/* The channel of a socket in SLUICE_FALLBACK_TRYING. */
static struct sluice_channel *sluice_fallback_channel(struct sluice_fallback *fb)
{
	return rcu_dereference_protected(sluice_sk(fb->own)->channel, lockdep_is_held(&fb->lock));
}

static long sluice_fallback_time_left(const struct sluice_fallback *fb)
{
	return fb->since - jiffies +
	       sluice_setting_jiffies(sluice_sk_net(fb->own), SLUICE_SET_FALLBACK);
}

/* Whether the peer's host answers on the link, though its listener's backlog may be full. */
static bool sluice_fallback_is_answered(struct sluice_fallback *fb)
{
	const struct sluice_link *link = sluice_fallback_channel(fb)->link;

	return sluice_link_is_up(link) && !sluice_link_is_in_doubt(link);
}

/* Returns zero if Sluice's result is final, -EINPROGRESS, or the reason to try TCP. */
static int sluice_fallback_outcome(struct sluice_fallback *fb)
{
	const struct sluice_channel *ch = sluice_fallback_channel(fb);

	if (sluice_sk_state(fb->own) != TCP_SYN_SENT) {
		/* The rule that denied Sluice would deny TCP too, perhaps only after minutes. */
		if (ch->reset_flags & SLUICE_RESET_DENIED)
			return 0;
		if (ch->reset_flags & SLUICE_RESET_DIVERTED)
			return -EREMOTE;
		return sluice_channel_connect_result(ch);
	}
	if (sluice_fallback_time_left(fb) > 0 || sluice_fallback_is_answered(fb))
		return -EINPROGRESS;
	return -ETIMEDOUT;
}

/* The caller has locked the TCP half. Even an immediate failure is reported through sk_err. */
static void sluice_fallback_start_tcp(struct sluice_fallback *fb)
{
	struct socket *tcp;
	int err;

	sluice_fallback_hand_over(fb);
	tcp = sluice_tcp_socket(fb);
	err = __inet_stream_connect(tcp, (struct sockaddr_unsized *)&fb->to, fb->to_len,
				    O_NONBLOCK, 0);
	tcp->state = SS_CONNECTING;
	if (err && err != -EINPROGRESS) {
		WRITE_ONCE(fb->tcp->sk_err, -err);
		sk_error_report(fb->tcp);
	}
}

/*
 * Falls back to TCP. A program can hold a socket's lock for ever, so if the TCP half is locked
 * the switch is left to a later call.
 */
static void sluice_fallback_switch(struct sluice_fallback *fb, int err)
{
	enum sluice_counter reason = sluice_fallback_reason(err);
	bool busy;

	/* A host that has redirected the connect has Sluice, even if the second link has failed. */
	if ((reason == SLUICE_COUNT_FALLBACK_SILENT && sluice_fallback_is_answered(fb)) ||
	    (reason != SLUICE_COUNT_FALLBACK_REFUSED && reason != SLUICE_COUNT_FALLBACK_RULE &&
	     READ_ONCE(sluice_fallback_channel(fb)->first_link)))
		reason = SLUICE_COUNT_FALLBACK_FAILED;
	if (sock_owned_by_user_nocheck(fb->tcp))
		return;
	lock_sock(fb->tcp);
	sluice_channel_fail(sluice_fallback_channel(fb), -ECONNRESET);
	if (!sock_flag(fb->tcp, SOCK_DEAD))
		sluice_fallback_start_tcp(fb);
	release_sock(fb->tcp);
	if (sluice_sock_lock_if_free(fb->own, &busy)) {
		sluice_sock_disconnect(fb->own, 0);
		release_sock(fb->own);
	}

	/* One user's short TCP_USER_TIMEOUT must not send other users to TCP. */
	if (reason == SLUICE_COUNT_FALLBACK_REJECTED ||
	    (reason == SLUICE_COUNT_FALLBACK_SILENT && sluice_fallback_time_left(fb) <= 0))
		sluice_fallback_cache_add(sluice_sk_net(fb->own), &fb->path);
	sluice_fallback_commit_tcp(fb, reason);
}

/* Falls back if Sluice has failed or timed out. Returns whether Sluice's result is final. */
static bool sluice_fallback_review(struct sluice_fallback *fb)
{
	int err = fb->state == SLUICE_FALLBACK_TRYING ? sluice_fallback_outcome(fb) : -EINPROGRESS;

	if (err && err != -EINPROGRESS)
		sluice_fallback_switch(fb, err);
	return !err;
}

void sluice_fallback_update(struct sluice_fallback *fb)
{
	if (sluice_fallback_review(fb))
		sluice_fallback_choose_sluice(fb);
}

void sluice_fallback_work(struct work_struct *work)
{
	struct sluice_fallback *fb = container_of(to_delayed_work(work), struct sluice_fallback,
						  work);
	long delay = SLUICE_LOOK_AGAIN;
	bool connected = false;

	if (mutex_trylock(&fb->lock)) {
		connected = sluice_fallback_review(fb);
		if (sluice_sk_state(fb->own) == TCP_SYN_SENT)
			delay = max(delay, sluice_fallback_time_left(fb));
		mutex_unlock(&fb->lock);
	}
	/* The connection may have been reset before it could wake any waiter. */
	if (connected || sluice_fallback_state(fb) == SLUICE_FALLBACK_SLUICE)
		fb->state_change(fb->own);
	else if (sluice_fallback_state(fb) == SLUICE_FALLBACK_TRYING)
		queue_delayed_work(system_dfl_wq, &fb->work, delay);
}

/*
 * Returns whether a wake-up of the Sluice half may reach the program. The wake-ups of a failed
 * Sluice connect are hidden, since io_uring takes any wake-up for the end of a connect.
 */
static bool sluice_fallback_may_wake(struct sluice_fallback *fb)
{
	enum sluice_fallback_state state = sluice_fallback_state(fb);

	if (state != SLUICE_FALLBACK_TRYING)
		return sluice_fallback_is_sluice(state);
	if (sluice_sk_state(fb->own) != TCP_CLOSE)
		return true;
	mod_delayed_work(system_dfl_wq, &fb->work, 0);
	return false;
}

static void sluice_fallback_pass_on(struct sock *own, bool error)
{
	struct sluice_fallback *fb;

	read_lock_bh(&own->sk_callback_lock);
	fb = own->sk_user_data;
	if (fb && sluice_fallback_may_wake(fb))
		(error ? fb->error_report : fb->state_change)(own);
	read_unlock_bh(&own->sk_callback_lock);
}

void sluice_fallback_error_report(struct sock *own)
{
	sluice_fallback_pass_on(own, true);
}

void sluice_fallback_state_change(struct sock *own)
{
	sluice_fallback_pass_on(own, false);
}

/* Returns -EINPROGRESS, zero if TCP has been chosen at once, or an errno. */
int sluice_fallback_try(struct sluice_fallback *fb, struct sockaddr_unsized *addr, int len)
{
	int err;

	memcpy(&fb->to, addr, len);
	fb->to_len = len;
	fb->since = jiffies;
	WRITE_ONCE(sluice_sk(fb->own)->tentative, true);
	WRITE_ONCE(fb->own->sk_shutdown, READ_ONCE(fb->tcp->sk_shutdown));
	sluice_fallback_set_state(fb, SLUICE_FALLBACK_TRYING);
	err = sluice_sock_connect(fb->inner, addr, len, O_NONBLOCK);
	if (err == -EINPROGRESS) {
		queue_delayed_work(system_dfl_wq, &fb->work,
				   max(sluice_fallback_time_left(fb), 0L));
	} else if (err == -EADDRNOTAVAIL || sluice_route_is_denied(err)) {
		/*
		 * No fallback: TCP would give the server a second connection with these
		 * addresses and ports, or would hang on a denied route.
		 */
		WRITE_ONCE(sluice_sk(fb->own)->tentative, false);
		sluice_fallback_set_state(fb, SLUICE_FALLBACK_FRESH);
	} else {
		sluice_fallback_choose_tcp(fb, sluice_fallback_reason(err));
		err = 0;
	}
	return err;
}
