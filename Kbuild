# SPDX-License-Identifier: GPL-2.0-only

obj-m := sluice.o

parts := $(addprefix src/, main.o \
	$(addprefix core/, account.o allowance.o counters.o interfaces.o net.o \
		prefixes.o quota.o settings.o sysctl.o user.o) \
	$(addprefix fabric/, cm.o conn.o cq.o device.o dmabuf.o keys.o listener.o loop.o \
		napi.o pages.o pool.o qp.o quirks.o receive.o rma.o send.o sinks.o slow.o \
		srq.o) \
	$(addprefix link/, accept.o address.o attempt.o channels.o congestion.o dial.o \
		flow.o init.o link.o listeners.o notifier.o paths.o peer_port.o proof.o receive.o \
		replay.o report.o resume.o rma_conn.o send.o state.o stripes.o table.o throttle.o \
		watch.o wire.o zerocopy.o) \
	$(addprefix channel/, channel.o data.o framer.o input.o lend.o link_events.o \
		message.o orphan.o output.o queue.o receipt.o reclaim.o redirect.o reservation.o \
		send_desc.o share.o sizing.o) \
	$(addprefix memory/, access.o atomic.o attach.o balance.o call.o export.o grant.o \
		import.o initiator.o lookahead.o memlock.o owner.o probe.o recovery.o region.o \
		rma.o serve.o stripe.o transfer.o window.o) \
	$(addprefix rules/, cgroup.o netfilter.o route.o rules.o segment.o) \
	$(addprefix socket/, address.o buffers.o congestion.o connect.o destinations.o \
		diag.o generic.o info.o inherit.o listen.o options.o policy.o port.o proto.o \
		sock.o stream.o tcp_only.o timestamp.o wait.o zerocopy.o) \
	$(addprefix message/, budget.o endpoint.o events.o fetch.o flush.o hook.o \
		ioctl.o msg_sock.o ops.o peer.o peer_table.o poll.o receive.o reserve.o send.o \
		stage.o) \
	$(addprefix fallback/, cache.o choose.o connect.o convert.o listen.o ops.o \
		options.o protocol.o replace.o try.o) \
	$(addprefix ring/, attach.o complete.o fetch.o file.o grant.o job.o receive.o \
		recv_batch.o regions.o report.o ring.o rma.o send_batch.o serve.o socket.o \
		submit.o) \
	$(addprefix dev/, device.o) \
	trace.o)

sluice-y := $(parts)

# SLUICE_INJECT=y lets tests fail the calls and the queue pairs of the objects above.
ifeq ($(SLUICE_INJECT),y)
$(foreach object,$(parts),$(eval CFLAGS_$(object) += -include $(src)/tests/inject/calls.h))
sluice-y += $(addprefix tests/inject/, adapter.o breaker.o garbler.o sites.o)
LDFLAGS_sluice.o := -T $(src)/tests/inject/sites.lds
endif

# SLUICE_KUNIT=y links the KUnit suites in. They run when the module loads.
sluice-$(SLUICE_KUNIT) += $(patsubst $(src)/%.c,%.o,$(wildcard $(src)/tests/kunit/*.c))

# SLUICE_STRICT=m also builds the module that makes rxe behave as an adapter.
obj-$(SLUICE_STRICT) += strict_rxe.o
strict_rxe-y := $(addprefix tests/strict/, counters.o cq.o device.o mr.o qp.o)

ccflags-y := -I$(src)/src -I$(src)/include/uapi -I$(obj)/src/compat \
	'-Dpr_fmt(fmt)=KBUILD_MODNAME ": " fmt'

# A vendor's OFED replaces the kernel's RDMA modules, so its headers and symbol versions count.
OFED_DIR ?= $(firstword $(wildcard $(addprefix /usr/src/ofa_kernel/, \
	$(shell uname -m)/$(KERNELRELEASE) $(KERNELRELEASE))))
ifneq ($(OFED_DIR),)
$(foreach file, Module.symvers include/rdma/ib_verbs.h, $(if $(wildcard $(OFED_DIR)/$(file)),, \
	$(error OFED_DIR has no $(file): $(OFED_DIR))))
NOSTDINC_FLAGS += -I$(OFED_DIR)/include -I$(OFED_DIR)/include/uapi
ccflags-y += $(addprefix -include ,$(wildcard $(OFED_DIR)/include/linux/compat-2.6.h))
KBUILD_EXTRA_SYMBOLS += $(OFED_DIR)/Module.symvers
endif

# Distributions backport freely, so ask the compiler and not the version number.
probes := $(shell sed -n 's/^.ifdef PROBE_//p' $(src)/src/compat/probe.c)
probe_cc = $(CC) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS) \
	-include $(srctree)/include/linux/compiler_types.h -DMODULE -DKBUILD_MODNAME='"probe"' \
	-Wno-error -fsyntax-only $<

# It must compile without any probe, or a broken build would pass for an old kernel.
quiet_cmd_probe = PROBE   $@
      cmd_probe = $(probe_cc); for probe in $(probes); do \
		if $(probe_cc) -DPROBE_$$probe 2> /dev/null; \
		then echo "\#define SLUICE_HAVE_$$probe"; fi; \
	done > $@

$(obj)/src/compat/probed.h: $(src)/src/compat/probe.c $(objtree)/include/generated/autoconf.h FORCE
	$(call if_changed,probe)

$(addprefix $(obj)/, $(sluice-y)): $(obj)/src/compat/probed.h
targets += src/compat/probed.h
clean-files += src/compat/probed.h
