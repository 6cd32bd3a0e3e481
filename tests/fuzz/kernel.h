/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * As much of the kernel's interface as the module's files need, in user space.
 * It is included before each of them, and the headers that they name are empty.
 */
#ifndef FUZZ_KERNEL_H
#define FUZZ_KERNEL_H

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <linux/types.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
void note(const char *format, ...);

#define CHECK(ok)	((ok) ? (void)0 : die("%s:%d: not true: %s", __FILE__, __LINE__, #ok))

/* The language */

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s16 s16;
typedef __s32 s32;
typedef __s64 s64;

#define __rcu
#define __percpu
#define __read_mostly
#define __net_init
#define __net_exit
#define __acquires(lock)
#define __releases(lock)
#define __must_hold(lock)
#define __packed		__attribute__((packed))
#define __aligned(n)		__attribute__((aligned(n)))
#define fallthrough		__attribute__((fallthrough))
#undef static_assert
#define static_assert(ok, ...)	_Static_assert(ok, #ok)
#define likely(x)		(x)
#define unlikely(x)		(x)
#define noinline		__attribute__((__noinline__))
#define IS_ENABLED(option)	0
#define module_param(...)
#define module_param_named(...)
#define MODULE_PARM_DESC(...)

#define WARN_ON(bad)		({ CHECK(!(bad)); false; })
#define WARN_ON_ONCE		WARN_ON
#define pr_warn_ratelimited	note

#define U8_MAX			UINT8_MAX
#define U16_MAX			UINT16_MAX
#define U32_MAX			UINT32_MAX
#define S64_MAX			INT64_MAX
enum { SZ_2K = 1 << 11, SZ_4K = 1 << 12, SZ_16K = 1 << 14, SZ_32K = 1 << 15, SZ_64K = 1 << 16 };
enum { SZ_128K = 1 << 17, SZ_512K = 1 << 19, SZ_1M = 1 << 20, SZ_2M = 1 << 21, SZ_16M = 1 << 24 };
enum { SZ_256M = 1 << 28, SZ_1G = 1 << 30 };

#define BIT(n)			(1UL << (n))
#define __ffs(word)		__builtin_ctzl(word)
#define GENMASK(high, low)	(BIT((high) + 1) - BIT(low))
#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))
#define DIV_ROUND_UP(n, d)	(((n) + (d) - 1) / (d))
#define DIV_ROUND_UP_ULL	DIV_ROUND_UP
#define div_u64(n, d)		((u64)(n) / (d))
#define div64_u64		div_u64
#define roundup_pow_of_two(n)	BIT(64 - __builtin_clzl((n) - 1))
#define sizeof_field(type, m)	sizeof(((type *)0)->m)
#define offsetofend(type, m)	(offsetof(type, m) + sizeof_field(type, m))
#define struct_size(p, m, n)	(sizeof(*(p)) + (n) * sizeof(*(p)->m))
#define container_of(p, type, m) ((type *)((uintptr_t)(p) - offsetof(type, m)))
#define PICK(a, op, b, x, y) \
	({ __auto_type x = (a) + 0; __auto_type y = (b) + 0; x op y ? x : y; })
#define JOIN_(a, b)		a##b
#define JOIN(a, b)		JOIN_(a, b)
#define min(a, b)		PICK_AS(a, <, b, __COUNTER__)
#define max(a, b)		PICK_AS(a, >, b, __COUNTER__)
#define PICK_AS(a, op, b, n)	PICK(a, op, b, JOIN(x_, n), JOIN(y_, n))
#define min3(a, b, c)		min(min(a, b), c)
#define min_t(type, a, b)	min((type)(a), (type)(b))
#define max_t(type, a, b)	max((type)(a), (type)(b))
#define clamp_t(type, n, lo, hi) min_t(type, max_t(type, n, lo), hi)
#define swap(a, b)		({ __auto_type was_ = (a); (a) = (b); (b) = was_; })

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
#define cpu_to_le16(x)		((u16)(x))
#define cpu_to_le32(x)		((u32)(x))
#define cpu_to_le64(x)		((u64)(x))
#define le16_to_cpu		cpu_to_le16
#define le32_to_cpu		cpu_to_le32
#define le64_to_cpu		cpu_to_le64

