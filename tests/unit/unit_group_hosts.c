// SPDX-License-Identifier: GPL-2.0-only
/*
 * Host files as people write them. No case here needs a name server.
 * With the path of one as its argument, it prints what that holds.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "group/address.h"
#include "unit.h"

static char result[SLUICE_GROUP_MAX_MEMBERS * 32];
static bool with_slots = true;

/* Leaves the addresses in @result, or why there are none. */
static int read_hosts(const char *path)
{
	char text[SLUICE_ADDRESS_TEXT], *end = result;
	struct sluice_hosts hosts;
	int ret = sluice_hosts_read(&hosts, path, SLUICE_GROUP_PORT, with_slots,
				    (struct sluice_why){ result, SLUICE_WHY_SIZE });

	if (ret)
		return ret;
	for (__u32 i = 0; i < hosts.count; i++)
		end += sprintf(end, "%s%s", i ? " " : "",
			       sluice_address_format(&hosts.addresses[i], text));
	free(hosts.addresses);
	return 0;
}

static int read_text(const char *text, size_t len)
{
	int fd = memfd_create("hosts", 0), ret;
	char path[64];

	CHECK(fd >= 0 && write(fd, text, len) == (ssize_t)len);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	ret = read_hosts(path);
	close(fd);
	CASE("'%.200s', which gave '%.200s'", text, result);
	return ret;
}

#define GOOD(text, addresses) \
	CHECK(!read_text(text, sizeof(text) - 1) && !strcmp(result, addresses))
#define BAD(text, words) \
	CHECK(read_text(text, sizeof(text) - 1) == -EINVAL && strstr(result, words))

static void check_good_files(void)
{
	GOOD("10.0.0.1", "10.0.0.1:18254");
	GOOD("\xef\xbb\xbf# ours\r\n\r\n  10.0.0.1:7000 # first\r\n\t10.0.0.2\t1024\r\n\r\n",
	     "10.0.0.1:7000 10.0.0.2:1024");
	GOOD("\xef\xbb\xbf"
	     "10.0.0.1#x\n\xef\xbb\xbf"
	     "10.0.0.2 \n",
	     "10.0.0.1:18254 10.0.0.2:18254");
	GOOD("fd01::1\n[fd01::2]\n[FD01::3]:5000\n",
	     "[fd01::1]:18254 [fd01::2]:18254 [fd01::3]:5000");
	GOOD("fd01::4 6000\n[fd01::5] 7000\n::ffff:10.0.0.1\n",
	     "[fd01::4]:6000 [fd01::5]:7000 10.0.0.1:18254");
	GOOD("[fe80::1%lo]:9000\n", "[fe80::1%lo]:9000");
	GOOD("localhost\nlocalhost port=9\n", "127.0.0.1:18254 127.0.0.1:9");
	GOOD("10.0.0.1\n10.0.0.2\n10.0.0.1\n10.0.0.1:18255\n",
	     "10.0.0.1:18254 10.0.0.2:18254 10.0.0.1:18256 10.0.0.1:18255");
}

static void check_bad_files(void)
{
	BAD("", "names no host");
	BAD("# only this\n\n", "names no host");
	BAD("10.0.0.1\n\n# c\n10.0.0.2:x\n", "line 4: 'x' is not a port");
	BAD("10.0.0.1:0\n", "line 1: '0' is not a port");
	BAD("10.0.0.1:65536\n", "line 1: '65536' is not a port");
	BAD("10.0.0.1:-1\n", "line 1: '-1' is not a port");
	BAD("10.0.0.1:\n", "line 1: '' is not a port");
	BAD("10.0.0.1 10.0.0.2\n", "line 1: '10.0.0.2' is not a port");
	BAD("10.0.0.1\r\n10.0.1\r\n", "line 2: '10.0.1' is not an IPv4 address");
	BAD("10.0.0.010\n", "line 1: '10.0.0.010' is not an IPv4 address");
	BAD("[fd01::1\n", "line 1: '[fd01::1' is not HOST");
	BAD("[fd01::1]5\n", "line 1: '[fd01::1]5' is not HOST");
	BAD(":5\n", "line 1: ':5' is not HOST");
	BAD("0.0.0.0\n", "line 1: '0.0.0.0' is not the address of one host");
	BAD("10.0.0.1:5000\n10.0.0.2\n10.0.0.1 5000\n",
	    "line 3: the same host and port as line 1");
	BAD("10.0.0.1\n127.0.0.1\n", "line 2: the other hosts cannot reach");
	BAD("\xff\xfe" "1\0" "0\0", "line 1: it has a NUL byte");
	BAD("# old\r10.0.0.1\r10.0.0.2\r", "line 1: it ends in CR alone");
	CHECK(read_hosts("/nonexistent/hosts") == -ENOENT && strstr(result, "/nonexistent/hosts"));
	CHECK(read_hosts("/") == -EISDIR);
}

