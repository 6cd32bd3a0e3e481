// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sequence numbers, credits and acknowledgments, as plain arithmetic.
 *
 * All three are cumulative, and every header carries them. With no frames to send, a link sends
 * a pure ACK. A pure ACK still takes a receive buffer, so it uses a credit from a separate
 * reserve, and any header returns such credits. The reserve's last credit is spent only on
 * returning a batch of the peer's credits, so the two ends can never both run out. A batch is
 * more than one, so pure ACKs cannot answer each other for ever.
 */
#include <linux/kernel.h>

#include "flow.h"

void sluice_flow_start(struct sluice_flow *flow, u32 first_seq, u32 peer_first_seq, u16 credits)
{
	*flow = (struct sluice_flow) {
		.next = first_seq,
		.max_sent = first_seq,
		.acked = first_seq,
		.limit = first_seq + credits,
		.expected = peer_first_seq,
		.done = peer_first_seq,
		.told = peer_first_seq,
	};
}

/* The connection has gone. Packets that had arrived but were not dealt with will come again. */
void sluice_flow_suspend(struct sluice_flow *flow)
{
	/* The peer may acknowledge anything ever sent. The rewind then moves @next back. */
	flow->next = flow->max_sent;
	flow->limit = flow->acked;
	flow->expected = flow->done;
	flow->told = flow->done;
	flow->pure_acks_sent = 0;
	flow->pure_acks_returned = 0;
	flow->pure_acks_seen = 0;
	flow->pure_acks_told = 0;
	flow->confirm_pure_acks = 0;
	flow->probe_pure_acks = 0;
	flow->answer = false;
	flow->ask = false;
}

/* Goes back to the packet @ack for a replay. Fails if @ack is too old, or beyond what was sent. */
bool sluice_flow_rewind(struct sluice_flow *flow, u32 ack, u32 limit)
{
	if (ack - flow->acked > flow->max_sent - flow->acked)
		return false;
	WRITE_ONCE(flow->acked, ack);
	flow->next = ack;
	flow->limit = limit;
	return true;
}

/*
 * Checks and applies a received header. Repost a pure ACK's buffer before the next
 * sluice_flow_stamp(), which returns its credit.
 */
enum sluice_fault sluice_flow_arrive(struct sluice_flow *flow, const struct sluice_header *header,
				     bool pure_ack)
{
	u32 ack = le32_to_cpu(header->ack), limit = le32_to_cpu(header->limit);
	u16 returned = le16_to_cpu(header->pure_acks_seen);

	if (header->flags & ~SLUICE_HEADER_ANSWER)
		return SLUICE_FAULT_RESERVED;
	if (le32_to_cpu(header->seq) != flow->expected)
		return SLUICE_FAULT_SEQUENCE;
	if (pure_ack ?
	    (u16)(flow->pure_acks_seen - flow->pure_acks_told) >= SLUICE_PURE_ACK_RESERVE :
	    flow->expected - flow->told >= SLUICE_CREDITS)
		return SLUICE_FAULT_CREDIT;
	if (ack - flow->acked > flow->next - flow->acked ||
	    (u16)(returned - flow->pure_acks_returned) > (u16)(flow->pure_acks_sent -
							       flow->pure_acks_returned) ||
	    sluice_before(limit, flow->limit) || limit - ack > U16_MAX)
		return SLUICE_FAULT_ACK;

	WRITE_ONCE(flow->acked, ack);
	flow->limit = limit;
	flow->pure_acks_returned = returned;
	if (sluice_before(flow->confirm_seq, ack) || (s16)(returned - flow->confirm_pure_acks) > 0)
		flow->ack_unconfirmed = false;
	if (pure_ack) {
		flow->pure_acks_seen++;
		flow->answer |= header->flags & SLUICE_HEADER_ANSWER;
	} else {
		flow->expected++;
	}
	return SLUICE_OK;
}

/* Fills in the header of a packet that is about to be sent. */
void sluice_flow_stamp(struct sluice_flow *flow, struct sluice_header *header, bool pure_ack)
{
	header->seq = cpu_to_le32(flow->next);
	header->ack = cpu_to_le32(flow->done);
	header->limit = cpu_to_le32(flow->done + SLUICE_CREDITS);
	header->pure_acks_seen = cpu_to_le16(flow->pure_acks_seen);
	header->flags = flow->ask ? SLUICE_HEADER_ANSWER : 0;
	header->reserved = 0;

	if (pure_ack)
		flow->pure_acks_sent++;
	else if (flow->next++ == flow->max_sent)
		flow->max_sent++;
	flow->told = flow->done;
	flow->pure_acks_told = flow->pure_acks_seen;
	flow->answer = false;
	flow->ask = false;
}
