/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_KUNIT_RIG_H
#define SLUICE_KUNIT_RIG_H

#include "helpers.h"
#include "link/internal.h"

#define RIG_PORT	7777
#define RIG_LOG_SIZE	256

/**
 * struct rig - a real link, whose connection and peer the test plays by hand
 * @conn: the connection
 * @link: the link
 * @listener: on RIG_PORT
 * @buf: for packets to the link
 * @extra_credits: what the peer's headers give beyond SLUICE_CREDITS
 * @reserved: what they have in their reserved byte
 * @lock: covers the rest
 * @flow: the peer's numbers
 * @posted: the link's sends
 * @completed: how many of them the test has completed
 * @most_pending: the most that were ever uncompleted
 * @numbered: those that were not pure ACKs
 * @frames: the first frames in them, without their payloads
 * @nr_frames: how many
 * @bytes: of payload in all DATA frames
 * @told_bye: the link has said that it ends
 */
struct rig {
	struct sluice_conn conn;
	struct sluice_link *link;
	struct socket *listener;
	struct sluice_buffer buf;
	u32 extra_credits;
	u8 reserved;
	spinlock_t lock; /* see above */
	struct sluice_flow flow;
	u32 posted, completed, most_pending, numbered;
	struct sluice_frame frames[RIG_LOG_SIZE];
	u32 nr_frames;
	u32 bytes;
	bool told_bye;
};

struct rig *rig_create(struct kunit *test);
void rig_raw(struct rig *rig, const void *packet, u32 len);
void rig_frame(struct rig *rig, const struct sluice_frame *frame);
void rig_ack(struct rig *rig);
void rig_complete(struct rig *rig);
void rig_settle(struct rig *rig);
void rig_send_open(struct rig *rig, u32 channel, u16 port, u32 window);
struct socket *rig_open(struct kunit *test, struct rig *rig, u32 channel, u32 window);

#endif /* SLUICE_KUNIT_RIG_H */
