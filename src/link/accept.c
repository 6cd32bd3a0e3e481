// SPDX-License-Identifier: GPL-2.0-only
/*
 * The accepting end of a link's handshake.
 *
 *	dialer				acceptor
 *	HELLO (nonce)		->	a connection request, from a claimed address
 *				<-	QUERY (nonce), to the listener at that address
 *	REPLY (confirmed)	->
 *				<-	WELCOME (secret)
 *	the first packet	->
 *
 * rdma_cm lets any local user claim any source address, but only a privileged one can listen on
 * Sluice's port. A connection request touches no link until its source address is confirmed.
 *
 * A confirmed HELLO may find its link dialing too, or still holding an old connection.
 * sluice_link_arbitrate() then decides which connection stays.
 */
#include <linux/wait_bit.h>

#include "internal.h"

#define SLUICE_QUERY_WAIT	(8 * HZ)
/* Connection requests beyond these limits are refused with SLUICE_CM_BUSY. */
#define SLUICE_MAX_CONN_REQS	128
#define SLUICE_MAX_PEER_CONN_REQS	(2 * SLUICE_MAX_LINKS)

struct sluice_conn_req {
	struct list_head node;		/* in snet->conn_reqs, under snet->lock */
	struct sluice_net *snet;
	struct sluice_conn *conn;
	struct sluice_link_key key;
	int ifindex;
	struct sluice_cm_msg hello;
	struct work_struct work;
	struct completion answered;
	enum sluice_cm_status answer;
};

/* Connection requests may sleep for seconds, and must not hold up the work of existing links. */
static struct workqueue_struct *sluice_conn_req_wq;

/* Rejects a request with a REPLY, and closes @conn. */
void sluice_accept_answer(struct sluice_net *snet, struct sluice_conn *conn,
			  enum sluice_cm_status status)
{
	struct sluice_cm_msg reply;

	sluice_cm_msg_init(&reply, SLUICE_REPLY);
	reply.status = status;
	reply.instance = cpu_to_le64(snet->instance);
	sluice_conn_reject(conn, &reply, sizeof(reply));
}

static enum sluice_counter sluice_refusal_counter(enum sluice_cm_msg_kind kind,
						  enum sluice_cm_status status)
{
	if (status == SLUICE_CM_FORBIDDEN)
		return SLUICE_COUNT_LINKS_FORBIDDEN;
	if (kind == SLUICE_RESUME)
		return SLUICE_COUNT_RESUMES_REFUSED;
	if (status == SLUICE_CM_COLLISION)
		return SLUICE_COUNT_DIAL_COLLISIONS;
	if (status == SLUICE_CM_UNCONFIRMED)
		return SLUICE_COUNT_LINKS_UNCONFIRMED;
	if (status == SLUICE_CM_LIMIT)
		return SLUICE_COUNT_LINKS_LIMITED;
	return SLUICE_COUNT_LINKS_REFUSED;
}

/* Refuses a request whose CM message was of this @kind, and closes @conn. */
void sluice_accept_refuse(struct sluice_net *snet, struct sluice_conn *conn,
			  const struct sluice_path *path, enum sluice_cm_msg_kind kind,
			  enum sluice_cm_status status)
{
	trace_sluice_refusal(path, kind, status);
	sluice_count(snet, sluice_refusal_counter(kind, status), 1);
	sluice_accept_answer(snet, conn, status);
}

static void sluice_query_failed(struct sluice_conn *conn, int err, const void *data, size_t len)
{
	struct sluice_conn_req *req = conn->owner;
	struct sluice_cm_msg reply;

	if (!sluice_cm_msg_parse(&reply, data, len) && reply.kind == SLUICE_REPLY &&
	    reply.status == SLUICE_CM_CONFIRMED)
		req->answer = SLUICE_CM_OK;
	else if (data || err == -EPROTONOSUPPORT || err == -EHOSTUNREACH || err == -ENETUNREACH)
		req->answer = SLUICE_CM_UNCONFIRMED;
	complete(&req->answered);
}

/* Sluice answers every QUERY with a reject, so a listener that accepts is not Sluice. */
static void sluice_query_connected(struct sluice_conn *conn, const void *data, size_t len)
{
	sluice_query_failed(conn, -EPROTONOSUPPORT, NULL, 0);
}

static void sluice_query_received(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	sluice_conn_recycle(conn, buf);
}

static const struct sluice_conn_ops sluice_query_ops = {
	.connected = sluice_query_connected,
	.failed = sluice_query_failed,
	.received = sluice_query_received,
};

/* Sends a QUERY to the HELLO's source address, and waits. The caller closes *@query, if set. */
static enum sluice_cm_status sluice_conn_req_confirm(struct sluice_conn_req *req,
						     struct sluice_conn **query)
{
	struct sluice_cm_msg cm_msg;
	struct sluice_conn_params params = {
		.ops = &sluice_query_ops,
		.owner = req,
		.cm_msg = &cm_msg,
		.cm_msg_len = sizeof(cm_msg),
		.no_data = true,
	};
	struct sluice_conn *conn;

