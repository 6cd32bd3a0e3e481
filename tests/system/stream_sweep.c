// SPDX-License-Identifier: GPL-2.0-only
/*
 * Every option number of the four levels, against TCP. What TCP takes, Sluice must read back and
 * pass on as TCP does, or must leave to TCP, as the manual's table says. Each guest takes one family.
 */
#include "fallback.h"

#define MAX_NAME	96
#define VALUE_SIZE	64
/* The start of an IPv6 extension header that has only four bytes of padding. */
#define PADDING		htonl(0x0104)
/* Gives memory back, and sets nothing. */
#define DEVMEM_DONTNEED	80
/* The first of the options that tune TCP's timers, from Linux 6.15. */
#define RTO_MAX_MS	44

enum kind {
	KIND_TCP,
	KIND_PLAIN,
	KIND_STRICT,
	KIND_FALLBACK,
	KIND_CONVERTED_LATE,	/* after the option was set */
	KIND_TCP_ADDED_LATE,	/* likewise */
	NR_KINDS
};

struct trial {
	int level, name;
	int value[4];
	socklen_t len;
};

struct reading {
	int error;
	socklen_t len;
	char bytes[VALUE_SIZE];
};

/* What a trial gives on one kind of socket. */
struct outcome {
	int error;
	bool refused_late, by_tcp;
	struct reading set, connected, accepted;
};

static const char *ip;

/* The names of the options, from the system's headers and for those that they may lack. */
static const struct {
	int level, name;
	const char *text;
} known[] = {
#define OPTION(level, name) { level, name, #name },
#define NEWER(level, name, number) { level, number, #name },
#include "stream_sweep.h"
};

static const char *name_of(const struct trial *trial)
{
	for (int i = 0; i < COUNT(known); i++) {
		if (known[i].level == trial->level && known[i].name == trial->name)
			return known[i].text;
	}
	FAIL("TCP takes option %d of level %d, which has no name here", trial->name, trial->level);
}

/* Whether the option's row in the manual says that it needs TCP. The row must exist. */
static bool needs_tcp(const struct trial *trial)
{
	static char *manual;
	char path[256];

	snprintf(path, sizeof(path), "%s/Documentation/socket-options.md", getenv("TOP"));
	manual = manual ?: strdup(read_text(path));
	if (count_lines(manual, "^|[^|]*`%s`[^|]*| \\(honoured\\|harmless\\) |", name_of(trial)))
		return false;
	if (!count_lines(manual, "^|[^|]*`%s`[^|]*| needs TCP |", name_of(trial)))
		FAIL("the manual lacks %s", name_of(trial));
	return true;
}

static int convert(int fd, const char *name)
{
	return setsockopt(fd, IPPROTO_TCP, TCP_ULP, name, strlen(name));
}

/* Returns the socket, with *@error from setting the option. */
static int make_socket(enum kind kind, const struct trial *trial, int *error)
{
	bool own = kind == KIND_PLAIN || kind == KIND_TCP_ADDED_LATE;
	int fd = OK(socket(address(ip, 0).any.sa_family, SOCK_STREAM, own ? IPPROTO_SLUICE : 0));

	if (kind == KIND_STRICT || kind == KIND_FALLBACK)
		OK(convert(fd, kind == KIND_STRICT ? SLUICE_ULP_NAME : SLUICE_ULP_TCP_NAME));
	if (kind == KIND_FALLBACK)
		OK(set_destination(fd, ip, strchr(ip, ':') ? 128 : 32));
	*error = 0;
	if (trial && setsockopt(fd, trial->level, trial->name, trial->value, trial->len))
		*error = errno;
	if (kind == KIND_CONVERTED_LATE)
		OK(convert(fd, SLUICE_ULP_TCP_NAME));
	/* Linux 6.1 cannot refuse an option of the level SOL_SOCKET when it is set. */
	if (kind == KIND_TCP_ADDED_LATE &&
	    setsockopt(fd, SOL_SLUICE, SLUICE_SO_TCP, &(int){ 1 }, sizeof(int)))
		*error = errno == EINVAL ? ENOPROTOOPT : errno;
	else if (kind >= KIND_CONVERTED_LATE)
		OK(set_destination(fd, ip, strchr(ip, ':') ? 128 : 32));
	return fd;
}

static struct reading read_back(int fd, const struct trial *trial)
{
	struct reading reading = { .len = VALUE_SIZE };

	if (getsockopt(fd, trial->level, trial->name, reading.bytes, &reading.len))
		reading = (struct reading){ .error = errno };
	return reading;
}

/* Sets the option on a listener and on a client, and connects the two. */
static struct outcome try_on(enum kind kind, const struct trial *trial)
{
	struct outcome outcome = {};
	int listener = make_socket(kind, trial, &outcome.error), fd, accepted;

