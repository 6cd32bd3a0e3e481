/* SPDX-License-Identifier: GPL-2.0-only */
/* For the tests of migration. */
#ifndef SLUICE_TEST_MIGRATIONS_H
#define SLUICE_TEST_MIGRATIONS_H

#include "groups.h"

extern struct sluice_arena *arena;

/* All members call it. */
void open_arena(void);
struct sluice_object_status object_status(struct sluice_object *object);
/* Its root points to @len bytes of the pattern, from @offset. */
struct sluice_object *filled_object(size_t len, size_t offset);
void refill(struct sluice_object *object, size_t len, size_t offset);
/* Until its next step would not wait. */
void await_ready(struct sluice_object *object);
/* Both steps, as an event loop takes them. */
void hand_over(struct sluice_object *object);

#endif /* SLUICE_TEST_MIGRATIONS_H */
