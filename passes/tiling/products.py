"""Multiplies two blocks in the way that `choose-forms` chose."""

from __future__ import annotations

from functools import partial, reduce

from xdsl.ir import SSAValue

from tkc.base.formats import TILE, DType
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType, ShapeAttr
from tkc.dialects.base import block_of
from tkc.dialects.index import TILE_COL, TILE_ROW, Expr
from tkc.dialects.records import Block, Shape
from tkc.passes.base import inherit
from tkc.passes.tiling.maths import Maths


def product(
    maths: Maths,
    op: tile.MatmulOp,
    lefts: list[SSAValue],
    rights: list[SSAValue],
    subblock: Shape,
    is_swapped: bool,
    terms: int,
) -> SSAValue:
    """Each side is a block or its pieces. The left is of the op's right operand if `is_swapped`, and a row of
    it has at most so many `terms`."""
    left, right = lefts[0], rights[0]
    shape = Shape(block_of(left).shape.rows, block_of(right).shape.cols)
    type = BlockType(Block(DType.F32, shape))
    if op.on_sfpu is not None:
        return _on_sfpu(maths, left, right, type, min(terms, TILE))

    def on_fpu(lhs: SSAValue, rhs: SSAValue) -> SSAValue:
        new = tile.MatmulOp(lhs, rhs, type)
        new.attributes["subblock"] = ShapeAttr(subblock)
        return maths.add(new)

    counts = (1, 1) if op.pieces is None else op.pieces.data[:: -1 if is_swapped else 1]
    lefts, rights = (
        own if own[1:] else _pieces(maths, own[0], count)
        for own, count in zip((lefts, rights), counts, strict=True)
    )
    total = on_fpu(lefts[0], rights[0])
    # Wormhole's FPU may go badly wrong when it adds on top of much finer digits. It cannot subtract on top.
    for n in range(1, max(counts)):
        pairs = [(each, rights[0]) for each in lefts[n : n + 1]] + [
            (lefts[0], each) for each in rights[n : n + 1]
        ]
        total = maths.map("sub", total, reduce(partial(maths.map, "add"), (on_fpu(*pair) for pair in pairs)))
    return total


def _pieces(maths: Maths, value: SSAValue, count: int) -> list[SSAValue]:
    """Each fits bf16, and the first less the others is `value`."""
    pieces: list[SSAValue] = []
    for n in range(count - 1):
        pieces.append(head := maths.map("truncate.unguarded", value))
        value = maths.map("sub", value, head) if n else maths.map("sub", head, value)
    return [*pieces, value]


def _on_sfpu(maths: Maths, left: SSAValue, right: SSAValue, type: BlockType, terms: int) -> SSAValue:
    (rows, cols), depth = type.data.shape, block_of(left).shape.cols
    if depth == 1:
        return maths.add(tile.MultiplyOp(left, right, terms, type))
    zero = maths.constant(0, DType.F32, type.data.shape)
    body = Maths(maths.scope.open("term", Expr.of(depth), is_sweep=True, carried=[type]), maths.origin)
    k = Expr.of(body.scope.variable)
    column = body.pick(left, Expr.of(TILE_ROW) * depth + k, Shape(rows, 1))
    row = body.pick(right, k * cols + Expr.of(TILE_COL), Shape(1, cols))
    total = body.map("add", body.scope.block.args[0], body.add(tile.MultiplyOp(column, row, terms, type)))
    return inherit(body.scope.close([total], [zero], [type]), maths.origin).results[0]
