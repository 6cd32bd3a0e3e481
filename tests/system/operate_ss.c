// SPDX-License-Identifier: GPL-2.0-only
/* sluice ss. */
#include "fallback.h"

#define PORT	4711

/* A listener and one connection to it on localhost, for each family. */
static void open_sockets(int wanted)
{
	static const char *const ips[] = { "127.0.0.1", "::1" };

	protocol = wanted;
	for (int i = 0; i < COUNT(ips); i++) {
		int listener = listen_on(ips[i], PORT, 5), fd = new_socket(ips[i], 0), accepted;

		OK(bind_to(fd, ips[i], PORT + 1));
		OK(connect_to(fd, ips[i], PORT));
		accepted = OK(accept(listener, NULL, NULL));
		set_linger(fd, 0);
		set_linger(accepted, 0);
		send_pattern(fd, 0, 100);
		EVENTUALLY(ioctl_int(accepted, FIONREAD) == 100 && !ioctl_int(fd, SIOCOUTQ));
	}
	protocol = IPPROTO_SLUICE;
}

/* TCP and Sluice have the same sockets, so the two listings must have the same lines. */
TEST(operate_ss_lists_as_ss_does, DEBIAN_KERNEL | LOCALHOST)
{
	static const struct {
		const char *arguments;
		int lines;
	} cases[] = {
		{ "-n", 5 },
		{ "-Hna", 6 },
		{ "-Hnl4", 1 },
		{ "-Hn -f inet6", 2 },
		{ "-Hn state listening state syn-sent", 2 },
		{ "-Hn exclude established", 2 },
		{ "-Hn --ipv4 state connected sport = :4712 and", 1 },
	};
	const char *ours = "'( sport = :4711 or sport = :4712 )'";

	open_sockets(IPPROTO_TCP);
	open_sockets(IPPROTO_SLUICE);
	for (int i = 0; i < COUNT(cases); i++) {
		char *wanted = strdup(shell_output(NULL, "ss -t %s %s | sort", cases[i].arguments, ours));
		const char *got = shell_output(NULL, "sluice ss %s %s | sort", cases[i].arguments, ours);

		if (strcmp(got, wanted) || count_lines(got, ".") != cases[i].lines)
			FAIL("%s gives\n%s, and ss\n%s", cases[i].arguments, got, wanted);
		free(wanted);
	}
}

TEST(operate_ss_shows_processes_and_figures, DEBIAN_KERNEL)
{
	int fd = pair(), status;
	const char *text;

	round_trip(fd);
	text = shell_output(NULL, "sluice ss -HOnip");
	EQUAL(count_lines(text, "."), 1);
	CHECK(count_lines(text, "^ESTAB .* %s:%d .*pid=%d,fd=%d.* rtt:[0-9.]*[1-9].* "
			  "bytes_sent:64 bytes_received:64 ", local_ip(fd), local_port(fd), getpid(),
			  fd));
	CHECK(strstr(shell_output(&status, "sluice ss -E"), "would not reach"));
	EQUAL(status, 2);
	CHECK(strstr(shell_output(&status, "sluice ss -tu"), "use ss for other kinds"));
	EQUAL(status, 2);
	CHECK(strstr(shell_output(&status, "sluice ss state sleepy"), "wrong state name"));
	CHECK(status);
	meet();
}
