// SPDX-License-Identifier: MIT
/* Passive endpoints, and their connection requests. The event queue's lock covers a listener. */
#include <sys/epoll.h>

#include "endpoint.h"

struct sfi_pep {
	struct fid_pep fid;
	struct sfi_fabric *fabric;
	struct sfi_eq *eq;
	struct fi_info *info;
	int fd;
	int backlog;
	bool listening;
	struct sfi_watch watch;
	LIST_HEAD(, sfi_request) requests;	/* whose REQUEST has not come */
};

static struct sfi_pep *pep_of(struct fid *fid)
{
	return container_of(fid, struct sfi_pep, fid.fid);
}

/* Gives an endpoint the request that @handle names, or NULL. */
struct sfi_request *sfi_request_take(struct fid *handle)
{
	struct sfi_request *request = container_of(handle, struct sfi_request, fid);

	if (handle->fclass != FI_CLASS_CONNREQ || request->taken)
		return NULL;
	pthread_mutex_lock(&request->fabric->lock);
	LIST_REMOVE(request, link);
	request->taken = true;
	pthread_mutex_unlock(&request->fabric->lock);
	return request;
}

int sfi_request_close(struct fid *handle)
{
	struct sfi_request *request = sfi_request_take(handle);

	if (request)
		close(request->fd);
	free(request);
	return 0;
}

static struct fi_ops request_fid_ops = SFI_FID_OPS(sfi_request_close, sfi_no_bind, sfi_no_control);

/* Moves a request from its listener to the fabric, so that it can outlive the listener. */
static void request_hand_over(struct sfi_request *request)
{
	sfi_eq_unwatch(request->pep->eq, request->fd);
	LIST_REMOVE(request, link);
	request->pep = NULL;
	pthread_mutex_lock(&request->fabric->lock);
	LIST_INSERT_HEAD(&request->fabric->requests, request, link);
	pthread_mutex_unlock(&request->fabric->lock);
}

static struct fi_info *request_describe(struct sfi_pep *pep, struct sfi_request *request)
{
	struct fi_info *info = fi_dupinfo(pep->info);
	union sfi_address local, remote;

	if (info && !sfi_address_of_socket(&local, request->fd, false) &&
	    !sfi_address_of_socket(&remote, request->fd, true) &&
	    !sfi_address_dup(&local, &info->src_addr, &info->src_addrlen) &&
	    !sfi_address_dup(&remote, &info->dest_addr, &info->dest_addrlen)) {
		info->handle = &request->fid;
		return info;
	}
	fi_freeinfo(info);
	return NULL;
}

static void request_ready(struct sfi_watch *watch)
{
	struct sfi_request *request = container_of(watch, struct sfi_request, watch);
	struct sfi_pep *pep = request->pep;
	struct fi_eq_cm_entry entry = { .fid = &pep->fid.fid };
	char data[SFI_CM_DATA_MAX];
	enum sfi_kind kind = 0;
	ssize_t len = sfi_socket_take(request->fd, &kind, data, sizeof(data));

	if (len == -EAGAIN)
		return;
	request_hand_over(request);
	if (kind == SFI_REQUEST)
		entry.info = request_describe(pep, request);
	if (entry.info)
		sfi_eq_add(pep->eq, FI_CONNREQ, &entry, sizeof(entry), data, len);
	else
		sfi_request_close(&request->fid);
}

