"""Tiles a maximum and the sums under it as one loop, which rescales the sums whenever the maximum grows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import dtype_of, tensor_of
from tkc.dialects.functions import REDUCERS
from tkc.dialects.index import Expr
from tkc.dialects.records import Block, Shape
from tkc.passes.base import ROUNDS_TERMS, inherit
from tkc.passes.tiling.lanes import Index, variables_in
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.reductions import Folding, Multiplying, is_on_its_side, reduction_lanes
from tkc.passes.tiling.requests import Supplier
from tkc.passes.tiling.running import Reduction, Running
from tkc.passes.tiling.sweeps import Place, Sweep, bounded, own_sweep

_Part = Folding | Multiplying


def online(demand: Supplier, op: Reduction, index: Index, shape: Shape, scope: Scope) -> SSAValue | None:
    """None if `op` is to be tiled alone. Otherwise the rest of its group is known afterwards too."""
    context = demand.context
    if (group := context.running.get(op)) is None or len(group.peak.axes.data) > 1:
        return None
    peak, n = group.peak, max(group.peak.axes.data)
    parts, wanted = list[_Part](), demand.request(op.result, index, shape, scope)
    if isinstance(op, tile.MatmulOp):
        side, alike = group.weights_of(op), tensor_of(op.result).shape
        products = (each for each in group.sums if isinstance(each, tile.MatmulOp))
        parts += (
            Multiplying(demand, context, each, index, shape)
            for each in products
            if (group.weights_of(each), tensor_of(each.result).shape) == (side, alike)
        )
        own = Multiplying(demand, context, op, index, shape)
        index, lane = own.place_of(side, Expr()), own.lane_of(side)
    elif is_on_its_side(op, index, lanes := reduction_lanes(context, op, variables_in(index))):
        return None
    else:
        lane = lanes[n]
    rows = demand.request(peak.result, index, shape, scope)
    row_sums = [each for each in (*group.sums, *group.others) if isinstance(each, tile.ReduceOp)]
    # A peak that serves several blocks of a product is better found once, before them all.
    if rows.home is not scope or rows.key in scope.known or not (parts or row_sums):
        return None
    sweep = own_sweep(context, tensor_of(peak.input).dims[n], lane)
    peaks, *folds = (Folding(demand, each, rows.at, rows.shape, [n]) for each in (peak, *row_sums))
    parts = [peaks, *folds, *parts]
    sweep = bounded(context, sweep, [each.terms([], sweep) for each in parts], scope)
    for part, value in zip(parts, _Loop(demand, group, peaks, parts[1:], sweep).run(scope), strict=True):
        if isinstance(part, Folding) and part is not peaks and not _folds_early(part):
            value = part.folded(value, [sweep], scope)
        scope.known[demand.request(part.op.result, part.index, part.shape, scope).key] = value
    return scope.known[wanted.key]


def _folds_early(part: Folding) -> bool:
    """A product with ones both combines and folds such terms, and costs less than combining alone."""
    return ROUNDS_TERMS in part.op.attributes


class _Loop:
    """The peak is folded in each step. Most sums stay a tile of partial sums until the end."""

    def __init__(
        self, demand: Supplier, group: Running, peaks: Folding, sums: Sequence[_Part], sweep: Sweep
    ) -> None:
        self.demand, self.group, self.peaks, self.sums, self.sweep = demand, group, peaks, sums, sweep

    def run(self, scope: Scope) -> list[SSAValue]:
        group, sweep, parts = self.group, self.sweep, [self.peaks, *self.sums]
        if sweep.count.constant == 1:
            place = sweep.place(Expr())
            self.declare(peak := self.peak_at(place, scope), scope)
            return [peak, *(self.term(part, place, scope) for part in self.sums)]
        # Magnitudes start from 0, so that the first fade is a number.
        firsts = [-math.inf if group.is_shift else 0, *(REDUCERS[part.op.reducer] for part in self.sums)]
        initial = [
            Maths(scope, part.op).constant(first, dtype_of(part.op.result), part.shape)
            for part, first in zip(parts, firsts, strict=True)
        ]
        types = [
            BlockType(Block(dtype_of(each), part.shape)) for each, part in zip(initial, parts, strict=True)
        ]
        body = scope.open(sweep.name, sweep.count, is_sweep=True, carried=types)
        moving = [op.result for op in (group.peak, *group.terms)]
        self.demand.context.floors |= dict.fromkeys(moving, body.depth)
        updated = self.step(body)
        for value in moving:
            del self.demand.context.floors[value]
        return list(inherit(body.close(updated, initial, types), self.sums[-1].op).results)

    def step(self, body: Scope) -> list[SSAValue]:
        group, (old, *totals) = self.group, body.block.args
        place, maths = self.sweep.place(Expr.of(body.variable)), Maths(body, group.peak)
        self.declare(peak := maths.map(group.peak.reducer, old, self.peak_at(place, body)), body)
        reference = self.demand(group.reference.result, self.peaks.index, self.peaks.shape, body)
        updated = [peak]
        for part, total in zip(self.sums, totals, strict=True):
            term, own = self.term(part, place, body), replace(maths, origin=part.op)
            if part.op in group.sums:
                total = own.map("mul", total, group.fade(maths, group.sums[part.op], old, reference))
            updated.append(own.map(part.op.reducer, total, term))
        return updated

    def declare(self, peak: SSAValue, scope: Scope) -> None:
        peaks = self.peaks
        scope.known[self.demand.request(peaks.op.result, peaks.index, peaks.shape, scope).key] = peak

    def peak_at(self, place: Place, scope: Scope) -> SSAValue:
        return self.peaks.folded(self.term(self.peaks, place, scope), [self.sweep], scope)

    def term(self, part: _Part, place: Place, scope: Scope) -> SSAValue:
        term = part.term([place], scope)
        if not isinstance(part, Folding):
            return term
        term = part.combined(term, [self.sweep], scope)
        return part.folded(term, [self.sweep], scope) if _folds_early(part) else term
