// SPDX-License-Identifier: GPL-2.0-only
/* sluice status: builds one JSON document, and prints it as it is or as tables. */
#include <arpa/inet.h>
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli.h"
#include "table.h"

#define NAME_OF(names, index) name_of(names, sizeof(names) / sizeof(const char *), index)

static const char help[] =
	"Usage: sluice status [--json]\n"
	"Show the RDMA devices, links, sockets and counters of this network namespace.\n"
	"\n"
	"  -j, --json  print one JSON object, which also has the counters that are zero\n"
	"  -h, --help  show this text\n";

static const char * const transports[] = {
	[SLUICE_TRANSPORT_MEMORY] = "memory",
	[SLUICE_TRANSPORT_INFINIBAND] = "InfiniBand",
	[SLUICE_TRANSPORT_ROCE] = "RoCE",
	[SLUICE_TRANSPORT_IWARP] = "iWARP",
};

static const char * const link_states[] = {
	[SLUICE_LINK_CONNECTING] = "connecting",
	[SLUICE_LINK_UP] = "up",
	[SLUICE_LINK_CLOSING] = "closing",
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

static void add_ip(json_object *object, const char *key, const struct sluice_ip *ip)
{
	char text[INET6_ADDRSTRLEN];
	struct in6_addr addr;

	memcpy(&addr, ip, sizeof(addr));
	if (IN6_IS_ADDR_V4MAPPED(&addr))
		add_text(object, key, inet_ntop(AF_INET, &addr.s6_addr[12], text, sizeof(text)));
	else
		add_text(object, key, inet_ntop(AF_INET6, &addr, text, sizeof(text)));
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
	add_text(row, "state", NAME_OF(link_states, link->status));
	add_text(row, "device", link->device);
	add_ip(row, "local", &link->local);
	add_ip(row, "remote", &link->remote);
	add_number(row, "slot", link->slot);
	add_number(row, "channels", link->channels);
	add_number(row, "bytes_sent", link->bytes_sent);
	add_number(row, "bytes_received", link->bytes_received);
	add_number(row, "sends", link->sends);
	add_number(row, "receives", link->receives);
	add_error(row, link->error);
}

static void describe_socket(json_object *row, const void *entry)
{
	const struct sluice_socket_entry *socket = entry;

	add_text(row, "type", socket->type == SOCK_STREAM ? "stream" : "unknown");
	add_text(row, "state", NAME_OF(socket_states, socket->state));
	add_ip(row, "local", &socket->local);
	add_number(row, "local_port", socket->local_port);
	if (socket->remote_port) {
		add_ip(row, "remote", &socket->remote);
		add_number(row, "remote_port", socket->remote_port);
	} else {
		add_text(row, "remote", NULL);
		add_text(row, "remote_port", NULL);
	}
	json_object_object_add(row, "link",
			       socket->link ? json_object_new_uint64(socket->link) : NULL);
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

static json_object *collect(void)
{
	json_object *status = json_object_new_object();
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
	json_object_object_add(status, "links",
			       collect_rows(device, SLUICE_LIST_LINKS,
					    sizeof(struct sluice_link_entry), describe_link));
	json_object_object_add(status, "sockets",
			       collect_rows(device, SLUICE_LIST_SOCKETS,
					    sizeof(struct sluice_socket_entry), describe_socket));
	json_object_object_add(status, "counters", collect_counters(device));
	close(device);
	return status;
}

static void format_size(char *cell, size_t size, json_object *row, json_object *value)
{
	(void)row;
	format_bytes(cell, size, json_object_get_uint64(value));
}

static void format_endpoint(char *cell, size_t size, json_object *row, json_object *value)
{
	bool local = value == json_object_object_get(row, "local");
	int port = json_object_get_int(json_object_object_get(row, local ? "local_port" :
									 "remote_port"));
	const char *ip = json_object_get_string(value);

	snprintf(cell, size, strchr(ip, ':') ? "[%s]:%d" : "%s:%d", ip, port);
}

static const struct column device_columns[] = {
	{ "DEVICE", "device", NULL },
	{ "TRANSPORT", "transport", NULL },
	{ "QUEUE", "receive_queue", NULL },
	{ "INTERFACE", "interface", NULL },
	{ "ADDRESS", "address", NULL },
	{ "ERROR", "error", NULL },
	{ 0 },
};

static const struct column link_columns[] = {
	{ "ID", "id", NULL },
	{ "STATE", "state", NULL },
	{ "DEVICE", "device", NULL },
	{ "LOCAL", "local", NULL },
	{ "REMOTE", "remote", NULL },
	{ "CHANNELS", "channels", NULL },
	{ "SENT", "bytes_sent", format_size },
	{ "RECEIVED", "bytes_received", format_size },
	{ "LAST-ERROR", "error", NULL },
	{ 0 },
};

static const struct column socket_columns[] = {
	{ "STATE", "state", NULL },
	{ "LOCAL", "local", format_endpoint },
	{ "REMOTE", "remote", format_endpoint },
	{ "LINK", "link", NULL },
	{ "RECV-Q", "receive_queue", NULL },
	{ "SEND-Q", "send_queue", NULL },
	{ "UID", "uid", NULL },
	{ 0 },
};

static void print_counters(json_object *counters)
{
	struct json_object_iter counter;
	bool any = false;

	puts("\nCounters");
	json_object_object_foreachC(counters, counter) {
		uint64_t value = json_object_get_uint64(counter.val);

		if (value)
			printf("  %-20s %" PRIu64 "\n", counter.key, value);
		any |= value > 0;
	}
	if (!any)
		puts("  all zero");
}

static void print_tables(json_object *status)
{
	table_print("Devices", json_object_object_get(status, "devices"), device_columns);
	table_print("\nLinks", json_object_object_get(status, "links"), link_columns);
	table_print("\nSockets", json_object_object_get(status, "sockets"), socket_columns);
	print_counters(json_object_object_get(status, "counters"));
}

int status_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	json_object *status;
	bool json = false;
	int option;

	while ((option = getopt_long(argc, argv, ":jh", long_options, NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option != 'j')
			option_error("status", option, argv);
		json = true;
	}
	if (optind < argc)
		usage_error("status", "unexpected argument '%s'", argv[optind]);

	status = collect();
	if (json)
		puts(json_object_to_json_string_ext(status, JSON_C_TO_STRING_PRETTY |
							    JSON_C_TO_STRING_SPACED));
	else
		print_tables(status);
	json_object_put(status);
	return EXIT_SUCCESS;
}
