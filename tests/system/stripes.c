// SPDX-License-Identifier: GPL-2.0-only
/* Large transfers between the guests, and the paths that they take. */
#include "stripes.h"

const char *const transfer_names[TRANSFERS] = { "READ", "WRITE", "rendezvous" };

struct bulk bulk_on(struct ring *ring, struct end end, struct sluice_span memory)
{
	return (struct bulk){
		.ring = ring,
		.end = end,
		.memory = memory,
		.token = ring_share(ring, &end, memory, SLUICE_GRANT_READ | SLUICE_GRANT_WRITE),
	};
}

struct bulk bulk_open(size_t len)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);

	return bulk_on(ring, end, ring_pages(ring, len));
}

static bool is_source(enum transfer transfer)
{
	return client == (transfer == BY_WRITE);
}

void bulk_start(struct bulk *bulk, enum transfer transfer)
{
	struct ring *ring = bulk->ring;

	bulk->tag++;
	bulk->cookie = 0;
	if (is_source(transfer))
		write_payload(span_memory(ring, bulk->memory), bulk->tag, bulk->memory.len);
	meet();
	bulk->started = now_ms();
	if (transfer == BY_RENDEZVOUS && server)
		bulk->cookie = ring_send_span(ring, &bulk->end, bulk->tag, bulk->memory, 0);
	else if (transfer == BY_RENDEZVOUS)
		bulk->cookie = ring_recv_span(ring, &bulk->end, bulk->memory, 0);
	else if (client && transfer == BY_READ)
		bulk->cookie = ring_read(ring, &bulk->end, bulk->memory, bulk->token, 0, 0);
	else if (client)
		bulk->cookie = ring_write(ring, &bulk->end, bulk->memory, bulk->token, 0, 0);
	ring_submit(ring);
}

/* The client's @value, in both guests. */
static long of_client(long value)
{
	long theirs = exchange(value);

	return client ? value : theirs;
}

long bulk_finish(struct bulk *bulk, enum transfer transfer)
{
	long ms;

	if (bulk->cookie)
		GIVES(bulk->ring, bulk->cookie, bulk->memory.len);
	ms = of_client(now_ms() - bulk->started);
	if (!is_source(transfer))
		span_verify(bulk->ring, bulk->memory, bulk->tag, 0);
	return ms;
}

long bulk_run(struct bulk *bulk, enum transfer transfer)
{
	long before = counter("bytes_striped");

	bulk_start(bulk, transfer);
	bulk_finish(bulk, transfer);
	return of_client(counter("bytes_striped") - before);
}

void bulk_await_stripe(struct bulk *bulk)
{
	EVENTUALLY(bulk_run(bulk, BY_READ));
}

struct sluice_path_entry path_entry(const struct bulk *bulk, int path)
{
	uint64_t link = socket_entry(bulk->end.fd).link;
	struct sluice_path_entry *entries, found = {};
	int count;

	entries = list_state(SLUICE_LIST_PATHS, sizeof(*entries), &count);
	for (int i = 0; i < count; i++) {
		if (entries[i].link == link && entries[i].local.bytes[13] == path + 1 &&
		    (!found.link || !entries[i].error))
			found = entries[i];
	}
	free(entries);
	return found;
}

int paths_connected(const struct bulk *bulk)
{
	uint64_t link = socket_entry(bulk->end.fd).link;
	struct sluice_path_entry *entries;
	int count, connected = 0;

	entries = list_state(SLUICE_LIST_PATHS, sizeof(*entries), &count);
	for (int i = 0; i < count; i++)
		connected += entries[i].link == link && !entries[i].error;
	free(entries);
	return connected;
}
