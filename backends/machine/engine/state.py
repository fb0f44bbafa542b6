"""What exists while a program runs: cores, with their buffers and semaphores."""

from __future__ import annotations

from tkc.base.placement import Thread
from tkc.dialects import cb, semaphore
from tkc.dialects.tile import ProgramOp

Place = tuple[int, int]
"""A core's logical x and y."""

Variables = dict[str, int]


class Counter:
    """A number that threads wait on, each until it is at least some value."""

    __slots__ = ("value", "waiters")

    def __init__(self) -> None:
        self.value = 0
        self.waiters: list[int] = []  # workers, by number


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
