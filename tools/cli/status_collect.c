// SPDX-License-Identifier: GPL-2.0-only
/* sluice status: the module's state, as one JSON document. */
#include <err.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "status.h"

/* The least time that a rate is taken over. */
#define RATE_SECONDS	0.1

#define NAME_OF(names, index) name_of(names, sizeof(names) / sizeof(const char *), index)

static const char * const transports[] = {
	[SLUICE_TRANSPORT_INFINIBAND] = "InfiniBand",
	[SLUICE_TRANSPORT_ROCE] = "RoCE",
	[SLUICE_TRANSPORT_IWARP] = "iWARP",
};

static const char * const link_states[] = {
	[SLUICE_LINK_CONNECTING] = "connecting",
	[SLUICE_LINK_UP] = "up",
	[SLUICE_LINK_CLOSING] = "closing",
	[SLUICE_LINK_RESUMING] = "resuming",
	[SLUICE_LINK_FAILED] = "failed",
};

static const char * const socket_types[] = {
	[SOCK_STREAM] = "stream",
	[SOCK_RDM] = "message",
};

static const char * const socket_states[] = {
	[TCP_ESTABLISHED] = "established",
	[TCP_SYN_SENT] = "connecting",
	[TCP_FIN_WAIT1] = "fin-wait-1",
	[TCP_FIN_WAIT2] = "fin-wait-2",
	[TCP_CLOSE] = "closed",
	[TCP_CLOSE_WAIT] = "close-wait",
	[TCP_LAST_ACK] = "last-ack",
	[TCP_LISTEN] = "listening",
};

static const char *name_of(const char * const *names, size_t count, size_t index)
{
	return index < count && names[index] ? names[index] : "unknown";
}

/* Text that is absent or empty becomes null. */
static void add_text(json_object *object, const char *key, const char *text)
{
	json_object_object_add(object, key, text && *text ? json_object_new_string(text) : NULL);
}

static void add_number(json_object *object, const char *key, uint64_t number)
{
	json_object_object_add(object, key, json_object_new_uint64(number));
}

static void add_number_if(json_object *object, const char *key, bool present, uint64_t number)
{
	json_object_object_add(object, key, present ? json_object_new_uint64(number) : NULL);
}

static void add_ip(json_object *object, const char *key, const struct sluice_ip *ip)
{
	char text[ADDRESS_TEXT_SIZE];

	add_text(object, key, format_ip(text, ip));
}

static void add_error(json_object *object, int error)
{
	add_text(object, "error", error ? strerror(error) : NULL);
}

static void describe_device(json_object *row, const void *entry)
{
	const struct sluice_address_entry *address = entry;
	const char *queue = address->flags & SLUICE_ADDRESS_SRQ ? "shared" : "plain";
	char interface[IF_NAMESIZE];

	add_text(row, "device", address->device);
	add_text(row, "transport", address->error ? NULL : NAME_OF(transports, address->transport));
	add_text(row, "receive_queue", address->error ? NULL : queue);
	add_text(row, "interface", if_indextoname(address->ifindex, interface));
	add_ip(row, "address", &address->address);
	add_error(row, address->error);
}

static void describe_link(json_object *row, const void *entry)
{
	const struct sluice_link_entry *link = entry;

	add_number(row, "id", link->id);
	add_text(row, "state", NAME_OF(link_states, link->state));
	add_text(row, "device", link->device);
	add_ip(row, "local", &link->local);
	add_ip(row, "remote", &link->remote);
	if (memcmp(&link->via_local, &link->local, sizeof(link->local)) ||
	    memcmp(&link->via_remote, &link->remote, sizeof(link->remote))) {
		add_ip(row, "via_local", &link->via_local);
		add_ip(row, "via_remote", &link->via_remote);
	} else {
		add_text(row, "via_local", NULL);
		add_text(row, "via_remote", NULL);
	}
	add_number(row, "slot", link->slot);
	add_number(row, "traffic_class", link->traffic_class);
	add_number_if(row, "rtt_us", link->rtt_us, link->rtt_us);
	add_number(row, "channels", link->channels);
	add_number(row, "bytes_sent", link->bytes_sent);
	add_number(row, "bytes_received", link->bytes_received);
	add_number(row, "sends", link->sends);
	add_number(row, "receives", link->receives);
	add_number(row, "resumes", link->resumes);
	add_error(row, link->error);
	add_text(row, "reason", link->reason);
}

static void describe_path(json_object *row, const void *entry)
{
	const struct sluice_path_entry *path = entry;

	add_number(row, "link", path->link);
	add_text(row, "device", path->device);
	add_ip(row, "local", &path->local);
	add_ip(row, "remote", &path->remote);
	add_number(row, "share", path->share);
	add_number(row, "bytes", path->bytes);
	add_error(row, path->error);
}

