// SPDX-License-Identifier: GPL-2.0-only
/* What holds from the moment that the module is loaded. */
#include <sched.h>

#include "messages.h"

#define CONFIG		"/etc/sysctl.d/90-sluice-test.conf"
#define SETTINGS	"/proc/sys/net/sluice/"

static void configure(const char *text)
{
	int fd = OK(creat(CONFIG, 0644));

	EQUAL(write(fd, text, strlen(text)), strlen(text));
	close(fd);
}

static void check_restricted(void)
{
	CHECK(!strcmp(read_text(SETTINGS "allowed_prefixes"), "10.2.0.0/24 fd02::/64\n"));
	EQUAL(read_number(SETTINGS "tcp"), 0);
}

/* Until the server has done. Its module may be anywhere in its life, but never lets us in. */
static void keep_knocking(void)
{
	pid_t child = OK(fork());

	while (!child) {
		int fd = new_socket(SERVER_IP, 0);

		set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000);
		CHECK(connect_to(fd, SERVER_IP, UNUSED_PORT) && errno != ECONNREFUSED);
		close(fd);
		sleep_ms(5);
	}
	meet();
	EQUAL(waitpid(child, NULL, WNOHANG), 0);
}

TEST(safe_settings_hold_from_the_load, ANY_FABRIC)
{
	int home = OK(open("/proc/self/ns/net", O_RDONLY)), older;

	reload_afterwards();
	if (client) {
		meet();
		keep_knocking();
		return;
	}
	undo_call(unlink, CONFIG);
	configure("# As on Windows.\r\nnet.sluice.allowed_prefixes = 10.2.0.0/24, fd02::/64\r\n"
		  "kernel.no_such_key = 1\nnet/sluice/tcp=0");
	OK(unshare(CLONE_NEWNET));
	older = OK(open("/proc/self/ns/net", O_RDONLY));
	OK(setns(home, CLONE_NEWNET));
	OK(unload_module());
	meet();

	OK(load_module(""));
	check_restricted();
	EVENTUALLY(counter("links_forbidden"));
	EQUAL(counter("links_up"), 0);

	/* Any program can cause a load. */
	OK(unload_module());
	close(new_socket(SERVER_IP, 0));
	check_restricted();
	EVENTUALLY(counter("links_forbidden"));
	EQUAL(counter("links_up"), 0);
	meet();

	OK(setns(older, CLONE_NEWNET));
	check_restricted();
	OK(unshare(CLONE_NEWNET));
	check_restricted();
}

static void check_not_loaded(const char *config, const char *args, const char *cause)
{
	configure(config);
	FAILS(load_module(args), EINVAL);
	if (!strstr(shell_output(NULL, "dmesg | tail -n 12"), cause))
		FAIL("the kernel's log lacks \"%s\"", cause);
}

/* A slip must not leave the host open. */
TEST(safe_bad_setting_stops_the_load, DEBIAN_KERNEL | LOCALHOST)
{
	reload_module(NULL);
	undo_call(unlink, CONFIG);
	check_not_loaded("net.sluice.allowed_prefixes = \"10.2.0.0/24\"\n", "", "entry 1");
	check_not_loaded("net.sluice.allowed_prefix = 10.2.0.0/24\n", "", "sluice/allowed_prefix\n");
	check_not_loaded("\xef\xbb\xbfnet.sluice.tcp = 0\n", "", "net/sluice/tcp\n");
	check_not_loaded("net.sluice.tcp = off\n", "", "net.sluice.tcp");
	check_not_loaded("", "sysctl=/no/such/program", "Install procps");
	configure("net.sluice.tcp = off\n");
	OK(load_module("sysctl="));
}

static bool siw_listens(void)
{
	return strstr(shell_output(NULL, "ss -Hltn sport = 1005"), server ? "10.0.0.1" : "10.0.0.2");
}

TEST(safe_siw_is_left_alone, DEBUG_KERNEL | LOCALHOST | ANY_FABRIC)
{
	int fd;

	undo("rdma link del soft");
	RUN("rdma link add soft type siw netdev eth2");
	reload_module("siw_mended=0");
	CHECK(!siw_listens());
	fd = new_socket(SERVER_IP, 0);
	FAILS(connect_to(fd, server ? "10.0.0.2" : "10.0.0.1", UNUSED_PORT), EOPNOTSUPP);
	close(fd);
	CHECK(count_lines(shell_output(NULL, "sluice doctor"), "modprobe sluice siw_mended=1"));
	reload_module("siw_mended=1");
	CHECK(siw_listens());
}
