// SPDX-License-Identifier: MIT
/*
 * Usage: group_cast [HOST-FILE]      on each host; without the file, under mpiexec
 *
 * Member 0 multicasts a table of squares. It blocks, while the others use an event loop.
 */
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <sluice_cast.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define SQUARES	300000

static void must(int ret, const char *what)
{
	if (ret)
		errx(1, "%s: %s", what, strerror(-ret));
}

static __u64 *send_table(struct sluice_group *group, struct sluice_cast_status *status)
{
	__u64 *table = calloc(SQUARES, sizeof(*table));

	must(table ? 0 : -ENOMEM, "table");
	for (__u64 i = 0; i < SQUARES; i++)
		table[i] = i * i;
	if (sluice_cast_send(group, table, SQUARES * sizeof(*table), NULL, 0, status,
			     sizeof(*status)))
		errx(1, "the multicast has failed for member %u", status->failed_id);
	return table;
}

static __u64 *receive_table(struct sluice_group *group, struct sluice_cast_status *status)
{
	struct pollfd news = { .fd = sluice_group_fd(group), .events = POLLIN };
	struct sluice_cast *cast = NULL;
	__u64 *table = NULL;
	eventfd_t count;
	int ret = -ETIME;

	while (ret == -ETIME) {
		/* A real program would wait for its other descriptors here too. */
		poll(&news, 1, -1);
		eventfd_read(news.fd, &count);
		ret = cast ? 0 : sluice_cast_next(group, &cast, 0);
		if (!ret && !table) {
			sluice_cast_get_status(cast, status, sizeof(*status));
			table = malloc(status->size);
			must(sluice_cast_accept(cast, table, status->size), "accept");
		}
		if (!ret)
			ret = sluice_cast_wait(cast, 0);
	}
	must(ret, "multicast");
	sluice_cast_get_status(cast, status, sizeof(*status));
	sluice_cast_close(cast);
	return table;
}

int main(int argc, char **argv)
{
	struct sluice_group_params params = { .host_file = argc > 1 ? argv[1] : NULL };
	struct sluice_cast_status status;
	struct sluice_group_info info;
	struct sluice_group *group;
	char why[SLUICE_WHY_SIZE];
	__u64 *table, sum = 0;

	if (sluice_group_open(&group, &params, sizeof(params), why, sizeof(why)))
		errx(1, "%s", why);
	sluice_group_get_info(group, &info, sizeof(info));
	table = info.rank ? receive_table(group, &status) : send_table(group, &status);
	for (size_t i = 0; i < status.size / sizeof(*table); i++)
		sum += table[i];
	printf("member %u has sent %llu bytes and received %llu: the sum is %llu\n", info.id,
	       status.sent, status.received, sum);
	free(table);
	sluice_group_close(group);
	return 0;
}
