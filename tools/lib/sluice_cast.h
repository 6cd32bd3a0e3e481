/* SPDX-License-Identifier: MIT */
/*
 * libsluice: multicast of large objects in a group. See multicast.md in Documentation,
 * and sluice_group.h for the conventions.
 */
#ifndef SLUICE_CAST_H
#define SLUICE_CAST_H

#include <sluice_group.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum sluice_schedule {
	SLUICE_SCHEDULE_PIPELINE,
	SLUICE_SCHEDULE_SEQUENTIAL,
	SLUICE_SCHEDULE_CHAIN,
	SLUICE_SCHEDULE_TREE,
};

/**
 * struct sluice_step - what a member does in one step of a schedule
 * @to: whom it sends to, or SLUICE_NO_MEMBER
 * @send_block: which block
 * @from: whom it receives from, or SLUICE_NO_MEMBER
 * @recv_block: which block
 */
struct sluice_step {
	__u32 to;
	__u32 send_block;
	__u32 from;
	__u32 recv_block;
};

/* The schedules are pure functions. Member 0 is the root, and steps count from 0. */

/* As "pipeline", or NULL for an unknown one. */
const char *sluice_schedule_name(__u32 schedule);
/* Returns how many steps there are, or -EINVAL. */
__s64 sluice_schedule_steps(__u32 schedule, __u32 members, __u32 blocks);
int sluice_schedule_step(__u32 schedule, __u32 members, __u32 blocks, __u32 member, __u64 step,
			 struct sluice_step *result, size_t size);

#define SLUICE_CAST_BLOCK_SIZE	(1U << 20)

struct sluice_cast;

/**
 * struct sluice_cast_params - how to send
 * @tag: any number, for the receivers
 * @block_size: SLUICE_CAST_BLOCK_SIZE by default
 * @schedule: an enum sluice_schedule
 */
struct sluice_cast_params {
	__u64 tag;
	__u32 block_size;
	__u32 schedule;
};

/**
 * struct sluice_cast_status - a multicast, as one member sees it
 * @size: of the object
 * @tag: the root's
 * @sent: bytes of it that this member has sent
 * @received: and received
 * @copied: of those, the bytes that went through messages and not straight into place
 * @root_rank: of the member that sends it
 * @failed_id: of the member that it has failed for, or SLUICE_NO_MEMBER
 * @sequence: in an ordered group, its place in the epoch from 1, once it has been taken
 */
struct sluice_cast_status {
	__u64 size;
	__u64 tag;
	__u64 sent;
	__u64 received;
	__u64 copied;
	__u32 root_rank;
	__u32 failed_id;
	__u64 sequence;
};

/*
 * Success means that every member that is still in the group has it. Members that enter the same
 * next epoch have the same outcome. In an ordered group the root must receive it too.
 */

/* The blocking calls. @params and @status may be NULL. */

int sluice_cast_send(struct sluice_group *group, const void *data, size_t len,
		     const struct sluice_cast_params *params, size_t params_size,
		     struct sluice_cast_status *status, size_t status_size);
/* @supply returns room for @size bytes. NULL declines, unless @size is zero. */
int sluice_cast_receive(struct sluice_group *group,
			void *(*supply)(__u64 size, __u64 tag, void *context), void *context,
			struct sluice_cast_status *status, size_t status_size);

/* The calls for an event loop: give a timeout of 0, and after -ETIME poll sluice_group_fd(). */

int sluice_cast_start(struct sluice_group *group, struct sluice_cast **cast, const void *data,
		      size_t len, const struct sluice_cast_params *params, size_t size);
/*
 * Takes the next multicast that another member has started. Its status has its size. In an
 * ordered group it also takes this member's own, which must then be closed once more.
 */
int sluice_cast_next(struct sluice_group *group, struct sluice_cast **cast, __u64 timeout_usecs);
/* Lets its blocks come. @len is at least its size. */
int sluice_cast_accept(struct sluice_cast *cast, void *buffer, size_t len);
/* Returns its outcome. Unless that is -ETIME, its memory is the program's again. */
int sluice_cast_wait(struct sluice_cast *cast, __u64 timeout_usecs);
int sluice_cast_get_status(struct sluice_cast *cast, struct sluice_cast_status *status, size_t size);
/* Cancels it for all, unless this receiver has done its part. Its memory is the program's again. */
void sluice_cast_close(struct sluice_cast *cast);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* SLUICE_CAST_H */
