"""`choose-layouts`: a run of ops works in the shape that suits its tiles, however it was written."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Operation

from tkc.base.diagnostics import did_you_mean, error
from tkc.base.formats import TILE, ceil_div
from tkc.base.schedule import Choices, Key, Kind, Schedule, Spread
from tkc.base.schedule.choices import Arrangement
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.base import enclosing, label_of, tensor_of
from tkc.dialects.dst.vector_loop import TILE_VECTORS
from tkc.passes.base import GENERATED, KernelPass, producer, remark, remove_dead_values, schedule_of, users
from tkc.passes.tensor.choose_layouts.carried import carry_as_computed, is_carried
from tkc.passes.tensor.choose_layouts.moving import Move, View
from tkc.passes.tensor.choose_layouts.regions import Member, Region, regions_of, space_of
from tkc.passes.tensor.rewriting import labels_in
from tkc.passes.tensor.view_costs import MEMORY_CYCLES, PRODUCT_CYCLES, regrouping_cycles, tiles_in

_VISIT_CYCLES, _FOLD_CYCLES = 150, 600
"""Roughly: adding a tile to a reduction, and reducing within one."""
_WORTHWHILE = 1.2

_ABOUT_STAGES = Kind.SPILL, Kind.SPLIT, Kind.KEEP, Kind.BLOCK, Kind.SPREAD


@dataclass(frozen=True)
class ChooseLayouts(KernelPass):
    """Elementwise ops, reductions and products on one shape may be `folded`, so that batch axes fill up short
    rows, or take the tiles on the other side of a reshape or a transpose, which then moves nothing. There
    they are `split` into an axis for each factor, or `merged` into just that side's axes."""

    name = "choose-layouts"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        pins, labels = schedule_of(kernel), labels_in(kernel)
        chosen = Schedule(dict(pins.answers), pins.spans, dict(pins.reasons))
        regions = {key_of(region): region for region in regions_in(kernel)}
        for key in (key for key in pins.answers if key.kind is Kind.ARRANGE and key not in regions):
            hint = did_you_mean(key.name, [each.name for each in regions])
            hint = hint or "name the first value of a run of ops on one shape"
            raise error(f"`{key.name}` cannot be arranged", pins.spans.get(key), hint)
        cores = math.prod(Choices(pins).peek(Kind.GRID, "", kernel.target.grid))
        cycles = partial(_cycles, launch=kernel.target.compute.launch_cycles * cores)
        for key, region in regions.items():
            pin = pins.answers.get(key)
            if pin is Arrangement.WRITTEN or (pin is None and _is_named(region, pins)):
                continue
            moves = (move for move in moves_of(region) if pin in (None, move.arrangement))
            if (best := min(moves, key=cycles, default=None)) is None and pin is not None:
                raise error(
                    f"`{key.name}` cannot be {pin}", pins.spans.get(key), "remove this from the schedule"
                )
            if best is None or (pin is None and cycles(Move(region, None)) < _WORTHWHILE * cycles(best)):
                continue
            remark(region.ops[0], f"`{key.name}` and the ops on its shape are {best.arrangement}")
            loops = enclosing(region.ops[0], tile.LoopOp)[::-1]
            if pin is None:
                chosen.answers[key] = best.arrangement
                chosen.reasons[key] = "`written` takes more tiles, or more moves"
            best.apply(labels)
            for loop in loops:
                carry_as_computed(loop, labels)
            remove_dead_values(kernel)
        if chosen.answers != pins.answers:
            kernel.schedule = ScheduleAttr(chosen)


def key_of(region: Region) -> Key:
    return Key("", Kind.ARRANGE, label_of(region.ops[0]))


def moves_of(region: Region) -> list[Move]:
    return [move for frame in region.frames() if (move := Move(region, frame)).ops]


def regions_in(kernel: tile.KernelOp) -> list[Region]:
    """None is in a local loop, where the views around it could not be spilled."""
    blocks = (
        region.block
        for op in kernel.walk()
        if isinstance(op, tile.KernelOp) or (isinstance(op, tile.LoopOp) and op.rolled)
        for region in op.regions
    )
    return [region for block in list(blocks) for region in regions_of(block)]


def _is_named(region: Region, pins: Schedule) -> bool:
    """Whether the schedule was made for these ops as they are written, and so names their stages or loops."""
    named = {key.stage for key in pins.answers} | {k.name for k in pins.answers if k.kind in _ABOUT_STAGES}
    named |= {
        n for each in pins.answers.values() if isinstance(each, Spread) for group in each for n in group
    }
    ops: list[Operation] = [*region.ops, *(view for view, _ in region.views())]
    own = {*map(label_of, ops), *(dim.name for op in region.ops for dim in space_of(op))}
    return not (own - {""}).isdisjoint(named)


def _cycles(move: Move, launch: float) -> float:
    """Computing and streaming overlap, though not perfectly. A data mover's regrouping comes on top."""
    work = sum(_work(op, move) for op in move.region.ops)
    costs = [_reading(view, launch) for view in {*move.crossings()}]
    results = (op.result for op in move.region.ops)
    written = sum(tensor_of(v).tiles for v in results if any(isinstance(op, tile.StoreOp) for op in users(v)))
    memory = written * MEMORY_CYCLES + sum(streaming for _, streaming in costs)
    return 1 + max(work, memory) + min(work, memory) / 2 + sum(moving for moving, _ in costs)


def _work(op: Member, move: Move) -> float:
    shape = move.result_shape(op)
    if isinstance(op, tile.MapOp):
        return _vectors(shape) * min(form.routine.cycles for form in op.function.forms)
    if isinstance(op, tile.ConvertOp):
        return tiles_in(shape) * _VISIT_CYCLES
    if isinstance(op, tile.MatmulOp):
        return tiles_in(shape) * ceil_div(op.reduced[0].size, TILE) * PRODUCT_CYCLES
    terms = move.shape(op.input) if op in move.ops else tensor_of(op.input).shape
    return tiles_in(terms) * _VISIT_CYCLES + tiles_in(shape) * _FOLD_CYCLES * (1 + 2 * move.is_partial(op))


def _vectors(shape: tuple[int, ...]) -> float:
    """The SFPU skips those of a short tile that hold only padding. A vector spans four rows."""
    return tiles_in(shape) * TILE_VECTORS * ceil_div(min(shape[-2], TILE), 4) * 4 / TILE


def _reading(view: View, launch: float) -> tuple[float, float]:
    """To regroup it, and to stream it. A computed value is stored first if a data mover must regroup it."""
    source, shape, op = view.source_shape, tuple(dim.size for dim in view.dims), producer(view.source)
    if isinstance(op, GENERATED) or is_carried(view.source):
        return 0, 0
    cycles, is_moved = regrouping_cycles(view.at, shape, source)
    is_stored = isinstance(op, tile.LoadOp)
    if is_moved and not is_stored:
        return cycles + launch, tiles_in(source) * MEMORY_CYCLES
    # A data mover leaves out the padding.
    read = math.prod(source) / TILE**2 if is_moved else tiles_in(source)
    return cycles, is_stored * min(read, tiles_in(shape)) * MEMORY_CYCLES
