"""`split-reductions`: a long reduction becomes several short ones, which different cores can do.

Demand carries the axis of parts to all the work behind it, so no other rule is needed to spread the rows of a
loss. Long ones start split, since one split at a time would show no gain.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.schedule import Choices, Kind
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Op, label_of, reached, set_label, tensor_of
from tkc.dialects.functions import REDUCERS
from tkc.dialects.index import Expr, along, delinearise
from tkc.dialects.records import Dim, Tensor
from tkc.passes.base import KernelPass, inherit, producer, remark, replace_op, schedule_of
from tkc.passes.tiling.vectors import is_long_vector

Reduction = tile.MatmulOp | tile.ReduceOp

_PARTS = "parts"
_FEWEST_PACKED = 4
"""Parts. Fewer are sooner read as whole tiles, though each fills only one row."""
_NEARLY_EVEN = 1.1
"""An inner axis is cut in place of an outer one only if that leaves so many times less to a part."""


@dataclass(frozen=True)
class SplitReductions(KernelPass):
    """`sum(x)` over n becomes a sum over `parts` of sums over n / parts, and likewise a matmul's K.

    The partial results, labelled `<label>.parts`, gain a leading axis, a parallel loop like any other.
    Where each is one row or column, they are stored as rows, and read back as the rows of one tile.
    """

    name = "split-reductions"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        split_reductions(kernel, Choices(schedule_of(kernel)))


def parts_label(label: str) -> str:
    return f"{label}.parts"


def is_parts(label: str) -> bool:
    return label.endswith(parts_label(""))


def is_matrix(tensor: Tensor) -> bool:
    """A vector that is cut into parts is none, and may stay flat."""
    return sum(not dim.is_unit and dim.name != _PARTS for dim in tensor.dims) > 1


def reduced_steps(op: Reduction) -> dict[int, int]:
    """How many tiles lie along each axis of the first operand that is reduced."""
    shape = tensor_of(op.operands[0]).shape
    axes = op.axes.data if isinstance(op, tile.ReduceOp) else [len(shape) - 1]
    return {n: ceil_div(shape[n], _per_tile(op, n)) for n in sorted(axes)}


def split_reductions(kernel: tile.KernelOp, choices: Choices) -> None:
    for op in [op for op in kernel.work if isinstance(op, Reduction)]:
        if (parts := choices.peek(Kind.SPLIT, label_of(op), 1)) > 1:
            split = Split(op, parts)
            result = split.build()
            remark(op, f"`{label_of(op)}` is reduced in {split.parts.size} parts")
            replace_op(op, split.ops, [result])


def _per_tile(op: Reduction, n: int) -> int:
    """The elements of one tile along an axis. A vector is flat unless it is short and made from matrices."""
    if (rank := len(tensor_of(op.operands[0]).dims)) > 1:
        return TILE if n >= rank - 2 else 1
    if is_long_vector(tensor_of(op.operands[0])):
        return TILE * TILE
    behind = reached(list[Operation]([op]), lambda each: filter(None, map(producer, each.operands)))
    values = (tensor_of(each.result) for each in behind if isinstance(each, tile.LoadOp | tile.MapOp))
    return TILE if any(map(is_matrix, values)) else TILE * TILE


def _shares(steps: tuple[int, ...], parts: int) -> Iterator[tuple[int, ...]]:
    """Each way to cut axes of so many steps into at most `parts`, as the steps of one part."""
    if not steps:
        yield ()
        return
    counts = range(min(parts, steps[0]), 0, -1) if steps[1:] else [parts]
    for share in dict.fromkeys(ceil_div(steps[0], count) for count in counts):
        yield from ((share, *rest) for rest in _shares(steps[1:], parts // ceil_div(steps[0], share)))


class Split:
    def __init__(self, op: Reduction, parts: int) -> None:
        self.op, self.label = op, label_of(op)
        self.ops: list[Op] = []
        steps, dims = reduced_steps(op), tensor_of(op.operands[0]).dims
        # Outer axes come first, since work along each row must not be cut.
        ways = list(_shares(tuple(steps.values()), parts))
        least = min(map(math.prod, ways))
        shares = next(each for each in ways if math.prod(each) <= _NEARLY_EVEN * least)
        self.pieces = {
            n - len(dims): Dim(share * _per_tile(op, n), dims[n].name)
            for (n, whole), share in zip(steps.items(), shares, strict=True)
            if share < whole
        }
        """One part of each axis that is cut, by its position from the end."""
        self.counts = [ceil_div(dims[n].size, piece.size) for n, piece in self.pieces.items()]
        self.parts = Dim(math.prod(self.counts), _PARTS)

    def add(self, op: Op, label: str) -> SSAValue:
        set_label(inherit(op, self.op), label)
        self.ops.append(op)
        return op.results[0]

    def build(self) -> SSAValue:
        op, result = self.op, tensor_of(self.op.result)
        # The parts must be a batch axis, even for a vector, or each would be a row of one tile.
        added = max(0, 2 - len(result.dims))
        dims = (*[Dim(1)] * added, *result.dims)
        rank = len(dims)
        partial_type = Tensor(DType.I32 if result.dtype is DType.I32 else DType.F32, (self.parts, *dims))
        if isinstance(op, tile.MatmulOp):
            function, down = "add", {n - 1: piece for n, piece in self.pieces.items()}
            lhs, rhs = self.cut(op.lhs, self.pieces, rank, 0, "lhs"), self.cut(op.rhs, down, rank, 0, "rhs")
            partial = tile.MatmulOp(lhs, rhs, TensorType(partial_type))
            partial.properties |= op.properties
        else:
            function = op.function.data
            pieces = self.cut(op.input, self.pieces, rank, REDUCERS[function], "input")
            partial = tile.ReduceOp(function, pieces, [1 + added + n for n in op.axes.data], partial_type)
        index = [*[Expr()] * added, *map(along, range(rank - added))]
        if self.parts.size >= _FEWEST_PACKED and (dims[-2].is_unit or dims[-1].is_unit):
            total = self.packed_total(partial, function)
            index = index if dims[-2].is_unit else [*index[:-2], index[-1], index[-2]]
        else:
            partials, index = self.add(partial, parts_label(self.label)), [Expr(), *index]
            total = tile.ReduceOp(function, partials, [0], Tensor(result.dtype, (Dim(1), *dims)))
        return self.add(tile.ViewOp(self.add(total, f"{self.label}.total"), index, result), self.label)

    def packed_total(self, partial: Reduction, function: str) -> tile.ReduceOp:
        """A row, even if each part is a column."""
        stored = tensor_of(partial.result)
        _, *batch, rows, cols = stored.dims
        last: Op = partial
        if not rows.is_unit:
            cols, outer = rows, list(map(along, range(len(batch) + 1)))
            stored = Tensor(stored.dtype, (self.parts, *batch, Dim(1), cols))
            index = [*outer, along(len(outer) + 1), Expr()]
            last = tile.ViewOp(self.add(partial, f"{self.label}.columns"), index, stored)
        count = len(batch)
        index = [
            along(count),
            *map(along, range(count)),
            Expr(),
            Expr() if cols.is_unit else along(count + 1),
        ]
        together = Tensor(stored.dtype, (*batch, self.parts, cols))
        packed = tile.ViewOp(self.add(last, parts_label(self.label)), index, together)
        total = Tensor(tensor_of(self.op.result).dtype, (*batch, Dim(1), cols))
        return tile.ReduceOp(function, self.add(packed, f"{self.label}.packed"), [count], total)

    def cut(
        self, value: SSAValue, pieces: Mapping[int, Dim], rank: int, identity: float, role: str
    ) -> SSAValue:
        """`value` with some axes, by their positions from the end, cut into parts along a new first axis."""
        source, label = tensor_of(value), f"{self.label}.{role}"
        own_rank = len(source.dims)

        def resized(new: Mapping[int, Dim]) -> tuple[Dim, ...]:
            return tuple(new.get(n, old) for n, old in enumerate(source.dims, -own_rank))

        counts = dict(zip(pieces, self.counts, strict=True))
        whole = {n: Dim(counts[n] * piece.size, piece.name) for n, piece in pieces.items()}
        if any(dim.size != source.shape[n] for n, dim in whole.items()):
            dtype = DType.I32 if source.dtype is DType.I32 else source.dtype if identity == 0 else DType.F32
            source = Tensor(dtype, resized(whole))
            base = self.add(tile.ConstantOp(identity, TensorType(source)), f"{label}.identity")
            padded = tile.InsertOp(value, base, [0] * own_rank, [1] * own_rank, source)
            value = self.add(padded, f"{label}.padded")
        index = [along(1 + rank - own_rank + n) for n in range(own_rank)]
        for (n, piece), number in zip(pieces.items(), delinearise(along(0), self.counts), strict=True):
            index[n] += number * piece.size
        dims = (self.parts, *[Dim(1)] * (rank - own_rank), *resized(pieces))
        return self.add(tile.ViewOp(value, index, Tensor(source.dtype, dims)), label)
