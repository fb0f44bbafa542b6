"""What a data mover's scalar work costs. No measurement isolates these constants.

They count the instructions in tt-metal's Wormhole build of tk_gather.h and tk_shuffle.h. The waits for L1 are
those of tt-isa-documentation (WormholeB0/TensixTile/BabyRISCV). Issuing a packet is fitted.

For one bf16 element of a flat table, `riscv-tt-elf-objdump -d` shows 18 instructions and 3.5 cycles of
waiting if the table is in L1. If it is in DRAM there are 34, 19 more to issue the read, and 21 of waiting. A
word that is copied costs 30 to 40 cycles for each run, and a face's row that is shifted into place about 175.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tkc.backends.machine.timing.transfer_time import interleaved, transfer_cycles
from tkc.base.formats import FACE, TILE, DType, ceil_div
from tkc.base.targets import Target
from tkc.dialects import noc
from tkc.dialects.index import COL, ROW, Apply, Expr
from tkc.dialects.runs import FACE_ROW, RUN_COL, RUN_ROW, Shuffle
from tkc.dialects.tile import kernel_of
from tkc.dialects.tile.blocks import TILES

_PIECES_PER_BARRIER = 64
_L1_LOAD_STALL, _L1_STORE_CYCLES = 7, 5
_RUN_INSTRUCTIONS = 13  # the loop, and a run's place among the faces of its page
_ELEMENT_INSTRUCTIONS = 12  # the same for one of four single elements, with its load and its share of a store
_BATCH_STALL = _L1_LOAD_STALL / 4  # four loads wait together
_DIVISION_CYCLES, _REMAINDER_CYCLES = 5, 3  # by a constant that is no power of two: products and shifts
_CALL_INSTRUCTIONS, _FACE_INSTRUCTIONS = 25, 12  # a shuffle's, for each tile and for each column of a face
_PLACE_INSTRUCTIONS = 14  # from a row and a column to a place among the panel's faces
_STEP_INSTRUCTIONS = 4  # adding a run's own step, from a table in local memory
_SPAN_INSTRUCTIONS = (
    24  # for a row of a face at any alignment: its loop, its place, and the tests of its ends
)
_SPAN_WORD_INSTRUCTIONS = 6  # choosing the face of each of its words, loading that, and shifting it
_PACKETS_INSTRUCTIONS = 7  # its loop, its test of the panel's end, and the addresses of a run's packets
_WORDS_INSTRUCTIONS = 5  # the same for a run that it copies itself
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
    reads = 0 if op.table is not None else plan.runs * plan.run.pieces
    return Pieces(reads, ceil_div(plan.piece_bytes, alignment) * alignment)


def gather_cycles(op: noc.GatherOp) -> float:
    """Gathering a block on an idle chip."""
    plan, pieces, target, tiles = op.plan(), pieces_of(op), kernel_of(op).target, op.shape.data.tiles
    finding = _index_cycles(op.tensor.data.index, op.own_variables() - TILES)
    if plan.way is noc.Way.ELEMENTS:
        each = (
            _ELEMENT_INSTRUCTIONS + finding + len(op.lookup_windows) * _LOOKUP_INSTRUCTIONS + 2 * _BATCH_STALL
        )
        return tiles * plan.runs * each
    each = _RUN_INSTRUCTIONS + finding
    each += len(op.lookup_windows) * (_LOOKUP_INSTRUCTIONS + _L1_LOAD_STALL)
    if plan.way is not noc.Way.ALIGNED:
        each += plan.run.pieces * _copy_cycles(plan.piece_bytes)
    if op.table is not None:
        return tiles * plan.runs * each
    batch = tiles * pieces.per_tile
    if plan.way is noc.Way.THROUGH:
        each, batch = each + _SCRATCH_INSTRUCTIONS, min(pieces.per_tile, _PIECES_PER_BARRIER)
    reading = transfer_cycles(target, (0, 0), 0, "read", interleaved(target, batch), pieces.nbytes)
    return tiles * (plan.runs * each + reading * pieces.per_tile / batch)


def shuffle_cycles(op: noc.ShuffleOp, dtype: DType) -> float:
    """Its packets go in and out at the core's own router, so they meet no others on the way."""
    target = kernel_of(op).target
    each = shuffled_tile_cycles(target, op.plan(dtype), dtype.tile_bytes // TILE**2)
    return op.shape.data.tiles * each + target.noc.turn_cycles + AWAIT_STORES_CYCLES


def shuffled_tile_cycles(target: Target, plan: Shuffle, element_bytes: int) -> float:
    run, rates, nbytes = plan.run, target.noc, plan.run.piece_elements * element_bytes
    runs, faces = run.count(plan.lanes), ceil_div(plan.lanes.rows, FACE) * plan.lanes.cols // run.cols
    if plan.width:
        finding, words = _index_cycles(plan.source, frozenset({ROW, COL})), nbytes // 4
        whole = _SPAN_INSTRUCTIONS + 2 * (finding + _PLACE_INSTRUCTIONS) + _L1_LOAD_STALL
        whole += words * (_SPAN_WORD_INSTRUCTIONS + _L1_STORE_CYCLES)
        each = finding + _PLACE_INSTRUCTIONS + _WORDS_INSTRUCTIONS + _copy_cycles(element_bytes)
        return _CALL_INSTRUCTIONS + runs * (whole + (FACE - 1) / plan.width * FACE * each)
    placing = _PLACE_INSTRUCTIONS * (len(plan.source) - 1) + _STEP_INSTRUCTIONS * bool(plan.down)
    finding = _index_cycles(plan.source, frozenset({RUN_ROW})) + placing
    # What does not change down a face is worked out once for that.
    rest = _index_cycles(plan.source, frozenset({FACE_ROW, RUN_ROW, RUN_COL})) + placing - finding
    outer = _CALL_INSTRUCTIONS + faces * (_FACE_INSTRUCTIONS + rest)
    if not plan.by_noc:
        words = ceil_div(nbytes, 4)
        return outer + runs * max(
            finding + _WORDS_INSTRUCTIONS + 2 * words + _BATCH_STALL, nbytes / 4 * _L1_STORE_CYCLES
        )
    wire = (ceil_div(nbytes, rates.link_bytes) + 1) * rates.flit_cycles
    issuing = finding + _PACKETS_INSTRUCTIONS + run.pieces * rates.l1_write_issue_cycles
    return outer + runs * max(issuing, run.pieces * wire)


def _index_cycles(index: Sequence[Expr], changing: frozenset[str]) -> int:
    """Of the parts that change, each worked out once. A variable's own multiples only need adding to."""
    total, pending, seen = 0, list(index), set[Expr | Apply]()
    for expr in pending:
        for atom, scale in (term for term in expr.terms if Expr((term,)).variables & changing):
            total += 1 + (isinstance(atom, Apply) and abs(scale) != 1)
            if isinstance(atom, Apply) and atom not in seen:
                is_shift = atom.rhs.offset.bit_count() == 1
                is_divided = (
                    Apply("mod" if atom.kind == "floordiv" else "floordiv", atom.lhs, atom.rhs) in seen
                )
                total += (
                    1
                    if is_shift
                    else _DIVISION_CYCLES * (not is_divided) + _REMAINDER_CYCLES * (atom.kind == "mod")
                )
                pending += [atom.lhs] * (
                    atom.lhs not in seen and len(atom.lhs.terms) + len(atom.lhs.variables) > 2
                )
                seen |= {atom, atom.lhs}
    return total


def _copy_cycles(nbytes: int) -> int:
    if nbytes < 4:
        return _HALFWORD_INSTRUCTIONS + 2 * _L1_LOAD_STALL
    return _L1_LOAD_STALL + nbytes // 4 * (1 + _L1_STORE_CYCLES)


def zero_padding_cycles(dtype: DType) -> float:
    """Zeroing the padding of one tile, taken to be half of it, a face row at a time."""
    return dtype.tile_bytes / 2 / 4 * _ZERO_CYCLES + TILE * TILE / FACE * _ZERO_CYCLES
