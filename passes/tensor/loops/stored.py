"""Schedules that were stored before they could say how a loop is run. Their loops were local or unrolled."""

from __future__ import annotations

from collections.abc import Callable

from tkc.base.schedule import Kind, Schedule, Spread
from tkc.dialects import tile
from tkc.dialects.base import label_of, ops_in
from tkc.passes.base import schedule_of


def predates_rolling(
    kernel: tile.KernelOp, simplified: Callable[[tile.KernelOp, bool], tile.KernelOp]
) -> bool:
    """Whether the schedule is a full plan that names no way, or has names that only the old ways give.

    `simplified` gives a copy of the kernel, with rolling or without.
    """
    schedule = schedule_of(kernel)
    if any(key.kind is Kind.LOOP for key in schedule.answers):
        return False
    if any(key.stage and key.kind is Kind.GRID for key in schedule.answers):
        return True
    if not (pinned := _pinned_names(schedule) - kernel.tensors.keys()):
        return False
    old, new = (len(pinned & _names(simplified(kernel, may_roll))) for may_roll in (False, True))
    return old > new


def _pinned_names(schedule: Schedule) -> set[str]:
    spreads = (answer for answer in schedule.answers.values() if isinstance(answer, Spread))
    loops = {name for spread in spreads for group in spread for name in group}
    return loops.union(*((key.stage, key.name) for key in schedule.answers)) - {""}


def _names(kernel: tile.KernelOp) -> set[str]:
    loops = (loop.variable.data for loop in ops_in(kernel, tile.LoopOp))
    return {*loops, *map(label_of, kernel.walk())}
