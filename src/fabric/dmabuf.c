// SPDX-License-Identifier: GPL-2.0-only
/*
 * dma-bufs, which only devices reach. The exporter's DMA addresses go into work requests and MRs
 * as they are, and no code looks for pages behind them.
 *
 * A dma-buf is attached to a device when that device first needs it, because an attachment can
 * make the exporter move the memory. It stays pinned and mapped until its last user lets go, or
 * until the device is removed. An attachment maps the whole buffer, so all users share it.
 */
#include <linux/bsearch.h>
#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/hashtable.h>
#include <linux/module.h>

#include "rma.h"

/* How long the exporter may take to move the memory to where it is pinned. */
#define SLUICE_MOVE_WAIT	(10 * HZ)

/* A part of a dma-buf whose DMA addresses are contiguous. */
struct sluice_dma_extent {
	u64 offset;
	u64 len;
	dma_addr_t address;
};

/**
 * struct sluice_dmabuf_map - a dma-buf's attachment to one device
 * @node: in the dma-buf's @maps
 * @rcu: for freeing
 * @ibdev: the device
 * @attachment: pinned, if @table is set
 * @table: the exporter's mapping, or NULL
 * @extents: the entries of @table, in a form that can be searched
 */
struct sluice_dmabuf_map {
	struct list_head node;
	struct rcu_head rcu;
	const struct ib_device *ibdev;
	struct dma_buf_attachment *attachment;
	struct sg_table *table;
	struct sluice_dma_extent *extents;
};

/**
 * struct sluice_dmabuf - a dma-buf that regions use
 * @node: in sluice_dmabufs
 * @ref: one for each region that owns the buffer
 * @buf: the buffer; referenced
 * @maps: the attachments; read under RCU. Each is valid while its device has a queue pair.
 */
struct sluice_dmabuf {
	struct hlist_node node;
	refcount_t ref;
	struct dma_buf *buf;
	struct list_head maps;
};

/* Covers sluice_dmabufs and changes of their maps. Taken before sluice_devices_lock. */
static DEFINE_MUTEX(sluice_dmabufs_lock);
static DEFINE_HASHTABLE(sluice_dmabufs, 8);

static const struct dma_buf_attach_ops sluice_attach_ops = {
	.allow_peer2peer = true,
	SLUICE_DMABUF_NEVER_MOVES
};

static struct sluice_dmabuf *sluice_dmabuf_find_or_add(struct dma_buf *buf)
{
	struct sluice_dmabuf *dmabuf;

	hash_for_each_possible(sluice_dmabufs, dmabuf, node, (unsigned long)buf) {
		if (dmabuf->buf == buf) {
			refcount_inc(&dmabuf->ref);
			return dmabuf;
		}
	}
	dmabuf = kzalloc(sizeof(*dmabuf), GFP_KERNEL_ACCOUNT);
	if (!dmabuf)
		return ERR_PTR(-ENOMEM);
	refcount_set(&dmabuf->ref, 1);
	get_dma_buf(buf);
	dmabuf->buf = buf;
	INIT_LIST_HEAD(&dmabuf->maps);
	hash_add(sluice_dmabufs, &dmabuf->node, (unsigned long)buf);
	return dmabuf;
}

/* Takes the dma-buf of the caller's @fd, if that allows the access and has the range. */
struct sluice_dmabuf *sluice_dmabuf_open(int fd, u64 offset, u64 len, bool write)
{
	fmode_t mode = FMODE_READ | (write ? FMODE_WRITE : 0);
	struct sluice_dmabuf *dmabuf;
	struct dma_buf *buf;

	if (!IS_ENABLED(CONFIG_DMA_SHARED_BUFFER))
		return ERR_PTR(-EOPNOTSUPP);
	buf = dma_buf_get(fd);
	if (IS_ERR(buf))
		return ERR_CAST(buf);
	if ((buf->file->f_mode & mode) != mode) {
		dmabuf = ERR_PTR(-EACCES);
	} else if (offset > buf->size || len > buf->size - offset) {
		dmabuf = ERR_PTR(-EFAULT);
	} else {
		mutex_lock(&sluice_dmabufs_lock);
		dmabuf = sluice_dmabuf_find_or_add(buf);
		mutex_unlock(&sluice_dmabufs_lock);
	}
	dma_buf_put(buf);
	return dmabuf;
}

