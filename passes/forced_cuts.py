"""Cuts a kernel wherever its stages could not be tiled otherwise, without any search."""

from __future__ import annotations

from collections.abc import Callable

from tkc.dialects import tile
from tkc.dialects.base import label_of, ops_in
from tkc.passes.base import collect_remarks
from tkc.passes.partition import partition
from tkc.passes.split_reductions import split_reductions
from tkc.passes.tile import NeedsSpill, tile_stage
from tkc.schedule import Choices, Key, Kind, Schedule


def cut_where_forced(
    kernel: tile.KernelOp, schedule: Schedule, matters: Callable[[tile.StageOp], object] = lambda _: True
) -> list[tile.StageOp]:
    """The stages of a copy. Adds the spills to `schedule`, or raises NeedsSpill if none helps."""
    while True:
        copy = kernel.clone()
        with collect_remarks():
            split_reductions(copy, Choices(schedule))
        partition(copy, Choices(schedule))
        stages = ops_in(copy, tile.StageOp)
        try:
            for stage in filter(matters, stages):
                tile_stage(stage, Choices(schedule, stage.symbol.data))
            return stages
        except NeedsSpill as need:
            key = Key("", Kind.SPILL, label_of(need.op))
            if need.is_in_loop or schedule.answers.get(key):
                raise
            schedule.answers[key] = True
