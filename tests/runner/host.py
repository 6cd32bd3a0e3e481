# SPDX-License-Identifier: GPL-2.0-only
"""The tests that are programs of their own, and run on this machine."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .passes import TOP

SCALED = ["unit", "host", "fuzz"]
FULL = SCALED + ["install", "hardware"]
# They need no compiler but the tools' own, and no kernel.
FOR_CHECK = ["host_abi", "host_command", "host_docs"]


def names(kind: str) -> list[str]:
    return [test.stem for test in sorted((TOP / "tests" / kind).glob(f"{kind}_*"))]


def command(kind: str, name: str, full: bool) -> list[str | Path]:
    if kind == "fuzz":
        return [TOP / "tests/fuzz/run", name, *(["--full"] if full else [])]
    return [TOP / ("build" if kind == "unit" else "tests") / kind / name]


def passed(kind: str, chosen: list[str], full: bool) -> list[str]:
    # Only fuzzers run side by side: other tests build in the checkout, or boot guests.
    with ThreadPoolExecutor(len(chosen) if kind == "fuzz" else 1) as pool:
        statuses = pool.map(subprocess.call, [command(kind, name, full) for name in chosen])
    return [name for name, status in zip(chosen, statuses) if not status]
