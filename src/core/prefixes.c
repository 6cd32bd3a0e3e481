// SPDX-License-Identifier: GPL-2.0-only
/*
 * The list of allowed prefixes, and its sysctl.
 *
 * A sysctl handler is not told when the writer has finished, and shells write a line at a time.
 * So a write at offset 0 begins a new text, a write at the end of the text extends it, and each
 * write puts the whole text so far in force. If a later write is bad, the list that was in force
 * before the text began is restored.
 */
#include <linux/inet.h>
#include <linux/slab.h>
#include <net/ipv6.h>

#include "compat/compat.h"
#include "prefixes.h"

/* The bits that come before an IPv4 address in its mapped form. */
#define SLUICE_MAPPED_BITS	96
#define SLUICE_PREFIX_CHARS	(INET6_ADDRSTRLEN + sizeof("/128"))

struct sluice_prefix_list {
	struct rcu_head rcu;
	unsigned int count;
	struct sluice_prefix entries[SLUICE_MAX_PREFIXES];
};

bool sluice_prefix_covers(const struct sluice_prefix *prefix, const struct in6_addr *addr)
{
	return ipv6_addr_v4mapped(&prefix->addr) == ipv6_addr_v4mapped(addr) &&
	       ipv6_prefix_equal(&prefix->addr, addr, prefix->bits);
}

/* Callable in any context. An empty list allows every address. */
bool sluice_prefixes_allow(const struct sluice_prefixes *prefixes, const struct in6_addr *addr)
{
	const struct sluice_prefix_list *list;
	unsigned int i;
	bool allowed;

	rcu_read_lock();
	list = rcu_dereference(prefixes->list);
	allowed = !list || !list->count;
	for (i = 0; !allowed && i < list->count; i++)
		allowed = sluice_prefix_covers(&list->entries[i], addr);
	rcu_read_unlock();
	return allowed;
}

/* Returns what is wrong with the entry, or NULL. */
static const char *sluice_prefix_parse(struct sluice_prefix *prefix, const char *entry, size_t len)
{
	char text[SLUICE_PREFIX_CHARS] = "", *length = text;
	struct in6_addr addr, masked;
	const char *end;
	u8 max, bits;
	__be32 ipv4;

	if (len >= sizeof(text) || memchr(entry, '\0', len))
		return "is not an address or a prefix";
	memcpy(text, entry, len);
	strsep(&length, "/");

	if (in4_pton(text, -1, (u8 *)&ipv4, '\0', &end) && !*end) {
		ipv6_addr_set_v4mapped(ipv4, &addr);
		max = 128 - SLUICE_MAPPED_BITS;
	} else if (in6_pton(text, -1, addr.s6_addr, '\0', &end) && !*end) {
		max = 128;
	} else {
		return "is not an address or a prefix";
	}

	bits = max;
	if (length && (kstrtou8(length, 10, &bits) || bits > max))
		return "has a bad length: up to 32 for IPv4, 128 for IPv6";
	bits += 128 - max;

	/* Masking would turn a slip such as 10.1.2.3/3 into an eighth of all addresses. */
	ipv6_addr_prefix(&masked, &addr, bits);
	if (!ipv6_addr_equal(&masked, &addr))
		return "has bits set beyond its length: give the network, or the address alone";

	*prefix = (struct sluice_prefix) { addr, bits };
	return NULL;
}

static int sluice_prefix_list_add(struct sluice_prefix_list *list, const char *entry, size_t len)
{
	const char *why = "is one more than the " __stringify(SLUICE_MAX_PREFIXES) " that fit";
	bool full = list->count == SLUICE_MAX_PREFIXES;

	if (!full)
		why = sluice_prefix_parse(&list->entries[list->count], entry, len);
	if (why) {
		pr_warn_ratelimited("allowed_prefixes not changed: entry %u, \"%*pEhp\", %s\n",
				    list->count + 1, (int)min(len, SLUICE_PREFIX_CHARS), entry,
				    why);
		return full ? -E2BIG : -EINVAL;
	}
	list->count++;
	return 0;
}

static bool sluice_is_separator(char c)
{
	return c && strchr(" ,\t\r\n", c);
}

static struct sluice_prefix_list *sluice_prefix_list_parse(const char *text, size_t len)
{
	struct sluice_prefix_list *list = kzalloc(sizeof(*list), GFP_KERNEL_ACCOUNT);
	size_t start, end;
	int err;

	if (!list)
		return ERR_PTR(-ENOMEM);
	for (start = 0; start < len; start = end + 1) {
		end = start;
		while (end < len && !sluice_is_separator(text[end]))
			end++;
		err = end > start ? sluice_prefix_list_add(list, text + start, end - start) : 0;
		if (err) {
			kfree(list);
			return ERR_PTR(err);
		}
	}
	return list;
}

static struct sluice_prefix_list *sluice_prefixes_swap(struct sluice_prefixes *prefixes,
						       struct sluice_prefix_list *list)
{
	return rcu_replace_pointer(prefixes->list, list, lockdep_is_held(&prefixes->lock));
}

static void sluice_prefix_list_free(struct sluice_prefix_list *list)
{
	if (list)
		kfree_rcu(list, rcu);
}

static void sluice_prefixes_end_text(struct sluice_prefixes *prefixes)
{
	sluice_prefix_list_free(prefixes->before);
	prefixes->before = NULL;
	kfree(prefixes->text);
	prefixes->text = NULL;
	prefixes->written = 0;
}

