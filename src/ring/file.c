// SPDX-License-Identifier: GPL-2.0-only
/* The file operations of an open /dev/sluice that is, or becomes, a ring. */
#include <linux/file.h>
#include <linux/mm.h>

#include "core/abi.h"
#include "internal.h"

static struct sluice_ring *sluice_ring_of(struct file *file)
{
	/* Pairs with the cmpxchg() in sluice_ioctl_ring(). */
	return smp_load_acquire(&file->private_data);
}

static int sluice_ioctl_ring(struct file *file, void __user *arg, size_t size)
{
	struct sluice_ring_args args;
	struct sluice_ring *ring;
	int err;

	if (sluice_ring_of(file))
		return -EBUSY;
	err = sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_RING_ARGS_MIN);
	if (err)
		return err;
	ring = sluice_ring_create(&args);
	if (IS_ERR(ring))
		return PTR_ERR(ring);
	err = sluice_copy_out(arg, size, &args, sizeof(args));
	if (!err && cmpxchg(&file->private_data, NULL, ring))
		err = -EBUSY;
	if (err)
		sluice_ring_close(ring);
	return err;
}

static int sluice_ioctl_enter(struct sluice_ring *ring, void __user *arg, size_t size)
{
	struct sluice_enter_args args;
	LIST_HEAD(notified);
	int taken, err;

	err = sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_ENTER_ARGS_MIN);
	if (err)
		return err;
	if (args.reserved || (args.flags & ~SLUICE_ENTER_NO_SUBMIT) ||
	    args.wait_for > ring->layout.cq_entries)
		return -EINVAL;

	err = sluice_ring_unstall(ring, &notified);
	/* Others may unlink an entry meanwhile, but nobody adds one. */
	if (!list_empty_careful(&notified))
		sluice_ring_serve_notified(ring, &notified);
	if (err)
		return err;
	taken = args.flags & SLUICE_ENTER_NO_SUBMIT ? 0 : sluice_ring_submit(ring);
	if (taken >= 0 && args.wait_for)
		err = sluice_ring_wait(ring, &args);
	return taken ?: err;
}

static int sluice_ioctl_attach(struct sluice_ring *ring, void __user *arg, size_t size)
{
	struct sluice_attach_args args;

	return sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_ATTACH_ARGS_MIN) ?:
	       sluice_ring_attach(ring, &args);
}

static int sluice_ioctl_register(struct sluice_ring *ring, void __user *arg, size_t size)
{
	struct sluice_region_args args;
	int ret;

	ret = sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_REGION_ARGS_MIN) ?:
	      sluice_ring_register(ring, &args);
	return ret == -EDQUOT ? sluice_copy_out(arg, size, &args, sizeof(args)) ?: ret : ret;
}

static int sluice_ioctl_grant(struct sluice_ring *ring, void __user *arg, size_t size)
{
	struct sluice_grant_args args;

	/* The first copy out tests the buffer: a grant whose token is lost cannot be revoked. */
	return sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_GRANT_ARGS_MIN) ?:
	       sluice_copy_out(arg, size, &args, sizeof(args)) ?:
	       sluice_ring_grant(ring, &args) ?: sluice_copy_out(arg, size, &args, sizeof(args));
}

static int sluice_ioctl_grant_open(struct sluice_ring *ring, void __user *arg, size_t size)
{
	struct sluice_open_grant_args args;

	/* As in sluice_ioctl_grant(), the first copy out tests the buffer. */
	return sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_OPEN_GRANT_ARGS_MIN) ?:
	       sluice_copy_out(arg, size, &args, sizeof(args)) ?:
	       sluice_ring_grant_open(ring, &args) ?:
	       sluice_copy_out(arg, size, &args, sizeof(args));
}

static int sluice_ioctl_revoke_open(struct sluice_ring *ring, void __user *arg, size_t size)
{
	struct sluice_revoke_args args;

	return sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_REVOKE_ARGS_MIN) ?:
	       sluice_ring_revoke_open(ring, args.key);
}

