// SPDX-License-Identifier: GPL-2.0-only
/* Looking at, and changing, the guest that a test runs in. */
#include <grp.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/ether.h>
#include <linux/netlink.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_netlink.h>
#include <regex.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "harness.h"

/* Fills the array @text from the arguments of a function like printf(). */
#define FORMAT(text, format)					\
	({							\
		va_list _args;					\
								\
		va_start(_args, format);			\
		vsnprintf(text, sizeof(text), format, _args);	\
		va_end(_args);					\
	})

/* A command that is only a program and its words needs no shell, which would double its cost. */
static pid_t spawn(char *command, const posix_spawn_file_actions_t *files)
{
	char *copy = strdupa(command), *words[32] = {}, *rest;
	int count = 0;
	pid_t child;

	CHECK(!REAL_HOSTS);
	for (char *word = strtok_r(copy, " ", &rest); word && count < COUNT(words);
	     word = strtok_r(NULL, " ", &rest))
		words[count++] = word;
	if (count && count < COUNT(words) && !strpbrk(command, "|&;<>()$`\\\"'*?[#~{\t\n") &&
	    !posix_spawnp(&child, words[0], files, NULL, words, environ))
		return child;
	EQUAL(posix_spawn(&child, "/bin/sh", files, NULL, (char *[]){ "sh", "-c", command, NULL },
			  environ), 0);
	return child;
}

static int exit_status(pid_t child)
{
	int status;

	OK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Returns the command's exit status. */
int shell(const char *format, ...)
{
	char command[1024];

	FORMAT(command, format);
	return exit_status(spawn(command, NULL));
}

/* Closes @fd. */
static const char *read_all(int fd)
{
	static size_t size;
	static char *text;
	size_t len = 0, part;

	do {
		if (size - len < 4 * KIB) {
			char *larger;

			size = 2 * size + 16 * KIB;
			larger = realloc(text, size);
			CHECK(larger);
			text = larger;
		}
		part = OK(TEMP_FAILURE_RETRY(read(fd, text + len, size - len - 1)));
		len += part;
	} while (part);
	text[len] = '\0';
	close(fd);
	return text;
}

static const char *capture(char *command, bool errors_too, int *status)
{
	posix_spawn_file_actions_t files;
	const char *text;
	int ends[2];
	pid_t child;

	OK(pipe2(ends, O_CLOEXEC));
	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
	if (errors_too)
		posix_spawn_file_actions_adddup2(&files, ends[1], STDERR_FILENO);
	child = spawn(command, &files);
	posix_spawn_file_actions_destroy(&files);
	close(ends[1]);
	text = read_all(ends[0]);
	*status = exit_status(child);
	return text;
}

long shell_number(const char *format, ...)
{
	char command[1024];
	long number;
	int status;

	FORMAT(command, format);
	if (sscanf(capture(command, false, &status), "%ld", &number) != 1)
		FAIL("no number from: %s", command);
	return number;
}

/* Without @status, the command must succeed. */
const char *shell_output(int *status, const char *format, ...)
{
	char command[1024];
	const char *text;
	int failed = 0;

	FORMAT(command, format);
	text = capture(command, true, status ?: &failed);
	if (failed)
		FAIL("%s ended with %d: %s", command, failed, text);
	return text;
}

const char *read_text(const char *path)
{
	int fd = open(path, O_RDONLY);

	if (fd < 0)
		FAIL("%s: %s", path, strerror(errno));
	return read_all(fd);
}

int count_lines(const char *text, const char *format, ...)
{
	char expression[256];
	regmatch_t match;
	regex_t regex;
	int count = 0;

	FORMAT(expression, format);
	EQUAL(regcomp(&regex, expression, REG_NEWLINE), 0);
	for (; *text && !regexec(&regex, text, 1, &match, 0); count++) {
		text = strchrnul(text + match.rm_eo, '\n');
		text += *text == '\n';
	}
	regfree(&regex);
	return count;
}

long read_field(const char *path, const char *name)
{
	size_t len = strlen(name);

	for (const char *line = read_text(path); line; line = strchr(line, '\n')) {
		line += *line == '\n';
		if (!strncmp(line, name, len) && (line[len] == ' ' || line[len] == '\t'))
			return atol(line + len);
	}
	FAIL("%s has no %s", path, name);
}

long read_number(const char *path)
{
	int fd = open(path, O_RDONLY);
	char text[32] = "";

	if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0)
		FAIL("%s: %s", path, strerror(errno));
	close(fd);
	return atol(text);
}

