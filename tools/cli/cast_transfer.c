// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice cast: the transfer.
 *
 * The members learn the file's size, pass it on in segments, compare checksums, and meet
 * once more when all have renamed their copies. One segment is read or written while
 * another travels. A member that fails says why and leaves, and the others then name it.
 */
#define XXH_INLINE_ALL
#include <endian.h>
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <xxhash.h>

#include "cast.h"

#define PROGRESS_USECS	250000

static struct {
	const struct cast *cast;
	struct sluice_group_info info;
	struct sluice_cast *current;
	__u64 size, done;
	char *buffers[2];
	XXH3_state_t checksum;
	double start;
	bool writes;		/* this member makes a copy */
	bool progress_shown;
} run;

static void end_progress(void)
{
	if (run.progress_shown)
		fputc('\n', stderr);
	run.progress_shown = false;
}

void cast_fail(const char *format, ...)
{
	int error = errno;
	va_list args;

	end_progress();
	errno = error;
	va_start(args, format);
	vwarnx(format, args);
	va_end(args);
	cast_dest_discard();
	sluice_cast_close(run.current);
	sluice_group_close(run.cast->group);
	exit(EXIT_FAILURE);
}

static void check(int ret)
{
	struct sluice_cast_status status = { .failed_id = SLUICE_NO_MEMBER };
	struct sluice_group_info info;
	char why[SLUICE_WHY_SIZE];

	if (!ret)
		return;
	if (run.current)
		sluice_cast_get_status(run.current, &status, sizeof(status));
	sluice_group_get_info(run.cast->group, &info, sizeof(info));
	if (status.failed_id != SLUICE_NO_MEMBER && status.failed_id != info.id &&
	    status.failed_id != info.lost_id)
		cast_fail("member %u has given up", status.failed_id);
	if (info.lost_id != SLUICE_NO_MEMBER)
		cast_fail("%s", sluice_group_explain(run.cast->group, why, sizeof(why)));
	cast_fail("cannot copy the file: %s", strerror(-ret));
}

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size ?: 1);

	if (!memory)
		cast_fail("out of memory");
	return memory;
}

static void show_progress(__u64 bytes)
{
	char done[32], size[32], rate[32];

	if (!run.cast->progress)
		return;
	format_bytes(done, sizeof(done), bytes);
	format_bytes(size, sizeof(size), run.size);
	format_bytes(rate, sizeof(rate), bytes / (now() - run.start + 1e-6));
	fprintf(stderr, "\r%s of %s, %.0f%%, %s/s\033[K", done, size,
		run.size ? 100.0 * bytes / run.size : 100, rate);
	run.progress_shown = true;
}

/* The size of the segment that starts at @offset. */
static size_t segment_len(__u64 offset)
{
	return MIN(run.size - offset, CAST_SEGMENT_SIZE);
}

static char *segment_buffer(__u64 offset)
{
	return run.buffers[offset / CAST_SEGMENT_SIZE % 2];
}

static void finish_segment(void)
{
	struct sluice_cast_status status;
	int ret;

	while ((ret = sluice_cast_wait(run.current, PROGRESS_USECS)) == -ETIME) {
		sluice_cast_get_status(run.current, &status, sizeof(status));
		show_progress(run.done + MIN(status.received ?: status.sent, status.size));
	}
	check(ret);
	sluice_cast_close(run.current);
	run.current = NULL;
	run.done += segment_len(run.done);
}

static void read_segment(int fd, __u64 offset)
{
	cast_source_read(fd, run.cast->source, segment_buffer(offset), segment_len(offset));
	XXH3_128bits_update(&run.checksum, segment_buffer(offset), segment_len(offset));
}

static void send_file(int fd)
{
	const struct cast *cast = run.cast;

	read_segment(fd, 0);
	while (run.done < run.size) {
		check(sluice_cast_start(cast->group, &run.current, segment_buffer(run.done),
					segment_len(run.done), &cast->params,
					sizeof(cast->params)));
		read_segment(fd, run.done + segment_len(run.done));
		finish_segment();
	}
}

