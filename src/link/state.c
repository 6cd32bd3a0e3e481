// SPDX-License-Identifier: GPL-2.0-only
/* What the layers above may read of a link. No function here needs a lock. */
#include "state.h"

/* The namespace is valid while the caller has joined the link. */
struct sluice_net *sluice_link_net(const struct sluice_link *link)
{
	return link->snet;
}

struct sluice_remote *sluice_link_remote(const struct sluice_link *link)
{
	return link->remote;
}

/* The link's primary path, whichever path its connection takes now. */
const struct sluice_path *sluice_link_path(const struct sluice_link *link)
{
	return &link->key.path;
}

u64 sluice_link_id(const struct sluice_link *link)
{
	return link->id;
}

int sluice_link_ifindex(const struct sluice_link *link)
{
	return link->ifindex;
}

int sluice_link_vrf(const struct sluice_link *link)
{
	return link->vrf;
}

u32 sluice_link_napi_id(const struct sluice_link *link)
{
	return READ_ONCE(link->napi_id);
}

/* The class that the link's channels have chosen, or zero. */
u8 sluice_link_traffic_class(const struct sluice_link *link)
{
	return link->key.traffic_class;
}

u32 sluice_link_breaks(const struct sluice_link *link)
{
	return READ_ONCE(link->breaks);
}

/* The generation rises with each connection that resumes the link. */
u32 sluice_link_generation(const struct sluice_link *link)
{
	return READ_ONCE(link->resume.generation);
}

/* For how many jiffies the peer has owed an answer. */
unsigned long sluice_link_silence(const struct sluice_link *link)
{
	return READ_ONCE(link->silence);
}

unsigned long sluice_link_late_at(const struct sluice_link *link)
{
	return READ_ONCE(link->late_at);
}

bool sluice_link_is_fenced(const struct sluice_link *link)
{
	return READ_ONCE(link->address.fenced);
}

bool sluice_link_has_lost_address(const struct sluice_link *link)
{
	return READ_ONCE(link->address.lost);
}

bool sluice_link_is_up(const struct sluice_link *link)
{
	return READ_ONCE(link->state) == SLUICE_LINK_S_UP;
}

/* Any peer may claim our instance, so the caller must check the peer's address too. */
bool sluice_link_is_to_self(const struct sluice_link *link)
{
	return link->peer_instance == link->snet->instance;
}

bool sluice_link_is_loopback(const struct sluice_link *link)
{
	return ipv6_addr_loopback(&link->key.path.local);
}

/* Whether the link never leaves its primary path, and so stays on one interface. */
bool sluice_link_is_fixed(const struct sluice_link *link)
{
	return link->key.slot >= SLUICE_WIRE_FIXED_SLOT || sluice_link_is_loopback(link);
}

/* Whether the link has been up and has not broken since. It need not have a connection. */
bool sluice_link_is_established(const struct sluice_link *link)
{
	enum sluice_link_phase state = READ_ONCE(link->state);

	return state >= SLUICE_LINK_S_UP && state <= SLUICE_LINK_S_RESUMING;
}

bool sluice_link_is_connected(const struct sluice_link *link)
{
	enum sluice_link_phase state = READ_ONCE(link->state);

	return state == SLUICE_LINK_S_UP || state == SLUICE_LINK_S_RESUMING;
}

bool sluice_link_is_late(const struct sluice_link *link)
{
	return READ_ONCE(link->silence) >= SLUICE_LATE_TIME;
}

bool sluice_link_is_in_doubt(const struct sluice_link *link)
{
	return READ_ONCE(link->in_doubt);
}

/*
 * Whether the packet with this @mark, from struct sluice_writer, is acknowledged or never will
 * be. Needs no lock: only the last SLUICE_CREDITS packets can be unacknowledged.
 */
bool sluice_link_is_acked(const struct sluice_link *link, u32 mark)
{
	return mark - 1 - READ_ONCE(link->flow.acked) >= SLUICE_CREDITS;
}

/* Whether one more received packet will make the link send an acknowledgment anyway. */
bool sluice_link_ack_is_near(const struct sluice_link *link)
{
	/* A wrong answer costs one frame at most. */
	return data_race(link->flow.done + 1 - link->flow.told >= SLUICE_ACK_BATCH);
}

/*
 * Takes the page out of @buf, or returns NULL if there is no replacement. A frame handler that
 * has taken the page must not fail, since the frame cannot be delivered again.
 */
struct page *sluice_link_take_page(struct sluice_link *link, struct sluice_buffer *buf)
{
	return sluice_conn_take_page(link->conn, buf);
}

/* Returns a packet-sized page that is cheap to send, or NULL. Call with bottom halves off. */
struct page *sluice_link_get_page(struct sluice_link *link)
{
	struct sluice_page_pool *pool;

	spin_lock(&link->lock);
	pool = link->state == SLUICE_LINK_S_UP ? link->conn->send_pages : NULL;
	spin_unlock(&link->lock);
	return pool ? sluice_page_pool_get(pool, false) : NULL;
}

/* The wait queue is woken by each acknowledgment, and while the peer is late. */
wait_queue_head_t *sluice_link_waitqueue(struct sluice_link *link)
{
	return &link->acked_wait;
}
