// SPDX-License-Identifier: MIT
/*
 * Matching messages with receives, and completing receives.
 *
 * Unexpected messages are kept here. Past the endpoint's limit, each sender that has more than a
 * small share of them is throttled: it only announces, so its data waits in its own buffers, and
 * its transmit queue bounds the announcements. A message that has a receive passes all the same.
 */
#include "endpoint.h"

#define FREE_SHARE	(2 * SFI_EAGER_MAX)
#define RECEIVE_FLAGS	(SFI_RX_DEFAULTS | FI_MORE | FI_PEEK | FI_CLAIM | FI_DISCARD)
/* Programs pass these to both kinds of call, and they say nothing about a receive. */
#define IGNORED_FLAGS	(FI_REMOTE_CQ_DATA | SFI_LEVELS)

/* A shared context's completions go where those of its endpoints do, unless it has a queue. */
static struct sfi_ep *reporter_of(struct sfi_ep *rx)
{
	return rx->rx_cq || LIST_EMPTY(&rx->members) ? rx : LIST_FIRST(&rx->members);
}

static struct sfi_receives *posted_of(struct sfi_ep *rx, const struct sfi_receive *receive)
{
	return &rx->posted[receive->kind == FI_TAGGED];
}

static bool matches(const struct sfi_receive *receive, const struct sfi_message *message)
{
	return !((receive->tag ^ message->tag) & ~receive->ignore) &&
	       (!receive->source.any.sa_family ||
		sfi_address_equal(&receive->source, &message->source));
}

/* A multi-receive buffer is given up before a message that its rest would truncate. */
static bool is_too_full(const struct sfi_receive *receive, const struct sfi_message *message)
{
	return receive->used && message->len > receive->buffer.len - receive->used;
}

static void receive_unpost(struct sfi_ep *rx, struct sfi_receive *receive)
{
	TAILQ_REMOVE(posted_of(rx, receive), receive, link);
	receive->posted = false;
}

static void receive_free(struct sfi_ep *rx, struct sfi_receive *receive)
{
	if (receive->buffer.dmabuf)
		sfi_pin_put(rx->domain, receive->buffer.dmabuf);
	free(receive);
}

/* Completes and frees a receive with no message: a failed one, or a full multi-receive. */
static void receive_release(struct sfi_ep *rx, struct sfi_receive *receive)
{
	struct sfi_completion completion = {
		.entry.op_context = receive->context,
		.entry.flags = receive->flags & FI_MULTI_RECV,
		.entry.tag = receive->tag,
		.source = FI_ADDR_NOTAVAIL,
		.error = receive->error,
	};
	struct sfi_ep *ep = reporter_of(rx);

	if (receive->error)
		completion.entry.flags |= receive->kind | FI_RECV;
	if (!rx->closing) {
		if (receive->error && receive->error != -FI_ENOMSG)
			sfi_counter_count(ep->counters[SFI_COUNT_RECV], receive->error);
		sfi_cq_add(ep->rx_cq, &completion);
	}
	receive_free(rx, receive);
}

static void receive_end(struct sfi_ep *rx, struct sfi_receive *receive, int err)
{
	if (receive->posted)
		receive_unpost(rx, receive);
	receive->error = err;
	if (!receive->messages)
		receive_release(rx, receive);
}

fi_addr_t sfi_match_source(const struct sfi_message *message)
{
	const struct sfi_ep *ep = message->peer->ep;

	return ep->caps & FI_SOURCE ? sfi_av_find(ep->av, &message->source) : FI_ADDR_NOTAVAIL;
}

static struct sfi_completion describe(const struct sfi_receive *receive,
				      const struct sfi_message *message)
{
	return (struct sfi_completion) {
		.entry.op_context = receive->context,
		.entry.flags = receive->kind | FI_RECV |
			       (message->flags & SFI_F_CQ_DATA ? FI_REMOTE_CQ_DATA : 0),
		.entry.len = message->len,
		.entry.data = message->data,
		.entry.tag = message->tag,
		.source = sfi_match_source(message),
	};
}

/* Completes a matched message that has all its data, or has failed, and frees it. */
void sfi_match_complete(struct sfi_message *message)
{
	struct sfi_receive *receive = message->receive;
	struct sfi_completion completion = describe(receive, message);
	struct sfi_ep *ep = message->peer->ep, *rx = ep->rx, *reporter = ep->rx_cq ? ep : rx;
	bool last = !--receive->messages && !receive->posted;

	if (!(receive->flags & FI_DISCARD)) {
		completion.entry.buf = message->buffer.iov->iov_base;
		completion.entry.len = message->error ? 0 : MIN(message->len, message->buffer.len);
		completion.overflow = message->error ? 0 : message->len - completion.entry.len;
		completion.error = completion.overflow ? -FI_ETRUNC : message->error;
	}
	if (last && !receive->error)
		completion.entry.flags |= receive->flags & FI_MULTI_RECV;
	if (!rx->closing) {
		sfi_counter_count(ep->counters[SFI_COUNT_RECV] ?: rx->counters[SFI_COUNT_RECV],
				  completion.error);
		if (!reporter->rx_selective || (receive->flags & FI_COMPLETION) ||
		    completion.error || (completion.entry.flags & FI_MULTI_RECV))
			sfi_cq_add(reporter->rx_cq, &completion);
	}
	free(message);
	if (last && receive->error)
		receive_release(rx, receive);
	else if (last)
		receive_free(rx, receive);
}

