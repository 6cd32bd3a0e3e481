// SPDX-License-Identifier: MIT
/*
 * An endpoint's peers: finding them, and what follows when one goes.
 *
 * The socket keeps its peers, so the kernel watches each from the first message on, and an id
 * still has an address after its peer has gone. A connection has one peer, whose id is zero.
 */
#include <sys/ioctl.h>

#include "endpoint.h"

struct sfi_peer *sfi_peer_find(struct sfi_ep *ep, uint64_t id)
{
	size_t index = SLUICE_PEER_INDEX(id);
	struct sfi_peer *peer = index < ep->nr_peers ? ep->peers[index] : NULL;

	return peer && peer->id == id ? peer : NULL;
}

static struct sfi_peer *peer_alloc(struct sfi_ep *ep)
{
	struct sfi_peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return NULL;
	peer->ep = ep;
	TAILQ_INIT(&peer->ops);
	TAILQ_INIT(&peer->waiting);
	TAILQ_INIT(&peer->resumed);
	TAILQ_INIT(&peer->inbound);
	return peer;
}

/* Finds or makes a peer. Returns NULL if there is no memory. */
struct sfi_peer *sfi_peer_by_id(struct sfi_ep *ep, uint64_t id)
{
	struct sfi_peer *peer = sfi_peer_find(ep, id), **peers;
	size_t index = SLUICE_PEER_INDEX(id);
	struct sluice_peer known = { .id = id };

	if (peer)
		return peer;
	peers = sfi_table_reach(ep->peers, &ep->nr_peers, sizeof(*peers), index);
	if (!peers)
		return NULL;
	ep->peers = peers;
	/* The kernel reuses the index of a peer that has long gone, and so its place is reused. */
	if (peers[index])
		sfi_peer_fail(peers[index], -ECANCELED);
	else
		peers[index] = peer_alloc(ep);
	peer = peers[index];
	if (!peer)
		return NULL;
	peer->id = id;
	peer->state = id ? SFI_PEER_NEW : SFI_PEER_UP;
	peer->flushing = false;
	peer->full = false;
	/* A peer that the kernel has forgotten already is left with no address. */
	ioctl(ep->fd, SLUICE_IOC_GET_PEER, &known);
	sfi_address_set(&peer->address, &known.address, sizeof(known.address));
	return peer;
}

/* Gives the kernel's id for @address. A message is what makes a peer without adding it. */
static int peer_id_at(struct sfi_ep *ep, const union sfi_address *address, uint64_t *id)
{
	struct msghdr hello = { .msg_name = (void *)address };
	struct sluice_peer known = {};
	int err = 0;

	hello.msg_namelen = sfi_address_len(address);
	memcpy(&known.address, address, sizeof(*address));
	if (ioctl(ep->fd, SLUICE_IOC_GET_PEER, &known)) {
		err = sfi_socket_send(ep->fd, 0, sfi_tag(SFI_HELLO, 0, 0), hello);
		if (!err && ioctl(ep->fd, SLUICE_IOC_GET_PEER, &known))
			err = -errno;
	}
	*id = known.id;
	return err;
}

static int peer_look_up(struct sfi_ep *ep, fi_addr_t fi_addr, uint64_t *id)
{
	const union sfi_address *address = sfi_av_address(ep->av, fi_addr);
	struct sfi_peer *peer;
	uint64_t *ids;
	int err;

	if (!address) {
		SFI_WARN(FI_LOG_EP_DATA, "the address vector lacks the address %llu\n",
			 (unsigned long long)fi_addr);
		return -FI_EINVAL;
	}
	ids = sfi_table_reach(ep->peer_ids, &ep->nr_peer_ids, sizeof(*ids), fi_addr);
	if (!ids)
		return -FI_ENOMEM;
	ep->peer_ids = ids;
	peer = sfi_peer_find(ep, ids[fi_addr]);
	err = peer && peer->state == SFI_PEER_UP && sfi_address_equal(&peer->address, address) ? 0 :
	      peer_id_at(ep, address, &ids[fi_addr]);
	*id = ids[fi_addr];
	return sfi_errno(err);
}

int sfi_peer_by_fi_addr(struct sfi_ep *ep, fi_addr_t fi_addr, struct sfi_peer **result)
{
	uint64_t id = 0;
	int err = ep->type == FI_EP_RDM ? peer_look_up(ep, fi_addr, &id) : 0;

	if (err)
		return err;
	*result = sfi_peer_by_id(ep, id);
	return *result ? 0 : -FI_ENOMEM;
}

/* The kernel's view, which is ahead of the reports in the ring. */
static struct sluice_peer peer_now(const struct sfi_peer *peer)
{
	struct sluice_peer known = { .id = peer->id };

	if (!peer->ep->socket || ioctl(peer->ep->fd, SLUICE_IOC_GET_PEER, &known))
		known.state = SLUICE_PEER_GONE;
	return known;
}

