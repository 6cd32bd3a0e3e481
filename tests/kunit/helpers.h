/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_KUNIT_HELPERS_H
#define SLUICE_KUNIT_HELPERS_H

#include <kunit/test.h>
#include <linux/net.h>

#include "compat/compat.h"

/* Sockets are closed, and memory freed, when the test ends. */
u8 *sluice_test_bytes(struct kunit *test, size_t len);
struct socket *sluice_test_socket(struct kunit *test);
struct socket *sluice_test_bind_as(struct kunit *test, int type, u16 port);
struct socket *sluice_test_listen_as(struct kunit *test, int type, u16 port);
struct socket *sluice_test_listen(struct kunit *test, u16 port);
struct socket *sluice_test_accept(struct kunit *test, struct socket *listener);
void sluice_test_close(struct kunit *test, struct socket *sock);
int sluice_test_send(struct socket *sock, const void *data, size_t len, int flags);
int sluice_test_recv(struct socket *sock, void *data, size_t len, int flags);

#endif /* SLUICE_KUNIT_HELPERS_H */
