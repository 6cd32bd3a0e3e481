// SPDX-License-Identifier: GPL-2.0-only
/* sluice doctor: whether firewalls and other rules for TCP are what stops connections. */
#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "doctor.h"

static uint64_t sum_counters(const struct doctor *doctor, const char *one, const char *other)
{
	struct sluice_counter_entry *counters;
	uint64_t value = 0;
	size_t count;

	if (doctor->device < 0)
		return 0;
	counters = device_list(doctor->device, SLUICE_LIST_COUNTERS, sizeof(*counters), &count);
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(counters[i].name, one) || !strcmp(counters[i].name, other))
			value += counters[i].value;
	}
	free(counters);
	return value;
}

uint64_t count_local_verdicts(const struct doctor *doctor)
{
	return sum_counters(doctor, "connects_denied", "connects_diverted");
}

static void mend_rules(struct doctor *doctor, const char *where)
{
	mend(doctor, "sudo nft list ruleset; ip rule; sudo ip xfrm policy   # %sshows most rules; "
	     "a unit may also have IPAddressDeny=", where);
}

/* Reports a connect that has failed, if this host's rules have refused one since that count. */
bool report_local_rule(struct doctor *doctor, const char *place, uint64_t verdicts_before)
{
	if (count_local_verdicts(doctor) == verdicts_before)
		return false;
	report(doctor, VERDICT_PROBLEM, "%s: a rule of this host refuses, translates or encrypts "
	       "such a TCP connection, and so stops Sluice's", place);
	mend_rules(doctor, "");
	return true;
}

/* The host answers, so it allows this one's address, and only a rule can give EACCES. */
void check_port_rules(struct doctor *doctor, struct probe probe, int port)
{
	uint64_t verdicts = count_local_verdicts(doctor);
	struct addrinfo addr = *probe.addr;
	char place[ADDRESS_TEXT_SIZE];
	struct sockaddr_in6 to;
	double ms;
	int error;

	memcpy(&to, addr.ai_addr, addr.ai_addrlen);
	/* The port has the same place in both families. */
	to.sin6_port = htons(port);
	addr.ai_addr = (struct sockaddr *)&to;
	probe.addr = &addr;
	format_address(place, &to);
	error = probe_connect(&probe, SOCK_STREAM, &ms);

	doctor->check = "rules";
	if (!error || error == ECONNREFUSED) {
		report(doctor, VERDICT_OK, "no rule stops connections to %s%s", place,
		       error ? ", where no stream listens" : "");
	} else if (report_local_rule(doctor, place, verdicts)) {
		return;
	} else if (error == EACCES) {
		report(doctor, VERDICT_PROBLEM, "%s: a rule of that host refuses, translates or "
		       "encrypts such a TCP connection, and so stops Sluice's", place);
		mend_rules(doctor, "there; ");
	} else {
		report(doctor, VERDICT_PROBLEM, "%s: %s", place, explain_errno(error));
		mend(doctor, "sluice status   # there; shows its listeners and their queues");
	}
}

/* A firewall is meant to refuse, so what it has done so far is only a warning. */
void check_rules(struct doctor *doctor)
{
	uint64_t in = sum_counters(doctor, "opens_denied", "opens_diverted");
	uint64_t out = count_local_verdicts(doctor);

	doctor->check = "rules";
	if (!in && !out)
		return;
	report(doctor, VERDICT_WARNING, "this host's rules for TCP have stopped %" PRIu64
	       " incoming and %" PRIu64 " outgoing connections of Sluice", in, out);
	mend_rules(doctor, "");
}
