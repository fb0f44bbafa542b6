"""The space of one stage's plans: where a search starts, and the steps that it can take."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import cast

from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.formats import DType, ceil_div
from tkc.passes.plan.sizes import block_sizes
from tkc.passes.plan.trial import Answers, Trial, Trials
from tkc.placement import Sender, Thread
from tkc.schedule import Key, Kind, Spread
from tkc.schedule.choices import Deal

Changes = dict[Key, Hashable]

_DEEPEST_SEED = 8
"""Tiles along a product's own axis. Fewer leave the FPU waiting for the packer."""
_MOST_STRIPS = 16
_READER_SHARES = 0.27, 0.38
_SHORT_CYCLES = 30_000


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

    def sizes(self, name: str, spread: Spread) -> tuple[int, ...]:
        groups = zip(spread, (*self.grid, math.prod(self.grid)), strict=True)
        group, cores = next(((group, cores) for group, cores in groups if name in group), ((name,), 1))
        alongside = math.prod(self.survey.parallel[other] for other in group if other != name)
        return block_sizes(self.survey.blocked[name], cores, alongside, name not in self.survey.parallel)

    def seed(self, spread: Spread, largest: int) -> Answers:
        """Blocks of up to `largest` tiles a side."""
        answers: Changes = {self.key(Kind.SPREAD): spread}
        last = next(reversed(self.survey.parallel), "")
        for name in self.survey.blocked:
            if name not in self.survey.parallel:
                most = min(largest, _DEEPEST_SEED) if self.has_products else largest
            else:
                most = largest if self.has_products or name == last else 1
            answers[self.key(Kind.BLOCK, name)] = max(s for s in [1, *self.sizes(name, spread)] if s <= most)
        return answers

    def keeping(self, answers: Answers, room: int, only_reads: bool = False) -> Answers:
        """`answers`, with whatever they repeat and leave undecided kept if there seems to be room."""
        answers = dict(answers)
        while True:
            survey, _ = self.trials.survey(answers)
            undecided = {
                key: repeat
                for name, repeat in survey.repeated.items()
                if (key := self.key(Kind.KEEP, name)) not in answers
                and self.is_open(key)
                and (repeat.is_read or not only_reads)
            }
            if all(repeat.bytes > room for repeat in undecided.values()):
                return answers
            for key, repeat in undecided.items():
                answers[key] = repeat.bytes <= room
                room -= repeat.bytes * (repeat.bytes <= room)
                # Keeping a computed value may end the repeats of everything behind it.
                if answers[key] and not repeat.is_read:
                    break

    def blocks(self, trial: Trial) -> dict[Key, int]:
        return {
            key: size for key, size in _counts(trial, Kind.BLOCK).items() if key.name in self.survey.blocked
        }

    def resized(self, trial: Trial, key: Key, step: int) -> Changes:
        """A block's size, so many places up or down the list of those worth a trial."""
        sizes = self.sizes(key.name, cast(Spread, trial.answers[self.key(Kind.SPREAD)]))
        now = cast(int, trial.answers.get(key, 0))
        beyond = [size for size in sizes[:: 1 if step > 0 else -1] if (size - now) * step > 0]
        return {key: beyond[abs(step) - 1]} if now and len(beyond) >= abs(step) else {}

    def next_sizes(self, trial: Trial, key: Key, direction: int) -> Iterator[Changes]:
        """The next size, and the one after if that suits a product's subblocks better."""
        near, far = (self.resized(trial, key, direction * step) for step in (1, 2))
        yield near
        is_product_side = self.has_products and key.name in self.survey.parallel
        if far and is_product_side and math.gcd(cast(int, far[key]), 4) > math.gcd(cast(int, near[key]), 4):
            yield far

    def fates(self, trial: Trial, l1_budget: int) -> Iterator[Changes]:
        for name, repeat in trial.survey.repeated.items():
            if repeat.is_kept or repeat.bytes < l1_budget:
                yield {self.key(Kind.KEEP, name): not repeat.is_kept}

    def routes(self, trial: Trial) -> Iterator[Changes]:
        """Changes to which thread and which core moves what."""
        answers = trial.answers
        movers = {key: _other(value) for key, value in answers.items() if key.kind is Kind.MOVER}
        from_dram = [
            key for key, value in answers.items() if key.kind is Kind.SENDER and value is Sender.FIRST
        ]
        spread = cast(Spread, answers[self.key(Kind.SPREAD)])
        if len(set(movers.values())) > 1:
            yield dict.fromkeys(movers, Thread.READER) | dict.fromkeys(
                from_dram if spread.x else (), Sender.DIAGONAL
            )
            yield dict(movers) if spread.all else {}
        else:
            yield {self.key(Kind.MOVER, name): mover for name, mover in trial.survey.usual_movers.items()}
            shared = [self.key(Kind.MOVER, key.name) for key in answers if key.kind is Kind.SENDER]
            yield dict.fromkeys(shared if spread.all else (), Thread.WRITER)
        yield from ({key: Sender.EACH} for key in answers if key.kind is Kind.SENDER and self.is_short(trial))

    def is_short(self, trial: Trial) -> bool:
        """Whether handshakes may take longer than the reads that they save."""
        return trial.estimate.cycles < _SHORT_CYCLES

    def buffers(self, trial: Trial) -> Iterator[Changes]:
        """Changes to how far one thread can run ahead of another."""
        if self.survey.has_source_loops and (deal := self.key(Kind.DEAL)) in trial.answers:
            yield from ({deal: each} for each in Deal)
        if self.has_products:
            slots = self.trials.target.dst_tiles // (
                2 if trial.answers[self.key(Kind.DST)] is DType.F32 else 1
            )
            if len(ops_in(self.trials.stage, tile.MatmulOp)) > 1:
                yield from ({self.key(Kind.SUBBLOCK): shape} for shape in ((2, slots // 2), (1, slots)))
            yield self.in_strips(trial, may_wait=False)
            yield from self.assisted(trial)
            return
        sweep = self.sweep_blocks(trial)
        for key in _counts(trial, Kind.DEPTH):
            deeper = (sweep // 2, sweep * 3 // 4, sweep) if self.is_written(trial, key) else (sweep,)
            yield from ({key: max(2, depth)} for depth in (2, *deeper))

    def is_written(self, trial: Trial, key: Key) -> bool:
        return self.key(Kind.MOVER, key.name) not in trial.answers

    def sweep_blocks(self, trial: Trial) -> int:
        """Room for a whole sweep's blocks lets one row's transfers go on all through the next row's work."""
        last = next(reversed(self.survey.parallel), "")
        size = cast(int, trial.answers.get(self.key(Kind.BLOCK, last), 1))
        return ceil_div(self.survey.blocked.get(last, 1), size)

    def in_strips(self, trial: Trial, may_wait: bool) -> Changes:
        """Results leave in strips. If compute `may_wait` for the writer, their buffers hold only two."""
        changes: Changes = {}
        for name, rows in trial.survey.finished.items():
            if rows > 2 and self.key(Kind.STRIPS, name) not in trial.answers:
                count = _strip_count(rows)
                changes[self.key(Kind.STRIPS, name)] = count
                changes[self.key(Kind.DEPTH, name)] = 2 if may_wait else count
        return changes

    def assisted(self, trial: Trial) -> Iterator[Changes]:
        """The reader writes about its NoC's share of each result."""
        for share in _READER_SHARES:
            changes: Changes = {}
            for name, rows in trial.survey.finished.items():
                if assist := round((count := _strip_count(rows)) * share - 0.1):
                    answers = {Kind.STRIPS: count, Kind.ASSIST: assist, Kind.DEPTH: count}
                    changes |= {self.key(kind, name): value for kind, value in answers.items()}
            yield changes

    def smaller(self, trial: Trial) -> Iterator[Changes]:
        """Changes that may save L1, the most often harmless first."""
        depths = {key: depth for key, depth in _counts(trial, Kind.DEPTH).items() if depth > 1}
        written = [key for key in depths if self.is_written(trial, key)]
        yield self.in_strips(trial, may_wait=True)
        yield {key: 2 if depths[key] > 2 and self.has_products else depths[key] * 3 // 4 for key in written}
        for mover in (Thread.WRITER, Thread.READER):
            # Streams that take turns on one thread keep it busy with one block each.
            own = [key for key in depths if trial.answers.get(self.key(Kind.MOVER, key.name)) is mover]
            yield dict.fromkeys(own, 1) if len(own) > 1 else {}
        for key, size in sorted(
            self.blocks(trial).items(), key=lambda item: item[0].name in self.survey.parallel
        ):
            sizes = self.sizes(key.name, cast(Spread, trial.answers[self.key(Kind.SPREAD)]))
            yield {key: max(s for s in [1, *sizes] if s <= max(1, size * 3 // 4))}
        yield from ({key: False} for key, value in trial.answers.items() if key.kind is Kind.KEEP and value)
        yield from ({key: 1} for key in depths if key not in written)

    def fine(self, trial: Trial) -> Iterator[Changes]:
        """Changes whose effect on a shared NoC only the engine can tell."""
        answers, blocks = trial.answers, self.blocks(trial)
        reduced = [key for key in blocks if key.name not in self.survey.parallel]
        for step in (-1, 1):
            yield from (self.resized(trial, key, step) for key in reduced or blocks)
        yield from self.assisted(trial)
        yield from self.routes(trial)
        movers = {key: _other(value) for key, value in answers.items() if key.kind is Kind.MOVER}
        yield dict(movers) if len(set(movers.values())) > 1 else {}
        senders = [
            key for key, value in answers.items() if key.kind is Kind.SENDER and value is not Sender.EACH
        ]
        yield dict.fromkeys((key for key in senders if answers[key] is Sender.FIRST), Sender.DIAGONAL)
        depths = _counts(trial, Kind.DEPTH)
        yield {key: 2 * depth for key, depth in depths.items()}
        yield self.in_strips(trial, may_wait=False)
        if (deal := self.key(Kind.DEAL)) in answers:
            yield {deal: Deal.BAND if answers[deal] is Deal.STRIDED else Deal.STRIDED}
        for step in (-1, 1) if reduced else ():
            yield from (self.resized(trial, key, step) for key in blocks if key not in reduced)
        yield from ({key: depth + 1} for key, depth in depths.items() if not self.has_products)
        yield {key: not value for key, value in answers.items() if key.kind is Kind.LINKED}

    def changed(self, trial: Trial, changes: Changes) -> Answers | None:
        """None if the user has pinned all of the changes, or they change nothing."""
        new = {
            key: value
            for key, value in changes.items()
            if self.is_open(key) and trial.answers.get(key) != value
        }
        if not new:
            return None
        # The subblock that suits one block need not divide another.
        is_resized = any(key.kind is Kind.BLOCK for key in new)
        return {k: v for k, v in trial.answers.items() if not (is_resized and k.kind is Kind.SUBBLOCK)} | new


def _strip_count(rows: int) -> int:
    return max(count for count in range(1, _MOST_STRIPS + 1) if rows % count == 0)


def _counts(trial: Trial, kind: Kind) -> dict[Key, int]:
    return {key: cast(int, value) for key, value in trial.answers.items() if key.kind is kind}


def _other(mover: Hashable) -> Thread:
    return Thread.READER if mover is Thread.WRITER else Thread.WRITER
