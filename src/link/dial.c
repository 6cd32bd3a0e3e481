// SPDX-License-Identifier: GPL-2.0-only
/* The dialing end of a link's handshake. accept.c describes the exchange. */
#include "internal.h"

void sluice_report_version(const struct in6_addr *peer, const struct sluice_cm_msg *cm_msg)
{
	pr_warn_ratelimited("%pI6c speaks protocol versions %u to %u, and this host %u to %u\n",
			    peer, cm_msg->min_version, cm_msg->version,
			    SLUICE_WIRE_MIN_VERSION, SLUICE_WIRE_VERSION);
}

/* Returns zero for a valid CM message of this @kind, or else an errno for connect(). */
int sluice_link_read_reply(struct sluice_link *link, struct sluice_cm_msg *reply,
			   enum sluice_cm_msg_kind kind, const void *data, size_t len)
{
	enum sluice_cm_status status = sluice_cm_msg_parse(reply, data, len);

	if (status == SLUICE_CM_VERSION) {
		sluice_report_version(&link->key.path.remote, reply);
		return -EPROTO;
	}
	/* A listener that is not Sluice has the port. */
	return status || reply->kind != kind ? -EPROTONOSUPPORT : 0;
}

/* Returns the errno that a refusal stands for: -ESTALE if the peer does not know the link. */
int sluice_link_read_refusal(struct sluice_link *link, struct sluice_cm_msg *refusal,
			     const void *data, size_t len)
{
	int err = sluice_link_read_reply(link, refusal, SLUICE_REPLY, data, len);

	if (err)
		return err;
	switch (refusal->status) {
	case SLUICE_CM_COLLISION:
	case SLUICE_CM_BUSY:
		return -EBUSY;
	case SLUICE_CM_UNCONFIRMED:
	case SLUICE_CM_FORBIDDEN:
		return -EACCES;
	case SLUICE_CM_LIMIT:
		return -EUSERS;
	case SLUICE_CM_UNKNOWN:
		return sluice_link_is_established(link) ? -ESTALE : -EPROTO;
	default:
		return -EPROTO;
	}
}

static void sluice_link_welcomed(struct sluice_link *link, const void *data, size_t len)
{
	struct sluice_cm_msg welcome;
	int err;

	err = sluice_link_read_reply(link, &welcome, SLUICE_WELCOME, data, len);
	if (err) {
		sluice_link_break_locked(link, err, false, sluice_link_explain(err));
	} else {
		link->welcome = welcome;
		sluice_link_kick(link);
	}
}

static void sluice_link_connected(struct sluice_conn *conn, const void *data, size_t len)
{
	struct sluice_link *link = conn->owner;

	spin_lock(&link->lock);
	if (conn == link->conn)
		sluice_link_welcomed(link, data, len);
	else
		sluice_attempts_event(link, conn, 0, data, len);
	spin_unlock(&link->lock);
}

static void sluice_link_failed(struct sluice_conn *conn, int err, const void *data, size_t len)
{
	struct sluice_link *link = conn->owner;
	struct sluice_cm_msg refusal;

	spin_lock(&link->lock);
	if (conn != link->conn) {
		sluice_attempts_event(link, conn, err, data, len);
	} else if (err == -EMSGSIZE || err == -EBADMSG) {
		sluice_link_fault(link, err == -EMSGSIZE ? SLUICE_FAULT_OVERSIZED :
							   SLUICE_FAULT_TRUNCATED);
	} else if (err == -EILSEQ) {
		sluice_count(link->snet, SLUICE_COUNT_SENDS_GARBLED, 1);
		sluice_link_interrupt(link, -ECONNRESET, "the peer's device garbled a send");
	} else {
		err = data ? sluice_link_read_refusal(link, &refusal, data, len) : err;
		/* A localhost connection ends only when its other end closes. */
		sluice_link_interrupt(link, err, sluice_link_is_loopback(link) &&
				      !link->nr_channels ?
				      NULL : sluice_link_explain(err));
	}
	spin_unlock(&link->lock);
}

static const struct sluice_conn_ops sluice_link_conn_ops = {
	.connected = sluice_link_connected,
	.failed = sluice_link_failed,
	.received = sluice_receiver_packet,
	.sent = sluice_sender_completed,
};

/* The interface that has the local address of @path, or zero. May sleep. */
int sluice_link_interface(struct sluice_link *link, const struct sluice_path *path)
{
	if (ipv6_addr_equal(&path->local, &link->key.path.local))
		return link->ifindex;
	return max(sluice_listeners_try_lookup(link->snet, path), 0);
}

