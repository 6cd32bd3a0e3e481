/* SPDX-License-Identifier: MIT */
/*
 * The libfabric provider: its fabric, domain, queues and memory. endpoint.h has the rest.
 *
 * A domain has one ring and one lock, which covers all the domain's objects. Whoever holds the lock
 * may take the ring's completions, and that is all the progress there is. An event queue has a lock
 * of its own, which is taken first.
 *
 * Errors are negative errnos, as in libsluice. sfi_errno() gives libfabric's name for one.
 */
#ifndef SFI_PROVIDER_H
#define SFI_PROVIDER_H

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <sluice.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#include "protocol.h"

/* libfabric 1 has this in its headers, and libfabric 2 does not. */
#ifndef container_of
#define container_of(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
#endif

/* Headers before 1.20 lack these, and the provider also serves later libraries. */
#ifndef FI_MR_DMABUF
#define FI_MR_DMABUF	(1ULL << 40)

struct fi_mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};
#endif

#define SFI_IOV_MAX		4
#define SFI_INJECT_MAX		1024
#define SFI_QUEUE_SIZE		16384
/* The send pool carries the RMA of memory that is not pinned. */
#define SFI_BOUNCE_BUFFERS	16
#define SFI_BOUNCE_SIZE		8192
#define SFI_NO_DEADLINE		INT64_MAX

/* FI_MR_BASIC, whose name libfabric 2 warns of. */
#define SFI_MR_BASIC		1
#define SFI_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/* The flags that an endpoint can give all its operations. */
#define SFI_TX_DEFAULTS		(FI_COMPLETION | FI_INJECT | SFI_LEVELS)
#define SFI_RX_DEFAULTS		(FI_COMPLETION | FI_MULTI_RECV)

#define SFI_WARN(subsystem, ...)	FI_WARN(&sfi_provider, subsystem, __VA_ARGS__)

/* Unused bytes are zero, so memcmp() compares addresses. */
union sfi_address {
	struct sockaddr_in6 in6;
	struct sockaddr_in in;
	struct sockaddr any;
};

/* A local address, and the names of what serves it. */
struct sfi_source {
	union sfi_address address;
	unsigned int ifindex;
	char device[SLUICE_NAME_SIZE];
	char interface[SLUICE_NAME_SIZE];
};

struct sfi_fabric {
	struct fid_fabric fid;
	atomic_uint users;
	pthread_mutex_t lock;
	/* Connection requests that the program has been told of, and no endpoint has taken. */
	LIST_HEAD(, sfi_request) requests;
};

/* Takes the completions of a ring operation, whose cookie is the job's address. */
struct sfi_job {
	void (*done)(struct sfi_job *job, const struct sluice_cqe *cqe);
};

/* A buffer of the send pool, while it holds a part of a read or write. */
struct sfi_bounce {
	struct sfi_job job;
	struct sfi_op *op;
	size_t offset;
	size_t len;
};

/* The descriptor of a completion queue or a counter, which is made when the program asks for it. */
struct sfi_wait {
	enum fi_wait_obj type;
	int epoll_fd;			/* has the ring and event_fd */
	int event_fd;
	bool ready;
	bool shown;			/* event_fd is readable */
	bool stale;			/* in the domain's list, to bring shown up to date */
	SLIST_ENTRY(sfi_wait) link;
};

struct sfi_domain {
	struct fid_domain fid;
	struct sfi_fabric *fabric;
	struct sfi_eq *eq;		/* for the endpoints that have none */
	struct sluice_ring *ring;
	size_t address_len;
	bool grants;			/* peers may use the domain's memory regions */
	bool virtual_addresses;
	bool hmem;			/* has FI_HMEM, so every descriptor is valid or NULL */

	pthread_mutex_t lock;
	atomic_uint contenders;		/* threads that wait for the lock */
	unsigned int users;
	int error;			/* something was lost, so every later call fails */
	uint64_t last_id;
	unsigned int idle_polls;
	LIST_HEAD(, sfi_pin) pins;	/* of single operations' buffers */
	LIST_HEAD(, sfi_region) unpinned; /* that peers may read */
	LIST_HEAD(, sfi_region) dmabufs; /* that have an address in the program */
	LIST_HEAD(, sfi_ep) attached;	/* the endpoints whose socket the ring has */
	struct sfi_job told;		/* failures of empty messages, which outlast endpoints */
	LIST_HEAD(, sfi_ep) closed;	/* endpoints whose jobs outlasted fi_close() */
	TAILQ_HEAD(, sfi_peer) starved;	/* peers that wait for a bounce buffer */
	struct sfi_bounce bounces[SFI_BOUNCE_BUFFERS];

