"""Tiles a product with Hadamard's matrix as a fast transform of whole rows.

Sylvester's matrix of n tiles a side is H(n) x H(32), a Kronecker product. Each tile is multiplied by H(32),
and butterflies across the row's tiles do the rest. Each pass takes the top digit of a tile's number to the
bottom, which leaves the tiles in order once every digit has had its turn.
"""

from __future__ import annotations

import math

from xdsl.ir import SSAValue

from tkc.base.formats import TILE, DType
from tkc.dialects import tile
from tkc.dialects.base import block_of, tensor_of
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Expr
from tkc.dialects.records import Shape
from tkc.passes.tiling.lanes import ACROSS, DOWN, Index, Lane, clamped, trailing, variables_in
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.products import product
from tkc.passes.tiling.reductions import Demand

_RADIX = 4
"""The tiles that 32-bit DST holds."""

_TRANSPOSED = {
    old: Expr.of(new) for pair in ((ROW, COL), (TILE_ROW, TILE_COL)) for old, new in (pair, pair[::-1])
}


def transform(demand: Demand, op: tile.MatmulOp, index: Index, shape: Shape, scope: Scope) -> SSAValue | None:
    """None if the product is another, or its block is not whole tiles along the transformed axis."""
    if (side := op.fast_operand) is None:
        return None
    signal, along = op.operands[1 - side], len(index) - 2 + side
    is_flipped = ROW in index[along].variables
    if is_flipped:
        index, shape = tuple(expr.substitute(_TRANSPOSED) for expr in index), Shape(shape.cols, shape.rows)
    ranges, maths = scope.lane_ranges(shape), Maths(scope, op)
    wanted, others = (index[along] // TILE).simplify(ranges), (*index[:along], *index[along + 1 :])
    is_whole = (index[along] % TILE).simplify(ranges) == Expr.of(COL) and not wanted.variables & DOWN
    if not is_whole or variables_in(others) & ACROSS:
        return None

    length = tensor_of(op.operands[side]).shape[-1] // TILE
    rows = Shape(shape.rows, length)
    at = (*index[:along], Lane.COLS.element(Expr(), length), *index[along + 1 :])
    whole_rows = demand(signal, trailing(at, signal), rows, scope)
    panel = _within_tiles(maths, op, maths.expand(whole_rows, rows), side == 0)

    # The last pass makes only the block that is wanted, so that its result can stay in DST.
    last = math.gcd(_RADIX, shape.cols, length)
    if (wanted - Expr.of(TILE_COL)) % last != Expr():
        last = 1
    remaining = length // last
    while remaining > 1:
        radix = min(_RADIX, remaining)
        panel = _across_tiles(maths, panel, Expr.of(TILE_COL), radix, length, rows)
        remaining //= radix
    block = _across_tiles(maths, panel, wanted, last, length, shape)
    if not is_flipped:
        return block
    upright = Expr.of(TILE_COL) * shape.cols + Expr.of(TILE_ROW)
    return maths.add(tile.FlipOp(maths.pick(block, upright, Shape(shape.cols, shape.rows))))


def sylvester(maths: Maths, index: Index, size: int, shape: Shape) -> SSAValue:
    """Sylvester's matrix is -1 where the row and column numbers share an odd number of bits."""
    shared = maths.map("iand", maths.iota(index[0], shape), maths.iota(index[1], shape))
    sign = maths.constant(1)
    for bit in range(size.bit_length() - 1):
        is_set = maths.map("to_float", maths.map("iand", shared, maths.constant(1 << bit, DType.I32)))
        sign = maths.map("where", is_set, maths.map("neg", sign), sign)
    return sign


def _within_tiles(maths: Maths, op: tile.MatmulOp, block: SSAValue, is_swapped: bool) -> SSAValue:
    """Each tile times H(32), as one column of tiles."""
    matrix = sylvester(maths, (Expr.of(ROW), Expr.of(COL)), TILE, Shape(1, 1))
    tiles = maths.pick(block, Expr.of(TILE_ROW), Shape(block_of(block).shape.tiles, 1))
    return product(maths, op, [tiles], [matrix], Shape(_RADIX, 1), is_swapped, TILE)


def _across_tiles(
    maths: Maths, panel: SSAValue, wanted: Expr, radix: int, length: int, shape: Shape
) -> SSAValue:
    """The tiles `wanted` of each row after one more pass. A block may reach past the row's end."""
    ranges, runs = maths.scope.lane_ranges(shape), length // radix
    source = wanted % radix * runs + clamped((wanted // radix).simplify(ranges), runs, ranges)
    block = maths.pick(panel, Expr.of(TILE_ROW) * length + source, shape)
    return block if radix == 1 else maths.add(tile.ButterfliesOp(block, radix))
