// SPDX-License-Identifier: MIT
/*
 * Moving a multicast's blocks, as its schedule says.
 *
 * A receiver pins a piece of its next block, grants it to the sender, and asks for it. The
 * sender WRITEs it once it has that block, and says so. Members keep to the order of the
 * steps, and do not wait for each other otherwise. The earliest unfinished step can always
 * go on, since whatever it needs belongs to earlier ones.
 *
 * An end that cannot pin does not wait, because the memory may be pinned by a member that
 * waits for it. Such a piece is copied through messages, as is one whose WRITE has failed.
 */
#include <stdlib.h>

#include "cast.h"

/* One lands, the next is asked for, and the last is being revoked. */
#define MAX_RECEIVES	3
#define MAX_SENDS	2
/* Up to here, copying a whole object costs less than the round trips of a grant. */
#define SMALL_OBJECT	8192

struct sluice_piece {
	TAILQ_ENTRY(sluice_piece) link;
	struct sluice_cast *cast;
	struct sluice_cursor *cursor;
	struct sluice_node *node;
	__u64 offset, len, landed;
	bool pinned;
	struct sluice_window window;
	struct sluice_move write;
};

/* What a cursor is at. */
struct leg {
	struct sluice_node *node;
	__u32 block;
	__u64 offset, left;
};

/* Moves on to a step in which there is something to do. Returns false at the end. */
static bool sluice_cursor_seek(const struct sluice_cast *cast, struct sluice_cursor *cursor,
			       struct leg *leg)
{
	const struct sluice_group *group = cast->group;
	__u32 members = group->members, root = cast->status.root_rank;
	bool sends = cursor == &cast->out;
	struct sluice_step step;
	__u64 start;

	for (; cursor->step < cast->steps; cursor->step++, cursor->done = 0) {
		sluice_schedule_step(cast->schedule, members, cast->blocks,
				     (group->self->rank + members - root) % members, cursor->step,
				     &step, sizeof(step));
		if ((sends ? step.to : step.from) == SLUICE_NO_MEMBER)
			continue;
		leg->node = group->nodes[((sends ? step.to : step.from) + root) % members];
		leg->block = sends ? step.send_block : step.recv_block;
		start = (__u64)leg->block * cast->block_size;
		leg->offset = start + cursor->done;
		leg->left = MIN(cast->block_size, cast->status.size - start) - cursor->done;
		if (leg->left)
			return true;
	}
	return false;
}

static struct sluice_message sluice_piece_message(const struct sluice_piece *piece, __u16 type)
{
	return (struct sluice_message){
		.type = type,
		.piece = { piece->cast->status.root_rank, piece->cast->number, piece->offset,
			   piece->len },
	};
}

static void sluice_piece_free(struct sluice_piece *piece)
{
	TAILQ_REMOVE(&piece->cast->pieces, piece, link);
	piece->cursor->pieces--;
	free(piece);
}

static void sluice_piece_unpinned(struct sluice_group *group, struct sluice_window *window)
{
	(void)group;
	sluice_piece_free(container_of(window, struct sluice_piece, window));
}

static void sluice_piece_end(struct sluice_piece *piece)
{
	piece->cast->group->news = true;
	if (!piece->pinned)
		sluice_piece_free(piece);
	else if (!piece->window.closing)
		sluice_window_close(piece->cast->group, &piece->window);
}

/* Takes the cursor's next @len bytes. */
static struct sluice_piece *sluice_piece_begin(struct sluice_cast *cast,
					       struct sluice_cursor *cursor, const struct leg *leg,
					       __u64 len)
{
	struct sluice_piece *piece = malloc(sizeof(*piece));

	if (!piece)
		return NULL;
	*piece = (struct sluice_piece){
		.cast = cast,
		.cursor = cursor,
		.node = leg->node,
		.offset = leg->offset,
		.len = MIN(len, cast->group->piece),
		.window.closed = sluice_piece_unpinned,
	};
	TAILQ_INSERT_TAIL(&cast->pieces, piece, link);
	cursor->done += piece->len;
	cursor->pieces++;
	return piece;
}

/* Fails only for memory that a copy could not use either. */
static int sluice_piece_pin(struct sluice_piece *piece, __u32 access, __u32 rights)
{
	int ret = sluice_window_open(piece->cast->group, &piece->window, piece->node,
				     piece->cast->data + piece->offset, piece->len, access, rights);

	piece->pinned = !ret;
	return ret == -EFAULT ? ret : 0;
}

static int sluice_relay_ask(struct sluice_cast *cast)
{
	struct sluice_message ask;
	struct leg leg;

	while (sluice_cursor_seek(cast, &cast->in, &leg) && cast->in.pieces < MAX_RECEIVES &&
	       !leg.node->error) {
		struct sluice_piece *piece = sluice_piece_begin(cast, &cast->in, &leg, leg.left);

		if (!piece)
			return -ENOMEM;
		if (cast->status.size > SMALL_OBJECT &&
		    sluice_piece_pin(piece, SLUICE_ACCESS_WRITE, SLUICE_GRANT_WRITE))
			return -EFAULT;
		ask = sluice_piece_message(piece, SLUICE_MSG_ASK);
		ask.data = &piece->window.token;
		ask.len = piece->pinned ? sizeof(piece->window.token) : 0;
		sluice_node_send(cast->group, leg.node, ask);
	}
	return 0;
}

