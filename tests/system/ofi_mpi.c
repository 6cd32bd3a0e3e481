// SPDX-License-Identifier: GPL-2.0-only
/* Open MPI and MPICH on the libfabric provider. The server starts each job, through tests/apps. */
#include <sys/stat.h>

#include "fault_storm.h"
#include "ofi.h"
#include "outages.h"

#define MPIRUN		"$TOP/tests/apps/mpirun "
#define JOB_FOLDER	"/dev/shm/job"
#define RENDEZVOUS_WORDS (RENDEZVOUS_MIN / 8)
#define NETPIPE_SIZES	40
#define SAMPLE_PARTS	4
#define JOB_LIMIT_S	800

/* Both guests call it. The harness ends the process that starts the client's ranks. */
static void prepare_launcher(void)
{
	/* MPI spreads ranks over all devices, and the guests have no route between their networks. */
	setenv("FI_SLUICE_IFACE", "eth0", false);
	if (client) {
		ofi_start("exec " MPIRUN "serve");
		EVENTUALLY(count_lines(read_text("/proc/net/tcp"), ":1B6E 0*:0000 0A"));
	}
	meet();
}

static pid_t start_job(const char *command)
{
	return ofi_start("exec timeout --foreground %d " MPIRUN "%s", JOB_LIMIT_S, command);
}

static const char *join_job(pid_t job)
{
	int status;
	const char *output = ofi_join(job, &status);

	if (status)
		FAIL("the job exited with %d:\n%s", status, output);
	return output;
}

/* Both guests call it. Each must have got @bytes through its device. Returns the job's output. */
static const char *run_job(const char *command, long bytes)
{
	long received = counter("bytes_received") + counter("bytes_read");
	static char output[64 * KIB];

	if (server)
		snprintf(output, sizeof(output), "%s", join_job(start_job(command)));
	meet();
	received = counter("bytes_received") + counter("bytes_read") - received;
	CHECK(received >= bytes);
	count_verified(bytes);
	return output;
}

TEST(ofi_openmpi_netpipe, DEBIAN_KERNEL | FULL_ONLY)
{
	const char *output;

	prepare_launcher();
	output = run_job("openmpi 2 NPopenmpi -i -n 3 -p 0 -u 4194304", 16 * MIB);
	if (server && count_lines(output, "Integrity check passed") != NETPIPE_SIZES)
		FAIL("NetPIPE said:\n%s", output);
}

TEST(ofi_openmpi_hpcc, DEBIAN_KERNEL | FULL_ONLY)
{
	const char *results;

	RUN("sed 's/^1000 /200 /' $TOP/build/openmpi/usr/share/doc/hpcc/examples/_hpccinf.txt"
	    " > /dev/shm/hpccinf.txt; rm -f /dev/shm/hpccoutf.txt");
	prepare_launcher();
	run_job("openmpi 4 hpcc", 16 * MIB);
	if (client)
		return;
	results = read_text("/dev/shm/hpccoutf.txt");
	EQUAL(count_lines(results, "^Success=1$"), 1);
	EQUAL(count_lines(results, "^CommWorldProcs=4$"), 1);
	EQUAL(count_lines(results, "^MPIRandomAccess\\(_LCG\\)\\?_Errors=0$"), 2);
	EQUAL(count_lines(results, "FAILED"), 0);
}

static void run_sample(int part)
{
	char line[128], name[96], command[256];
	int ranks, count = 0, passed = 0, status;
	const char *output;
	long packets;
	FILE *sample;

	prepare_launcher();
	snprintf(command, sizeof(command), "%s/tests/apps/mpich.sample", getenv("TOP"));
	sample = fopen(command, "r");
	for (int i = 0; server && fgets(line, sizeof(line), sample);) {
		if (sscanf(line, "%95[a-zA-Z0-9_/] %d", name, &ranks) != 2 ||
		    i++ % SAMPLE_PARTS != part)
			continue;
		packets = ofi_packets();
		output = ofi_join(ofi_start("exec timeout --foreground 600 " MPIRUN
					    "mpich %d $TOP/build/mpich-tests/%s", ranks, name),
				  &status);
		count++;
		if (!status && !strcmp(output, " No Errors\n") && ofi_packets() > packets)
			passed++;
		else
			printf("# %s exited with %d:\n%s", name, status, output);
	}
	fclose(sample);
	meet();
	if (server) {
		note("%d of %d tests passed", passed, count);
		CHECK(passed == count && count == 100 / SAMPLE_PARTS);
	}
}

