// SPDX-License-Identifier: MIT
/* Reading a list of prefixes. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "destinations.h"

#define SEPARATORS	" ,\t\r\n"
#define DIGITS		"0123456789"
#define ALL_BITS	128
#define IPV4_BITS	32

static const char *parse_prefix(struct sluice_destination *to, char *text)
{
	char *length = text;
	unsigned long bits, most = IPV4_BITS;

	strsep(&length, "/");
	*to = (struct sluice_destination){ .address.bytes = { [10] = 0xff, 0xff } };
	if (inet_pton(AF_INET, text, to->address.bytes + 12) != 1) {
		most = ALL_BITS;
		if (inet_pton(AF_INET6, text, to->address.bytes) != 1)
			return "is not an address or a prefix, such as 10.1.0.0/16";
	}
	bits = length ? strtoul(length, NULL, 10) : most;
	if (bits > most || (length && (!*length || length[strspn(length, DIGITS)])))
		return "has a bad length: up to 32 for IPv4, 128 for IPv6";
	to->prefix_len = bits + ALL_BITS - most;

	for (unsigned int bit = to->prefix_len; bit < ALL_BITS; bit++) {
		if (to->address.bytes[bit / 8] & 0x80 >> bit % 8)
			return "has bits set beyond its length: give the network, or the address alone";
	}
	return NULL;
}

static const char *add_entry(struct destinations *list, const char *entry, size_t len)
{
	char text[INET6_ADDRSTRLEN + sizeof("/128")] = "";
	const char *why;

	if (len == strlen("localhost") && !strncasecmp(entry, "localhost", len))
		return add_entry(list, "127.0.0.0/8", strlen("127.0.0.0/8")) ?:
		       add_entry(list, "::1", strlen("::1"));
	if (list->count == SLUICE_MAX_DESTINATIONS)
		return "is one more than the 256 that fit";
	if (len < sizeof(text))
		memcpy(text, entry, len);
	why = parse_prefix(&list->at[list->count], text);
	list->count += !why;
	return why;
}

const char *destinations_parse(struct destinations *list, const char *text, const char **bad,
			       int *bad_len)
{
	const char *why = NULL;

	while (!why && *(text += strspn(text, SEPARATORS))) {
		*bad = text;
		*bad_len = strcspn(text, SEPARATORS);
		why = add_entry(list, text, *bad_len);
		text += *bad_len;
	}
	return why;
}