/* LANDED or DATA. The parts of a piece may come in any order. */
int sluice_relay_land(struct sluice_cast *cast, const struct sluice_node *node,
		      const struct sluice_message *message)
{
	bool copy = message->type == SLUICE_MSG_DATA;
	__u64 offset = message->piece.offset, len = copy ? message->len : message->piece.len;
	struct sluice_piece *piece;

	TAILQ_FOREACH(piece, &cast->pieces, link) {
		if (piece->cursor == &cast->in && offset - piece->offset < piece->len)
			break;
	}
	if (!piece || piece->node != node || !len || len > piece->len - (offset - piece->offset) ||
	    len > piece->len - piece->landed || (!copy && !piece->pinned))
		return -EPROTO;
	if (copy) {
		memcpy(cast->data + offset, message->data, len);
		cast->status.copied += len;
	}
	cast->status.received += len;
	piece->landed += len;
	if (piece->landed == piece->len)
		sluice_piece_end(piece);
	return 0;
}

static void sluice_piece_copy(const struct sluice_piece *piece)
{
	struct sluice_message data = sluice_piece_message(piece, SLUICE_MSG_DATA);
	__u64 end = piece->offset + piece->len;

	for (; data.piece.offset < end; data.piece.offset += data.len) {
		data.data = piece->cast->data + data.piece.offset;
		data.len = MIN(end - data.piece.offset, SLUICE_WIRE_DATA_MAX);
		sluice_node_send(piece->cast->group, piece->node, data);
	}
	piece->cast->status.copied += piece->len;
}

static void sluice_piece_sent(struct sluice_piece *piece, bool written)
{
	if (written)
		sluice_node_send(piece->cast->group, piece->node,
				 sluice_piece_message(piece, SLUICE_MSG_LANDED));
	else
		sluice_piece_copy(piece);
	piece->cast->status.sent += piece->len;
	sluice_piece_end(piece);
}

static void sluice_piece_written(struct sluice_group *group, struct sluice_move *write, int error)
{
	(void)group;
	sluice_piece_sent(container_of(write, struct sluice_piece, write), !error);
}

/* The schedule has brought it in an earlier step than the one that sends it. */
static bool sluice_relay_has_block(const struct sluice_cast *cast, __u32 block)
{
	const struct sluice_piece *piece;

	TAILQ_FOREACH(piece, &cast->pieces, link) {
		if (piece->cursor == &cast->in && piece->landed < piece->len &&
		    piece->offset / cast->block_size == block)
			return false;
	}
	return cast->in.step >= cast->out.step;
}

static bool sluice_ask_is_for(const struct sluice_message *ask, const struct sluice_cast *cast)
{
	return ask->piece.root == cast->status.root_rank && ask->piece.number == cast->number;
}

static struct sluice_parcel *sluice_relay_find_ask(const struct sluice_cast *cast,
						   const struct leg *leg,
						   struct sluice_message *ask)
{
	struct sluice_parcel *parcel;

	TAILQ_FOREACH(parcel, &leg->node->asks, link) {
		*ask = sluice_parcel_message(parcel);
		if (sluice_ask_is_for(ask, cast) &&
		    leg->offset - ask->piece.offset < ask->piece.len)
			break;
	}
	return parcel;
}

static int sluice_piece_send(struct sluice_piece *piece, const struct sluice_message *ask)
{
	if (ask->len && sluice_piece_pin(piece, 0, 0))
		return -EFAULT;
	if (!piece->pinned) {
		sluice_piece_sent(piece, false);
		return 0;
	}
	piece->write = (struct sluice_move){
		.op = SLUICE_OP_WRITE,
		.len = piece->len,
		.remote_offset = piece->offset - ask->piece.offset,
		.done = sluice_piece_written,
	};
	memcpy(&piece->write.token, ask->data, ask->len);
	sluice_window_move(piece->cast->group, &piece->window, &piece->write);
	return 0;
}

static int sluice_relay_send(struct sluice_cast *cast)
{
	struct sluice_parcel *parcel;
	struct sluice_message ask;
	struct leg leg;
	int ret = 0;

	while (!ret && sluice_cursor_seek(cast, &cast->out, &leg) && cast->out.pieces < MAX_SENDS &&
	       sluice_relay_has_block(cast, leg.block) &&
	       (parcel = sluice_relay_find_ask(cast, &leg, &ask))) {
		__u64 asked = ask.piece.len - (leg.offset - ask.piece.offset);
		struct sluice_piece *piece = sluice_piece_begin(cast, &cast->out, &leg,
								MIN(asked, leg.left));
		bool last = piece && piece->len == asked;

		ret = piece ? sluice_piece_send(piece, &ask) : -ENOMEM;
		if (last)
			sluice_parcel_drop(&leg.node->asks, parcel);
	}
	return ret;
}

int sluice_relay_advance(struct sluice_cast *cast)
{
	return sluice_relay_ask(cast) ?: sluice_relay_send(cast);
}

bool sluice_relay_is_done(const struct sluice_cast *cast)
{
	return cast->in.step == cast->steps && cast->out.step == cast->steps &&
	       TAILQ_EMPTY(&cast->pieces);
}

/* Pinned pieces stay in the list until no access can land. */
void sluice_relay_stop(struct sluice_cast *cast)
{
	struct sluice_piece *piece;
	struct sluice_parcel *parcel;

	for_each_safe(piece, &cast->pieces)
		sluice_piece_end(piece);
	for (__u32 i = 0; i < cast->group->members; i++) {
		struct sluice_parcels *asks = &cast->group->nodes[i]->asks;

		for_each_safe(parcel, asks) {
			struct sluice_message ask = sluice_parcel_message(parcel);

			if (sluice_ask_is_for(&ask, cast))
				sluice_parcel_drop(asks, parcel);
		}
	}
}
