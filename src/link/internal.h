/* SPDX-License-Identifier: GPL-2.0-only */
/* What the files of the link layer share. */
#ifndef SLUICE_LINK_INTERNAL_H
#define SLUICE_LINK_INTERNAL_H

#include "core/interfaces.h"
#include "core/trace.h"
#include "state.h"

static_assert(SLUICE_CREDITS * SLUICE_BUFFER_SIZE == SLUICE_MAX_UNACKED);
static_assert(SLUICE_CREDITS + SLUICE_PURE_ACK_RESERVE <= SLUICE_CONN_DEPTH);
static_assert(sizeof(struct sluice_cm_msg) <= SLUICE_CM_MSG_MAX);
static_assert(sizeof(struct sluice_header) + sizeof(struct sluice_frame_header) == SLUICE_HEADROOM);
static_assert(SLUICE_MAX_LINKS <= SLUICE_WIRE_FIXED_SLOT);
static_assert(SLUICE_WIRE_FIXED_SLOT + SLUICE_MAX_LINKS <= SLUICE_WIRE_SLOTS);

/* A link's work item runs at least this often. */
#define SLUICE_TICK		HZ
/* The most dials in flight, in a namespace and to one peer. */
#define SLUICE_NET_DIALS	128
#define SLUICE_PEER_DIALS	32
/* The first pause before another dial, with a HELLO or a RESUME. Later pauses double. */
#define SLUICE_BACKOFF_MIN	(HZ / 20)
/* How often a link that has moved tries its primary path. */
#define SLUICE_PRIMARY_DELAY	(10 * HZ)

static inline bool sluice_key_equal(const struct sluice_link_key *a,
				    const struct sluice_link_key *b)
{
	return a->slot == b->slot && a->traffic_class == b->traffic_class &&
	       a->passive == b->passive && sluice_path_equal(&a->path, &b->path);
}

/* channels.c */

void sluice_link_init_ids(struct sluice_link *link);
void sluice_link_destroy_ids(struct sluice_link *link);

/* init.c */

extern const struct sluice_link_ops *sluice_link_ops;
extern struct workqueue_struct *sluice_link_wq;

bool sluice_net_is_wanted(struct sluice_net *snet);
bool sluice_net_is_deleted(struct sluice_net *snet);

/* table.c */

struct sluice_link *sluice_link_find(struct sluice_net *snet, const struct sluice_link_key *key);
void sluice_link_hash_nonce(struct sluice_link *link);
void sluice_link_unhash_nonce(struct sluice_link *link);
struct sluice_link *sluice_link_find_by_nonce(struct sluice_net *snet,
					      const struct sluice_path *path,
					      const struct sluice_cm_msg *cm_msg);
struct sluice_link *sluice_link_get_pinned(struct sluice_net *snet,
					   const struct sluice_link_key *key);
void sluice_link_unpin(struct sluice_link *link);
bool sluice_link_try_unhash(struct sluice_link *link);
void sluice_net_kick_links(struct sluice_net *snet);
void sluice_net_drop_remotes(struct sluice_net *snet);
void sluice_remote_put(struct sluice_remote *remote);
void sluice_key_fill_params(struct sluice_net *snet, const struct sluice_link_key *key,
			    struct sluice_conn_params *params);

/* link.c */

struct sluice_link *sluice_link_alloc(struct sluice_net *snet, const struct sluice_link_key *key);
void sluice_link_set_state(struct sluice_link *link, enum sluice_link_phase state);
void sluice_link_kick(struct sluice_link *link);
void sluice_link_break_locked(struct sluice_link *link, int err, bool retry, const char *reason);
void sluice_link_break(struct sluice_link *link, int err, bool retry, const char *reason);
void sluice_link_interrupt(struct sluice_link *link, int err, const char *reason);
void sluice_link_fault(struct sluice_link *link, enum sluice_fault fault);
void sluice_link_clear(struct sluice_link *link);
int sluice_link_start(struct sluice_link *link, const struct sluice_cm_msg *peer);

/* address.c */

void sluice_net_lose_address(struct sluice_net *snet, const struct in6_addr *addr, int ifindex,
			     bool fence);
