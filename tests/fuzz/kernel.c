// SPDX-License-Identifier: GPL-2.0-only
/* Memory that the input can make fail, and the rest of kernel.h that needs no task. */
#include <stdarg.h>

#include "fuzz.h"

struct xa_entry {
	struct xa_entry *next;
	unsigned long index;
	void *value;
};

bool tracing;
const char *note_prefix = "";
struct net nets[MAX_HOSTS];

static unsigned int calls_to_skip, calls_to_fail;
static int atomic_left;
static long nr_objects;
static u64 random_state;
static unsigned long started;
/* Only the first has state of its own. */
static struct pernet_operations *pernet[3];
static int nr_pernet, nr_nets;

/* Few inputs free more than this, and a small quarantine is faster. */
const char *__asan_default_options(void)
{
	return "quarantine_size_mb=32:malloc_context_size=12";
}

void die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	fprintf(stderr, "FAILED at %u ms: ", jiffies_to_msecs(jiffies - started));
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	abort();
}

void note(const char *format, ...)
{
	char plain[256], *address;
	va_list args;

	if (!tracing)
		return;
	/* The C library cannot print addresses, and the fabric's notes name the ports. */
	strscpy(plain, format, sizeof(plain));
	while ((address = strstr(plain, "%pI6c")))
		memcpy(address, "%.0s_", 5);
	va_start(args, format);
	fprintf(stderr, "%6u %s", jiffies_to_msecs(jiffies - started), xchg(&note_prefix, ""));
	vfprintf(stderr, plain, args);
	if (!strchr(format, '\n'))
		fputc('\n', stderr);
	va_end(args);
}

void fail_calls(unsigned int skip, unsigned int count)
{
	calls_to_skip = skip;
	calls_to_fail = count;
}

void ration_atomic(int count)
{
	atomic_left = count;
}

bool calls_will_fail(void)
{
	return calls_to_fail || atomic_left >= 0;
}

void stop_failing(void)
{
	fail_calls(0, 0);
	ration_atomic(-1);
}

bool call_fails(void)
{
	if (!calls_to_fail)
		return false;
	if (calls_to_skip) {
		calls_to_skip--;
		return false;
	}
	calls_to_fail--;
	note("a call fails");
	return true;
}

u64 get_random_u64(void)
{
	random_state = random_state * 6364136223846793005 + 1442695040888963407;
	return random_state ^ random_state >> 29;
}

void *memchr_inv(const void *start, int byte, size_t len)
{
	for (const u8 *at = start; len--; at++) {
		if (*at != byte)
			return (void *)at;
	}
	return NULL;
}

static bool allocation_fails(gfp_t gfp)
{
	if (gfp & __GFP_DIRECT_RECLAIM)
		might_sleep();
	else if (atomic_left > 0)
		atomic_left--;
	else if (!atomic_left)
		return true;
	return call_fails();
}

void *kmalloc(size_t size, gfp_t gfp)
{
	if (allocation_fails(gfp))
		return NULL;
	nr_objects++;
	return malloc(size);
}

void *kzalloc(size_t size, gfp_t gfp)
{
	void *object = kmalloc(size, gfp);

	return object ? memset(object, 0, size) : NULL;
}

void kfree(const void *object)
{
	nr_objects -= !!object;
	free((void *)object);
}

struct page *page_create(size_t size)
{
	struct page *page = malloc(sizeof(*page) + size);

	CHECK(page);
	*page = (struct page) { { 1 }, size, page + 1 };
	nr_objects++;
	return page;
}

struct page *alloc_pages(gfp_t gfp, unsigned int order)
{
	return allocation_fails(gfp) ? NULL : page_create(PAGE_SIZE << order);
}

void put_page(struct page *page)
{
	if (refcount_dec_and_test(&page->ref))
		kfree(page);
}

size_t iter_copy(struct iov_iter *iter, void *data, size_t len, bool to_iter)
{
	size_t part;

	len = min(len, iter->count);
	for (size_t done = 0; done < len; done += part) {
		size_t offset = iter->offset;
		u8 *base = iter->base;

		part = len - done;
		if (iter->pages) {
			base = page_address(iter->pages[offset >> PAGE_SHIFT].bv_page);
			offset = offset_in_page(offset);
			part = min(part, PAGE_SIZE - offset);
		}
		if (to_iter)
			memcpy(base + offset, (u8 *)data + done, part);
		else
			memcpy((u8 *)data + done, base + offset, part);
		iov_iter_advance(iter, part);
	}
	return len;
}

/* An xarray is a sorted list. This finds the place of @index in it. */
static struct xa_entry **xa_seek(struct xarray *xa, unsigned long index)
{
	struct xa_entry **place = &xa->first;

	while (*place && (*place)->index < index)
		place = &(*place)->next;
	return place;
}

