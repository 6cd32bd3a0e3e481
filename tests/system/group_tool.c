// SPDX-License-Identifier: GPL-2.0-only
/* sluice cast, the examples, starting under mpiexec, and the benchmark's tests of groups. */
#include <sys/stat.h>

#include "groups.h"

#define DIR		"/run/group-tool"
#define CAST		"sluice cast -r " MEETING " "
#define LAUNCH		"HYDRA_LAUNCH: "

static void enter_directory(void)
{
	static const char hosts[] = SERVER_IP "\n" CLIENT_IP "\n" CLIENT_IP "\n";

	OK(mkdir(DIR, 0777));
	undo("rm -r " DIR);
	OK(chown(DIR, NOBODY, NOBODY));
	OK(chdir(DIR));
	write_file("hosts", hosts, strlen(hosts));
	OK(mkdir("out", 0777));
	OK(chown("out", NOBODY, NOBODY));
	limit_memlock(MEMLOCK);
}

static FILE *start(const char *command)
{
	char *line;
	FILE *output;

	OK(asprintf(&line, "exec 2>&1; %s", command));
	output = popen(line, "r");
	CHECK(output);
	free(line);
	return output;
}

/* It must end with @status, and have written @words. Returns all of that. */
static const char *finish(FILE *output, int status, const char *words)
{
	static char text[16 * KIB];
	int got;

	text[fread(text, 1, sizeof(text) - 1, output)] = '\0';
	got = pclose(output);
	if (got != status << 8 || !strstr(text, words))
		FAIL("status %#x, and no '%s' in: %s", got, words, text);
	return text;
}

static void check_copy(const char *path, size_t size, bool crossed)
{
	int fd = OK(open(path, O_RDONLY));
	char *data = malloc(size + 1);

	EQUAL(read(fd, data, size + 1), size);
	check_pattern(data, 0, size, crossed);
	free(data);
	close(fd);
}

static void make_source(size_t size)
{
	char *data = patterned(0, size);

	write_file("file", data, size);
	OK(chmod("file", 0754));
	free(data);
}

TEST(group_cast_tool_copies_files, DEBIAN_KERNEL)
{
	size_t size = scaled(1, 3, 150) * MIB + 17;
	struct stat status;
	FILE *second;

	enter_directory();
	make_source(size);
	write_file("out/copy", "old", 3);
	umask(022);
	become(NOBODY);
	if (server) {
		char *sum = strdup(shell_output(NULL, "xxh128sum -q file"));

		CHECK(strstr(finish(start("sluice cast -f hosts -p file out"), 0, sum),
			     ", 100%, "));
		free(sum);
		RUN(CAST "-q -n 2 --root 1 -s chain empty out/none");
		check_copy("out/none", 0, false);
		return;
	}
	second = start("sluice cast -f hosts file out/copy");
	finish(start("sluice cast -f hosts file out"), 0, "  out/file\n");
	finish(second, 0, "  out/copy\n");
	check_copy("out/file", size, true);
	check_copy("out/copy", size, false);
	OK(stat("out/file", &status));
	EQUAL(status.st_mode & 07777, 0754);
	EQUAL(count_lines(shell_output(NULL, "ls -A out"), "."), 2);
	write_file("empty", "", 0);
	RUN(CAST "-q -n 2 --root 1 empty out/none");
}

/* One member runs on each host, whatever its slots. Members that share a file write it once. */
TEST(group_cast_tool_makes_one_copy_for_each_host, DEBIAN_KERNEL)
{
	static const char hosts[] = "me@10.1.0.[1-2] slots=4\n", counts[] = "10.1.0.1:4\n";
	struct stat before, after;
	FILE *second;

	enter_directory();
	make_source(100 * KIB);
	write_file("hosts", counts, strlen(counts));
	finish(start("sluice cast -f hosts file out"), 1, "'10.1.0.1 slots=4' or '10.1.0.1 port=4'");
	write_file("hosts", hosts, strlen(hosts));
	finish(start("sluice cast -f hosts file out"), 0, server ? "  file\n" : "  out/file\n");
	if (client)
		check_copy("out/file", 100 * KIB, true);

	OK(stat("file", &before));
	second = start(server ? CAST "-n 4 -i 2 file ." : CAST "-n 4 -i 3 file ./out/../out/two");
	finish(start(server ? CAST "-n 4 -i 0 file ." : CAST "-n 4 -i 1 file out/two"), 0, "");
	finish(second, 0, "");
	OK(stat("file", &after));
	EQUAL(after.st_ino, before.st_ino);
	if (client)
		check_copy("out/two", 100 * KIB, true);
}

static void check_only_old_file(void)
{
	CHECK(!strcmp(read_text("out/file"), "old"));
	CHECK(!strcmp(shell_output(NULL, "ls -A out"), "file\n"));
}

TEST(group_cast_tool_leaves_no_partial_file, DEBIAN_KERNEL)
{
	FILE *output;
	int pid;

	enter_directory();
	make_source(2 * MIB);
	write_file("out/file", "old", 3);
	if (server) {
		finish(start("sluice cast file"), 2, "expected SOURCE and DEST");
		finish(start("sluice cast file out"), 2, "no launcher");
		finish(start("sluice cast -f file file out"), 1, "file, line 1: ");
	}
	finish(start(CAST "-n 2 absent out"), 1, server ? "absent: No such file" : "member 0 at");
	meet();
	/* The disk fills when half is written. */
	finish(start(server ? CAST "-n 2 file out" : "ulimit -f 2048; " CAST "-n 2 file out"), 1,
	       server ? "member 1 " : "File too large");
	check_only_old_file();
	meet();

	/* With blocks of one byte it would take hours, so the root surely dies midway. */
	output = start("echo $$; exec " CAST "-n 2 -b 1 file out");
	EQUAL(fscanf(output, "%d", &pid), 1);
	if (client)
		EVENTUALLY(strstr(shell_output(NULL, "ls -A out"), ".sluice-"));
	meet();
	if (server) {
		OK(kill(pid, SIGKILL));
		EQUAL(pclose(output), SIGKILL);
	} else {
		finish(output, 1, "member 0 at " MEETING " has died");
	}
	check_only_old_file();
}

