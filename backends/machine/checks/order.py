"""Vector clocks: what has happened before what, in every interleaving.

A wait on a buffer follows the push or pop that it needs. A transfer holds its source until a flush, and its
destination until a barrier. A multicast has also landed on a core once that core has waited for a later
broadcast from the same thread to the same rectangle. On a target with `flush_before_flag`, there must be a
flush between the two.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tkc.backends.machine.engine.state import Core

_NOT_YET = 1 << 62


class Event:
    """A point in one thread's run. That of a barrier is handed out before the thread gets there."""

    __slots__ = ("epoch", "worker")

    def __init__(self, worker: int, epoch: int = _NOT_YET) -> None:
        self.worker = worker
        self.epoch = epoch

    @property
    def has_happened(self) -> bool:
        return self.epoch != _NOT_YET


class Stamp(NamedTuple):
    """What a thread knew when it pushed, popped or signalled."""

    worker: int
    epoch: int
    known: NDArray[np.int64]


class History:
    """One thread's knowledge: for each other thread, the latest of its epochs that has surely passed."""

    __slots__ = ("_epoch", "_known", "worker")

    def __init__(self, worker: int, workers: int) -> None:
        self.worker = worker
        self._epoch = 1
        self._known = np.zeros(workers, np.int64)  # replaced, never changed, so stamps can share it

    def now(self) -> Event:
        return Event(self.worker, self._epoch)

    def reach(self, event: Event) -> None:
        event.epoch = self._epoch

    def follows(self, event: Event) -> bool:
        return event.epoch <= (self._epoch if event.worker == self.worker else self._known.item(event.worker))

    def release(self) -> Stamp:
        self._epoch += 1
        return Stamp(self.worker, self._epoch - 1, self._known)

    def acquire(self, stamp: Stamp) -> None:
        worker, epoch, known = stamp
        if worker != self.worker and self._known.item(worker) < epoch:
            self._known = np.maximum(self._known, known)
            self._known[worker] = epoch


class Arrival:
    """What shows that a multicast has landed: its sender's barrier, or a core's wait for a flag behind it."""

    __slots__ = ("barrier", "heard")

    def __init__(self, barrier: Event) -> None:
        self.barrier = barrier
        self.heard: dict[Core, Event] = {}

    def precedes(self, history: History, receiver: Core) -> bool:
        heard = self.heard.get(receiver)
        return (heard is not None and history.follows(heard)) or history.follows(self.barrier)

    def progress(self, receiver: Core) -> tuple[bool, bool]:
        return self.barrier.has_happened, receiver in self.heard
