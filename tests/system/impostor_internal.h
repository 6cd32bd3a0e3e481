/* SPDX-License-Identifier: GPL-2.0-only */
/* What the files of the scripted peer share. All of it needs the lock. */
#ifndef SLUICE_TEST_IMPOSTOR_INTERNAL_H
#define SLUICE_TEST_IMPOSTOR_INTERNAL_H

#include <pthread.h>
#include <rdma/rdma_cma.h>

#include "impostor.h"

#define CONNECTIONS	8
#define PATIENCE_S	20

struct connection {
	struct rdma_cm_id *id;		/* NULL if this one is free */
	uint32_t number;		/* completions name it, and may outlive it */
	struct link *link;
	enum { RESOLVING, ROUTED, ASKING, TAKEN, ESTABLISHED, OVER } state;
	struct cm_msg heard;
	long heard_ms;
	unsigned int posted, completed;
};

struct queued {
	struct queued *next;
	struct arrival arrival;
};

extern pthread_mutex_t impostor_lock;
extern pthread_cond_t impostor_news;
extern struct connection connections[CONNECTIONS];
extern struct link *impostor_links;

static inline void unlock(pthread_mutex_t **held)
{
	pthread_mutex_unlock(*held);
}

/* Until the end of the block. */
#define LOCKED()								\
	pthread_mutex_t *_held __attribute__((cleanup(unlock), unused)) =	\
		(pthread_mutex_lock(&impostor_lock), &impostor_lock)

#define WAIT(condition)									\
	({										\
		struct timespec _end = { time(NULL) + PATIENCE_S, 0 };			\
											\
		while (!(condition)) {							\
			if (pthread_cond_timedwait(&impostor_news, &impostor_lock, &_end)) \
				FAIL("%s never came true", #condition);			\
		}									\
	})

void connection_close(struct connection *conn);
void connection_fail(struct connection *conn);
void connection_refuse(struct connection *conn, struct cm_msg cm_status);
struct rdma_conn_param connection_prepare(struct connection *conn, const struct cm_msg *cm_msg);
struct connection *connection_dial(const struct cm_msg *cm_msg);
uint16_t link_pure_ack_left(const struct link *link);
bool link_has_room(const struct link *link);
void link_transmit(struct link *link, const struct packet *packet);
void link_respond(struct link *link);
struct link *link_named(const struct cm_msg *cm_msg);
void link_discard_from(struct link *link, uint32_t from);

#endif /* SLUICE_TEST_IMPOSTOR_INTERNAL_H */
