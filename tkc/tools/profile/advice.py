"""Tries a piece of advice: lowers the kernel with it and the rest of the plan, and times the result.

Advice is given if it fits L1 and saves 3% of the kernel's time, or 10% for `--precision fast`. Each costs a
lowering and a timing, so a kernel of many programs has as few as two tried, for its slowest programs first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

from tkc.backends.machine.engine.limits import check_limits, l1_bytes
from tkc.backends.machine.timing.run import ProgramTiming
from tkc.base.diagnostics import KernelError, Span
from tkc.base.formats import Precision
from tkc.base.schedule import Kind, Schedule, read_schedules
from tkc.dialects import tile
from tkc.dialects.attributes import PrecisionAttr, ScheduleAttr
from tkc.passes.base import schedule_of
from tkc.passes.device.check import Check
from tkc.passes.pipeline import Plan
from tkc.runtime.driver import Compiled, Job, run_passes

FAST = "`--precision fast`"

_LEAST_SAVING = 0.03
_LEAST_FOR_FAST = 0.1
"""It costs accuracy, and every stage is planned anew, which alone can move the time by some percent."""
_MOST_LOWERED, _FEWEST_TRIED = 20, 2
"""Each piece of advice lowers every program again. So many are lowered in all, or so many pieces tried."""


@dataclass(frozen=True)
class Advice:
    change: str
    """Schedule statements or an option, in backticks."""
    effect: str
    saving: float = 0.0
    """Of the kernel's time, once it has been tried."""

    def __str__(self) -> str:
        return f"{self.change} {self.effect} About {self.saving:.0%} less time."


class Adviser:
    def __init__(self, compiled: Compiled, time: Callable[[tile.ProgramOp], float], whole_us: float) -> None:
        self._compiled, self._time, self._whole_us = compiled, cache(time), whole_us
        self._saved_us: dict[tuple[str, str], float] = {}
        self._most = max(
            _FEWEST_TRIED, _MOST_LOWERED // max(1, len(tile.kernel_of(compiled.module).programs))
        )

    def saving(self, timing: ProgramTiming, change: str) -> float:
        """0 if it does not compile, gains too little to be worth saying, or comes too late to be tried."""
        if timing.modelled_us * timing.program.times < _LEAST_SAVING * self._whole_us:
            return 0.0
        is_for_stage = not change.startswith(("`place ", "`stage ", FAST))
        key = change, timing.program.symbol.data if is_for_stage else ""
        if key not in self._saved_us and len(self._saved_us) < self._most:
            self._saved_us[key] = self._try(*key)
        share = self._saved_us.get(key, 0.0) / self._whole_us
        return share if share >= (_LEAST_FOR_FAST if change == FAST else _LEAST_SAVING) else 0.0

    def _try(self, change: str, stage: str) -> float:
        job, answers = self._compiled.job, self._compiled.schedule.answers
        kernel = tile.kernel_of(module := job.module.clone())
        if change != FAST:
            text = f"stage {stage} {{ {change.strip('`')} }}" if stage else change.strip("`")
            (block,) = read_schedules(f"schedule _ {{ {text} }}", Span("<advice>", 1, 1))
            schedule = Schedule(answers | block.schedule.answers)
        elif isinstance(job, Job):
            kernel.precision, follows = (
                PrecisionAttr(Precision.FAST),
                (Kind.FIDELITY, Kind.DST, Kind.SUBBLOCK),
            )
            schedule = schedule_of(kernel).over({k: v for k, v in answers.items() if k.kind not in follows})
        else:
            return 0.0
        kernel.schedule = ScheduleAttr(schedule)
        try:
            run_passes(module, [each for each in job.passes if not isinstance(each, Plan | Check)])
            check_limits(kernel)
        except KernelError:
            return 0.0
        if max(map(l1_bytes, kernel.programs)) > (job.options.l1_budget or kernel.target.l1_bytes):
            return 0.0
        before, after = map(_launch_counts, (tile.kernel_of(self._compiled.module), kernel))
        # A tensor's place shows in no program's own ops.
        if not change.startswith("`place "):
            for a, b in product(list(before), list(after)):
                if a.symbol == b.symbol and before[a] == after[b] and a.is_structurally_equivalent(b):
                    del before[a], after[b]
        before.subtract(after)
        return sum(count * self._time(program) for program, count in before.items())


def _launch_counts(kernel: tile.KernelOp) -> Counter[tile.ProgramOp]:
    counts = Counter[tile.ProgramOp]()
    for launch in tile.launches_of(kernel):
        counts[launch.program] += launch.program.times
    return counts
