"""`share-windows`: a product over sliding windows makes each shifted tile once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import label_of, ops_in, tensor_of
from tkc.dialects.index import Expr, along, axis, linearise
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import Index, aligned
from tkc.passes.base import KernelPass, is_padding, producer, remark
from tkc.passes.tensor.operands import may_round_operands
from tkc.passes.tensor.rewriting import (
    Rewrite,
    fold_views_of,
    in_piece,
    labels_in,
    merged,
    operands_of,
    places_in,
    stored,
    through,
)
from tkc.passes.tensor.view_costs import MEMORY_CYCLES, PRODUCT_CYCLES, SHUFFLE_CYCLES, WINDOW_CYCLES

_L1_SHARE = 0.3
"""That the shifted tiles may take. More would end up in DRAM, and it is quicker to make them again."""

_MANY_TAPS = 16
"""With fewer, moving a few channels along their rows takes longer than the products that it saves."""

Group = Sequence[int]
"""Axes that are merged into one."""


@dataclass(frozen=True)
class ShareWindows(KernelPass):
    """A tap that moves along the rows of tiles needs a shifted copy of them. Those copies are stored in L1.
    The other taps only choose among them, so the sum over all taps is one deep product of whole tiles.

    Short columns are stored side by side, a tap after a tap. Short rows are interleaved with a batch axis."""

    name = "share-windows"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels, target = labels_in(kernel), kernel.target
        room = _L1_SHARE * target.l1_bytes * math.prod(target.grid)
        room /= (DType.BF16 if may_round_operands(kernel) else DType.F32).tile_bytes
        for product in ops_in(kernel, tile.MatmulOp):
            if product.parent is not kernel.body.block or product.banded:
                continue
            windows = next((each for n in (0, 1) if (each := _Windows(product, n)).taps), None)
            if windows is None or (windows.stored_tiles(windows.rows) > room and not windows.is_dense):
                continue
            remark(product, f"`{label_of(product)}` shifts each tile of its windows once")
            rewrite = Rewrite(windows.total, labels)
            if rewrite.finish(result := windows.build(rewrite)):
                fold_views_of(result)


class _Windows:
    """A product and the sum over its batch axes, in one space: the result's axes, and then the depth."""

    def __init__(self, product: tile.MatmulOp, operand: int) -> None:
        rank, user = len(tensor_of(product.result).dims), product.result.get_user_of_unique_use()
        self.total: tile.MatmulOp | tile.ReduceOp = product
        if isinstance(user, tile.ReduceOp) and user.reducer == "add" and max(user.axes.data) < rank - 2:
            self.total = user
        self.dims = [*tensor_of(product.result).dims, *product.reduced]
        self.row, self.col = rank - 2 + operand, rank - 1 - operand
        summed = [*(self.total.axes.data if isinstance(self.total, tile.ReduceOp) else ()), rank]
        self.summed = [n for n in summed if not self.dims[n].is_unit]
        self.batch = [n for n in range(rank - 2) if n not in summed]
        operands = operands_of(product)
        self.own, self.other = operands[operand], operands[1 - operand]
        self.taps: list[int] = []
        """The summed axes that move along the rows."""
        holders = [k for k, expr in enumerate(self.own.at) if axis(self.row) in expr.variables]
        is_fixed = self.own.axes | self.other.axes <= set(map(axis, range(rank + 1)))
        is_fixed &= not any(expr.looked_up for each in operands for expr in each.at)
        if len(holders) != 1 or not is_fixed or any(dim.is_block for dim in self.dims):
            return
        self.holder = holders[0]
        """The source's axis along which they do."""
        self.taps = self._within([self.own.at[self.holder]], self.summed)
        self.slid = [k for k in range(len(self.own.at)) if k != self.holder and self._overlaps(k)]
        """Its other axes that have windows. These stay as they are."""
        sliding = self._within([self.own.at[k] for k in self.slid], range(rank + 1))
        self.plain = [
            n for n in self._within(self.own.at, range(rank + 1)) if n not in (*sliding, *self.taps, self.row)
        ]
        self.lanes = _lanes_behind(self.own.source)
        last = self._within([self.own.at[k] for k in self.lanes[-1:]], self.plain)
        channels = [n for n in self.plain if n in self.summed]
        self.channel = sorted(channels, key=lambda n: (n in last, self.dims[n].size))[-1:]
        self.plain = [n for n in self.plain if n not in self.channel]
        self.outer = [n for n in self.summed if n not in (*self.taps, *self.channel)]

    def _within(self, exprs: Sequence[Expr], axes: Iterable[int]) -> list[int]:
        return [n for n in axes if self.dims[n].size > 1 and any(axis(n) in expr.variables for expr in exprs)]

    def _overlaps(self, k: int) -> bool:
        own = self._within(self.own.at[k : k + 1], range(len(self.dims)))
        elsewhere = self._within([*self.own.at[:k], *self.own.at[k + 1 :]], own)
        return not elsewhere and self.size(own) > tensor_of(self.own.source).shape[k]

    def size(self, group: Group) -> int:
        return math.prod(self.dims[n].size for n in group)

    def tiles(self, group: Group) -> int:
        return ceil_div(self.size(group), TILE)

    @property
    def is_dense(self) -> bool:
        """Whether the taps' channels go side by side."""
        is_easy = self.lanes[-1:] == [self.holder] or self.size([*self.outer, *self.taps]) >= _MANY_TAPS
        is_shorter = 2 * self.tiles([*self.taps, *self.channel]) <= self.size(self.taps) * self.tiles(
            self.channel
        )
        return is_shorter and (is_easy or not self.channel)

    @property
    def cols(self) -> Group:
        return [*self.taps, *self.channel] if self.is_dense else self.channel

    @property
    def picked(self) -> Group:
        """The summed axes that only choose tiles."""
        return self.outer if self.is_dense else [*self.outer, *self.taps]

    @property
    def rows(self) -> Group:
        free = [n for n in self.plain if n in self.batch and axis(n) not in self.other.axes]
        return min([[self.row], *([self.row, n] for n in free)], key=self._cycles)

    def _cycles(self, rows: Group) -> float:
        results = (
            self.size([n for n in self.batch if n not in rows]) * self.tiles(rows) * self.tiles([self.col])
        )
        products = self.size(self.picked) * self.tiles(self.cols) * PRODUCT_CYCLES
        making, using = (SHUFFLE_CYCLES, SHUFFLE_CYCLES) if rows[1:] else (WINDOW_CYCLES, MEMORY_CYCLES)
        return self.stored_tiles(rows) * making + results * (products + using)

    def stored_tiles(self, rows: Group) -> int:
        apart = [n for n in (*self.plain, *self.taps) if n not in (*rows, *self.cols)]
        slid = math.prod(tensor_of(self.own.source).shape[k] for k in self.slid)
        return slid * self.size(apart) * self.tiles(rows) * self.tiles(self.cols)

    def dim(self, group: Group) -> Dim:
        return merged([self.dims[n] for n in group])

    def build(self, rewrite: Rewrite) -> SSAValue:
        rows, width = self.rows, self.tiles(self.cols) * TILE if self.picked else self.size(self.cols)
        batch = [[n] for n in self.batch if n not in rows]
        depth = Dim(self.size(self.picked) * width, self.dim(self.summed).name)

        def deep(groups: Sequence[Group], k: int) -> tuple[Index, Expr]:
            """The places in an operand whose axis `k` is the depth, and the place within a tap."""
            places = places_in([*groups[:k], self.picked, *groups[k:]], self.dims)
            within = along(k) % width if self.picked else along(k)
            return tuple(each.substitute({axis(k): along(k) // width}) for each in places), within

        shifted, outer = self._shifted(rewrite, rows)
        places, within = deep([*batch, rows], len(batch) + 1)
        index, dims = (
            [*through(outer, places), along(len(batch)), within],
            [*map(self.dim, (*batch, rows)), depth],
        )
        lhs = rewrite.view(stored(rewrite.padded(shifted, -1, width)), index, dims, "windows")

        has = [axis(n) in self.other.axes for (n,) in batch]
        own = batch[has.index(True) :] if any(has) else []
        groups = [*([n] for (n,) in own if axis(n) in self.other.axes), *([n] for n in self.picked)]
        at = through(self.other.at, places_in(lanes := [*groups, self.cols, [self.col]], self.dims))
        other = rewrite.view(self.other.source, at, list(map(self.dim, lanes)), "taps")
        if self.is_dense or width > self.size(self.cols):
            other = stored(rewrite.padded(other, -2, width))
        places, within = deep([*own, [self.col]], len(own))
        index = [*(places[n] for (n,) in groups), within, along(len(own) + 1)]
        dims = [self.dims[n] if axis(n) in self.other.axes else Dim(1) for (n,) in own]
        rhs = rewrite.view(other, index, [*dims, depth, self.dims[self.col]], "weights")

        groups = [*batch, rows, [self.col]]
        type = TensorType(Tensor(DType.F32, tuple(map(self.dim, groups))))
        product, whole = (
            rewrite.add(tile.MatmulOp(lhs, rhs, type), "product"),
            tensor_of(self.total.result).dims,
        )
        at = aligned(whole, len(whole))
        back = [linearise((at[n] for n in group), (whole[n].size for n in group)) for group in groups]
        return rewrite.view(product, back, whole)

    def _shifted(self, rewrite: Rewrite, rows: Group) -> tuple[SSAValue, Index]:
        """The copies, and where in their batch axes each term is. Those keep the source's order, so that a
        core finds its neighbours in its own shard."""
        source, own = self.own
        dims, apart = tensor_of(source).dims, [n for n in self.plain if n not in (*rows, *self.cols)]
        axes = [(k, None) for k in self.slid] + [(self._holder_of(n), n) for n in apart]
        axes.sort(key=lambda each: each[0])
        axes += [(self.holder, n) for n in self.taps if n not in self.cols]
        groups = [*([] if n is None else [n] for _, n in axes), rows, self.cols]
        places = places_in(groups, self.dims)
        at = list(through(own, places))
        for place, (k, n) in enumerate(axes):
            at[k] = along(place) if n is None else at[k]
        wanted = [
            *(dims[k] if n is None else self.dims[n] for k, n in axes),
            self.dim(rows),
            self.dim(self.cols),
        ]
        source, at = (
            self._cut_first(rewrite, at, places) if self.is_dense else self._turned_first(rewrite, at, rows)
        )
        return rewrite.view(source, at, wanted, "rows"), tuple(
            own[k] if n is None else along(n) for k, n in axes
        )

    def _holder_of(self, n: int) -> int:
        return next(k for k, expr in enumerate(self.own.at) if axis(n) in expr.variables)

    def _cut_first(self, rewrite: Rewrite, at: Sequence[Expr], places: Index) -> tuple[SSAValue, list[Expr]]:
        """Short columns are shifted while they are still in the source's tiles, which they fill."""
        source, own = self.own
        dims, order = list(tensor_of(source).dims), _ending_with(self.lanes, len(at))
        taps = [n for n in self._within([own[self.holder]], range(len(self.dims))) if n != self.row]
        inner = [*([n] for n in taps), *([self.row] if k == self.holder else [] for k in order)]
        (cut,), dims[self.holder] = (
            through([own[self.holder]], places_in(inner, self.dims)),
            self.dims[self.row],
        )
        index = [cut if k == self.holder else along(len(taps) + place) for place, k in enumerate(order)]
        source = rewrite.regrouped(source, [[k] for k in order]) if order != sorted(order) else source
        shifted = rewrite.view(
            source, index, [*(self.dims[n] for n in taps), *(dims[k] for k in order)], "shifted"
        )
        rest = (places[self.row] if k == self.holder else at[k] for k in order)
        return stored(shifted), [*(places[n] for n in taps), *rest]

    def _turned_first(self, rewrite: Rewrite, at: Sequence[Expr], rows: Group) -> tuple[SSAValue, list[Expr]]:
        """Long ones are first put into the product's tiles, so that it is done once and not for each tap."""
        source, sizes = self.own.source, tensor_of(self.own.source).shape
        lanes = [[*map(self._holder_of, group)] for group in (rows, self.channel)]
        every = [k for group in lanes for k in group]
        if len(set(every)) < len(every) or not all(lanes) or set(every) == set(self.lanes):
            return source, list(at)
        groups = [*([k] for k in range(len(at)) if k not in every), *lanes]
        index = [linearise((at[k] for k in group), (sizes[k] for k in group)) for group in groups]
        return rewrite.regrouped(source, groups), index


def _ending_with(lanes: Sequence[int], rank: int) -> list[int]:
    return [*(k for k in range(rank) if k not in lanes), *lanes]


def _lanes_behind(value: SSAValue) -> list[int]:
    """The axes that go along the rows and the columns of the tiles that it pads, cuts or permutes."""
    rank = len(tensor_of(value).dims)
    index = tuple(map(along, range(rank)))
    while isinstance(op := producer(value), tile.ViewOp) or is_padding(op):
        index = through(op.index.data, index) if isinstance(op, tile.ViewOp) else in_piece(op, index)
        value = op.operands[0]
    found = [[k for k in range(rank) if axis(k) in expr.variables] for expr in index[-2:]]
    return list(dict.fromkeys(each[-1] for each in found if each))