	outcome.set = read_back(listener, trial);
	if (!outcome.error) {
		OK(bind_to(listener, ip, 0));
		outcome.refused_late = listen(listener, 1);
		CHECK(!outcome.refused_late || errno == EOPNOTSUPP);
	}
	if (!outcome.error && !outcome.refused_late) {
		fd = make_socket(kind, trial, &outcome.error);
		OK(connect_to(fd, ip, local_port(listener)));
		/* For TCP_DEFER_ACCEPT, TCP_CORK and TCP_FASTOPEN_CONNECT. */
		EQUAL(write(fd, "x", 1), 1);
		OK(shutdown(fd, SHUT_WR));
		accepted = OK(accept(listener, NULL, NULL));
		outcome.by_tcp = get_int(accepted, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP;
		outcome.connected = read_back(fd, trial);
		outcome.accepted = read_back(accepted, trial);
		close(accepted);
		close(fd);
	}
	close(listener);
	return outcome;
}

static bool is(const struct trial *trial, int level, int name)
{
	return trial->level == level && trial->name == name;
}

/* These read back as TCP's own segments, timers and CPUs have changed them. */
static bool is_rounded(const struct trial *trial)
{
	return is(trial, SOL_TCP, TCP_MAXSEG) || is(trial, SOL_TCP, TCP_WINDOW_CLAMP) ||
	       is(trial, SOL_TCP, TCP_DEFER_ACCEPT) || is(trial, SOL_TCP, TCP_QUICKACK) ||
	       is(trial, SOL_SOCKET, SO_INCOMING_CPU) || is(trial, SOL_SOCKET, SO_BUF_LOCK);
}

static bool is_header(const struct trial *trial)
{
	return is(trial, SOL_IPV6, IPV6_HOPOPTS) || is(trial, SOL_IPV6, IPV6_DSTOPTS) ||
	       is(trial, SOL_IPV6, IPV6_RTHDRDSTOPTS);
}

static bool same(const struct reading *a, const struct reading *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static int faults;

static void report(const struct trial *trial, enum kind kind, const char *what)
{
	note("%s %d of size %d, kind %d: %s", name_of(trial), trial->value[0], trial->len, kind,
	     what);
	faults++;
}

/* The kernel's generic code keeps these from other protocols, on Linux 6.1 and on 7.3. */
static bool is_reserved_for_tcp(const struct trial *trial, const struct outcome *own)
{
	return (is(trial, SOL_SOCKET, SO_ZEROCOPY) || is(trial, SOL_SOCKET, SO_TXREHASH)) &&
	       (own->error == EOPNOTSUPP || own->connected.error == EOPNOTSUPP);
}

static void compare_taken(const struct trial *trial, enum kind kind, const struct outcome *tcp,
			  const struct outcome *own)
{
	if (is_reserved_for_tcp(trial, own))
		return;
	if (own->error || own->refused_late)
		report(trial, kind, strerror(own->error));
	else if (own->by_tcp)
		report(trial, kind, "has taken TCP");
	else if (is_rounded(trial))
		CHECK(!own->set.error && !own->connected.error && !own->accepted.error);
	else if (!same(&own->set, &tcp->set))
		report(trial, kind, "reads back otherwise");
	else if (!same(&own->connected, &tcp->connected))
		report(trial, kind, "changes at the connect");
	/* A few options are inherited only on some kernels, and Sluice then always inherits them. */
	else if (!same(&own->accepted, &tcp->accepted) && !same(&own->accepted, &tcp->set))
		report(trial, kind, "is not inherited");
}

static void compare_left_to_tcp(const struct trial *trial, enum kind kind,
				const struct outcome *own)
{
	bool may_use_tcp = kind == KIND_FALLBACK || kind == KIND_CONVERTED_LATE;

	if (kind == KIND_CONVERTED_LATE && trial->level == SOL_TCP && trial->name >= RTO_MAX_MS)
		return;
	if (may_use_tcp ? !own->by_tcp : own->error != ENOPROTOOPT && !own->refused_late)
		report(trial, kind, may_use_tcp ? "has not taken TCP" : "is not refused");
}

/* Returns whether TCP takes the option with that value. */
static bool try_value(const struct trial *trial)
{
	int error, fd = make_socket(KIND_TCP, trial, &error);
	struct outcome tcp, own;

	close(fd);
	if (error || is(trial, SOL_SOCKET, DEVMEM_DONTNEED))
		return false;
	/* With such a value, these do nothing or keep the trial's two sockets from connecting. */
	if (is(trial, SOL_TCP, TCP_REPAIR) || is(trial, SOL_IPV6, IPV6_2292PKTOPTIONS) ||
	    is(trial, SOL_IPV6, IPV6_RTHDRDSTOPTS) ||
	    (trial->value[0] != 1 && (is(trial, SOL_SOCKET, SO_BINDTOIFINDEX) ||
				      is(trial, SOL_IP, IP_MINTTL) ||
				      is(trial, SOL_IPV6, IPV6_MINHOPCOUNT))))
		return needs_tcp(trial);
	tcp = try_on(KIND_TCP, trial);
	for (enum kind kind = KIND_PLAIN; kind < NR_KINDS; kind++) {
		own = try_on(kind, trial);
		if (needs_tcp(trial))
			compare_left_to_tcp(trial, kind, &own);
		else
			compare_taken(trial, kind, &tcp, &own);
	}
	return true;
}

static int sweep_level(int level)
{
	static const int values[] = { 1, 104, 2, 2000, 0 };
	int taken = 0;

	for (int name = 1; name < MAX_NAME; name++) {
		int tries = scaled(1, 2, COUNT(values)), left = tries;

		for (int i = 0; left && i < COUNT(values); i++) {
			struct trial number = { level, name, { values[i] }, sizeof(int) };
			struct trial structure = { level, name, { values[i], 0, 1000 }, 16 };

			if (is_header(&number))
				number = structure = (struct trial){ level, name, { PADDING }, 8 };
			/* Zero turns an option off, so it is tried only if nothing else is taken. */
			if (values[i] || left == tries)
				left -= try_value(&number) || try_value(&structure);
		}
		taken += left < tries;
	}
	return taken;
}

TEST(stream_options_match_tcp_and_the_manual, LOCALHOST | ANY_FABRIC)
{
	int taken;

	ip = server ? "127.0.0.1" : "::1";
	hold_timestamps();
	set_sysctl("fallback_ms", 20000);
	taken = sweep_level(SOL_SOCKET) + sweep_level(SOL_IP) + sweep_level(SOL_TCP) +
		sweep_level(SOL_IPV6);
	note("TCP takes %d options on %s", taken, ip);
	BETWEEN(taken, 70, 200);
	EQUAL(faults, 0);
}
