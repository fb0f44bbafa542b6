"""What it costs to move the tiles of a row-major tensor: long pieces of rows, and a shuffle within L1."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tkc.backends.machine.engine.instances import Runs, locate, tile_runs_of
from tkc.backends.machine.timing.fabric import Direction
from tkc.backends.machine.timing.pages import scattered
from tkc.backends.machine.timing.transfer_time import transfer_cycles
from tkc.base.formats import FACE, TILE, ceil_div
from tkc.base.placement import Layout
from tkc.dialects import noc
from tkc.dialects.records import Storage
from tkc.dialects.tile import kernel_of, thread_of


class RowMove(NamedTuple):
    """One run of a transfer. A tile at a ragged edge is costed as any other."""

    packets: int
    packet_bytes: int
    cycles: float
    """For which it holds its data mover, on an idle chip."""


def row_move(op: noc.TransferOp, storage: Storage) -> RowMove:
    target, which = kernel_of(op).target, thread_of(op).noc
    direction: Direction = "read" if isinstance(op, noc.ReadOp) else "write"
    size, tiles = storage.element_bytes, op.shape.data.tiles
    rows, cols = (min(TILE, side) for side in storage.shape[-2:])
    if storage.layout is Layout.FLAT:
        fills, packets, packet_bytes = tiles, 1, rows * TILE * size
    else:
        length = min(op.band_tiles * TILE, storage.shape[-1]) * size
        parts = ceil_div(length, noc.ROWS_SCRATCH_BYTES // TILE)
        fills, packets, packet_bytes = tiles // op.band_tiles * parts, rows, ceil_div(length, parts)
    one_fill = scattered(packets, storage, target)
    shuffle = (((0, 0), ceil_div(tiles, fills) * rows * ceil_div(cols, FACE)),)
    cycles = transfer_cycles(target, (0, 0), which, direction, one_fill, packet_bytes)
    cycles += transfer_cycles(target, (0, 0), which, "read", shuffle, FACE * size)
    return RowMove(fills * packets, packet_bytes, fills * cycles)


def element_runs_of(op: noc.TransferOp, storage: Storage) -> Iterator[Runs]:
    """A transfer's tiles, each counted once for every element that it has in the tensor."""
    for runs in tile_runs_of(op):
        row, col = (runs.column(expr) * TILE for expr in op.tensor.data.index[-2:])
        height, width = storage.shape[-2:]
        if storage.layout is Layout.FLAT:
            elements = np.minimum(storage.tensor.shape[0] - row * TILE, TILE * TILE)
        else:
            elements = np.minimum(height - row, TILE) * np.minimum(width - col, TILE)
        yield Runs(runs.values, runs.times * elements).select(locate(op, storage, runs.values)[1])
