/* SPDX-License-Identifier: GPL-2.0-only */
/* Large transfers between the guests, and the paths that they take. */
#ifndef SLUICE_TEST_STRIPES_H
#define SLUICE_TEST_STRIPES_H

#include "adapters.h"

#define STRIPE_MIN	(4 * MIB)

enum transfer { BY_READ, BY_WRITE, BY_RENDEZVOUS, TRANSFERS };

extern const char *const transfer_names[TRANSFERS];

/* One guest's end. The client posts every READ and WRITE, and receives every rendezvous. */
struct bulk {
	struct ring *ring;
	struct end end;
	struct sluice_span memory;
	struct sluice_token token;
	uint64_t tag;
	uint64_t cookie;
	long started;
};

/* Both guests call these. */
struct bulk bulk_on(struct ring *ring, struct end end, struct sluice_span memory);
struct bulk bulk_open(size_t len);
/* Starts a transfer of all the memory, with new data. */
void bulk_start(struct bulk *bulk, enum transfer transfer);
/* Checks the data, and returns the client's milliseconds. */
long bulk_finish(struct bulk *bulk, enum transfer transfer);
/* Returns how many bytes went over stripes. */
long bulk_run(struct bulk *bulk, enum transfer transfer);
/* READs until a stripe has carried data. */
void bulk_await_stripe(struct bulk *bulk);

/* This guest's entry for the link's path on the guests' network @path, or zeros. */
struct sluice_path_entry path_entry(const struct bulk *bulk, int path);
int paths_connected(const struct bulk *bulk);

#endif /* SLUICE_TEST_STRIPES_H */
