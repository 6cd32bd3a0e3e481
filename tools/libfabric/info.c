// SPDX-License-Identifier: MIT
/* fi_getinfo(): one answer for each type of endpoint on each local address that suits the call. */
#include <fcntl.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#include "provider.h"

/* The flag with which ofi_rxm and ofi_rxd look for a provider to run on. It has no public name. */
#define CORE_PROVIDERS_ONLY	(1ULL << 59)
#define FABRIC_NAME		"sluice"
#define SEPARATORS		", \t\r\n"

struct query {
	uint32_t version;
	const struct fi_info *hints;
	int family;
	union sfi_address source;	/* each has no family if the call gives none */
	union sfi_address destination;
	const char *domain;
	struct fi_info **tail;
};

static void *ip_of(union sfi_address *address, size_t *len)
{
	bool six = address->any.sa_family == AF_INET6;

	*len = six ? sizeof(struct in6_addr) : sizeof(struct in_addr);
	return six ? (void *)&address->in6.sin6_addr : &address->in.sin_addr;
}

static bool is_wildcard(union sfi_address address)
{
	size_t len;
	const void *ip = ip_of(&address, &len);

	return !memcmp(ip, &in6addr_any, len);
}

static bool is_loopback(const union sfi_address *address)
{
	if (address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&address->in6.sin6_addr);
	return ntohl(address->in.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* The port is at the same place in both families. */
static union sfi_address with_port(union sfi_address address, in_port_t port)
{
	address.in.sin_port = port;
	return address;
}

static void source_init(struct sfi_source *source, const struct sluice_address_entry *entry)
{
	struct sockaddr_in6 in6 = { .sin6_family = AF_INET6, .sin6_scope_id = entry->ifindex };
	struct sockaddr_in in = { .sin_family = AF_INET };

	memcpy(&in6.sin6_addr, entry->address.bytes, sizeof(in6.sin6_addr));
	in.sin_addr.s_addr = in6.sin6_addr.s6_addr32[3];
	if (IN6_IS_ADDR_V4MAPPED(&in6.sin6_addr))
		sfi_address_set(&source->address, &in, sizeof(in));
	else
		sfi_address_set(&source->address, &in6, sizeof(in6));
	source->ifindex = entry->ifindex;
	memcpy(source->device, entry->device, sizeof(source->device));
	if (!if_indextoname(entry->ifindex, source->interface))
		source->interface[0] = '\0';
}

/* Hosts that are set up alike then put the same network first. */
static int source_compare(const void *first, const void *second)
{
	const struct sfi_source *a = first, *b = second;

	return a->address.any.sa_family - b->address.any.sa_family ?:
	       strverscmp(a->device, b->device) ?: (int)a->ifindex - (int)b->ifindex ?:
	       memcmp(&a->address, &b->address, sizeof(a->address));
}

static int list_entries(int fd, struct sluice_address_entry **entries)
{
	struct sluice_list_args args = { .kind = SLUICE_LIST_ADDRESSES };

	args.entry_size = sizeof(**entries);
	do {
		free(*entries);
		args.capacity = args.count + 16;
		*entries = calloc(args.capacity, sizeof(**entries));
		args.entries = (uintptr_t)*entries;
		if (!*entries || ioctl(fd, SLUICE_IOC_LIST, &args))
			return -errno;
	} while (args.count > args.capacity);
	return args.count;
}

/* Returns the number of addresses on which Sluice listens. The caller frees *@sources. */
static int list_sources(struct sfi_source **sources)
{
	int fd = open(SLUICE_DEVICE_PATH, O_RDWR | O_CLOEXEC), listed, count = 0;
	struct sluice_address_entry *entries = NULL;

	if (fd < 0) {
		SFI_WARN(FI_LOG_CORE, "cannot open %s: %s; run sluice doctor\n", SLUICE_DEVICE_PATH,
			 fi_strerror(errno));
		return -FI_ENODATA;
	}
	listed = list_entries(fd, &entries);
	close(fd);
	*sources = listed < 0 ? NULL : calloc(listed + 1, sizeof(**sources));
	for (int i = 0; *sources && i < listed; i++) {
		if (!entries[i].error)
			source_init(&(*sources)[count++], &entries[i]);
	}
	free(entries);
	if (!*sources)
		return listed < 0 ? listed : -FI_ENOMEM;
	qsort(*sources, count, sizeof(**sources), source_compare);
	return count;
}

static bool source_has_name(const struct sfi_source *source, const char *name, size_t len)
{
	return (!strncmp(source->device, name, len) && len == strlen(source->device)) ||
	       (!strncmp(source->interface, name, len) && len == strlen(source->interface));
}

/* Whether FI_SLUICE_IFACE names @source. @otherwise counts if the setting names nothing. */
static bool source_is_chosen(const struct sfi_source *source, bool otherwise)
{
	char *names = "";
	size_t len;

	fi_param_get_str(&sfi_provider, "iface", &names);
	for (; *(names += strspn(names, SEPARATORS)); names += len) {
		len = strcspn(names, SEPARATORS);
		if (source_has_name(source, names, len))
			return true;
		otherwise = false;
	}
	return otherwise;
}

/* Gives the query the local address from which its destination is reached. */
static int query_route(struct query *query)
{
	union sfi_address to = with_port(query->destination, htons(1)), from = {};
	int fd = socket(query->family, SOCK_DGRAM | SOCK_CLOEXEC, 0), err;

	/* Connecting a datagram socket sends nothing. */
	err = fd < 0 || connect(fd, &to.any, sfi_address_len(&to)) ? -errno :
	      sfi_address_of_socket(&from, fd, false);
	if (fd >= 0)
		close(fd);
	if (err)
		SFI_WARN(FI_LOG_CORE, "cannot route to the destination: %s\n", fi_strerror(-err));
	query->source = with_port(from, query->source.in.sin_port);
	return err ? -FI_ENODATA : 0;
}

/* Whether @address is absent, or of the query's family, which the first address sets. */
static bool query_takes(struct query *query, const union sfi_address *address)
{
	query->family = query->family ?: address->any.sa_family;
	return !address->any.sa_family || address->any.sa_family == query->family;
}

static int query_init(struct query *query, const char *node, const char *service, uint64_t flags)
{
	static const struct fi_info none;
	const struct fi_info *hints = query->hints ?: &none;
	union sfi_address *named = flags & FI_SOURCE ? &query->source : &query->destination;
	union sfi_address *other = flags & FI_SOURCE ? &query->destination : &query->source;
	int lookup = (flags & FI_SOURCE ? AI_PASSIVE : 0) |
		     (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0);

	if (hints->addr_format > FI_SOCKADDR_IN6)
		return -FI_ENODATA;
	if (hints->addr_format >= FI_SOCKADDR_IN)
		query->family = hints->addr_format == FI_SOCKADDR_IN ? AF_INET : AF_INET6;
	if (hints->fabric_attr && hints->fabric_attr->name &&
	    strcmp(hints->fabric_attr->name, FABRIC_NAME))
		return -FI_ENODATA;
	query->domain = hints->domain_attr ? hints->domain_attr->name : NULL;

	if (hints->src_addr && sfi_address_set(&query->source, hints->src_addr, hints->src_addrlen))
		return -FI_ENODATA;
	if (hints->dest_addr &&
	    sfi_address_set(&query->destination, hints->dest_addr, hints->dest_addrlen))
		return -FI_ENODATA;
	if (!query_takes(query, other))
		return -FI_ENODATA;
	if ((node || service) && sfi_address_resolve(named, node, service, query->family, lookup))
		return -FI_ENODATA;
	if (!query_takes(query, named))
		return -FI_ENODATA;
	/* A domain that is named chooses the address, as it does on verbs. */
	if (query->destination.any.sa_family && is_wildcard(query->source) && !query->domain)
		return query_route(query);
	return 0;
}

static bool query_suits(const struct query *query, const struct sfi_source *source)
{
	const union sfi_address *address = &source->address;
	union sfi_address wanted = with_port(query->source, 0);
	bool local = is_loopback(address);

	if (query->family && query->family != address->any.sa_family)
		return false;
	if (query->domain && !source_has_name(source, query->domain, strlen(query->domain)))
		return false;
	if (!is_wildcard(wanted))
		return sfi_address_equal(&wanted, address) && source_is_chosen(source, true);
	/* Addresses that other hosts cannot use as they stand are only for those who ask. */
	if (address->any.sa_family == AF_INET6 && address->in6.sin6_scope_id)
		return false;
	return source_is_chosen(source, !local || query->domain);
}

static int info_describe(struct fi_info *info, const struct query *query,
			 const struct sfi_source *source)
{
	const union sfi_address *asked = &query->source, *to = &query->destination;
	union sfi_address from = with_port(source->address, asked->in.sin_port);
	int err;

	/* A listener may take all addresses, but an FI_EP_RDM's address is its name. */
	if (info->ep_attr->type == FI_EP_MSG && asked->any.sa_family && !query->domain &&
	    source_is_chosen(&(struct sfi_source) {}, true))
		from = *asked;
	info->addr_format = from.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	if (query->hints) {
		info->addr_format = query->hints->addr_format ?: info->addr_format;
		info->handle = query->hints->handle;
	}
	if (is_loopback(&from)) {
		info->caps &= ~FI_REMOTE_COMM;
		info->domain_attr->caps &= ~FI_REMOTE_COMM;
	}
	info->fabric_attr->name = strdup(FABRIC_NAME);
	info->domain_attr->name = strdup(query->domain ?: source->device);
	if (!info->fabric_attr->name || !info->domain_attr->name)
		return -FI_ENOMEM;
	err = sfi_address_dup(&from, &info->src_addr, &info->src_addrlen);
	if (!err && to->any.sa_family)
		err = sfi_address_dup(to, &info->dest_addr, &info->dest_addrlen);
	return err;
}

static int query_answer(struct query *query, enum fi_ep_type type, const struct sfi_source *source)
{
	struct fi_info *info = fi_allocinfo();
	const char *lacking;

	if (!info)
		return -FI_ENOMEM;
	lacking = sfi_attributes_fill(info, type, query->version, query->hints);
	if (!lacking && (info->caps & FI_HMEM) && is_loopback(&source->address))
		lacking = "caps: FI_HMEM needs an adapter, and localhost has none";
	if (lacking) {
		FI_INFO(&sfi_provider, FI_LOG_CORE, "%s cannot have the hints' %s\n",
			type == FI_EP_RDM ? "FI_EP_RDM" : "FI_EP_MSG", lacking);
		fi_freeinfo(info);
		return 0;
	}
	*query->tail = info;
	query->tail = &info->next;
	return info_describe(info, query, source);
}

/* Localhost needs no device, so the module does not list it. */
static struct sfi_source loopback_source(const struct query *query)
{
	struct sfi_source source = { .device = "lo", .interface = "lo" };

	source.address.any.sa_family = query->family ?: AF_INET;
	if (query->source.any.sa_family && is_loopback(&query->source))
		source.address = with_port(query->source, 0);
	else if (query->family == AF_INET6)
		source.address.in6.sin6_addr = in6addr_loopback;
	else
		source.address.in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	return source;
}

static void explain_no_source(const struct query *query)
{
	char *names = "";

	fi_param_get_str(&sfi_provider, "iface", &names);
	SFI_WARN(FI_LOG_CORE,
		 "no address of an RDMA device suits the call, with domain '%s' and FI_SLUICE_IFACE '%s'; sluice status lists them\n",
		 query->domain ?: "", names);
}

int sfi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **result)
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG };
	struct query query = { .version = version, .hints = hints, .tail = result };
	struct sfi_source *sources;
	int count, suited = 0, err;
	size_t limit;

	*result = NULL;
	if (flags & CORE_PROVIDERS_ONLY)
		return -FI_ENODATA;
	count = list_sources(&sources);
	if (count < 0)
		return count;
	err = sfi_unexpected_limit(&limit) ?: query_init(&query, node, service, flags);
	sources[count++] = loopback_source(&query);
	for (int i = 0; !err && i < count; i++) {
		if (query_suits(&query, &sources[i]))
			sources[suited++] = sources[i];
	}
	if (!err && !suited)
		explain_no_source(&query);
	for (size_t type = 0; type < sizeof(types) / sizeof(*types); type++) {
		for (int i = 0; !err && i < suited; i++)
			err = query_answer(&query, types[type], &sources[i]);
	}
	free(sources);
	if (!err)
		return *result ? 0 : -FI_ENODATA;
	fi_freeinfo(*result);
	*result = NULL;
	return err;
}
