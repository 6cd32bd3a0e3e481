// SPDX-License-Identifier: MIT
/* Address vectors. Both types are a table, and inserting an address contacts nobody. */
#include <search.h>

#include "provider.h"

#define INSERT_FLAGS	(FI_MORE | FI_SYNC_ERR)

struct sfi_av_entry {
	union sfi_address address;
	fi_addr_t fi_addr;		/* FI_ADDR_NOTAVAIL in a key that matches any */
};

static struct sfi_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct sfi_av, fid);
}

/* An address may be inserted more than once. */
static int entry_compare(const void *key, const void *other)
{
	const struct sfi_av_entry *a = key, *b = other;
	int order = memcmp(&a->address, &b->address, sizeof(a->address));

	if (order || a->fi_addr == FI_ADDR_NOTAVAIL)
		return order;
	return (a->fi_addr > b->fi_addr) - (a->fi_addr < b->fi_addr);
}

/* NULL if the vector lacks @fi_addr. */
const union sfi_address *sfi_av_address(const struct sfi_av *av, fi_addr_t fi_addr)
{
	return av && fi_addr < av->size && av->entries[fi_addr] ? &av->entries[fi_addr]->address :
								  NULL;
}

fi_addr_t sfi_av_find(const struct sfi_av *av, const union sfi_address *address)
{
	struct sfi_av_entry key = { *address, FI_ADDR_NOTAVAIL };
	struct sfi_av_entry **found = av ? tfind(&key, &av->tree, entry_compare) : NULL;

	return found ? (*found)->fi_addr : FI_ADDR_NOTAVAIL;
}

static bool av_make_room(struct sfi_av *av)
{
	struct sfi_av_entry **entries;

	while (av->lowest_free < av->size && av->entries[av->lowest_free])
		av->lowest_free++;
	entries = sfi_table_reach(av->entries, &av->size, sizeof(*entries), av->lowest_free);
	if (entries)
		av->entries = entries;
	return entries;
}

static int av_add(struct sfi_av *av, const union sfi_address *address, fi_addr_t *fi_addr)
{
	struct sfi_av_entry *entry;
	int err = -FI_ENOMEM;

	if (!address->any.sa_family || !address->in.sin_port ||
	    (address->any.sa_family == AF_INET ? !address->in.sin_addr.s_addr :
	     IN6_IS_ADDR_UNSPECIFIED(&address->in6.sin6_addr))) {
		SFI_WARN(FI_LOG_AV, "a peer's address needs an IP address and a port\n");
		return -FI_EADDRNOTAVAIL;
	}
	entry = malloc(sizeof(*entry));
	sfi_lock(av->domain);
	if (entry && av_make_room(av)) {
		*entry = (struct sfi_av_entry) { *address, av->lowest_free };
		err = tsearch(entry, &av->tree, entry_compare) ? 0 : -FI_ENOMEM;
	}
	if (!err) {
		av->entries[entry->fi_addr] = entry;
		*fi_addr = entry->fi_addr;
	}
	sfi_unlock(av->domain);
	if (err)
		free(entry);
	return err;
}

/* Reports one address that failed, or with no @err the end of an insertion. */
static void av_report(struct sfi_av *av, void *context, uint64_t data, int err)
{
	struct fi_eq_err_entry error = { .fid = &av->fid.fid, .context = context, .data = data };
	struct fi_eq_entry entry = { &av->fid.fid, context, data };

	pthread_mutex_lock(&av->eq->lock);
	if (err)
		sfi_eq_add_error(av->eq, error, err, NULL, 0);
	else
		sfi_eq_add(av->eq, FI_AV_COMPLETE, &entry, sizeof(entry), NULL, 0);
	pthread_mutex_unlock(&av->eq->lock);
}

