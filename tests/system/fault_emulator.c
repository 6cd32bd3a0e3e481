// SPDX-License-Identifier: GPL-2.0-only
/* Faults of the guests' processor, which would look like the module's. */
#include <cpuid.h>
#include <sys/sysinfo.h>

#include "harness.h"

static unsigned long flags_after_cmpxchg16b(unsigned long addend)
{
	static unsigned __int128 word;
	unsigned long flags, low = 0, high = 0;

	asm volatile("lea -128(%%rsp), %%rsp; pushf; popf;"
		     "add %[addend], %[addend]; cmpxchg16b %[word];"
		     "pushf; pop %[flags]; lea 128(%%rsp), %%rsp"
		     : [flags] "=r"(flags), [word] "+m"(word), [addend] "+r"(addend),
		       "+a"(low), "+d"(high)
		     : "b"(0UL), "c"(0UL) : "cc");
	return flags;
}

/* QEMU 7.2 can leave an earlier operand in the flags, so tools/vm/run hides the instruction. */
TEST(fault_emulator_keeps_the_flags, ANY_FABRIC | LOCALHOST)
{
	const unsigned long impossible = 0x12000000;
	unsigned int eax, ebx, ecx, edx;

	CHECK(__get_cpuid(1, &eax, &ebx, &ecx, &edx));
	CHECK(!(ecx & bit_CMPXCHG16B) || !(flags_after_cmpxchg16b(impossible) & impossible));
}

/* QEMU emulates memory barriers only then, and virtio stalls without them. */
TEST(guest_has_room_for_two_cpus, ANY_FABRIC | LOCALHOST | DEBIAN_KERNEL)
{
	unsigned int eax, ebx, ecx, edx, slots;

	CHECK(__get_cpuid(1, &eax, &ebx, &ecx, &edx));
	slots = ebx >> 16 & 0xff;
	CHECK(slots > 1 || get_nprocs() > 1);
}
