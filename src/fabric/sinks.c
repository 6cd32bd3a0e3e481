// SPDX-License-Identifier: GPL-2.0-only
/*
 * READs whose data goes to a sink: an MR that is registered just for that READ.
 *
 * iWARP needs a sink for every READ, and the READ invalidates it. Elsewhere a sink lets one long
 * READ fill more pages than a work request has SGEs. Such a sink gives peers no access, so it stays
 * valid until it is needed again.
 *
 * On some devices a registration or invalidation waits for the READs before it. So the long READs
 * that start together form a batch, which has all those requests in front.
 */
#include "rma.h"

/* A long READ takes up to three work requests, so it has to replace many short ones. */
#define SLUICE_LONG_READ_MIN	(8 * SLUICE_RMA_PAGES * PAGE_SIZE)

/* Long READs in flight: enough to hide the wait for a completion. */
#define SLUICE_LONG_READS	3

static_assert(SLUICE_RMA_DEPTH + 2 * SLUICE_LONG_SINKS <= SLUICE_CONN_DEPTH);

/* The oldest long READ has ended, and has been unmapped. */
void sluice_sinks_complete(struct sluice_sinks *sinks)
{
	/* Pairs with sluice_sinks_completed(). */
	smp_store_release(&sinks->completed, sinks->completed + 1);
}

static u32 sluice_sinks_completed(const struct sluice_sinks *sinks)
{
	/* Orders the reuse of a scatterlist; pairs with sluice_sinks_complete(). */
	return smp_load_acquire(&sinks->completed);
}

static bool sluice_sinks_have_room(struct sluice_qp *qp, const struct sluice_rma_wr *rma_wr)
{
	struct sluice_sinks *sinks = &qp->rma_ctx->sinks;
	u32 busy = sinks->posted - sluice_sinks_completed(sinks);

	/* Batches cannot overlap, so they are as large as possible. */
	if (qp->quirks & SLUICE_QUIRK_REPEATS_REG_MR)
		return rma_wr->in_flight == sinks->nr_batched && busy < SLUICE_LONG_SINKS;
	return busy < SLUICE_LONG_READS;
}

/*
 * Returns the scatterlist for @rma_wr if that is to be a long READ, NULL if it is to be a short
 * one, or ERR_PTR(-EAGAIN) if it must wait for a completion.
 */
struct scatterlist *sluice_sinks_long_list(struct sluice_qp *qp, const struct sluice_rma_wr *rma_wr)
{
	struct sluice_sinks *sinks = &qp->rma_ctx->sinks;

	if (!sinks->pages || rma_wr->write || !rma_wr->may_be_long ||
	    rma_wr->len < SLUICE_LONG_READ_MIN)
		return NULL;
	if (!sluice_sinks_have_room(qp, rma_wr))
		return ERR_PTR(-EAGAIN);
	return sinks->lists + sinks->posted % SLUICE_LONG_SINKS * sinks->pages;
}

/* Adds @read to the batch, with a sink for the @mapped entries of the slot's scatterlist. */
int sluice_sinks_add_read(struct sluice_qp *qp, struct sluice_rma_slot *slot, int mapped,
			  const struct ib_rdma_wr *read)
{
	struct sluice_sinks *sinks = &qp->rma_ctx->sinks;
	struct sluice_sink_read *entry = &sinks->batch[sinks->nr_batched];
	u32 index = sinks->posted % SLUICE_LONG_SINKS;
	int access = IB_ACCESS_LOCAL_WRITE, err;
	struct ib_mr *mr = slot->sink;

	*entry = (struct sluice_sink_read) { .read = *read };
	if (sluice_slot_is_long(slot))
		mr = sinks->mrs[index];
	sinks->posted += sluice_slot_is_long(slot);
	if (qp->rma_ctx->iwarp) {
		access |= IB_ACCESS_REMOTE_WRITE;
		entry->read.wr.opcode = IB_WR_RDMA_READ_WITH_INV;
	} else if (__test_and_set_bit(index, &sinks->valid)) {
		entry->invalidate.wr_cqe = &slot->cqe;
		entry->invalidate.opcode = IB_WR_LOCAL_INV;
		entry->invalidate.ex.invalidate_rkey = mr->rkey;
	}
	err = sluice_mr_prepare(qp, &entry->reg, mr, slot->sg, mapped, access);
	if (err)
		return err;
	entry->reg.wr.wr_cqe = &slot->cqe;
	entry->sge = (struct ib_sge) { mr->iova, mr->length, mr->lkey };
	entry->read.wr.sg_list = &entry->sge;
	entry->read.wr.num_sge = 1;
	sinks->nr_batched++;
	return 0;
}

