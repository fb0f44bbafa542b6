"""Arithmetic on blocks of tiles, which the block level and the device level share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from tkc.backends.numpy.memory import StoredTensor, poisoned, share
from tkc.backends.numpy.values import reduce
from tkc.base.formats import FACE, TILE, DType
from tkc.base.rounding import Array, host_type
from tkc.dialects import dst, noc, tile
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Condition, Expr, lookup
from tkc.dialects.records import Axis, Shape

Variables = Mapping[str, Any]


@cache
def tile_variables(shape: Shape) -> Variables:
    """`tr` and `tc`, as arrays that broadcast to a block's shape in tiles."""
    return dict(zip((TILE_ROW, TILE_COL), map(share, np.indices(shape, sparse=True)), strict=True))


@cache
def lane_variables(shape: Shape) -> Variables:
    """`tr`, `tc`, `row` and `col`, as arrays that broadcast to a block."""
    places = np.indices((*shape, TILE, TILE), sparse=True)
    return dict(zip((TILE_ROW, TILE_COL, ROW, COL), map(share, places), strict=True))


def for_tiles(index: Sequence[Expr], shape: Shape, variables: Variables) -> list[Any]:
    known = {**variables, **tile_variables(shape)}
    return [expr.evaluate(known) for expr in index]


def for_elements(
    index: Sequence[Expr], shape: Shape, variables: Variables, lookups: Sequence[Array] = ()
) -> list[Any]:
    known = {**variables, **lane_variables(shape)}
    known |= {lookup(n): values for n, values in enumerate(lookups)}
    return [expr.evaluate(known) for expr in index]


def gathered(
    op: tile.ReadElementsOp | noc.GatherOp,
    tensor: StoredTensor,
    pages: Array,
    locate: Callable[[Sequence[Array]], Sequence[Any]],
    lookups: Sequence[Array],
) -> Array:
    """The block that `op` fills from `pages`. `locate` gives coordinates from each `lookup.n`."""
    found = [(values if op.by_row is None else values[..., :1]).astype(np.int64) for values in lookups]
    found = [values if op.by_tile is None else values[..., :1, :1] for values in found]
    in_range = np.True_
    for n, size in enumerate(op.sizes.data if op.sizes else ()):
        in_range = in_range & (found[n] >= -size) & (found[n] < size)
        found[n] %= size
    missing = host_type(tensor.dtype)(-(2**31) if tensor.dtype is DType.I32 else np.nan)
    block = np.where(in_range, tensor.elements(locate(found), pages), missing)
    return block if op.lanes is None else _first_lanes(block, op.lanes.data, tensor.dtype)


def shuffled(
    op: tile.ShuffleOp | noc.ShuffleOp, panel: Array, dtype: DType, shape: Shape, variables: Variables
) -> Array:
    rows, cols = for_elements(op.index.data, shape, variables)
    inside = (rows >= 0) & (rows < panel.shape[0] * TILE) & (cols >= 0) & (cols < panel.shape[1] * TILE)
    found = np.where(inside, to_matrix(panel)[rows * inside, cols * inside], poisoned((), dtype))
    return filled(_first_lanes(found, op.lanes.data, dtype), shape)


def _first_lanes(block: Array, lanes: Shape, dtype: DType) -> Array:
    rows, cols = np.indices((TILE, TILE), sparse=True)
    return np.where((rows < lanes.rows) & (cols < lanes.cols), block, poisoned((), dtype))


def filled(block: Array, shape: Shape) -> Array:
    """A block with its broadcast axes at their full size."""
    full = (*shape, TILE, TILE)
    return block if block.shape == full else np.broadcast_to(block, full)


def flip(block: Array) -> Array:
    return block.swapaxes(-2, -1)


def spread(block: Array, axis: Axis) -> Array:
    return np.broadcast_to(block[..., :1, :] if axis is Axis.ROWS else block[..., :1], block.shape)


