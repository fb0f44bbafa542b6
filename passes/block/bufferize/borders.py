"""Splits a read of part of a block into rectangles of tiles that each need the same bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tkc.base.formats import FACE, TILE, DType, ceil_div
from tkc.base.targets import Target
from tkc.dialects.records import Shape

_WHOLE = range(TILE)

_ALIGNMENT = 64
"""Bytes. Every chip can read a piece that starts and ends at a multiple of this."""


class Border(NamedTuple):
    first_row: int
    first_col: int
    shape: Shape
    pieces: tuple[int, ...]
    """Where each piece of a tile starts, in bytes. Empty for whole tiles."""
    piece_bytes: int


def borders(shape: Shape, within: Sequence[int], dtype: DType) -> Iterator[Border]:
    """`within` is as `tile.read` has it."""
    top, bottom, left, right = within
    row_bytes = FACE * dtype.tile_bytes // TILE**2
    for first_row, height, rows in _runs(shape.rows, top, bottom, ceil_div(_ALIGNMENT, row_bytes)):
        for first_col, width, cols in _runs(shape.cols, left, right, FACE):
            starts = [
                ((row // FACE * 2 + col // FACE) * FACE + row % FACE) * row_bytes
                for row in rows[::FACE]
                for col in cols[::FACE]
            ]
            pieces = () if rows == cols == _WHOLE else tuple(starts)
            yield Border(first_row, first_col, Shape(height, width), pieces, min(len(rows), FACE) * row_bytes)


def _runs(tiles: int, start: int, stop: int, grain: int) -> Iterator[tuple[int, int, range]]:
    """Each run of tiles along one side: its first, its length, and the lanes to read of each."""

    def lanes(tile: int) -> range:
        low, high = max(start - tile * TILE, 0), min(stop - tile * TILE, TILE)
        in_one_face = low // FACE == (high - 1) // FACE
        return range(low // grain * grain, ceil_div(high, grain) * grain) if in_one_face else _WHOLE

    for wanted, group in groupby(range(tiles), lanes):
        run = list(group)
        yield run[0], len(run), wanted


def first_rows(
    lanes: Shape, dtype: DType, readers: int, target: Target
) -> tuple[tuple[int, ...], int] | None:
    """The quickest pieces of a tile in DRAM that hold its first lanes, if any are quicker than all of it.

    The two upper faces may be read apart, or in one piece with what lies between their rows.
    """
    if lanes.rows > FACE or dtype.is_block_float:
        return None
    row_bytes = FACE * dtype.tile_bytes // TILE**2
    used, face_bytes = ceil_div(lanes.rows * row_bytes, _ALIGNMENT) * _ALIGNMENT, FACE * row_bytes
    options = [((0,), used)] if lanes.cols <= FACE else [((0,), face_bytes + used), ((0, face_bytes), used)]
    noc, dram_bytes_per_cycle = target.noc, target.dram_peak_gb_s / target.clock_ghz

    def cycles(count: int, nbytes: int) -> float:
        issuing = noc.dram_read_issue_cycles + noc.bank_lookup_cycles + noc.page_address_cycles
        in_banks = max(nbytes / dram_bytes_per_cycle, noc.dram_request_cycles / target.dram_banks)
        return count * max(issuing, nbytes / noc.link_bytes, readers * in_banks)

    pieces, nbytes = min(options, key=lambda option: cycles(len(option[0]), option[1]))
    is_quicker = cycles(len(pieces), nbytes) < cycles(1, dtype.tile_bytes)
    return (pieces, nbytes) if is_quicker else None
