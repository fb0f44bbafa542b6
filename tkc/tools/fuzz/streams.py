"""Random valid streams: which temporaries, in what units, between how many cores, through how many slots."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from tkc.base.placement import STREAM
from tkc.base.schedule import Key, Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.attributes import MemoryAttr
from tkc.dialects.records import Role
from tkc.passes.device.streams.graph import CannotStream, Pipeline, pipelines
from tkc.passes.plan.units import Cutter
from tkc.tools.fuzz.builder import Dice

Answers = dict[Key, Hashable]

_MOST_LINKS = 4
"""More could run out of semaphores."""


def random_streams(
    dice: Dice, stages: Sequence[tile.StageOp], pins: Schedule, grid: tuple[int, int]
) -> Answers:
    """Tries each temporary in turn. Those that stay streams are marked so in the stages' kernel."""
    kernel = tile.kernel_of(stages[0])
    temporaries = [op for op in kernel.tensors.values() if op.role.data is Role.TEMPORARY]
    answers: Answers = {}
    for tensor in dice.shuffled(temporaries):
        before, tensor.memory = tensor.memory, MemoryAttr(STREAM)
        try:
            parts = [
                _for_pipeline(dice, each, pins, grid) for each in pipelines(kernel, stages) if each.streams
            ]
        except CannotStream:
            parts = []
        if parts and all(parts):
            answers = {key: value for part in parts for key, value in part.items()}
        else:
            tensor.memory = before
    return answers


def out_of_step(stages: Sequence[tile.StageOp], pins: Schedule) -> set[str]:
    """The stages of each pipeline in which the pinned blocks make a unit need another's tiles."""
    joined = (each for each in pipelines(tile.kernel_of(stages[0]), stages) if each.streams)
    return {name for each in joined if not Cutter(each, pins).cuttings() for name in each.names}


def _for_pipeline(
    dice: Dice, pipeline: Pipeline[tile.StageOp], pins: Schedule, grid: tuple[int, int]
) -> Answers:
    """Empty if it cannot be one."""
    spare = math.prod(grid) - len(pipeline.stages)
    if (
        spare < 0
        or len(pipeline.streams) > _MOST_LINKS
        or not (cuttings := Cutter(pipeline, pins).cuttings())
    ):
        return {}
    cutting = max(cuttings, key=lambda each: each.units) if dice.one_in(2) else dice.pick(cuttings)
    answers = dict(cutting.answers)
    for name in dice.shuffled(pipeline.names):
        spare -= (more := dice.below(min(spare, 2 if len(pipeline.streams) < 3 else 1) + 1))
        answers[Key(name, Kind.CORES)] = 1 + more
    for name in cutting.slabs:
        answers |= {Key("", Kind.PLACE, name): STREAM, Key("", Kind.SLOTS, name): dice.pick([1, 1, 2, 3])}
    return answers