#define ERR_PTR(err)		((void *)(long)(err))
#define PTR_ERR(p)		((long)(p))
#define IS_ERR(p)		((unsigned long)(p) > -4096UL)
#define PTR_ERR_OR_ZERO(p)	(IS_ERR(p) ? PTR_ERR(p) : 0)

#define strscpy(to, from, size)	snprintf(to, size, "%s", from)
#define jhash_2words(a, b, c)	(((a) * 0x9e3779b1U + (b)) * 0x85ebca6bU + (c))
void *memchr_inv(const void *start, int byte, size_t len);
u64 get_random_u64(void);
#define get_random_u32_below(n)	((u32)(get_random_u64() >> 32) % (n))

#define SIPHASH_ALIGNMENT	8
typedef struct { u64 key[2]; } siphash_key_t;
u64 siphash(const void *data, size_t len, const siphash_key_t *key);

/* Tasks change only at locks and sleeps, so plain operations are atomic. */

#define READ_ONCE(x)		(x)
#define data_race(x)		(x)
#define WRITE_ONCE(x, value)	((x) = (value))
#define smp_mb()		((void)0)
#define smp_load_acquire(p)	(*(p))
#define smp_store_release(p, v)	(*(p) = (v))
#define cmpxchg			__sync_val_compare_and_swap
#define xchg(p, value)		__atomic_exchange_n(p, value, __ATOMIC_RELAXED)

typedef struct { int n; } atomic_t, refcount_t;
typedef struct { s64 n; } atomic64_t, atomic_long_t;
#define atomic_read(a)		((a)->n + 0)
#define atomic_set(a, value)	((a)->n = (value))
#define atomic_xchg(a, value)	xchg(&(a)->n, value)
#define atomic_add(amount, a)	((a)->n += (amount))
#define atomic_try_cmpxchg(a, old, new) \
	__atomic_compare_exchange_n(&(a)->n, old, new, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)
#define atomic_inc(a)		(++(a)->n)
#define atomic_dec(a)		(--(a)->n)
#define atomic_dec_and_test(a)	(!atomic_dec(a))
#define atomic_inc_return	atomic_inc
#define atomic64_read		atomic_read
#define atomic64_add		atomic_add
#define atomic64_inc_return	atomic_inc
#define atomic_long_read	atomic_read
#define atomic_long_add		atomic_add
#define refcount_read		atomic_read
#define refcount_set		atomic_set
#define refcount_inc(r)		CHECK((r)->n++ > 0)
#define refcount_dec(r)		CHECK(--(r)->n > 0)
#define refcount_inc_not_zero(r) ((r)->n && ++(r)->n)
#define refcount_dec_not_one(r)	((r)->n > 1 && --(r)->n)
#define refcount_dec_and_test(r) (CHECK((r)->n > 0), !--(r)->n)

/* Lists. A hash table has one bucket. */

struct list_head { struct list_head *next, *prev; };

#define LIST_HEAD_INIT(head)	{ &(head), &(head) }
#define LIST_HEAD(head)		struct list_head head = LIST_HEAD_INIT(head)

static inline void INIT_LIST_HEAD(struct list_head *head)
{
	head->next = head->prev = head;
}

static inline void list_add(struct list_head *node, struct list_head *after)
{
	CHECK(after->next->prev == after && node != after && node != after->next);
	*node = (struct list_head) { after->next, after };
	node->next->prev = after->next = node;
}

static inline void list_del(struct list_head *node)
{
	CHECK(node->next->prev == node && node->prev->next == node);
	node->next->prev = node->prev;
	node->prev->next = node->next;
	node->next = node->prev = NULL;
}

