/* SPDX-License-Identifier: GPL-2.0-only */
/* For the tests of sockets that use both Sluice and TCP. */
#ifndef SLUICE_TEST_FALLBACK_H
#define SLUICE_TEST_FALLBACK_H

#include "harness.h"

/* The server's address on the network that has no RDMA. */
#define PLAIN_IP	"10.0.0.1"

int fallback_socket(const char *ip, int type_flags);
/* A TCP socket that is converted in place, as `sluice run` does it. */
int converted_socket(const char *ip, bool keeps_tcp);
/* @bits counts in the address's own family. */
int set_destination(int fd, const char *ip, int bits);
/* As serve() and dial(), on plain TCP or Sluice. */
int serve_by(int wanted, const char *ip, int *port);
int dial_by(int wanted, const char *ip, int port);
/* Both ends call it. Data must go both ways, and by that protocol. */
void talk_by(int wanted, int fd);

#endif /* SLUICE_TEST_FALLBACK_H */
