// SPDX-License-Identifier: MIT
/* Finding a new member's own address and id, and whom it must call, in each of three ways. */
#include <stdlib.h>

#include "group.h"

/* As in a host file, a host's own name must not lead it to a loopback address. */
static int sluice_place_parse(union sluice_address *address, const char *text,
			      struct sluice_why why)
{
	bool named;
	int ret = sluice_address_parse(address, text, &named, why);

	if (!ret && named && sluice_address_is_loopback(address) && !strcasestr(text, "localhost"))
		sluice_address_leave_loopback(address);
	return ret;
}

static int sluice_place_listen(struct sluice_group *group, const union sluice_address *address,
			       struct sluice_why why)
{
	int ret = sluice_door_open(group, address);
	char text[SLUICE_ADDRESS_TEXT];

	if (ret == -ENOSPC)
		sluice_why(why, ret, "ports %u to %u are all taken: each member of a host needs two",
			   group->ports.first, group->ports.last);
	else if (ret)
		sluice_why(why, ret, "cannot listen on %s: %m",
			   sluice_address_format(address, text));
	return ret;
}

static __u16 sluice_place_default_port(const struct sluice_group *group)
{
	return group->ports.first ?: SLUICE_GROUP_PORT;
}

static bool sluice_place_is_anothers(int error)
{
	return error == -EADDRNOTAVAIL || error == -EADDRINUSE || error == -EAFNOSUPPORT;
}

/* Without an id, it is the first line that is this host's and that nobody has taken. */
static int sluice_place_by_file(struct sluice_group *group,
				const struct sluice_group_params *params, struct sluice_why why)
{
	struct sluice_hosts *hosts = &group->entry.hosts;
	int ret = sluice_hosts_read(hosts, params->host_file, sluice_place_default_port(group),
				    !(params->flags & SLUICE_GROUP_NO_SLOTS), why);
	bool taken = false;

	if (ret)
		return ret;
	group->entry.members = hosts->count;
	group->listed_only = true;
	if (group->own.id != SLUICE_NO_MEMBER) {
		if (group->own.id >= hosts->count)
			return sluice_why(why, -EINVAL, "%s has no member %u: its %u count from 0",
					  params->host_file, group->own.id, hosts->count);
		return sluice_place_listen(group, &hosts->addresses[group->own.id], why);
	}
	for (group->own.id = 0; group->own.id < hosts->count; group->own.id++) {
		ret = sluice_place_listen(group, &hosts->addresses[group->own.id], why);
		if (!sluice_place_is_anothers(ret))
			return ret;
		taken |= ret == -EADDRINUSE;
	}
	if (taken)
		return sluice_why(why, -EADDRINUSE, "this host's lines of %s are all taken",
				  params->host_file);
	return sluice_why(why, -EADDRNOTAVAIL, "no line of %s has an address of this host",
			  params->host_file);
}

/* Without ids, member 0 is whoever gets the address first. */
static int sluice_place_by_rendezvous(struct sluice_group *group,
				      const struct sluice_group_params *params,
				      struct sluice_why why)
{
	struct sluice_entry *entry = &group->entry;
	union sluice_address *meeting, own;
	__u32 id = group->own.id;
	int ret;

	entry->members = params->members;
	if (!entry->late && (!entry->members || entry->members > SLUICE_GROUP_MAX_MEMBERS))
		return sluice_why(why, -EINVAL,
				  "a rendezvous needs the number of members, from 1 to %u",
				  SLUICE_GROUP_MAX_MEMBERS);
	meeting = calloc(1, sizeof(*meeting));
	if (!meeting)
		return sluice_why(why, -ENOMEM, "%m");
	entry->hosts = (struct sluice_hosts){ meeting, 1 };
	ret = sluice_place_parse(meeting, params->rendezvous, why);
	if (ret)
		return ret;
	if (!sluice_address_port(meeting))
		sluice_address_set_port(meeting, sluice_place_default_port(group));

	if (!entry->late && (!id || id == SLUICE_NO_MEMBER)) {
		ret = sluice_place_listen(group, meeting, why);
		if (!id || !sluice_place_is_anothers(ret)) {
			group->own.id = 0;
			return ret;
		}
	}
	if (params->address)
		return sluice_place_parse(&own, params->address, why) ?:
		       sluice_place_listen(group, &own, why);
	ret = sluice_address_towards(&own, meeting);
	return ret ? sluice_why(why, ret, "cannot reach %s: %m", params->rendezvous) :
		     sluice_place_listen(group, &own, why);
}

static int sluice_place_by_launcher(struct sluice_group *group,
				    const struct sluice_group_params *params, struct sluice_why why)
{
	const char *given = params->address ?: secure_getenv("SLUICE_ADDRESS");
	union sluice_address own;
	int ret;

	if (params->flags & (SLUICE_GROUP_HAS_ID | SLUICE_GROUP_JOIN))
		return sluice_why(why, -EINVAL,
				  "an id, or joining later, needs a host file or a rendezvous");
	ret = given ? sluice_place_parse(&own, given, why) : sluice_address_of_device(&own);
	if (ret)
		return given ? ret :
			       sluice_why(why, ret, "cannot find an RDMA device's address: %m");
	ret = sluice_place_listen(group, &own, why) ?:
	      sluice_pmi_exchange(&group->entry.hosts, &group->own.id, &group->address,
				  &group->secret, group->timeout_ms, why);
	group->entry.members = group->entry.hosts.count;
	return ret;
}

int sluice_place_find(struct sluice_group *group, const struct sluice_group_params *params,
		      struct sluice_why why)
{
	int ret;

	group->own.id = params->flags & SLUICE_GROUP_HAS_ID ? params->id : SLUICE_NO_MEMBER;
	group->entry.late = params->flags & SLUICE_GROUP_JOIN;
	if (params->host_file && (params->rendezvous || params->address))
		return sluice_why(why, -EINVAL,
				  "a host file gives all the addresses, so give no other");
	if (params->host_file)
		ret = sluice_place_by_file(group, params, why);
	else if (params->rendezvous)
		ret = sluice_place_by_rendezvous(group, params, why);
	else
		ret = sluice_place_by_launcher(group, params, why);
	group->entry.founder = !group->entry.late && !group->own.id;
	return ret;
}