static void message_list(struct sfi_message *message, struct sfi_messages *list)
{
	if (message->list)
		TAILQ_REMOVE(message->list, message, link);
	message->list = list;
	if (list)
		TAILQ_INSERT_TAIL(list, message, link);
}

/* Keeps an unexpected message, which takes @cost bytes. */
void sfi_match_keep(struct sfi_message *message, size_t cost)
{
	struct sfi_peer *peer = message->peer;
	struct sfi_ep *rx = peer->ep->rx;

	message_list(message, &rx->unexpected[!!(message->flags & SFI_F_TAGGED)]);
	message->cost = cost;
	peer->unexpected += cost;
	rx->unexpected_bytes += cost;
	if (!peer->throttles && rx->unexpected_bytes > rx->unexpected_limit &&
	    peer->unexpected > FREE_SHARE) {
		peer->throttles = true;
		sfi_socket_tell(peer, SFI_THROTTLE, 0);
	}
}

static void message_unkeep(struct sfi_message *message)
{
	struct sfi_peer *peer = message->peer;
	struct sfi_ep *rx = peer->ep->rx;

	message_list(message, NULL);
	peer->unexpected -= message->cost;
	rx->unexpected_bytes -= message->cost;
	if (peer->throttles && (rx->unexpected_bytes < rx->unexpected_limit / 2 ||
				peer->unexpected < FREE_SHARE / 2)) {
		peer->throttles = false;
		sfi_socket_tell(peer, SFI_RESUME, 0);
	}
}

/* The earliest receive for a message that arrives, or NULL. */
struct sfi_receive *sfi_match_find(const struct sfi_message *message)
{
	struct sfi_ep *rx = message->peer->ep->rx;
	struct sfi_receive *receive, *next;

	receive = TAILQ_FIRST(&rx->posted[!!(message->flags & SFI_F_TAGGED)]);
	for (; receive; receive = next) {
		next = TAILQ_NEXT(receive, link);
		if (!matches(receive, message))
			continue;
		if (!is_too_full(receive, message))
			break;
		receive_end(rx, receive, 0);
	}
	return receive;
}

/* Returns whether @receive is still posted. If not, it may have been freed, as may @message. */
bool sfi_match_give(struct sfi_receive *receive, struct sfi_message *message)
{
	struct sfi_ep *rx = message->peer->ep->rx;
	struct sfi_buffer buffer = receive->buffer;
	bool more = false;

	if (message->list)
		message_unkeep(message);
	if (receive->flags & FI_MULTI_RECV) {
		buffer = sfi_buffer_part(&receive->buffer, receive->used, message->len);
		buffer.iov->iov_base = (char *)receive->buffer.iov->iov_base + receive->used;
		receive->used += buffer.len;
		more = receive->buffer.len - receive->used >= MAX(rx->min_multi_recv, 1);
	}
	if (!more && receive->posted)
		receive_unpost(rx, receive);
	receive->messages++;
	message->receive = receive;
	sfi_message_start(message, &buffer);
	return more;
}

static void receive_peek(struct sfi_ep *rx, struct sfi_receive *receive)
{
	struct sfi_completion completion;
	struct sfi_message *message;

	TAILQ_FOREACH(message, &rx->unexpected[receive->kind == FI_TAGGED], link) {
		if (matches(receive, message))
			break;
	}
	if (!message) {
		receive_end(rx, receive, -FI_ENOMSG);
		return;
	}
	if (receive->flags & FI_DISCARD) {
		sfi_match_give(receive, message);
		return;
	}
	if (receive->flags & FI_CLAIM) {
		message->claim = receive->context;
		message_list(message, &rx->claimed);
	}
	completion = describe(receive, message);
	sfi_cq_add(message->peer->ep->rx_cq ?: rx->rx_cq, &completion);
	receive_free(rx, receive);
}

static int receive_claim(struct sfi_ep *rx, struct sfi_receive *receive)
{
	struct sfi_message *message;

	TAILQ_FOREACH(message, &rx->claimed, link) {
		if (message->claim == receive->context) {
			sfi_match_give(receive, message);
			return 0;
		}
	}
	SFI_WARN(FI_LOG_EP_DATA, "no message was claimed with this context\n");
	return -FI_EINVAL;
}

