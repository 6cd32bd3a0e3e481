// SPDX-License-Identifier: MIT
/* Opening, binding, enabling and closing endpoints and shared receive contexts. */
#include "endpoint.h"

/* How long closing waits for a peer that lives, but does not take what it was sent. */
#define LINGER_MS	30000
#define FIRST_WRITE_MS	1000
#define MIN_MULTI_RECV	64

static const uint64_t counted[SFI_COUNTERS] = {
	[SFI_COUNT_SEND] = FI_SEND,
	[SFI_COUNT_RECV] = FI_RECV,
	[SFI_COUNT_READ] = FI_READ,
	[SFI_COUNT_WRITE] = FI_WRITE,
};

static int bind_cq(struct sfi_ep *ep, struct sfi_cq *cq, uint64_t flags)
{
	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	if (cq->domain != ep->domain)
		return -FI_EDOMAIN;
	if (((flags & FI_TRANSMIT) && ep->tx_cq) || ((flags & FI_RECV) && ep->rx_cq))
		return -FI_EINVAL;
	if (flags & FI_TRANSMIT) {
		ep->tx_cq = cq;
		ep->tx_selective = flags & FI_SELECTIVE_COMPLETION;
		cq->users++;
	}
	if (flags & FI_RECV) {
		ep->rx_cq = cq;
		ep->rx_selective = flags & FI_SELECTIVE_COMPLETION;
		cq->users++;
	}
	return 0;
}

static int bind_counter(struct sfi_ep *ep, struct sfi_counter *counter, uint64_t flags)
{
	if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE))
		return -FI_EBADFLAGS;
	if (counter->domain != ep->domain)
		return -FI_EDOMAIN;
	for (int i = 0; i < SFI_COUNTERS; i++) {
		if ((flags & counted[i]) && ep->counters[i])
			return -FI_EINVAL;
	}
	for (int i = 0; i < SFI_COUNTERS; i++) {
		if (flags & counted[i]) {
			ep->counters[i] = counter;
			counter->users++;
		}
	}
	return 0;
}

static int bind_av(struct sfi_ep *ep, struct sfi_av *av)
{
	if (av->domain != ep->domain)
		return -FI_EDOMAIN;
	if (ep->av)
		return -FI_EINVAL;
	ep->av = av;
	av->users++;
	return 0;
}

static int bind_srx(struct sfi_ep *ep, struct sfi_ep *srx)
{
	if (srx->domain != ep->domain)
		return -FI_EDOMAIN;
	if (ep->rx != ep || ep->fid.fid.fclass != FI_CLASS_EP)
		return -FI_EINVAL;
	ep->rx = srx;
	LIST_INSERT_HEAD(&srx->members, ep, link);
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct sfi_ep *ep = container_of(fid, struct sfi_ep, fid.fid);
	int err = -FI_EINVAL;

	sfi_lock(ep->domain);
	if (ep->state != SFI_EP_NEW)
		err = -FI_EOPBADSTATE;
	else if (other->fclass == FI_CLASS_CQ)
		err = bind_cq(ep, container_of(other, struct sfi_cq, fid.fid), flags);
	else if (other->fclass == FI_CLASS_CNTR)
		err = bind_counter(ep, container_of(other, struct sfi_counter, fid.fid), flags);
	else if (other->fclass == FI_CLASS_AV)
		err = bind_av(ep, container_of(other, struct sfi_av, fid.fid));
	else if (other->fclass == FI_CLASS_SRX_CTX)
		err = bind_srx(ep, container_of(other, struct sfi_ep, fid.fid));
	else if (other->fclass == FI_CLASS_EQ)
		err = sfi_eq_bind(&ep->eq, other);
	sfi_unlock(ep->domain);
	return err;
}

static int ep_enable(struct sfi_ep *ep)
{
	int err;

	if (!ep->tx_cq && !ep->rx_cq)
		return -FI_ENOCQ;
	if (ep->type == FI_EP_MSG) {
		if (!ep->eq && ep->domain->eq)
			sfi_eq_bind(&ep->eq, &ep->domain->eq->fid.fid);
		if (!ep->eq)
			return -FI_ENOEQ;
		ep->state = SFI_EP_ENABLED;
		return 0;
	}
	err = ep->av ? sfi_socket_attach(ep) : -FI_ENOAV;
	if (!err)
		sfi_socket_receive(ep);
	return err;
}

int sfi_ep_enable(struct sfi_ep *ep)
{
	int err = 0;

	sfi_lock(ep->domain);
	if (ep->state == SFI_EP_NEW && ep->fid.fid.fclass == FI_CLASS_EP)
		err = ep_enable(ep);
	sfi_unlock(ep->domain);
	return err;
}

