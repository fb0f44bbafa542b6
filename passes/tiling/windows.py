"""Reads a block whose rows and columns are evenly spaced in a tensor, at any offset.

The slices of one tensor that overlap are cut from one panel: the block and its halo, fetched once. Rows are
moved by `tile.slice`. Columns are moved as the rows of the transposed tiles.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from tkc.base.formats import FACE, TILE
from tkc.dialects import tile
from tkc.dialects.base import block_of
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Expr, Ranges
from tkc.dialects.records import Access, Axis, Block, Shape
from tkc.dialects.tile.values import LANES
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.halos import Area
from tkc.passes.tiling.lanes import Index, variables_in
from tkc.passes.tiling.maths import Maths

LONGEST_STEP, _MOST_TILES_FOR_ONE = 8, 16
"""A sparser slice would need too much L1 for the little that it uses of each tile."""

_TILE_OF = {ROW: TILE_ROW, COL: TILE_COL}


@dataclass(frozen=True)
class _Walk:
    """A stored coordinate: `origin * 32 + start + step * (32 * tile + lane)`, perhaps with no lane."""

    origin: Expr
    start: Expr
    step: int
    lane: str | None
    tiles: int

    @property
    def is_aligned(self) -> bool:
        return self.start % TILE == Expr() and self.step in (0, 1)

    @property
    def tile(self) -> Expr:
        return Expr.of(_TILE_OF[self.lane] if self.lane and self.tiles > 1 else 0)

    def reach(self, tiles: int, size: int, ranges: Ranges) -> range:
        """The elements from `origin` on that the first `tiles` tiles take."""
        low, high = self.start.bounds(ranges)
        travel = self.step * (tiles * TILE - 1)
        low, high = low + min(0, travel), high + max(0, travel)
        if self.tiles == 1 and self.origin == Expr() and high >= 0 and low < size:
            # Leave out the tiles that are wholly outside the tensor.
            low, high = max(low, 0), min(high, size - 1 | TILE - 1)
        return range(low, high + 1)


def _walk(coordinate: Expr, shape: Shape, ranges: Ranges) -> _Walk | None:
    lane = next((lane for lane in _TILE_OF if lane in coordinate.variables), None)
    step, tiles, rest = 0, 1, coordinate
    if lane is not None:
        step, tiles = coordinate.stride(lane) or 0, shape.rows if lane == ROW else shape.cols
        rest -= (Expr.of(lane) + Expr.of(_TILE_OF[lane] if tiles > 1 else 0) * TILE) * step
    if rest.variables & LANES or abs(step) > LONGEST_STEP:
        return None
    return _walk_from(rest, step, lane, tiles, ranges)


def _walk_from(first: Expr, step: int, lane: str | None, tiles: int, ranges: Ranges) -> _Walk:
    moving = first - first.offset
    origin, start = (moving // TILE).simplify(ranges), (moving % TILE).simplify(ranges)
    return _Walk(origin, start + first.offset, step, lane, tiles)


class Windows:
    """The blocks of one shape that can be cut from one tensor."""

    def __init__(self, context: StageContext, maths: Maths, tensor: str, shape: Shape) -> None:
        self.context, self.maths, self.tensor, self.shape = context, maths, tensor, shape
        self.storage = context.storage[tensor]
        self.ranges = maths.scope.lane_ranges(shape)

    def of_matrix(self, coordinates: Index, rows: int = TILE) -> SSAValue | None:
        """None if the block is no window, or is just whole tiles that no other slice shares. Only so many
        `rows` of each tile are wanted."""
        *batch, row, col = coordinates
        down, across = _walk(row, self.shape, self.ranges), _walk(col, self.shape, self.ranges)
        if down is None or across is None or variables_in(batch) & LANES:
            return None
        is_diagonal = down.lane is not None and down.lane == across.lane
        if is_diagonal or abs(down.step * across.step) > _MOST_TILES_FOR_ONE:
            return None
        if self.shape.tiles != down.tiles * across.tiles:
            return None
        is_single = down.lane is across.lane is None
        is_strip = across.lane == COL and across.is_aligned and rows <= FACE and down.start.constant is None
        if (is_single or (is_strip and down.step == 1)) and not self.storage.tensor.dtype.is_block_float:
            return (
                None  # A data mover fetches an element, or a few rows from anywhere in a tile, in less time.
            )
        own, halo = self.areas(batch, down, across)
        if down.is_aligned and across.is_aligned and own == halo:
            return None
        return self.cut(batch, down, across, halo)

    def of_flat(self, element: Expr) -> SSAValue | None:
        """A flat vector is a matrix with rows of 32. Each row of the block comes from a few in turn."""
        step = element.stride(COL) or 0
        lanes = (Expr.of(TILE_ROW if self.shape.rows > 1 else 0) * TILE + Expr.of(ROW)) * TILE + Expr.of(COL)
        first = element - lanes * step
        offset = (first % TILE).simplify(self.ranges).constant
        if first.variables & LANES or offset is None or not 0 < abs(step) <= LONGEST_STEP:
            return None
        spanned = _tiles_of(range(offset + min(0, step * (TILE - 1)), offset + max(0, step * (TILE - 1)) + 1))
        across, top = _Walk(Expr(), Expr(), 1, COL, 1), (first // TILE).simplify(self.ranges)
        parts: list[SSAValue] = []
        for n in spanned:
            down = _walk_from(top + n, step, ROW, self.shape.rows, self.ranges)
            own, halo = self.areas((), down, across)
            if len(spanned) == 1 and step == 1:
                return None if down.is_aligned and own == halo else self.cut((), down, across, halo)
            parts.append(self.cut((), down, across, halo))
        start = Expr.of(offset - spanned.start * TILE)
        return self.maths.add(tile.FlipOp(self.maths.add(tile.SliceOp(parts, start, step, flipped=True))))

    def areas(self, batch: Sequence[Expr], down: _Walk, across: _Walk) -> tuple[Area, Area]:
        """What the block takes, and what is fetched for it and the slices that overlap it."""
        walks = zip((down, across), self.storage.shape[-2:], strict=True)
        own = Area(*(walk.reach(walk.tiles, size, self.ranges) for walk, size in walks))
        if self.tensor in self.context.overwritten:
            return own, own  # A neighbour's tiles may be written at any time.
        return own, self.context.halos.around((self.tensor, *batch, down.origin, across.origin), own)

    def cut(self, batch: Sequence[Expr], down: _Walk, across: _Walk, halo: Area) -> SSAValue:
        maths, rows, cols = self.maths, _tiles_of(halo.rows), _tiles_of(halo.cols)
        panel = self.fetch((*batch, down.origin, across.origin), halo)
        column = across.tile + (across.start.offset // TILE - cols.start)
        is_flipped, pending = down.lane == COL or across.lane == ROW, False
        if not across.is_aligned:
            # The slices that differ only in their rows share the work.
            alike = (self.tensor, *batch, down.origin, across)
            own = Area(down.reach(down.tiles, self.storage.shape[-2], self.ranges), range(1))
            wanted = _tiles_of(self.context.halos.around(alike, own).rows)
            shape, top = Shape(len(wanted), across.tiles), Expr.of(TILE_ROW) + wanted.start - rows.start
            top, rows = top * len(cols), wanted
            moved = self.slice(panel, replace(across, lane=COL), Axis.COLS, top - cols.start, shape)
            # The flip back can wait for the last one, which may undo it.
            pending = down.is_aligned and is_flipped
            panel, column = maths.flip_if(not pending, moved), across.tile
        width = block_of(panel).shape.cols
        if down.is_aligned:
            row = down.tile + (down.start.offset // TILE - rows.start)
            block = maths.pick(panel, row * width + column, self.shape)
        else:
            block = self.slice(panel, down, Axis.ROWS, column - rows.start * width, self.shape)
        block = maths.flip_if(is_flipped != pending, block)
        walks = (down, Axis.ROWS), (across, Axis.COLS)
        for (walk, stored), axis in zip(walks[::-1] if is_flipped else walks, Axis, strict=True):
            if walk.lane is None and (walk.is_aligned or len(self.spanned(walk, stored)) > 1):
                block = maths.add(tile.SpreadOp(block, axis))
        return block

    def fetch(self, origin: Index, halo: Area) -> SSAValue:
        *batch, row, col = origin
        rows, cols = _tiles_of(halo.rows), _tiles_of(halo.cols)
        block = Block(self.storage.tensor.dtype, Shape(len(rows), len(cols)))
        ranges = self.maths.scope.lane_ranges(block.shape)
        corner = row + Expr.of(TILE_ROW) + rows.start, col + Expr.of(TILE_COL) + cols.start
        index = (*batch, *(expr.simplify(ranges) for expr in corner))
        top, left = rows.start * TILE, cols.start * TILE
        within = halo.rows.start - top, halo.rows.stop - top, halo.cols.start - left, halo.cols.stop - left
        is_whole = block.dtype.is_block_float or within == (0, len(rows) * TILE, 0, len(cols) * TILE)
        route = self.context.read_route(self.tensor, index if is_whole else None)
        read = tile.ReadOp(Access(self.tensor, index), route, block, within=() if is_whole else within)
        return self.maths.add(read)

    def slice(self, panel: SSAValue, walk: _Walk, axis: Axis, origin: Expr, shape: Shape) -> SSAValue:
        """Follows `walk` along an axis of a panel, in which the walk's origin is the tile at `origin`."""
        spanned = self.spanned(walk, axis)
        apart = block_of(panel).shape.cols if axis is Axis.ROWS else 1
        sources = [
            self.maths.pick(panel, origin + (walk.tile * walk.step + n) * apart, shape) for n in spanned
        ]
        start, step = walk.start - spanned.start * TILE, walk.step or int(len(spanned) > 1)
        return self.maths.add(tile.SliceOp(sources, start, step, flipped=axis is Axis.COLS))

    def spanned(self, walk: _Walk, axis: Axis) -> range:
        """The stored tiles that one tile of the block takes from."""
        return _tiles_of(walk.reach(1, self.storage.shape[-2 if axis is Axis.ROWS else -1], self.ranges))


def _tiles_of(elements: range) -> range:
    return range(elements.start // TILE, (elements.stop - 1) // TILE + 1)
