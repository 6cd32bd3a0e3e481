/* SPDX-License-Identifier: GPL-2.0-only */
/* An endpoint of the libfabric provider, with checked data. As in messages.h, bytes follow a tag. */
#ifndef SLUICE_TEST_OFI_NODE_H
#define SLUICE_TEST_OFI_NODE_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "ofi.h"
#include "outages.h"

/* The provider's own sizes: a buffer of its pool, and the longest message that is sent unasked. */
#define OFI_BUFFER	(16 * KIB)
#define OFI_EAGER	(64 * KIB)
#define OFI_LARGE	(300 * KIB)
/* A context is only compared, so a number serves. */
#define CONTEXT(number)	((void *)(uintptr_t)(number))

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *counter;	/* of all operations */
	struct fid_ep *ep;
	fi_addr_t peer;
	int early;
	struct done {
		struct fi_cq_err_entry entry;
		fi_addr_t source;
	} aside[64];			/* came while another was awaited */
};

/* libfabric is loaded only by the tests that need it, since it takes long to start. */
struct fi_info *ofi_hints(enum fi_ep_type type);
int ofi_getinfo(const char *node, uint64_t flags, const struct fi_info *hints,
		struct fi_info **info);
/* Takes MPICH's libfabric in place of the machine's. It precedes the other calls. */
void ofi_load_libfabric2(void);

/* All but the endpoint. It calls ofi_enter(), unless the test has. */
struct node *node_domain(const struct fi_info *hints);
struct fid_ep *node_endpoint(struct node *node, struct fi_info *info);
int node_port(struct fid *fid);
fi_addr_t node_insert(struct node *node, const char *ip, int port);
/* Both guests call these. They get an endpoint whose peer is the other's. */
struct node *node_pair_with(const struct fi_info *hints);
#define node_pair(type)	node_pair_with(ofi_hints(type))
/* Runs @check on an FI_EP_RDM pair and then on an FI_EP_MSG pair, and closes them. */
void on_both_types(void (*check)(struct node *node));
/* As meet(), and makes progress meanwhile. */
void node_meet(struct node *node);
void node_close(struct node *node);

char *ofi_payload(uint64_t tag, size_t len);
/* The context of these is the tag for a send, and the buffer for a receive. */
void node_send(struct node *node, uint64_t tag, const void *data, size_t len, uint64_t flags);
char *node_post(struct node *node, uint64_t tag, size_t len);
/* Sends a payload of its own, and waits for the completion. */
void node_send_whole(struct node *node, uint64_t tag, size_t len);
/* Waits for the completion of node_post(), checks the data, and frees the buffer. */
void node_received(struct node *node, char *buffer, uint64_t tag, size_t len);
#define node_receive(node, tag, len) node_received(node, node_post(node, tag, len), tag, len)

/* Returns false if no completion has come within the time. */
bool node_next(struct node *node, int timeout_ms, struct done *done);
bool node_is_done(struct node *node, const void *context, int timeout_ms);
struct done node_await(struct node *node, const void *context);
#define ENDS(node, context, error) ({					\
	struct done _done = node_await(node, CONTEXT(context));		\
									\
	EQUAL(_done.entry.err, error);					\
	_done.entry;							\
})

/* Memory that the other guest has registered. */
struct window {
	char *memory;			/* this guest's */
	struct fid_mr *mr;
	uint64_t address, key;
};

/* Both guests call it. */
struct window node_window(struct node *node, size_t len, uint64_t access);

#endif /* SLUICE_TEST_OFI_NODE_H */
