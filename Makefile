# SPDX-License-Identifier: GPL-2.0-only
#
# make [KDIR=...]   sluice.ko for the running kernel or another, and build/bin/sluice
# make demo         send a file between two guests
# make test         all tests, scaled down; ONLY=word picks those with it in their name
# make test-full    the same tests at full size
# make lint         the linters

KDIR ?= /lib/modules/$(shell uname -r)/build
CFLAGS ?= -O2 -g
JOBS := -j$(shell nproc)

user_cflags = -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -Iinclude/uapi $(CFLAGS)
cli_sources := $(wildcard tools/cli/*.c)
test_sources := $(wildcard tests/system/*.c)
uapi := include/uapi/linux/sluice.h
# Type information is optional, and headers that were only unpacked do not bring its tool.
no_btf = $(if $(shell command -v pahole),,CONFIG_DEBUG_INFO_BTF_MODULES=)

.PHONY: all module tools test-tools demo test test-full lint clean

all: module tools

module:
	@test -d $(KDIR) || { echo "no kernel headers in $(KDIR): install them or set KDIR" >&2; exit 1; }
	$(MAKE) -C $(KDIR) M=$(CURDIR) $(no_btf) modules

tools: build/bin/sluice

test-tools: build/bin/sluice-test

build/bin/sluice: $(cli_sources:%.c=build/user/%.o)
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -pthread -o $@ $^ $(shell pkg-config --libs json-c)

build/bin/sluice-test: $(test_sources:%.c=build/user/%.o)
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -pthread -o $@ $^ -lrdmacm -libverbs

build/user/%.o: %.c $(uapi) $(wildcard tools/cli/*.h tests/system/*.h)
	@mkdir -p $(@D)
	$(CC) $(user_cflags) $(CPPFLAGS) -c -o $@ $<

# guest-6.1, guest-6.12 and guest-debug build the module in build/KERNEL, from links
# to the sources, so that one checkout serves all the guests.
guest-%: tools
	@mkdir -p build/$*/tests
	@find build/$* -xtype l -delete
	@cp -rsf $(addprefix $(CURDIR)/, Kbuild include src) build/$*/
	@cp -rsf $(CURDIR)/tests/kunit build/$*/tests/
	@kernel=$$(tools/vm/kernel $*) && MAKEFLAGS= make -s $(JOBS) -C $$kernel/build \
		M=$(CURDIR)/build/$* CONFIG_DEBUG_INFO_BTF_MODULES= \
		$(if $(filter debug,$*),SLUICE_KUNIT=y) $(KBUILD_ARGS) modules

demo:
	@tools/vm/packages demo
	@tools/vm/run --time-limit 240 --logs build/logs/demo tools/vm/demo

test test-full:
	@tools/vm/packages test
	@$(MAKE) -s $(JOBS) tools test-tools
	@tests/run $(if $(filter test-full,$@),--full) $(if $(ONLY),--only '$(ONLY)')

lint:
	@tools/vm/packages lint
	@tests/lint

clean:
	rm -rf build
	if test -d $(KDIR); then $(MAKE) -C $(KDIR) M=$(CURDIR) clean; fi
