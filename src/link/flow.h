/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_FLOW_H
#define SLUICE_FLOW_H

#include "wire.h"

/* Numbered packets that we let a peer have in flight. */
#define SLUICE_CREDITS		32

/**
 * struct sluice_flow - the numbers that the headers of a link carry
 * @next: the number of our next packet
 * @acked: the peer has dealt with our packets before this one
 * @limit: we may send those before this one
 * @expected: the number of the peer's next packet
 * @done: we have dealt with its packets before this one, and reposted their buffers
 * @told: @done, as our last header gave it
 * @bare_sent: our bare packets
 * @bare_returned: those that the peer has seen
 * @bare_seen: the peer's bare packets
 * @bare_told: @bare_seen, as our last header gave it
 * @answer: the peer should get a header soon, whatever is in it
 * @ask: our next header asks for an answer
 */
struct sluice_flow {
	u32 next;
	u32 acked;
	u32 limit;
	u32 expected;
	u32 done;
	u32 told;
	u16 bare_sent;
	u16 bare_returned;
	u16 bare_seen;
	u16 bare_told;
	bool answer;
	bool ask;
};

static inline bool sluice_flow_has_credit(const struct sluice_flow *flow)
{
	return sluice_before(flow->next, flow->limit);
}

static inline bool sluice_flow_owes_ack(const struct sluice_flow *flow)
{
	return flow->done != flow->told;
}

void sluice_flow_start(struct sluice_flow *flow, u32 first_seq, u32 peer_first_seq, u16 credits);
enum sluice_fault sluice_flow_arrive(struct sluice_flow *flow, const struct sluice_header *header,
				     bool bare);
void sluice_flow_finish(struct sluice_flow *flow, const struct sluice_header *header);
bool sluice_flow_wants_bare(const struct sluice_flow *flow);
void sluice_flow_stamp(struct sluice_flow *flow, struct sluice_header *header, bool bare);

#endif /* SLUICE_FLOW_H */
