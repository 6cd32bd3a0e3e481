// SPDX-License-Identifier: GPL-2.0-only
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "ofi_node.h"

#define WAIT_MS	60000

static void *library;

static void *library_symbol(const char *name)
{
	if (!getuid())
		ofi_enter();
	library = library ?: dlopen("libfabric.so.1", RTLD_NOW);
	CHECK(library);
	return dlsym(library, name);
}

#define LIBRARY(name)	((typeof(&name))library_symbol(#name))

/* It gets a namespace of its own, because it needs a newer libibverbs than this program has. */
void ofi_load_libfabric2(void)
{
	char path[1024];

	ofi_enter();
	snprintf(path, sizeof(path), "%s/build/mpich/lib/libfabric.so.1", getenv("TOP"));
	library = dlmopen(LM_ID_NEWLM, path, RTLD_NOW);
	if (!library)
		FAIL("%s", dlerror());
	EQUAL(FI_MAJOR(LIBRARY(fi_version)()), 2);
}

struct fi_info *ofi_hints(enum fi_ep_type type)
{
	struct fi_info *(*duplicate)(const struct fi_info *) = LIBRARY(fi_dupinfo);
	struct fi_info *hints = duplicate(NULL);

	hints->ep_attr->type = type;
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC |
		      (type == FI_EP_RDM ? FI_DIRECTED_RECV | FI_SOURCE : 0);
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
	return hints;
}

int ofi_getinfo(const char *node, uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
	return LIBRARY(fi_getinfo)(FI_VERSION(1, 17), node, NULL, flags, hints, info);
}

struct node *node_domain(const struct fi_info *hints)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	struct fi_cntr_attr counter = { .wait_obj = FI_WAIT_FD };
	struct fi_eq_attr eq = { .wait_obj = FI_WAIT_FD };
	struct node *node = calloc(1, sizeof(*node));
	struct fi_av_attr av = {};

	EQUAL(ofi_getinfo(OWN_IP, FI_SOURCE, hints, &node->info), 0);
	EQUAL(LIBRARY(fi_fabric)(node->info->fabric_attr, &node->fabric, NULL), 0);
	EQUAL(fi_domain(node->fabric, node->info, &node->domain, NULL), 0);
	EQUAL(fi_eq_open(node->fabric, &eq, &node->eq, NULL), 0);
	EQUAL(fi_av_open(node->domain, &av, &node->av, NULL), 0);
	EQUAL(fi_cq_open(node->domain, &cq, &node->cq, NULL), 0);
	EQUAL(fi_cntr_open(node->domain, &counter, &node->counter, NULL), 0);
	return node;
}

struct fid_ep *node_endpoint(struct node *node, struct fi_info *info)
{
	struct fid_ep *ep;

	EQUAL(fi_endpoint(node->domain, info, &ep, NULL), 0);
	EQUAL(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV), 0);
	EQUAL(fi_ep_bind(ep, &node->counter->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE), 0);
	EQUAL(fi_ep_bind(ep, info->ep_attr->type == FI_EP_RDM ? &node->av->fid : &node->eq->fid, 0), 0);
	EQUAL(fi_enable(ep), 0);
	return ep;
}

int node_port(struct fid *fid)
{
	struct address name;
	size_t len = sizeof(name.v6);

	EQUAL(fi_getname(fid, &name.any, &len), 0);
	return port_of(&name);
}

fi_addr_t node_insert(struct node *node, const char *ip, int port)
{
	struct address name = address(ip, port);
	fi_addr_t inserted;

	EQUAL(fi_av_insert(node->av, &name.any, 1, &inserted, 0, NULL), 1);
	return inserted;
}

static struct fi_info *await_event(struct node *node, uint32_t wanted)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	EQUAL(fi_eq_sread(node->eq, &event, &entry, sizeof(entry), WAIT_MS, 0), sizeof(entry));
	EQUAL(event, wanted);
	return entry.info;
}

static void node_connect(struct node *node)
{
	struct fi_info *request;
	struct address to;
	struct fid_pep *pep;

	if (client) {
		to = address(SERVER_IP, exchange(0));
		node->ep = node_endpoint(node, node->info);
		EQUAL(fi_connect(node->ep, &to.any, NULL, 0), 0);
	} else {
		EQUAL(fi_passive_ep(node->fabric, node->info, &pep, NULL), 0);
		EQUAL(fi_pep_bind(pep, &node->eq->fid, 0), 0);
		EQUAL(fi_listen(pep), 0);
		exchange(node_port(&pep->fid));
		request = await_event(node, FI_CONNREQ);
		/* A request outlives its listener. */
		EQUAL(fi_close(&pep->fid), 0);
		node->ep = node_endpoint(node, request);
		EQUAL(fi_accept(node->ep, NULL, 0), 0);
		LIBRARY(fi_freeinfo)(request);
	}
	await_event(node, FI_CONNECTED);
}

