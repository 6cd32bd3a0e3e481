# SPDX-License-Identifier: GPL-2.0-only
# Part of the top Makefile: tests of the tools' pure parts, which run on the host.

unit_targets := $(patsubst tests/%.c,build/%,$(wildcard tests/unit/unit_*.c))

.PHONY: unit
unit: $(unit_targets)

build/unit/unit_bench_stopwatch: tools/bench/measure.c
build/unit/unit_bench_stopwatch: unit_libs := -ljson-c
build/unit/unit_group_heap: tools/lib/migrate/heap.c
build/unit/unit_group_hosts: tools/lib/group/hosts.c tools/lib/group/address.c
build/unit/unit_group_schedule: tools/lib/cast/schedule.c
build/unit/unit_group_wire: tools/lib/group/wire.c

$(unit_targets): build/%: tests/%.c tests/unit/unit.h $(uapi) \
		$(wildcard tools/lib/*.h tools/lib/*/*.h)
	@mkdir -p $(@D)
	$(FUZZ_CC) $(user_cflags) -Werror -O1 -fsanitize=address,undefined \
		-fno-sanitize-recover=all -o $@ $(filter %.c,$^) $(unit_libs)
