// SPDX-License-Identifier: MIT
/* The options and controls of endpoints. Passive endpoints share the table of operations. */
#include "endpoint.h"

/* NULL for a passive endpoint. */
static struct sfi_ep *active_of(struct fid *fid)
{
	return fid->fclass == FI_CLASS_PEP ? NULL : container_of(fid, struct sfi_ep, fid.fid);
}

static int ep_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	struct sfi_ep *ep = active_of(fid);
	size_t room = *len;

	if (level != FI_OPT_ENDPOINT ||
	    (name != FI_OPT_CM_DATA_SIZE && (name != FI_OPT_MIN_MULTI_RECV || !ep)))
		return -FI_ENOPROTOOPT;
	*len = sizeof(size_t);
	if (room < *len)
		return -FI_ETOOSMALL;
	*(size_t *)value = name == FI_OPT_CM_DATA_SIZE ? SFI_CM_DATA_MAX : ep->rx->min_multi_recv;
	return 0;
}

static int ep_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	struct sfi_ep *ep = active_of(fid);

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV || !ep)
		return -FI_ENOPROTOOPT;
	if (len != sizeof(size_t))
		return -FI_EINVAL;
	sfi_lock(ep->domain);
	ep->rx->min_multi_recv = *(const size_t *)value;
	sfi_unlock(ep->domain);
	return 0;
}

static ssize_t ep_cancel(struct fid *fid, void *context)
{
	if (active_of(fid))
		sfi_receive_cancel(active_of(fid), context);
	return 0;
}

static int no_tx_ctx(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **result,
		     void *context)
{
	return -FI_ENOSYS;
}

static int no_rx_ctx(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **result,
		     void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_size_left(struct fid_ep *ep)
{
	return -FI_ENOSYS;
}

struct fi_ops_ep sfi_ep_ops = {
	.size = sizeof(sfi_ep_ops),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = no_tx_ctx,
	.rx_ctx = no_rx_ctx,
	.rx_size_left = no_size_left,
	.tx_size_left = no_size_left,
};

int sfi_ep_control(struct fid *fid, int command, void *arg)
{
	struct sfi_ep *ep = active_of(fid);
	uint64_t *flags = arg, side, *current;

	if (command == FI_ENABLE)
		return sfi_ep_enable(ep);
	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return -FI_ENOSYS;
	side = *flags & (FI_TRANSMIT | FI_RECV);
	if (side != FI_TRANSMIT && side != FI_RECV)
		return -FI_EINVAL;
	current = side == FI_TRANSMIT ? &ep->tx_flags : &ep->rx_flags;
	if (command == FI_GETOPSFLAG)
		*flags = *current;
	else if (*flags & ~side & ~(side == FI_TRANSMIT ? SFI_TX_DEFAULTS : SFI_RX_DEFAULTS))
		return -FI_EBADFLAGS;
	else
		*current = *flags & ~side;
	return 0;
}
