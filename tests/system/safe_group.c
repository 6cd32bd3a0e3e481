// SPDX-License-Identifier: GPL-2.0-only
/* A group admits only its own. */
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "groups.h"
#include "messages.h"
#include "rules.h"

#define DIR		"/run/safe-group"
#define SECRET		"0123456789abcdef0123"
#define STRANGER	1001

static void enter_directory(void)
{
	umask(0);
	OK(mkdir(DIR, 0777));
	undo("rm -r " DIR);
	OK(chdir(DIR));
}

static const char *secret_file(const char *text)
{
	write_file("secret", text, strlen(text));
	OK(chmod("secret", 0640));
	return "secret";
}

static void check_refused(int id, int error, const char *words)
{
	EQUAL(try_group(id), -error);
	if (!strstr(group_why, words))
		FAIL("no '%s' in: %s", words, group_why);
}

static void check_members_work(void)
{
	int own = group_info().id, all[2];

	DONE(sluice_group_allgather(group, &own, sizeof(own), all));
	CHECK(all[0] == 0 && all[1] == 1);
	sluice_group_close(group);
}

/* A JOIN from a client that checks nothing itself. Returns the type of the answer. */
static int join_rudely(void)
{
	unsigned char join[72] = { 'S', 'G', 'R', 'P', 1, 0, 1, [33] = 0xff, [40] = 1, [64] = 1,
				   [66] = 1 };
	struct address to = address(SERVER_IP, MEETING_PORT);
	int fd = message_dial(&to);

	EQUAL(send(fd, join, sizeof(join), 0), sizeof(join));
	OK(recv(fd, join, sizeof(join), 0));
	close(fd);
	return join[6];
}

#define REFUSE	2

TEST(safe_group_admits_only_its_user, DEBIAN_KERNEL)
{
	enter_directory();
	if (client) {
		setfsuid(STRANGER);
		check_refused(1, EACCES, "is another user's");
		EQUAL(join_rudely(), REFUSE);
		setfsuid(0);
		group_params.secret_file = secret_file(SECRET);
		check_refused(1, EACCES, "only one of the two has any");
		group_params.secret_file = NULL;
	}
	open_group(client);
	check_members_work();
}

TEST(safe_group_secret_stands_in_for_the_user, DEBIAN_KERNEL)
{
	enter_directory();
	if (client) {
		check_refused(1, EACCES, "has another secret");
		EQUAL(join_rudely(), REFUSE);
		group_params.secret_file = secret_file(SECRET "4");
		check_refused(1, EACCES, "has another secret");
		secret_file("short\n");
		check_refused(1, EINVAL, "needs 16 bytes");
		OK(chmod(secret_file(SECRET), 0644));
		check_refused(1, EINVAL, "open to all users");
		group_params.secret_file = "none";
		check_refused(1, ENOENT, "none: No such file");
		OK(chown(secret_file("\xef\xbb\xbf " SECRET "\r\n\r\n"), STRANGER, 0));
		become(STRANGER);
		group_params.secret_file = NULL;
		OK(setenv("SLUICE_SECRET_FILE", "secret", true));
	} else {
		group_params.secret_file = secret_file(SECRET);
	}
	open_group(client);
	check_members_work();
}

/* The server has the port without the secret. It sends back whatever it gets, and no more. */
TEST(safe_group_secret_is_proved_both_ways, DEBIAN_KERNEL)
{
	int listener = server ? message_socket(SERVER_IP) : -1, fd, messages = 0;
	char data[256];
	long len;

	enter_directory();
	if (client) {
		group_params.secret_file = secret_file(SECRET);
		check_refused(1, EACCES, "has another secret");
		return;
	}
	OK(bind_to(listener, SERVER_IP, MEETING_PORT));
	OK(listen(listener, 1));
	fd = OK(accept(listener, NULL, NULL));
	for (; (len = recv(fd, data, sizeof(data), 0)) > 0; messages++) {
		CHECK(!memmem(data, len, SECRET, 8));
		EQUAL(send(fd, data, len, 0), len);
	}
	/* The challenge and the proof, and no JOIN. */
	EQUAL(messages, 2);
}

