"""Moves a region's ops into a frame, with views where values go in and out."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tkc.base.schedule.choices import Arrangement
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, Op, dtype_of, label_of, set_label, tensor_of
from tkc.dialects.builder.values import Dims
from tkc.dialects.index import along, axis
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import Index, aligned
from tkc.passes.base import WORTH_STORING, block_around, erase, inherit, is_padding, producer, users
from tkc.passes.tensor.choose_layouts.frames import Frame
from tkc.passes.tensor.choose_layouts.regions import Member, Region, padded
from tkc.passes.tensor.rewriting import in_piece, through

_DEEPEST = 3
_LONGEST_INDEX = 400
"""In characters. Past this two views stay apart."""


class View(NamedTuple):
    source: SSAValue
    at: Index
    dims: Dims
    source_shape: tuple[int, ...]
    """As it will be, if the source is moved."""

    @staticmethod
    def of(value: SSAValue, index: Index, dims: Dims, shape: tuple[int, ...] | None = None) -> View:
        ranges = {axis(n): (0, dim.size - 1) for n, dim in enumerate(dims)}
        index = tuple(expr.simplify(ranges) for expr in index)
        view = View(value, index, dims, tensor_of(value).shape if shape is None else shape)
        if isinstance(op := producer(value), tile.ViewOp) and WORTH_STORING not in op.attributes:
            inner = View.of(op.input, through(op.index.data, index), dims)
            return inner if sum(len(str(expr)) for expr in inner.at) <= _LONGEST_INDEX else view
        return view

    @property
    def is_identity(self) -> bool:
        shape = tuple(dim.size for dim in self.dims)
        return shape == self.source_shape and self.at == aligned(self.dims, len(shape))


def _viewed_by(user: Operation) -> list[tuple[Index, Dims]]:
    """The index and the shape of a view, or of those behind a padding, which has no tiles of its own."""
    if isinstance(user, tile.ViewOp):
        return [(user.index.data, tensor_of(user.result).dims)]
    if not is_padding(user) or not all(isinstance(each, tile.ViewOp) for each in users(user.result)):
        return []
    return [(in_piece(user, at), dims) for each in users(user.result) for at, dims in _viewed_by(each)]


def _behind_joins(view: View, own: Container[Operation | None], depth: int = 0) -> Iterator[View]:
    """A concatenation has no tiles of its own either, nor has a function that only makes a piece of one."""
    op = producer(view.source)
    is_join = (
        isinstance(op, tile.InsertOp) and set(op.steps.data) == {1} and WORTH_STORING not in op.attributes
    )
    is_piece = isinstance(op, tile.MapOp) and depth > 0 and view.source.has_one_use() and op not in own
    if not isinstance(op, tile.MathOp) or not (is_join or is_piece) or depth > _DEEPEST:
        yield view
        return
    for value, reads in zip(op.operands, op.reads, strict=True):
        yield from _behind_joins(View.of(value, through(reads, view.at), view.dims), own, depth + 1)


class Move:
    """With no frame, it leaves the region as it is."""

    def __init__(self, region: Region, frame: Frame | None) -> None:
        self.region, self.frame, self.space = region, frame, region.space
        self.ops = {op: None for op in region.ops if frame is not None and region.can_move(op, frame)}

    @property
    def arrangement(self) -> Arrangement:
        return Arrangement.WRITTEN if self.frame is None else self.frame.arrangement

    def dims(self, dims: Dims) -> Dims:
        assert self.frame is not None
        return self.frame.dims(padded(dims, len(self.space)), self.space)

    def shape(self, value: SSAValue) -> tuple[int, ...]:
        return tuple(dim.size for dim in self.dims(tensor_of(value).dims))

    def axes(self, op: tile.ReduceOp) -> list[int]:
        assert self.frame is not None
        return self.frame.within(op.axes.data, tensor_of(op.input).dims)

    def partial(self, op: tile.ReduceOp) -> Dims:
        """What is left in the frame once its own axes are reduced."""
        whole = self.dims(tensor_of(op.input).dims)
        return tuple(Dim(1) if n in self.axes(op) else dim for n, dim in enumerate(whole))

    def result_shape(self, op: Member) -> tuple[int, ...]:
        if op not in self.ops:
            return tensor_of(op.result).shape
        return (
            tuple(dim.size for dim in self.partial(op))
            if isinstance(op, tile.ReduceOp)
            else self.shape(op.result)
        )

    def is_partial(self, op: Operation | None) -> bool:
        """Whether the frame has merged a reduced axis with another. That one is reduced afterwards."""
        return (
            op in self.ops
            and isinstance(op, tile.ReduceOp)
            and self._left_of(op) != tensor_of(op.result).dims
        )

    def _left_of(self, op: tile.ReduceOp) -> Dims:
        """In the region's own axes. Of one that is partly reduced, the digits that are left close up."""
        assert self.frame is not None
        whole, left = tensor_of(op.input).dims, list(tensor_of(op.result).dims)
        gone = [digit for n in self.axes(op) for digit in self.frame.groups[n]]
        for n in op.axes.data:
            size = whole[n].size // math.prod(digit.of(whole) for digit in gone if digit.axis == n)
            left[n] = Dim(size) if size > 1 else left[n]
        return tuple(left)

    def _is_inside(self, value: SSAValue) -> bool:
        return (op := producer(value)) in self.ops and not self.is_partial(op)

    def inward(self, op: Member, n: int) -> View | None:
        """What operand `n` of a moved op becomes. None if it is in the frame already, or needs no view."""
        assert self.frame is not None
        value, dims = op.operands[n], tensor_of(op.operands[n]).dims
        if isinstance(op, tile.MatmulOp) and n == 1:
            batch = self.region.batch_of(op)
            outer = self.dims(batch)[:-2] if len(dims) > 2 else ()
            index = (
                *self.frame.inward(batch, self.space)[len(batch) - len(dims) : -2],
                along(len(outer)),
                along(len(outer) + 1),
            )
            return View.of(value, index, (*outer, *dims[-2:])) if len(dims) > 2 else None
        if not dims or self._is_inside(value):
            return None
        index = self.frame.inward(padded(dims, len(self.space)), self.space)
        return View.of(value, index[len(index) - len(dims) :], self.dims(dims))

    def outward(self, op: Member) -> tuple[Index, Dims]:
        """Where the elements of a moved op's result are, in the region's own axes."""
        assert self.frame is not None
        if isinstance(op, tile.ReduceOp) and self.is_partial(op):
            return self.frame.without(self.axes(op)).outward(self._left_of(op)), self._left_of(op)
        return self.frame.outward(tensor_of(op.result).dims), tensor_of(op.result).dims

    def crossings(self) -> Iterator[View]:
        """The views by which values would come and go. A loop will carry a value in any shape."""
        own = set[Operation | None](self.region.ops)
        for op in self.region.ops:
            for n, value in enumerate(op.operands):
                dims = tensor_of(value).dims
                if (view := self.inward(op, n) if op in self.ops else None) is not None:
                    yield from _behind_joins(view, own)
                elif dims and producer(value) not in own:
                    yield from _behind_joins(View.of(value, aligned(dims, len(dims)), dims), own)
            dims, shape = tensor_of(op.result).dims, self.result_shape(op)
            index, dims = self.outward(op) if op in self.ops else (aligned(dims, len(dims)), dims)
            for user in users(op.result):
                if (reads := _viewed_by(user)) and not self.is_partial(op):
                    yield from (View.of(op.result, through(index, at), own, shape) for at, own in reads)
                elif (user not in self.ops and not isinstance(user, tile.YieldOp)) or self.is_partial(op):
                    yield View.of(op.result, index, dims, shape)

    def apply(self, labels: Names) -> None:
        """The moved ops keep their labels, but for one that is named after the tensor that it goes to."""
        tensors = tile.kernel_of(self.region.ops[0]).tensors
        inside: dict[SSAValue | View, SSAValue] = {}

        def add(new: Op, before: Operation, label: str) -> SSAValue:
            set_label(inherit(new, before), label)
            if isinstance(before, tile.ViewOp) and WORTH_STORING in before.attributes:
                new.attributes[WORTH_STORING] = before.attributes[WORTH_STORING]
            block_around(before).insert_op_before(new, before)
            return new.results[0]

        def view_op(view: View, before: Operation, label: str) -> SSAValue:
            type = Tensor(dtype_of(view.source), view.dims)
            return add(tile.ViewOp(view.source, view.at, type), before, label)

        moved: dict[Member, SSAValue] = {}
        for op in self.ops:
            operands: list[SSAValue] = []
            for n, value in enumerate(op.operands):
                if (view := self.inward(op, n)) is None:
                    is_weight = isinstance(op, tile.MatmulOp) and n == 1
                    operands.append(value if is_weight else inside.get(value, value))
                    continue
                if view not in inside:
                    name = f"{label_of(producer(value) or op)}.{self.arrangement}"
                    inside[view] = view.source if view.is_identity else view_op(view, op, labels.fresh(name))
                operands.append(inside[view])
            dtype, label = dtype_of(op.result), label_of(op)
            label = labels.fresh(f"{label}.{self.arrangement}") if label in tensors else label
            if isinstance(op, tile.ReduceOp):
                new = tile.ReduceOp(
                    op.function.data, operands[0], self.axes(op), Tensor(dtype, self.partial(op))
                )
            else:
                type = TensorType(Tensor(dtype, self.dims(tensor_of(op.result).dims)))
                new = op.create(operands=operands, result_types=[type], properties=dict(op.properties))
            inside[op.result] = moved[op] = add(new, op, label)
        for op, value in reversed(moved.items()):
            index, dims = self.outward(op)
            label = label_of(op) if label_of(op) in tensors else labels.fresh(f"{label_of(op)}.written")
            back = view_op(View.of(value, index, dims), op, label)
            if isinstance(op, tile.ReduceOp) and self.is_partial(op):
                rest = [n for n in op.axes.data if not dims[n].is_unit]
                back = add(
                    tile.ReduceOp(op.function.data, back, rest, tensor_of(op.result)),
                    op,
                    labels.fresh(f"{label_of(op)}.rest"),
                )
            for user in users(op.result):
                if isinstance(user, tile.ViewOp):
                    view = View.of(back, user.index.data, tensor_of(user.result).dims)
                    user.result.replace_all_uses_with(
                        view.source if view.is_identity else view_op(view, user, label_of(user))
                    )
                    erase(user)
            op.result.replace_all_uses_with(back)
            erase(op)
