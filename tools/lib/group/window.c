// SPDX-License-Identifier: MIT
/*
 * Windows: memory that is pinned for a while, and the one-sided operations on it.
 *
 * A window that is closed waits for its operations and for its grant to be revoked. That
 * needs only the two kernels, so it ends in time whatever the other program does. Then no
 * access can land, and its owner is told.
 */
#include <sys/resource.h>
#include <unistd.h>

#include "group.h"

#define MIN_PIECE	(16 << 10)
#define MAX_PIECE	(1 << 20)
/* A multicast has five windows at most, and some of the limit must be left. */
#define PIECES_PER_MEMBER	6
/* For an operation whose queue pair fails. Ours change nothing by being repeated. */
#define MAX_TRIES	16
/* Before offering entries again that the kernel has left. */
#define RESUBMIT_USECS	10000

/* The memlock limit is for all of a user's processes, so the members on a host divide it. */
size_t sluice_window_share(const struct sluice_group *group)
{
	const struct sluice_ip *own = &group->own.ip;
	struct rlimit limit = { 0 };
	__u32 local = 0;
	size_t piece;

	for (__u32 i = 0; i < group->members; i++)
		local += !memcmp(&group->nodes[i]->record.ip, own, sizeof(*own));
	getrlimit(RLIMIT_MEMLOCK, &limit);
	piece = MIN(limit.rlim_cur / PIECES_PER_MEMBER / MAX(local, 1), MAX_PIECE);
	return MAX(piece / MIN_PIECE * MIN_PIECE, MIN_PIECE);
}

/* The caller has set @window->closed. With @rights, it is granted to @node. */
int sluice_window_open(struct sluice_group *group, struct sluice_window *window,
		       struct sluice_node *node, const void *memory, size_t len, __u32 access,
		       __u32 rights)
{
	int region, ret = 0;

	if (node->socket < 0)
		node->socket = sluice_socket_attach(group->ring, node->conn.watch.fd, 0, 0);
	if (node->socket < 0)
		return node->socket;
	region = sluice_region_register(group->ring, memory, len, access, NULL, 0);
	if (region < 0)
		return region;
	if (rights)
		ret = sluice_region_grant(group->ring, node->socket, 0,
					  sluice_region_span(region, 0, len), rights,
					  &window->token);
	if (ret) {
		sluice_region_unregister(group->ring, region);
		return ret;
	}
	window->node = node;
	window->region = region;
	window->granted = rights;
	node->refs++;
	group->windows++;
	return 0;
}

/* @move->done is called unless the window has been closed by then. */
void sluice_window_move(struct sluice_group *group, struct sluice_window *window,
			struct sluice_move *move)
{
	move->window = window;
	move->tries = 0;
	window->busy++;
	TAILQ_INSERT_TAIL(&group->moves, move, link);
}

static void sluice_window_settle(struct sluice_group *group, struct sluice_window *window)
{
	struct sluice_node *node = window->node;

	if (!window->closing || window->busy)
		return;
	sluice_region_unregister(group->ring, window->region);
	window->closed(group, window);
	sluice_node_put(group, node);
	group->windows--;
	group->news = true;
}

static void sluice_window_revoked(struct sluice_group *group, struct sluice_move *move, int error)
{
	(void)group, (void)error;
	move->window->revoking = false;
}

/* The memory stays pinned. */
void sluice_window_revoke(struct sluice_group *group, struct sluice_window *window)
{
	if (!window->granted)
		return;
	window->granted = false;
	window->revoking = true;
	window->revoke = (struct sluice_move){
		.op = SLUICE_OP_REVOKE, .token = window->token, .done = sluice_window_revoked,
	};
	sluice_window_move(group, window, &window->revoke);
	sluice_loop_kick(group);
}

/* @window->closed may be called before this returns. */
void sluice_window_close(struct sluice_group *group, struct sluice_window *window)
{
	window->closing = true;
	sluice_window_revoke(group, window);
	sluice_window_settle(group, window);
}

void sluice_windows_submit(struct sluice_group *group)
{
	struct sluice_move *move;
	struct sluice_sqe *sqe;

	while ((move = TAILQ_FIRST(&group->moves)) && (sqe = sluice_sqe_get(group->ring))) {
		TAILQ_REMOVE(&group->moves, move, link);
		sluice_prep_op(sqe, move->op, move->window->node->socket, 0, (uintptr_t)move);
		sqe->token = move->token;
		if (move->op == SLUICE_OP_REVOKE)
			continue;
		sqe->span = sluice_region_span(move->window->region, move->offset, move->len);
		sqe->remote_offset = move->remote_offset;
	}
	sluice_ring_submit(group->ring);
	if (sluice_sqe_available(group->ring) < SLUICE_GROUP_RING_ENTRIES)
		sluice_loop_is_due(group, sluice_deadline(RESUBMIT_USECS));
	else if (move)
		sluice_loop_kick(group);
}

static void sluice_move_complete(struct sluice_group *group, struct sluice_move *move, int error)
{
	struct sluice_window *window = move->window;

	if (!window->closing && error == -ECOMM && !window->node->error &&
	    ++move->tries < MAX_TRIES) {
		TAILQ_INSERT_TAIL(&group->moves, move, link);
		return;
	}
	/* Still busy, so that the window outlasts a callback that closes it. */
	if (!window->closing)
		move->done(group, move, error);
	window->busy--;
	sluice_window_settle(group, window);
}

void sluice_windows_complete(struct sluice_group *group, struct sluice_watch *watch, __u32 events)
{
	const struct sluice_cqe *cqe;

	(void)watch, (void)events;
	while ((cqe = sluice_cqe_peek(group->ring, 0))) {
		struct sluice_move *move = (struct sluice_move *)(uintptr_t)cqe->cookie;
		int error = MIN(cqe->result, 0);

		sluice_cqe_consume(group->ring, 1);
		sluice_move_complete(group, move, error);
	}
}
