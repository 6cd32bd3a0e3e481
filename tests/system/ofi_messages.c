// SPDX-License-Identifier: GPL-2.0-only
/* The libfabric provider's messages: sizes, memory, matching and completion levels. */
#include <malloc.h>

#include "ofi_node.h"

#define HEADER		24
/* Long enough for a completion to come, if one would. */
#define QUIET_MS	300

/* Returns when all that the other guest has sent so far has come. */
static void await_earlier(struct node *node)
{
	node_send_whole(node, 999, 0);
	node_receive(node, 999, 0);
}

static void check_sizes(struct node *node)
{
	static const long sizes[] = {
		0, 1, OFI_BUFFER - HEADER, OFI_BUFFER - HEADER + 1, OFI_EAGER, OFI_EAGER + 1,
		RENDEZVOUS_MIN, RENDEZVOUS_MIN + 1,
	};
	char *sent[COUNT(sizes)], *posted[COUNT(sizes)];

	/* First each has its receive. Then all are unexpected, and are received from the last. */
	for (int expected = 1; expected >= 0; expected--) {
		for (int i = 0; expected && i < COUNT(sizes); i++)
			posted[i] = node_post(node, i + 1, sizes[i]);
		meet();
		for (int i = 0; i < COUNT(sizes); i++) {
			sent[i] = ofi_payload(i + 1, sizes[i]);
			node_send(node, i + 1, sent[i], sizes[i], 0);
		}
		await_earlier(node);
		for (int i = COUNT(sizes) - 1; i >= 0; i--)
			node_received(node, expected ? posted[i] : node_post(node, i + 1, sizes[i]),
				      i + 1, sizes[i]);
		for (int i = 0; i < COUNT(sizes); i++) {
			ENDS(node, i + 1, 0);
			free(sent[i]);
		}
		node_meet(node);
	}
}

TEST(ofi_messages_of_each_size, ANY_FABRIC)
{
	on_both_types(check_sizes);
}

static void pass_from_to(struct node *node, uint64_t tag, const struct iovec *from, int parts_from,
			 const struct iovec *to, int parts_to)
{
	if (client)
		EQUAL(fi_tsendv(node->ep, from, NULL, parts_from, node->peer, tag, CONTEXT(tag)), 0);
	else
		EQUAL(fi_trecvv(node->ep, to, NULL, parts_to, node->peer, tag, 0, CONTEXT(tag)), 0);
	ENDS(node, tag, 0);
}

static void pass_within(struct node *node, uint64_t tag, char *from, char *to, size_t len)
{
	pass_from_to(node, tag, &(struct iovec){ from, len }, 1, &(struct iovec){ to, len }, 1);
	if (server)
		verify_payload(to, tag, len);
}

/* The overlay file system of Linux 6.1 has no O_TMPFILE. */
static int unnamed_file(void)
{
	char name[] = "/var/tmp/mapped.XXXXXX";
	int fd = OK(mkstemp(name));

	OK(unlink(name));
	return fd;
}

TEST(ofi_messages_use_any_memory, ANY_FABRIC | DEBIAN_KERNEL)
{
	const long len = OFI_LARGE, huge = OFI_MEMLOCK + MIB;
	int file = unnamed_file();
	struct node *node = node_pair(FI_EP_RDM);
	char *memory = map_pages(len, MAP_PRIVATE), *mapped;
	struct iovec from[] = { { memory, 5 }, { memory + 5, 0 }, { memory + 5, len - 5 } };
	struct iovec to[] = { { memory, len / 2 }, { memory + len / 2, len / 2 } };

	/* New pages at an old address must not get the old pages' data. */
	for (int tag = 1; tag <= 2; tag++) {
		CHECK(mmap(memory, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
			   -1, 0) == memory);
		if (client)
			write_payload(memory, tag, len);
		pass_within(node, tag, memory, memory, len);
	}
	for (int parts = 1; parts <= 3; parts += 2) {
		if (client)
			write_payload(memory, 2 + parts, len);
		pass_from_to(node, 2 + parts, parts == 1 ? &(struct iovec){ memory, len } : from, parts,
			     to, COUNT(to));
		if (server)
			verify_payload(memory, 2 + parts, len);
	}

	/* A file's pages cannot be pinned for writing. */
	OK(ftruncate(file, len));
	mapped = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (client) {
		write_payload(mapped, 6, len);
		OK(mprotect(mapped, len, PROT_READ));
	}
	pass_within(node, 6, mapped, mapped, len);
	pass_within(node, 7, ofi_payload(7, huge), malloc(huge), huge);

	/* A buffer that cannot be read fails both ends, and the next message is whole. */
	OK(mprotect(memory + 100 * KIB, PAGE, PROT_NONE));
	if (client) {
		node_send(node, 8, memory, len, 0);
		ENDS(node, 8, FI_EFAULT);
		node_send_whole(node, 9, len);
	} else {
		ENDS(node, node_post(node, 8, len), FI_EREMOTEIO);
		node_receive(node, 9, len);
	}
	node_meet(node);
}

