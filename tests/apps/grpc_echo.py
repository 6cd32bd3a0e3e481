# SPDX-License-Identifier: GPL-2.0-only
"""Usage: grpc_echo.py PORT [SERVER]   A gRPC echo server or, with SERVER, its checking client."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


def serve(port):
    echo = grpc.unary_unary_rpc_method_handler(lambda request, context: request)
    server = grpc.server(ThreadPoolExecutor(2),
                         [grpc.method_handlers_generic_handler("test", {"echo": echo})])
    server.add_insecure_port(f"[::]:{port}")
    server.start()
    server.wait_for_termination()


def call(address):
    with grpc.insecure_channel(address) as channel:
        echo = channel.unary_unary("/test/echo")
        for size in [0, 1, 1000, 100_000, 1_000_000] * 2:
            request = os.urandom(size)
            assert echo(request, timeout=60) == request


if len(sys.argv) == 2:
    serve(sys.argv[1])
else:
    call(f"{sys.argv[2]}:{sys.argv[1]}")