static struct ib_send_wr *sluice_wr_prepend(struct ib_send_wr *wr, struct ib_send_wr *rest)
{
	wr->next = rest;
	return wr;
}

/* Posts the batch, if there is one. */
int sluice_sinks_post(struct sluice_qp *qp)
{
	struct sluice_sinks *sinks = &qp->rma_ctx->sinks;
	struct sluice_sink_read *end = sinks->batch + sinks->nr_batched, *entry;
	struct ib_send_wr *wr = NULL;

	for (entry = end; entry > sinks->batch; entry--)
		wr = sluice_wr_prepend(&entry[-1].read.wr, wr);
	for (entry = sinks->batch; entry < end; entry++) {
		wr = sluice_wr_prepend(&entry->reg.wr, wr);
		if (entry->invalidate.wr_cqe)
			wr = sluice_wr_prepend(&entry->invalidate, wr);
	}
	sinks->nr_batched = 0;
	return wr ? ib_post_send(qp->qp, wr, NULL) : 0;
}

static void sluice_long_sinks_destroy(struct sluice_sinks *sinks)
{
	int i;

	for (i = 0; i < SLUICE_LONG_SINKS && sinks->mrs[i]; i++)
		ib_dereg_mr(sinks->mrs[i]);
	kvfree(sinks->lists);
	memset(sinks, 0, sizeof(*sinks));
}

/* Long READs only add speed, so a connection that cannot have their sinks goes without. */
static void sluice_long_sinks_create(struct sluice_qp *qp)
{
	u32 pages = min_t(u32, qp->cq->dev->mr_pages, SLUICE_LONG_READ_MAX / PAGE_SIZE + 1);
	struct sluice_sinks *sinks = &qp->rma_ctx->sinks;
	struct ib_mr *mr;
	int i;

	/* A device that bounces its DMA could run out of buffers for long READs. */
	if (!qp->cq->dev->is_coherent || pages * PAGE_SIZE < SLUICE_LONG_READ_MIN)
		return;
	sinks->lists = kvmalloc_array(SLUICE_LONG_SINKS * pages, sizeof(*sinks->lists), GFP_KERNEL);
	if (!sinks->lists)
		return;
	for (i = 0; i < SLUICE_LONG_SINKS; i++) {
		mr = sluice_mr_alloc(qp, pages);
		if (IS_ERR(mr)) {
			sluice_long_sinks_destroy(sinks);
			return;
		}
		sinks->mrs[i] = mr;
	}
	sinks->pages = pages;
}

/* Makes the sinks of a connection that we dial. sluice_sinks_destroy() also follows a failure. */
int sluice_sinks_create(struct sluice_qp *qp)
{
	struct ib_mr *mr;
	int i;

	for (i = 0; qp->rma_ctx->iwarp && i < SLUICE_RMA_DEPTH; i++) {
		mr = sluice_mr_alloc(qp, SLUICE_RMA_PAGES);
		if (IS_ERR(mr))
			return PTR_ERR(mr);
		qp->rma_ctx->slots[i].sink = mr;
	}
	sluice_long_sinks_create(qp);
	return 0;
}

void sluice_sinks_destroy(struct sluice_rma_ctx *rma_ctx)
{
	int i;

	for (i = 0; i < SLUICE_RMA_DEPTH && rma_ctx->slots[i].sink; i++)
		ib_dereg_mr(rma_ctx->slots[i].sink);
	sluice_long_sinks_destroy(&rma_ctx->sinks);
}
