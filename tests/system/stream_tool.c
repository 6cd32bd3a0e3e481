// SPDX-License-Identifier: GPL-2.0-only
/* /dev/sluice, and the sluice command. */
#include <sys/stat.h>

#include "harness.h"

#define PORT	"5000"

TEST(stream_device_info, ANY_FABRIC)
{
	struct {
		struct sluice_info info;
		uint64_t future;
	} longer = { .future = 1 };
	struct sluice_info info;
	int device;

	become(NOBODY);
	device = OK(open(SLUICE_DEVICE_PATH, O_RDWR));
	OK(ioctl(device, SLUICE_IOC_INFO, &info));
	EQUAL(info.api_version, SLUICE_API_VERSION);
	EQUAL(info.features, SLUICE_FEATURE_IPV6);
	EQUAL(info.service_port, 1005);
	BETWEEN(info.max_user_memory, 64 * MIB, 1024 * MIB);

	/* A program built against a later header. */
	OK(ioctl(device, _IOR(SLUICE_IOC_TYPE, _IOC_NR(SLUICE_IOC_INFO), longer), &longer));
	CHECK(!memcmp(&longer.info, &info, sizeof(info)) && !longer.future);
	FAILS(ioctl(device, _IOR(SLUICE_IOC_TYPE, _IOC_NR(SLUICE_IOC_INFO), int), &info), EINVAL);
	FAILS(ioctl(device, _IO(SLUICE_IOC_TYPE, 0x7f), 0), ENOTTY);
	FAILS(ioctl(device, SLUICE_IOC_INFO, NULL), EFAULT);
}

