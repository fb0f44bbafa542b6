"""Replaces a value with new ops, for the passes on whole tensors that come before the planner."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType
from tkc.base.schedule import Kind
from tkc.dialects import tile
from tkc.dialects.attributes import CountsAttr, TensorType
from tkc.dialects.base import Names, Op, dtype_of, label_of, ops_in, set_label, tensor_of
from tkc.dialects.functions import FORMS
from tkc.dialects.index import Expr, along, axis, delinearise
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import Index, ValueOp, aligned, axes_of
from tkc.passes.base import (
    WORTH_STORING,
    block_around,
    erase,
    is_padding,
    producer,
    replace_op,
    schedule_of,
    users,
)
from tkc.passes.tensor.view_costs import regrouping_cycles


def labels_in(kernel: tile.KernelOp) -> Names:
    return Names(map(label_of, ops_in(kernel, Op)))


def through(exprs: Sequence[Expr], index: Index) -> Index:
    """An op's own expressions, at `index`."""
    values = {axis(n): each for n, each in enumerate(index)}
    return tuple(expr.substitute(values) for expr in exprs)


def source_of(value: SSAValue) -> tuple[SSAValue, Index]:
    """What is behind its views, and where in that each of its elements is."""
    index = aligned(dims := tensor_of(value).dims, len(dims))
    while isinstance(view := producer(value), tile.ViewOp):
        value, index = view.input, through(view.index.data, index)
    return value, index


class Operand(NamedTuple):
    source: SSAValue
    at: Index

    @property
    def axes(self) -> set[str]:
        return {name for expr in self.at for name in expr.variables}


def operands_of(op: tile.MathOp) -> list[Operand]:
    """What is behind their views, and where the op reads that."""
    sources = zip(map(source_of, op.operands), op.reads, strict=True)
    return [Operand(source, through(index, reads)) for (source, index), reads in sources]


def stored(value: SSAValue) -> SSAValue:
    if isinstance(op := producer(value), tile.ViewOp | tile.InsertOp):
        op.attributes[WORTH_STORING] = UnitAttr()
    return value


def fold_views_of(value: SSAValue) -> None:
    """So that the ops that follow see the product's own tiles."""
    if not isinstance(inner := producer(value), tile.ViewOp):
        return
    for view in [user for user in users(value) if isinstance(user, tile.ViewOp)]:
        dims, index = tensor_of(view.result).dims, through(inner.index.data, view.index.data)
        if tensor_of(inner.input).shape == tensor_of(view.result).shape and index == aligned(dims, len(dims)):
            replace_op(view, [], [inner.input])
        else:
            new = tile.ViewOp(inner.input, index, tensor_of(view.result)).at(view)
            set_label(new, label_of(view))
            replace_op(view, [new], [new.result])
    if not users(value):
        replace_op(inner, [], [inner.input])


def merged(dims: Sequence[Dim]) -> Dim:
    names = "_".join(dim.name for dim in dims)
    return dims[0] if len(dims) == 1 else Dim(math.prod(dim.size for dim in dims), names)


def places_in(groups: Sequence[Sequence[int]], dims: Sequence[Dim]) -> Index:
    """The place along each of `dims`, in a value whose axes are those groups of them."""
    found = [Expr()] * len(dims)
    for k, group in enumerate(groups):
        for n, place in zip(group, delinearise(along(k), [dims[n].size for n in group]), strict=True):
            found[n] = place
    return tuple(found)


def moves_whole_tiles(view: tile.ViewOp) -> bool:
    """At places that are known before the kernel runs."""
    shapes = tensor_of(view.result).shape, tensor_of(view.input).shape
    return is_fixed(view) and not regrouping_cycles(view.index.data, *shapes)[0]


def is_fixed(view: tile.ViewOp) -> bool:
    return all(expr.variables <= axes_of(view.result) and not expr.looked_up for expr in view.index.data)


def in_piece(op: tile.InsertOp, index: Index) -> Index:
    """Where the elements at `index` of a padded value are in what it pads."""
    return through(op.reads[0], index)


def transposed_from(value: SSAValue) -> SSAValue | None:
    """The `x` of `x.mT`."""
    if not isinstance(op := producer(value), tile.ViewOp) or len(dims := tensor_of(value).dims) < 2:
        return None
    *batch, row, col = aligned(dims, len(dims))
    shape = tensor_of(value).shape
    is_whole = tensor_of(op.input).shape == (*shape[:-2], shape[-1], shape[-2])
    return op.input if is_whole and op.index.data == (*batch, col, row) else None