static struct fi_cq_err_entry special(struct node *node, uint64_t tag, char *buffer, size_t len,
				      uint64_t flags, void *context, int error)
{
	struct iovec iov = { buffer, len };
	struct fi_msg_tagged msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, tag, 0, context, 0 };

	EQUAL(fi_trecvmsg(node->ep, &msg, flags), 0);
	return ENDS(node, context, error);
}

static void check_matching_at(struct node *node, size_t len)
{
	char *sent[5], *buffer = calloc(1, len);
	struct fi_context claim = {};
	struct fi_cq_err_entry entry;

	for (int tag = 1; tag <= COUNT(sent); tag++) {
		sent[tag - 1] = ofi_payload(tag, len);
		node_send(node, tag, sent[tag - 1], len, 0);
	}
	await_earlier(node);
	special(node, 77, NULL, 0, FI_PEEK, buffer, FI_ENOMSG);
	entry = special(node, 1, NULL, 0, FI_PEEK | FI_CLAIM, &claim, 0);
	CHECK(entry.len == len && entry.tag == 1 && entry.data == ~1ULL);
	special(node, 1, NULL, 0, FI_PEEK, buffer, FI_ENOMSG);
	EQUAL(special(node, 2, NULL, 0, FI_PEEK | FI_DISCARD, buffer, 0).len, len);

	/* A receive of any tag gets the earliest message that is left, and cuts it short. */
	EQUAL(fi_trecv(node->ep, buffer, 10, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, buffer), 0);
	entry = ENDS(node, buffer, FI_ETRUNC);
	CHECK(entry.tag == 3 && entry.len == 10 && entry.olen == len - 10 && !buffer[10]);
	verify_payload(buffer, 3, 10);
	EQUAL(special(node, 4, NULL, 0, 0, buffer, FI_ETRUNC).olen, len);

	EQUAL(special(node, 0, buffer, len, FI_CLAIM, &claim, 0).len, len);
	verify_payload(buffer, 1, len);
	special(node, 5, NULL, 0, FI_PEEK | FI_CLAIM, &claim, 0);
	special(node, 0, NULL, 0, FI_CLAIM | FI_DISCARD, &claim, 0);
	for (int tag = 1; tag <= COUNT(sent); tag++) {
		ENDS(node, tag, 0);
		free(sent[tag - 1]);
	}

	EQUAL(fi_trecv(node->ep, buffer, len, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, buffer), 0);
	EQUAL(fi_cancel(&node->ep->fid, buffer), 0);
	ENDS(node, buffer, FI_ECANCELED);
	free(buffer);
	node_meet(node);
}

static void check_matching(struct node *node)
{
	check_matching_at(node, 100);
	check_matching_at(node, OFI_LARGE);
}

TEST(ofi_peek_claim_cancel_and_truncate, ANY_FABRIC)
{
	on_both_types(check_matching);
}