static int try_write(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY), err;

	if (fd < 0)
		return errno;
	err = write(fd, text, strlen(text)) < 0 ? errno : 0;
	close(fd);
	return err;
}

void write_text(const char *path, const char *text)
{
	int err = try_write(path, text);

	if (err)
		FAIL("%s: %s", path, strerror(err));
}

static int write_back(const char *path_and_text)
{
	char *text = strdupa(path_and_text);
	const char *path = strsep(&text, " ");

	return try_write(path, text);
}

void write_afterwards(const char *path, const char *text)
{
	undo_call(write_back, "%s %s", path, text);
}

/* One of net.sluice, for the length of the test. */
void set_sysctl(const char *name, long value)
{
	char path[128], text[32];

	snprintf(path, sizeof(path), "/proc/sys/net/sluice/%s", name);
	snprintf(text, sizeof(text), "%ld", read_number(path));
	write_afterwards(path, text);
	snprintf(text, sizeof(text), "%ld", value);
	write_text(path, text);
}

int unload_module(void)
{
	return syscall(SYS_delete_module, "sluice", O_NONBLOCK);
}

/* With the pass's parameters, and then @args. */
int load_module(const char *args)
{
	char path[128], all[256];
	struct utsname kernel;
	int fd, result;

	OK(uname(&kernel));
	snprintf(path, sizeof(path), "/lib/modules/%s/sluice.ko", kernel.release);
	snprintf(all, sizeof(all), "%s %s", getenv("MODULE_ARGS") ?: "", args);
	fd = OK(open(path, O_RDONLY));
	result = syscall(SYS_finit_module, fd, all, 0);
	close(fd);
	return result;
}

static int restore_module(const char *unused)
{
	(void)unused;
	return (unload_module() && errno != ENOENT) || load_module("");
}

/* Later tests get the module afresh, with the pass's parameters. */
void reload_afterwards(void)
{
	undo_call(restore_module, "reloading the module");
}

/* Also a way to have no link. With NULL, the module stays unloaded for the test. */
void reload_module(const char *args)
{
	if (!args || *args)
		reload_afterwards();
	OK(unload_module());
	if (args)
		OK(load_module(args));
}

/*
 * The first and the last socket with timestamps make the kernel patch its receive path.
 * QEMU before 8.1 can crash a guest whose other CPU runs that code meanwhile.
 */
void hold_timestamps(void)
{
	set_int(OK(socket(AF_INET, SOCK_DGRAM, 0)), SOL_SOCKET, SO_TIMESTAMP, 1);
	meet();
}

void lose_module(void)
{
	reload_module(NULL);
	write_afterwards(MODULE_LOADER, strdupa(read_text(MODULE_LOADER)));
	write_text(MODULE_LOADER, "/bin/false");
}

/* Gives @ip on eth0 a permanent hardware address, or with NULL forgets it. */
static int set_neighbour(const char *ip, const char *mac)
{
	struct arpreq request = { .arp_pa = address(ip, 0).any, .arp_ha.sa_family = ARPHRD_ETHER,
				  .arp_flags = ATF_PERM | ATF_COM, .arp_dev = "eth0" };
	int fd = OK(socket(AF_INET, SOCK_DGRAM, 0)), result;

	if (mac)
		memcpy(request.arp_ha.sa_data, ether_aton(mac), ETH_ALEN);
	result = ioctl(fd, mac ? SIOCSARP : SIOCDARP, &request);
	close(fd);
	return result;
}

