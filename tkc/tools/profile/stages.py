"""The stage that each program came from, and the schedule statements that would change it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import cast

from tkc.backends.machine.engine.state import Place
from tkc.base.schedule import Choices, Key, Kind, Spread
from tkc.base.schedule.writer import spell
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.base import label_of, ops_in
from tkc.dialects.index import CORE_X, CORE_Y
from tkc.passes.pipeline import Plan
from tkc.passes.tiling import Tile, tile_stage
from tkc.passes.tiling.context import Survey
from tkc.runtime.driver import Compiled, run_passes


def stages_of(compiled: Compiled) -> dict[str, tile.StageOp]:
    """By the names of their programs. IR that was given past `tile` has none."""
    module, passes = compiled.job.module.clone(), compiled.job.passes
    if not any(isinstance(each, Tile) for each in passes):
        return {}
    tile.kernel_of(module).schedule = ScheduleAttr(compiled.schedule)
    before_tiling = takewhile(lambda each: not isinstance(each, Tile), passes)
    run_passes(module, [each for each in before_tiling if not isinstance(each, Plan)])
    return {stage.symbol.data: stage for stage in ops_in(module, tile.StageOp)}


def stage_names(program: tile.ProgramOp) -> list[str]:
    """Where several stages have been joined, each has labelled branches."""
    labels = filter(None, map(label_of, ops_in(program, tile.IfOp)))
    return list(dict.fromkeys([*labels, program.symbol.data]))


def teams_of(program: tile.ProgramOp) -> dict[str, list[Place]]:
    """The cores of each stage, if streams have joined several into this program."""
    branches = (
        op for thread in program.threads.values() for op in thread.body.ops if isinstance(op, tile.IfOp)
    )
    return {
        label_of(branch): [
            (x, y)
            for x, y in program.cores
            if all(c.evaluate({CORE_X: x, CORE_Y: y}) for c in branch.conditions.data)
        ]
        for branch in branches
        if label_of(branch)
    }


class Knobs:
    """Most methods give a statement that differs from the stage's schedule, or nothing if there is none."""

    def __init__(self, stage: tile.StageOp | None, compiled: Compiled) -> None:
        self.stage = stage
        self._choices = Choices(compiled.schedule, stage.symbol.data if stage else "")
        self._survey = tile_stage(stage, self._choices)[1] if stage else Survey()
        self._tensors = tile.kernel_of(compiled.module).tensors

    def chosen(self, kind: Kind, name: str = "") -> object:
        return self._choices.made.get(Key(self._choices.stage, kind, name))

    def setting(self, kind: Kind, names: Iterable[str], value: object) -> str:
        """`names` is `[""]` for a statement that takes none."""
        changed = [name for name in names if self.chosen(kind, name) not in (None, value)]
        return _statement(kind, [f"{name} = {spell(value)}" if name else spell(value) for name in changed])

    def deeper(self, tensors: Iterable[str]) -> str:
        return self.setting(Kind.DEPTH, [name for name in tensors if self.chosen(Kind.DEPTH, name) == 1], 2)

    def more_reuse(self, tensor: str) -> str:
        """Longer blocks along the parallel loops that a tensor does not have."""
        own = self._dims(tensor)
        return self._longer(name for name in self._survey.parallel if name not in own)

    def larger_transfers(self, tensor: str) -> str:
        return self._longer(self._dims(tensor))

    def longer_sums(self) -> str:
        return self._longer(name for name in self._survey.blocked if name not in self._survey.parallel)

    def shorter_blocks(self) -> str:
        """Along a loop that is dealt to the cores."""
        spread = cast(Spread, self.chosen(Kind.SPREAD) or Spread())
        blocks = {name: self._block(name) for group in spread for name in group}
        longest = max(blocks, key=blocks.__getitem__, default="")
        return _statement(
            Kind.BLOCK, [f"{longest} = {blocks[longest] // 2}"] if blocks.get(longest, 0) > 1 else []
        )

    def two_dimensional(self) -> str:
        """A spread over both axes of the grid, in which each row and each column has its own sender."""
        spread, loops = cast(Spread | None, self.chosen(Kind.SPREAD)), self._long_loops()
        if len(loops) < 2 or (spread is not None and spread.x and spread.y):
            return ""
        return _statement(Kind.SPREAD, [f"{loops[-2]} over y", f"{loops[-1]} over x"])

    def keep(self) -> str:
        return _statement(
            Kind.KEEP, [name for name in self._survey.repeated if not self.chosen(Kind.KEEP, name)]
        )

    def _long_loops(self) -> list[str]:
        return [name for name, length in self._survey.parallel.items() if length > 1]

    def _dims(self, tensor: str) -> list[str]:
        return [dim.name for dim in self._tensors[tensor].type.data.dims] if tensor in self._tensors else []

    def _block(self, name: str) -> int:
        return min(cast(int, self.chosen(Kind.BLOCK, name) or 0), self._survey.blocked.get(name, 0))

    def _longer(self, loops: Iterable[str]) -> str:
        lengths = self._survey.blocked
        short = [name for name in dict.fromkeys(loops) if 0 < self._block(name) < lengths[name]]
        return _statement(
            Kind.BLOCK, [f"{name} = {min(2 * self._block(name), lengths[name])}" for name in short]
        )


def _statement(kind: Kind, clauses: list[str]) -> str:
    return f"`{kind} {', '.join(clauses)}`" if clauses else ""
