# SPDX-License-Identifier: GPL-2.0-only

obj-m := sluice.o

sluice-y := $(addprefix src/, main.o counters.o settings.o \
	$(addprefix dev/, device.o) \
	$(addprefix socket/, address.o buffers.o connect.o listen.o options.o \
		port.o proto.o sock.o stream.o) \
	$(addprefix channel/, channel.o data.o input.o output.o payer.o queue.o) \
	$(addprefix link/, accept.o dial.o flow.o host.o link.o receive.o send.o \
		service.o wire.o) \
	$(addprefix fabric/, cm.o conn.o device.o listener.o loop.o pool.o qp.o))

# SLUICE_KUNIT=y links the KUnit suites in. They run when the module loads.
sluice-$(SLUICE_KUNIT) += $(patsubst $(src)/%.c,%.o,$(wildcard $(src)/tests/kunit/*.c))

ccflags-y := -I$(src)/src -I$(src)/include/uapi -I$(obj)/src/compat \
	'-Dpr_fmt(fmt)=KBUILD_MODNAME ": " fmt'

# Distributions backport freely, so ask the compiler and not the version number.
probes := ACCEPT_ARG IPV6_PINFO_OFFSET SPLICE_EOF SYSCTL_SIZE

quiet_cmd_probe = PROBE   $@
      cmd_probe = for probe in $(probes); do \
		if $(CC) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS) \
			-include $(srctree)/include/linux/compiler_types.h \
			-DMODULE -DKBUILD_MODNAME='"probe"' -DPROBE_$$probe \
			-Wno-error -fsyntax-only $< 2> /dev/null; \
		then echo "\#define SLUICE_HAVE_$$probe"; fi; \
	done > $@

$(obj)/src/compat/probed.h: $(src)/src/compat/probe.c $(objtree)/include/generated/autoconf.h FORCE
	$(call if_changed,probe)

$(addprefix $(obj)/, $(sluice-y)): $(obj)/src/compat/probed.h
targets += src/compat/probed.h
clean-files += src/compat/probed.h
