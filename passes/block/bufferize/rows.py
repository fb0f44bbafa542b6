"""Gives each data mover that touches a row-major tensor the scratch buffer through which its tiles go."""

from __future__ import annotations

from tkc.base.formats import DType
from tkc.base.placement import Thread
from tkc.dialects import cb, noc, tile
from tkc.dialects.attributes import SymbolAttr
from tkc.dialects.base import fresh_name, ops_in


def add_row_scratch(program: tile.ProgramOp) -> None:
    tensors, names = tile.kernel_of(program).tensors, dict[Thread, str]()
    for op in ops_in(program, noc.TransferOp):
        if tensors[op.tensor.data.symbol].row_major is None:
            continue
        if (mover := tile.thread_of(op)) not in names:
            buffers = cb.buffers_of(program)
            names[mover] = fresh_name(f"{mover}_rows", buffers)
            scratch = cb.BufferOp(names[mover], noc.ROWS_SCRATCH_BYTES // DType.F32.tile_bytes, DType.F32)
            program.body.block.insert_op_after(scratch.at(op), [*buffers.values()][-1])
        op.scratch = SymbolAttr(names[mover])
