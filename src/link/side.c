// SPDX-License-Identifier: GPL-2.0-only
/*
 * Making a link's side connections, which carry READs and WRITEs.
 *
 * Each end dials its own, and only the dialer posts on it. So two dials never
 * collide, and the dialer is the first to send, as iWARP demands. The link's token
 * shows whose side it is.
 */
#include "internal.h"

const struct sluice_bridge_ops *sluice_bridge_ops __read_mostly;

static void sluice_side_params(struct sluice_link *link, struct sluice_conn_params *params,
			       const struct sluice_greeting *greeting)
{
	params->spread = sluice_key_spread(&link->key);
	params->greeting = greeting;
	params->greeting_len = sizeof(*greeting);
	params->no_data = true;
	params->one_sided = true;
}

/* The path that the link now takes. */
struct sluice_path sluice_link_via(struct sluice_link *link)
{
	struct sluice_path via;

	spin_lock_bh(&link->lock);
	via = link->via;
	spin_unlock_bh(&link->lock);
	return via;
}

/*
 * Dials the link's side number @serial, on that path. @params has the owner.
 * The caller closes *@conn if it is set, even after an error. May sleep.
 */
int sluice_link_dial_side(struct sluice_link *link, struct sluice_conn **conn, u32 serial,
			  struct sluice_conn_params *params)
{
	struct sluice_path path = sluice_link_via(link);
	struct sluice_greeting greeting;
	struct sluice_conn *fresh;

	fresh = sluice_conn_create(link->host->net, &path);
	if (IS_ERR(fresh))
		return PTR_ERR(fresh);
	WRITE_ONCE(*conn, fresh);

	sluice_greeting_init(&greeting, SLUICE_SIDE);
	greeting.instance = cpu_to_le64(link->host->instance);
	greeting.nonce = cpu_to_le64(link->nonce);
	greeting.serial = cpu_to_le32(serial);
	greeting.flags = link->acceptor ? SLUICE_GREETING_ACCEPTOR : 0;
	sluice_side_params(link, params, &greeting);
	return sluice_conn_dial(fresh, &path, params);
}

/* Likewise, for one that the knock callback took. */
int sluice_link_accept_side(struct sluice_link *link, struct sluice_conn *conn,
			    struct sluice_conn_params *params)
{
	struct sluice_greeting greeting;

	sluice_greeting_init(&greeting, SLUICE_VERDICT);
	sluice_side_params(link, params, &greeting);
	return sluice_conn_accept(conn, params);
}

/* Hands a peer's side connection to its link, unless it returns a refusal. */
enum sluice_verdict sluice_side_request(struct sluice_host *host, struct sluice_conn *conn,
					const struct sluice_greeting *greeting)
{
	enum sluice_verdict verdict = SLUICE_VERDICT_UNKNOWN;
	struct sluice_link *link;

	spin_lock(&host->lock);
	rcu_read_lock_bh();
	link = sluice_host_find_token(host, greeting);
	if (link)
		verdict = sluice_bridge_ops->knock(link, conn, le32_to_cpu(greeting->serial));
	rcu_read_unlock_bh();
	spin_unlock(&host->lock);
	return verdict;
}
