// SPDX-License-Identifier: GPL-2.0-only
/* sluice status: its document, as tables. */
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "status.h"
#include "table.h"

static void format_size(char *cell, size_t size, json_object *row, json_object *value)
{
	(void)row;
	format_bytes(cell, size, json_object_get_uint64(value));
}

static void format_rate(char *cell, size_t size, json_object *row, json_object *value)
{
	format_size(cell, size - strlen("/s"), row, value);
	strcat(cell, "/s");
}

static void format_microseconds(char *cell, size_t size, json_object *row, json_object *value)
{
	int us = json_object_get_int(value);

	(void)row;
	if (us < 10000)
		snprintf(cell, size, "%d us", us);
	else
		snprintf(cell, size, "%d ms", us / 1000);
}

static void format_per_cent(char *cell, size_t size, json_object *row, json_object *value)
{
	(void)row;
	snprintf(cell, size, "%d%%", json_object_get_int(value));
}

/* As "nginx/812", or "nginx/812+4" if four more have it. */
static void format_processes(char *cell, size_t size, json_object *row, json_object *value)
{
	size_t count = json_object_array_length(value);
	json_object *first = count ? json_object_array_get_idx(value, 0) : NULL;

	(void)row;
	if (first)
		snprintf(cell, size, count > 1 ? "%s/%d+%zu" : "%s/%d",
			 json_object_get_string(json_object_object_get(first, "name")),
			 json_object_get_int(json_object_object_get(first, "pid")), count - 1);
	else
		snprintf(cell, size, "-");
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
	{ "VIA", "via_remote", NULL },
	{ "CHANNELS", "channels", NULL },
	{ "SENT", "bytes_sent", format_size },
	{ "RECEIVED", "bytes_received", format_size },
	{ "SEND-RATE", "send_rate", format_rate },
	{ "RECV-RATE", "receive_rate", format_rate },
	{ "RTT", "rtt_us", format_microseconds },
	{ "RESUMES", "resumes", NULL },
	{ "LAST-FAILURE", "reason", NULL },
	{ 0 },
};

static const struct column path_columns[] = {
	{ "LINK", "link", NULL },
	{ "DEVICE", "device", NULL },
	{ "LOCAL", "local", NULL },
	{ "REMOTE", "remote", NULL },
	{ "SHARE", "share", format_per_cent },
	{ "MOVED", "bytes", format_size },
	{ "ERROR", "error", NULL },
	{ 0 },
};

static const struct column socket_columns[] = {
	{ "TYPE", "type", NULL },
	{ "STATE", "state", NULL },
	{ "LOCAL", "local", format_endpoint },
	{ "REMOTE", "remote", format_endpoint },
	{ "LINK", "link", NULL },
	{ "PEERS", "peers", NULL },
	{ "CHANNELS", "channels", NULL },
	{ "RECV-Q", "receive_queue", NULL },
	{ "SEND-Q", "send_queue", NULL },
	{ "WINDOW", "window", format_size },
	{ "UID", "uid", NULL },
	{ "PROCESS", "processes", format_processes },
	{ 0 },
};

static const struct column holder_columns[] = {
	{ "PID", "pid", NULL },
	{ "PROCESS", "name", NULL },
	{ "CGROUP", "cgroup", NULL },
	{ "SOCKETS", "sockets", NULL },
	{ "DEVICE-FILES", "device_files", NULL },
	{ 0 },
};

void status_print_holders(FILE *to, json_object *holders)
{
	table_print(to, "Holders of the module", holders, holder_columns);
}

static void print_counters(FILE *to, json_object *counters)
{
	struct json_object_iter counter;
	bool any = false;

	fputs("\nCounters\n", to);
	json_object_object_foreachC(counters, counter) {
		uint64_t value = json_object_get_uint64(counter.val);

		if (value)
			fprintf(to, "  %-20s %" PRIu64 "\n", counter.key, value);
		any |= value > 0;
	}
	if (!any)
		fputs("  all zero\n", to);
}

void status_print(FILE *to, json_object *status)
{
	json_object *holders = json_object_object_get(status, "holders");
	json_object *paths = json_object_object_get(status, "paths");

	if (json_object_get_boolean(json_object_object_get(status, "draining")))
		fputs("Draining: new connections use TCP if they may.\n\n", to);
	if (holders) {
		status_print_holders(to, holders);
		fputs("\n", to);
	}
	table_print(to, "Devices", json_object_object_get(status, "devices"), device_columns);
	table_print(to, "\nLinks", json_object_object_get(status, "links"), link_columns);
	if (json_object_array_length(paths))
		table_print(to, "\nPaths of READs and WRITEs", paths, path_columns);
	table_print(to, "\nSockets", json_object_object_get(status, "sockets"), socket_columns);
	print_counters(to, json_object_object_get(status, "counters"));
}
