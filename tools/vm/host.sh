# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Finds the kernel that is installed on this machine, for guests to boot.

# Usage: image_of ROOT RELEASE   Prints where the image is; if it is nowhere, where it should be.
image_of()
{
	local beside_modules=$1/lib/modules/$2/vmlinuz

	if [ -e "$beside_modules" ]; then
		echo "$beside_modules"
	else
		echo "$1/boot/vmlinuz-$2"
	fi
}

# Usage: host_lacks RELEASE   Prints a line for each fault: what mends it, a tab, and a description.
host_lacks()
{
	local tree=/lib/modules/$1 image module absent=

	image=$(image_of '' "$1")
	if [ ! -e "$image" ] || [ ! -e "$tree/modules.order" ]; then
		printf 'image\tan installed kernel (%s and %s)\n' "$image" "$tree"
	else
		[ -r "$image" ] || printf 'access\tpermission to read %s\n' "$image"
		for module in virtio_pci virtio_net 9p 9pnet_virtio overlay rdma_cm rdma_rxe; do
			grep -qsE "^[^:]*/$module\.ko" "$tree"/modules.{dep,builtin} || absent+=" $module"
		done
		[ -z "$absent" ] || printf 'modules\tthese modules of Linux %s:%s\n' "$1" "$absent"
	fi
	[ -e "$tree/build/Makefile" ] || printf "headers\tthe kernel's headers (%s)\n" "$tree/build"
}

# Prints the running release. In a container or after an upgrade that one may not be
# installed, and then it prints the newest that is whole, or else the newest.
host_release()
{
	local release installed

	installed=$(find /lib/modules/ -mindepth 2 -maxdepth 2 -name modules.order -printf '%h\n' \
		2> /dev/null | sed 's|.*/||' | sort -rV) || :
	for release in $(uname -r) $installed; do
		if [ -z "$(host_lacks "$release")" ]; then
			echo "$release"
			return
		fi
	done
	if [ -n "$installed" ] && [ ! -e "/lib/modules/$(uname -r)/modules.order" ]; then
		echo "${installed%%$'\n'*}"
	else
		uname -r
	fi
}
