// SPDX-License-Identifier: GPL-2.0-only
/* /dev/sluice and its ioctls, which act on the caller's network namespace. */
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/net.h>
#include <linux/nsproxy.h>
#include <linux/seccomp.h>

#include "core/abi.h"
#include "device.h"
#include "ring/ring.h"
#include "socket/socket.h"

static const size_t sluice_entry_sizes[] = {
	[SLUICE_LIST_ADDRESSES] = sizeof(struct sluice_address_entry),
	[SLUICE_LIST_LINKS] = sizeof(struct sluice_link_entry),
	[SLUICE_LIST_SOCKETS] = sizeof(struct sluice_socket_entry),
	[SLUICE_LIST_COUNTERS] = sizeof(struct sluice_counter_entry),
	[SLUICE_LIST_PATHS] = sizeof(struct sluice_path_entry),
};

static int sluice_dev_info(void __user *arg, size_t size)
{
	struct sluice_info info = {
		.api_version = SLUICE_API_VERSION,
		.wire_version = SLUICE_WIRE_VERSION,
		.max_user_memory = sluice_user_limit(),
		.max_buffer = SLUICE_MAX_BUFFER,
		.max_links_per_peer = SLUICE_MAX_LINKS,
		.service_port = sluice_fabric_port(),
		.max_message = SLUICE_MAX_MESSAGE,
		.max_user_rings = sluice_quota_limit(SLUICE_QUOTA_RINGS),
		.max_user_regions = sluice_quota_limit(SLUICE_QUOTA_REGIONS),
		.max_user_grants = sluice_quota_limit(SLUICE_QUOTA_GRANTS),
	};

	if (size < SLUICE_INFO_MIN)
		return -EINVAL;
	if (ipv6_mod_enabled())
		info.features |= SLUICE_FEATURE_IPV6;
	return sluice_copy_out(arg, size, &info, sizeof(info));
}

static int sluice_dev_socket(void __user *arg, size_t size)
{
	struct sluice_socket_args args;
	struct socket *sock;
	struct file *file;
	int fd, err;

	/* A seccomp filter may restrict socket(), and a module cannot run the filter. */
	if (seccomp_mode(&current->seccomp) != SECCOMP_MODE_DISABLED)
		return -EPERM;
	err = sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_SOCKET_ARGS_MIN);
	if (err)
		return err;
	if (args.reserved || (args.flags & ~(SLUICE_SOCKET_CLOEXEC | SLUICE_SOCKET_NONBLOCK)))
		return -EINVAL;
	if (args.family != AF_INET && args.family != AF_INET6)
		return -EAFNOSUPPORT;
	if (args.type != SOCK_STREAM && args.type != SOCK_RDM)
		return -ESOCKTNOSUPPORT;

	fd = get_unused_fd_flags(args.flags & SLUICE_SOCKET_CLOEXEC ? O_CLOEXEC : 0);
	if (fd < 0)
		return fd;
	err = sock_create(args.family, args.type, IPPROTO_SLUICE, &sock);
	if (err)
		goto put_fd;
	/* sock_alloc_file() releases the socket on failure. */
	file = sock_alloc_file(sock, args.flags & SLUICE_SOCKET_NONBLOCK ? O_NONBLOCK : 0, NULL);
	if (IS_ERR(file)) {
		err = PTR_ERR(file);
		goto put_fd;
	}
	fd_install(fd, file);
	return fd;

put_fd:
	put_unused_fd(fd);
	return err;
}

static void sluice_dev_collect(enum sluice_list_kind kind, struct sluice_listing *listing)
{
	struct net *net = current->nsproxy->net_ns;

	listing->count = 0;
	switch (kind) {
	case SLUICE_LIST_ADDRESSES:
		sluice_listeners_list(sluice_net(net), listing);
		break;
	case SLUICE_LIST_LINKS:
		sluice_net_list_links(sluice_net(net), listing);
		break;
	case SLUICE_LIST_SOCKETS:
		sluice_ports_list(net, listing);
		break;
	case SLUICE_LIST_COUNTERS:
		sluice_counters_list(sluice_net(net)->counters, listing);
		break;
	case SLUICE_LIST_PATHS:
		sluice_net_list_paths(sluice_net(net), listing);
		break;
	}
}