class Rewrite:
    """New ops go after the old one, and are named after it."""

    def __init__(self, old: Operation, labels: Names) -> None:
        self.old, self._labels = old, labels
        self._new: list[Op] = []

    def add(self, op: Op, what: str) -> SSAValue:
        set_label(op.at(self.old), self._labels.fresh(f"{label_of(self.old)}.{what}"))
        block_around(self.old).insert_op_after(op, (self._new or [self.old])[-1])
        self._new.append(op)
        return op.results[0]

    def constant(self, value: float, dtype: DType = DType.F32) -> SSAValue:
        return self.add(tile.ConstantOp(value, TensorType(Tensor(dtype, ()))), "constant")

    def iota(self, value: Expr, dims: Sequence[Dim]) -> SSAValue:
        return self.add(tile.IotaOp(value, TensorType(Tensor(DType.I32, tuple(dims)))), "iota")

    def map(self, function: str, *inputs: SSAValue) -> SSAValue:
        """In the shape to which the inputs broadcast."""
        shapes = [tensor_of(value).dims for value in inputs]
        dims = tuple(
            next((each[n] for each in shapes if len(each) >= -n and not each[n].is_unit), Dim(1))
            for n in range(-max(map(len, shapes)), 0)
        )
        type = TensorType(Tensor(FORMS[function].function.result, dims))
        return self.add(tile.MapOp(function, inputs, type), function)

    def view(
        self, value: SSAValue, index: Sequence[Expr], dims: Sequence[Dim], what: str = "view"
    ) -> SSAValue:
        own = tensor_of(value).dims
        index = tuple(Expr() if dim.is_unit else expr for expr, dim in zip(index, own, strict=True))
        if own == tuple(dims) and index == aligned(own, len(own)):
            return value
        return self.add(tile.ViewOp(value, index, Tensor(dtype_of(value), tuple(dims))), what)

    def permuted(self, value: SSAValue, order: Sequence[int], what: str = "view") -> SSAValue:
        dims = tensor_of(value).dims
        index = [along(order.index(n)) for n in range(len(dims))]
        return self.view(value, index, [dims[n] for n in order], what)

    def padded(self, value: SSAValue, n: int, size: int) -> SSAValue:
        """With zeros at the end of axis `n`, up to `size`."""
        dims = list(tensor_of(value).dims)
        if dims[n].size == size:
            return value
        dims[n] = Dim(size, dims[n].name)
        return self._within(value, dims, [0] * len(dims), 0)

    def _within(self, value: SSAValue, dims: Sequence[Dim], starts: Sequence[int], fill: float) -> SSAValue:
        type = Tensor(DType.F32, tuple(dims))
        base = self.add(tile.ConstantOp(fill, TensorType(type)), "constant")
        return self.add(tile.InsertOp(value, base, starts, [1] * len(dims), type), "padded")

    def regrouped(self, value: SSAValue, groups: Sequence[Sequence[int]]) -> SSAValue:
        """Each group of its axes becomes one. That is done before any padding, if it can be."""
        op, own = producer(value), tensor_of(value).dims
        dims = [merged([own[n] for n in group]) for group in groups]
        if is_padding(op) and isinstance(fill := producer(op.base), tile.ConstantOp):
            inner = tensor_of(op.piece).shape
            if all(inner[n] == own[n].size for group in groups for n in group[1:]):
                starts = [
                    op.starts.data[first] * math.prod(inner[n] for n in rest) for first, *rest in groups
                ]
                return self._within(self.regrouped(op.piece, groups), dims, starts, fill.value.data)
        source, index = source_of(value)
        ranges = {axis(n): (0, dim.size - 1) for n, dim in enumerate(dims)}
        at = through(index, places_in(groups, own))
        return self.view(source, [expr.simplify(ranges) for expr in at], dims, "regrouped")

    def turned(self, value: SSAValue) -> SSAValue:
        rank = len(tensor_of(value).dims)
        return transposed_from(value) or self.permuted(value, [*range(rank - 2), rank - 1, rank - 2])

    def turned_product(self, op: tile.MatmulOp) -> SSAValue:
        """`a @ b` as `(b.mT @ a.mT).mT`."""
        *batch, rows, cols = tensor_of(op.result).dims
        type = TensorType(Tensor(dtype_of(op.result), (*batch, cols, rows)))
        turned = tile.MatmulOp(self.turned(op.rhs), self.turned(op.lhs), type)
        turned.properties |= op.properties | (
            {"pieces": CountsAttr(op.pieces.data[::-1])} if op.pieces else {}
        )
        turned.attributes |= op.attributes
        return self.turned(self.add(turned, "turned"))

    def is_allowed(self, lost: Iterable[Operation] | None = None) -> bool:
        """Whether the schedule names nothing that would be lost. Until the new ops are there, the caller
        must say what that is."""
        answers, label = schedule_of(tile.kernel_of(self.old)).answers, label_of(self.old)
        named = {name for key in answers for name in (key.stage, key.name)}
        is_split = any(key.kind is Kind.SPLIT and key.name == label for key in answers)
        # A split passes on to an op that takes the same sum.
        heirs = (tile.MatmulOp, tile.ReduceOp) if isinstance(self.old, tile.MatmulOp) else tile.MatmulOp
        is_split &= not (self._new and isinstance(self._new[-1], heirs))
        return not is_split and named.isdisjoint(map(label_of, self._lost()[1:] if lost is None else lost))

    def finish(self, new: SSAValue | None) -> bool:
        """The last op takes the old one's name. Nothing changes unless that is allowed."""
        if new is None or not self.is_allowed():
            for op in reversed(self._new):
                erase(op)
            return False
        if (last := producer(new)) is not None and last in self._new:
            set_label(last, label_of(self.old))
        lost = self._lost()
        self.old.results[0].replace_all_uses_with(new)
        for op in lost:
            erase(op)
        return True

    def _lost(self) -> list[Operation]:
        """The old op and those that only it needs, users first."""
        lost: list[Operation] = [self.old]
        for op in lost:
            for maker in map(producer, op.operands):
                is_pure = isinstance(maker, ValueOp) and maker not in lost
                if maker is not None and is_pure and all(user in lost for user in users(maker.results[0])):
                    lost.append(maker)
        return lost
