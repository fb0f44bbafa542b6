"""`defer-scales`: a product is scaled where it is used, and not in a vector loop of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.dialects import tile
from tkc.dialects.base import block_of, ops_in
from tkc.dialects.functions import FORMS
from tkc.formats import DType
from tkc.passes.base import ProgramPass, inherit, producer, remark, replace_op, users

_SAFE_SCALES = (2.0**-64, 2.0**64)
"""Within these, a scale is neither zero nor infinite in fp32."""


@dataclass(frozen=True)
class DeferScales(ProgramPass):
    """A positive scale keeps order, so `max(c * x)` is `c * max(x)` to the last bit. The product then goes
    straight to L1, and whatever else uses it multiplies on the way, in a loop that it runs anyway."""

    name = "defer-scales"

    def rewrite(self, program: tile.ProgramOp) -> None:
        # A narrower DST would round the scaled maximum, and not the values that are compared with it.
        if program.dst.data is DType.F32:
            for op in ops_in(program, tile.MapOp):
                if op.function.name == "mul":
                    _defer(op)


def _is_infinite_mask(op: Operation) -> bool:
    return isinstance(op, tile.MaskOp) and math.isinf(op.fill.data)


def _is_extreme(op: Operation) -> bool:
    return isinstance(op, tile.CombineOp | tile.FoldOp) and FORMS[op.function.data].function.selects


def _commutes(op: Operation) -> bool:
    return _is_infinite_mask(op) or _is_extreme(op)


def _last(op: Operation, commutes: Callable[[Operation], bool]) -> Operation:
    """The end of the run of such ops after `op`, each of which is the only user of the one before."""
    while (following := op.results[0].get_user_of_unique_use()) is not None and commutes(following):
        op = following
    return op


def _defer(scaling: tile.MapOp) -> None:
    product, scale = sorted(scaling.inputs, key=lambda value: isinstance(producer(value), tile.ConstantOp))
    constant = producer(scale)
    if not (isinstance(producer(product), tile.MatmulOp) and isinstance(constant, tile.ConstantOp)):
        return
    if not _SAFE_SCALES[0] < constant.value.data < _SAFE_SCALES[1] or product.type != scaling.result.type:
        return
    scaled = _last(scaling, _is_infinite_mask).results[0]
    maps = [op for op in users(scaled) if isinstance(op, tile.MapOp)]
    others = [op for op in users(scaled) if op not in maps]
    if len(maps) != 1 or not others or not all(map(_commutes, others)):
        return
    extremes = [_last(op, _commutes) for op in others]
    if not all(map(_is_extreme, extremes)) or block_of(scaled).shape.tiles == 1:
        return
    remark(scaling, "this scale is applied where its result is used")

    def rescale(value: SSAValue, consumers: list[Operation], point: InsertPoint) -> None:
        op = inherit(tile.MapOp("mul", [value, scale], value.type), scaling)
        Rewriter.insert_op(op, point)
        value.replace_uses_with_if(op.results[0], lambda use: use.operation in consumers)

    rescale(scaled, [*maps], InsertPoint.before(maps[0]))
    for op in extremes:
        rescale(op.results[0], users(op.results[0]), InsertPoint.after(op))
    replace_op(scaling, [], [product])
