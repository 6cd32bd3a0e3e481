# SPDX-License-Identifier: GPL-2.0-only
"""The passes in guests: what differs between them, and which tests can show that."""

import functools
import os
import re
import subprocess
from pathlib import Path
from typing import Callable, NamedTuple

TOP = Path(__file__).resolve().parents[2]


class Test(NamedTuple):
    name: str  # a system test's ends in its protocol, as in "stream_splice [tcp]"
    flags: frozenset[str] = frozenset()  # from tests/system/harness.h


def on_sluice(test: Test) -> bool:
    return test.name.endswith("[sluice]")


def on_sluice_or_tcp(test: Test) -> bool:
    return not test.name.endswith("[fallback]")


def is_fault(test: Test) -> bool:
    return test.name.startswith("fault_")


def of_queues(test: Test) -> bool:
    return on_sluice(test) and "BOTH_QUEUES" in test.flags


def of_fabrics(test: Test) -> bool:
    return on_sluice(test) and "ANY_FABRIC" not in test.flags


def is_core(test: Test) -> bool:
    return on_sluice(test) and "CORE" in test.flags


def is_core_without_keys(test: Test) -> bool:
    return is_core(test) and "NEEDS_KEYS" not in test.flags


def is_core_data_path(test: Test) -> bool:
    """The arm64 guest lacks the sluice command."""
    return is_core(test) and bool(re.match(r"(stream_(?!cat)|message_|ring_|access_)", test.name))


class Pass(NamedTuple):
    name: str
    kernel: str
    size: str  # for sluice-test, or "kunit"
    takes: Callable[[Test], bool] = lambda test: True
    seconds: float = float("inf")  # the recorded times of its tests may add up to this
    minutes: int = 15  # after which it counts as hung
    per_boot: int = 1000  # in the full run, which resumes at a boot
    cpus: int = 1
    device: str = "rxe"
    module_args: str = ""
    profile: str = "none"  # of the strict device
    numa: bool = False
    cx16: bool = False
    resets: bool = False
    busy_loops: int = 0  # on this machine, beside the guests

    def candidates(self) -> list[Test]:
        if self.size == "kunit":
            return kunit_tests()
        return [test for test in system_tests(self.kernel)
                if self.takes(test) and ("RESETS" in test.flags) == self.resets
                and ("TWO_NODES" in test.flags) == self.numa
                and ("NEEDS_CX16" in test.flags) == self.cx16]


def kunit_tests() -> list[Test]:
    return [Test(name) for source in sorted((TOP / "tests/kunit").glob("*.c"))
            for name in re.findall(r"KUNIT_CASE\w*\((\w+)", source.read_text())]


@functools.cache
def system_tests(kernel: str) -> list[Test]:
    lines = subprocess.run([TOP / "build/bin/sluice-test", "--list"], check=True, text=True,
                           env={**os.environ, "KERNEL": kernel}, stdout=subprocess.PIPE).stdout
    return [Test(name, frozenset(flags.split()))
            for name, flags in (line.split(":") for line in lines.splitlines())]


def check_pass(kernel: str, narrowed: bool) -> Pass:
    """With the builds and the boot, this stays within three minutes, or one if it is narrowed."""
    return Pass("check", kernel, "normal", on_sluice_or_tcp if narrowed else on_sluice,
                seconds=12 if narrowed else 45, minutes=10)


KUNIT = Pass("kunit", "debug", "kunit", minutes=5, cpus=2)
PLAIN = Pass("rxe-plain", "debug", "debug", of_queues, module_args="use_srq=0")
SIW = Pass("siw", "debug", "debug", of_fabrics, minutes=25, device="siw",
           module_args="siw_mended=1")
STRICT = [Pass(profile, "debug", "debug", takes, minutes=10, cpus=2, profile=profile)
          for profile, takes in [("mlx5", is_core), ("irdma", is_core), ("bnxt_re", is_core),
                                 ("bounced", is_core_without_keys)]]
NUMA = Pass("numa", "6.12", "normal", on_sluice, minutes=5, cpus=2, numa=True)

# Neighbours on one kernel share a boot. The pass that resets a guest comes first in it, so
# that the scan for leaks misses nothing else. siw comes last, since its dials outlive a pass.
# The runs on TCP only check the tests' expectations, so one pass has them.
SCALED = [
    Pass("debian-6.12", "6.12", "normal", on_sluice_or_tcp, seconds=170),
    Pass("latest", "latest", "normal", on_sluice, seconds=90),
    NUMA,
    Pass("debian-6.1", "6.1", "normal", on_sluice, seconds=50),
    Pass("reset", "debug", "debug", minutes=5, cpus=2, resets=True),
    KUNIT,
    Pass("rxe", "debug", "debug", on_sluice, seconds=300, minutes=30, cpus=2),
    PLAIN._replace(seconds=35),
    *STRICT,
    SIW._replace(seconds=60),
]
FULL = [
    KUNIT,
    Pass("reset-6.12", "6.12", "full", cpus=2, resets=True),
    Pass("latest", "latest", "normal", on_sluice_or_tcp, minutes=45, per_boot=250, cpus=2),
    Pass("debian-6.1", "6.1", "normal", on_sluice, minutes=30, per_boot=200),
    Pass("reset", "debug", "full", cpus=2, resets=True),
    PLAIN,
    *STRICT,
    NUMA,
    Pass("cx16", "6.12", "full", on_sluice, minutes=5, cx16=True),
    Pass("arm64", "arm64", "normal", is_core_data_path),
    SIW,
    Pass("rxe", "debug", "debug", lambda test: on_sluice(test) and not is_fault(test),
         minutes=30, cpus=2),
    Pass("faults-siw", "debug", "debug", lambda test: is_fault(test) and of_fabrics(test),
         minutes=20, cpus=2, device="siw", module_args=SIW.module_args),
    Pass("full", "6.12", "full", minutes=75, per_boot=100, cpus=2),
    Pass("busy", "6.12", "full", lambda test: test.name.startswith("load_busy_"), busy_loops=2),
    Pass("sweep-siw", "debug", "full", lambda test: "fault_inject_every_call" in test.name,
         minutes=40, cpus=2, device="siw", module_args=SIW.module_args),
    Pass("faults", "debug", "full", is_fault, minutes=70, per_boot=10, cpus=2),
]