/* Appends @piece to the text, and parses the whole text. */
static struct sluice_prefix_list *sluice_prefixes_extend(struct sluice_prefixes *prefixes,
							 const char *piece, size_t len)
{
	char *text;

	if (len > SLUICE_MAX_PREFIX_TEXT - prefixes->written) {
		pr_warn_ratelimited("allowed_prefixes not changed: longer than %u bytes\n",
				    SLUICE_MAX_PREFIX_TEXT);
		return ERR_PTR(-E2BIG);
	}
	text = krealloc(prefixes->text, prefixes->written + len, GFP_KERNEL_ACCOUNT);
	if (!text)
		return ERR_PTR(-ENOMEM);
	memcpy(text + prefixes->written, piece, len);
	prefixes->text = text;
	prefixes->written += len;
	return sluice_prefix_list_parse(text, prefixes->written);
}

int sluice_prefixes_write(struct sluice_prefixes *prefixes, const char *piece, size_t len,
			  loff_t offset)
{
	struct sluice_prefix_list *list;

	if (!len)
		return 0;
	if (!offset) {
		sluice_prefixes_end_text(prefixes);
	} else if (offset != prefixes->written) {
		pr_warn_ratelimited("allowed_prefixes not changed: a write at offset %lld\n",
				    offset);
		return -EINVAL;
	}

	list = sluice_prefixes_extend(prefixes, piece, len);
	if (IS_ERR(list)) {
		if (offset)
			prefixes->before = sluice_prefixes_swap(prefixes, prefixes->before);
		sluice_prefixes_end_text(prefixes);
		return PTR_ERR(list);
	}

	list = sluice_prefixes_swap(prefixes, list);
	if (offset)
		sluice_prefix_list_free(list);
	else
		prefixes->before = list;
	return 0;
}

/* Returns the list as canonical text, for kfree(), or NULL if there is no memory. */
char *sluice_prefixes_format(struct sluice_prefixes *prefixes)
{
	const struct sluice_prefix_list *list =
		rcu_dereference_protected(prefixes->list, lockdep_is_held(&prefixes->lock));
	unsigned int i, count = list ? list->count : 0;
	size_t len = 0, size = count * SLUICE_PREFIX_CHARS + 1;
	char *text = kzalloc(size, GFP_KERNEL);

	for (i = 0; text && i < count; i++) {
		const struct sluice_prefix *prefix = &list->entries[i];
		const char *gap = i ? " " : "";

		if (ipv6_addr_v4mapped(&prefix->addr))
			len += scnprintf(text + len, size - len, "%s%pI4/%u", gap,
					 &prefix->addr.s6_addr32[3],
					 prefix->bits - SLUICE_MAPPED_BITS);
		else
			len += scnprintf(text + len, size - len, "%s%pI6c/%u", gap, &prefix->addr,
					 prefix->bits);
	}
	return text;
}

static int sluice_prefixes_read(struct sluice_prefixes *prefixes, void *buffer, size_t *len,
				loff_t *offset)
{
	struct ctl_table table = { .data = sluice_prefixes_format(prefixes) };
	int err;

	if (!table.data)
		return -ENOMEM;
	table.maxlen = strlen(table.data) + 1;
	err = proc_dostring(&table, 0, buffer, len, offset);
	kfree(table.data);
	return err;
}

static int sluice_prefixes_sysctl(SLUICE_SYSCTL_TABLE *table, int write, void *buffer, size_t *len,
				  loff_t *offset)
{
	struct sluice_prefixes *prefixes = table->data;
	int err;

	mutex_lock(&prefixes->lock);
	if (write)
		err = sluice_prefixes_write(prefixes, buffer, *len, *offset);
	else
		err = sluice_prefixes_read(prefixes, buffer, len, offset);
	mutex_unlock(&prefixes->lock);

	if (write && !err)
		*offset += *len;
	return err;
}

int sluice_prefixes_init(struct sluice_prefixes *prefixes, struct net *net)
{
	mutex_init(&prefixes->lock);
	prefixes->table[0] = (struct ctl_table) {
		.procname = "allowed_prefixes",
		.data = prefixes,
		.maxlen = SLUICE_MAX_PREFIX_TEXT,
		.mode = 0644,
		.proc_handler = sluice_prefixes_sysctl,
	};
	prefixes->header = sluice_register_sysctl(net, "net/sluice", prefixes->table, 1);
	return prefixes->header || !IS_ENABLED(CONFIG_SYSCTL) ? 0 : -ENOMEM;
}

int sluice_prefixes_copy(struct sluice_prefixes *prefixes, struct sluice_prefixes *from)
{
	struct sluice_prefix_list *list, *copy = NULL;

	mutex_lock(&from->lock);
	list = rcu_dereference_protected(from->list, lockdep_is_held(&from->lock));
	if (list)
		copy = kmemdup(list, sizeof(*list), GFP_KERNEL_ACCOUNT);
	mutex_unlock(&from->lock);
	if (list && !copy)
		return -ENOMEM;

	mutex_lock(&prefixes->lock);
	sluice_prefixes_end_text(prefixes);
	sluice_prefix_list_free(sluice_prefixes_swap(prefixes, copy));
	mutex_unlock(&prefixes->lock);
	return 0;
}

void sluice_prefixes_exit(struct sluice_prefixes *prefixes)
{
	unregister_net_sysctl_table(prefixes->header);
	mutex_lock(&prefixes->lock);
	sluice_prefixes_end_text(prefixes);
	sluice_prefix_list_free(sluice_prefixes_swap(prefixes, NULL));
	mutex_unlock(&prefixes->lock);
}
