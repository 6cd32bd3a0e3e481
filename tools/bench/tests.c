// SPDX-License-Identifier: GPL-2.0-only
/* The list of tests. */
#include <string.h>

#include "bench.h"

#define SMALL	64
#define BULK	(64 << 10)
#define LARGE	(1 << 20)
#define OBJECT	(8 << 20)
#define RUNS(prefix, text) .client = prefix##_client, .server = prefix##_server, .summary = text
#define RING(prefix, text) .ring = true, RUNS(prefix, text)
#define GROUP(prefix, text) SOCK_STREAM, OBJECT, true, .group = true, RUNS(prefix, text)

const struct test bench_tests[] = {
	{ "stream-latency", SOCK_STREAM, SMALL, RUNS(latency, "round trips on a stream") },
	{ "message-latency", SOCK_RDM, SMALL, true, RUNS(latency, "the same with messages") },
	{ "datagram-latency", SOCK_RDM, SMALL, true, true,
	  RUNS(datagram, "the same with no connection") },
	{ "ring-latency", SOCK_RDM, SMALL, true, RING(ring_latency, "the same through rings") },
	{ "shared-latency", SOCK_STREAM, SMALL,
	  RUNS(shared, "round trips beside a bulk stream on the same link") },
	{ "stream-rate", SOCK_STREAM, SMALL, RUNS(flood, "small writes, one way") },
	{ "message-rate", SOCK_RDM, SMALL, true, RUNS(flood, "the same with messages") },
	{ "ring-rate", SOCK_RDM, SMALL, true, RING(ring_rate, "the same through rings") },
	{ "stream-bandwidth", SOCK_STREAM, BULK, RUNS(flood, "large writes, one way") },
	{ "zero-copy", SOCK_RDM, LARGE, true, RING(zero_copy, "messages between regions") },
	{ "read", SOCK_RDM, LARGE, true, RING(read, "one-sided READs") },
	{ "write", SOCK_RDM, LARGE, true, RING(write, "one-sided WRITEs") },
	{ "connect", SOCK_STREAM, 1, RUNS(connect, "connect and echo, with the link up") },
	{ "memory", SOCK_STREAM, 1, RUNS(memory, "the client's memory for each idle connection") },
	{ "cast-pipeline", GROUP(cast, "multicast in 32 blocks, to 7 members at the server") },
	{ "cast-chain", GROUP(cast, "the same in a chain") },
	{ "cast-tree", GROUP(cast, "the same in a binomial tree") },
	{ "cast-sequential", GROUP(cast, "the same to one after another") },
	{ "cast-unordered", SOCK_STREAM, LARGE, true, .group = true,
	  RUNS(cast, "multicast with the defaults") },
	{ "cast-ordered", SOCK_STREAM, LARGE, true, .group = true,
	  RUNS(cast, "the same in an ordered group") },
	{ "migrate", GROUP(migrate, "the time with no owner, with 64 dirty pages") },
	{ 0 },
};

/* Returns NULL if there is none. */
const struct test *test_find(const char *name)
{
	for (const struct test *test = bench_tests; test->name; test++) {
		if (!strcmp(name, test->name))
			return test;
	}
	return NULL;
}
