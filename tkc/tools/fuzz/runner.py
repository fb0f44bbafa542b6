"""Checks random cases until one fails, and then shrinks that one."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import Flaky
from hypothesis.strategies import SearchStrategy

from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.properties import Failure, Launch, Passed, check

_ENTROPY = 8192
"""Random bytes for one case, which is far more than any needs."""

_MOST_PROGRAMS = 2
"""In a kernel that goes to the device. Each takes seconds to build, and two show how they hand over."""


@dataclass
class Findings:
    passed: list[Passed] = field(default_factory=list[Passed])
    after_every_pass: int = 0
    """How many of them were also checked after each pass."""
    failures: list[tuple[Case, Failure]] = field(default_factory=list[tuple[Case, Failure]])

    @property
    def on_device(self) -> int:
        return sum(each.ran_on_device for each in self.passed)


class _OutOfTime(BaseException):
    """Ends a run of Hypothesis, which would take an Exception for a failure."""


@dataclass
class Campaign:
    examples: int
    """With `launch`, only those that reach the device count."""
    seconds: float = math.inf
    deep_every: int = 1
    """One case in this many is checked after each pass."""
    shrink_seconds: float = 120
    keep_going: bool = False
    """Collect every failure as it is, instead of shrinking the first."""
    launch: Launch | None = None
    on_case: Callable[[Findings], None] = lambda _: None

    def run(self, cases: SearchStrategy[Case], seed: int) -> Findings:
        """Each case is drawn from fresh random bytes. Left to itself, Hypothesis would spend most of the run
        on tiny kernels and on near copies of the last one."""
        findings = self._findings = Findings()
        step, deadline = self._explore, time.monotonic() + self.seconds

        @hypothesis.settings(
            database=InMemoryExampleDatabase(),
            deadline=None,
            derandomize=False,
            phases=[Phase.reuse, Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(cases)
        def holds(case: Case) -> None:
            if time.monotonic() > deadline:
                raise _OutOfTime
            step(case)

        with suppress(_OutOfTime, Failure, Flaky):
            try:
                for number in count():
                    passed = findings.on_device if self.launch else len(findings.passed)
                    if passed + len(findings.failures) >= self.examples:
                        break
                    self._is_deep = number % self.deep_every == 0
                    entropy = random.Random(f"{seed}.{number}").randbytes(_ENTROPY)
                    holds.hypothesis.fuzz_one_input(entropy)  # pyright: ignore
            except Failure:
                step, deadline = self._shrink, time.monotonic() + self.shrink_seconds
                holds()  # It finds the failure in its database.
        return findings

    def _explore(self, case: Case) -> None:
        findings = self._findings
        try:
            findings.passed.append(check(case, self._is_deep, self.launch, _MOST_PROGRAMS))
            findings.after_every_pass += self._is_deep
        except Failure as failure:
            findings.failures.append((case, failure))
            if not self.keep_going:
                raise
        finally:
            self.on_case(findings)

    def _shrink(self, case: Case) -> None:
        smallest, first = self._findings.failures[0]
        try:
            check(case, self._is_deep, self.launch if first.step == "ttnn" else None)
        except Failure as failure:
            if len(case.text) <= len(smallest.text):
                self._findings.failures[0] = case, failure
            raise
