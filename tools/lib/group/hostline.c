// SPDX-License-Identifier: MIT
/*
 * One line of a host file, in the forms that Open MPI, Slurm and pdsh users have:
 *
 *	[USER@]HOST[:PORT][,...] [PORT] [slots=N] [max_slots=N] [port=N]
 *
 * A HOST may have ranges, as in rack[1-2]node[01-08,12].
 */
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "address.h"

#define BLANKS		" \t"
#define DIGITS		"0123456789"
/* MPI's host files have a count of processes where ours have a port. */
#define FIRST_PLAIN_PORT	1024
#define MAX_RANGE_DIGITS	9

struct line {
	__u16 port;
	__u32 slots, max_slots;
	sluice_host_fn *found;
	void *context;
	struct sluice_why why;
};

/* "a, b slots = 2" becomes "a,b slots=2". */
static void sluice_line_squeeze(char *text)
{
	char *to = text;

	for (const char *from = text; *from; from++) {
		char next = from[strspn(from, BLANKS)];

		if (!strchr(BLANKS, *from) ||
		    (next != ',' && next != '=' && (to == text || !strchr(",=", to[-1]))))
			*to++ = *from;
	}
	*to = '\0';
}

static int sluice_line_bare_port(const struct line *line, const char *host, const char *text,
				 __u16 *port)
{
	int ret = sluice_port_parse(port, text, line->why);

	if (ret || *port >= FIRST_PLAIN_PORT)
		return ret;
	return sluice_why(line->why, -EINVAL,
			  "%u could be a count or a port: write '%.40s slots=%u' or '%.40s port=%u'",
			  *port, host, *port, host, *port);
}

static int sluice_line_count(const struct line *line, const char *text, __u32 *count)
{
	unsigned long number = text[strspn(text, DIGITS)] ? 0 : strtoul(text, NULL, 10);

	if (*count)
		return sluice_why(line->why, -EINVAL, "it gives the slots twice");
	if (!number || number > UINT16_MAX)
		return sluice_why(line->why, -EINVAL, "'%.40s' is not a number of slots", text);
	*count = number;
	return 0;
}

static int sluice_line_option(struct line *line, const char *hosts, char *value)
{
	const char *name = strsep(&value, "=");

	if (value && !strcasecmp(name, "slots"))
		return sluice_line_count(line, value, &line->slots);
	if (value && (!strcasecmp(name, "max_slots") || !strcasecmp(name, "max-slots")))
		return sluice_line_count(line, value, &line->max_slots);
	if (value && strcasecmp(name, "port"))
		return sluice_why(line->why, -EINVAL, "'%.40s=' is not slots=, max_slots= or port=",
				  name);
	if (!value && name[strspn(name, DIGITS)])
		return sluice_why(line->why, -EINVAL,
				  "'%.80s' is not a port or slots=N: put commas between hosts", name);
	if (line->port)
		return sluice_why(line->why, -EINVAL, "it gives the port twice");
	return value ? sluice_port_parse(&line->port, value, line->why) :
		       sluice_line_bare_port(line, hosts, name, &line->port);
}

/* Reads N or N-M, and the comma or bracket after it. Returns NULL if that is not there. */
static const char *sluice_range_parse(const char *text, unsigned int *first, unsigned int *last,
				      int *width)
{
	size_t digits = strspn(text, DIGITS);

	if (!digits || digits > MAX_RANGE_DIGITS)
		return NULL;
	*width = digits;
	*first = strtoul(text, NULL, 10);
	if (text[digits] == '-') {
		text += digits + 1;
		digits = strspn(text, DIGITS);
	}
	*last = strtoul(text, NULL, 10);
	text += digits;
	if (!digits || digits > MAX_RANGE_DIGITS || *last < *first || (*text != ',' && *text != ']'))
		return NULL;
	return text + 1;
}

/* @name has the first @len bytes of a host, and @rest the remainder with its ranges. */
static int sluice_line_expand(const struct line *line, char name[NI_MAXHOST], size_t len,
			      const char *rest, __u16 port)
{
	size_t plain = strcspn(rest, "[");
	const char *range = rest + plain + 1, *close = strchr(rest + plain, ']');
	unsigned int number, last;
	int ret = 0, width;

	if (len + plain + MAX_RANGE_DIGITS >= NI_MAXHOST)
		return sluice_why(line->why, -EINVAL, "'%.80s' is too long for a host", rest);
	len += sprintf(name + len, "%.*s", (int)plain, rest);
	if (!rest[plain])
		return line->found(name, port, line->slots ?: line->max_slots ?: 1, line->context,
				   line->why);
	do {
		range = close ? sluice_range_parse(range, &number, &last, &width) : NULL;
		if (!range)
			return sluice_why(line->why, -EINVAL,
					  "'%.80s' is not a range, such as [1-4,7]", rest + plain);
		for (; !ret && number <= last; number++)
			ret = sluice_line_expand(line, name,
						 len + sprintf(name + len, "%0*u", width, number),
						 close + 1, port);
	} while (!ret && range <= close);
	return ret;
}

static int sluice_line_item(const struct line *line, const char *item)
{
	/* Sluice logs in nowhere, so it has no use for the user's name. */
	const char *at = strrchr(item, '@');
	char copy[NI_MAXHOST], name[NI_MAXHOST], *host, *text;
	__u16 port = line->port;
	int ret = sluice_address_split(at ? at + 1 : item, copy, &host, &text, line->why);

	if (!ret && text)
		ret = port ? sluice_why(line->why, -EINVAL, "it gives the port twice") :
			     sluice_line_bare_port(line, host, text, &port);
	return ret ?: sluice_line_expand(line, name, 0, host, port);
}

/* Ends the first item of a list, and returns the next. A comma within a range does not count. */
static char *sluice_list_cut(char *list)
{
	bool bracketed = false;

	for (; *list && (bracketed || *list != ','); list++)
		bracketed = *list == '[' || (bracketed && *list != ']');
	if (*list)
		*list++ = '\0';
	return list;
}

/* Calls @found for each host of @text, which has no comment and is not blank, and changes it. */
int sluice_hostline_parse(char *text, sluice_host_fn *found, void *context, struct sluice_why why)
{
	struct line line = { .found = found, .context = context, .why = why };
	char *hosts, *word, *next;
	int ret = 0;

	sluice_line_squeeze(text);
	hosts = strtok_r(text, BLANKS, &next);
	if (strchr(hosts, '='))
		return sluice_why(why, -EINVAL, "'%.80s' is not a host: write HOST slots=N", hosts);
	while (!ret && (word = strtok_r(NULL, BLANKS, &next)))
		ret = sluice_line_option(&line, hosts, word);
	for (; !ret && *hosts; hosts = next) {
		next = sluice_list_cut(hosts);
		if (*hosts)
			ret = sluice_line_item(&line, hosts);
	}
	return ret;
}
