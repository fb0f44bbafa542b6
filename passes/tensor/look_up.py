"""`look-up`: a few elements of a large value are fetched, and the rest are never computed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tkc.base.formats import FACE, DType
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import dtype_of, label_of, ops_in, tensor_of
from tkc.dialects.index import Expr, along, axis
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import Index, aligned
from tkc.passes.base import KernelPass, behind_views, producer, remark
from tkc.passes.tensor.rewriting import Rewrite, labels_in, source_of, through
from tkc.passes.tensor.scores import scores_around
from tkc.passes.tensor.shifted_rows import slice_after_gathers

_SPARSE = 256
"""A data mover fetches one element in about the time that the SFPU selects among so many."""

_SLOWER = 3
_MOST_OPS = 24


@dataclass(frozen=True)
class LookUp(KernelPass):
    """`sum(where(arange(V) == labels[:, None], x, 0), axis=-1)` becomes a gather of one element of each row.

    A gather from an elementwise function of tensors, as that one may be, becomes the function of gathers.
    One from a product whose rows are reduced anyway becomes a one-hot sum, so that nothing is stored.
    A gather of columns, as in `x[:, idx]`, gets a transposed table, which is read in runs if it is spilled.
    """

    name = "look-up"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels = labels_in(kernel)
        for op in ops_in(kernel, tile.MathOp):
            if op.parent is None or not isinstance(op, tile.ReduceOp | tile.GatherOp):
                continue
            rewrite, label = Rewrite(op, labels), label_of(op)
            new = _selected(op, rewrite) if isinstance(op, tile.ReduceOp) else _gathered(op, rewrite)
            if rewrite.finish(new) and new is not None:
                remark(producer(new) or kernel, f"`{label}` looks up only the elements that it needs")
        for op in ops_in(kernel, tile.GatherOp):
            rewrite = Rewrite(op, labels)
            rewrite.finish(_from_rows(op, rewrite))
        slice_after_gathers(kernel, labels)


def transposed_table(op: tile.GatherOp) -> tile.ViewOp | None:
    """The first view on the way to the table, if that only swaps the last two axes."""
    view, first = producer(op.table), None
    while isinstance(view, tile.ViewOp):
        view, first = producer(view.input), view
    if first is None or (rank := len(first.index.data)) < 2:
        return None
    return first if first.index.data == tuple(map(along, _swapped(rank))) else None


def _swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _from_rows(op: tile.GatherOp, rewrite: Rewrite) -> SSAValue | None:
    (value, index), dims = source_of(op.table), tensor_of(op.table).dims
    if len(index) < 2 or transposed_table(op) or any(d.is_block for d in dims + tensor_of(value).dims):
        return None
    kept = [axis(n) for n in range(len(op.indices), len(dims)) if dims[n].size >= FACE]
    is_looked_up = any(axis(n) in index[-1].variables for n in range(len(op.indices)))
    if not is_looked_up or not any(index[-2].stride(name) == 1 for name in kept):
        return None
    rows = rewrite.permuted(value, order := _swapped(len(index)), "rows")
    table = rewrite.view(rows, [index[n] for n in order], dims, "table")
    return rewrite.add(tile.GatherOp(table, op.indices, tensor_of(op.result)), "gather")


def _selected(op: tile.ReduceOp, rewrite: Rewrite) -> SSAValue | None:
    terms, dims, result = producer(op.input), tensor_of(op.input).dims, tensor_of(op.result)
    if op.function.data not in ("add", "iadd") or len(op.axes.data) != 1 or any(d.is_block for d in dims):
        return None
    (n,) = op.axes.data
    if dims[n].size < _SPARSE or not isinstance(terms, tile.MapOp) or "where" not in terms.function.name:
        return None
    (test, _, zero), (_, value, _) = map(producer, terms.inputs), terms.inputs
    is_zero = isinstance(zero, tile.ConstantOp) and zero.value.data == 0
    if not is_zero or not isinstance(test, tile.MapOp) or test.function.name != "ieq":
        return None
    for positions, wanted in (test.inputs[:], test.inputs[::-1]):
        is_one = aligned(tensor_of(wanted).dims, len(dims))
        if _positions(positions, len(dims)) == along(n) and along(n) not in is_one:
            first, last = (rewrite.constant(end, DType.I32) for end in (0, dims[n].size - 1))
            inside = rewrite.map("iminimum", rewrite.map("imaximum", wanted, first), last)
            places = [inside if k == n else along(k) for k in range(len(dims))]
            if (found := _Picker(rewrite, dims, places, result.dims).whole(value)) is None:
                return None
            nothing = rewrite.constant(0, result.dtype)
            chosen = rewrite.map(terms.function.name, rewrite.map("ieq", inside, wanted), found, nothing)
            # A sum of -0 and zeros is 0.
            return rewrite.add(tile.MapOp(op.function.data, [chosen, nothing], op.result.type), "add")
    return None


def _gathered(op: tile.GatherOp, rewrite: Rewrite) -> SSAValue | None:
    table, result = tensor_of(op.table), tensor_of(op.result)
    kept, thinning = len(table.dims) - len(op.indices), math.prod(table.shape) / math.prod(result.shape)
    if thinning < (1 if kept else _SPARSE) or any(d.is_block for d in table.dims + result.dims):
        return None
    if not isinstance(behind_views(op.table), tile.MapOp | tile.MatmulOp) or not _keeps_missing(
        op.table, table.shape
    ):
        return None
    ranges = {axis(n): (0, size - 1) for n, size in enumerate(result.shape[: op.index_rank])}
    places: list[Expr | SSAValue] = []
    for index, size in zip(op.indices, table.shape, strict=False):
        place = _positions(index, op.index_rank)
        low, high = (-1, 0) if place is None else place.bounds(ranges)
        places.append(place if place is not None and low >= 0 and high < size else index)
    places += map(along, range(op.index_rank, len(result.dims)))
    picker = _Picker(rewrite, table.dims, places, result.dims, kept)
    found = picker.whole(op.table)
    # Each tensor is gathered in place of one copy, and a gather is a few times slower than a plain read.
    is_quicker = (picker.gathers - 1) * _SLOWER <= picker.gathers * thinning
    return found if is_quicker and found is not None and found.type == op.result.type else None


def _keeps_missing(value: SSAValue, shape: Sequence[int], depth: int = _MOST_OPS // 2) -> bool:
    """Whether the NaN that a tensor gives for an index outside it would reach the result."""
    op = producer(value)
    if dtype_of(value) is DType.I32 or math.prod(tensor_of(value).shape) != math.prod(shape) or not depth:
        return False
    if isinstance(op, tile.MapOp) and op.function.spreads_nan:
        return any(_keeps_missing(each, shape, depth - 1) for each in dict.fromkeys(op.inputs))
    return isinstance(behind_views(value), tile.LoadOp | tile.MatmulOp) and 1 not in shape


def _is_swept_anyway(product: tile.MatmulOp) -> bool:
    """Whether all its rows are reduced, and it need never be stored."""
    scores = scores_around(product.result)
    last = (len(tensor_of(product.result).dims) - 1,)
    sums = [op for op in scores.takers if isinstance(op, tile.ReduceOp) and op.axes.data == last]
    return bool(sums) and all(op in sums or isinstance(op, tile.GatherOp) for op in scores.takers)


def _positions(value: SSAValue, rank: int) -> Expr | None:
    """What a value made of `arange` is, at each place of so many axes that it is broadcast to."""
    op, index = producer(value), aligned(tensor_of(value).dims, rank)
    while isinstance(op, tile.ViewOp):
        op, index = producer(op.input), through(op.index.data, index)
    return through([op.value.data], index)[0] if isinstance(op, tile.IotaOp) else None


class _Picker:
    """Each axis of a table is taken at a place: an expression of the result's axes, or a value of indices."""

    def __init__(
        self,
        rewrite: Rewrite,
        table: Sequence[Dim],
        places: Sequence[Expr | SSAValue],
        dims: Sequence[Dim],
        kept: int | None = None,
    ) -> None:
        self.rewrite, self.table, self.places, self.dims = rewrite, table, places, tuple(dims)
        self.is_gather = kept is not None
        self.kept, self.gathers = kept or 0, 0
        """The last axes, which the table and the result have in common, and the gathers made so far."""
        self.known: dict[tuple[SSAValue, Index], SSAValue | None] = {}

    def whole(self, value: SSAValue) -> SSAValue | None:
        """None if something that varies with the indices is neither elementwise nor a plain tensor."""
        return self.at(value, aligned(tensor_of(value).dims, len(self.table)))

    def at(self, value: SSAValue, index: Index) -> SSAValue | None:
        if (value, index) not in self.known:
            self.known[value, index] = None
            self.known[value, index] = self._pick(value, index) if len(self.known) <= _MOST_OPS else None
        return self.known[value, index]

    def _pick(self, value: SSAValue, index: Index) -> SSAValue | None:
        op, rewrite = producer(value), self.rewrite
        used = [n for n in range(len(self.table)) if any(axis(n) in expr.variables for expr in index)]
        if all(isinstance(self.places[n], Expr) for n in used):
            known = tuple(place if isinstance(place, Expr) else Expr() for place in self.places)
            return rewrite.view(value, through(index, known), self.dims) if index else value
        if isinstance(op, tile.ViewOp):
            return self.at(op.input, through(op.index.data, index))
        if isinstance(op, tile.MapOp):
            pairs = zip(op.inputs, op.reads, strict=True)
            inputs = list(filter(None, (self.at(each, through(reads, index)) for each, reads in pairs)))
            type = TensorType(Tensor(dtype_of(value), self.dims))
            is_whole = len(inputs) == len(op.inputs)
            return rewrite.add(tile.MapOp(op.function_name.data, inputs, type), "map") if is_whole else None
        if isinstance(op, tile.MatmulOp):
            return self._in_passing(value, index) if _is_swept_anyway(op) else None
        if not isinstance(op, tile.LoadOp) or dtype_of(value).is_block_float:
            return None
        first_kept, outer = len(self.table) - self.kept, self.dims[: len(self.dims) - self.kept]
        places = [self.places[n] for n in used if n < first_kept]
        used = sorted({*used, *range(first_kept, len(self.table))})
        renumbered = tuple(along(used.index(n)) if n in used else Expr() for n in range(len(self.table)))
        table = rewrite.view(value, through(index, renumbered), [self.table[n] for n in used])
        indices = [rewrite.iota(each, outer) if isinstance(each, Expr) else each for each in places]
        self.gathers += 1
        return rewrite.add(tile.GatherOp(table, indices, Tensor(dtype_of(value), self.dims)), "gather")

    def _in_passing(self, value: SSAValue, index: Index) -> SSAValue | None:
        """One element of each row, by a one-hot sum."""
        rewrite, own, (*rows, place) = self.rewrite, tensor_of(value).dims, self.places
        is_gather = self.is_gather
        in_order = (
            len(self.dims) == len(own) - is_gather
            and rows == list(map(along, range(len(rows))))
            and index == aligned(own, len(self.table))
        )
        if not in_order or isinstance(place, Expr) or not all(map(Dim.matches, own[:-1], self.dims)):
            return None
        columns, column = rewrite.iota(along(0), own[-1:]), (*own[:-1], Dim(1))
        if is_gather:
            # This counts a negative index from the end, and finds one that is outside.
            place = rewrite.add(tile.GatherOp(columns, [place], tensor_of(place)), "columns")
            place = rewrite.view(place, aligned(tensor_of(place).dims, len(self.dims)), column)
        terms = rewrite.map("where", rewrite.map("ieq", columns, place), value, rewrite.constant(0))
        found = rewrite.add(tile.ReduceOp("add", terms, [len(rows)], Tensor(DType.F32, column)), "sum")
        if not is_gather:
            return found
        is_inside = rewrite.map("ige", place, rewrite.constant(0, DType.I32))
        found = rewrite.map("where", is_inside, found, rewrite.constant(math.nan))
        return rewrite.view(found, [*map(along, range(len(rows))), Expr()], self.dims)
