// SPDX-License-Identifier: GPL-2.0-only
/*
 * Each allocation and each verbs call that can fail is made to fail.
 *
 * A clean run of a workload shows which sites it reaches, and from which callers. Each
 * of those then fails once: the workload must work or get an error in time, and must work
 * when it is run again. tests/guest looks for leaks at the end of the boot.
 *
 * SITES=FIRST-LAST keeps to the sites with those numbers, and prints each trial.
 */
#include <sys/pidfd.h>

#include "dmabufs.h"
#include "fault_inject.h"
#include "rules.h"

#define LINE_IP		"10.0.0.1"
#define SYSCTLS		"/proc/sys/net/sluice/"
#define TIMEOUT_MS	8000
/* The socket's timeout and 2 s, and time for the workload itself. */
#define DEADLINE_MS	(TIMEOUT_MS + 6000)
/* A queue pair is torn down some time after its workload has ended. */
#define AFTERMATH_MS	300
#define MAX_POINTS	1024

/* A site, as reached from one caller. */
struct point {
	int site;
	unsigned int caller;
	long hits, injected;
	char place[48], function[64], call[40];
};

struct points {
	int count;
	struct point at[MAX_POINTS];
};

/* The sites that never fail, on rxe or on siw. */
static const struct {
	const char *function, *call;
	bool on_rxe, on_siw;
} unreached[] = {
	/* They store into a reserved slot, which needs no memory. */
	{ "sluice_grant_add", "xa_store_bh", true, true },
	{ "sluice_export_get", "xa_store_bh", true, true },
	{ "sluice_export_register", "xa_store", true, true },
	{ "sluice_link_fill_id", "xa_store", true, true },
	/* Only with a DMA device, and only with more links than a workload has. */
	{ "sluice_device_is_coherent", NULL, true, true },
	{ "sluice_srq_arm", NULL, true, true },
	/* fault_inject_with_dmabufs has these. */
	{ "sluice_dmabuf_find_or_add", NULL, true, true },
	{ "sluice_dmabuf_map_create", NULL, true, true },
	{ "sluice_dmabuf_map_pin", NULL, true, true },
	{ "sluice_dmabuf_map_index", NULL, true, true },
	/* For iWARP only. */
	{ "sluice_rma_ctx_post_send", NULL, true, false },
	{ "sluice_flush_byte_create", NULL, true, false },
	{ "sluice_qp_connect_in_thread", NULL, true, false },
	{ "sluice_connect_thread", NULL, true, false },
	/* Not for iWARP. */
	{ "sluice_cm_request", NULL, false, true },
	{ "sluice_rma_ctx_post_slot", NULL, false, true },
	{ "sluice_witness_complete", NULL, false, true },
	{ "sluice_qp_quiesce", NULL, false, true },
	{ "sluice_srq_probe", NULL, false, true },
	{ "sluice_srq_create", NULL, false, true },
	{ "sluice_pool_post_locked", "ib_post_srq_recv", false, true },
};

/* Stands for loading the module, in place of a workload. */
static const struct workload loading = { "load", NULL, "", false };

/* Both guests keep the same list of what has failed, and in which of them. */
static struct {
	int site;
	unsigned int caller;
	bool in_server;
} fired[4 * MAX_POINTS];

static int fired_count, errors, listeners;
static long slowest_ms;
static int line_listener, line_port;
static const char *only;
static int first_site, last_site = MAX_POINTS;

static void read_points(struct points *points)
{
	const char *text = read_text(INJECT_FOLDER "sites");

	for (points->count = 0; *text; text = strchr(text, '\n') + 1) {
		struct point *point = &points->at[points->count++];
		char line[256];

		CHECK(points->count < MAX_POINTS);
		/* sscanf() would measure the whole text each time. */
		snprintf(line, sizeof(line), "%.*s", (int)strcspn(text, "\n"), text);
		EQUAL(sscanf(line, "%d %u %ld %ld %47s %63s %39s", &point->site, &point->caller,
			     &point->hits, &point->injected, point->place, point->function,
			     point->call), 7);
	}
}

