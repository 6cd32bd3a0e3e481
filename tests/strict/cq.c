// SPDX-License-Identifier: GPL-2.0-only
/* Completion queues, whose events come late and in a hard interrupt, as an adapter's do. */
#include <linux/hrtimer.h>
#include <linux/module.h>

#include "strict.h"

static unsigned int interrupt_us = 16;
module_param(interrupt_us, uint, 0644);
MODULE_PARM_DESC(interrupt_us, "Delay of each completion event (default: 16)");

/* Follows rxe's own state of a CQ. */
struct strict_cq {
	struct ib_cq *ibcq;
	ib_comp_handler handler;
	struct hrtimer interrupt;
	unsigned int arms;
};

static struct strict_cq *strict_cq_of(struct ib_cq *ibcq)
{
	return (void *)ibcq + ibcq->device->ops.size_ib_cq - sizeof(struct strict_cq);
}

static enum hrtimer_restart strict_cq_interrupt(struct hrtimer *timer)
{
	struct strict_cq *cq = container_of(timer, struct strict_cq, interrupt);

	strict_count(STRICT_INTERRUPTS);
	cq->handler(cq->ibcq, cq->ibcq->cq_context);
	return HRTIMER_NORESTART;
}

static void strict_cq_event(struct ib_cq *ibcq, void *context)
{
	hrtimer_start(&strict_cq_of(ibcq)->interrupt, READ_ONCE(interrupt_us) * NSEC_PER_USEC,
		      HRTIMER_MODE_REL_HARD);
}

static int strict_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
			    struct uverbs_attr_bundle *attrs)
{
	struct strict_cq *cq = strict_cq_of(ibcq);

	if (attr->comp_vector >= ibcq->device->num_comp_vectors)
		return -EINVAL;
	hrtimer_init(&cq->interrupt, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	cq->interrupt.function = strict_cq_interrupt;
	/* The core's own CQs get their handler later, and keep rxe's way. */
	if (ibcq->comp_handler && !ibcq->uobject) {
		cq->ibcq = ibcq;
		cq->handler = ibcq->comp_handler;
		ibcq->comp_handler = strict_cq_event;
		atomic_long_or(BIT(attr->comp_vector), &strict_counters[STRICT_VECTORS]);
	}
	return strict_rxe_ops.create_cq(ibcq, attr, attrs);
}

static int strict_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	int err = strict_rxe_ops.destroy_cq(ibcq, udata);

	hrtimer_cancel(&strict_cq_of(ibcq)->interrupt);
	return err;
}

static int strict_req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags)
{
	struct strict_cq *cq = strict_cq_of(ibcq);

	if (cq->handler)
		strict_count(STRICT_ARMS);
	/* A completion that comes just before the call makes bnxt_re return without arming. */
	if (cq->handler && strict_profile_of(ibcq->device)->misses_arms && ++cq->arms % 8 == 0)
		return 1;
	return strict_rxe_ops.req_notify_cq(ibcq, flags);
}

void strict_wrap_cq_ops(struct ib_device *ibdev)
{
	ibdev->ops.size_ib_cq += sizeof(struct strict_cq);
	ibdev->ops.create_cq = strict_create_cq;
	ibdev->ops.destroy_cq = strict_destroy_cq;
	ibdev->ops.req_notify_cq = strict_req_notify_cq;
}
