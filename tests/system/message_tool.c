// SPDX-License-Identifier: GPL-2.0-only
/* The sluice command with messages, and the examples. No shell: starting a process is slow. */
#include <spawn.h>
#include <sys/mman.h>

#include "harness.h"

#define TOOL_PORT	5000
#define PORT		" 5000"
#define TO_SERVER	" " SERVER_IP PORT
#define BLOCK		(100 * KIB)

struct job {
	pid_t pid;
	int out, err;
};

static int file_with(const char *data, size_t len)
{
	int fd = OK(memfd_create("job", MFD_CLOEXEC));

	EQUAL(pwrite(fd, data, len, 0), len);
	return fd;
}

static int file_saying(const char *text)
{
	return file_with(text, strlen(text));
}

/* Valid until the next call. */
static const char *contents(int fd)
{
	static char data[PATTERN_MAX + 1];

	data[OK(pread(fd, data, PATTERN_MAX, 0))] = '\0';
	return data;
}

/* A program with a slash in its name is relative to the checkout. @input may be -1. */
static struct job start_job(int input, const char *command)
{
	struct job job = { .out = file_saying(""), .err = file_saying("") };
	char *words = strdup(command), *argv[16] = { strtok(words, " ") };
	posix_spawn_file_actions_t actions;

	for (int i = 1; i < COUNT(argv) - 1; i++)
		argv[i] = strtok(NULL, " ");
	posix_spawn_file_actions_init(&actions);
	if (strchr(argv[0], '/'))
		posix_spawn_file_actions_addchdir_np(&actions, getenv("TOP") ?: ".");
	if (input < 0)
		posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	else
		posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, job.out, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, job.err, STDERR_FILENO);
	EQUAL(posix_spawnp(&job.pid, argv[0], &actions, NULL, argv, environ), 0);
	posix_spawn_file_actions_destroy(&actions);
	free(words);
	return job;
}

/* With no @complaint, standard error must be empty. */
static struct job end_job(struct job job, int wanted, const char *complaint)
{
	const char *said;
	int status;

	OK(waitpid(job.pid, &status, 0));
	status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	said = contents(job.err);
	if (status != wanted || (complaint ? !strstr(said, complaint) : *said != '\0'))
		FAIL("status %d and '%s', not %d and '%s'", status, said, wanted, complaint ?: "");
	return job;
}

static struct job run_job(int input, const char *command)
{
	return end_job(start_job(input, command), 0, NULL);
}

static void kill_job(struct job job)
{
	OK(kill(job.pid, SIGKILL));
	end_job(job, 128 + SIGKILL, "");
}

static void expect_output(struct job job, const char *text)
{
	if (!strstr(contents(job.out), text))
		FAIL("no '%s' in '%s'", text, contents(job.out));
}

