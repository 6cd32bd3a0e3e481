// SPDX-License-Identifier: GPL-2.0-only
/* The libfabric provider's reads, writes and atomic operations. */
#include "ofi_node.h"

#define REMOTE	(FI_REMOTE_READ | FI_REMOTE_WRITE)

static void write_and_read_back(struct node *node, const struct window *window, uint64_t tag,
				size_t len, int parts)
{
	char *from = ofi_payload(tag, len), *to = calloc(1, len + 1);
	size_t first = parts == 1 ? len : len / 3;
	struct iovec out[] = { { from, first }, { from + first, len - first } };
	struct iovec in[] = { { to, first }, { to + first, len - first } };

	/* The default order lets no read pass a write. */
	EQUAL(fi_writev(node->ep, out, NULL, parts, node->peer, window->address + 1, window->key,
			from), 0);
	EQUAL(fi_readv(node->ep, in, NULL, parts, node->peer, window->address + 1, window->key, to), 0);
	EQUAL(ENDS(node, to, 0).flags, FI_RMA | FI_READ);
	EQUAL(ENDS(node, from, 0).flags, FI_RMA | FI_WRITE);
	verify_payload(to, tag, len);
	CHECK(!to[len]);
	free(from);
	free(to);
}

static void read_fails(struct node *node, uint64_t address, uint64_t key, int error)
{
	uint64_t word;

	EQUAL(fi_read(node->ep, &word, sizeof(word), NULL, node->peer, address, key, &word), 0);
	ENDS(node, &word, error);
}

static void check_rma(struct node *node)
{
	static const long sizes[] = { 0, 1, 16 * KIB, 16 * KIB + 1, OFI_LARGE };
	struct window window = node_window(node, OFI_LARGE + 1, REMOTE);
	struct window read_only = node_window(node, PAGE, FI_REMOTE_READ);

	/* The server makes no call meanwhile. */
	for (int i = 0; client && i < COUNT(sizes); i++) {
		write_and_read_back(node, &window, i, sizes[i], 1);
		write_and_read_back(node, &window, 10 + i, sizes[i], 2);
	}
	meet();
	if (server)
		verify_payload(window.memory + 1, 10 + COUNT(sizes) - 1, OFI_LARGE);

	read_fails(node, window.address - 1, window.key, FI_EACCES);
	read_fails(node, window.address + OFI_LARGE, window.key, FI_EACCES);
	read_fails(node, window.address, window.key + 1, FI_EKEYREJECTED);
	read_fails(node, read_only.address, read_only.key, 0);
	meet();
	EQUAL(fi_close(&window.mr->fid), 0);
	meet();
	read_fails(node, window.address, window.key, FI_EKEYREJECTED);
	meet();
	if (client) {
		EQUAL(fi_inject_write(node->ep, "x", 1, node->peer, read_only.address,
				      read_only.key), 0);
		ENDS(node, NULL, FI_EACCES);
	}
	EQUAL(fi_cntr_readerr(node->counter), 4 + client);
	meet();
	EQUAL(fi_close(&read_only.mr->fid), 0);
}

TEST(ofi_reads_and_writes, ANY_FABRIC)
{
	on_both_types(check_rma);
}

