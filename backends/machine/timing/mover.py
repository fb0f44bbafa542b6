"""What a data mover's scalar work costs. No measurement isolates these constants.

They count the instructions in tt-metal's Wormhole build of tk_gather.h. The waits for L1 are those of
tt-isa-documentation (WormholeB0/TensixTile/BabyRISCV). Issuing a read is fitted, and is in `transfer_cycles`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tkc.backends.machine.timing.transfer_time import interleaved, transfer_cycles
from tkc.base.formats import FACE, TILE, DType, ceil_div
from tkc.base.targets import Target
from tkc.dialects import noc
from tkc.dialects.index import COL, ROW, Apply, Expr
from tkc.dialects.runs import L1_ALIGNMENT, Run
from tkc.dialects.tile import kernel_of
from tkc.dialects.tile.blocks import TILES

_PIECES_PER_BARRIER = 64
_L1_LOAD_STALL, _L1_STORE_CYCLES = 7, 5
_RUN_INSTRUCTIONS = 13  # the loop, and a run's place among the faces of its page
_TERM_INSTRUCTIONS = 1  # for each term of the index that changes from run to run
_DIVISION_INSTRUCTIONS = 3  # by a constant that is no power of two: a multiplication and shifts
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
    kernel, plan = kernel_of(op), op.plan()
    alignment = noc.read_alignment(kernel.tensors[op.tensor.data.symbol].storage, kernel.target)
    reads = 0 if plan.way is noc.Way.FROM_L1 else plan.runs * plan.run.pieces
    return Pieces(reads, ceil_div(plan.piece_bytes, alignment) * alignment)


def gather_cycles(op: noc.GatherOp) -> float:
    """Gathering a block on an idle chip."""
    plan, pieces, target, tiles = op.plan(), pieces_of(op), kernel_of(op).target, op.shape.data.tiles
    each = _RUN_INSTRUCTIONS + _index_instructions(op.tensor.data.index, op.own_variables() - TILES)
    each += len(op.lookup_windows) * (_LOOKUP_INSTRUCTIONS + _L1_LOAD_STALL)
    if plan.way is not noc.Way.ALIGNED:
        each += plan.run.pieces * _copy_cycles(plan.piece_bytes)
    if plan.way is noc.Way.FROM_L1:
        return tiles * plan.runs * each
    batch = tiles * pieces.per_tile
    if plan.way is noc.Way.THROUGH:
        each, batch = each + _SCRATCH_INSTRUCTIONS, min(pieces.per_tile, _PIECES_PER_BARRIER)
    reading = transfer_cycles(target, (0, 0), 0, "read", interleaved(target, batch), pieces.nbytes)
    return tiles * (plan.runs * each + reading * pieces.per_tile / batch)


def shuffle_cycles(op: noc.ShuffleOp, dtype: DType) -> float:
    """Its packets go in and out at the core's own router, so they meet no others on the way."""
    target, run = kernel_of(op).target, op.run
    each = shuffle_run_cycles(target, op.index.data, run, dtype.tile_bytes // TILE**2)
    return (
        op.shape.data.tiles * run.count(op.lanes.data) * each + target.noc.turn_cycles + AWAIT_STORES_CYCLES
    )


def shuffle_run_cycles(target: Target, index: Sequence[Expr], run: Run, element_bytes: int) -> float:
    nbytes, rates = run.piece_elements * element_bytes, target.noc
    finding = _RUN_INSTRUCTIONS + _index_instructions(index, frozenset({ROW, COL}))
    if nbytes < L1_ALIGNMENT:
        return finding + _copy_cycles(nbytes)
    wire = (ceil_div(nbytes, rates.link_bytes) + 1) * rates.flit_cycles
    return max(finding + run.pieces * rates.l1_write_issue_cycles, run.pieces * wire)


def _index_instructions(index: Sequence[Expr], changing: frozenset[str]) -> int:
    total = 0
    for atom, _ in (term for expr in index for term in expr.terms if Expr((term,)).variables & changing):
        total += _TERM_INSTRUCTIONS
        if isinstance(atom, Apply) and atom.rhs.offset.bit_count() != 1:
            total += _DIVISION_INSTRUCTIONS + _index_instructions([atom.lhs], changing)
    return total


def _copy_cycles(nbytes: int) -> int:
    if nbytes < 4:
        return _HALFWORD_INSTRUCTIONS + 2 * _L1_LOAD_STALL
    return _L1_LOAD_STALL + nbytes // 4 * (1 + _L1_STORE_CYCLES)


def zero_padding_cycles(dtype: DType) -> float:
    """Zeroing the padding of one tile, taken to be half of it, a face row at a time."""
    return dtype.tile_bytes / 2 / 4 * _ZERO_CYCLES + TILE * TILE / FACE * _ZERO_CYCLES
