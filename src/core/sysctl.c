// SPDX-License-Identifier: GPL-2.0-only
/*
 * Running sysctl(8) to apply the administrator's settings while the module loads.
 *
 * At boot sysctl(8) runs before net.sluice exists, and a udev rule would run it after the
 * listeners are open. Any user can cause a load, so only the module can close that gap.
 */
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/umh.h>

#include "settings.h"

static char *sysctl_path = "/sbin/sysctl";
module_param_named(sysctl, sysctl_path, charp, 0444);
MODULE_PARM_DESC(sysctl, "applies sysctl.d at each load; empty for none (default: /sbin/sysctl)");

/* Connects the helper's standard streams to the kernel log, where it can name a bad line. */
static int sluice_sysctl_open_log(struct subprocess_info *info, struct cred *cred)
{
	struct file *log = filp_open("/dev/kmsg", O_WRONLY, 0);
	int fd;

	/* Applying the settings matters more than logging a bad line. */
	if (IS_ERR(log))
		return 0;
	do {
		fd = get_unused_fd_flags(0);
		if (fd >= 0)
			fd_install(fd, get_file(log));
	} while (fd == 0 || fd == 1);
	fput(log);
	return min(fd, 0);
}

static int sluice_sysctl_run(char *files)
{
	char *argv[6] = { sysctl_path, "--quiet", "--pattern", "net[./]sluice", files };
	char *no_environment = NULL;
	struct subprocess_info *info;
	int status;

	info = call_usermodehelper_setup(sysctl_path, argv, &no_environment, GFP_KERNEL,
					 sluice_sysctl_open_log, NULL, NULL);
	if (!info)
		return -ENOMEM;
	status = call_usermodehelper_exec(info, UMH_WAIT_PROC | UMH_KILLABLE);
	if (status < 0)
		pr_err("not loaded: cannot run %s (%pe). Install procps, or load with sysctl=\"\" to ignore sysctl.d\n",
		       sysctl_path, ERR_PTR(status));
	else if (status)
		pr_err("not loaded: %s could not apply a net.sluice line of sysctl.d\n",
		       sysctl_path);
	/* modprobe would take -ENOENT for an unknown symbol. */
	return status && status != -ENOMEM ? -EINVAL : status;
}

/* A failure stops the load, since the setting that was not applied may be a restriction. */
int sluice_sysctl_apply(void)
{
	if (!*sysctl_path)
		return 0;
	/*
	 * --system runs last and decides, but silently skips a misspelt key, which --load
	 * reports. /dev/null gives the glob a match on a machine that has no such files.
	 */
	return sluice_sysctl_run("--load={/dev/null,/etc/sysctl.d/*.conf}") ?:
	       sluice_sysctl_run("--system");
}
