"""Rows that are shifted or thinned would be gathered element by element. Whole rows are gathered and stored
instead, once for all the slices of a stencil."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from tkc.base.formats import FACE
from tkc.dialects import tile
from tkc.dialects.base import Names, tensor_of
from tkc.dialects.index import Expr, along, axis
from tkc.dialects.records import Tensor
from tkc.dialects.tile.values import Index
from tkc.passes.base import WORTH_STORING
from tkc.passes.tensor.rewriting import Rewrite, source_of
from tkc.passes.tiling.windows import LONGEST_STEP

_RUN = 4
"""Elements. Rows that are shifted by a multiple of this are read in runs."""


class _Slice(NamedTuple):
    gather: tile.GatherOp
    source: SSAValue
    rows: Index
    column: Expr
    """Of the source, for each of the gather's result."""

    @property
    def is_shifted(self) -> bool:
        return bool(self.column.offset % _RUN) or self.column.terms[0][1] != 1


def slice_after_gathers(kernel: tile.KernelOp, labels: Names) -> None:
    alike = defaultdict[Hashable, list[_Slice]](list)
    for op in kernel.body.ops:
        if isinstance(op, tile.GatherOp) and (each := _as_slice(op)):
            alike[each.source, each.rows, tensor_of(op.table).shape[:-1], *op.indices].append(each)
    for slices in alike.values():
        rows: SSAValue | None = None
        for each in slices if any(each.is_shifted for each in slices) else ():
            rewrite, dims = Rewrite(each.gather, labels), tensor_of(each.gather.result).dims
            whole = rows or _whole_rows(each, rewrite)
            index = [*map(along, range(len(dims) - 1)), each.column]
            if rewrite.finish(rewrite.view(whole, index, dims)):
                rows = whole


def _as_slice(op: tile.GatherOp) -> _Slice | None:
    (source, index), shape = source_of(op.table), tensor_of(op.table).shape
    if len(op.indices) == len(shape) or len(index) < 2 or shape[-1] < FACE:
        return None
    (*rows, column), own = index, axis(len(shape) - 1)
    is_along = len(column.variables) == 1 and column.stride(own) and all(own not in e.variables for e in rows)
    if not is_along or tensor_of(source).shape[-1] > LONGEST_STEP * shape[-1]:
        return None
    return _Slice(
        op, source, tuple(rows), column.substitute({own: along(len(tensor_of(op.result).dims) - 1)})
    )


def _whole_rows(each: _Slice, rewrite: Rewrite) -> SSAValue:
    *outer, _ = tensor_of(each.gather.table).dims
    result, width = tensor_of(each.gather.result), tensor_of(each.source).dims[-1]
    table = rewrite.view(each.source, [*each.rows, along(len(outer))], [*outer, width], "table")
    rows = tile.GatherOp(table, each.gather.indices, Tensor(result.dtype, (*result.dims[:-1], width)))
    rows.attributes[WORTH_STORING] = UnitAttr()
    return rewrite.add(rows, "rows")
