// SPDX-License-Identifier: GPL-2.0-only
/* Starting members, and what their tests share. */
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "groups.h"

struct sluice_group_params group_params = {
	.rendezvous = MEETING,
	.members = 2,
	.timeout_usecs = 20000000,
};
struct sluice_group *group;
char group_why[SLUICE_WHY_SIZE];

static void (*member_run)(int id);

void limit_memlock(long bytes)
{
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, MEMLOCK }));
}

pid_t start_process(void (*run)(int id), int id)
{
	pid_t child = OK(fork());

	if (child)
		return child;
	limit_memlock(MEMLOCK);
	if (!getuid())
		become(NOBODY);
	run(id);
	_exit(EXIT_SUCCESS);
}

/* With a negative @id it asks for none. */
int try_group(int id)
{
	struct sluice_group_params params = group_params;

	if (id >= 0) {
		params.id = id;
		params.flags |= SLUICE_GROUP_HAS_ID;
	}
	return sluice_group_open(&group, &params, sizeof(params), group_why, sizeof(group_why));
}

void open_group(int id)
{
	if (try_group(id))
		FAIL("member %d: %s", id, group_why);
}

static void be_member(int id)
{
	open_group(id);
	member_run(id);
	sluice_group_close(group);
}

pid_t start_member(void (*run)(int id), int id)
{
	member_run = run;
	return start_process(be_member, id);
}

void run_members_placed(int count, void (*run)(int id), bool (*on_server)(int id))
{
	int started = 0, status;

	group_params.members = count;
	for (int id = 0; id < count; id++) {
		if (on_server(id) == server && start_member(run, id))
			started++;
	}
	while (started--) {
		OK(wait(&status));
		if (status != SIGKILL)
			EQUAL(status, 0);
	}
}

static bool is_even(int id)
{
	return !(id % 2);
}

void run_members(int count, void (*run)(int id))
{
	run_members_placed(count, run, is_even);
}

void await_signal(pid_t child, int number)
{
	int status;

	OK(waitpid(child, &status, 0));
	CHECK(WIFSIGNALED(status));
	EQUAL(WTERMSIG(status), number);
}

struct sluice_group_info group_info(void)
{
	struct sluice_group_info info;

	DONE(sluice_group_get_info(group, &info, sizeof(info)));
	return info;
}

struct sluice_member member_at(int rank)
{
	struct sluice_member member;

	DONE(sluice_group_get_member(group, rank, &member, sizeof(member)));
	return member;
}

void check_lost(int id, const char *words)
{
	sluice_group_explain(group, group_why, sizeof(group_why));
	if (!count_lines(group_why, "^member %d at .* %s", id, words))
		FAIL("member %u says: %s", group_info().id, group_why);
	EQUAL(group_info().lost_id, id);
}

void await_news(void)
{
	struct pollfd news = { .fd = sluice_group_fd(group), .events = POLLIN };
	eventfd_t count;

	EQUAL(poll(&news, 1, 60000), 1);
	OK(eventfd_read(news.fd, &count));
}

char *patterned(size_t offset, size_t len)
{
	char *data = malloc(len ?: 1);

	CHECK(data);
	for (size_t done = 0; done < len; done += PATTERN_MAX)
		memcpy(data + done, pattern(offset + done), MIN(len - done, PATTERN_MAX));
	return data;
}

void check_pattern(const char *data, size_t offset, size_t len, bool crossed)
{
	for (size_t done = 0; done < len; done += PATTERN_MAX) {
		if (memcmp(data + done, pattern(offset + done), MIN(len - done, PATTERN_MAX)))
			FAIL("wrong data after %zu of %zu bytes", done, len);
	}
	count_verified(crossed ? len : 0);
}

void write_file(const char *path, const void *data, size_t len)
{
	int fd = OK(creat(path, 0644));

	EQUAL(write(fd, data, len), len);
	close(fd);
}

void *supply_given(__u64 size, __u64 tag, void *buffer)
{
	(void)size, (void)tag;
	return buffer;
}