struct node *node_pair_with(const struct fi_info *hints)
{
	struct node *node = node_domain(hints);

	if (hints->ep_attr->type == FI_EP_MSG) {
		node_connect(node);
	} else {
		node->ep = node_endpoint(node, node->info);
		node->peer = node_insert(node, OTHER_IP, exchange(node_port(&node->ep->fid)));
	}
	return node;
}

static void *meet_and_signal(void *arg)
{
	atomic_bool *met = arg;

	meet();
	*met = true;
	return NULL;
}

void node_meet(struct node *node)
{
	atomic_bool met = false;
	pthread_t thread;

	EQUAL(pthread_create(&thread, NULL, meet_and_signal, &met), 0);
	while (!met)
		fi_cntr_wait(node->counter, UINT64_MAX, 2);
	pthread_join(thread, NULL);
}

void node_close(struct node *node)
{
	struct fid *fids[] = {
		&node->counter->fid, &node->cq->fid, &node->av->fid, &node->eq->fid,
		&node->domain->fid, &node->fabric->fid,
	};

	if (node->ep) {
		EQUAL(fi_close(&node->cq->fid), -FI_EBUSY);
		EQUAL(fi_close(&node->ep->fid), 0);
	}
	for (int i = 0; i < COUNT(fids); i++)
		EQUAL(fi_close(fids[i]), 0);
	LIBRARY(fi_freeinfo)(node->info);
	free(node);
}

void on_both_types(void (*check)(struct node *node))
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG };

	for (int i = 0; i < COUNT(types); i++) {
		struct node *node = node_pair(types[i]);

		check(node);
		EQUAL(node->early, 0);
		node_meet(node);
		EQUAL(read_field("/proc/self/status", "VmPin:"), 0);
		node_close(node);
	}
}

char *ofi_payload(uint64_t tag, size_t len)
{
	char *data = malloc(len + 1);

	write_payload(data, tag, len);
	return data;
}

void node_send(struct node *node, uint64_t tag, const void *data, size_t len, uint64_t flags)
{
	struct iovec iov = { (void *)data, len };
	struct fi_msg_tagged msg = { &iov, NULL, 1, node->peer, tag, 0, CONTEXT(tag), ~tag };

	EQUAL(fi_tsendmsg(node->ep, &msg, flags | FI_REMOTE_CQ_DATA), 0);
}

char *node_post(struct node *node, uint64_t tag, size_t len)
{
	char *buffer = calloc(1, len + 1);

	EQUAL(fi_trecv(node->ep, buffer, len, NULL, node->peer, tag, 0, buffer), 0);
	return buffer;
}

void node_send_whole(struct node *node, uint64_t tag, size_t len)
{
	char *data = ofi_payload(tag, len);

	node_send(node, tag, data, len, 0);
	EQUAL(ENDS(node, tag, 0).flags, FI_SEND | FI_TAGGED);
	free(data);
}

void node_received(struct node *node, char *buffer, uint64_t tag, size_t len)
{
	struct fi_cq_err_entry entry = ENDS(node, buffer, 0);

	EQUAL(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
	EQUAL(entry.len, len);
	CHECK(entry.tag == tag && entry.data == ~tag && !buffer[len]);
	verify_payload(buffer, tag, len);
	free(buffer);
}

bool node_next(struct node *node, int timeout_ms, struct done *done)
{
	ssize_t ret;

	*done = (struct done){};
	ret = fi_cq_sreadfrom(node->cq, &done->entry, 1, &done->source, NULL, timeout_ms);
	if (ret == -FI_EAVAIL)
		ret = fi_cq_readerr(node->cq, &done->entry, 0);
	if (ret != -FI_EAGAIN)
		EQUAL(ret, 1);
	return ret == 1;
}

static struct done *find_done(struct node *node, const void *context, int timeout_ms)
{
	for (int i = 0;; i++) {
		CHECK(i < COUNT(node->aside));
		if (i == node->early && !node_next(node, timeout_ms, &node->aside[i]))
			return NULL;
		node->early += i == node->early;
		if (node->aside[i].entry.op_context == context)
			return &node->aside[i];
	}
}

bool node_is_done(struct node *node, const void *context, int timeout_ms)
{
	return find_done(node, context, timeout_ms);
}

struct done node_await(struct node *node, const void *context)
{
	struct done *found = find_done(node, context, WAIT_MS), done;

	if (!found)
		FAIL("no completion has the context %p", context);
	done = *found;
	memmove(found, found + 1, (node->aside + --node->early - found) * sizeof(*found));
	return done;
}

struct window node_window(struct node *node, size_t len, uint64_t access)
{
	struct window window = { .memory = map_small_pages(len) };

	EQUAL(fi_mr_reg(node->domain, window.memory, len, access, 0, 0, 0, &window.mr, NULL), 0);
	window.address = exchange((uintptr_t)window.memory);
	window.key = exchange(fi_mr_key(window.mr));
	return window;
}
