// SPDX-License-Identifier: GPL-2.0-only
/* The supervisor of sluice run, for programs that bypass libc. */
#include <sys/stat.h>

#include "fallback.h"

#define AS_NOBODY	"setpriv --reuid nobody --regid nogroup --clear-groups "
#define SUPERVISORS	"pgrep --runstates R,S,D,T -x sluice-run"
#define CGROUP		"/sys/fs/cgroup/supervised"
#define IDLERS		64

static void greet(int listener, int count)
{
	while (count--) {
		int fd = OK(accept(listener, NULL, NULL));

		EQUAL(read(fd, &(char){ 0 }, 1), 1);
		EQUAL(write(fd, "!", 1), 1);
		close(fd);
	}
}

static const char *supervisors(void)
{
	return shell_output(&(int){ 0 }, SUPERVISORS);
}

static int count_supervisors(void)
{
	return count_lines(supervisors(), ".");
}

TEST(run_all_converts_every_descendant, DEBIAN_KERNEL)
{
	int port, listener = serve(SERVER_IP, 4, &port), status;

	set_sysctl("fallback_ms", 20000);
	if (server) {
		greet(listener, 3);
		return;
	}
	RUN(AS_NOBODY "sluice run --all sh -ec 'connects-static " SERVER_IP " %1$d 1; "
	    "env -i %2$s/build/bin/connects " SERVER_IP " %1$d 1' > /dev/null", port, getenv("TOP"));
	CHECK(strstr(shell_output(&status, AS_NOBODY "sluice run sh -c 'connects-static " SERVER_IP
				  " %d 1; exit'", port), "refused"));
	CHECK(strstr(shell_output(&status, "sluice run --strict --to 10.2.0.0/16 connects-static "
				  SERVER_IP " %d 1", port), "unreachable"));
	/* Yama's default on some distributions. */
	write_afterwards("/proc/sys/kernel/yama/ptrace_scope",
			 strdupa(read_text("/proc/sys/kernel/yama/ptrace_scope")));
	write_text("/proc/sys/kernel/yama/ptrace_scope", "1");
	RUN(AS_NOBODY "sluice run connects-static " SERVER_IP " %d 1 > /dev/null", port);
	CHECK(strstr(shell_output(&status, AS_NOBODY "sluice run --all true"), "ptrace_scope"));
	count_verified(3);
	EVENTUALLY(!count_supervisors());
}

TEST(run_sets_no_new_privs_only_to_supervise, DEBIAN_KERNEL | LOCALHOST)
{
	static const char ask[] = "grep -cE '^(NoNewPrivs|Seccomp):.0' /proc/self/status";

	EQUAL(shell_number(AS_NOBODY "sluice run %s", ask), 2);
	EQUAL(shell_number("sluice run --all %s", ask), 1);
	EQUAL(shell_number(AS_NOBODY "sluice run --all %s || :", ask), 0);
}

/* The supervisor is root's, in the first cgroup and namespace. */
TEST(run_supervised_sockets_stay_their_callers, DEBIAN_KERNEL)
{
	int port, listener = serve(SERVER_IP, IDLERS, &port), fds[IDLERS], status;
	long before;

	set_sysctl("fallback_ms", 20000);
	if (server) {
		for (int i = 0; i < IDLERS; i++) {
			fds[i] = OK(accept(listener, NULL, NULL));
			EQUAL(get_int(fds[i], SOL_SLUICE, SLUICE_SO_PEER_UID), NOBODY);
		}
		meet();
		meet();
		for (int i = 0; i < IDLERS; i++)
			send_pattern(fds[i], 0, 30 * KIB);
		meet();
		return;
	}
	write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
	OK(mkdir(CGROUP, 0755));
	undo("echo 1 > " CGROUP "/cgroup.kill; until rmdir " CGROUP "; do sleep 0.1; done 2>&-");
	/* bash is out of the library's reach here, and reads nothing. */
	RUN("sluice run --all env -u LD_PRELOAD sh -c 'echo $$ > " CGROUP "/cgroup.procs; exec "
	    AS_NOBODY "bash -c \"for i in {1..%d}; do exec {fd}< /dev/tcp/" SERVER_IP "/%d; done; "
	    "kill -STOP \\$\\$\"' > /dev/null 2>&1 &", IDLERS, port);
	meet();
	before = read_number(CGROUP "/memory.current");
	meet();
	/* Softirq charges what arrives, so only the socket can have named the cgroup. */
	EVENTUALLY(read_number(CGROUP "/memory.current") - before > IDLERS * 15 * KIB);
	meet();
	CHECK(strstr(shell_output(&status, "sluice run --all unshare -n connects-static " SERVER_IP
				  " %d 1", port), "unreachable"));
}

static pid_t supervisor(bool newest)
{
	return shell_number(SUPERVISORS " %s", newest ? "--newest" : "--oldest");
}

/* The server has no TCP, so each connect needs the supervisor. */
TEST(run_outlives_the_death_of_its_supervisor, DEBIAN_KERNEL)
{
	int rounds = scaled(6, 6, 40), each = 30, port, listener = serve(SERVER_IP, 4, &port);
	char command[128];
	FILE *program;

	set_sysctl("fallback_ms", 20000);
	if (server) {
		greet(listener, (rounds + 1) * each);
		return;
	}
	EVENTUALLY(!count_supervisors());
	sprintf(command, "exec " AS_NOBODY "sluice run connects-static %s %d %d %d > /dev/null",
		SERVER_IP, port, each, rounds + 1);
	program = popen(command, "we");
	for (int round = 0; round < rounds; round++) {
		pid_t victim;

		EVENTUALLY(count_supervisors() == 2);
		victim = supervisor(round % 3);
		/* A signal for the whole service must not end it. */
		OK(kill(victim, SIGTERM));
		CHECK(fputs("\n", program) >= 0 && !fflush(program));
		sleep_ms(round % 7);
		OK(kill(victim, SIGKILL));
		EVENTUALLY(!count_lines(supervisors(), "^%d$", victim));
	}
	EQUAL(pclose(program), 0);
	count_verified((rounds + 1) * each);
	EVENTUALLY(!count_supervisors());
}

/* With both processes gone at once, a new connection must fail at once and not hang. */
TEST(run_fails_connects_without_a_supervisor, DEBIAN_KERNEL | LOCALHOST)
{
	int status;

	EVENTUALLY(!count_supervisors());
	CHECK(strstr(shell_output(&status, "sluice run --all sh -c 'until [ $(" SUPERVISORS
				  " -c) = 2 ]; do :; done; set -- $(" SUPERVISORS "); kill -STOP $@; "
				  "kill -KILL $@; connects-static 127.0.0.1 9 1'"),
		     strerror(ENOSYS)));
}
