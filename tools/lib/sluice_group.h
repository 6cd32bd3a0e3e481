/* SPDX-License-Identifier: MIT */
/*
 * libsluice: groups of processes. See groups.md in Documentation.
 *
 * A call that returns an int fails with a negative errno. -EHOSTDOWN means that a
 * member has gone, -ECONNABORTED that the others have put this one out, and -ENOLINK
 * that it is not with a majority of an ordered group.
 *
 * A @size after a structure is its sizeof. Structures only grow at the end, and zero
 * is the default of every parameter. A size below the first release's is -EINVAL.
 *
 * Threads: every member makes the collective calls in the same order, one at a time.
 * Any thread may make the others at any time, except sluice_group_close().
 */
#ifndef SLUICE_GROUP_H
#define SLUICE_GROUP_H

#include <sluice.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define SLUICE_GROUP_MAX_MEMBERS	2048
/* The port of a member whose address is given without one. */
#define SLUICE_GROUP_PORT		18254
#define SLUICE_NO_MEMBER		(~0U)

#define SLUICE_GROUP_HAS_ID		(1U << 0)	/* @id is given */
#define SLUICE_GROUP_JOIN		(1U << 1)	/* the group is running already */
#define SLUICE_GROUP_NO_SLOTS		(1U << 2)	/* ignore the host file's slots= */
#define SLUICE_GROUP_ORDERED		(1U << 3)	/* one order of multicasts, and a quorum */

struct sluice_group;

/**
 * struct sluice_group_params - how to find the other members
 * @host_file: the path of a list of them
 * @rendezvous: or HOST[:PORT] of member 0, or of any member for SLUICE_GROUP_JOIN.
 *	With neither, the launcher is asked through PMI-2.
 * @address: this member's own HOST[:PORT], in place of an automatic choice
 * @key: must be the same for all. It keeps jobs apart, and is no password.
 * @members: how many form the group at @rendezvous
 * @id: this member's, with SLUICE_GROUP_HAS_ID
 * @flags: SLUICE_GROUP_* bits. All members must agree on SLUICE_GROUP_ORDERED.
 * @reserved: zero
 * @timeout_usecs: for forming, and for noticing a death; 30 s by default, 24 days at most
 * @secret_file: the path of a secret that members must share, in place of their user id;
 *	$SLUICE_SECRET_FILE by default
 * @ports: FIRST-LAST, for every port that is not given; $SLUICE_PORTS by default
 */
struct sluice_group_params {
	const char *host_file;
	const char *rendezvous;
	const char *address;
	__u64 key;
	__u32 members;
	__u32 id;
	__u32 flags;
	__u32 reserved;
	__u64 timeout_usecs;
	const char *secret_file;
	const char *ports;
};

/**
 * struct sluice_group_info - the present membership
 * @epoch: 1 when the group is formed, and one more for each sluice_group_reform()
 * @members: how many it has, with those that have gone since it began
 * @rank: this member's place among them, which are in the order of their ids
 * @id: this member's
 * @lost_id: of the member that calls fail for, or SLUICE_NO_MEMBER
 * @waiting: how many have asked this member to let them join
 * @reserved: zero
 * @rounds: of messages, that this member has made for collective calls
 */
struct sluice_group_info {
	__u64 epoch;
	__u32 members;
	__u32 rank;
	__u32 id;
	__u32 lost_id;
	__u32 waiting;
	__u32 reserved;
	__u64 rounds;
};

/**
 * struct sluice_member - one member
 * @address: where it listens for the others, and for those that want to join
 * @peer: its id on sluice_group_socket(); zero for the caller, or in another address family
 * @id: never changes
 * @error: zero while it is there. EPIPE if it has left, ECANCELED if it was removed,
 *	ECONNRESET if it has died, ETIMEDOUT if its host is silent, or another errno.
 */
struct sluice_member {
	struct __kernel_sockaddr_storage address;
	__u64 peer;
	__u32 id;
	__u32 error;
};

/**
 * struct sluice_group_grant - the grants between the caller and one member
 * @peer: as in struct sluice_member
 * @len: of the span that it has granted, or zero if none
 * @token: for using that
 * @given: for revoking what the caller has granted to it; all zeros if nothing
 */
struct sluice_group_grant {
	__u64 peer;
	__u64 len;
	struct sluice_token token;
	struct sluice_token given;
};

