# SPDX-License-Identifier: GPL-2.0-only
# Part of the top Makefile: tests of the tools' pure parts, which run on the host.

unit_targets := $(patsubst tests/%.c,build/%,$(wildcard tests/unit/unit_*.c))

.PHONY: unit
unit: $(unit_targets)

build/unit/unit_bench_stopwatch: build/unit/tools/bench/measure.o
build/unit/unit_bench_stopwatch: unit_libs := -ljson-c
build/unit/unit_group_heap: build/unit/tools/lib/migrate/heap.o
build/unit/unit_group_hosts: $(addprefix build/unit/tools/lib/group/,hosts.o hostline.o address.o)
build/unit/unit_group_schedule: build/unit/tools/lib/cast/schedule.o
build/unit/unit_group_wire: build/unit/tools/lib/group/wire.o

sim_tests := build/unit/unit_group_agreement build/unit/unit_group_calls
$(sim_tests): build/unit/tests/unit/sim.o \
	$(patsubst %.c,build/unit/%.o,$(wildcard tools/lib/cast/*.c)) \
	$(patsubst %,build/unit/tools/lib/group/%.o,address call dispatch epoch gather group node \
		parcel reduce reform roll secret view wire)
$(sim_tests): unit_libs := -lsodium

unit_cflags = $(user_cflags) -Werror -O1 -fsanitize=address,undefined -fno-sanitize-recover=all

$(unit_targets): build/unit/%: build/unit/tests/unit/%.o
	$(FUZZ_CC) $(unit_cflags) -o $@ $^ $(unit_libs)

build/unit/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(unit_cflags) -MMD -MP -c -o $@ $<
