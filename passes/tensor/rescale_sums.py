"""`rescale-sums`: a maximum and the sums under it are taken in parts, on different cores, and merged."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, Op, dtype_of, label_of, reached, tensor_of
from tkc.dialects.functions import REDUCERS
from tkc.dialects.index import Expr, along
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import aligned
from tkc.passes.base import (
    FADES,
    RUNNING,
    TAKES_SCORES,
    WORTH_STORING,
    KernelPass,
    block_around,
    producer,
    remark,
    remove_dead_values,
    users,
)
from tkc.passes.tensor.rewriting import Rewrite, labels_in
from tkc.passes.tensor.scores import SHALLOW, Scores, unstored_scores
from tkc.passes.tensor.split_reductions import Split, reduced_steps
from tkc.passes.tiling.running import Reduction, Running, products_behind, running_from, running_in

_PART = 64
"""Tiles. L1 holds one such part while the next arrives."""

_SHORTEST_PART = 8
"""Tiles of scores. Fewer take less time than the stage that would merge them."""

_ROWS_FOR_A_CORE = 4
"""Tiles. With fewer, a core multiplies a tile of weights sooner than the next can arrive."""


@dataclass(frozen=True)
class RescaleSums(KernelPass):
    """Where `carry-maxima` has left too few rows to go round, each part of a row takes off its own maximum,
    and its sums are rescaled afterwards. Where scores are made again for further passes, as in attention's
    backward, the numbers for each row are stored in between.
    """

    name = "rescale-sums"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels = labels_in(kernel)
        for scores in unstored_scores(kernel):
            _store_statistics(scores, labels)
            for op in scores.takers:
                op.attributes[TAKES_SCORES] = UnitAttr()
            _turn_alike(scores, labels)
        for reference in [group.reference for group in running_in(kernel)]:
            # Splitting one group replaces values that the next may be made of.
            group = running_from(reference) if reference.parent and RUNNING in reference.attributes else None
            if not group or group.peak.parent_op() is not kernel:
                continue
            if (parts := _parts(group)) > 1:
                _Parts(group, parts, labels).replace()
                remove_dead_values(kernel)
            elif products_behind(group.peak):
                _store_what_leaves(group, labels)


def has_long_rows(peak: tile.ReduceOp) -> bool:
    """Too long for L1, or long and too few for the cores, however they may be folded."""
    return _is_long(peak, ceil_div(math.prod(tensor_of(peak.result).shape), TILE))


def _is_long(peak: tile.ReduceOp, rows: int) -> bool:
    target = tile.kernel_of(peak).target
    cores, steps = math.prod(target.grid), math.prod(reduced_steps(peak).values())
    is_too_long = steps * tensor_of(peak.input).dtype.tile_bytes > target.l1_bytes * 3 // 4
    return is_too_long or (rows <= cores // 2 and steps >= 2 * cores)


def _parts(group: Running) -> int:
    peak, grid = group.peak, tile.kernel_of(group.peak).target.grid
    cores, steps = math.prod(grid), math.prod(reduced_steps(peak).values())
    rows, depths = tensor_of(peak.result).tiles, [op.reduced[0].size for op in products_behind(peak)]
    if _has_products(group):
        # Merging a part costs about half as much as one tile of it, and few cores do that.
        return min(cores // rows, steps // _SHORTEST_PART, math.isqrt(2 * steps))
    if not group.sums or 1 not in (1, 1, *tensor_of(peak.result).shape)[-2:]:
        return 1
    if depths:
        # With a part for each column of cores, both operands are multicast.
        is_starved = max(depths) > SHALLOW and rows < _ROWS_FOR_A_CORE * cores
        return min(max(cores // rows, grid[0] * is_starved), steps // _SHORTEST_PART)
    if not _is_long(peak, rows):
        return 1
    each = max(1, cores // rows)
    fewest = ceil_div(steps, each * _PART)
    return min(
        (each * rounds for rounds in range(fewest, fewest + fewest // 2 + 1)),
        key=lambda parts: ceil_div(steps, parts) * parts,
    )


def _has_products(group: Running) -> bool:
    return any(isinstance(op, tile.MatmulOp) for op in group.sums)


def _stored(value: SSAValue) -> SSAValue:
    assert isinstance(value.owner, Operation)
    value.owner.attributes[WORTH_STORING] = UnitAttr()
    return value


def _store_statistics(scores: Scores, labels: Names) -> None:
    sums = (op for op in scores.takers if isinstance(op, tile.ReduceOp))
    small = reached(
        list[Operation](sums), lambda op: (u for v in op.results for u in users(v) if u not in scores.ops)
    )
    maps = [op for op in scores.ops if isinstance(op, tile.MapOp) and RUNNING not in op.attributes]
    for op in scores.in_order(small):
        if RUNNING not in op.attributes and op.results and set(users(op.results[0])) & {*maps}:
            _store_for(op, maps, labels)


def _turn_alike(scores: Scores, labels: Names) -> None:
    """Products along the same axis of the scores can share a pass if their results lie the same way."""
    products = [op for op in scores.takers if isinstance(op, tile.MatmulOp)]
    for op in scores.in_order(products) if len(products) > 1 else ():
        if producer(op.lhs) not in scores.ops and FADES not in op.attributes:
            new = Rewrite(op, labels)
            new.finish(new.turned_product(op))


def _store_what_leaves(group: Running, labels: Names) -> None:
    """Numbers for each row that are wanted in another shape, as a log-sum-exp is, would take a new pass."""
    rows = tensor_of(group.peak.result).shape

    def following(op: Operation) -> Iterator[Operation]:
        maps = (each for each in users(op.results[0]) if isinstance(each, tile.MapOp))
        return (each for each in maps if tensor_of(each.result).shape == rows and each not in group.terms)

    def leaves(user: Operation) -> bool:
        if isinstance(user, tile.MapOp) or not _has_products(group):
            return isinstance(user, tile.ViewOp) and len(tensor_of(user.result).dims) > 1
        return True

    found = reached(
        list[Operation](op for op in group.reductions if isinstance(op, tile.ReduceOp)), following
    )
    for op in [
        op for op in block_around(group.peak).ops if op in found and WORTH_STORING not in op.attributes
    ]:
        if others := list(filter(leaves, users(op.results[0]))):
            _store_for(op, others, labels)


def _store_for(op: Operation, takers: Collection[Operation], labels: Names) -> None:
    """They take a copy. No stored value then needs another, so one stage can make them all."""
    (value,) = op.results
    copy = _stored(Rewrite(op, labels).map("icopy" if dtype_of(value) is DType.I32 else "copy", value))
    value.replace_uses_with_if(copy, lambda use: use.operation in takers)


class _Parts:
    def __init__(self, group: Running, parts: int, labels: Names) -> None:
        self.group, self.labels, self.split = group, labels, Split(group.peak, parts)
        self.rank = max(2, *(len(tensor_of(op.result).dims) for op in group.reductions))
        self.is_packed = not _has_products(group)
        self.copies: dict[SSAValue, SSAValue] = {}
        self.cuts: dict[tuple[SSAValue, float], SSAValue] = {}

    def replace(self) -> None:
        group = self.group
        rewrites = {op: Rewrite(op, self.labels) for op in group.reductions}
        if not all(new.is_allowed(lost=group.terms) for new in rewrites.values()):
            return
        new = rewrites[group.peak]
        least = self.copies[group.reference.inputs[1]] = new.constant(group.least)
        peaks = self.copies[group.peak.result] = self.partial(group.peak, new)
        peaks = self.together(peaks if self.is_packed else new.map("copy", peaks), new)
        highest = self.total(group.peak.reducer, peaks, new)
        reference = new.map(group.reference.function_name.data, highest, least)
        results: dict[Reduction, SSAValue] = {group.peak: self.as_result(highest, group.peak, new)}
        for op in [
            op
            for op in block_around(group.peak).ops
            if isinstance(op, Reduction) and op in rewrites and op is not group.peak
        ]:
            new = rewrites[op]
            parts = self.together(self.partial(op, new), new)
            if op in group.sums:
                parts = new.map("mul", parts, group.fade(new, group.sums[op], peaks, reference))
            results[op] = self.as_result(self.total(op.reducer, parts, new), op, new)
        remark(
            group.peak,
            f"`{label_of(group.peak)}` and the sums under it are taken in {self.split.parts.size} parts",
        )
        for op in reversed(results):
            rewrites[op].finish(results[op])

    def partial(self, op: Reduction, new: Rewrite) -> SSAValue:
        result = tensor_of(op.result)
        added = self.rank - len(result.dims)
        dtype = DType.I32 if result.dtype is DType.I32 else DType.F32
        type = Tensor(dtype, (self.split.parts, *[Dim(1)] * added, *result.dims))
        if isinstance(op, tile.ReduceOp):
            identity = REDUCERS[op.reducer] if self.group.is_shift or op is not self.group.peak else 0
            terms = self.term(op.input, identity, new)
            partial: Op = tile.ReduceOp(op.reducer, terms, [1 + added + n for n in op.axes.data], type)
        else:
            side, (piece,) = self.group.weights_of(op), self.split.pieces.values()
            operands = [
                self.term(op.operands[side], 0, new),
                self.cut(op.operands[1 - side], {side - 2: piece}, 0, new),
            ]
            partial = op.create(operands=operands[:: -1 if side else 1], result_types=[TensorType(type)])
            partial.properties |= op.properties
        partial.attributes |= op.attributes
        return new.add(partial, "part")

    def term(self, value: SSAValue, padding: float, new: Rewrite) -> SSAValue:
        """With a leading axis of parts. Past the end of the last, it is made of `padding`."""
        op, whole = producer(value), tensor_of(self.group.peak.input).dims
        if value in self.copies:
            return self.copies[value]
        if isinstance(op, tile.MapOp) and op in self.group.terms:
            paddings = {"sub": (-math.inf, 0), "div": (0, 1)}.get(op.function.name, (0, 0, 0))
            inputs = [self.term(*each, new) for each in zip(op.inputs, paddings, strict=False)]
            self.copies[value] = copy = new.map(op.function_name.data, *inputs)
            assert isinstance(copy.owner, Operation)
            copy.owner.attributes = op.attributes | copy.owner.attributes
            return copy
        own = tensor_of(value).dims
        if all(-n > len(own) or own[n].is_unit for n in self.split.pieces):
            return value
        if (value, padding) not in self.cuts or new.old in self.group.others:
            dims = [
                dim if n in self.split.pieces or -n > len(own) else own[n]
                for n, dim in enumerate(whole, -len(whole))
            ]
            wide = new.view(value, aligned(own, len(dims)), dims)
            cut = self.cut(wide, self.split.pieces, padding, new)
            self.cuts.setdefault((value, padding), cut)
            return cut
        return self.cuts[value, padding]

    def cut(self, value: SSAValue, pieces: dict[int, Dim], padding: float, new: Rewrite) -> SSAValue:
        self.split.ops.clear()
        cut = self.split.cut(value, pieces, self.rank, padding, "input")
        for op in self.split.ops:
            new.add(op, "input")
        return cut

    def together(self, partial: SSAValue, new: Rewrite) -> SSAValue:
        """If packed, each part is stored as a row, and read back as a row of one matrix."""
        if not self.is_packed:
            return _stored(partial)
        parts, *batch, rows, cols = tensor_of(partial).dims
        count, line = len(batch), cols if rows.is_unit else rows
        outer, last = list(map(along, range(count + 1))), along(count + 2)
        index = [*outer, *((Expr(), last) if rows.is_unit else (last, Expr()))]
        stored = tile.ViewOp(partial, index, Tensor(dtype_of(partial), (parts, *batch, Dim(1), line)))
        index = [along(count), *outer[:-1], Expr(), along(count + 1)]
        return new.view(_stored(new.add(stored, "parts")), index, (*batch, parts, line))

    def total(self, function: str, parts: SSAValue, new: Rewrite) -> SSAValue:
        n, dims = self.rank - 2 if self.is_packed else 0, list(tensor_of(parts).dims)
        dims[n] = Dim(1)
        return new.add(tile.ReduceOp(function, parts, [n], Tensor(dtype_of(parts), tuple(dims))), "total")

    def as_result(self, value: SSAValue, op: Reduction, new: Rewrite) -> SSAValue:
        dims = tensor_of(op.result).dims
        index = [*[Expr()] * (len(tensor_of(value).dims) - len(dims)), *map(along, range(len(dims)))]
        if self.is_packed and len(dims) > 1 and not dims[-2].is_unit:
            index[-2:] = index[-1], index[-2]
        return new.add(tile.ViewOp(value, index, Tensor(dtype_of(value), dims)), "view")