void *xa_find(struct xarray *xa, unsigned long *index, unsigned long last, int filter)
{
	const struct xa_entry *entry = *xa_seek(xa, *index);

	/* An entry with no value only reserves its index. */
	while (entry && !entry->value)
		entry = entry->next;
	if (!entry || entry->index > last)
		return NULL;
	*index = entry->index;
	return entry->value;
}

void *xa_load(struct xarray *xa, unsigned long index)
{
	return xa_find(xa, &index, index, XA_PRESENT);
}

int xa_insert(struct xarray *xa, unsigned long index, void *value, gfp_t gfp)
{
	struct xa_entry **place = xa_seek(xa, index), *entry;

	if (xa_load(xa, index))
		return -EBUSY;
	entry = kmalloc(sizeof(*entry), gfp);
	if (!entry)
		return -ENOMEM;
	*entry = (struct xa_entry) { *place, index, value };
	*place = entry;
	return 0;
}

int xa_alloc_cyclic_bh(struct xarray *xa, u32 *id, void *value, u32 last, u32 *next, gfp_t gfp)
{
	*id = (*next)++;
	return xa_insert(xa, *id, value, gfp);
}

/* Returns only errors. Storing NULL reserves the index, as in an allocating XArray. */
void *xa_store(struct xarray *xa, unsigned long index, void *value, gfp_t gfp)
{
	struct xa_entry *entry = *xa_seek(xa, index);

	if (!entry || entry->index != index)
		return ERR_PTR(xa_insert(xa, index, value, gfp));
	entry->value = value;
	return NULL;
}

/* Only reservations may be left. */
void xa_destroy(struct xarray *xa)
{
	while (xa->first)
		CHECK(!xa_erase(xa, xa->first->index));
}

void xa_release(struct xarray *xa, unsigned long index)
{
	if (!xa_load(xa, index))
		xa_erase(xa, index);
}

void *xa_erase(struct xarray *xa, unsigned long index)
{
	struct xa_entry **place = xa_seek(xa, index), *entry = *place;
	void *value = xa_load(xa, index);

	if (entry && entry->index == index) {
		*place = entry->next;
		kfree(entry);
	}
	return value;
}

static void pernet_init(const struct pernet_operations *ops, struct net *net)
{
	if (ops->size)
		net->generic = calloc(1, ops->size);
	CHECK(!ops->init(net));
}

static void pernet_exit(const struct pernet_operations *ops, struct net *net)
{
	if (ops->exit)
		ops->exit(net);
	if (!ops->size)
		return;
	synchronize_rcu();
	free(xchg(&net->generic, NULL));
}

void net_start(struct net *net)
{
	for (int i = 0; i < nr_pernet; i++)
		pernet_init(pernet[i], net);
}

void net_stop(struct net *net)
{
	for (int i = nr_pernet - 1; i >= 0; i--)
		pernet_exit(pernet[i], net);
}

int register_pernet_subsys(struct pernet_operations *ops)
{
	CHECK(nr_pernet < ARRAY_SIZE(pernet));
	pernet[nr_pernet++] = ops;
	for (int i = 0; i < nr_nets; i++)
		pernet_init(ops, &nets[i]);
	return 0;
}

void unregister_pernet_subsys(struct pernet_operations *ops)
{
	CHECK(pernet[--nr_pernet] == ops);
	for (int i = 0; i < nr_nets; i++)
		pernet_exit(ops, &nets[i]);
}

void kernel_start(u8 seed, int nr_hosts)
{
	tracing = getenv("TRACE");
	random_state = seed;
	nr_nets = nr_hosts;
	stop_failing();
	tasks_start(seed % 4 == 1 ? 12 * HZ : 3 * HZ);
	started = jiffies;

	for (int i = 0; i < 2 * max(nr_hosts, 2); i++) {
		struct net_device *dev = &nets[i / 2].devices[i % 2];

		*dev = (struct net_device) { .net = &nets[i / 2], .ifindex = 2 + i % 2 };
		dev->ip.dev = dev;
		dev->ip.address.ifa_prefixlen = 16;
		dev->ip.address.ifa_local = port_address(i / 2, i % 2).s6_addr32[3];
	}
}

void kernel_check_clean(void)
{
	tasks_check_clean();
	for (int i = 0; i < max(nr_nets, 2); i++)
		CHECK(!nets[i].refs);
	if (nr_objects)
		die("%ld objects have leaked", nr_objects);
}

/* Not the real one, but every bit of the text and the key counts. */
u64 siphash(const void *data, size_t len, const siphash_key_t *key)
{
	u64 hash = key->key[0];

	for (size_t i = 0; i < len; i++)
		hash = (hash ^ ((const u8 *)data)[i]) * 0x100000001b3;
	return hash ^ key->key[1];
}
