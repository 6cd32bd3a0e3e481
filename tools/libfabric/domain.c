// SPDX-License-Identifier: MIT
/* Opening and closing a domain, with its ring and its thread for automatic progress. */
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#include "endpoint.h"

/* With the send pool, the ring stays below 1 MiB, whatever the number of peers. */
#define SQ_ENTRIES	256
#define CQ_ENTRIES	1024
#define RECV_BUFFERS	40

void sfi_domain_hold(struct sfi_domain *domain)
{
	sfi_lock(domain);
	domain->users++;
	sfi_unlock(domain);
}

/* Lets go of the domain for an object that closes, unless the object has @users itself. */
int sfi_domain_release(struct sfi_domain *domain, const unsigned int *users)
{
	int err = 0;

	sfi_lock(domain);
	if (users && *users)
		err = -FI_EBUSY;
	else
		domain->users--;
	sfi_unlock(domain);
	return err;
}

static void *progress_thread(void *arg)
{
	struct sfi_domain *domain = arg;

	sfi_lock(domain);
	while (domain->threaded && !domain->error) {
		sfi_progress(domain);
		sfi_sleep(domain, SFI_NO_DEADLINE);
	}
	sfi_unlock(domain);
	return NULL;
}

/* The thread blocks all signals, which are the program's. */
static int domain_start_thread(struct sfi_domain *domain)
{
	sigset_t all, old;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	domain->threaded = true;
	err = pthread_create(&domain->thread, NULL, progress_thread, domain);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return err ? -FI_ENOMEM : 0;
}

static void domain_free(struct sfi_domain *domain)
{
	struct sfi_ep *ep;

	while ((ep = LIST_FIRST(&domain->closed))) {
		LIST_REMOVE(ep, link);
		sfi_ep_free(ep);
	}
	sluice_ring_close(domain->ring);
	if (domain->wake_fd >= 0)
		close(domain->wake_fd);
	pthread_cond_destroy(&domain->wake);
	pthread_mutex_destroy(&domain->lock);
	free(domain->sqes);
	free(domain);
}

static int domain_close(struct fid *fid)
{
	struct sfi_domain *domain = container_of(fid, struct sfi_domain, fid.fid);
	bool busy, threaded;

	sfi_lock(domain);
	busy = domain->users;
	threaded = domain->threaded;
	domain->threaded &= busy;
	domain->changed = true;
	sfi_unlock(domain);
	if (busy)
		return -FI_EBUSY;
	if (threaded)
		pthread_join(domain->thread, NULL);
	if (domain->eq)
		domain->eq->users--;
	domain->fabric->users--;
	domain_free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct sfi_domain *domain = container_of(fid, struct sfi_domain, fid.fid);

	return flags ? -FI_EBADFLAGS : sfi_eq_bind(&domain->eq, eq);
}

static int no_scalable_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
			  void *context)
{
	return -FI_ENOSYS;
}

static int no_stx(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		  void *context)
{
	return -FI_ENOSYS;
}

static int no_collective(struct fid_domain *domain, enum fi_collective_op op,
			 struct fi_collective_attr *attr, uint64_t flags)
{
	return -FI_ENOSYS;
}

static struct fi_ops domain_fid_ops = SFI_FID_OPS(domain_close, domain_bind, sfi_no_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(domain_ops),
	.av_open = sfi_av_open,
	.cq_open = sfi_cq_open,
	.endpoint = sfi_ep_open,
	.scalable_ep = no_scalable_ep,
	.cntr_open = sfi_counter_open,
	.poll_open = sfi_poll_open,
	.stx_ctx = no_stx,
	.srx_ctx = sfi_srx_open,
	.query_atomic = sfi_atomic_query,
	.query_collective = no_collective,
};

static int domain_start(struct sfi_domain *domain, const struct fi_domain_attr *attr)
{
	struct sluice_ring_params params = {
		.sq_entries = SQ_ENTRIES,
		.cq_entries = CQ_ENTRIES,
		.recv_buffers = RECV_BUFFERS,
		.recv_buffer_size = SFI_BUFFER_SIZE,
		.send_buffers = SFI_BOUNCE_BUFFERS,
		.send_buffer_size = SFI_BOUNCE_SIZE,
	};
	int err;

	domain->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	/* Late answers to the endpoint that last had an address must not name a new transfer. */
	if (domain->wake_fd < 0 || getentropy(&domain->last_id, sizeof(domain->last_id)))
		return -errno;
	domain->last_id &= SFI_ID_MASK >> 1;
	err = sluice_ring_open(&domain->ring, &params, sizeof(params));
	if (err) {
		SFI_WARN(FI_LOG_DOMAIN, "cannot open a ring: %s\n", fi_strerror(-err));
		return sfi_errno(err);
	}
	return attr->data_progress == FI_PROGRESS_AUTO ? domain_start_thread(domain) : 0;
}

int sfi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
		    void *context)
{
	struct sfi_domain *domain;
	int err;

	if (!info || !info->domain_attr)
		return -FI_EINVAL;
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->fid.fid = (struct fid) { FI_CLASS_DOMAIN, context, &domain_fid_ops };
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &sfi_mr_ops;
	domain->fabric = container_of(fabric, struct sfi_fabric, fid);
	domain->address_len = info->addr_format == FI_SOCKADDR_IN6 ? sizeof(struct sockaddr_in6) :
			      info->src_addrlen ?: sizeof(struct sockaddr_in);
	domain->grants = info->caps & (FI_RMA | FI_ATOMIC);
	domain->virtual_addresses = info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | SFI_MR_BASIC);
	domain->hmem = info->caps & FI_HMEM;
	pthread_mutex_init(&domain->lock, NULL);
	pthread_cond_init(&domain->wake, NULL);
	TAILQ_INIT(&domain->starved);
	err = domain_start(domain, info->domain_attr);
	if (err) {
		domain_free(domain);
		return err;
	}
	domain->fabric->users++;
	*result = &domain->fid;
	return 0;
}
