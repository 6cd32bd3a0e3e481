// SPDX-License-Identifier: MIT
/* Addresses: as text, as on the wire, and this host's own. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "address.h"

#define BLANKS		" \t"
#define MAX_DEVICE_ADDRESSES	64

/* Returns @error, which is negative. %m in @format stands for it. */
int sluice_why(struct sluice_why why, int error, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	errno = -error;
	vsnprintf(why.text, why.size, format, args);
	va_end(args);
	return error;
}

socklen_t sluice_address_len(const union sluice_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

/* Both families have it in the same place. */
__u16 sluice_address_port(const union sluice_address *address)
{
	return ntohs(address->v4.sin_port);
}

void sluice_address_set_port(union sluice_address *address, __u16 port)
{
	address->v4.sin_port = htons(port);
}

struct sluice_ip sluice_address_ip(const union sluice_address *address)
{
	struct sluice_ip ip = { .bytes = { [10] = 0xff, [11] = 0xff } };

	if (address->any.sa_family == AF_INET)
		memcpy(ip.bytes + 12, &address->v4.sin_addr, 4);
	else
		memcpy(ip.bytes, &address->v6.sin6_addr, 16);
	return ip;
}

/* @scope is used only if it is link-local. */
union sluice_address sluice_address_make(struct sluice_ip ip, __u16 port, __u32 scope)
{
	union sluice_address address = { .v6 = { .sin6_family = AF_INET6 } };
	struct in6_addr v6;

	memcpy(&v6, ip.bytes, 16);
	if (IN6_IS_ADDR_V4MAPPED(&v6)) {
		address.v4.sin_family = AF_INET;
		memcpy(&address.v4.sin_addr, ip.bytes + 12, 4);
	} else {
		address.v6.sin6_addr = v6;
		address.v6.sin6_scope_id = IN6_IS_ADDR_LINKLOCAL(&v6) ? scope : 0;
	}
	sluice_address_set_port(&address, port);
	return address;
}

bool sluice_address_same_host(const union sluice_address *a, const union sluice_address *b)
{
	struct sluice_ip first = sluice_address_ip(a), second = sluice_address_ip(b);

	return !memcmp(&first, &second, sizeof(first));
}

bool sluice_address_is_loopback(const union sluice_address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
	return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

/* As sluice_address_parse() takes it. */
const char *sluice_address_format(const union sluice_address *address,
				  char text[SLUICE_ADDRESS_TEXT])
{
	char host[SLUICE_ADDRESS_TEXT - sizeof("[]:65535")] = "?";

	getnameinfo(&address->any, sluice_address_len(address), host, sizeof(host), NULL, 0,
		    NI_NUMERICHOST);
	snprintf(text, SLUICE_ADDRESS_TEXT, address->any.sa_family == AF_INET ? "%s:%u" : "[%s]:%u",
		 host, sluice_address_port(address));
	return text;
}

/* Cuts the port off @text. Returns the host, or NULL if the brackets are wrong. */
static char *sluice_address_cut(char *text, char **port)
{
	char *blank = strpbrk(text, BLANKS), *colon, *close;

	*port = NULL;
	if (blank) {
		*port = blank + strspn(blank, BLANKS);
		*blank = '\0';
	}
	if (*text != '[') {
		/* With more than one, it is a bare IPv6 address. */
		colon = strchr(text, ':');
		if (colon && !*port && colon == strrchr(text, ':')) {
			*colon = '\0';
			*port = colon + 1;
		}
		return text;
	}
	close = strchr(text, ']');
	if (!close || (close[1] && (close[1] != ':' || *port)))
		return NULL;
	if (close[1])
		*port = close + 2;
	*close = '\0';
	return text + 1;
}

/* HOST, HOST:PORT, [HOST]:PORT or HOST PORT. The parts are in @copy. A missing port is NULL. */
int sluice_address_split(const char *text, char copy[NI_MAXHOST], char **host, char **port,
			 struct sluice_why why)
{
	*host = strlen(text) < NI_MAXHOST ? sluice_address_cut(strcpy(copy, text), port) : NULL;
	if (*host && **host)
		return 0;
	return sluice_why(why, -EINVAL, "'%.80s' is not HOST, HOST:PORT or [HOST]:PORT", text);
}

int sluice_port_parse(__u16 *port, const char *text, struct sluice_why why)
{
	unsigned long number = text[strspn(text, "0123456789")] ? 0 : strtoul(text, NULL, 10);

	if (!number || number > UINT16_MAX)
		return sluice_why(why, -EINVAL, "'%s' is not a port from 1 to 65535", text);
	*port = number;
	return 0;
}

/* The port is left zero. @named says whether @host is a name, and not an address. */
int sluice_address_resolve(union sluice_address *address, const char *host, bool *named,
			   struct sluice_why why)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found, *best;
	static const struct sluice_ip any, any4 = { .bytes = { [10] = 0xff, [11] = 0xff } };
	struct in_addr v4;
	struct sluice_ip ip;
	int error;

	*named = !strchr(host, ':') && !inet_aton(host, &v4);
	/* The resolver would take 10.1.2 for 10.1.0.2, and 010 for 8. */
	if (!host[strspn(host, "0123456789.")] && inet_pton(AF_INET, host, &v4) != 1)
		return sluice_why(why, -EINVAL, "'%s' is not an IPv4 address", host);
	error = getaddrinfo(host, NULL, &hints, &found);
	if (error)
		return sluice_why(why, -EINVAL, "cannot find '%s': %s", host, gai_strerror(error));
	/* Hosts sort the answers differently, and all must choose the same. */
	for (best = found; best && best->ai_family != AF_INET; best = best->ai_next)
		;
	best = best ?: found;
	memset(address, 0, sizeof(*address));
	memcpy(address, best->ai_addr, best->ai_addrlen);
	freeaddrinfo(found);

	ip = sluice_address_ip(address);
	if (!memcmp(&ip, &any, sizeof(ip)) || !memcmp(&ip, &any4, sizeof(ip)))
		return sluice_why(why, -EINVAL, "'%s' is not the address of one host", host);
	*address = sluice_address_make(ip, 0, address->v6.sin6_scope_id);
	return 0;
}

/* A missing port is zero. */
int sluice_address_parse(union sluice_address *address, const char *text, bool *named,
			 struct sluice_why why)
{
	char copy[NI_MAXHOST], *host, *port;
	int ret = sluice_address_split(text, copy, &host, &port, why);
	__u16 number = 0;

	if (!ret && port)
		ret = sluice_port_parse(&number, port, why);
	ret = ret ?: sluice_address_resolve(address, host, named, why);
	if (!ret)
		sluice_address_set_port(address, number);
	return ret;
}

/* FIRST-LAST. A member needs two ports. */
int sluice_ports_parse(struct sluice_ports *ports, const char *text, struct sluice_why why)
{
	unsigned int first = 0, last = 0;
	int end = 0;

	if (sscanf(text, "%5u -%5u %n", &first, &last, &end) != 2 || text[end] || !first ||
	    first >= last || last > UINT16_MAX)
		return sluice_why(why, -EINVAL,
				  "'%.80s' is not a range of two or more ports, such as 18254-18299",
				  text);
	*ports = (struct sluice_ports){ first, last };
	return 0;
}

/* The source address of the route to @other. Nothing is sent. */
int sluice_address_towards(union sluice_address *own, const union sluice_address *other)
{
	int fd = socket(other->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), ret = 0;
	socklen_t len = sizeof(*own);

	if (fd < 0)
		return -errno;
	memset(own, 0, sizeof(*own));
	if (connect(fd, &other->any, sluice_address_len(other)) || getsockname(fd, &own->any, &len))
		ret = -errno;
	close(fd);
	sluice_address_set_port(own, 0);
	return ret;
}

/* Less is better: IPv4 first, then the first interface, so that like hosts choose alike. */
static __u64 sluice_address_cost(const struct sluice_address_entry *entry)
{
	union sluice_address address = sluice_address_make(entry->address, 0, entry->ifindex);

	if (entry->error || address.v6.sin6_scope_id || sluice_address_is_loopback(&address))
		return UINT64_MAX;
	return (__u64)(address.any.sa_family != AF_INET) << 32 | entry->ifindex;
}

/* An address that one of this host's RDMA devices serves. */
int sluice_address_of_device(union sluice_address *own)
{
	struct sluice_address_entry entries[MAX_DEVICE_ADDRESSES];
	struct sluice_list_args args = {
		.kind = SLUICE_LIST_ADDRESSES,
		.entry_size = sizeof(entries[0]),
		.entries = (uintptr_t)entries,
		.capacity = MAX_DEVICE_ADDRESSES,
	};
	int fd = open(SLUICE_DEVICE_PATH, O_RDWR | O_CLOEXEC), ret;
	__u64 best = UINT64_MAX;

	if (fd < 0)
		return -errno;
	ret = ioctl(fd, SLUICE_IOC_LIST, &args) ? -errno : 0;
	close(fd);
	for (__u32 i = 0; !ret && i < args.count && i < args.capacity; i++) {
		if (sluice_address_cost(&entries[i]) < best) {
			best = sluice_address_cost(&entries[i]);
			*own = sluice_address_make(entries[i].address, 0, 0);
		}
	}
	return ret ?: best == UINT64_MAX ? -ENODEV : 0;
}

/* Many hosts know their own name as 127.0.1.1, where no other can reach them. Keeps the port. */
int sluice_address_leave_loopback(union sluice_address *address)
{
	__u16 port = sluice_address_port(address);
	int ret = sluice_address_of_device(address);

	sluice_address_set_port(address, port);
	return ret;
}
