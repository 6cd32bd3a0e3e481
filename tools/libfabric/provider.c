// SPDX-License-Identifier: MIT
/* The provider's entry point, its settings and its fabric. */
#include <ctype.h>

#include "endpoint.h"

/* libfabric skips a provider that declares less than the program asks for. */
#define NEWEST_TESTED		FI_VERSION(2, 6)
#define UNEXPECTED_MB		64

int sfi_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return -FI_ENOSYS;
}

int sfi_no_control(struct fid *fid, int command, void *arg)
{
	return -FI_ENOSYS;
}

int sfi_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	return -FI_ENOSYS;
}

/* Gives libfabric's negative error for Sluice's. */
int sfi_errno(int err)
{
	switch (-err) {
	case ENOKEY:
		return -FI_EKEYREJECTED;
	case EPERM:
	case ERANGE:
		return -FI_EACCES;
	case EPIPE:
		return -FI_ECONNRESET;
	case EDQUOT:
	case EUSERS:
	case ETOOMANYREFS:
		return -FI_ENOMEM;
	case ECOMM:
	case EPROTO:
		return -FI_EIO;
	default:
		return err;
	}
}

const char *sfi_strerror(int prov_errno, char *buf, size_t len)
{
	if (!buf || !len)
		return fi_strerror(prov_errno);
	snprintf(buf, len, "%s", fi_strerror(prov_errno));
	return buf;
}

/* libfabric's own parser would read "1G" as 1. */
int sfi_unexpected_limit(size_t *limit)
{
	unsigned long long mb = UNEXPECTED_MB;
	char *text, *end;

	if (!fi_param_get_str(&sfi_provider, "unexpected_mb", &text) && *text) {
		mb = strtoull(text, &end, 10);
		while (isspace((unsigned char)*end))
			end++;
		if (*end || !mb || mb > SIZE_MAX >> 21) {
			SFI_WARN(FI_LOG_CORE,
				 "FI_SLUICE_UNEXPECTED_MB is '%s', and not a number of MiB from 1\n",
				 text);
			return -FI_EINVAL;
		}
	}
	*limit = mb << 20;
	return 0;
}

/*
 * FI_HMEM promises all device memory, and only dma-bufs work. Programs such as Open MPI 5 ask for
 * it first and do without if it is refused, so the user has to turn it on.
 */
bool sfi_offers_dmabufs(void)
{
	int on = 0;

	fi_param_get_bool(&sfi_provider, "dmabuf", &on);
	return on;
}

static int fabric_close(struct fid *fid)
{
	struct sfi_fabric *fabric = container_of(fid, struct sfi_fabric, fid.fid);

	if (fabric->users)
		return -FI_EBUSY;
	while (!LIST_EMPTY(&fabric->requests))
		sfi_request_close(&LIST_FIRST(&fabric->requests)->fid);
	pthread_mutex_destroy(&fabric->lock);
	free(fabric);
	return 0;
}

static int no_wait_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
			struct fid_wait **result)
{
	return -FI_ENOSYS;
}

static struct fi_ops fabric_fid_ops = SFI_FID_OPS(fabric_close, sfi_no_bind, sfi_no_control);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(fabric_ops),
	.domain = sfi_domain_open,
	.passive_ep = sfi_pep_open,
	.eq_open = sfi_eq_open,
	.wait_open = no_wait_open,
	.trywait = sfi_trywait,
};

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
	struct sfi_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = (struct fid) { FI_CLASS_FABRIC, context, &fabric_fid_ops };
	fabric->fid.ops = &fabric_ops;
	fabric->fid.api_version = attr->api_version;
	pthread_mutex_init(&fabric->lock, NULL);
	*result = &fabric->fid;
	return 0;
}

struct fi_provider sfi_provider = {
	.version = FI_VERSION(SFI_RELEASE_MAJOR, SFI_RELEASE_MINOR),
	.name = "sluice",
	.getinfo = sfi_getinfo,
	.fabric = fabric_open,
};

FI_EXT_INI
{
	sfi_provider.fi_version = MIN(fi_version(), (uint32_t)NEWEST_TESTED);
	fi_param_define(&sfi_provider, "iface", FI_PARAM_STRING,
			"The network interfaces or RDMA devices to use, with commas between them (default: all)");
	fi_param_define(&sfi_provider, "unexpected_mb", FI_PARAM_STRING,
			"MiB of unexpected messages past which an endpoint has senders keep their data (default: %d)",
			UNEXPECTED_MB);
	fi_param_define(&sfi_provider, "dmabuf", FI_PARAM_BOOL,
			"Offer FI_HMEM, for memory that is registered with FI_MR_DMABUF (default: no)");
	return &sfi_provider;
}
