// SPDX-License-Identifier: GPL-2.0-only
/*
 * State shared by the links between one local interface and one interface of a peer.
 *
 * Such links share queues, so under load one link can wait for seconds while the others are
 * answered. A dead path silences them all, so a link's silence is judged by what all the port's
 * links measure.
 */
#include "internal.h"

/* How long a measurement counts. */
#define SLUICE_PEAK_LIFE	(10 * HZ)
/* Single pauses raise the wait for a silent port to at most this, so failover still fits in 2 s. */
#define SLUICE_PAUSE_MAX	HZ
/* While other links of the port are answered, a link waits this many times the peak round trip. */
#define SLUICE_QUEUED_TRIPS	8

static unsigned long sluice_peak_read(const struct sluice_peak *peak)
{
	return jiffies - READ_ONCE(peak->at) < SLUICE_PEAK_LIFE ? READ_ONCE(peak->value) : 0;
}

/* Links update a peak under their own locks only. A race loses one sample. */
static void sluice_peak_add(struct sluice_peak *peak, unsigned long sample)
{
	if (sample < sluice_peak_read(peak))
		return;
	WRITE_ONCE(peak->value, sample);
	WRITE_ONCE(peak->at, jiffies);
}

/* Records the answer to a probe that was sent at @probed_at. */
void sluice_peer_port_sample(struct sluice_peer_port *port, unsigned long probed_at)
{
	unsigned long trip = jiffies - probed_at;
	unsigned long pause = min(trip, jiffies - READ_ONCE(port->answered_at));

	sluice_peak_add(&port->trip, trip);
	sluice_peak_add(&port->pause, pause);
	/* One long pause may have been an outage. Two in a row are a slow path. */
	sluice_peak_add(&port->delay, min(pause, READ_ONCE(port->last_pause)));
	WRITE_ONCE(port->last_pause, pause);
	sluice_peer_port_answered(port);
}

/* How long a busy link waits before it sends a probe: @least or more. */
unsigned long sluice_peer_port_quiet(const struct sluice_peer_port *port, unsigned long least)
{
	/* While the port answers, a probe would only lengthen the queue that delays the link. */
	if (jiffies - READ_ONCE(port->answered_at) >= least)
		return least;
	return clamp_t(unsigned long, 4 * sluice_peak_read(&port->trip), least,
		       SLUICE_PEAK_LIFE / 4);
}

/* How long a port that works may leave all its links unanswered. */
static unsigned long sluice_peer_port_pause(const struct sluice_peer_port *port)
{
	return max(clamp_t(unsigned long, 2 * sluice_peak_read(&port->pause), SLUICE_LATE_TIME,
			   SLUICE_PAUSE_MAX),
		   2 * sluice_peak_read(&port->delay));
}

/* The doubt time of a link whose wait for an answer began at @since. */
unsigned long sluice_peer_port_doubt_time(const struct sluice_peer_port *port, unsigned long since)
{
	unsigned long answered_at = READ_ONCE(port->answered_at);
	unsigned long pause = sluice_peer_port_pause(port);

	if (!time_after(answered_at, since) || time_after_eq(jiffies, answered_at + pause))
		return pause;
	return max_t(unsigned long, SLUICE_QUEUED_TRIPS * sluice_peak_read(&port->trip),
		     max_t(unsigned long, pause, SLUICE_PAUSE_MAX));
}

static struct sluice_peer_port *sluice_peer_port_get(struct sluice_net *snet,
						     struct sluice_peer_port **fresh)
{
	struct sluice_peer_port *port, *wanted = *fresh;

	hash_for_each_possible(snet->peer_ports, port, node, wanted->instance) {
		if (port->instance == wanted->instance && port->theirs == wanted->theirs &&
		    port->ours == wanted->ours)
			break;
	}
	if (!port) {
		swap(port, *fresh);
		hash_add(snet->peer_ports, &port->node, port->instance);
	}
	WRITE_ONCE(port->links, port->links + 1);
	return port;
}

/* Moves the link to @port, under snet->lock. Returns the old port if the caller must free it. */
static struct sluice_peer_port *sluice_link_swap_port(struct sluice_link *link,
						      struct sluice_peer_port *port)
{
	*sluice_link_peer_dials(link) -= link->dials.held;
	spin_lock_bh(&link->lock);
	if (link->port)
		sluice_cwnd_leave(link);
	swap(link->port, port);
	spin_unlock_bh(&link->lock);
	*sluice_link_peer_dials(link) += link->dials.held;

	if (!port)
		return NULL;
	WRITE_ONCE(port->links, port->links - 1);
	if (port->links)
		return NULL;
	hash_del(&port->node);
	return port;
}

/* Attaches the link to the port of @cm_msg's sender, which is reached on @path. */
int sluice_link_set_port(struct sluice_link *link, const struct sluice_path *path,
			 const struct sluice_cm_msg *cm_msg)
{
	struct sluice_peer_port *fresh = kzalloc(sizeof(*fresh), GFP_KERNEL), *old;
	struct sluice_net *snet = link->snet;

	lockdep_assert_held(&link->setup);
	if (!fresh)
		return -ENOMEM;
	fresh->instance = le64_to_cpu(cm_msg->instance);
	fresh->theirs = le32_to_cpu(cm_msg->interface);
	fresh->ours = sluice_link_interface(link, path);
	fresh->answered_at = jiffies;
	sluice_cwnd_init(&fresh->cwnd);

	spin_lock(&snet->lock);
	old = sluice_link_swap_port(link, sluice_peer_port_get(snet, &fresh));
	spin_unlock(&snet->lock);
	kfree(old);
	kfree(fresh);
	return 0;
}

void sluice_link_drop_port(struct sluice_link *link)
{
	struct sluice_peer_port *old;

	lockdep_assert_held(&link->setup);
	spin_lock(&link->snet->lock);
	old = sluice_link_swap_port(link, NULL);
	spin_unlock(&link->snet->lock);
	kfree(old);
}
