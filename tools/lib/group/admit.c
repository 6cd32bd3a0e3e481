// SPDX-License-Identifier: MIT
/*
 * Deciding whether the other end of a new connection is one of the group's own.
 *
 * Without a secret, each end asks the kernel whose the other socket is. With one:
 *
 *	dialer			listener
 *	CHALLENGE	->
 *			<-	CHALLENGE
 *	PROOF		->
 *			<-	PROOF
 *
 * The dialer proves first, so a stranger who calls learns nothing to test guesses against.
 * A proof covers both addresses, so one who is called cannot pass it on to a member.
 * Until an end is satisfied it sends nothing else, and takes nothing else but a refusal.
 */
#include <sodium.h>
#include <sys/stat.h>

#include "group.h"

_Static_assert(SLUICE_WIRE_PROOF == crypto_auth_BYTES, "a proof is one HMAC");
_Static_assert(SLUICE_SECRET_SIZE == crypto_auth_KEYBYTES, "the secret is its key");

static int sluice_admit_deny(struct sluice_conn *conn, enum sluice_denial denial)
{
	conn->admission.denial = denial;
	return -EACCES;
}

/* -ENOTCONN means that a connect has failed. */
static int sluice_admit_check_user(struct sluice_conn *conn)
{
	socklen_t len = sizeof(__u32);
	struct stat own;
	__u32 uid;

	if (getsockopt(conn->watch.fd, SOL_SLUICE, SLUICE_SO_PEER_UID, &uid, &len) ||
	    fstat(conn->watch.fd, &own))
		return -errno;
	if (uid != own.st_uid)
		return sluice_admit_deny(conn, SLUICE_DENIED_USER);
	conn->admission.stage = SLUICE_ADMITTED;
	return 0;
}

static bool sluice_admit_is_listed(const struct sluice_group *group,
				   const union sluice_address *caller,
				   const struct sluice_message *message)
{
	const struct sluice_hosts *hosts = &group->entry.hosts;
	/* A HELLO needs the group's nonce, which only a member has been told. */
	bool proves = group->secret.known || message->type == SLUICE_MSG_HELLO;

	for (__u32 i = 0; i < hosts->count; i++) {
		/* A member of the other family has to call from an address that no line has. */
		if (sluice_address_same_host(&hosts->addresses[i], caller) ||
		    (proves && hosts->addresses[i].any.sa_family != caller->any.sa_family))
			return true;
	}
	return false;
}

/* Notes the connection's ends, the dialer's first. */
static int sluice_admit_find_ends(struct sluice_conn *conn)
{
	struct sluice_admission *admission = &conn->admission;
	socklen_t own_len = sizeof(admission->ends[0]), other_len = own_len;

	if (getsockname(conn->watch.fd, &admission->ends[!admission->dialed].any, &own_len) ||
	    getpeername(conn->watch.fd, &admission->ends[admission->dialed].any, &other_len))
		return -errno;
	return 0;
}

static void sluice_admit_make_proof(const struct sluice_group *group,
				    const struct sluice_admission *admission, bool of_dialer,
				    unsigned char proof[SLUICE_WIRE_PROOF])
{
	struct {
		unsigned char role;
		struct {
			struct sluice_ip ip;
			unsigned char port[2], nonce[SLUICE_WIRE_NONCE];
		} ends[2];
	} text = { .role = of_dialer ? 'D' : 'L' };

	for (int i = 0; i < 2; i++) {
		text.ends[i].ip = sluice_address_ip(&admission->ends[i]);
		sluice_put_le(text.ends[i].port, sluice_address_port(&admission->ends[i]), 2);
		memcpy(text.ends[i].nonce, admission->nonces[i], SLUICE_WIRE_NONCE);
	}
	crypto_auth(proof, (const unsigned char *)&text, sizeof(text), group->secret.key);
}

