// SPDX-License-Identifier: GPL-2.0-only
/* A RESUME for a live link that is right in all but one bit. */
#include "fuzz.h"

static struct {
	struct sock *sk;
	u8 bit;
	struct completion answered;
} forgery;

static void forger_connected(struct sluice_conn *conn, const void *data, size_t len)
{
	die("a RESUME with a wrong token or proof has been accepted");
}

static void forger_failed(struct sluice_conn *conn, int err, const void *data, size_t len)
{
	struct sluice_cm_msg reply;

	if (data) {
		CHECK(!sluice_cm_msg_parse(&reply, data, len));
		CHECK(reply.status == SLUICE_CM_UNKNOWN);
		goal_reach("forged token");
	}
	complete(&forgery.answered);
}

static const struct sluice_conn_ops forger_ops = {
	.connected = forger_connected,
	.failed = forger_failed,
};

static void forger_greet(struct sluice_link *link, struct sluice_cm_msg *cm_msg)
{
	sluice_cm_msg_init(cm_msg, SLUICE_RESUME);
	cm_msg->serial = link->resume.highest + 2;
	cm_msg->max_packet = SLUICE_BUFFER_SIZE;
	cm_msg->credits = SLUICE_CREDITS;
	sluice_link_prove(link, cm_msg, &link->via);
	if (forgery.bit < 64)
		cm_msg->proof ^= 1ULL << forgery.bit;
	else if (forgery.bit < 128)
		cm_msg->nonce ^= 1ULL << forgery.bit % 64;
	else if (forgery.bit < 224)
		cm_msg->instance ^= 1ULL << forgery.bit % 64;
	else
		cm_msg->flags ^= SLUICE_CM_MSG_ACCEPTOR;
}

static void forger_dial(void)
{
	struct sluice_link *link = forgery.sk->ch->link;
	struct sluice_path path = link->via;
	struct sluice_cm_msg cm_msg;
	struct sluice_conn_params params = {
		.ops = &forger_ops,
		.cm_msg = &cm_msg,
		.cm_msg_len = sizeof(cm_msg),
	};
	struct sluice_conn *conn;

	forger_greet(link, &cm_msg);
	init_completion(&forgery.answered);
	conn = sluice_conn_create(&nets[forgery.sk->host], &path);
	if (IS_ERR(conn))
		return;
	if (!sluice_conn_dial(conn, &path, &params))
		wait_for_completion_timeout(&forgery.answered, HZ / 10);
	sluice_conn_close(conn);
}

static bool sock_is_open(const struct sock *sk)
{
	return sk && sk->ch && sk->ch->state == SLUICE_CHANNEL_OPEN;
}

void forge_resume(u8 a, u8 b)
{
	const struct sluice_link *target;
	const struct sluice_conn *conn;
	struct sock *sk;

	tasks_unpause();
	tasks_finish_call();
	sk = sock_choose(a);
	if (!sock_is_open(sk) || !sock_is_open(sk->peer) || sk->local)
		return;
	note("host %d FORGES a resume", sk->host);
	target = sk->peer->ch->link;
	conn = target->conn;
	forgery.sk = sk;
	forgery.bit = b;
	tasks_call(forger_dial);
	if (promise_is_calm())
		CHECK(target->state == SLUICE_LINK_S_UP && target->conn == conn);
}
