// SPDX-License-Identifier: GPL-2.0-only
/*
 * Members agree on which multicasts were delivered, whatever happens at any step of the protocol.
 * The linker routes the library's sends through this file, so that a fault can strike after one.
 */
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "group/group.h"
#include "groups.h"

#define MEMBERS		5
#define CASTS_EACH	3
#define MOST_HANDLES	64
#define SIZE		(20 * KIB)
#define BLOCK		(8 * KIB)
#define PAUSE_MS	200
#define SILENT_USECS	4000000

enum kind { KILL, KILL_TWO, PAUSE, SPLIT, KINDS };

/* In a member: what it does after it has sent so many more messages of that type. */
static struct {
	__u16 type;
	int countdown;
	void (*strike)(void);
} fault;

struct outcome {
	long finished, error, count;
	long log[MEMBERS * CASTS_EACH];
};

/* For the members of one guest and their parent. */
static struct shared {
	struct outcome outcomes[MEMBERS];
	int struck, silent;
	pid_t paused;
	long paused_at;
} *shared;

static struct trial {
	enum kind kind;
	bool ordered;
	int victims[2], countdowns[2];
	__u16 types[2];
} trial;

static struct handle {
	struct sluice_cast *cast;
	bool own;
	char data[SIZE];
} handles[MOST_HANDLES];

static int first_handle, next_handle, own_id;

void __real_sluice_conn_send(struct sluice_group *from, struct sluice_conn *conn,
			     struct sluice_message message);

void __wrap_sluice_conn_send(struct sluice_group *from, struct sluice_conn *conn,
			     struct sluice_message message)
{
	__real_sluice_conn_send(from, conn, message);
	if (message.type == fault.type && !fault.countdown--)
		fault.strike();
}

static void die(void)
{
	if (shared)
		shared->struck++;
	raise(SIGKILL);
}

static void stop(void)
{
	shared->struck++;
	shared->paused_at = now_ms();
	shared->paused = getpid();
	raise(SIGSTOP);
}

/* Only the parent may change the guest's network. */
static void await_silence(void)
{
	shared->struck++;
	EVENTUALLY(__atomic_load_n(&shared->silent, __ATOMIC_ACQUIRE));
}

/* The root tells only one member that all have it. */
static void lose_root_near_the_end(int id)
{
	char *data = patterned(id ? 1 : 0, SIZE);

	if (!id) {
		fault = (typeof(fault)){ SLUICE_MSG_COMMIT, 0, die };
		sluice_cast_send(group, data, SIZE, NULL, 0, NULL, 0);
		FAIL("the root has not died");
	}
	DONE(sluice_cast_receive(group, supply_given, data, NULL, 0));
	check_pattern(data, 0, SIZE, id == 1);
	EQUAL(sluice_group_reform(group, 0), MEMBERS - 1);
}

TEST(group_cast_root_dies_near_the_end, SLUICE_ONLY)
{
	run_members(MEMBERS, lose_root_near_the_end);
}

/* Waits for news. A neighbour of a member that is paused removes it, and then wakes it. */
static void await_change(void)
{
	struct pollfd news = { .fd = sluice_group_fd(group), .events = POLLIN };
	eventfd_t count;
	char path[64];
	pid_t paused;

	poll(&news, 1, 100);
	eventfd_read(news.fd, &count);
	if (!shared->paused || now_ms() < shared->paused_at + PAUSE_MS || own_id == trial.victims[0])
		return;
	paused = __atomic_exchange_n(&shared->paused, 0, __ATOMIC_RELAXED);
	if (!paused)
		return;
	snprintf(path, sizeof(path), "/proc/%d/stat", paused);
	EVENTUALLY(strstr(read_text(path), ") T "));
	DONE(sluice_group_remove(group, sluice_group_rank_of(group, trial.victims[0])));
	OK(kill(paused, SIGCONT));
}

static int delivered_from(int id)
{
	const struct outcome *outcome = &shared->outcomes[own_id];
	int count = 0;

	for (int i = 0; i < outcome->count; i++)
		count += outcome->log[i] / CASTS_EACH == id;
	return count;
}

