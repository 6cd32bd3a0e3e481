/* SPDX-License-Identifier: GPL-2.0-only */
/* What the files of the link layer share. */
#ifndef SLUICE_LINK_INTERNAL_H
#define SLUICE_LINK_INTERNAL_H

#include "link.h"

static_assert(SLUICE_CREDITS + SLUICE_BARE_RESERVE <= SLUICE_CONN_DEPTH);
static_assert(sizeof(struct sluice_greeting) <= SLUICE_GREETING_MAX);
static_assert(SLUICE_MAX_LINKS <= SLUICE_WIRE_SLOTS);

/* host.c */

extern const struct sluice_link_ops *sluice_link_ops;
extern struct workqueue_struct *sluice_link_wq;

bool sluice_host_is_wanted(struct sluice_host *host);
struct sluice_link *sluice_host_find(struct sluice_host *host, const struct sluice_link_key *key);
struct sluice_link *sluice_host_pin(struct sluice_host *host, const struct sluice_link_key *key);
void sluice_host_unpin(struct sluice_link *link);
bool sluice_host_retire(struct sluice_link *link);
void sluice_host_kick_links(struct sluice_host *host);
u32 sluice_key_spread(const struct sluice_link_key *key);

/* link.c */

struct sluice_link *sluice_link_alloc(struct sluice_host *host, const struct sluice_link_key *key);
void sluice_link_set_state(struct sluice_link *link, enum sluice_link_state state);
void sluice_link_kick(struct sluice_link *link);
void sluice_link_break_locked(struct sluice_link *link, int err, bool retry);
void sluice_link_break(struct sluice_link *link, int err, bool retry);
void sluice_link_clear(struct sluice_link *link);
int sluice_link_start(struct sluice_link *link, const struct sluice_greeting *peer);

/* dial.c */

void sluice_link_greet(struct sluice_link *link, enum sluice_greeting_kind kind,
		       struct sluice_greeting *greeting, struct sluice_conn_params *params);
void sluice_link_dial(struct sluice_link *link);
void sluice_link_finish_dial(struct sluice_link *link);
void sluice_report_version(const struct in6_addr *peer, const struct sluice_greeting *greeting);

/* accept.c */

void sluice_accept_request(struct sluice_conn *conn, const struct sluice_request *request);
void sluice_accept_stop(struct sluice_host *host);
int sluice_accept_init(void);
void sluice_accept_exit(void);

/* send.c */

int sluice_sender_start(struct sluice_link *link, u32 max_packet);
void sluice_sender_stop(struct sluice_link *link);
void sluice_sender_reclaim(struct sluice_link *link);
void sluice_sender_run(struct sluice_link *link);
void sluice_sender_forget(struct sluice_link *link, struct sluice_member *member);
void sluice_sender_completed(struct sluice_conn *conn, u32 count);

/* receive.c */

void sluice_receiver_init(struct sluice_link *link);
void sluice_receiver_stop(struct sluice_link *link);
void sluice_receiver_packet(struct sluice_conn *conn, struct sluice_buffer *buf);

/* service.c */

void sluice_service_start(struct sluice_host *host);
void sluice_service_stop(struct sluice_host *host);
void sluice_service_rescan(struct sluice_host *host);
void sluice_service_rescan_all(void);
int sluice_service_lookup(struct sluice_host *host, const struct sluice_path *path);
int sluice_service_init(void);
void sluice_service_exit(void);
int sluice_service_watch(void);
void sluice_service_unwatch(void);

#endif /* SLUICE_LINK_INTERNAL_H */
