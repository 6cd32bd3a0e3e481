// SPDX-License-Identifier: GPL-2.0-only
/* The libfabric provider, when a peer is absent, dies or falls silent. */
#include <malloc.h>

#include "ofi_node.h"
#include "timing.h"

#define TIMEOUT_MS	2000
#define BACKLOG		60
#define REMOTE		(FI_REMOTE_READ | FI_REMOTE_WRITE)

TEST(ofi_absent_peer_fails_its_sends, ANY_FABRIC)
{
	struct node *node = node_pair(FI_EP_RDM);
	fi_addr_t present = node->peer;
	struct fid_ep *late;
	char *posted;

	node->peer = node_insert(node, OTHER_IP, UNUSED_PORT);
	posted = node_post(node, 3, 100);
	node_send(node, 1, payload(1, 0), 100, 0);
	node_send(node, 2, payload(2, 0), OFI_LARGE, 0);
	EQUAL(fi_inject(node->ep, "x", 1, node->peer), 0);
	ENDS(node, 1, FI_ECONNREFUSED);
	ENDS(node, 2, FI_ECONNREFUSED);
	ENDS(node, NULL, FI_ECONNREFUSED);
	EQUAL(fi_inject(node->ep, "x", 1, 1000), -FI_EINVAL);

	/* The receive has waited for a peer that had yet to start. */
	node_meet(node);
	((struct sockaddr_in *)node->info->src_addr)->sin_port = htons(UNUSED_PORT);
	late = node_endpoint(node, node->info);
	EQUAL(fi_tsenddata(late, payload(3, 0), 100, NULL, ~3ULL, present, 3, CONTEXT(3)), 0);
	ENDS(node, 3, 0);
	node_received(node, posted, 3, 100);
	EQUAL(node->early, 0);
	node_meet(node);
}

/* The server's endpoint is in a child, which has announced one message and then does nothing. */
static pid_t start_victim(enum fi_ep_type type)
{
	struct node *node;
	pid_t child = OK(fork());

	if (child) {
		await_stop(child);
		return child;
	}
	node = node_pair(type);
	node_window(node, OFI_LARGE, REMOTE);
	node_send(node, 1, payload(1, 0), MIB, 0);
	node_send_whole(node, 2, 10);
	node_receive(node, 2, 10);
	raise(SIGSTOP);
	_exit(1);
}

/* Has one operation of each kind wait for the victim. */
static struct node *depend_on_victim(enum fi_ep_type type, struct window *window, char **posted)
{
	struct node *node = node_pair(type);

	*window = node_window(node, OFI_LARGE, REMOTE);
	node_receive(node, 2, 10);
	node_send_whole(node, 2, 10);
	meet();
	*posted = node_post(node, 3, 100);
	node_send(node, 4, payload(4, 0), 100, FI_DELIVERY_COMPLETE);
	node_send(node, 5, payload(5, 0), OFI_LARGE, 0);
	node_send(node, 6, malloc(2 * OFI_MEMLOCK), 2 * OFI_MEMLOCK, 0);
	CHECK(!node_is_done(node, NULL, 200) && !node->early);
	return node;
}

static void fails(struct node *node, const void *context)
{
	CHECK(node_await(node, context).entry.err);
}

static void lose_victim(enum fi_ep_type type, bool silent)
{
	struct window window;
	struct node *node;
	uint64_t word = 0;
	char *posted;
	pid_t child;
	long start;

	if (server) {
		child = start_victim(type);
		meet();
		meet();
		if (silent)
			path_cut(0);
		else
			OK(kill(child, SIGKILL));
		meet();
		meet();
		OK(kill(child, SIGKILL));
		OK(waitpid(child, NULL, 0));
		if (silent)
			path_mend(0);
		return;
	}
	child = OK(fork());
	if (child) {
		join_child(child);
		return;
	}
	node = depend_on_victim(type, &window, &posted);
	meet();
	meet();
	start = now_ms();
	if (silent) {
		node_send(node, 7, payload(7, 0), 100, FI_TRANSMIT_COMPLETE);
		node_send(node, 8, payload(8, 0), 100, FI_INJECT_COMPLETE);
		EQUAL(fi_write(node->ep, window.memory, OFI_LARGE, NULL, node->peer, window.address,
			       window.key, CONTEXT(9)), 0);
		EQUAL(fi_read(node->ep, &word, 8, NULL, node->peer, window.address, window.key,
			      CONTEXT(10)), 0);
		EQUAL(fi_atomic(node->ep, &word, 1, NULL, node->peer, window.address, window.key,
				FI_UINT64, FI_MAX, CONTEXT(11)), 0);
		ENDS(node, 8, 0);
	}
	fails(node, posted);
	for (int context = 4; context <= (silent ? 11 : 6); context++) {
		if (context != 8)
			fails(node, CONTEXT(context));
	}
	BETWEEN(now_ms() - start, 0, allow_stall(TIMEOUT_MS + GRACE_MS));
	/* The send that completed was lost, and a connection's end says so too. */
	if (silent && type == FI_EP_RDM)
		ENDS(node, NULL, FI_ETIMEDOUT);
	fails(node, node_post(node, 1, MIB));
	fails(node, node_post(node, 3, 100));
	EQUAL(node->early, 0);
	EQUAL(fi_close(&window.mr->fid), 0);
	EQUAL(read_field("/proc/self/status", "VmPin:"), 0);
	node_close(node);
	meet();
	_exit(0);
}

