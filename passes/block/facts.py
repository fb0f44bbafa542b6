"""What can be told about a block's elements from the ops that made it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import LEAST_NORMAL, DType
from tkc.base.rounding import round_to
from tkc.dialects import tile
from tkc.dialects.base import block_of, dtype_of
from tkc.dialects.forms import Use
from tkc.dialects.functions import FORMS
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Condition
from tkc.dialects.ranges import MASK
from tkc.dialects.records import Axis
from tkc.dialects.tile.blocks import somewhere
from tkc.passes.base import producer

Rule = Callable[[Operation], Sequence[SSAValue] | None]
"""The operands that must have a property for an op's result to have it, or None if that is not enough."""


def is_level(value: SSAValue) -> bool:
    """Whether every tile is the same all along each of its rows."""
    return repeats_along(value, Axis.COLS)


def repeats_along(value: SSAValue, axis: Axis) -> bool:
    lane = COL if axis is Axis.COLS else ROW

    def rule(op: Operation) -> Sequence[SSAValue] | None:
        match op:
            case tile.FoldOp() | tile.SpreadOp():
                return () if op.axis.data is axis else op.operands
            case tile.MaskOp() | tile.ChooseOp():
                return None if any(lane in limit.variables for limit in op.keep.data) else op.operands
            case tile.IotaOp():
                return None if lane in op.value.data.variables else ()
            case tile.ConstantOp() | tile.ScalarOp():
                return ()
            case tile.MapOp() | tile.ConvertOp() | tile.PickOp() | tile.CombineOp() | tile.OntoOp():
                return op.operands
            case tile.MatmulOp():
                return [op.rhs] if op.flipped is None and axis is Axis.COLS else None
            case _:
                return None

    return _holds(value, rule, of_sums=True)


def is_exact_in_bf16(value: SSAValue) -> bool:
    def fits(number: float) -> bool:
        return bool(round_to(np.array(number, np.float32), DType.BF16) == np.float32(number))

    def rule(op: Operation) -> Sequence[SSAValue] | None:
        match op:
            case tile.MaskOp():
                return op.operands if fits(op.fill.data) else None
            case _ if dtype_of(op.results[0]) is DType.BF16:
                return ()
            case tile.MapOp():
                selected = [
                    x for x, use in zip(op.inputs, op.function.uses, strict=True) if use is Use.SELECTS
                ]
                return (
                    () if op.function.span == MASK or op.function.name == "round_away" else selected or None
                )
            case tile.FoldOp() | tile.CombineOp():
                return op.operands if FORMS[op.function.data].function.selects else None
            case tile.ConstantOp():
                return () if fits(op.value.data) else None
            case tile.PickOp() | tile.SpreadOp() | tile.FlipOp() | tile.PoolOp() | tile.ChooseOp():
                return op.operands
            case _:
                return None

    return _holds(value, rule, of_sums=False)


def _holds(value: SSAValue, rule: Rule, of_sums: bool) -> bool:
    """By induction, a carried value has a property if it starts with it and each iteration keeps it."""
    seen, pending = {value}, [value]
    while pending:
        value = pending.pop()
        op = producer(value)
        holder = op or value.owner.parent_op()
        if isinstance(holder, tile.ForOp):
            n = (holder.outputs if op else holder.body.block.args).index(value)
            sources = [tile.yielded(holder.body)[n], *holder.initial[n : n + 1]]
            if n in holder.summed and not of_sums:
                return False
        elif isinstance(op, tile.GroupOp):
            sources = [tile.yielded(op.body)[op.outputs.index(value)]]
        elif op is None or (sources := rule(op)) is None:
            return False
        pending += (source for source in sources if source not in seen)
        seen.update(sources)
    return True


def zero_unless(value: SSAValue) -> list[Condition]:
    """Limits on whole tiles. A tile that fails one is an `exp` of nothing but the -inf of a mask."""
    power = producer(value)
    if not (isinstance(power, tile.MapOp) and power.function.name in ("exp", "exp_at_rate")):
        return []
    if not power.routine.loses_nan:
        return []
    value, shape = power.inputs[0], block_of(value).shape
    while block_of(value).shape == shape:
        op = producer(value)
        if isinstance(op, tile.GroupOp):
            value = tile.yielded(op.body)[op.outputs.index(value)]
        elif isinstance(op, tile.MaskOp) and op.fill.data == -math.inf:
            limits = map(somewhere, op.keep.data)
            ranges = tile.ranges_at(op) | {TILE_ROW: (0, shape.rows - 1), TILE_COL: (0, shape.cols - 1)}
            return [limit for limit in limits if not limit.decided(ranges)]
        elif isinstance(op, tile.MapOp) and _keeps_minus_infinity(op):
            value = op.inputs[0]
        else:
            break
    return []


def _keeps_minus_infinity(op: tile.MapOp) -> bool:
    """In its first operand, unless it makes a NaN, of which that `exp` may make anything."""
    factor = producer(op.inputs[-1])
    is_positive = isinstance(factor, tile.ConstantOp) and factor.value.data >= LEAST_NORMAL
    return op.function.name in ("add", "sub") or (op.function.name == "mul" and is_positive)
