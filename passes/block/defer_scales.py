"""`defer-scales`: a maximum or a minimum is taken first, and what keeps order is applied to its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import block_of, ops_in
from tkc.dialects.functions import FORMS
from tkc.dialects.records import Block
from tkc.passes.base import ProgramPass, inherit, producer, remark, replace_op, users
from tkc.passes.block.decay_rates import SAFE_CONSTANTS, fold_rates


@dataclass(frozen=True)
class DeferScales(ProgramPass):
    """A positive scale or a shift keeps order, so `max(c * x + d)` is `c * max(x) + d` to the last bit. That
    saves `x` a vector loop, and whatever else uses it does the arithmetic in a loop that it runs anyway.
    An `exp` of the distance from that maximum takes the scale into its own first multiply."""

    name = "defer-scales"

    def rewrite(self, program: tile.ProgramOp) -> None:
        # A narrower DST would round the scaled maximum, and not the values that are compared with it.
        if program.dst.data is DType.F32:
            for op in ops_in(program, tile.MapOp)[::-1]:
                if (source := _ordered_by(op)) is not None and _saves_a_loop(source):
                    _defer(op, source)
            fold_rates(program)


def _ordered_by(op: Operation | None) -> SSAValue | None:
    """The operand that a one-instruction function of it and constants rises with, from -inf to inf."""
    if not isinstance(op, tile.MapOp) or not op.routine.is_one_mad:
        return None
    known = [each.value.data if isinstance(each := producer(x), tile.ConstantOp) else None for x in op.inputs]
    least, most = SAFE_CONSTANTS
    if known.count(None) != 1 or not all(each is None or least < abs(each) < most for each in known):
        return None
    source, ends = op.inputs[known.index(None)], np.array([-math.inf, math.inf])
    rises = (op.function.meaning(*(ends if each is None else each for each in known)) == ends).all()
    return source if rises and block_of(source).shape == block_of(op.result).shape else None


def _saves_a_loop(source: SSAValue) -> bool:
    """Not if the loop that makes `source` stays."""
    op = producer(source)
    if (earlier := _ordered_by(op)) is not None:
        return source.has_one_use() and _saves_a_loop(earlier)
    return not isinstance(op, tile.MapOp)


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


def _defer(scaling: tile.MapOp, source: SSAValue) -> None:
    scaled = _last(scaling, _is_infinite_mask).results[0]
    maps = [op for op in dict.fromkeys(users(scaled)) if isinstance(op, tile.MapOp)]
    others = [op for op in users(scaled) if op not in maps]
    if not others or not all(map(_commutes, others)):
        return
    extremes = [_last(op, _commutes) for op in others]
    if not all(map(_is_extreme, extremes)) or block_of(scaled).shape.tiles == 1:
        return
    remark(scaling, "this keeps order, so it is applied where its result is used")

    def rescale(value: SSAValue, consumers: list[Operation], point: InsertPoint) -> None:
        inputs = [value if each is source else each for each in scaling.inputs]
        type = BlockType(Block(DType.F32, block_of(value).shape))
        op = inherit(tile.MapOp(scaling.function_name.data, inputs, type), scaling)
        Rewriter.insert_op(op, point)
        value.replace_uses_with_if(op.results[0], lambda use: use.operation in consumers)

    for op in maps:
        rescale(scaled, [op], InsertPoint.before(op))
    for op in extremes:
        rescale(op.results[0], users(op.results[0]), InsertPoint.after(op))
    replace_op(scaling, [], [source])
