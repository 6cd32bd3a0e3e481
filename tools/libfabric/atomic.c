// SPDX-License-Identifier: MIT
/*
 * Atomic operations. The peer's kernel runs them, so they need nothing of the peer's program.
 *
 * That kernel can add integers, and compare and swap. For anything else, each element guesses the
 * old value and swaps in what it would become, until the guess is right.
 */
#include "endpoint.h"

enum form { PLAIN, FETCH, COMPARE };

struct element {
	struct sfi_job job;
	struct sfi_op *op;
	uint64_t operand;
	uint64_t compare;
	uint64_t guess;
};

/* In an operation's extra bytes. */
struct vector {
	enum fi_datatype type;
	enum fi_op op;
	size_t size;
	size_t count;
	struct sfi_buffer results;
	struct element elements[];
};

/* A program's array of values. */
struct values {
	const struct fi_ioc *iov;
	void **desc;
	size_t count;
};

static struct vector *vector_of(struct sfi_op *op)
{
	return (struct vector *)op->extra;
}

static bool vector_adds(const struct vector *vector)
{
	return vector->op == FI_SUM && !sfi_atomic_is_real(vector->type);
}

static uint64_t element_apply(const struct element *element, uint64_t old)
{
	const struct vector *vector = vector_of(element->op);

	return sfi_atomic_apply(vector->type, vector->op, old, element->operand, element->compare);
}

static void element_queue(struct element *element)
{
	struct sfi_op *op = element->op;
	struct vector *vector = vector_of(op);
	uint64_t address = op->address + (element - vector->elements) * vector->size;
	struct sluice_sqe sqe = {};

	if (vector_adds(vector))
		sluice_prep_fetch_add(&sqe, 0, sluice_key_token(op->key), address, element->operand,
				      0, 0);
	else
		sluice_prep_compare_swap(&sqe, 0, sluice_key_token(op->key), address,
					 element->guess, element_apply(element, element->guess),
					 0, 0);
	sqe.span.len = vector->size;
	sfi_op_queue(op, sqe, &element->job);
}

static void element_done(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct element *element = container_of(job, struct element, job);
	struct sfi_op *op = element->op;
	struct vector *vector = vector_of(op);

	/* An operation that would leave the value as it was found has been done by finding it. */
	if (cqe->result == -EBUSY && !op->error) {
		element_queue(element);
	} else if (cqe->result || op->error) {
		sfi_op_fail(op, cqe->result);
	} else if (vector_adds(vector) || cqe->value == element->guess ||
		   cqe->value == element_apply(element, cqe->value)) {
		sfi_atomic_store(&vector->results, element - vector->elements, vector->size,
				 cqe->value);
	} else {
		element->guess = cqe->value;
		element_queue(element);
	}
	sfi_op_job_done(op);
}

static int atomic_start(struct sfi_op *op)
{
	for (size_t i = 0; i < vector_of(op)->count; i++)
		element_queue(&vector_of(op)->elements[i]);
	return 0;
}

/* The size of a value, or zero if no call of this form does the operation. */
static size_t form_size(enum form form, enum fi_datatype type, enum fi_op op)
{
	if ((form == COMPARE) != (op >= FI_CSWAP) || (form == PLAIN && op == FI_ATOMIC_READ))
		return 0;
	return sfi_atomic_size(type, op);
}

static int buffer_of(struct fid_ep *ep, struct sfi_buffer *buffer, struct values values,
		     size_t size)
{
	struct iovec iov[SFI_IOV_MAX];
	int err;

	if (values.count > SFI_IOV_MAX)
		return -FI_EINVAL;
	for (size_t i = 0; i < values.count; i++) {
		if (values.iov[i].count > SFI_INJECT_MAX)
			return -FI_EMSGSIZE;
		iov[i] = (struct iovec) { values.iov[i].addr, values.iov[i].count * size };
	}
	err = sfi_buffer_import(sfi_ep_of(ep)->domain, buffer, iov, values.desc, values.count,
				false);
	return !err && buffer->dmabuf ? sfi_dmabuf_refuse("an atomic operation") : err;
}

/* Reads the operands at once, so every operation is as good as injected. */
static ssize_t atomic_post(struct fid_ep *ep, const struct fi_msg_atomic *msg, enum form form,
			   struct values compare, struct values result, uint64_t flags)
{
	size_t size = form_size(form, msg->datatype, msg->op), len, count;
	struct values operand = {
		msg->msg_iov, msg->desc, msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count,
	};
	struct sfi_buffer operands, compares, results, none = {};
	struct vector *vector;
	struct sfi_op *op;
	int err;

	if (!size)
		return -FI_EOPNOTSUPP;
	err = buffer_of(ep, &operands, operand, size) ?: buffer_of(ep, &compares, compare, size) ?:
	      buffer_of(ep, &results, result, size);
	if (err)
		return err;
	len = msg->op == FI_ATOMIC_READ ? results.len : operands.len;
	count = len / size;
	if (len > SFI_INJECT_MAX)
		return -FI_EMSGSIZE;
	if (msg->rma_iov_count != 1 || msg->rma_iov->count < count ||
	    (form == COMPARE && compares.len < len) || (form != PLAIN && results.len < len))
		return -FI_EINVAL;
	err = sfi_op_alloc(&none, flags, sizeof(*vector) + count * sizeof(*vector->elements), &op);
	if (err)
		return err;

