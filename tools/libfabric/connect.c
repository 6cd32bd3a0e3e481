// SPDX-License-Identifier: MIT
/*
 * Endpoints' names, and making and ending connections.
 *
 * The kernel accepts every connection, so the first messages decide: REQUEST, and then ACCEPT or
 * REJECT. The event queue reads those from the socket, and the ring receives all that follows.
 */
#include <sys/epoll.h>

#include "endpoint.h"

static void lock_both(struct sfi_ep *ep)
{
	pthread_mutex_lock(&ep->eq->lock);
	sfi_lock(ep->domain);
}

static void unlock_both(struct sfi_ep *ep)
{
	sfi_unlock(ep->domain);
	pthread_mutex_unlock(&ep->eq->lock);
}

static void connection_report(struct sfi_ep *ep, uint32_t type, const void *data, size_t len)
{
	struct fi_eq_cm_entry entry = { .fid = &ep->fid.fid };

	sfi_eq_add(ep->eq, type, &entry, sizeof(entry), data, len);
}

static void connection_fail(struct sfi_ep *ep, int err, const void *data, size_t len)
{
	struct fi_eq_err_entry entry = { .fid = &ep->fid.fid, .context = ep->fid.fid.context };

	ep->state = SFI_EP_DOWN;
	sfi_eq_unwatch(ep->eq, ep->fd);
	sfi_eq_add_error(ep->eq, entry, err, data, len);
}

static void connection_up(struct sfi_ep *ep, const void *data, size_t len)
{
	int err = sfi_eq_watch(ep->eq, ep->fd, EPOLLRDHUP, &ep->watch);

	if (err) {
		connection_fail(ep, err, NULL, 0);
		return;
	}
	sfi_socket_receive(ep);
	connection_report(ep, FI_CONNECTED, data, len);
}

static void connection_take_answer(struct sfi_ep *ep)
{
	char data[SFI_CM_DATA_MAX];
	enum sfi_kind kind = 0;
	ssize_t len = sfi_socket_take(ep->fd, &kind, data, sizeof(data));

	if (len == -EAGAIN && !ep->connect_error)
		return;
	if (len < 0)
		connection_fail(ep, ep->connect_error ?: len, NULL, 0);
	else if (kind == SFI_ACCEPT)
		connection_up(ep, data, len);
	else
		connection_fail(ep, ep->connect_error ?: -ECONNREFUSED, data,
				kind == SFI_REJECT ? len : 0);
}

/* FI_SHUTDOWN waits until the ring has brought the last message, so it follows all completions. */
static void connection_ready(struct sfi_watch *watch)
{
	struct sfi_ep *ep = container_of(watch, struct sfi_ep, watch);

	sfi_lock(ep->domain);
	sfi_progress(ep->domain);
	if (ep->state == SFI_EP_CONNECTING) {
		connection_take_answer(ep);
	} else if (ep->state == SFI_EP_DOWN || ep->domain->error) {
		sfi_eq_unwatch(ep->eq, ep->fd);
		connection_report(ep, FI_SHUTDOWN, NULL, 0);
	}
	sfi_unlock(ep->domain);
}

static int connection_prepare(struct sfi_ep *ep, size_t len)
{
	if (ep->type != FI_EP_MSG)
		return -FI_ENOSYS;
	if (len > SFI_CM_DATA_MAX) {
		SFI_WARN(FI_LOG_EP_CTRL, "connection data has at most %d bytes\n", SFI_CM_DATA_MAX);
		return -FI_EINVAL;
	}
	ep->watch.ready = connection_ready;
	return sfi_ep_enable(ep);
}

static void request_sent(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_ep *ep = container_of(job, struct sfi_ep, requested);

	ep->jobs--;
	ep->connect_error = MIN(cqe->result, 0);
	sfi_bounce_release(ep->domain, ep->request_buffer);
}