static void log_delivery(const struct handle *handle)
{
	struct outcome *outcome = &shared->outcomes[own_id];
	struct sluice_cast_status status;

	DONE(sluice_cast_get_status(handle->cast, &status, sizeof(status)));
	check_pattern(handle->data, status.tag, SIZE,
		      own_id < 2 && (int)(status.tag / CASTS_EACH % 2) != own_id);
	CHECK(outcome->count < COUNT(outcome->log));
	outcome->log[outcome->count] = status.tag;
	__atomic_store_n(&outcome->count, outcome->count + 1, __ATOMIC_RELEASE);
}

static struct handle *new_handle(bool own)
{
	struct handle *handle = &handles[next_handle % MOST_HANDLES];

	CHECK(next_handle - first_handle < MOST_HANDLES);
	handle->own = own;
	return handle;
}

/* Takes the outcomes in the order in which the handles came. Returns the first failure. */
static int collect(__u64 timeout_usecs)
{
	int failure = 0;

	for (; first_handle < next_handle; first_handle++) {
		struct handle *handle = &handles[first_handle % MOST_HANDLES];
		int ret = sluice_cast_wait(handle->cast, timeout_usecs);

		if (ret == -ETIME)
			break;
		if (!ret && !(handle->own && trial.ordered))
			log_delivery(handle);
		failure = failure ?: ret;
		sluice_cast_close(handle->cast);
	}
	return failure;
}

static void send_next(void)
{
	struct sluice_cast_params params = { own_id * CASTS_EACH + delivered_from(own_id), BLOCK, 0 };
	struct handle *handle;

	if (first_handle < next_handle || delivered_from(own_id) == CASTS_EACH)
		return;
	handle = new_handle(true);
	memcpy(handle->data, pattern(params.tag), SIZE);
	DONE(sluice_cast_start(group, &handle->cast, handle->data, SIZE, &params, sizeof(params)));
	next_handle++;
}

static int accept_offers(void)
{
	for (;; next_handle++) {
		struct handle *handle = new_handle(false);
		int ret = sluice_cast_next(group, &handle->cast, 0);

		if (ret)
			return ret == -ETIME ? 0 : ret;
		memset(handle->data, 0, SIZE);
		DONE(sluice_cast_accept(handle->cast, handle->data, SIZE));
	}
}

static bool has_all(void)
{
	for (__u32 rank = 0; rank < group_info().members; rank++) {
		if (delivered_from(member_at(rank).id) < CASTS_EACH)
			return false;
	}
	return true;
}

/* Takes the result of starting a call. */
static int finish_call(int ret)
{
	if (ret)
		return ret;
	while ((ret = sluice_group_wait(group, 0)) == -ETIME)
		await_change();
	return ret;
}

static int run_epoch(void)
{
	for (;; await_change()) {
		int ret = collect(0);

		if (!ret && has_all())
			return finish_call(sluice_group_barrier_start(group));
		if (!ret)
			send_next();
		ret = ret ?: accept_offers();
		if (ret)
			return ret;
	}
}

static void replicate(int id)
{
	static void (*const strikes[])(void) = { die, die, stop, await_silence };
	int ret;

	own_id = id;
	/* All must have opened before the fault, which can strike while some are still in here. */
	sluice_group_barrier(group);
	for (int i = 0; i < (trial.kind == KILL_TWO ? 2 : 1); i++) {
		if (id == trial.victims[i])
			fault = (typeof(fault)){ trial.types[i], trial.countdowns[i],
						 strikes[trial.kind] };
	}
	do {
		ret = run_epoch();
		if (ret)
			ret = finish_call(sluice_group_reform_start(group, 0));
		collect(FOREVER);
	} while (ret > 0);
	shared->outcomes[id].error = ret;
	shared->outcomes[id].finished = !ret;
}

