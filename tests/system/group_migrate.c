// SPDX-License-Identifier: GPL-2.0-only
/* Migrations that succeed. */
#include <pthread.h>
#include <stdatomic.h>

#include "migrations.h"

/* Entries are of 64 to 568 bytes. With the buckets they fill four fifths of the object. */
#define BYTES_PER_KEY	440

struct entry {
	struct entry *next, *self;
	__u64 key, version, words;
	__u64 data[];
};

struct table {
	__u64 keys, updates;
	struct entry *buckets[];
};

static atomic_bool stop_writer;

static __u64 mix(__u64 value)
{
	value = (value ^ value >> 31) * 0x9e3779b97f4a7c15ULL;
	return value ^ value >> 29;
}

static struct entry **find(struct table *table, __u64 key)
{
	struct entry **link = &table->buckets[mix(key) % (table->keys / 2)];

	while (*link && (*link)->key != key)
		link = &(*link)->next;
	return link;
}

/* Replaces the key's entry with one of another size. */
static void put(struct sluice_object *object, struct table *table, __u64 key)
{
	struct entry **link = find(table, key), *old = *link, *entry;
	__u64 version = old ? old->version + 1 : 0, words = 3 + mix(key + version) % 64;

	entry = sluice_object_alloc(object, sizeof(*entry) + words * sizeof(__u64));
	CHECK(entry);
	*entry = (struct entry){ old ? old->next : NULL, entry, key, version, words };
	for (__u64 i = 0; i < words; i++)
		entry->data[i] = key << 32 ^ version << 16 ^ i;
	*link = entry;
	DONE(sluice_object_free(object, old));
}

static __u64 key_of_update(const struct table *table, __u64 update)
{
	return mix(update + 1) % table->keys;
}

static void *write_on(void *object)
{
	struct table *table = *sluice_object_root(object);

	while (!stop_writer) {
		put(object, table, key_of_update(table, table->updates++));
		/* Or it would leave the guest's one CPU to nobody else. */
		if (!(table->updates % 16))
			sleep_ms(1);
	}
	return NULL;
}

/* Works out what every entry must hold from the number of updates alone. */
static void check_table(struct sluice_object *object, __u64 updates)
{
	struct table *table = *sluice_object_root(object);
	__u64 *versions = calloc(table->keys, sizeof(*versions)), entries = 0;

	EQUAL(table->updates, updates);
	for (__u64 update = 0; update < updates; update++)
		versions[key_of_update(table, update)]++;
	for (__u64 bucket = 0; bucket < table->keys / 2; bucket++) {
		for (struct entry *entry = table->buckets[bucket]; entry; entry = entry->next) {
			CHECK(entry->self == entry && *find(table, entry->key) == entry);
			CHECK(entry->key < table->keys && entry->version == versions[entry->key]);
			CHECK(entry->words == 3 + mix(entry->key + entry->version) % 64);
			for (__u64 i = 0; i < entry->words; i++)
				CHECK(entry->data[i] ==
				      (entry->key << 32 ^ entry->version << 16 ^ i));
			entries++;
		}
	}
	EQUAL(entries, table->keys);
	free(versions);
}

static struct sluice_object *make_table(size_t size)
{
	struct sluice_object *object;
	__u64 keys = size / BYTES_PER_KEY;
	struct table *table;

	DONE(sluice_object_create(arena, &object, size));
	table = sluice_object_alloc(object, sizeof(*table) + keys / 2 * sizeof(void *));
	CHECK(table);
	*table = (struct table){ .keys = keys };
	memset(table->buckets, 0, keys / 2 * sizeof(void *));
	*sluice_object_root(object) = table;
	for (__u64 key = 0; key < keys; key++)
		put(object, table, key);
	return object;
}

static void send_table(struct sluice_object *object, int rank)
{
	struct table *table = *sluice_object_root(object);
	struct sluice_object_status status;
	long start = now_ms();
	pthread_t writer;
	__u64 updates;

	stop_writer = false;
	DONE(pthread_create(&writer, NULL, write_on, object));
	DONE(sluice_migrate_start(object, rank));
	await_ready(object);
	EVENTUALLY(object_status(object).pages_dirty > 16);
	stop_writer = true;
	DONE(pthread_join(writer, NULL));
	DONE(sluice_migrate_stop_writing(object, 0));
	/* It can still be read. */
	updates = table->updates;
	CHECK(!sluice_object_alloc(object, 1));
	DONE(sluice_migrate_stop_reading(object, FOREVER));
	exchange(updates);
	DONE(sluice_migrate_wait(object, FOREVER));
	status = object_status(object);
	EQUAL(status.state, SLUICE_OBJECT_GONE);
	EQUAL(status.pages_pulled, status.pages_dirty);
	note("%llu MiB in %ld ms, after %llu updates: %llu pages copied, %llu pulled",
	     status.size / MIB, now_ms() - start, updates, status.pages_copied,
	     status.pages_pulled);
	sluice_object_close(object);
}

