"""The steps that a search can take from one plan."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar, cast

from tkc.base.formats import ceil_div
from tkc.base.placement import Sender, Thread
from tkc.base.schedule import Key, Kind, Spread
from tkc.base.schedule.choices import Deal
from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.passes.plan.space import Space
from tkc.passes.plan.trial import Trial
from tkc.passes.tiling.outline import Answers

T = TypeVar("T")
Changes = Mapping[Key, Hashable]

_MOST_STRIPS = 16
_READER_SHARES = 0.25, 0.36
"""About NoC 0's part of what both NoCs can write, on the two kinds of chip."""
_BUSY_DRAM = 0.25
"""A share of its peak. With less traffic, the links to it hold nothing up."""
_PILED, _WHOLE_PANEL = 16, 4096
"""Blocks of a stream, and more tiles than L1 holds."""
_SHORT_CYCLES = 30_000
"""In a shorter program or round, handshakes may take longer than the reads that they save."""


class Moves:
    def __init__(self, space: Space, trial: Trial) -> None:
        self.space, self.trial, self.key = space, trial, space.key
        self.spread = cast(Spread, trial.answers[self.key(Kind.SPREAD)])
        self.blocks = {k: v for k, v in self._of(Kind.BLOCK, int).items() if k.name in space.survey.blocked}
        self.reduced = [key for key in self.blocks if key.name not in space.survey.parallel]
        self.movers, self.senders = self._of(Kind.MOVER, Thread), self._of(Kind.SENDER, Sender)
        self.depths = self._of(Kind.DEPTH, int)
        self.written = [key for key in self.depths if self.key(Kind.MOVER, key.name) not in self.movers]

    def _of(self, kind: Kind, _: type[T]) -> dict[Key, T]:
        return {key: cast(T, value) for key, value in self.trial.answers.items() if key.kind is kind}

    def apply(self, changes: Changes) -> Answers | None:
        """None if the user has pinned all of the changes, or they change nothing."""
        answers = self.trial.answers
        new = {
            key: value
            for key, value in changes.items()
            if self.space.is_open(key) and answers.get(key) != value
        }
        if not new:
            return None
        growth = math.prod(cast(int, new[key]) / size for key, size in self.blocks.items() if key in new)
        if growth == 1:
            return answers | new
        # Another block wants another subblock, and a deep buffer is there to hold so many tiles.
        resized = {key: value for key, value in answers.items() if key.kind is not Kind.SUBBLOCK}
        deep = {key: depth for key, depth in self.depths.items() if depth > 2 and not self.space.has_products}
        return resized | {key: max(2, int(depth / growth)) for key, depth in deep.items()} | new

    def resized(self, key: Key, step: int) -> Mapping[Key, int]:
        """A block's size, so many places up or down the list of those worth a trial."""
        sizes = self.space.sizes(key.name, self.spread)[:: 1 if step > 0 else -1]
        beyond = [size for size in sizes if key in self.blocks and (size - self.blocks[key]) * step > 0]
        return {key: beyond[abs(step) - 1]} if len(beyond) >= abs(step) else {}

    def next_sizes(self, key: Key, direction: int) -> Iterator[Changes]:
        """The next size, and the one after if that suits a product's subblocks better, or needs no masks."""
        near, far = (self.resized(key, direction * step) for step in (1, 2))
        yield near
        if far and key in self.reduced and self.space.survey.blocked[key.name] % near[key]:
            yield far
        elif far and self.space.has_products and key not in self.reduced:
            yield far if math.gcd(far[key], 4) > math.gcd(near[key], 4) else {}

    def fates(self, l1_budget: int) -> Iterator[Changes]:
        for name, repeat in self.trial.survey.repeated.items():
            if repeat.is_kept or repeat.bytes < l1_budget:
                yield {self.key(Kind.KEEP, name): not repeat.is_kept}

    def routes(self) -> Iterator[Changes]:
        """Changes to which thread and which core moves what."""
        yield self.crossing()
        if len(set(self.movers.values())) > 1:
            yield {**dict.fromkeys(self.movers, Thread.READER), **(self.diagonal() if self.spread.x else {})}
            yield self.swapped() if self.spread.all else {}
        else:
            yield {
                self.key(Kind.MOVER, name): mover for name, mover in self.trial.survey.usual_movers.items()
            }
            yield {self.key(Kind.MOVER, key.name): Thread.WRITER for key in self.senders if self.spread.all}
            if self.spread.all and len(self.senders) > 1 and self.trial.estimate.cycles < _SHORT_CYCLES:
                # A bias need not wait its turn behind the weights.
                yield {self.key(Kind.MOVER, next(reversed(self.senders)).name): Thread.WRITER}
        yield from ({key: not value} for key, value in self._of(Kind.TURNS, bool).items())
        if self.trial.estimate.cycles < _SHORT_CYCLES * self.space.trials.stage.times:
            yield from ({key: Sender.EACH} for key in self.senders)

    @property
    def _is_dram_busy(self) -> bool:
        target, estimate = self.space.trials.target, self.trial.estimate
        return estimate.dram_bytes / estimate.cycles * target.clock_ghz > _BUSY_DRAM * target.dram_peak_gb_s

    def ahead_of_streams(self) -> Changes:
        """What all cores share comes at once, while the blocks that each has for itself pile up."""
        tensors, shared = self.space.trials.kernel.tensors, {key.name for key in self.senders}
        if not (
            self.spread.all and self.space.has_products and self._is_dram_busy and shared <= tensors.keys()
        ):
            return {}
        nbytes = sum(tensors[name].storage.bytes for name in shared)
        if not 0 < nbytes < self.space.trials.target.l1_bytes * 2 // 3:
            return {}
        own = (key for key in self.depths if key not in self.written and key.name not in shared)
        changes: dict[Key, Hashable] = dict.fromkeys(own, _PILED)
        for name in shared:
            changes |= {self.key(Kind.KEEP, name): True, self.key(Kind.BATCH, name): _WHOLE_PANEL}
        return changes

    def crossing(self) -> Changes:
        key = self.key(Kind.CROSS)
        return {key: key not in self.trial.answers} if self._is_dram_busy else {}

    def diagonal(self) -> Changes:
        return {key: Sender.DIAGONAL for key, sender in self.senders.items() if sender is Sender.FIRST}

    def swapped(self) -> Changes:
        other = {Thread.READER: Thread.WRITER, Thread.WRITER: Thread.READER}
        return {key: other[mover] for key, mover in self.movers.items()}

    def deals(self) -> Iterator[Changes]:
        if (key := self.key(Kind.DEAL)) in self.trial.answers:
            is_uneven = self.space.survey.is_uneven
            yield from ({key: deal} for deal in (Deal if is_uneven else (Deal.STRIDED, Deal.BAND)))

    def overlaps(self) -> Iterator[Changes]:
        """Changes to how far one thread, or one stage of compute, can run ahead of another."""
        if self.space.has_products:
            if len(ops_in(self.space.trials.stage, tile.MatmulOp)) > 1:
                slots = self.trial.dst_slots
                yield from ({self.key(Kind.SUBBLOCK): shape} for shape in ((2, slots // 2), (1, slots)))
            yield self.in_strips(may_wait=False)
            yield from self.assisted()
            return
        # Room for a whole sweep's blocks lets one row's transfers go on all through the next row's work.
        last = next(reversed(self.space.survey.parallel), "")
        sweep = ceil_div(
            self.space.survey.blocked.get(last, 1), self.blocks.get(self.key(Kind.BLOCK, last), 1)
        )
        for key in self.depths:
            is_kept = self.trial.answers.get(self.key(Kind.KEEP, key.name), False)
            deeper = (
                (sweep // 2, sweep * 3 // 4, sweep) if key in self.written else () if is_kept else (sweep,)
            )
            yield from ({key: max(2, depth)} for depth in (2, *deeper))

    def strip_counts(self) -> dict[str, int]:
        return {
            name: max(count for count in range(1, _MOST_STRIPS + 1) if rows % count == 0)
            for name, rows in self.trial.survey.finished.items()
        }

    def in_strips(self, may_wait: bool) -> Changes:
        """Results leave in strips. If compute `may_wait` for the writer, their buffers hold only two."""
        return {
            self.key(kind, name): value
            for name, count in self.strip_counts().items()
            if count > 2 and self.key(Kind.STRIPS, name) not in self.trial.answers
            for kind, value in ((Kind.STRIPS, count), (Kind.DEPTH, 2 if may_wait else count))
        }

    def assisted(self) -> Iterator[Changes]:
        """The reader writes about its NoC's share of each result."""
        for share in _READER_SHARES:
            yield {
                self.key(kind, name): value
                for name, count in self.strip_counts().items()
                if count > 2
                for kind, value in (
                    (Kind.STRIPS, count),
                    (Kind.ASSIST, round(count * share)),
                    (Kind.DEPTH, count),
                )
            }

    def smaller(self) -> Iterator[Changes]:
        """Changes that may save L1, the most often harmless first."""
        deep = {key: depth for key, depth in self.depths.items() if depth > 1}
        yield self.in_strips(may_wait=True)
        yield {
            key: 2 if depth > 2 and self.space.has_products else depth * 3 // 4
            for key, depth in deep.items()
            if key in self.written
        }
        for mover in (Thread.WRITER, Thread.READER):
            # Streams that take turns on one thread keep it busy with one block each.
            own = [key for key in deep if self.movers.get(self.key(Kind.MOVER, key.name)) is mover]
            yield dict.fromkeys(own, 1) if len(own) > 1 else {}
        for key in sorted(self.blocks, key=lambda key: key not in self.reduced):
            sizes = self.space.sizes(key.name, self.spread)
            yield {key: max((size for size in sizes if size <= self.blocks[key] * 3 // 4), default=1)}
        yield from ({key: False} for key, is_kept in self._of(Kind.KEEP, bool).items() if is_kept)
        yield from ({key: 1} for key in deep if key not in self.written)
        yield dict.fromkeys(self._of(Kind.TURNS, bool), False)

    def fine(self) -> Iterator[Changes]:
        """Changes whose effect on a shared NoC only the engine can tell."""
        for direction in (-1, 1):
            yield from (
                each for key in self.reduced or self.blocks for each in self.next_sizes(key, direction)
            )
        yield from self.assisted()
        yield from self.routes()
        yield self.swapped() if len(set(self.movers.values())) > 1 else {}
        yield self.diagonal()
        yield {key: 2 * depth for key, depth in self.depths.items()}
        yield self.in_strips(may_wait=False)
        yield from self.deals()
        yield from (self.resized(key, step) for step in (-1, 1) for key in self.blocks)
        yield from ({key: depth + 1} for key, depth in self.depths.items() if not self.space.has_products)
