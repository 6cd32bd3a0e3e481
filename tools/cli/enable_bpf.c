// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice enable: its BPF programs. They are short enough to be written as instructions, so building
 * Sluice needs no compiler for BPF.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <netinet/in.h>
#include <unistd.h>

#include "enable.h"

#define COUNT(array)	(sizeof(array) / sizeof((array)[0]))
#define SOCK_TYPE_MASK	0xf
#define MAX_CGROUP_DEPTH 32
/* In struct inet_protosw, after a list head and the type. The verifier checks it against BTF. */
#define PROTOSW_PROTOCOL (2 * sizeof(void *) + sizeof(short))

#define INSN(op, to, from, offset, value) \
	((struct bpf_insn){ .code = (op), .dst_reg = (to), .src_reg = (from), .off = (offset), \
			    .imm = (value) })
#define SET(to, value)		INSN(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value)
#define COPY(to, from)		INSN(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0)
#define ALU(op, to, value)	INSN(BPF_ALU64 | (op) | BPF_K, to, 0, 0, value)
#define LOAD(size, to, from, offset) INSN(BPF_LDX | BPF_MEM | (size), to, from, offset, 0)
#define ARGUMENT(to, index)	LOAD(BPF_DW, to, BPF_REG_1, 8 * (index))
#define MAP(kind, to, fd)	INSN(BPF_LD | BPF_IMM | BPF_DW, to, kind, 0, fd), INSN(0, 0, 0, 0, 0)
#define CALL(helper)		INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)
#define RETURN(value)		SET(BPF_REG_0, value), INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)
/* @skip counts instructions, of which MAP() has two. */
#define IF_INT(reg, op, value, skip)	INSN(BPF_JMP32 | (op) | BPF_K, reg, 0, skip, value)
#define IF_LONG(reg, op, value, skip)	INSN(BPF_JMP | (op) | BPF_K, reg, 0, skip, value)
/* A jump to the RETURN() that ends each program. */
#define TO_END			INT16_MAX

static int attach(const char *name, const char *function, enum bpf_attach_type type,
		  struct bpf_insn *program, size_t count)
{
	/* Static, since libbpf refuses padding that is not zero. */
	static struct bpf_prog_load_opts options = { .sz = sizeof(options) };
	int id, fd, link;

	for (size_t i = 0; i < count; i++) {
		if (program[i].off == TO_END)
			program[i].off = count - 3 - i;
	}
	/* A kernel without the hook is no failure, and the caller says what follows. */
	libbpf_set_print(NULL);
	id = libbpf_find_vmlinux_btf_id(function, type);
	if (id < 0)
		return id;
	options.expected_attach_type = type;
	options.attach_btf_id = id;
	fd = bpf_prog_load(BPF_PROG_TYPE_TRACING, name, "GPL", program, count, &options);
	if (fd < 0)
		return fd;
	link = bpf_raw_tracepoint_open(NULL, fd);
	close(fd);
	return link;
}

/* Gives IPPROTO_SLUICE_TCP to the TCP sockets of the listed cgroups. Zero leaves a socket alone. */
int bpf_attach_chooser(int units, int offered)
{
	struct bpf_insn program[] = {
		ARGUMENT(BPF_REG_2, 0),
		IF_INT(BPF_REG_2, BPF_JEQ, AF_INET, 1),
		IF_INT(BPF_REG_2, BPF_JNE, AF_INET6, TO_END),
		ARGUMENT(BPF_REG_2, 1),
		ALU(BPF_AND, BPF_REG_2, SOCK_TYPE_MASK),
		IF_INT(BPF_REG_2, BPF_JNE, SOCK_STREAM, TO_END),
		/* Go listens with MPTCP. */
		ARGUMENT(BPF_REG_2, 2),
		IF_INT(BPF_REG_2, BPF_JEQ, 0, 2),
		IF_INT(BPF_REG_2, BPF_JEQ, IPPROTO_TCP, 1),
		IF_INT(BPF_REG_2, BPF_JNE, IPPROTO_MPTCP, TO_END),
		MAP(BPF_PSEUDO_MAP_VALUE, BPF_REG_2, offered),
		LOAD(BPF_W, BPF_REG_2, BPF_REG_2, 0),
		IF_INT(BPF_REG_2, BPF_JEQ, 0, TO_END),

		/* A service may have cgroups of its own, so each level is looked up. */
		SET(BPF_REG_6, 0),
		ALU(BPF_ADD, BPF_REG_6, 1),
		IF_LONG(BPF_REG_6, BPF_JGT, MAX_CGROUP_DEPTH, TO_END),
		COPY(BPF_REG_1, BPF_REG_6),
		CALL(get_current_ancestor_cgroup_id),
		IF_LONG(BPF_REG_0, BPF_JEQ, 0, TO_END),
		INSN(BPF_STX | BPF_MEM | BPF_DW, BPF_REG_10, BPF_REG_0, -8, 0),
		MAP(BPF_PSEUDO_MAP_FD, BPF_REG_1, units),
		COPY(BPF_REG_2, BPF_REG_10),
		ALU(BPF_ADD, BPF_REG_2, -8),
		CALL(map_lookup_elem),
		IF_LONG(BPF_REG_0, BPF_JEQ, 0, -12),
		RETURN(IPPROTO_SLUICE_TCP),
		RETURN(0),
	};

	return attach("sluice_choose", "update_socket_protocol", BPF_MODIFY_RETURN, program,
		      COUNT(program));
}

/* Notes when the module's protocol comes or goes, since socket() would fail without it. */
int bpf_attach_follower(int offered, bool registers)
{
	struct bpf_insn program[] = {
		ARGUMENT(BPF_REG_2, 0),
		LOAD(BPF_H, BPF_REG_2, BPF_REG_2, PROTOSW_PROTOCOL),
		IF_INT(BPF_REG_2, BPF_JNE, IPPROTO_SLUICE_TCP, TO_END),
		MAP(BPF_PSEUDO_MAP_VALUE, BPF_REG_2, offered),
		INSN(BPF_ST | BPF_MEM | BPF_W, BPF_REG_2, 0, 0, registers),
		RETURN(0),
	};

	return attach(registers ? "sluice_loaded" : "sluice_unloaded",
		      registers ? "inet_register_protosw" : "inet_unregister_protosw",
		      registers ? BPF_TRACE_FEXIT : BPF_TRACE_FENTRY, program, COUNT(program));
}
