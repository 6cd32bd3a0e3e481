// SPDX-License-Identifier: GPL-2.0-only
/*
 * Limits on the dials in flight.
 *
 * Each dial costs both ends a queue pair and much CPU time. If all links dialed at once after an
 * outage, they would make each other late, and so dial again. A dial therefore needs a dial
 * slot. A link that finds no slot waits in its namespace's queue, and is given a slot and kicked
 * when its turn comes.
 *
 * A link's work item asks for slots as it needs them, and ends with sluice_dials_release(), which
 * returns the unused slots.
 */
#include "internal.h"

/* Dials after a failure leave a quarter of the slots to first tries, which work more often. */
#define SLUICE_NET_REDIALS	(SLUICE_NET_DIALS / 4 * 3)

/*
 * A HELLO adds no queue pair beyond the one that the link will have anyway. So a HELLO holds its
 * slot only for SLUICE_TICK, and dead addresses cannot keep the slots.
 */
static unsigned int sluice_dials_in_use(const struct sluice_link *link)
{
	unsigned int i, used = READ_ONCE(link->state) == SLUICE_LINK_S_DIALING &&
			       time_before(jiffies, link->dials.hello_at + SLUICE_TICK);

	for (i = 0; i < SLUICE_ATTEMPTS; i++)
		used += !!link->resume.attempts[i].conn;
	return used;
}

static bool sluice_dials_try_take(struct sluice_link *link)
{
	unsigned int *peer = sluice_link_peer_dials(link);
	struct sluice_net *snet = link->snet;

	if (*peer >= SLUICE_PEER_DIALS ||
	    snet->dials >= (link->dials.again ? SLUICE_NET_REDIALS : SLUICE_NET_DIALS))
		return false;
	++*peer;
	snet->dials++;
	link->dials.held++;
	list_del_init(&link->dials.node);
	return true;
}

/*
 * Whether the link may dial now. If not, the link is kicked when it gets a slot. @again says
 * that its last dial failed.
 */
bool sluice_dials_ask(struct sluice_link *link, bool again)
{
	struct sluice_dials *dials = &link->dials;
	struct sluice_net *snet = link->snet;
	bool may;

	lockdep_assert_held(&link->setup);
	spin_lock(&snet->lock);
	dials->again = again;
	may = dials->held > sluice_dials_in_use(link) || sluice_dials_try_take(link);
	if (!may && list_empty(&dials->node)) {
		list_add_tail(&dials->node, &snet->dial_queue);
		sluice_count(snet, SLUICE_COUNT_DIALS_DELAYED, 1);
	}
	spin_unlock(&snet->lock);
	dials->waits = !may;
	dials->active = true;
	return may;
}

static void sluice_dials_wake_waiters(struct sluice_net *snet)
{
	struct sluice_link *link, *next;

	list_for_each_entry_safe(link, next, &snet->dial_queue, dials.node) {
		if (snet->dials >= SLUICE_NET_DIALS)
			break;
		if (!sluice_dials_try_take(link))
			continue;
		spin_lock_bh(&link->lock);
		sluice_link_kick(link);
		spin_unlock_bh(&link->lock);
	}
}

/* Gives back the link's unused slots. The link stays queued only if it was just refused a slot. */
void sluice_dials_release(struct sluice_link *link)
{
	struct sluice_dials *dials = &link->dials;
	struct sluice_net *snet = link->snet;
	unsigned int excess;

	lockdep_assert_held(&link->setup);
	if (!dials->active)
		return;
	spin_lock(&snet->lock);
	if (!dials->waits)
		list_del_init(&dials->node);
	excess = dials->held - min(dials->held, sluice_dials_in_use(link) + dials->waits);
	dials->held -= excess;
	*sluice_link_peer_dials(link) -= excess;
	snet->dials -= excess;
	if (excess)
		sluice_dials_wake_waiters(snet);
	dials->active = dials->held || dials->waits;
	dials->waits = false;
	spin_unlock(&snet->lock);
}

/* Spreads out the links that would otherwise try again together. */
unsigned long sluice_jitter(unsigned long delay)
{
	return delay - get_random_u32_below(delay / 4 + 1);
}
