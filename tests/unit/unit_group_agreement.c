// SPDX-License-Identifier: GPL-2.0-only
/*
 * Members multicast, decline, cancel and reform, while others are killed, paused and cut off as
 * a message of each type is sent. Their logs of deliveries must agree.
 *
 * Usage: unit_group_agreement [FIRST-SEED [TRIALS]]
 */
#include "sim.h"

#define TRIALS		8000
#define MOST_MEMBERS	7
#define CASTS_EACH	4
#define MOST_CASTS	(MOST_MEMBERS * CASTS_EACH)
#define MOST_EPOCHS	16
#define FAULTS		3
#define BLOCK		16
#define MOST_BYTES	(3 * BLOCK)
#define MOST_STEPS	1000000

enum kind { KILL_SENDER, KILL_RECEIVER, KILL_BOTH, PAUSE, SPLIT, CUT, LEAVE, KINDS };

/* The first seven occur without a fault. COMMIT is there twice, since it leaves most in doubt. */
static const __u16 types[] = {
	SLUICE_MSG_OFFER, SLUICE_MSG_ORDER, SLUICE_MSG_ASK, SLUICE_MSG_DATA, SLUICE_MSG_REPORT,
	SLUICE_MSG_COMMIT, SLUICE_MSG_COMMIT,
	SLUICE_MSG_CANCEL, SLUICE_MSG_FAULT, SLUICE_MSG_QUERY, SLUICE_MSG_ANSWER,
	SLUICE_MSG_PROPOSE, SLUICE_MSG_VIEW, SLUICE_MSG_ENTERED,
};

#define NORMAL_TYPES	7
#define RECOVERY_TYPES	(COUNT(types) - NORMAL_TYPES)

struct handle {
	struct sluice_cast *cast;
	unsigned char data[MOST_BYTES];
};

static struct program {
	struct handle sent[CASTS_EACH], taken[MOST_CASTS];
	int nr_sent, nr_taken, nr_finished;
	bool reforming, out, leaving;
	int epoch;
	/* For each epoch: its members, and the multicasts that were delivered, as bits. */
	__u32 views[MOST_EPOCHS], delivered[MOST_EPOCHS];
	int log[MOST_CASTS], logged;
} programs[MOST_MEMBERS];

static struct fault {
	enum kind kind;
	__u16 type;
	int countdown;
} faults[FAULTS];

static int members, next_fault, nr_faults;
static bool ordered, reform_anyway;
static long hits[KINDS][SLUICE_MSG_TYPES], deliveries, minorities;

static size_t size_of(int tag)
{
	return tag * 11 % (MOST_BYTES + 1);
}

static void fill(unsigned char *data, int tag)
{
	for (size_t i = 0; i < size_of(tag); i++)
		data[i] = tag * 31 + i;
}

static void split(void)
{
	int side = sim_random(1 << members);

	for (int a = 0; a < members; a++) {
		for (int b = 0; b < a; b++) {
			if ((side >> a ^ side >> b) & 1)
				sim_cut(a, b);
		}
	}
}

static void strike(int from, int to, __u16 type)
{
	struct fault *fault = &faults[next_fault];

	if (next_fault == nr_faults || type != fault->type || fault->countdown--)
		return;
	next_fault++;
	hits[fault->kind][type]++;
	if (fault->kind == KILL_SENDER || fault->kind == KILL_BOTH)
		sim_kill(from);
	if (fault->kind == KILL_RECEIVER || fault->kind == KILL_BOTH)
		sim_kill(to);
	if (fault->kind == PAUSE)
		sim_members[to].paused = true;
	if (fault->kind == SPLIT)
		split();
	if (fault->kind == CUT)
		sim_cut(from, to);
	programs[to].leaving |= fault->kind == LEAVE;
}

static struct sluice_group_info info_of(int id)
{
	struct sluice_group_info info;

	CHECK(!sluice_group_get_info(sim_members[id].group, &info, sizeof(info)));
	return info;
}

static struct sluice_cast_status status_of(const struct handle *handle)
{
	struct sluice_cast_status status;