static void sluice_dmabuf_map_destroy(struct sluice_dmabuf_map *map)
{
	struct dma_buf *buf = map->attachment->dmabuf;

	if (map->table) {
		dma_resv_lock(buf->resv, NULL);
		dma_buf_unmap_attachment(map->attachment, map->table, DMA_BIDIRECTIONAL);
		dma_buf_unpin(map->attachment);
		dma_resv_unlock(buf->resv);
	}
	dma_buf_detach(buf, map->attachment);
	kvfree(map->extents);
	kfree_rcu(map, rcu);
}

/* Detaches @dmabuf from @ibdev, or from all devices if that is NULL. */
static void sluice_dmabuf_detach(struct sluice_dmabuf *dmabuf, const struct ib_device *ibdev)
{
	struct sluice_dmabuf_map *map, *next;

	lockdep_assert_held(&sluice_dmabufs_lock);
	list_for_each_entry_safe(map, next, &dmabuf->maps, node) {
		if (ibdev && map->ibdev != ibdev)
			continue;
		list_del_rcu(&map->node);
		sluice_dmabuf_map_destroy(map);
	}
}

/* May sleep. */
void sluice_dmabuf_put(struct sluice_dmabuf *dmabuf)
{
	if (!IS_ENABLED(CONFIG_DMA_SHARED_BUFFER) ||
	    !refcount_dec_and_mutex_lock(&dmabuf->ref, &sluice_dmabufs_lock))
		return;
	hash_del(&dmabuf->node);
	sluice_dmabuf_detach(dmabuf, NULL);
	mutex_unlock(&sluice_dmabufs_lock);
	dma_buf_put(dmabuf->buf);
	kfree(dmabuf);
}

/* Call when @ibdev has left sluice_devices, and has no queue pair. */
void sluice_dmabufs_detach(const struct ib_device *ibdev)
{
	struct sluice_dmabuf *dmabuf;
	int bucket;

	if (!IS_ENABLED(CONFIG_DMA_SHARED_BUFFER))
		return;
	mutex_lock(&sluice_dmabufs_lock);
	hash_for_each(sluice_dmabufs, bucket, dmabuf, node)
		sluice_dmabuf_detach(dmabuf, ibdev);
	mutex_unlock(&sluice_dmabufs_lock);
}

static int sluice_dmabuf_map_pin(struct sluice_dmabuf_map *map)
{
	struct dma_resv *resv = map->attachment->dmabuf->resv;
	struct sg_table *table;
	long left;
	int err;

	dma_resv_lock(resv, NULL);
	err = dma_buf_pin(map->attachment);
	if (!err) {
		table = dma_buf_map_attachment(map->attachment, DMA_BIDIRECTIONAL);
		err = PTR_ERR_OR_ZERO(table);
		if (err)
			dma_buf_unpin(map->attachment);
		else
			map->table = table;
	}
	dma_resv_unlock(resv);
	if (err)
		return err;
	left = dma_resv_wait_timeout(resv, DMA_RESV_USAGE_KERNEL, false, SLUICE_MOVE_WAIT);
	return left > 0 ? 0 : -ETIMEDOUT;
}

/* MRs and work requests are built of whole pages, so the exporter's addresses must allow that. */
static int sluice_dmabuf_map_index(struct sluice_dmabuf_map *map)
{
	struct scatterlist *sg;
	u64 offset = 0;
	int i;

	map->extents = kvmalloc_array(map->table->nents, sizeof(*map->extents),
				      GFP_KERNEL | __GFP_NOWARN);
	if (!map->extents)
		return -ENOMEM;
	for_each_sgtable_dma_sg(map->table, sg, i) {
		if (!PAGE_ALIGNED(offset | sg_dma_address(sg)))
			return -ERANGE;
		map->extents[i] =
			(struct sluice_dma_extent) { offset, sg_dma_len(sg), sg_dma_address(sg) };
		offset += sg_dma_len(sg);
	}
	return offset < map->attachment->dmabuf->size ? -ERANGE : 0;
}

static struct sluice_dmabuf_map *sluice_dmabuf_map_create(struct dma_buf *buf,
							  const struct ib_device *ibdev)
{
	struct sluice_dmabuf_map *map = kzalloc(sizeof(*map), GFP_KERNEL);
	int err;

	if (!map)
		return ERR_PTR(-ENOMEM);
	map->ibdev = ibdev;
	map->attachment = dma_buf_dynamic_attach(buf, ibdev->dma_device, &sluice_attach_ops, map);
	err = PTR_ERR_OR_ZERO(map->attachment);
	if (err) {
		kfree(map);
		return ERR_PTR(err);
	}
	err = sluice_dmabuf_map_pin(map) ?: sluice_dmabuf_map_index(map);
	if (!err)
		return map;
	sluice_dmabuf_map_destroy(map);
	return ERR_PTR(err);
}

