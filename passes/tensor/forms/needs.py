"""What a kernel's results can show of each value that goes into them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from enum import Flag, auto
from typing import cast

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType, Precision
from tkc.dialects import tile
from tkc.dialects.base import Op, ops_in, tensor_of
from tkc.dialects.forms import Use
from tkc.dialects.functions import FORMS
from tkc.dialects.index import along
from tkc.dialects.records import Role
from tkc.passes.base import producer, users
from tkc.passes.tensor.forms.facts import BF16_DIGITS, Facts

EITHER_WAY = "either_way"
"""Marks a comparison whose answer matters to no result where it is a close one."""

NAN_APART = "nan_apart"
"""Marks a sum whose NaNs reach its users by another way."""

_SHORT = 8
"""Up to so many terms, the SFPU multiplies about as fast as DRAM takes the result."""

_LONGEST_WAY = 4
"""How many functions a NaN is followed through."""


class Need(Flag):
    NOTHING = 0
    NAN = auto()
    """A NaN in it must stay one."""
    STORED = auto()
    """It reaches a result with no more arithmetic."""
    WIDE = auto()
    """It reaches a 32-bit result with no rounding to fewer bits."""
    BEHIND_WIDE = auto()
    """It reaches one somehow."""
    MAGNIFIED = auto()
    """Something on the way may magnify its error."""
    DECIDED = auto()
    """Its last bit may tip a comparison, a `floor` or an `i32`."""
    NEAR_ZERO = auto()
    """A result can tell it from 0, however small it is. None can behind an `exp`."""
    CANCELLED = auto()
    """Its last bit may be all that is left in a result, as in `x / 41 - 1`."""

    ACCURACY = WIDE | BEHIND_WIDE | MAGNIFIED | DECIDED | CANCELLED


class Needs:
    def __init__(self, kernel: tile.KernelOp, facts: Mapping[SSAValue, Facts]) -> None:
        self._facts, self._precision = facts, kernel.precision.data
        self._found = defaultdict[SSAValue | str, Need](lambda: Need.NOTHING)
        for name, tensor in kernel.tensors.items():
            if tensor.role.data in (Role.OUTPUT, Role.INOUT):
                self._found[name] = _shown_by(tensor.type.data.dtype)
        ops, has_grown = ops_in(kernel, Op)[::-1], True
        while has_grown:
            has_grown = False
            for source, need in (each for op in ops for each in self._passed_back(op)):
                has_grown |= need not in self._found[source]
                self._found[source] |= need

    def __getitem__(self, value: SSAValue) -> Need:
        need = self._found[value]
        if self._precision is Precision.EXACT:
            return need | Need.WIDE | Need.BEHIND_WIDE
        return (
            need & ~Need.ACCURACY if self._precision is Precision.FAST and Need.DECIDED not in need else need
        )

    def pieces(self, product: tile.MatmulOp) -> tuple[int, int] | None:
        """How many bf16 numbers each operand is cut into for the FPU; None if it is for the SFPU."""
        need, operands = self[product.result], [self._facts[value] for value in product.operands]
        if self._precision is not Precision.DEFAULT:
            return None if self._precision is Precision.EXACT else (1, 1)
        is_wide = any(each.is_wide and not each.is_rough and each.digits > BF16_DIGITS for each in operands)
        if not (Need.WIDE in need or (Need.MAGNIFIED in need and is_wide)):
            return 1, 1
        last = tensor_of(product.lhs).dims[-1]
        if last.size <= _SHORT and not last.is_block:
            return None
        most = 2 if any(each.is_approximate for each in operands) else 3
        left, right = (min(most, max(1, -(-each.digits // BF16_DIGITS))) for each in operands)
        return left, right

    def _passed_back(self, op: Operation) -> Iterator[tuple[SSAValue | str, Need]]:
        if isinstance(op, tile.LoopOp):
            groups = zip(op.initial, op.body.block.args, tile.yielded(op.body), op.outputs, strict=True)
            for first, carried, following, last in groups:
                yield from ((each, self._found[carried] | self._found[last]) for each in (first, following))
        elif isinstance(op, tile.StoreOp):
            yield op.value, self._found[op.destination.data.symbol]
        elif isinstance(op, tile.LoadOp):
            yield op.tensor.data, self._found[op.result]
        elif op.results:
            need = self[op.results[0]]
            yield from ((value, self._of_operand(op, n, need)) for n, value in enumerate(op.operands))

    def _of_operand(self, op: Operation, n: int, need: Need) -> Need:
        match op:
            case _ if EITHER_WAY in op.attributes:
                return Need.NOTHING
            case tile.MapOp() if op.function.name == "round_bf16":
                return need & ~(Need.WIDE | Need.MAGNIFIED | Need.CANCELLED)
            case tile.MapOp():
                if op.function.name == "mul" and self._hides_errors(op.inputs[1 - n], need):
                    need &= ~Need.ACCURACY
                if op.function.is_partial:
                    need |= Need.NEAR_ZERO
                elif op.function.is_positive and Need.CANCELLED not in need:
                    need &= ~Need.NEAR_ZERO
                return _through(self._use(op, n), need if op.function.is_arithmetic else need & ~Need.DECIDED)
            case tile.ReduceOp():
                need &= ~Need.NAN if NAN_APART in op.attributes else need
                return need if FORMS[op.function.data].function.selects else need & ~Need.STORED
            case tile.MatmulOp():
                pieces = self.pieces(op)
                if pieces == (1, 1):
                    return need & (Need.WIDE | Need.BEHIND_WIDE | Need.NEAR_ZERO)
                return need & (Need.ACCURACY | Need.NEAR_ZERO if pieces else ~Need.STORED)
            case tile.ConvertOp():
                return need & (Need.BEHIND_WIDE | Need.NEAR_ZERO)
            case tile.GatherOp() | tile.ScatterOp() if n >= len(op.operands) - len(op.indices):
                return _through(Use.DECIDES, need)
            case _:
                return need

    def _hides_errors(self, factor: SSAValue, need: Need) -> bool:
        """Whether it has an error as large as that of any routine, which only 16-bit results see."""
        return self._facts[factor].is_rough and not need & (Need.WIDE | Need.BEHIND_WIDE | Need.DECIDED)

    def _use(self, op: tile.MapOp, n: int) -> Use:
        """Terms of one sign cannot cancel. Those of a running total are no better than a product's."""
        if op.function.name == "add":
            is_total = any(isinstance(user, tile.YieldOp) for user in users(op.result))
            if is_total or all(self._facts[value].range.is_nonnegative for value in op.inputs):
                return Use.SCALES
        return op.function.uses[n]


