# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# A real systemd, as the first process of a namespace that shares the guest's network.

cgroup=/sys/fs/cgroup/systemd-test

# Usage: inside COMMAND...
inside()
{
	nsenter --target "$init" --mount --pid --cgroup --uts "$@"
}

# Usage: write_unit NAME   From standard input, before or after the boot.
write_unit()
{
	mkdir -p units
	cat > "units/$1"
}

has_booted()
{
	kill -0 "$outside" || { cat systemd.log; exit 1; }
	init=$(pgrep -P "$outside" -x systemd) &&
		[ "$(inside systemctl is-active test.target 2> /dev/null)" = active ]
}

# The guest's other services stay out, and the units in /etc outlast a reboot in the folder "units".
boot_systemd()
{
	write_unit test.target <<- END
		[Unit]
		Wants=basic.target systemd-journald.service
		After=basic.target
	END
	mkdir -p $cgroup
	# shellcheck disable=SC2016 # for the inner shell
	(
		echo $BASHPID > $cgroup/cgroup.procs
		exec env -i PATH="$PATH" container=test unshare --fork --kill-child --pid --mount-proc \
			--cgroup --uts sh -ec '
			umount /sys/fs/cgroup
			mount -t cgroup2 none /sys/fs/cgroup
			mount -t bpf none /sys/fs/bpf
			mount --bind units /etc/systemd/system
			for target in sysinit sockets timers; do
				mount -t tmpfs none /lib/systemd/system/$target.target.wants
			done
			mkdir -p /mnt/run
			mount -t tmpfs -o mode=755 none /mnt/run
			mkdir /mnt/run/original
			mount --bind /run/original /mnt/run/original
			mount --no-mtab --move /mnt/run /run
			exec /lib/systemd/systemd --unit=test.target'
	) > systemd.log 2>&1 &
	outside=$!
	await has_booted
	trap 'inside journalctl --no-pager -n 40; echo "# ${0##*/}: line $LINENO failed: $BASH_COMMAND"
		tail -n 20 ./*.log' ERR
	trap halt_systemd EXIT
}

is_empty()
{
	grep -q 'populated 0' $cgroup/cgroup.events
}

halt_systemd()
{
	trap - EXIT
	echo 1 > $cgroup/cgroup.kill
	wait "$outside" 2> /dev/null || :
	await is_empty
	find $cgroup -depth -type d -delete
}

# Whether this kernel has the BPF hook.
has_hook()
{
	[ "$KERNEL" != 6.1 ]
}
