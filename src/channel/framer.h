/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_FRAMER_H
#define SLUICE_FRAMER_H

#include "link/wire.h"

/**
 * struct sluice_framer - tracks message boundaries in the bytes that a channel receives
 * @count: whole messages so far
 * @size: of the message that is arriving, with its header; valid if @need is set
 * @need: bytes that the arriving message still lacks, once its header is whole
 * @have: bytes in @header, while the header is incomplete
 * @rendezvous: the header of a rendezvous has arrived at some time
 * @header: gathers the arriving message's header, which frames may split anywhere
 */
struct sluice_framer {
	u32 count;
	u32 size;
	u32 need;
	u32 have;
	bool rendezvous;
	struct sluice_message_header header;
};

static inline bool sluice_framer_is_midway(const struct sluice_framer *framer)
{
	return framer->need || framer->have;
}

enum sluice_fault sluice_framer_feed(struct sluice_framer *framer, const void *data, u32 len);

#endif /* SLUICE_FRAMER_H */
