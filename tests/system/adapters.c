// SPDX-License-Identifier: GPL-2.0-only
/* Putting the strict device in place of rxe0, and looking at what Sluice does with it. */
#include "adapters.h"

struct sluice_address_entry address_entry(const char *ip)
{
	struct sluice_address_entry *entries, found = {};
	in_addr_t wanted = inet_addr(ip);
	int count;

	entries = list_state(SLUICE_LIST_ADDRESSES, sizeof(*entries), &count);
	for (int i = 0; i < count; i++) {
		if (!entries[i].error && !memcmp(&entries[i].address.bytes[12], &wanted, 4))
			found = entries[i];
	}
	free(entries);
	return found;
}

static int replace_device(const char *profile, const char *module_args)
{
	if (unload_module() || shell("strict-profile %s && rdma link del rxe0 && "
				     "rdma link add rxe0 type rxe netdev eth0", profile) ||
	    load_module(module_args))
		return -1;
	EVENTUALLY(*address_entry(OWN_IP).device);
	return 0;
}

static int restore_device(const char *profile)
{
	return replace_device(profile, "");
}

void use_adapter(const char *profile, const char *module_args)
{
	undo_call(restore_device, "%s", getenv("PROFILE") ?: "none");
	OK(replace_device(profile, module_args));
	/* Whatever a test verifies must then have crossed the strict device. */
	write_text("/proc/sys/net/sluice/failover", "0");
	meet();
}

long strict_counter(const char *name)
{
	return read_field("/sys/kernel/debug/strict_rxe/counters", name);
}

struct sluice_link_entry link_of(int fd)
{
	struct sluice_link_entry *links, found = {};
	uint64_t id = socket_entry(fd).link;
	int count;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++) {
		if (links[i].id == id)
			found = links[i];
	}
	free(links);
	CHECK(found.id);
	return found;
}
