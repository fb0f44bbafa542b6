"""The space of one stage's plans: where a search starts, and the steps that it can take."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import cast

from tkc.formats import DType, ceil_div
from tkc.passes.plan.trial import Answers, Trial, Trials
from tkc.placement import Sender, Thread
from tkc.schedule import Key, Kind, Spread
from tkc.schedule.choices import Deal

Changes = dict[Key, Hashable]

_LARGEST_BLOCK = 32
_TOLERATED_PADDING = 1.13
"""A block size is worth trying if it pads a loop by no more than this, beyond what the best size does."""


class Space:
    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.survey, self.defaults = trials.survey({})
        self.grid = cast(tuple[int, int], self.defaults[self.key(Kind.GRID)])
        self.has_products = self.key(Kind.SUBBLOCK) in self.defaults

    def key(self, kind: Kind, name: str = "") -> Key:
        return Key(self.trials.name, kind, name)

    def is_open(self, key: Key) -> bool:
        return self.trials.pins.find(key) is None

    def spreads(self) -> list[Spread]:
        """The likeliest first."""
        if not self.is_open(self.key(Kind.SPREAD)):
            return [cast(Spread, self.defaults[self.key(Kind.SPREAD)])]
        loops = tuple(name for name, length in self.survey.parallel.items() if length > 1)
        if len(loops) < 2 or self.grid == (1, 1):
            return [Spread(all=loops)]
        outer, last = loops[:-1], loops[-1:]
        planes = [Spread(x=last, y=outer), Spread(x=outer, y=last)]
        lines = [Spread(all=outer), Spread(all=loops), Spread(all=last)]
        found = [*planes, *lines] if self.has_products else [*lines[:2], *planes, lines[2]]
        if len(loops) > 2:
            found += [Spread(x=outer[-1:], y=outer[:-1]), Spread(all=outer[:-1])]
        if self.survey.has_source_loops:
            found.insert(0, Spread(all=loops[::-1]))
        return list(dict.fromkeys(found))

    def sizes(self, name: str, spread: Spread) -> list[int]:
        """The block sizes of a loop that waste little."""
        length = self.survey.blocked[name]
        groups = zip(spread, (*self.grid, math.prod(self.grid)), strict=True)
        group, cores = next(((group, cores) for group, cores in groups if name in group), ((name,), 1))
        alongside = math.prod(self.survey.parallel[other] for other in group if other != name)

        def padded(size: int) -> int:
            return ceil_div(ceil_div(length, size) * alongside, cores) * size

        options = range(1, min(length, _LARGEST_BLOCK) + 1)
        least = min(map(padded, options))
        fewest_for_rounds = {padded(size) // size: size for size in reversed(options)}
        best = [size for size in options if padded(size) == least]
        # A size that pads is worth a trial only where no size near it does not.
        others = {size for size in fewest_for_rounds.values() if padded(size) <= _TOLERATED_PADDING * least}
        others |= {size for size in options if size % 4 == 0 and padded(size) < 1.04 * least}
        return sorted(
            {*best, *(size for size in others if not any(size < 1.3 * b < 1.69 * size for b in best))}
        )

    def seed(self, spread: Spread, largest: int, l1_budget: int) -> Changes:
        """Blocks of up to `largest` tiles a side, and whatever is repeated kept if there seems to be room."""
        answers: Changes = {self.key(Kind.SPREAD): spread}
        last = next(reversed(self.survey.parallel), "")
        for name in self.survey.blocked:
            is_output = name in self.survey.parallel
            most = (
                (largest if is_output else 4)
                if self.has_products
                else largest
                if name == last or not is_output
                else 1
            )
            answers[self.key(Kind.BLOCK, name)] = max(s for s in [1, *self.sizes(name, spread)] if s <= most)
        room = l1_budget * 2 // 3
        while True:
            survey, _ = self.trials.survey(answers)
            undecided = {
                key: repeat
                for name, repeat in survey.repeated.items()
                if (key := self.key(Kind.KEEP, name)) not in answers and self.is_open(key)
            }
            if not undecided:
                return answers
            for key, repeat in undecided.items():
                answers[key] = repeat.bytes <= room
                room -= repeat.bytes * (repeat.bytes <= room)
                # Keeping a computed value may end the repeats of everything behind it.
                if answers[key] and not repeat.is_read:
                    break

    def structural(self, trial: Trial) -> Iterator[Changes]:
        """Changes to what is computed where, which the closed form judges well."""
        for name in trial.survey.repeated:
            key = self.key(Kind.KEEP, name)
            yield {key: not trial.answers.get(key, False)}
        for step in (1, -1, 2):
            yield from self.resized(trial, step)
        movers = {key: _other(value) for key, value in trial.answers.items() if key.kind is Kind.MOVER}
        if len(set(movers.values())) > 1:
            yield dict(movers)
        if self.has_products:
            slots = self.trials.target.dst_tiles // (
                2 if trial.answers[self.key(Kind.DST)] is DType.F32 else 1
            )
            for subblock in ((2, slots // 2), (1, slots), (slots, 1), (1, slots // 2)):
                yield {self.key(Kind.SUBBLOCK): subblock}
        for key, value in trial.answers.items():
            if key.kind is Kind.DEPTH:
                yield from ({key: depth} for depth in (1 if value == 2 else 2, self.sweep_depth(trial)))
        yield from ({key: Thread.READER} for key in movers)

    def sweep_depth(self, trial: Trial) -> int:
        """Room for a whole sweep's blocks lets one row's transfers go on all through the next row's work."""
        last = next(reversed(self.survey.parallel), "")
        size = cast(int, trial.answers.get(self.key(Kind.BLOCK, last), 1))
        return 2 if self.has_products else max(2, ceil_div(self.survey.blocked.get(last, 1), size))

    def resized(self, trial: Trial, step: int) -> Iterator[Changes]:
        spread = cast(Spread, trial.answers[self.key(Kind.SPREAD)])
        for key, size in trial.answers.items():
            if key.kind is Kind.BLOCK and key.name in self.survey.blocked:
                sizes = self.sizes(key.name, spread)
                beyond = [s for s in sizes[:: 1 if step > 0 else -1] if (s - cast(int, size)) * step > 0]
                if len(beyond) >= abs(step):
                    yield {key: beyond[abs(step) - 1]}

    def smaller(self, trial: Trial) -> Iterator[Changes]:
        """Changes that may save L1."""
        for key, value in trial.answers.items():
            if key.kind is Kind.BLOCK and key.name in self.survey.blocked and value != 1:
                sizes = self.sizes(key.name, cast(Spread, trial.answers[self.key(Kind.SPREAD)]))
                yield {key: max(size for size in [1, *sizes] if size <= max(1, cast(int, value) * 3 // 4))}
            elif key.kind is Kind.KEEP and value:
                yield {key: False}
            elif key.kind is Kind.DEPTH and value != 1:
                yield {key: 1}

    def routes(self, trial: Trial) -> Iterator[Changes]:
        """Changes to how data moves, whose effect on a shared NoC only the engine can tell."""
        answers = trial.answers
        senders = [key for key in answers if key.kind is Kind.SENDER]
        movers = {key: _other(value) for key, value in answers.items() if key.kind is Kind.MOVER}
        for sender in (Sender.DIAGONAL, Sender.ROTATE, Sender.FIRST):
            yield dict.fromkeys(senders, sender)
        if len(set(movers.values())) > 1:
            yield dict(movers)
        for key in senders if len(senders) > 1 else ():
            yield from ({key: sender} for sender in (Sender.DIAGONAL, Sender.FIRST, Sender.ROTATE))
        yield from self.resized(trial, -1)
        yield from self.resized(trial, 1)
        depths = {key: cast(int, value) for key, value in answers.items() if key.kind is Kind.DEPTH}
        yield {key: 2 * depth for key, depth in depths.items()}
        yield from ({key: depth + 1} for key, depth in depths.items())
        if (deal := self.key(Kind.DEAL)) in answers:
            yield {deal: Deal.BAND if answers[deal] is Deal.STRIDED else Deal.STRIDED}
        yield from ({key: value} for key, value in movers.items() if not self.has_products)
        yield from ({key: Sender.EACH} for key in senders)
        yield from ({key: not value} for key, value in answers.items() if key.kind is Kind.LINKED)

    def changed(self, trial: Trial, changes: Changes) -> Answers | None:
        """None if the user has pinned all of the changes, or they change nothing."""
        new = {
            key: value
            for key, value in changes.items()
            if self.is_open(key) and trial.answers.get(key) != value
        }
        return trial.answers | new if new else None


def _other(mover: Hashable) -> Thread:
    return Thread.READER if mover is Thread.WRITER else Thread.WRITER
