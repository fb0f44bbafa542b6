"""The plain values that ops carry. `attributes` gives them their syntax."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.placement import Layout, Memory, Sender, Thread
from tkc.dialects.index import Expr, linearise
from tkc.dialects.numbers import Kind, Number


class Shape(NamedTuple):
    """The size of a block, in tiles."""

    rows: int
    cols: int

    @property
    def tiles(self) -> int:
        return self.rows * self.cols

    def __str__(self) -> str:
        return f"{self.rows}x{self.cols}"


@dataclass(frozen=True)
class Dim:
    size: int
    name: str = ""
    """What the source calls this size; schedules use it. Empty if nothing does."""
    is_block: bool = False
    """The extent of the current block of the loop `name`. Then `size` is only an upper bound."""
    symbolic: Number | None = None
    """How the size follows from the dims. Only a kernel that is built to be printed has this."""

    @property
    def number(self) -> Number:
        return self.symbolic or Number(self.size)

    def matches(self, other: Dim) -> bool:
        return self == other if self.is_block or other.is_block else self.size == other.size

    @property
    def is_unit(self) -> bool:
        return self.size == 1 and not self.is_block and self.symbolic is None


@dataclass(frozen=True)
class Tensor:
    """The type of a whole tensor. For a computed value, `dtype` is a format that holds it exactly."""

    dtype: DType
    dims: tuple[Dim, ...]
    kind: Kind | None = None
    """Until `canonicalise`, whether the floats are a mask or a count."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim.size for dim in self.dims)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def tiles(self) -> int:
        """In the tiled layout."""
        return math.prod(self.shape[:-2]) * math.prod(ceil_div(size, TILE) for size in self.shape[-2:])


@dataclass(frozen=True)
class Block:
    """The type of a rectangle of tiles on one core."""

    dtype: DType
    shape: Shape


class Role(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    INOUT = "inout"
    TEMPORARY = "temporary"


@dataclass(frozen=True)
class Storage:
    """Where each element of a tensor is. A page is one tile, and pages are numbered row-major."""

    tensor: Tensor
    layout: Layout = Layout.TILED
    memory: Memory = Memory()  # noqa: RUF009 (immutable)
    row_major: bool = False
    """Then memory has a page for each row, and a data mover makes the tiles of `layout` on the way."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape as stored, of rank 2 or more."""
        shape = self.tensor.shape
        if self.layout is Layout.FLAT:
            return ceil_div(shape[0], TILE), TILE
        return (1,) * (2 - len(shape)) + shape

    @property
    def tile_grid(self) -> tuple[int, ...]:
        *batch, rows, cols = self.shape
        return *batch, ceil_div(rows, TILE), ceil_div(cols, TILE)

    @property
    def pages(self) -> int:
        return math.prod(self.tile_grid)

    @property
    def least_pages(self) -> int:
        """In the most compact layout that a schedule could choose."""
        return Storage(self.tensor, Layout.FLAT if len(self.tensor.dims) == 1 else Layout.TILED).pages

    @property
    def bytes(self) -> int:
        return self.rows * self.row_bytes if self.row_major else self.pages * self.tensor.dtype.tile_bytes

    @property
    def element_bytes(self) -> int:
        return self.tensor.dtype.tile_bytes // (TILE * TILE)

    @property
    def rows(self) -> int:
        return math.prod(self.tensor.shape[:-1])

    @property
    def row_bytes(self) -> int:
        return math.prod(self.tensor.shape[-1:]) * self.element_bytes

    def locate(self, index: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """The coordinates in `shape` of the tensor's element `index`."""
        if self.layout is Layout.FLAT:
            return index[0] // TILE, index[0] % TILE
        return (Expr(),) * (2 - len(index)) + index

    def page(self, tile_index: tuple[Expr, ...]) -> Expr:
        return linearise(tile_index, self.tile_grid)

    @property
    def l1_bytes_per_core(self) -> int:
        """For a sharded tensor, the size of one shard."""
        assert self.memory.shards is not None
        return math.prod(self.memory.shards.tiles) * self.tensor.dtype.tile_bytes

    @property
    def has_plain_shards(self) -> bool:
        """Whether it is sharded in one of tt-metal's three classic ways: by height, by width or by blocks."""
        if (shards := self.memory.shards) is None:
            return False
        (rows, cols), width = shards.tiles, self.tile_grid[-1]
        return cols == width or rows * width == self.pages or ceil_div(width, cols) == shards.grid[0]

    def owner(self, page: int) -> tuple[int, int]:
        """For a sharded tensor, the core that holds a page. Batches are stacked as rows."""
        assert self.memory.shards is not None
        width = self.tile_grid[-1]
        return self.memory.shards.owner(page // width, page % width, width)


@dataclass(frozen=True)
class Access:
    """A tensor or a buffer with an index. A buffer's index is one tile number, counted from its window."""

    symbol: str
    index: tuple[Expr, ...]

    @property
    def position(self) -> Expr:
        (position,) = self.index
        return position


class Rounds(NamedTuple):
    """A loop around whole stages."""

    variable: str
    stop: int
    swaps: tuple[tuple[str, str], ...] = ()
    """Pairs of tensors whose names are exchanged in odd rounds: what a round reads, and what it writes."""

    def names(self, number: int) -> dict[str, str]:
        """The tensor behind each exchanged name in one round."""
        return {a: b for pair in self.swaps for a, b in (pair, pair[::-1])} if number % 2 else {}


@dataclass(frozen=True)
class Formula:
    """Arithmetic on runtime scalars, which the host does in float64 at each launch."""

    function: str
    operands: tuple[Scalar, ...]


Scalar = Formula | str | float
"""A formula, the name of a runtime scalar, or a number."""


class Axis(StrEnum):
    """A direction in a tile. Along `rows`, the row number changes."""

    ROWS = "rows"
    COLS = "cols"


@dataclass(frozen=True)
class Route:
    """How the schedule wants a stream of blocks moved. The passes that act on it carry it along."""

    mover: Thread = Thread.READER
    depth: int = 2
    sender: Sender = Sender.FIRST
    batch: int = 0
    """Tiles for one handshake; 0 is the whole block."""
    linked: bool = True
    strips: int = 1
    """A result is finished and written in up to this many strips of rows."""
    assist: int = 0
    """How many of those the reader writes."""