TEST(stream_device_opens_sockets, ANY_FABRIC | ANY_HOST)
{
	static const struct {
		struct sluice_socket_args args;
		int error;
	} bad[] = {
		{ { AF_UNIX, SOCK_STREAM, 0, 0 }, EAFNOSUPPORT },
		{ { AF_INET, SOCK_DGRAM, 0, 0 }, ESOCKTNOSUPPORT },
		{ { AF_INET, SOCK_STREAM, 1U << 9, 0 }, EINVAL },
		{ { AF_INET, SOCK_STREAM, 0, 1 }, EINVAL },
	};
	struct {
		struct sluice_socket_args args;
		uint64_t future;
	} longer = { { AF_INET6, SOCK_STREAM, SLUICE_SOCKET_CLOEXEC | SLUICE_SOCKET_NONBLOCK, 0 }, 1 };
	unsigned long request = _IOW(SLUICE_IOC_TYPE, _IOC_NR(SLUICE_IOC_SOCKET), longer);
	int device = OK(open(SLUICE_DEVICE_PATH, O_RDWR)), fd;

	for (int i = 0; i < COUNT(bad); i++)
		FAILS(ioctl(device, SLUICE_IOC_SOCKET, &bad[i].args), bad[i].error);
	FAILS(ioctl(device, request, &longer), E2BIG);
	longer.future = 0;
	fd = OK(ioctl(device, request, &longer));
	EQUAL(get_int(fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_SLUICE);
	EQUAL(get_int(fd, SOL_SOCKET, SO_DOMAIN), AF_INET6);
	EQUAL(fcntl(fd, F_GETFD), FD_CLOEXEC);
	CHECK(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

TEST(stream_device_lists, ANY_FABRIC)
{
	struct sluice_list_args args = { .kind = SLUICE_LIST_COUNTERS, .entry_size = 8,
					 .capacity = 1 };
	int fd = pair(), device = OK(open(SLUICE_DEVICE_PATH, O_RDONLY)), count;
	struct sluice_socket_entry *sockets;
	char names[16] = "";
	struct stat file;

	send_pattern(fd, 0, 123);
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 123);
	OK(fstat(fd, &file));
	sockets = list_state(SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	EQUAL(count, 1);
	EQUAL(sockets->inode, file.st_ino);
	EQUAL(sockets->state, TCP_ESTABLISHED);
	EQUAL(sockets->receive_queue, 123);
	EQUAL(sockets->local_port, local_port(fd));
	EQUAL(sockets->remote.bytes[15], server ? 2 : 1);
	free(sockets);

	/* Entries are cut to the caller's size and number. */
	FAILS(ioctl(device, SLUICE_IOC_LIST, &args), EFAULT);
	args.entries = (uintptr_t)names;
	OK(ioctl(device, SLUICE_IOC_LIST, &args));
	CHECK(!strcmp(names, "connects") && args.count > 1);
	args.kind = 99;
	FAILS(ioctl(device, SLUICE_IOC_LIST, &args), EINVAL);
	meet();

	enter_new_namespace();
	free(list_state(SLUICE_LIST_SOCKETS, sizeof(*sockets), &count));
	EQUAL(count, 0);
	EQUAL(links_up() + counter("bytes_sent"), 0);
}

TEST(stream_socket_loads_module, ANY_FABRIC | DEBIAN_KERNEL)
{
	reload_module(NULL);
	EQUAL(shell("sluice status 2> /run/error"), 3);
	CHECK(strstr(read_text("/run/error"), "modprobe sluice"));
	CHECK(shell("modprobe sluice port=2000 2> /dev/null"));
	CHECK(shell("modprobe sluice srq_size=1 2> /dev/null"));
	new_socket("::", 0);
	shell_output(NULL, "sluice status");
}

static void write_file(const char *path, size_t offset, size_t len)
{
	int fd = OK(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));

	EQUAL(write(fd, pattern(offset), len), len);
	close(fd);
}

static void verify_file(const char *path, size_t offset, size_t len)
{
	static char data[PATTERN_MAX + 1];
	int fd = OK(open(path, O_RDONLY));

	EQUAL(read(fd, data, sizeof(data)), len);
	verify(data, offset, len);
	close(fd);
}

/* Runs one command in each guest, the client's once the server's listens. Returns its status. */
static int run_both(const char *in_server, const char *in_client)
{
	int status, count = 0;
	pid_t child;

	if (client) {
		meet();
		return shell("%s", in_client);
	}
	child = OK(fork());
	if (!child)
		_exit(shell("%s", in_server));
	EVENTUALLY(STATUS_SHOWS("listening") || waitpid(child, NULL, WNOHANG));
	free(list_state(SLUICE_LIST_SOCKETS, 1, &count));
	EQUAL(count, 1);
	meet();
	OK(waitpid(child, &status, 0));
	return WEXITSTATUS(status);
}

TEST(stream_cat_both_ways, ANY_FABRIC | DEBIAN_KERNEL | CORE)
{
	write_file("/run/in", server, MIB - server);
	EQUAL(run_both("sluice cat -l " PORT " < /run/in > /run/out 2> /run/error",
		       "sluice cat [fd01::1] " PORT " < /run/in > /run/out 2> /run/error"), 0);
	verify_file("/run/out", client, MIB - client);
	CHECK(!*read_text("/run/error"));
}

TEST(stream_cat_with_closed_descriptors, ANY_FABRIC | DEBIAN_KERNEL)
{
	write_file("/run/in", 0, MIB);
	EQUAL(run_both("sluice cat -vl " PORT " > /run/out <&- 2>&-",
		       "sluice cat -v " SERVER_IP " " PORT " < /run/in > /run/out 2>&-"), 0);
	verify_file("/run/out", 0, server ? MIB : 0);
}

/* With a terminal for input, a redirected listener only receives, and shows its progress. */
TEST(stream_cat_on_a_terminal, ANY_FABRIC | DEBIAN_KERNEL)
{
	write_file("/run/in", 0, MIB);
	EQUAL(run_both("script -qec 'sluice cat -l " PORT " > /run/out' /run/screen > /dev/null",
		       "sluice cat " SERVER_IP " " PORT " < /run/in"), 0);
	if (server) {
		verify_file("/run/out", 0, MIB);
		CHECK(strstr(read_text("/run/screen"), "0 B sent, 1.0 MiB received"));
	}
}

/* Neither end reports success for a transfer that the other could not finish. */
TEST(stream_cat_reports_failure, ANY_FABRIC | DEBIAN_KERNEL)
{
	/* So little that the other kernel has all of it. */
	write_file("/run/in", 0, 100);
	EQUAL(run_both("sluice cat -l " PORT " < /dev/null > /dev/full 2> /run/error",
		       "sluice cat " SERVER_IP " " PORT " < /run/in 2> /run/error"), 1);
	CHECK(strstr(read_text("/run/error"),
		     server ? "standard output: No space" : "connection: "));
	meet();
	EQUAL(run_both("sluice cat -l " PORT " < /dev/null > /dev/null 2> /run/error",
		       "sluice cat " SERVER_IP " " PORT " < /run 2> /run/error"), 1);
	CHECK(strstr(read_text("/run/error"),
		     server ? "connection: " : "standard input: Is a dir"));
}

TEST(stream_cat_errors, ANY_FABRIC | DEBIAN_KERNEL)
{
	static const struct {
		const char *args, *message;
		int status;
	} cases[] = {
		{ "cat " SERVER_IP " 9", "nobody listens", 1 },
		{ "cat 10.0.0.1 9", "no RDMA device", 1 },
		{ "cat 192.0.2.1 9", "unreachable", 1 },
		{ "cat -l " ABSENT_IP " 9", "cannot listen", 1 },
		{ "cat " SERVER_IP " 70000", "not a number from 1", 2 },
		{ "cat -t soon " SERVER_IP " 9", "timeout", 2 },
		{ "cat " SERVER_IP, "expected HOST PORT", 2 },
		{ "cat --source", "needs a value", 2 },
		{ "status --xml", "unknown option", 2 },
		{ "dog", "unknown command", 2 },
		{ "cat --help", "Usage", 0 },
	};

	for (int i = 0; client && i < COUNT(cases); i++) {
		int status;
		const char *said = shell_output(&status, "sluice %s", cases[i].args);

		if (status != cases[i].status || !strstr(said, cases[i].message))
			FAIL("sluice %s ended with %d: %s", cases[i].args, status, said);
	}
}

TEST(stream_example_hello, ANY_FABRIC | DEBIAN_KERNEL)
{
	pid_t echo = server ? OK(fork()) : -1;

	OK(chdir(getenv("TOP") ?: "."));
	if (!echo)
		_exit(execl("build/examples/echo", "echo", NULL));
	if (server)
		EVENTUALLY(count_lines(read_text("/proc/net/tcp"), ":1388 0*:0000 0A"));
	meet();
	if (client) {
		CHECK(!strcmp(shell_output(NULL, "build/examples/hello " SERVER_IP), "hello\n"));
		CHECK(!strcmp(shell_output(NULL, "build/examples/ring_hello " SERVER_IP), "hello\n"));
		CHECK(!strcmp(shell_output(NULL, "echo by TCP | socat -t 60 - TCP:" SERVER_IP ":" PORT),
			      "by TCP\n"));
		count_verified(2 * strlen("hello\n"));
	}
	meet();
	if (server) {
		kill(echo, SIGKILL);
		OK(waitpid(echo, NULL, 0));
	}
}
