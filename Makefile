# SPDX-License-Identifier: GPL-2.0-only
#
# make [KDIR=...]   sluice.ko for the running kernel or another, the command, the library and the examples
# make install      those, under DESTDIR and PREFIX; make uninstall removes them
# make deb          Debian packages, in build/deb
# make demo         send a file between two guests; KERNEL=name picks their kernel
# make check        the core tests in one boot; ONLY=word picks those with it in their name
# make test         the tests on every kernel and device, scaled down; PASS=name picks a pass
# make test-full    all tests at full size, and installing in clean guests; resumes where it stopped
# make bench        measure Sluice beside its peers in two guests; ONLY=pattern picks rows
# make fuzz         the libFuzzer targets, in build/fuzz
# make lint         the linters

KDIR ?= /lib/modules/$(shell uname -r)/build
CFLAGS ?= -O2 -g
# Only the command line sets these, since environments use their names for other things.
KERNEL :=
PASS :=
JOBS := -j$(shell nproc)

release := $(shell sed -n 's/^.define SLUICE_RELEASE.*"\(.*\)"/\1/p' src/core/release.h)
user_cflags = -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Iinclude/uapi -Itools/lib $(CFLAGS)
cli_sources := $(wildcard tools/cli/*.c tools/bench/*.c) tools/preload/convert.c \
	tools/preload/destinations.c
examples := $(patsubst tools/%.c,build/%,$(wildcard tools/examples/*.c))
test_sources := $(wildcard tests/system/*.c)
# Only the x86 guests run these.
x86_tests := tests/system/fault_emulator.c $(wildcard tests/system/ofi*.c)
# group_agreement.c kills and pauses members as they send.
test_libs := -Wl,--wrap=sluice_conn_send -lrdmacm -libverbs -lsodium -ldl
uapi := include/uapi/linux/sluice.h
lib_objects := $(patsubst %.c,build/user/%.o,$(wildcard tools/lib/*.c tools/lib/*/*.c))
lib_headers := $(patsubst tools/lib/%,build/include/%,$(wildcard tools/lib/sluice*.h*))
lib_examples := $(addprefix build/examples/,ring_dmabuf ring_echo ring_hello ring_lookup \
	ring_sendfile group_sum group_mean group_cast group_counter group_migrate)
