"""The discrete-event engine that runs a device program for the checker, the profiler and `sim`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeVar

from tkc.backends.engine.code import End, Repeat, Skips, flatten
from tkc.backends.engine.deadlock import deadlock
from tkc.backends.engine.hooks import Clock, Observer
from tkc.backends.engine.state import Counter, Worker, cores_of
from tkc.dialects.tile import ProgramOp, kernel_of

T = TypeVar("T")


class Engine:
    """One run of one program. Events at the same time happen in the order in which they were scheduled."""

    def __init__(
        self,
        program: ProgramOp,
        clock: Clock | None = None,
        observers: Sequence[Observer] = (),
        skips: Skips | None = None,
    ) -> None:
        self.program = program
        self.target = kernel_of(program).target
        self.clock = clock or Clock()
        self.observers = tuple(observers)
        self.now = 0.0
        self.cores = cores_of(program)
        self.listings = flatten(program, skips or {})
        pairs = [(core, code) for core in self.cores.values() for code in self.listings]
        self.workers = [Worker(self, number, core, code) for number, (core, code) in enumerate(pairs)]
        self.paused: list[tuple[Worker, Repeat]] = []
        self._events: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._order = count()

    def run(self) -> float:
        """Returns the cycles until all is quiet. A deadlock raises KernelError."""
        self.clock.start(self)
        for observer in self.observers:
            observer.start(self)
        for code in self.listings:
            for step in code:
                step.connect(self)
        for worker in self.workers:
            self.at(0.0, _resume, worker)
        events = self._events
        while events:
            self.now, _, action, argument = heappop(events)
            action(argument)
            if not events and self.paused:
                self.clock.idle(self)
        if stuck := [worker for worker in self.workers if not isinstance(worker.code[worker.next], End)]:
            raise deadlock(self, stuck)
        for observer in self.observers:
            observer.finish(self)
        ports = [port for core in self.cores.values() for port in core.ports.values()]
        return max(self.now, *(max(port.drained) for port in ports))

    def at(self, time: float, action: Callable[[T], None], argument: T) -> None:
        heappush(self._events, (time, next(self._order), action, argument))

    def sleep(self, worker: Worker, until: float) -> bool:
        """Whether that time has come already, because nothing else happens before it."""
        events = self._events
        if events and events[0][0] <= until:
            heappush(events, (until, next(self._order), _resume, worker))
            return False
        self.now = until
        return True

    def unpause(self, worker: Worker, repeat: Repeat) -> None:
        repeat.advance(worker)
        self.at(self.now, _resume, worker)

    def add(self, change: tuple[Counter, int]) -> None:
        counter, amount = change
        counter.value += amount
        if counter.waiters:
            self._wake(counter)

    def set(self, counter: Counter, value: int) -> None:
        counter.value = value
        if counter.waiters:
            self._wake(counter)

    def _wake(self, counter: Counter) -> None:
        waiters, counter.waiters = counter.waiters, []
        for worker in waiters:
            if worker.awaited <= counter.value:
                heappush(self._events, (self.now, next(self._order), _resume, worker))
            else:
                counter.waiters.append(worker)


def _resume(worker: Worker) -> None:
    code = worker.code
    while True:
        step = code[worker.next]
        worker.next += 1
        if not step.run(worker):
            return
