"""Cuts one kernel in many ways, to compare them, and finds the cuts without which it cannot be tiled.

Cutting only groups ops. A stage is built if no earlier cut had it, and tiled if its outline is new. What
stands in the way of that is an answer, which names the value to spill.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from tkc.base.placement import Memory
from tkc.base.schedule import Choices, Key, Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.passes.base import collect_remarks
from tkc.passes.tensor.cut_graph import Graph
from tkc.passes.tensor.partition import Cut, Part, partition
from tkc.passes.tensor.split_reductions import split_reductions
from tkc.passes.tiling import Obstacle, try_tiling
from tkc.passes.tiling.outline import Answers, Outline, Renaming

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Stage(Generic[T]):
    name: str
    outline: Outline
    found: T
    """What was learnt from the first stage with this outline."""
    renaming: Renaming
    """From that stage's names."""

    @property
    def tensors(self) -> list[str]:
        return list(dict.fromkeys(each.symbol for each in self.outline.tensors))


class Staged(NamedTuple, Generic[T]):
    cut: Cut
    stages: list[Stage[T]]
    forced: dict[Key, Obstacle]
    """The spills that were not asked for, and the reason for each."""
    blocked: Obstacle | None
    """One that no spill can remove. Then its stage is missing."""


class Stager(Generic[T]):
    """It works on one copy of the kernel. A stage is built only if no earlier cut had it, and `examine`
    sees only the first with each outline, in a kernel of its own."""

    def __init__(
        self, kernel: tile.KernelOp, pins: Schedule, examine: Callable[[tile.StageOp, Outline], T | Obstacle]
    ) -> None:
        self._graph, self._examine = Graph(kernel.clone(), Choices(pins)), examine
        self._pins, self._pins_of = pins, pins.by_stage()
        self._first: dict[Hashable, tuple[Outline, T | Obstacle]] = {}
        self._stages: dict[Hashable, Stage[T] | Obstacle] = {}

    def cut(
        self, answers: Answers, places: Callable[[Cut], Mapping[str, Memory]] = lambda _: {}
    ) -> Staged[T]:
        """As the pins and then `answers` say, and wherever else it must be. `places` has the last word."""
        forced: dict[Key, Obstacle] = {}
        while True:
            asked = self._pins.over({**answers, **dict.fromkeys(forced, True)})
            cut = Cut(self._graph, Choices(asked))
            cut.move(places(cut))
            verdicts = [self._stage(cut, part) for part in cut.parts]
            obstacles = [each for each in verdicts if isinstance(each, Obstacle)]
            spills = {Key("", Kind.SPILL, each.label): each for each in obstacles if not each.loops}
            spills = {
                k: each for k, each in spills.items() if not (asked.answers.get(k) or k in self._pins.answers)
            }
            if not spills:
                stages = [each for each in verdicts if isinstance(each, Stage)]
                return Staged(cut, stages, forced, next(iter(obstacles), None))
            forced |= spills

    def only_cut(self, answers: Answers) -> Cut:
        """With no stage built, and so with no forced spills."""
        return Cut(self._graph, Choices(self._pins.over(answers)))

    def _stage(self, cut: Cut, part: Part) -> Stage[T] | Obstacle:
        if (identity := cut.identity(part)) not in self._stages:
            op = cut.build(part)
            outline = Outline(op, cut.storages, self._pins_of(part.name))
            if outline.exact not in self._first:
                self._put_in_kernel(op, cut, {each.symbol for each in outline.tensors})
                self._first[outline.exact] = outline, self._examine(op, outline)
            first, found = self._first[outline.exact]
            renaming = first.renaming_to(outline)
            if isinstance(found, Obstacle):
                label, *loops = map(renaming.value, (found.label, *found.loops))
                self._stages[identity] = found._replace(label=label, loops=tuple(loops))
            else:
                self._stages[identity] = Stage(part.name, outline, found, renaming)
        return self._stages[identity]

    def _put_in_kernel(self, stage: tile.StageOp, cut: Cut, used: set[str]) -> None:
        whole = self._graph.kernel
        held = {name for name in cut.arguments if cut.storages[name].memory.in_l1}
        tensors = [cut.declaration(name) for name in cut.storages if name in used or name in held]
        ops = [*tensors, *(op.clone() for op in whole.parameters.values()), stage]
        tile.KernelOp(whole.symbol.data, whole.target_name.data, whole.precision.data, ops).at(whole)


def _to_tiling(stage: tile.StageOp, choices: Choices) -> Obstacle | None:
    return tiled if isinstance(tiled := try_tiling(stage, choices), Obstacle) else None


def forced_cuts(
    kernel: tile.KernelOp,
    schedule: Schedule,
    obstacle: Callable[[tile.StageOp, Choices], Obstacle | None] = _to_tiling,
) -> Staged[None]:
    """With no search, and even where the schedule says to fuse."""
    spills = {key: value for key, value in schedule.answers.items() if key.kind is Kind.SPILL}
    pins = Schedule(
        {key: schedule.answers[key] for key in schedule.answers if key not in spills}, schedule.spans
    )
    return Stager[None](kernel, pins, lambda op, _: obstacle(op, Choices(pins, op.symbol.data))).cut(spills)


def in_stages(kernel: tile.KernelOp, schedule: Schedule) -> list[tile.StageOp]:
    """Those of a copy, as the passes will make them."""
    copy = kernel.clone()
    with collect_remarks():
        split_reductions(copy, Choices(schedule))
    partition(copy, Choices(schedule))
    return ops_in(copy, tile.StageOp)


def cut_where_forced(kernel: tile.KernelOp, schedule: Schedule) -> list[tile.StageOp]:
    """Adds the spills to `schedule`."""
    schedule.answers |= dict.fromkeys(forced_cuts(kernel, schedule).forced, True)
    return in_stages(kernel, schedule)
