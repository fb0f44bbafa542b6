"""One core's three threads as a recurrence, with each loop summed in closed form after its first few rounds."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tkc.placement import Thread

_ROUNDS = 3
"""How many rounds of a loop are followed before the rest are taken to be like the last."""


class Work(NamedTuple):
    thread: Thread
    cycles: float


class Hand(NamedTuple):
    """A thread adds tiles to a count: a buffer's pushes or its pops."""

    thread: Thread
    count: tuple[str, bool]
    tiles: float


class Await(NamedTuple):
    """A thread waits until `count` is `lead` tiles ahead of the buffer's other count."""

    thread: Thread
    count: tuple[str, bool]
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

    def add(self, tiles: float, time: float) -> None:
        self.values.append(self.values[-1] + tiles)
        self.times.append(time)

    def time_of(self, value: float) -> float:
        n = min(bisect_left(self.values, value - 1e-6), len(self.values) - 1)
        if n == 0:
            return 0.0
        share = min(1.0, (value - self.values[n - 1]) / (self.values[n] - self.values[n - 1]))
        return self.times[n - 1] + share * (self.times[n] - self.times[n - 1])


def finish_time(steps: Sequence[Step]) -> float:
    """`steps` are in an order in which one thread could do them all."""
    clocks = dict.fromkeys(Thread, 0.0)
    counts = defaultdict[tuple[str, bool], _Count](_Count)

    def run(steps: Sequence[Step], round_: float) -> None:
        for step in steps:
            if isinstance(step, Work):
                clocks[step.thread] += step.cycles
            elif isinstance(step, Hand):
                counts[step.count].add(step.tiles, clocks[step.thread])
            elif isinstance(step, Await):
                buffer, is_pushes = step.count
                wanted = counts[buffer, not is_pushes].values[-1] + step.lead + step.per_round * round_
                clocks[step.thread] = max(clocks[step.thread], counts[step.count].time_of(wanted))
            else:
                repeat(step)

    def repeat(loop: Loop) -> None:
        followed = min(int(loop.rounds), _ROUNDS)
        for round_ in range(followed - 1):
            run(loop.body, round_)
        started, before = dict(clocks), {key: (c.values[-1], c.times[-1]) for key, c in counts.items()}
        run(loop.body, followed - 1)
        skipped = loop.rounds - followed
        has_last = skipped >= 1
        if (skipped := skipped - has_last) > 0:
            for thread, start in started.items():
                clocks[thread] += (clocks[thread] - start) * skipped
            for key, count in counts.items():
                value, time = before.get(key, (0.0, 0.0))
                if count.values[-1] > value:
                    count.add(
                        (count.values[-1] - value) * skipped,
                        count.times[-1] + (count.times[-1] - time) * skipped,
                    )
        if has_last:
            run(loop.body, loop.rounds - 1)

    run(steps, 0)
    return max(clocks.values())
