"""The loop along a reduced axis, which leaves out the blocks that a mask empties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from tkc.base.formats import ceil_div
from tkc.dialects.index import CORE_X, CORE_Y, Condition, Expr, apply
from tkc.dialects.records import Dim, Shape
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.intervals import SWEPT, Interval, Solver, extreme
from tkc.passes.tiling.lanes import Index, Lane, variables_in
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.support import Support

_NARROW = 3
"""A band that fits into the axis so many times is seldom cut short by its ends."""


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
    return _over(context, sweep, needed, scope)


def _over(context: StageContext, sweep: Sweep, needed: Interval, scope: Scope) -> Sweep:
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
    is_whole = sweep.dim.size % each == 0
    if None not in needed and _NARROW * widest <= length:
        # Every band has the same few blocks, which start at any tile and are just large enough.
        count = ceil_div(widest, tiles)
        tiles = ceil_div(widest, count)
        first = least(most(low, 0), length - count * tiles)
        return replace(
            sweep, tiles=tiles, count=Expr.of(count), extent=None if is_whole else sweep.extent, first=first
        )
    skipped = least(most(divided(low, tiles), 0), sweep.count - 1)
    steps = most(least(divided(high, tiles, upwards=True), sweep.count) - skipped, 1)
    context.survey.is_uneven |= steps.constant is None
    extent = None if is_whole and length % tiles == 0 else sweep.extent
    return replace(sweep, count=steps, extent=extent, first=skipped * tiles)
