"""The parts of a run, and the two ways to extend it: a clock and observers.

A clock says how long things take, and observers are told of them. Both are asked once for each op, before
the run, and answer with a function for the run to call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple, TypeVar

from xdsl.ir import Operation

from tkc.backends.machine.engine.state import Core, Counter, Variables, cores_of
from tkc.dialects.index import CORE_X, CORE_Y
from tkc.dialects.tile import ForOp, ProgramOp, kernel_of, thread_of

T = TypeVar("T")


class Step:
    """An op that only takes time. Subclasses do more."""

    def __init__(self, op: Operation) -> None:
        self.op = op
        self.thread = thread_of(op)
        self.watchers: list[Watcher] = []
        self.timer: Timer | None = None

    def connect(self, machine: Machine) -> None:
        self.timer = machine.clock.work(self)
        self.watchers = [watcher for observer in machine.observers if (watcher := observer.watch(self))]

    def run(self, worker: Worker) -> bool:
        """Whether the worker may go straight on. If not, something will resume it."""
        machine = worker.machine
        worker.free_at = machine.now if self.timer is None else self.timer(worker, machine.now)
        for watcher in self.watchers:
            watcher(worker)
        return worker.free_at <= machine.now or machine.sleep(worker, worker.free_at)


class Worker:
    """A thread as it runs on one core. In an unthreaded program one worker does all of a core's work."""

    __slots__ = ("awaited", "code", "core", "free_at", "loop_ends", "machine", "next", "number", "variables")

    def __init__(self, machine: Machine, number: int, core: Core, code: list[Step]) -> None:
        self.machine = machine
        self.number = number
        self.core = core
        self.code = code
        self.next = 0
        self.variables: Variables = {CORE_X: core.place[0], CORE_Y: core.place[1], **machine.first_round}
        self.loop_ends: list[int] = []
        self.awaited = 0  # the value that it last blocked for
        self.free_at = 0.0  # when the last op that kept it busy ends


class Moments(NamedTuple):
    """The moments in one transfer's life, in cycles."""

    issued: float  # the thread is free again
    left: float  # the source has been read
    arrived: float  # the destination has been written
    acknowledged: float  # a barrier returns


class Transfer:
    """One run of a read, write, multicast, increment or broadcast."""

    __slots__ = ("payload", "receivers", "start", "step", "variables", "worker")

    def __init__(self, worker: Worker, step: Step, start: int, receivers: tuple[Core, ...]) -> None:
        self.worker = worker
        self.step = step
        self.variables = worker.variables.copy()
        self.start = start  # the slot at which the issuer's window started, if it has one
        self.receivers = receivers  # of a multicast, an increment or a broadcast
        self.payload = 0  # a broadcast's word, once it has left


Watcher = Callable[[Worker], None]
Timer = Callable[[Worker, float], float]
"""From a worker and the present time, a later time."""
Courier = Callable[[Transfer, float], Moments]


class Observer:
    """Ignores everything; a subclass overrides what it needs."""

    def start(self, machine: Machine) -> None:
        """A program is about to run."""

    def watch(self, step: Step) -> Watcher | None:
        """What to call each time that `step.op` runs.

        An op that blocks is reported when it returns, and any other when it begins: a push or a pop before
        its window moves. A `dst.compute` is one step. Loops and conditions are not reported.
        """
        return None

    def left(self, transfer: Transfer) -> None:
        """The transfer reads its source now."""

    def landed(self, transfer: Transfer) -> None:
        """The transfer writes its destination now."""

    def finish(self, machine: Machine) -> None:
        """Every thread has ended and every transfer has landed."""


class Clock:
    """Nothing takes any time, so each thread runs until it blocks. A subclass overrides that."""

    def start(self, machine: Machine) -> None:
        """A program is about to run, from time 0."""

    def work(self, step: Step) -> Timer | None:
        """When the thread is free again after an op that starts no transfer; None if at once."""
        return None

    def push(self, step: Step) -> Timer | None:
        """When the consumer sees a push; None if at once."""
        return None

    def send(self, step: Step) -> Courier:
        """The moments of a transfer."""
        return lambda transfer, now: Moments(now, now, now, now)

    def pauses(self, loop: ForOp) -> bool:
        """Whether threads stop after each iteration of this loop, and join `Machine.paused`."""
        return False

    def idle(self, machine: Machine) -> None:
        """Nothing can happen until some paused thread is resumed."""


class Machine:
    """A program's cores and threads, and their events. Those at one time keep their order."""

    def __init__(
        self, program: ProgramOp, listings: list[list[Step]], clock: Clock, observers: Sequence[Observer]
    ) -> None:
        self.program, self.first_round = program, program.first_round
        self.target = kernel_of(program).target
        self.clock = clock
        self.observers = tuple(observers)
        self.now = 0.0
        self.cores = cores_of(program)
        self.listings = listings
        pairs = [(core, code) for core in self.cores.values() for code in listings]
        self.workers = [Worker(self, number, core, code) for number, (core, code) in enumerate(pairs)]
        self.paused: list[Worker] = []
        self._events: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._order = count()

    def run_until_quiet(self) -> None:
        events = self._events
        while events:
            self.now, _, action, argument = heappop(events)
            action(argument)
            if not events and self.paused:
                self.clock.idle(self)

    def at(self, time: float, action: Callable[[T], None], argument: T) -> None:
        heappush(self._events, (time, next(self._order), action, argument))

    def resume(self, worker: Worker) -> None:
        heappush(self._events, (self.now, next(self._order), _go_on, worker))

    def sleep(self, worker: Worker, until: float) -> bool:
        """Whether that time has come already, because nothing else happens before it."""
        events = self._events
        if events and events[0][0] <= until:
            heappush(events, (until, next(self._order), _go_on, worker))
            return False
        self.now = until
        return True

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
        for number in waiters:
            worker = self.workers[number]
            if worker.awaited <= counter.value:
                self.resume(worker)
            else:
                counter.waiters.append(number)


def _go_on(worker: Worker) -> None:
    code = worker.code
    while True:
        step = code[worker.next]
        worker.next += 1
        if not step.run(worker):
            return
