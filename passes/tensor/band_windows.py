"""`band-windows`: a filter that slides along the columns of tiles becomes a product with a banded matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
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
from tkc.dialects.tile.values import Index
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
            if (found := filter_of(op)) is not None:
                remark(op, f"`{label_of(op)}` is a product with a band of its filter")
                rewrite = Rewrite(found.total, labels)
                if rewrite.finish(result := _Banded(found, rewrite).result()):
                    fold_views_of(result)


def filter_of(op: Operation) -> Filter | None:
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
    ways = (Filter(total, dims, summed, *pair) for pair in (operands, operands[::-1]))
    return next((each for each in ways if each.is_worth_a_band), None)


class Filter:
    """The sum of `x * weights` in a space of `dims`, with its axes sorted by how they move through `x`."""

    def __init__(
        self, total: Operation, dims: Sequence[Dim], summed: Sequence[int], x: Operand, weights: Operand
    ) -> None:
        self.total, self.dims, self.x, self.weights = total, dims, x, weights
        self.summed = [n for n in summed if not dims[n].is_unit]
        self.kept = [n for n, dim in enumerate(dims) if n not in summed and not dim.is_unit]
        *_, down, self.across = Expr(), Expr(), *x.at
        self.cols, self.taps = _within(self.across, self.kept), _within(self.across, self.summed)
        self.rows = [n for n in _within(down, self.kept) if axis(n) not in weights.axes][-1:]
        """At most one, along which the weights stay the same."""
        self.row_taps = _within(down, self.summed)

    def stride(self, n: int) -> int:
        return self.across.stride(axis(n)) or 0

    @property
    def is_worth_a_band(self) -> bool:
        if len(self.cols) != 1 or len(self.taps) != 1 or any(axis(n) not in self.x.axes for n in self.kept):
            return False
        (col,), (tap,) = self.cols, self.taps
        step, gap, count = self.stride(col), self.stride(tap), self.dims[tap].size
        elsewhere = {name for expr in self.x.at[:-1] for name in expr.variables}
        products = math.prod(self.dims[n].size for n in self.row_taps)
        return (
            self.across == along(col) * step + along(tap) * gap + self.across.offset
            and 0 < step < count
            and gap > 0
            and axis(col) not in elsewhere | self.weights.axes
            and axis(tap) in self.weights.axes - elsewhere
            and count * (products if self.rows else 1) >= _FEWEST_TAPS
            and products <= _MOST_ROW_TAPS
        )


def _within(expr: Expr, axes: Sequence[int]) -> list[int]:
    return [n for n in axes if axis(n) in expr.variables]


class _Banded:
    """A filter as products, whose axes are the batch, the groups of columns, any rows, and the columns."""

    def __init__(self, filter: Filter, rewrite: Rewrite) -> None:
        self.filter, self.rewrite, dims = filter, rewrite, filter.dims
        (self.col,), (self.tap,) = filter.cols, filter.taps
        self.step, self.gap = filter.stride(self.col), filter.stride(self.tap)
        self.skipped = filter.across.offset % TILE
        """Columns before the first window, in its tile."""
        cols, taps = dims[self.col], dims[self.tap]
        self.cols = Dim(min(cols.size, _GROUP if filter.rows else TILE), cols.name)
        self.groups = Dim(ceil_div(cols.size, self.cols.size), f"{cols.name}.group")
        depth = self.skipped + (self.cols.size - 1) * self.step + (taps.size - 1) * self.gap + 1
        self.depth = Dim(depth if self.groups.is_unit else ceil_div(depth, TILE) * TILE, taps.name)
        self.summed = [n for n in filter.summed if n not in (self.tap, *filter.row_taps)]
        self.batch = [*(n for n in filter.kept if n not in (self.col, *filter.rows)), *self.summed]
        self.leading = [*(dims[n] for n in self.batch), self.groups, *(dims[n] for n in filter.rows)]
        self.own = [n for n in (*self.batch, *filter.row_taps) if axis(n) in filter.weights.axes]
        """The axes along which there is a band for each place."""

    def result(self) -> SSAValue:
        filter, rewrite = self.filter, self.rewrite
        end = self._start(Expr.of(self.groups.size - 1)).offset + self.depth.size
        source = rewrite.padded(filter.x.source, -1, max(end, tensor_of(filter.x.source).shape[-1]))
        bands = self._chosen() if filter.dims[self.tap].size <= _MOST_CHOSEN else self._read()
        places = product(*(map(Expr.of, range(filter.dims[n].size)) for n in filter.row_taps))
        terms = [self._product(source, bands, dict(zip(filter.row_taps, at, strict=True))) for at in places]
        total = reduce(partial(rewrite.map, "add"), terms)
        if axes := [self.batch.index(n) for n in self.summed]:
            dims = tuple(Dim(1) if k in axes else dim for k, dim in enumerate(tensor_of(total).dims))
            total = rewrite.add(tile.ReduceOp("add", total, axes, Tensor(DType.F32, dims)), "sum")
        col = along(self.col)
        group, within = (
            (Expr(), col) if self.groups.is_unit else (col // self.cols.size, col % self.cols.size)
        )
        back = [*map(along, self.batch), group, *map(along, filter.rows), within]
        return rewrite.view(total, back, tensor_of(filter.total.results[0]).dims)

    def _start(self, group: Expr) -> Expr:
        """The first column that a group takes."""
        return group * (self.cols.size * self.step) + (self.filter.across.offset - self.skipped)

    def _places(self, given: Mapping[int, Expr]) -> Index:
        return tuple(given.get(n, Expr()) for n in range(len(self.filter.dims)))

    def _product(self, source: SSAValue, bands: SSAValue, row_taps: Mapping[int, Expr]) -> SSAValue:
        filter, rewrite, count = self.filter, self.rewrite, len(self.batch)
        at = {n: along(k) for k, n in enumerate(self.batch)} | dict.fromkeys(filter.rows, along(count + 1))
        at |= row_taps
        across = self._start(Expr() if self.groups.is_unit else along(count)) + along(len(self.leading))
        index = [*through(filter.x.at[:-1], self._places(at)), across]
        lhs = rewrite.view(source, index, [*self.leading, self.depth], "windows")
        outer = [filter.dims[n] if n in self.own else Dim(1) for n in self.batch] + [Dim(1)] * len(
            filter.rows
        )
        index = [*(at[n] for n in self.own), along(len(outer)), along(len(outer) + 1)]
        rhs = rewrite.view(bands, index, [*outer, self.depth, self.cols], "band")
        op = tile.MatmulOp(lhs, rhs, TensorType(Tensor(DType.F32, (*self.leading, self.cols))))
        op.banded = UnitAttr()
        return rewrite.add(op, "product")

    def _weights(self, tap: Expr, last: Sequence[Dim]) -> SSAValue:
        source, at = self.filter.weights
        places = self._places({n: along(k) for k, n in enumerate(self.own)} | {self.tap: tap})
        dims = [*(self.filter.dims[n] for n in self.own), *last]
        return self.rewrite.view(source, through(at, places), dims, "taps")

    def _chosen(self) -> SSAValue:
        """Element `[v, t]` of a band is the weight that takes column `v` to result `t`, or else 0."""
        rewrite = self.rewrite
        diagonal = rewrite.iota(along(0) - along(1) * self.step - self.skipped, (self.depth, self.cols))
        bands = rewrite.constant(0)
        for k in range(self.filter.dims[self.tap].size):
            is_own = rewrite.map("ieq", diagonal, rewrite.constant(k * self.gap, DType.I32))
            bands = rewrite.map("where", is_own, self._weights(Expr.of(k), [Dim(1)] * 2), bands)
        return bands

    def _read(self) -> SSAValue:
        """The same, as windows on the weights between zeros."""
        rewrite, count, before = self.rewrite, len(self.own), (self.cols.size - 1) * self.step
        weights = self._weights(along(count), [self.filter.dims[self.tap]])
        outer = tensor_of(weights).dims[:-1]
        type = Tensor(DType.F32, (*outer, Dim(before + self.depth.size, self.depth.name)))
        zeros = rewrite.add(tile.ConstantOp(0, TensorType(type)), "constant")
        starts, steps = [0] * count + [before + self.skipped], [1] * count + [self.gap]
        row = stored(rewrite.add(tile.InsertOp(weights, zeros, starts, steps, type), "padded"))
        index = [*map(along, range(count)), along(count) - along(count + 1) * self.step + before]
        return stored(rewrite.view(row, index, [*outer, self.depth, self.cols], "bands"))
