"""The two ways to extend the engine: a clock says how long things take, and observers are told of them.

Both are asked once for each op, before the run, and answer with a function for the run to call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tkc.backends.engine.state import Moments, Transfer, Worker
from tkc.dialects.tile import ForOp

if TYPE_CHECKING:
    from tkc.backends.engine.machine import Engine
    from tkc.backends.engine.steps import Step

Watcher = Callable[[Worker], None]
Timer = Callable[[Worker, float], float]
"""From a worker and the present time, a later time."""
Courier = Callable[[Transfer, float], Moments]


class Observer:
    """Ignores everything; a subclass overrides what it needs."""

    def start(self, engine: Engine) -> None:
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

    def finish(self, engine: Engine) -> None:
        """Every thread has ended and every transfer has landed."""


class Clock:
    """Nothing takes any time, so each thread runs until it blocks. A subclass overrides that."""

    def start(self, engine: Engine) -> None:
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
        """Whether threads stop after each iteration of this loop, and join `Engine.paused`."""
        return False

    def idle(self, engine: Engine) -> None:
        """Nothing can happen until some paused thread is given to `Engine.unpause`."""
