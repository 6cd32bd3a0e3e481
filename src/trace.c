// SPDX-License-Identifier: GPL-2.0-only
/* The tracepoints' code, which reads the structures of every layer. */
#include "channel/channel.h"
#include "link/state.h"

#define CREATE_TRACE_POINTS
#include "core/trace.h"

/* core/trace.h lists the states by number, for the tools that read an event's format. */
static_assert(SLUICE_LINK_S_DEAD == 8 && SLUICE_CHANNEL_ENDED == 4);
