// SPDX-License-Identifier: GPL-2.0-only
/*
 * The calls that can be made to fail. In debugfs, under sluice_inject:
 *
 * sites	a line for each site and caller: SITE CALLER HITS INJECTED FILE:LINE FUNCTION CALL
 * arm		"SITE CALLER N" fails the Nth call from now; caller 0 is any, and N = 0 disarms
 *
 * The module parameter "arm" takes the same, with commas, for calls made while loading.
 * The numbers of sites and callers hold for one build.
 */
#include <linux/debugfs.h>
#include <linux/module.h>

#include "inject.h"

#define SLUICE_CALLER_KERNEL	1

enum { SLUICE_ARM_SITE, SLUICE_ARM_CALLER, SLUICE_ARM_COUNTDOWN, SLUICE_ARM_FIELDS };

static DEFINE_SPINLOCK(sluice_arm_lock);
static unsigned int arm[SLUICE_ARM_FIELDS];
module_param_array(arm, uint, NULL, 0);

static struct dentry *sluice_inject_folder;

static unsigned int sluice_caller_place(unsigned long caller)
{
	const struct module_memory *text = &THIS_MODULE->mem[MOD_TEXT];
	unsigned long offset = caller - (unsigned long)text->base;

	return offset < text->size ? offset : SLUICE_CALLER_KERNEL;
}

/* The last entry also counts for those that find no room. */
static struct sluice_site_caller *sluice_site_caller(struct sluice_site *site, unsigned int place)
{
	int i;

	for (i = 0; i < SLUICE_SITE_CALLERS; i++) {
		if ((READ_ONCE(site->callers[i].place) ?:
		     cmpxchg(&site->callers[i].place, 0, place) ?: place) == place)
			return &site->callers[i];
	}
	return &site->callers[SLUICE_SITE_CALLERS - 1];
}

bool sluice_site_fails(struct sluice_site *site, unsigned long caller)
{
	struct sluice_site_caller *from = sluice_site_caller(site, sluice_caller_place(caller));
	unsigned long flags;
	bool fails;

	atomic_inc(&from->hits);
	if (READ_ONCE(arm[SLUICE_ARM_SITE]) != site - sluice_sites)
		return false;

	spin_lock_irqsave(&sluice_arm_lock, flags);
	fails = arm[SLUICE_ARM_SITE] == site - sluice_sites &&
		(!arm[SLUICE_ARM_CALLER] || arm[SLUICE_ARM_CALLER] == from->place) &&
		arm[SLUICE_ARM_COUNTDOWN] && !--arm[SLUICE_ARM_COUNTDOWN];
	if (fails)
		atomic_inc(&from->injected);
	spin_unlock_irqrestore(&sluice_arm_lock, flags);
	if (fails)
		pr_info("failing %s() in %s(), for %pS\n", site->call, site->function,
			(void *)caller);
	return fails;
}

static int sluice_sites_show(struct seq_file *file, void *unused)
{
	const struct sluice_site *site;
	int i;

	for (site = sluice_sites; site < sluice_sites_end; site++) {
		for (i = 0; i < SLUICE_SITE_CALLERS && (!i || site->callers[i].place); i++)
			seq_printf(file, "%td %u %d %d %s:%u %s %s\n", site - sluice_sites,
				   site->callers[i].place, atomic_read(&site->callers[i].hits),
				   atomic_read(&site->callers[i].injected), kbasename(site->file),
				   site->line, site->function, site->call);
	}
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(sluice_sites);

static ssize_t sluice_arm_write(struct file *file, const char __user *from, size_t len, loff_t *at)
{
	unsigned int wanted[SLUICE_ARM_FIELDS];
	char text[48] = "";

	if (len >= sizeof(text) || copy_from_user(text, from, len) ||
	    sscanf(text, "%u %u %u", &wanted[0], &wanted[1], &wanted[2]) != SLUICE_ARM_FIELDS)
		return -EINVAL;
	spin_lock_irq(&sluice_arm_lock);
	memcpy(arm, wanted, sizeof(arm));
	spin_unlock_irq(&sluice_arm_lock);
	return len;
}

static const struct file_operations sluice_arm_fops = {
	.owner = THIS_MODULE,
	.write = sluice_arm_write,
};

static int __init sluice_inject_init(void)
{
	int err = sluice_inject_load();

	if (err)
		return err;
	sluice_inject_folder = debugfs_create_dir("sluice_inject", NULL);
	debugfs_create_file("sites", 0400, sluice_inject_folder, NULL, &sluice_sites_fops);
	debugfs_create_file("arm", 0200, sluice_inject_folder, NULL, &sluice_arm_fops);
	sluice_breaker_init(sluice_inject_folder);
	sluice_garbler_init(sluice_inject_folder);
	sluice_adapter_init(sluice_inject_folder);
	return 0;
}

static void __exit sluice_inject_exit(void)
{
	debugfs_remove(sluice_inject_folder);
	sluice_inject_unload();
	sluice_breaker_exit();
}

module_init(sluice_inject_init);
module_exit(sluice_inject_exit);
