"""The places that a schedule can name: threads, senders, layouts and memories."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from tkc.base.formats import ceil_div


class Thread(StrEnum):
    READER = "reader"
    """The data mover NCRISC, on NoC 0, which is the faster one for reading DRAM."""
    WRITER = "writer"
    """The data mover BRISC, on NoC 1, which is the faster one for writing DRAM."""
    COMPUTE = "compute"

    @property
    def noc(self) -> int:
        return int(self is Thread.WRITER)


class Sender(StrEnum):
    """Which core of a group fetches a block that they all need."""

    FIRST = "first"
    DIAGONAL = "diagonal"
    """Core n of row n, and core n + 1 of column n, which spreads the senders over the chip."""
    ROTATE = "rotate"
    """Each core in turn. For a sharded tensor, the core that holds the block."""
    EACH = "each"
    """No multicast: every core reads its own copy."""


class Layout(StrEnum):
    TILED = "tiled"
    """ttnn's tile layout. A tensor of rank 0 or 1 fills only row 0 of its tiles."""
    FLAT = "flat"
    """A vector folded into rows of 32 and then tiled, so that a page holds 1,024 elements."""
    ROW_MAJOR = "row_major"
    """ttnn's row-major layout, in which a page is one row. The cores still see it as tiled or flat."""


@dataclass(frozen=True)
class Shards:
    """Rectangles of tiles, dealt row by row onto a rectangle of cores that starts at (0, 0)."""

    tiles: tuple[int, int]
    """Rows and columns of tiles in one shard."""
    grid: tuple[int, int]
    """Cores, x by y."""

    def owner(self, tile_row: int, tile_col: int, tile_cols: int) -> tuple[int, int]:
        rows, cols = self.tiles
        number = tile_row // rows * ceil_div(tile_cols, cols) + tile_col // cols
        return number % self.grid[0], number // self.grid[0]


@dataclass(frozen=True)
class Memory:
    """Interleaved in DRAM, interleaved over every core's L1, or sharded in L1."""

    in_l1: bool = False
    shards: Shards | None = None
    is_stream: bool = False
    """A temporary that is read while it is being made. `join-streams` leaves only a ring of its parts."""


STREAM = Memory(is_stream=True)
