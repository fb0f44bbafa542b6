"""`split-reductions`: a long reduction becomes several short ones, which different cores can do."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.schedule import Choices, Kind
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Op, label_of, set_label, tensor_of
from tkc.dialects.functions import REDUCERS
from tkc.dialects.index import Expr, axis
from tkc.dialects.records import Dim, Tensor
from tkc.passes.base import KernelPass, inherit, remark, replace_op, schedule_of

Reduction = tile.MatmulOp | tile.ReduceOp


@dataclass(frozen=True)
class SplitReductions(KernelPass):
    """`sum(x)` over n becomes a sum over `parts` of sums over n / parts, and likewise a matmul's K.

    The partial results, labelled `<label>.parts`, gain a leading axis, a parallel loop like any other.
    """

    name = "split-reductions"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        split_reductions(kernel, Choices(schedule_of(kernel)))


def parts_label(label: str) -> str:
    return f"{label}.parts"


def reduced_steps(op: Reduction) -> dict[int, int]:
    """How many tiles lie along each axis of the first operand that is reduced."""
    shape = tensor_of(op.operands[0]).shape
    axes = op.axes.data if isinstance(op, tile.ReduceOp) else [len(shape) - 1]
    return {n: ceil_div(shape[n], _per_tile(op, n)) for n in axes}


def split_reductions(kernel: tile.KernelOp, choices: Choices) -> None:
    for op in [op for op in kernel.body.ops if isinstance(op, Reduction)]:
        if (parts := choices.peek(Kind.SPLIT, label_of(op), 1)) > 1:
            split = Split(op, parts)
            result = split.build()
            remark(op, f"`{label_of(op)}` is reduced in {split.parts.size} parts")
            replace_op(op, split.ops, [result])


def _per_tile(op: Reduction, n: int) -> int:
    rank = len(tensor_of(op.operands[0]).dims)
    return TILE * TILE if rank == 1 else TILE if n >= rank - 2 else 1


class Split:
    def __init__(self, op: Reduction, parts: int) -> None:
        self.op, self.label = op, label_of(op)
        self.ops: list[Op] = []
        steps = reduced_steps(op)
        self.axis = max(steps, key=steps.__getitem__)
        whole, unit = tensor_of(op.operands[0]).dims[self.axis], _per_tile(op, self.axis)
        self.part = Dim(ceil_div(whole.size, parts * unit) * unit, whole.name)
        self.parts = Dim(ceil_div(whole.size, self.part.size), "parts")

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
            function = "add"
            lhs, rhs = self.cut(op.lhs, -1, rank, 0, "lhs"), self.cut(op.rhs, -2, rank, 0, "rhs")
            partial = tile.MatmulOp(lhs, rhs, TensorType(partial_type))
            partial.properties |= op.properties
        else:
            function = op.function.data
            pieces = self.cut(op.input, added + self.axis - rank, rank, REDUCERS[function], "input")
            partial = tile.ReduceOp(function, pieces, [1 + added + n for n in op.axes.data], partial_type)
        partials = self.add(partial, parts_label(self.label))
        total = tile.ReduceOp(function, partials, [0], Tensor(result.dtype, (Dim(1), *dims)))
        index = [*[Expr()] * (1 + added), *(Expr.of(axis(n)) for n in range(rank - added))]
        return self.add(tile.ViewOp(self.add(total, f"{self.label}.total"), index, result), self.label)

    def cut(self, value: SSAValue, position: int, rank: int, identity: float, role: str) -> SSAValue:
        """`value` with the axis at `position` (from the end) cut into parts along a new first axis."""
        source, label = tensor_of(value), f"{self.label}.{role}"
        own_rank = len(source.dims)

        def resized(dim: Dim) -> tuple[Dim, ...]:
            return tuple(dim if n == own_rank + position else old for n, old in enumerate(source.dims))

        length = self.parts.size * self.part.size
        if length != source.shape[position]:
            dtype = DType.I32 if source.dtype is DType.I32 else source.dtype if identity == 0 else DType.F32
            source = Tensor(dtype, resized(Dim(length, self.part.name)))
            base = self.add(tile.ConstantOp(identity, TensorType(source)), f"{label}.identity")
            padded = tile.InsertOp(value, base, [0] * own_rank, [1] * own_rank, source)
            value = self.add(padded, f"{label}.padded")
        index = [Expr.of(axis(1 + rank - own_rank + n)) for n in range(own_rank)]
        index[position] += Expr.of(axis(0)) * self.part.size
        dims = (self.parts, *[Dim(1)] * (rank - own_rank), *resized(self.part))
        return self.add(tile.ViewOp(value, index, Tensor(source.dtype, dims)), label)