static inline void list_splice_init(struct list_head *from, struct list_head *to)
{
	while (from->prev != from) {
		struct list_head *node = from->prev;

		list_del(node);
		list_add(node, to);
	}
}

#define list_add_tail(node, head)	list_add(node, (head)->prev)
#define list_del_init(node) \
	({ __auto_type n_ = (node); list_del(n_); INIT_LIST_HEAD(n_); })
#define list_move_tail(node, head)	(list_del(node), list_add_tail(node, head))
#define list_empty(head)		((head)->next == (head))
#define list_is_singular(head)		(!list_empty(head) && (head)->next == (head)->prev)
#define list_first_entry(head, type, m)	container_of((head)->next, type, m)
#define list_last_entry(head, type, m)	container_of((head)->prev, type, m)
#define list_next_entry(p, m)		list_first_entry(&(p)->m, typeof(*(p)), m)
#define list_first_entry_or_null(head, type, m) \
	(list_empty(head) ? NULL : list_first_entry(head, type, m))
#define LIST_WALK(p, head, m, way) \
	for (p = container_of((head)->way, typeof(*p), m); &p->m != (head); \
	     p = container_of(p->m.way, typeof(*p), m))
#define list_for_each_entry(p, head, m)		LIST_WALK(p, head, m, next)
#define list_for_each_entry_reverse(p, head, m)	LIST_WALK(p, head, m, prev)
#define list_for_each_entry_safe(p, n, head, m) \
	for (p = list_first_entry(head, typeof(*p), m); \
	     &p->m != (head) && (n = list_next_entry(p, m), true); p = n)

struct hlist_node { struct hlist_node *next, **from; };

static inline void hash_insert(struct hlist_node **first, struct hlist_node *node)
{
	*node = (struct hlist_node) { *first, first };
	if (*first)
		(*first)->from = &node->next;
	*first = node;
}

static inline void hash_del(struct hlist_node *node)
{
	if (!node->from)
		return;
	*node->from = node->next;
	if (node->next)
		node->next->from = node->from;
	*node = (struct hlist_node) {};
}

#define DECLARE_HASHTABLE(name, bits)	struct hlist_node *name[1]
#define HASH_SIZE			ARRAY_SIZE
#define DEFINE_HASHTABLE		DECLARE_HASHTABLE
#define hash_init(table)		(*(table) = NULL)
#define hash_add(table, node, key)	((void)(key), hash_insert(table, node))
#define HASH_ENTRY(node, p, m)		((node) ? container_of(node, typeof(*p), m) : NULL)
#define hash_for_each_possible(table, p, m, key) \
	for ((void)(key), p = HASH_ENTRY(*(table), p, m); p; p = HASH_ENTRY(p->m.next, p, m))
#define hash_for_each_possible_safe(table, p, n, m, key) \
	for ((void)(key), n = *(table); (p = HASH_ENTRY(n, p, m)) && (n = n->next, true);)
#define hash_for_each_safe(table, i, n, p, m)	hash_for_each_possible_safe(table, p, n, m, i = 0)
#define hlist_for_each_entry(p, head, m)	hash_for_each_possible(head, p, m, 0)
#define hash_for_each(table, i, p, m)	hash_for_each_possible(table, p, m, i = 0)

/* Time, and what runs later: tasks.c */

#define HZ			250
#define MAX_SCHEDULE_TIMEOUT	LONG_MAX
#define MAX_JIFFY_OFFSET	((LONG_MAX >> 1) - 1)
extern unsigned long jiffies;
#define USEC_PER_SEC		1000000L
typedef s64 ktime_t;
#define ktime_get()		((s64)(u32)jiffies)
#define ktime_get_real()	(ktime_get() + 1)
#define ktime_to_us(time)	((time) * (USEC_PER_SEC / HZ))
#define msecs_to_jiffies(ms)	DIV_ROUND_UP((unsigned long)(ms), 1000 / HZ)
#define usecs_to_jiffies(us)	DIV_ROUND_UP((unsigned long)(us), USEC_PER_SEC / HZ)
#define jiffies_to_msecs(j)	((unsigned int)(j) * (1000 / HZ))
#define time_before(a, b)	((long)((a) - (b)) < 0)
#define time_after(a, b)	time_before(b, a)
#define time_after_eq(a, b)	(!time_before(a, b))
#define time_before_eq(a, b)	(!time_before(b, a))
#define time_in_range_open(a, b, c) (time_after_eq(a, b) && time_before(a, c))

