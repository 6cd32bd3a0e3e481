// SPDX-License-Identifier: GPL-2.0-only
/*
 * The tests of multicast and migration. The client is the root or the source, and the
 * server's host has all the other members. A group also decides whom the server serves.
 */
#include <errno.h>
#include <signal.h>
#include <sluice_cast.h>
#include <sluice_migrate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

#define MEETING_PORT	18253
#define CAST_MEMBERS	8
#define CAST_BLOCKS	32
#define DIRTY_PAGES	64
#define MIN_MIGRATIONS	3
#define MAX_MIGRATIONS	1000
#define FOREVER		SLUICE_WAIT_FOREVER
#define ADMIT_USECS	10000000

const char *bench_secret_file;

static struct sluice_group *group;

static void must(int ret, const char *what)
{
	char why[SLUICE_WHY_SIZE];

	if (ret)
		bench_fail("%s: %s", what, ret == -EHOSTDOWN ?
			   sluice_group_explain(group, why, sizeof(why)) : strerror(-ret));
}

static void meet_at(const struct bench *bench, int port, struct sluice_group_params params)
{
	char host[NI_MAXHOST], meeting[NI_MAXHOST + 16], why[SLUICE_WHY_SIZE];

	params.rendezvous = meeting;
	params.flags |= SLUICE_GROUP_HAS_ID;
	params.secret_file = bench_secret_file;
	if (getnameinfo(&bench->server.any, address_size(&bench->server), host, sizeof(host), NULL,
			0, NI_NUMERICHOST))
		bench_fail("the server's address has no text");
	snprintf(meeting, sizeof(meeting), "[%s]:%d", host, port);
	if (sluice_group_open(&group, &params, sizeof(params), why, sizeof(why)))
		bench_fail("%s", why);
}

static bool is_ordered(const struct bench *bench)
{
	return !strcmp(bench->test->name, "cast-ordered");
}

static void join(const struct bench *bench, __u32 id, __u32 members)
{
	meet_at(bench, MEETING_PORT, (struct sluice_group_params){
		.id = id, .members = members, .flags = is_ordered(bench) ? SLUICE_GROUP_ORDERED : 0 });
}

/*
 * Returns only if the two ends can form a group, on Sluice's port of the control connection's
 * number. The @key, which the server has sent on that connection, ties the two together.
 */
void bench_admit(const struct bench *bench, bool serving, __u64 key)
{
	meet_at(bench, ntohs(bench->server.v4.sin_port), (struct sluice_group_params){
		.key = key, .id = !serving, .members = 2, .timeout_usecs = ADMIT_USECS });
	must(sluice_group_barrier(group), "admission");
	sluice_group_close(group);
}

/* The client says whether there is another round. */
static bool agree_to_go_on(bool more)
{
	bool all[CAST_MEMBERS] = { 0 };

	must(sluice_group_allgather(group, &more, sizeof(more), all), "all-gather");
	return memchr(all, 1, sizeof(all));
}

/* A test that is not named after a schedule has the defaults. */
static struct sluice_cast_params cast_params(const struct bench *bench)
{
	struct sluice_cast_params params = { .block_size = (bench->size - 1) / CAST_BLOCKS + 1 };

	for (; sluice_schedule_name(params.schedule); params.schedule++) {
		if (strstr(bench->test->name, sluice_schedule_name(params.schedule)))
			return params;
	}
	return (struct sluice_cast_params){ 0 };
}

static void receive_into(const struct bench *bench, char *buffer)
{
	struct sluice_cast *cast;

	must(sluice_cast_next(group, &cast, FOREVER) ?: sluice_cast_accept(cast, buffer, bench->size) ?:
	     sluice_cast_wait(cast, FOREVER), "multicast");
	sluice_cast_close(cast);
}

void cast_client(struct bench *bench)
{
	struct sluice_cast_params params = cast_params(bench);
	char *own_copy = is_ordered(bench) ? bench_alloc(bench->size) : NULL;
	struct sluice_cast_status status;
	double seconds = 0;
	long count = 0;

	join(bench, CAST_MEMBERS - 1, CAST_MEMBERS);
	while (agree_to_go_on(seconds < bench->ms / 1e3)) {
		double start = now();
		struct sluice_cast *cast;

		must(sluice_cast_start(group, &cast, bench->pattern, bench->size, &params,
				       sizeof(params)), "multicast");
		if (own_copy)
			receive_into(bench, own_copy);
		must(sluice_cast_wait(cast, FOREVER), "multicast");
		sluice_cast_get_status(cast, &status, sizeof(status));
		sluice_cast_close(cast);
		seconds += now() - start;
		count++;
		figure_add(bench, "root_copies", (double)status.sent / bench->size);
	}
	figure_add(bench, "bytes_per_second", count * bench->size / seconds);
	json_object_object_add(bench->figures, "count", json_object_new_int64(count));
	sluice_group_close(group);
}

