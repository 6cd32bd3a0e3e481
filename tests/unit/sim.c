// SPDX-License-Identifier: GPL-2.0-only
/* The simulated network, and what stands in for the parts of libsluice that need the module. */
#include "migrate/migrate.h"
#include "sim.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* One direction of a connection. */
static struct pipe {
	struct sluice_parcels queue;
	bool broken, noticed;
} pipes[SIM_MAX][SIM_MAX];

struct sim_member sim_members[SIM_MAX];
void (*sim_sent)(int from, int to, __u16 type);

static int members;
static __u64 clock_usecs = 1;

static struct sluice_record record_of(int id)
{
	return (struct sluice_record){ id, id, { { 0 } }, id + 1, 1, id };
}

static struct pipe *pipe_of(const struct sluice_group *group, struct sluice_conn *conn)
{
	return &pipes[group->own.id][container_of(conn, struct sluice_node, conn)->record.id];
}

static void pipe_break(struct pipe *pipe)
{
	while (!TAILQ_EMPTY(&pipe->queue) && sim_random(4))
		sluice_parcel_drop(&pipe->queue, TAILQ_LAST(&pipe->queue, sluice_parcels));
	pipe->broken = true;
}

void sim_cut(int a, int b)
{
	pipe_break(&pipes[a][b]);
	pipe_break(&pipes[b][a]);
}

void sim_sever(int a, int b)
{
	sluice_parcels_clear(&pipes[a][b].queue);
	sluice_parcels_clear(&pipes[b][a].queue);
	sim_cut(a, b);
}

void sim_kill(int id)
{
	sim_members[id].dead = true;
	for (int other = 0; other < members; other++)
		pipe_break(&pipes[id][other]);
}

void sim_inject(int from, int to, struct sluice_message message)
{
	CHECK(!sluice_parcel_keep(&pipes[from][to].queue, &message, NULL));
}

static bool pipe_is_ready(const struct pipe *pipe)
{
	return !TAILQ_EMPTY(&pipe->queue) || (pipe->broken && !pipe->noticed);
}

static void deliver(int from, int to)
{
	struct sluice_group *group = sim_members[to].group;
	struct sluice_node *node = sluice_node_find(group, from);
	struct pipe *pipe = &pipes[from][to];
	struct sluice_parcel *parcel = TAILQ_FIRST(&pipe->queue);
	struct sluice_message message;

	sim_members[to].due = true;
	if (!parcel) {
		pipe->noticed = true;
		if (node && !node->error)
			node->conn.ended(group, &node->conn, -ECONNRESET);
		return;
	}
	TAILQ_REMOVE(&pipe->queue, parcel, link);
	CHECK(!sluice_message_decode(&message, parcel->bytes, parcel->len));
	if (node && !node->error)
		CHECK(!node->conn.received(group, &node->conn, &message));
	free(parcel);
}

bool sim_step(void)
{
	int all = members * members, start = sim_random(all);

	/* Taking the first after a random place leaves some connections far behind the others. */
	for (int i = 0; i < all; i++) {
		int from = (start + i) % all % members, to = (start + i) % all / members;
		struct sim_member *member = &sim_members[to];

		if (member->dead || member->paused || !member->group)
			continue;
		if (from == to && member->due) {
			member->due = false;
			sluice_group_advance(member->group);
			return true;
		}
		if (from != to && pipe_is_ready(&pipes[from][to])) {
			deliver(from, to);
			return true;
		}
	}
	return false;
}

void sim_run(void)
{
	while (sim_step())
		;
}

void sim_pass_time(__u64 usecs)
{
	clock_usecs += usecs;
	for (int id = 0; id < members; id++)
		sim_members[id].due = true;
	sim_run();
}

void sim_open(int count, __u32 flags)
{
	struct sluice_group_params params = { .flags = flags | SLUICE_GROUP_HAS_ID };

	members = count;
	for (int from = 0; from < count; from++) {
		for (int to = 0; to < count; to++)
			pipes[from][to] = (struct pipe){
				.queue = TAILQ_HEAD_INITIALIZER(pipes[from][to].queue) };
	}
	memset(sim_members, 0, sizeof(sim_members));
	for (params.id = 0; params.id < (__u32)count; params.id++)
		CHECK(!sluice_group_open(&sim_members[params.id].group, &params, sizeof(params),
					 NULL, 0));
	sim_run();
}

void sim_leave(int id)
{
	sluice_group_close(sim_members[id].group);
	sim_members[id].group = NULL;
}

void sim_close(void)
{
	sim_sent = NULL;
	for (int id = 0; id < members; id++) {
		sim_leave(id);
		for (int to = 0; to < members; to++)
			sluice_parcels_clear(&pipes[id][to].queue);
	}
}

void sluice_conn_init(struct sluice_conn *conn, sluice_received_fn *received,
		      sluice_ended_fn *ended)
{
	*conn = (struct sluice_conn){ .watch.fd = -1, .received = received, .ended = ended };
	TAILQ_INIT(&conn->outbox);
}