struct workqueue_struct;
struct work_struct {
	struct list_head node;
	void (*func)(struct work_struct *work);
	struct workqueue_struct *queue;
	unsigned long due, serial;
	bool cancelling;
};
typedef void (*work_func_t)(struct work_struct *work);
struct delayed_work { struct work_struct work; };
struct timer_list {
	struct work_struct work;
	void (*function)(struct timer_list *timer);
};

bool work_queue(struct workqueue_struct *queue, struct work_struct *work, unsigned long delay);
bool work_move(struct workqueue_struct *queue, struct work_struct *work, unsigned long delay);
bool cancel_work(struct work_struct *work);
bool cancel_work_sync(struct work_struct *work);
void flush_work(struct work_struct *work);
void destroy_workqueue(struct workqueue_struct *queue);
void timer_setup(struct timer_list *timer, void (*function)(struct timer_list *), int flags);

#define INIT_WORK(w, f)			(*(w) = (struct work_struct) { .func = f })
#define INIT_DELAYED_WORK(d, f)		INIT_WORK(&(d)->work, f)
#define to_delayed_work(w)		container_of(w, struct delayed_work, work)
#define alloc_workqueue(...)		kmalloc(1, GFP_KERNEL)
#define alloc_ordered_workqueue		alloc_workqueue
#define work_pending(w)			(!!(w)->node.next)
#define queue_work(q, w)		work_queue(q, w, 0)
#define queue_delayed_work(q, d, delay)	work_queue(q, &(d)->work, delay)
#define mod_delayed_work(q, d, delay)	work_move(q, &(d)->work, delay)
#define cancel_delayed_work(d)		cancel_work(&(d)->work)
#define cancel_delayed_work_sync(d)	cancel_work_sync(&(d)->work)
#define flush_delayed_work(d)		flush_work(&(d)->work)
#define sluice_bh_work			work_struct
#define napi_schedule(napi)		work_queue(NULL, &(napi)->work, 0)
#define napi_complete_done(napi, done)	((void)0)
#define timer_pending(t)		work_pending(&(t)->work)
#define timer_delete			cancel_delayed_work
#define timer_delete_sync		cancel_delayed_work_sync
#define mod_timer(t, when)		work_move(NULL, &(t)->work, (when) - jiffies)
#define timer_reduce(t, when) \
	({ if (!timer_pending(t) || time_before(when, (t)->work.due)) mod_timer(t, when); })

/* Locks and sleeps: tasks.c */

typedef struct { bool held, in_softirq, with_softirqs_on; } spinlock_t;
struct mutex { struct task *held; };
struct completion { unsigned int done; };
struct rcu_head { struct rcu_head *next; void *object; };
typedef struct { char unused; } wait_queue_head_t;

void spin_lock(spinlock_t *lock);
void spin_unlock(spinlock_t *lock);
void mutex_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);
void local_bh_disable(void);
void local_bh_enable(void);
void rcu_read_lock(void);
void rcu_read_unlock(void);
void synchronize_rcu(void);
void rcu_free(struct rcu_head *head, void *object);
void might_sleep(void);
long task_sleep(const void *event, long timeout);
void wake_up_all(const void *event);
long wait_for_completion_timeout(struct completion *completion, long timeout);

