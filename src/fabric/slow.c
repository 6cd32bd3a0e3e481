// SPDX-License-Identifier: GPL-2.0-only
/*
 * Slow dials: a dial on iWARP lasts as long as TCP tries to connect.
 *
 * Meanwhile a worker is blocked, in rdma_destroy_id() on an adapter and in rdma_connect() on
 * siw. So the number of slow dials is limited.
 */
#include "internal.h"

#define SLUICE_MAX_SLOW		(WQ_DFL_ACTIVE - 16)
#define SLUICE_MAX_PEER_SLOW	32

static DEFINE_SPINLOCK(sluice_slow_lock);
static LIST_HEAD(sluice_slow_dials);

/* Whether @qp may dial. Dials to a few dead addresses must leave room for other addresses. */
bool sluice_slow_begin(struct sluice_qp *qp)
{
	unsigned int all = 0, same = 0;
	struct sluice_qp *other;
	bool fits;

	spin_lock(&sluice_slow_lock);
	list_for_each_entry(other, &sluice_slow_dials, slow_node) {
		all++;
		same += ipv6_addr_equal(&other->remote, &qp->remote);
	}
	fits = all < (same ? SLUICE_MAX_SLOW / 2 : SLUICE_MAX_SLOW) && same < SLUICE_MAX_PEER_SLOW;
	if (fits)
		list_add(&qp->slow_node, &sluice_slow_dials);
	spin_unlock(&sluice_slow_lock);
	return fits;
}

void sluice_slow_end(struct sluice_qp *qp)
{
	spin_lock(&sluice_slow_lock);
	list_del_init(&qp->slow_node);
	spin_unlock(&sluice_slow_lock);
}
