// SPDX-License-Identifier: GPL-2.0-only
/* The settings and counters of each network namespace. */
#include "host.h"

unsigned int sluice_net_id __read_mostly;

static int __net_init sluice_host_init(struct net *net)
{
	struct sluice_host *host = sluice_host(net);
	int err;

	host->net = net;
	host->instance = get_random_u64();
	host->counters = alloc_percpu(struct sluice_counters);
	if (!host->counters)
		return -ENOMEM;
	err = sluice_settings_init(&host->settings, net);
	if (err)
		goto free_counters;
	err = sluice_prefixes_init(&host->prefixes, net);
	if (err)
		goto exit_settings;
	return 0;

exit_settings:
	sluice_settings_exit(&host->settings);
free_counters:
	free_percpu(host->counters);
	return err;
}

static void __net_exit sluice_host_exit(struct net *net)
{
	struct sluice_host *host = sluice_host(net);

	sluice_prefixes_exit(&host->prefixes);
	sluice_settings_exit(&host->settings);
	free_percpu(host->counters);
}

static struct pernet_operations sluice_host_ops = {
	.init = sluice_host_init,
	.exit = sluice_host_exit,
	.id = &sluice_net_id,
	.size = sizeof(struct sluice_host),
};

static int __net_init sluice_host_inherit(struct net *net)
{
	struct sluice_host *host = sluice_host(net), *first = sluice_host(&init_net);

	if (host == first)
		return 0;
	sluice_settings_copy(&host->settings, &first->settings);
	return sluice_prefixes_copy(&host->prefixes, &first->prefixes);
}

/* Registered after sysctl(8) has run, so that existing namespaces inherit what it has set. */
static struct pernet_operations sluice_inherit_ops = {
	.init = sluice_host_inherit,
};

int sluice_hosts_init(void)
{
	int err = register_pernet_subsys(&sluice_host_ops);

	if (err)
		return err;
	err = sluice_sysctl_apply() ?: register_pernet_subsys(&sluice_inherit_ops);
	if (err)
		unregister_pernet_subsys(&sluice_host_ops);
	return err;
}

void sluice_hosts_exit(void)
{
	unregister_pernet_subsys(&sluice_inherit_ops);
	unregister_pernet_subsys(&sluice_host_ops);
}