static bool any_peer(const struct sfi_ep *ep, bool (*test)(const struct sfi_peer *peer))
{
	for (size_t i = 0; i < ep->nr_peers; i++) {
		if (ep->peers[i] && test(ep->peers[i]))
			return true;
	}
	return false;
}

/* Makes progress until @done. Returns false if the deadline or a failed domain ends the wait. */
static bool ep_await(struct sfi_ep *ep, bool (*done)(const struct sfi_ep *ep), int64_t deadline)
{
	int err;

	do {
		sfi_progress(ep->domain);
		if (done(ep))
			return true;
		err = sfi_sleep(ep->domain, deadline);
	} while (!err || err == -EINTR);
	return false;
}

static bool ep_holds_nothing_injected(const struct sfi_ep *ep)
{
	return !any_peer(ep, sfi_ops_hold_injected);
}

/* The program takes injected data as sent, so that is handed to the kernel before the end. */
void sfi_ep_linger(struct sfi_ep *ep)
{
	if (!ep_await(ep, ep_holds_nothing_injected, sfi_deadline(LINGER_MS)))
		SFI_WARN(FI_LOG_EP_CTRL, "a peer has not taken injected data, which is dropped\n");
}

static bool peer_runs_first_write(const struct sfi_peer *peer)
{
	return sfi_op_find(peer, peer->ep->first_write);
}

static bool ep_has_written(const struct sfi_ep *ep)
{
	return !any_peer(ep, peer_runs_first_write);
}

/*
 * A connection's first write must ask for a key, and perhaps dial. A program that is written for
 * verbs, and asks for no completion, may take it to land within a round trip. So its call waits.
 */
void sfi_ep_await_first_write(struct sfi_ep *ep)
{
	/* The wait drops the lock, and a job keeps another thread's fi_close() from freeing @ep. */
	ep->jobs++;
	ep_await(ep, ep_has_written, sfi_deadline(FIRST_WRITE_MS));
	ep->jobs--;
	ep->domain->changed = true;
}

static bool ep_has_no_jobs(const struct sfi_ep *ep)
{
	return !ep->jobs;
}

/* Sends are left out, since they can wait for as long as a peer's program is stopped. */
static bool peer_uses_memory(const struct sfi_peer *peer)
{
	return !TAILQ_EMPTY(&peer->inbound) || peer->running[SFI_READ] ||
	       peer->running[SFI_WRITE] || peer->running[SFI_ATOMIC];
}

static bool ep_uses_no_memory(const struct sfi_ep *ep)
{
	return !any_peer(ep, peer_uses_memory);
}

static bool ep_is_idle(const struct sfi_ep *ep)
{
	return !ep->nr_ops && ep_uses_no_memory(ep);
}

/* Waits for the completions of all that has been cancelled. */
void sfi_ep_drain(struct sfi_ep *ep)
{
	if (!ep_await(ep, ep_is_idle, sfi_deadline(LINGER_MS)))
		ep_await(ep, ep_uses_no_memory, SFI_NO_DEADLINE);
}

/* Ends the socket, and waits until the kernel has let go of the program's buffers. */
static void ep_stop(struct sfi_ep *ep)
{
	struct sfi_peer *peer;

	sfi_ep_linger(ep);
	for (size_t i = 0; i < ep->nr_peers; i++) {
		peer = ep->peers[i];
		if (!peer)
			continue;
		sfi_peer_fail(peer, -ECANCELED);
		if (ep->type == FI_EP_RDM && sfi_peer_is_reached(peer))
			sfi_socket_tell(peer, SFI_BYE, 0);
	}
	sfi_submit(ep->domain);
	/* Closing would not detach the socket while a child process has it too. */
	sluice_socket_detach(ep->domain->ring, ep->socket);
	ep->socket = 0;
	LIST_REMOVE(ep, attachment);
	/* This job's completion follows the ring's last report about the socket. */
	sfi_socket_cancel(ep, &ep->received);
	if (!ep_await(ep, ep_has_no_jobs, sfi_deadline(LINGER_MS)))
		ep_await(ep, ep_uses_no_memory, SFI_NO_DEADLINE);
}

static void ep_unbind(struct sfi_ep *ep)
{
	if (ep->tx_cq)
		ep->tx_cq->users--;
	if (ep->rx_cq)
		ep->rx_cq->users--;
	for (int i = 0; i < SFI_COUNTERS; i++) {
		if (ep->counters[i])
			ep->counters[i]->users--;
	}
	if (ep->av)
		ep->av->users--;
	if (ep->rx != ep)
		LIST_REMOVE(ep, link);
	ep->domain->users--;
}

/* The endpoint has been closed, and no completion will be taken for it. */
void sfi_ep_free(struct sfi_ep *ep)
{
	for (size_t i = 0; i < ep->nr_peers; i++) {
		if (ep->peers[i])
			sfi_ops_free(ep->peers[i]);
		free(ep->peers[i]);
	}
	free(ep->peers);
	free(ep->peer_ids);
	free(ep->request);
	free(ep);
}