static int forget_neighbour(const char *ip)
{
	return set_neighbour(ip, NULL);
}

/*
 * Once in a boot, before anything is sent. rxe fails a queue pair that sends while a qdisc is
 * being replaced, and if that is its management queue pair, nobody connects again.
 */
void install_netem(void)
{
	if (!strstr(shell_output(NULL, "tc qdisc show dev eth1"), "netem"))
		RUN("tc -batch - << END\nqdisc add dev eth0 root netem limit 10000\n"
		    "qdisc add dev eth1 root netem limit 10000\nEND");
}

void lose_packets_to(const char *ip)
{
	undo_call(forget_neighbour, "%s", ip);
	OK(set_neighbour(ip, ABSENT_MAC));
}

static bool has_moved(const struct sluice_link_entry *link)
{
	return link->state == SLUICE_LINK_UP &&
	       memcmp(&link->via_local, &link->local, sizeof(link->local));
}

static int count_links(bool (*counts)(const struct sluice_link_entry *link))
{
	struct sluice_link_entry *links;
	int count, found = 0;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++)
		found += counts(&links[i]);
	free(links);
	return found;
}

/* What this guest sends on the first RDMA network gets lost, and its links stay there. */
void go_silent(void)
{
	set_sysctl("failover", 0);
	/* A guest that stalled may have driven one to the other. */
	EVENTUALLY(!count_links(has_moved));
	lose_packets_to(server ? CLIENT_IP : SERVER_IP);
}

void renew_silence(void)
{
	OK(set_neighbour(server ? CLIENT_IP : SERVER_IP, ABSENT_MAC));
}

void end_silence(void)
{
	OK(set_neighbour(server ? CLIENT_IP : SERVER_IP,
			 server ? "52:54:00:00:00:02" : "52:54:00:00:00:01"));
}

bool uses_siw(void)
{
	const char *driver = getenv("RDMA");

	return driver && !strcmp(driver, "siw");
}

void become(uid_t uid)
{
	OK(setgroups(0, NULL));
	OK(setresgid(uid, uid, uid));
	OK(setresuid(uid, uid, uid));
}

/* With only the loopback interface. */
void enter_new_namespace(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	OK(unshare(CLONE_NEWNET));
	fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
	OK(ioctl(fd, SIOCSIFFLAGS, &request));
	close(fd);
}

void await_stop(pid_t child)
{
	int status;

	OK(waitpid(child, &status, WUNTRACED));
	CHECK(WIFSTOPPED(status));
}

void join_child(pid_t child)
{
	int status;

	OK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
	EQUAL(status, 0);
}

/* The caller frees the array. */
void *list_state(enum sluice_list_kind kind, size_t entry_size, int *count)
{
	struct sluice_list_args args = { .kind = kind, .entry_size = entry_size };
	int device = OK(open(SLUICE_DEVICE_PATH, O_RDONLY));
	void *entries;

	OK(ioctl(device, SLUICE_IOC_LIST, &args));
	args.capacity = args.count + 64;
	entries = calloc(args.capacity, entry_size);
	args.entries = (uintptr_t)entries;
	OK(ioctl(device, SLUICE_IOC_LIST, &args));
	BETWEEN(args.count, 0, args.capacity);
	close(device);
	*count = args.count;
	return entries;
}

long counter(const char *name)
{
	struct sluice_counter_entry *counters;
	long value = -1;
	int count;

	counters = list_state(SLUICE_LIST_COUNTERS, sizeof(*counters), &count);
	for (int i = 0; i < count; i++) {
		if (!strcmp(counters[i].name, name))
			value = counters[i].value;
	}
	free(counters);
	if (value < 0)
		FAIL("no counter %s", name);
	return value;
}

