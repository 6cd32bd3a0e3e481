// SPDX-License-Identifier: MIT
/*
 * All-reduce, by recursive doubling.
 *
 * In each round two members swap what they have, and both combine the lower ranks' value with
 * the higher ranks'. So all get the same bits, and the operation need not commute. If the size
 * of the group is no power of two, the first odd ranks give their values to the ranks below
 * them beforehand, and get the result afterwards.
 */
#include <math.h>

#include "call.h"

/* For the program's function, whose items may be vectors. */
#define ALIGNMENT	64

struct reduce {
	struct sluice_call call;
	sluice_combine_fn *combine;
	void *context;
	__u32 pairs;			/* of an even and an odd rank, which count as one */
	unsigned char *own, *other;
	unsigned char room[];
};

#define DEFINE_COMBINE(name, type, expression)						\
	static void name(void *into, const void *other, size_t len, void *context)	\
	{										\
		(void)context;								\
		for (size_t i = 0; i < len / sizeof(type); i++) {			\
			type a = ((type *)into)[i], b = ((const type *)other)[i];	\
											\
			((type *)into)[i] = expression;					\
		}									\
	}

/* A NaN stays, whichever side it comes from. */
#define DEFINE_EXTREMES(type, is_nan)						\
	DEFINE_COMBINE(sluice_min_##type, type, b < a || (is_nan) ? b : a)	\
	DEFINE_COMBINE(sluice_max_##type, type, b > a || (is_nan) ? b : a)

/* Signed sums are unsigned ones, which wrap. */
DEFINE_COMBINE(sluice_sum_uint32_t, uint32_t, a + b)
DEFINE_COMBINE(sluice_sum_uint64_t, uint64_t, a + b)
DEFINE_COMBINE(sluice_sum_float, float, a + b)
DEFINE_COMBINE(sluice_sum_double, double, a + b)
DEFINE_EXTREMES(int32_t, false)
DEFINE_EXTREMES(uint32_t, false)
DEFINE_EXTREMES(int64_t, false)
DEFINE_EXTREMES(uint64_t, false)
DEFINE_EXTREMES(float, isnan(b))
DEFINE_EXTREMES(double, isnan(b))

#define TYPE(type, summed) \
	{ sizeof(type), { sluice_sum_##summed, sluice_min_##type, sluice_max_##type } }

static const struct {
	size_t size;
	sluice_combine_fn *ops[SLUICE_REDUCE_MAX + 1];
} types[] = {
	[SLUICE_TYPE_INT32] = TYPE(int32_t, uint32_t),
	[SLUICE_TYPE_UINT32] = TYPE(uint32_t, uint32_t),
	[SLUICE_TYPE_INT64] = TYPE(int64_t, uint64_t),
	[SLUICE_TYPE_UINT64] = TYPE(uint64_t, uint64_t),
	[SLUICE_TYPE_FLOAT] = TYPE(float, float),
	[SLUICE_TYPE_DOUBLE] = TYPE(double, double),
};

static struct sluice_exchange sluice_reduce_plan(const struct sluice_call *call, __u32 step)
{
	const struct reduce *reduce = container_of(call, struct reduce, call);
	struct sluice_exchange exchange = {
		SLUICE_NO_MEMBER, SLUICE_NO_MEMBER, reduce->own, reduce->other, call->len, false,
	};
	__u32 rank = call->rank, pairs = reduce->pairs, corner;
	bool paired = rank < 2 * pairs, odd = paired && rank % 2;

	if (pairs && (!step || step == call->steps - 1)) {
		if (paired && odd == !step)
			exchange.to = rank ^ 1;
		else if (paired)
			exchange.from = rank ^ 1;
		exchange.merges = paired && !odd && !step;
		exchange.receive = step ? reduce->own : reduce->other;
	} else if (!odd) {
		corner = (paired ? rank / 2 : rank - pairs) ^ 1U << (step - !!pairs);
		exchange.to = corner < pairs ? 2 * corner : corner + pairs;
		exchange.from = exchange.to;
		exchange.merges = true;
	}
	return exchange;
}

static void sluice_reduce_merge(struct sluice_call *call, const struct sluice_exchange *exchange)
{
	struct reduce *reduce = container_of(call, struct reduce, call);

	if (exchange->from < call->rank) {
		reduce->own = exchange->receive;
		reduce->other = exchange->send;
	}
	reduce->combine(reduce->own, reduce->other, call->len, reduce->context);
}

static int sluice_reduce_finish(struct sluice_call *call, int result)
{
	if (!result && call->len)
		memcpy(call->output, container_of(call, struct reduce, call)->own, call->len);
	return result;
}

static unsigned char *sluice_reduce_align(unsigned char *address)
{
	return address + -(uintptr_t)address % ALIGNMENT;
}

/* @detail tells the built-in operations apart, and is zero for the program's own. */
static int sluice_reduce(struct sluice_group *group, const void *own, size_t len, void *result,
			 sluice_combine_fn *combine, void *context, __u64 detail, bool blocking)
{
	static const struct sluice_call_ops ops = {
		.name = "all-reduce",
		.plan = sluice_reduce_plan,
		.merge = sluice_reduce_merge,
		.finish = sluice_reduce_finish,
	};
	struct reduce *reduce;
	struct sluice_call *call;
	__u32 order;

	if (!combine)
		return -EINVAL;
	reduce = sluice_call_alloc(group, &ops, sizeof(*reduce) + 2 * ALIGNMENT, 2, len);
	call = (struct sluice_call *)reduce;
	if (reduce) {
		order = 31 - __builtin_clz(call->members);
		reduce->pairs = call->members - (1U << order);
		reduce->combine = combine;
		reduce->context = context;
		reduce->own = sluice_reduce_align(reduce->room);
		reduce->other = sluice_reduce_align(reduce->own + len);
		call->kind = SLUICE_KIND_ALLREDUCE | detail << 8;
		call->output = result;
		call->steps = order + 2 * !!reduce->pairs;
		call->program_merges = !detail;
		if (len)
			memcpy(reduce->own, own, len);
	}
	return sluice_call_start(group, call, blocking);
}

static int sluice_reduce_numbers(struct sluice_group *group, const void *own, size_t count,
				 void *result, __u32 type, __u32 op, bool blocking)
{
	if (type >= sizeof(types) / sizeof(types[0]) || op > SLUICE_REDUCE_MAX ||
	    count > SIZE_MAX / types[type].size)
		return -EINVAL;
	/* Numbers travel as they are, so members of two byte orders must find their calls to differ. */
	return sluice_reduce(group, own, count * types[type].size, result, types[type].ops[op], NULL,
			     (op + 1) | type << 8 | (BYTE_ORDER == BIG_ENDIAN) << 16, blocking);
}

int sluice_group_allreduce(struct sluice_group *group, const void *own, size_t count, void *result,
			   __u32 type, __u32 op)
{
	return sluice_reduce_numbers(group, own, count, result, type, op, true);
}

int sluice_group_allreduce_start(struct sluice_group *group, const void *own, size_t count,
				 void *result, __u32 type, __u32 op)
{
	return sluice_reduce_numbers(group, own, count, result, type, op, false);
}

int sluice_group_allreduce_with(struct sluice_group *group, const void *own, size_t len,
				void *result, sluice_combine_fn *combine, void *context)
{
	return sluice_reduce(group, own, len, result, combine, context, 0, true);
}

int sluice_group_allreduce_with_start(struct sluice_group *group, const void *own, size_t len,
				      void *result, sluice_combine_fn *combine, void *context)
{
	return sluice_reduce(group, own, len, result, combine, context, 0, false);
}
