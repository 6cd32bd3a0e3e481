/* SPDX-License-Identifier: GPL-2.0-only */
/* Fault injection, which only the debug guests' module has. */
#ifndef SLUICE_INJECT_H
#define SLUICE_INJECT_H

#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

/* sites.c */

#define SLUICE_SITE_CALLERS	8

/**
 * struct sluice_site - a call that can fail
 * @file: where it is
 * @function: likewise
 * @call: what it calls
 * @line: in @file
 * @callers: whom the function returned to; a helper's callers each unwind in their own way
 */
struct sluice_site {
	const char *file;
	const char *function;
	const char *call;
	unsigned int line;
	struct sluice_site_caller {
		unsigned int place;
		atomic_t hits;
		atomic_t injected;
	} callers[SLUICE_SITE_CALLERS];
};

/* From sites.lds. */
extern struct sluice_site sluice_sites[], sluice_sites_end[];

bool sluice_site_fails(struct sluice_site *site, unsigned long caller);

/* src/main.c's, under the names that calls.h gives them. */
int sluice_inject_load(void);
void sluice_inject_unload(void);

/* adapter.c */

extern bool sluice_skip_syncs;
int sluice_adapter_resolve_addr(struct rdma_cm_id *id, struct sockaddr *local,
				const struct sockaddr *remote, unsigned long timeout_ms);
int sluice_adapter_resolve_route(struct rdma_cm_id *id, unsigned long timeout_ms);
void sluice_adapter_init(struct dentry *folder);

/* breaker.c */

int sluice_breaker_adopt(struct rdma_cm_id *id, int err);
void sluice_breaker_forget(struct ib_qp *qp);
int sluice_breaker_sent_cm_msg(struct rdma_cm_id *id, const struct rdma_conn_param *param, int err);
int sluice_breaker_posted(struct ib_qp *qp, const struct ib_send_wr *wr, int err);
void sluice_breaker_init(struct dentry *folder);
void sluice_breaker_exit(void);

/* garbler.c */

int sluice_garbler_post(struct ib_qp *qp, const struct ib_send_wr *wr,
			const struct ib_send_wr **bad);
void sluice_garbler_init(struct dentry *folder);

#endif /* SLUICE_INJECT_H */
