"""What can be told about each value's elements from the ops that make it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import GREATEST_FLOAT, DType, Precision
from tkc.dialects import tile
from tkc.dialects.base import Op, dtype_of, enclosing, ops_in, tensor_of
from tkc.dialects.forms import Function, Use
from tkc.dialects.functions import FORMS
from tkc.dialects.index import axis, stop_of
from tkc.dialects.ranges import ANYTHING, FINITE, INTEGERS, Range
from tkc.dialects.tile.largest import lowest
from tkc.passes.base import behind_views, producer

BF16_DIGITS, F32_DIGITS = 8, 24


class Facts(NamedTuple):
    range: Range
    digits: int = F32_DIGITS
    """The most significant bits that an element has."""
    is_approximate: bool = False
    """Whether it has the error of a product, or of a function that is not plain arithmetic."""
    is_wide: bool = False
    """Whether its digits come from 32-bit data."""
    is_rough: bool = False
    """Whether it has the FPU's error, which is about that of rounding it to bf16."""

    def __or__(self, other: Facts) -> Facts:
        return Facts(
            self.range | other.range,
            max(self.digits, other.digits),
            self.is_approximate and other.is_approximate,
            self.is_wide or other.is_wide,
            self.is_rough or other.is_rough,
        )


def facts_of(kernel: tile.KernelOp) -> dict[SSAValue, Facts]:
    facts: dict[SSAValue, Facts] = {}
    loops, has_fpu = ops_in(kernel, tile.LoopOp), kernel.precision.data is not Precision.EXACT
    rounds: dict[SSAValue, Facts] = {}
    """What each carried value may be in any round."""
    while True:
        for op in ops_in(kernel, Op):
            if isinstance(op, tile.LoopOp):
                for first, carried, last in zip(op.initial, op.body.block.args, op.outputs, strict=True):
                    facts[carried] = facts[last] = facts[first] | rounds.get(carried, facts[first])
            elif op.results:
                facts[op.results[0]] = _facts(op, facts, has_fpu)
        grown = {
            carried: _widened(facts[carried], facts[following], dtype_of(carried))
            for loop in loops
            for carried, following in zip(loop.body.block.args, tile.yielded(loop.body), strict=True)
            if facts[carried] | facts[following] != facts[carried]
        }
        if not grown:
            return facts
        rounds |= grown


def _widened(old: Facts, new: Facts, dtype: DType) -> Facts:
    """A bound that moves in one round may go on moving."""
    joined, limits = old | new, INTEGERS if dtype is DType.I32 else FINITE
    low, high = joined.range[:2]
    low = low if low == old.range.low else 0 if low >= 0 else limits.low
    high = high if high == old.range.high else 0 if high <= 0 else limits.high
    digits = old.digits if joined.digits == old.digits else F32_DIGITS
    return joined._replace(range=joined.range._replace(low=low, high=high), digits=digits)


def _facts(op: Operation, known: dict[SSAValue, Facts], has_fpu: bool) -> Facts:
    operands, dtype = [known[value] for value in op.operands], dtype_of(op.results[0])
    is_wide = any(each.is_wide for each in operands)
    match op:
        case tile.ConstantOp():
            numerator = op.value.data.as_integer_ratio()[0] if math.isfinite(op.value.data) else 0
            return Facts(Range.of([op.value.data]), min(F32_DIGITS, len(f"{abs(numerator):b}".rstrip("0"))))
        case tile.ScalarOp():
            return Facts(Range.of_format(dtype))
        case tile.IotaOp():
            return _whole(_positions(op), is_wide=True)
        case tile.LargestOp():
            return operands[0]._replace(range=operands[0].range | Range.of([lowest(op.signed is not None)]))
        case tile.HadamardOp():
            return Facts(Range(-1, 1), 1)
        case tile.ViewOp() | tile.InsertOp():
            return reduce(Facts.__or__, operands)
        case tile.GatherOp():
            # That is what an index outside the table gives.
            missing = INTEGERS.low if dtype is DType.I32 else math.nan
            return operands[0]._replace(range=operands[0].range | Range.of([missing]))
        case tile.MatmulOp():
            return Facts(FINITE if has_fpu else ANYTHING, F32_DIGITS, has_fpu, is_wide, has_fpu)
        case tile.ReduceOp():
            return _reduced(op, operands[0])
        case tile.MapOp():
            return _mapped(op, operands, has_fpu)
        case _:
            digits = F32_DIGITS if dtype.is_32_bit else BF16_DIGITS
            return Facts(Range.of_format(dtype), digits, is_wide=dtype.is_32_bit)