static struct sluice_object *receive_table(void)
{
	struct sluice_object *object;

	DONE(sluice_object_next(arena, &object, FOREVER));
	/* While its dirty pages are still coming. */
	check_table(object, exchange(0));
	DONE(sluice_migrate_wait(object, FOREVER));
	EQUAL(object_status(object).state, SLUICE_OBJECT_OWNED);
	count_verified(object_status(object).size / 2);
	return object;
}

static void move_table_and_back(int id)
{
	open_arena();
	if (id) {
		send_table(receive_table(), 0);
	} else {
		send_table(make_table(scaled(2, 6, 64) * MIB), 1);
		receive_table();
	}
	sluice_arena_close(arena);
}

/* Also on Linux 6.1, whose userfaultfd can do less. */
TEST(group_migrate_hash_table_under_writer, SLUICE_ONLY)
{
	run_members(2, move_table_and_back);
}

#define OBJECTS	4

/* Each member sends objects to both of the others at once. */
static void move_many(int id)
{
	struct sluice_object *own[OBJECTS], *object;
	size_t size = scaled(128, 256, 4096) * KIB;

	open_arena();
	for (int i = 0; i < OBJECTS; i++) {
		own[i] = filled_object(size, id);
		DONE(sluice_migrate_start(own[i], (id + 1 + i % 2) % 3));
	}
	for (int i = 0; i < OBJECTS; i++) {
		await_ready(own[i]);
		refill(own[i], size, 10 + id);
	}
	for (int i = OBJECTS - 1; i >= 0; i--)
		hand_over(own[i]);
	for (int i = 0; i < OBJECTS; i++) {
		DONE(sluice_object_next(arena, &object, FOREVER));
		check_pattern(*sluice_object_root(object), 10 + object_status(object).partner_id, size,
			      id == 1);
		DONE(sluice_migrate_wait(object, FOREVER));
	}
	sluice_arena_close(arena);
}

TEST(group_migrate_many_at_once, CORE)
{
	run_members(3, move_many);
}

/* An object is nearly a whole share, so the next can be made only when it is destroyed. */
static void reuse_addresses(int id)
{
	struct sluice_arena_params params = { 48ULL << 40, 32 * MIB, 16 * MIB };
	struct sluice_arena_params odd = { .share = MIB };
	struct sluice_object *object, *second;
	struct sluice_arena *another;
	struct sluice_cast *cast;
	char *untouched;

	EQUAL(sluice_arena_open(group, &arena, &odd, sizeof(odd)), -EINVAL);
	DONE(sluice_arena_open(group, &arena, &params, sizeof(params)));
	EQUAL(sluice_arena_open(group, &another, NULL, 0), -EBUSY);
	EQUAL(sluice_object_create(arena, &object, 16 * MIB + 1), -ENOSPC);
	EQUAL(sluice_object_next(arena, &object, 0), -ETIME);
	DONE(sluice_group_barrier(group));
	if (id) {
		DONE(sluice_object_next(arena, &object, FOREVER));
		EQUAL(object_status(object).address, params.address);
		check_pattern(*sluice_object_root(object), 0, 16 * KIB, true);
		untouched = sluice_object_alloc(object, 14 * MIB);
		CHECK(untouched && !untouched[7 * MIB]);
		DONE(sluice_migrate_wait(object, FOREVER));
		/* What was never used has not travelled. */
		BETWEEN(object_status(object).pages_copied, 4, 6);
	} else {
		DONE(sluice_object_create(arena, &object, 15 * MIB));
		*sluice_object_root(object) = sluice_object_alloc(object, 16 * KIB);
		refill(object, 16 * KIB, 0);
		EQUAL(sluice_cast_start(group, &cast, *sluice_object_root(object), 1, NULL, 0),
		      -EFAULT);
		EQUAL(sluice_migrate_start(object, 0), -EINVAL);
		EQUAL(sluice_migrate_stop_writing(object, 0), -EINVAL);
		DONE(sluice_migrate_start(object, 1));
		EQUAL(sluice_migrate_start(object, 1), -EBUSY);
		EQUAL(sluice_migrate_stop_reading(object, 0), -EINVAL);
		hand_over(object);
		DONE(sluice_migrate_wait(object, FOREVER));
		EQUAL(sluice_migrate_start(object, 1), -EPERM);
		EQUAL(sluice_object_create(arena, &second, 15 * MIB), -ENOSPC);
	}
	DONE(sluice_group_barrier(group));
	sluice_object_close(object);
	DONE(sluice_group_barrier(group));
	DONE(sluice_object_create(arena, &object, 15 * MIB));
	EQUAL(object_status(object).address, params.address + id * params.share);
	sluice_arena_close(arena);
}

TEST(group_migrate_addresses_are_reused, SLUICE_ONLY)
{
	run_members(2, reuse_addresses);
}
