/* SPDX-License-Identifier: GPL-2.0-only */
/* The strict device of tests/strict, for tests that need one kind of adapter. */
#ifndef SLUICE_TEST_ADAPTERS_H
#define SLUICE_TEST_ADAPTERS_H

#include "outages.h"

/* The new device's counters start again, so the harness cannot check them. */
#define ON_ADAPTER	(STRICT_DEVICE | ANY_FABRIC | LOCALHOST)

/* Both guests call it. Path 0 has that profile for the test, and the module has no link. */
void use_adapter(const char *profile, const char *module_args);
/* The same for both paths, with failover. */
void use_two_adapters(const char *profile);
long strict_counter(const char *name);
/* The link that a connected socket uses. */
struct sluice_link_entry link_of(int fd);
/* The listing's entry for an IPv4 address, or zeros. */
struct sluice_address_entry address_entry(const char *ip);

#endif /* SLUICE_TEST_ADAPTERS_H */