enum sluice_type {
	SLUICE_TYPE_INT32,
	SLUICE_TYPE_UINT32,
	SLUICE_TYPE_INT64,
	SLUICE_TYPE_UINT64,
	SLUICE_TYPE_FLOAT,
	SLUICE_TYPE_DOUBLE,
};

enum sluice_reduce_op {
	SLUICE_REDUCE_SUM,
	SLUICE_REDUCE_MIN,
	SLUICE_REDUCE_MAX,
};

/* Combines @len bytes from higher ranks, at @other, with those from lower ranks at @into. */
typedef void sluice_combine_fn(void *into, const void *other, size_t len, void *context);

/* Forms or joins a group. A failure is explained in @why, unless @why_size is zero. */
int sluice_group_open(struct sluice_group **group, const struct sluice_group_params *params,
		      size_t size, char *why, size_t why_size);
/* Leaves in order. Close its multicasts and its arena first. */
void sluice_group_close(struct sluice_group *group);

int sluice_group_get_info(struct sluice_group *group, struct sluice_group_info *info, size_t size);
int sluice_group_get_member(struct sluice_group *group, __u32 rank, struct sluice_member *member,
			    size_t size);
/* Returns the rank of the member with that id in this epoch, or -ENOENT. */
int sluice_group_rank_of(struct sluice_group *group, __u32 id);
/* Says in words who has not come to a started call, or else who is lost, and how. Returns @why. */
char *sluice_group_explain(struct sluice_group *group, char *why, size_t why_size);
/* A connectionless message socket for the program's own use. It stays the group's to close. */
int sluice_group_socket(const struct sluice_group *group);
/*
 * An eventfd that is raised when a call that gave -ETIME is worth another try. Read it before
 * that try. It stays the group's to close.
 */
int sluice_group_fd(struct sluice_group *group);
/* Puts a member out at once, as if it had died. */
int sluice_group_remove(struct sluice_group *group, __u32 rank);

/* The collective calls. */

int sluice_group_barrier(struct sluice_group *group);
/* @all gets @len bytes from each member, by rank. @own may lie within it. */
int sluice_group_allgather(struct sluice_group *group, const void *own, size_t len, void *all);
/* Each of the @count numbers at @result gets @op of all members' numbers. It may be @own. */
int sluice_group_allreduce(struct sluice_group *group, const void *own, size_t count, void *result,
			   __u32 type, __u32 op);
/* The same for @len bytes. @combine must be associative, and runs in the thread that waits. */
int sluice_group_allreduce_with(struct sluice_group *group, const void *own, size_t len,
				void *result, sluice_combine_fn *combine, void *context);
/*
 * Grants @span, which may be empty, to all the others, and fills in @grants by rank.
 * @socket is the id that sluice_group_socket() has on @ring. @size is that of one entry.
 */
int sluice_group_exchange_grants(struct sluice_group *group, struct sluice_ring *ring, __u32 socket,
				 struct sluice_span span, __u32 rights,
				 struct sluice_group_grant *grants, size_t size);
/*
 * Begins the next epoch, without those that have gone and with those that want to join.
 * Waits up to the timeout for there to be @members, and returns how many there are.
 */
int sluice_group_reform(struct sluice_group *group, __u32 members);

/*
 * The collective calls for a deadline or an event loop. Each copies its input and returns. After
 * success, sluice_group_wait() must give its result before the next, or that gives -EBUSY.
 */

int sluice_group_barrier_start(struct sluice_group *group);
int sluice_group_allgather_start(struct sluice_group *group, const void *own, size_t len,
				 void *all);
int sluice_group_allreduce_start(struct sluice_group *group, const void *own, size_t count,
				 void *result, __u32 type, __u32 op);
int sluice_group_allreduce_with_start(struct sluice_group *group, const void *own, size_t len,
				      void *result, sluice_combine_fn *combine, void *context);
int sluice_group_exchange_grants_start(struct sluice_group *group, struct sluice_ring *ring,
				       __u32 socket, struct sluice_span span, __u32 rights,
				       struct sluice_group_grant *grants, size_t size);
int sluice_group_reform_start(struct sluice_group *group, __u32 members);
/* Writes the started call's output, and returns its result. After -ETIME the call goes on. */
int sluice_group_wait(struct sluice_group *group, __u64 timeout_usecs);
/* Returns how many members have not come to the started call, and gives up to @capacity ids. */
int sluice_group_missing(struct sluice_group *group, __u32 *ids, __u32 capacity);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* SLUICE_GROUP_H */