	CHECK(!sluice_cast_get_status(handle->cast, &status, sizeof(status)));
	return status;
}

static void note_view(int id)
{
	struct program *program = &programs[id];

	CHECK(++program->epoch < MOST_EPOCHS - 1 && info_of(id).epoch == (__u64)program->epoch);
	for (int other = 0; other < members; other++) {
		if (sluice_group_rank_of(sim_members[id].group, other) >= 0)
			program->views[program->epoch] |= 1U << other;
	}
}

static void close_handle(struct handle *handle)
{
	sluice_cast_close(handle->cast);
	handle->cast = NULL;
}

/* Returns false if the outcome is not known yet. */
static bool finish(int id, struct handle *handle, bool logs)
{
	struct program *program = &programs[id];
	int ret = sluice_cast_wait(handle->cast, 0), tag = status_of(handle).tag;
	unsigned char expected[MOST_BYTES];

	if (ret == -ETIME)
		return false;
	CHECK(!ret || ret == -EHOSTDOWN || ret == -ECANCELED || ret == -ECONNABORTED ||
	      (ordered && ret == -ENOLINK));
	if (!ret && logs) {
		fill(expected, tag);
		CHECK(!memcmp(handle->data, expected, size_of(tag)));
		program->delivered[program->epoch] |= 1U << tag;
		program->log[program->logged++] = tag;
		deliveries++;
	}
	close_handle(handle);
	return true;
}

static bool send_one(int id)
{
	struct program *program = &programs[id];
	struct handle *handle = &program->sent[program->nr_sent];
	struct sluice_cast_params params = {
		id * CASTS_EACH + program->nr_sent, BLOCK, sim_random(SLUICE_SCHEDULE_TREE + 1),
	};

	/* The last is kept for after a reform. */
	if (program->reforming || program->nr_sent >= CASTS_EACH - (program->epoch == 1))
		return false;
	program->nr_sent++;
	fill(handle->data, params.tag);
	CHECK(!sluice_cast_start(sim_members[id].group, &handle->cast, handle->data,
				 size_of(params.tag), &params, sizeof(params)));
	return true;
}

static bool take_one(int id)
{
	struct program *program = &programs[id];
	struct handle *handle = &program->taken[program->nr_taken];

	if (program->reforming || program->nr_taken == MOST_CASTS ||
	    sluice_cast_next(sim_members[id].group, &handle->cast, 0))
		return false;
	program->nr_taken++;
	CHECK(status_of(handle).size == size_of(status_of(handle).tag));
	if (!sim_random(100))
		close_handle(handle);
	else
		CHECK(!sluice_cast_accept(handle->cast, handle->data, sizeof(handle->data)));
	return true;
}

static bool finish_one(int id)
{
	struct program *program = &programs[id];
	struct handle *handle = &program->taken[program->nr_finished];

	for (int i = 0; i < program->nr_sent; i++) {
		if (program->sent[i].cast && finish(id, &program->sent[i], !ordered))
			return true;
	}
	if (program->nr_finished == program->nr_taken || (handle->cast && !finish(id, handle, true)))
		return false;
	program->nr_finished++;
	return true;
}

static bool cancel_one(int id)
{
	struct handle *handle = &programs[id].sent[sim_random(CASTS_EACH)];

	if (!handle->cast || sim_random(400) || sluice_cast_wait(handle->cast, 0) != -ETIME)
		return false;
	close_handle(handle);
	return true;
}

static bool has_handles(const struct program *program)
{
	for (int i = 0; i < program->nr_sent; i++) {
		if (program->sent[i].cast)
			return true;
	}
	return program->nr_finished < program->nr_taken;
}

static void leave(int id)
{
	struct program *program = &programs[id];

	for (int i = 0; i < program->nr_sent; i++)
		close_handle(&program->sent[i]);
	for (int i = 0; i < program->nr_taken; i++)
		close_handle(&program->taken[i]);
	sim_leave(id);
	program->out = true;
}

