// SPDX-License-Identifier: MIT
/* What libfabric's atomic operations make of a value. A value is its bits, with zeros above. */
#include "endpoint.h"

union value {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	float single;
	double twice;
};

/* How two values compare. None holds if one is not a number. */
struct relation {
	bool less;
	bool equal;
	bool greater;
};

static const uint8_t sizes[] = {
	[FI_INT8] = 1, [FI_UINT8] = 1, [FI_INT16] = 2, [FI_UINT16] = 2,
	[FI_INT32] = 4, [FI_UINT32] = 4, [FI_INT64] = 8, [FI_UINT64] = 8,
	[FI_FLOAT] = sizeof(float), [FI_DOUBLE] = sizeof(double),
};

bool sfi_atomic_is_real(enum fi_datatype type)
{
	return type == FI_FLOAT || type == FI_DOUBLE;
}

/* The bytes of a value, or zero if the provider lacks this operation on this type. */
size_t sfi_atomic_size(enum fi_datatype type, enum fi_op op)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;

	if (type >= sizeof(sizes) || op > FI_MSWAP || (bitwise && sfi_atomic_is_real(type)))
		return 0;
	return sizes[type];
}

uint64_t sfi_atomic_load(const struct sfi_buffer *buffer, size_t index, size_t size)
{
	union value value = {};

	sfi_buffer_read(buffer, index * size, &value, size);
	return size == 1 ? value.u8 : size == 2 ? value.u16 : size == 4 ? value.u32 : value.u64;
}

void sfi_atomic_store(const struct sfi_buffer *buffer, size_t index, size_t size, uint64_t bits)
{
	union value value = { .u64 = bits };

	if (size == 1)
		value.u8 = bits;
	else if (size == 2)
		value.u16 = bits;
	else if (size == 4)
		value.u32 = bits;
	sfi_buffer_write(buffer, index * size, &value, size);
}

static double real_of(enum fi_datatype type, uint64_t bits)
{
	union value narrow = { .u32 = bits }, wide = { .u64 = bits };

	return type == FI_FLOAT ? narrow.single : wide.twice;
}

/* A double holds the sum or product of two floats well enough that rounding it gives theirs. */
static uint64_t bits_of(enum fi_datatype type, double real)
{
	union value narrow = { .single = real }, wide = { .twice = real };

	return type == FI_FLOAT ? narrow.u32 : wide.u64;
}

static struct relation relate(enum fi_datatype type, uint64_t a, uint64_t b)
{
	bool is_signed = type == FI_INT8 || type == FI_INT16 || type == FI_INT32 ||
			 type == FI_INT64;
	/* Flipping the sign bit orders signed numbers as unsigned ones. */
	uint64_t sign = (uint64_t)is_signed << (sizes[type] * CHAR_BIT - 1);
	double x = real_of(type, a), y = real_of(type, b);

	if (sfi_atomic_is_real(type))
		return (struct relation) { x < y, x == y, x > y };
	return (struct relation) { (a ^ sign) < (b ^ sign), a == b, (a ^ sign) > (b ^ sign) };
}

static bool is_true(enum fi_datatype type, uint64_t bits)
{
	return !relate(type, bits, 0).equal;
}

static uint64_t truth(enum fi_datatype type, bool value)
{
	return sfi_atomic_is_real(type) ? bits_of(type, value) : value;
}

/* @compared is how the compare value relates to the old one. */
static bool swaps(enum fi_op op, struct relation compared)
{
	switch (op) {
	case FI_CSWAP:
		return compared.equal;
	case FI_CSWAP_NE:
		return !compared.equal;
	case FI_CSWAP_LE:
		return compared.less || compared.equal;
	case FI_CSWAP_LT:
		return compared.less;
	case FI_CSWAP_GE:
		return compared.greater || compared.equal;
	case FI_CSWAP_GT:
		return compared.greater;
	default:
		return op == FI_ATOMIC_WRITE;
	}
}

uint64_t sfi_atomic_apply(enum fi_datatype type, enum fi_op op, uint64_t old, uint64_t operand,
			  uint64_t compare)
{
	uint64_t mask = UINT64_MAX >> (64 - sizes[type] * CHAR_BIT);
	double x = real_of(type, old), y = real_of(type, operand);
	bool real = sfi_atomic_is_real(type);

	switch (op) {
	case FI_MIN:
		return relate(type, operand, old).less ? operand : old;
	case FI_MAX:
		return relate(type, operand, old).greater ? operand : old;
	case FI_SUM:
		return real ? bits_of(type, x + y) : (old + operand) & mask;
	case FI_PROD:
		return real ? bits_of(type, x * y) : old * operand & mask;
	case FI_LOR:
		return truth(type, is_true(type, old) || is_true(type, operand));
	case FI_LAND:
		return truth(type, is_true(type, old) && is_true(type, operand));
	case FI_LXOR:
		return truth(type, is_true(type, old) != is_true(type, operand));
	case FI_BOR:
		return old | operand;
	case FI_BAND:
		return old & operand;
	case FI_BXOR:
		return old ^ operand;
	case FI_MSWAP:
		return (operand & compare) | (old & ~compare);
	default:
		return swaps(op, relate(type, compare, old)) ? operand : old;
	}
}