static void check_multi_receive(struct node *node)
{
	static const long sizes[] = { 100, OFI_LARGE, 200, 5000, 1000 };
	struct iovec first = { malloc(OFI_LARGE + 1000), OFI_LARGE + 1000 };
	struct iovec second = { malloc(6010), 6010 };
	char *sent[COUNT(sizes)];
	int released = 0, got = 0;
	struct done done;

	for (int i = 0; client && i < COUNT(sizes); i++) {
		sent[i] = ofi_payload(i, sizes[i]);
		EQUAL(fi_senddata(node->ep, sent[i], sizes[i], NULL, i, node->peer, sent[i]), 0);
	}
	for (int i = 0; client && i < COUNT(sizes); i++)
		ENDS(node, sent[i], 0);
	if (client)
		return;

	/* The fourth message does not fit the first buffer, and the fifth nearly fills the second. */
	for (struct iovec *iov = &first; iov; iov = iov == &first ? &second : NULL)
		EQUAL(fi_recvmsg(node->ep, &(struct fi_msg){ iov, NULL, 1, FI_ADDR_UNSPEC, iov, 0 },
				 FI_MULTI_RECV), 0);
	while (released < 2) {
		CHECK(node_next(node, 20000, &done) && !done.entry.err);
		if (done.entry.flags & FI_RECV) {
			EQUAL(done.entry.len, sizes[done.entry.data]);
			CHECK(done.entry.op_context == (done.entry.data < 3 ? &first : &second));
			verify_payload(done.entry.buf, done.entry.data, done.entry.len);
			/* On a connection, the short messages do not overtake the long one. */
			if (node->info->ep_attr->type == FI_EP_MSG)
				EQUAL(done.entry.data, __builtin_popcount(got));
			got |= 1 << done.entry.data;
		}
		if (done.entry.flags & FI_MULTI_RECV) {
			CHECK(!(~got & (done.entry.op_context == &first ? 007 : 030)));
			released++;
		}
	}
}

TEST(ofi_multi_receive, ANY_FABRIC)
{
	on_both_types(check_multi_receive);
}

TEST(ofi_sources_outlast_their_senders, ANY_FABRIC)
{
	struct node *node = node_pair(FI_EP_RDM);
	struct fid_ep *first = node->ep, *second = node_endpoint(node, node->info);
	int port = exchange(node_port(&second->fid));
	char *from_first, *from_second, *any;

	if (client) {
		node->ep = second;
		node_send_whole(node, 1, 10);
		node_send_whole(node, 1, 20);
		node_send_whole(node, 1, 30);
		EQUAL(fi_close(&second->fid), 0);
		node->ep = first;
		meet();
		node_send_whole(node, 1, 40);
		return;
	}
	/* The second sender has gone before this guest has looked at its messages. */
	meet();
	sleep_ms(QUIET_MS);
	from_first = node_post(node, 1, 40);
	any = calloc(1, 10);
	EQUAL(fi_trecv(node->ep, any, 10, NULL, FI_ADDR_UNSPEC, 1, 0, any), 0);
	CHECK(node_await(node, any).source == FI_ADDR_NOTAVAIL);
	node->peer = node_insert(node, CLIENT_IP, port);
	from_second = node_post(node, 1, 20);
	EQUAL(node_await(node, from_second).source, node->peer);
	verify_payload(from_second, 1, 20);
	node_receive(node, 1, 30);
	node_received(node, from_first, 1, 40);

	/* A peer that has closed its endpoint has not failed, so a receive from it can be cancelled. */
	from_second = node_post(node, 1, 20);
	CHECK(!node_is_done(node, from_second, QUIET_MS));
	EQUAL(fi_cancel(&node->ep->fid, from_second), 0);
	ENDS(node, from_second, FI_ECANCELED);
}

static long heap_bytes(void)
{
	return mallinfo2().uordblks + mallinfo2().hblkhd;
}

