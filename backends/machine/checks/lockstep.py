"""The checker's clock, which leaves out the iterations of long loops that can show nothing new.

Threads stop after each iteration until all is quiet. Once two periods in a row have brought the machine back
to the same state, every further like period would do what the second did.

Stopping is just one more interleaving. The state at a cut is where each thread is, each buffer's position,
fill and windows, the transfers in flight, the unawaited signals and the compute set-up. Periods are alike if
every condition, count, window index, rectangle and index of a contested tensor repeats, for every core and
every value of the other counters. A first or last iteration that differs breaks the period, and is run.

No wait depends on anything past a cut. The buffers have gone round whole laps, and any outstanding signal was
sent in the last period. So a period's checks look back either one period, which the second has shown to be
safe, or to before the loop, where more periods only add order. The semaphores are raised by what the periods
that are left out would have added.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.backends.machine.checks.periods import LONGEST_PERIOD, Periods
from tkc.backends.machine.checks.signals import SignalRules
from tkc.backends.machine.engine.code import Repeat
from tkc.backends.machine.engine.runtime import Clock, Machine, Worker
from tkc.dialects.tile import ForOp

Paused = Sequence[tuple[Worker, Repeat]]


class _Cut(NamedTuple):
    """The machine at rest."""

    counters: list[int]  # of the loops that are about to go on
    signals: list[int]  # the value of each semaphore
    state: Hashable  # all the rest, without running totals


def _repeat(worker: Worker) -> Repeat:
    step = worker.code[worker.next - 1]
    assert isinstance(step, Repeat)
    return step


class Lockstep(Clock):
    def __init__(
        self, summary: Callable[[], Hashable], signals: SignalRules, is_contested: Callable[[Operation], bool]
    ) -> None:
        self._summary, self._signals, self._is_contested = summary, signals, is_contested
        self._periods: dict[ForOp, Periods] = {}
        self._cuts: dict[int, list[_Cut]] = {}  # by depth of loop, since an outer loop last went on

    def pauses(self, loop: ForOp) -> bool:
        if loop not in self._periods:
            self._periods[loop] = Periods(loop, self._is_contested)
        return self._periods[loop].has_repeats

    def idle(self, machine: Machine) -> None:
        depth = max(len(worker.loop_ends) for worker in machine.paused)
        going = [(worker, _repeat(worker)) for worker in machine.paused if len(worker.loop_ends) == depth]
        going.sort(key=lambda pair: pair[0].number)
        machine.paused = [worker for worker in machine.paused if len(worker.loop_ends) < depth]
        self._cuts = {level: cuts for level, cuts in self._cuts.items() if level <= depth}
        cuts = self._cuts.setdefault(depth, [])
        if any(worker.variables[repeat.variable] + 1 == worker.loop_ends[-1] for worker, repeat in going):
            cuts.clear()
        else:
            cuts.append(self._cut(machine, going))
            del cuts[: -2 * LONGEST_PERIOD - 1]
            if any(self._skip(going, cuts[-1 - 2 * gap :: gap]) for gap in range(1, (len(cuts) + 1) // 2)):
                cuts.clear()
        for worker, repeat in going:
            repeat.advance(worker)
            machine.resume(worker)

    def _cut(self, machine: Machine, going: Paused) -> _Cut:
        hidden = {worker: {repeat.variable: -1} for worker, repeat in going}
        places = [(each.next, *(each.variables | hidden.get(each, {})).values()) for each in machine.workers]
        counters = [worker.variables[repeat.variable] for worker, repeat in going]
        return _Cut(counters, self._signals.values(), (tuple(places), self._summary()))

    def _skip(self, going: Paused, cuts: Sequence[_Cut]) -> bool:
        """If three cuts bound two like periods, moves every thread on by as many more as there are."""
        first, second, third = cuts
        if not first.state == second.state == third.state:
            return False
        strides: list[int] = []
        room: list[int] = []
        counters = zip(first.counters, second.counters, third.counters, strict=True)
        for (worker, repeat), (start, middle, last) in zip(going, counters, strict=True):
            stride = last - middle
            if stride <= 0 or stride != middle - start:
                return False
            end = min(self._periods[repeat.loop].repeats_until(start + 1, stride), worker.loop_ends[-1])
            strides.append(stride)
            room.append((end - 1 - last) // stride)
        sent = [b - a for a, b in zip(second.signals, third.signals, strict=True)]
        # An older signal knows less than those that a later period would find.
        if (periods := min(room)) <= 0 or not self._signals.are_all_recent(sent):
            return False
        for (worker, repeat), stride in zip(going, strides, strict=True):
            worker.variables[repeat.variable] += periods * stride
        self._signals.add([periods * each for each in sent])
        return True