static void accept_segment(void)
{
	struct sluice_cast_status status;

	if (run.done == run.size)
		return;
	check(sluice_cast_next(run.cast->group, &run.current, SLUICE_WAIT_FOREVER));
	sluice_cast_get_status(run.current, &status, sizeof(status));
	check(status.size == segment_len(run.done) ? 0 : -EPROTO);
	check(sluice_cast_accept(run.current, segment_buffer(run.done), status.size));
}

static void receive_file(void)
{
	accept_segment();
	while (run.done < run.size) {
		__u64 offset = run.done;

		finish_segment();
		accept_segment();
		XXH3_128bits_update(&run.checksum, segment_buffer(offset), segment_len(offset));
		if (run.writes)
			cast_dest_write(segment_buffer(offset), segment_len(offset));
	}
	if (run.writes)
		cast_dest_sync();
}

static bool shares_host(__u32 rank)
{
	__u32 ranks[] = { rank, run.info.rank };
	struct sluice_member members[2];

	for (int i = 0; i < 2; i++) {
		check(sluice_group_get_member(run.cast->group, ranks[i], &members[i],
					      sizeof(members[i])));
		/* Both families have the port in the same place. */
		((struct sockaddr_in *)&members[i].address)->sin_port = 0;
	}
	return !memcmp(&members[0].address, &members[1].address, sizeof(members[0].address));
}

/* A launcher starts a member for each slot. Of those with one file, the root or the first has it. */
static bool makes_copy(const struct cast_header *all)
{
	for (__u32 i = 0; i < run.info.members; i++) {
		if ((i < run.info.rank || i == run.cast->root) &&
		    all[i].place == all[run.info.rank].place && shares_host(i))
			return false;
	}
	return true;
}

/* Gives the root's size and mode to all. */
static void exchange_headers(const char *name, mode_t *mode)
{
	struct cast_header own = { htole64(run.cast->root), htole64(run.size), htole64(*mode),
				   htole64(cast_file_place(name)) };
	struct cast_header *all = allocate(run.info.members, sizeof(own));

	check(sluice_group_allgather(run.cast->group, &own, sizeof(own), all));
	for (__u32 i = 0; i < run.info.members; i++) {
		if (all[i].root != own.root)
			cast_fail("member %u was given another --root", i);
	}
	run.size = le64toh(all[run.cast->root].size);
	*mode = le64toh(all[run.cast->root].mode);
	run.writes = makes_copy(all);
	free(all);
}

static void compare_checksums(XXH128_hash_t hash)
{
	XXH128_canonical_t own, *all = allocate(run.info.members, sizeof(own));

	XXH128_canonicalFromHash(&own, hash);
	check(sluice_group_allgather(run.cast->group, &own, sizeof(own), all));
	for (__u32 i = 0; i < run.info.members; i++) {
		if (memcmp(&all[i], &all[run.cast->root], sizeof(own)))
			cast_fail("the checksum of member %u is wrong", i);
	}
	free(all);
}

void cast_run(const struct cast *cast)
{
	const char *name = cast->source;
	XXH128_hash_t hash;
	mode_t mode = 0;
	int fd = -1;

	run.cast = cast;
	sluice_group_get_info(cast->group, &run.info, sizeof(run.info));
	if (cast->root >= run.info.members)
		cast_fail("there is no member %u: the %u count from 0", cast->root,
			  run.info.members);
	if (run.info.id == cast->root)
		fd = cast_source_open(cast->source, &run.size, &mode);
	else
		name = cast_dest_choose(cast->dest, cast->source);
	exchange_headers(name, &mode);
	if (run.writes)
		cast_dest_create(mode);
	for (int i = 0; i < 2; i++)
		run.buffers[i] = allocate(1, segment_len(0));
	XXH3_128bits_reset(&run.checksum);
	run.start = now();

	if (fd < 0)
		receive_file();
	else
		send_file(fd);
	hash = XXH3_128bits_digest(&run.checksum);
	compare_checksums(hash);
	if (run.writes)
		cast_dest_commit();
	if (fd >= 0)
		close(fd);
	check(sluice_group_barrier(cast->group));

	show_progress(run.size);
	end_progress();
	if (!cast->quiet)
		printf("%016llx%016llx  %s\n", (unsigned long long)hash.high64,
		       (unsigned long long)hash.low64, name);
	free(run.buffers[0]);
	free(run.buffers[1]);
}
