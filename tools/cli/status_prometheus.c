// SPDX-License-Identifier: GPL-2.0-only
/* sluice status: the counters and links, in Prometheus's text format. */
#include <string.h>

#include "status.h"

struct link_metric {
	const char *name;
	const char *type;
	const char *key;
	void (*print)(json_object *value);
	const char *help;
};

static void print_number(json_object *value)
{
	puts(json_object_get_string(value));
}

static void print_seconds(json_object *microseconds)
{
	printf("%.6f\n", json_object_get_double(microseconds) / 1e6);
}

static void print_is_up(json_object *state)
{
	printf("%d\n", !strcmp(json_object_get_string(state), "up"));
}

static const struct link_metric link_metrics[] = {
	{ "up", "gauge", "state", print_is_up, "Whether the link is up." },
	{ "channels", "gauge", "channels", print_number, "Connections on the link." },
	{ "round_trip_seconds", "gauge", "rtt_us", print_seconds, "The smoothed round trip." },
	{ "sent_bytes_total", "counter", "bytes_sent", print_number, "Bytes sent, with headers." },
	{ "received_bytes_total", "counter", "bytes_received", print_number,
	  "Bytes received, with headers." },
	{ "sent_packets_total", "counter", "sends", print_number, "Packets sent." },
	{ "received_packets_total", "counter", "receives", print_number, "Packets received." },
	{ "resumes_total", "counter", "resumes", print_number, "Replacements of the queue pair." },
	{ 0 },
};

static const char *text_of(json_object *row, const char *key)
{
	return json_object_get_string(json_object_object_get(row, key));
}

/* The device is no label, since a failover would then begin new series. */
static void print_link_metric(json_object *links, const struct link_metric *metric)
{
	printf("# HELP sluice_link_%s %s\n", metric->name, metric->help);
	printf("# TYPE sluice_link_%s %s\n", metric->name, metric->type);
	for (size_t i = 0; i < json_object_array_length(links); i++) {
		json_object *link = json_object_array_get_idx(links, i);
		json_object *value = json_object_object_get(link, metric->key);

		if (!value)
			continue;
		printf("sluice_link_%s{link=\"%s\",local=\"%s\",remote=\"%s\"} ", metric->name,
		       text_of(link, "id"), text_of(link, "local"), text_of(link, "remote"));
		metric->print(value);
	}
}

void status_print_prometheus(json_object *status)
{
	struct json_object_iter counter;

	json_object_object_foreachC(json_object_object_get(status, "counters"), counter) {
		printf("# HELP sluice_%s_total The counter %s of sluice status.\n", counter.key,
		       counter.key);
		printf("# TYPE sluice_%s_total counter\n", counter.key);
		printf("sluice_%s_total %s\n", counter.key, json_object_get_string(counter.val));
	}
	for (const struct link_metric *metric = link_metrics; metric->name; metric++)
		print_link_metric(json_object_object_get(status, "links"), metric);
}
