// SPDX-License-Identifier: MIT
/* An endpoint's socket: sending on it, and passing on what the ring brings from it. */
#include "endpoint.h"

#define DIRECT_BIT	((uint64_t)SFI_DIRECT << SFI_KIND_SHIFT)

union control {
	char bytes[2 * CMSG_SPACE(sizeof(uint64_t))];
	struct cmsghdr first;
};

static void control_add(struct msghdr *msg, int type, uint64_t value)
{
	struct cmsghdr *cmsg = (void *)((char *)msg->msg_control + msg->msg_controllen);

	cmsg->cmsg_len = CMSG_LEN(sizeof(value));
	cmsg->cmsg_level = SOL_SLUICE;
	cmsg->cmsg_type = type;
	memcpy(CMSG_DATA(cmsg), &value, sizeof(value));
	msg->msg_controllen += CMSG_SPACE(sizeof(value));
}

/* Sends @msg, which has no control data, to a peer's id or else to its own destination. */
int sfi_socket_send(int fd, uint64_t peer, uint64_t tag, struct msghdr msg)
{
	union control control = {};

	msg.msg_control = &control;
	control_add(&msg, SLUICE_CMSG_TAG, tag);
	if (peer)
		control_add(&msg, SLUICE_CMSG_PEER, peer);
	return sendmsg(fd, &msg, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* Sends REQUEST's answer, with connection data. */
int sfi_socket_answer(int fd, enum sfi_kind kind, const void *data, size_t len)
{
	struct iovec iov = { (void *)data, len };

	return sfi_socket_send(fd, 0, sfi_tag(kind, 0, 0),
			       (struct msghdr) { .msg_iov = &iov, .msg_iovlen = 1 });
}

/* Receives a connection's first message. *@kind is zero at the end of the connection. */
ssize_t sfi_socket_take(int fd, enum sfi_kind *kind, void *data, size_t len)
{
	struct iovec iov = { data, len };
	union control control = {};
	struct msghdr msg = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t got = recvmsg(fd, &msg, 0);
	uint64_t tag = 0;

	if (got < 0)
		return -errno;
	if (control.first.cmsg_level == SOL_SLUICE && control.first.cmsg_type == SLUICE_CMSG_TAG)
		memcpy(&tag, CMSG_DATA(&control.first), sizeof(tag));
	*kind = sfi_tag_kind(tag);
	return got;
}

/* Queues a ring operation with a peer. A @job counts until its handler takes it off ep->jobs. */
void sfi_socket_queue(struct sfi_peer *peer, struct sluice_sqe sqe, struct sfi_job *job)
{
	sqe.socket = peer->ep->socket;
	sqe.peer = peer->id;
	peer->ep->jobs += !!job;
	sfi_queue(peer->ep->domain, &sqe, job);
}

/* The cancel completes to @job too, so the job's address is not reused while the cancel waits. */
void sfi_socket_cancel(struct sfi_ep *ep, struct sfi_job *job)
{
	struct sluice_sqe sqe = {};

	sluice_prep_cancel(&sqe, ep->socket, (uintptr_t)job, UINT64_MAX, 0, 0);
	ep->jobs++;
	sfi_queue(ep->domain, &sqe, job);
}

static void socket_tell_failed(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_domain *domain = container_of(job, struct sfi_domain, told);
	struct sfi_peer *peer;
	struct sfi_ep *ep;

	LIST_FOREACH(ep, &domain->attached, attachment) {
		peer = ep->socket == cqe->socket ? sfi_peer_find(ep, cqe->peer) : NULL;
		if (peer)
			sfi_peer_refused(peer, cqe->tag);
	}
}

/* Sends an empty message. The ring takes that even when the send buffer is full. */
void sfi_socket_tell(struct sfi_peer *peer, enum sfi_kind kind, uint64_t id)
{
	struct sfi_domain *domain = peer->ep->domain;
	struct sluice_sqe sqe = {
		.op = SLUICE_OP_SEND,
		.flags = SLUICE_SQE_QUIET,
		.socket = peer->ep->socket,
		.peer = peer->id,
		.tag = sfi_tag(kind, 0, id),
	};

	domain->told.done = socket_tell_failed;
	sfi_queue(domain, &sqe, &domain->told);
}

static void socket_dispatch(struct sfi_peer *peer, uint64_t tag, const char *data, size_t len)
{
	enum sfi_kind kind = sfi_tag_kind(tag);
	uint64_t id = tag & SFI_ID_MASK;

	switch (kind) {
	case SFI_HELLO:
		break;
	case SFI_BYE:
		peer->state = SFI_PEER_CLOSING;
		return;
	case SFI_EAGER:
	case SFI_ANNOUNCE:
	case SFI_WRITTEN:
		sfi_message_arrived(peer, tag, data, len);
		break;
	case SFI_PIECE:
		sfi_message_piece(peer, id, data, len);
		break;
	case SFI_FETCH:
		sfi_fetch_arrived(peer, id, data, len);
		break;
	case SFI_FETCHED:
		sfi_fetch_piece(peer, id, data, len);
		break;
	case SFI_ABORT:
		sfi_message_aborted(peer, id);
		break;
	case SFI_PULL:
	case SFI_DROP:
	case SFI_FAIL:
	case SFI_ACK:
		sfi_send_answered(peer, kind, id);
		break;
	case SFI_THROTTLE:
	case SFI_RESUME:
		peer->throttled = kind == SFI_THROTTLE;
		break;
	default:
		FI_WARN_SPARSE(&sfi_provider, FI_LOG_EP_DATA,
			       "dropped a message that is not from this version of the provider\n");
		return;
	}
	sfi_peer_answered(peer);
}

/* Whether the receive for a message is still to be submitted. That for DATA precedes READY. */
static bool socket_expects(struct sfi_peer *peer, const struct sluice_cqe *cqe)
{
	uint64_t id = cqe->tag & SFI_ID_MASK;
	struct sfi_op *op;

	if (!(cqe->tag & DIRECT_BIT))
		return cqe->result <= SFI_BUFFER_SIZE;
	op = sfi_op_find(peer, id);
	return op && op->chained && cqe->tag == sfi_tag(SFI_READY, 0, id) && !cqe->result;
}

/* READY or DATA for a transfer that has failed here would hold up all that its sender sends. */
static void socket_unclaimed(struct sfi_peer *peer, const struct sluice_cqe *cqe)
{
	uint64_t id = cqe->tag & SFI_ID_MASK;
	struct sluice_sqe sqe = {
		.op = SLUICE_OP_RECV,
		.flags = SLUICE_SQE_DISCARD,
		.tag = cqe->tag,
		.mask = UINT64_MAX,
	};

	if (socket_expects(peer, cqe))
		return;
	sfi_socket_queue(peer, sqe, NULL);
	if (sfi_tag_kind(cqe->tag) == SFI_DATA)
		sfi_message_aborted(peer, id);
	else if (sfi_tag_kind(cqe->tag) == SFI_READY)
		sfi_send_answered(peer, SFI_READY, id);
}

/* A connection is over: nothing more can be sent, and only unexpected messages can be received. */
void sfi_socket_end(struct sfi_ep *ep, int err)
{
	struct sfi_peer *peer = sfi_peer_find(ep, 0);

	ep->state = SFI_EP_DOWN;
	if (peer)
		sfi_peer_fail(peer, err);
	sfi_receives_fail(ep, NULL, err == -ETIMEDOUT ? err : -ECANCELED);
}

static void socket_receive_ended(struct sfi_ep *ep, int err)
{
	if (ep->type == FI_EP_MSG)
		sfi_socket_end(ep, err ?: -ECONNRESET);
	else if (err == -ECONNRESET || err == -ENOMEM)
		sfi_socket_receive(ep);
	else
		sfi_domain_fail(ep->domain, err ?: -ESHUTDOWN);
}

static void socket_received(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_ep *ep = container_of(job, struct sfi_ep, received);
	bool report = cqe->op == SLUICE_REPORT_EVENT || cqe->op == SLUICE_REPORT_UNCLAIMED;
	bool last = !report && !(cqe->flags & SLUICE_CQE_MORE);
	struct sfi_peer *peer;

	ep->jobs -= last;
	if (!ep->socket || ep->state != SFI_EP_UP)
		return;
	if (last) {
		socket_receive_ended(ep, cqe->result);
		return;
	}
	peer = sfi_peer_by_id(ep, cqe->peer);
	if (!peer)
		sfi_domain_fail(ep->domain, -ENOMEM);
	else if (cqe->op == SLUICE_REPORT_EVENT)
		sfi_peer_event(peer, cqe);
	else if (report)
		socket_unclaimed(peer, cqe);
	else
		socket_dispatch(peer, cqe->tag,
				sluice_span_data(ep->domain->ring, sluice_cqe_span(cqe)),
				cqe->result);
}

int sfi_socket_attach(struct sfi_ep *ep)
{
	int events = SLUICE_EVENT_LEAVE | SLUICE_EVENT_RESTART, keep = 1, id;
	uint32_t watch = SLUICE_WATCH_UNCLAIMED;

	if (ep->type == FI_EP_RDM) {
		watch |= SLUICE_WATCH_EVENTS;
		if (setsockopt(ep->fd, SOL_SLUICE, SLUICE_SO_EVENTS, &events, sizeof(events)) ||
		    setsockopt(ep->fd, SOL_SLUICE, SLUICE_SO_KEEP_PEERS, &keep, sizeof(keep))) {
			SFI_WARN(FI_LOG_EP_CTRL, "the loaded module is older than the provider\n");
			return -FI_ENOSYS;
		}
	}
	ep->received.done = socket_received;
	ep->flushed.done = sfi_peer_flushed;
	id = sluice_socket_attach(ep->domain->ring, ep->fd, watch, (uintptr_t)&ep->received);
	if (id < 0)
		return sfi_errno(id);
	ep->socket = id;
	LIST_INSERT_HEAD(&ep->domain->attached, ep, attachment);
	return 0;
}

/* Starts to receive all messages but READY and DATA. */
void sfi_socket_receive(struct sfi_ep *ep)
{
	struct sluice_sqe sqe = { .mask = DIRECT_BIT };

	sluice_prep_recv(&sqe, ep->socket, sluice_no_span(), SLUICE_SQE_POOL | SLUICE_SQE_MULTISHOT,
			 0);
	ep->state = SFI_EP_UP;
	ep->was_up = true;
	ep->jobs++;
	sfi_queue(ep->domain, &sqe, &ep->received);
}
