// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sequence numbers, credits and acknowledgments, as plain arithmetic.
 *
 * All three are cumulative and ride on every header. When there is nothing for
 * them to ride on, a bare header carries them. It still takes a receive buffer,
 * so it draws on a reserve, which any header returns. The reserve's last credit
 * is spent only on returning a batch of the peer's, so the two ends can never
 * both run out; and since a batch is more than one, the exchange dies down.
 */
#include <linux/kernel.h>

#include "flow.h"

#define SLUICE_ACK_BATCH	(SLUICE_CREDITS / 4)

void sluice_flow_start(struct sluice_flow *flow, u32 first_seq, u32 peer_first_seq, u16 credits)
{
	*flow = (struct sluice_flow) {
		.next = first_seq,
		.acked = first_seq,
		.limit = first_seq + credits,
		.expected = peer_first_seq,
		.done = peer_first_seq,
		.told = peer_first_seq,
	};
}

/* Takes in a header. A bare packet's buffer must be reposted before the next stamp. */
enum sluice_fault sluice_flow_arrive(struct sluice_flow *flow, const struct sluice_header *header,
				     bool bare)
{
	u32 ack = le32_to_cpu(header->ack), limit = le32_to_cpu(header->limit);
	u16 returned = le16_to_cpu(header->bare_seen);

	if (header->reserved || (header->flags & ~SLUICE_HEADER_ANSWER))
		return SLUICE_FAULT_RESERVED;
	if (le32_to_cpu(header->seq) != flow->expected)
		return SLUICE_FAULT_SEQUENCE;
	if (bare ? (u16)(flow->bare_seen - flow->bare_told) >= SLUICE_BARE_RESERVE :
		   flow->expected - flow->told >= SLUICE_CREDITS)
		return SLUICE_FAULT_CREDIT;
	if (ack - flow->acked > flow->next - flow->acked ||
	    (u16)(returned - flow->bare_returned) > (u16)(flow->bare_sent - flow->bare_returned) ||
	    sluice_before(limit, flow->limit) || limit - ack > U16_MAX)
		return SLUICE_FAULT_ACK;

	WRITE_ONCE(flow->acked, ack);
	flow->limit = limit;
	flow->bare_returned = returned;
	if (bare) {
		flow->bare_seen++;
		flow->answer |= header->flags & SLUICE_HEADER_ANSWER;
	} else {
		flow->expected++;
	}
	return SLUICE_OK;
}

/* The oldest numbered packet, which had @header, is dealt with and its buffer reposted. */
void sluice_flow_finish(struct sluice_flow *flow, const struct sluice_header *header)
{
	flow->done++;
	flow->answer |= header->flags & SLUICE_HEADER_ANSWER;
}

/* Whether a bare packet is both needed and allowed. */
bool sluice_flow_wants_bare(const struct sluice_flow *flow)
{
	u16 left = SLUICE_BARE_RESERVE - (u16)(flow->bare_sent - flow->bare_returned);

	if ((u16)(flow->bare_seen - flow->bare_told) >= SLUICE_BARE_BATCH)
		return left > 0;
	return left > 1 &&
	       (flow->answer || flow->ask || flow->done - flow->told >= SLUICE_ACK_BATCH);
}

/* Fills in the header of a packet that is about to be sent. */
void sluice_flow_stamp(struct sluice_flow *flow, struct sluice_header *header, bool bare)
{
	header->seq = cpu_to_le32(flow->next);
	header->ack = cpu_to_le32(flow->done);
	header->limit = cpu_to_le32(flow->done + SLUICE_CREDITS);
	header->bare_seen = cpu_to_le16(flow->bare_seen);
	header->flags = flow->ask ? SLUICE_HEADER_ANSWER : 0;
	header->reserved = 0;

	if (bare)
		flow->bare_sent++;
	else
		flow->next++;
	flow->told = flow->done;
	flow->bare_told = flow->bare_seen;
	flow->answer = false;
	flow->ask = false;
}
