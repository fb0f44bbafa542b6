"""Finds the tiles of a result that should be made together, because of the views behind it.

In `transpose(x, axes=[0, 2, 3, 1])` one tile of the result takes a single row from each of 32 tiles of `x`.
The next rows go to its neighbours along a batch axis, so those are made together, from one panel.
Likewise the channels of one group of a group norm follow each other on one core, which then sums just once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE
from tkc.base.schedule import Kind
from tkc.dialects import tile
from tkc.dialects.base import tensor_of
from tkc.dialects.index import Apply, Expr, along, axis
from tkc.dialects.records import Storage
from tkc.passes.base import producer
from tkc.passes.tiling.context import StageContext, panel_label
from tkc.passes.tiling.lanes import Index, variables_in
from tkc.passes.tiling.running import products_behind

_BAND = 8
"""Rows of a face. DRAM reads so many at its full rate."""

_LONGEST_PERIOD = 16

_MOST_TAPS = 10
"""Each takes buffers and code."""

_WITHIN = "group.place"

_WORTHWHILE, _NEAR_ENOUGH = 1.4, 1.1
"""By how many times a stack must cut what is read, and by how many it may exceed the least."""


class Stack(NamedTuple):
    axis: int
    grain: int
    """A block has a multiple of so many tiles along it."""
    has_rows: bool = False
    """Whether each of those stands for a block's rows, and not for one tile."""


