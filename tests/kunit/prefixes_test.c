// SPDX-License-Identifier: GPL-2.0-only
/* The list of allowed prefixes, as administrators and their tools write it. */
#include <kunit/test.h>
#include <linux/inet.h>
#include <net/ipv6.h>

#include "core/prefixes.h"

#define OLD	"192.0.2.0/24"

static int put_bytes(struct kunit *test, const char *text, size_t len, loff_t offset)
{
	struct sluice_prefixes *prefixes = test->priv;
	int err;

	mutex_lock(&prefixes->lock);
	err = sluice_prefixes_write(prefixes, text, len, offset);
	mutex_unlock(&prefixes->lock);
	return err;
}

static int put(struct kunit *test, const char *text, loff_t offset)
{
	return put_bytes(test, text, strlen(text), offset);
}

static void expect_list(struct kunit *test, const char *wanted)
{
	struct sluice_prefixes *prefixes = test->priv;
	char *text;

	mutex_lock(&prefixes->lock);
	text = sluice_prefixes_format(prefixes);
	mutex_unlock(&prefixes->lock);
	KUNIT_ASSERT_NOT_NULL(test, text);
	KUNIT_EXPECT_STREQ(test, text, wanted);
	kfree(text);
}

static bool allows(struct kunit *test, const char *ip)
{
	struct in6_addr addr;
	__be32 ipv4;

	if (in4_pton(ip, -1, (u8 *)&ipv4, '\0', NULL))
		ipv6_addr_set_v4mapped(ipv4, &addr);
	else
		KUNIT_ASSERT_TRUE(test, in6_pton(ip, -1, addr.s6_addr, '\0', NULL));
	return sluice_prefixes_allow(test->priv, &addr);
}

static void fault_prefixes_read_back_canonically(struct kunit *test)
{
	static const char *const forms[][2] = {
		{ "10.1.0.0/16", "10.1.0.0/16" },
		{ "10.1.0.7\n", "10.1.0.7/32" },
		{ " 10.0.0.0/8,\tfd01::/64 ,, ::1\r\n\r\n0.0.0.0/0,",
		  "10.0.0.0/8 fd01::/64 ::1/128 0.0.0.0/0" },
		{ "FD01:0000:0:0:0:0:0:00A0/124", "fd01::a0/124" },
		{ "::ffff:10.1.0.0/112 ::ffff:a01:7", "10.1.0.0/16 10.1.0.7/32" },
		{ "0000:0000:0000:0000:0000:ffff:255.255.255.255/128", "255.255.255.255/32" },
		{ "192.168.001.010/032", "192.168.1.10/32" },
		{ "::/0", "::/0" },
		{ " \r\n", "" },
	};
	int i;

	for (i = 0; i < ARRAY_SIZE(forms); i++) {
		KUNIT_EXPECT_EQ_MSG(test, put(test, forms[i][0], 0), 0, "%s", forms[i][0]);
		expect_list(test, forms[i][1]);
	}
}

static void fault_prefixes_bad_entry_keeps_the_list(struct kunit *test)
{
	static const char *const bad[] = {
		"10.1", "10.1/16", "10.1.0.256", "10.1.0.0.0", "10..0.0", "10.1.0.0/", "/8",
		"10.1.0.0/33", "10.1.0.0/-1", "10.1.0.0/272", "10.1.0.0/16/16", "10.1.0.0 /16",
		"10.1.0.0/255.255.0.0", "10.1.0.1/24", "10.1.0.1:1005", "10.1.0.*",
		"10.1.0.1-10.1.0.9", "10.1.0.1;10.1.0.2", "\"10.1.0.1\"", "10.1.0.1 # rack",
		"fd01::/129", "fd01::1/64", "fd01::1::2", "fd01:1", "fd01:", "fd01::12345",
		"1:2:3:4:5:6:7:8:9", "[fd01::1]", "fe80::1%eth0", "::ffff:0:0/95",
		"::ffff:10.1.0.1:80", "localhost", "\xef\xbb\xbf" OLD,
		"10.1.0.0/000000000000000000000000000000000000000000000000000016",
	};
	int i;

	KUNIT_ASSERT_EQ(test, put(test, OLD, 0), 0);
	for (i = 0; i < ARRAY_SIZE(bad); i++) {
		KUNIT_EXPECT_EQ_MSG(test, put(test, bad[i], 0), -EINVAL, "%s", bad[i]);
		expect_list(test, OLD);
	}
	KUNIT_EXPECT_EQ(test, put_bytes(test, "::1\0::2", 7, 0), -EINVAL);
	KUNIT_EXPECT_EQ(test, put_bytes(test, "", 1, 0), -EINVAL);
	KUNIT_EXPECT_EQ(test, put(test, "", 0), 0);
	expect_list(test, OLD);
}

