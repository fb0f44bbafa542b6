"""A clock that makes each seed another interleaving, and keeps only the order that the hardware promises."""

from __future__ import annotations

import random

from tkc.backends.machine.engine.runtime import Clock, Courier, Machine, Moments, Step, Timer, Transfer
from tkc.backends.machine.engine.state import Core
from tkc.backends.machine.engine.steps import Broadcast, RectangleSend
from tkc.base.placement import Thread


class RandomClock(Clock):
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def start(self, machine: Machine) -> None:
        # Some threads are slow all through a run, so that others get as far ahead as they can.
        self._paces = [self._delay() for _ in machine.workers]
        self._flush_before_flag = machine.target.flush_before_flag
        self._multicasts: dict[tuple[Core, Thread, tuple[int, ...]], list[Moments]] = {}

    def work(self, step: Step) -> Timer:
        return lambda worker, now: now + self._delay() * self._paces[worker.number]

    def send(self, step: Step) -> Courier:
        def moments(transfer: Transfer, now: float) -> Moments:
            issued = now + self._delay()
            left = issued + self._delay() * self._delay()
            arrived = left + self._delay() * self._delay()
            if not isinstance(step, RectangleSend):
                return Moments(issued, left, arrived, arrived + self._delay())
            key = transfer.worker.core, step.thread, step.rectangle(transfer.worker)
            flying = [earlier for earlier in self._multicasts.get(key, ()) if earlier.arrived >= now]
            if isinstance(step, Broadcast):
                ahead = [e.arrived for e in flying if e.left <= now or not self._flush_before_flag]
                arrived = max([arrived, *ahead])
            result = Moments(issued, left, arrived, arrived + self._delay())
            self._multicasts[key] = [*flying, result]
            return result

        return moments

    def _delay(self) -> float:
        """Spread over two orders of magnitude."""
        return 10 ** self._random.uniform(-1, 1)
