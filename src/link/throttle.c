// SPDX-License-Identifier: GPL-2.0-only
/*
 * Limits on the dials in flight.
 *
 * Each dial costs both ends a queue pair and much CPU time. If all links dialed at once after
 * an outage, they would make each other late, and so dial again. A link that finds no slot
 * waits in its host's queue, and is handed one and kicked when its turn comes.
 *
 * A link's work item asks for slots as it needs them, and ends with sluice_dials_settle(),
 * which returns those that it does not use.
 */
#include "internal.h"

/* Dials that follow a failed one leave the rest to first tries, which are likelier to work. */
#define SLUICE_NET_REDIALS	(SLUICE_NET_DIALS / 4 * 3)

/*
 * A link's first connection adds no queue pair to the one that it will have anyway. So that
 * dial counts only at first, and dead addresses cannot keep the slots.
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

/* Whether the link may dial now. If not, it is kicked when it may. @again: its last dial failed. */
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

static void sluice_dials_hand_on(struct sluice_net *snet)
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

/* Returns the slots that the link does not use, and its place unless it has just asked for one. */
void sluice_dials_settle(struct sluice_link *link)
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
		sluice_dials_hand_on(snet);
	dials->active = dials->held || dials->waits;
	dials->waits = false;
	spin_unlock(&snet->lock);
}

/* Spreads out the links that would otherwise try again together. */
unsigned long sluice_jitter(unsigned long delay)
{
	return delay - get_random_u32_below(delay / 4 + 1);
}