static void fault_prefixes_match_their_own_family(struct kunit *test)
{
	KUNIT_EXPECT_TRUE(test, allows(test, "10.1.0.1") && allows(test, "fd01::1"));

	KUNIT_ASSERT_EQ(test, put(test, "10.1.0.128/25 fd01:0:0:8::/61", 0), 0);
	KUNIT_EXPECT_TRUE(test, allows(test, "10.1.0.128") && allows(test, "10.1.0.255"));
	KUNIT_EXPECT_FALSE(test, allows(test, "10.1.0.127") || allows(test, "10.1.1.128"));
	KUNIT_EXPECT_FALSE(test, allows(test, "::10.1.0.128"));
	KUNIT_EXPECT_TRUE(test, allows(test, "fd01:0:0:f::1"));
	KUNIT_EXPECT_FALSE(test, allows(test, "fd01:0:0:7::1") || allows(test, "fd01:0:0:10::"));

	KUNIT_ASSERT_EQ(test, put(test, "::/0", 0), 0);
	KUNIT_EXPECT_TRUE(test, allows(test, "fd01::1") && !allows(test, "10.1.0.1"));
	KUNIT_ASSERT_EQ(test, put(test, "0.0.0.0/0", 0), 0);
	KUNIT_EXPECT_TRUE(test, allows(test, "10.1.0.1") && !allows(test, "fd01::1"));
	KUNIT_ASSERT_EQ(test, put(test, "\n", 0), 0);
	KUNIT_EXPECT_TRUE(test, allows(test, "10.1.0.1") && allows(test, "fd01::1"));
}

static void fault_prefixes_written_in_pieces(struct kunit *test)
{
	KUNIT_ASSERT_EQ(test, put(test, "::1\n", 0), 0);
	KUNIT_ASSERT_EQ(test, put(test, "10.0.0.1", 4), 0);
	KUNIT_ASSERT_EQ(test, put(test, "7\n", 12), 0);
	KUNIT_EXPECT_EQ(test, put(test, "::2", 4), -EINVAL);
	KUNIT_EXPECT_EQ(test, put(test, "::2", 15), -EINVAL);
	expect_list(test, "::1/128 10.0.0.17/32");

	/* A bad piece takes back those before it, and lets none follow. */
	KUNIT_ASSERT_EQ(test, put(test, OLD, 0), 0);
	KUNIT_ASSERT_EQ(test, put(test, "::1\n", 0), 0);
	KUNIT_ASSERT_EQ(test, put(test, "::2\n", 4), 0);
	KUNIT_EXPECT_EQ(test, put(test, "::x\n", 8), -EINVAL);
	KUNIT_EXPECT_EQ(test, put(test, "::3\n", 8), -EINVAL);
	expect_list(test, OLD);
}

static void fault_prefixes_too_many(struct kunit *test)
{
	char *text = kunit_kzalloc(test, SLUICE_MAX_PREFIX_TEXT + 2, GFP_KERNEL);
	int i, len = 0;

	KUNIT_ASSERT_NOT_NULL(test, text);
	for (i = 0; i < SLUICE_MAX_PREFIXES; i++)
		len += sprintf(text + len, "%sffff:ffff:ffff:ffff:ffff:ffff:ffff:f%03x/128",
			       i ? " " : "", i);
	KUNIT_ASSERT_EQ(test, put(test, text, 0), 0);
	expect_list(test, text);

	KUNIT_ASSERT_EQ(test, put(test, OLD, 0), 0);
	sprintf(text + len, " ::1");
	KUNIT_EXPECT_EQ(test, put(test, text, 0), -E2BIG);
	memset(text, ' ', SLUICE_MAX_PREFIX_TEXT + 1);
	KUNIT_EXPECT_EQ(test, put(test, text, 0), -E2BIG);
	expect_list(test, OLD);
}

static int prefixes_init(struct kunit *test)
{
	struct sluice_prefixes *prefixes = kunit_kzalloc(test, sizeof(*prefixes), GFP_KERNEL);

	if (!prefixes)
		return -ENOMEM;
	mutex_init(&prefixes->lock);
	test->priv = prefixes;
	return 0;
}

static void prefixes_exit(struct kunit *test)
{
	if (test->priv)
		sluice_prefixes_exit(test->priv);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(fault_prefixes_read_back_canonically),
	KUNIT_CASE(fault_prefixes_bad_entry_keeps_the_list),
	KUNIT_CASE(fault_prefixes_match_their_own_family),
	KUNIT_CASE(fault_prefixes_written_in_pieces),
	KUNIT_CASE(fault_prefixes_too_many),
	{}
};

static struct kunit_suite suite = {
	.name = "sluice_prefixes",
	.init = prefixes_init,
	.exit = prefixes_exit,
	.test_cases = cases,
};

kunit_test_suite(suite);