def take_rows(op: tile.SliceOp | dst.TakeRowsOp, source: Array, others: Array, variables: Variables) -> Array:
    """The rows of `source` that the op names, or else those of `others`."""
    (start,) = for_tiles([op.start.data], Shape(*source.shape[:2]), variables)
    walked = np.asarray(start)[..., None] + op.step.data.offset * np.arange(TILE)
    rows = walked // (1 if op.repeat is None else op.repeat.data)
    inside = (rows >= 0) & (rows < source.shape[-2])
    down, across = (place[..., None] for place in np.indices(source.shape[:2], sparse=True))
    return np.where(inside[..., None], source[down, across, rows * inside], others)


def rows_as_vectors(block: Array) -> Array:
    """Transposes the four vectors of each strip of four rows, as the SFPU does. Doing it again undoes it."""
    strips = block.reshape(-1, 2, 2, 2, FACE // 2, 2)
    return strips.transpose(0, 3, 5, 1, 4, 2).reshape(block.shape)


def butterflies(block: Array, radix: int) -> Array:
    rows, cols = block.shape[:2]
    for apart in (1, 2)[: radix // 2]:
        near, far = np.moveaxis(block.reshape(rows, -1, 2, apart, TILE, TILE), 2, 0)
        block = np.stack([near + far, near - far], 2).reshape(rows, cols, TILE, TILE)
    return block


def product(lhs: Array, rhs: Array) -> Array:
    """Of matrices. As on the FPU, a zero of the right operand makes a term zero whatever it meets."""
    if (is_finite := np.isfinite(lhs)).all():
        return lhs @ rhs
    is_reached = (~is_finite).astype(rhs.dtype) @ (rhs != 0).astype(rhs.dtype) > 0
    return np.where(is_reached, lhs @ rhs, np.where(is_finite, lhs, 0) @ rhs)


def multiply(lhs: Array, rhs: Array, terms: int) -> Array:
    """Each tile of one block by the matching tile of the other."""
    return lhs[..., :terms] @ rhs[..., :terms, :]


def bytes_of_tile(starts: Sequence[int], length: int, tile_bytes: int) -> Array:
    """Which elements lie in these pieces of a tile, as it is stored: face by face."""
    row, col = np.indices((TILE, TILE))
    place = ((row // FACE * 2 + col // FACE) * FACE + row % FACE) * FACE + col % FACE
    offsets = (place * tile_bytes // TILE**2)[..., None] - np.array(starts)
    return np.asarray(((offsets >= 0) & (offsets < length)).any(axis=-1))


def combine(function: str, block: Array, axis: Axis) -> Array:
    return reduce(function, block, (0 if axis is Axis.ROWS else 1,))


def fold(function: str, block: Array, axis: Axis) -> Array:
    """Reduce along an axis, which is left with one element in each tile."""
    return reduce(function, block, (2 if axis is Axis.ROWS else 3,))


def pairwise_operand(block: Array, spreads: Sequence[Axis]) -> Array:
    for axis in spreads:
        block = spread(block, axis)
    return block


def pooled(largest: Array, axis: Axis) -> Array:
    """The result of a fold, in only the first row or column of each tile."""
    is_first = np.arange(TILE).reshape((-1, 1) if axis is Axis.ROWS else -1) == 0
    return np.where(is_first, largest, np.float32(np.nan))


def mask(
    block: Array, keep: Sequence[Condition], fill: float | Array, shape: Shape, variables: Variables
) -> Array:
    known = {**variables, **lane_variables(shape)}
    for condition in keep:
        holds = np.asarray(condition.evaluate(known))
        if not holds.all():
            block = np.where(holds, block, np.asarray(fill, block.dtype))
    return filled(block, shape)


def to_matrix(block: Array) -> Array:
    return block.swapaxes(1, 2).reshape(len(block) * TILE, -1)


def to_block(matrix: Array) -> Array:
    return matrix.reshape(len(matrix) // TILE, TILE, -1, TILE).swapaxes(1, 2)