/* The guests have no ssh, so the test starts each of mpiexec's proxies where it is told to. */
static const char *launch(const char *programs, int status, const char *words)
{
	char command[1024], *line = NULL;
	int fd = pair();
	FILE *mpiexec, *proxy = NULL;
	const char *output;
	size_t size;

	if (client) {
		command[OK(recv(fd, command, sizeof(command) - 1, MSG_WAITALL))] = '\0';
		shell("%s", command);
		close(fd);
		return NULL;
	}
	snprintf(command, sizeof(command),
		 "mpiexec.hydra -launcher manual -localhost 10.0.0.1 -hosts 10.0.0.1,10.0.0.2 %s",
		 programs);
	mpiexec = start(command);
	for (int proxies = 0; proxies < 2; proxies++) {
		if (getline(&line, &size, mpiexec) < 0 || strncmp(line, LAUNCH, strlen(LAUNCH)))
			FAIL("mpiexec says: %s", line);
		if (proxies)
			OK(send(fd, line + strlen(LAUNCH), strlen(line + strlen(LAUNCH)), 0));
		else
			proxy = start(line + strlen(LAUNCH));
	}
	close(fd);
	output = finish(mpiexec, status, words);
	pclose(proxy);
	return output;
}

TEST(group_starts_under_mpiexec, DEBIAN_KERNEL)
{
	const char *output;

	enter_directory();
	make_source(300 * KIB);
	output = launch("-n 3 sh -c '$TOP/build/examples/group_sum'", 0, "");
	if (server)
		EQUAL(count_lines(output, "^member [012] of 3, in epoch 1: the sum is 3$"), 3);
	launch("-n 2 sluice cast file out", 0, "  out/file\n");
	if (client)
		check_copy("out/file", 300 * KIB, true);
	launch("-n 1 sluice cast -t 2 file out : -n 1 true", 1, "member 1 has not come in time");
}

static void run_example(const char *name, const char *server_says, const char *client_says)
{
	char command[512], both[32 * KIB];
	FILE *second = NULL;

	snprintf(command, sizeof(command), "%s/build/examples/%s hosts", getenv("TOP"), name);
	if (client)
		second = start(command);
	strcpy(both, finish(start(command), 0, server ? server_says : ""));
	if (client && !strstr(strcat(both, finish(second, 0, "")), client_says))
		FAIL("%s says: %s", name, both);
	meet();
}

TEST(group_examples, DEBIAN_KERNEL)
{
	enter_directory();
	run_example("group_cast", "received 0: the sum is 8999955000050000",
		    "received 2400000: the sum is 8999955000050000");
	run_example("group_migrate", "", "3000 items, whose authors add up to 3000");
	run_example("group_mean", "the mean of 3 squares is 1.67", "the mean of 3 squares is 1.67");
	run_example("group_map", "", "15000 keys, whose digits add up to 262500");
	count_verified(client ? 2400000 : 0);
}

/* Member 0, which orders the commands, is killed when it has started. */
TEST(group_example_counter_outlives_a_member, DEBIAN_KERNEL)
{
	char command[512], line[64], *first;
	FILE *members[2];
	int pid, counter;

	enter_directory();
	snprintf(command, sizeof(command), "echo $$; exec %s/build/examples/group_counter hosts",
		 getenv("TOP"));
	for (int i = 0; i < (client ? 2 : 1); i++)
		members[i] = start(command);
	if (server) {
		EQUAL(fscanf(members[0], "%d %63[^\n]", &pid, line), 2);
		CHECK(!strcmp(line, "member 0 has started"));
		meet();
		OK(kill(pid, SIGKILL));
		pclose(members[0]);
		return;
	}
	for (int i = 0; i < 2; i++)
		EQUAL(fscanf(members[i], "%d %63[^\n]", &pid, line), 2);
	meet();
	first = strdup(finish(members[0], 0, "the counter is at "));
	finish(members[1], 0, first);
	EQUAL(sscanf(first, " the counter is at %d", &counter), 1);
	BETWEEN(counter, 200, 300);
	note("the counter is at %d", counter);
	count_verified(counter - 200);
	free(first);
}

TEST(group_starts_under_slurm, DEBIAN_KERNEL | FULL_ONLY)
{
	RUN("%s/tests/apps/slurm", getenv("TOP"));
	count_verified(client ? 3000000 : 0);
}

TEST(group_bench_tool, DEBIAN_KERNEL)
{
	const char *output;

	become(NOBODY);
	if (server)
		CHECK(fgetc(start("exec sluice bench --listen")) == 'S');
	meet();
	if (server)
		return;
	output = shell_output(NULL, "sluice bench --verify --json -t 0.01 -s 128K " SERVER_IP
			      " cast-tree cast-ordered migrate");
	/* A pipeline of one block is a tree. */
	EQUAL(count_lines(output, "\"root_copies\":3.00"), 2);
	EQUAL(count_lines(output, "\"\\(p50_us\\|no_writer_us\\|bytes_per_second\\)\":[1-9]"), 4);
}