bool sluice_link_set_interface(struct sluice_link *link, int ifindex);
void sluice_link_lose_peer_address(struct sluice_link *link);
void sluice_link_review_address(struct sluice_link *link);
bool sluice_link_may_take(const struct sluice_link *link, const struct sluice_path *path);

/* proof.c */

void sluice_link_make_secret(struct sluice_link *link, struct sluice_cm_msg *welcome);
void sluice_link_take_secret(struct sluice_link *link, const struct sluice_cm_msg *welcome);
__le64 sluice_link_first_proof(const struct sluice_link *link, bool ours);
__le64 sluice_link_proof(const struct sluice_link *link, const struct sluice_cm_msg *cm_msg,
			 const struct in6_addr *sender, const struct in6_addr *receiver);
void sluice_link_prove(const struct sluice_link *link, struct sluice_cm_msg *cm_msg,
		       const struct sluice_path *path);
bool sluice_link_verify(const struct sluice_link *link, const struct sluice_cm_msg *cm_msg,
			const struct sluice_path *path);

/* watch.c */

unsigned long sluice_link_watch(struct sluice_link *link, bool *doubt);
unsigned long sluice_link_doubt_time(const struct sluice_link *link, unsigned long since);
void sluice_link_sleep(struct sluice_link *link, unsigned long delay);
void sluice_link_shorten_sleep(struct sluice_link *link);

/* Whether a probe is out, and nothing has come since. */
static inline bool sluice_link_awaits_answer(const struct sluice_link *link)
{
	return link->probed_at && time_before(link->rx.heard, link->probed_at);
}

/* congestion.c; all but sluice_cwnd_init() need the link's lock */

/**
 * struct sluice_cwnd - the congestion window of the links to one port of a peer
 * @lock: covers the other fields; nests inside a link's lock
 * @size: bytes that may be in flight
 * @in_flight: bytes that are in flight
 * @waiters: links that have found no room, oldest first
 * @cut_at: when @size last shrank
 */
struct sluice_cwnd {
	spinlock_t lock; /* covers the other fields */
	u32 size;
	u32 in_flight;
	struct list_head waiters;
	unsigned long cut_at;
};

void sluice_cwnd_init(struct sluice_cwnd *cwnd);
bool sluice_cwnd_admit(struct sluice_link *link);
void sluice_cwnd_charge(struct sluice_link *link, u32 in_flight);
void sluice_cwnd_adjust(struct sluice_link *link, u32 queued_us);
void sluice_cwnd_wake_waiters(struct sluice_link *link);
void sluice_cwnd_review(struct sluice_link *link);
void sluice_cwnd_leave(struct sluice_link *link);

static inline bool sluice_link_awaits_cwnd(const struct sluice_link *link)
{
	return !list_empty(&link->cwnd.node);
}

/* peer_port.c */

/* The largest recent sample of a duration, and when that sample was taken. */
struct sluice_peak {
	unsigned long value;
	unsigned long at;
};

/**
 * struct sluice_peer_port - one interface of a peer, as reached from one local interface
 * @node: in snet->peer_ports; under snet->lock
 * @instance: of the peer; constant
 * @theirs: the peer's interface, as the peer numbers it; constant
 * @ours: the local interface; constant
 * @links: how many links use the port; written under snet->lock
 * @dials: dial slots that the port's links hold; under snet->lock
 * @answered_at: when a link of the port last got an acknowledgment, or an answer to a probe
 * @trip: the round-trip time of probes
 * @pause: how long all the port's links went unanswered while a probe was out
 * @last_pause: the last sample of @pause
 * @delay: the shorter of two consecutive samples of @pause
 * @cwnd: see congestion.c
 */
struct sluice_peer_port {
	struct hlist_node node;
	u64 instance;
	u32 theirs;
	int ours;
	unsigned int links;
	unsigned int dials;
	unsigned long answered_at;
	struct sluice_peak trip;
	struct sluice_peak pause;
	unsigned long last_pause;
	struct sluice_peak delay;
	struct sluice_cwnd cwnd;
};

/* The links of one address pair are too few to flood a port, and need no congestion window. */
static inline bool sluice_link_has_cwnd(const struct sluice_link *link)
{
	return unlikely(READ_ONCE(link->port->links) > 2 * SLUICE_MAX_LINKS);
}

