"""The stage that each program came from, the schedule statements that would change it, and their gain."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import takewhile
from typing import cast

from tkc.backends.engine.limits import buffer_bytes
from tkc.backends.engine.state import Place
from tkc.diagnostics import KernelError, Span
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.base import label_of, ops_in
from tkc.dialects.index import CORE_X, CORE_Y
from tkc.driver import Compiled, run_passes
from tkc.passes.lowering import TO_DEVICE
from tkc.passes.pipeline import pipeline
from tkc.passes.plan import Plan
from tkc.passes.tile import NeedsSpill, Tile, tile_stage
from tkc.profile.census import Census
from tkc.schedule import Choices, Key, Kind, Schedule, Spread, read_schedules
from tkc.schedule.writer import spell


def stages_of(compiled: Compiled) -> dict[str, tile.StageOp]:
    """By the names of their programs."""
    module = compiled.job.module.clone()
    tile.kernel_of(module).schedule = ScheduleAttr(compiled.schedule)
    before_tiling = takewhile(
        lambda each: not isinstance(each, Tile), pipeline(compiled.job.options.disabled)
    )
    run_passes(module, [each for each in before_tiling if not isinstance(each, Plan)])
    return {stage.symbol.data: stage for stage in ops_in(module, tile.StageOp)}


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


class Statement(str):
    """One line of a stage's schedule, in backticks."""

    @property
    def only_adds_overlap(self) -> bool:
        """The roofline takes perfect overlap for granted, so it cannot see what such a statement gains."""
        return self.startswith(f"`{Kind.DEPTH} ")


class Knobs:
    """Most methods give a statement that differs from the stage's schedule, or nothing if there is none."""

    def __init__(self, stage: tile.StageOp, compiled: Compiled, l1_room: int | None) -> None:
        """`l1_room` is what its buffers may take; None for a streamed stage, which cannot be tried alone."""
        self._stage, self._l1_room, self._disabled = stage, l1_room, compiled.job.options.disabled
        self._choices = Choices(compiled.schedule, stage.symbol.data)
        _, self._survey = tile_stage(stage, self._choices)
        self._tensors = tile.kernel_of(stage).tensors

    def saving(self, statement: Statement) -> float | None:
        """The share of the stage's roofline time that it saves; None if the result would not compile."""
        (block,) = read_schedules(f"schedule _ {{ {statement.strip('`')} }}", Span("<advice>", 1, 1))
        changes = {
            key._replace(stage=self._choices.stage): value for key, value in block.schedule.answers.items()
        }
        try:
            changed = self._roofline_cycles(self._choices.made | changes)
        except (KernelError, NeedsSpill):
            return None
        return None if changed is None or self._today is None else 1 - changed / self._today

    @cached_property
    def _today(self) -> float | None:
        return self._roofline_cycles(self._choices.made)

    def _roofline_cycles(self, answers: dict[Key, Hashable]) -> float | None:
        if self._l1_room is None:
            return None
        kernel = tile.kernel_of(self._stage)
        program, _ = tile_stage(self._stage, Choices(Schedule(answers), self._choices.stage))
        kernel.body.block.add_op(program)
        try:
            for each in TO_DEVICE:
                if each.name not in self._disabled:
                    each.rewrite(program)
            if buffer_bytes(program) > self._l1_room:
                return None
            return Census(program).roofline_cycles + kernel.target.compute.launch_cycles
        finally:
            program.detach()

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
    return Statement(f"`{kind} {', '.join(clauses)}`") if clauses else ""
