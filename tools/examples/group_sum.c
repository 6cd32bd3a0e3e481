// SPDX-License-Identifier: MIT
/*
 * Usage: mpiexec -n COUNT group_sum
 *        group_sum HOST-FILE              on each host
 *        group_sum HOST[:PORT] COUNT      likewise
 *
 * The members add up their ids. If one dies, the survivors go on without it.
 */
#include <err.h>
#include <errno.h>
#include <sluice_group.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
	struct sluice_group_params params = {
		.host_file = argc == 2 ? argv[1] : NULL,
		.rendezvous = argc == 3 ? argv[1] : NULL,
		.members = argc == 3 ? atoi(argv[2]) : 0,
	};
	static __u32 ids[SLUICE_GROUP_MAX_MEMBERS];
	struct sluice_group_info info;
	struct sluice_group *group;
	char why[SLUICE_WHY_SIZE];
	unsigned long sum = 0;
	int ret;

	if (sluice_group_open(&group, &params, sizeof(params), why, sizeof(why)))
		errx(1, "%s", why);
	do {
		sluice_group_get_info(group, &info, sizeof(info));
		ret = sluice_group_allgather(group, &info.id, sizeof(info.id), ids);
		if (ret == -EHOSTDOWN)
			warnx("%s", sluice_group_explain(group, why, sizeof(why)));
	} while (ret == -EHOSTDOWN && sluice_group_reform(group, 0) > 0);
	if (ret)
		errx(1, "all-gather: %s", strerror(-ret));

	for (__u32 rank = 0; rank < info.members; rank++)
		sum += ids[rank];
	printf("member %u of %u, in epoch %llu: the sum is %lu\n", info.id, info.members,
	       info.epoch, sum);
	sluice_group_close(group);
	return 0;
}