/* Links on all CPUs share answered_at, so write it at most once a jiffy. */
static inline void sluice_peer_port_answered(struct sluice_peer_port *port)
{
	unsigned long now = jiffies;

	if (READ_ONCE(port->answered_at) != now)
		WRITE_ONCE(port->answered_at, now);
}

void sluice_peer_port_sample(struct sluice_peer_port *port, unsigned long probed_at);
unsigned long sluice_peer_port_quiet(const struct sluice_peer_port *port, unsigned long least);
unsigned long sluice_peer_port_doubt_time(const struct sluice_peer_port *port, unsigned long since);
int sluice_link_set_port(struct sluice_link *link, const struct sluice_path *path,
			 const struct sluice_cm_msg *cm_msg);
void sluice_link_drop_port(struct sluice_link *link);

/* throttle.c */

/* The peer's count of dial slots, by address until its port is known. Under snet->lock. */
static inline unsigned int *sluice_link_peer_dials(struct sluice_link *link)
{
	return link->port ? &link->port->dials : &link->remote->dials;
}

bool sluice_dials_ask(struct sluice_link *link, bool again);
void sluice_dials_release(struct sluice_link *link);

/* report.c */

const char *sluice_link_explain(int err);
void sluice_failed_link_add(struct sluice_link *link);
void sluice_failed_link_inherit(struct sluice_link *link);
void sluice_failed_links_trim(struct sluice_net *snet, unsigned int most);

/* dial.c */

int sluice_link_interface(struct sluice_link *link, const struct sluice_path *path);
void sluice_link_init_cm_msg(struct sluice_link *link, enum sluice_cm_msg_kind kind,
			     const struct sluice_path *path, struct sluice_cm_msg *cm_msg,
			     struct sluice_conn_params *params);
int sluice_link_read_reply(struct sluice_link *link, struct sluice_cm_msg *reply,
			   enum sluice_cm_msg_kind kind, const void *data, size_t len);
int sluice_link_read_refusal(struct sluice_link *link, struct sluice_cm_msg *refusal,
			     const void *data, size_t len);
void sluice_link_dial(struct sluice_link *link);
void sluice_link_finish_dial(struct sluice_link *link);
void sluice_report_version(const struct in6_addr *peer, const struct sluice_cm_msg *cm_msg);

/* Whether a dial that failed with @err might well work next time. */
static inline bool sluice_error_is_transient(int err)
{
	return err == -EBUSY || err == -ETIMEDOUT || err == -ECONNRESET || err == -ECONNABORTED ||
	       err == -ENOLINK;
}

/* accept.c */

void sluice_accept_answer(struct sluice_net *snet, struct sluice_conn *conn,
			  enum sluice_cm_status status);
void sluice_accept_refuse(struct sluice_net *snet, struct sluice_conn *conn,
			  const struct sluice_path *path, enum sluice_cm_msg_kind kind,
			  enum sluice_cm_status status);
void sluice_accept_request(struct sluice_conn *conn, const struct sluice_request *request);
void sluice_accept_stop(struct sluice_net *snet);
int sluice_accept_init(void);
void sluice_accept_exit(void);

/* resume.c */

void sluice_resume_start(struct sluice_link *link);
void sluice_resume_stop(struct sluice_link *link);
void sluice_resume_review(struct sluice_link *link);
void sluice_resume_adopt(struct sluice_link *link, struct sluice_attempt *attempt);
void sluice_resume_handle_events(struct sluice_link *link);
enum sluice_cm_status sluice_resume_request(struct sluice_net *snet, struct sluice_conn *conn,
					    const struct sluice_path *path,
					    const struct sluice_cm_msg *cm_msg);

/* attempt.c */

void sluice_attempts_event(struct sluice_link *link, struct sluice_conn *conn, int err,
			   const void *data, size_t len);
void sluice_attempts_pause(struct sluice_link *link, unsigned long least);
void sluice_attempts_reap(struct sluice_link *link);
unsigned long sluice_attempts_step(struct sluice_link *link, bool doubt);
void sluice_attempts_stop(struct sluice_link *link);

