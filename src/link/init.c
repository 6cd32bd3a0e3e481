// SPDX-License-Identifier: GPL-2.0-only
/*
 * Starting and stopping the link layer, in the module and in each namespace.
 *
 * Links and listeners hold a reference to their namespace, so outside init_net they are kept
 * only while the namespace has Sluice users. A namespace that is being deleted therefore has no
 * links or listeners; only unloading the module finds any left.
 */
#include <linux/wait_bit.h>

#include "compat/compat.h"
#include "internal.h"

const struct sluice_link_ops *sluice_link_ops __read_mostly;
struct workqueue_struct *sluice_link_wq __read_mostly;

bool sluice_net_is_wanted(struct sluice_net *snet)
{
	return !READ_ONCE(snet->stopping) &&
	       (net_eq(snet->net, &init_net) || atomic_read(&snet->users));
}

void sluice_net_use(struct sluice_net *snet)
{
	if (!net_eq(snet->net, &init_net) && atomic_inc_return(&snet->users) == 1)
		sluice_listeners_rescan(snet);
}

/* The caller still holds the namespace. */
void sluice_net_unuse(struct sluice_net *snet)
{
	if (!net_eq(snet->net, &init_net) && atomic_dec_and_test(&snet->users))
		sluice_listeners_rescan(snet);
}

static unsigned int sluice_net_own_refs(struct sluice_net *snet)
{
	return READ_ONCE(snet->nr_links) + atomic_read(&snet->cm_ids);
}

/*
 * Whether only Sluice still holds the namespace, to deliver what closed sockets have left. This
 * must be polled: rdma_cm ids hold the namespace, so the pernet exit comes only after they end.
 */
bool sluice_net_is_deleted(struct sluice_net *snet)
{
	unsigned int before, all;

	if (net_eq(snet->net, &init_net))
		return false;
	before = sluice_net_own_refs(snet);
	all = sluice_net_refs(snet->net);
	return all <= min(before, sluice_net_own_refs(snet));
}

static bool sluice_net_is_empty(struct sluice_net *snet)
{
	bool empty;

	spin_lock(&snet->lock);
	empty = !snet->nr_links && list_empty(&snet->conn_reqs);
	spin_unlock(&snet->lock);
	return empty;
}

static int __net_init sluice_links_net_init(struct net *net)
{
	struct sluice_net *snet = sluice_net(net);

	spin_lock_init(&snet->lock);
	hash_init(snet->links);
	hash_init(snet->links_by_nonce);
	hash_init(snet->remotes);
	hash_init(snet->peer_ports);
	INIT_LIST_HEAD(&snet->dial_queue);
	INIT_LIST_HEAD(&snet->failed);
	INIT_LIST_HEAD(&snet->conn_reqs);
	sluice_listeners_start(snet);
	return 0;
}

static void __net_exit sluice_links_net_exit(struct net *net)
{
	struct sluice_net *snet = sluice_net(net);

	spin_lock(&snet->lock);
	WRITE_ONCE(snet->stopping, true);
	spin_unlock(&snet->lock);

	sluice_listeners_stop(snet);
	sluice_accept_stop(snet);
	sluice_net_kick_links(snet);
	wait_var_event(snet, sluice_net_is_empty(snet));

	sluice_net_drop_remotes(snet);
	sluice_failed_links_trim(snet, 0);
}

static struct pernet_operations sluice_links_net_ops = {
	.init = sluice_links_net_init,
	.exit = sluice_links_net_exit,
};

static const struct sluice_fabric_ops sluice_link_fabric_ops = {
	.request = sluice_accept_request,
	.changed = sluice_listeners_rescan_all,
};

int sluice_links_init(const struct sluice_link_ops *ops)
{
	int err;

	sluice_link_ops = ops;
	sluice_frame_register(SLUICE_FRAME_ADDRESSES, sluice_paths_frame);
	sluice_link_wq = alloc_workqueue("sluice_link", WQ_UNBOUND, 0);
	if (!sluice_link_wq)
		return -ENOMEM;
	err = sluice_accept_init();
	if (err)
		goto destroy_wq;
	err = sluice_listeners_init();
	if (err)
		goto exit_accept;
	err = sluice_fabric_init(&sluice_link_fabric_ops);
	if (err)
		goto exit_listeners;
	err = register_pernet_subsys(&sluice_links_net_ops);
	if (err)
		goto exit_fabric;
	err = sluice_listeners_watch();
	if (err)
		goto unregister_pernet;

	/* Peers can connect as soon as modprobe returns. */
	sluice_listeners_flush(sluice_net(&init_net));
	return 0;

unregister_pernet:
	unregister_pernet_subsys(&sluice_links_net_ops);
exit_fabric:
	sluice_fabric_exit();
exit_listeners:
	sluice_listeners_exit();
exit_accept:
	sluice_accept_exit();
destroy_wq:
	destroy_workqueue(sluice_link_wq);
	return err;
}

/* Called when no socket is left. Channels that linger are reset. */
void sluice_links_exit(void)
{
	sluice_listeners_unwatch();
	unregister_pernet_subsys(&sluice_links_net_ops);
	sluice_fabric_exit();
	sluice_listeners_exit();
	sluice_accept_exit();
	destroy_workqueue(sluice_link_wq);
}
