// SPDX-License-Identifier: GPL-2.0-only
/* sluice enable: the BPF hook, which is pinned once for the host, and its list of running units. */
#include <bpf/bpf.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "enable.h"

#define PINS		"/sys/fs/bpf/sluice"
#define MAX_UNITS	4096

/* In the order of pinning, so that the last stands for all. */
enum { PIN_UNITS, PIN_OFFERED, PIN_UNLOADED, PIN_LOADED, PIN_CHOOSER, NR_PINS };

static const char * const pins[NR_PINS] = {
	PINS "/units", PINS "/offered", PINS "/unloaded", PINS "/loaded", PINS "/chooser",
};

static void unpin(void)
{
	for (int i = NR_PINS; i--;)
		unlink(pins[i]);
	rmdir(PINS);
}

static int make_object(int which, const int made[NR_PINS])
{
	static const struct bpf_map_create_opts sparse = {
		.sz = sizeof(sparse),
		.map_flags = BPF_F_NO_PREALLOC,
	};

	switch (which) {
	case PIN_UNITS:
		return bpf_map_create(BPF_MAP_TYPE_HASH, "sluice_units", sizeof(uint64_t),
				      UNIT_NAME_SIZE, MAX_UNITS, &sparse);
	case PIN_OFFERED:
		return bpf_map_create(BPF_MAP_TYPE_ARRAY, "sluice_offered", sizeof(uint32_t),
				      sizeof(uint32_t), 1, NULL);
	case PIN_CHOOSER:
		return bpf_attach_chooser(made[PIN_UNITS], made[PIN_OFFERED]);
	default:
		return bpf_attach_follower(made[PIN_OFFERED], which == PIN_LOADED);
	}
}

/* Returns zero if the hook is in place, or else an errno. */
int hook_install(void)
{
	int made[NR_PINS] = {}, count = 0, error = 0;

	if (!access(pins[NR_PINS - 1], F_OK))
		return 0;
	unpin();
	if (mkdir(PINS, 0700))
		return errno;
	for (; !error && count < NR_PINS; count++) {
		made[count] = make_object(count, made);
		error = made[count] < 0 ? -made[count] : -bpf_obj_pin(made[count], pins[count]);
	}
	while (count--) {
		if (made[count] >= 0)
			close(made[count]);
	}
	if (error)
		unpin();
	return error;
}

/* Has the hook convert sockets if the module can be loaded and does not drain, and else not. */
void hook_follow_module(void)
{
	int map = bpf_obj_get(pins[PIN_OFFERED]), probe;
	uint32_t key = 0, offered;

	if (map < 0)
		return;
	probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, IPPROTO_SLUICE_TCP);
	/* EPERM is from this namespace's net.sluice.tcp, and says nothing of other units. */
	offered = (probe >= 0 || errno == EPERM) && !module_is_draining();
	/* The probe holds the module, so no unloading can come before the update. */
	bpf_map_update_elem(map, &key, &offered, BPF_ANY);
	if (probe >= 0)
		close(probe);
	close(map);
}

/* Returns zero, or an errno. */
int hook_add(const char *unit, uint64_t cgroup)
{
	int map = bpf_obj_get(pins[PIN_UNITS]), error;
	char name[UNIT_NAME_SIZE] = "";

	if (map < 0)
		return -map;
	snprintf(name, sizeof(name), "%s", unit);
	error = -bpf_map_update_elem(map, &cgroup, name, BPF_ANY);
	close(map);
	hook_follow_module();
	return error;
}

/* A template, such as getty@.service, stands for its instances. */
static bool is_named_by(const char *name, const char *unit)
{
	const char *type = strrchr(name, '.');

	if (!unit_is_template(unit))
		return !strcmp(name, unit);
	return !strncmp(name, unit, strcspn(unit, "@") + 1) && type &&
	       !strcmp(type, strrchr(unit, '.'));
}

void hook_remove(const char *unit)
{
	int map = bpf_obj_get(pins[PIN_UNITS]);
	char name[UNIT_NAME_SIZE];
	uint64_t key, next;
	bool more;

	if (map < 0)
		return;
	for (more = !bpf_map_get_next_key(map, NULL, &next); more;) {
		key = next;
		more = !bpf_map_get_next_key(map, &key, &next);
		if (!bpf_map_lookup_elem(map, &key, name) && is_named_by(name, unit))
			bpf_map_delete_elem(map, &key);
	}
	close(map);
}

void hook_remove_if_unused(void)
{
	int map = bpf_obj_get(pins[PIN_UNITS]);
	uint64_t key;

	if (map < 0)
		return;
	if (bpf_map_get_next_key(map, NULL, &key))
		unpin();
	close(map);
}