static bool is_up(const struct sluice_link_entry *link)
{
	return link->state == SLUICE_LINK_UP;
}

static bool is_established(const struct sluice_link_entry *link)
{
	return is_up(link) || link->state == SLUICE_LINK_RESUMING;
}

int links_up(void)
{
	return count_links(is_up);
}

/* Also those that are resuming, as any may be after a guest has stalled. */
int links_established(void)
{
	return count_links(is_established);
}

/* Appends the values of the attributes of @type, a byte or a word each, from any depth. */
static void collect(const char *at, const char *end, int type, uint32_t **values, int *count)
{
	while (at < end) {
		const struct nlattr *attribute = (const void *)at;
		const void *value = at + NLA_HDRLEN;
		int found = attribute->nla_type & NLA_TYPE_MASK;

		if (found == RDMA_NLDEV_ATTR_RES_QP || found == RDMA_NLDEV_ATTR_RES_QP_ENTRY) {
			collect(value, at + attribute->nla_len, type, values, count);
		} else if (found == type) {
			*values = reallocarray(*values, *count + 1, sizeof(**values));
			CHECK(*values);
			(*values)[(*count)++] = attribute->nla_len == NLA_HDRLEN + 1 ?
						*(const uint8_t *)value : *(const uint32_t *)value;
		}
		at += NLA_ALIGN(attribute->nla_len);
	}
}

/* Asks the RDMA core for a list, of one device if @device is given. The caller frees it. */
static uint32_t *rdma_list(int command, const uint32_t *device, int type, int *count)
{
	struct {
		struct nlmsghdr header;
		struct nlattr attribute;
		uint32_t device;
	} request = {
		{ .nlmsg_len = device ? sizeof(request) : NLMSG_HDRLEN,
		  .nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
		  .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP },
		{ NLA_HDRLEN + sizeof(*device), RDMA_NLDEV_ATTR_DEV_INDEX },
		device ? *device : 0,
	};
	int fd = OK(socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA));
	struct nlmsghdr reply[2048], *part;
	uint32_t *values = NULL;
	long len;

	*count = 0;
	OK(send(fd, &request, request.header.nlmsg_len, 0));
	for (;;) {
		len = OK(recv(fd, reply, sizeof(reply), 0));
		for (part = reply; NLMSG_OK(part, len); part = NLMSG_NEXT(part, len)) {
			if (part->nlmsg_type == NLMSG_DONE || part->nlmsg_type == NLMSG_ERROR) {
				EQUAL(*(int *)NLMSG_DATA(part), 0);
				close(fd);
				return values;
			}
			collect(NLMSG_DATA(part), (char *)part + part->nlmsg_len, type, &values,
				count);
		}
	}
}

/*
 * By the RDMA core's own account, which can be too low: it misses a queue pair to which
 * siw gave the number of one that was still being destroyed.
 */
int queue_pairs(void)
{
	int devices, count, connected = 0;
	uint32_t *indexes, *types;

	indexes = rdma_list(RDMA_NLDEV_CMD_GET, NULL, RDMA_NLDEV_ATTR_DEV_INDEX, &devices);
	while (devices--) {
		types = rdma_list(RDMA_NLDEV_CMD_RES_QP_GET, &indexes[devices],
				  RDMA_NLDEV_ATTR_RES_TYPE, &count);
		while (count--)
			connected += types[count] == IB_UVERBS_QPT_RC;
		free(types);
	}
	free(indexes);
	return connected;
}

void start_tracing(const char *event)
{
	char path[128];

	if (access(TRACING "trace", F_OK))
		OK(mount("tracefs", TRACING, "tracefs", 0, NULL));
	close(OK(open(TRACING "trace", O_WRONLY | O_TRUNC)));
	snprintf(path, sizeof(path), TRACING "events/sluice/%senable", event);
	write_afterwards(path, "0");
	write_text(path, "1");
}
