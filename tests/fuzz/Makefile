# SPDX-License-Identifier: GPL-2.0-only
# Part of the top Makefile: the libFuzzer targets, from the module's own files.

FUZZ_CC ?= clang
FUZZ_DIR ?= build/fuzz

fuzz_module := src/fabric/conn.c src/fabric/loop.c \
	$(filter-out %/lend.c,$(wildcard src/link/*.c src/channel/*.c)) \
	$(filter-out %/interfaces.c %/prefixes.c %/sysctl.c,$(wildcard src/core/*.c))
fuzz_mains := $(wildcard tests/fuzz/fuzz_*.c)
fuzz_support := $(filter-out $(fuzz_mains),$(wildcard tests/fuzz/*.c))
fuzz_headers := $(wildcard src/core/*.h src/link/*.h src/channel/*.h src/fabric/*.h)
fuzz_targets := $(fuzz_mains:tests/fuzz/%.c=$(FUZZ_DIR)/%)
fuzz_objects := $(patsubst %.c,$(FUZZ_DIR)/%.o,$(fuzz_module) $(fuzz_support))

fuzz_cflags = -std=gnu11 -D_GNU_SOURCE -O1 -g -fno-omit-frame-pointer -fno-strict-aliasing \
	-Wall -Wextra -Werror -Wno-unused-parameter -Wno-sign-compare -Wno-missing-field-initializers \
	-fsanitize=address,undefined -fno-sanitize-recover=all $(FUZZ_CFLAGS)

.PHONY: fuzz
fuzz: $(fuzz_targets)

$(fuzz_targets): $(FUZZ_DIR)/%: $(FUZZ_DIR)/tests/fuzz/%.o $(fuzz_objects)
	$(FUZZ_CC) $(fuzz_cflags) -fsanitize=fuzzer -o $@ $^

# Only the module's code guides the fuzzer. Traced comparisons would bring in addresses, which
# differ from run to run.
$(FUZZ_DIR)/src/%.o: fuzz_guide = -fsanitize=fuzzer-no-link \
	-fno-sanitize-coverage=stack-depth,trace-cmp

$(FUZZ_DIR)/%.o: %.c tests/fuzz/Makefile | $(FUZZ_DIR)/include/stamp
	@mkdir -p $(@D)
	$(FUZZ_CC) $(fuzz_cflags) $(fuzz_guide) -include tests/fuzz/kernel.h -Isrc -Iinclude/uapi \
		-I$(FUZZ_DIR)/include -MMD -MP -c -o $@ $<

# An empty file for each of the kernel's headers, but for those that programs have too.
$(FUZZ_DIR)/include/stamp: $(fuzz_module) $(fuzz_headers)
	@sed -n 's|^#include <\(.*/.*\)>|\1|p' $^ | sort -u | grep -vxE 'linux/(sluice|types)\.h' | \
		(cat; echo probed.h) | xargs -I{} install -C -D -m 644 /dev/null $(@D)/{}
	@touch $@

# The lines of each module file that the runs of make test reach.
.PHONY: fuzz-coverage
fuzz-coverage: dir := build/fuzz-coverage
fuzz-coverage:
	@$(MAKE) -s $(JOBS) fuzz FUZZ_DIR=$(dir) \
		FUZZ_CFLAGS='$(FUZZ_CFLAGS) -fprofile-instr-generate -fcoverage-mapping'
	@for target in $(notdir $(fuzz_targets)); do FUZZ_DIR=$(dir) \
		LLVM_PROFILE_FILE=$(dir)/$$target.profraw tests/fuzz/run $$target || exit; done
	@llvm-profdata merge -o $(dir)/profile $(dir)/*.profraw
	@llvm-cov report -instr-profile $(dir)/profile $(dir)/fuzz_pair $(fuzz_module) | \
		awk '/%/ { printf "%-20s %5d lines %8s\n", $$1, $$8, $$10 }'
