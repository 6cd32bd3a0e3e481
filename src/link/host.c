// SPDX-License-Identifier: GPL-2.0-only
/*
 * Starting and stopping the link layer, in the module and in each namespace.
 *
 * Links and listeners hold their namespace, so outside the initial one they are
 * kept only while the host has users. A namespace that is being deleted
 * therefore has none; only unloading the module finds any left.
 */
#include <linux/wait_bit.h>

#include "compat/compat.h"
#include "internal.h"

const struct sluice_link_ops *sluice_link_ops __read_mostly;
struct workqueue_struct *sluice_link_wq __read_mostly;

bool sluice_host_is_wanted(struct sluice_host *host)
{
	return !READ_ONCE(host->stopping) &&
	       (net_eq(host->net, &init_net) || atomic_read(&host->users));
}

void sluice_host_use(struct sluice_host *host)
{
	if (!net_eq(host->net, &init_net) && atomic_inc_return(&host->users) == 1)
		sluice_service_rescan(host);
}

/* The caller still holds the namespace. */
void sluice_host_unuse(struct sluice_host *host)
{
	if (!net_eq(host->net, &init_net) && atomic_dec_and_test(&host->users))
		sluice_service_rescan(host);
}

static unsigned int sluice_host_own_refs(struct sluice_host *host)
{
	return READ_ONCE(host->nr_links) + atomic_read(&host->cm_ids);
}

/*
 * Whether only Sluice still holds the namespace, for what closed sockets have left. No event
 * tells of that: rdma_cm's ids hold the namespace, so its exit would come only after their end.
 */
bool sluice_host_is_deleted(struct sluice_host *host)
{
	unsigned int before, all;

	if (net_eq(host->net, &init_net))
		return false;
	before = sluice_host_own_refs(host);
	all = sluice_net_refs(host->net);
	return all <= min(before, sluice_host_own_refs(host));
}

static bool sluice_host_is_empty(struct sluice_host *host)
{
	bool empty;

	spin_lock(&host->lock);
	empty = !host->nr_links && list_empty(&host->knocks);
	spin_unlock(&host->lock);
	return empty;
}

static int __net_init sluice_links_net_init(struct net *net)
{
	struct sluice_host *host = sluice_host(net);

	spin_lock_init(&host->lock);
	hash_init(host->links);
	hash_init(host->tokens);
	hash_init(host->remotes);
	hash_init(host->peer_ports);
	INIT_LIST_HEAD(&host->dial_queue);
	INIT_LIST_HEAD(&host->failed);
	INIT_LIST_HEAD(&host->knocks);
	sluice_service_start(host);
	return 0;
}

static void __net_exit sluice_links_net_exit(struct net *net)
{
	struct sluice_host *host = sluice_host(net);

	spin_lock(&host->lock);
	WRITE_ONCE(host->stopping, true);
	spin_unlock(&host->lock);

	sluice_service_stop(host);
	sluice_accept_stop(host);
	sluice_host_kick_links(host);
	wait_var_event(host, sluice_host_is_empty(host));

	sluice_host_drop_remotes(host);
	sluice_host_forget(host);
}

static struct pernet_operations sluice_links_net_ops = {
	.init = sluice_links_net_init,
	.exit = sluice_links_net_exit,
};

static const struct sluice_fabric_ops sluice_link_fabric_ops = {
	.request = sluice_accept_request,
	.changed = sluice_service_rescan_all,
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
	err = sluice_service_init();
	if (err)
		goto exit_accept;
	err = sluice_fabric_init(&sluice_link_fabric_ops);
	if (err)
		goto exit_service;
	err = register_pernet_subsys(&sluice_links_net_ops);
	if (err)
		goto exit_fabric;
	err = sluice_service_watch();
	if (err)
		goto unregister_pernet;

	/* Peers can connect as soon as modprobe returns. */
	sluice_service_settle(sluice_host(&init_net));
	return 0;

unregister_pernet:
	unregister_pernet_subsys(&sluice_links_net_ops);
exit_fabric:
	sluice_fabric_exit();
exit_service:
	sluice_service_exit();
exit_accept:
	sluice_accept_exit();
destroy_wq:
	destroy_workqueue(sluice_link_wq);
	return err;
}

/* No socket is left. Channels that linger are reset. */
void sluice_links_exit(void)
{
	sluice_service_unwatch();
	unregister_pernet_subsys(&sluice_links_net_ops);
	sluice_fabric_exit();
	sluice_service_exit();
	sluice_accept_exit();
	destroy_workqueue(sluice_link_wq);
}
