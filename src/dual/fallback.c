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
static struct sluice_channel *sluice_dual_channel(struct sluice_dual *dual)
{
	return rcu_dereference_protected(sluice_sk(dual->own)->channel,
					 lockdep_is_held(&dual->lock));
}

static long sluice_dual_time_left(const struct sluice_dual *dual)
{
	return dual->since - jiffies +
	       sluice_setting_jiffies(sluice_sk_net(dual->own), SLUICE_SET_FALLBACK);
}

/* A host that answers is not silent, though its listener's backlog may be full. */
static bool sluice_dual_is_answered(struct sluice_dual *dual)
{
	const struct sluice_link *link = sluice_dual_channel(dual)->link;

	return sluice_link_is_up(link) && !sluice_link_is_in_doubt(link);
}

/* Returns zero if Sluice has the last word, -EINPROGRESS, or why TCP is to be tried. */
static int sluice_dual_outcome(struct sluice_dual *dual)
{
	const struct sluice_channel *ch = sluice_dual_channel(dual);

	if (sluice_sk_state(dual->own) != TCP_SYN_SENT) {
		/* The same rule would refuse TCP, and perhaps only after minutes. */
		if (ch->reset_flags & SLUICE_RESET_DENIED)
			return 0;
		if (ch->reset_flags & SLUICE_RESET_DIVERTED)
			return -EREMOTE;
		return sluice_channel_connect_result(ch);
	}
	if (sluice_dual_time_left(dual) > 0 || sluice_dual_is_answered(dual))
		return -EINPROGRESS;
	return -ETIMEDOUT;
}

/* On the locked TCP half. The program learns of any failure as it would of a late one. */
static void sluice_dual_start_tcp(struct sluice_dual *dual)
{
	int err = __inet_stream_connect(dual->sock, (struct sockaddr_unsized *)&dual->to,
					dual->to_len, O_NONBLOCK, 0);

	dual->sock->state = SS_CONNECTING;
	if (err && err != -EINPROGRESS) {
		WRITE_ONCE(dual->tcp->sk_err, -err);
		sk_error_report(dual->tcp);
	}
}

/* A program can hold a socket's lock for ever, so this may leave the job to a later call. */
static void sluice_dual_fall_back(struct sluice_dual *dual, int err)
{
	enum sluice_counter reason = sluice_fallback_reason(err);
	bool busy;

	/* A host that has redirected the connect has Sluice, whatever became of the second link. */
	if ((reason == SLUICE_COUNT_FALLBACK_SILENT && sluice_dual_is_answered(dual)) ||
	    (reason != SLUICE_COUNT_FALLBACK_REFUSED && reason != SLUICE_COUNT_FALLBACK_RULE &&
	     READ_ONCE(sluice_dual_channel(dual)->first_link)))
		reason = SLUICE_COUNT_FALLBACK_FAILED;
	if (!sluice_sock_lock_if_free(dual->tcp, &busy))
		return;
	sluice_channel_fail(sluice_dual_channel(dual), -ECONNRESET);
	if (!sock_flag(dual->tcp, SOCK_DEAD))
		sluice_dual_start_tcp(dual);
	release_sock(dual->tcp);
	if (sluice_sock_lock_if_free(dual->own, &busy)) {
		sluice_sock_disconnect(dual->own, 0);
		release_sock(dual->own);
	}

	/* One user's short TCP_USER_TIMEOUT must not send the others to TCP. */
	if (reason == SLUICE_COUNT_FALLBACK_REJECTED ||
	    (reason == SLUICE_COUNT_FALLBACK_SILENT && sluice_dual_time_left(dual) <= 0))
		sluice_absentee_add(sluice_sk_net(dual->own), &dual->path);
	sluice_dual_choose_tcp(dual, reason);
}

/* Falls back if it is time. Returns whether Sluice has connected, or has been denied. */
static bool sluice_dual_review(struct sluice_dual *dual)
{
	int err = dual->state == SLUICE_DUAL_TRYING ? sluice_dual_outcome(dual) : -EINPROGRESS;

	if (err && err != -EINPROGRESS)
		sluice_dual_fall_back(dual, err);
	return !err;
}

void sluice_dual_settle(struct sluice_dual *dual)
{
	if (sluice_dual_review(dual))
		sluice_dual_choose_sluice(dual);
}

void sluice_dual_work(struct work_struct *work)
{
	struct sluice_dual *dual = container_of(to_delayed_work(work), struct sluice_dual, work);
	long delay = SLUICE_LOOK_AGAIN;
	bool connected = false;

	if (mutex_trylock(&dual->lock)) {
		connected = sluice_dual_review(dual);
		if (sluice_sk_state(dual->own) == TCP_SYN_SENT)
			delay = max(delay, sluice_dual_time_left(dual));
		mutex_unlock(&dual->lock);
	}
	/* It may have been reset before it could wake anybody. */
	if (connected || sluice_dual_state(dual) == SLUICE_DUAL_SLUICE)
		dual->state_change(dual->own);
	else if (sluice_dual_state(dual) == SLUICE_DUAL_TRYING)
		queue_delayed_work(system_dfl_wq, &dual->work, delay);
}

/*
 * The wake-ups of a failure stay hidden: after any, io_uring takes a connect for ended.
 * Returns whether the program is to have this one.
 */
static bool sluice_dual_may_wake(struct sluice_dual *dual)
{
	enum sluice_dual_state state = sluice_dual_state(dual);

	if (state != SLUICE_DUAL_TRYING)
		return sluice_dual_is_sluice(state);
	if (sluice_sk_state(dual->own) != TCP_CLOSE)
		return true;
	mod_delayed_work(system_dfl_wq, &dual->work, 0);
	return false;
}

static void sluice_dual_pass_on(struct sock *own, bool error)
{
	struct sluice_dual *dual;

	read_lock_bh(&own->sk_callback_lock);
	dual = own->sk_user_data;
	if (dual && sluice_dual_may_wake(dual))
		(error ? dual->error_report : dual->state_change)(own);
	read_unlock_bh(&own->sk_callback_lock);
}

void sluice_dual_error_report(struct sock *own)
{
	sluice_dual_pass_on(own, true);
}

void sluice_dual_state_change(struct sock *own)
{
	sluice_dual_pass_on(own, false);
}

/* Returns -EINPROGRESS, zero if TCP has been chosen at once, or an errno. */
int sluice_dual_try(struct sluice_dual *dual, struct sockaddr_unsized *addr, int len)
{
	int err;

	memcpy(&dual->to, addr, len);
	dual->to_len = len;
	dual->since = jiffies;
	WRITE_ONCE(sluice_sk(dual->own)->tentative, true);
	WRITE_ONCE(dual->own->sk_shutdown, READ_ONCE(dual->tcp->sk_shutdown));
	sluice_dual_set_state(dual, SLUICE_DUAL_TRYING);
	err = sluice_sock_connect(dual->inner, addr, len, O_NONBLOCK);
	if (err == -EINPROGRESS) {
		queue_delayed_work(system_dfl_wq, &dual->work,
				   max(sluice_dual_time_left(dual), 0L));
	} else if (err == -EADDRNOTAVAIL || sluice_route_is_denied(err)) {
		/* TCP would give the server a second connection with these addresses, or hang. */
		WRITE_ONCE(sluice_sk(dual->own)->tentative, false);
		sluice_dual_set_state(dual, SLUICE_DUAL_FRESH);
	} else {
		sluice_dual_choose_tcp(dual, sluice_fallback_reason(err));
		err = 0;
	}
	return err;
}
