# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Unpacks Debian's packages into folders. It needs no privilege and installs nothing, since
# apt gets a state of its own. Source common.sh first.

# Usage: private_apt get|cache ARGUMENT...   After one of the next two.
private_apt()
{
	"apt-$1" -c "$apt_state/apt.conf" "${@:2}"
}

# Fetches the package lists of the machine's own sources.
use_own_suites()
{
	# shellcheck disable=SC2154 # from common.sh
	[ -n "$debian" ] || die "Debian's packages can be fetched only on Debian 12 or 13"
	apt_state=$(mktemp -d)
	# shellcheck disable=SC2064 # this folder, whatever the variable is later
	trap "rm -rf '$apt_state'" EXIT
	mkdir -p "$apt_state"/{lists,archives}/partial
	cat > "$apt_state/apt.conf" <<- END
		#clear APT::Update;
		APT::Default-Release "";
		APT::Install-Recommends false;
		APT::Sandbox::User "$(id -un)";
		Acquire::GzipIndexes false;
		Acquire::Languages none;
		Debug::NoLocking true;
		Dir::Cache "$apt_state";
		Dir::Cache::pkgcache pkgcache.bin;
		Dir::Etc::Preferences /dev/null;
		Dir::Etc::PreferencesParts /dev/null;
		Dir::State::Lists "$apt_state/lists";
		Dir::State::status /dev/null;
	END
	private_apt get -qq update || die "cannot fetch this machine's package lists"
}

# Usage: use_suites SUITE...   Fetches those from the machine's mirror instead, for $architecture.
use_suites()
{
	local mirror suite arch=${architecture:-amd64}
	local keyring=/usr/share/keyrings/debian-archive-keyring.gpg

	use_own_suites
	# shellcheck disable=SC2016 # apt's own variable
	mirror=$(private_apt get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	[ -n "$mirror" ] || die "apt's sources name no mirror of Debian that answers"
	for suite; do
		echo "deb [arch=$arch signed-by=$keyring] $mirror $suite main"
	done > "$apt_state/sources.list"
	cat >> "$apt_state/apt.conf" <<- END
		APT::Architecture "$arch";
		#clear APT::Architectures;
		APT::Architectures { "$arch"; };
		Dir::Etc::SourceList "$apt_state/sources.list";
		Dir::Etc::SourceParts /dev/null;
	END
	private_apt get -qq update || die "cannot fetch the package lists of $* from $mirror"
}

# Usage: dependencies PACKAGE PATTERN   Those that match, and at least one.
dependencies()
{
	private_apt cache depends "$1" | awk '/Depends:/ { print $2 }' | grep -E "$2" ||
		die "apt knows no package $1 that depends on $2"
}

# Usage: extract FOLDER   What has been downloaded, with /usr merged as on Debian.
extract()
{
	local name

	for name in bin lib lib64 sbin; do
		mkdir -p "$1/usr/$name"
		ln -sfT "usr/$name" "$1/$name"
	done
	for name in "$apt_state"/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$name" | tar -x --keep-directory-symlink -C "$1"
		rm "$name"
	done
}

# Usage: unpack FOLDER PACKAGE...
unpack()
{
	(cd "$apt_state/archives" && private_apt get -qq download "${@:2}") >&2
	extract "$1"
}

# Usage: unpack_root FOLDER PACKAGE...   With all that they depend on.
unpack_root()
{
	private_apt get -qq --download-only install "${@:2}" >&2
	extract "$1"
}

# Usage: unpack_source FOLDER SUITE PACKAGE PATH...   Those paths of the upstream source.
unpack_source()
{
	use_suites "$2"
	sed -i 's/^deb /deb-src /' "$apt_state/sources.list"
	private_apt get -qq update || die "cannot fetch the list of $2's sources"
	(cd "$apt_state/archives" && private_apt get -qq --download-only source "$3") >&2
	mkdir -p "$1"
	tar -x -f "$apt_state"/archives/*.orig.tar.?z -C "$1" --strip-components 1 \
		--wildcards --no-wildcards-match-slash "${@:4}"
	rm -r "$apt_state"
}
