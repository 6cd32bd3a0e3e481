# SPDX-License-Identifier: GPL-2.0-only
"""The recorded times of the system tests, in tests/times."""

from .passes import TOP, Pass, Test, system_tests

FILE = TOP / "tests/times"
HEADING = "# Seconds in scaled-down passes, on two cores without KVM: see tests/run --record.\n"
# What a test counts for until it has been recorded.
GUESS = {"stock": 2.0, "debug": 5.0, "siw": 5.0}


def column(one: Pass) -> str:
    return "stock" if one.kernel != "debug" else "siw" if one.device == "siw" else "debug"


class Times:
    def __init__(self) -> None:
        self.seconds: dict[tuple[str, str], float] = {}
        for line in FILE.read_text().splitlines():
            if not line.startswith("#"):
                *figures, name = line.split(maxsplit=len(GUESS))
                self.seconds |= {(name, kind): float(figure)
                                 for kind, figure in zip(GUESS, figures) if figure != "-"}

    def knows(self, one: Pass, test: Test) -> bool:
        return (test.name, column(one)) in self.seconds

    def of(self, one: Pass, test: Test) -> float:
        return self.seconds.get((test.name, column(one)), GUESS[column(one)])

    def record(self, measured: dict[tuple[Pass, str], float]) -> None:
        """Rewrites the file. Of several passes in one column, the slowest counts."""
        self.seconds |= {(name, column(one)): max(seconds, 0.05) for (one, name), seconds
                         in sorted(measured.items(), key=lambda item: item[1])}
        existing = {test.name for kernel in ("debug", "6.12", "latest", "6.1")
                    for test in system_tests(kernel)}
        lines = [HEADING, "#" + "".join(f"{kind:>7}" for kind in GUESS)[1:] + "\n"]
        for name in sorted(existing & {name for name, _ in self.seconds}):
            figures = [self.seconds.get((name, kind)) for kind in GUESS]
            lines.append("".join(f"{figure:7.2f}" if figure else f"{'-':>7}"
                                 for figure in figures) + f"  {name}\n")
        FILE.write_text("".join(lines))
