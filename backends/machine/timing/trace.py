"""Records what every thread does, and when."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Operation

from tkc.backends.machine.engine.runtime import Machine, Observer, Step, Watcher, Worker
from tkc.backends.machine.engine.state import Place
from tkc.base.placement import Thread


class Interval(NamedTuple):
    """Cycles from the start of the program."""

    op: Operation
    start: float
    end: float
    stalled: bool


Intervals = dict[tuple[Place, Thread], list[Interval]]


class Tracer(Observer):
    def start(self, machine: Machine) -> None:
        self.intervals: Intervals = {}
        self._ends = [0.0] * len(machine.workers)

    def watch(self, step: Step) -> Watcher:
        def record(worker: Worker) -> None:
            # The thread was stalled since its last op ended, and is busy until this one does.
            now, last = worker.machine.now, self._ends[worker.number]
            end = self._ends[worker.number] = max(now, worker.free_at)
            for interval in (Interval(step.op, last, now, True), Interval(step.op, now, end, False)):
                if interval.end > interval.start:
                    self.intervals.setdefault((worker.core.place, step.thread), []).append(interval)

        return record