static int av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *fi_addrs,
		     uint64_t flags, void *context)
{
	size_t size = sizeof(union sfi_address), inserted = 0;
	struct sfi_av *av = av_of(fid);
	const char *next = addresses;
	union sfi_address address;
	fi_addr_t fi_addr;
	int err;

	if ((flags & ~INSERT_FLAGS) || ((flags & FI_SYNC_ERR) && (av->reports || !context)))
		return -FI_EBADFLAGS;
	if (av->reports && !av->eq)
		return -FI_ENOEQ;
	for (size_t i = 0; i < count; i++) {
		fi_addr = FI_ADDR_NOTAVAIL;
		/* An address of no family is taken to be as long as those of the domain. */
		if (sfi_address_set(&address, next, size))
			next += av->domain->address_len;
		else
			next += sfi_address_len(&address);
		err = av_add(av, &address, &fi_addr);
		inserted += !err;
		if (fi_addrs)
			fi_addrs[i] = fi_addr;
		if (flags & FI_SYNC_ERR)
			((int *)context)[i] = -err;
		if (err && av->reports)
			av_report(av, context, i, err);
	}
	if (!av->reports)
		return inserted;
	av_report(av, context, inserted, 0);
	return 0;
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service,
			fi_addr_t *fi_addr, uint64_t flags, void *context)
{
	bool six = av_of(fid)->domain->address_len == sizeof(struct sockaddr_in6);
	union sfi_address address = {};

	/* A name that cannot be resolved fails as a bad address does. */
	sfi_address_resolve(&address, node, service, six ? AF_INET6 : AF_INET, 0);
	return av_insert(fid, &address, 1, fi_addr, flags, context);
}

static int no_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			size_t services, fi_addr_t *fi_addr, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static int av_remove(struct fid_av *fid, fi_addr_t *fi_addrs, size_t count, uint64_t flags)
{
	struct sfi_av *av = av_of(fid);
	int err = 0;

	if (flags)
		return -FI_EBADFLAGS;
	sfi_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		if (!sfi_av_address(av, fi_addrs[i])) {
			err = -FI_EINVAL;
			continue;
		}
		tdelete(av->entries[fi_addrs[i]], &av->tree, entry_compare);
		free(av->entries[fi_addrs[i]]);
		av->entries[fi_addrs[i]] = NULL;
		av->lowest_free = MIN(av->lowest_free, fi_addrs[i]);
	}
	sfi_unlock(av->domain);
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t fi_addr, void *addr, size_t *addrlen)
{
	struct sfi_av *av = av_of(fid);
	const union sfi_address *address;

	sfi_lock(av->domain);
	address = sfi_av_address(av, fi_addr);
	if (address)
		sfi_address_get(address, addr, addrlen);
	sfi_unlock(av->domain);
	return address ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	char ip[INET6_ADDRSTRLEN] = "";
	union sfi_address address;
	bool six;

	sfi_address_set(&address, addr, sizeof(address));
	six = address.any.sa_family == AF_INET6;
	inet_ntop(address.any.sa_family,
		  six ? (void *)&address.in6.sin6_addr : &address.in.sin_addr,
		  ip, sizeof(ip));
	*len = 1 + snprintf(buf, *len, six ? "fi_sockaddr_in6://[%s]:%u" : "fi_sockaddr_in://%s:%u",
			    ip, ntohs(address.in.sin_port));
	return buf;
}

static int av_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct sfi_av *av = container_of(fid, struct sfi_av, fid.fid);

	return flags ? -FI_EBADFLAGS : sfi_eq_bind(&av->eq, eq);
}

static int av_close(struct fid *fid)
{
	struct sfi_av *av = container_of(fid, struct sfi_av, fid.fid);
	int err = sfi_domain_release(av->domain, &av->users);

	if (err)
		return err;
	if (av->eq)
		sfi_eq_unbind(av->eq, fid, -1);
	tdestroy(av->tree, free);
	free(av->entries);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = SFI_FID_OPS(av_close, av_bind, sfi_no_control);

static struct fi_ops_av av_ops = {
	.size = sizeof(av_ops),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = no_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
};

int sfi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
		void *context)
{
	struct sfi_av *av;

	if (!attr || attr->type > FI_AV_TABLE)
		return -FI_EINVAL;
	if (attr->name || attr->rx_ctx_bits)
		return -FI_ENOSYS;
	if (attr->flags & ~(FI_EVENT | FI_SYMMETRIC))
		return -FI_EBADFLAGS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av->fid.fid = (struct fid) { FI_CLASS_AV, context, &av_fid_ops };
	av->fid.ops = &av_ops;
	av->domain = container_of(domain, struct sfi_domain, fid);
	av->reports = attr->flags & FI_EVENT;
	attr->type = attr->type ?: FI_AV_TABLE;
	sfi_domain_hold(av->domain);
	*result = &av->fid;
	return 0;
}