#define DEFINE_SPINLOCK(name)		spinlock_t name
#define spin_lock_init(l)		memset(l, 0, sizeof(*(l)))
#define mutex_init			spin_lock_init
#define init_completion			spin_lock_init
#define init_waitqueue_head		spin_lock_init
#define spin_lock_bh(l)			(local_bh_disable(), spin_lock(l))
#define spin_unlock_bh(l)		(spin_unlock(l), local_bh_enable())
#define lockdep_assert_held(l)		CHECK((l)->held)
#define rcu_read_lock_bh		local_bh_disable
#define rcu_read_unlock_bh		local_bh_enable
#define rcu_dereference(p)		(p)
#define rcu_dereference_bh(p)		(p)
#define rcu_dereference_protected(p, c)	(p)
#define rcu_access_pointer(p)		(p)
#define rcu_assign_pointer		WRITE_ONCE
#define RCU_INIT_POINTER		WRITE_ONCE
#define kfree_rcu(p, m)			rcu_free(&(p)->m, p)
#define cond_resched			might_sleep
#define cpu_relax()			((void)0)
#define complete(c)			((c)->done++, wake_up_all(c))
#define wake_up_var			wake_up_all
#define wq_has_sleeper(q)		true
#define wait_var_event_timeout(event, ok, timeout) ({ \
	long left_ = (timeout); \
	might_sleep(); \
	while (!(ok) && left_) \
		left_ = task_sleep(event, left_); \
	left_ ?: (long)(ok); \
})
#define wait_var_event(event, ok)	((void)wait_var_event_timeout(event, ok, LONG_MAX))
#define wait_event_timeout(q, ok, time)	wait_var_event_timeout(&(q), ok, time)
#define wait_event_interruptible_timeout wait_event_timeout

/* Memory: kernel.c */

typedef unsigned int gfp_t;
enum { GFP_NOWAIT, GFP_ATOMIC = 0, __GFP_DIRECT_RECLAIM, GFP_KERNEL = 1, GFP_KERNEL_ACCOUNT = 1 };
enum { __GFP_NOWARN, __GFP_COMP = 0, __GFP_HIGH = 0, __GFP_NOMEMALLOC = 0, __GFP_ACCOUNT = 0 };

#define PAGE_SHIFT		12
#define PAGE_SIZE		BIT(PAGE_SHIFT)
#define NUMA_NO_NODE		(-1)

struct page { refcount_t ref; size_t size; void *address; };
struct bio_vec { struct page *bv_page; unsigned int bv_len, bv_offset; };
struct kvec { void *iov_base; size_t iov_len; };
struct iov_iter { const struct bio_vec *pages; void *base; size_t offset, count; };
enum { ITER_SOURCE, ITER_DEST };

void *kmalloc(size_t size, gfp_t gfp);
void *kzalloc(size_t size, gfp_t gfp);
void kfree(const void *object);
struct page *page_create(size_t size);
struct page *alloc_pages(gfp_t gfp, unsigned int order);
void put_page(struct page *page);
size_t iter_copy(struct iov_iter *iter, void *data, size_t len, bool to_iter);

#define kcalloc(n, size, gfp)		kzalloc((n) * (size), gfp)
#define alloc_page(gfp)			alloc_pages(gfp, 0)
#define alloc_pages_node(node, ...)	alloc_pages(__VA_ARGS__)
#define get_order(size)			((size) > PAGE_SIZE ? 52 - __builtin_clzl((size) - 1) : 0)
#define get_page(page)			refcount_inc(&(page)->ref)
#define page_address(page)		((page)->address)
#define page_size(page)			((page)->size)
#define page_folio(page)		(page)
#define page_to_pfn(ptr)		((uintptr_t)(ptr) / sizeof(struct page))
#define offset_in_page(offset)		((offset) % PAGE_SIZE)
#define totalram_pages()		BIT(20)
#define iov_iter_kvec(i, way, v, n, len) (*(i) = (struct iov_iter) { NULL, (v)->iov_base, 0, len })
#define iov_iter_bvec(i, way, v, n, len) (*(i) = (struct iov_iter) { v, NULL, 0, len })
#define iov_iter_advance(i, len)	((i)->offset += (len), (i)->count -= (len))
#define iov_iter_count(i)		((i)->count)
#define copy_to_iter(data, len, i)	iter_copy(i, (void *)(data), len, true)
#define copy_from_iter(data, len, i)	iter_copy(i, data, len, false)

