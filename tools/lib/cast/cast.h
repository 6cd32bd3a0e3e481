/* SPDX-License-Identifier: MIT */
/* The inside of a multicast. The group's lock covers all of it. */
#ifndef SLUICE_CAST_CAST_H
#define SLUICE_CAST_CAST_H

#include "../group/group.h"
#include "sluice_cast.h"

/* A member's place in its sends, or in its receives. */
struct sluice_cursor {
	__u64 step;
	__u32 done;		/* bytes of that step's block */
	unsigned int pieces;	/* that are under way */
};

struct sluice_cast {
	TAILQ_ENTRY(sluice_cast) link;
	struct sluice_group *group;
	__u64 number;		/* among its root's, in this epoch; zero until it is offered */
	struct sluice_cast_status status;
	__u32 block_size, blocks, schedule;
	__u64 steps;
	char *data;

	unsigned int handles;	/* that the program has: two at the root of an ordered group */
	bool taken;		/* sluice_cast_next() has given it, or never will */
	bool accepted;		/* the program has given memory to receive it in, or need not */
	bool copying;		/* a call copies the root's data to that memory, without the lock */
	bool reported;		/* this member has done its part, and cannot cancel any more */
	bool decided;		/* @result and @failed_id are known */
	bool settled;		/* and the program may have them. Until then it is of this epoch. */
	int result;
	__u32 failed_id;
	bool queried;		/* the present round of queries is for it, as it is now */
	bool confirmed;		/* a majority knows that it has failed */

	struct sluice_cursor in, out;
	TAILQ_HEAD(, sluice_piece) pieces;

	/* At the root. */
	__u32 reports;
	bool has_reported[];
};

static inline bool sluice_cast_is_own(const struct sluice_cast *cast)
{
	return cast->status.root_rank == cast->group->self->rank;
}

/* relay.c */
int sluice_relay_advance(struct sluice_cast *cast);
bool sluice_relay_is_done(const struct sluice_cast *cast);
int sluice_relay_land(struct sluice_cast *cast, const struct sluice_node *node,
		      const struct sluice_message *message);
void sluice_relay_stop(struct sluice_cast *cast);

/* offer.c */
int sluice_cast_create(struct sluice_group *group, const struct sluice_message *offer,
		       struct sluice_cast **cast);
void sluice_cast_free(struct sluice_cast *cast);
struct sluice_cast *sluice_cast_find(const struct sluice_group *group, __u64 root, __u64 number);
bool sluice_offer_may_come(const struct sluice_node *root, __u64 number);
int sluice_offer_receive(struct sluice_group *group, struct sluice_node *node,
			 const struct sluice_message *message);
void sluice_offers_send(struct sluice_group *group);
struct sluice_cast *sluice_offer_take(struct sluice_group *group);

/* outcome.c */
void sluice_cast_decide(struct sluice_cast *cast, int result, __u32 failed_id);
void sluice_cast_cancel(struct sluice_cast *cast, int error, __u32 failed_id);
void sluice_cast_give_up(struct sluice_cast *cast, int error);
void sluice_cast_cancel_if_lost(struct sluice_cast *cast);

/* settle.c */
int sluice_query_receive(struct sluice_group *group, struct sluice_node *node,
			 const struct sluice_message *message);
void sluice_cast_settle(struct sluice_cast *cast);
void sluice_casts_settle(struct sluice_group *group);

#endif /* SLUICE_CAST_CAST_H */