static int pep_accept(struct sfi_pep *pep)
{
	struct sfi_request *request = calloc(1, sizeof(*request));
	int err;

	if (!request)
		return -ENOMEM;
	request->fd = accept4(pep->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	err = request->fd < 0 ? -errno :
	      sfi_eq_watch(pep->eq, request->fd, EPOLLIN | EPOLLRDHUP, &request->watch);
	if (err) {
		if (request->fd >= 0)
			close(request->fd);
		free(request);
		return err;
	}
	request->fid = (struct fid) { FI_CLASS_CONNREQ, NULL, &request_fid_ops };
	request->fabric = pep->fabric;
	request->pep = pep;
	request->watch.ready = request_ready;
	LIST_INSERT_HEAD(&pep->requests, request, link);
	return 0;
}

static void pep_ready(struct sfi_watch *watch)
{
	struct sfi_pep *pep = container_of(watch, struct sfi_pep, watch);
	struct fi_eq_err_entry entry = { .fid = &pep->fid.fid, .context = pep->fid.fid.context };
	int err = pep_accept(pep);

	if (err && err != -EAGAIN && err != -ECONNABORTED)
		sfi_eq_add_error(pep->eq, entry, err, NULL, 0);
}

int sfi_pep_listen(struct fid_pep *fid)
{
	struct sfi_pep *pep = pep_of(&fid->fid);
	union sfi_address any = {};
	int err;

	if (!pep->eq)
		return -FI_ENOEQ;
	any.any.sa_family = pep->info->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
	err = pep->fd < 0 ? sfi_pep_setname(&fid->fid, &any) : 0;
	if (err)
		return err;
	if (listen(pep->fd, pep->backlog))
		return sfi_errno(-errno);
	pthread_mutex_lock(&pep->eq->lock);
	pep->listening = true;
	err = sfi_eq_watch(pep->eq, pep->fd, EPOLLIN, &pep->watch);
	pthread_mutex_unlock(&pep->eq->lock);
	return err;
}

int sfi_pep_reject(struct fid_pep *fid, struct fid *handle, const void *data, size_t len)
{
	if (!handle || handle->fclass != FI_CLASS_CONNREQ || len > SFI_CM_DATA_MAX)
		return -FI_EINVAL;
	/* A peer that cannot be told has gone already. */
	sfi_socket_answer(container_of(handle, struct sfi_request, fid)->fd, SFI_REJECT, data, len);
	return sfi_request_close(handle);
}

int sfi_pep_setname(struct fid *fid, const union sfi_address *address)
{
	struct sfi_pep *pep = pep_of(fid);

	return pep->listening ? -FI_EOPBADSTATE : sfi_socket_replace(&pep->fd, address, true);
}

int sfi_pep_getname(struct fid *fid, void *addr, size_t *addrlen)
{
	return sfi_address_give(pep_of(fid)->fd, false, addr, addrlen);
}

/* Returns the socket of a passive endpoint that has only been named, for an active one. */
int sfi_pep_take_socket(struct fid *fid)
{
	struct sfi_pep *pep = pep_of(fid);
	int fd = pep->fd;

	if (pep->listening || fd < 0)
		return -FI_EOPBADSTATE;
	pep->fd = -1;
	return fd;
}

static int pep_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	return sfi_eq_bind(&pep_of(fid)->eq, eq);
}

static int pep_control(struct fid *fid, int command, void *arg)
{
	struct sfi_pep *pep = pep_of(fid);

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	pep->backlog = *(int *)arg;
	return pep->listening ? sfi_pep_listen(&pep->fid) : 0;
}

static void pep_stop(struct sfi_pep *pep)
{
	struct sfi_request *request;

	pthread_mutex_lock(&pep->eq->lock);
	sfi_eq_unwatch(pep->eq, pep->fd);
	while ((request = LIST_FIRST(&pep->requests))) {
		request_hand_over(request);
		sfi_request_close(&request->fid);
	}
	pthread_mutex_unlock(&pep->eq->lock);
}

static int pep_close(struct fid *fid)
{
	struct sfi_pep *pep = pep_of(fid);

	if (pep->listening)
		pep_stop(pep);
	if (pep->eq)
		sfi_eq_unbind(pep->eq, fid, -1);
	if (pep->fd >= 0)
		close(pep->fd);
	pep->fabric->users--;
	fi_freeinfo(pep->info);
	free(pep);
	return 0;
}

static struct fi_ops pep_fid_ops = SFI_FID_OPS(pep_close, pep_bind, pep_control);

int sfi_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **result,
		 void *context)
{
	union sfi_address address;
	struct sfi_pep *pep;
	int err = 0;

	if (!info)
		return -FI_EINVAL;
	pep = calloc(1, sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	pep->fid.fid = (struct fid) { FI_CLASS_PEP, context, &pep_fid_ops };
	pep->fid.ops = &sfi_ep_ops;
	pep->fid.cm = &sfi_cm_ops;
	pep->fabric = container_of(fabric, struct sfi_fabric, fid);
	pep->fabric->users++;
	pep->fd = -1;
	pep->backlog = SOMAXCONN;
	pep->watch.ready = pep_ready;
	pep->info = fi_dupinfo(info);
	if (!pep->info)
		err = -FI_ENOMEM;
	else if (info->src_addr)
		err = sfi_address_set(&address, info->src_addr, info->src_addrlen) ?:
		      sfi_pep_setname(&pep->fid.fid, &address);
	if (err)
		pep_close(&pep->fid.fid);
	else
		*result = &pep->fid;
	return err;
}