	vector = vector_of(op);
	*vector = (struct vector) { msg->datatype, msg->op, size, count, results };
	for (size_t i = 0; i < count; i++) {
		uint64_t compared = sfi_atomic_load(&compares, i, size);

		vector->elements[i] = (struct element) {
			{ element_done }, op, sfi_atomic_load(&operands, i, size),
			compared, compared,
		};
	}
	op->step = atomic_start;
	op->class = SFI_ATOMIC;
	op->kind = FI_ATOMIC | (form == PLAIN ? FI_WRITE : FI_READ);
	op->context = msg->context;
	op->key = msg->rma_iov->key;
	op->address = msg->rma_iov->addr;
	op->notifies = flags & FI_REMOTE_CQ_DATA;
	op->data = msg->data;
	op->tag = SFI_WRITTEN_ATOMICALLY;
	op->buffer.len = len;
	return sfi_op_post(sfi_ep_of(ep), op, msg->addr);
}

/* The message for a call that has its remote side in arguments. */
#define MSG_OF(iov, desc, iov_count, context) (&(struct fi_msg_atomic) {		\
	iov, desc, iov_count, peer, &(struct fi_rma_ioc) { addr, SIZE_MAX, key }, 1,	\
	type, op, context, 0,								\
})
#define ONE(buf)	(&(struct fi_ioc) { (void *)(buf), count })
#define NO_VALUES	((struct values) {})

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return atomic_post(ep, msg, PLAIN, NO_VALUES, NO_VALUES, flags);
}

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			     fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype type,
			     enum fi_op op, void *context)
{
	return atomic_writemsg(ep, MSG_OF(iov, desc, count, context), sfi_ep_of(ep)->tx_flags);
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			    fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype type,
			    enum fi_op op, void *context)
{
	return atomic_writev(ep, ONE(buf), &desc, 1, peer, addr, key, type, op, context);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t peer,
			     uint64_t addr, uint64_t key, enum fi_datatype type, enum fi_op op)
{
	return atomic_writemsg(ep, MSG_OF(ONE(buf), NULL, 1, NULL), SFI_INJECTED);
}

static ssize_t atomic_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   struct fi_ioc *results, void **result_desc, size_t result_count,
				   uint64_t flags)
{
	return atomic_post(ep, msg, FETCH, NO_VALUES,
			   (struct values) { results, result_desc, result_count }, flags);
}

static ssize_t atomic_readwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
				 size_t count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
				 enum fi_datatype type, enum fi_op op, void *context)
{
	return atomic_readwritemsg(ep, MSG_OF(iov, desc, count, context), results, result_desc,
				   result_count, sfi_ep_of(ep)->tx_flags);
}

static ssize_t atomic_readwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
				void *result, void *result_desc, fi_addr_t peer, uint64_t addr,
				uint64_t key, enum fi_datatype type, enum fi_op op, void *context)
{
	return atomic_readwritev(ep, ONE(buf), &desc, 1, ONE(result), &result_desc, 1, peer, addr,
				 key, type, op, context);
}

static ssize_t atomic_compwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   const struct fi_ioc *compares, void **compare_desc,
				   size_t compare_count, struct fi_ioc *results, void **result_desc,
				   size_t result_count, uint64_t flags)
{
	return atomic_post(ep, msg, COMPARE,
			   (struct values) { compares, compare_desc, compare_count },
			   (struct values) { results, result_desc, result_count }, flags);
}

static ssize_t atomic_compwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
				 size_t count, const struct fi_ioc *compares, void **compare_desc,
				 size_t compare_count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
				 enum fi_datatype type, enum fi_op op, void *context)
{
	return atomic_compwritemsg(ep, MSG_OF(iov, desc, count, context), compares, compare_desc,
				   compare_count, results, result_desc, result_count,
				   sfi_ep_of(ep)->tx_flags);
}

static ssize_t atomic_compwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
				const void *compare, void *compare_desc, void *result,
				void *result_desc, fi_addr_t peer, uint64_t addr, uint64_t key,
				enum fi_datatype type, enum fi_op op, void *context)
{
	return atomic_compwritev(ep, ONE(buf), &desc, 1, ONE(compare), &compare_desc, 1,
				 ONE(result), &result_desc, 1, peer, addr, key, type, op, context);
}

static int form_limit(enum form form, enum fi_datatype type, enum fi_op op, size_t *count)
{
	size_t size = form_size(form, type, op);

	if (!size)
		return -FI_EOPNOTSUPP;
	*count = SFI_INJECT_MAX / size;
	return 0;
}

static int atomic_writevalid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return form_limit(PLAIN, type, op, count);
}

static int atomic_readwritevalid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op,
				 size_t *count)
{
	return form_limit(FETCH, type, op, count);
}

static int atomic_compwritevalid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op,
				 size_t *count)
{
	return form_limit(COMPARE, type, op, count);
}

int sfi_atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return -FI_EBADFLAGS;
	attr->size = sfi_atomic_size(type, op);
	return form_limit(!flags ? PLAIN : flags == FI_FETCH_ATOMIC ? FETCH : COMPARE, type, op,
			  &attr->count);
}

struct fi_ops_atomic sfi_atomic_ops = {
	.size = sizeof(sfi_atomic_ops),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
