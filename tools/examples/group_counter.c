// SPDX-License-Identifier: MIT
/*
 * Usage: group_counter [HOST-FILE]      on each host; without the file, under mpiexec or srun
 *
 * A replicated counter. Each member takes tickets from it, and no two get the same number,
 * even if a minority of the members dies meanwhile.
 */
#include <err.h>
#include <sluice_cast.h>
#include <stdbool.h>
#include <stdio.h>

#define TICKETS_EACH	100

static struct sluice_group *group;

/* Every member applies the same commands to this state, in the same order. */
static __u64 counter, history;
static __u32 tickets[SLUICE_GROUP_MAX_MEMBERS];

static void *supply(__u64 size, __u64 tag, void *command)
{
	(void)tag;
	return size == sizeof(__u32) ? command : NULL;
}

/* A command is the id of the member that wants a ticket. */
static int apply_next(void)
{
	__u32 id;
	int ret = sluice_cast_receive(group, supply, &id, NULL, 0);

	if (!ret && id < SLUICE_GROUP_MAX_MEMBERS) {
		counter++;
		tickets[id]++;
		history = history * 31 + id;
	}
	return ret;
}

/* The member's own command comes back in its turn, among those of the others. */
static int take_ticket(__u32 id)
{
	__u32 before = tickets[id];
	struct sluice_cast *cast;
	int ret = sluice_cast_start(group, &cast, &id, sizeof(id), NULL, 0);

	while (!ret && tickets[id] == before)
		ret = apply_next();
	sluice_cast_close(cast);
	return ret;
}

static bool all_have_their_tickets(void)
{
	struct sluice_member member;

	for (__u32 rank = 0; !sluice_group_get_member(group, rank, &member, sizeof(member)); rank++) {
		if (tickets[member.id] < TICKETS_EACH)
			return false;
	}
	return true;
}

int main(int argc, char **argv)
{
	struct sluice_group_params params = {
		.host_file = argc > 1 ? argv[1] : NULL,
		.flags = SLUICE_GROUP_ORDERED,
	};
	struct sluice_group_info info;
	char why[SLUICE_WHY_SIZE];

	if (sluice_group_open(&group, &params, sizeof(params), why, sizeof(why)))
		errx(1, "%s", why);
	sluice_group_get_info(group, &info, sizeof(info));
	printf("member %u has started\n", info.id);
	fflush(stdout);
	while (!all_have_their_tickets()) {
		int ret = tickets[info.id] < TICKETS_EACH ? take_ticket(info.id) : apply_next();

		/* A command that has failed is applied nowhere, so it is simply sent again. */
		if (ret && sluice_group_reform(group, 0) < 0)
			errx(1, "%s", sluice_group_explain(group, why, sizeof(why)));
	}
	printf("the counter is at %llu, with the history %016llx\n", counter, history);
	sluice_group_close(group);
	return 0;
}
