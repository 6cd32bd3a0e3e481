// SPDX-License-Identifier: GPL-2.0-only
/* The libfabric provider's descriptors, threads and automatic progress. */
#include <pthread.h>

#include "ofi_node.h"

#define THREADS	4

static bool is_readable(int fd, int timeout_ms)
{
	return OK(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms));
}

static void check_descriptors(struct node *node)
{
	struct fid *both[] = { &node->cq->fid, &node->counter->fid };
	char *posted = node_post(node, 1, OFI_LARGE), *sent = ofi_payload(1, OFI_LARGE);
	int cq, counter;

	EQUAL(fi_control(both[0], FI_GETWAIT, &cq), 0);
	EQUAL(fi_control(both[1], FI_GETWAIT, &counter), 0);
	meet();
	/* Some programs poll the descriptor with no fi_trywait(). */
	node_send(node, 1, sent, OFI_LARGE, 0);
	while (fi_cntr_read(node->counter) < 2)
		CHECK(is_readable(counter, 20000));
	CHECK(is_readable(cq, 0));
	EQUAL(fi_trywait(node->fabric, both, 2), -FI_EAGAIN);
	ENDS(node, 1, 0);
	node_received(node, posted, 1, OFI_LARGE);
	node_meet(node);
	EVENTUALLY(!fi_trywait(node->fabric, both, 2) && !is_readable(cq, 50));
	CHECK(!is_readable(counter, 0));
	meet();

	/* This send completes within its call, with nothing in the ring to show for it. */
	node_send(node, 2, sent, 10, 0);
	CHECK(is_readable(cq, 0) && is_readable(counter, 0));
	ENDS(node, 2, 0);
	EQUAL(fi_cq_signal(node->cq), 0);
	CHECK(is_readable(cq, 0));
	CHECK(!node_is_done(node, NULL, -1));
}

TEST(ofi_descriptors, ANY_FABRIC)
{
	on_both_types(check_descriptors);
}

/* Each thread has a queue and an endpoint of its own, and any of them may take another's news. */
static void *ping_pong(void *arg)
{
	struct node *node = arg;

	for (int i = 1; i <= scaled(20, 60, 1000); i++) {
		size_t len = i % 10 ? 100 * i % 30000 : OFI_LARGE;

		if (client)
			node_send_whole(node, i, len);
		node_receive(node, i, len);
		if (server)
			node_send_whole(node, i, len);
	}
	return NULL;
}

TEST(ofi_threads_share_a_domain, ANY_FABRIC)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct node *first = node_domain(ofi_hints(FI_EP_RDM)), *nodes = calloc(THREADS, sizeof(*nodes));
	pthread_t threads[THREADS];

	EQUAL(first->info->domain_attr->threading, FI_THREAD_SAFE);
	for (struct node *node = nodes; node < nodes + THREADS; node++) {
		*node = *first;
		EQUAL(fi_cq_open(node->domain, &attr, &node->cq, NULL), 0);
		node->ep = node_endpoint(node, node->info);
		node->peer = node_insert(node, OTHER_IP, exchange(node_port(&node->ep->fid)));
	}
	for (int i = 0; i < THREADS; i++)
		EQUAL(pthread_create(&threads[i], NULL, ping_pong, &nodes[i]), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	EQUAL(fi_cntr_read(first->counter), 2 * THREADS * scaled(20, 60, 1000));
	node_meet(first);
}

static void *await_signal(void *arg)
{
	CHECK(!node_is_done(arg, NULL, -1));
	return NULL;
}

TEST(ofi_signal_wakes_each_reader, ANY_FABRIC)
{
	struct node *node = node_pair(FI_EP_RDM), *copies = calloc(THREADS, sizeof(*copies));
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++) {
		copies[i] = *node;
		EQUAL(pthread_create(&threads[i], NULL, await_signal, &copies[i]), 0);
	}
	/* One reader polls the ring, and the others wait for a condition. */
	EVENTUALLY(count_lines(shell_output(NULL, "grep -H . /proc/%d/task/*/wchan", getpid()),
			       "futex") == THREADS - 1);
	EQUAL(fi_cq_signal(node->cq), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

TEST(ofi_automatic_progress, ANY_FABRIC)
{
	struct fi_info *hints = ofi_hints(FI_EP_RDM);
	char *sent = ofi_payload(1, OFI_LARGE), *posted = NULL;
	struct node *node;

	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	node = node_pair_with(hints);
	if (server)
		posted = node_post(node, 1, OFI_LARGE);
	meet();
	if (client) {
		node_send(node, 1, sent, OFI_LARGE, FI_DELIVERY_COMPLETE);
		ENDS(node, 1, 0);
	}
	meet();
	if (server) {
		CHECK(!memcmp(posted, sent, OFI_LARGE));
		node_received(node, posted, 1, OFI_LARGE);
	}
	node_close(node);
	/* pthread_join() returns as the thread leaves its memory, before it leaves the count. */
	EVENTUALLY(read_field("/proc/self/status", "Threads:") == 1);
}