TEST(safe_group_keeps_to_its_host_file, DEBIAN_KERNEL)
{
	static const char hosts[] = SERVER_IP ":4000\n" CLIENT_IP "\n";

	enter_directory();
	write_file("hosts", hosts, strlen(hosts));
	if (client) {
		undo("ip address del 10.1.0.60/24 dev eth0");
		RUN("ip address add 10.1.0.60/24 dev eth0");
		group_params.address = "10.1.0.60";
		check_refused(1, EACCES, "a host file without the address");
	}
	group_params = (struct sluice_group_params){ .host_file = "hosts" };
	open_group(client);

	/* Nor does a stranger's message reach the program. */
	if (client) {
		struct sluice_peer peer = { .id = member_at(0).peer };
		int fd = endpoint(CLIENT_IP, 0);
		struct address to;

		OK(ioctl(sluice_group_socket(group), SLUICE_IOC_GET_PEER, &peer));
		to = address(SERVER_IP, ntohs(((struct sockaddr_in *)&peer.address)->sin_port));
		set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 300);
		SEND(fd, &to, 1, 10);
		NOTICE(fd, ETIMEDOUT, 1, 0);
	}
	meet();
	NO_MESSAGE(sluice_group_socket(group));
	check_members_work();
}

/* The client calls from an address of the server's family, which no line has. */
TEST(safe_group_of_both_families_may_need_a_secret, DEBIAN_KERNEL)
{
	static const char hosts[] = SERVER_IP ":4000\n[fd01::2]:4000\n";

	enter_directory();
	write_file("hosts", hosts, strlen(hosts));
	group_params = (struct sluice_group_params){ .host_file = "hosts" };
	group_params.timeout_usecs = 1000000;
	meet();
	check_refused(client, client ? EACCES : ETIMEDOUT, client ? "a host file without" : "member 1");
	meet();
	group_params.timeout_usecs = 0;
	group_params.secret_file = secret_file(SECRET);
	open_group(client);
	check_members_work();
}

TEST(safe_group_spans_two_networks, DEBIAN_KERNEL)
{
	if (client)
		group_params.address = "10.2.0.2";
	open_group(client);
	check_members_work();
}

static void use_program_socket(int id)
{
	int fd = sluice_group_socket(group), next = (id + 1) % 4;

	EQUAL(try_send_id(fd, NULL, member_at(next).peer, next, 100, 0), 100);
	RECV(fd, id, 100);
	DONE(sluice_group_barrier(group));
}

TEST(safe_group_keeps_to_its_ports, DEBIAN_KERNEL)
{
	nft_table("chain c { type filter hook input priority 0; ct state established accept; "
		  "iifname eth0 tcp dport != 6000-6003 reject; }");
	group_params.rendezvous = SERVER_IP;
	group_params.ports = "6000-6003";
	meet();
	run_members(4, use_program_socket);
	meet();

	group_params.ports = "6003-6000";
	check_refused(client, EINVAL, "'6003-6000' is not a range");
	group_params.ports = "6000-6001";
	endpoint(OWN_IP, 6001);
	check_refused(client, ENOSPC, "ports 6000 to 6001 are all taken");
	if (client) {
		group_params.ports = NULL;
		check_refused(1, EACCES, "a firewall rule");
	}
}

static void check_says(int wanted, const char *words, const char *command)
{
	int status;
	const char *output = shell_output(&status, "%s", command);

	if (status != wanted || !strstr(output, words))
		FAIL("status %d, and no '%s' in: %s", status, words, output);
}

#define CAST		"sluice cast -q -n 2 -r " MEETING " "
#define AS_STRANGER	"setpriv --reuid 1001 --regid 0 --clear-groups "

TEST(safe_cast_gives_a_stranger_nothing, DEBIAN_KERNEL)
{
	enter_directory();
	secret_file(SECRET);
	if (server) {
		write_file("file", "private", 7);
		OK(chmod("file", 0600));
		RUN(CAST "file copy && " CAST "--secret secret --ports 7000-7009 file copy");
		return;
	}
	check_says(1, "is another user's", AS_STRANGER CAST "file copy");
	FAILS(access("copy", F_OK), ENOENT);
	RUN(CAST "file copy && " AS_STRANGER CAST "--secret secret file shared");
	CHECK(!strcmp(read_text("copy"), "private") && !strcmp(read_text("shared"), "private"));
}

#define BENCH	"sluice bench -t 0.01 "

TEST(safe_bench_serves_only_its_user, DEBIAN_KERNEL)
{
	enter_directory();
	secret_file(SECRET);
	if (server) {
		CHECK(fgetc(popen("exec sluice bench --listen 2> /dev/null", "r")) == 'S');
		CHECK(fgetc(popen("exec sluice bench -l -p 4001 --secret secret 2> /dev/null",
				  "r")) == 'S');
	}
	meet();
	if (server)
		return;
	check_says(1, "is another user's", AS_STRANGER BENCH "-T tcp " SERVER_IP " stream-latency");
	check_says(1, "has another secret", BENCH "-p 4001 " SERVER_IP " stream-latency");
	check_says(0, "P50", AS_STRANGER BENCH "-p 4001 --secret secret " SERVER_IP " stream-latency");
}