static struct point find_point(const struct points *points, const struct point *wanted)
{
	for (int i = 0; i < points->count; i++) {
		if (points->at[i].site == wanted->site && points->at[i].caller == wanted->caller)
			return points->at[i];
	}
	return (struct point){};
}

static long times_injected(const struct point *point)
{
	static struct points now;

	read_points(&now);
	return find_point(&now, point).injected;
}

static int count_listeners(void)
{
	struct sluice_list_args args = { .kind = SLUICE_LIST_ADDRESSES };
	struct sluice_address_entry entries[16] = {};
	int device = OK(open(SLUICE_DEVICE_PATH, O_RDONLY)), count = 0;

	args.entry_size = sizeof(*entries);
	args.entries = (uintptr_t)entries;
	args.capacity = COUNT(entries);
	OK(ioctl(device, SLUICE_IOC_LIST, &args));
	close(device);
	for (unsigned int i = 0; i < args.count && i < args.capacity; i++)
		count += !entries[i].error;
	return count;
}

static void set_up_module(void)
{
	char text[16];

	sprintf(text, "%d", TIMEOUT_MS);
	write_text(SYSCTLS "timeout_ms", text);
	write_text(SYSCTLS "links_per_peer", "1");
	EVENTUALLY(count_listeners() >= listeners);
}

/* Returns false if the load failed, and then the module is loaded without @arm. */
static bool reload(const char *args, const char *arm)
{
	char text[128];
	int len = sprintf(text, "srq_size=16 %s ", args), result;

	strcpy(text + len, arm);
	meet();
	OK(unload_module());
	result = load_module(text);
	if (result && *arm) {
		FAILS(result, ENOMEM);
		text[len] = '\0';
	}
	if (result)
		OK(load_module(text));
	set_up_module();
	meet();
	return !result;
}

static int open_line(void)
{
	int line;

	protocol = IPPROTO_TCP;
	line = server ? OK(accept(line_listener, NULL, NULL)) : dial(LINE_IP, line_port);
	protocol = IPPROTO_SLUICE;
	set_int(line, IPPROTO_TCP, TCP_NODELAY, 1);
	return line;
}

/* Returns whether it worked in both guests. An error in one ends it in the other. */
static bool works(const struct workload *workload, const char *when)
{
	struct pollfd ends[2] = { { .events = POLLIN }, { open_line(), POLLRDHUP, 0 } };
	long start = now_ms(), ours, theirs;
	pid_t child = OK(fork());
	int status;

	if (!child)
		run_workload(workload, ends[1].fd);
	ends[0].fd = OK(pidfd_open(child, 0));
	if (!OK(poll(ends, workload->local ? 1 : 2, DEADLINE_MS)))
		FAIL("\"%s\" hangs %s", workload->name, when);
	if (!ends[0].revents)
		kill(child, SIGKILL);
	OK(waitpid(child, &status, 0));
	if (now_ms() - start > slowest_ms)
		slowest_ms = now_ms() - start;

	ours = WIFEXITED(status) ? WEXITSTATUS(status) :
	       WTERMSIG(status) == SIGKILL ? DESERTED : EXIT_FAILURE;
	if (ours != WORKED)
		shutdown(ends[1].fd, SHUT_WR);
	theirs = exchange(ours);
	close(ends[0].fd);
	close(ends[1].fd);
	if (ours == EXIT_FAILURE || (ours == DESERTED && theirs != GOT_ERROR))
		FAIL("\"%s\" went wrong %s", workload->name, when);
	return ours == WORKED && theirs == WORKED;
}

static void must_work(const struct workload *workload, const char *when)
{
	if (!works(workload, when))
		FAIL("\"%s\" got an error %s", workload->name, when);
}

/* What a clean run reaches in this guest. It leaves the module ready for a trial. */
static void survey(const struct workload *workload, struct points *reached)
{
	static struct points before;

	before.count = 0;
	if (workload->fresh)
		reload(workload->fresh, "");
	else
		must_work(workload, "at first");
	if (workload != &loading) {
		read_points(&before);
		must_work(workload, "without a fault");
		sleep_ms(AFTERMATH_MS);
	}
	read_points(reached);
	for (int i = 0; i < reached->count; i++)
		reached->at[i].hits -= find_point(&before, &reached->at[i]).hits;
}

