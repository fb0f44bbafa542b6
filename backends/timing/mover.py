"""What a data mover's scalar work costs. No measurement isolates these constants: they count instructions."""

from __future__ import annotations

from typing import NamedTuple

from tkc.backends.timing.transfer_time import interleaved, transfer_cycles
from tkc.dialects import noc
from tkc.dialects.tile import kernel_of, ranges_at
from tkc.formats import FACE, TILE, DType, ceil_div
from tkc.targets import Target

_PIECES_PER_BARRIER = 64
_ADDRESS_CYCLES = 30  # finding a piece's page, face and offset, to read it and again to copy it
_COPY_CYCLES = 8  # a load from L1 and a store, for each element
_ZERO_CYCLES = 2  # a store, for each 32-bit word


class Pieces(NamedTuple):
    """The small reads that fill one tile of a gather."""

    per_tile: int
    nbytes: int


def gather_pieces(target: Target, dtype: DType, run_length: int) -> Pieces:
    alignment = target.dram_read_alignment
    run_bytes = ceil_div(dtype.tile_bytes * run_length, TILE * TILE)
    return Pieces(TILE * TILE // run_length, ceil_div(run_bytes, alignment) * alignment)


def pieces_of(op: noc.GatherOp) -> Pieces:
    kernel = kernel_of(op)
    dtype = kernel.tensors[op.tensor.data.symbol].type.data.dtype
    return gather_pieces(kernel.target, dtype, op.run_length(ranges_at(op)))


def gather_cycles(target: Target, pieces: Pieces) -> float:
    """Gathering one tile from DRAM on an idle chip."""
    batch = interleaved(target, _PIECES_PER_BARRIER)
    reading = transfer_cycles(target, (0, 0), 0, "read", batch, pieces.nbytes)
    return pieces.per_tile * (reading / _PIECES_PER_BARRIER + _ADDRESS_CYCLES) + TILE * TILE * _COPY_CYCLES


def zero_padding_cycles(dtype: DType) -> float:
    """Zeroing the padding of one tile, taken to be half of it, a face row at a time."""
    return dtype.tile_bytes / 2 / 4 * _ZERO_CYCLES + TILE * TILE / FACE * _ZERO_CYCLES