preload_objects := $(patsubst %.c,build/user/%.o,$(wildcard tools/preload/*.c))
provider_objects := $(patsubst %.c,build/user/%.o,$(wildcard tools/libfabric/*.c))
provider := build/lib/libfabric/libsluice-fi.so
has_libfabric := $(shell pkg-config --exists libfabric && echo yes)
soname := libsluice.so.1
# Usage: $(call fill_in,PREFIX,LIBDIR) TEMPLATE
fill_in = sed 's|@PREFIX@|$1|; s|@LIBDIR@|$2|; s|@VERSION@|$(release)|'
# Type information is optional, and headers that were only unpacked do not bring its tool.
no_btf = $(if $(shell command -v pahole),,CONFIG_DEBUG_INFO_BTF_MODULES=)

.PHONY: all module tools library test-tools full-test-tools demo check test test-full bench lint clean

all: module tools

module:
	@test -d $(KDIR) || { echo "no kernel headers in $(KDIR): install them or set KDIR" >&2; exit 1; }
	$(MAKE) -C $(KDIR) M=$(CURDIR) $(no_btf) \
		$(if $(OFED_DIR),OFED_DIR=$(abspath $(OFED_DIR))) modules

tools: build/bin/sluice build/lib/sluice/libsluice-preload.so library $(examples) \
	$(if $(has_libfabric),$(provider))

library: build/lib/libsluice.a build/lib/libsluice.so build/lib/pkgconfig/libsluice.pc \
	$(lib_headers) build/include/linux/sluice.h

test-tools: build/bin/sluice-test build/bin/uring-echo build/bin/connects \
	build/bin/connects-static build/examples/ring_raw32 build/examples/group_map \
	build/servers build/fabtests

full-test-tools: build/services build/bin/connects-go build/bin/go-net-test build/fabtests2 \
	build/openmpi build/mpich-tests build/bin/mpi-job build/slurm

build/bin/sluice: $(cli_sources:%.c=build/user/%.o) build/lib/libsluice.a
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -pthread -o $@ $^ $(shell pkg-config --libs json-c libbpf libsodium) -ldl

build/bin/sluice-test: $(test_sources:%.c=build/user/%.o) build/lib/libsluice.a
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -pthread -o $@ $^ $(test_libs)

# Usage: $(call other_tests,FOLDER,COMPILER)   Rules for another build of the system tests.
define other_tests
$1/%.o: %.c
	@mkdir -p $$(@D)
	$2 $$(user_cflags) $$(CPPFLAGS) -MMD -MP -c -o $$@ $$<

$1/sluice-test: $(patsubst %.c,$1/%.o,$(filter-out $(x86_tests),$(test_sources))) \
		$(lib_objects:build/user/%=$1/%)
	$2 $$(LDFLAGS) -pthread -o $$@ $$^ $(test_libs)
endef

# For two real hosts, in build/hardware/SERVER-CLIENT.
hosts := $(subst -, ,$(word 3,$(subst /, ,$(filter build/hardware/%,$(MAKECMDGOALS)))))
$(eval $(call other_tests,build/hardware/$(word 1,$(hosts))-$(word 2,$(hosts)),$(CC) \
	'-DSERVER_IP="$(word 1,$(hosts))"' '-DCLIENT_IP="$(word 2,$(hosts))"'))
$(eval $(call other_tests,build/arm64-tests,clang --target=aarch64-linux-gnu \
	--sysroot=$$$$(tools/vm/kernel arm64)/debian))

build/bin/uring-echo: build/user/tests/apps/uring_echo.o
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -o $@ $^ -luring

build/bin/connects build/bin/connects-static: build/user/tests/apps/connects.o
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) $(if $(filter %-static,$@),-static) -o $@ $^

build/bin/connects-go: tests/apps/connects.go
	tools/vm/go go build -o $@ $<

build/bin/go-net-test:
	@mkdir -p $(@D)
	tools/vm/go go list -f '{{.Dir}}' net > $@.source
	tools/vm/go go test -c -o $@ net

build/lib/smc-preload.so: tools/bench/smc/preload.c
	@mkdir -p $(@D)
	$(CC) $(user_cflags) $(CPPFLAGS) $(LDFLAGS) -shared -fPIC -o $@ $<

build/servers build/services build/fabtests build/qperf build/openmpi build/mpich build/slurm:
	test -d $@ || tools/vm/$(@F) $@

build/fabtests2: | build/mpich
	tools/vm/fabtests $@ build/mpich/lib/libfabric.so.1

build/mpich-tests: tests/apps/mpich.sample | build/mpich
	tools/vm/mpich-tests $@ build/mpich $<

build/bin/mpi-job: tests/apps/mpi_job.c | build/mpich
	@mkdir -p $(@D)
	$(CC) $(user_cflags) $(CPPFLAGS) $(LDFLAGS) -isystem build/mpich/include -o $@ $< \
		-Lbuild/mpich/lib -lmpi '-Wl,-rpath,$$ORIGIN/../mpich/lib'

build/lib/sluice/libsluice-preload.so: $(preload_objects)
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -shared -pthread -Wl,-z,defs -o $@ $^ -ldl

# It carries its own copy of the library's rings, so that it loads wherever libfabric finds it.
$(provider): $(provider_objects) build/lib/libsluice.a
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -shared -pthread -Wl,-z,defs,--exclude-libs,ALL -o $@ $^ \
		$(shell pkg-config --libs libfabric)

# libfabric's tables fix the parameters of most of the provider's functions.
$(provider_objects): user_cflags += -Wno-unused-parameter $(shell pkg-config --cflags libfabric) \
	-DSFI_RELEASE_MAJOR=$(word 1,$(subst ., ,$(release))) \
	-DSFI_RELEASE_MINOR=$(word 2,$(subst ., ,$(release)))

$(lib_objects) $(preload_objects) $(provider_objects): \
	user_cflags += -fPIC -fvisibility=hidden -fno-semantic-interposition

build/lib/libsluice.a: $(lib_objects)
	@mkdir -p $(@D)
	rm -f $@
	$(AR) rcs $@ $^

build/lib/libsluice.so: $(lib_objects) tools/lib/libsluice.map
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -shared -pthread -o $@.$(release) $(lib_objects) -lsodium -ldl \
		-Wl,-soname,$(soname),--version-script,tools/lib/libsluice.map,-z,defs
	ln -sf $(@F).$(release) $(@D)/$(soname)
	ln -sf $(soname) $@

build/lib/pkgconfig/libsluice.pc: tools/lib/libsluice.pc.in src/core/release.h
	@mkdir -p $(@D)
	$(call fill_in,$(CURDIR)/build,$(CURDIR)/build/lib) $< > $@

$(lib_headers): build/include/%: tools/lib/%
	install -D -m 644 $< $@

build/include/linux/sluice.h: $(uapi)
	install -D -m 644 $< $@

$(lib_examples): build/examples/%: tools/examples/%.c build/lib/libsluice.so
	@mkdir -p $(@D)
	$(CC) $(user_cflags) $(CPPFLAGS) $(LDFLAGS) -pthread -o $@ $< -Lbuild/lib -lsluice \
		'-Wl,-rpath,$$ORIGIN/../lib'

# Only the tests build it, so that the product needs no C++ compiler.
build/examples/group_map: tools/examples/group_map.cpp build/lib/libsluice.so $(lib_headers)
	@mkdir -p $(@D)
	$(CXX) $(subst gnu11,c++11,$(user_cflags)) $(CPPFLAGS) $(LDFLAGS) -o $@ $< -Lbuild/lib \
		-lsluice '-Wl,-rpath,$$ORIGIN/../lib'

build/examples/ring_raw32: tools/examples/ring_raw.c $(uapi)
	@mkdir -p $(@D)
	$(CC) -m32 -static $(user_cflags) $(CPPFLAGS) $(LDFLAGS) -o $@ $<

build/examples/%: tools/examples/%.c $(uapi)
	@mkdir -p $(@D)
	$(CC) $(user_cflags) $(CPPFLAGS) $(LDFLAGS) -o $@ $<

build/user/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(user_cflags) $(CPPFLAGS) -MMD -MP -c -o $@ $<

# The compiler lists the headers of each object, so that an edit compiles only what it touches.
-include $(shell find build/user build/unit build/fuzz* build/hardware build/arm64-tests \
	-name '*.d' 2> /dev/null)

# What a guest on one of tools/vm/kernel's kernels needs.
guest-%: module-% tools
	@:

# The other guest of that pair runs 6.12.
guest-arm64: module-arm64 guest-6.12
	@$(MAKE) -s build/arm64-tests/sluice-test

module-%:
	@tools/vm/kbuild $* $(KBUILD_ARGS) modules

include packaging/Makefile
include tests/fuzz/Makefile
include tests/unit/Makefile

demo:
	@tools/vm/packages demo $(KERNEL)
	@tools/vm/run $(KERNEL:%=--kernel %) --time-limit 240 --logs build/logs/demo tools/vm/demo

choice = $(if $(ONLY),--only '$(ONLY)') $(if $(PASS),--pass '$(PASS)') $(KERNEL:%=--kernel %)

check:
	@tools/vm/packages check $(KERNEL)
	@$(MAKE) -s $(JOBS) module-$(or $(KERNEL),6.12) tools test-tools
	@tests/run --check $(choice)

test test-full:
	@tools/vm/packages test $(if $(filter test-full,$@),services install arm64)
	@$(MAKE) -s $(JOBS) tools test-tools fuzz unit $(if $(filter test-full,$@),full-test-tools)
	@tests/run $(if $(filter test-full,$@),--full) $(choice)

bench:
	@tools/vm/packages bench
	@$(MAKE) -s $(JOBS) tools build/servers build/fabtests build/qperf build/lib/smc-preload.so
	@tools/bench/compare $(if $(ONLY),--only '$(ONLY)')

lint:
	@tools/vm/packages lint
	@tests/lint

clean:
	rm -rf build
	if test -d $(KDIR); then $(MAKE) -C $(KDIR) M=$(CURDIR) clean; fi
