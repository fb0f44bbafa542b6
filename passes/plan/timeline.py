"""One core's three threads as a recurrence, with each loop summed after its first few rounds."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tkc.base.placement import Thread

_ROUNDS = 2
"""How many rounds of a loop are followed before it is taken to be steady."""


class Work(NamedTuple):
    thread: Thread
    cycles: float


class Hand(NamedTuple):
    """A thread adds tiles to a count: a buffer's pushes or its pops."""

    thread: Thread
    counter: tuple[str, bool]
    tiles: float


class Await(NamedTuple):
    """A thread waits until `counter` is `lead` tiles ahead of the buffer's other count."""

    thread: Thread
    counter: tuple[str, bool]
    lead: float
    per_round: float = 0
    """What `lead` grows by with each round of the innermost loop."""


class Loop(NamedTuple):
    rounds: float
    body: Sequence[Step]


Step = Work | Hand | Await | Loop


@dataclass
class _Count:
    """When a rising count reached each value."""

    values: list[float] = field(default_factory=lambda: [0.0])
    times: list[float] = field(default_factory=lambda: [0.0])
    thread: Thread = Thread.COMPUTE

    def add(self, tiles: float, time: float, thread: Thread) -> None:
        self.thread = thread
        self.values.append(self.values[-1] + tiles)
        self.times.append(time)

    def time_of(self, value: float) -> float:
        n = min(bisect_left(self.values, value - 1e-6), len(self.values) - 1)
        if n == 0:
            return 0.0
        share = min(1.0, (value - self.values[n - 1]) / (self.values[n] - self.values[n - 1]))
        return self.times[n - 1] + share * (self.times[n] - self.times[n - 1])


Clocks = dict[Thread, float]


def finish_time(steps: Sequence[Step]) -> float:
    """`steps` are in an order in which one thread could do them all."""
    core = _Core({})
    core.run(steps, 0)
    return max(core.clocks.values())


class _Core:
    def __init__(self, periods: dict[int, Clocks]) -> None:
        self.clocks = dict.fromkeys(Thread, 0.0)
        self.counts = defaultdict[tuple[str, bool], _Count](_Count)
        self.periods = periods

    def run(self, steps: Sequence[Step], round_: float) -> None:
        clocks, counts = self.clocks, self.counts
        for step in steps:
            if type(step) is Work:
                clocks[step.thread] += step.cycles
            elif type(step) is Hand:
                counts[step.counter].add(step.tiles, clocks[step.thread], step.thread)
            elif type(step) is Await:
                buffer, is_pushes = step.counter
                wanted = counts[buffer, not is_pushes].values[-1] + step.lead + step.per_round * round_
                clocks[step.thread] = max(clocks[step.thread], counts[step.counter].time_of(wanted))
            elif type(step) is Loop:
                self.repeat(step)

    def repeat(self, loop: Loop) -> None:
        """The first rounds take up what held the loop back, and the last what holds back each thread."""
        followed = min(int(loop.rounds), _ROUNDS)
        for round_ in range(followed - 1):
            self.run(loop.body, round_)
        before = {key: count.values[-1] for key, count in self.counts.items()}
        self.run(loop.body, followed - 1)
        has_last = loop.rounds - followed >= 1
        if (skipped := loop.rounds - followed - has_last) > 0:
            period = self.period(loop)
            for thread, cycles in period.items():
                self.clocks[thread] += cycles * skipped
            for key, count in self.counts.items():
                if (tiles := count.values[-1] - before.get(key, 0.0)) > 0:
                    count.add(tiles * skipped, count.times[-1] + period[count.thread] * skipped, count.thread)
        if has_last:
            self.run(loop.body, loop.rounds - 1)

    def period(self, loop: Loop) -> Clocks:
        """What a round takes each thread. It is found apart, so that a stall before the loop counts once."""
        if id(loop) not in self.periods:
            apart = _Core(self.periods)
            for round_ in range(_ROUNDS):
                apart.run(loop.body, round_)
            started = dict(apart.clocks)
            apart.run(loop.body, _ROUNDS)
            self.periods[id(loop)] = {thread: apart.clocks[thread] - started[thread] for thread in Thread}
        return self.periods[id(loop)]
