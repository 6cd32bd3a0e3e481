// SPDX-License-Identifier: GPL-2.0-only
/*
 * A link's secret, and the proofs that the sender of a CM message knows the secret.
 *
 * The secret is sent once, in the WELCOME to a dialer whose address has been confirmed. A proof
 * is a SipHash of the whole CM message and the two addresses, so it is useless on another path.
 * The rising serial in the CM message prevents a replay attack on the same path.
 */
#include "internal.h"

void sluice_link_take_secret(struct sluice_link *link, const struct sluice_cm_msg *welcome)
{
	link->secret.key[0] = le64_to_cpu(welcome->nonce);
	link->secret.key[1] = le64_to_cpu(welcome->proof);
}

void sluice_link_make_secret(struct sluice_link *link, struct sluice_cm_msg *welcome)
{
	welcome->nonce = cpu_to_le64(get_random_u64());
	welcome->proof = cpu_to_le64(get_random_u64());
	sluice_link_take_secret(link, welcome);
}

__le64 sluice_link_proof(const struct sluice_link *link, const struct sluice_cm_msg *cm_msg,
			 const struct in6_addr *sender, const struct in6_addr *receiver)
{
	struct {
		struct sluice_cm_msg cm_msg;
		struct in6_addr sender, receiver;
	} __aligned(SIPHASH_ALIGNMENT) text = { *cm_msg, *sender, *receiver };

	text.cm_msg.proof = 0;
	return cpu_to_le64(siphash(&text, sizeof(text), &link->secret));
}

/* Names the link in a CM message that is otherwise complete, and adds the proof for @path. */
void sluice_link_prove(const struct sluice_link *link, struct sluice_cm_msg *cm_msg,
		       const struct sluice_path *path)
{
	cm_msg->instance = cpu_to_le64(link->snet->instance);
	cm_msg->nonce = cpu_to_le64(link->nonce);
	cm_msg->flags |= link->acceptor ? SLUICE_CM_MSG_ACCEPTOR : 0;
	cm_msg->proof = sluice_link_proof(link, cm_msg, &path->local, &path->remote);
}

/* Whether a CM message that came on @path is from the other end of this link. */
bool sluice_link_verify(const struct sluice_link *link, const struct sluice_cm_msg *cm_msg,
			const struct sluice_path *path)
{
	/* SLUICE_CM_MSG_ACCEPTOR tells the ends apart if both are in one namespace. */
	return le64_to_cpu(cm_msg->nonce) == link->nonce &&
	       le64_to_cpu(cm_msg->instance) == link->peer_instance &&
	       !(cm_msg->flags & SLUICE_CM_MSG_ACCEPTOR) == link->acceptor &&
	       cm_msg->proof == sluice_link_proof(link, cm_msg, &path->remote, &path->local);
}

/*
 * The proof in the first packet after a resume, which the dialer sends only after a valid
 * RESUMED. A third party that received a RESUME in the peer's place cannot make this proof, and
 * so cannot take over the link.
 */
__le64 sluice_link_first_proof(const struct sluice_link *link, bool ours)
{
	struct sluice_cm_msg text = { .serial = cpu_to_le32(link->resume.generation) };
	const struct sluice_path *path = &link->via;

	return ours ? sluice_link_proof(link, &text, &path->local, &path->remote) :
		      sluice_link_proof(link, &text, &path->remote, &path->local);
}