/* paths.c */

struct sluice_address;

bool sluice_address_can_serve(const struct sluice_address *address, const struct sluice_link *link,
			      const struct in6_addr *like);
void sluice_paths_announce(struct sluice_link *link);
void sluice_paths_fill(struct sluice_tx_source *source, struct sluice_writer *writer);
sluice_frame_handler sluice_paths_frame;
void sluice_paths_next(struct sluice_link *link, struct sluice_path *path);

static inline bool sluice_link_has_used(const struct sluice_link *link,
					const struct sluice_path *path)
{
	return sluice_path_equal(path, &link->key.path) || sluice_path_equal(path, &link->via);
}

/* Whether both ends still have their addresses of the primary path. */
static inline bool sluice_link_has_primary(const struct sluice_link *link)
{
	return !READ_ONCE(link->address.lost) && !READ_ONCE(link->address.peer_lost);
}

/* rma_conn.c */

static inline struct sluice_tx_source *sluice_link_rma_source_locked(const struct sluice_link *link)
{
	return rcu_dereference_protected(link->rma_source, lockdep_is_held(&link->lock));
}

void sluice_link_notify_rma(struct sluice_link *link);
void sluice_link_review_rma(struct sluice_link *link);
void sluice_link_stop_rma(struct sluice_link *link);
enum sluice_cm_status sluice_rma_conn_request(struct sluice_net *snet, struct sluice_conn *conn,
					      const struct sluice_path *path,
					      const struct sluice_cm_msg *cm_msg);

/* send.c */

void sluice_sender_say_bye(struct sluice_link *link);
void sluice_sender_run(struct sluice_link *link);
void sluice_sender_forget(struct sluice_link *link, struct sluice_tx_source *source);
void sluice_sender_completed(struct sluice_conn *conn, u32 count);

/* replay.c */

int sluice_sender_start(struct sluice_link *link, u32 max_packet);
void sluice_sender_stop(struct sluice_link *link);
void sluice_sender_suspend(struct sluice_link *link);
bool sluice_sender_rewind(struct sluice_link *link, u32 ack, u32 limit);
void sluice_sender_reclaim(struct sluice_link *link);
int sluice_sender_flatten(struct sluice_link *link, u32 max_frags);

#define SLUICE_HEAD_SIZE	SLUICE_WIRE_MIN_PACKET

static inline struct sluice_send *sluice_sender_slot(struct sluice_sender *tx, u32 seq)
{
	return &tx->ring[seq % SLUICE_CREDITS];
}

/* A send is complete unless its post is in [completed, posted), modulo 2^32. */
static inline bool sluice_send_is_complete(const struct sluice_sender *tx,
					   const struct sluice_send *send)
{
	return send->post - tx->completed >= tx->posted - tx->completed;
}

/* zerocopy.c */

void sluice_sender_complete_zc(struct sluice_sender *tx, int err);
void sluice_sender_cancel_zc(struct sluice_link *link);

/* receive.c */

extern sluice_frame_handler *sluice_frame_handlers[];

void sluice_receiver_init(struct sluice_link *link);
void sluice_receiver_stop(struct sluice_link *link);
void sluice_receiver_packet(struct sluice_conn *conn, struct sluice_buffer *buf);

/* listeners.c */

/* A local address in snet->addresses, under snet->listeners_lock. */
struct sluice_address {
	struct list_head node;
	struct in6_addr addr;
	int ifindex;
	u8 prefix_len;
	struct sluice_listener *listener;
	int error;			/* why there is no listener */
};

struct sluice_address *sluice_address_find(struct list_head *list, const struct in6_addr *addr,
					   int ifindex);
void sluice_listeners_start(struct sluice_net *snet);
void sluice_listeners_stop(struct sluice_net *snet);
void sluice_listeners_rescan(struct sluice_net *snet);
void sluice_listeners_rescan_all(void);
int sluice_listeners_lookup(struct sluice_net *snet, const struct sluice_path *path);
int sluice_listeners_init(void);
void sluice_listeners_exit(void);

/* notifier.c */

int sluice_listeners_watch(void);
void sluice_listeners_unwatch(void);

#endif /* SLUICE_LINK_INTERNAL_H */