/* Only a ring can send while the socket connects, so that the program need not come back. */
static int request_send(struct sfi_ep *ep, const union sfi_address *to, const void *data,
			size_t len)
{
	struct sluice_ring *ring = ep->domain->ring;
	struct sluice_sqe sqe = { .tag = sfi_tag(SFI_REQUEST, 0, 0) };
	int err;

	if (ep->state != SFI_EP_ENABLED || ep->request)
		return -FI_EOPBADSTATE;
	if (connect(ep->fd, &to->any, sfi_address_len(to)) && errno != EINPROGRESS)
		return sfi_errno(-errno);
	ep->state = SFI_EP_DOWN;
	err = sfi_socket_attach(ep) ?: sfi_bounce_await(ep->domain, &ep->request_buffer);
	if (err)
		return err;
	sluice_prep_send(&sqe, ep->socket, sluice_sendbuf_span(ring, ep->request_buffer, len),
			 0, 0);
	if (len)
		memcpy(sluice_span_data(ring, sqe.span), data, len);
	ep->state = SFI_EP_CONNECTING;
	ep->requested.done = request_sent;
	ep->jobs++;
	sfi_queue(ep->domain, &sqe, &ep->requested);
	return sfi_eq_watch(ep->eq, ep->fd, EPOLLIN | EPOLLRDHUP, &ep->watch);
}

static int cm_connect(struct fid_ep *fid, const void *addr, const void *data, size_t len)
{
	struct sfi_ep *ep = sfi_ep_of(fid);
	union sfi_address to;
	int err;

	err = sfi_address_set(&to, addr, sizeof(to)) ?: connection_prepare(ep, len);
	if (err)
		return err;
	lock_both(ep);
	err = request_send(ep, &to, data, len);
	unlock_both(ep);
	return err;
}

static int cm_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct sfi_ep *ep = sfi_ep_of(fid);
	int err = connection_prepare(ep, len);

	if (err)
		return err;
	lock_both(ep);
	/* Attach first, since the peer may use the domain's regions once it has the answer. */
	err = ep->state == SFI_EP_ENABLED && ep->request ? sfi_socket_attach(ep) : -FI_EOPBADSTATE;
	if (!err) {
		int failure = sfi_socket_answer(ep->fd, SFI_ACCEPT, data, len);

		if (failure)
			connection_fail(ep, failure, NULL, 0);
		else
			connection_up(ep, NULL, 0);
	}
	unlock_both(ep);
	return err;
}

static int cm_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct sfi_ep *ep = sfi_ep_of(fid);
	bool connected;

	if (ep->type != FI_EP_MSG)
		return -FI_ENOSYS;
	sfi_lock(ep->domain);
	connected = ep->state >= SFI_EP_CONNECTING;
	if (connected) {
		sfi_ep_linger(ep);
		sfi_socket_end(ep, -ECANCELED);
		sfi_submit(ep->domain);
		shutdown(ep->fd, SHUT_RDWR);
		sfi_ep_drain(ep);
	}
	sfi_unlock(ep->domain);
	return connected ? 0 : -FI_ENOTCONN;
}

static int cm_setname(struct fid *fid, void *addr, size_t len)
{
	struct sfi_ep *ep = container_of(fid, struct sfi_ep, fid.fid);
	union sfi_address address;

	if (sfi_address_set(&address, addr, len))
		return -FI_EINVAL;
	if (fid->fclass == FI_CLASS_PEP)
		return sfi_pep_setname(fid, &address);
	if (ep->state != SFI_EP_NEW || ep->request || fid->fclass != FI_CLASS_EP)
		return -FI_EOPBADSTATE;
	return sfi_socket_replace(&ep->fd, &address, false);
}

static int cm_getname(struct fid *fid, void *addr, size_t *len)
{
	if (fid->fclass == FI_CLASS_PEP)
		return sfi_pep_getname(fid, addr, len);
	return sfi_address_give(container_of(fid, struct sfi_ep, fid.fid)->fd, false, addr, len);
}

static int cm_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	return sfi_address_give(sfi_ep_of(fid)->fd, true, addr, len);
}

static int no_join(struct fid_ep *fid, const void *addr, uint64_t flags, struct fid_mc **result,
		   void *context)
{
	return -FI_ENOSYS;
}

/* For passive endpoints too, since each call's type says which kind it is given. */
struct fi_ops_cm sfi_cm_ops = {
	.size = sizeof(sfi_cm_ops),
	.setname = cm_setname,
	.getname = cm_getname,
	.getpeer = cm_getpeer,
	.connect = cm_connect,
	.listen = sfi_pep_listen,
	.accept = cm_accept,
	.reject = sfi_pep_reject,
	.shutdown = cm_shutdown,
	.join = no_join,
};
