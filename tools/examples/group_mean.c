// SPDX-License-Identifier: MIT
/*
 * Usage: group_mean [HOST-FILE]      on each host; without the file, under mpiexec or srun
 *
 * The members average a number, and go on without any that takes more than ten seconds to come.
 */
#include <err.h>
#include <errno.h>
#include <sluice_group.h>
#include <stdio.h>

#define PATIENCE_USECS	10000000

/* Gives the result of the call that has been started. */
static int wait_or_remove(struct sluice_group *group)
{
	char why[SLUICE_WHY_SIZE];
	__u32 id;
	int ret;

	while ((ret = sluice_group_wait(group, PATIENCE_USECS)) == -ETIME) {
		warnx("%s", sluice_group_explain(group, why, sizeof(why)));
		if (sluice_group_missing(group, &id, 1))
			sluice_group_remove(group, sluice_group_rank_of(group, id));
	}
	return ret;
}

int main(int argc, char **argv)
{
	struct sluice_group_params params = { .host_file = argc > 1 ? argv[1] : NULL };
	struct sluice_group_info info;
	struct sluice_group *group;
	char why[SLUICE_WHY_SIZE];
	double own, sum;
	int ret;

	if (sluice_group_open(&group, &params, sizeof(params), why, sizeof(why)))
		errx(1, "%s", why);
	do {
		sluice_group_get_info(group, &info, sizeof(info));
		own = info.id * info.id;
		ret = sluice_group_allreduce_start(group, &own, 1, &sum, SLUICE_TYPE_DOUBLE,
						   SLUICE_REDUCE_SUM);
		if (!ret)
			ret = wait_or_remove(group);
	} while (ret == -EHOSTDOWN && !sluice_group_reform_start(group, 0) &&
		 wait_or_remove(group) > 0);
	if (ret)
		errx(1, "%s", sluice_group_explain(group, why, sizeof(why)));
	printf("the mean of %u squares is %.2f\n", info.members, sum / info.members);
	sluice_group_close(group);
	return 0;
}