/* Every kind of fault meets every step as the trials go on. */
static void plan_trial(int number)
{
	static const __u16 steps[] = {
		SLUICE_MSG_COMMIT, SLUICE_MSG_OFFER, SLUICE_MSG_LANDED, SLUICE_MSG_REPORT,
		SLUICE_MSG_ASK, SLUICE_MSG_ORDER, SLUICE_MSG_COMMIT,
	};
	static const __u16 recovery_steps[] = {
		SLUICE_MSG_FAULT, SLUICE_MSG_CANCEL, SLUICE_MSG_ANSWER, SLUICE_MSG_QUERY,
		SLUICE_MSG_VIEW, SLUICE_MSG_PROPOSE, SLUICE_MSG_ENTERED,
	};

	trial = (struct trial){
		.kind = number % KINDS,
		.ordered = number % 3 != 2,
		.victims = { random() % MEMBERS },
		.types = { steps[number % COUNT(steps)],
			   recovery_steps[number % COUNT(recovery_steps)] },
		.countdowns = { random() % 8, random() % 2 },
	};
	if (trial.types[0] == SLUICE_MSG_ORDER && trial.kind == SPLIT)
		trial.types[0] = SLUICE_MSG_OFFER;
	if (trial.types[0] == SLUICE_MSG_ORDER) {
		trial.ordered = true;
		trial.victims[0] = 0;
	}
	/* The client has the minority. */
	if (trial.kind == SPLIT)
		trial.victims[0] = 1 + random() % 2 * 2;
	/* The leader makes the view, and the last member does not. */
	trial.victims[1] = trial.types[1] == SLUICE_MSG_VIEW ? !trial.victims[0] :
			   MEMBERS - 1 - (trial.victims[0] == MEMBERS - 1);
	if (trial.types[1] == SLUICE_MSG_PROPOSE)
		trial.countdowns[1] = 0;
}

static bool is_victim(int id)
{
	return trial.kind == SPLIT ? id % 2 :
	       id == trial.victims[0] || (trial.kind == KILL_TWO && id == trial.victims[1]);
}

static void share_outcomes(void)
{
	for (int id = 0; id < MEMBERS; id++) {
		long *words = (long *)&shared->outcomes[id];

		for (size_t i = 0; i < sizeof(struct outcome) / sizeof(long); i++)
			words[i] += exchange(words[i]);
	}
}

static long set_of(const struct outcome *outcome)
{
	long set = 0;

	for (int i = 0; i < outcome->count; i++) {
		CHECK(!(set >> outcome->log[i] & 1));
		set |= 1L << outcome->log[i];
	}
	return set;
}

static void compare_outcomes(void)
{
	const struct outcome *outcomes = shared->outcomes, *survivor = NULL;

	for (int id = 0; id < MEMBERS; id++) {
		if (is_victim(id))
			continue;
		survivor = survivor ?: &outcomes[id];
		EQUAL(outcomes[id].error, 0);
		CHECK(outcomes[id].finished && outcomes[id].count >= 3 * CASTS_EACH);
		EQUAL(set_of(&outcomes[id]), set_of(survivor));
	}
	/* Even what a victim has delivered is the start of the survivors' log. */
	for (int id = 0; trial.ordered && id < MEMBERS; id++) {
		CHECK(outcomes[id].count <= survivor->count);
		CHECK(!memcmp(outcomes[id].log, survivor->log, outcomes[id].count * sizeof(long)));
	}
	if (trial.kind != SPLIT)
		return;
	for (int id = 1; id < MEMBERS; id += 2) {
		if (trial.ordered)
			CHECK(outcomes[id].error == -ENOLINK || outcomes[id].error == -ECONNABORTED);
		else if (outcomes[1].finished && outcomes[3].finished)
			EQUAL(set_of(&outcomes[1]), set_of(&outcomes[3]));
	}
}

static int run_trial(void)
{
	int started = 0, status, struck;

	memset(shared, 0, sizeof(*shared));
	group_params.members = MEMBERS;
	group_params.flags = trial.ordered ? SLUICE_GROUP_ORDERED : 0;
	group_params.timeout_usecs = trial.kind == SPLIT ? SILENT_USECS : 20000000;
	meet();
	for (int id = client; id < MEMBERS; id += 2, started++)
		start_member(replicate, id);
	if (trial.kind == SPLIT && client) {
		EVENTUALLY(__atomic_load_n(&shared->struck, __ATOMIC_RELAXED));
		renew_silence();
		__atomic_store_n(&shared->silent, true, __ATOMIC_RELEASE);
	}
	while (started--) {
		OK(wait(&status));
		CHECK(!status || status == SIGKILL);
	}
	struck = shared->struck + exchange(shared->struck);
	CHECK(struck);
	if (trial.kind == SPLIT && client)
		end_silence();
	share_outcomes();
	compare_outcomes();
	return struck;
}

