// SPDX-License-Identifier: MIT
/*
 * What the provider offers, fitted to a program's hints. Each function fills in one structure, and
 * returns NULL or the name of a hint that cannot be met.
 */
#include "provider.h"

/* libfabric 1 has this in its headers, and libfabric 2 does not. */
#ifndef FI_PROV_SPECIFIC
#define FI_PROV_SPECIFIC (1U << 31)
#endif

#define MESSAGE_CAPS	(FI_MSG | FI_TAGGED)
#define MEMORY_CAPS	(FI_RMA | FI_ATOMIC)
#define MESSAGE_ROLES	(FI_SEND | FI_RECV)
#define MEMORY_ROLES	(FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS	(FI_LOCAL_COMM | FI_REMOTE_COMM)
#define RDM_CAPS	(FI_DIRECTED_RECV | FI_SOURCE)
#define TX_CAPS		(MESSAGE_CAPS | MEMORY_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_HMEM)
#define RX_CAPS		(MESSAGE_CAPS | MEMORY_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | \
			 RDM_CAPS | FI_MULTI_RECV | FI_HMEM)

/* These orders cost nothing. For any other, an operation waits until earlier ones have ended. */
#define FREE_ORDERS	(FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_WAW)
/* Programs that ask for no order often count on those of a queue pair. */
#define USUAL_ORDERS	(FREE_ORDERS | FI_ORDER_SAW | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW | \
			 FI_ORDER_RMA_RAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | \
			 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define ALL_ORDERS	(USUAL_ORDERS | FI_ORDER_SAR | FI_ORDER_WAR | FI_ORDER_RMA_WAR)
/* FI_ORDER_STRICT, whose name libfabric 2 warns of. */
#define STRICT_ORDER	0x1ffULL

#define MR_MODES	(FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define MAX_QUEUE_SIZE	(1 << 20)
#define MAX_OBJECTS	65536
#define ANY_TAG_FORMAT	0xaaaaaaaaaaaaaaaaULL

/* Returns from the function if a hint is above the provider's limit. */
#define AT_MOST(field, limit)				\
	do {						\
		if (hints->field > (limit))		\
			return #field;			\
		attr->field = (limit);			\
	} while (0)

/* Gives the mode that RMA needs of a program that can follow @asked, or zero if there is none. */
static int memory_mode(uint32_t version, int asked)
{
	if ((asked & ~FI_MR_LOCAL) == SFI_MR_BASIC || (!asked && version < FI_VERSION(1, 5)))
		return SFI_MR_BASIC;
	return (asked & MR_MODES) == MR_MODES ? asked & (MR_MODES | FI_MR_VIRT_ADDR) : 0;
}

static uint64_t with_roles(uint64_t caps, uint64_t kinds, uint64_t roles)
{
	return (caps & kinds) && !(caps & roles) ? caps | roles : caps;
}

static const char *fill_caps(struct fi_info *info, enum fi_ep_type type, uint64_t asked,
			     bool has_memory)
{
	uint64_t caps = asked;

	if (asked & ~(TX_CAPS | RX_CAPS | DOMAIN_CAPS))
		return "caps";
	if (type == FI_EP_MSG && (asked & RDM_CAPS))
		return "caps";
	if ((asked & MEMORY_CAPS) && !has_memory)
		return "mr_mode: RMA needs FI_MR_ALLOCATED and FI_MR_PROV_KEY";
	if (!(caps & (MESSAGE_CAPS | MEMORY_CAPS)))
		caps |= MESSAGE_CAPS | (has_memory ? MEMORY_CAPS : 0);
	caps = with_roles(caps, MESSAGE_CAPS, MESSAGE_ROLES);
	caps = with_roles(caps, MEMORY_CAPS, MEMORY_ROLES);
	info->caps = caps | DOMAIN_CAPS | (caps & FI_RECV ? FI_MULTI_RECV : 0);
	return NULL;
}

static const char *fill_tx(struct fi_tx_attr *attr, const struct fi_tx_attr *hints)
{
	if (hints->op_flags & ~SFI_TX_DEFAULTS)
		return "op_flags";
	attr->op_flags = hints->op_flags | (hints->op_flags & SFI_LEVELS ? 0 : FI_INJECT_COMPLETE);
	AT_MOST(size, MAX_QUEUE_SIZE);
	attr->size = MAX(hints->size, SFI_QUEUE_SIZE);
	AT_MOST(inject_size, SFI_INJECT_MAX);
	AT_MOST(iov_limit, SFI_IOV_MAX);
	AT_MOST(rma_iov_limit, 1);
	return NULL;
}

static const char *fill_rx(struct fi_rx_attr *attr, const struct fi_rx_attr *hints)
{
	if (hints->op_flags & ~SFI_RX_DEFAULTS)
		return "op_flags";
	attr->op_flags = hints->op_flags;
	AT_MOST(size, MAX_QUEUE_SIZE);
	attr->size = MAX(hints->size, SFI_QUEUE_SIZE);
	AT_MOST(iov_limit, SFI_IOV_MAX);
	return NULL;
}

static const char *fill_orders(struct fi_info *info, const struct fi_tx_attr *tx,
			       const struct fi_rx_attr *rx)
{
	bool strict = info->ep_attr->type == FI_EP_MSG && !(info->caps & FI_TAGGED);
	uint64_t asked = tx->msg_order | rx->msg_order;

	if (asked & ~ALL_ORDERS)
		return "msg_order";
	if ((tx->comp_order | rx->comp_order) & ~(strict ? STRICT_ORDER : 0))
		return "comp_order";
	info->tx_attr->msg_order = asked ? asked | FREE_ORDERS : USUAL_ORDERS;
	info->rx_attr->msg_order = info->tx_attr->msg_order;
	info->tx_attr->comp_order = tx->comp_order;
	info->rx_attr->comp_order = rx->comp_order;
	return NULL;
}

