"""`mask-positions`: choosing by position is a mask, which only the tiles that it cuts pay for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import block_of, ops_in
from tkc.dialects.index import COL, ROW, Condition, Expr
from tkc.dialects.tile.blocks import MASK_STEPS
from tkc.passes.base import (
    POSITION_SUMS,
    POSITION_TESTS,
    ProgramPass,
    block_around,
    inherit,
    producer,
    remark,
    remove_dead_values,
    replace_op,
    users,
)

_FAR = 1 << 29
"""A sum of larger numbers may wrap round."""


@dataclass(frozen=True)
class MaskPositions(ProgramPass):
    """`where(rows >= cols, x, -inf)` then costs nothing away from the diagonal.

    A computed block is also masked in place, and not in a copy, if its other users ignore those elements."""

    name = "mask-positions"

    def rewrite(self, program: tile.ProgramOp) -> None:
        selections = [op for op in ops_in(program, tile.MapOp) if op.function.name in ("where", "iwhere")]
        for op in selections:
            _to_mask(op)
        if selections:
            remove_dead_values(program)
        for mask in ops_in(program, tile.MaskOp):
            _mask_for_all(mask)


def _mask_for_all(mask: tile.MaskOp) -> None:
    value, source = mask.input, producer(mask.input)
    if not isinstance(source, tile.MapOp | tile.MaskOp | tile.MatmulOp) or source.parent is not mask.parent:
        return

    @cache
    def ignores(op: Operation) -> bool:
        if not isinstance(op, tile.MapOp | tile.MaskOp) or op.result.type != value.type:
            return False
        is_end = isinstance(op, tile.MaskOp) and set(op.keep.data).issuperset(mask.keep.data)
        return is_end or all(map(ignores, users(op.result)))

    others = [op for op in users(value) if op is not mask]
    if others and mask.result.type == value.type and all(map(ignores, others)):
        mask.detach()
        block_around(source).insert_op_after(mask, source)
        value.replace_uses_with_if(mask.result, lambda use: use.operation is not mask)


def _position(value: SSAValue) -> Expr | None:
    op = producer(value)
    if isinstance(op, tile.ConstantOp):
        return Expr.of(int(op.value.data))
    if isinstance(op, tile.MapOp) and op.function.name in POSITION_SUMS:
        a, b = map(_position, op.inputs)
        if a is not None and b is not None and max(abs(a.offset), abs(b.offset)) < _FAR:
            return a + b * POSITION_SUMS[op.function.name]
    return op.value.data if isinstance(op, tile.IotaOp) else None


def _limits(condition: SSAValue, holds: bool) -> list[Condition] | None:
    """Those on the lanes that are all met just where the condition `holds`, or else fails."""
    op = producer(condition)
    if not isinstance(op, tile.MapOp):
        return None
    if op.function.name == ("and" if holds else "or"):
        first, second = (_limits(each, holds) for each in op.inputs)
        return None if first is None or second is None else first + second
    if op.function.name not in POSITION_TESTS:
        return None
    a, b = map(_position, op.inputs)
    if a is None or b is None:
        return None
    sign, slack = POSITION_TESTS[op.function.name]
    difference, slack = ((a - b) * sign, slack) if holds else ((b - a) * sign, 1 - slack)
    is_limit = (difference.stride(ROW), difference.stride(COL)) in MASK_STEPS
    return [Condition(difference, "<", Expr.of(slack))] if is_limit else None


def _to_mask(op: tile.MapOp) -> None:
    condition, *branches = op.inputs
    ways = [(branches, _limits(condition, True)), (branches[::-1], _limits(condition, False))]
    ways.sort(key=lambda way: not isinstance(producer(way[0][1]), tile.ConstantOp))
    for (kept, other), limits in ways:
        if limits is not None:
            fill, type = producer(other), block_of(op.result)
            if isinstance(fill, tile.ConstantOp):
                mask = tile.MaskOp(kept, limits, fill.value.data, type)
            else:
                mask = tile.ChooseOp(kept, limits, other, type)
            remark(op, "this choice depends on positions alone, so only the tiles that it cuts are touched")
            return replace_op(op, [inherit(mask, op)], [mask.result])
