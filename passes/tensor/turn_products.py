"""`turn-products`: one matrix times a batch of columns becomes a batch of rows times its transpose."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tkc.dialects import tile
from tkc.dialects.base import enclosing, label_of, ops_in, tensor_of
from tkc.passes.base import KernelPass, remark
from tkc.passes.tensor.rewriting import Rewrite, fold_views_of, labels_in


@dataclass(frozen=True)
class TurnProducts(KernelPass):
    """Each column would have tiles to itself. As rows, `choose-layouts` can fold 32 of them into one."""

    name = "turn-products"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels = labels_in(kernel)
        for op in filter(_has_a_batch_of_columns, ops_in(kernel, tile.MatmulOp)):
            remark(op, f"`{label_of(op)}` is a product of rows with the transposed matrix")
            rewrite = Rewrite(op, labels)
            if rewrite.finish(result := rewrite.turned_product(op)):
                fold_views_of(result)


def _has_a_batch_of_columns(op: tile.MatmulOp) -> bool:
    (*matrices, rows, _), (*batch, _, cols) = (tensor_of(value).shape for value in op.operands)
    is_plain = op.fast_operand is None and all(loop.rolled for loop in enclosing(op, tile.LoopOp))
    return is_plain and rows > 1 and cols == math.prod(matrices) == 1 and math.prod(batch) > 1
