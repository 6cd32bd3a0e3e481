# SPDX-License-Identifier: GPL-2.0-only
"""Chooses the tests for which each pass has time."""

from .passes import Pass, Test, is_fault
from .times import Times

Plan = dict[Pass, list[Test]]


def fit(candidates: Plan, times: Times) -> Plan:
    """Fills each pass up to its seconds, in three rounds that take the quickest tests first.

    1. CORE tests go into every pass that can run them, even one that is full.
    2. Each other test gets one pass: a fault test on the debug kernel if it can, and the rest
       on Debian's, which are quicker. The quickest test of each area comes first, and then
       new tests, since they are the least tried.
    3. Passes use what time is left for tests that run elsewhere too.
    """
    chosen: dict[Pass, set[Test]] = {one: set() for one in candidates}
    left = {one: one.seconds for one in candidates}

    def take(one: Pass, test: Test, regardless: bool = False) -> bool:
        if test not in chosen[one] and (regardless or times.of(one, test) <= left[one]):
            chosen[one].add(test)
            left[one] -= times.of(one, test)
        return test in chosen[one]

    places: dict[Test, list[Pass]] = {}
    for one, tests in candidates.items():
        for test in tests:
            places.setdefault(test, []).append(one)
            if "CORE" in test.flags:
                take(one, test, regardless=True)
    for test, passes in places.items():
        passes.sort(key=lambda one: (one.kernel == "debug") != is_fault(test))

    quickest: dict[str, Test] = {}
    for test in sorted(places, key=lambda test: times.of(places[test][0], test)):
        quickest.setdefault(test.name.split("_")[0], test)

    def urgency(test: Test) -> tuple[bool, bool, bool, float]:
        first = places[test][0]
        tied = len({one.kernel for one in places[test]}) == 1
        return (test not in quickest.values(), times.knows(first, test), not tied,
                times.of(first, test))

    for test in sorted(places, key=urgency):
        any(take(one, test) for one in places[test])
    for one, tests in candidates.items():
        for test in sorted(tests, key=lambda test: times.of(one, test)):
            take(one, test)
    return {one: [test for test in tests if test in chosen[one]]
            for one, tests in candidates.items()}
