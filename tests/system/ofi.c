// SPDX-License-Identifier: GPL-2.0-only
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "ofi.h"

#define OUTPUT		"/run/ofi.log"

long ofi_memlock = OFI_MEMLOCK;

void ofi_enter(void)
{
	struct rlimit memlock = { ofi_memlock, ofi_memlock };
	char path[1024];

	snprintf(path, sizeof(path), "%s/build/lib/libfabric", getenv("TOP"));
	setenv("FI_PROVIDER_PATH", path, false);
	setenv("FI_PROVIDER", "sluice", true);
	setenv("HOME", "/dev/shm", true);
	setenv("TMPDIR", "/dev/shm", true);
	/* A library that Debian's libfabric loads would otherwise catch fatal signals. */
	setenv("IPATH_NO_BACKTRACE", "1", true);
	OK(chdir("/dev/shm"));
	OK(setrlimit(RLIMIT_MEMLOCK, &memlock));
	become(NOBODY);
	OK(prctl(PR_SET_DUMPABLE, 1));
}

pid_t ofi_start(const char *format, ...)
{
	int output = OK(open(OUTPUT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
	pid_t child = OK(fork());
	char *command;
	va_list args;

	if (child) {
		close(output);
		return child;
	}
	va_start(args, format);
	OK(vasprintf(&command, format, args));
	va_end(args);
	ofi_enter();
	OK(dup2(output, STDOUT_FILENO));
	OK(dup2(output, STDERR_FILENO));
	execl("/bin/sh", "sh", "-c", command, NULL);
	FAIL("cannot start a shell");
}

bool ofi_has_exited(pid_t child)
{
	siginfo_t info = {};

	OK(waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT));
	return info.si_pid;
}

const char *ofi_join(pid_t child, int *status)
{
	OK(TEMP_FAILURE_RETRY(waitpid(child, status, 0)));
	*status = WIFEXITED(*status) ? WEXITSTATUS(*status) : 128 + WTERMSIG(*status);
	return read_text(OUTPUT);
}

long ofi_packets(void)
{
	return rxe_counter("rxe0", "sent_pkts") + rxe_counter("rxe0", "rcvd_pkts");
}
