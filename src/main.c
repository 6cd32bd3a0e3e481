// SPDX-License-Identifier: GPL-2.0-only
/* Sluice: sockets over RDMA. Documentation/architecture.md is the map. */
#include <linux/module.h>

#include "core/release.h"
#include "dev/device.h"
#include "dev/ring/ring.h"
#include "dual/dual.h"
#include "memory/access.h"
#include "socket/socket.h"

static int __init sluice_init(void)
{
	int err;

	err = sluice_ports_init();
	if (err)
		return err;
	err = sluice_rings_init();
	if (err)
		goto exit_ports;
	err = sluice_mailboxes_init();
	if (err)
		goto exit_rings;
	err = sluice_bridges_init();
	if (err)
		goto exit_mailboxes;
	err = sluice_channels_init(&sluice_socket_channel_ops);
	if (err)
		goto exit_bridges;
	err = sluice_proto_init(sluice_dual_replace);
	if (err)
		goto exit_channels;
	/* Nothing may fail after this: an open file or a socket cannot be taken back. */
	err = sluice_dev_init();
	if (err)
		goto exit_proto;
	sluice_dual_init();
	sluice_proto_offer(true);
	return 0;

exit_proto:
	sluice_proto_exit();
exit_channels:
	sluice_channels_exit();
exit_bridges:
	sluice_bridges_exit();
exit_mailboxes:
	sluice_mailboxes_exit();
exit_rings:
	sluice_rings_exit();
exit_ports:
	sluice_ports_exit();
	return err;
}

static void __exit sluice_exit(void)
{
	sluice_proto_offer(false);
	sluice_dual_exit();
	sluice_dev_exit();
	sluice_proto_exit();
	sluice_channels_exit();
	sluice_bridges_exit();
	/* After the links, whose end may complete the READ of a closed socket. */
	sluice_mailboxes_exit();
	sluice_rings_exit();
	sluice_ports_exit();
}

module_init(sluice_init);
module_exit(sluice_exit);

MODULE_DESCRIPTION("Sockets over RDMA");
MODULE_LICENSE("GPL");
MODULE_VERSION(SLUICE_RELEASE);
