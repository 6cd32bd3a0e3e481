# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Each script runs in both guests at once, in an empty folder. Guest 1 serves.
set -euo pipefail

app=${0##*/}
# shellcheck disable=SC2034 # used where this is sourced
server=10.1.0.1 servers=$TOP/build/servers here=$TOP/tests/apps
mkdir "/run/$app"
cd "/run/$app"
trap 'echo "# $app: line $LINENO failed: $BASH_COMMAND"; tail -n 20 ./*.log' ERR

# Usage: meet STEP
meet()
{
	barrier "$app.$1"
}

serves()
{
	[ "$GUEST" = 1 ]
}

# Usage: await COMMAND...   Until it succeeds. The test has the time limit.
await()
{
	until "$@"; do
		sleep 0.1
	done
}

# Usage: listens PORT   TCP's half is the later one.
listens()
{
	grep -qE ":$(printf %04X "$1") 0+:0000 0A" /proc/net/tcp /proc/net/tcp6
}

# Usage: make_data FILE BYTES   The same in both guests, and no two lines alike.
make_data()
{
	{ seq 100000000 || :; } | head -c "$2" > "$1"
}
