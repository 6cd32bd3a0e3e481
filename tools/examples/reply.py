#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Usage: reply.py PORT

Answers each request (see request.py) with its text in upper case. One connectionless
socket serves all clients, and none of them can hold up another.
"""

import fcntl
import os
import select
import socket
import struct
import sys

# From linux/sluice.h.
IPPROTO_SLUICE = SOL_SLUICE = 253
SLUICE_MAX_MESSAGE = 16 << 20
SLUICE_IOC_REMOVE_PEER = 0xC0C0B951
SLUICE_CMSG_PEER = 2
SLUICE_SO_RECV_PEER = 4
PEER_REQUEST = struct.Struct("=128x8s56x")  # struct sluice_peer: id
NOTICE = struct.Struct("=4xI152xQ8xQ24x")  # struct sluice_event: error, sent, read


def log(client: tuple[str, int], text: str) -> None:
    print(f"{client[0]} port {client[1]}: {text}", file=sys.stderr)


def read_notices(sock: socket.socket) -> None:
    """Until its notice is read, poll() reports POLLERR, and sends to that client may fail."""
    while True:
        try:
            notice, client = sock.recvfrom(NOTICE.size, socket.MSG_ERRQUEUE)
        except BlockingIOError:
            return
        error, sent, read = NOTICE.unpack(notice)
        if read < sent:
            log(client, f"{sent - read} of {sent} replies may be unread: {os.strerror(error)}")


def answer(sock: socket.socket) -> None:
    try:
        request, control, _, client = sock.recvmsg(SLUICE_MAX_MESSAGE, 2 * socket.CMSG_SPACE(8))
    except BlockingIOError:
        return
    try:
        # The request's control messages give the reply its tag and its destination.
        sock.sendmsg([request.upper()], control)
    except BlockingIOError:
        # It does not read its replies. Removing it tells it so; dropping one would not.
        peer = next(data for _, kind, data in control if kind == SLUICE_CMSG_PEER)
        fcntl.ioctl(sock, SLUICE_IOC_REMOVE_PEER, PEER_REQUEST.pack(peer))
    except OSError as error:
        log(client, f"cannot reply: {error.strerror}")


def serve(port: int) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_RDM, IPPROTO_SLUICE) as sock:
        sock.setblocking(False)
        sock.setsockopt(SOL_SLUICE, SLUICE_SO_RECV_PEER, 1)
        sock.bind(("", port))
        poller = select.poll()
        poller.register(sock, select.POLLIN)
        while True:
            for _, events in poller.poll():
                if events & select.POLLERR:
                    read_notices(sock)
                if events & select.POLLIN:
                    answer(sock)


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdecimal():
        sys.exit(__doc__)
    try:
        serve(int(sys.argv[1]))
    except (OSError, OverflowError) as failure:
        sys.exit(f"reply.py: {failure}")
    except KeyboardInterrupt:
        pass