	if (sluice_path_is_loopback(&req->key.path))
		return SLUICE_CM_OK;

	sluice_cm_msg_init(&cm_msg, SLUICE_QUERY);
	cm_msg.nonce = req->hello.nonce;
	cm_msg.slot = req->key.slot;
	cm_msg.traffic_class = req->key.traffic_class;
	sluice_key_fill_params(req->snet, &req->key, &params);
	conn = sluice_conn_create(req->snet->net, &req->key.path);
	if (IS_ERR(conn))
		return SLUICE_CM_BUSY;
	*query = conn;

	if (sluice_conn_dial(conn, &req->key.path, &params) ||
	    !wait_for_completion_timeout(&req->answered, SLUICE_QUERY_WAIT))
		return SLUICE_CM_BUSY;
	return req->answer;
}

/* Whether our dial wins when both ends dial at once. The two ends pick the same winner. */
static bool sluice_link_wins(const struct sluice_link *link, u64 peer_instance)
{
	if (link->snet->instance != peer_instance)
		return link->snet->instance < peer_instance;
	return ipv6_addr_cmp(&link->key.path.local, &link->key.path.remote) < 0;
}

/* Decides between a confirmed HELLO and the link's connection, and breaks the loser. */
static enum sluice_cm_status sluice_link_arbitrate(struct sluice_link *link,
						   const struct sluice_cm_msg *hello)
{
	u64 instance = le64_to_cpu(hello->instance);
	const char *reason = NULL;
	bool keep = false;

	spin_lock_bh(&link->lock);
	if (link->state == SLUICE_LINK_S_DIALING) {
		keep = sluice_link_wins(link, instance);
		if (!keep)
			sluice_count(link->snet, SLUICE_COUNT_DIAL_COLLISIONS, 1);
	} else if (link->state == SLUICE_LINK_S_ACCEPTING || sluice_link_is_established(link)) {
		/* A later HELLO means that the peer has given up the current link. */
		keep = instance == link->peer_instance &&
		       !sluice_before(link->peer_serial, le32_to_cpu(hello->serial));
		reason = instance == link->peer_instance ? "forgotten by the peer" :
							   "the peer has restarted";
	}
	if (!keep)
		sluice_link_break_locked(link, -ECONNRESET, true, reason);
	spin_unlock_bh(&link->lock);
	return keep ? SLUICE_CM_COLLISION : SLUICE_CM_OK;
}

static enum sluice_cm_status sluice_link_accept(struct sluice_link *link,
						struct sluice_conn_req *req)
{
	struct sluice_conn_params params;
	struct sluice_cm_msg welcome;
	int err;

	if (READ_ONCE(link->state) == SLUICE_LINK_S_BROKEN)
		sluice_link_clear(link);
	if (!sluice_link_set_interface(link, req->ifindex))
		return SLUICE_CM_BUSY;

	spin_lock_bh(&link->lock);
	link->conn = req->conn;
	link->nonce = le64_to_cpu(req->hello.nonce);
	sluice_link_set_state(link, SLUICE_LINK_S_ACCEPTING);
	spin_unlock_bh(&link->lock);

	sluice_link_init_cm_msg(link, SLUICE_WELCOME, &link->key.path, &welcome, &params);
	sluice_link_make_secret(link, &welcome);
	err = sluice_link_start(link, &req->hello) ?: sluice_conn_accept(req->conn, &params);
	if (err)
		sluice_link_break(link, -ECONNABORTED, true, "a connection could not be accepted");
	return SLUICE_CM_OK;
}

/* Gives the request's connection to its link. On a refusal, the caller keeps the connection. */
static enum sluice_cm_status sluice_conn_req_admit(struct sluice_conn_req *req)
{
	enum sluice_cm_status status;
	struct sluice_link *link;

	link = sluice_link_get_pinned(req->snet, &req->key);
	if (!link)
		return SLUICE_CM_BUSY;
	mutex_lock(&link->setup);
	if (READ_ONCE(link->state) == SLUICE_LINK_S_IDLE && !READ_ONCE(link->nr_channels) &&
	    sluice_remote_is_over(link->snet, link->remote, SLUICE_SET_REMOTE_LINKS,
				  READ_ONCE(link->remote->links)))
		status = SLUICE_CM_LIMIT;
	else
		status = sluice_link_arbitrate(link, &req->hello) ?: sluice_link_accept(link, req);
	mutex_unlock(&link->setup);
	sluice_link_unpin(link);
	return status;
}

static void sluice_conn_req_work(struct work_struct *work)
{
	struct sluice_conn_req *req = container_of(work, struct sluice_conn_req, work);
	struct sluice_net *snet = req->snet;
	struct sluice_conn *query = NULL;
	struct net *net = snet->net;
	enum sluice_cm_status status;

	status = sluice_conn_req_confirm(req, &query) ?: sluice_conn_req_admit(req);
	if (status)
		sluice_accept_refuse(snet, req->conn, &req->key.path, SLUICE_HELLO, status);
	if (query)
		sluice_conn_close(query);

	spin_lock(&snet->lock);
	list_del(&req->node);
	spin_unlock(&snet->lock);
	wake_up_var(snet);
	put_net(net);
	kfree(req);
}

