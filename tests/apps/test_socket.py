#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0-only
"""Usage: test_socket.py FILE. Runs CPython's test_socket, and writes the names that pass."""

import re
import sys
import unittest
from pathlib import Path

from test import support, test_socket

# The classes for other families and types.
NOT_TCP = re.compile("UDP|SCTP|CAN|ISOTP|J1939|RDS|QIPCRTR|VSOCK|Bluetooth|TIPC|Unix|SocketPair|"
                     "AbstractNamespace|KernelCrypto|Cmsg|SCMRights|MSWindows|Fds")
passed = []


class Result(unittest.TextTestResult):
    def addSuccess(self, test):
        passed.append(test.id().split(".", 2)[2] + "\n")


support.use_resources = []
support.verbose = False
cases = [case for group in unittest.defaultTestLoader.loadTestsFromModule(test_socket)
         for case in group if not NOT_TCP.search(type(case).__name__)]
unittest.TextTestRunner(resultclass=Result).run(unittest.TestSuite(cases))
Path(sys.argv[1]).write_text("".join(passed))
