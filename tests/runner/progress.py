# SPDX-License-Identifier: GPL-2.0-only
"""Shows how far a run has come: in place on a terminal, and now and then in a log."""

import sys
import time

LOG_INTERVAL = 20
ERASE_LINE = "\r\033[K"


class Progress:
    def __init__(self, total: int):
        self.total = total
        self.done = 0
        self.start = self.shown = time.monotonic()
        self.erase = ERASE_LINE if sys.stdout.isatty() else ""

    def clock(self) -> str:
        return "%d:%02d" % divmod(time.monotonic() - self.start, 60)

    def say(self, text: str) -> None:
        print(self.erase + text, flush=True)

    def announce(self, text: str) -> None:
        self.say(f"== {self.clock()} {text}")

    def advance(self, name: str) -> None:
        self.done += 1
        line = f"   {self.clock()} {self.done} of {self.total}: {name}"
        if self.erase:
            print(self.erase + line[:79], end="", flush=True)
        elif time.monotonic() - self.shown >= LOG_INTERVAL:
            self.shown = time.monotonic()
            self.say(line)
