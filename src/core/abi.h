/* SPDX-License-Identifier: GPL-2.0-only */
/* Size checks for the uapi, and copying of structures that grow from release to release. */
#ifndef SLUICE_ABI_H
#define SLUICE_ABI_H

#include <linux/sluice.h>
#include <linux/uaccess.h>

/* The sizes in the first release. A caller's structure may not be smaller. */
#define SLUICE_INFO_MIN		64
#define SLUICE_SOCKET_ARGS_MIN	16
#define SLUICE_LIST_ARGS_MIN	24
#define SLUICE_PEER_MIN		192
#define SLUICE_EVENT_MIN	208
#define SLUICE_FLUSH_ARGS_MIN	16
#define SLUICE_RING_ARGS_MIN	80
#define SLUICE_ENTER_ARGS_MIN	24
#define SLUICE_ATTACH_ARGS_MIN	16
#define SLUICE_REGION_ARGS_MIN	40
#define SLUICE_ID_ARGS_MIN	8
#define SLUICE_GRANT_ARGS_MIN	56
#define SLUICE_KILL_ARGS_MIN	16
#define SLUICE_OPEN_GRANT_ARGS_MIN 48
#define SLUICE_REVOKE_ARGS_MIN	8
#define SLUICE_SHARE_ARGS_MIN	8

static_assert(sizeof(struct sluice_info) == SLUICE_INFO_MIN);
static_assert(sizeof(struct sluice_socket_args) == SLUICE_SOCKET_ARGS_MIN);
static_assert(sizeof(struct sluice_list_args) == SLUICE_LIST_ARGS_MIN);
static_assert(sizeof(struct sluice_peer) == SLUICE_PEER_MIN);
static_assert(sizeof(struct sluice_event) == SLUICE_EVENT_MIN);
static_assert(sizeof(struct sluice_flush_args) == SLUICE_FLUSH_ARGS_MIN);
static_assert(sizeof(struct sluice_ring_args) == SLUICE_RING_ARGS_MIN);
static_assert(sizeof(struct sluice_enter_args) == SLUICE_ENTER_ARGS_MIN);
static_assert(sizeof(struct sluice_attach_args) == SLUICE_ATTACH_ARGS_MIN);
static_assert(sizeof(struct sluice_region_args) == 48);
static_assert(sizeof(struct sluice_id_args) == SLUICE_ID_ARGS_MIN);
static_assert(sizeof(struct sluice_grant_args) == SLUICE_GRANT_ARGS_MIN);
static_assert(sizeof(struct sluice_kill_args) == SLUICE_KILL_ARGS_MIN);
static_assert(sizeof(struct sluice_open_grant_args) == SLUICE_OPEN_GRANT_ARGS_MIN);
static_assert(sizeof(struct sluice_revoke_args) == SLUICE_REVOKE_ARGS_MIN);
static_assert(sizeof(struct sluice_share_args) == SLUICE_SHARE_ARGS_MIN);
static_assert(sizeof(struct sluice_ring_state) == 256);
static_assert(sizeof(struct sluice_span) == 24);
static_assert(sizeof(struct sluice_sqe) == 128);
static_assert(sizeof(struct sluice_cqe) == 64);
static_assert(sizeof(struct sluice_address_entry) == 96);
static_assert(sizeof(struct sluice_link_entry) == 264);
static_assert(sizeof(struct sluice_path_entry) == 120);
static_assert(sizeof(struct sluice_socket_entry) == 120);
static_assert(sizeof(struct sluice_counter_entry) == 72);
static_assert(sizeof(struct sluice_destination) == 24);
static_assert(sizeof(struct sluice_peer_uid) == 16);

/* The size in an ioctl command varies with the caller's release, so matching ignores it. */
#define SLUICE_IOC_KEY(cmd)	((cmd) & ~IOCSIZE_MASK)

static inline int sluice_copy_in(void *to, size_t size, const void __user *from, size_t from_size,
				 size_t min)
{
	return from_size < min ? -EINVAL : copy_struct_from_user(to, size, from, from_size);
}

/* Truncates or zero-pads the kernel's structure to the size that the caller knows. */
static inline int sluice_copy_out(void __user *to, size_t to_size, const void *from, size_t size)
{
	size = min(size, to_size);
	return copy_to_user(to, from, size) || clear_user(to + size, to_size - size) ? -EFAULT : 0;
}

#endif /* SLUICE_ABI_H */
