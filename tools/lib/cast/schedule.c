// SPDX-License-Identifier: MIT
/*
 * Who sends which block to whom in each step.
 *
 * The binomial pipeline is that of RDMC (Behrens et al., DSN 2018). The members are the
 * corners of a hypercube, and in each step they exchange along its next dimension. The
 * root puts in one block a step. That spreads through the half of the cube that it came
 * into, and crosses to the other half when its dimension comes round again.
 *
 * So a corner has one "hot" block, which it got in the last step along a dimension in
 * which its bit is set, and sends that until it gets the next. Where two twins share a
 * corner, the one with the hot block sends for it and the other receives, and they change
 * roles with each hot block. The receiver's spare send passes on the one block that only
 * it has. One more step at the end settles what either still lacks.
 */
#include <stdbool.h>

#include "../abi.h"
#include "sluice_cast.h"

#define NOBODY	SLUICE_NO_MEMBER

/* Of @members, 2^@order have a corner to themselves or are the first of its twins. */
struct cube {
	__u32 members, blocks, order;
	__u64 step;
};

static __u32 log2_floor(__u32 n)
{
	return 31 - __builtin_clz(n);
}

static __u32 log2_ceil(__u32 n)
{
	return log2_floor(n - 1) + 1;
}

static __u32 cube_twin(const struct cube *cube, __u32 corner)
{
	__u32 twin = corner + (1U << cube->order) - 1;

	return corner && twin < cube->members ? twin : NOBODY;
}

/* The member that sends for a corner in this step, or that receives. */
static __u32 cube_member(const struct cube *cube, __u32 corner, bool sends)
{
	__u32 twin = cube_twin(cube, corner), passed = (1U << cube->step % cube->order) - 1;
	__u64 changes = cube->step / cube->order * __builtin_popcount(corner) +
			__builtin_popcount(corner & passed);

	return twin != NOBODY && (changes & 1) == sends ? twin : corner;
}

/* The block that a corner sends to its neighbour, or NOBODY. */
static __u32 cube_block(const struct cube *cube, __u32 corner)
{
	__u32 dimension = cube->step % cube->order, age = 0;
	__u64 block;

	if (corner == 1U << dimension)
		return NOBODY;
	if (corner) {
		/* The hot block came into the cube along the next dimension whose bit is set. */
		for (age = cube->order; !(corner >> dimension & 1); age--)
			dimension = (dimension + 1) % cube->order;
	}
	if (cube->step < age)
		return NOBODY;
	block = cube->step - age;
	return block < cube->blocks ? block : cube->blocks - 1;
}

static void step_send(struct sluice_step *step, __u32 to, __u32 block)
{
	if (block == NOBODY)
		return;
	step->to = to;
	step->send_block = block;
}

static void step_receive(struct sluice_step *step, __u32 from, __u32 block)
{
	if (block == NOBODY)
		return;
	step->from = from;
	step->recv_block = block;
}

static void pipeline_step(const struct cube *cube, __u32 member, struct sluice_step *step)
{
	__u32 corners = 1U << cube->order;
	__u32 corner = member < corners ? member : member - corners + 1;
	__u32 sender = cube_member(cube, corner, true), receiver = cube_member(cube, corner, false);
	__u32 neighbour = corner ^ 1U << cube->step % cube->order;
	__u32 spare = cube->step > cube->order ? cube->step - cube->order - 1 : NOBODY;
	bool settling = cube->step == (__u64)cube->blocks + cube->order - 1;

	if (!settling && member == sender)
		step_send(step, cube_member(cube, neighbour, false), cube_block(cube, corner));
	if (!settling && member == receiver)
		step_receive(step, cube_member(cube, neighbour, true), cube_block(cube, neighbour));
	if (sender == receiver)
		return;
	if (member == sender) {
		step_receive(step, receiver, spare);
		step_send(step, receiver, settling ? cube->blocks - 1 : NOBODY);
	} else {
		step_send(step, sender, spare);
		step_receive(step, sender, settling ? cube->blocks - 1 : NOBODY);
	}
}

static void sequential_step(__u32 blocks, __u32 member, __u64 number, struct sluice_step *step)
{
	__u32 served = 1 + number / blocks;

	if (!member)
		step_send(step, served, number % blocks);
	else if (member == served)
		step_receive(step, 0, number % blocks);
}

static void chain_step(__u32 members, __u32 blocks, __u32 member, __u64 number,
		       struct sluice_step *step)
{
	if (member + 1 < members && number >= member && number - member < blocks)
		step_send(step, member + 1, number - member);
	if (member && number + 1 >= member && number + 1 - member < blocks)
		step_receive(step, member - 1, number + 1 - member);
}

static void tree_step(__u32 members, __u32 blocks, __u32 member, __u64 number,
		      struct sluice_step *step)
{
	__u32 holders = 1U << number / blocks;

	if (member < holders && member + holders < members)
		step_send(step, member + holders, number % blocks);
	else if (member >= holders && member - holders < holders)
		step_receive(step, member - holders, number % blocks);
}

const char *sluice_schedule_name(__u32 schedule)
{
	static const char * const names[] = {
		[SLUICE_SCHEDULE_PIPELINE] = "pipeline",
		[SLUICE_SCHEDULE_SEQUENTIAL] = "sequential",
		[SLUICE_SCHEDULE_CHAIN] = "chain",
		[SLUICE_SCHEDULE_TREE] = "tree",
	};

	return schedule < sizeof(names) / sizeof(names[0]) ? names[schedule] : NULL;
}

__s64 sluice_schedule_steps(__u32 schedule, __u32 members, __u32 blocks)
{
	if (members < 2 || members > INT32_MAX || !blocks)
		return -EINVAL;
	switch (schedule) {
	case SLUICE_SCHEDULE_PIPELINE:
		return (__s64)blocks + log2_ceil(members) - 1;
	case SLUICE_SCHEDULE_SEQUENTIAL:
		return (__s64)blocks * (members - 1);
	case SLUICE_SCHEDULE_CHAIN:
		return (__s64)blocks + members - 2;
	case SLUICE_SCHEDULE_TREE:
		return (__s64)blocks * log2_ceil(members);
	default:
		return -EINVAL;
	}
}

int sluice_schedule_step(__u32 schedule, __u32 members, __u32 blocks, __u32 member, __u64 step,
			 struct sluice_step *result, size_t size)
{
	__s64 steps = sluice_schedule_steps(schedule, members, blocks);
	struct sluice_step found = { .to = NOBODY, .from = NOBODY };

	if (steps < 0 || step >= (__u64)steps || member >= members ||
	    size < SIZE_UP_TO(struct sluice_step, recv_block))
		return -EINVAL;
	if (schedule == SLUICE_SCHEDULE_PIPELINE)
		pipeline_step(&(struct cube){ members, blocks, log2_floor(members), step }, member,
			      &found);
	else if (schedule == SLUICE_SCHEDULE_SEQUENTIAL)
		sequential_step(blocks, member, step, &found);
	else if (schedule == SLUICE_SCHEDULE_CHAIN)
		chain_step(members, blocks, member, step, &found);
	else
		tree_step(members, blocks, member, step, &found);
	sluice_struct_export(result, size, &found, sizeof(found));
	return 0;
}
