/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_FLOW_H
#define SLUICE_FLOW_H

#include "wire.h"

/* Numbered packets that we let a peer have in flight, and the most that we keep for a replay. */
#define SLUICE_CREDITS		32
/* After this many unacknowledged packets, send a pure ACK without waiting for the timer. */
#define SLUICE_ACK_BATCH	(SLUICE_CREDITS * 3 / 8)

/**
 * struct sluice_flow - the sequence numbers and credits that a link's headers carry
 * @next: the number of our next packet
 * @max_sent: our first packet number that has never been sent; past @next only during a replay
 * @acked: the peer has dealt with our packets before this number
 * @limit: we may send packets before this number
 * @expected: the number of the peer's next packet
 * @done: we have dealt with the peer's packets before this number, and recycled their buffers
 * @told: @done, as our last header gave it
 * @pure_acks_sent: pure ACKs that we have sent
 * @pure_acks_returned: how many of our pure ACKs the peer has counted
 * @pure_acks_seen: pure ACKs that we have received
 * @pure_acks_told: @pure_acks_seen, as our last header gave it
 * @answer: the peer should get a header soon, even with nothing new in it
 * @ask: our next header asks for an answer
 * @ack_unconfirmed: the peer has not shown that it has received a header with the current @done
 * @confirm_seq: @max_sent when @done last rose; an acknowledgment beyond it clears @ack_unconfirmed
 * @confirm_pure_acks: @pure_acks_sent when @done last rose; a higher count clears @ack_unconfirmed
 * @probe_pure_acks: @pure_acks_sent before the probe that is being timed
 */
struct sluice_flow {
	u32 next;
	u32 max_sent;
	u32 acked;
	u32 limit;
	u32 expected;
	u32 done;
	u32 told;
	u16 pure_acks_sent;
	u16 pure_acks_returned;
	u16 pure_acks_seen;
	u16 pure_acks_told;
	bool answer;
	bool ask;
	bool ack_unconfirmed;
	u32 confirm_seq;
	u16 confirm_pure_acks;
	u16 probe_pure_acks;
};

static inline bool sluice_flow_has_credit(const struct sluice_flow *flow)
{
	return sluice_before(flow->next, flow->limit);
}

static inline bool sluice_flow_owes_ack(const struct sluice_flow *flow)
{
	return flow->done != flow->told;
}

/* Call when the oldest received packet, which had @header, is delivered and its buffer recycled. */
static inline void sluice_flow_finish(struct sluice_flow *flow, const struct sluice_header *header)
{
	flow->done++;
	flow->ack_unconfirmed = true;
	flow->confirm_seq = flow->max_sent;
	flow->confirm_pure_acks = flow->pure_acks_sent;
	flow->answer |= header->flags & SLUICE_HEADER_ANSWER;
}

/* Whether the peer has counted a pure ACK that is no older than the probe that is being timed. */
static inline bool sluice_flow_probe_arrived(const struct sluice_flow *flow)
{
	return (s16)(flow->pure_acks_returned - flow->probe_pure_acks) > 0;
}

/* Whether a pure ACK is both needed and allowed. */
static inline bool sluice_flow_wants_pure_ack(const struct sluice_flow *flow)
{
	u16 left = SLUICE_PURE_ACK_RESERVE - (u16)(flow->pure_acks_sent - flow->pure_acks_returned);

	if ((u16)(flow->pure_acks_seen - flow->pure_acks_told) >= SLUICE_PURE_ACK_BATCH)
		return left > 0;
	return left > 1 && (flow->answer || flow->ask ||
			    flow->done - flow->told >= SLUICE_ACK_BATCH);
}

void sluice_flow_start(struct sluice_flow *flow, u32 first_seq, u32 peer_first_seq, u16 credits);
void sluice_flow_suspend(struct sluice_flow *flow);
bool sluice_flow_rewind(struct sluice_flow *flow, u32 ack, u32 limit);
enum sluice_fault sluice_flow_arrive(struct sluice_flow *flow, const struct sluice_header *header,
				     bool pure_ack);
void sluice_flow_stamp(struct sluice_flow *flow, struct sluice_header *header, bool pure_ack);

#endif /* SLUICE_FLOW_H */
