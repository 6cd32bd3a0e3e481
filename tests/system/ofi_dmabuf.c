// SPDX-License-Identifier: GPL-2.0-only
/*
 * The libfabric provider's dma-buf regions. The provider knows each by an address at which any
 * access faults, and the tests reach the bytes through another mapping.
 */
#include "adapters.h"
#include "dmabufs.h"
#include "ofi_node.h"

/* Headers before 1.20 lack these. */
#ifndef FI_MR_DMABUF
#define FI_MR_DMABUF	(1ULL << 40)

struct fi_mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};
#endif

#define REMOTE		(FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ANY_ACCESS	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE)
#define DMABUF_SIZE	MIB
/* Where a region starts in the dma-buf. */
#define START		(PAGE + 3)
#define REGION_SIZE	(DMABUF_SIZE - START)
/* The provider announces this, and the kernel would not choose a rendezvous for it. */
#define MEDIUM		(OFI_EAGER + 1)

struct region {
	struct fid_mr *mr;
	void *desc;
	char *name;		/* for the provider */
	char *bytes;		/* for the test */
};

static struct dmabuf dmabuf;
static char *unreadable;

/* Only root may allocate, so this precedes the first call of libfabric. */
static void prepare(const char *profile)
{
	use_adapter(profile, "");
	dmabuf = dmabuf_new(server ? UDMABUF : SYSTEM_HEAP, DMABUF_SIZE);
	unreadable = mmap(NULL, DMABUF_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(unreadable != MAP_FAILED);
	setenv("FI_SLUICE_DMABUF", "1", true);
}

static struct fi_info *hmem_hints(enum fi_ep_type type)
{
	struct fi_info *hints = ofi_hints(type);

	hints->caps |= FI_HMEM;
	hints->domain_attr->mr_mode |= FI_MR_HMEM;
	return hints;
}

static int try_register(struct node *node, struct fi_mr_dmabuf part, uint64_t access,
			struct fid_mr **mr)
{
	struct fi_mr_attr attr = { .mr_iov = (void *)&part, .iov_count = 1, .access = access };

	return fi_mr_regattr(node->domain, &attr, FI_MR_DMABUF, mr);
}

static struct region region_at(struct node *node, char *base, uint64_t access)
{
	struct fi_mr_dmabuf part = { OK(dup(dmabuf.fd)), START, REGION_SIZE, base };
	struct region region = {
		.name = (char *)((uintptr_t)base + START),
		.bytes = dmabuf.map + START,
	};

	EQUAL(try_register(node, part, access, &region.mr), 0);
	OK(close(part.fd));
	region.desc = fi_mr_desc(region.mr);
	return region;
}

/* Each check gets a region with all rights, and must leave no completion and no region behind. */
static void run_with(const struct fi_info *hints, char *base,
		     void (*check)(struct node *node, struct region *region))
{
	struct node *node = node_pair_with(hints);
	struct region region = region_at(node, base, ANY_ACCESS);
	struct done done;

	memset(dmabuf.map, 0, DMABUF_SIZE);
	check(node, &region);
	node_meet(node);
	CHECK(!node->early && !node_next(node, 0, &done));
	EQUAL(fi_close(&region.mr->fid), 0);
	EQUAL(read_field("/proc/self/status", "VmPin:"), 0);
	node_close(node);
}

static void run_on_both_types(void (*check)(struct node *node, struct region *region))
{
	run_with(hmem_hints(FI_EP_RDM), unreadable, check);
	run_with(hmem_hints(FI_EP_MSG), unreadable, check);
}

static ssize_t try_send_from(struct node *node, struct region *region, uint64_t tag, size_t len,
			     uint64_t flags)
{
	struct iovec iov = { region->name, len };
	struct fi_msg_tagged msg = {
		&iov, &region->desc, 1, node->peer, tag, 0, CONTEXT(tag), ~tag,
	};

	return fi_tsendmsg(node->ep, &msg, flags | FI_REMOTE_CQ_DATA);
}

static int send_from(struct node *node, struct region *region, uint64_t tag, size_t len)
{
	write_payload(region->bytes, tag, len);
	EQUAL(try_send_from(node, region, tag, len, 0), 0);
	return node_await(node, CONTEXT(tag)).entry.err;
}

static int send_from_host(struct node *node, uint64_t tag, size_t len, uint64_t flags)
{
	char *data = ofi_payload(tag, len);
	int err;

	node_send(node, tag, data, len, flags);
	err = node_await(node, CONTEXT(tag)).entry.err;
	free(data);
	return err;
}

static void post_into(struct node *node, struct region *region, uint64_t tag, size_t room)
{
	memset(region->bytes, 0, room);
	EQUAL(fi_trecv(node->ep, region->name, room, region->desc, node->peer, tag, 0,
		       CONTEXT(tag)), 0);
}

static void receive_into(struct node *node, struct region *region, uint64_t tag, size_t len)
{
	post_into(node, region, tag, len + 1);
	EQUAL(ENDS(node, tag, 0).len, len);
	verify_payload(region->bytes, tag, len);
	CHECK(!region->bytes[len]);
}

static void receive_failed(struct node *node, struct region *region, uint64_t tag, int error)
{
	EQUAL(ENDS(node, tag, error).len, 0);
	CHECK(!region->bytes[0] && !region->bytes[1]);
}

/* Shows that a failure has held up nothing, and lets the two guests go on in step. */
static void still_talks(struct node *node)
{
	node_send_whole(node, 99, 10);
	node_receive(node, 99, 10);
}

TEST(ofi_dmabuf_is_offered_on_request, ANY_FABRIC | LOCALHOST | DEBIAN_KERNEL)
{
	struct fi_info *plain = ofi_hints(FI_EP_RDM), *hints = hmem_hints(FI_EP_RDM), *info;

	EQUAL(ofi_getinfo(OWN_IP, FI_SOURCE, hints, &info), -FI_ENODATA);
	setenv("FI_SLUICE_DMABUF", "1", true);
	EQUAL(ofi_getinfo(OWN_IP, FI_SOURCE, hints, &info), 0);
	CHECK(info->caps & info->tx_attr->caps & info->rx_attr->caps & FI_HMEM);
	CHECK(info->domain_attr->mr_mode & FI_MR_HMEM);
	EQUAL(ofi_getinfo("127.0.0.1", FI_SOURCE, hints, &info), -FI_ENODATA);
	hints->domain_attr->mr_mode &= ~FI_MR_HMEM;
	EQUAL(ofi_getinfo(OWN_IP, FI_SOURCE, hints, &info), -FI_ENODATA);

	plain->domain_attr->mr_mode |= FI_MR_HMEM;
	EQUAL(ofi_getinfo(OWN_IP, FI_SOURCE, plain, &info), 0);
	CHECK(!((info->caps | info->tx_attr->caps | info->rx_attr->caps) & FI_HMEM));
	CHECK(!(info->domain_attr->mr_mode & FI_MR_HMEM));
}

static void check_rma(struct node *node, struct region *region)
{
	static const long sizes[] = { 1, OFI_BUFFER + 1, OFI_LARGE };
	uint64_t address = exchange(node->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ?
				    (uintptr_t)region->name : 0) + 1;
	uint64_t key = exchange(fi_mr_key(region->mr));
	struct fid_ep *ep = node->ep;

	/* The server makes no call meanwhile. */
	for (int i = 0; client && i < COUNT(sizes); i++) {
		size_t len = sizes[i];
		char *host = calloc(1, len);

		write_payload(region->bytes, i, len);
		EQUAL(fi_write(ep, region->name, len, region->desc, node->peer, address, key,
			       host), 0);
		ENDS(node, host, 0);
		EQUAL(fi_read(ep, host, len, NULL, node->peer, address, key, host), 0);
		ENDS(node, host, 0);
		verify_payload(host, i, len);

		write_payload(host, 10 + i, len);
		EQUAL(fi_write(ep, host, len, NULL, node->peer, address, key, host), 0);
		ENDS(node, host, 0);
		EQUAL(fi_read(ep, region->name + 7, len, region->desc, node->peer, address, key,
			      host), 0);
		ENDS(node, host, 0);
		verify_payload(region->bytes + 7, 10 + i, len);
		free(host);
	}
	meet();
	if (server) {
		verify_payload(region->bytes + 1, 10 + COUNT(sizes) - 1, OFI_LARGE);
		CHECK(all_zero(dmabuf.map, START + 1) && !region->bytes[1 + OFI_LARGE]);
	}
	meet();
	if (client) {
		write_payload(region->bytes, 20, 100);
		EQUAL(fi_writedata(ep, region->name, 100, region->desc, 5, node->peer, address, key,
				   ep), 0);
		ENDS(node, ep, 0);
		EQUAL(fi_read(ep, region->name, 1, region->desc, node->peer,
			      address - 1 + REGION_SIZE, key, ep), 0);
		ENDS(node, ep, FI_EACCES);
	} else {
		EQUAL(ENDS(node, NULL, 0).data, 5);
		verify_payload(region->bytes + 1, 20, 100);
	}
}

TEST(ofi_dmabuf_reads_and_writes, ON_ADAPTER)
{
	struct fi_info *hints;

	prepare("mlx5");
	run_on_both_types(check_rma);
	hints = hmem_hints(FI_EP_RDM);
	run_with(hints, NULL, check_rma);
	hints->domain_attr->mr_mode &= ~FI_MR_VIRT_ADDR;
	run_with(hints, unreadable, check_rma);
}

static void check_messages(struct node *node, struct region *region)
{
	static const long sizes[] = { 0, 1, MEDIUM, OFI_LARGE };

	for (int i = 0; i < COUNT(sizes); i++) {
		uint64_t level = sizes[i] <= OFI_EAGER ? FI_MATCH_COMPLETE : 0;

		if (client) {
			EQUAL(send_from(node, region, 10 + i, sizes[i]), 0);
			EQUAL(send_from(node, region, 20 + i, sizes[i]), 0);
			EQUAL(send_from_host(node, 30 + i, sizes[i], level), 0);
			EQUAL(send_from_host(node, 40 + i, sizes[i], 0), 0);
		} else {
			receive_into(node, region, 10 + i, sizes[i]);
			node_receive(node, 20 + i, sizes[i]);
			receive_into(node, region, 30 + i, sizes[i]);
			node_receive(node, 40 + i, sizes[i]);
		}
	}
}

static void check_multi_receive(struct node *node, struct region *region)
{
	struct iovec iov = { region->name, 2 * PAGE };
	struct fi_msg_tagged msg = { &iov, &region->desc, 1, node->peer, 0, ~0ULL, region, 0 };

	if (server)
		EQUAL(fi_trecvmsg(node->ep, &msg, FI_MULTI_RECV), 0);
	for (int i = 0; i < 2; i++) {
		if (client) {
			EQUAL(send_from(node, region, 1 + i, PAGE), 0);
		} else {
			CHECK(ENDS(node, region, 0).buf == region->name + i * PAGE);
			verify_payload(region->bytes + i * PAGE, 1 + i, PAGE);
		}
	}
}

/* Programs often close their regions before the endpoint that has receives in them. */
static void check_receive_outlasts_region(struct node *node, struct region *region)
{
	struct region brief = region_at(node, unreadable, FI_RECV);

	if (server)
		post_into(node, &brief, 1, PAGE);
	EQUAL(fi_close(&brief.mr->fid), 0);
	meet();
	if (client) {
		EQUAL(send_from(node, region, 1, PAGE), 0);
	} else {
		ENDS(node, 1, 0);
		verify_payload(region->bytes, 1, PAGE);
	}
}

TEST(ofi_dmabuf_messages, ON_ADAPTER)
{
	struct fi_info *hints;

	prepare("mlx5");
	run_on_both_types(check_messages);
	hints = hmem_hints(FI_EP_RDM);
	hints->caps &= ~(FI_RMA | FI_ATOMIC);
	run_with(hints, NULL, check_multi_receive);
	run_with(hints, unreadable, check_receive_outlasts_region);
}

static void check_registration(struct node *node, struct region *region)
{
	struct iovec iov = { region->name, PAGE };
	struct fi_mr_attr cuda = { .mr_iov = &iov, .iov_count = 1, .iface = FI_HMEM_CUDA };
	struct fi_mr_dmabuf part = { dmabuf.fd, 0, PAGE, unreadable };
	struct node *plain = node_domain(ofi_hints(FI_EP_RDM));
	struct fid_mr *mr;

	EQUAL(try_register(plain, part, REMOTE, &mr), -FI_EBADFLAGS);
	node_close(plain);
	EQUAL(fi_mr_regattr(node->domain, &cuda, 0, &mr), -FI_EOPNOTSUPP);
	part.offset = DMABUF_SIZE;
	EQUAL(try_register(node, part, REMOTE, &mr), -EFAULT);
	part.fd = OK(open("/dev/null", O_RDWR));
	EQUAL(try_register(node, part, REMOTE, &mr), -FI_EINVAL);
	OK(close(part.fd));
	EQUAL(try_register(node, part, REMOTE, &mr), -FI_EBADF);
}

static void check_refused_calls(struct node *node, struct region *region)
{
	struct region source = region_at(node, unreadable, FI_SEND);
	void *desc = region->desc, *descs[] = { NULL, desc };
	uint64_t word = 0, key = exchange(fi_mr_key(region->mr));
	uint64_t address = exchange((uintptr_t)region->name) + 5;
	struct iovec parts[] = { { &word, sizeof(word) }, { region->name, 8 } };
	struct fid_ep *ep = node->ep;
	fi_addr_t peer = node->peer;
	char *name = region->name;

	EQUAL(try_send_from(node, region, 1, 8, FI_INJECT), -FI_EOPNOTSUPP);
	EQUAL(fi_sendv(ep, parts, descs, 2, peer, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_recvv(ep, parts, descs, 2, peer, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_readv(ep, parts, descs, 2, peer, address, key, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_read(ep, name, 8, desc, peer, 0, SLUICE_KEY_PRIVATE, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_atomic(ep, name, 1, desc, peer, address, key, FI_UINT64, FI_SUM, NULL),
	      -FI_EOPNOTSUPP);
	EQUAL(fi_fetch_atomic(ep, &word, 1, NULL, name, desc, peer, address, key, FI_UINT64, FI_SUM,
			      NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_compare_atomic(ep, &word, 1, NULL, name, desc, &word, NULL, peer, address, key,
				FI_UINT64, FI_CSWAP, NULL), -FI_EOPNOTSUPP);
	/* Only an address shows these to be in a dma-buf. */
	if (name == unreadable + START) {
		EQUAL(fi_inject(ep, name, 8, peer), -FI_EOPNOTSUPP);
		EQUAL(fi_inject_write(ep, name - 1, 2, peer, address, key), -FI_EOPNOTSUPP);
		EQUAL(fi_recv(ep, name + 1, 8, NULL, peer, NULL), -FI_EOPNOTSUPP);
	}
	EQUAL(fi_send(ep, name + 1, REGION_SIZE, desc, peer, NULL), -FI_EINVAL);
	EQUAL(fi_recv(ep, source.name, 8, source.desc, peer, NULL), -FI_EACCES);
	EQUAL(fi_close(&source.mr->fid), 0);

	EQUAL(fi_atomic(ep, &word, 1, NULL, peer, address, key, FI_UINT64, FI_SUM, &word), 0);
	ENDS(node, &word, FI_EACCES);
}

static void check_refused_messages(struct node *node, struct region *region)
{
	char *host;

	/* An eager message of several pieces finds its receive, and another waits for one. */
	if (server)
		post_into(node, region, 1, OFI_EAGER);
	meet();
	if (client) {
		EQUAL(send_from_host(node, 1, OFI_EAGER, FI_DELIVERY_COMPLETE), FI_EREMOTEIO);
		EQUAL(send_from_host(node, 2, 100, 0), 0);
	}
	still_talks(node);
	if (server) {
		receive_failed(node, region, 1, FI_EOPNOTSUPP);
		post_into(node, region, 2, 100);
		receive_failed(node, region, 2, FI_EOPNOTSUPP);
	}

	/* A rendezvous cannot be truncated. */
	if (client) {
		EQUAL(send_from(node, region, 3, 100), FI_EREMOTEIO);
		EQUAL(send_from(node, region, 4, 100), FI_EOPNOTSUPP);
	} else {
		post_into(node, region, 3, 99);
		receive_failed(node, region, 3, FI_ETRUNC);
		host = node_post(node, 4, 99);
		ENDS(node, host, FI_EREMOTEIO);
		free(host);
	}
	still_talks(node);
}

/* The client's domain lacks FI_HMEM, so its kernel chooses which messages are a rendezvous. */
static void check_plain_sender(void)
{
	struct node *node = node_pair_with(server ? hmem_hints(FI_EP_RDM) : ofi_hints(FI_EP_RDM));
	struct region region;

	if (client) {
		EQUAL(send_from_host(node, 1, MEDIUM, FI_DELIVERY_COMPLETE), FI_EREMOTEIO);
		EQUAL(send_from_host(node, 2, 100, FI_MATCH_COMPLETE), FI_EREMOTEIO);
		EQUAL(send_from_host(node, 3, RENDEZVOUS_MIN, 0), 0);
	} else {
		region = region_at(node, unreadable, FI_RECV);
		for (int tag = 1; tag <= 2; tag++) {
			post_into(node, &region, tag, MEDIUM);
			receive_failed(node, &region, tag, FI_EOPNOTSUPP);
		}
		receive_into(node, &region, 3, RENDEZVOUS_MIN);
		EQUAL(fi_close(&region.mr->fid), 0);
	}
	node_meet(node);
	node_close(node);
}

TEST(ofi_dmabuf_is_never_copied, ON_ADAPTER)
{
	prepare("mlx5");
	run_with(hmem_hints(FI_EP_RDM), unreadable, check_registration);
	run_with(hmem_hints(FI_EP_RDM), unreadable, check_refused_calls);
	run_with(hmem_hints(FI_EP_RDM), NULL, check_refused_calls);
	run_on_both_types(check_refused_messages);
	check_plain_sender();
}

static void check_without_dma(struct node *node, struct region *region)
{
	struct window window = node_window(node, PAGE, REMOTE);
	uint64_t address = exchange((uintptr_t)region->name), key = exchange(fi_mr_key(region->mr));
	char *host;

	if (client) {
		EQUAL(fi_read(node->ep, region->name, 8, region->desc, node->peer, window.address,
			      window.key, region), 0);
		ENDS(node, region, FI_EOPNOTSUPP);
		EQUAL(fi_read(node->ep, window.memory, 8, NULL, node->peer, address, key,
			      region), 0);
		ENDS(node, region, FI_ENOBUFS);
		EQUAL(send_from(node, region, 1, 100), FI_EOPNOTSUPP);
		EQUAL(send_from_host(node, 2, MEDIUM, FI_DELIVERY_COMPLETE), FI_EREMOTEIO);
		EQUAL(send_from_host(node, 3, MEDIUM, 0), 0);
	} else {
		host = node_post(node, 1, 100);
		ENDS(node, host, FI_EREMOTEIO);
		free(host);
		post_into(node, region, 2, MEDIUM);
		receive_failed(node, region, 2, FI_EOPNOTSUPP);
		node_receive(node, 3, MEDIUM);
	}
	still_talks(node);
	EQUAL(fi_close(&window.mr->fid), 0);
}

TEST(ofi_dmabuf_fails_without_dma, ON_ADAPTER)
{
	prepare("none");
	run_with(hmem_hints(FI_EP_RDM), unreadable, check_without_dma);
}

/* Where no rendezvous can reach a dma-buf, host memory still travels in a domain with FI_HMEM. */
static void check_only_host_memory(struct node *node, struct region *region)
{
	char *host = node_post(node, 1, 100);

	EQUAL(send_from(node, region, 1, 100), FI_EOPNOTSUPP);
	ENDS(node, host, FI_EREMOTEIO);
	free(host);
	host = node_post(node, 2, MEDIUM);
	EQUAL(send_from_host(node, 2, MEDIUM, 0), 0);
	node_received(node, host, 2, MEDIUM);

	node_meet(node);
	post_into(node, region, 3, MEDIUM);
	host = ofi_payload(4, MEDIUM);
	EQUAL(fi_tsend(node->ep, host, MEDIUM, NULL, node->peer, 3, host), 0);
	receive_failed(node, region, 3, FI_EOPNOTSUPP);
	/* The send may end before it hears of the failure. */
	node_await(node, host);
	free(host);
	still_talks(node);
}

static void check_own_host(struct node *node, struct region *region)
{
	node->peer = node_insert(node, OWN_IP, node_port(&node->ep->fid));
	check_only_host_memory(node, region);
}

TEST(ofi_dmabuf_fails_without_keys_and_on_localhost, ON_ADAPTER)
{
	prepare("no_fast_reg");
	run_with(hmem_hints(FI_EP_RDM), unreadable, check_only_host_memory);
	run_with(hmem_hints(FI_EP_RDM), unreadable, check_own_host);
}

TEST(ofi_dmabuf_on_libfabric2, ON_ADAPTER | FULL_ONLY)
{
	prepare("mlx5");
	ofi_load_libfabric2();
	run_with(hmem_hints(FI_EP_RDM), unreadable, check_rma);
	run_with(hmem_hints(FI_EP_RDM), unreadable, check_messages);
}