def _shown_by(dtype: DType) -> Need:
    if dtype.is_block_float:
        return Need.NOTHING
    wide = Need.WIDE | Need.BEHIND_WIDE if dtype.is_32_bit else Need.NOTHING
    return Need.NAN | Need.STORED | Need.NEAR_ZERO | wide


def _through(use: Use, need: Need) -> Need:
    match use:
        case Use.SELECTS:
            return need
        case Use.SCALES:
            return need & ~Need.STORED
        case Use.MAGNIFIES:
            cancelled = Need.CANCELLED if Need.NEAR_ZERO in need else Need.NOTHING
            return need & ~Need.STORED | Need.MAGNIFIED | cancelled
        case Use.DECIDES:
            return _through(Use.MAGNIFIES, need | Need.NEAR_ZERO) | Need.DECIDED | Need.NAN


def is_nan_hidden(extreme: tile.ReduceOp, facts: Mapping[SSAValue, Facts]) -> bool:
    """Whether a NaN among its terms spoils all that it goes into anyway, by way of a sum of those terms."""
    axes, shape = extreme.axes.data, tensor_of(extreme.input).shape
    where_it_is, throughout, exposed = {extreme.input}, set[SSAValue](), {extreme.result}
    results, op = math.prod(tensor_of(extreme.result).shape), cast(Operation | None, extreme)
    while exposed and (op := op and op.next_op) is not None:
        if not isinstance(op, tile.MapOp | tile.ReduceOp | tile.ViewOp):
            continue
        own, keeps_nan = tensor_of(op.result).shape, facts[op.result].range.nan
        is_sum = isinstance(op, tile.ReduceOp) and (op.function.data, op.axes.data) == ("add", axes)
        is_map = isinstance(op, tile.MapOp) and op.function.spreads_nan and keeps_nan
        ranks = (len(tensor_of(each).shape) for each in op.operands if each in exposed or each in throughout)
        if not (is_map or is_sum) or any(rank != len(shape) for rank in (len(own), *ranks)):
            # One number for each row still lines up with the rows, whatever axes of size 1 it has.
            if math.prod(own) != results or not (isinstance(op, tile.MapOp) or _is_squeeze(op)):
                continue
            if (is_map or _is_squeeze(op)) and not throughout.isdisjoint(op.operands):
                throughout.add(op.result)
            elif not exposed.isdisjoint(op.operands):
                exposed.add(op.result)
            continue
        if not (where_it_is if is_sum else throughout).isdisjoint(op.operands):
            throughout.add(op.result)
            continue
        if not where_it_is.isdisjoint(op.operands):
            where_it_is.add(op.result)
        if not exposed.isdisjoint(op.operands):
            exposed.add(op.result)
    made = exposed | throughout
    return all(user.results and user.results[0] in made for value in exposed for user in users(value))


def is_nan_covered(op: tile.MapOp, settled: Container[Operation | None]) -> bool:
    """Whether a NaN in its one operand gets by another way to all that it goes into, as in `x * sigmoid(x)`.

    That way can only lead through `settled` ops, whose forms are chosen.
    """

    def carries(value: SSAValue, steps: int) -> bool:
        if value is op.inputs[0]:
            return True
        source = producer(value)
        if not (steps and source in settled and isinstance(source, tile.MapOp) and _passes_nan(source)):
            return False
        kept = (each for n, each in enumerate(source.inputs) if n not in source.routine.loses_nan)
        return any(carries(each, steps - 1) for each in kept)

    value = op.result
    while len(op.inputs) == 1 and isinstance(user := value.get_user_of_unique_use(), tile.MapOp):
        if not _passes_nan(user):
            break
        if any(carries(each, _LONGEST_WAY) for each in user.inputs if each is not value):
            return True
        value = user.result
    return False


def _passes_nan(op: tile.MapOp) -> bool:
    """`quotient` has its divisor's NaN only from the inverse."""
    return op.function.spreads_nan and op.function.name != "quotient"


def _is_squeeze(op: Operation) -> bool:
    """Whether it only drops axes of size 1."""
    if not isinstance(op, tile.ViewOp):
        return False
    dims, own = tensor_of(op.input).dims, tensor_of(op.result).dims
    kept = [expr for expr, dim in zip(op.index.data, dims, strict=True) if not dim.is_unit]
    return len(own) < len(dims) and kept == [along(n) for n, dim in enumerate(own) if not dim.is_unit]
