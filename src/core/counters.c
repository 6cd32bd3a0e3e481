// SPDX-License-Identifier: GPL-2.0-only
/* The counters of a network namespace. Their names are part of the interface. */
#include <linux/cpumask.h>
#include <linux/percpu.h>
#include <linux/string.h>

#include "counters.h"

static const char * const sluice_counter_names[SLUICE_NR_COUNTERS] = {
	[SLUICE_COUNT_CONNECTS] = "connects",
	[SLUICE_COUNT_ACCEPTS] = "accepts",
	[SLUICE_COUNT_REFUSALS] = "refusals",
	[SLUICE_COUNT_BACKLOG_FULL] = "backlog_full",
	[SLUICE_COUNT_OPENS_DROPPED] = "opens_dropped",
	[SLUICE_COUNT_OPENS_LIMITED] = "opens_limited",
	[SLUICE_COUNT_OPENS_DENIED] = "opens_denied",
	[SLUICE_COUNT_OPENS_DIVERTED] = "opens_diverted",
	[SLUICE_COUNT_OPENS_LEFT_TO_TCP] = "opens_left_to_tcp",
	[SLUICE_COUNT_OPENS_NO_ADDRESS] = "opens_no_address",
	[SLUICE_COUNT_OPENS_REDIRECTED] = "opens_redirected",
	[SLUICE_COUNT_WINDOWS_LIMITED] = "windows_limited",
	[SLUICE_COUNT_RESETS_SENT] = "resets_sent",
	[SLUICE_COUNT_RESETS_RECEIVED] = "resets_received",
	[SLUICE_COUNT_TIMEOUTS] = "timeouts",
	[SLUICE_COUNT_CLOSED_DROPPED] = "closed_dropped",
	[SLUICE_COUNT_TCP_ACCEPTS] = "tcp_accepts",
	[SLUICE_COUNT_CONNECTS_FORBIDDEN] = "connects_forbidden",
	[SLUICE_COUNT_CONNECTS_DENIED] = "connects_denied",
	[SLUICE_COUNT_CONNECTS_DIVERTED] = "connects_diverted",
	[SLUICE_COUNT_FALLBACK_OUTSIDE] = "fallback_outside",
	[SLUICE_COUNT_FALLBACK_REFUSED] = "fallback_refused",
	[SLUICE_COUNT_FALLBACK_REJECTED] = "fallback_rejected",
	[SLUICE_COUNT_FALLBACK_SILENT] = "fallback_silent",
	[SLUICE_COUNT_FALLBACK_REMEMBERED] = "fallback_remembered",
	[SLUICE_COUNT_FALLBACK_NO_DEVICE] = "fallback_no_device",
	[SLUICE_COUNT_FALLBACK_OPTION] = "fallback_option",
	[SLUICE_COUNT_FALLBACK_RULE] = "fallback_rule",
	[SLUICE_COUNT_FALLBACK_FAILED] = "fallback_failed",
	[SLUICE_COUNT_BYTES_SENT] = "bytes_sent",
	[SLUICE_COUNT_BYTES_RECEIVED] = "bytes_received",
	[SLUICE_COUNT_BYTES_HANDED_OVER] = "bytes_handed_over",
	[SLUICE_COUNT_BYTES_LENT] = "bytes_lent",
	[SLUICE_COUNT_MESSAGES_SENT] = "messages_sent",
	[SLUICE_COUNT_MESSAGES_RECEIVED] = "messages_received",
	[SLUICE_COUNT_MESSAGES_ANNOUNCED] = "messages_announced",
	[SLUICE_COUNT_WINDOWS_RECALLED] = "windows_recalled",
	[SLUICE_COUNT_CHANNELS_IDLED] = "channels_idled",
	[SLUICE_COUNT_PEERS_FORGOTTEN] = "peers_forgotten",
	[SLUICE_COUNT_PINGS] = "pings",
	[SLUICE_COUNT_RING_STALLS] = "ring_stalls",
	[SLUICE_COUNT_BUSY_POLLS] = "busy_polls",
	[SLUICE_COUNT_BYTES_READ] = "bytes_read",
	[SLUICE_COUNT_BYTES_WRITTEN] = "bytes_written",
	[SLUICE_COUNT_ATOMICS] = "atomics",
	[SLUICE_COUNT_RENDEZVOUS] = "rendezvous",
	[SLUICE_COUNT_KEYS_REGISTERED] = "keys_registered",
	[SLUICE_COUNT_LINKS_UP] = "links_up",
	[SLUICE_COUNT_LINKS_INTERRUPTED] = "links_interrupted",
	[SLUICE_COUNT_LINKS_RESUMED] = "links_resumed",
	[SLUICE_COUNT_FAILOVERS] = "failovers",
	[SLUICE_COUNT_RESUME_ATTEMPTS] = "resume_attempts",
	[SLUICE_COUNT_RESUMES_REFUSED] = "resumes_refused",
	[SLUICE_COUNT_PACKETS_RESENT] = "packets_resent",
	[SLUICE_COUNT_SENDS_GARBLED] = "sends_garbled",
	[SLUICE_COUNT_LINKS_FAILED] = "links_failed",
	[SLUICE_COUNT_LINKS_IDLED] = "links_idled",
	[SLUICE_COUNT_LINKS_REFUSED] = "links_refused",
	[SLUICE_COUNT_LINKS_UNCONFIRMED] = "links_unconfirmed",
	[SLUICE_COUNT_LINKS_FORBIDDEN] = "links_forbidden",
	[SLUICE_COUNT_LINKS_LIMITED] = "links_limited",
	[SLUICE_COUNT_DIAL_COLLISIONS] = "dial_collisions",
	[SLUICE_COUNT_DIALS_DELAYED] = "dials_delayed",
	[SLUICE_COUNT_SENDS] = "sends",
	[SLUICE_COUNT_BARE_SENDS] = "bare_sends",
	[SLUICE_COUNT_KEEPALIVES] = "keepalives",
	[SLUICE_COUNT_RECEIVE_STALLS] = "receive_stalls",
	[SLUICE_COUNT_PROTOCOL_ERRORS] = "protocol_errors",
	[SLUICE_COUNT_BAD_EARLY] = "bad_early",
	[SLUICE_COUNT_BAD_TRUNCATED] = "bad_truncated",
	[SLUICE_COUNT_BAD_RESERVED] = "bad_reserved",
	[SLUICE_COUNT_BAD_SEQUENCE] = "bad_sequence",
	[SLUICE_COUNT_BAD_CREDIT] = "bad_credit",
	[SLUICE_COUNT_BAD_ACK] = "bad_ack",
	[SLUICE_COUNT_BAD_FRAME_TYPE] = "bad_frame_type",
	[SLUICE_COUNT_BAD_FRAME_SIZE] = "bad_frame_size",
	[SLUICE_COUNT_BAD_CHANNEL] = "bad_channel",
	[SLUICE_COUNT_BAD_STATE] = "bad_state",
	[SLUICE_COUNT_BAD_WINDOW] = "bad_window",
	[SLUICE_COUNT_BAD_MESSAGE] = "bad_message",
	[SLUICE_COUNT_BAD_RECEIPT] = "bad_receipt",
	[SLUICE_COUNT_BAD_CALL] = "bad_call",
	[SLUICE_COUNT_BAD_ADDRESS] = "bad_address",
	[SLUICE_COUNT_BAD_OVERSIZED] = "bad_oversized",
};

u64 sluice_counters_read(struct sluice_counters __percpu *counters, enum sluice_counter which)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu_ptr(counters, cpu)->value[which]);
	return sum;
}

void sluice_counters_list(struct sluice_counters __percpu *counters,
			  struct sluice_listing *listing)
{
	struct sluice_counter_entry *entry;
	int i;

	for (i = 0; i < SLUICE_NR_COUNTERS; i++) {
		entry = sluice_listing_add(listing);
		if (!entry)
			continue;
		strscpy(entry->name, sluice_counter_names[i], sizeof(entry->name));
		entry->value = sluice_counters_read(counters, i);
	}
}
