// SPDX-License-Identifier: GPL-2.0-only
/* Counting what a run has reached, so that a target that no longer gets far does not pass. */
#include "fuzz.h"

#define MAX_GOALS	32

static struct goal {
	const char *name;
	unsigned long count;
} goals[MAX_GOALS];
static int nr_goals;

static void goals_report(void)
{
	for (struct goal *goal = goals; goal < goals + nr_goals; goal++)
		fprintf(stderr, "reached %lu times: %s\n", goal->count, goal->name);
}

void goal_set(const char *name)
{
	CHECK(nr_goals < MAX_GOALS);
	if (!nr_goals)
		atexit(goals_report);
	goals[nr_goals++].name = name;
}

void goal_reach(const char *name)
{
	for (struct goal *goal = goals; goal < goals + nr_goals; goal++)
		goal->count += !strcmp(goal->name, name);
}

static bool link_is_dialing(const struct sluice_link *link)
{
	for (int i = 0; i < SLUICE_ATTEMPTS; i++) {
		if (link->resume.attempts[i].conn)
			return true;
	}
	return false;
}

void on_sluice_link_state(const struct sluice_link *link, int state)
{
	if (state == SLUICE_LINK_S_RESUMING && link_is_dialing(link))
		goal_reach("simultaneous resume");
	if (state != SLUICE_LINK_S_UP || !sluice_link_is_established(link))
		return;
	goal_reach("resume");
	if (link->flow.next != link->flow.max_sent)
		goal_reach("replay");
	if (!sluice_path_equal(&link->via, &link->key.path))
		goal_reach("failover");
	if (link->rx.offset > sizeof(struct sluice_header))
		goal_reach("resume within a packet");
}

void on_sluice_link_fault(const struct sluice_link *link, int fault)
{
	goal_reach(sluice_fault_name(fault));
}

void on_sluice_refusal(const struct sluice_path *path, int kind, int status)
{
	if (kind == SLUICE_RESUME && status == SLUICE_CM_UNKNOWN)
		goal_reach("unknown token");
}

void on_sluice_frame_in(const struct sluice_link *link, const struct sluice_frame *frame)
{
	if (frame->type == SLUICE_FRAME_ADDRESSES)
		goal_reach("ADDRESSES");
}

void on_sluice_channel_state(const struct sluice_channel *ch, int state)
{
	if (ch->state == SLUICE_CHANNEL_OPEN && ch->error == -ETIMEDOUT)
		goal_reach("timeout");
}

void goals_see_packet(const struct sluice_buffer *buf)
{
	const struct sluice_header *header = page_address(buf->page);

	if (buf->len == sizeof(*header) && header->flags == SLUICE_HEADER_BYE)
		goal_reach("BYE");
}
