// SPDX-License-Identifier: GPL-2.0-only
/* Queue pairs fail, in both guests, under every kind of traffic at once. */
#include "fault_storm.h"

#define BREAK_FILE	INJECT_FOLDER "break"
#define STRIKES_A_ROUND	6

/* What the file counts. The kinds of queue pair come first, and add up to all failures. */
static const char *const counted[] = {
	"hello", "resume", "query", "new_rma", "link", "rma", "now", "send", "cm",
};

enum { KINDS_OF_PAIR = 6, COUNTS = COUNT(counted) + PHASES };

static const char *const phase_names[PHASES] = { "rendezvous", "close" };
static atomic_bool wished[PHASES];
static atomic_long struck_in[PHASES];

/* Returns false if there is no such queue pair. tests/inject/breaker.c has the words. */
bool break_pair(const char *moment, const char *kind, long number, long delay_ms)
{
	int fd = OK(open(BREAK_FILE, O_WRONLY)), result;
	char text[64];

	result = write(fd, text, sprintf(text, "%s %s %ld %ld", moment, kind, number, delay_ms));
	if (result < 0)
		FAILS(result, ENOENT);
	close(fd);
	return result > 0;
}

void storm_enter(enum phase phase, unsigned int *seed)
{
	bool rma = phase == IN_RENDEZVOUS && rand_r(seed) % 2;

	if (!atomic_exchange(&wished[phase], false))
		return;
	if (break_pair("now", rma ? "rma" : "link", rand_r(seed), 0))
		struck_in[phase]++;
	else
		wished[phase] = true;
}

static long some_ms(void)
{
	return random() % 3 ? random() % 60 : 0;
}

static void strike(void)
{
	switch (random() % 10) {
	case 0:
		wished[random() % PHASES] = true;
		break;
	case 1:
		break_pair("send", "link", 1 + random() % 8, 0);
		break;
	case 2:
		break_pair(random() % 2 ? "now" : "send", "rma", 1 + random() % 4, 0);
		break;
	case 3:
		break_pair("cm", "new_rma", 1, some_ms());
		break_pair("now", "rma", random(), 0);
		break;
	case 4:
		break_pair("cm", "resume", 1 + random() % 2, some_ms());
		break_pair("now", "link", random(), 0);
		break;
	case 5:
		break_pair("cm", random() % 2 ? "hello" : "query", 1, some_ms());
		break;
	case 6:
		/* Again as soon as it is back, in the middle of what it sends anew. */
		break_pair("now", "link", random(), 0);
		break_pair("send", "link", 1 + random() % 3, 0);
		break;
	default:
		if (!break_pair("now", "link", random(), 0))
			break_pair("now", "resume", random(), 0);
	}
}

static void withdraw_orders(void)
{
	for (int i = 0; i < KINDS_OF_PAIR; i++) {
		break_pair("send", counted[i], 0, 0);
		break_pair("cm", counted[i], 0, 0);
	}
}

/* Of both guests. Returns the number of failures. */
static long count_failures(long counts[COUNTS])
{
	long total = 0;

	for (int i = 0; i < COUNTS; i++) {
		counts[i] = i < COUNT(counted) ? read_field(BREAK_FILE, counted[i]) :
						 struck_in[i - COUNT(counted)];
		counts[i] += exchange(counts[i]);
		total += i < KINDS_OF_PAIR ? counts[i] : 0;
	}
	return total;
}

/* So that a short storm has every kind too. Returns whether any is missing. */
static bool order_missing(const long counts[COUNTS])
{
	bool missing = false;

	for (int i = 0; i < COUNTS; i++) {
		if (counts[i])
			continue;
		missing = true;
		if (i >= COUNT(counted))
			wished[i - COUNT(counted)] = true;
		else if (i < KINDS_OF_PAIR)
			break_pair(i < 4 ? "cm" : "send", counted[i], 1, 0);
	}
	return missing;
}

static void load_afresh(void)
{
	/* Small enough for the storm to wear CQs out, and still refilled by 16. */
	reload_module("srq_size=128");
	set_sysctl("link_idle_ms", 100);
	meet();
}

TEST(fault_storm_of_queue_pair_failures, DEBUG_KERNEL | ANY_FABRIC)
{
	long wanted = scaled(30, 30, 1000), counts[COUNTS] = {}, total = 0, start;
	long striped = 0;
	unsigned int seed = 2 * test_seed() + server;
	char text[256] = "";

	srandom(seed);
	load_afresh();
	traffic_start(seed);
	start = now_ms();
	/* The harness ends a storm that never has every kind. */
	while (order_missing(counts) || total < wanted || !striped) {
		for (int i = 0; i < STRIKES_A_ROUND; i++) {
			sleep_ms(random() % 400);
			strike();
		}
		traffic_await_progress();
		total = count_failures(counts);
		striped = counter("bytes_striped");
		striped += exchange(striped);
	}
	withdraw_orders();
	traffic_finish();

	total = count_failures(counts);
	for (int i = 0; i < COUNTS; i++)
		sprintf(text + strlen(text), ", %s %ld", i < COUNT(counted) ? counted[i] :
			phase_names[i - COUNT(counted)], counts[i]);
	if (server)
		note("%ld failures in %ld s%s", total, (now_ms() - start) / 1000, text);
	note("%ld resumes, %ld packets sent again, %ld MiB on stripes", counter("links_resumed"),
	     counter("packets_resent"), counter("bytes_striped") / MIB);
	CHECK(counter("links_resumed") > 0);
	EQUAL(counter("protocol_errors"), 0);
}

/* A long storm now and then does this by chance. */
TEST(fault_storm_connect_outlasts_failed_dials, DEBUG_KERNEL | ANY_FABRIC)
{
	enum { DIALS = 6 };

	load_afresh();
	if (client)
		break_pair("cm", "hello", DIALS, 0);
	round_trip(pair());
	if (client)
		EQUAL(read_field(BREAK_FILE, "hello"), DIALS);
}

/* kvcache-ai/Mooncake#3299. Without a pause, even a debug guest makes dozens of attempts. */
TEST(fault_storm_retries_back_off, DEBUG_KERNEL | ANY_FABRIC)
{
	long window_ms = scaled(3, 3, 15) * 1000, attempts;
	int fd;

	load_afresh();
	fd = pair();
	round_trip(fd);
	break_pair("cm", "resume", INT32_MAX, 0);
	meet();
	if (client)
		CHECK(break_pair("now", "link", 0, 0));
	meet();
	send_pattern(fd, 0, 20 * KIB);
	sleep_ms(window_ms);
	attempts = counter("resume_attempts");
	EQUAL(events_now(fd), POLLOUT);
	note("%ld attempts in %ld s", attempts, window_ms / 1000);
	/* Six double the pause from 50 ms to 1 s, and chance may shorten that by half. */
	BETWEEN(attempts, 0, 6 + window_ms / 500);
	CHECK(attempts + exchange(attempts) >= 3);

	withdraw_orders();
	recv_pattern(fd, 0, 20 * KIB);
	round_trip(fd);
}