void sluice_conn_send(struct sluice_group *group, struct sluice_conn *conn,
		      struct sluice_message message)
{
	int from = group->own.id, to = pipe_of(group, conn) - pipes[from];

	if (pipes[from][to].broken)
		return;
	message.epoch = group->epoch;
	sim_inject(from, to, message);
	if (sim_sent)
		sim_sent(from, to, message.type);
}

/* What the socket had no room for is lost. */
void sluice_conn_stop(struct sluice_group *group, struct sluice_conn *conn)
{
	if (!sim_random(4))
		pipe_break(pipe_of(group, conn));
}

void sluice_conn_close(struct sluice_group *group, struct sluice_conn *conn)
{
	if (conn != &group->entry.conn)
		pipe_of(group, conn)->broken = true;
}

int sluice_place_find(struct sluice_group *group, const struct sluice_group_params *params,
		      struct sluice_why why)
{
	group->own = record_of(params->id);
	return 0;
}

/* The group is formed at once. */
int sluice_loop_start(struct sluice_group *group)
{
	unsigned char records[SIM_MAX * SLUICE_WIRE_RECORD];
	struct sluice_message view = {
		.type = SLUICE_MSG_VIEW,
		.view = { .nonce = 1, .epoch = 1, .next_id = members, .next_serial = members },
		.data = records,
		.len = members * SLUICE_WIRE_RECORD,
	};

	for (int id = 0; id < members; id++) {
		struct sluice_record record = record_of(id);

		sluice_record_encode(&record, records, id);
	}
	CHECK(!sluice_view_install(group, &view));
	for (int id = 0; id < members; id++)
		group->nodes[id]->greet_by = 0;
	sluice_group_advance(group);
	return 0;
}

void sluice_loop_kick(struct sluice_group *group)
{
	sim_members[group->own.id].due = true;
}

/* No call may block, since nothing else would run. */
int sluice_loop_wait(struct sluice_group *group, __u64 deadline)
{
	CHECK(deadline != NEVER);
	return -ETIME;
}

bool sluice_loop_is_due(struct sluice_group *group, __u64 time)
{
	return time <= clock_usecs;
}

__u64 sluice_now(void)
{
	return clock_usecs;
}

__u64 sluice_deadline(__u64 timeout_usecs)
{
	return !timeout_usecs ? 0 : timeout_usecs >> 50 ? NEVER : clock_usecs + timeout_usecs;
}

#define STUB(type, value, name, ...)	type name(__VA_ARGS__) { return (type)(value); }
#define GROUP_STUB(name)		void name(struct sluice_group *group) {}

/* Nothing can be pinned, so all data goes in messages. */
STUB(int, -EDQUOT, sluice_window_open, struct sluice_group *group, struct sluice_window *window,
     struct sluice_node *node, const void *memory, size_t len, __u32 access, __u32 rights)
STUB(size_t, 16384, sluice_window_share, const struct sluice_group *group)
STUB(int, 0, sluice_conn_dial, struct sluice_group *group, struct sluice_conn *conn,
     const union sluice_address *address, __u32 timeout_ms)
STUB(int, 0, sluice_conn_adopt, struct sluice_group *group, struct sluice_conn *conn, int fd,
     __u32 timeout_ms)
STUB(int, 0, sluice_loop_open, struct sluice_group *group)
STUB(int, 0, sluice_ring_open, struct sluice_ring **ring, const struct sluice_ring_params *params,
     size_t size)
STUB(__u32, 0, sluice_door_applicants, const struct sluice_group *group, void *records)
STUB(bool, false, sluice_arena_overlaps, const struct sluice_arena *arena, const void *memory,
     size_t len)
STUB(__u32, 0, sluice_arena_shares, const struct sluice_group *group)
STUB(int, -EPROTO, sluice_arena_receive, struct sluice_group *group, struct sluice_node *node,
     const struct sluice_message *message)
STUB(int, -EPROTO, sluice_extents_receive, struct sluice_group *group,
     const struct sluice_message *message)
GROUP_STUB(sluice_arena_advance)
GROUP_STUB(sluice_door_advance)
GROUP_STUB(sluice_door_close)
GROUP_STUB(sluice_entry_advance)
GROUP_STUB(sluice_extents_clear)
GROUP_STUB(sluice_extents_report)
GROUP_STUB(sluice_extents_sweep)
GROUP_STUB(sluice_loop_close)
GROUP_STUB(sluice_loop_stop)
GROUP_STUB(sluice_windows_submit)
void sluice_door_admit(struct sluice_group *group, const struct sluice_message *view,
		       __u32 first_serial) {}
void sluice_entry_init(struct sluice_entry *entry) {}
void sluice_ring_close(struct sluice_ring *ring) {}
void sluice_window_close(struct sluice_group *group, struct sluice_window *window) {}
void sluice_window_move(struct sluice_group *group, struct sluice_window *window,
			struct sluice_move *move) {}
