"""`band-windows`: a filter that slides along the columns of tiles becomes a product with a banded matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType, Precision, ceil_div
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import label_of, tensor_of
from tkc.dialects.index import Expr, along, axis
from tkc.dialects.records import Dim, Tensor
from tkc.passes.base import KernelPass, producer, remark
from tkc.passes.tensor.rewriting import (
    Operand,
    Rewrite,
    fold_views_of,
    labels_in,
    operands_of,
    stored,
    through,
)

FILTER = "filter"
"""Marks a sum of products that `einsum` made, so that the FPU may do it, and that this pass will take."""

_FEWEST_TAPS = 9
"""With fewer, the SFPU's stencil is as quick."""
_MOST_ROW_TAPS = 16
"""Each is a product of its own."""
_MOST_CHOSEN = 8
"""The band of a longer filter is read from memory, and not put together with `where`."""
_GROUP = 2 * TILE
"""The columns of a band. More would multiply more zeros, and fewer would shift more tiles twice."""


@dataclass(frozen=True)
class BandWindows(KernelPass):
    """With one filter for each result, windows give the FPU no columns to work on, and each tap along the
    columns would be a transposed shift. Instead the filter is laid along the diagonals of a small matrix,
    which whole tiles of the input are multiplied by. Only the taps along the rows still shift them."""

    name = "band-windows"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels = labels_in(kernel)
        for op in [op for op in kernel.body.ops if isinstance(op, tile.MatmulOp) or FILTER in op.attributes]:
            if (band := band_of(op)) is not None:
                remark(op, f"`{label_of(op)}` is a product with a band of its filter")
                rewrite = Rewrite(band.total, labels)
                if rewrite.finish(result := band.build(rewrite)):
                    fold_views_of(result)


def band_of(op: Operation) -> Band | None:
    """For a product, or the sum of an elementwise one."""
    kernel, total, terms = tile.kernel_of(op), op, op
    if isinstance(op, tile.MatmulOp):
        dims, user = (*tensor_of(op.result).dims, *op.reduced), op.result.get_user_of_unique_use()
        total = user if isinstance(user, tile.ReduceOp) and user.reducer == "add" else op
        summed = [*(total.axes.data if isinstance(total, tile.ReduceOp) else ()), len(dims) - 1]
    elif isinstance(op, tile.ReduceOp) and op.reducer == "add":
        dims, summed, terms = tensor_of(op.input).dims, list(op.axes.data), producer(op.input)
    else:
        return None
    is_product = isinstance(terms, tile.MatmulOp) or (
        isinstance(terms, tile.MapOp) and terms.function.name == "mul"
    )
    if not is_product or op.parent is not kernel.body.block or kernel.precision.data is Precision.EXACT:
        return None
    assert isinstance(terms, tile.MathOp)
    operands, known = operands_of(terms), set(map(axis, range(len(dims))))
    if any(expr.looked_up or expr.variables - known for each in operands for expr in each.at):
        return None
    bands = (Band(total, dims, summed, *pair) for pair in (operands, operands[::-1]))
    return next((each for each in bands if each.is_worthwhile), None)