static void check_cluster_files(void)
{
	GOOD("10.0.0.1 slots=2\n10.0.0.2\tSlots = 1 max_slots=8\n10.0.0.1\n",
	     "10.0.0.1:18254 10.0.0.1:18255 10.0.0.2:18254 10.0.0.1:18256");
	GOOD("10.0.0.1:4000 max-slots=2", "10.0.0.1:4000 10.0.0.1:4001");
	GOOD("10.0.0.[1-2,9]", "10.0.0.1:18254 10.0.0.2:18254 10.0.0.9:18254");
	GOOD("10.0.[1-2].[3,4]:4000", "10.0.1.3:4000 10.0.1.4:4000 10.0.2.3:4000 10.0.2.4:4000");
	GOOD("fd01::1[09-10] 4000", "[fd01::109]:4000 [fd01::110]:4000");
	GOOD("10.0.0.1,[fd01::1]:4000 , 10.0.0.[2,3],\r\n",
	     "10.0.0.1:18254 [fd01::1]:4000 10.0.0.2:18254 10.0.0.3:18254");
	GOOD("root@10.0.0.1,a.b@corp@[fd01::1] slots=2 port=22",
	     "10.0.0.1:22 10.0.0.1:23 [fd01::1]:22 [fd01::1]:23");
	with_slots = false;
	GOOD("10.0.0.[1-2] slots=4000", "10.0.0.1:18254 10.0.0.2:18254");
	with_slots = true;

	BAD("node1:4", "line 1: 4 could be a count or a port: write 'node1 slots=4' or 'node1 port=4'");
	BAD("node1 1023", "write 'node1 slots=1023' or 'node1 port=1023'");
	BAD("me@node[1-2]:8", "write 'node[1-2] slots=8' or 'node[1-2] port=8'");
	BAD("10.0.0.1 slots=0", "'0' is not a number of slots");
	BAD("10.0.0.1 slots=four", "'four' is not a number of slots");
	BAD("10.0.0.1 slots=1 slots=2", "the slots twice");
	BAD("10.0.0.1:4000 port=4001", "the port twice");
	BAD("10.0.0.1 4000 4001", "the port twice");
	BAD("10.0.0.1 cpus=2", "'cpus=' is not slots=");
	BAD("10.0.0.1,slots=2", "is not a host: write HOST slots=N");
	BAD("10.0.0.1:65535 slots=2", "2 slots do not fit");
	BAD("10.0.0.[2-1]", "'[2-1]' is not a range");
	BAD("10.0.0.[1-]", "'[1-]' is not a range");
	BAD("10.0.0.[1,]", "'[1,]' is not a range");
	BAD("10.0.0.[1-2", "'[1-2' is not a range");
	BAD("10.0.0.[a-b]", "'[a-b]' is not a range");
	BAD("root@", "'' is not HOST");
	BAD(",", "names no host");
}

static void check_largest_file(void)
{
	static char text[(SLUICE_GROUP_MAX_MEMBERS + 1) * 16];
	size_t len = 0, fits = 0;

	for (int i = 0; i <= SLUICE_GROUP_MAX_MEMBERS; i++) {
		fits = len;
		len += sprintf(text + len, "10.0.%d.%d\n", i / 200, i % 200 + 1);
	}
	CHECK(!read_text(text, fits));
	CHECK(read_text(text, len) == -E2BIG && strstr(result, "line 2049"));
	CHECK(!read_text("10.0.0.1 slots=2048", 19) && strstr(result, ":20301"));
	CHECK(read_text("10.0.[0-99].[1-99]", 18) == -E2BIG);
	memset(text, 'a', 5000);
	CHECK(read_text(text, 5000) == -EINVAL && strstr(result, "line 1: 'aaa"));
}

int main(int argc, char **argv)
{
	if (argc > 1) {
		int ret = read_hosts(argv[1]);

		fprintf(ret ? stderr : stdout, "%s\n", result);
		return !!ret;
	}
	check_good_files();
	check_bad_files();
	check_cluster_files();
	check_largest_file();
	return 0;
}
