// SPDX-License-Identifier: GPL-2.0-only
/* Open grants, which serve all the peers of a ring's sockets, and regions that rings share. */
#include <sys/resource.h>

#include "load.h"

#define BASE	0x7f1234560003ULL

static struct sluice_token trade_key(const struct ring *ring, uint64_t key)
{
	return ring_trade(ring, key_token(key));
}

static void check_open_grant(struct ring *ring, struct end *out, struct end *in)
{
	/* Longer than one key, and not aligned. */
	struct sluice_span pages = ring_pages(ring, 3 * MIB), span = span_part(pages, 3, 3 * MIB - 7);
	struct sluice_span part = ring_space(ring, 100 * KIB);
	const uint64_t across = 2 * MIB - 50 * KIB;
	struct sluice_token token, wrong;
	uint64_t key;

	OK(ring_try_grant_open(ring, span, ALL_RIGHTS, BASE, &key));
	token = trade_key(ring, key);
	GIVES(ring, ring_write(ring, out, ring_payload(ring, 5, part.len), token, BASE + across, 0),
	      part.len);
	GIVES(ring, ring_read(ring, out, part, token, BASE + across, 0), part.len);
	span_verify(ring, part, 5, 0);
	FINDS(ring, ring_add(ring, out, token, BASE + 5, 7, 0), 0);

	DENIED(ring, out, token, BASE - 3, ERANGE);
	DENIED(ring, out, token, 5, ERANGE);
	DENIED(ring, out, token, BASE + span.len - 4, ERANGE);
	for (int byte = 0; byte < 9; byte += 4) {
		wrong = token;
		wrong.bytes[byte] ^= 1;
		DENIED(ring, out, wrong, BASE + 5, ENOKEY);
	}
	meet();
	span_verify(ring, span_part(span, across, part.len), 5, 0);
	EQUAL(((uint64_t *)span_memory(ring, pages))[1], 7);

	GIVES(ring, ring_revoke(ring, in, key_token(key)), -ENOKEY);
	FAILS(ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region), EBUSY);
	OK(ring_revoke_open(ring, key));
	FAILS(ring_revoke_open(ring, key), ENOKEY);
	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region));
	meet();
	DENIED(ring, out, token, BASE + 5, ENOKEY);
}

TEST(access_open_grant, ANY_FABRIC | CORE | NEEDS_KEYS)
{
	on_all_paths(check_open_grant);
}

TEST(access_write_follows_only_a_success, ANY_FABRIC | NEEDS_KEYS)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0), *out = &end;
	struct sluice_span span = ring_pages(ring, PAGE), data = ring_payload(ring, 1, 64);
	struct sluice_token token;
	uint64_t key;

	OK(ring_try_grant_open(ring, span, ALL_RIGHTS, 0, &key));
	token = trade_key(ring, key);
	GIVES(ring, ring_read(ring, out, ring_space(ring, 64), token, PAGE, 0), -ERANGE);
	GIVES(ring, ring_write(ring, out, data, token, 0, SLUICE_SQE_FOLLOWS), 64);
	GIVES(ring, ring_write(ring, out, data, token, PAGE, 0), -ERANGE);
	for (int i = 0; i < 2; i++)
		GIVES(ring, ring_write(ring, out, data, token, 64, SLUICE_SQE_FOLLOWS), -ECANCELED);
	GIVES(ring, ring_write(ring, out, data, token, 128, 0), 64);
	GIVES(ring, ring_write(ring, out, data, token, 192, SLUICE_SQE_FOLLOWS), 64);
	meet();
	CHECK(all_zero(span_memory(ring, span) + 64, 64));
	span_verify(ring, span_part(span, 192, 64), 1, 0);
	OK(ring_revoke_open(ring, key));
}

