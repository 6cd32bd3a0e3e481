// SPDX-License-Identifier: GPL-2.0-only
/*
 * Trying Sluice, and falling back to TCP.
 *
 * The program sees one connect that is in progress. Whoever looks first, one of its
 * calls or the work item, finds that Sluice has failed and starts TCP's.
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

/* Of a socket that is trying. */
static struct sluice_channel *sluice_fallback_channel(struct sluice_fallback *fb)
{
	return rcu_dereference_protected(sluice_sk(fb->own)->channel, lockdep_is_held(&fb->lock));
}

static long sluice_fallback_time_left(const struct sluice_fallback *fb)
{
	return fb->since - jiffies +
	       sluice_setting_jiffies(sluice_sk_net(fb->own), SLUICE_SET_FALLBACK);
}

/* A host that answers is not silent, though its listener's backlog may be full. */
static bool sluice_fallback_is_answered(struct sluice_fallback *fb)
{
	const struct sluice_link *link = sluice_fallback_channel(fb)->link;

	return sluice_link_is_up(link) && !sluice_link_is_in_doubt(link);
}

/* Returns zero if Sluice has the last word, -EINPROGRESS, or why TCP is to be tried. */
static int sluice_fallback_outcome(struct sluice_fallback *fb)
{
	const struct sluice_channel *ch = sluice_fallback_channel(fb);

	if (sluice_sk_state(fb->own) != TCP_SYN_SENT) {
		/* The same rule would refuse TCP, and perhaps only after minutes. */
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

/* On the locked TCP half. The program learns of any failure as it would of a late one. */
static void sluice_fallback_start_tcp(struct sluice_fallback *fb)
{
	int err = __inet_stream_connect(fb->sock, (struct sockaddr_unsized *)&fb->to,
					fb->to_len, O_NONBLOCK, 0);

	fb->sock->state = SS_CONNECTING;
	if (err && err != -EINPROGRESS) {
		WRITE_ONCE(fb->tcp->sk_err, -err);
		sk_error_report(fb->tcp);
	}
}

/* A program can hold a socket's lock for ever, so this may leave the job to a later call. */
static void sluice_fallback_switch(struct sluice_fallback *fb, int err)
{
	enum sluice_counter reason = sluice_fallback_reason(err);
	bool busy;

	/* A host that has redirected the connect has Sluice, whatever became of the second link. */
	if ((reason == SLUICE_COUNT_FALLBACK_SILENT && sluice_fallback_is_answered(fb)) ||
	    (reason != SLUICE_COUNT_FALLBACK_REFUSED && reason != SLUICE_COUNT_FALLBACK_RULE &&
	     READ_ONCE(sluice_fallback_channel(fb)->first_link)))
		reason = SLUICE_COUNT_FALLBACK_FAILED;
	if (!sluice_sock_lock_if_free(fb->tcp, &busy))
		return;
	sluice_channel_fail(sluice_fallback_channel(fb), -ECONNRESET);
	if (!sock_flag(fb->tcp, SOCK_DEAD))
		sluice_fallback_start_tcp(fb);
	release_sock(fb->tcp);
	if (sluice_sock_lock_if_free(fb->own, &busy)) {
		sluice_sock_disconnect(fb->own, 0);
		release_sock(fb->own);
	}

	/* One user's short TCP_USER_TIMEOUT must not send the others to TCP. */
	if (reason == SLUICE_COUNT_FALLBACK_REJECTED ||
	    (reason == SLUICE_COUNT_FALLBACK_SILENT && sluice_fallback_time_left(fb) <= 0))
		sluice_fallback_cache_add(sluice_sk_net(fb->own), &fb->path);
	sluice_fallback_choose_tcp(fb, reason);
}

/* Falls back if it is time. Returns whether Sluice has connected, or has been denied. */
static bool sluice_fallback_review(struct sluice_fallback *fb)
{
	int err = fb->state == SLUICE_FALLBACK_TRYING ? sluice_fallback_outcome(fb) : -EINPROGRESS;

	if (err && err != -EINPROGRESS)
		sluice_fallback_switch(fb, err);
	return !err;
}

void sluice_fallback_settle(struct sluice_fallback *fb)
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
	/* It may have been reset before it could wake anybody. */
	if (connected || sluice_fallback_state(fb) == SLUICE_FALLBACK_SLUICE)
		fb->state_change(fb->own);
	else if (sluice_fallback_state(fb) == SLUICE_FALLBACK_TRYING)
		queue_delayed_work(system_dfl_wq, &fb->work, delay);
}

/*
 * The wake-ups of a failure stay hidden: after any, io_uring takes a connect for ended.
 * Returns whether the program is to have this one.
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
		/* TCP would give the server a second connection with these addresses, or hang. */
		WRITE_ONCE(sluice_sk(fb->own)->tentative, false);
		sluice_fallback_set_state(fb, SLUICE_FALLBACK_FRESH);
	} else {
		sluice_fallback_choose_tcp(fb, sluice_fallback_reason(err));
		err = 0;
	}
	return err;
}
