# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Each script runs in both guests at once, in an empty folder. Guest 1 serves.
set -euo pipefail

app=${0##*/}
# shellcheck disable=SC2034 # used where this is sourced
server=10.1.0.1 servers=$TOP/build/servers services=$TOP/build/services here=$TOP/tests/apps
rm -rf "/run/$app"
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

# Usage: count NAME   One of this guest's counters.
count()
{
	sluice status --prometheus | sed -n "s/^sluice_$1_total //p"
}

# Usage: rises COUNTER COMMAND...   Runs the command, which must raise that counter.
rises()
{
	local before

	before=$(count "$1")
	"${@:2}" && [ "$(count "$1")" -gt "$before" ]
}

# Usage: fails_into FILE COMMAND...   Succeeds if the command fails, with its errors in the file.
fails_into()
{
	! "${@:2}" 2> "$1"
}
