"""`plan`: answers every question that the user's schedule leaves open."""

from __future__ import annotations

from dataclasses import dataclass

from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.base import label_of
from tkc.passes.base import KernelPass, schedule_of
from tkc.passes.partition import partition
from tkc.passes.split_reductions import split_reductions
from tkc.passes.tile import NeedsSpill, tile_stage
from tkc.schedule import Choices, Key, Kind


@dataclass(frozen=True)
class Plan(KernelPass):
    name = "plan"

    l1_budget: int | None = None
    without: tuple[str, ...] = ()

    def rewrite(self, kernel: tile.KernelOp) -> None:
        schedule = schedule_of(kernel).over({})
        while True:
            copy = kernel.clone()
            split_reductions(copy, Choices(schedule))
            partition(copy, Choices(schedule))
            try:
                for stage in [op for op in copy.body.ops if isinstance(op, tile.StageOp)]:
                    while True:
                        _, survey = tile_stage(stage, Choices(schedule, stage.symbol.data))
                        keys = [Key(stage.symbol.data, Kind.KEEP, name) for name in survey.repeated]
                        keys = [key for key in keys if schedule.find(key) is None]
                        if not keys:
                            break
                        schedule.answers[keys[0]] = True
                break
            except NeedsSpill as need:
                key = Key("", Kind.SPILL, label_of(need.op))
                assert key not in schedule.answers, need
                schedule.answers[key] = True
        kernel.schedule = ScheduleAttr(schedule)
