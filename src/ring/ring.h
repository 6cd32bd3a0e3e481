/* SPDX-License-Identifier: GPL-2.0-only */
/* Rings, as /dev/sluice sees them. */
#ifndef SLUICE_RING_H
#define SLUICE_RING_H

#include <linux/poll.h>

int sluice_rings_init(void);
void sluice_rings_exit(void);

long sluice_ring_ioctl(struct file *file, unsigned int cmd, void __user *arg);
int sluice_ring_mmap(struct file *file, struct vm_area_struct *vma);
__poll_t sluice_ring_poll(struct file *file, poll_table *wait);
int sluice_ring_release(struct inode *inode, struct file *file);

#endif /* SLUICE_RING_H */
