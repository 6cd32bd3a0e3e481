# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Finds what the guests lack on a distribution other than Debian 12 or 13, by trying each
# thing and with no package manager. Source common.sh and host.sh first.

# Usage: package_names RELEASE   For each need, its package for apt, dnf, pacman and zypper.
package_names()
{
	cat <<- END
	cc        build-essential   gcc                 base-devel       gcc
	make      make              make                make             make
	binutils  binutils          binutils            binutils         binutils
	pkgconf   pkgconf           pkgconf-pkg-config  pkgconf          pkgconf-pkg-config
	json-c    libjson-c-dev     json-c-devel        json-c           libjson-c-devel
	libbpf    libbpf-dev        libbpf-devel        libbpf           libbpf-devel
	sodium    libsodium-dev     libsodium-devel     libsodium        libsodium-devel
	xxhash    libxxhash-dev     xxhash-devel        xxhash           xxhash-devel
	qemu      qemu-system-x86   qemu-system-x86     qemu-system-x86  qemu-x86
	busybox   busybox-static    busybox             busybox          busybox-static
	cpio      cpio              cpio                cpio             cpio
	iproute   iproute2          iproute             iproute2         iproute2
	kmod      kmod              kmod                kmod             kmod
	procps    procps            procps-ng           procps-ng        procps
	python    python3           python3             python           python3
	flock     util-linux        util-linux          util-linux       util-linux
	find      findutils         findutils           findutils        findutils
	xz        xz-utils          xz                  xz               xz
	zstd      zstd              zstd                zstd             zstd
	image     linux-image-generic     kernel                linux          kernel-default
	modules   linux-modules-extra-$1  kernel-modules-extra  linux          kernel-default
	headers   linux-headers-$1        kernel-devel-$1       linux-headers  kernel-default-devel
	END
}

# Usage: needs NEED DESCRIPTION COMMAND...   Prints a line like host_lacks if the command fails.
needs()
{
	"${@:3}" &> /dev/null || printf '%s\t%s\n' "$1" "$2"
}

has_header()
{
	${CC:-cc} -E -x c - <<< "#include <$1>"
}

has_static_busybox()
{
	local busybox

	busybox=$(command -v busybox-static || command -v busybox) && ! ldd "$busybox"
}

# Guests are joined by datagram sockets, which QEMU has from 7.2 on.
has_recent_qemu()
{
	[[ $(qemu-system-x86_64 -M none -netdev help) = *dgram* ]]
}

# Usage: foreign_lacks RELEASE
foreign_lacks()
{
	local pair

	for pair in make:make binutils:strip pkgconf:pkg-config cpio:cpio iproute:ip iproute:rdma \
		kmod:depmod flock:flock find:find; do
		needs "${pair%:*}" "${pair#*:}" command -v "${pair#*:}"
	done
	needs cc "a C compiler" has_header stdio.h
	needs json-c "json-c's development files" has_header json-c/json.h
	needs libbpf "libbpf's development files" has_header bpf/libbpf.h
	needs sodium "libsodium's development files" has_header sodium.h
	needs procps sysctl test -x /sbin/sysctl
	needs xxhash "xxHash's development files" has_header xxhash.h
	needs qemu "QEMU for x86-64, 7.2 or later" has_recent_qemu
	needs busybox "a statically linked busybox" has_static_busybox
	needs python "Python 3.9 or later" /usr/bin/python3 -c 'dict() | dict()'
	case $(grep -sm 1 -o '\.ko[^:]*:' "/lib/modules/$1/modules.dep") in
	.ko.xz:) needs xz xz command -v xz ;;
	.ko.zst:) needs zstd zstd command -v zstd ;;
	esac
	host_lacks "$1"
}

check_foreign_machine()
{
	local release lacks need what row names column=0 install packages=()

	[ "$(uname -m)" = x86_64 ] || die "the guests run this machine's programs, so it must be x86-64"
	release=$(host_release)
	lacks=$(foreign_lacks "$release")
	[ -n "$lacks" ] || return 0

	case " $(os_release ID) $(os_release ID_LIKE) " in
	*" debian "*) column=1 install="apt install" ;;
	*" fedora "*) column=2 install="dnf install" ;;
	*" arch "*) column=3 install="pacman -S" ;;
	*" suse "*) column=4 install="zypper install" ;;
	esac
	say "this machine lacks:"
	while IFS=$'\t' read -r need what; do
		echo "    $what" >&2
		read -ra row <<< "$(package_names "$release" | grep "^$need ")"
		packages+=("${row[column]-}")
	done <<< "$lacks"
	names=$(printf '%s\n' "${packages[@]}" | sort -u | paste -sd ' ')
	[ -n "${names// /}" ] || exit 1
	[ $column != 0 ] || die "install your distribution's packages for: $names"
	die "as root, try: $install $names"
}