/* A member reforms whatever is under way, and learns the outcomes afterwards. */
static bool reform(int id)
{
	struct sluice_group *group = sim_members[id].group;
	struct program *program = &programs[id];
	int ret;

	if (program->reforming)
		ret = sluice_group_wait(group, 0);
	else if (info_of(id).lost_id != SLUICE_NO_MEMBER ||
		 (reform_anyway && program->epoch == 1 && program->nr_sent > 1))
		ret = sluice_group_reform_start(group, 0);
	else
		return false;
	if (ret == -ETIME)
		return false;
	program->reforming = !ret;
	if (!ret)
		return true;
	sim_members[id].due = false;
	sluice_group_advance(group);
	while (!sim_members[id].dead && finish_one(id))
		;
	if (sim_members[id].dead)
		return true;
	CHECK(!has_handles(program));
	if (ret > 0) {
		note_view(id);
		return true;
	}
	CHECK(ret == -ECONNABORTED || (ordered && ret == -ENOLINK));
	minorities += ret == -ENOLINK;
	leave(id);
	return true;
}

static bool is_running(int id)
{
	return !sim_members[id].dead && !sim_members[id].paused && !programs[id].out;
}

/* Returns false if the program can do nothing. */
static bool act(int id)
{
	static bool (*const actions[])(int id) = { send_one, take_one, finish_one, reform };
	int first = sim_random(COUNT(actions));

	if (!is_running(id))
		return false;
	if (programs[id].leaving) {
		leave(id);
		return true;
	}
	for (size_t i = 0; i < COUNT(actions); i++) {
		if (actions[(first + i) % COUNT(actions)](id))
			return true;
	}
	return cancel_one(id);
}

/* A member that is paused is removed by another, or wakes before that. */
static bool end_pause(void)
{
	int remover = sim_random(members), rank;

	for (int id = 0; id < members; id++) {
		if (!sim_members[id].paused)
			continue;
		rank = is_running(remover) ? sluice_group_rank_of(sim_members[remover].group, id) : -1;
		if (rank >= 0 && sim_random(4))
			sluice_group_remove(sim_members[remover].group, rank);
		else
			sim_members[id].paused = false;
		return true;
	}
	return false;
}

static bool step(void)
{
	int first = sim_random(members);

	if ((!sim_random(500) && end_pause()) || (!sim_random(4) && act(first)) || sim_step())
		return true;
	for (int i = 0; i < members; i++) {
		if (act((first + i) % members))
			return true;
	}
	return end_pause();
}

static void check_pair(int a, int b)
{
	const struct program *first = &programs[a], *second = &programs[b];

	for (int epoch = 1; epoch <= MIN(first->epoch, second->epoch); epoch++) {
		bool together = first->views[epoch] == second->views[epoch] &&
				first->views[epoch] >> b & 1;

		/* An ordered group never goes on in two parts. */
		CHECK(together || !ordered);
		if (together)
			CHECK(first->delivered[epoch - 1] == second->delivered[epoch - 1]);
		if (together && epoch == first->epoch && is_running(a) && is_running(b))
			CHECK(epoch == second->epoch &&
			      first->delivered[epoch] == second->delivered[epoch]);
	}
	/* Even of those that were killed or cut off. */
	if (ordered)
		CHECK(!memcmp(first->log, second->log,
			      MIN(first->logged, second->logged) * sizeof(first->log[0])));
	if (ordered && is_running(a))
		CHECK(first->logged >= second->logged);
}

static void check_trial(void)
{
	for (int id = 0; id < members; id++) {
		const struct program *program = &programs[id];

		/* Nothing hangs. */
		if (is_running(id))
			CHECK(!program->reforming && !has_handles(program) &&
			      info_of(id).lost_id == SLUICE_NO_MEMBER);
		for (int other = 0; other < members; other++)
			check_pair(id, other);
	}
}

static void watch_message(int from, int to, __u16 type)
{
	const struct sluice_node *node;

	/* No member may find another's messages wrong. */
	for (__u32 rank = 0; rank < sim_members[from].group->members; rank++) {
		node = sim_members[from].group->nodes[rank];
		CHECK(node->error != -EPROTO);
	}
	strike(from, to, type);
}

