"""What exists while a program runs: cores, their buffers and semaphores, threads and transfers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tkc.dialects import cb, semaphore
from tkc.dialects.index import CORE_X, CORE_Y
from tkc.dialects.tile import ProgramOp
from tkc.placement import Thread

if TYPE_CHECKING:
    from tkc.backends.engine.machine import Engine
    from tkc.backends.engine.steps import Step

Place = tuple[int, int]
"""A core's logical x and y."""

Variables = dict[str, int]


class Counter:
    """A number that threads wait on, each until it is at least some value."""

    __slots__ = ("value", "waiters")

    def __init__(self) -> None:
        self.value = 0
        self.waiters: list[Worker] = []


class Queue:
    """One core's circular buffer. The counters are running totals of tiles."""

    __slots__ = ("capacity", "filled", "pops", "pushes")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.filled = 0  # what the producer has pushed; the consumer may see it later, in `pushes`
        self.pushes = Counter()
        self.pops = Counter()

    @property
    def back(self) -> int:
        """The slot at which the reserved window starts."""
        return self.filled % self.capacity

    @property
    def front(self) -> int:
        """The slot at which the awaited window starts."""
        return self.pops.value % self.capacity


class Port:
    """One thread's side of the NoC: its semaphore totals, and when each of its barriers would return."""

    __slots__ = ("drained", "totals")

    def __init__(self, semaphores: list[str]) -> None:
        self.totals = dict.fromkeys(semaphores, 0)
        self.drained = [0.0, 0.0, 0.0, 0.0]


READS, FLUSHES, WRITES, ATOMICS = range(4)
"""The entries of `Port.drained`."""


class Core:
    __slots__ = ("buffers", "place", "ports", "semaphores")

    def __init__(self, place: Place, buffers: dict[str, int], semaphores: list[str]) -> None:
        self.place = place
        self.buffers = {name: Queue(tiles) for name, tiles in buffers.items()}
        self.semaphores = {name: Counter() for name in semaphores}
        self.ports = {thread: Port(semaphores) for thread in Thread}


def cores_of(program: ProgramOp) -> dict[Place, Core]:
    buffers = {name: op.tiles.data for name, op in cb.buffers_of(program).items()}
    semaphores = list(semaphore.semaphores_of(program))
    return {place: Core(place, buffers, semaphores) for place in program.cores}


class Worker:
    """A thread as it runs on one core. In an unthreaded program one worker does all of a core's work."""

    __slots__ = ("awaited", "code", "core", "engine", "free_at", "loop_ends", "next", "number", "variables")

    def __init__(self, engine: Engine, number: int, core: Core, code: list[Step]) -> None:
        self.engine = engine
        self.number = number
        self.core = core
        self.code = code
        self.next = 0
        self.variables: Variables = {CORE_X: core.place[0], CORE_Y: core.place[1]}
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
