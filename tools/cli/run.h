/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_CLI_RUN_H
#define SLUICE_CLI_RUN_H

#include <linux/seccomp.h>

#include "../preload/convert.h"

/* run_filter.c. Returns the descriptor for notifications, or -1 with errno set. */
int filter_install(bool strict);

/* run_serve.c */
bool serve_notifications(int listener, int watcher, struct seccomp_notif *request,
			 const struct conversion *conversion);

/* run_supervisor.c. Puts this process and its descendants under one. Returns zero, or an errno. */
int supervisor_start(const struct conversion *conversion);

#endif /* SLUICE_CLI_RUN_H */