static void arm(const struct point *point, int nth)
{
	char text[48];

	sprintf(text, "%d %u %d", point->site, point->caller, nth);
	write_text(INJECT_FOLDER "arm", text);
}

/* These two return whether the call failed. @nth is zero in the guest that only takes part. */
static bool fail_in_load(const struct point *point, int nth, const char *when, bool *worked)
{
	char text[64] = "";
	bool failed;

	if (nth)
		sprintf(text, "arm=%d,%u,%d", point->site, point->caller, nth);
	failed = !reload("", text) || (nth && times_injected(point));
	arm(point, 0);
	*worked = works(&link_workload, when);
	/* The RDMA core offers a device to a module only once. */
	if (!strcmp(point->function, "sluice_device_add"))
		reload("", "");
	return failed;
}

static bool fail_in_run(const struct workload *workload, const struct point *point, int nth,
			const char *when, bool *worked)
{
	long before;

	if (workload->fresh)
		reload(workload->fresh, "");
	before = nth ? times_injected(point) : 0;
	arm(point, nth);
	*worked = works(workload, when);
	if (nth && times_injected(point) == before)
		sleep_ms(AFTERMATH_MS);
	arm(point, 0);
	return nth && times_injected(point) > before;
}

static bool trial(const struct workload *workload, const struct point *point, int nth, bool victim)
{
	long start = now_ms();
	bool failed, worked;
	char when[256];

	sprintf(when, "with call %d of %s() in %s(), %s, failing in guest %d", nth, point->call,
		point->function, point->place, victim == server ? 1 : 2);
	if (workload == &loading)
		failed = fail_in_load(point, victim ? nth : 0, when, &worked);
	else
		failed = fail_in_run(workload, point, victim ? nth : 0, when, &worked);
	failed |= exchange(failed);
	if (only && victim)
		note("%s %s: %s, %ld ms", workload->name, when,
		     !failed ? "not reached" : worked ? "worked" : "error", now_ms() - start);
	if (!failed && !worked)
		FAIL("\"%s\" got an error before a run %s", workload->name, when);
	errors += !worked;

	memcpy(when, "past", 4);
	must_work(workload == &loading ? &link_workload : workload, when);
	return failed;
}

/* Setting up a link differs between its ends, so that fails in both. */
static bool has_fired(const struct workload *workload, const struct point *point)
{
	bool each_end = workload == &resume_workload ||
			(workload->fresh && !workload->local && workload != &loading);

	for (int i = 0; i < fired_count; i++) {
		if (fired[i].site == point->site && fired[i].caller == point->caller &&
		    (!each_end || fired[i].in_server == server))
			return true;
	}
	return false;
}

static bool is_wanted(const struct workload *workload, const struct point *point)
{
	return point->hits > 0 && point->site >= first_site && point->site <= last_site &&
	       !has_fired(workload, point);
}

/* The victim names a point, or none, and the other guest looks up its names. */
static bool agree_on(struct point *point, const struct points *known, bool victim, int *nth)
{
	long ours = (long)*nth << 48 | (long)point->site << 32 | point->caller;
	long theirs = exchange(ours), chosen = victim ? ours : theirs;

	for (int i = 0; i < known->count; i++) {
		if (known->at[i].site == (chosen >> 32 & 0xffff))
			*point = known->at[i];
	}
	point->caller = (uint32_t)chosen;
	*nth = chosen >> 48;
	return *nth;
}

/* Fails at most @limit of the points that the victim has reached, in a random order. */
static void fail_points(const struct workload *workload, struct points *reached, bool victim,
			int limit)
{
	for (int left = reached->count; limit;) {
		struct point point = {};
		int nth = 0;

		while (victim && left && !nth) {
			struct point *drawn = &reached->at[random() % left];

			point = *drawn;
			*drawn = reached->at[--left];
			reached->at[left] = point;
			/* A later call has more to undo. */
			if (is_wanted(workload, &point))
				nth = 1 + random() % (point.hits < 6 ? point.hits : 6);
		}
		if (!agree_on(&point, reached, victim, &nth))
			return;
		if (!trial(workload, &point, nth, victim) && !trial(workload, &point, 1, victim))
			continue;
		limit--;
		CHECK(fired_count < COUNT(fired));
		fired[fired_count].site = point.site;
		fired[fired_count].caller = point.caller;
		fired[fired_count++].in_server = victim == server;
	}
}

