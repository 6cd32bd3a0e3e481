// SPDX-License-Identifier: GPL-2.0-only
/* The entry points of a message socket, for the socket layer below it. */
#include <linux/module.h>
#include <net/inet_common.h>

#include "internal.h"

SLUICE_DEFINE_ACCEPT_OP(sluice_sock_accept)

#ifdef CONFIG_COMPAT
#define SLUICE_COMPAT_IOCTL_OP(...)	.compat_ioctl = __VA_ARGS__,
#else
#define SLUICE_COMPAT_IOCTL_OP(...)
#endif

#define SLUICE_MESSAGE_CALLS					\
	.poll = sluice_message_poll,				\
	.ioctl = sluice_message_ioctl,				\
	.sendmsg = sluice_message_sendmsg,			\
	.recvmsg = sluice_message_recvmsg,			\
	SLUICE_COMPAT_IOCTL_OP(sluice_message_compat_ioctl)

static const struct proto_ops sluice_message_calls[] = {
	{ SLUICE_INET_CALLS, SLUICE_MESSAGE_CALLS },
	{ SLUICE_INET6_CALLS, SLUICE_MESSAGE_CALLS },
};

const struct sluice_message_ops sluice_message_socket_ops = {
	.calls = sluice_message_calls,
	.init = sluice_msg_sock_create,
	.destroy = sluice_msg_sock_destroy,
	.unlocking = sluice_msg_sock_unlocking,
	.note = sluice_msg_sock_note,
	.reads = sluice_msg_sock_reads,
	.describe = sluice_msg_sock_describe,
	.queue_open = sluice_endpoint_queue_open,
	.prepare = sluice_msg_sock_prepare,
	.connect = sluice_msg_sock_connect,
	.disconnect = sluice_msg_sock_disconnect,
	.start = sluice_endpoint_start_if_bound,
	.stop = sluice_endpoint_stop,
	.listen = sluice_endpoint_hand_over,
	.is_used = sluice_endpoint_is_used,
	.has_channels = sluice_endpoint_has_channels,
	.peer_uid = sluice_endpoint_peer_uid,
	.set_timeout = sluice_msg_sock_set_timeout,
	.push = sluice_msg_sock_push,
};