static void cast_receiver(struct bench *bench, __u32 id)
{
	char *buffer = memset(bench_alloc(bench->size), 0xff, bench->size);

	join(bench, id, CAST_MEMBERS);
	while (agree_to_go_on(false)) {
		receive_into(bench, buffer);
		pattern_check(bench, buffer, 0, bench->size);
		memset(buffer, 0, bench->size);
	}
	sluice_group_close(group);
}

void cast_server(struct bench *bench)
{
	int status;

	for (__u32 id = 1; id < CAST_MEMBERS - 1; id++) {
		if (bench_check(fork(), "fork"))
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		cast_receiver(bench, id);
		_exit(EXIT_SUCCESS);
	}
	cast_receiver(bench, 0);
	while (wait(&status) > 0) {
		if (status)
			bench_fail("a receiver has failed");
	}
}

/* Writes to the same number of pages, spread over all of it, whatever its size. */
static void flip_pages(const struct bench *bench, char *data)
{
	for (long i = 0; i < DIRTY_PAGES; i++)
		data[i * (bench->size / DIRTY_PAGES)] ^= 1;
}

/* The hosts share no clock, so both times include the way back of the new owner's word. */
static void migrate_once(const struct bench *bench, struct sluice_arena *arena, double *no_owner,
			 double *no_writer)
{
	struct sluice_object_status status;
	struct sluice_object *object;
	double frozen, given_up;
	char *data;

	must(sluice_object_create(arena, &object, bench->size + 2048), "object");
	data = sluice_object_alloc(object, bench->size);
	*sluice_object_root(object) = memcpy(data, bench->pattern, bench->size);
	flip_pages(bench, data);
	must(sluice_migrate_start(object, 0), "start");
	must(sluice_migrate_wait_ready(object, FOREVER), "migration");
	flip_pages(bench, data);

	frozen = now();
	must(sluice_migrate_stop_writing(object, 0), "stop writing");
	must(sluice_migrate_wait_ready(object, FOREVER), "migration");
	given_up = now();
	must(sluice_migrate_stop_reading(object, 0), "stop reading");
	must(sluice_migrate_wait(object, FOREVER), "migration");
	sluice_object_get_status(object, &status, sizeof(status));
	*no_owner = status.handover_usecs / 1e6;
	*no_writer = given_up - frozen + *no_owner;
	sluice_object_close(object);
}

static double median_us(double *seconds, long count)
{
	qsort(seconds, count, sizeof(*seconds), compare_doubles);
	return seconds[count / 2] * 1e6;
}

void migrate_client(struct bench *bench)
{
	static double no_owner[MAX_MIGRATIONS], no_writer[MAX_MIGRATIONS];
	double end = now() + bench->ms / 1e3;
	struct sluice_arena *arena;
	long count;

	join(bench, 1, 2);
	must(sluice_arena_open(group, &arena, NULL, 0), "arena");
	for (count = 0; agree_to_go_on(count < (now() < end ? MAX_MIGRATIONS : MIN_MIGRATIONS));
	     count++)
		migrate_once(bench, arena, &no_owner[count], &no_writer[count]);
	figure_add(bench, "p50_us", median_us(no_owner, count));
	figure_add(bench, "no_writer_us", median_us(no_writer, count));
	json_object_object_add(bench->figures, "count", json_object_new_int64(count));
	sluice_arena_close(arena);
	sluice_group_close(group);
}

void migrate_server(struct bench *bench)
{
	struct sluice_object *object;
	struct sluice_arena *arena;

	join(bench, 0, 2);
	must(sluice_arena_open(group, &arena, NULL, 0), "arena");
	while (agree_to_go_on(false)) {
		must(sluice_object_next(arena, &object, FOREVER), "receive");
		must(sluice_migrate_wait(object, FOREVER), "migration");
		pattern_check(bench, *sluice_object_root(object), 0, bench->size);
		sluice_object_close(object);
	}
	sluice_arena_close(arena);
	sluice_group_close(group);
}