TEST(ofi_unexpected_messages_are_bounded, ANY_FABRIC | DEBIAN_KERNEL)
{
	const long len = 32 * KIB, count = scaled(300, 300, 2000), injected = 20;
	struct node *node;
	struct done done;
	long before;

	setenv("FI_SLUICE_UNEXPECTED_MB", " 1 ", true);
	node = node_pair(FI_EP_RDM);
	before = heap_bytes();
	if (client) {
		for (long i = 1; i <= count; i++)
			node_send(node, i, payload(i, 0), len, 0);
		for (long i = count + 1; i <= count + injected; i++)
			EQUAL(fi_tinjectdata(node->ep, payload(i, 0), 100, ~i, node->peer, i), 0);
		node_send(node, 0, payload(0, 0), 100, 0);
		for (long i = 0; i <= count; i++)
			CHECK(node_next(node, 60000, &done) && !done.entry.err);
		meet();
		/* The injected messages are still with the provider, and closing must not lose them. */
		node_close(node);
		return;
	}
	/* What was in the two kernels when the limit was reached comes on top of it. */
	node_receive(node, 0, 100);
	note("%ld KiB hold %ld KiB of unexpected messages", (heap_bytes() - before) / KIB,
	     count * len / KIB);
	BETWEEN(heap_bytes() - before, MIB, 5 * MIB);
	for (long i = count; i >= 1; i--)
		node_receive(node, i, len);
	meet();
	sleep_ms(QUIET_MS);
	for (long i = count + 1; i <= count + injected; i++)
		node_receive(node, i, 100);
}

TEST(ofi_completion_levels, ANY_FABRIC)
{
	static const uint64_t levels[] = {
		FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE,
	};
	struct node *node;
	pid_t child;

	/* Only root can cut the path, and so the endpoints are in a child. */
	set_sysctl("failover", 0);
	path_prepare(0);
	child = OK(fork());
	if (child) {
		await_stop(child);
		if (client)
			path_cut(0);
		OK(kill(child, SIGCONT));
		await_stop(child);
		if (client)
			path_mend(0);
		OK(kill(child, SIGCONT));
		join_child(child);
		return;
	}
	node = node_pair(FI_EP_RDM);
	await_earlier(node);
	node_meet(node);
	raise(SIGSTOP);
	for (int i = 0; client && i < COUNT(levels); i++)
		node_send(node, i + 1, payload(i + 1, 0), 100, levels[i]);

	/* The server's kernel gets the messages, then its provider, and then its program. */
	for (int reached = 1; reached <= COUNT(levels); reached++) {
		if (reached == 2)
			raise(SIGSTOP);
		if (client) {
			ENDS(node, reached, 0);
			CHECK(!node_is_done(node, NULL, QUIET_MS) && !node->early);
		} else if (reached == 4) {
			for (int i = 0; i < COUNT(levels); i++)
				node_receive(node, i + 1, 100);
		}
		if (reached >= 3)
			node_meet(node);
		else
			meet();
	}
}

TEST(ofi_long_message_moves_while_its_sender_sleeps, ANY_FABRIC)
{
	struct node *node = node_pair(FI_EP_RDM);

	if (client)
		node_send(node, 1, ofi_payload(1, OFI_LARGE), OFI_LARGE, 0);
	else
		node_receive(node, 1, OFI_LARGE);
	meet();
	if (client)
		ENDS(node, 1, 0);
}

TEST(ofi_other_programs_messages_are_dropped, ANY_FABRIC)
{
	/* No header, a length that no message has, a piece of nothing, and an answer to nothing. */
	static const uint64_t tags[] = { 0, 0x0310ULL << 48, 0x0510ULL << 48, 0x8110ULL << 48, ~0ULL };
	struct node *node = node_pair(FI_EP_RDM);
	struct address to = address(OTHER_IP, exchange(node_port(&node->ep->fid)));
	int fd = endpoint(OWN_IP, 0);

	for (int i = 0; i < COUNT(tags); i++) {
		SEND(fd, &to, tags[i], 5);
		SEND(fd, &to, tags[i], 100);
		SEND(fd, &to, tags[i], 2 * OFI_BUFFER);
	}
	EVENTUALLY(!node_is_done(node, NULL, 1) && PEER(fd, &to).read == 3 * COUNT(tags));
	node_meet(node);
	special(node, 0, NULL, 0, FI_PEEK, &to, FI_ENOMSG);
	await_earlier(node);
	EQUAL(node->early, 0);
}
