"""How a tensor's axes run through a block: down its rows, across its columns, or not at all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from xdsl.ir import SSAValue

from tkc.base.formats import TILE
from tkc.dialects.base import tensor_of
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Apply, Expr, Ranges, apply
from tkc.dialects.records import Axis, Shape

Index = tuple[Expr, ...]

DOWN = frozenset({TILE_ROW, ROW})
ACROSS = frozenset({TILE_COL, COL})


class Lane(Enum):
    NONE = "none"
    """One element for the whole block."""
    ROWS = "rows"
    COLS = "cols"
    FLAT = "flat"
    """In reading order through a column of tiles."""

    @property
    def per_tile(self) -> int:
        return {Lane.NONE: 1, Lane.FLAT: TILE * TILE}.get(self, TILE)

    @property
    def axes(self) -> tuple[Axis, ...]:
        rows, cols = self in (Lane.ROWS, Lane.FLAT), self in (Lane.COLS, Lane.FLAT)
        return (Axis.ROWS,) * rows + (Axis.COLS,) * cols

    def element(self, block: Expr, tiles: int) -> Expr:
        """Which element of the axis each place holds, in block number `block` of `tiles` tiles."""
        if self is Lane.NONE:
            return block
        first = block * tiles
        if tiles > 1:
            first += Expr.of(TILE_COL if self is Lane.COLS else TILE_ROW)
        within = (
            Expr.of(ROW) * TILE + Expr.of(COL)
            if self is Lane.FLAT
            else Expr.of(ROW if self is Lane.ROWS else COL)
        )
        return first * self.per_tile + within

    def widen(self, shape: Shape, tiles: int) -> Shape:
        if self is Lane.NONE:
            return shape
        return Shape(shape.rows, tiles) if self is Lane.COLS else Shape(tiles, shape.cols)


def variables_in(index: Iterable[Expr]) -> frozenset[str]:
    return frozenset[str]().union(*(expr.variables for expr in index))


def trailing(index: Index, operand: SSAValue) -> Index:
    """The part of an index that applies to an operand of lower rank, as numpy broadcasts."""
    return index[len(index) - len(tensor_of(operand).dims) :]


def narrowed(shape: Shape, variables: frozenset[str]) -> Shape:
    """`shape`, less the sides along which nothing changes."""
    return Shape(shape.rows if TILE_ROW in variables else 1, shape.cols if TILE_COL in variables else 1)


def clamped(value: Expr, size: int, ranges: Ranges) -> Expr:
    return apply("min", apply("max", value, Expr(), ranges), Expr.of(size - 1), ranges)


def undivided(position: Expr) -> tuple[Expr, int]:
    """`position` as `fine // scale`, where `fine` goes evenly along the lanes if that can be."""
    for atom, factor in position.terms:
        if (
            isinstance(atom, Apply)
            and (atom.kind, factor) == ("floordiv", 1)
            and atom.lhs.variables & {ROW, COL}
        ):
            scale = atom.rhs.offset
            return atom.lhs + (position - Expr(((atom, 1),))) * scale, scale
    return position, 1


def distinct_lanes(variables: frozenset[str]) -> Shape:
    """The rows and columns of a tile that are not just repeats of its first."""
    return Shape(TILE if ROW in variables else 1, TILE if COL in variables else 1)


def runs_down(coordinates: Index) -> bool:
    """Whether neighbours in memory go down a tile's columns. Its transpose is gathered in far fewer reads."""
    along_memory = coordinates[-1].variables
    return ROW in along_memory and COL in variables_in(coordinates) - along_memory


def flipped(index: Index) -> Index:
    """The index of the block whose tiles are each transposed where they stand."""
    return tuple(expr.substitute({ROW: Expr.of(COL), COL: Expr.of(ROW)}) for expr in index)


def transposed(index: Index) -> Index:
    """The index of the transposed block."""
    swapped = {TILE_ROW: Expr.of(TILE_COL), TILE_COL: Expr.of(TILE_ROW)}
    return tuple(expr.substitute(swapped) for expr in flipped(index))


def lanes_within(index: Index, sizes: Sequence[int], ranges: Ranges) -> Shape:
    """The lanes of a tile, less those that are sure to lie past the end of a short axis."""
    lanes = {ROW: TILE, COL: TILE}
    for coordinate, size in zip(index, sizes, strict=True):
        for lane in lanes.keys() & coordinate.variables:
            if (step := coordinate.stride(lane) or 0) > 0:
                last = (size - 1 - coordinate.substitute({lane: 0}).bounds(ranges)[0]) // step
                # A single lane would stand for one that is repeated.
                lanes[lane] = min(lanes[lane], max(last + 1, 2))
    return Shape(*lanes.values())


def row_major(shape: Shape) -> Expr:
    """A tile's number in its block."""
    return Expr.sum([(TILE_ROW, shape.cols * (shape.rows > 1)), (TILE_COL, int(shape.cols > 1))])


@dataclass(frozen=True)
class WholeTiles:
    """How to make a block out of stored tiles."""

    tiles: Index
    flipped: bool
    spreads: tuple[Axis, ...]
    """After any flip."""


def as_whole_tiles(coordinates: Sequence[Expr], ranges: Ranges) -> WholeTiles | None:
    """None if the elements at these stored coordinates are not tiles, transposed tiles, or their edges."""
    *batch, row, col = coordinates
    tiles = (*batch, (row // TILE).simplify(ranges), (col // TILE).simplify(ranges))
    if variables_in(tiles) & {ROW, COL}:
        return None
    in_row, in_col = (row % TILE).simplify(ranges), (col % TILE).simplify(ranges)
    for is_flipped, (down, across) in ((False, (in_row, in_col)), (True, (in_col, in_row))):
        if down in (Expr(), Expr.of(ROW)) and across in (Expr(), Expr.of(COL)):
            spreads = (Axis.ROWS,) * (down == Expr()) + (Axis.COLS,) * (across == Expr())
            return WholeTiles(tiles, is_flipped, spreads)
    return None
