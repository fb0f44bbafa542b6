"""The time of a long program, from runs that leave out the middle of its long loops.

In a steady state, time is linear in the number of iterations of each loop. One run with every long loop
shortened gives a point, and one more for each loop, shortened further, gives that loop's slope.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Region

from tkc.backends.machine.engine.code import Skips, panel_pushes
from tkc.backends.machine.engine.instances import by_core, iterations_of, runs_of
from tkc.dialects import cb, noc
from tkc.dialects.base import enclosing, ops_in, variables_of
from tkc.dialects.index import Expr
from tkc.dialects.semaphore import WaitOp
from tkc.dialects.tile import ForOp, IfOp, ProgramOp, kernel_of, ranges_at

Nest = tuple[tuple[str, Expr], ...]
"""The counters and counts of a loop and of those around it. Each thread has its own copy of the loop."""

_FEWEST_OUTER = 4, 3  # the second only if the first is not short enough
_FEWEST_INNERMOST = 16  # enough for the buffers to fill, even when halved
_KEPT_AT_END = 1


class Shortening:
    """How many iterations to keep of each loop, so that all runs together take about `budget` steps."""

    def __init__(self, program: ProgramOp, budget: int) -> None:
        self._program = program
        self._loops = ops_in(program, ForOp)
        copies: defaultdict[Nest, list[ForOp]] = defaultdict(list)
        for loop in self._loops:
            copies[
                tuple((each.variable.data, each.count.data) for each in (*enclosing(loop, ForOp), loop))
            ].append(loop)
        self._copies = {nest: loops for nest, loops in copies.items() if _can_shorten(loops)}
        self._trips = {nest: max(map(_most_trips, loops)) for nest, loops in self._copies.items()}
        self._kept: dict[Nest, int] = {}
        whole = steps = self._steps()
        for outer, limit in zip(_FEWEST_OUTER, (budget, 2 * budget), strict=True):
            fewest = {
                nest: outer if self._settles_at_once(nest) else _FEWEST_INNERMOST for nest in self._trips
            }
            while steps > limit and (nest := self._next_to_shorten(fewest)):
                self._kept[nest] = max(fewest[nest], self._kept.get(nest, self._trips[nest]) // 4 * 2)
                steps = self._steps() * (1 + len(self._kept) / 2)
        if steps > whole:
            self._kept = {}
        self.steps = min(steps, whole)

    @property
    def skips(self) -> Skips:
        return self._skips(self._kept)

    def extrapolate(self, cycles: float, run: Callable[[Skips], float]) -> float:
        """The whole program's cycles, from those of a run with `skips`."""
        if not self._kept:
            return cycles
        trials = [self._skips({**self._kept, nest: max(2, kept // 2)}) for nest, kept in self._kept.items()]
        iterations = self._iterations(self.skips)
        fewer = np.array([iterations - self._iterations(trial) for trial in trials])
        saved = np.array([cycles - run(trial) for trial in trials])
        slopes = np.linalg.lstsq(fewer, saved, rcond=None)[0]
        return cycles + max(0.0, float(slopes @ (self._iterations({}) - iterations)))

    def _next_to_shorten(self, fewest: Mapping[Nest, int]) -> Nest | None:
        """Outer loops go first, since shortening an inner one changes what overlaps with what."""
        kept = {nest: self._kept.get(nest, trips) for nest, trips in self._trips.items()}
        long = [nest for nest in kept if kept[nest] > fewest[nest] + (nest not in self._kept)]
        return max(long, key=lambda nest: kept[nest] / fewest[nest] / 4 ** len(nest), default=None)

    def _settles_at_once(self, nest: Nest) -> bool:
        """Whether each iteration fills the buffers with loops of its own, or empties them at a barrier."""
        has_inner = any(len(other) > len(nest) and other[: len(nest)] == nest for other in self._trips)
        guards = (op for loop in self._copies[nest] for op in ops_in(loop, IfOp) if not op.otherwise.blocks)
        return has_inner or any(nest[-1][0] in variables_of(op) and ops_in(op, WaitOp) for op in guards)

    def _skips(self, kept: Mapping[Nest, int]) -> Skips:
        return {
            loop: range(count - _KEPT_AT_END, self._trips[nest] - _KEPT_AT_END)
            for nest, count in kept.items()
            for loop in self._copies[nest]
        }

    def _steps(self) -> float:
        skips = self.skips
        return sum(
            runs.times.sum() * _length(loop.body)
            for loop in self._loops
            for runs in iterations_of(loop, skips)
        )

    def _iterations(self, skips: Skips) -> NDArray[np.float64]:
        """For each shortened loop, all its iterations on the core that has most."""
        loops = [self._copies[nest] for nest in self._kept]
        counts = (sum(by_core(self._program, iterations_of(loop, skips)) for loop in each) for each in loops)
        return np.array([np.max(count) / len(each) for count, each in zip(counts, loops, strict=True)])


def _length(body: Region) -> int:
    """The ops that most cores run, apart from those in loops."""
    guarded = (op.then for op in body.ops if isinstance(op, IfOp) and not op.otherwise.blocks)
    return len(body.ops) + sum(map(_length, guarded))


def _most_trips(loop: ForOp) -> int:
    count, ranges = loop.count.data, ranges_at(loop)
    if count.looked_up:
        return max((int(runs.column(count).max()) for runs in runs_of(loop, count.variables)), default=0)
    return count.bounds(ranges)[1]


def _can_shorten(copies: Sequence[ForOp]) -> bool:
    """Whether every iteration pops what it pushes, panels apart, and is as long as the others."""
    ops = [op for loop in copies for op in loop.walk()]
    to_panels = [push for loop in copies for push in panel_pushes(loop)]
    pushed = {op.buffer.data for op in ops if isinstance(op, cb.PushOp) and op not in to_panels}
    popped = {op.buffer.data for op in ops if isinstance(op, cb.PopOp)}
    counted = [op for op in ops if isinstance(op, cb.QueueOp | ForOp)]
    tensors = kernel_of(copies[0]).tensors
    if any(
        tensors[op.tensor.data.symbol].memory.data.is_stream for op in ops if isinstance(op, noc.TransferOp)
    ):
        return False  # Another stage's cores wait for each iteration.
    return pushed == popped and not any(copies[0].variable.data in variables_of(op) for op in counted)
