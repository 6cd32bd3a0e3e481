# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Shared by the scripts in this folder.

cache=$(readlink -m "${SLUICE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice}")
PATH=$PATH:/usr/sbin:/sbin

say()
{
	echo "${0##*/}: $*" >&2
}

die()
{
	say "$@"
	exit 1
}

# Usage: os_release FIELD
os_release()
{
	sed -n "s/^$1=//p" /etc/os-release 2> /dev/null | tr -d "\"'" || :
}

# The code name of this machine's Debian, or nothing if it is not Debian 12 or 13.
# shellcheck disable=SC2034 # used where this is sourced
case $(os_release ID)/$(os_release VERSION_ID) in
debian/12) debian=bookworm ;;
debian/13) debian=trixie ;;
*) debian= ;;
esac

# Usage: cached NAME COMMAND [ARGUMENT]...
# Prints a folder of the cache. The first time, COMMAND FOLDER ARGUMENT... fills it.
cached()
(
	dir=$cache/$1
	mkdir -p "$cache" || die "cannot make the cache: set SLUICE_CACHE to another folder"
	exec 9> "$dir.lock"
	flock 9
	if [ ! -e "$dir/complete" ]; then
		rm -rf "$dir"
		mkdir "$dir"
		"$2" "$dir" "${@:3}" >&2
		touch "$dir/complete"
	fi
	echo "$dir"
)

# Prints a short name for what is on standard input.
digest()
{
	sha256sum | cut -c 1-12
}
