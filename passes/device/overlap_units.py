"""`overlap-units`: the SFPU works in one half of DST while the unpacker and the FPU fill the other.

Both must share one visit to DST, so `finish-sums` takes the last step out of a product's loop, and `assign-
dst` gives up some of the subblock. Interleaving separate visits would need their buffers in strips.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr

from tkc.backends.machine.timing.compute import ComputeCost, compute_cycles
from tkc.backends.machine.timing.cost import Compute
from tkc.base.formats import DType
from tkc.dialects import cb, dst, tile
from tkc.dialects.attributes import AccessAttr, CountAttr
from tkc.dialects.base import Op, accesses_of, flag, fresh_name, label_of, ops_in
from tkc.dialects.functions import FORMS
from tkc.dialects.index import TILE_COL, TILE_K, Expr
from tkc.dialects.records import Access, Shape
from tkc.passes.base import ProgramPass, block_around, erase, remark
from tkc.passes.tiling.lanes import row_major


@dataclass(frozen=True)
class OverlapUnits(ProgramPass):
    """The math thread issues its steps in turn, so the SFPU and the FPU wait for each other. If a visit to
    DST ends with all of its SFPU steps, the pack thread can issue those instead, and then it is the packer
    that waits for them. That is done where filling DST takes longer than emptying it.

    The pack thread can also start on the maximum of each row while its tiles are still in DST."""

    name = "overlap-units"

    def rewrite(self, program: tile.ProgramOp) -> None:
        for op in ops_in(program, dst.ComputeOp):
            if op.can_overlap and op.visits > 1 and op.overlapped is None:
                _overlap_if_faster(op, program)
            elif not op.overlapped and any(step.unit is dst.Unit.SFPU for step in op.steps):
                reason = "there is only one visit to DST" if op.can_overlap else "it needs the unpacker again"
                remark(op, f"the math thread issues the SFPU's work for `{label_of(op)}`: {reason}")
        for combine in ops_in(program, dst.CombineOp):
            if (pack := _only_source(combine, program)) is not None:
                _merge_if_faster(pack, combine, program)


def _cycles(op: dst.ComputeOp, program: tile.ProgramOp) -> ComputeCost:
    return compute_cycles(op, masking=Compute(op).mean_edges(program))


def _overlap_if_faster(op: dst.ComputeOp, program: tile.ProgramOp) -> None:
    """The math thread may have to wait for the last subblock, if it needs the SFPU next."""
    in_turn = _cycles(op, program).busy
    op.overlapped = UnitAttr()
    if _cycles(op, program).latency + tile.kernel_of(op).target.compute.init_cycles < in_turn:
        remark(op, f"the pack thread issues the SFPU's work for `{label_of(op)}`")
    else:
        op.overlapped = None
        remark(op, f"the math thread issues the SFPU's work for `{label_of(op)}`: that is quicker")


def _only_source(combine: dst.CombineOp, program: tile.ProgramOp) -> dst.PackOp | None:
    """The plain pack that has just made all the rows of tiles that it reduces, if that rounds nothing."""
    window, later = combine.window.data, combine.compute
    packs = [op for op in ops_in(program, dst.PackOp) if op.window.data.symbol == window.symbol]
    if len(packs) != 1 or not FORMS[combine.function.data].function.selects:
        return None
    pack, block = packs[0], Shape(later.shape.data.rows, combine.depth.data)
    first, position = pack.compute, pack.window.data.position
    is_same = (
        (first.parent, first.shape.data, later.shape.data.cols) == (later.parent, block, 1)
        and position == row_major(block)
        and window.position == position.substitute({TILE_COL: Expr.of(TILE_K)})
        and cb.buffers_of(program)[window.symbol].dtype.data in (program.dst.data, DType.I32)
    )
    is_plain = not (pack.summed or pack.verbatim or pack.rectified or first.preloaded or later.preloaded)
    adds = any(isinstance(op, dst.AccumulateOp) for op in (first.prev_op, *first.body.ops))
    is_free = first.can_overlap or not any(step.uses_sfpu for step in first.steps)
    is_spoilt = any(isinstance(op, dst.PackOp) and op.merged for op in first.steps)
    is_wide = first.subblock.data.cols > 1 and is_same and first.is_before_in_block(later)
    return pack if is_wide and is_plain and is_free and not (adds or is_spoilt) else None


def _merge_if_faster(pack: dst.PackOp, combine: dst.CombineOp, program: tile.ProgramOp) -> None:
    """Each subblock leaves a column of partial results in a buffer of its own."""
    first, later, buffers = pack.compute, combine.compute, cb.buffers_of(program)
    held, cols = buffers[pack.window.data.symbol], first.subblock.data.cols
    partials = Shape(first.shape.data.rows, combine.depth.data // cols)
    name = fresh_name(f"{held.symbol.data}_{combine.function.data.split('.')[0]}", buffers)
    buffer = cb.BufferOp(name, partials.tiles, held.dtype.data, held.direct is not None).at(combine)

    def cycles() -> float:
        return _cycles(first, program).latency + _cycles(later, program).latency

    def place(col: Expr) -> Access:
        return Access(name, (row_major(partials).substitute({TILE_COL: col}),))

    before, old = cycles(), (first.overlapped, combine.window, combine.depth)
    merged = dst.PackOp(pack.register.data, place(Expr.of(TILE_COL) // cols), merged=combine.function)
    block_around(held).insert_op_after(buffer, held)
    first.body.block.add_op(merged.at(combine))
    first.overlapped = flag(first.can_overlap)
    combine.window, combine.depth = AccessAttr(place(Expr.of(TILE_K))), CountAttr(partials.cols)
    if cycles() + tile.kernel_of(program).target.compute.init_cycles >= before:
        erase(merged)
        erase(buffer)
        first.overlapped, combine.window, combine.depth = old
        return
    remark(combine, f"the pack thread starts on `{label_of(combine)}` while its terms are in DST")
    for op, opens, closes in ((first, cb.ReserveOp, cb.PushOp), (later, cb.WaitOp, cb.PopOp)):
        block_around(op).insert_op_before(opens(name, partials.tiles).at(op), op)
        block_around(op).insert_op_after(closes(name, partials.tiles).at(op), op)
    _drop_if_unread(pack, held, program)


def _drop_if_unread(pack: dst.PackOp, buffer: cb.BufferOp, program: tile.ProgramOp) -> None:
    name, ops = buffer.symbol.data, ops_in(program, Op)
    if not any(access.symbol == name for op in ops if op is not pack for access in accesses_of(op)):
        for op in (
            pack,
            buffer,
            *(op for op in ops if isinstance(op, cb.QueueOp) and op.buffer.data == name),
        ):
            erase(op)
