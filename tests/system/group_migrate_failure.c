// SPDX-License-Identifier: GPL-2.0-only
/*
 * Migrations that fail or are misused. Member 0, on the server, is the source. A member
 * stops itself to hold the migration at a known point, and its parent lets it go on.
 */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdatomic.h>

#include "migrations.h"

#define SIZE	MIB
#define HALF	(SIZE / 2)
#define SMALL	(64 * KIB)

static sigjmp_buf escape;

static void leave_fault(int number)
{
	siglongjmp(escape, number);
}

/* Returns the signal that the access raises, or zero. */
static int signal_of(char *address, bool write)
{
	volatile char *byte = address;
	int number;

	signal(SIGSEGV, leave_fault);
	signal(SIGBUS, leave_fault);
	number = sigsetjmp(escape, true);
	if (!number) {
		char value = *byte;

		if (write)
			*byte = value;
	}
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	return number;
}

/* The first half is written again after it was copied. */
static struct sluice_object *dirty_object(void)
{
	struct sluice_object *object = filled_object(SIZE, 0);

	DONE(sluice_migrate_start(object, 1));
	await_ready(object);
	refill(object, HALF, 5);
	return object;
}

static void check_halves(struct sluice_object *object, bool crossed)
{
	char *data = *sluice_object_root(object);

	check_pattern(data, 5, HALF, crossed);
	check_pattern(data + HALF, HALF, HALF, crossed);
}

static void check_intact_owner(struct sluice_object *object, int error)
{
	EQUAL(object_status(object).state, SLUICE_OBJECT_OWNED);
	EQUAL(sluice_migrate_wait(object, 0), -error);
	check_halves(object, false);
	EQUAL(signal_of(*sluice_object_root(object), true), 0);
	EQUAL(signal_of((char *)*sluice_object_root(object) + SIZE - 1, true), 0);
	CHECK(sluice_object_alloc(object, 1));
}

static atomic_bool stop_reader;
static atomic_long reader_rounds;

/* Checks a byte of each page, again and again. */
static void *read_on(void *object)
{
	const volatile char *data = *sluice_object_root(object);
	char *expected = patterned(0, SMALL);

	for (; !stop_reader; reader_rounds++) {
		for (long offset = 0; offset < SMALL; offset += 4 * KIB)
			EQUAL(data[offset], expected[offset]);
		sched_yield();
	}
	free(expected);
	return NULL;
}

static void await_whole_round(void)
{
	long rounds = reader_rounds;

	EVENTUALLY(reader_rounds > rounds + 1);
}

/* The pages leave their address when writing stops, and come back at the abort. */
static void abort_under_reader(void)
{
	struct sluice_object *object = filled_object(SMALL, 0);
	pthread_t reader;

	DONE(pthread_create(&reader, NULL, read_on, object));
	for (int wait = 0; wait < 2; wait++) {
		DONE(sluice_migrate_start(object, 1));
		DONE(sluice_migrate_stop_writing(object, FOREVER));
		if (wait)
			await_whole_round();
		DONE(sluice_migrate_abort(object));
	}
	await_whole_round();
	stop_reader = true;
	DONE(pthread_join(reader, NULL));
	sluice_object_close(object);
}

static void abort_and_retry(void)
{
	struct sluice_object *object = filled_object(SIZE, 0);
	char *data = *sluice_object_root(object);

	refill(object, HALF, 5);
	DONE(sluice_migrate_start(object, 1));
	EQUAL(sluice_migrate_stop_writing(object, FOREVER), -ENXIO);
	check_intact_owner(object, ENXIO);
	DONE(sluice_group_barrier(group));
	DONE(sluice_group_barrier(group));
	abort_under_reader();

	DONE(sluice_migrate_start(object, 1));
	DONE(sluice_migrate_abort(object));
	check_intact_owner(object, ECANCELED);

	DONE(sluice_migrate_start(object, 1));
	await_ready(object);
	EQUAL(signal_of(data, true), 0);
	DONE(sluice_migrate_stop_writing(object, 0));
	EQUAL(signal_of(data, false), 0);
	EQUAL(signal_of(data, true), SIGSEGV);
	EQUAL(signal_of(data + HALF, true), SIGSEGV);
	EQUAL(signal_of(data + 8 * KIB, true), SIGSEGV);
	EQUAL(sluice_migrate_reclaim(object), -EPERM);
	DONE(sluice_migrate_abort(object));
	check_intact_owner(object, ECANCELED);

	DONE(sluice_migrate_start(object, 1));
	DONE(sluice_migrate_stop_writing(object, FOREVER));
	/* A page that has been read since must go too. */
	EQUAL(signal_of(data, false), 0);
	DONE(sluice_migrate_stop_reading(object, FOREVER));
	EQUAL(signal_of(data, false), SIGSEGV);
	EQUAL(signal_of(data + HALF, false), SIGSEGV);
	EQUAL(sluice_migrate_abort(object), -EPERM);
	EQUAL(sluice_object_free(object, data), -EROFS);
}

