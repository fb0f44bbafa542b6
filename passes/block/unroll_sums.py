"""`unroll-sums`: a sum of cheap terms goes through a block's tiles in one visit to DST."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tkc.base.formats import FACE, DType
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import Op, block_of, dtype_of, ops_in
from tkc.dialects.index import TILE_COL, TILE_ROW, Expr
from tkc.dialects.records import Axis, Block, Shape
from tkc.passes.base import (
    GENERATED,
    ProgramPass,
    block_around,
    inherit,
    producer,
    remark,
    remove_dead_values,
    replace_op,
    users,
)
from tkc.passes.block.lanes import needed_lanes

_MOST_TILES, _MOST_CYCLES = 16, 8
"""Of a block's row and of one term, which is written out once for each tile."""


@dataclass(frozen=True)
class UnrollSums(ProgramPass):
    """In `sum((x - mean) ** 2)`, unpacking `mean` for each subblock and changing format to do so cost more
    than the arithmetic. Written out tile by tile, the sum unpacks it once a block, and packs one tile.
    That pays too where only a few rows count, since the packer takes no less time over those."""

    name = "unroll-sums"

    def rewrite(self, program: tile.ProgramOp) -> None:
        if program.dst.data is not DType.F32:
            return
        for combine in ops_in(program, tile.CombineOp):
            loop = producer(combine.input)
            if (
                combine.axis.data is Axis.COLS
                and isinstance(loop, tile.ForOp)
                and combine.input.has_one_use()
            ):
                n = loop.outputs.index(combine.input)
                if n in loop.summed and combine.function.data == "add" and (maps := _term(loop, n, program)):
                    remark(combine, "each block of this sum is added up within DST")
                    _unroll(loop, n, maps)
                    replace_op(combine, [], [loop.outputs[n]])
                    remove_dead_values(loop)


def _is_wide(value: SSAValue) -> bool:
    return block_of(value).shape.cols > 1


def _term(loop: tile.ForOp, n: int, program: tile.ProgramOp) -> list[tile.MapOp]:
    """The maps that make a term of sum `n` and nothing else, if they are worth writing out."""
    term = tile.yielded(loop.body)[n]
    maps: list[tile.MapOp] = []
    inputs = {term}
    for op in reversed(list(loop.body.block.ops)):
        if isinstance(op, tile.MapOp) and op.result in inputs and _is_wide(op.result):
            if not (term.has_one_use() if op.result is term else all(u in maps for u in users(op.result))):
                return []
            maps.insert(0, op)
            inputs = inputs - {op.result} | set(op.inputs)
    wide = [value for value in inputs if _is_wide(value)]
    shares = any(not _is_wide(value) and not isinstance(producer(value), GENERATED) for value in inputs)
    is_stored = len(wide) == 1 and isinstance(producer(wide[0]), tile.ReadOp | tile.PickOp)
    is_short = sum(op.routine.cycles for op in maps) <= _MOST_CYCLES
    if not (maps and is_stored and is_short and block_of(term).shape.cols <= _MOST_TILES):
        return []
    return maps if shares or needed_lanes(program)[term].rows <= FACE else []


def _column(value: SSAValue) -> BlockType:
    return BlockType(Block(dtype_of(value), Shape(block_of(value).shape.rows, 1)))


def _pick_column(value: SSAValue, col: int) -> tile.PickOp:
    op, shape = producer(value), _column(value).data.shape
    if isinstance(op, tile.PickOp):
        return tile.PickOp(op.panel, op.position.data.substitute({TILE_COL: col}), shape)
    return tile.PickOp(value, Expr.of(TILE_ROW) * block_of(value).shape.cols + col, shape)


def _unroll(loop: tile.ForOp, n: int, maps: list[tile.MapOp]) -> None:
    term, end = maps[-1].result, loop.body.block.last_op
    assert end is not None

    def add(op: Op, origin: Operation) -> SSAValue:
        block_around(end).insert_op_before(inherit(op, origin), end)
        return op.results[0]

    source = next(value for op in maps for value in op.inputs if _is_wide(value))
    total = None
    for col in range(block_of(term).shape.cols):
        column = {source: add(_pick_column(source, col), producer(source) or loop)}
        for op in maps:
            inputs = [column.get(value, value) for value in op.inputs]
            column[op.result] = add(tile.MapOp(op.function_name.data, inputs, _column(op.result)), op)
        total = (
            column[term]
            if total is None
            else add(tile.MapOp("add", [total, column[term]], _column(term)), loop)
        )
    assert total is not None
    end.operands[n] = total
    Rewriter.replace_value_with_new_type(loop.outputs[n], _column(loop.outputs[n]))
