"""Runs failed tests again, to tell those that fail alone, are flaky, or are upset by another."""

from __future__ import annotations

import itertools
import re
from typing import Callable, Iterable, List, Optional

from pytest_launch import TestEnd

# Runs the tests in order in a new process, with every file collected or only theirs. Says whether the
# last one passed, or null if it did neither or no time is left.
Passes = Callable[[List[str], bool], Optional[bool]]
# How often a pair must fail, and the test alone pass, before the other test is named.
CONFIRMATIONS = 4


class Undecided(Exception):
    pass


def in_turn(failures: Iterable[TestEnd]) -> list[str]:
    """One test of each error first, since there may be time for few. Hangs are the dearest."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for end in failures:
        error = re.sub(r"0x\w+|\d+", "", f"{end['exception']} {end['message'][:100]}")
        groups.setdefault((end["outcome"] == "timeout", error), []).append(end["id"])
    rounds = itertools.zip_longest(*(groups[key] for key in sorted(groups)))
    return [test for tests in rounds for test in tests if test is not None]


def recheck(test: str, before: list[str], suspects: list[str], run: Passes) -> tuple[str, str | None] | None:
    """An `outcome::Alone`, and the test after which this one fails. `suspects` have upset others."""

    def fails_after(tests: list[str]) -> bool:
        passed = run([*tests, test], True)
        if passed is None:
            raise Undecided
        return not passed

    passed = run([test], False)
    if not passed:
        return None if passed is None else ("fails", None)
    try:
        known = [suspect for suspect in suspects if suspect in before]
        candidates = known if known and fails_after(known) else before
        if candidates is before and not fails_after(before):
            return "flaky", None
        upsetting = candidates
        while len(candidates) > 1:
            later = candidates[len(candidates) // 2 :]
            candidates = later if fails_after(later) else candidates[: len(candidates) // 2]
        if all(fails_after(candidates) and not fails_after([]) for _ in range(CONFIRMATIONS)):
            return "passes", candidates[0]
        # It takes several tests, or another file's import, unless the failure comes and goes.
        is_steady = all(fails_after(upsetting) and run([test], False) for _ in range(CONFIRMATIONS))
        return ("passes" if is_steady else "flaky"), None
    except Undecided:
        return "passes", None
