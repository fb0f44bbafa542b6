"""What there is to decide in one stage, and the plans from which a search starts."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import cast

from tkc.base.schedule import Key, Kind, Spread
from tkc.base.schedule.choices import Deal
from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.passes.base import tensors_of
from tkc.passes.plan.sizes import block_sizes
from tkc.passes.plan.trial import Tiled, Trials
from tkc.passes.tiling.outline import Answers

_DEEPEST_SEED = 8
"""Tiles along a product's own axis. Fewer leave the FPU waiting for the packer."""


class Space:
    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        _, self.survey, self.defaults = cast(Tiled, trials.tiled({}))
        self.grid = cast(tuple[int, int], self.defaults[self.key(Kind.GRID)])
        self.has_products = self.key(Kind.SUBBLOCK) in self.defaults
        tensors = trials.kernel.tensors
        self.has_shards = any(tensors[name].storage.memory.shards for name in tensors_of(trials.stage))
        self.is_dictated = not any(map(self.is_open, self.defaults))
        """As by a printed plan. What that leaves unsaid, such as `strips`, it does not want."""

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
        if self.survey.reduced.intersection(loops):
            # Each core then has all that its reductions need, as in a batch norm.
            reduced = {dim.name for op in ops_in(self.trials.stage, tile.ReduceOp) for dim in op.reduced}
            found[:0] = [Spread(all=kept)] if (kept := tuple(n for n in loops if n not in reduced)) else []
        if self.survey.spanned:
            found.insert(0, Spread(all=outer))
        if self.survey.is_uneven:
            found.insert(
                0, Spread(all=tuple(name for name in loops[::-1] if name not in self.survey.spanned))
            )
        return list(dict.fromkeys(found))

    def sizes(self, name: str, spread: Spread) -> tuple[int, ...]:
        groups = zip(spread, (*self.grid, math.prod(self.grid)), strict=True)
        group, cores = next(((group, cores) for group, cores in groups if name in group), ((name,), 1))
        alongside = math.prod(self.survey.parallel[other] for other in group if other != name)
        is_swept = name not in self.survey.parallel or (cores == 1 and not self.has_products)
        return block_sizes(self.survey.blocked[name], cores, alongside, is_swept)

    def seed(self, spread: Spread, largest: int) -> Answers:
        """Blocks of up to `largest` tiles a side. Padding a reduced axis costs masks as well as work."""
        answers: dict[Key, Hashable] = {self.key(Kind.SPREAD): spread}
        last = next(reversed(self.survey.parallel), "")
        for name in self.survey.blocked:
            if name not in self.survey.parallel:
                most = min(largest, _DEEPEST_SEED) if self.has_products else largest
            else:
                most = largest if self.has_products or name == last else 1
            sizes = [1, *(size for size in self.sizes(name, spread) if size <= most)]
            is_reduced, length = name not in self.survey.parallel, self.survey.blocked[name]
            even = [size for size in sizes if is_reduced and length % size == 0 and 2 * size >= most]
            answers[self.key(Kind.BLOCK, name)] = max(even or sizes)
        answers |= {
            self.key(Kind.BLOCK, name): self.survey.blocked[name]
            for name in self.survey.spanned & {*self.survey.blocked}
        }
        if self.survey.stacked and all(name in self.survey.blocked for name in self.survey.stacked):
            outer, rows = self.survey.stacked
            several = max(n for n in range(1, largest + 1) if self.survey.blocked[outer] % n == 0)
            answers |= {self.key(Kind.BLOCK, outer): several, self.key(Kind.BLOCK, rows): largest // several}
        if self.survey.is_uneven and not self.survey.has_source_loops:
            answers[self.key(Kind.DEAL)] = Deal.BACKWARDS
        return answers

    def keeping(self, answers: Answers, room: int, only_reads: bool = False) -> Answers:
        """`answers`, with whatever they repeat and leave undecided kept if there seems to be room."""
        answers = dict(answers)
        while isinstance(tiled := self.trials.tiled(answers), Tiled):
            undecided = {
                key: repeat
                for name, repeat in tiled.survey.repeated.items()
                if (key := self.key(Kind.KEEP, name)) not in answers
                and self.is_open(key)
                and (repeat.is_read or not only_reads)
            }
            if all(repeat.bytes > room for repeat in undecided.values()):
                break
            for key, repeat in undecided.items():
                answers[key] = repeat.bytes <= room
                room -= repeat.bytes * (repeat.bytes <= room)
                # Keeping a computed value may end the repeats of everything behind it.
                if answers[key] and not repeat.is_read:
                    break
        return answers
