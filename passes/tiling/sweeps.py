"""The loop along a reduced axis, which leaves out the blocks that a mask empties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from tkc.base.formats import ceil_div
from tkc.dialects.base import tensor_of
from tkc.dialects.index import CORE_X, CORE_Y, Condition, Expr, apply
from tkc.dialects.records import Dim, Shape
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.intervals import SWEPT, Interval, Solver, extreme
from tkc.passes.tiling.lanes import Index, Lane, variables_in
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.support import Support


@dataclass(frozen=True)
class Sweep:
    name: str
    dim: Dim
    lane: Lane
    tiles: int
    count: Expr
    extent: Expr | None
    """What the elements must stay below, unless they are known to."""
    first: Expr = Expr()  # noqa: RUF009 (immutable)
    """In tiles."""

    def place(self, step: Expr) -> Place:
        return Place(self, step)


class Place(NamedTuple):
    """One step of a sweep."""

    sweep: Sweep
    step: Expr

    def along(self, lane: Lane) -> Place:
        return Place(replace(self.sweep, lane=lane), self.step)

    @property
    def element(self) -> Expr:
        lane = self.sweep.lane
        return lane.element(self.step, self.sweep.tiles) + self.sweep.first * lane.per_tile

    @property
    def limits(self) -> list[Condition]:
        extent = self.sweep.extent
        return [] if extent is None else [Condition(self.element, "<", extent)]


class Terms(NamedTuple):
    """A step adds nothing where any of the `factors` is the `identity`. Their indices have `SWEPT`."""

    factors: Sequence[tuple[SSAValue, Index]]
    identity: float
    shape: Shape


def sweep_of(context: StageContext, dim: Dim, lane: Lane, name: str) -> Sweep:
    extent = None if lane is Lane.NONE else context.extent(dim)
    return Sweep(name, dim, lane, *context.steps(dim, lane, name), extent)


def own_sweep(context: StageContext, dim: Dim, lane: Lane) -> Sweep:
    """With a block size apart from that of a parallel loop of the same name."""
    name = dim.name or "k"
    return sweep_of(context, dim, lane, name + "_k" * (name in context.survey.parallel and not dim.is_block))


def bounded(context: StageContext, sweep: Sweep, sums: Sequence[Terms], scope: Scope) -> Sweep:
    """`sweep`, over no more blocks than some of the `sums` needs, and at least one."""
    if not context.has_positions or sweep.dim.is_block or sweep.count.constant == 1 == sweep.tiles:
        return sweep
    shape = Shape(*(max(each.shape[n] for each in sums) for n in range(2)))
    ranges = scope.lane_ranges(shape) | {SWEPT: (0, sweep.dim.size - 1)}
    solver = Solver(ranges, frozenset(ranges.keys() - scope.ranges.keys() - {SWEPT}))
    support = Support(context, solver)
    needed = reduce(solver.hull, (support.of_terms(each.factors, each.identity) for each in sums))
    if needed == Interval():
        return sweep
    if None in needed:
        # Cores that read the same blocks stay in step, so that one can read for all.
        read = [variables_in(index) for each in sums for index in support.loads(each.factors)]
        shared = {core for core in (CORE_X, CORE_Y) if any(SWEPT in v and core not in v for v in read)}
        ends = zip(needed, (False, True), strict=True)
        needed = Interval(*(end and extreme(end, shared, ranges, is_high) for end, is_high in ends))
    return _over(context, sweep, needed, _inside(solver, *sums[0].factors[0]), scope)


def _inside(solver: Solver, value: SSAValue, index: Index) -> list[Expr]:
    """Each is below 1 for a block past the end of the work, which a core may get in its last round."""
    lefts = (
        Expr.of(dim.size) - solver.lowest(expr)
        for expr, dim in zip(index, tensor_of(value).dims, strict=True)
        if not dim.is_block and SWEPT not in expr.variables
    )
    return [left for left in lefts if left.bounds(solver.ranges)[0] < 1]


def _over(context: StageContext, sweep: Sweep, needed: Interval, inside: list[Expr], scope: Scope) -> Sweep:
    def least(a: Expr, b: Expr | int) -> Expr:
        return apply("min", a, Expr.of(b), scope.ranges)

    def most(a: Expr, b: Expr | int) -> Expr:
        return apply("max", a, Expr.of(b), scope.ranges)

    def divided(value: Expr, divisor: int, upwards: bool = False) -> Expr:
        return apply("floordiv", value + (divisor - 1) * upwards, Expr.of(divisor), scope.ranges)

    each, tiles = sweep.lane.per_tile, sweep.tiles
    length = ceil_div(sweep.dim.size, each)
    low = divided(needed.start or Expr(), each)
    high = divided(needed.stop or Expr.of(sweep.dim.size), each, upwards=True)
    widest = max(1, (high - low).bounds(scope.ranges)[1])
    is_band = None not in needed and widest < length
    if is_band:
        # A band starts at any tile, and its blocks are just large enough to cover it.
        tiles = ceil_div(widest, ceil_div(widest, tiles))
    first = most(low, 0) if is_band else least(divided(most(low, 0), tiles), sweep.count - 1) * tiles
    count = divided(least(high, length) - first, tiles, upwards=True)
    if count.constant is None:
        context.survey.is_uneven = True
        count = reduce(least, (least(most(left, 0), 1) * ceil_div(length, tiles) for left in inside), count)
    count = most(count, 1)
    fits = ceil_div(widest, tiles) * tiles <= length if is_band else length % tiles == 0
    first = most(least(first, Expr.of(length) - count * tiles), 0) if is_band else first
    extent = None if fits and sweep.dim.size % each == 0 else sweep.extent
    return replace(sweep, tiles=tiles, count=count, extent=extent, first=first)