def _whole(range: Range, is_wide: bool) -> Facts:
    return Facts(range, min(F32_DIGITS, int(range.size).bit_length()), is_wide=is_wide)


def _positions(op: tile.IotaOp) -> Range:
    ranges = {axis(n): (0, size - 1) for n, size in enumerate(tensor_of(op.result).shape)}
    for loop in enclosing(op, tile.LoopOp):
        name = loop.variable.data
        ranges[name] = ranges[stop_of(name)] = 0, max(0, loop.stop.data.bounds(ranges)[1])
    found = Range(*op.value.data.bounds(ranges))
    return found if found | INTEGERS == INTEGERS else INTEGERS


def _reduced(op: tile.ReduceOp, terms: Facts) -> Facts:
    if FORMS[op.function.data].function.selects:
        return terms
    dims = tensor_of(op.input).dims
    count = math.prod(2**31 if dims[n].is_block else dims[n].size for n in op.axes.data)
    ends = [terms.range.low, terms.range.high] * (terms.range.low <= terms.range.high)
    total = terms.range | Range.of(end * count for end in ends)
    if dtype_of(op.result) is DType.I32:
        return _whole(total if total | INTEGERS == INTEGERS else INTEGERS, terms.is_wide)
    # Each rounding of a running total in bf16 may add a share, though never more than the term.
    total = total.widened(0.99)
    total = total._replace(nan=total.nan or (total.minus_infinity and total.plus_infinity))
    return terms._replace(range=total, digits=F32_DIGITS)


@cache
def _image(function: Function, ranges: tuple[Range, ...], are_same: bool) -> Range:
    return function.image(*ranges, are_same=are_same)


def _mapped(op: tile.MapOp, operands: Sequence[Facts], has_fpu: bool) -> Facts:
    function, ranges = op.function, tuple(each.range for each in operands)
    image = _image(function, ranges, len(set(op.inputs)) == 1 < len(op.inputs))
    if function.name == "sub" and _is_at_least(op.inputs[1], op.inputs[0]):
        image = image._replace(high=min(image.high, 0), plus_infinity=False)
    if has_fpu and is_added_to_product(op) and not all(each.is_finite for each in ranges):
        image = Range(-GREATEST_FLOAT, GREATEST_FLOAT, True, True)
    givers = [each for each, use in zip(operands, function.uses, strict=True) if use is not Use.DECIDES]
    is_approximate, is_wide, is_rough = (any(each[n] for each in givers) for n in (2, 3, 4))
    if function.selects:
        return reduce(Facts.__or__, givers)._replace(range=image)
    if not givers or DType.I32 in (function.result, *function.operands):
        return _whole(image, is_wide or function.span is None)
    digits = sorted(each.digits for each in givers)
    if function.name == "round_bf16":
        return Facts(image, min(BF16_DIGITS, digits[0]))
    kept = digits[1] if function.name == "mul" and digits[0] <= 1 else F32_DIGITS
    return Facts(image, kept, is_approximate or not function.is_arithmetic, is_wide, is_rough)


def is_added_to_product(op: Operation) -> bool:
    """The FPU may then add its terms on top of the other operand, and it knows no NaN."""
    is_sum = isinstance(op, tile.MapOp) and op.function.name == "add"
    return is_sum and any(isinstance(behind_views(value), tile.MatmulOp) for value in op.operands)


def _is_at_least(peak: SSAValue, value: SSAValue, depth: int = 4) -> bool:
    """Whether `peak` is a maximum that takes in `value`, element by element."""
    op = producer(peak)
    if peak is value or not isinstance(op, tile.MapOp | tile.ReduceOp) or not depth:
        return peak is value
    function = op.function if isinstance(op, tile.MapOp) else FORMS[op.function.data].function
    return function.name == "maximum" and any(_is_at_least(each, value, depth - 1) for each in op.operands)