/* Fills in a CM message for the link's packet connection on @path, and @params to carry it. */
void sluice_link_init_cm_msg(struct sluice_link *link, enum sluice_cm_msg_kind kind,
			     const struct sluice_path *path, struct sluice_cm_msg *cm_msg,
			     struct sluice_conn_params *params)
{
	lockdep_assert_held(&link->setup);
	sluice_cm_msg_init(cm_msg, kind);
	cm_msg->instance = cpu_to_le64(link->snet->instance);
	cm_msg->serial = cpu_to_le32(atomic_inc_return(&link->snet->serial));
	cm_msg->first_seq = cpu_to_le32(link->flow.next);
	cm_msg->max_packet = cpu_to_le32(SLUICE_BUFFER_SIZE);
	cm_msg->credits = cpu_to_le16(SLUICE_CREDITS);
	cm_msg->slot = link->key.slot;
	cm_msg->traffic_class = link->key.traffic_class;
	cm_msg->interface = cpu_to_le32(sluice_link_interface(link, path));

	*params = (struct sluice_conn_params) {
		.ops = &sluice_link_conn_ops,
		.owner = link,
		.cm_msg = cm_msg,
		.cm_msg_len = sizeof(*cm_msg),
	};
	sluice_key_fill_params(link->snet, &link->key, params);
}

static int sluice_link_send_hello(struct sluice_link *link)
{
	const struct sluice_path *path = &link->key.path;
	struct sluice_conn_params params;
	struct sluice_cm_msg hello;
	struct sluice_conn *conn;
	int ifindex;

	if (!sluice_link_is_loopback(link) &&
	    !sluice_prefixes_allow(&link->snet->prefixes, &path->remote))
		return -EPERM;
	/* Another link has this link's key by now, or may get it. */
	if (READ_ONCE(link->address.no_new_channels))
		return -ECONNRESET;
	/* The peer will send a QUERY to the local address, which therefore needs a listener. */
	ifindex = sluice_link_is_loopback(link) ? LOOPBACK_IFINDEX :
						  sluice_listeners_lookup(link->snet, path);
	if (ifindex < 0)
		return ifindex;
	if (!sluice_link_set_interface(link, ifindex))
		return -EADDRNOTAVAIL;

	conn = sluice_conn_create(link->snet->net, path);
	if (IS_ERR(conn))
		return PTR_ERR(conn);
	spin_lock_bh(&link->lock);
	link->conn = conn;
	spin_unlock_bh(&link->lock);

	sluice_link_init_cm_msg(link, SLUICE_HELLO, path, &hello, &params);
	hello.nonce = cpu_to_le64(link->nonce);
	return sluice_conn_dial(conn, path, &params);
}

void sluice_link_dial(struct sluice_link *link)
{
	u64 nonce = get_random_u64();
	int err;

	if (!sluice_link_is_loopback(link) && !sluice_dials_ask(link, READ_ONCE(link->failures)))
		return;
	link->dials.hello_at = jiffies;
	spin_lock_bh(&link->lock);
	link->nonce = nonce;
	link->welcome.kind = 0;
	sluice_link_set_state(link, SLUICE_LINK_S_DIALING);
	spin_unlock_bh(&link->lock);

	err = sluice_link_send_hello(link);
	if (err)
		sluice_link_break(link, err, false, sluice_link_explain(err));
}

/* Brings the link up if the peer has accepted, or gives up the dial if no channel is left. */
void sluice_link_finish_dial(struct sluice_link *link)
{
	bool welcomed;
	int err;

	spin_lock_bh(&link->lock);
	welcomed = link->welcome.kind;
	if (!welcomed && !link->nr_channels)
		sluice_link_break_locked(link, -ECONNABORTED, true, NULL);
	spin_unlock_bh(&link->lock);
	if (!welcomed)
		return;

	sluice_link_take_secret(link, &link->welcome);
	err = sluice_link_start(link, &link->welcome);
	spin_lock_bh(&link->lock);
	if (err) {
		sluice_link_break_locked(link, err, false, sluice_link_explain(err));
	} else if (link->state == SLUICE_LINK_S_DIALING) {
		sluice_link_set_state(link, SLUICE_LINK_S_UP);
		/* The acceptor may not send before the dialer has, as iWARP requires. */
		link->flow.answer = true;
		sluice_sender_run(link);
		sluice_link_kick(link);
	}
	spin_unlock_bh(&link->lock);
}
