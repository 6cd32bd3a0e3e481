// SPDX-License-Identifier: GPL-2.0-only
/* sluice status. */
#include <sys/prctl.h>

#include "outages.h"
#include "timing.h"

TEST(operate_status, ANY_FABRIC | CORE)
{
	int fd = pair();

	round_trip(fd);
	CHECK(STATUS_SHOWS("established *%s:%d ", local_ip(fd), local_port(fd)));
	RUN("sluice status --json | jq -e '.sockets[0] as $s | $s.local_port == %d and "
	    "(.links[] | select(.id == $s.link) | .state == \"up\" and .remote == \"%s\") and "
	    "any(.devices[]; .interface == \"eth1\") and .counters.bytes_sent >= 64' > /dev/null",
	    local_port(fd), peer_ip(fd));
}

TEST(operate_status_shows_only_own_processes, DEBIAN_KERNEL)
{
	const char *as_nobody = "setpriv --reuid nobody sluice status";
	int fd = pair();

	OK(fcntl(fd, F_SETFD, FD_CLOEXEC));
	OK(prctl(PR_SET_NAME, "odd\033name"));
	send_pattern(fd, 0, 123 + server);
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 123 + client);
	CHECK(STATUS_SHOWS("established .* %d  *[0-9]*  *[1-9][0-9.]* KiB  *0  *odd?name/%d *$",
			   123 + client, getpid()));
	CHECK(count_lines(shell_output(NULL, "%s", as_nobody), "established .* 0  *- *$"));
	RUN("%s --json | jq -e '.sockets[0].processes == []' > /dev/null", as_nobody);

	become(NOBODY);
	OK(prctl(PR_SET_DUMPABLE, 1));
	CHECK(STATUS_SHOWS("established .*/%d *$", getpid()));
	meet();
	recv_pattern(fd, 0, 123 + client);
}

TEST(operate_status_watches_rates, DEBIAN_KERNEL)
{
	int fd = pair();
	pid_t mover = OK(fork());
	const char *screen;

	while (!mover && client)
		send_pattern(fd, 0, PATTERN_MAX);
	while (!mover)
		recv_pattern(fd, 0, PATTERN_MAX);

	/* The rate is the change since the line before, over a little more than the interval. */
	RUN("sluice status -j -c 2 -i 1 | jq -se 'map(.links[] | select(.channels > 0)) | length == 2 "
	    "and ((.[1].%1$s - .[0].%1$s) / .[1].%2$s | . > 0.99 and . < 10)' > /dev/null",
	    server ? "bytes_received" : "bytes_sent", server ? "receive_rate" : "send_rate");
	screen = shell_output(NULL, "script -qec 'stty rows 30 cols 200; sluice status -w -c 6 -i 0.3' "
			      "/dev/null");
	EQUAL(count_lines(screen, "\033\\[HDevices"), 6);
	CHECK(count_lines(screen, " up .*iB/s"));
	meet();
	kill(mover, SIGKILL);
	OK(waitpid(mover, NULL, 0));
	meet();
	set_linger(fd, 0);
}

static long link_rtt_ms(void)
{
	return shell_number("sluice status --json | "
			    "jq '.links[] | select(.channels > 0) | .rtt_us / 1000 | floor'");
}

/* Only the client delays its packets, and only the client sends data. */
TEST(operate_status_shows_the_round_trip, DEBIAN_KERNEL)
{
	const long delay_ms = 100;
	int fd;

	path_prepare(0);
	fd = pair();
	round_trip(fd);
	CHECK(STATUS_SHOWS(" up .*/s  *[1-9][0-9]* [um]s "));
	meet();
	if (server) {
		recv_rest(fd, 0);
		return;
	}
	path_shape(0, "delay 100ms");
	for (long sent = 0, start = now_ms(); link_rtt_ms() < delay_ms / 2; sent++) {
		BETWEEN(now_ms() - start, 0, 30000);
		send_pattern(fd, sent, 1);
	}
	BETWEEN(link_rtt_ms(), delay_ms / 2, allow_stall(2 * delay_ms));
	OK(shutdown(fd, SHUT_WR));
}

TEST(operate_status_for_prometheus, DEBIAN_KERNEL)
{
	int fd = pair(), status;
	const char *text;

	round_trip(fd);
	text = shell_output(NULL, "sluice status --prometheus");
	EQUAL(count_lines(text, "^sluice_accepts_total %ld$", counter("accepts")), 1);
	CHECK(count_lines(text, "^sluice_link_up{link=\"[0-9]*\",local=\"%s\",remote=\"%s\"} 1$",
			  server ? SERVER_IP : CLIENT_IP, server ? CLIENT_IP : SERVER_IP));
	CHECK(count_lines(text, "^sluice_link_round_trip_seconds{.*} [0-9]*\\.0*[1-9][0-9]*$"));
	CHECK(count_lines(text, "^sluice_link_channels{.*} 1$"));
	shell_output(&status, "sluice status --prometheus --watch");
	EQUAL(status, 2);
	meet();
}

TEST(operate_status_passes_promtool, DEBIAN_KERNEL | FULL_ONLY)
{
	round_trip(pair());
	RUN("sluice status --prometheus > /run/sluice.prom && "
	    "$TOP/build/services/usr/bin/promtool check metrics < /run/sluice.prom");
}