static void abort_or_receive(int id)
{
	struct sluice_object *object;

	if (id) {
		DONE(sluice_group_barrier(group));
		open_arena();
		DONE(sluice_object_next(arena, &object, FOREVER));
		check_halves(object, true);
		DONE(sluice_migrate_wait(object, FOREVER));
		/* Those that were aborted have left nothing. */
		CHECK(sluice_object_next(arena, &object, 0));
	} else {
		DONE(sluice_arena_open(group, &arena, NULL, 0));
		abort_and_retry();
	}
	sluice_arena_close(arena);
}

TEST(group_migrate_abort_leaves_owner, SLUICE_ONLY)
{
	run_members(2, abort_or_receive);
}

/* The destination's half of stop_destination(). Its parent must call hold_destination(). */
static void stop_when_told(void)
{
	open_arena();
	meet();
	raise(SIGSTOP);
}

/* Sends it the signal that the other guest gives to exchange(). */
static void hold_destination(pid_t child)
{
	await_stop(child);
	meet();
	OK(kill(child, exchange(0)));
}

/* Returns when the destination has stopped. */
static void stop_destination(void)
{
	meet();
	meet();
}

static void die_when_stopped(int id)
{
	(void)id;
	stop_when_told();
	FAIL("it has not been killed");
}

static void outlive_destination(int id)
{
	struct sluice_object *object, *frozen, *waiting;

	(void)id;
	open_arena();
	object = dirty_object();
	frozen = dirty_object();
	DONE(sluice_migrate_stop_writing(frozen, 0));
	await_ready(frozen);
	stop_destination();

	/* Neither step can be taken without it. */
	waiting = filled_object(SIZE, 0);
	refill(waiting, HALF, 5);
	DONE(sluice_migrate_start(waiting, 1));
	EQUAL(sluice_migrate_stop_writing(waiting, 0), -ETIME);
	DONE(sluice_migrate_stop_writing(object, 0));
	EQUAL(sluice_migrate_stop_reading(object, 20000), -ETIME);
	DONE(sluice_migrate_stop_reading(frozen, 0));
	exchange(SIGKILL);

	EQUAL(sluice_migrate_stop_writing(waiting, FOREVER), -EHOSTDOWN);
	check_intact_owner(waiting, EHOSTDOWN);
	EQUAL(sluice_migrate_stop_reading(object, FOREVER), -EHOSTDOWN);
	check_intact_owner(object, EHOSTDOWN);
	EQUAL(sluice_migrate_wait(frozen, FOREVER), -ECOMM);
	EQUAL(object_status(frozen).state, SLUICE_OBJECT_IN_DOUBT);
	EQUAL(signal_of((char *)sluice_object_root(frozen), false), SIGSEGV);
	DONE(sluice_migrate_reclaim(frozen));
	check_intact_owner(frozen, ECANCELED);
	sluice_arena_close(arena);
}

TEST(group_migrate_destination_dies, SLUICE_ONLY)
{
	pid_t child = server ? start_member(outlive_destination, 0) :
			       start_member(die_when_stopped, 1);

	if (server) {
		join_child(child);
	} else {
		hold_destination(child);
		await_signal(child, SIGKILL);
	}
}

/* Hands over to a destination that has stopped. */
static struct sluice_object *hand_over_unanswered(void)
{
	struct sluice_object *object;

	open_arena();
	object = dirty_object();
	DONE(sluice_migrate_stop_writing(object, 0));
	await_ready(object);
	stop_destination();
	DONE(sluice_migrate_stop_reading(object, 0));
	return object;
}

static void reclaim_from_sleeper(int id)
{
	struct sluice_object *object;

	if (id) {
		stop_when_told();
		DONE(sluice_group_barrier(group));
		EQUAL(sluice_object_next(arena, &object, 0), -ETIME);
	} else {
		object = hand_over_unanswered();
		EQUAL(sluice_migrate_wait(object, FOREVER), -ECOMM);
		DONE(sluice_migrate_reclaim(object));
		exchange(SIGCONT);
		DONE(sluice_group_barrier(group));
		check_intact_owner(object, ECANCELED);
	}
	DONE(sluice_group_barrier(group));
	sluice_arena_close(arena);
}

