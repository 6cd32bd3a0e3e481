// SPDX-License-Identifier: GPL-2.0-only
/* What one test leaves behind must not reach the next. */
#include "harness.h"

static int is_alive(const char *pid)
{
	return !kill(atoi(pid), 0);
}

TEST(harness_kills_other_sessions, ANY_FABRIC | LOCALHOST)
{
	pid_t child = OK(fork());

	if (!child) {
		OK(setsid());
		pause();
		_exit(EXIT_FAILURE);
	}
	EVENTUALLY(getsid(child) == child);
	/* An undo runs after the harness has cleared up, and fails the test unless it returns 0. */
	undo_call(is_alive, "%d", child);
}