	/* Entries that are not yet in the submission queue. */
	struct sluice_sqe *sqes;
	size_t nr_sqes;
	size_t max_sqes;
	bool unsubmitted;		/* the kernel has not taken all entries */
	bool refused;			/* and has refused the first of them */

	/* One thread sleeps on the ring and wake_fd, and any others on wake. */
	bool changed;			/* sleepers may have something to see */
	bool polling;
	bool woken;			/* wake_fd is readable */
	int wake_fd;
	unsigned int followers;
	pthread_cond_t wake;
	SLIST_HEAD(, sfi_wait) stale;

	bool threaded;			/* for FI_PROGRESS_AUTO, until the domain closes */
	pthread_t thread;
};

struct sfi_completion {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	size_t overflow;
	int error;
};

struct sfi_cq {
	struct fid_cq fid;
	struct sfi_domain *domain;
	unsigned int users;
	size_t entry_size;
	struct sfi_completion *queue;	/* circular, and doubled when it is full */
	size_t size;
	size_t first;
	size_t count;
	bool signalled;			/* and no wait has ended for that */
	unsigned int signals;
	struct sfi_wait wait;
};

struct sfi_counter {
	struct fid_cntr fid;
	struct sfi_domain *domain;
	unsigned int users;
	uint64_t value;
	uint64_t errors;
	uint64_t changes;
	struct sfi_wait wait;
};

/* A socket that an event queue watches. The callback runs under the queue's lock. */
struct sfi_watch {
	void (*ready)(struct sfi_watch *watch);
};

struct sfi_eq {
	struct fid_eq fid;
	struct sfi_fabric *fabric;
	atomic_uint users;
	enum fi_wait_obj wait_type;
	int epoll_fd;			/* has the watched sockets and event_fd */
	int event_fd;			/* readable while there are events */
	pthread_mutex_t lock;
	int error;			/* an event was lost */
	TAILQ_HEAD(, sfi_event) events;
	struct sfi_event *last_error;	/* holds err_data until the next error is read */
};

struct sfi_av {
	struct fid_av fid;
	struct sfi_domain *domain;
	struct sfi_eq *eq;
	unsigned int users;
	bool reports;			/* FI_EVENT */
	struct sfi_av_entry **entries;	/* by fi_addr_t; NULL where one was removed */
	size_t size;
	size_t lowest_free;		/* no entry before this is free */
	void *tree;			/* the entries by address */
};

/* A region of the domain's ring. */
struct sfi_pin {
	LIST_ENTRY(sfi_pin) link;
	bool listed;
	unsigned int users;
	const char *start;
	size_t len;
	bool writable;
	bool dmabuf;			/* start only names the bytes, and may be unmapped */
	uint32_t region;
};

/* provider.c */
extern struct fi_provider sfi_provider;
int sfi_errno(int err);
const char *sfi_strerror(int prov_errno, char *buf, size_t len);
int sfi_unexpected_limit(size_t *limit);
bool sfi_offers_dmabufs(void);
int sfi_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int sfi_no_control(struct fid *fid, int command, void *arg);
int sfi_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

/* Initializes a struct fi_ops. */
#define SFI_FID_OPS(close_, bind_, control_) {				\
	.size = sizeof(struct fi_ops), .close = close_, .bind = bind_,	\
	.control = control_, .ops_open = sfi_no_ops_open,		\
}

/* info.c */
int sfi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **result);

/* attributes.c */
const char *sfi_attributes_fill(struct fi_info *info, enum fi_ep_type type, uint32_t version,
				const struct fi_info *hints);

/* address.c */
socklen_t sfi_address_len(const union sfi_address *address);
int sfi_address_set(union sfi_address *address, const void *from, size_t len);
int sfi_address_get(const union sfi_address *address, void *to, size_t *len);
int sfi_address_dup(const union sfi_address *address, void **to, size_t *len);
int sfi_address_resolve(union sfi_address *address, const char *node, const char *service,
			int family, int flags);