static void sluice_admit_challenge(struct sluice_group *group, struct sluice_conn *conn)
{
	unsigned char *nonce = conn->admission.nonces[!conn->admission.dialed];

	randombytes_buf(nonce, SLUICE_WIRE_NONCE);
	sluice_conn_send(group, conn, (struct sluice_message){
		.type = SLUICE_MSG_CHALLENGE, .data = nonce, .len = SLUICE_WIRE_NONCE });
}

static void sluice_admit_prove(struct sluice_group *group, struct sluice_conn *conn)
{
	unsigned char proof[SLUICE_WIRE_PROOF];

	sluice_admit_make_proof(group, &conn->admission, conn->admission.dialed, proof);
	sluice_conn_send(group, conn, (struct sluice_message){
		.type = SLUICE_MSG_PROOF, .data = proof, .len = sizeof(proof) });
}

/* A dial has ended, well or not. */
int sluice_admit_dialed(struct sluice_group *group, struct sluice_conn *conn)
{
	int ret;

	conn->admission.stage = SLUICE_AWAITING_CHALLENGE;
	if (!group->secret.known)
		return sluice_admit_check_user(conn);
	ret = sluice_admit_find_ends(conn);
	if (!ret)
		sluice_admit_challenge(group, conn);
	return ret;
}

/* A caller's first message has come. */
static int sluice_admit_called(struct sluice_group *group, struct sluice_conn *conn,
			       const struct sluice_message *message)
{
	int ret = sluice_admit_find_ends(conn);

	if (ret)
		return ret;
	if (group->listed_only &&
	    !sluice_admit_is_listed(group, &conn->admission.ends[0], message))
		return sluice_admit_deny(conn, SLUICE_DENIED_ADDRESS);
	if (group->secret.known)
		return 0;
	if (message->type == SLUICE_MSG_CHALLENGE)
		return sluice_admit_deny(conn, SLUICE_DENIED_SECRET);
	return sluice_admit_check_user(conn) ?: conn->received(group, conn, message);
}

static int sluice_admit_challenged(struct sluice_group *group, struct sluice_conn *conn,
				   const struct sluice_message *message)
{
	struct sluice_admission *admission = &conn->admission;

	if (message->type != SLUICE_MSG_CHALLENGE)
		return sluice_admit_deny(conn, SLUICE_DENIED_SECRET);
	memcpy(admission->nonces[admission->dialed], message->data, SLUICE_WIRE_NONCE);
	if (admission->dialed)
		sluice_admit_prove(group, conn);
	else
		sluice_admit_challenge(group, conn);
	admission->stage = SLUICE_AWAITING_PROOF;
	return 0;
}

static int sluice_admit_verify(struct sluice_group *group, struct sluice_conn *conn,
			       const struct sluice_message *message)
{
	unsigned char proof[SLUICE_WIRE_PROOF];

	sluice_admit_make_proof(group, &conn->admission, !conn->admission.dialed, proof);
	if (message->type != SLUICE_MSG_PROOF || sodium_memcmp(proof, message->data, sizeof(proof)))
		return sluice_admit_deny(conn, SLUICE_DENIED_SECRET);
	if (!conn->admission.dialed)
		sluice_admit_prove(group, conn);
	conn->admission.stage = SLUICE_ADMITTED;
	sluice_conn_flush(group, conn);
	return 0;
}

/* Takes a message from an end that has not been admitted. -EACCES means that it never will be. */
int sluice_admit_receive(struct sluice_group *group, struct sluice_conn *conn,
			 const struct sluice_message *message)
{
	bool secret = group->secret.known;
	int ret;

	if (conn->admission.dialed && message->type == SLUICE_MSG_REFUSE)
		return conn->received(group, conn, message);
	if (conn->admission.stage == SLUICE_AWAITING_PROOF)
		return sluice_admit_verify(group, conn, message);
	if (conn->admission.dialed)
		return secret ? sluice_admit_challenged(group, conn, message) : -EPROTO;
	/* Without a secret, the message's handler may have freed the connection. */
	ret = sluice_admit_called(group, conn, message);
	return ret || !secret ? ret : sluice_admit_challenged(group, conn, message);
}