static bool port_in_state(unsigned int state)
{
	struct sluice_socket_entry *sockets;
	bool found = false;
	int count;

	sockets = list_state(SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	for (int i = 0; i < count; i++)
		found |= sockets[i].local_port == TOOL_PORT && sockets[i].state == state;
	free(sockets);
	return found;
}

/* Both guests call it. The server runs @command, whose socket gets to @state. */
static struct job start_server(const char *command, unsigned int state)
{
	struct job job = { 0 };

	if (server) {
		job = start_job(-1, command);
		EVENTUALLY(port_in_state(state));
	}
	meet();
	return job;
}

/* A job whose input stays open after @text. */
static struct job start_talker(const char *text, const char *command)
{
	int ends[2];

	OK(pipe2(ends, O_CLOEXEC));
	EQUAL(write(ends[1], text, strlen(text)), strlen(text));
	return start_job(ends[0], command);
}

static int rdm_socket_at(const char *ip, int port)
{
	int fd = OK(socket(AF_INET, SOCK_RDM | SOCK_CLOEXEC, IPPROTO_SLUICE));

	set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	OK(bind_to(fd, ip, port));
	return fd;
}

static void expect_next(int fd, const char *data, size_t len)
{
	static char buffer[BLOCK + 1];

	EQUAL(recv(fd, buffer, sizeof(buffer), 0), len);
	CHECK(!memcmp(buffer, data, len));
	count_verified(len);
}

TEST(message_tool_cat_lines, ANY_FABRIC | DEBIAN_KERNEL)
{
	static const struct {
		const char *command, *messages[3], *output;
	} cases[] = {
		{ "sluice cat --messages" TO_SERVER, { "one\n", "\n", "two" }, "one\n\ntwo" },
		{ "sluice cat --bare" TO_SERVER, { "one", "", "two" }, "one\n\ntwo\n" },
	};
	int listener = server ? rdm_socket_at(SERVER_IP, TOOL_PORT) : -1;

	if (server)
		OK(listen(listener, 1));
	meet();
	for (int i = 0; client && i < COUNT(cases); i++) {
		struct job cat = run_job(file_saying("one\n\ntwo"), cases[i].command);

		CHECK(!strcmp(contents(cat.out), cases[i].output));
	}
	for (int i = 0; server && i < COUNT(cases); i++) {
		int fd = OK(accept(listener, NULL, NULL));

		for (int m = 0; m < COUNT(cases[i].messages); m++) {
			const char *text = cases[i].messages[m];

			expect_next(fd, text, strlen(text));
			OK(send(fd, text, strlen(text), 0));
		}
		recv_eof(fd);
		close(fd);
	}
}

/* Taken as lines, random bytes make some thousand messages that straddle the reads. */
TEST(message_tool_cat_binary, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct job cat = start_server("sluice cat -ml" PORT, TCP_LISTEN);
	long len = scaled(300 * KIB, MIB, MIB);

	if (client) {
		run_job(file_with(pattern(0), len), "sluice cat -m [fd01::1]" PORT);
		return;
	}
	end_job(cat, 0, NULL);
	EQUAL(lseek(cat.out, 0, SEEK_END), len);
	verify(contents(cat.out), 0, len);
}

TEST(message_tool_cat_line_too_long, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct job cat = start_server("sluice cat -ml" PORT, TCP_LISTEN);

	if (client)
		cat = start_job(OK(open("/dev/zero", O_RDONLY)), "sluice cat -m" TO_SERVER);
	end_job(cat, 1, client ? "use --block" : "connection: ");
	EQUAL(lseek(cat.out, 0, SEEK_END), 0);
}

TEST(message_tool_cat_blocks, ANY_FABRIC | DEBIAN_KERNEL)
{
	int fd = server ? rdm_socket_at(SERVER_IP, TOOL_PORT) : -1;

	meet();
	if (client) {
		run_job(file_with(pattern(0), 3 * BLOCK + 7), "sluice cat -u -b 100K" TO_SERVER);
		return;
	}
	for (int i = 0; i < 4; i++)
		expect_next(fd, pattern(i * BLOCK), i < 3 ? BLOCK : 7);
}

/* A sender with nothing to say counts too. */
TEST(message_tool_cat_many_senders, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct job cat = start_server("sluice cat -ul --senders 3" PORT, TCP_CLOSE);

	if (client) {
		struct job first = start_job(file_saying("a1\na2\n"), "sluice cat -u" TO_SERVER);
		struct job second = start_job(file_saying("b1\n"), "sluice cat -u fd01::1" PORT);

		run_job(-1, "sluice cat -u" TO_SERVER);
		end_job(first, 0, NULL);
		end_job(second, 0, NULL);
		return;
	}
	end_job(cat, 0, NULL);
	EQUAL(lseek(cat.out, 0, SEEK_END), 9);
	expect_output(cat, "b1\n");
	expect_output(cat, "a1\n");
	CHECK(strstr(strstr(contents(cat.out), "a1\n"), "a2\n"));
	count_verified(9);
}

/* Whichever end is killed, the other fails, even though every message had arrived. */
TEST(message_tool_cat_connectionless_cut, ANY_FABRIC)
{
	for (int kill_sender = 0; kill_sender < 2; kill_sender++) {
		struct job cat = start_server("sluice cat -ul -n 1" PORT, TCP_CLOSE);

		if (client)
			cat = start_talker("start\n", "sluice cat -u" TO_SERVER);
		else
			EVENTUALLY(!strcmp(contents(cat.out), "start\n"));
		meet();
		if (client == kill_sender)
			kill_job(cat);
		else
			end_job(cat, 1, client ? "receiver: " : "1 of 1 were cut off");
		meet();
	}
}

TEST(message_tool_errors, ANY_FABRIC | DEBIAN_KERNEL)
{
	static const struct {
		const char *command, *complaint;
		int status;
	} cases[] = {
		{ "sluice cat -u" TO_SERVER, "nobody listens", 1 },
		{ "sluice cat -b 17M" TO_SERVER, "block size", 2 },
		{ "sluice cat -n 2" TO_SERVER, "--senders needs", 2 },
		{ "sluice ping 10.0.0.1", "no RDMA device", 1 },
		{ "sluice ping -c 0 " SERVER_IP, "count", 2 },
		{ "sluice ping -c 1 -t 0.1 " ABSENT_IP, "probe 1: no answer", 1 },
	};

	/* The guests share the work: only the client's cases touch the network. */
	for (int i = 0; i < COUNT(cases); i++) {
		if (server == (cases[i].status == 2))
			end_job(start_job(-1, cases[i].command), cases[i].status,
				cases[i].complaint);
	}
}

TEST(message_tool_ping, ANY_FABRIC)
{
	long pings = counter("pings"), refusals = counter("refusals");
	double min, median, max;
	struct job ping;

	meet();
	if (client) {
		ping = run_job(-1, "sluice ping -c 3 -i 0.01 " SERVER_IP);
		expect_output(ping, SERVER_IP ": reached in ");
		expect_output(ping, SERVER_IP ": probe 3: ");
		expect_output(ping, "3 of 3 answered, min/median/max ");
		EQUAL(sscanf(strstr(contents(ping.out), "max "), "max %lf/%lf/%lf", &min, &median,
			     &max), 3);
		CHECK(min > 0 && min <= median && median <= max);

		ping = start_job(-1, "sluice ping -i 1000 fd01::1");
		EVENTUALLY(strstr(contents(ping.out), "probe 1: "));
		OK(kill(ping.pid, SIGINT));
		expect_output(end_job(ping, 0, NULL), "1 of 1 answered, min/median/max ");
	}
	meet();
	/* Each run has one more probe, to open the link. */
	EQUAL(counter("pings") - pings, server ? 4 + 2 : 0);
	EQUAL(counter("refusals"), refusals);
}

/* The server's socket is connectionless, and the client's connects to it. */
TEST(message_tool_status, ANY_FABRIC)
{
	int fd = rdm_socket_at(server ? SERVER_IP : CLIENT_IP, TOOL_PORT);
	char state[32], peers[32], channels[32];
	struct job status;

	meet();
	if (client) {
		OK(connect_to(fd, SERVER_IP, TOOL_PORT));
		OK(send(fd, "hello", 5, 0));
	} else {
		expect_next(fd, "hello", 5);
	}
	status = run_job(-1, "sluice status");
	expect_output(status, "  message  ");
	EQUAL(sscanf(strstr(contents(status.out), "  message  "), "%*s %31s %*s %*s %*s %31s %31s",
		     state, peers, channels), 3);
	CHECK(!strcmp(state, server ? "connectionless" : "established"));
	CHECK(!strcmp(peers, server ? "1" : "-") && !strcmp(channels, peers));

	status = run_job(-1, "sluice status --json");
	expect_output(status, "\"type\": \"message\"");
	expect_output(status, server ? "\"peers\": 1," : "\"peers\": null,");
	expect_output(status, server ? "\"channels\": 1," : "\"channels\": null,");
}

TEST(message_example_collector, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct job collector = start_server("build/examples/collector" PORT, TCP_CLOSE);
	const char *first;

	if (client) {
		struct job lost = start_job(-1, "build/examples/sender " SERVER_IP " 9 lost");

		run_job(-1, "build/examples/sender" TO_SERVER " red green");
		run_job(-1, "build/examples/sender" TO_SERVER " blue");
		end_job(lost, 1, "Connection refused: 1 sent, at least 0 delivered");
		return;
	}
	EVENTUALLY((first = strstr(contents(collector.out), "left: complete")) &&
		   strstr(first + 1, "left: complete"));
	kill_job(collector);
	expect_output(collector, " joined from " CLIENT_IP " port ");
	expect_output(collector, " tag 1: red\n");
	expect_output(collector, " tag 2: green\n");
	expect_output(collector, " tag 1: blue\n");
	count_verified(strlen("redgreenblue"));
}

TEST(message_example_request_reply, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct job job = start_server("tools/examples/reply.py" PORT, TCP_CLOSE);

	if (client) {
		struct address to = address(SERVER_IP, TOOL_PORT);
		int rude = rdm_socket_at(CLIENT_IP, 0), deaf = rdm_socket_at(CLIENT_IP, 0);

		/* One client leaves its reply unread, and one asks without ever reading. */
		OK(sendto(rude, "hello", 5, 0, &to.any, to.len));
		await_events(rude, POLLIN);
		close(rude);
		set_int(deaf, SOL_SOCKET, SO_RCVBUF, 64 * KIB);
		OK(connect(deaf, &to.any, to.len));
		while (send(deaf, pattern(0), BLOCK, MSG_NOSIGNAL) > 0)
			;
		CHECK(errno == EPIPE || errno == ECONNRESET);

		job = run_job(-1, "tools/examples/request.py" TO_SERVER " one two");
		CHECK(!strcmp(contents(job.out), "ONE\nTWO\n"));
		count_verified(strlen("ONETWO"));
	}
	meet();
	if (server) {
		EVENTUALLY(strstr(contents(job.err), "1 of 1 replies may be unread: Broken pipe"));
		EVENTUALLY(strstr(contents(job.err), "replies may be unread: Operation canceled"));
		kill_job(job);
	}
}