static bool sluice_conn_req_fits(struct sluice_net *snet, const struct sluice_link_key *key)
{
	unsigned int all = 0, same = 0;
	struct sluice_conn_req *req;

	if (snet->nr_links >= sluice_setting(snet, SLUICE_SET_MAX_LINKS) &&
	    !sluice_path_is_loopback(&key->path) && !sluice_link_find(snet, key))
		return false;
	list_for_each_entry(req, &snet->conn_reqs, node) {
		all++;
		same += ipv6_addr_equal(&req->key.path.remote, &key->path.remote);
	}
	return !snet->stopping && all < SLUICE_MAX_CONN_REQS && same < SLUICE_MAX_PEER_CONN_REQS;
}

static enum sluice_cm_status sluice_conn_req_start(struct sluice_net *snet,
						   struct sluice_conn *conn,
						   const struct sluice_request *request,
						   const struct sluice_cm_msg *hello)
{
	struct sluice_conn_req *req = kzalloc(sizeof(*req), GFP_KERNEL);
	bool fits;

	if (!req)
		return SLUICE_CM_BUSY;
	req->snet = snet;
	req->conn = conn;
	req->key.path = request->path;
	req->key.slot = hello->slot;
	req->key.traffic_class = hello->traffic_class;
	req->key.passive = ipv6_addr_equal(&request->path.local, &request->path.remote);
	req->ifindex = request->ifindex;
	req->hello = *hello;
	req->answer = SLUICE_CM_BUSY;
	INIT_WORK(&req->work, sluice_conn_req_work);
	init_completion(&req->answered);

	spin_lock(&snet->lock);
	fits = sluice_conn_req_fits(snet, &req->key);
	if (fits)
		list_add(&req->node, &snet->conn_reqs);
	spin_unlock(&snet->lock);
	if (!fits) {
		kfree(req);
		return SLUICE_CM_BUSY;
	}

	get_net(snet->net);
	queue_work(sluice_conn_req_wq, &req->work);
	return SLUICE_CM_OK;
}

/* Whether we are dialing the sender of @query, with the nonce in @query. */
static bool sluice_accept_is_ours(struct sluice_net *snet, const struct sluice_path *path,
				  const struct sluice_cm_msg *query)
{
	struct sluice_link_key key = { *path, query->slot, query->traffic_class };
	struct sluice_link *link;
	bool ours = false;

	spin_lock(&snet->lock);
	link = sluice_link_find(snet, &key);
	if (link) {
		spin_lock_bh(&link->lock);
		ours = link->state == SLUICE_LINK_S_DIALING &&
		       link->nonce == le64_to_cpu(query->nonce);
		spin_unlock_bh(&link->lock);
	}
	spin_unlock(&snet->lock);
	return ours;
}

void sluice_accept_request(struct sluice_conn *conn, const struct sluice_request *request)
{
	struct sluice_net *snet = sluice_net(request->net);
	const struct sluice_path *path = &request->path;
	struct sluice_cm_msg cm_msg = {};
	enum sluice_cm_status status;

	status = sluice_cm_msg_parse(&cm_msg, request->cm_msg, request->cm_msg_len);
	if (!sluice_path_is_loopback(path) &&
	    !sluice_prefixes_allow(&snet->prefixes, &path->remote))
		status = SLUICE_CM_FORBIDDEN;
	if (status == SLUICE_CM_VERSION)
		sluice_report_version(&path->remote, &cm_msg);

	if (!status && cm_msg.kind == SLUICE_QUERY) {
		sluice_accept_answer(snet, conn, sluice_accept_is_ours(snet, path, &cm_msg) ?
					SLUICE_CM_CONFIRMED : SLUICE_CM_UNKNOWN);
		return;
	}

	if (!status && cm_msg.kind == SLUICE_RMA_CONNECT)
		status = sluice_rma_conn_request(snet, conn, path, &cm_msg);
	else if (!status && cm_msg.kind == SLUICE_RESUME)
		status = sluice_resume_request(snet, conn, path, &cm_msg);
	else if (!status && cm_msg.kind == SLUICE_HELLO)
		status = sluice_conn_req_start(snet, conn, request, &cm_msg);
	else if (!status)
		status = SLUICE_CM_INVALID;
	if (status)
		sluice_accept_refuse(snet, conn, path, cm_msg.kind, status);
}

/* Ends the waits for answers to QUERYs, when a namespace is stopping. */
void sluice_accept_stop(struct sluice_net *snet)
{
	struct sluice_conn_req *req;

	spin_lock(&snet->lock);
	list_for_each_entry(req, &snet->conn_reqs, node)
		complete(&req->answered);
	spin_unlock(&snet->lock);
}

int sluice_accept_init(void)
{
	sluice_conn_req_wq = alloc_workqueue("sluice_conn_req", WQ_UNBOUND, 0);
	return sluice_conn_req_wq ? 0 : -ENOMEM;
}

void sluice_accept_exit(void)
{
	destroy_workqueue(sluice_conn_req_wq);
}
