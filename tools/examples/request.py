#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Usage: request.py HOST PORT TEXT...

Sends each text to reply.py as a request, and prints the reply. With only one peer it
is simplest to connect: then failures are exceptions, and there is no error queue to read.
"""

import os
import socket
import struct
import sys

# From linux/sluice.h.
IPPROTO_SLUICE = SOL_SLUICE = 253
SLUICE_MAX_MESSAGE = 16 << 20
SLUICE_CMSG_TAG = 1


def call(sock: socket.socket, number: int, request: bytes) -> bytes:
    tag = (SOL_SLUICE, SLUICE_CMSG_TAG, struct.pack("=Q", number))
    sock.sendmsg([request], [tag])
    reply, control, flags, _ = sock.recvmsg(SLUICE_MAX_MESSAGE, socket.CMSG_SPACE(8))
    # An empty reply has this flag, and the end of the connection has not.
    if not flags & socket.MSG_EOR:
        raise ConnectionError("the server has gone")
    if tag not in control:
        raise ConnectionError("the reply is to another request")
    return reply


def ask(host: str, port: int, texts: list[str]) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_RDM, IPPROTO_SLUICE) as sock:
        sock.settimeout(30)
        sock.connect((host, port))
        for number, text in enumerate(texts, 1):
            print(os.fsdecode(call(sock, number, os.fsencode(text))))


if __name__ == "__main__":
    if len(sys.argv) < 4 or not sys.argv[2].isdecimal():
        sys.exit(__doc__)
    try:
        ask(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
    except (OSError, OverflowError) as failure:
        sys.exit(f"request.py: {failure}")