static const char *fill_ep(struct fi_ep_attr *attr, const struct fi_ep_attr *hints)
{
	attr->protocol = FI_PROV_SPECIFIC | IPPROTO_SLUICE;
	if (hints->type && hints->type != attr->type)
		return "type";
	if (hints->protocol && hints->protocol != attr->protocol)
		return "protocol";
	AT_MOST(protocol_version, SFI_PROTOCOL_VERSION);
	AT_MOST(max_msg_size, SSIZE_MAX);
	AT_MOST(max_order_raw_size, SSIZE_MAX);
	AT_MOST(max_order_war_size, SSIZE_MAX);
	AT_MOST(max_order_waw_size, SSIZE_MAX);
	AT_MOST(auth_key_size, 0);
	AT_MOST(tx_ctx_cnt, 1);
	if (hints->rx_ctx_cnt == FI_SHARED_CONTEXT)
		attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	else
		AT_MOST(rx_ctx_cnt, 1);
	attr->mem_tag_format = hints->mem_tag_format ?: ANY_TAG_FORMAT;
	return NULL;
}

static const char *fill_domain(struct fi_domain_attr *attr, const struct fi_domain_attr *hints)
{
	if (hints->caps & ~DOMAIN_CAPS)
		return "domain caps";
	attr->caps = DOMAIN_CAPS;
	attr->threading = hints->threading ?: FI_THREAD_SAFE;
	attr->control_progress = hints->control_progress ?: FI_PROGRESS_AUTO;
	attr->data_progress = hints->data_progress ?: FI_PROGRESS_MANUAL;
	attr->resource_mgmt = hints->resource_mgmt ?: FI_RM_ENABLED;
	attr->av_type = hints->av_type;
	/* Programs give the longest key that they can carry. */
	if (attr->mr_mode && hints->mr_key_size && hints->mr_key_size < sizeof(uint64_t))
		return "mr_key_size";
	attr->mr_key_size = sizeof(uint64_t);
	AT_MOST(cq_data_size, sizeof(uint64_t));
	AT_MOST(cq_cnt, MAX_OBJECTS);
	AT_MOST(ep_cnt, MAX_OBJECTS);
	AT_MOST(tx_ctx_cnt, MAX_OBJECTS);
	AT_MOST(rx_ctx_cnt, MAX_OBJECTS);
	AT_MOST(cntr_cnt, MAX_OBJECTS);
	AT_MOST(mr_cnt, MAX_OBJECTS);
	AT_MOST(max_ep_tx_ctx, 1);
	AT_MOST(max_ep_rx_ctx, 1);
	AT_MOST(max_ep_stx_ctx, 0);
	AT_MOST(max_ep_srx_ctx, MAX_OBJECTS);
	AT_MOST(mr_iov_limit, 1);
	AT_MOST(auth_key_size, 0);
	attr->max_err_data = SFI_CM_DATA_MAX;
	return NULL;
}

static const char *fill_hmem(struct fi_info *info, const struct fi_domain_attr *hints)
{
	if (!(info->caps & FI_HMEM))
		return NULL;
	if (!sfi_offers_dmabufs())
		return "caps: FI_HMEM needs FI_SLUICE_DMABUF=1";
	if (!(hints->mr_mode & FI_MR_HMEM))
		return "mr_mode: FI_HMEM needs FI_MR_HMEM";
	info->domain_attr->mr_mode |= FI_MR_HMEM;
	return NULL;
}

/* Fills in all of @info but its addresses and names. @hints may be NULL. */
const char *sfi_attributes_fill(struct fi_info *info, enum fi_ep_type type, uint32_t version,
				const struct fi_info *hints)
{
	/* A call with no hints is shown all that there is. */
	struct fi_domain_attr any_domain = { .mr_mode = hints ? 0 : MR_MODES | FI_MR_VIRT_ADDR };
	struct fi_tx_attr any_tx = { .msg_order = hints ? 0 : ALL_ORDERS };
	struct fi_info all = { .caps = type == FI_EP_RDM ? RDM_CAPS : 0 };
	struct fi_rx_attr any_rx = {};
	struct fi_ep_attr any_ep = {};
	const struct fi_info *asked = hints ?: &all;
	const struct fi_domain_attr *domain = asked->domain_attr ?: &any_domain;
	const struct fi_tx_attr *tx = asked->tx_attr ?: &any_tx;
	const struct fi_rx_attr *rx = asked->rx_attr ?: &any_rx;
	int mode = memory_mode(version, domain->mr_mode);
	const char *lacking;

	info->ep_attr->type = type;
	lacking = fill_ep(info->ep_attr, asked->ep_attr ?: &any_ep) ?:
		  fill_caps(info, type, asked->caps | tx->caps | rx->caps, mode);
	if (lacking)
		return lacking;
	info->tx_attr->caps = info->caps & TX_CAPS;
	info->rx_attr->caps = info->caps & RX_CAPS;
	info->domain_attr->mr_mode = (info->caps & MEMORY_CAPS) || mode == SFI_MR_BASIC ? mode : 0;
	return fill_tx(info->tx_attr, tx) ?: fill_rx(info->rx_attr, rx) ?:
	       fill_orders(info, tx, rx) ?: fill_domain(info->domain_attr, domain) ?:
	       fill_hmem(info, domain);
}
