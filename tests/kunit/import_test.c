// SPDX-License-Identifier: GPL-2.0-only
/* The initiator's store of keys, fed with an owner's answers. */
#include <kunit/test.h>

#include "memory/import.h"

#define SEGMENT	SZ_8K
#define SHIFT	100

static const struct sluice_wire_answer good = {
	.rights = SLUICE_GRANT_READ,
	.key = cpu_to_le32(7),
	.segment_size = cpu_to_le32(SEGMENT),
	.shift = cpu_to_le32(SHIFT),
	.value = cpu_to_le64(SZ_1M),
	.address = cpu_to_le64(SZ_1G),
};

static enum sluice_fault learn(struct sluice_rma *rma, u32 id, u8 secret, u64 offset,
			       const struct sluice_wire_answer *answer)
{
	struct sluice_call call = {
		.wire.token = { .id = cpu_to_le32(id), .secret = { secret } },
		.wire.offset = cpu_to_le64(offset),
	};
	enum sluice_fault fault;

	spin_lock_bh(&rma->lock);
	fault = sluice_import_learn(rma, &call, answer);
	spin_unlock_bh(&rma->lock);
	return fault;
}

static struct sluice_import *find(struct sluice_rma *rma, u32 id, u8 secret)
{
	struct sluice_wire_token token = { .id = cpu_to_le32(id), .secret = { secret } };

	return sluice_import_find(rma->out, &token);
}

static void access_import_cuts_moves_at_segments(struct kunit *test)
{
	struct sluice_rma_wr rma_wr = { .len = SZ_1M };
	struct sluice_import *import;

	KUNIT_ASSERT_EQ(test, learn(test->priv, 1, 1, SEGMENT, &good), SLUICE_OK);
	import = find(test->priv, 1, 1);
	KUNIT_ASSERT_NOT_NULL(test, import);
	KUNIT_EXPECT_NULL(test, find(test->priv, 1, 2));

	KUNIT_EXPECT_FALSE(test, sluice_import_locate(import, SEGMENT - SHIFT - 1, &rma_wr));
	KUNIT_EXPECT_FALSE(test, sluice_import_locate(import, 2 * SEGMENT - SHIFT, &rma_wr));
	KUNIT_ASSERT_TRUE(test, sluice_import_locate(import, SEGMENT, &rma_wr));
	KUNIT_EXPECT_EQ(test, rma_wr.remote.key, 7);
	KUNIT_EXPECT_EQ(test, rma_wr.remote.address, SZ_1G + SHIFT);
	KUNIT_EXPECT_EQ(test, rma_wr.len, SEGMENT - SHIFT);
}

static void access_import_bad_answers(struct kunit *test)
{
	struct sluice_wire_answer bad[] = { good, good, good };
	int i;

	bad[0].segment_size = 0;
	bad[1].shift = good.segment_size;
	bad[2].value = cpu_to_le64(BIT_ULL(63));
	for (i = 0; i < ARRAY_SIZE(bad); i++)
		KUNIT_EXPECT_EQ(test, learn(test->priv, 1, 1, 0, &bad[i]), SLUICE_FAULT_CALL);
	KUNIT_EXPECT_NULL(test, find(test->priv, 1, 1));

	/* Two grants with one id */
	KUNIT_EXPECT_EQ(test, learn(test->priv, 1, 1, 0, &good), SLUICE_OK);
	KUNIT_EXPECT_EQ(test, learn(test->priv, 1, 2, 0, &good), SLUICE_FAULT_CALL);
	KUNIT_EXPECT_NOT_NULL(test, find(test->priv, 1, 1));
}

static void access_import_eviction_spares_those_in_use(struct kunit *test)
{
	struct sluice_rma *rma = test->priv;
	struct sluice_import *used;

	KUNIT_ASSERT_EQ(test, learn(rma, 1, 1, 0, &good), SLUICE_OK);
	used = find(rma, 1, 1);
	used->users++;
	rma->out->keys = SLUICE_MAX_KEYS - 1;
	KUNIT_EXPECT_EQ(test, learn(rma, 2, 1, 0, &good), SLUICE_OK);
	sluice_imports_trim(rma->out);
	KUNIT_EXPECT_NOT_NULL(test, find(rma, 2, 1));

	KUNIT_EXPECT_EQ(test, learn(rma, 3, 1, 0, &good), SLUICE_OK);
	sluice_imports_trim(rma->out);
	KUNIT_ASSERT_PTR_EQ(test, find(rma, 1, 1), used);
	KUNIT_EXPECT_NULL(test, find(rma, 2, 1));
	KUNIT_EXPECT_NULL(test, find(rma, 3, 1));
	used->users--;
}

/* The leak scan checks that the work item frees them. */
static void access_import_with_many_keys(struct kunit *test)
{
	struct sluice_rma *rma = test->priv;
	int i;

	for (i = 0; i <= 2 * SLUICE_FEW_KEYS + 1; i++)
		KUNIT_ASSERT_EQ(test, learn(rma, 1, 1, i / 2 * SEGMENT, &good), SLUICE_OK);
	KUNIT_EXPECT_EQ(test, find(rma, 1, 1)->nr_keys, SLUICE_FEW_KEYS + 1);
	sluice_imports_evict(rma->out);
	KUNIT_EXPECT_NULL(test, find(rma, 1, 1));
}

static int import_init(struct kunit *test)
{
	struct sluice_rma *rma = kunit_kzalloc(test, sizeof(*rma), GFP_KERNEL);

	if (!rma)
		return -ENOMEM;
	spin_lock_init(&rma->lock);
	rma->out->rma = rma;
	xa_init_flags(&rma->out->imports, XA_FLAGS_LOCK_BH);
	INIT_LIST_HEAD(&rma->sched.releases);
	test->priv = rma;
	return 0;
}

static void import_exit(struct kunit *test)
{
	struct sluice_rma *rma = test->priv;

	if (rma)
		sluice_imports_evict(rma->out);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(access_import_cuts_moves_at_segments),
	KUNIT_CASE(access_import_bad_answers),
	KUNIT_CASE(access_import_eviction_spares_those_in_use),
	KUNIT_CASE(access_import_with_many_keys),
	{}
};

static struct kunit_suite suite = {
	.name = "sluice_permit",
	.init = import_init,
	.exit = import_exit,
	.test_cases = cases,
};

kunit_test_suite(suite);