static void check_news_follows_data(struct node *node)
{
	struct window window = node_window(node, 2 * OFI_LARGE, REMOTE);
	char *first = ofi_payload(1, OFI_LARGE), *second = ofi_payload(2, OFI_LARGE);
	struct fi_cq_err_entry entry;

	if (client) {
		EQUAL(fi_writedata(node->ep, first, OFI_LARGE, NULL, ~5ULL, node->peer, window.address,
				   window.key, first), 0);
		EQUAL(fi_write(node->ep, second, OFI_LARGE, NULL, node->peer,
			       window.address + OFI_LARGE, window.key, second), 0);
		EQUAL(fi_inject_writedata(node->ep, NULL, 0, 6, node->peer, window.address,
					  window.key), 0);
		node_send_whole(node, 3, 0);
		ENDS(node, first, 0);
		ENDS(node, second, 0);
	} else {
		entry = ENDS(node, NULL, 0);
		verify_payload(window.memory, 1, OFI_LARGE);
		EQUAL(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		CHECK(entry.data == ~5ULL && entry.len == OFI_LARGE);
		EQUAL(ENDS(node, NULL, 0).data, 6);
		verify_payload(window.memory + OFI_LARGE, 2, OFI_LARGE);
		node_receive(node, 3, 0);
	}
	meet();
	EQUAL(fi_close(&window.mr->fid), 0);
}

TEST(ofi_data_lands_before_its_news, ANY_FABRIC)
{
	on_both_types(check_news_follows_data);
}

static void check_unpinned_region(struct node *node)
{
	const size_t size = OFI_MEMLOCK + MIB, len = 3 * MIB + 5;
	struct window window = node_window(node, size, FI_REMOTE_READ);
	char *to = calloc(1, len + 1);

	EQUAL(read_field("/proc/self/status", "VmPin:"), 0);
	write_payload(window.memory + size - len, 1, len);
	meet();
	EQUAL(fi_read(node->ep, to, len, NULL, node->peer, window.address + size - len, window.key,
		      to), 0);
	EQUAL(ENDS(node, to, 0).flags, FI_RMA | FI_READ);
	verify_payload(to, 1, len);
	CHECK(!to[len]);
	read_fails(node, window.address + size - 7, window.key, FI_EREMOTEIO);
	read_fails(node, window.address - 1, window.key, FI_EREMOTEIO);
	read_fails(node, window.address, window.key ^ 2, FI_EREMOTEIO);
	node_meet(node);
	EQUAL(fi_close(&window.mr->fid), 0);
	meet();
	read_fails(node, window.address, window.key, FI_EREMOTEIO);
	EQUAL(fi_cntr_read(node->counter), 1);
	free(to);
}

TEST(ofi_region_past_the_memlock_limit_is_read, ANY_FABRIC)
{
	on_both_types(check_unpinned_region);
}

static void write_byte(struct node *node, const struct window *window, int offset, uint64_t key)
{
	EQUAL(fi_write(node->ep, "x", 1, NULL, node->peer, window->address + offset, key,
		       CONTEXT(offset)), 0);
}

static void check_failed_write(struct node *node)
{
	struct window window = node_window(node, PAGE, REMOTE);
	bool connected = node->info->ep_attr->type == FI_EP_MSG;
	struct fi_eq_cm_entry entry;
	uint32_t event = 0;

	if (client) {
		write_byte(node, &window, 1, window.key + 1);
		write_byte(node, &window, 2, window.key);
		node_send(node, 3, "ready", 5, 0);
		ENDS(node, 1, FI_EKEYREJECTED);
		ENDS(node, 2, FI_ECANCELED);
		ENDS(node, 3, FI_ECANCELED);
	}
	if (client && connected) {
		write_byte(node, &window, 4, window.key);
		ENDS(node, 4, FI_ECANCELED);
	} else if (client) {
		write_byte(node, &window, 4, window.key);
		ENDS(node, 4, 0);
	} else if (connected) {
		fi_eq_sread(node->eq, &event, &entry, sizeof(entry), 20000, 0);
		EQUAL(event, FI_SHUTDOWN);
	}
	meet();
	CHECK(!window.memory[2] && !!window.memory[4] == (server && !connected));
	EQUAL(fi_close(&window.mr->fid), 0);
}

TEST(ofi_failed_write_cancels_what_follows, ANY_FABRIC)
{
	/* The delay has the operations all posted before the first fails. */
	path_prepare(0);
	path_shape(0, "delay 50ms");
	on_both_types(check_failed_write);
}

/* Derecho reads a peer's first write after a barrier on another network. */
TEST(ofi_first_write_of_a_connection_lands_in_its_call, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct window window;
	struct node *node;

	path_prepare(0);
	path_shape(0, "delay 20ms");
	node = node_pair(FI_EP_MSG);
	window = node_window(node, PAGE, REMOTE);
	meet();
	/* An empty write is not the first, and an atomic makes the first wait its turn. */
	EQUAL(fi_inject_write(node->ep, NULL, 0, node->peer, window.address, window.key), 0);
	EQUAL(fi_inject_atomic(node->ep, "y", 1, node->peer, window.address + 8, window.key,
			       FI_UINT8, FI_ATOMIC_WRITE), 0);
	EQUAL(fi_inject_write(node->ep, "x", 1, node->peer, window.address, window.key), 0);
	meet();
	EQUAL(window.memory[0], 'x');
	EQUAL(fi_close(&window.mr->fid), 0);
	node_close(node);
}

struct totals {
	double reals[3];
	int32_t least;
	uint16_t flags;
	int8_t bytes[2];
	/* The region ends in the middle of a 64-bit word. */
	uint32_t ticket;
};

#define AT(field)	(target + offsetof(struct totals, field))

/* Both guests work on the server's memory at once, the server through its own adapter. */
TEST(ofi_atomics_from_two_ranks, ANY_FABRIC)
{
	const int rounds = scaled(10, 30, 300);
	struct node *node = node_pair(FI_EP_RDM);
	struct window window = node_window(node, offsetof(struct totals, ticket) + 4,
					   FI_REMOTE_WRITE);
	uint64_t target = server ? (uintptr_t)window.memory : window.address;
	uint64_t key = server ? fi_mr_key(window.mr) : window.key;
	const struct totals *totals = (void *)window.memory;
	const int8_t minus = -1;
	const uint32_t one = 1;
	long tickets = 0;
	uint32_t ticket;
	size_t count;

	EQUAL(fi_atomicvalid(node->ep, FI_LONG_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
	EQUAL(fi_atomicvalid(node->ep, FI_DOUBLE, FI_BOR, &count), -FI_EOPNOTSUPP);
	if (server)
		node->peer = node_insert(node, SERVER_IP, node_port(&node->ep->fid));
	meet();
	for (int i = 0; i < rounds; i++) {
		double reals[] = { 0.5, -1, 1e10 };
		int32_t least = -i - 1000 * server;
		uint16_t flag = 1 << (i % 8 + 8 * server);

		EQUAL(fi_inject_atomic(node->ep, reals, 3, node->peer, AT(reals), key, FI_DOUBLE,
				       FI_SUM), 0);
		EQUAL(fi_inject_atomic(node->ep, &least, 1, node->peer, AT(least), key, FI_INT32,
				       FI_MIN), 0);
		EQUAL(fi_inject_atomic(node->ep, &flag, 1, node->peer, AT(flags), key, FI_UINT16,
				       FI_BOR), 0);
		EQUAL(fi_inject_atomic(node->ep, &minus, 1, node->peer, AT(bytes), key, FI_INT8,
				       FI_SUM), 0);
		EQUAL(fi_fetch_atomic(node->ep, &one, 1, NULL, &ticket, NULL, node->peer,
				      AT(ticket), key, FI_UINT32, FI_SUM, &ticket), 0);
		ENDS(node, &ticket, 0);
		tickets += ticket;
	}
	EQUAL(fi_cntr_wait(node->counter, 5 * rounds, 20000), 0);
	EQUAL(tickets + exchange(tickets), rounds * (2L * rounds - 1));
	if (server) {
		CHECK(totals->reals[0] == rounds && totals->reals[1] == -2 * rounds &&
		      totals->reals[2] == 2e10 * rounds);
		CHECK(totals->least == -999 - rounds && totals->flags == 0xffff);
		CHECK(totals->bytes[0] == (int8_t)(-2 * rounds) && !totals->bytes[1]);
	}
	EQUAL(fi_fetch_atomic(node->ep, NULL, 1, NULL, &ticket, NULL, node->peer, AT(least) + 1, key,
			      FI_UINT32, FI_ATOMIC_READ, &ticket), 0);
	ENDS(node, &ticket, FI_EINVAL);
	meet();
}

TEST(ofi_memory_is_pinned_only_for_peers, ANY_FABRIC)
{
	struct node *node = node_pair(FI_EP_RDM);
	char *memory = map_small_pages(2 * OFI_MEMLOCK);
	struct fid_mr *mr;
	unsigned long start, end;

	node_send_whole(node, 1, 100);
	node_receive(node, 1, 100);
	EQUAL(fi_mr_reg(node->domain, memory, 2 * OFI_MEMLOCK, REMOTE, 0, 0, 0, &mr, NULL), -FI_ENOMEM);
	EQUAL(fi_mr_reg(node->domain, memory, 2 * OFI_MEMLOCK, FI_SEND | FI_RECV, 0, 0, 0, &mr, NULL),
	      0);
	EQUAL(read_field("/proc/self/status", "VmPin:"), 0);
	EQUAL(sscanf(shell_output(NULL, "grep %s /proc/%d/maps", SLUICE_DEVICE_PATH, getpid()),
		     "%lx-%lx", &start, &end), 2);
	BETWEEN(end - start, 1, MIB - 1);
	node_meet(node);
}
