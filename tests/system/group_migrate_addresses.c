// SPDX-License-Identifier: GPL-2.0-only
/* The addresses of objects whose owners have gone. Two objects do not fit in a share. */
#include "migrations.h"

#define SIZE	(40 * MIB)
#define DATA	(16 * KIB)

static struct sluice_arena_params params = { 48ULL << 40, 3 * 64 * MIB, 64 * MIB };

static void open_small_arena(void)
{
	DONE(sluice_arena_open(group, &arena, &params, sizeof(params)));
	DONE(sluice_group_barrier(group));
}

static struct sluice_object *large_object(int offset)
{
	struct sluice_object *object;

	DONE(sluice_object_create(arena, &object, SIZE));
	EQUAL(object_status(object).address, params.address);
	*sluice_object_root(object) = sluice_object_alloc(object, DATA);
	refill(object, DATA, offset);
	return object;
}

static void give(struct sluice_object *object, int id)
{
	DONE(sluice_migrate_start(object, sluice_group_rank_of(group, id)));
	hand_over(object);
	DONE(sluice_migrate_wait(object, FOREVER));
	sluice_object_close(object);
}

static struct sluice_object *take(int offset)
{
	struct sluice_object *object;

	DONE(sluice_object_next(arena, &object, FOREVER));
	DONE(sluice_migrate_wait(object, FOREVER));
	check_pattern(*sluice_object_root(object), offset, DATA, client);
	return object;
}

static void check_share_is_full(void)
{
	struct sluice_object *object;

	EQUAL(sluice_object_create(arena, &object, SIZE), -ENOSPC);
}

/* The others may still be in the barrier, but have done all before it. */
static void lose(int id, int victim, int number)
{
	sluice_group_barrier(group);
	if (id == victim)
		raise(number);
}

static void outlive_owner(int id)
{
	struct sluice_object *object = NULL;

	open_small_arena();
	if (!id)
		give(large_object(0), 1);
	if (id == 1)
		object = take(0);
	/* An object that lives keeps its addresses, also if it moves while its members reform. */
	DONE(sluice_group_barrier(group));
	if (id) {
		DONE(sluice_group_reform_start(group, 0));
		if (id == 1)
			give(object, 2);
		else
			take(0);
		EQUAL(sluice_group_wait(group, FOREVER), 3);
	} else {
		EQUAL(sluice_group_reform(group, 0), 3);
		check_share_is_full();
	}
	lose(id, 2, SIGKILL);
	if (!id)
		check_share_is_full();
	EQUAL(sluice_group_reform(group, 0), 2);
	if (id)
		take(1);
	else
		give(large_object(1), 1);
	sluice_arena_close(arena);
}

TEST(group_migrate_dead_owners_addresses_return, SLUICE_ONLY)
{
	run_members(3, outlive_owner);
}

/* Of three members, 1 stops itself. It stays stopped between the others' next two meet(). */
static void run_with_pause(void (*run)(int id))
{
	pid_t child;

	group_params.members = 3;
	if (server) {
		run_members(3, run);
		return;
	}
	child = start_member(run, 1);
	await_stop(child);
	meet();
	meet();
	OK(kill(child, SIGCONT));
	join_child(child);
}

/* Member 1 wakes with an object whose address is another's by then. */
static void outlast_paused_owner(int id)
{
	struct sluice_object *object;

	open_small_arena();
	if (id == 1) {
		object = take(0);
		lose(id, 1, SIGSTOP);
		for (int rank = 0; rank < 3; rank += 2)
			EQUAL(sluice_migrate_start(object, rank) ?:
			      sluice_migrate_stop_writing(object, FOREVER), -EHOSTDOWN);
		check_pattern(*sluice_object_root(object), 0, DATA, false);
		sluice_arena_close(arena);
		return;
	}
	if (!id)
		give(large_object(0), 1);
	lose(id, 1, SIGSTOP);
	if (!id) {
		meet();
		DONE(sluice_group_remove(group, 1));
	}
	EQUAL(sluice_group_reform(group, 0), 2);
	if (!id) {
		object = large_object(1);
		meet();
		meet();
		give(object, 2);
		/* The other's close has not freed it either. */
		check_share_is_full();
	} else {
		take(1);
		EQUAL(sluice_object_next(arena, &object, 0), -ETIME);
	}
	DONE(sluice_group_barrier(group));
	sluice_arena_close(arena);
}

TEST(group_migrate_paused_owner_cannot_return, SLUICE_ONLY)
{
	run_with_pause(outlast_paused_owner);
	if (client)
		meet();
}

/* Member 2 destroys the object while its source is stopped, and so might yet reclaim it. */
static void destroy_behind_source(int id)
{
	struct sluice_object *object;
	struct sluice_cast *cast;

	open_small_arena();
	if (!id)
		give(large_object(0), 1);
	if (id == 1)
		give(take(0), 2);
	object = id == 2 ? take(0) : NULL;
	DONE(sluice_group_barrier(group));
	if (id == 1)
		raise(SIGSTOP);
	/* The offer follows whatever the close has sent. */
	if (id == 2) {
		meet();
		sluice_object_close(object);
		DONE(sluice_cast_start(group, &cast, NULL, 0, NULL, 0));
		EQUAL(sluice_cast_wait(cast, FOREVER), -ECANCELED);
	} else {
		DONE(sluice_cast_next(group, &cast, FOREVER));
	}
	if (!id) {
		check_share_is_full();
		meet();
		EVENTUALLY(!sluice_object_create(arena, &object, SIZE));
	}
	sluice_cast_close(cast);
	DONE(sluice_group_barrier(group));
	sluice_arena_close(arena);
}

TEST(group_migrate_addresses_wait_for_the_last_source, SLUICE_ONLY)
{
	run_with_pause(destroy_behind_source);
}

static void outlive_creator(int id)
{
	struct sluice_object *object;

	open_small_arena();
	if (!id) {
		give(large_object(0), 1);
		lose(id, 0, SIGKILL);
	}
	object = take(0);
	lose(id, 0, SIGKILL);
	EQUAL(sluice_group_reform(group, 2), 2);
	DONE(sluice_group_barrier(group));
	sluice_object_close(object);
	DONE(sluice_group_barrier(group));
	take(1);
	sluice_arena_close(arena);
}

/* There is no new share for it, so it gets its predecessor's, with the object that lives there. */
static void succeed_creator(int id)
{
	(void)id;
	DONE(sluice_arena_open(group, &arena, &params, sizeof(params)));
	check_share_is_full();
	DONE(sluice_group_barrier(group));
	DONE(sluice_group_barrier(group));
	give(large_object(1), 1);
	sluice_arena_close(arena);
}

TEST(group_migrate_newcomer_inherits_a_share, SLUICE_ONLY)
{
	static const char hosts[] = SERVER_IP "," CLIENT_IP "\n";

	params.size = 2 * params.share;
	write_file("/run/group-hosts", hosts, strlen(hosts));
	group_params.rendezvous = NULL;
	group_params.host_file = "/run/group-hosts";
	if (client) {
		join_child(start_member(outlive_creator, 1));
		return;
	}
	await_signal(start_member(outlive_creator, 0), SIGKILL);
	group_params.flags = SLUICE_GROUP_JOIN;
	join_child(start_member(succeed_creator, 0));
}