/* Returns whether @receive is left waiting. */
static bool receive_post(struct sfi_ep *rx, struct sfi_receive *receive)
{
	struct sfi_message *message = TAILQ_FIRST(&rx->unexpected[receive->kind == FI_TAGGED]);
	struct sfi_message *next;

	receive->posted = true;
	TAILQ_INSERT_TAIL(posted_of(rx, receive), receive, link);
	for (; message; message = next) {
		next = TAILQ_NEXT(message, link);
		if (!matches(receive, message))
			continue;
		if (is_too_full(receive, message)) {
			receive_end(rx, receive, 0);
			return false;
		}
		if (!sfi_match_give(receive, message))
			return false;
	}
	if (rx->state != SFI_EP_DOWN)
		return true;
	receive_end(rx, receive, -ECANCELED);
	return false;
}

/* Takes over @receive, unless it fails. */
static int receive_start(struct sfi_ep *rx, struct sfi_receive *receive, fi_addr_t from)
{
	struct sfi_ep *ep = LIST_FIRST(&rx->members) ?: rx;
	bool directed = (rx->caps & FI_DIRECTED_RECV) && from != FI_ADDR_UNSPEC;
	const union sfi_address *source = sfi_av_address(ep->av, from);
	struct sfi_peer *peer;

	if ((receive->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
		return receive_claim(rx, receive);
	if (directed && !source) {
		SFI_WARN(FI_LOG_EP_DATA, "the address vector lacks the receive's source\n");
		return -FI_EINVAL;
	}
	if (directed)
		receive->source = *source;
	if (receive->flags & FI_PEEK) {
		sfi_progress(rx->domain);
		receive_peek(rx, receive);
	} else if (receive_post(rx, receive) && directed && ep->state == SFI_EP_UP &&
		   !sfi_peer_by_fi_addr(ep, from, &peer)) {
		sfi_peer_watch(peer);
	}
	return 0;
}

/* @kind is FI_MSG or FI_TAGGED. */
ssize_t sfi_receive(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t kind,
		    uint64_t flags)
{
	bool has_buffer = !(flags & (FI_PEEK | FI_DISCARD));
	struct sfi_ep *rx = sfi_ep_of(fid)->rx;
	struct sfi_receive *receive;
	int err;

	if ((flags & ~(RECEIVE_FLAGS | IGNORED_FLAGS)) ||
	    (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD ||
	    ((flags & FI_MULTI_RECV) && (msg->iov_count != 1 || (flags & (FI_PEEK | FI_CLAIM)))))
		return -FI_EBADFLAGS;
	receive = malloc(sizeof(*receive));
	if (!receive)
		return -FI_ENOMEM;
	*receive = (struct sfi_receive) {
		.context = msg->context,
		.kind = kind,
		.flags = flags,
		.tag = msg->tag,
		.ignore = msg->ignore,
	};
	err = sfi_buffer_import(rx->domain, &receive->buffer, msg->msg_iov,
				has_buffer ? msg->desc : NULL, has_buffer ? msg->iov_count : 0,
				true);
	sfi_lock(rx->domain);
	sfi_dmabuf_hold(&receive->buffer);
	err = err ?: rx->domain->error ?: receive_start(rx, receive, msg->addr);
	if (err)
		receive_free(rx, receive);
	sfi_unlock(rx->domain);
	return err;
}

/* A receive that has its message completes as usual. */
void sfi_receive_cancel(struct sfi_ep *ep, void *context)
{
	struct sfi_receive *receive = NULL;

	sfi_lock(ep->domain);
	for (int tagged = 0; tagged < 2 && !receive; tagged++) {
		TAILQ_FOREACH(receive, &ep->rx->posted[tagged], link) {
			if (receive->context == context)
				break;
		}
	}
	if (receive)
		receive_end(ep->rx, receive, -FI_ECANCELED);
	sfi_unlock(ep->domain);
}

/* Fails the receives that are directed at @source, or with NULL all of them. */
void sfi_receives_fail(struct sfi_ep *rx, const union sfi_address *source, int err)
{
	struct sfi_receive *receive, *next;

	for (int tagged = 0; tagged < 2; tagged++) {
		for (receive = TAILQ_FIRST(&rx->posted[tagged]); receive; receive = next) {
			next = TAILQ_NEXT(receive, link);
			if (!source || (source->any.sa_family &&
					sfi_address_equal(source, &receive->source)))
				receive_end(rx, receive, err);
		}
	}
}

/* Frees the unexpected messages of an endpoint that closes. */
void sfi_unexpected_drop(struct sfi_ep *ep)
{
	struct sfi_ep *rx = ep->rx;
	struct sfi_messages *kept[] = { &rx->unexpected[0], &rx->unexpected[1], &rx->claimed };
	struct sfi_message *message, *next;

	for (size_t i = 0; i < sizeof(kept) / sizeof(*kept); i++) {
		for (message = TAILQ_FIRST(kept[i]); message; message = next) {
			next = TAILQ_NEXT(message, link);
			if (message->peer->ep != ep)
				continue;
			message_unkeep(message);
			free(message);
		}
	}
}
