"""The loops that go through a stored value, and how each runs through a block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tkc.base.formats import TILE, ceil_div
from tkc.base.placement import Layout
from tkc.base.schedule import Key, Kind
from tkc.dialects import tile
from tkc.dialects.base import fresh_name, tensor_of
from tkc.dialects.index import TILE_COL, TILE_ROW, Expr
from tkc.dialects.records import Dim, Shape
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.lanes import Lane
from tkc.passes.tiling.stacks import Stack


@dataclass(frozen=True)
class OutputAxis:
    name: str
    dim: Dim
    lane: Lane
    tiles: int
    count: Expr
    grain: int = 1
    """The tiles along a batch axis that a schedule counts as one."""
    is_inner: bool = False
    """Whether it goes through one group, on one core, of those that the axis before it counts."""
    period: int = 1
    """A block has a multiple of so many tiles."""
    part: range | None = None
    """Which tiles of each block are made, if not all."""
    beside: int = 1
    """If a block's rows of tiles go along both a batch axis and the rows, its tiles along the other."""

    @property
    def length(self) -> int:
        return ceil_div(self.dim.size, self.lane.per_tile * self.grain)

    @property
    def is_stacked(self) -> bool:
        """Whether it is a batch axis that runs down a block's tiles."""
        return self.lane is Lane.NONE and self.tiles > 1

    def element(self, block: Expr) -> Expr:
        part = self.part or range(self.tiles)
        first = (block * self.tiles + part.start) * self.lane.per_tile
        if self.is_stacked:
            return first + Expr.of(TILE_ROW if len(part) > 1 else 0) // self.beside
        within = self.lane.element(Expr(), len(part))
        return first + (
            within.substitute({TILE_ROW: Expr.of(TILE_ROW) % self.tiles}) if self.beside > 1 else within
        )

    def widen(self, shape: Shape) -> Shape:
        lane, tiles = Lane.ROWS if self.is_stacked else self.lane, len(self.part or range(self.tiles))
        return lane.widen(shape, tiles * self.beside) if tiles > 1 else shape


def halves(axes: Sequence[OutputAxis]) -> list[list[OutputAxis]]:
    """The loops for each half of a block, or nothing if it has no halves."""
    options = [axis for axis in axes if axis.tiles >= 2 * axis.period]
    if not options:
        return []
    cut = max(options, key=lambda axis: (axis.is_stacked, axis.tiles % (2 * axis.period) == 0, axis.tiles))
    middle = cut.tiles // (2 * cut.period) * cut.period
    parts = range(middle), range(middle, cut.tiles)
    return [[replace(axis, part=part) if axis is cut else axis for axis in axes] for part in parts]


def elements(axes: Sequence[OutputAxis], numbers: Mapping[str, Expr]) -> list[Expr]:
    """The index of the value, from the number of the block along each loop."""
    index: list[Expr] = []
    for axis in axes:
        first = index.pop() * axis.dim.size if axis.is_inner else Expr()
        index.append(first + axis.element(numbers[axis.name]))
    return index


def narrowed_to(
    store: tile.StoreOp, axes: Sequence[OutputAxis], index: Sequence[Expr]
) -> tuple[Sequence[OutputAxis], Sequence[Expr]]:
    """For a single column beside a wider value. All its blocks but the first lie past its edge."""
    dims = tensor_of(store.value).dims
    if len(dims) < 2 or not dims[-1].is_unit or axes[-1].dim.is_unit:
        return axes, index
    first = index[-1].substitute({TILE_COL: 0})
    return [*axes[:-1], replace(axes[-1], dim=dims[-1], tiles=1, part=None)], [*index[:-1], first]


def output_axes(
    context: StageContext,
    store: tile.StoreOp,
    stack: Stack | None = None,
    narrow: int | None = None,
    groups: Mapping[int, int] | None = None,
    periods: Mapping[int, int] | None = None,
) -> list[OutputAxis]:
    """A block has one tile along the `narrow` axis. An axis with `groups` of some length has two loops."""
    dims = tensor_of(store.value).dims
    lanes = ([Lane.NONE] * len(dims) + [Lane.ROWS, Lane.COLS])[2:]
    if context.storage[store.destination.data.symbol].layout is Layout.FLAT:
        lanes = [Lane.FLAT]
    axes: list[OutputAxis] = []
    for n, (dim, lane) in reversed(list(enumerate(zip(dims, lanes, strict=True)))):
        name = fresh_name(dim.name or f"axis{n}", {axis.name for axis in axes})
        if groups and n in groups:
            inner, count = fresh_name(f"{name}.by1", {axis.name for axis in axes}), dim.size // groups[n]
            tiles, _ = context.steps(Dim(groups[n]), lane, inner)
            # A block must not reach into the next group.
            length = groups[n] // lane.per_tile
            tiles = max(size for size in range(1, tiles + 1) if length % size == 0)
            axes.append(
                OutputAxis(inner, Dim(groups[n]), lane, tiles, Expr.of(length // tiles), is_inner=True)
            )
            axes.append(OutputAxis(name, Dim(count), Lane.NONE, 1, Expr.of(count)))
        elif stack is not None and n == stack.axis:
            tiles = min(dim.size, stack.grain * context.block_tiles(name, ceil_div(dim.size, stack.grain), 1))
            axes.append(OutputAxis(name, dim, lane, tiles, Expr.of(ceil_div(dim.size, tiles)), stack.grain))
        elif n == narrow or (stack is not None and lane is Lane.ROWS and not stack.has_rows):
            axes.append(OutputAxis(name, dim, lane, 1, Expr.of(ceil_div(dim.size, lane.per_tile))))
        elif periods and n in periods:
            length = ceil_div(dim.size, TILE)
            tiles = min(length, ceil_div(context.block_tiles(name, length), periods[n]) * periods[n])
            context.choices.made[Key(context.choices.stage, Kind.BLOCK, name)] = tiles
            axes.append(
                OutputAxis(name, dim, lane, tiles, Expr.of(ceil_div(length, tiles)), period=periods[n])
            )
        else:
            axes.append(OutputAxis(name, dim, lane, *context.steps(dim, lane, name)))
    axes.reverse()
    if stack is not None and stack.has_rows:
        outer, inner = stack.axis, -2
        axes[outer], axes[inner] = (
            replace(axes[n], beside=axes[k].tiles) for n, k in ((outer, inner), (inner, outer))
        )
    return axes
