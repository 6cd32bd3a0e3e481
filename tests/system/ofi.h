/* SPDX-License-Identifier: GPL-2.0-only */
/* Programs on the libfabric provider. They run as an ordinary user with 8 MiB of memlock. */
#ifndef SLUICE_TEST_OFI_H
#define SLUICE_TEST_OFI_H

#include "messages.h"

#define OFI_MEMLOCK	(8 * MIB)

/* The limit for the programs that are started next. */
extern long ofi_memlock;

/* Makes this process that user, and has libfabric load the provider and no other. */
void ofi_enter(void);
/* Starts a shell command as that user, with its output in the file that ofi_join() reads. */
pid_t ofi_start(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool ofi_has_exited(pid_t child);
/* Returns the output, and gives the exit status. The text lasts as that of read_text(). */
const char *ofi_join(pid_t child, int *status);
/* What this guest's first device has sent and received. */
long ofi_packets(void);

#endif /* SLUICE_TEST_OFI_H */
