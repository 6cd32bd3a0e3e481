#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0-only
"""Usage: echo.py PORT [HOST]. An asyncio echo server, or twenty clients that check it."""

import asyncio
import os
import sys


async def echo(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    writer.close()


async def serve(port):
    await (await asyncio.start_server(echo, port=port)).serve_forever()


async def call(host, port):
    reader, writer = await asyncio.open_connection(host, port)
    data = os.urandom(256 << 10)
    writer.write(data)
    writer.write_eof()
    assert await reader.read() == data
    writer.close()
    await writer.wait_closed()


async def call_all(host, port):
    await asyncio.gather(*(call(host, port) for _ in range(20)))


asyncio.run(call_all(sys.argv[2], int(sys.argv[1])) if sys.argv[2:] else serve(int(sys.argv[1])))
