"""Computes a block that has each of a value's rows or columns several times over, from the plain value.

Stores with a step ask for their piece like this, and so does upsampling by a broadcast and a reshape.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue

from tkc.base.formats import TILE
from tkc.dialects import tile
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Apply, Expr
from tkc.dialects.records import Shape
from tkc.dialects.tile.values import LANES
from tkc.passes.tiling.boxes import parted
from tkc.passes.tiling.lanes import ACROSS, DOWN, Index, Lane
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.reductions import Demand

_MOST_REPEATS = 8
"""The C++ has a copy of its code for each."""

_LANES = (Lane.ROWS, ROW, TILE_ROW, DOWN), (Lane.COLS, COL, TILE_COL, ACROSS)


class _Repeated(NamedTuple):
    """The coordinate `shift + (32 * (first + tile) + lane) floordiv times`."""

    times: int
    first: Expr
    shift: Expr


def repeated(demand: Demand, value: SSAValue, index: Index, shape: Shape, maths: Maths) -> SSAValue | None:
    """None if the index repeats nothing along a side of the block, or does so unevenly."""
    for (lane, element, place, variables), tiles in zip(_LANES, shape, strict=True):
        along = [n for n, expr in enumerate(index) if variables & expr.variables]
        own = Expr.of(place if tiles > 1 else 0)
        if len(along) != 1:
            continue
        # In a flat vector, the block's other side moves along the same axis.
        moving, aside = parted(index[along[0]], variables)
        aside, fixed = parted(aside, LANES)
        if (found := _as_repeated(moving + fixed, element, own)) is None:
            continue
        (n,), (times, first, shift), ranges = along, found, maths.scope.lane_ranges(shape)
        skipped = (first % times).simplify(ranges)
        if skipped.looked_up:  # It would choose among the tiles of a buffer.
            continue
        sources = (skipped.bounds(ranges)[1] + tiles - 1) // times + 1
        coordinate = lane.element(Expr(), sources) + (first // times).simplify(ranges) * TILE + shift + aside
        fewer = lane.widen(shape, sources)
        panel = maths.expand(
            demand(value, (*index[:n], coordinate, *index[n + 1 :]), fewer, maths.scope), fewer
        )
        row, col = (
            Expr.of(name if side > 1 else 0) for name, side in zip((TILE_ROW, TILE_COL), shape, strict=True)
        )
        source = (skipped + own) // times
        position = source * fewer.cols + col if lane is Lane.ROWS else row * fewer.cols + source
        start = ((skipped + own) % times).simplify(ranges) * TILE
        picked = maths.pick(panel, position, shape)
        block = maths.add(tile.SliceOp([picked], start, 1, flipped=lane is Lane.COLS, repeat=times))
        return maths.add(tile.FlipOp(block)) if lane is Lane.COLS else block
    return None


def _as_repeated(coordinate: Expr, element: str, own_tile: Expr) -> _Repeated | None:
    if coordinate.stride(element) is not None:
        return None
    terms = [(atom, scale) for atom, scale in coordinate.terms if element in Expr(((atom, 1),)).variables]
    match terms:
        case [(Apply("floordiv", numerator, divisor), 1)] if divisor.offset <= _MOST_REPEATS:
            times = divisor.offset
        case _:
            return None
    rest = numerator + (coordinate - Expr.sum(terms)) * times - own_tile * TILE - Expr.of(element)
    first = Expr.sum((atom, scale // TILE) for atom, scale in rest.terms if scale % TILE == 0)
    shift = rest - first * TILE
    if rest.variables & LANES or shift % times != Expr():
        return None
    return _Repeated(times, first, shift // times)