TEST(ofi_killed_peer_fails_its_operations, ANY_FABRIC)
{
	lose_victim(FI_EP_RDM, false);
	lose_victim(FI_EP_MSG, false);
}

TEST(ofi_silent_peer_fails_its_operations, ANY_FABRIC)
{
	set_sysctl("timeout_ms", TIMEOUT_MS);
	set_sysctl("failover", 0);
	path_prepare(0);
	lose_victim(FI_EP_RDM, true);
	lose_victim(FI_EP_MSG, true);
}

/* More messages than the provider's pool takes, so some stay unread in the kernel. */
static void send_backlog(struct node *node)
{
	for (int i = 0; i < BACKLOG; i++)
		node_send_whole(node, 100 + i, 100);
}

TEST(ofi_closed_peers_messages_are_received, ANY_FABRIC)
{
	struct node *node = node_pair(FI_EP_RDM);

	if (client) {
		send_backlog(node);
		node_send(node, 1, payload(1, 0), 3 * OFI_BUFFER, FI_TRANSMIT_COMPLETE);
		ENDS(node, 1, 0);
		node_close(node);
		meet();
		return;
	}
	meet();
	/* This greets the peer, and the refusal overtakes the peer's last messages. */
	node_send(node, 2, "x", 1, FI_TRANSMIT_COMPLETE);
	sleep_ms(500);
	node_receive(node, 1, 3 * OFI_BUFFER);
	for (int i = 0; i < BACKLOG; i++)
		node_receive(node, 100 + i, 100);
	CHECK(node_await(node, CONTEXT(2)).entry.err);
}

static struct node *node_at_fixed_port(void)
{
	struct node *node = node_domain(ofi_hints(FI_EP_RDM));

	((struct sockaddr_in *)node->info->src_addr)->sin_port = htons(UNUSED_PORT);
	node->ep = node_endpoint(node, node->info);
	node->peer = node_insert(node, OTHER_IP, UNUSED_PORT);
	return node;
}

TEST(ofi_restarted_peer_is_served, ANY_FABRIC)
{
	struct node *node;
	pid_t child;

	if (server) {
		node = node_at_fixed_port();
		meet();
		send_backlog(node);
		/* The notice about the backlog stays unread until the peer is back. */
		meet();
		meet();
		node->peer = FI_ADDR_UNSPEC;
		node_receive(node, 1, OFI_LARGE);
		node_receive(node, 2, 100);
		node_meet(node);
		return;
	}
	child = OK(fork());
	if (!child) {
		node_at_fixed_port();
		meet();
		meet();
		_exit(0);
	}
	join_child(child);
	node = node_at_fixed_port();
	node_send(node, 1, payload(1, 0), OFI_LARGE, 0);
	node_send(node, 2, payload(2, 0), 100, FI_DELIVERY_COMPLETE);
	node_send(node, 3, payload(3, 0), 100, FI_TRANSMIT_COMPLETE);
	ENDS(node, 3, 0);
	meet();
	ENDS(node, 1, 0);
	ENDS(node, 2, 0);
	node_meet(node);
}

