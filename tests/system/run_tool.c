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
	SAYS(126, "another architecture", "sluice run build/examples/ring_raw32");
	write_script("/run/static-script", "#! /bin/busybox sh\ngrep Seccomp: /proc/$$/status\n");
	SAYS(0, "Seccomp:\t2", "sluice run /run/static-script");
	SAYS(0, "another supervisor", "sluice run --all sluice run --all true");
	SAYS(126, "another supervisor", "sluice run --all sluice run --all --strict true");
	RUN("install -o %d -m 4755 /bin/true /run/setuid", NOBODY);
	SAYS(126, "gains privileges", "sluice run /run/setuid");
	SAYS(0, "no interface has an RDMA device", "unshare -n sluice run true");

	write_text("/proc/sys/net/sluice/tcp", "0");
	reload_afterwards();
	SAYS(1, "net.sluice.tcp is 0", "sluice run true");
	lose_module();
	SAYS(3, "the module is not loaded", "sluice run --strict true");
}

/* The client's shell starts two children that connect. The server greets each by @kind. */
static const char *greet_children(int kind, const char *prefix)
{
	int port, listener = serve_by(kind, SERVER_IP, &port), status;
	const char *output;

	for (int i = 0; server && i < 2; i++) {
		int fd = OK(accept(listener, NULL, NULL));

		EQUAL(write(fd, "greetings\n", 10), 10);
		close(fd);
	}
	if (server)
		return NULL;
	output = shell_output(&status, "%s sluice run bash -c 'for i in 1 2; do "
			      "cat < /dev/tcp/" SERVER_IP "/%d; done'", prefix, port);
	EQUAL(status, 0);
	EQUAL(count_lines(output, "^greetings$"), 2);
	return output;
}

TEST(run_uses_tcp_without_the_module, DEBIAN_KERNEL | LOCALHOST)
{
	const char *output;

	lose_module();
	output = greet_children(IPPROTO_TCP, "");
	if (client)
		EQUAL(count_lines(output, "the module is not loaded"), 1);
}

/* As under systemd's PrivateDevices=. */
TEST(run_needs_no_device_file, DEBIAN_KERNEL)
{
	const char *output;

	set_sysctl("fallback_ms", 20000);
	output = greet_children(IPPROTO_SLUICE,
				"unshare -m sh -c 'mount -t tmpfs none /dev && exec \"$@\"' sh");
	if (client) {
		EQUAL(count_lines(output, "."), 2);
		count_verified(20);
	}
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
