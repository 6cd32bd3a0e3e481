/* SPDX-License-Identifier: GPL-2.0-only */
/* Bugs and oddities of devices. The rest of the fabric tests these flags, never a driver's id. */
#ifndef SLUICE_QUIRKS_H
#define SLUICE_QUIRKS_H

enum sluice_quirk {
	/* The requester can make its peer take a packet twice, so sends carry a seal. */
	SLUICE_QUIRK_REPEATS_PACKETS	= BIT(0),
	/* A queue pair that dies drops the SRQ buffer that it was filling. */
	SLUICE_QUIRK_LOSES_BUFFERS	= BIT(1),
	/* The receive softirq may touch a queue pair just after its destruction. */
	SLUICE_QUIRK_USES_FREED_QP	= BIT(2),
	/* A send that overruns its receive buffer completes with IB_WC_LOC_QP_OP_ERR. */
	SLUICE_QUIRK_OVERRUN_STATUS	= BIT(3),
	/* TCP sends an unsignalled WRITE's pages in place, perhaps after the WRITE was aborted. */
	SLUICE_QUIRK_LENDS_PAGES	= BIT(4),
	/* Deregistering a key does not wait for the accesses that have begun. */
	SLUICE_QUIRK_EARLY_DEREG	= BIT(5),
	/* rdma_connect() blocks for as long as TCP tries to connect. */
	SLUICE_QUIRK_BLOCKING_CONNECT	= BIT(6),
	/* A peer that closes its TCP connection to a listener early enough crashes the kernel. */
	SLUICE_QUIRK_LISTENER_CRASH	= BIT(7),
	/* The driver finds a key's first byte by subtracting its DMA address from the iova. */
	SLUICE_QUIRK_FIXED_IOVA		= BIT(8),
	/* A queue pair may have any inline size, but posting more than 96 bytes inline fails. */
	SLUICE_QUIRK_INLINE_96		= BIT(9),
	/* A dial gets -ECONNRESET from a listener's rejection, and not for lack of a listener. */
	SLUICE_QUIRK_REJECT_RESETS	= BIT(10),
	/* Invalidating a key does not wait for the accesses that have begun, and freeing does. */
	SLUICE_QUIRK_EARLY_INVALIDATE	= BIT(11),
	/* A retry runs the registrations behind the lost request again, and they then fail. */
	SLUICE_QUIRK_REPEATS_REG_MR	= BIT(12),
	/* A READ of several packets can complete as a success, and then fail its queue pair. */
	SLUICE_QUIRK_FALSE_READS	= BIT(13),
};

struct sluice_cq;
struct sluice_pool;
struct sluice_qp;

u32 sluice_device_quirks(const struct ib_device *ibdev);
__be32 sluice_qp_seal(u32 number, u32 len);
bool sluice_qp_check_seal(struct sluice_qp *qp, const struct ib_wc *wc);
u32 sluice_pool_recover(struct sluice_pool *pool, u32 oldest);
void sluice_cq_recover(struct sluice_cq *cq);
void sluice_qp_quiesce(struct sluice_qp *qp);
int sluice_qp_connect_in_thread(struct sluice_qp *qp, struct rdma_conn_param *param);

#endif /* SLUICE_QUIRKS_H */