/* The farewell waits behind a full send buffer, and fails after its endpoint has been freed. */
TEST(ofi_domain_outlasts_a_failed_farewell, ANY_FABRIC)
{
	struct node *node;
	pid_t child;
	int tag = 1;

	if (server) {
		child = OK(fork());
		if (!child) {
			node = node_pair(FI_EP_RDM);
			node_receive(node, 1, 10);
			raise(SIGSTOP);
		}
		await_stop(child);
		meet();
		OK(kill(child, SIGKILL));
		OK(waitpid(child, NULL, 0));
		meet();
		return;
	}
	mallopt(M_PERTURB, 0x5a);
	node = node_pair(FI_EP_RDM);
	node_send_whole(node, tag, 10);
	for (;;) {
		node_send(node, ++tag, payload(0, 0), OFI_EAGER, 0);
		if (!node_is_done(node, CONTEXT(tag), 500))
			break;
		ENDS(node, tag, 0);
	}
	EQUAL(fi_close(&node->ep->fid), 0);
	node->ep = NULL;
	meet();
	meet();
	CHECK(!node_is_done(node, NULL, 500) && !node->early);
	node_close(node);
}

TEST(ofi_shutdown_writes_its_cancellations, ANY_FABRIC)
{
	struct node *node = node_pair(FI_EP_MSG);

	if (client) {
		node_send(node, 1, payload(1, 0), OFI_LARGE, 0);
		EQUAL(fi_shutdown(node->ep, 0), 0);
		EQUAL(read_field("/proc/self/status", "VmPin:"), 0);
		EQUAL(ENDS(node, 1, FI_ECANCELED).flags, FI_SEND | FI_TAGGED);
	}
	meet();
}

TEST(ofi_connection_ends_after_its_messages, ANY_FABRIC)
{
	const int count = 200;
	struct node *node = node_pair(FI_EP_MSG);
	struct address nobody = address(OTHER_IP, UNUSED_PORT);
	struct fid_ep *refused = node_endpoint(node, node->info);
	struct fi_eq_err_entry error = {};
	struct fi_eq_cm_entry entry;
	uint32_t event;

	EQUAL(fi_inject(refused, "x", 1, 0), -FI_ENOTCONN);
	EQUAL(fi_connect(refused, &nobody.any, payload(0, 0), 257), -FI_EINVAL);
	EQUAL(fi_connect(refused, &nobody.any, "hello", 5), 0);
	EQUAL(fi_eq_sread(node->eq, &event, &entry, sizeof(entry), 20000, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(node->eq, &error, 0), sizeof(error));
	CHECK(error.fid == &refused->fid && error.err == FI_ECONNREFUSED);
	EQUAL(fi_close(&refused->fid), 0);
	meet();

	if (client) {
		for (int i = 1; i <= count; i++)
			EQUAL(fi_tinjectdata(node->ep, payload(i, 0), 100, ~(uint64_t)i, 0, i), 0);
		node_close(node);
		meet();
		return;
	}
	meet();
	EQUAL(fi_eq_sread(node->eq, &event, &entry, sizeof(entry), 20000, 0), sizeof(entry));
	CHECK(event == FI_SHUTDOWN && entry.fid == &node->ep->fid);
	for (int i = 1; i <= count; i++)
		node_receive(node, i, 100);
	ENDS(node, node_post(node, 0, 100), FI_ECANCELED);
	/* Derecho writes to a member that has just left, and ends if that call fails. */
	EQUAL(fi_write(node->ep, "x", 1, NULL, 0, 0, 0, CONTEXT(1)), 0);
	ENDS(node, 1, FI_ECANCELED);
	node_close(node);
}

TEST(ofi_closing_lets_go_of_buffers, ANY_FABRIC)
{
	struct node *node = node_pair(FI_EP_RDM);
	char *posted = node_post(node, 1, 2 * MIB), *sent = ofi_payload(1, 2 * MIB);

	meet();
	node_send(node, 1, sent, 2 * MIB, 0);
	node_send(node, 2, sent, OFI_LARGE, 0);
	/* The first byte has landed, and most are on their way. */
	EVENTUALLY(!node_is_done(node, NULL, 1) && !memcmp(posted, sent, 8));
	meet();
	EQUAL(fi_close(&node->ep->fid), 0);
	memset(posted, 0, 2 * MIB);
	EQUAL(read_field("/proc/self/status", "VmPin:"), 0);
	meet();
	CHECK(all_zero(posted, 2 * MIB));
	node->ep = NULL;
	node_close(node);
}