TEST(access_open_grant_is_its_rings_alone, ANY_FABRIC)
{
	struct ring *ring = ring_new(), *other = ring_new();
	struct sluice_span span = ring_payload(ring, 1, 64), to = ring_space(other, 64);
	struct sluice_open_grant_args args = { SLUICE_GRANT_READ, .reserved = 1, .span = span };
	struct end ours = ring_pair(ring, CONNECTED, 0), theirs = ring_pair(other, CONNECTED, 0);
	long pinned = pinned_pages();
	struct sluice_token token;
	uint64_t key;

	FAILS(ioctl(ring->fd, SLUICE_IOC_GRANT_OPEN, &args), EINVAL);
	FAILS(ring_try_grant_open(ring, span, 0, 0, &key), EINVAL);
	FAILS(ring_try_grant_open(ring, span_part(span, 0, 0), ALL_RIGHTS, 0, &key), EINVAL);
	FAILS(ring_try_grant_open(ring, span, ALL_RIGHTS, -8, &key), EINVAL);
	FAILS(ring_try_grant_open(ring, span_part(span, ARENA_SIZE, 8), ALL_RIGHTS, 0, &key), EFAULT);
	OK(ring_try_grant_open(ring, span, SLUICE_GRANT_READ, 0, &key));
	FAILS(ring_revoke_open(other, key), ENOKEY);
	token = trade_key(ring, key);

	/* The link has the key by now, and still the other ring's peer gets no use of it. */
	GIVES(ring, ring_read(ring, &ours, ring_space(ring, 64), token, 0, 0), 64);
	GIVES(ring, ring_write(ring, &ours, span, token, 0, 0), -EACCES);
	DENIED(other, &theirs, token, 0, ENOKEY);
	meet();
	if (server) {
		OK(ring_drop(other, SLUICE_IOC_DETACH, theirs.id));
		ring_attach(ring, theirs.fd, 0);
	}
	meet();
	if (client) {
		GIVES(other, ring_read(other, &theirs, to, token, 0, 0), 64);
		span_verify(other, to, 1, 0);
	}

	meet();
	ring_close(ring);
	EVENTUALLY(pinned_pages() <= pinned - ARENA_SIZE / PAGE);
	meet();
	if (client)
		GIVES(other, ring_read(other, &theirs, to, token, 0, 0), -ENOKEY);
}

/* Each of the client's sockets reads a slot of the table, and its last bytes. */
static void read_table(struct ring *ring, const struct end *ends, int count, long size,
		       struct sluice_token token)
{
	struct sluice_span slot = ring_space(ring, 64);

	for (int i = 0; i < count; i++) {
		GIVES(ring, ring_read(ring, &ends[i], slot, token, i * slot.len, 0), slot.len);
		span_verify(ring, slot, 1, i * slot.len);
		GIVES(ring, ring_read(ring, &ends[i], slot, token, size - slot.len, 0), slot.len);
		span_verify(ring, slot, 2, 0);
	}
}

/* A grant for each peer would count as 4 MiB at full size, and end after a few dozen peers. */
TEST(access_open_grant_serves_many_peers, ANY_FABRIC)
{
	const long size = scaled(16, 64, 256) * MIB;
	const int count = scaled(40, 200, 1000);
	struct end *ends = calloc(count, sizeof(*ends));
	struct sluice_token token;
	struct sluice_span table;
	struct address owner;
	struct ring *ring;
	uint64_t key = 0;
	long calls;
	int fd;

	allow_descriptors(count + 100);
	if (server)
		limit_users(32);
	ring = ring_new();
	fd = endpoint(OWN_IP, 0);
	owner = other_end(fd);
	if (server) {
		ring_attach(ring, fd, 0);
		table = ring_pages(ring, size);
		write_payload(span_memory(ring, table), 1, count * 64);
		write_payload(span_memory(ring, table) + size - 64, 2, 64);
		OK(ring_try_grant_open(ring, table, SLUICE_GRANT_READ, 0, &key));
	}
	token = trade_key(ring, key);
	for (int i = 0; client && i < count; i++) {
		ends[i] = ring_attach(ring, endpoint(OWN_IP, 0), 0);
		ends[i].peer = add_peer(ends[i].fd, &owner).id;
	}
	if (client) {
		read_table(ring, ends, count, size, token);
		/* Sockets that take turns on a link do not make each other ask for the key again. */
		calls = counter("sends");
		read_table(ring, ends, count, size, token);
		BETWEEN(counter("sends") - calls, 0, count / 2);
	}
	meet();
	if (server) {
		note("%d peers read a table of %ld MiB", count, size / MIB);
		OK(ring_revoke_open(ring, key));
	}
}

