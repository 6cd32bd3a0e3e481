// SPDX-License-Identifier: GPL-2.0-only
/* Kernel sockets for the suites. */
#include <linux/in.h>
#include <linux/random.h>
#include <linux/sluice.h>
#include <net/sock.h>

#include "helpers.h"

#define DOUBT_TIME	(20 * HZ)

KUNIT_DEFINE_ACTION_WRAPPER(release_action, sock_release, struct socket *);

u8 *sluice_test_bytes(struct kunit *test, size_t len)
{
	u8 *bytes = kunit_kmalloc(test, len, GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, bytes);
	get_random_bytes(bytes, len);
	return bytes;
}

static struct socket *sluice_test_own(struct kunit *test, struct socket *sock)
{
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, release_action, sock), 0);
	sock->sk->sk_rcvtimeo = DOUBT_TIME;
	sock->sk->sk_sndtimeo = DOUBT_TIME;
	return sock;
}

static struct socket *sluice_test_socket_as(struct kunit *test, int type)
{
	struct socket *sock;

	KUNIT_ASSERT_EQ(test, sock_create_kern(&init_net, AF_INET, type, IPPROTO_SLUICE, &sock), 0);
	return sluice_test_own(test, sock);
}

struct socket *sluice_test_socket(struct kunit *test)
{
	return sluice_test_socket_as(test, SOCK_STREAM);
}

struct socket *sluice_test_bind_as(struct kunit *test, int type, u16 port)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct socket *sock = sluice_test_socket_as(test, type);

	KUNIT_ASSERT_EQ(test, kernel_bind(sock, (struct sockaddr_unsized *)&addr, sizeof(addr)), 0);
	return sock;
}

struct socket *sluice_test_listen_as(struct kunit *test, int type, u16 port)
{
	struct socket *sock = sluice_test_bind_as(test, type, port);

	KUNIT_ASSERT_EQ(test, kernel_listen(sock, 16), 0);
	return sock;
}

struct socket *sluice_test_listen(struct kunit *test, u16 port)
{
	return sluice_test_listen_as(test, SOCK_STREAM, port);
}

struct socket *sluice_test_accept(struct kunit *test, struct socket *listener)
{
	struct socket *sock;

	KUNIT_ASSERT_EQ(test, kernel_accept(listener, &sock, 0), 0);
	return sluice_test_own(test, sock);
}

void sluice_test_close(struct kunit *test, struct socket *sock)
{
	kunit_release_action(test, release_action, sock);
}

int sluice_test_send(struct socket *sock, const void *data, size_t len, int flags)
{
	struct msghdr msg = { .msg_flags = flags | MSG_NOSIGNAL };
	struct kvec vec = { (void *)data, len };

	return kernel_sendmsg(sock, &msg, &vec, 1, len);
}

int sluice_test_recv(struct socket *sock, void *data, size_t len, int flags)
{
	struct kvec vec = { data, len };
	struct msghdr msg = {};

	return kernel_recvmsg(sock, &msg, &vec, 1, len, flags);
}
