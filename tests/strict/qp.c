// SPDX-License-Identifier: GPL-2.0-only
/* Queue pairs and SRQs, which keep to the profile's limits and take DMA addresses. */
#include "strict.h"

/* Room for any work request. */
union strict_wr {
	struct ib_send_wr send;
	struct ib_rdma_wr rdma;
	struct ib_reg_wr reg;
	struct ib_ud_wr ud;
};

static int strict_create_srq(struct ib_srq *srq, struct ib_srq_init_attr *attr,
			     struct ib_udata *udata)
{
	const struct strict_profile *profile = strict_profile_of(srq->device);

	if (!profile->has_srq || profile->refuses_srq)
		return -EOPNOTSUPP;
	return strict_rxe_ops.create_srq(srq, attr, udata);
}

static int strict_create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	const struct strict_profile *profile = strict_profile_of(qp->device);
	u32 asked = attr->cap.max_inline_data;
	int err;

	if (udata)
		return strict_rxe_ops.create_qp(qp, attr, udata);
	if (attr->cap.max_send_sge > profile->max_sge ||
	    (asked > profile->max_inline && !profile->accepts_any_inline))
		return -EINVAL;
	err = strict_rxe_ops.create_qp(qp, attr, udata);
	attr->cap.max_inline_data = asked;
	return err;
}

static int strict_modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask,
			    struct ib_udata *udata)
{
	if (mask & IB_QP_AV)
		atomic_long_set(&strict_counters[STRICT_TRAFFIC_CLASS],
				rdma_ah_read_grh(&attr->ah_attr)->traffic_class);
	if (mask & IB_QP_TIMEOUT)
		atomic_long_set(&strict_counters[STRICT_ACK_TIMEOUT], attr->timeout);
	return strict_rxe_ops.modify_qp(qp, attr, mask, udata);
}

static void strict_translate_sges(struct ib_sge *to, const struct ib_sge *from, int count,
				  const struct ib_pd *pd)
{
	for (int i = 0; i < count; i++) {
		to[i] = from[i];
		if (from[i].lkey == pd->local_dma_lkey)
			to[i].addr = strict_translate(from[i].addr);
	}
}

/* The driver copies an inline send, so its addresses are the CPU's. */
static bool strict_inline_is_valid(const struct ib_qp *qp, const struct ib_send_wr *wr)
{
	u32 len = 0;

	for (int i = 0; i < wr->num_sge; i++) {
		if (!virt_addr_valid(ib_virt_dma_to_ptr(wr->sg_list[i].addr)))
			return false;
		len += wr->sg_list[i].length;
	}
	return len <= strict_profile_of(qp->device)->max_inline;
}

static size_t strict_wr_size(const struct ib_qp *qp, const struct ib_send_wr *wr)
{
	if (qp->qp_type != IB_QPT_RC)
		return sizeof(struct ib_ud_wr);
	if (wr->opcode == IB_WR_REG_MR)
		return sizeof(struct ib_reg_wr);
	if (wr->opcode == IB_WR_RDMA_READ || wr->opcode == IB_WR_RDMA_WRITE)
		return sizeof(struct ib_rdma_wr);
	return sizeof(*wr);
}

static int strict_post_one_send(struct ib_qp *qp, const struct ib_send_wr *wr)
{
	struct ib_sge sges[STRICT_MAX_SGE];
	const struct ib_send_wr *bad;
	union strict_wr copy;

	if (WARN_ON_ONCE(wr->num_sge > strict_profile_of(qp->device)->max_sge) ||
	    WARN_ON_ONCE((wr->send_flags & IB_SEND_INLINE) && !strict_inline_is_valid(qp, wr)))
		return -EINVAL;
	memcpy(&copy, wr, strict_wr_size(qp, wr));
	copy.send.next = NULL;
	if (!(wr->send_flags & IB_SEND_INLINE)) {
		strict_translate_sges(sges, wr->sg_list, wr->num_sge, qp->pd);
		copy.send.sg_list = sges;
	}
	if (qp->qp_type == IB_QPT_RC) {
		strict_count(STRICT_SENDS);
		if (!(wr->send_flags & IB_SEND_INLINE))
			strict_count(STRICT_NOT_INLINE);
		if (wr->send_flags & IB_SEND_SIGNALED)
			strict_count(STRICT_SIGNALLED);
	}
	return strict_rxe_ops.post_send(qp, &copy.send, &bad);
}

static int strict_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			    const struct ib_send_wr **bad)
{
	int err = 0;

	/* For a program's queue pair the call is only a doorbell. */
	if (qp->uobject)
		return strict_rxe_ops.post_send(qp, wr, bad);
	if (qp->qp_type == IB_QPT_RC)
		strict_count(STRICT_POSTS);
	for (; wr && !err; wr = wr->next) {
		err = strict_post_one_send(qp, wr);
		if (err)
			*bad = wr;
	}
	return err;
}

/* Posts to @srq, or else to @qp. */
static int strict_post_receives(struct ib_qp *qp, struct ib_srq *srq, const struct ib_recv_wr *wr,
				const struct ib_recv_wr **bad)
{
	struct ib_sge sges[STRICT_MAX_SGE];
	const struct ib_recv_wr *unused;
	struct ib_recv_wr copy;
	int err = 0;

	for (; wr && !err; wr = wr->next) {
		copy = *wr;
		copy.next = NULL;
		copy.sg_list = sges;
		strict_translate_sges(sges, wr->sg_list, wr->num_sge, srq ? srq->pd : qp->pd);
		err = srq ? strict_rxe_ops.post_srq_recv(srq, &copy, &unused) :
			    strict_rxe_ops.post_recv(qp, &copy, &unused);
		if (err)
			*bad = wr;
	}
	return err;
}

static int strict_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
			    const struct ib_recv_wr **bad)
{
	return strict_post_receives(qp, NULL, wr, bad);
}

static int strict_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
				const struct ib_recv_wr **bad)
{
	return strict_post_receives(NULL, srq, wr, bad);
}

void strict_wrap_qp_ops(struct ib_device *ibdev)
{
	ibdev->ops.create_srq = strict_create_srq;
	ibdev->ops.create_qp = strict_create_qp;
	ibdev->ops.modify_qp = strict_modify_qp;
	ibdev->ops.post_send = strict_post_send;
	ibdev->ops.post_recv = strict_post_recv;
	ibdev->ops.post_srq_recv = strict_post_srq_recv;
}
