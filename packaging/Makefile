# SPDX-License-Identifier: GPL-2.0-only
# Part of the top Makefile: installing, and the Debian packages.
#
# The stage-* targets lay files out under STAGE. `make install` copies such a tree into
# place, and debian/*.install divides one among the packages.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
# Where udev and systemd read their files. They look under no other prefix.
CONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),$(PREFIX)/lib,/etc)
# libfabric looks only in its own folder, unless FI_PROVIDER_PATH names another.
PROVIDERDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),$(libfabric_dir),$(LIBDIR))/libfabric

libfabric_dir = $(shell pkg-config --variable=libdir libfabric)
share = $(STAGE)$(PREFIX)/share
manual = $(share)/doc/sluice
record = $(PREFIX)/lib/sluice/installed
deb_source := build/deb/sluice-$(release)

.PHONY: check-prefix stage-module stage-boot stage-source stage-tools stage-provider stage-manual
.PHONY: install uninstall deb

check-prefix:
	@case '$(PREFIX)' in /*[\ :]* | [!/]* | '') \
		echo "PREFIX must start with '/', and have no ' ' or ':'" >&2; exit 1;; esac

# Stripping would break a signature.
stage-module:
	release=$$(PATH=$$PATH:/usr/sbin:/sbin modinfo -F vermagic ./sluice.ko) && \
	module=$(STAGE)/lib/modules/$${release%% *}/extra/sluice.ko && \
	install -D -m 644 sluice.ko $$module && \
	{ tail -c 28 $$module | grep -q 'Module signature' || $(CROSS_COMPILE)strip -g $$module; }

stage-boot:
	install -D -m 644 -t $(STAGE)$(CONFDIR)/udev/rules.d packaging/60-sluice.rules
	install -D -m 644 packaging/modules-load.conf $(STAGE)$(CONFDIR)/modules-load.d/sluice.conf

stage-source:
	for file in Kbuild $(uapi) $$(find src -name '*.[ch]' ! -name probed.h); do \
		install -D -m 644 $$file $(STAGE)/usr/src/sluice-$(release)/$$file || exit; \
	done

stage-tools:
	install -D -t $(STAGE)$(PREFIX)/bin build/bin/sluice
	install -D -m 644 -t $(STAGE)$(PREFIX)/lib/sluice build/lib/sluice/libsluice-preload.so
	install -D -m 644 -t $(STAGE)$(LIBDIR) build/lib/libsluice.a build/lib/libsluice.so.$(release)
	cp -P build/lib/$(soname) build/lib/libsluice.so $(STAGE)$(LIBDIR)
	install -D -m 644 -t $(STAGE)$(PREFIX)/include $(lib_headers)
	install -D -m 644 -t $(STAGE)$(PREFIX)/include/linux $(uapi)
	install -d $(STAGE)$(LIBDIR)/pkgconfig $(share)/man/man1
	$(call fill_in,$(PREFIX),$(LIBDIR)) tools/lib/libsluice.pc.in \
		> $(STAGE)$(LIBDIR)/pkgconfig/libsluice.pc
	packaging/man/expand build/bin/sluice < packaging/man/sluice.1.in > $(share)/man/man1/sluice.1
	install -D -m 644 -t $(share)/man/man3 packaging/man/libsluice.3
	install -D -m 644 -t $(share)/man/man7 packaging/man/sluice.7
	install -D -m 644 packaging/completion.bash $(share)/bash-completion/completions/sluice

stage-provider:
	install -D -m 644 -t $(STAGE)$(PROVIDERDIR) $(provider)
	install -D -m 644 -t $(share)/man/man7 packaging/man/fi_sluice.7

# The manual's links follow the examples and headers. Those to other sources become plain text.
stage-manual:
	install -D -m 644 -t $(manual) README.md CHANGELOG.md COPYING
	install -D -m 644 -t $(manual)/LICENSES LICENSES/*
	install -D -m 644 -t $(manual)/Documentation Documentation/*
	install -D -m 644 -t $(manual)/examples tools/examples/*.*
	sed -i -E -e 's,(\]\((\.\./)?)tools/examples,\1examples,g' \
		-e 's,\]\(\.\./(include/uapi|tools/lib)/([a-z_/]+\.h),](../../../../include/\2,g' \
		-e 's,\[([^]]*)\]\(\.\./(src|tools)/[^)]*\),\1,g' \
		$(manual)/*.md $(manual)/Documentation/*.md

install: check-prefix all
	@umask 022 && stage=$$(mktemp -d) && trap 'rm -rf $$stage' EXIT && \
	$(MAKE) -s STAGE=$$stage stage-module stage-boot stage-tools stage-manual \
		$(if $(has_libfabric),stage-provider) && \
	packaging/place add '$(DESTDIR)' '$(record)' $$stage

uninstall: check-prefix
	@packaging/place remove '$(DESTDIR)' '$(record)'

deb:
	@tools/vm/packages deb
	rm -rf build/deb
	mkdir -p $(deb_source)
	cp -R CHANGELOG.md COPYING Documentation Kbuild LICENSES Makefile README.md include \
		packaging src tests tools $(deb_source)
	cp -R packaging/debian $(deb_source)
	$(call fill_in) packaging/debian/changelog.in | sed "s/@DATE@/$$(date -R \
		-d @$${SOURCE_DATE_EPOCH:-$$(date +%s)})/" > $(deb_source)/debian/changelog
	cd $(deb_source) && env -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --build=binary --no-sign
	rm -r $(deb_source)