enum dma_data_direction { DMA_NONE };

struct xarray { spinlock_t lock; struct xa_entry *first; };
enum { XA_FLAGS_ALLOC, XA_FLAGS_LOCK_BH, XA_PRESENT, xa_limit_31b = INT_MAX, xa_limit_32b = -1 };

void *xa_load(struct xarray *xa, unsigned long index);
void *xa_find(struct xarray *xa, unsigned long *index, unsigned long last, int filter);
int xa_insert(struct xarray *xa, unsigned long index, void *value, gfp_t gfp);
int xa_alloc_cyclic_bh(struct xarray *xa, u32 *id, void *value, u32 last, u32 *next, gfp_t gfp);
void *xa_store(struct xarray *xa, unsigned long index, void *value, gfp_t gfp);
void xa_release(struct xarray *xa, unsigned long index);
void xa_destroy(struct xarray *xa);
void *xa_erase(struct xarray *xa, unsigned long index);

#define xa_init_flags(xa, flags)	(*(xa) = (struct xarray) {})
#define xa_err(entry)			PTR_ERR(entry)
#define xa_erase_bh			xa_erase
#define xa_lock(xa)			spin_lock(&(xa)->lock)
#define xa_unlock(xa)			spin_unlock(&(xa)->lock)
#define xa_lock_bh(xa)			spin_lock_bh(&(xa)->lock)
#define xa_unlock_bh(xa)		spin_unlock_bh(&(xa)->lock)

/* One CPU's counters, one user, and no cgroups */

struct percpu_counter { s64 n; };
typedef unsigned int kuid_t;

#define num_online_cpus()		1U
#define for_each_possible_cpu(cpu)	for (cpu = 0; cpu < 1; cpu++)
#define alloc_percpu(type)		kzalloc(sizeof(type), GFP_KERNEL)
#define free_percpu			kfree
#define per_cpu_ptr(p, cpu)		(p)
#define this_cpu_add(x, amount)		((x) += (amount))
#define percpu_counter_init(c, v, gfp)	((c)->n = (v), 0)
#define percpu_counter_destroy(c)	((void)0)
#define percpu_counter_add_batch(c, v, batch) ((c)->n += (v))
#define percpu_counter_sum_positive	atomic_read
#define percpu_counter_sum		atomic_read
#define percpu_counter_read_positive	atomic_read
#define current_uid()			0
#define __kuid_val(uid)			(uid)
#define uid_eq(a, b)			((a) == (b))
#define get_mem_cgroup_from_mm(mm)	NULL
#define mem_cgroup_put(memcg)		((void)0)
#define set_active_memcg(memcg)		({ (struct mem_cgroup *)(memcg); })

/* Namespaces, each with two interfaces that have an IPv4 address */

struct in_ifaddr { __be32 ifa_local; u8 ifa_prefixlen; struct in_device *ifa_dev; };
struct in_device { struct net_device *dev; struct in_ifaddr address; };
struct inet6_ifaddr { struct in6_addr addr; struct in_device *idev; };
struct net_device { struct net *net; int ifindex, flags; struct in_device ip; };
struct net { int refs; void *generic; struct net_device devices[2]; };
struct pernet_operations {
	int (*init)(struct net *net);
	void (*exit)(struct net *net);
	unsigned int *id;
	size_t size;
};
struct notifier_block { int (*notifier_call)(struct notifier_block *, unsigned long, void *); };
enum { NOTIFY_DONE, NETDEV_UP, NETDEV_DOWN, NETDEV_CHANGE, IFF_LOOPBACK = 8, LOOPBACK_IFINDEX = 1 };

#define MAX_HOSTS			1001
extern struct net nets[MAX_HOSTS];
int register_pernet_subsys(struct pernet_operations *ops);
void unregister_pernet_subsys(struct pernet_operations *ops);

