"""`stack-vectors`: a batch of products with single rows or columns takes the form that fills tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import dtype_of, enclosing, label_of, ops_in, tensor_of
from tkc.dialects.index import Expr, along, axis
from tkc.dialects.records import Dim, Tensor
from tkc.passes.base import KernelPass, remark
from tkc.passes.tensor.rewriting import Rewrite, fold_views_of, labels_in, operands_of, through


@dataclass(frozen=True)
class StackVectors(KernelPass):
    """Each vector would have tiles to itself. `choose-layouts` can fold 32 into one, if they are rows and the
    innermost batch axes are those that share a matrix. A row times its own column is a sum, which folds."""

    name = "stack-vectors"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels = labels_in(kernel)
        for op in filter(_is_plain, ops_in(kernel, tile.MatmulOp)):
            if (result := _stacked(op, rewrite := Rewrite(op, labels))) is None:
                continue
            if rewrite.is_allowed():
                remark(op, f"the vectors of `{label_of(op)}` can now share tiles")
            if rewrite.finish(result):
                fold_views_of(result)


def _is_plain(op: tile.MatmulOp) -> bool:
    is_local = not all(loop.rolled for loop in enclosing(op, tile.LoopOp))
    are_floats = all(dtype_of(value) is not DType.I32 for value in (*op.operands, op.result))
    return are_floats and not (is_local or op.properties) and op.fast_operand is None


def _stacked(op: tile.MatmulOp, rewrite: Rewrite) -> SSAValue | None:
    *batch, rows, cols = tensor_of(op.result).shape
    for own, length in enumerate((rows, cols)):
        if length == 1 and (shared := _shared_axes(op, own)):
            return _as_rows(op, rewrite, own, shared)
    return _as_sum(op, rewrite) if rows == cols == 1 and max(batch, default=1) > 1 else None


def _shared_axes(op: tile.MatmulOp, own: int) -> list[int]:
    """Those of the batch along which operand `own` meets the same matrix."""
    changes_matrix = operands_of(op)[1 - own].axes
    return [n for n, dim in enumerate(_batch(op, own)) if not (dim.is_unit or axis(n) in changes_matrix)]


def _as_sum(op: tile.MatmulOp, rewrite: Rewrite) -> SSAValue:
    terms = rewrite.map("mul", op.lhs, rewrite.turned(op.rhs))
    last = len(tensor_of(terms).dims) - 1
    return rewrite.add(tile.ReduceOp("add", terms, [last], tensor_of(op.result)), "sum")


def _as_rows(op: tile.MatmulOp, rewrite: Rewrite, own: int, shared: list[int]) -> SSAValue | None:
    """Operand `own` has the vectors. None if the product has that form already."""
    *batch, rows, cols = dims = tensor_of(op.result).dims
    its, is_turned, many = 1 - own, own == 1, [n for n, dim in enumerate(batch) if not dim.is_unit]
    is_inner = many[-len(shared) :] == shared and all(_batch(op, its)[n].is_unit for n in shared)
    if is_inner and not is_turned:
        return None
    order = [*(n for n in range(len(batch)) if n not in shared), *shared]
    operands = [_arranged(op, rewrite, own, order, ()), _arranged(op, rewrite, its, order, shared)]
    vectors, matrix = map(rewrite.turned, operands) if is_turned else operands
    type = Tensor(dtype_of(op.result), (*(batch[n] for n in order), Dim(1), rows if is_turned else cols))
    product = tile.MatmulOp(vectors, matrix, TensorType(type))
    product.attributes |= op.attributes
    back = *map(along, order), Expr(), along(len(batch) + (not is_turned))
    return rewrite.view(rewrite.add(product, "rows"), back, dims)


def _batch(op: tile.MatmulOp, n: int) -> tuple[Dim, ...]:
    """Of an operand, with as many axes as the result's."""
    dims = tensor_of(op.operands[n]).dims
    return (Dim(1),) * (len(tensor_of(op.result).dims) - len(dims)) + dims[:-2]


def _arranged(
    op: tile.MatmulOp, rewrite: Rewrite, n: int, order: Sequence[int], dropped: Sequence[int]
) -> SSAValue:
    """An operand with its batch axes in that order. Along those `dropped` it only repeats."""
    value, batch, rank = op.operands[n], _batch(op, n), len(order)
    if len(dims := tensor_of(value).dims) == 2:
        return value
    places = tuple(Expr() if k in dropped else along(order.index(k)) for k in range(rank))
    index = *through(op.reads[n][:-2], places), along(rank), along(rank + 1)
    return rewrite.view(value, index, (*(Dim(1) if k in dropped else batch[k] for k in order), *dims[-2:]))
