"""A scale in front of a falling `exp` joins the multiply that the routine starts with."""

from __future__ import annotations

import math

from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.base.formats import GREATEST_FLOAT
from tkc.dialects import tile
from tkc.dialects.base import block_of, label_of, ops_in, set_label
from tkc.dialects.forms import UNGUARDED
from tkc.dialects.meanings import HALVINGS
from tkc.passes.base import (
    ancestor_in,
    block_around,
    inherit,
    producer,
    remark,
    remove_dead_values,
    replace_op,
    users,
)

SAFE_CONSTANTS = (2.0**-64, 2.0**64)
"""Within these, a constant is neither zero nor infinite in fp32."""


def fold_rates(program: tile.ProgramOp) -> None:
    powers = [op for op in ops_in(program, tile.MapOp) if op.function_name.data == f"exp.falling.{UNGUARDED}"]
    floored = dict[SSAValue, SSAValue]()
    for power in powers:
        _floor_unscaled(power.inputs[0], floored)
        _factor_out(power.inputs[0])
        if (scaled := _as_scaled(power.inputs[0])) is not None:
            remark(power, "this takes the scale in front of it for nothing")
            gap, factor = scaled
            rate = tile.ConstantOp(factor.value.data / math.log(2) / HALVINGS, factor.result.type).at(power)
            new = inherit(
                tile.MapOp(f"exp_at_rate.{UNGUARDED}", [gap, rate.result], power.result.type), power
            )
            replace_op(power, [rate, new], new.results)
    if powers:
        for op in ops_in(program, tile.MapOp):
            if op.function.name == "exp":
                _factor_out(op.inputs[0])
            elif op.function.name == "sub" and len(set(op.inputs)) == 1:
                _drop_scale(op)
        remove_dead_values(program)


def _as_scaled(value: SSAValue) -> tuple[SSAValue, tile.ConstantOp] | None:
    op = producer(value)
    if not isinstance(op, tile.MapOp) or op.function.name != "mul":
        return None
    for source, factor in (op.inputs, op.inputs[::-1]):
        constant, (least, most) = producer(factor), SAFE_CONSTANTS
        if isinstance(constant, tile.ConstantOp) and least < constant.value.data < most:
            return (source, constant) if block_of(source).shape == block_of(value).shape else None
    return None


def _scale(value: SSAValue, factor: tile.ConstantOp, kept: list[Operation], origin: Operation) -> None:
    """For all its users but those `kept`."""
    block = block_around(value.owner) if isinstance(value.owner, Operation) else value.owner
    takers = {ancestor_in(block, user) for user in users(value) if user not in kept}
    if (first := next((op for op in block.ops if op in takers), None)) is None:
        return
    constant = factor.clone()
    scaled = inherit(tile.MapOp("mul", [value, constant.result], value.type), origin)
    set_label(scaled, f"{label_of(origin)}.scaled")
    block.insert_ops_before([constant, scaled], first)
    value.replace_uses_with_if(scaled.results[0], lambda use: use.operation not in (scaled, *kept))


def _floor_unscaled(gap: SSAValue, known: dict[SSAValue, SSAValue]) -> None:
    """`maximum(c * peak, lowest)` becomes `c * maximum(peak, lowest)`. They differ only if the peak is -inf,
    and then so is whatever lies below it."""
    op = producer(gap)
    if not isinstance(op, tile.MapOp) or op.function.name != "sub" or not gap.has_one_use():
        return
    terms, floored = _as_scaled(op.inputs[0]), producer(reference := op.inputs[1])
    if terms is None or terms[1].value.data >= 1 or not isinstance(floored, tile.MapOp):
        return
    lowest = producer(floored.inputs[-1])
    is_lowest = isinstance(lowest, tile.ConstantOp) and lowest.value.data == -GREATEST_FLOAT
    if reference not in known and floored.function.name == "maximum" and is_lowest:
        _carry_unscaled(floored.inputs[0], terms[1])
        if (peak := _as_scaled(floored.inputs[0])) is not None:
            plain = floored.clone({floored.inputs[0]: peak[0]})
            scaled = tile.MapOp("mul", [plain.result, peak[1].result], reference.type)
            inherit(scaled, floored)
            Rewriter.insert_op([plain, scaled], InsertPoint.after(floored))
            known[reference] = scaled.result
    op.operands = op.inputs[0], known.get(reference, reference)


def _factor_out(gap: SSAValue) -> None:
    """`c * x - c * peak` becomes `c * (x - peak)`, which is still 0 at the peak."""
    op = producer(gap)
    if not isinstance(op, tile.MapOp) or op.function.name != "sub" or not gap.has_one_use():
        return
    if (terms := _as_scaled(op.inputs[0])) is None:
        return
    _carry_unscaled(op.inputs[1], factor := terms[1])
    if (peak := _as_scaled(op.inputs[1])) is not None and peak[1].value == factor.value:
        op.operands = terms[0], peak[0]
        _scale(gap, factor, [], op)


def _drop_scale(test: tile.MapOp) -> None:
    """`x - x` only tells whether `x` is finite, which a scale below 1 does not change."""
    if (scaled := _as_scaled(test.inputs[0])) is not None and scaled[1].value.data <= 1:
        test.operands = scaled[0], scaled[0]


def _carry_unscaled(peak: SSAValue, factor: tile.ConstantOp) -> None:
    """A running maximum of `c * x` is `c` times that of `x`."""
    op = producer(peak)
    loop = op and op.parent_op()
    if not (isinstance(op, tile.MapOp) and op.function.name == "maximum" and isinstance(loop, tile.ForOp)):
        return
    end = loop.body.block.last_op
    for earlier, latest in (op.inputs, op.inputs[::-1]):
        if not isinstance(earlier, BlockArgument) or earlier.block is not op.parent or end is None:
            continue
        n, scaled = earlier.index, _as_scaled(latest)
        first, last = producer(loop.initial[n]), loop.outputs[n]
        # Only a result could tell the lowest float from a share of it.
        lowest = -GREATEST_FLOAT if last.first_use is None and factor.value.data <= 1 else -math.inf
        starts_lowest = isinstance(first, tile.ConstantOp) and first.value.data <= lowest
        is_own = end.operands[n] is peak and [*end.operands].count(peak) == 1 and earlier not in end.operands
        if starts_lowest and is_own and scaled is not None and scaled[1].value == factor.value:
            op.operands = earlier, scaled[0]
            _scale(earlier, factor, [op], op)
            _scale(peak, factor, [end], op)
            return _scale(last, factor, [], op)
