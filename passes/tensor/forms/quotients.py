"""Turns a division into a product with a reciprocal that is worked out once, where no result can tell."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, SSAValue

from tkc.base.formats import GREATEST_FLOAT, DType, Precision
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Op, fresh_name, label_of, ops_in, set_label, tensor_of
from tkc.dialects.functions import FUNCTIONS, LARGEST_INVERTIBLE
from tkc.dialects.records import Dim, Formula, Scalar, Tensor
from tkc.passes.base import RUNNING, block_around, inherit, producer, remark, replace_op
from tkc.passes.tensor.forms.facts import Facts
from tkc.passes.tensor.forms.needs import EITHER_WAY, Need, Needs

_Inverses = dict[tuple[SSAValue, Block | None], SSAValue]


def must_round_correctly(need: Need, operands: list[Facts]) -> bool:
    """The last bit of a stored value shows, unless its operands are in doubt by more."""
    is_shown = Need.STORED | Need.WIDE in need and not any(each.is_approximate for each in operands)
    return is_shown or Need.DECIDED in need


def rewrite_quotients(kernel: tile.KernelOp, facts: Mapping[SSAValue, Facts], needs: Needs) -> None:
    labels = {label_of(op) for op in ops_in(kernel, Op)}
    plans = [
        (op, needs[op.result], [facts[value] for value in op.inputs])
        for op in ops_in(kernel, tile.MapOp)
        if op.function.name in ("div", "mul")
    ]
    for op, need, _ in plans:
        if Need.STORED in need or kernel.precision.data is Precision.EXACT:
            _average_without_overflow(op, facts, _Before(op, labels))
    # These replace their ops, and nothing is known of the new ones, so they come second.
    inverses: _Inverses = {}
    for op, need, operands in plans:
        if op.function.name == "div" and not must_round_correctly(need, operands):
            _by_reciprocal(op, need, operands, _Before(op, labels), inverses)


class _Before:
    """Makes ops in front of one. Arithmetic on numbers and scalars alone is left to the host."""

    def __init__(self, origin: Op, labels: set[str]) -> None:
        self.origin, self.labels = origin, labels

    def add(self, op: Op, what: str) -> SSAValue:
        label = fresh_name(f"{label_of(self.origin).partition('.')[0]}.{what}", self.labels)
        self.labels.add(label)
        set_label(op.at(self.origin), label)
        if any(RUNNING in maker.attributes for maker in map(producer, op.operands) if maker):
            op.attributes[RUNNING] = UnitAttr()
        block_around(self.origin).insert_op_before(op, self.origin)
        return op.results[0]

    def number(self, scalar: Scalar) -> SSAValue:
        type = TensorType(Tensor(DType.F32, ()))
        if isinstance(scalar, str | Formula):
            return self.add(tile.ScalarOp(scalar, type), "scalar")
        return self.add(tile.ConstantOp(scalar, type), "constant")

    def map(
        self, function: str, *operands: SSAValue | float, dims: tuple[Dim, ...] | None = None
    ) -> SSAValue:
        known = [scalar for scalar in map(_scalar, operands) if scalar is not None]
        if len(known) < len(operands):
            inputs = [each if isinstance(each, SSAValue) else self.number(each) for each in operands]
            dims = dims or max((tensor_of(value).dims for value in inputs), key=len)
            return self.add(tile.MapOp(function, inputs, TensorType(Tensor(DType.F32, dims))), function)
        if any(isinstance(each, str | Formula) for each in known):
            return self.number(Formula(function, tuple(known)))
        with np.errstate(all="ignore"):
            return self.number(float(FUNCTIONS[function].meaning(*np.array(known, np.float32).astype(float))))


def _scalar(value: SSAValue | float) -> Scalar | None:
    if not isinstance(value, SSAValue):
        return value
    op = producer(value)
    if isinstance(op, tile.ConstantOp):
        return op.value.data
    return op.formula.data if isinstance(op, tile.ScalarOp) else None


def _by_reciprocal(
    op: tile.MapOp, need: Need, operands: list[Facts], before: _Before, inverses: _Inverses
) -> None:
    (a, b), dims = op.inputs, tensor_of(op.result).dims
    sides = [sum(not dim.is_unit for dim in each) for each in (tensor_of(b).dims, dims)]
    if _scalar(a) == 1 and tensor_of(b).shape == tensor_of(op.result).shape:
        function, inputs = "recip", [b]
    elif _scalar(b) is not None or sides[0] < sides[1]:
        if operands[1].range.size > LARGEST_INVERTIBLE:
            is_large = before.map("gt", before.map("abs", b), LARGEST_INVERTIBLE)
            if (test := producer(is_large)) is not None:
                test.attributes[EITHER_WAY] = UnitAttr()
            scale = before.map("where", is_large, 0.25, 1.0)
            a, b = before.map("mul", a, scale, dims=dims), before.map("mul", b, scale)
        inverse = inverses[b, op.parent] = inverses.get((b, op.parent)) or before.map("recip", b)
        # A whole number divided by its factor is whole again only if the product is put right.
        shows = Need.WIDE in need or (Need.CANCELLED in need and not operands[0].is_approximate)
        function, inputs = ("quotient", [a, b, inverse]) if shows else ("mul", [a, inverse])
        remark(op, f"the divisor of `{label_of(op)}` is inverted once")
    else:
        return
    new = inherit(tile.MapOp(function, inputs, op.result.type), op)
    replace_op(op, [new], new.results)


def _average_without_overflow(op: tile.MapOp, facts: Mapping[SSAValue, Facts], before: _Before) -> None:
    """A sum may overflow where its mean does not. Scaling the terms by a power of two changes no digit."""
    total, count = producer(op.inputs[0]), _scalar(op.inputs[1])
    if not (isinstance(total, tile.ReduceOp) and total.function.data == "add" and isinstance(count, float)):
        return
    terms = math.prod(tensor_of(total.input).shape[n] for n in total.axes.data)
    divides = op.function.name == "div"
    if count == (terms if divides else 1 / terms) and facts[total.input].range.size * terms > GREATEST_FLOAT:
        scale = 2.0 ** -(terms - 1).bit_length()
        scaled = _Before(total, before.labels).map("mul", total.input, scale)
        if total.result.has_one_use():
            total.operands[0] = scaled
        else:
            op.operands[0] = before.add(total.clone({total.input: scaled}), "sum")
        op.operands[1] = before.number(count * scale if divides else count / scale)