TEST(ofi_mpich_sample_1, DEBIAN_KERNEL | FULL_ONLY)
{
	run_sample(0);
}

TEST(ofi_mpich_sample_2, DEBIAN_KERNEL | FULL_ONLY)
{
	run_sample(1);
}

TEST(ofi_mpich_sample_3, DEBIAN_KERNEL | FULL_ONLY)
{
	run_sample(2);
}

TEST(ofi_mpich_sample_4, DEBIAN_KERNEL | FULL_ONLY)
{
	run_sample(3);
}

/* Starts tests/apps/mpi_job.c, which then waits after its first round if it is @held. */
static pid_t start_rounds(int ranks, long words, bool held)
{
	char command[256];

	if (client)
		return 0;
	RUN("rm -rf " JOB_FOLDER "; mkdir -m 777 " JOB_FOLDER "; cd " JOB_FOLDER "; echo 0 > zero;"
	    "install -o %d zero rounds; %s", NOBODY, held ? "touch hold" : ":");
	snprintf(command, sizeof(command), "mpich %d $TOP/build/bin/mpi-job " JOB_FOLDER " %ld", ranks,
		 words);
	return start_job(command);
}

/* Both guests call these. The first fails if the job has ended. */
static long rounds_made(pid_t job)
{
	long rounds = server ? read_number(JOB_FOLDER "/rounds") : 0;

	if (server && ofi_has_exited(job))
		FAIL("the job has ended early:\n%s", join_job(job));
	return rounds + exchange(rounds);
}

static void await_rounds(pid_t job, long more)
{
	for (long wanted = rounds_made(job) + more; rounds_made(job) < wanted;)
		sleep_ms(200);
}

static void stop_rounds(pid_t job)
{
	if (server) {
		RUN("cd " JOB_FOLDER "; touch stop; rm -f hold");
		EQUAL(count_lines(join_job(job), "rounds were right"), 1);
	}
	meet();
}

static int queue_pairs_of_job(int ranks)
{
	pid_t job = start_rounds(ranks, ranks * RENDEZVOUS_WORDS, true);
	int count;

	while (!rounds_made(job))
		sleep_ms(200);
	count = queue_pairs();
	meet();
	stop_rounds(job);
	return count;
}

/*
 * A guest holds the links that it dials to the other, those that the other dials, and both ends of
 * those to itself. Each has up to three queue pairs. The ranks' port numbers decide which are used.
 */
TEST(ofi_mpich_ranks_share_queue_pairs, DEBIAN_KERNEL | FULL_ONLY)
{
	long most = 4 * 3 * read_number("/proc/sys/net/sluice/links_per_peer");
	int few, many;

	prepare_launcher();
	few = queue_pairs_of_job(8);
	many = queue_pairs_of_job(16);
	note("%d queue pairs with 8 ranks, and %d with 16", few, many);
	BETWEEN(few, 1, most);
	BETWEEN(many, 1, most);
}

TEST(fault_ofi_mpich_outlives_queue_pairs_and_a_path, DEBUG_KERNEL | FULL_ONLY | ANY_FABRIC)
{
	long failed = 0, resumes = counter("links_resumed"), failovers = counter("failovers"), start;
	pid_t job;

	srandom(test_seed() + server);
	path_prepare(0);
	prepare_launcher();
	job = start_rounds(4, RENDEZVOUS_WORDS * 2, false);
	await_rounds(job, 4);
	start = rounds_made(job);
	while (failed < scaled(20, 20, 60) || rounds_made(job) < start + 8) {
		bool struck = break_pair("now", random() % 3 ? "link" : "rma", random(), 0);

		failed += struck + exchange(struck);
		sleep_ms(500 + random() % 1500);
	}
	await_rounds(job, 1);
	path_cut(0);
	await_rounds(job, 8);
	CHECK(counter("links_resumed") > resumes && counter("failovers") > failovers);
	start = rounds_made(job);
	stop_rounds(job);
	if (server)
		note("%ld rounds were right, through %ld failed queue pairs and a cut path", start,
		     failed);
}
