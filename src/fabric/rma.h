/* SPDX-License-Identifier: GPL-2.0-only */
/* The RMA context of a queue pair, which rma.c, sinks.c and keys.c share. */
#ifndef SLUICE_FABRIC_RMA_H
#define SLUICE_FABRIC_RMA_H

#include "internal.h"

#define SLUICE_RMA_PAGES	16U
#define SLUICE_LONG_SINKS	8
/* The iova of every key, since a DMA address is a kernel pointer on software devices. */
#define SLUICE_KEY_ADDRESS	BIT_ULL(32)

struct sluice_rma_slot {
	struct ib_cqe cqe;
	struct sluice_qp *qp;
	u32 number;
	bool is_doubtful;		/* a READ that may take more than one packet */
	int nents;
	enum dma_data_direction direction;	/* DMA_NONE for a dma-buf, which stays mapped */
	struct ib_mr *sink;		/* for a short READ's data, on iWARP only */
	struct scatterlist *sg;		/* short_sg, or a long READ's list */
	struct scatterlist short_sg[SLUICE_RMA_PAGES];
};

/* The work requests of a READ into a sink, until they are posted. */
struct sluice_sink_read {
	struct ib_send_wr invalidate;	/* with no wr_cqe if the sink is not valid */
	struct ib_reg_wr reg;
	struct ib_rdma_wr read;
	struct ib_sge sge;
};

/**
 * struct sluice_sinks - the sinks of long READs, which are used in turn, and the batch
 * @pages: the capacity of each MR and each list; zero if the connection has no long READs
 * @posted: long READs that have been posted or batched, modulo 2^32
 * @completed: how many of @posted have completed; written without the poster's lock
 * @valid: a bit for each of @mrs that must be invalidated before its next use
 * @mrs: the MRs
 * @lists: a scatterlist for each of @mrs
 * @batch: READs that wait for sluice_sinks_post()
 * @nr_batched: how many of @batch are in use
 */
struct sluice_sinks {
	u32 pages;
	u32 posted;
	u32 completed;
	unsigned long valid;
	struct ib_mr *mrs[SLUICE_LONG_SINKS];
	struct scatterlist *lists;
	struct sluice_sink_read batch[SLUICE_LONG_SINKS];
	u32 nr_batched;
};

/* One byte at each end, for the READ that follows a WRITE on iWARP. */
struct sluice_flush_byte {
	struct scatterlist sg;
	struct ib_mr *mr;
	struct ib_reg_wr reg;
	bool mapped;
	bool posted;
};

/* For SLUICE_QUIRK_FALSE_READS: a request whose success confirms the READs before it. */
struct sluice_witness {
	struct ib_mr *mr;		/* NULL without the quirk */
	struct ib_cqe cqe;
	u32 count;			/* the requests that the device has reported */
};

struct sluice_rma_ctx {
	struct ib_pd *pd;
	struct sluice_flush_byte flush;
	struct sluice_witness witness;
	bool iwarp;
	u32 write_pages;
	u32 read_pages;
	struct ib_cqe write_cqe;
	struct ib_cqe key_cqe;
	struct completion key_done;
	struct list_head idle_keys;	/* the most recently used first */
	unsigned int nr_idle_keys;
	struct sluice_sinks sinks;
	struct sluice_rma_slot slots[SLUICE_RMA_DEPTH];
};

static inline bool sluice_slot_is_long(const struct sluice_rma_slot *slot)
{
	return slot->sg != slot->short_sg;
}

/* rma.c */
void sluice_sg_fill(struct scatterlist *sg, const struct bio_vec *pages, u32 offset, u32 len);
int sluice_rma_ctx_post_send(struct sluice_qp *qp, struct ib_send_wr *wr);

/* dmabuf.c */
void sluice_dmabuf_fill(struct scatterlist *sg, const struct ib_device *ibdev,
			const struct sluice_rma_wr *rma_wr, u32 len);

/* quirks.c */
int sluice_witness_create(struct sluice_qp *qp);
void sluice_witness_complete(struct sluice_rma_slot *slot, const struct ib_wc *wc);

/* sinks.c */
void sluice_sinks_complete(struct sluice_sinks *sinks);
struct scatterlist *sluice_sinks_long_list(struct sluice_qp *qp,
					   const struct sluice_rma_wr *rma_wr);
int sluice_sinks_add_read(struct sluice_qp *qp, struct sluice_rma_slot *slot, int mapped,
			  const struct ib_rdma_wr *read);
int sluice_sinks_post(struct sluice_qp *qp);
int sluice_sinks_create(struct sluice_qp *qp);
void sluice_sinks_destroy(struct sluice_rma_ctx *rma_ctx);

/* keys.c */
struct ib_mr *sluice_mr_alloc(struct sluice_qp *qp, u32 pages);
int sluice_mr_prepare(struct sluice_qp *qp, struct ib_reg_wr *wr, struct ib_mr *mr,
		      struct scatterlist *sg, int mapped, int access);
void sluice_keys_init(struct sluice_rma_ctx *rma_ctx);
void sluice_keys_destroy(struct sluice_rma_ctx *rma_ctx);

#endif /* SLUICE_FABRIC_RMA_H */
