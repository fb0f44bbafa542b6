"""Which rows and columns of each block's tiles a result can show.

Need flows backwards from each mask and spread, as a count of first rows and columns. Vector loops, folds and
reads leave out the rest, and `sim` poisons it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import FACE, TILE, ceil_div
from tkc.dialects import tile
from tkc.dialects.base import Op, block_of, dtype_of, ops_in
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW
from tkc.dialects.records import Axis, Shape
from tkc.dialects.tile.blocks import WHOLE_TILE

_BY_ELEMENTS = tile.ChooseOp | tile.MapOp | tile.PickOp | tile.CombineOp | tile.ButterfliesOp | tile.OntoOp


def union(*lanes: Shape) -> Shape:
    return Shape(max(each.rows for each in lanes), max(each.cols for each in lanes))


def needed_lanes(program: tile.ProgramOp) -> dict[SSAValue, Shape]:
    """For each value, how many of the first rows and columns of its tiles. The rest may hold anything."""
    ops, needed = ops_in(program, Op)[::-1], defaultdict[SSAValue, Shape](lambda: Shape(1, 1))
    if not any(isinstance(op, tile.MaskOp | tile.SpreadOp | tile.PairwiseOp) for op in ops):
        return defaultdict(lambda: WHOLE_TILE)
    carries, has_grown = any(isinstance(op, tile.ForOp) and op.carried for op in ops), True
    while has_grown:
        has_grown = False
        for op in ops:
            for value, lanes in _passed_back(op, needed):
                if (old := needed[value]) != WHOLE_TILE and (new := union(old, lanes)) != old:
                    needed[value], has_grown = new, carries
    return needed


def _passed_back(op: Operation, needed: dict[SSAValue, Shape]) -> Iterator[tuple[SSAValue, Shape]]:
    holder = op.parent_op() if isinstance(op, tile.YieldOp) else op
    if isinstance(holder, tile.ForOp | tile.GroupOp):
        carried = holder.body.block.args
        for n, value in enumerate(op.operands):
            yield value, union(needed[holder.outputs[n]], *(needed[each] for each in carried[n : n + 1]))
    elif op.operands:
        lanes = needed[op.results[0]] if op.results else WHOLE_TILE
        yield from ((value, _of_operand(op, n, lanes)) for n, value in enumerate(op.operands))


def _of_operand(op: Operation, n: int, lanes: Shape) -> Shape:
    match op:
        case _ if isinstance(op, _BY_ELEMENTS):
            return lanes
        case tile.ConvertOp() | tile.RectifyOp():
            # A row of a face shares its exponent.
            shares = dtype_of(op.result).is_block_float
            return Shape(lanes.rows, ceil_div(lanes.cols, FACE) * FACE) if shares else lanes
        case tile.MaskOp():
            return _kept(op, lanes)
        case tile.SpreadOp():
            return _along(lanes, op.axis.data, 1)
        case tile.FoldOp() | tile.PoolOp() if n == 0:
            return _along(lanes, op.axis.data, TILE)
        case tile.FlipOp():
            return Shape(lanes.cols, lanes.rows)
        case tile.PairwiseOp():
            for axis in op.spreads if n else ():
                lanes = _along(lanes, axis, 1)
            return lanes
        case tile.MatmulOp() if n == 0:
            return Shape(lanes.rows, TILE)
        case tile.MatmulOp():
            return Shape(TILE, lanes.cols) if op.flipped is None else Shape(lanes.cols, TILE)
        case _:
            return WHOLE_TILE


def _along(lanes: Shape, axis: Axis, count: int) -> Shape:
    return Shape(count, lanes.cols) if axis is Axis.ROWS else Shape(lanes.rows, count)


def _kept(mask: tile.MaskOp, lanes: Shape) -> Shape:
    """In the tile of which the mask keeps most."""
    (rows, cols), shape = lanes, block_of(mask.result).shape
    ranges = tile.ranges_at(mask) | {TILE_ROW: (0, shape.rows - 1), TILE_COL: (0, shape.cols - 1)}
    for limit in mask.keep.data:
        down, across = (limit.lhs.stride(lane) or 0 for lane in (ROW, COL))
        if min(down, across) >= 0:
            most = max(1, (limit.rhs - limit.lhs.substitute({ROW: 0, COL: 0})).bounds(ranges)[1])
            rows = min(rows, ceil_div(most, down)) if down else rows
            cols = min(cols, ceil_div(most, across)) if across else cols
    return Shape(rows, cols)
