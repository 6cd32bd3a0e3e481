# SPDX-License-Identifier: GPL-2.0-only
"""Usage: messages.py PORT [SERVER]

A slow receiver or, with SERVER, a sender in asyncio, which must sleep while the receiver is full
and after it has closed.
"""

import asyncio
import socket
import sys
import time

IPPROTO_SLUICE = 253
MESSAGES = 40
PAUSE = 2


def message(number):
    return bytes([number]) * 100_000


class CountingSocket(socket.socket):
    """Counts the calls that would have blocked."""
    refused = 0

    def sendto(self, *args):
        return self.counted(super().sendto, *args)

    def recvfrom(self, *args):
        return self.counted(super().recvfrom, *args)

    def counted(self, call, *args):
        try:
            return call(*args)
        except BlockingIOError:
            self.refused += 1
            raise


def receive(sock, port):
    sock.bind(("", port))
    print("bound", flush=True)
    sock.recv(1, socket.MSG_PEEK)
    time.sleep(PAUSE)
    for number in range(MESSAGES):
        assert sock.recv(200_000) == message(number)


async def send(sock, address):
    loop = asyncio.get_running_loop()
    sock.setblocking(False)
    for number in range(MESSAGES):
        await loop.sock_sendto(sock, message(number), address)
    assert 0 < sock.refused < 5 * MESSAGES, sock.refused

    sock.refused = 0
    try:
        await asyncio.wait_for(loop.sock_recvfrom(sock, 100), 2 * PAUSE)
        sys.exit("a message came")
    except asyncio.TimeoutError:
        assert sock.refused < 10, sock.refused
    # The receiver has closed meanwhile, and its notice has been kept.
    sock.recv(1000, socket.MSG_ERRQUEUE)


with CountingSocket(socket.AF_INET, socket.SOCK_RDM, IPPROTO_SLUICE) as own:
    if len(sys.argv) == 2:
        receive(own, int(sys.argv[1]))
    else:
        asyncio.run(send(own, (sys.argv[2], int(sys.argv[1]))))
