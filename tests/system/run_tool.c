// SPDX-License-Identifier: GPL-2.0-only
/* sluice run. */
#include <sys/stat.h>

#include "fallback.h"

#define SAYS(wanted, text, ...)							\
	({									\
		int _status;							\
		const char *_output = shell_output(&_status, __VA_ARGS__);	\
										\
		if (_status != (wanted) || !strstr(_output, text))		\
			FAIL("status %d: %s", _status, _output);		\
	})

static void write_script(const char *path, const char *text)
{
	int fd = OK(creat(path, 0755));

	OK(write(fd, text, strlen(text)));
	close(fd);
}

TEST(run_says_when_it_cannot_work, DEBIAN_KERNEL | LOCALHOST)
{
	OK(chdir(getenv("TOP") ?: "."));
	SAYS(0, "--strict", "sluice run --help");
	SAYS(2, "a program is needed", "sluice run --strict");
	SAYS(2, "'10.1.0.1/16' has bits set", "sluice run --to 10.0.0.0/8,10.1.0.1/16 true");
	SAYS(2, "'10.0.0.0/' has a bad length", "sluice run --to 10.0.0.0/ true");
	SAYS(2, "'db1' is not an address", "sluice run --to db1 true");
	SAYS(2, "at least one prefix", "sluice run --to , true");
	SAYS(7, "::1,localhost", "sluice run -t ::1 -t localhost sh -c 'echo $SLUICE_TO; exit 7'");
	SAYS(127, "No such file", "sluice run no-such-program");
	SAYS(126, "Permission denied", "sluice run /etc/passwd");
	SAYS(126, "is linked statically", "sluice run busybox true");
	SAYS(126, "another architecture", "sluice run build/examples/ring_raw32");
	write_script("/run/static-script", "#! /bin/busybox sh\n");
	SAYS(126, "/bin/busybox is linked statically", "sluice run /run/static-script");
	RUN("install -o %d -m 4755 /bin/true /run/setuid", NOBODY);
	SAYS(126, "gains privileges", "sluice run /run/setuid");
	SAYS(0, "no interface has an RDMA device", "unshare -n sluice run true");

	write_text("/proc/sys/net/sluice/tcp", "0");
	reload_afterwards();
	SAYS(1, "net.sluice.tcp is 0", "sluice run true");
	reload_module(NULL);
	SAYS(3, "the module is not loaded", "sluice run true");
}

/* The server has only TCP, and then only Sluice. A shell's child connects, and passes it on. */
TEST(run_converts_children, DEBIAN_KERNEL | CORE)
{
	static const char connects[] =
		"bash -c 'exec 3<> /dev/tcp/" SERVER_IP "/%d && exec cat <&3'";
	static const int kinds[] = { IPPROTO_TCP, IPPROTO_SLUICE };
	char command[128];

	set_sysctl("fallback_ms", 20000);
	for (int i = 0; i < COUNT(kinds); i++) {
		int port, listener = serve_by(kinds[i], SERVER_IP, &port), fd;

		if (server) {
			fd = OK(accept(listener, NULL, NULL));
			EQUAL(write(fd, "greetings", 9), 9);
			close(fd);
			continue;
		}
		sprintf(command, connects, port);
		if (kinds[i] == IPPROTO_TCP)
			SAYS(1, "Connection refused", "sluice run --strict %s", command);
		else
			SAYS(1, "unreachable", "sluice run --strict --to 10.2.0.0/16 %s", command);
		SAYS(0, "greetings", "sluice run env %s", command);
	}
	count_verified(client ? 9 : 0);
	if (client)
		CHECK(STATUS_SHOWS("^  fallback_refused  *[1-9]"));
}
