"""What a data mover's scalar work costs. No measurement isolates these constants.

They count the instructions in tt-metal's Wormhole build of tk_gather.h. The waits for L1 are those of
tt-isa-documentation (WormholeB0/TensixTile/BabyRISCV). Issuing a read is fitted, and is in `transfer_cycles`.
"""

from __future__ import annotations

from typing import NamedTuple

from tkc.backends.machine.timing.transfer_time import interleaved, transfer_cycles
from tkc.base.formats import FACE, TILE, DType, ceil_div
from tkc.dialects import noc
from tkc.dialects.index import Expr
from tkc.dialects.tile import kernel_of
from tkc.dialects.tile.blocks import TILES

_PIECES_PER_BARRIER = 64
_L1_LOAD_STALL, _L1_STORE_CYCLES = 7, 5
_RUN_INSTRUCTIONS = 13  # the loop, and a run's place among the faces of its page
_TERM_INSTRUCTIONS = 1  # for each term of the index that changes from run to run
_LOOKUP_INSTRUCTIONS = 2  # a load, and the test for an index to wrap or refuse
_HALFWORD_INSTRUCTIONS = 3  # a load, a store, and the load that the compiler puts after every short store
_SCRATCH_INSTRUCTIONS = 14  # noting where a run is in its chunk, and a second loop that copies it out
_ZERO_CYCLES = 2  # a store, for each 32-bit word

AWAIT_STORES_CYCLES = 4 + 1 + _L1_LOAD_STALL + 1
"""`tk::await_stores`: four stores or a fence, a load from L1, and its use."""


class Pieces(NamedTuple):
    """The small reads that fill one tile of a gather."""

    per_tile: int
    nbytes: int


def pieces_of(op: noc.GatherOp) -> Pieces:
    plan, alignment = op.plan(), kernel_of(op).target.dram_read_alignment
    reads = 0 if plan.way is noc.Way.FROM_L1 else plan.runs * ceil_div(plan.run, FACE)
    return Pieces(reads, ceil_div(plan.piece_bytes, alignment) * alignment)


def gather_cycles(op: noc.GatherOp) -> float:
    """Gathering one tile on an idle chip."""
    plan, pieces, target = op.plan(), pieces_of(op), kernel_of(op).target
    changing = op.own_variables() - TILES
    terms = sum(
        bool(Expr((term,)).variables & changing) for expr in op.tensor.data.index for term in expr.terms
    )
    each = _RUN_INSTRUCTIONS + terms * _TERM_INSTRUCTIONS
    each += len(op.lookup_windows) * (_LOOKUP_INSTRUCTIONS + _L1_LOAD_STALL)
    if plan.way is not noc.Way.ALIGNED:
        each += ceil_div(plan.run, FACE) * _copy_cycles(plan.piece_bytes)
    if plan.way is noc.Way.FROM_L1:
        return plan.runs * each
    batch = pieces.per_tile
    if plan.way is noc.Way.THROUGH:
        each, batch = each + _SCRATCH_INSTRUCTIONS, min(batch, _PIECES_PER_BARRIER)
    reading = transfer_cycles(target, (0, 0), 0, "read", interleaved(target, batch), pieces.nbytes)
    return plan.runs * each + reading * pieces.per_tile / batch


def _copy_cycles(nbytes: int) -> int:
    if nbytes < 4:
        return _HALFWORD_INSTRUCTIONS + 2 * _L1_LOAD_STALL
    return _L1_LOAD_STALL + nbytes // 4 * (1 + _L1_STORE_CYCLES)


def zero_padding_cycles(dtype: DType) -> float:
    """Zeroing the padding of one tile, taken to be half of it, a face row at a time."""
    return dtype.tile_bytes / 2 / 4 * _ZERO_CYCLES + TILE * TILE / FACE * _ZERO_CYCLES