class Band:
    """The sum of `x * filter`, in a space of `dims`."""

    def __init__(
        self, total: Operation, dims: Sequence[Dim], summed: Sequence[int], x: Operand, filter: Operand
    ) -> None:
        self.total, self.dims, self.x, self.filter = total, dims, x, filter
        self.summed = [n for n in summed if not dims[n].is_unit]
        self.kept = [n for n, dim in enumerate(dims) if n not in summed and not dim.is_unit]
        *_, down, self.across = Expr(), Expr(), *x.at
        self.cols, self.taps = self._within(self.across, self.kept), self._within(self.across, self.summed)
        self.rows = [n for n in self._within(down, self.kept) if axis(n) not in filter.axes][-1:]
        self.row_taps = self._within(down, self.summed)

    def _within(self, expr: Expr, axes: Sequence[int]) -> list[int]:
        return [n for n in axes if axis(n) in expr.variables]

    def _size(self, axes: Sequence[int]) -> int:
        return math.prod(self.dims[n].size for n in axes)

    @property
    def is_worthwhile(self) -> bool:
        if len(self.cols) != 1 or len(self.taps) != 1 or any(axis(n) not in self.x.axes for n in self.kept):
            return False
        (col,), (tap,) = self.cols, self.taps
        step, gap = (self.across.stride(axis(n)) or 0 for n in (col, tap))
        elsewhere = {name for expr in self.x.at[:-1] for name in expr.variables}
        is_even = self.across == along(col) * step + along(tap) * gap + self.across.offset
        is_sliding = is_even and 0 < step < self.dims[tap].size and gap > 0
        taps = self._size([tap, *self.row_taps] if self.rows else [tap])
        return (
            is_sliding
            and axis(col) not in elsewhere | self.filter.axes
            and axis(tap) in self.filter.axes - elsewhere
            and taps >= _FEWEST_TAPS
            and self._size(self.row_taps) <= _MOST_ROW_TAPS
        )

    def build(self, rewrite: Rewrite) -> SSAValue:
        (col,), (tap,), width = self.cols, self.taps, tensor_of(self.x.source).shape[-1]
        step, gap = (self.across.stride(axis(n)) or 0 for n in (col, tap))
        group = min(self.dims[col].size, _GROUP if self.rows else TILE)
        groups = Dim(ceil_div(self.dims[col].size, group), f"{self.dims[col].name}.group")
        first, skipped = self.across.offset // TILE * TILE, self.across.offset % TILE
        depth = skipped + (group - 1) * step + (self.dims[tap].size - 1) * gap + 1
        depth = ceil_div(depth, TILE) * TILE if groups.size > 1 else depth
        source = rewrite.padded(
            self.x.source, -1, max(width, first + (groups.size - 1) * group * step + depth)
        )

        # With no rows that share a filter, the groups are the rows.
        outer = [n for n in self.summed if n not in (tap, *self.row_taps)]
        batch = [*(n for n in self.kept if n not in (col, *self.rows)), *outer]
        lead = [*(self.dims[n] for n in batch), groups, *(self.dims[n] for n in self.rows)]
        inner, cols = Dim(depth, self.dims[tap].name), Dim(group, self.dims[col].name)
        bands, own = self._bands(rewrite, batch, (inner, cols), skipped, step, gap)
        terms: list[SSAValue] = []
        for place in product(*(range(self.dims[n].size) for n in self.row_taps)):
            at = self._places({n: along(k) for k, n in enumerate(batch)})
            at |= {n: along(len(batch) + 1) for n in self.rows} | dict(
                zip(self.row_taps, map(Expr.of, place), strict=True)
            )
            across = along(len(batch)) * (group * step * (groups.size > 1)) + along(len(lead)) + first
            lhs = rewrite.view(
                source, [*through(self.x.at[:-1], (*at.values(),)), across], [*lead, inner], "windows"
            )
            shared = [self.dims[n] if n in own else Dim(1) for n in batch] + [Dim(1)] * len(self.rows)
            index = [*(at[n] for n in own), along(len(shared)), along(len(shared) + 1)]
            rhs = rewrite.view(bands, index, [*shared, inner, cols], "band")
            term = tile.MatmulOp(lhs, rhs, TensorType(Tensor(DType.F32, (*lead, cols))))
            term.banded = UnitAttr()
            terms.append(rewrite.add(term, "product"))
        total = reduce(partial(rewrite.map, "add"), terms)
        if outer:
            axes = range(len(batch) - len(outer), len(batch))
            dims = (*(Dim(1) if k in axes else dim for k, dim in enumerate(lead)), cols)
            total = rewrite.add(tile.ReduceOp("add", total, tuple(axes), Tensor(DType.F32, dims)), "sum")
        places = (along(col) // group, along(col) % group) if groups.size > 1 else (Expr(), along(col))
        back = [*map(along, batch), places[0], *map(along, self.rows), places[1]]
        return rewrite.view(total, back, tensor_of(self.total.results[0]).dims)

    def _places(self, given: dict[int, Expr]) -> dict[int, Expr]:
        return dict.fromkeys(range(len(self.dims)), Expr()) | given

    def _bands(
        self,
        rewrite: Rewrite,
        batch: Sequence[int],
        matrix: tuple[Dim, Dim],
        skipped: int,
        step: int,
        gap: int,
    ) -> tuple[SSAValue, list[int]]:
        """One for each filter, and the axes that those go along. Element `[v, t]` is the tap that takes
        column `v` to result `t`, or else 0."""
        own, (tap,) = [n for n in (*batch, *self.row_taps) if axis(n) in self.filter.axes], self.taps
        dims, count = [self.dims[n] for n in own], self.dims[tap].size

        def taps(place: Expr, last: Sequence[Dim]) -> SSAValue:
            at = self._places({n: along(k) for k, n in enumerate(own)} | {tap: place})
            return rewrite.view(
                self.filter.source, through(self.filter.at, (*at.values(),)), [*dims, *last], "taps"
            )

        if count <= _MOST_CHOSEN:
            diagonal, bands = rewrite.iota(along(0) - along(1) * step - skipped, matrix), rewrite.constant(0)
            for k in range(count):
                is_own = rewrite.map("ieq", diagonal, rewrite.constant(k * gap, DType.I32))
                bands = rewrite.map("where", is_own, taps(Expr.of(k), [Dim(1)] * 2), bands)
            return bands, own
        before = (matrix[1].size - 1) * step
        type = Tensor(DType.F32, (*dims, Dim(before + matrix[0].size, self.dims[tap].name)))
        zeros, zero = rewrite.add(tile.ConstantOp(0, TensorType(type)), "constant"), [0] * len(own)
        row = tile.InsertOp(
            taps(along(len(own)), [self.dims[tap]]),
            zeros,
            [*zero, before + skipped],
            [1] * len(own) + [gap],
            type,
        )
        index = [*map(along, range(len(own))), along(len(own)) - along(len(own) + 1) * step + before]
        return stored(rewrite.view(stored(rewrite.add(row, "padded")), index, [*dims, *matrix], "bands")), own
