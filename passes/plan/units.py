"""The ways to cut a pipeline's work into units, so that each stage needs only its producers' same unit."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import cast

from tkc.base.schedule import Choices, Key, Kind, Schedule, Spread
from tkc.dialects import tile
from tkc.passes.device.streams import slabs_of
from tkc.passes.device.streams.graph import CannotStream, Pipeline
from tkc.passes.device.streams.slabs import Slab, slab_of, units_of
from tkc.passes.tiling import Obstacle, Survey, try_tiling

Answers = dict[Key, Hashable]

_BLOCKS = 8, 4, 2, 1
"""The tiles that a unit may have along its innermost loop."""


@dataclass(frozen=True)
class Cutting:
    answers: Answers
    """Each stage's spread, and the blocks of its loops."""
    units: int
    slabs: dict[str, Slab]


class Cutter:
    def __init__(self, pipeline: Pipeline[tile.StageOp], pins: Schedule) -> None:
        self.pipeline, self.pins = pipeline, pins
        self.kernel = tile.kernel_of(pipeline.stages[0])
        self.refusal: CannotStream | None = None
        """Why the likeliest cutting does not work."""
        self._surveys = [*filter(None, map(self._survey, pipeline.stages))]
        self._programs: dict[tuple[int, frozenset[tuple[Key, Hashable]]], tile.ProgramOp | None] = {}

    def cuttings(self) -> list[Cutting]:
        """Failing all else, each stage is one unit."""
        if len(self._surveys) < len(self.pipeline.stages):
            return []
        pinned = [cast(int, size) for key, size in self.pins.answers.items() if key.kind is Kind.BLOCK]
        found = {
            frozenset(cutting.answers.items()): cutting
            for block in dict.fromkeys((*pinned, *_BLOCKS))
            for cutting in self._extend({}, [], block)
        }
        return list(found.values() or self._extend({}, [], None))

    def _survey(self, stage: tile.StageOp) -> Survey | None:
        """Units change a stage's loops, so what could be tiled alone may not be here."""
        tiled = try_tiling(stage, Choices(self.pins, stage.symbol.data))
        if not isinstance(tiled, Obstacle):
            return tiled[1]
        name = self.pipeline.streams[0].tensor
        self.refusal = CannotStream(self.kernel, name, str(tiled), f"spill `{tiled.label}` or `{name}`")
        return None

    def _extend(
        self, answers: Answers, programs: list[tile.ProgramOp], block: int | None
    ) -> Iterator[Cutting]:
        """For each spread of the first stage, the first spreads of the later ones that go with it."""
        number = len(programs)
        if number == len(self.pipeline.stages):
            try:
                joined = Pipeline(programs, self.pipeline.streams, self.pipeline.overwritten)
                yield Cutting(answers, units_of(programs[0]), slabs_of(self.kernel, joined))
            except CannotStream as refusal:
                self.refusal = self.refusal or refusal
            return
        for own in self._options(number, block):
            program = self._tiled(number, own)
            if program is None or not self._follows(programs, program):
                continue
            if (cutting := next(self._extend(answers | own, [*programs, program], block), None)) is not None:
                yield cutting

    def _follows(self, earlier: list[tile.ProgramOp], program: tile.ProgramOp) -> bool:
        try:
            for link in self.pipeline.streams:
                if link.reader == len(earlier):
                    slab_of(self.kernel, link, earlier[link.writer], program)
        except CannotStream as refusal:
            self.refusal = self.refusal or refusal
            return False
        return True

    def _options(self, number: int, block: int | None) -> Iterator[Answers]:
        name, survey = self.pipeline.names[number], self._surveys[number]
        loops = tuple(loop for loop, length in survey.parallel.items() if length > 1)
        spreads = [loops[:count] for count in range(1, len(loops) + 1)]
        if len(loops) > 1:
            # For a stage that works down the columns, or on a transpose.
            spreads += [(*loops[:-2], loops[-1]), (*loops[:-2], loops[-1], loops[-2])]
        choices = Choices(self.pins, name)
        if self.pins.find(Key(name, Kind.SPREAD)) is not None:
            pinned = choices.peek(Kind.SPREAD, "", Spread())
            spreads = [(*pinned.y, *pinned.x, *pinned.all)]
        elif block is None or not loops:
            spreads = [()]
        for spread in dict.fromkeys(spreads):
            blocked = [loop for loop in spread if loop in survey.blocked]
            sizes = dict.fromkeys(blocked, 1) | dict.fromkeys(blocked[-1:], block or 1)
            dealt: Answers = {Key(name, Kind.SPREAD): choices.peek(Kind.SPREAD, "", Spread(all=spread))}
            yield dealt | {
                Key(name, Kind.BLOCK, loop): choices.peek(Kind.BLOCK, loop, min(size, survey.blocked[loop]))
                for loop, size in sizes.items()
            }

    def _tiled(self, number: int, answers: Answers) -> tile.ProgramOp | None:
        key = number, frozenset(answers.items())
        if key not in self._programs:
            stage = self.pipeline.stages[number]
            tiled = try_tiling(stage, Choices(self.pins.over(answers), stage.symbol.data))
            self._programs[key] = None if isinstance(tiled, Obstacle) else tiled[0]
        return self._programs[key]


def by_promise(cuttings: list[Cutting], cores: int) -> list[Cutting]:
    """A small unit spends its time in handshakes. With too few, cores wait while the pipeline fills."""

    def waste(cutting: Cutting) -> float:
        smallest = min(slab.tiles for slab in cutting.slabs.values())
        return (1 + 0.5 / smallest) * (1 + cores / cutting.units)

    return sorted(cuttings, key=waste)