#define init_net			nets[0]
#define net_generic(net, id)		((net)->generic)
#define net_eq(a, b)			((a) == (b))
#define get_net(net)			({ (net)->refs++; (net); })
#define maybe_get_net			get_net
#define sluice_net_refs(net)		UINT_MAX
#define put_net(net)			CHECK((net)->refs-- > 0)
#define dev_net(dev)			((dev)->net)
#define netif_running(dev)		true
#define netif_carrier_ok(dev)		true
#define for_each_netdev_rcu(net, dev)	for (dev = (net)->devices; dev < (net)->devices + 2; dev++)
#define __in_dev_get_rcu(dev)		(&(dev)->ip)
#define in_dev_for_each_ifa_rcu(a, ip)	for (a = &(ip)->address; a; a = NULL)
#define netdev_notifier_info_to_dev(p)	(p)
#define register_netdevice_notifier(b)	({ (void)(b); 0; })
#define unregister_netdevice_notifier	register_netdevice_notifier
#define register_inetaddr_notifier	register_netdevice_notifier
#define unregister_inetaddr_notifier	register_netdevice_notifier
#define register_inet6addr_notifier	register_netdevice_notifier
#define unregister_inet6addr_notifier	register_netdevice_notifier

#define ipv6_addr_cmp(a, b)		memcmp(a, b, sizeof(struct in6_addr))
#define ipv6_addr_equal(a, b)		(!ipv6_addr_cmp(a, b))
#define ipv6_addr_any			IN6_IS_ADDR_UNSPECIFIED
#define ipv6_addr_loopback		IN6_IS_ADDR_LOOPBACK
#define ipv6_addr_v4mapped		IN6_IS_ADDR_V4MAPPED
#define ipv6_addr_v4mapped_loopback(a)	(ipv6_addr_v4mapped(a) && (a)->s6_addr[12] == 127)
#define ipv6_prefix_equal(a, b, bits)	(!memcmp(a, b, (bits) / 8))
#define ipv6_addr_hash(a)		((a)->s6_addr32[3])
#define ipv6_addr_set_v4mapped(v4, a) \
	(*(a) = (struct in6_addr) { .s6_addr32 = { 0, 0, htonl(0xffff), v4 } })

/* Sysctls are not registered, which is all that these files want of compat.h. */

#define SLUICE_COMPAT_H
struct ctl_table {
	const char *procname;
	void *data, *proc_handler, *extra1, *extra2;
	int maxlen, mode;
};

#define SLUICE_SYSCTL_TABLE			struct ctl_table
#define INET_ECN_MASK				3
#define DECLARE_BITMAP(name, bits)		unsigned long name[(bits) / 64]
#define bitmap_copy(to, from, bits)		memcpy(to, from, (bits) / 8)
#define find_next_bit(bits, end, first)		(end)
#define proc_do_large_bitmap(...)		0
#define proc_douintvec_minmax			NULL
#define sluice_register_sysctl(...)		NULL
#define unregister_net_sysctl_table(header)	((void)0)

/* Tracepoints: trace.c */

#define TP_PROTO(...)				(__VA_ARGS__)
#define TRACE_EVENT(name, proto, ...)		void trace_##name proto
#define DEFINE_EVENT(class, name, proto, args)	void trace_##name proto
#define DECLARE_EVENT_CLASS(...)

/* Sockets are users.c's, and the fabric only has to compile. */

struct sock;
#define sock_hold(sk)			((void)0)
#define sock_put(sk)			((void)0)

struct ib_cqe {};
struct ib_sge {};
struct ib_recv_wr {};
struct ib_event_handler {};
struct ib_device;
struct ib_pd;
struct ib_wc {};
struct napi_struct { struct work_struct work; int (*poll)(struct napi_struct *napi, int budget); };
struct ib_qp_init_attr;
struct rdma_conn_param;

#endif /* FUZZ_KERNEL_H */