/* Each pair of addresses has links of its own, and each link needs its own keys. */
TEST(access_open_grant_keys_leave_their_user_room, ANY_FABRIC | DEBIAN_KERNEL)
{
	static const char *const networks[] = { "10.1.0.", "fd01::", "10.2.0.", "fd02::" };
	const long size = 64 * MIB, step = 2 * MIB;
	struct sluice_span table, word;
	struct sluice_token token;
	struct ring *ring;
	int served = 0;
	uint64_t key;
	long result;

	limit_users(8);
	ring = ring_new();
	word = ring_space(ring, 8);
	table = ring_pages(ring, size);
	OK(ring_try_grant_open(ring, table, SLUICE_GRANT_READ, 0, &key));
	token = trade_key(ring, key);
	for (int link = 0; link < COUNT(networks); link++) {
		struct address to;
		struct end end;
		char name[32];

		snprintf(name, sizeof(name), "%s%d", networks[link], 1 + client);
		end = ring_attach(ring, endpoint(name, 0), 0);
		snprintf(name, sizeof(name), "%s%d", networks[link], 1 + server);
		to = address(name, exchange(local_port(end.fd)));
		end.peer = add_peer(end.fd, &to).id;
		for (long at = 0; at < size; at += step) {
			result = AWAIT(ring, ring_read(ring, &end, word, token, at, 0)).result;
			CHECK(result == 8 || result == -ENOBUFS);
			served += result > 0;
		}
	}
	BETWEEN(served, size / step + 1, COUNT(networks) * size / step - 1);
	meet();
	OK(ring_try_grant_open(ring, table, SLUICE_GRANT_READ, 0, &(uint64_t){ 0 }));
	OK(ring_revoke_open(ring, key));
}

static int share(const struct ring *ring, int fd, uint32_t region)
{
	return ioctl(ring->fd, SLUICE_IOC_SHARE, &(struct sluice_share_args){ fd, region });
}

TEST(access_rings_share_a_region, ANY_FABRIC | CORE)
{
	const struct sluice_ring_args small = { .sq_entries = 8 };
	struct ring *first = ring_open(small), *second = ring_open(small), *third = ring_open(small);
	int device = OK(open(SLUICE_DEVICE_PATH, O_RDWR));
	char *memory = map_small_pages(MIB), *more = map_small_pages(MIB);
	const long pinned = MIB + getpagesize();
	struct sluice_span span, shared, read_only;
	uint64_t received;
	struct end end;
	pid_t child;

	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ pinned, pinned }));
	become(NOBODY);
	span = ring_register(first, memory, MIB, SLUICE_ACCESS_WRITE);
	read_only = ring_register(first, more, PAGE, 0);
	FAILS(share(second, -1, span.region), EBADF);
	FAILS(share(second, STDOUT_FILENO, span.region), ENXIO);
	FAILS(share(second, device, span.region), ENXIO);
	FAILS(share(second, first->fd, UNKNOWN_ID), ENOENT);
	FAILS(share(second, first->fd, SLUICE_REGION_SEND_POOL), EINVAL);
	child = OK(fork());
	if (!child) {
		FAILS(share(ring_open(small), first->fd, span.region), EPERM);
		_exit(0);
	}
	join_child(child);

	shared = span;
	shared.region = OK(share(second, first->fd, span.region));
	shared.region = OK(share(third, second->fd, shared.region));
	read_only.region = OK(share(third, first->fd, read_only.region));
	EQUAL(read_field("/proc/self/status", "VmPin:"), pinned / KIB);
	end = ring_pair(third, CONNECTED, 0);
	GIVES(third, ring_recv_span(third, &end, read_only, 0), -EACCES);

	/* A region is busy only in the ring that uses it, and outlasts the ring that pinned it. */
	received = ring_recv_span(third, &end, span_part(shared, 0, 100 * KIB), 0);
	ring_submit(third);
	OK(ring_drop(first, SLUICE_IOC_UNREGISTER, span.region));
	FAILS(ring_drop(third, SLUICE_IOC_UNREGISTER, shared.region), EBUSY);
	ring_close(first);
	ring_close(second);
	meet();
	write_payload(memory + MIB / 2, 3, 100 * KIB);
	GIVES(third, ring_send_span(third, &end, 3, span_part(shared, MIB / 2, 100 * KIB), 0),
	      100 * KIB);
	EQUAL(AWAIT(third, received).result, 100 * KIB);
	verify_payload(memory, 3, 100 * KIB);

	FAILS(ring_try_register(third, more, MIB, 0), EDQUOT);
	OK(ring_drop(third, SLUICE_IOC_UNREGISTER, shared.region));
	OK(ring_try_register(third, more, MIB, 0));
}
