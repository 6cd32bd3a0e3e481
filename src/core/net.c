// SPDX-License-Identifier: GPL-2.0-only
/* The settings and counters of each network namespace. */
#include "net.h"

unsigned int sluice_net_id __read_mostly;

static int __net_init sluice_net_init(struct net *net)
{
	struct sluice_net *snet = sluice_net(net);
	int err;

	snet->net = net;
	snet->instance = get_random_u64();
	snet->counters = alloc_percpu(struct sluice_counters);
	if (!snet->counters)
		return -ENOMEM;
	err = sluice_settings_init(&snet->settings, net);
	if (err)
		goto free_counters;
	err = sluice_prefixes_init(&snet->prefixes, net);
	if (err)
		goto exit_settings;
	return 0;

exit_settings:
	sluice_settings_exit(&snet->settings);
free_counters:
	free_percpu(snet->counters);
	return err;
}

static void __net_exit sluice_net_exit(struct net *net)
{
	struct sluice_net *snet = sluice_net(net);

	sluice_prefixes_exit(&snet->prefixes);
	sluice_settings_exit(&snet->settings);
	free_percpu(snet->counters);
}

static struct pernet_operations sluice_net_ops = {
	.init = sluice_net_init,
	.exit = sluice_net_exit,
	.id = &sluice_net_id,
	.size = sizeof(struct sluice_net),
};

static int __net_init sluice_net_inherit(struct net *net)
{
	struct sluice_net *snet = sluice_net(net), *first = sluice_net(&init_net);

	if (snet == first)
		return 0;
	sluice_settings_copy(&snet->settings, &first->settings);
	return sluice_prefixes_copy(&snet->prefixes, &first->prefixes);
}

/* Registered after sysctl(8) has run, so that existing namespaces inherit its settings. */
static struct pernet_operations sluice_inherit_ops = {
	.init = sluice_net_inherit,
};

int sluice_nets_init(void)
{
	int err = register_pernet_subsys(&sluice_net_ops);

	if (err)
		return err;
	err = sluice_sysctl_apply() ?: register_pernet_subsys(&sluice_inherit_ops);
	if (err)
		unregister_pernet_subsys(&sluice_net_ops);
	return err;
}

void sluice_nets_exit(void)
{
	unregister_pernet_subsys(&sluice_inherit_ops);
	unregister_pernet_subsys(&sluice_net_ops);
}
