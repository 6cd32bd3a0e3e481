// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice run: the seccomp filter that stops a program at the first use of each socket. The program
 * makes its sockets itself, so they have its user, cgroup and namespace.
 */
#include <endian.h>
#include <errno.h>
#include <link.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "run.h"

#define IS_LITTLE	(__BYTE_ORDER == __LITTLE_ENDIAN)
#define LOAD(field)	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define LOAD_INT(arg)	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, \
				 offsetof(struct seccomp_data, args[arg]) + (IS_LITTLE ? 0 : 4))
#define RETURN(action)	BPF_STMT(BPF_RET | BPF_K, action)
/* Skips @count instructions unless the loaded value passes the test. */
#define ONLY_IF(test, value, count)	BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)

#define ON_CALL(call, action)	ONLY_IF(BPF_JEQ, call, 1), RETURN(action)
#define ON_ARGUMENT(call, arg, test, value, action)				\
	ONLY_IF(BPF_JEQ, call, 4), LOAD_INT(arg), ONLY_IF(test, value, 1),	\
	RETURN(action), RETURN(SECCOMP_RET_ALLOW)

static unsigned int own_architecture(void)
{
	extern const ElfW(Ehdr) __ehdr_start;

	return __ehdr_start.e_machine | (sizeof(long) == 8 ? __AUDIT_ARCH_64BIT : 0) |
	       (IS_LITTLE ? __AUDIT_ARCH_LE : 0);
}

static int load_filter(const struct sock_fprog *program)
{
	/* The filter is no sandbox, so the program is not to pay for defences against speculation. */
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
		       SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW |
		       SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, program);
}

int filter_install(bool strict)
{
	struct sock_filter filter[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, own_architecture(), 1, 0),
		RETURN(SECCOMP_RET_ALLOW),
		LOAD(nr),
		ON_CALL(SYS_bind, SECCOMP_RET_USER_NOTIF),
		ON_CALL(SYS_connect, SECCOMP_RET_USER_NOTIF),
		ON_CALL(SYS_listen, SECCOMP_RET_USER_NOTIF),
		/* Go listens with MPTCP, which cannot be converted, unless the kernel lacks it. */
		ON_ARGUMENT(SYS_socket, 2, BPF_JEQ, IPPROTO_MPTCP,
			    SECCOMP_RET_ERRNO | EPROTONOSUPPORT),
		/* A send with MSG_FASTOPEN is a connect by TCP, which only --strict has to stop. */
		BPF_JUMP(BPF_JMP | BPF_JA, strict, 0, 0),
		RETURN(SECCOMP_RET_ALLOW),
		ON_ARGUMENT(SYS_sendto, 3, BPF_JSET, MSG_FASTOPEN, SECCOMP_RET_USER_NOTIF),
		ON_ARGUMENT(SYS_sendmsg, 2, BPF_JSET, MSG_FASTOPEN, SECCOMP_RET_USER_NOTIF),
		ON_ARGUMENT(SYS_sendmmsg, 3, BPF_JSET, MSG_FASTOPEN, SECCOMP_RET_USER_NOTIF),
		RETURN(SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };
	int listener = load_filter(&program);

	/* Only a caller without CAP_SYS_ADMIN needs no_new_privs. */
	if (listener < 0 && errno == EACCES && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		listener = load_filter(&program);
	return listener;
}