int sfi_address_of_socket(union sfi_address *address, int fd, bool remote);
int sfi_address_give(int fd, bool remote, void *to, size_t *len);
int sfi_socket_open(const union sfi_address *address, bool listens);
int sfi_socket_replace(int *fd, const union sfi_address *address, bool listens);

static inline bool sfi_address_equal(const union sfi_address *a, const union sfi_address *b)
{
	return !memcmp(a, b, sizeof(*a));
}

/* domain.c */
int sfi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
		    void *context);
void sfi_domain_hold(struct sfi_domain *domain);
int sfi_domain_release(struct sfi_domain *domain, const unsigned int *users);

/* progress.c; all but the first two need the domain's lock */
int64_t sfi_deadline(int timeout_ms);
void sfi_lock(struct sfi_domain *domain);
void sfi_unlock(struct sfi_domain *domain);
void sfi_unlock_idle(struct sfi_domain *domain, bool idle);
void sfi_domain_fail(struct sfi_domain *domain, int err);
void sfi_queue(struct sfi_domain *domain, const struct sluice_sqe *sqe, struct sfi_job *job);
void sfi_submit(struct sfi_domain *domain);
void sfi_progress(struct sfi_domain *domain);
int sfi_sleep(struct sfi_domain *domain, int64_t deadline);
int sfi_ms_until(int64_t deadline);

/* table.c */
void *sfi_table_reach(void *table, size_t *count, size_t size, size_t index);

/* wait.c */
int sfi_wait_check(enum fi_wait_obj type);
void sfi_wait_init(struct sfi_wait *wait, enum fi_wait_obj type);
void sfi_wait_destroy(struct sfi_wait *wait);
int sfi_wait_control(struct sfi_domain *domain, struct sfi_wait *wait, int command, void *arg);
void sfi_wait_set(struct sfi_domain *domain, struct sfi_wait *wait, bool ready);
void sfi_waits_show(struct sfi_domain *domain);
int sfi_trywait(struct fid_fabric *fabric, struct fid **fids, int count);

/* cq.c */
int sfi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
		void *context);
void sfi_cq_add(struct sfi_cq *cq, const struct sfi_completion *completion);

/* counter.c */
int sfi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		     struct fid_cntr **result, void *context);
void sfi_counter_count(struct sfi_counter *counter, int error);

/* poll.c */
int sfi_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result);

/* eq.c; the functions from sfi_eq_watch() on need the queue's lock */
int sfi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
		void *context);
int sfi_eq_bind(struct sfi_eq **slot, struct fid *fid);
void sfi_eq_unbind(struct sfi_eq *eq, const struct fid *fid, int fd);
int sfi_eq_trywait(struct sfi_eq *eq);
int sfi_eq_watch(struct sfi_eq *eq, int fd, uint32_t events, struct sfi_watch *watch);
void sfi_eq_unwatch(struct sfi_eq *eq, int fd);
void sfi_eq_add(struct sfi_eq *eq, uint32_t type, const void *entry, size_t entry_len,
		const void *data, size_t len);
void sfi_eq_add_error(struct sfi_eq *eq, struct fi_eq_err_entry entry, int err, const void *data,
		      size_t len);

/* av.c; the last two need the domain's lock */
int sfi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
		void *context);
const union sfi_address *sfi_av_address(const struct sfi_av *av, fi_addr_t fi_addr);
fi_addr_t sfi_av_find(const struct sfi_av *av, const union sfi_address *address);

/* memory.c; the functions that take a domain need its lock */
extern struct fi_ops_mr sfi_mr_ops;
void *sfi_region_find(struct sfi_domain *domain, uint64_t key, uint64_t address, size_t len);
bool sfi_dmabufs_overlap(const struct sfi_domain *domain, const struct iovec *iov);
bool sfi_pin_covers(const struct sfi_pin *pin, const struct iovec *iov, bool write);
struct sfi_pin *sfi_pin_get(struct sfi_domain *domain, const struct iovec *iov, void *desc,
			    bool write);
void sfi_pin_put(struct sfi_domain *domain, struct sfi_pin *pin);
void sfi_pins_unlist(struct sfi_domain *domain);
struct sluice_span sfi_pin_span(const struct sfi_pin *pin, const void *start, size_t len);

#endif /* SFI_PROVIDER_H */