static void describe_socket(json_object *row, const void *entry)
{
	const struct sluice_socket_entry *socket = entry;
	/* A connection that has ended is in the same state, but names its peer. */
	bool connectionless = socket->type == SOCK_RDM && socket->state == TCP_CLOSE &&
			      !socket->remote_port;

	add_text(row, "type", NAME_OF(socket_types, socket->type));
	add_text(row, "state",
		 connectionless ? "connectionless" : NAME_OF(socket_states, socket->state));
	add_ip(row, "local", &socket->local);
	add_number(row, "local_port", socket->local_port);
	if (socket->remote_port) {
		add_ip(row, "remote", &socket->remote);
		add_number(row, "remote_port", socket->remote_port);
	} else {
		add_text(row, "remote", NULL);
		add_text(row, "remote_port", NULL);
	}
	add_number_if(row, "link", socket->link, socket->link);
	add_number_if(row, "peers", connectionless, socket->peers);
	add_number_if(row, "channels", connectionless, socket->channels);
	add_number(row, "receive_queue", socket->receive_queue);
	add_number(row, "send_queue", socket->send_queue);
	add_number(row, "window", socket->window);
	add_number(row, "uid", socket->uid);
	add_number(row, "inode", socket->inode);
}

static json_object *collect_rows(int device, enum sluice_list_kind kind, size_t size,
				 void (*describe)(json_object *row, const void *entry))
{
	json_object *rows = json_object_new_array();
	size_t count;
	char *entries = device_list(device, kind, size, &count);

	for (size_t i = 0; i < count; i++) {
		json_object *row = json_object_new_object();

		describe(row, entries + i * size);
		json_object_array_add(rows, row);
	}
	free(entries);
	return rows;
}

static struct link_sample sample_links(int device)
{
	struct link_sample sample = { .time = now() };

	sample.links = device_list_links(device, &sample.count);
	return sample;
}

/* A count that has fallen is that of a module which was loaded again. */
static void add_rate(json_object *row, const char *key, uint64_t count, uint64_t before,
		     double seconds)
{
	add_number(row, key, (count < before ? count : count - before) / seconds);
}

static json_object *collect_links(int device, struct link_sample *last)
{
	double early = last->time + RATE_SECONDS - now(), seconds;
	json_object *rows = json_object_new_array();
	struct link_sample sample;

	if (last->count && early > 0)
		usleep(early * 1e6);
	sample = sample_links(device);
	seconds = sample.time - last->time;
	for (const struct sluice_link_entry *link = sample.links, *old;
	     link < sample.links + sample.count; link++) {
		json_object *row = json_object_new_object();

		old = find_link(last->links, last->count, link->id) ?: link;
		describe_link(row, link);
		add_rate(row, "send_rate", link->bytes_sent, old->bytes_sent, seconds);
		add_rate(row, "receive_rate", link->bytes_received, old->bytes_received, seconds);
		json_object_array_add(rows, row);
	}
	free(last->links);
	*last = sample;
	return rows;
}

static json_object *collect_counters(int device)
{
	json_object *counters = json_object_new_object();
	struct sluice_counter_entry *entries;
	size_t count;

	entries = device_list(device, SLUICE_LIST_COUNTERS, sizeof(*entries), &count);
	for (size_t i = 0; i < count; i++)
		add_number(counters, entries[i].name, entries[i].value);
	free(entries);
	return counters;
}

/* The device is not kept open, so that a watcher does not hold the module. */
json_object *status_collect(struct link_sample *sample, bool holders)
{
	json_object *status = json_object_new_object(), *sockets;
	bool draining = module_is_draining();
	int device = device_open();
	struct sluice_info info;

	if (ioctl(device, SLUICE_IOC_INFO, &info))
		err(EXIT_FAILURE, SLUICE_DEVICE_PATH);
	add_number(status, "api_version", info.api_version);
	add_number(status, "wire_version", info.wire_version);
	add_number(status, "service_port", info.service_port);
	add_number(status, "max_user_memory", info.max_user_memory);
	json_object_object_add(status, "devices",
			       collect_rows(device, SLUICE_LIST_ADDRESSES,
					    sizeof(struct sluice_address_entry), describe_device));
	if (!sample->links)
		*sample = sample_links(device);
	sockets = collect_rows(device, SLUICE_LIST_SOCKETS, sizeof(struct sluice_socket_entry),
			       describe_socket);
	status_add_processes(sockets);
	json_object_object_add(status, "links", collect_links(device, sample));
	json_object_object_add(status, "paths",
			       collect_rows(device, SLUICE_LIST_PATHS,
					    sizeof(struct sluice_path_entry), describe_path));
	json_object_object_add(status, "sockets", sockets);
	json_object_object_add(status, "draining", json_object_new_boolean(draining));
	json_object_object_add(status, "holders",
			       holders || draining ? status_collect_holders() : NULL);
	json_object_object_add(status, "counters", collect_counters(device));
	close(device);
	return status;
}

/* Only the links, without their rates, and the counters. Nothing here grows with the sockets. */
json_object *status_collect_counts(void)
{
	json_object *status = json_object_new_object();
	int device = device_open();

	json_object_object_add(status, "links",
			       collect_rows(device, SLUICE_LIST_LINKS,
					    sizeof(struct sluice_link_entry), describe_link));
	json_object_object_add(status, "counters", collect_counters(device));
	close(device);
	return status;
}