static const struct sluice_dmabuf_map *sluice_dmabuf_map_find(const struct sluice_dmabuf *dmabuf,
							      const struct ib_device *ibdev)
{
	const struct sluice_dmabuf_map *map, *found = NULL;

	rcu_read_lock();
	list_for_each_entry_rcu(map, &dmabuf->maps, node) {
		if (map->ibdev == ibdev)
			found = map;
	}
	rcu_read_unlock();
	return found;
}

bool sluice_dmabuf_is_attached(const struct sluice_dmabuf *dmabuf, const struct ib_device *ibdev)
{
	return sluice_dmabuf_map_find(dmabuf, ibdev);
}

/* A software device copies with the CPU, and so does a device whose DMA is bounced. */
static int sluice_dmabuf_check_device(struct ib_device *ibdev)
{
	const struct sluice_device *dev;
	int err = -ENETDOWN;

	mutex_lock(&sluice_devices_lock);
	dev = sluice_device_find(ibdev);
	if (dev)
		err = dev->is_coherent && !ib_uses_virt_dma(ibdev) ? 0 : -EOPNOTSUPP;
	mutex_unlock(&sluice_devices_lock);
	return err;
}

/* As sluice_conn_attach(). The caller holds @ibdev, or has an rdma_cm id on it. */
int sluice_dmabuf_attach(struct sluice_dmabuf *dmabuf, struct ib_device *ibdev)
{
	struct sluice_dmabuf_map *map;
	int err;

	if (!IS_ENABLED(CONFIG_DMA_SHARED_BUFFER))
		return -EOPNOTSUPP;
	if (sluice_dmabuf_is_attached(dmabuf, ibdev))
		return 0;
	err = sluice_dmabuf_check_device(ibdev);
	if (err)
		return err;
	map = sluice_dmabuf_map_create(dmabuf->buf, ibdev);
	if (map == ERR_PTR(-ENOMEM))
		return -ENOMEM;
	if (IS_ERR(map)) {
		pr_warn_ratelimited("%s cannot use a dma-buf of %s (%ld)\n", dev_name(&ibdev->dev),
				    dmabuf->buf->exp_name, PTR_ERR(map));
		return -EOPNOTSUPP;
	}

	/* Meanwhile the device may have been removed, or another task may have attached it. */
	mutex_lock(&sluice_dmabufs_lock);
	err = sluice_dmabuf_check_device(ibdev);
	if (err || sluice_dmabuf_is_attached(dmabuf, ibdev))
		sluice_dmabuf_map_destroy(map);
	else
		list_add_rcu(&map->node, &dmabuf->maps);
	mutex_unlock(&sluice_dmabufs_lock);
	return err;
}

/* As sluice_conn_attach(), for a device from sluice_listener_get_device(). */
int sluice_dmabuf_attach_and_put(struct sluice_dmabuf *dmabuf, struct ib_device *ibdev)
{
	int err = sluice_dmabuf_attach(dmabuf, ibdev);

	ib_device_put(ibdev);
	return err;
}

static int sluice_dma_extent_compare(const void *key, const void *element)
{
	const struct sluice_dma_extent *extent = element;
	u64 offset = *(const u64 *)key;

	return offset < extent->offset ? -1 : offset - extent->offset >= extent->len;
}

/* Fills @sg with the DMA addresses of @len bytes, page by page. The dma-buf must be attached. */
void sluice_dmabuf_fill(struct scatterlist *sg, const struct ib_device *ibdev,
			const struct sluice_rma_wr *rma_wr, u32 len)
{
	const struct sluice_dmabuf_map *map = sluice_dmabuf_map_find(rma_wr->dmabuf, ibdev);
	u64 offset = ((u64)rma_wr->first_page << PAGE_SHIFT) + rma_wr->offset;
	const struct sluice_dma_extent *extent;
	u32 part;

	extent = bsearch(&offset, map->extents, map->table->nents, sizeof(*extent),
			 sluice_dma_extent_compare);
	for (; len; sg = sg_next(sg), len -= part, offset += part) {
		while (offset - extent->offset >= extent->len)
			extent++;
		part = min_t(u32, len, PAGE_SIZE - offset_in_page(offset));
		sg_dma_address(sg) = extent->address + offset - extent->offset;
		sg_dma_len(sg) = part;
	}
}

/* MODULE_IMPORT_NS() takes a string on some kernels, and a bare name on others. */
MODULE_INFO(import_ns, "DMA_BUF");
