"""Checks random cases until one fails, and then shrinks that one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis.errors import Flaky
from hypothesis.strategies import SearchStrategy

from tkc.fuzz.case import Case
from tkc.fuzz.properties import Failure, Launch, Passed, check

_BATCH = 200
"""Cases from one seed. Hypothesis remembers every choice that it has tried, which would grow without end."""


@dataclass
class Findings:
    passed: list[Passed] = field(default_factory=list[Passed])
    after_every_pass: int = 0
    """How many of them were also checked after each pass."""
    failures: list[tuple[Case, Failure]] = field(default_factory=list[tuple[Case, Failure]])


class _Enough(BaseException):
    """Ends a run of Hypothesis, which would take an Exception for a failure."""


@dataclass
class Campaign:
    examples: int
    seconds: float = math.inf
    deep_every: int = 1
    """One case in this many is checked after each pass."""
    shrink_seconds: float = 120
    keep_going: bool = False
    """Collect every failure as it is, instead of shrinking the first."""
    launch: Launch | None = None
    on_case: Callable[[Findings], None] = lambda _: None

    def run(self, cases: SearchStrategy[Case], seed: int) -> Findings:
        """Cases that Hypothesis repeats are not counted."""
        self._findings, self._seen = Findings(), set[int]()
        self._deadline, self._is_deep = time.monotonic() + self.seconds, True
        settings = hypothesis.settings(
            max_examples=_BATCH,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate, Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )

        def holds(case: Case) -> None:
            if time.monotonic() > self._deadline:
                raise _Enough
            if self._findings.failures and not self.keep_going:
                self._shrink(case)
            elif hash(case) not in self._seen:
                self._explore(case)

        with suppress(_Enough, Failure, Flaky):
            for batch in range(self.examples):
                hypothesis.seed(f"{seed}.{batch}")(settings(hypothesis.given(cases)(holds)))()
        return self._findings

    def _explore(self, case: Case) -> None:
        findings = self._findings
        self._is_deep = len(self._seen) % self.deep_every == 0
        self._seen.add(hash(case))
        try:
            findings.passed.append(check(case, self._is_deep, self.launch))
            findings.after_every_pass += self._is_deep
        except Failure as failure:
            findings.failures.append((case, failure))
            if not self.keep_going:
                self._deadline = time.monotonic() + self.shrink_seconds
                raise
        finally:
            self.on_case(findings)
        if len(self._seen) >= self.examples:
            raise _Enough

    def _shrink(self, case: Case) -> None:
        smallest, first = self._findings.failures[0]
        try:
            check(case, self._is_deep, self.launch if first.step == "ttnn" else None)
        except Failure as failure:
            if len(case.text) <= len(smallest.text):
                self._findings.failures[0] = case, failure
            raise