static void run_trial(unsigned int seed)
{
	long steps = 0;

	srandom(seed);
	ordered = seed % 2;
	members = 3 + sim_random(MOST_MEMBERS - 2);
	reform_anyway = !sim_random(8);
	CASE("seed %u, with %d members", seed, members);
	nr_faults = 1 + sim_random(FAULTS);
	next_fault = 0;
	for (int i = 0; i < nr_faults; i++) {
		do {
			faults[i].type = i ? types[NORMAL_TYPES + sim_random(RECOVERY_TYPES)] :
					     types[sim_random(NORMAL_TYPES)];
		} while (faults[i].type == SLUICE_MSG_ORDER && !ordered);
		faults[i].kind = sim_random(KINDS);
		faults[i].countdown = sim_random(i ? members : members * members);
	}
	memset(programs, 0, sizeof(programs));
	sim_open(members, ordered ? SLUICE_GROUP_ORDERED : 0);
	for (int id = 0; id < members; id++)
		note_view(id);
	sim_sent = watch_message;
	while (step())
		CHECK(++steps < MOST_STEPS);
	check_trial();
	sim_sent = NULL;
	for (int id = 0; id < members; id++)
		leave(id);
	sim_close();
}

/* Member 0 makes a view with 1 and 2, while 2 goes on with 3 and 4. Two of three must not do. */
static void check_rival_views(void)
{
	CASE("rival views");
	sim_open(5, SLUICE_GROUP_ORDERED);
	for (int id = 0; id < 3; id++)
		CHECK(!sluice_group_reform_start(sim_members[id].group, 0));
	sim_run();
	for (int id = 2; id < 5; id++)
		sim_members[id].paused = true;
	for (int id = 4; id >= 2; id--) {
		sim_sever(0, id);
		sim_sever(1, id);
		sim_run();
		CHECK(id != 3 || (info_of(1).epoch == 2 && info_of(1).members == 3));
	}
	for (int id = 2; id < 5; id++) {
		sim_members[id].paused = false;
		CHECK(id == 2 || !sluice_group_reform_start(sim_members[id].group, 0));
	}
	sim_run();
	for (int id = 0; id < 5; id++)
		CHECK(sluice_group_wait(sim_members[id].group, 0) == (id < 2 ? -ENOLINK : 3));
	sim_close();
}

static void check_leaving_after_proposal(void)
{
	CASE("a member that leaves when it has proposed");
	sim_open(2, SLUICE_GROUP_ORDERED);
	CHECK(!sluice_group_reform_start(sim_members[1].group, 0));
	sim_run();
	CHECK(!sluice_group_reform_start(sim_members[0].group, 0));
	sim_leave(1);
	sluice_group_advance(sim_members[0].group);
	CHECK(info_of(0).epoch == 2);
	sim_run();
	CHECK(sluice_group_wait(sim_members[0].group, 0) == 2);
	CHECK(!sluice_group_reform_start(sim_members[0].group, 0));
	sim_run();
	CHECK(sluice_group_wait(sim_members[0].group, 0) == 1);
	sim_close();
}

int main(int argc, char **argv)
{
	unsigned int first = argc > 1 ? atoi(argv[1]) : 1, trials = argc > 2 ? atoi(argv[2]) : TRIALS;
	long struck = 0;

	check_rival_views();
	check_leaving_after_proposal();
	/* A round of queries is still open when this one's epoch ends. */
	run_trial(42473);
	/* A view reaches the next leader before the BYE of the last. */
	run_trial(203694);
	for (unsigned int seed = first; seed < first + trials; seed++)
		run_trial(seed);
	for (int kind = 0; kind < KINDS; kind++) {
		for (size_t i = 0; i < COUNT(types); i++) {
			CASE("faults of kind %d at messages of type %d", kind, types[i]);
			CHECK(hits[kind][types[i]] || trials < TRIALS);
		}
		for (int type = 0; type < SLUICE_MSG_TYPES; type++)
			struck += hits[kind][type];
	}
	printf("%u trials: %ld faults, %ld deliveries, %ld members without a majority\n", trials,
	       struck, deliveries, minorities);
	return 0;
}
