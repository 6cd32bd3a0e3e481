// SPDX-License-Identifier: GPL-2.0-only
/* Finding and checking message boundaries in received bytes, with no channel state. */
#include <linux/kernel.h>
#include <linux/string.h>

#include "framer.h"

static enum sluice_fault sluice_framer_begin(struct sluice_framer *framer)
{
	u32 len = le32_to_cpu(framer->header.len), flags = le32_to_cpu(framer->header.flags);

	if (flags & ~SLUICE_MESSAGE_RENDEZVOUS)
		return SLUICE_FAULT_RESERVED;
	if (flags ? len != sizeof(struct sluice_wire_rendezvous) : len > SLUICE_WIRE_MAX_MESSAGE)
		return SLUICE_FAULT_MESSAGE;
	framer->rendezvous |= flags;
	framer->have = 0;
	framer->need = len;
	framer->size = len + sizeof(framer->header);
	return SLUICE_OK;
}

enum sluice_fault sluice_framer_feed(struct sluice_framer *framer, const void *data, u32 len)
{
	enum sluice_fault fault;
	u32 part;

	for (; len; data += part, len -= part) {
		if (framer->need) {
			part = min(len, framer->need);
			framer->need -= part;
		} else {
			part = min_t(u32, len, sizeof(framer->header) - framer->have);
			memcpy((u8 *)&framer->header + framer->have, data, part);
			framer->have += part;
			if (framer->have < sizeof(framer->header))
				break;
			fault = sluice_framer_begin(framer);
			if (fault)
				return fault;
		}
		if (!framer->need)
			framer->count++;
	}
	return SLUICE_OK;
}