static int sluice_ioctl_share(struct file *file, void __user *arg, size_t size)
{
	struct sluice_share_args args;
	struct file *from;
	int ret;

	ret = sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_SHARE_ARGS_MIN);
	if (ret)
		return ret;
	from = fget(args.fd);
	if (!from)
		return -EBADF;
	ret = -ENXIO;
	if (from->f_op == file->f_op && sluice_ring_of(from))
		ret = sluice_ring_share(sluice_ring_of(file), sluice_ring_of(from), args.region);
	fput(from);
	return ret;
}

static int sluice_ioctl_end(struct sluice_ring *ring, void __user *arg, size_t size,
			    int (*end)(struct sluice_ring *ring, u32 id))
{
	struct sluice_id_args args;
	int err;

	err = sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_ID_ARGS_MIN);
	if (err)
		return err;
	return args.reserved ? -EINVAL : end(ring, args.id);
}

long sluice_ring_ioctl(struct file *file, unsigned int cmd, void __user *arg)
{
	struct sluice_ring *ring = sluice_ring_of(file);
	size_t size = _IOC_SIZE(cmd);

	switch (SLUICE_IOC_KEY(cmd)) {
	case SLUICE_IOC_KEY(SLUICE_IOC_RING):
		return sluice_ioctl_ring(file, arg, size);
	case SLUICE_IOC_KEY(SLUICE_IOC_ENTER):
		return ring ? sluice_ioctl_enter(ring, arg, size) : -ENXIO;
	case SLUICE_IOC_KEY(SLUICE_IOC_ATTACH):
		return ring ? sluice_ioctl_attach(ring, arg, size) : -ENXIO;
	case SLUICE_IOC_KEY(SLUICE_IOC_REGISTER):
		return ring ? sluice_ioctl_register(ring, arg, size) : -ENXIO;
	case SLUICE_IOC_KEY(SLUICE_IOC_GRANT):
		return ring ? sluice_ioctl_grant(ring, arg, size) : -ENXIO;
	case SLUICE_IOC_KEY(SLUICE_IOC_GRANT_OPEN):
		return ring ? sluice_ioctl_grant_open(ring, arg, size) : -ENXIO;
	case SLUICE_IOC_KEY(SLUICE_IOC_REVOKE_OPEN):
		return ring ? sluice_ioctl_revoke_open(ring, arg, size) : -ENXIO;
	case SLUICE_IOC_KEY(SLUICE_IOC_SHARE):
		return ring ? sluice_ioctl_share(file, arg, size) : -ENXIO;
	case SLUICE_IOC_KEY(SLUICE_IOC_DETACH):
		return ring ? sluice_ioctl_end(ring, arg, size, sluice_ring_detach) : -ENXIO;
	case SLUICE_IOC_KEY(SLUICE_IOC_UNREGISTER):
		return ring ? sluice_ioctl_end(ring, arg, size, sluice_ring_unregister) : -ENXIO;
	default:
		return -ENOTTY;
	}
}

int sluice_ring_mmap(struct file *file, struct vm_area_struct *vma)
{
	unsigned long size = vma->vm_end - vma->vm_start, offset;
	struct sluice_ring *ring = sluice_ring_of(file);
	int err = 0;

	if (!ring)
		return -ENXIO;
	if (!(vma->vm_flags & VM_SHARED) || vma->vm_pgoff || size > ring->layout.map_size)
		return -EINVAL;
	for (offset = 0; !err && offset < size; offset += PAGE_SIZE) {
		err = vm_insert_page(vma, vma->vm_start + offset,
				     vmalloc_to_page((void *)ring->state + offset));
		cond_resched();
	}
	return err;
}

__poll_t sluice_ring_poll(struct file *file, poll_table *wait)
{
	struct sluice_ring *ring = sluice_ring_of(file);

	if (!ring)
		return EPOLLERR;
	poll_wait(file, &ring->wait, wait);
	return sluice_ring_has_enough(ring, 1) ? EPOLLIN | EPOLLRDNORM : 0;
}

int sluice_ring_release(struct inode *inode, struct file *file)
{
	if (sluice_ring_of(file))
		sluice_ring_close(sluice_ring_of(file));
	return 0;
}
