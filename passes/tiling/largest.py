"""Tiles `tile.largest`: a loop that merges one tile after another into sorted columns."""

from __future__ import annotations

from xdsl.ir import SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import tensor_of
from tkc.dialects.index import ROW, TILE_COL, TILE_ROW, Condition, Expr
from tkc.dialects.records import Block, Shape
from tkc.dialects.tile.largest import lowest
from tkc.passes.base import inherit
from tkc.passes.tiling.context import NeedsSpill
from tkc.passes.tiling.lanes import ACROSS, DOWN, Index, Lane, transposed, variables_in
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.reductions import Demand


def largest(demand: Demand, op: tile.LargestOp, index: Index, shape: Shape, scope: Scope) -> SSAValue:
    (*batch, row, col), maths = index, Maths(scope, op)
    if variables_in(batch) & (DOWN | ACROSS):
        raise NeedsSpill(op, "sorts within tiles, but is wanted with its axes mixed within a block")
    if (row.variables & ACROSS or col.variables & DOWN) and not (
        row.variables & DOWN or col.variables & ACROSS
    ):
        other = Shape(shape.cols, shape.rows)
        upright = maths.expand(demand(op.result, transposed(index), other, scope), other)
        return maths.pick(
            maths.add(tile.FlipOp(upright)), Expr.of(TILE_COL) * other.cols + Expr.of(TILE_ROW), shape
        )
    if row.variables & ACROSS or col.variables & DOWN or (row.variables & DOWN and not _is_whole_rows(row)):
        raise NeedsSpill(op, "sorts within tiles, but is wanted from the middle of one")
    shape = Shape(1, shape.cols)
    if row == Expr.of(ROW):
        return _sweep(demand, op, index, shape, maths)
    whole = demand(op.result, (*batch, Expr.of(ROW), col), shape, scope)
    return whole if row.variables & DOWN else maths.add(tile.SliceOp([whole], row % TILE, 0, False))


def _is_whole_rows(row: Expr) -> bool:
    """The result has one tile of rows, so any other tile is padding."""
    return row.stride(ROW) == 1 and (row - Expr.of(ROW)) % TILE == Expr()


def _sweep(demand: Demand, op: tile.LargestOp, index: Index, shape: Shape, maths: Maths) -> SSAValue:
    dim, is_signed = tensor_of(op.input).dims[-2], op.signed is not None
    start, count = maths.constant(lowest(is_signed), DType.I32, shape), ceil_div(dim.size, TILE)

    def merged(kept: SSAValue, step: Expr, maths: Maths) -> SSAValue:
        row = Lane.ROWS.element(step, 1)
        new = demand(op.input, (*index[:-2], row, index[-1]), shape, maths.scope)
        new = maths.mask(new, [Condition(row, "<", Expr.of(dim.size))], lowest(is_signed), shape)
        return maths.add(tile.KeepLargestOp(new, kept, is_signed))

    if count == 1:
        return merged(start, Expr(), maths)
    type = BlockType(Block(DType.I32, shape))
    body = maths.scope.open(dim.name or "rows", Expr.of(count), is_sweep=True, carried=[type])
    updated = merged(body.block.args[0], Expr.of(body.variable), Maths(body, op))
    return inherit(body.close([updated], [start], [type]), op).results[0]