static void fail_workload(const struct workload *workload, int limit)
{
	static struct points reached;

	survey(workload, &reached);
	fail_points(workload, &reached, server, limit);
	fail_points(workload, &reached, client, limit);
}

static bool is_unreached(const struct point *point)
{
	for (int i = 0; i < COUNT(unreached); i++) {
		if (!strcmp(unreached[i].function, point->function) &&
		    (!unreached[i].call || !strcmp(unreached[i].call, point->call)) &&
		    (uses_siw() ? unreached[i].on_siw : unreached[i].on_rxe))
			return true;
	}
	return false;
}

static void check_every_site(void)
{
	static struct points all;
	int sites = 0, failed = 0, missed = 0;

	read_points(&all);
	for (const struct point *point = all.at; point < all.at + all.count; point++) {
		bool found = false;

		if (point->site < sites)
			continue;
		sites++;
		for (int i = 0; i < fired_count; i++)
			found |= fired[i].site == point->site;
		failed += found;
		if (!found && !is_unreached(point) && point->site >= first_site &&
		    point->site <= last_site) {
			note("never failed: %s() in %s(), %s", point->call, point->function,
			     point->place);
			missed++;
		}
	}
	note("%d of %d sites failed", failed, sites);
	EQUAL(missed, 0);
}

static void begin(void)
{
	srandom(test_seed());
	only = getenv("SITES");
	if (only)
		EQUAL(sscanf(only, "%d-%d", &first_site, &last_site), 2);
	protocol = IPPROTO_TCP;
	line_listener = serve(LINE_IP, 1, &line_port);
	protocol = IPPROTO_SLUICE;
	listeners = count_listeners();
	/* For the workload that has rules. */
	enter_new_cgroup();
	attach_verdict(BPF_CGROUP_INET4_CONNECT, true);
	attach_verdict(BPF_CGROUP_INET_EGRESS, true);
	be_in_cgroup(false);
	reload_afterwards();
	reload("", "");
}

static void report(void)
{
	if (server)
		note("%d calls failed, %d gave a program an error; the slowest run took %ld ms",
		     fired_count, errors, slowest_ms);
	CHECK(fired_count > 0 || only);
}

/* Its data is not counted, since most of it is in processes that may be killed. */
TEST(fault_inject_every_call, DEBUG_KERNEL | LOCALHOST)
{
	bool all = scaled(false, false, true);
	int count = 0, picks[2];

	begin();
	while (workloads[count].name)
		count++;
	for (int i = 0; i < COUNT(picks); i++)
		picks[i] = random() % count;

	for (int i = 0; i <= count; i++) {
		const struct workload *workload = i < count ? &workloads[i] : &loading;

		if (all || i == picks[0] || i == picks[1])
			fail_workload(workload, all ? MAX_POINTS : 1);
	}
	report();
	if (all && server)
		check_every_site();
}

/* The same calls as for a new link, but with sockets that have something to lose. */
TEST(fault_inject_during_resume, DEBUG_KERNEL | LOCALHOST | ANY_FABRIC)
{
	begin();
	fail_workload(&resume_workload, scaled(1, 1, MAX_POINTS));
	report();
}

TEST(fault_inject_with_dmabufs, DEBUG_KERNEL | ON_ADAPTER)
{
	static struct points reached;
	int before = dmabuf_count();

	use_adapter("mlx5", "");
	begin();
	survey(&dmabuf_workload, &reached);
	for (int i = 0; i < reached.count; i++) {
		if (!strstr(reached.at[i].function, "sluice_dmabuf_"))
			reached.at[i].hits = 0;
	}
	fail_points(&dmabuf_workload, &reached, server, scaled(1, 1, MAX_POINTS));
	report();
	EVENTUALLY(dmabuf_count() == before);
}
