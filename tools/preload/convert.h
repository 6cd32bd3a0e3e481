/* SPDX-License-Identifier: MIT */
/* Converting TCP sockets, for the preloaded library and for `sluice run`. */
#ifndef SLUICE_PRELOAD_CONVERT_H
#define SLUICE_PRELOAD_CONVERT_H

#include <stdbool.h>

#include "destinations.h"

struct conversion {
	bool strict;
	struct destinations destinations;
};

/*
 * Returns zero, or an errno: EPROTONOSUPPORT without the module, ESHUTDOWN while it drains, and
 * EINVAL for a socket that is in use.
 */
int convert_socket(int fd, const struct conversion *conversion);
/* Converts the listeners that socket activation has passed to this process. */
void convert_activated_listeners(void);

#endif /* SLUICE_PRELOAD_CONVERT_H */
