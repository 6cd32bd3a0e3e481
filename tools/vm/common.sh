# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Shared by the scripts in this folder.

# shellcheck disable=SC2034 # used where this is sourced
cache=${SLUICE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice}

say()
{
	echo "${0##*/}: $*" >&2
}

die()
{
	say "$@"
	exit 1
}

# Usage: unpack FOLDER PACKAGE...
unpack()
{
	local into=$1 deb

	shift
	mkdir -p "$into/debs"
	(cd "$into/debs" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@") >&2
	for deb in "$into"/debs/*.deb; do
		dpkg -x "$deb" "$into"
	done
	rm -r "$into/debs"
}