static int ep_close(struct fid *fid)
{
	struct sfi_ep *ep = container_of(fid, struct sfi_ep, fid.fid);
	struct sfi_domain *domain = ep->domain;
	bool shared;

	sfi_lock(domain);
	shared = !LIST_EMPTY(&ep->members);
	sfi_unlock(domain);
	if (shared)
		return -FI_EBUSY;
	if (ep->eq)
		sfi_eq_unbind(ep->eq, fid, ep->fd);

	sfi_lock(domain);
	ep->closing = true;
	sfi_receives_fail(ep, NULL, -ECANCELED);
	if (ep->socket)
		ep_stop(ep);
	if (ep->fd >= 0)
		close(ep->fd);
	sfi_unexpected_drop(ep);
	ep_unbind(ep);
	if (ep->jobs) {
		sfi_pins_unlist(domain);
		LIST_INSERT_HEAD(&domain->closed, ep, link);
	} else {
		sfi_ep_free(ep);
	}
	sfi_unlock(domain);
	return 0;
}

static struct fi_ops ep_fid_ops = SFI_FID_OPS(ep_close, ep_bind, sfi_ep_control);

static int ep_alloc(struct fid_domain *domain, size_t fclass, void *context, struct sfi_ep **result)
{
	struct sfi_ep *ep;
	size_t limit;
	int err = sfi_unexpected_limit(&limit);

	if (err)
		return err;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	ep->fid = (struct fid_ep) {
		.fid = { fclass, context, &ep_fid_ops },
		.ops = &sfi_ep_ops,
		.cm = &sfi_cm_ops,
		.msg = &sfi_msg_ops,
		.tagged = &sfi_tagged_ops,
		.rma = &sfi_rma_ops,
		.atomic = &sfi_atomic_ops,
	};
	ep->domain = container_of(domain, struct sfi_domain, fid);
	ep->min_multi_recv = MIN_MULTI_RECV;
	ep->unexpected_limit = limit;
	ep->fd = -1;
	ep->rx = ep;
	for (int tagged = 0; tagged < 2; tagged++) {
		TAILQ_INIT(&ep->posted[tagged]);
		TAILQ_INIT(&ep->unexpected[tagged]);
	}
	TAILQ_INIT(&ep->claimed);
	*result = ep;
	return 0;
}

/* Returns the socket of a connection request or a passive endpoint, or else a new one. */
static int ep_get_socket(struct sfi_ep *ep, const struct fi_info *info)
{
	union sfi_address source = {};
	struct fid *handle = ep->type == FI_EP_MSG ? info->handle : NULL;

	if (handle && handle->fclass == FI_CLASS_PEP)
		return sfi_pep_take_socket(handle);
	if (handle) {
		ep->request = sfi_request_take(handle);
		return ep->request ? ep->request->fd : -FI_EINVAL;
	}
	source.any.sa_family = info->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
	if ((info->src_addr || ep->type == FI_EP_RDM) &&
	    sfi_address_set(&source, info->src_addr, info->src_addrlen)) {
		SFI_WARN(FI_LOG_EP_CTRL, "the endpoint needs a src_addr, as fi_getinfo() gives\n");
		return -FI_EINVAL;
	}
	return sfi_socket_open(&source, false);
}

int sfi_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		void *context)
{
	struct sfi_ep *ep;
	int err;

	if (!info || !info->ep_attr || !info->tx_attr || !info->rx_attr ||
	    (info->ep_attr->type != FI_EP_RDM && info->ep_attr->type != FI_EP_MSG))
		return -FI_EINVAL;
	err = ep_alloc(domain, FI_CLASS_EP, context, &ep);
	if (err)
		return err;
	ep->type = info->ep_attr->type;
	ep->caps = info->caps;
	ep->order = info->tx_attr->msg_order;
	ep->tx_flags = info->tx_attr->op_flags;
	ep->rx_flags = info->rx_attr->op_flags;
	ep->max_ops = info->tx_attr->size ?: SFI_QUEUE_SIZE;
	ep->fd = ep_get_socket(ep, info);
	if (ep->fd < 0) {
		err = ep->fd;
		free(ep);
		return err;
	}
	sfi_domain_hold(ep->domain);
	*result = &ep->fid;
	return 0;
}

int sfi_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **result,
		 void *context)
{
	struct sfi_ep *srx;
	int err = ep_alloc(domain, FI_CLASS_SRX_CTX, context, &srx);

	if (err)
		return err;
	if (attr) {
		srx->caps = attr->caps;
		srx->rx_flags = attr->op_flags;
	}
	sfi_domain_hold(srx->domain);
	*result = &srx->fid;
	return 0;
}
