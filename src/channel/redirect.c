// SPDX-License-Identifier: GPL-2.0-only
/*
 * Repeating an OPEN on a fixed link, which is one that never changes its path.
 *
 * A listener that is bound to an interface refuses channels on links that are not fixed. The
 * opener has sent nothing but the OPEN, so its channel can change links with all that is
 * queued.
 */
#include "internal.h"

/**
 * struct sluice_redirect - a channel on its way to a fixed link
 * @work: joins the fixed link, which may sleep
 * @ch: the channel; referenced
 * @from: the link that refused @ch; joined, so that the namespace's state stays even if @ch ends
 */
struct sluice_redirect {
	struct work_struct work;
	struct sluice_channel *ch;
	struct sluice_link *from;
};

/*
 * Whether the channel still needs the redirect. If the first link broke meanwhile, the OPEN has
 * been repeated there and will get a new answer.
 */
static bool sluice_redirect_is_due(const struct sluice_redirect *redirect)
{
	const struct sluice_channel *ch = redirect->ch;

	return ch->link == redirect->from && ch->state == SLUICE_CHANNEL_OPENING && !ch->known &&
	       !ch->owes_handshake;
}

/* Moves the channel to @link, where @id is reserved. The channel takes over the caller's join. */
static void sluice_channel_move(struct sluice_channel *ch, struct sluice_link *link, u32 id)
{
	sluice_link_erase_id(ch->link, ch->id);
	sluice_link_change_timeout(ch->link, ch->share.timeout, 0);
	sluice_link_change_timeout(link, 0, ch->share.timeout);
	sluice_link_leave(ch->link, &ch->source);
	WRITE_ONCE(ch->first_link, ch->link);
	WRITE_ONCE(ch->link, link);
	ch->link_breaks = sluice_link_breaks(link);
	ch->id = id;
	sluice_link_fill_id(link, id, ch);
	sluice_channel_send_open(ch);
	wake_up_all(sluice_link_waitqueue(ch->first_link));
}

static void sluice_redirect_work(struct work_struct *work)
{
	struct sluice_redirect *redirect = container_of(work, struct sluice_redirect, work);
	struct sluice_channel *ch = redirect->ch;
	struct sluice_link *link;
	bool reserved, due;
	u32 id;

	link = sluice_link_join(sluice_link_net(redirect->from), &ch->ends.path,
				sluice_channel_hash(ch, &ch->ends), true,
				sluice_link_traffic_class(redirect->from));
	reserved = link && sluice_link_alloc_id(link, &id, NULL) >= 0;

	sluice_channel_lock(ch);
	due = sluice_redirect_is_due(redirect);
	if (due && reserved)
		sluice_channel_move(ch, link, id);
	else if (due)
		sluice_channel_abort(ch, -ENOMEM, false);
	else if (reserved)
		sluice_link_erase_id(link, id);
	sluice_channel_unlock(ch);

	if (link && !(due && reserved)) {
		sluice_link_leave(link, NULL);
		sluice_link_put(link);
	}
	sluice_channel_put(ch);
	sluice_link_leave(redirect->from, NULL);
	sluice_link_put(redirect->from);
	kfree(redirect);
}

/* The peer has refused the OPEN with SLUICE_RESET_FIXED. */
enum sluice_fault sluice_channel_redirect(struct sluice_channel *ch)
{
	struct sluice_redirect *redirect;

	if (sluice_link_is_fixed(ch->link))
		return SLUICE_FAULT_STATE;
	redirect = kzalloc(sizeof(*redirect), GFP_ATOMIC | __GFP_NOWARN);
	if (!redirect)
		return SLUICE_FAULT_NO_MEMORY;
	INIT_WORK(&redirect->work, sluice_redirect_work);
	redirect->ch = ch;
	sluice_channel_get(ch);
	redirect->from = ch->link;
	sluice_link_add_channel(ch->link);
	ch->known = false;
	queue_work(sluice_channel_wq, &redirect->work);
	return SLUICE_OK;
}