def stack_for(context: StageContext, values: Sequence[SSAValue]) -> Stack | None:
    """For values of one shape that are stored together."""
    tensor = tensor_of(values[0])
    rank, shape = len(tensor.dims), tensor.shape
    ends = [*_ends(context, values)] if rank > 2 else []
    loads = [(op.tensor.data, index) for op, index in ends if isinstance(op, tile.LoadOp)]
    if context.is_streamed or len(loads) < len(ends):
        return None if context.is_streamed else _under_one_mask(context, ends, shape)
    lanes, found = {axis(rank - 1), axis(rank - 2)}, list[tuple[float, Stack]]()
    for name, index in loads:
        storage = context.storage[name]
        is_large = 4 * math.prod(storage.shape) >= math.prod(shape) and variables_in(index) & lanes
        if not is_large or not context.choices.peek(Kind.KEEP, panel_label(name), True):
            continue
        for n in range(rank - 2):
            at = storage.locate(index)
            if shape[n] > 1 and axis(n) in variables_in(at[-2:]) and not _slides(at, shape, n):
                gain, grain = _best_grain(index, storage, shape, n)
                found += [(gain, Stack(n, grain))] * (gain >= _WORTHWHILE)
    if not found:
        return None
    stack = max(found)[1]
    while stack.grain > 2 and stack.grain * _cores(context) > 2 * tensor.tiles:
        stack = stack._replace(grain=-(-stack.grain // 2))  # Or most cores would have no block.
    return stack


def taps_for(context: StageContext, values: Sequence[SSAValue]) -> int | None:
    """A short batch axis along which a window slides. Written out, its steps are cut from one panel."""
    shape = tensor_of(values[0]).shape
    ends = [*_ends(context, values)] if len(shape) > 2 and not context.is_streamed else []
    if not all(isinstance(op, tile.LoadOp) for op, _ in ends):
        return None
    reads = [context.storage[op.tensor.data].locate(at) for op, at in ends if isinstance(op, tile.LoadOp)]
    short = (n for n in range(len(shape) - 2) if 1 < shape[n] <= _MOST_TAPS // len(values))
    return next((n for n in short if any(_slides(at, shape, n) for at in reads)), None)


def _slides(coordinates: Index, shape: tuple[int, ...], n: int) -> bool:
    """Whether the steps along axis `n` give windows that overlap. Cutting those is quicker than a shuffle."""
    lanes = {axis(k): shape[k] for k in (len(shape) - 2, len(shape) - 1)}
    steps = (
        (expr.stride(axis(n)), expr.stride(lane), size)
        for expr in coordinates[-2:]
        for lane, size in lanes.items()
    )
    return not variables_in(coordinates[:-2]).intersection(lanes) and any(
        own and step and abs(step) < abs(own) * shape[n] and abs(own) < abs(step) * min(size, TILE)
        for own, step, size in steps
    )


def _under_one_mask(
    context: StageContext, ends: Sequence[tuple[Operation | None, Index]], shape: tuple[int, ...]
) -> Stack | None:
    """A batch axis along which masked products have the same right operands. Rows from several of its
    matrices share those reads just as more rows of one would, and need fewer of the mask's blocks."""
    own = tuple(map(along, range(len(shape))))
    lasts = [op for op, index in ends if isinstance(op, tile.MatmulOp) and index == own]
    if not (context.has_positions and lasts):
        return None
    products = [*lasts, *(each for op in lasts for each in products_behind(op))]
    rights = [(1,) * len(shape) + tensor_of(op.rhs).shape for op in products]
    shared = (n for n in range(-3, -len(shape) - 1, -1) if shape[n] > 1 and all(r[n] == 1 for r in rights))
    n = next(shared, None)
    return None if n is None or len(products) == len(lasts) else Stack(len(shape) + n, 1, has_rows=True)


def groups_for(context: StageContext, values: Sequence[SSAValue]) -> dict[int, int]:
    """The axes along which so many elements in a row, and a whole number of tiles, share a reduction."""
    shape, found = tensor_of(values[0]).shape, dict[int, int]()
    indices = [index for op, index in _ends(context, values) if isinstance(op, tile.ReduceOp)]
    for n, size in enumerate(shape if len(shape) > 1 and not context.is_streamed else ()):
        atoms = (atom for index in indices for expr in index for atom, _ in expr.terms)
        for length in sorted(
            {atom.rhs.offset for atom in atoms if isinstance(atom, Apply) and atom.lhs == along(n)}
        ):
            place = {axis(n): along(n) * length + Expr.of(_WITHIN)}
            moved = (
                expr.substitute(place, {_WITHIN: (0, length - 1)}) for index in indices for expr in index
            )
            is_whole = size % length == 0 and (n < len(shape) - 2 or length % TILE == 0)
            if is_whole and length < size and _WITHIN not in variables_in(moved):
                found[n] = length
    return found


def periods_for(context: StageContext, values: Sequence[SSAValue]) -> dict[int, int]:
    """For rows or columns that a reshape made of a tensor's last axis and others: after how many tiles they
    start again with a row of that. A block that starts anywhere else would need a larger box."""
    tensor, found = tensor_of(values[0]), dict[int, int]()
    rank, cores = len(tensor.dims), _cores(context)
    for op, index in _ends(context, values) if rank > 1 and not context.is_streamed else ():
        if (
            isinstance(op, tile.LoadOp)
            and index
            and context.choices.peek(Kind.KEEP, panel_label(op.tensor.data), True)
        ):
            for atom, n in product((atom for atom, _ in index[-1].terms), (rank - 2, rank - 1)):
                if isinstance(atom, Apply) and atom.kind == "mod" and atom.lhs == along(n):
                    period = atom.rhs.offset // math.gcd(atom.rhs.offset, TILE)
                    if atom.rhs.offset % TILE and 1 < period <= min(
                        _LONGEST_PERIOD, 2 * tensor.tiles / cores
                    ):
                        found[n] = period
    return found


def _cores(context: StageContext) -> int:
    return math.prod(context.choices.peek(Kind.GRID, "", context.target.grid))


def _ends(context: StageContext, values: Sequence[SSAValue]) -> Iterator[tuple[Operation | None, Index]]:
    """The loads and the ops with axes of their own from which the values are made, and where each is read."""
    own = tuple(map(along, range(len(tensor_of(values[0]).dims))))
    pending = [(value, own) for value in values]
    seen = set(pending)
    while pending:
        value, index = pending.pop()
        op = producer(value)
        if not isinstance(op, tile.MathOp) or op.reduced or isinstance(op, tile.GatherOp | tile.HadamardOp):
            yield (
                op,
                tuple(
                    Expr() if dim.is_unit else e for e, dim in zip(index, tensor_of(value).dims, strict=True)
                ),
            )
        else:
            pairs = zip(op.operands, op.reads, strict=True)
            new = [
                each for operand, at in pairs if (each := (operand, context.through(at, index))) not in seen
            ]
            seen.update(new)
            pending += new


@lru_cache(maxsize=256)
def _best_grain(index: Index, storage: Storage, shape: tuple[int, ...], n: int) -> tuple[float, int]:
    """By counting the bands of rows that the first tiles along axis `n` take from, one tile after another."""
    rank = len(shape)
    counts = {n: min(shape[n], TILE), rank - 2: min(shape[-2], TILE), rank - 1: min(shape[-1], 2 * TILE)}
    places = dict(zip(map(axis, counts), np.indices([*counts.values()], sparse=True), strict=True))
    values = dict.fromkeys(variables_in(index), 0) | places
    *batch, row, col = storage.locate(index)
    *grid, rows, cols = storage.tile_grid
    band = np.zeros([*counts.values()], np.int64)
    for expr, size in zip(
        (*batch, row // _BAND, col // TILE), (*grid, rows * TILE // _BAND, cols), strict=True
    ):
        band = band * size + expr.evaluate(values)
    firsts = np.unique(band, return_index=True)[1] // band[0].size
    grains = np.arange(1, counts[n] + 1)
    # The last stack along the axis may be partly empty, but is shuffled all the same.
    each = np.cumsum(np.bincount(firsts, minlength=counts[n])) * -(-shape[n] // grains)
    return float(each[0] / each.min()), int(grains[each <= _NEAR_ENOUGH * each.min()][0])