static void run_trials(int count, bool splits)
{
	int struck = 0, done = 0;

	srandom(test_seed());
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	CHECK(shared != MAP_FAILED);
	for (int number = 0; done < count; number++) {
		plan_trial(number);
		if ((trial.kind == SPLIT) != splits)
			continue;
		struck += run_trial();
		done++;
	}
	if (server)
		note("%d trials with %d faults", count, struck);
}

TEST(group_logs_agree_after_deaths_and_pauses, SLUICE_ONLY)
{
	run_trials(scaled(3, 6, 30), false);
}

TEST(group_logs_agree_after_splits, DEBIAN_KERNEL)
{
	reload_afterwards();
	set_sysctl("failover", 0);
	if (client) {
		go_silent();
		end_silence();
	}
	run_trials(scaled(1, 1, 7), true);
}

/* It greets as the newcomer of a view that a lost leader made, with the next serial. */
static int greet_from_another_view(__u64 nonce)
{
	struct sluice_record record = {
		.id = 2, .serial = 2, .port = 9, .program_port = 9, .share = 2,
	};
	struct sluice_message hello = { .type = SLUICE_MSG_HELLO, .epoch = 2, .hello = { nonce } };
	unsigned char bytes[SLUICE_WIRE_HEAD_MAX + SLUICE_WIRE_RECORD];
	int fd = OK(socket(AF_INET, SOCK_RDM, IPPROTO_SLUICE));
	size_t len = sluice_message_encode(&hello, bytes);

	sluice_record_encode(&record, bytes + len, 0);
	OK(connect_to(fd, SERVER_IP, MEETING_PORT));
	OK(send(fd, bytes, len + SLUICE_WIRE_RECORD, 0));
	return fd;
}

static void join_ordered_group(int id)
{
	int impostor = id == 1 ? greet_from_another_view(group->nonce) : -1;
	struct sluice_cast_status status;
	char *data = patterned(0, SIZE);
	struct sluice_cast *cast;

	/* With the newcomer, one of three may die. */
	if (id == 1)
		meet();
	if (id < 2)
		EQUAL(sluice_group_reform(group, 3), 3);
	if (id == 1)
		CHECK(recv(impostor, data, SIZE, 0) <= 0);
	if (!id)
		DONE(sluice_cast_start(group, &cast, pattern(7), SIZE, NULL, 0));
	DONE(sluice_cast_receive(group, supply_given, data, &status, sizeof(status)));
	check_pattern(data, 7, SIZE, id == 1);
	CHECK(status.sequence == 1 && !status.root_rank && status.received == SIZE);
	if (!id) {
		DONE(sluice_cast_wait(cast, 0));
		sluice_cast_close(cast);
		sluice_group_barrier(group);
		raise(SIGKILL);
	}
	sluice_group_barrier(group);
	EQUAL(sluice_group_reform(group, 0), 2);
	/* One of two may not. */
	if (!sluice_group_barrier(group) && id == 1)
		raise(SIGKILL);
	EQUAL(sluice_group_reform(group, 0), -ENOLINK);
	EQUAL(sluice_cast_next(group, &cast, FOREVER), -ENOLINK);
	check_lost(2, "is not with a majority");
}

static void join_without_order(int id)
{
	group_params.flags &= ~SLUICE_GROUP_ORDERED;
	EQUAL(try_group(id), -EACCES);
	CHECK(strstr(group_why, "SLUICE_GROUP_ORDERED"));
}

TEST(group_ordered_needs_a_majority, SLUICE_ONLY)
{
	pid_t first;

	group_params.flags = SLUICE_GROUP_ORDERED;
	if (client)
		join_child(start_process(join_without_order, 1));
	first = start_member(join_ordered_group, client);
	if (server) {
		meet();
		group_params.flags |= SLUICE_GROUP_JOIN;
		join_child(start_member(join_ordered_group, 2));
	}
	await_signal(first, SIGKILL);
}
