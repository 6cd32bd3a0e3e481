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

static int replace_devices(int paths, const char *profile, const char *module_args)
{
	char ip[32];

	if (unload_module() || shell("strict-profile %s", profile))
		return -1;
	for (int i = 0; i < paths; i++) {
		if (shell("rdma link del rxe%d && rdma link add rxe%d type rxe netdev eth%d",
			  i, i, i))
			return -1;
	}
	if (load_module(module_args))
		return -1;
	for (int i = 0; i < paths; i++) {
		snprintf(ip, sizeof(ip), "10.%d.0.%d", i + 1, server ? 1 : 2);
		EVENTUALLY(*address_entry(ip).device);
	}
	return 0;
}

static int restore_devices(const char *paths)
{
	return replace_devices(atoi(paths), getenv("PROFILE") ?: "none", "");
}

void use_adapter(const char *profile, const char *module_args)
{
	undo_call(restore_devices, "1");
	OK(replace_devices(1, profile, module_args));
	/* Whatever a test verifies must then have crossed the strict device. */
	write_text("/proc/sys/net/sluice/failover", "0");
	meet();
}

void use_two_adapters(const char *profile)
{
	undo_call(restore_devices, "2");
	OK(replace_devices(2, profile, ""));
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
