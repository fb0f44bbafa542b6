"""`mask-positions`: choosing a constant by position is a mask, which only the tiles that it cuts pay for."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from tkc.dialects import tile
from tkc.dialects.base import block_of, ops_in
from tkc.dialects.index import COL, ROW, Condition, Expr
from tkc.dialects.tile.blocks import MASK_STEPS
from tkc.passes.base import (
    POSITION_TESTS,
    ProgramPass,
    inherit,
    producer,
    remark,
    remove_dead_values,
    replace_op,
)


@dataclass(frozen=True)
class MaskPositions(ProgramPass):
    """`where(rows >= cols, x, -inf)` then costs nothing away from the diagonal."""

    name = "mask-positions"

    def rewrite(self, program: tile.ProgramOp) -> None:
        selections = [op for op in ops_in(program, tile.MapOp) if op.function.name in ("where", "iwhere")]
        for op in selections:
            _to_mask(op)
        if selections:
            remove_dead_values(program)


def _position(value: SSAValue) -> Expr | None:
    op = producer(value)
    if isinstance(op, tile.ConstantOp):
        return Expr.of(int(op.value.data))
    return op.value.data if isinstance(op, tile.IotaOp) else None


def _to_mask(op: tile.MapOp) -> None:
    condition, kept, other = op.inputs
    comparison = producer(condition)
    if not isinstance(comparison, tile.MapOp) or comparison.function.name not in POSITION_TESTS:
        return
    a, b = map(_position, comparison.inputs)
    if a is None or b is None:
        return
    sign, slack = POSITION_TESTS[comparison.function.name]
    if not isinstance(producer(other), tile.ConstantOp):
        kept, other, sign, slack = other, kept, -sign, 1 - slack
    fill, difference = producer(other), (a - b) * sign
    if isinstance(fill, tile.ConstantOp) and (difference.stride(ROW), difference.stride(COL)) in MASK_STEPS:
        mask = tile.MaskOp(
            kept, [Condition(difference, "<", Expr.of(slack))], fill.value.data, block_of(op.result)
        )
        remark(op, "this choice depends on positions alone, so only the tiles that it cuts are touched")
        replace_op(op, [inherit(mask, op)], [mask.result])