/* Whether a message to the peer would take a channel that is open or opening, and not a new one. */
bool sfi_peer_is_reached(const struct sfi_peer *peer)
{
	return peer_now(peer).state != SLUICE_PEER_GONE;
}

/* Something has shown that the peer was there. */
void sfi_peer_answered(struct sfi_peer *peer)
{
	if (peer->state == SFI_PEER_NEW ||
	    (peer->state >= SFI_PEER_CLOSED && peer_now(peer).state == SLUICE_PEER_UP))
		peer->state = SFI_PEER_UP;
}

/* sfi_peer_flushed() follows, when the peer's kernel has all that was sent or the peer has gone. */
void sfi_peer_flush(struct sfi_peer *peer)
{
	if (peer->flushing)
		return;
	peer->flushing = true;
	sfi_socket_queue(peer, (struct sluice_sqe) { .op = SLUICE_OP_FLUSH }, &peer->ep->flushed);
}

/* Has the kernel watch a peer that a receive waits for. */
void sfi_peer_watch(struct sfi_peer *peer)
{
	if (peer->flushing || (peer->state != SFI_PEER_NEW && peer->state != SFI_PEER_DEAD))
		return;
	sfi_socket_tell(peer, SFI_HELLO, 0);
	sfi_peer_flush(peer);
}

void sfi_peer_flushed(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_ep *ep = container_of(job, struct sfi_ep, flushed);
	struct sfi_peer *peer = sfi_peer_find(ep, cqe->peer);

	ep->jobs--;
	if (!peer || !ep->socket)
		return;
	peer->flushing = false;
	peer->full = false;
	if (!cqe->result)
		sfi_peer_answered(peer);
	else if (peer->state == SFI_PEER_DEAD && !sfi_peer_is_reached(peer))
		sfi_receives_fail(ep->rx, &peer->address, cqe->result);
	sfi_ops_start(peer);
}

/* Fails all that waits for the peer's provider. With -ECANCELED, fails everything. */
void sfi_peer_fail(struct sfi_peer *peer, int err)
{
	sfi_ops_fail(peer, err);
	sfi_messages_fail(peer, err);
	peer->throttled = false;
	peer->throttles = false;
	peer->trusted = false;
	peer->lost = false;
}

/* The sends that are lost have had their completions, so the error has no context. */
static void peer_report_loss(struct sfi_peer *peer, int err)
{
	struct sfi_completion loss = { .entry.flags = FI_SEND, .error = err };

	SFI_WARN(FI_LOG_EP_DATA, "sends that have completed may be lost: %s\n", fi_strerror(-err));
	if (!peer->ep->closing)
		sfi_cq_add(peer->ep->tx_cq, &loss);
}

/* Receives stay posted for a peer that has closed its endpoint, or has yet to open it. */
static void peer_gone(struct sfi_peer *peer, int err)
{
	bool closed = peer->state == SFI_PEER_CLOSING || peer->state == SFI_PEER_CLOSED;

	if (peer->lost && !closed)
		peer_report_loss(peer, err);
	sfi_peer_fail(peer, err);
	if (closed) {
		peer->state = SFI_PEER_CLOSED;
	} else if (peer->state != SFI_PEER_NEW || err != -ECONNREFUSED) {
		peer->state = SFI_PEER_DEAD;
		sfi_receives_fail(peer->ep->rx, &peer->address, err);
	}
}

/*
 * A leave or restart event follows the notice about a peer that has joined. That event comes after
 * the last message of the peer's socket, but it may also come after the first of the next socket.
 */
static void peer_notice(struct sfi_peer *peer, int err, uint64_t instance)
{
	bool joined = peer->state >= SFI_PEER_UP && peer->state <= SFI_PEER_CLOSING;
	bool closed = err == -EPIPE || (err == -ECONNREFUSED && joined);

	peer->successor = joined ? instance : 0;
	if (!closed || peer->successor)
		peer_gone(peer, err);
	else if (peer->state <= SFI_PEER_UP)
		peer->state = SFI_PEER_LEAVING;
}

void sfi_peer_event(struct sfi_peer *peer, const struct sluice_cqe *cqe)
{
	struct sluice_peer now = peer_now(peer);
	uint64_t instance = now.state == SLUICE_PEER_UP ? now.instance : 0;
	int err = cqe->result ?: -ECONNRESET;

	if (cqe->event == SLUICE_EVENT_NOTICE) {
		peer->lost |= peer->trusted && cqe->delivered != cqe->sent;
		peer_notice(peer, err, instance);
		return;
	}
	if (!instance || instance != peer->successor)
		peer_gone(peer, err);
	peer->successor = 0;
}

/*
 * An unread notice makes the kernel refuse messages, also when the peer is back. An answer is sent
 * again, since that peer may wait for it.
 */
void sfi_peer_refused(struct sfi_peer *peer, uint64_t tag)
{
	if ((tag & SFI_ID_MASK) && peer->id && peer_now(peer).state == SLUICE_PEER_UP)
		sfi_socket_tell(peer, sfi_tag_kind(tag), tag & SFI_ID_MASK);
}
