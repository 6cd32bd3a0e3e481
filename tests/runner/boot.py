# SPDX-License-Identifier: GPL-2.0-only
"""Runs passes in one boot of the guests, and reads their results.

A test passes only if every guest says so. One that never reports has failed.
"""

import contextlib
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Iterator

from .passes import KUNIT, TOP, Pass
from .plan import Plan
from .progress import Progress

RESULT = re.compile(r"\[(\d+)\] +(ok|not ok) (?:\d+ )?(\w+(?: \[\w+\])?)(?: (\d+) ms)?(.*)")
NEXT_PASS = re.compile(r"\[(\d+)\] pass (\S+)$")
COMPLAINT = re.compile(r"\[\d+\] +# \w+: (?!pass:)")
NOTEWORTHY = re.compile(r"\[\d+\] (?!ok |KTAP|# \w+: pass:|1\.\.)\S|.*(not ok|FAILED)|[^\[]")
FIGURE = re.compile(r"\[\d+\] note ")
# tests/guest starts the second CPU and the KUnit suites for the passes that want them.
# Only the strict device's profile "bounced" uses swiotlb.
DEBUG_BOOT = "maxcpus=1 noreplace-smp kunit.enable=1 kunit.filter_glob=none swiotlb=65536,force"
# tests/guest ends with this if only tests have failed, and the guest is sound.
EXIT_TESTS_FAILED = 3


@contextlib.contextmanager
def busy_loops(count: int, seconds: int) -> Iterator[None]:
    loops = [subprocess.Popen(["timeout", str(seconds), "sh", "-c", "while :; do :; done"])
             for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.terminate()
            loop.wait()


class Boot:
    def __init__(self, plan: Plan, logs: Path, progress: Progress, stop_early: bool):
        self.plan = plan
        self.logs = logs
        self.progress = progress
        self.stop_early = stop_early
        self.kernel = next(iter(plan)).kernel
        self.current: dict[str, Pass] = {}  # the pass that each guest is in
        self.verdicts: dict[tuple[Pass, str], list[bool]] = defaultdict(list)
        self.seconds: dict[tuple[Pass, str], float] = {}
        self.complaints: list[str] = []
        self.stopped_at: tuple[Pass, str] | None = None
        self.sound = False  # no warning, leak, hang or failed unload

    def time_limit(self) -> int:
        return 60 * (2 + sum(one.minutes for one in self.plan))

    def command(self) -> list[str]:
        passes = list(self.plan)
        command = [TOP / "tools/vm/run", "--kernel", self.kernel, "--rdma", passes[0].device,
                   "--guests", 1 if passes == [KUNIT] else 2,
                   "--cpus", max(one.cpus for one in passes),
                   "--append", DEBUG_BOOT if self.kernel == "debug" else "",
                   "--time-limit", self.time_limit(), *(["--numa"] if passes[0].numa else []),
                   *(["--cx16"] if passes[0].cx16 else []),
                   "--logs", self.logs, TOP / "tests/guest", self.logs]
        for one in passes:
            command += [one.name, one.cpus, one.device, one.module_args, one.size, one.profile]
        return [str(part) for part in command]

    def run(self) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        for one, tests in self.plan.items():
            (self.logs / f"{one.name}.plan").write_text("".join(f"{t.name}\n" for t in tests))
        self.progress.announce(f"building for {self.kernel}, and booting it")
        with busy_loops(max(one.busy_loops for one in self.plan), self.time_limit()), \
                subprocess.Popen(self.command(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                 text=True) as guests, \
                (self.logs / "output").open("w", buffering=1) as log:
            try:
                for line in guests.stdout or []:
                    log.write(line)
                    running = not self.stopped_at
                    self.read(line.rstrip())
                    if running and self.stopped_at:
                        guests.terminate()
            except BaseException:
                guests.terminate()
                raise
        self.sound = guests.returncode in (0, EXIT_TESTS_FAILED)

    def read(self, line: str) -> None:
        # After the stop only the kernel's complaints, which have no guest's number, matter.
        if self.stopped_at and line.startswith("["):
            return
        if begun := NEXT_PASS.match(line):
            self.begin(*begun.groups())
            return
        if NOTEWORTHY.match(line) and not (self.stop_early and FIGURE.match(line)):
            self.progress.say(line)
        if COMPLAINT.match(line):
            self.complaints.append(line)
        if (result := RESULT.match(line)) and (one := self.current.get(result[1])):
            self.count(one, result[3], result[2] == "ok" and "# SKIP" not in result[5], result[4])

    def begin(self, guest: str, name: str) -> None:
        one = next((one for one in self.plan if one.name == name), None)
        if one and one not in self.current.values():
            self.progress.announce(f"{name}: {len(self.plan[one])} tests")
        if one:
            self.current[guest] = one

    def count(self, one: Pass, name: str, ok: bool, ms: str | None) -> None:
        if all(test.name != name for test in self.plan[one]):
            return
        verdicts = self.verdicts[one, name]
        verdicts.append(ok)
        # The guest that began later has not waited for the other's last test.
        if ms:
            self.seconds[one, name] = min(int(ms) / 1000, self.seconds.get((one, name), 1e9))
        if len(verdicts) == guests_in(one):
            self.progress.advance(name)
            if self.stop_early and not all(verdicts):
                self.stopped_at = one, name

    def passed(self, one: Pass) -> list[str]:
        return [test.name for test in self.plan[one]
                if self.verdicts[one, test.name] == [True] * guests_in(one)]

    def failures(self) -> list[str]:
        failed = []
        for one, tests in self.plan.items():
            passed = set(self.passed(one))
            failed += [self.explain(one, test.name) for test in tests if test.name not in passed]
        if self.stop_early:
            failed = failed[:1]
        if not self.sound and not failed:
            failed.append(f"{self.kernel}: the state of the guests (see {self.logs})")
        return failed

    def explain(self, one: Pass, name: str) -> str:
        """What a failed test said, for those who see only the end of the output."""
        lines = [line for line in self.complaints if f"# {name.split()[0]}: " in line][:4]
        if not self.verdicts[one, name]:
            name += ", which never reported"
        return "\n    ".join([f"{one.name}: {name}", *lines])


def guests_in(one: Pass) -> int:
    return 1 if one == KUNIT else 2
