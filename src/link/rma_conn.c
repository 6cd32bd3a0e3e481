// SPDX-License-Identifier: GPL-2.0-only
/*
 * The handshake of a link's RMA connections, which carry READs and WRITEs.
 *
 * Each end dials its own RMA connections, and only the dialer posts on them. So two dials never
 * collide, and the dialer is the first to send, as iWARP requires. Each end proves that it knows
 * the link's secret.
 */
#include "internal.h"

const struct sluice_rma_ops *sluice_rma_ops __read_mostly;

/* The link's RMA source, or NULL. Call with bottom halves off. */
struct sluice_tx_source *sluice_link_rma_source(struct sluice_link *link)
{
	return rcu_dereference_bh(link->rma_source);
}

/*
 * Installs @rma_source if the link is established and has no RMA source. Returns the link's RMA
 * source, or NULL. Call with bottom halves off.
 */
struct sluice_tx_source *sluice_link_set_rma_source(struct sluice_link *link,
						    struct sluice_tx_source *rma_source)
{
	spin_lock(&link->lock);
	if (!sluice_link_rma_source_locked(link) && sluice_link_is_established(link))
		rcu_assign_pointer(link->rma_source, rma_source);
	rma_source = sluice_link_rma_source_locked(link);
	spin_unlock(&link->lock);
	return rma_source;
}

static void sluice_link_call_rma(struct sluice_link *link,
				 void (*op)(struct sluice_tx_source *rma_source))
{
	struct sluice_tx_source *rma_source;

	rcu_read_lock_bh();
	rma_source = sluice_link_rma_source(link);
	if (rma_source)
		op(rma_source);
	rcu_read_unlock_bh();
}

void sluice_link_notify_rma(struct sluice_link *link)
{
	sluice_link_call_rma(link, sluice_rma_ops->changed);
}

void sluice_link_review_rma(struct sluice_link *link)
{
	sluice_link_call_rma(link, sluice_rma_ops->review);
}

/* Detaches the RMA source of a broken link, and tells the memory layer. */
void sluice_link_stop_rma(struct sluice_link *link)
{
	struct sluice_tx_source *rma_source;

	spin_lock_bh(&link->lock);
	rma_source = sluice_link_rma_source_locked(link);
	RCU_INIT_POINTER(link->rma_source, NULL);
	spin_unlock_bh(&link->lock);
	if (rma_source)
		sluice_rma_ops->broken(rma_source, link->error);
}

static void sluice_rma_conn_init_cm_msg(struct sluice_link *link,
					const struct sluice_rma_dial *dial,
					enum sluice_cm_msg_kind kind, struct sluice_cm_msg *cm_msg,
					struct sluice_conn_params *params)
{
	sluice_cm_msg_init(cm_msg, kind);
	cm_msg->slot = dial->slot;
	cm_msg->serial = cpu_to_le32(dial->serial);
	sluice_link_prove(link, cm_msg, &dial->path);

	sluice_key_fill_params(link->snet, &link->key, params);
	params->cm_msg = cm_msg;
	params->cm_msg_len = sizeof(*cm_msg);
	params->no_data = true;
	params->one_sided = true;
}

/* The path of the link's current or last connection. */
struct sluice_path sluice_link_via(struct sluice_link *link)
{
	struct sluice_path via;

	spin_lock_bh(&link->lock);
	via = link->via;
	spin_unlock_bh(&link->lock);
	return via;
}

/*
 * Dials an RMA connection for the link. The caller has set the ops and owner in @params, and
 * closes *@conn if it is set, even after an error. May sleep.
 */
int sluice_link_dial_rma(struct sluice_link *link, struct sluice_conn **conn,
			 const struct sluice_rma_dial *dial, struct sluice_conn_params *params)
{
	struct sluice_cm_msg cm_msg;
	struct sluice_conn *fresh;

	fresh = sluice_conn_create(link->snet->net, &dial->path);
	if (IS_ERR(fresh))
		return PTR_ERR(fresh);
	WRITE_ONCE(*conn, fresh);

	sluice_rma_conn_init_cm_msg(link, dial, SLUICE_RMA_CONNECT, &cm_msg, params);
	return sluice_conn_dial(fresh, &dial->path, params);
}

/* Whether the private data of an accept proves that the link's peer has accepted @dial. */
bool sluice_link_is_rma_reply(struct sluice_link *link, const struct sluice_rma_dial *dial,
			      const void *data, size_t len)
{
	struct sluice_cm_msg reply;

	return !sluice_link_read_reply(link, &reply, SLUICE_REPLY, data, len) &&
	       reply.slot == dial->slot && le32_to_cpu(reply.serial) == dial->serial &&
	       sluice_link_verify(link, &reply, &dial->path);
}

/*
 * Accepts an RMA connection that sluice_rma_ops->request() took. The caller has set the ops and
 * owner in @params. May sleep.
 */
int sluice_link_accept_rma(struct sluice_link *link, struct sluice_conn *conn,
			   const struct sluice_rma_dial *dial, struct sluice_conn_params *params)
{
	struct sluice_cm_msg cm_msg;

	sluice_rma_conn_init_cm_msg(link, dial, SLUICE_REPLY, &cm_msg, params);
	return sluice_conn_accept(conn, params);
}

/* Refuses a stripe that sluice_rma_ops->request() took, and closes @conn. May sleep. */
void sluice_link_refuse_rma(struct sluice_link *link, struct sluice_conn *conn)
{
	sluice_accept_answer(link->snet, conn, SLUICE_CM_FORBIDDEN);
}

/* Hands the @conn of an RMA_CONNECT to the memory layer. On a refusal, the caller keeps @conn. */
enum sluice_cm_status sluice_rma_conn_request(struct sluice_net *snet, struct sluice_conn *conn,
					      const struct sluice_path *path,
					      const struct sluice_cm_msg *cm_msg)
{
	struct sluice_rma_dial dial = { cm_msg->slot, le32_to_cpu(cm_msg->serial), *path };
	enum sluice_cm_status status;
	struct sluice_link *link;

	if (dial.slot >= SLUICE_WIRE_RMA_SLOTS)
		return SLUICE_CM_INVALID;
	spin_lock(&snet->lock);
	rcu_read_lock_bh();
	link = sluice_link_find_by_nonce(snet, path, cm_msg);
	if (!link) {
		status = SLUICE_CM_UNKNOWN;
	} else if (!sluice_before(link->rma_serials[dial.slot], dial.serial)) {
		status = SLUICE_CM_COLLISION;
	} else {
		link->rma_serials[dial.slot] = dial.serial;
		status = READ_ONCE(link->address.fenced) ? SLUICE_CM_BUSY :
			 sluice_rma_ops->request(link, conn, &dial);
	}
	rcu_read_unlock_bh();
	spin_unlock(&snet->lock);
	return status;
}
