// SPDX-License-Identifier: MIT
/* The host file: its lines, and the addresses and ports of the members that they name. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "address.h"

#define BOM	"\xef\xbb\xbf"
#define SPACE	" \t\r\n\f\v"

struct entry {
	union sluice_address address;
	unsigned int line;
	bool named;
};

struct listing {
	struct entry entries[SLUICE_GROUP_MAX_MEMBERS];
	__u32 count;
	unsigned int line;	/* that is being read */
	bool with_slots;
};

/* Without the comment and the space around it. Files that were joined have a BOM within. */
static char *sluice_line_trim(char *line)
{
	size_t len;

	if (!strncmp(line, BOM, strlen(BOM)))
		line += strlen(BOM);
	line += strspn(line, SPACE);
	for (len = strcspn(line, "#"); len && strchr(SPACE, line[len - 1]); len--)
		;
	line[len] = '\0';
	return line;
}

/* The slots of a host with a port take the ports from there on. */
static int sluice_listing_add_host(const char *host, __u16 port, __u32 slots, void *context,
				   struct sluice_why why)
{
	struct listing *listing = context;
	struct entry entry = { .line = listing->line };
	int ret;

	if (!listing->with_slots)
		slots = 1;
	if (slots > SLUICE_GROUP_MAX_MEMBERS - listing->count)
		return sluice_why(why, -E2BIG, "a group has at most %u members",
				  SLUICE_GROUP_MAX_MEMBERS);
	if (port + slots - 1 > UINT16_MAX)
		return sluice_why(why, -EINVAL, "%u slots do not fit in the ports from %u", slots,
				  port);
	ret = sluice_address_resolve(&entry.address, host, &entry.named, why);
	for (__u32 i = 0; !ret && i < slots; i++) {
		sluice_address_set_port(&entry.address, port ? port + i : 0);
		listing->entries[listing->count++] = entry;
	}
	return ret;
}

static int sluice_listing_add(struct listing *listing, char *line, size_t len,
			      struct sluice_why why)
{
	char *carriage = strchr(line, '\r');

	if (strlen(line) != len)
		return sluice_why(why, -EINVAL, "it has a NUL byte: save the file as UTF-8");
	if (carriage && carriage[strspn(carriage, SPACE)])
		return sluice_why(why, -EINVAL,
				  "it ends in CR alone: save the file with LF or CRLF");
	line = sluice_line_trim(line);
	return *line ? sluice_hostline_parse(line, sluice_listing_add_host, listing, why) : 0;
}

static int sluice_listing_read(struct listing *listing, const char *path, struct sluice_why why)
{
	FILE *file = fopen(path, "re");
	char *line = NULL, reason[SLUICE_WHY_SIZE] = "";
	size_t capacity = 0;
	ssize_t len;
	int ret = 0;

	if (!file)
		return sluice_why(why, -errno, "%s: %m", path);
	while (!ret && (len = getline(&line, &capacity, file)) >= 0) {
		listing->line++;
		ret = sluice_listing_add(listing, line, len,
					 (struct sluice_why){ reason, sizeof(reason) });
	}
	if (ret)
		sluice_why(why, ret, "%s, line %u: %s", path, listing->line, reason);
	else if (!feof(file))
		ret = sluice_why(why, -errno, "%s: %m", path);
	else if (!listing->count)
		ret = sluice_why(why, -EINVAL, "%s names no host", path);
	free(line);
	fclose(file);
	return ret;
}

/* Loopback addresses will do only if all members have them. */
static int sluice_listing_leave_loopback(struct listing *listing, const char *path,
					 struct sluice_why why)
{
	struct entry *entry, *end = listing->entries + listing->count;
	bool spread = false;

	for (entry = listing->entries; entry < end; entry++)
		spread |= !sluice_address_is_loopback(&entry->address);
	for (entry = listing->entries; spread && entry < end; entry++) {
		if (!sluice_address_is_loopback(&entry->address))
			continue;
		if (!entry->named || sluice_address_leave_loopback(&entry->address))
			return sluice_why(why, -EINVAL,
					  "%s, line %u: the other hosts cannot reach loopback",
					  path, entry->line);
	}
	return 0;
}

static const struct entry *sluice_listing_find_twin(const struct listing *listing,
						    const struct entry *entry)
{
	for (const struct entry *other = listing->entries;
	     other < listing->entries + listing->count; other++) {
		if (other != entry &&
		    sluice_address_port(&other->address) == sluice_address_port(&entry->address) &&
		    sluice_address_same_host(&other->address, &entry->address))
			return other;
	}
	return NULL;
}

/* A member without a port gets the first from @first_port that its host has free. */
static int sluice_listing_give_ports(struct listing *listing, const char *path, __u16 first_port,
				     struct sluice_why why)
{
	__u32 port = first_port;

	for (__u32 i = 0; i < listing->count; i++) {
		struct entry *entry = &listing->entries[i];
		const struct entry *twin;

		/* The search goes on from one slot to the next, or it would take cubic time. */
		if (i && !sluice_address_same_host(&entry[-1].address, &entry->address))
			port = first_port;
		if (!sluice_address_port(&entry->address)) {
			do {
				if (port > UINT16_MAX)
					return sluice_why(why, -EINVAL,
							  "%s, line %u: no port is left for it",
							  path, entry->line);
				sluice_address_set_port(&entry->address, port++);
			} while (sluice_listing_find_twin(listing, entry));
		}
		twin = sluice_listing_find_twin(listing, entry);
		if (twin)
			return sluice_why(why, -EINVAL,
					  "%s, line %u: the same host and port as line %u", path,
					  twin->line, entry->line);
	}
	return 0;
}

/* On success the caller frees the addresses. */
int sluice_hosts_read(struct sluice_hosts *hosts, const char *path, __u16 first_port,
		      bool with_slots, struct sluice_why why)
{
	struct listing *listing = calloc(1, sizeof(*listing));
	int ret;

	if (!listing)
		return sluice_why(why, -ENOMEM, "%s: %m", path);
	listing->with_slots = with_slots;
	ret = sluice_listing_read(listing, path, why) ?:
	      sluice_listing_leave_loopback(listing, path, why) ?:
	      sluice_listing_give_ports(listing, path, first_port, why);
	if (ret)
		goto free_listing;
	hosts->addresses = calloc(listing->count, sizeof(*hosts->addresses));
	if (!hosts->addresses) {
		ret = sluice_why(why, -ENOMEM, "%s: %m", path);
		goto free_listing;
	}
	for (hosts->count = 0; hosts->count < listing->count; hosts->count++)
		hosts->addresses[hosts->count] = listing->entries[hosts->count].address;
free_listing:
	free(listing);
	return ret;
}