/*
 * Collects at most @wanted entries. The allocation follows the number that exist, since user
 * space chooses @wanted.
 */
static int sluice_dev_snapshot(enum sluice_list_kind kind, u32 wanted,
			       struct sluice_listing *listing)
{
	for (;;) {
		sluice_dev_collect(kind, listing);
		if (listing->capacity >= min(listing->count, wanted))
			return 0;
		kvfree(listing->entries);
		listing->capacity = min(listing->count + listing->count / 4, wanted);
		listing->entries = kvcalloc(listing->capacity, listing->entry_size,
					    GFP_KERNEL_ACCOUNT);
		if (!listing->entries)
			return -ENOMEM;
	}
}

static int sluice_dev_list(struct sluice_list_args __user *arg, size_t size)
{
	struct sluice_listing listing = {};
	struct sluice_list_args args;
	void __user *to;
	int err;
	u32 i;

	err = sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_LIST_ARGS_MIN);
	if (err)
		return err;
	if (args.kind >= ARRAY_SIZE(sluice_entry_sizes) || !args.entry_size ||
	    args.entry_size > SZ_4K)
		return -EINVAL;

	listing.entry_size = sluice_entry_sizes[args.kind];
	err = sluice_dev_snapshot(args.kind, args.capacity, &listing);
	to = u64_to_user_ptr(args.entries);
	for (i = 0; !err && i < min(listing.count, listing.capacity); i++, to += args.entry_size)
		err = sluice_copy_out(to, args.entry_size, listing.entries + i * listing.entry_size,
				      listing.entry_size);
	kvfree(listing.entries);
	return err ?: put_user(listing.count, &arg->count);
}

static int sluice_dev_kill(void __user *arg, size_t size)
{
	struct net *net = current->nsproxy->net_ns;
	struct sluice_kill_args args;
	int err;

	if (!ns_capable(net->user_ns, CAP_NET_ADMIN))
		return -EPERM;
	err = sluice_copy_in(&args, sizeof(args), arg, size, SLUICE_KILL_ARGS_MIN);
	if (err)
		return err;
	if (args.reserved)
		return -EINVAL;
	if (args.kind == SLUICE_LIST_SOCKETS)
		return sluice_port_kill(net, args.local_port, args.id);
	if (args.kind == SLUICE_LIST_LINKS && !args.local_port)
		return sluice_net_kill_link(sluice_net(net), args.id);
	return -EINVAL;
}

static long sluice_dev_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	void __user *user = (void __user *)arg;

	switch (SLUICE_IOC_KEY(cmd)) {
	case SLUICE_IOC_KEY(SLUICE_IOC_INFO):
		return sluice_dev_info(user, _IOC_SIZE(cmd));
	case SLUICE_IOC_KEY(SLUICE_IOC_SOCKET):
		return sluice_dev_socket(user, _IOC_SIZE(cmd));
	case SLUICE_IOC_KEY(SLUICE_IOC_LIST):
		return sluice_dev_list(user, _IOC_SIZE(cmd));
	case SLUICE_IOC_KEY(SLUICE_IOC_KILL):
		return sluice_dev_kill(user, _IOC_SIZE(cmd));
	default:
		return sluice_ring_ioctl(file, cmd, user);
	}
}

static int sluice_dev_open(struct inode *inode, struct file *file)
{
	/* misc_open() has set private_data, which from here on is the file's ring or NULL. */
	file->private_data = NULL;
	return nonseekable_open(inode, file);
}

static const struct file_operations sluice_dev_fops = {
	.owner = THIS_MODULE,
	.open = sluice_dev_open,
	.release = sluice_ring_release,
	.mmap = sluice_ring_mmap,
	.poll = sluice_ring_poll,
	.unlocked_ioctl = sluice_dev_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice sluice_dev = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &sluice_dev_fops,
	.mode = 0666,
};

int sluice_dev_init(void)
{
	return misc_register(&sluice_dev);
}

void sluice_dev_exit(void)
{
	misc_deregister(&sluice_dev);
}
