/* SPDX-License-Identifier: GPL-2.0-only */
/* The RMA context of a queue pair, which rma.c and keys.c share. */
#ifndef SLUICE_FABRIC_RMA_H
#define SLUICE_FABRIC_RMA_H

#include "internal.h"

#define SLUICE_RMA_PAGES	16U
/* The iova of every key, since a DMA address is a kernel pointer on software devices. */
#define SLUICE_KEY_ADDRESS	BIT_ULL(32)

struct sluice_rma_slot {
	struct ib_cqe cqe;
	struct sluice_qp *qp;
	u32 number;
	int nents;
	enum dma_data_direction direction;
	struct ib_mr *sink;		/* for a READ's data, on iWARP only */
	struct scatterlist sg[SLUICE_RMA_PAGES];
};

/* One byte at each end, for the READ that follows a WRITE on iWARP. */
struct sluice_flush_byte {
	struct scatterlist sg;
	struct ib_mr *mr;
	struct ib_reg_wr reg;
	bool mapped;
	bool posted;
};

struct sluice_rma_ctx {
	struct ib_pd *pd;
	struct sluice_flush_byte flush;
	bool iwarp;
	u32 write_pages;
	u32 read_pages;
	struct ib_cqe write_cqe;
	struct ib_cqe key_cqe;
	struct completion key_done;
	struct list_head idle_keys;	/* the most recently used first */
	unsigned int nr_idle_keys;
	struct sluice_rma_slot slots[SLUICE_RMA_DEPTH];
};

/* rma.c */
void sluice_sg_fill(struct scatterlist *sg, const struct bio_vec *pages, u32 offset, u32 len);
int sluice_rma_ctx_post_send(struct sluice_qp *qp, struct ib_send_wr *wr);

/* keys.c */
struct ib_mr *sluice_mr_alloc(struct sluice_qp *qp, u32 pages);
int sluice_mr_prepare(struct sluice_qp *qp, struct ib_reg_wr *wr, struct ib_mr *mr,
		      struct scatterlist *sg, int mapped, int access);
void sluice_keys_init(struct sluice_rma_ctx *rma_ctx);
void sluice_keys_destroy(struct sluice_rma_ctx *rma_ctx);

#endif /* SLUICE_FABRIC_RMA_H */
