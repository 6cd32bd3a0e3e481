// SPDX-License-Identifier: GPL-2.0-only
/* Sluice: sockets over RDMA. Documentation/architecture.md is the map. */
#include <linux/module.h>

#include "core/release.h"
#include "dev/device.h"
#include "fallback/fallback.h"
#include "message/message.h"
#include "ring/ring.h"

static int sluice_socket_channels_init(void)
{
	return sluice_channels_init(&sluice_socket_channel_ops);
}

static int sluice_protocols_init(void)
{
	return sluice_proto_init(&sluice_message_socket_ops, sluice_fallback_replace);
}

/* The parts start in this order, and stop in the reverse. */
static const struct {
	int (*init)(void);
	void (*exit)(void);
} sluice_parts[] = {
	{ sluice_nets_init, sluice_nets_exit },
	{ sluice_ports_init, sluice_ports_exit },
	/*
	 * Rings, message sockets and RMA outlast the links, whose end completes the work of
	 * closed sockets.
	 */
	{ sluice_rings_init, sluice_rings_exit },
	{ sluice_msg_socks_init, sluice_msg_socks_exit },
	{ sluice_rma_init, sluice_rma_exit },
	{ sluice_socket_channels_init, sluice_channels_exit },
	{ sluice_protocols_init, sluice_proto_exit },
	{ sluice_fallback_init, sluice_fallback_exit },
	/* Nothing may fail after /dev/sluice: an open file or a socket cannot be taken back. */
	{ sluice_dev_init, sluice_dev_exit },
};

static void sluice_parts_exit(unsigned int count)
{
	while (count--)
		sluice_parts[count].exit();
}

static int __init sluice_init(void)
{
	unsigned int i;
	int err;

	for (i = 0; i < ARRAY_SIZE(sluice_parts); i++) {
		err = sluice_parts[i].init();
		if (err) {
			sluice_parts_exit(i);
			return err;
		}
	}
	sluice_fallback_offer(true);
	sluice_proto_offer(true);
	return 0;
}

static void __exit sluice_exit(void)
{
	sluice_fallback_offer(false);
	sluice_proto_offer(false);
	sluice_parts_exit(ARRAY_SIZE(sluice_parts));
}

module_init(sluice_init);
module_exit(sluice_exit);

MODULE_DESCRIPTION("Sockets over RDMA");
MODULE_LICENSE("GPL");
MODULE_VERSION(SLUICE_RELEASE);