TEST(group_migrate_unanswered_handover, DEBIAN_KERNEL)
{
	pid_t child;

	group_params.timeout_usecs = server ? 3000000 : 20000000;
	child = start_member(reclaim_from_sleeper, server ? 0 : 1);
	if (client)
		hold_destination(child);
	join_child(child);
}

static void lose_source(int id)
{
	struct sluice_object *object;
	char *data;

	if (!id) {
		hand_over_unanswered();
		raise(SIGKILL);
	}
	stop_when_told();
	DONE(sluice_object_next(arena, &object, FOREVER));
	/* The root is on the first page, which is lost too. */
	data = (char *)sluice_object_root(object);
	EQUAL(signal_of(data + 64 * KIB, false), SIGBUS);
	EQUAL(sluice_migrate_wait(object, FOREVER), -EHOSTDOWN);
	EQUAL(object_status(object).state, SLUICE_OBJECT_DAMAGED);
	for (long offset = 0; offset < SIZE; offset += 4 * KIB)
		EQUAL(signal_of(data + offset, offset % 3), offset <= HALF ? SIGBUS : 0);
	CHECK(memmem(data + HALF + 4 * KIB, 8 * KIB, pattern(HALF + 4 * KIB), 4 * KIB));
	count_verified(4 * KIB);
	EQUAL(sluice_migrate_start(object, 0), -EIO);
	sluice_arena_close(arena);
}

TEST(group_migrate_lost_pages_are_never_stale, SLUICE_ONLY)
{
	pid_t child = start_member(lose_source, server ? 0 : 1);

	if (server) {
		await_signal(child, SIGKILL);
		exchange(SIGCONT);
	} else {
		hold_destination(child);
		join_child(child);
	}
}

static atomic_int toucher;

static void *touch(void *address)
{
	toucher = gettid();
	(void)*(volatile char *)address;
	return NULL;
}

static bool toucher_sleeps(void)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", toucher);
	return toucher && strstr(read_text(path), ") S ");
}

/* The source is stopped while the last dirty page is touched, so nothing can have brought it. */
static void touch_out_of_turn(int id)
{
	struct sluice_object *object;
	pthread_t thread;

	if (!id) {
		object = hand_over_unanswered();
		raise(SIGSTOP);
		DONE(sluice_migrate_wait(object, FOREVER));
		sluice_arena_close(arena);
		return;
	}
	stop_when_told();
	DONE(sluice_object_next(arena, &object, FOREVER));
	EQUAL(object_status(object).state, SLUICE_OBJECT_PULLING);
	DONE(pthread_create(&thread, NULL, touch, (char *)sluice_object_root(object) + HALF));
	EVENTUALLY(toucher_sleeps());
	meet();
	DONE(pthread_join(thread, NULL));
	DONE(sluice_migrate_wait(object, FOREVER));
	EQUAL(object_status(object).pages_demanded, 1);
	EQUAL(object_status(object).pages_pulled, HALF / (4 * KIB) + 1);
	check_halves(object, true);
	sluice_arena_close(arena);
}

TEST(group_migrate_touched_pages_come_first, SLUICE_ONLY)
{
	pid_t child = start_member(touch_out_of_turn, server ? 0 : 1);

	if (server) {
		await_stop(child);
		exchange(SIGCONT);
		meet();
		OK(kill(child, SIGCONT));
	} else {
		hold_destination(child);
	}
	join_child(child);
}

/* The source runs off the end of an object whose writes are being tracked. */
static void crash_while_copying(int id)
{
	struct sluice_object_status status;
	struct sluice_object *object;

	open_arena();
	if (!id) {
		status = object_status(dirty_object());
		*(volatile char *)(uintptr_t)(status.address + status.size) = 1;
		FAIL("it has not crashed");
	}
	EQUAL(sluice_object_next(arena, &object, FOREVER), -EHOSTDOWN);
	check_lost(0, "has died");
	sluice_arena_close(arena);
}

TEST(group_migrate_real_segfault_crashes, SLUICE_ONLY)
{
	if (server)
		await_signal(start_member(crash_while_copying, 0), SIGSEGV);
	else
		join_child(start_member(crash_while_copying, 1));
}
