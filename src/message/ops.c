// SPDX-License-Identifier: GPL-2.0-only
/* The entry points of a message socket, for the socket layer below it. */
#include "internal.h"

const struct sluice_message_ops sluice_message_socket_ops = {
	.calls.poll = sluice_message_poll,
	.calls.ioctl = sluice_message_ioctl,
#ifdef CONFIG_COMPAT
	.calls.compat_ioctl = sluice_message_compat_ioctl,
#endif
	.calls.sendmsg = sluice_message_sendmsg,
	.calls.recvmsg = sluice_message_recvmsg,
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
