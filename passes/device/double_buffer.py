"""`double-buffer`: deeper buffers between threads, so that reading, computing and writing overlap."""

from __future__ import annotations

from dataclasses import dataclass

from tkc.dialects import cb, noc, tile
from tkc.dialects.attributes import CountAttr
from tkc.dialects.base import ops_in
from tkc.passes.base import ProgramPass, remark


@dataclass(frozen=True)
class DoubleBuffer(ProgramPass):
    """A buffer that is filled more than once gets room for as many blocks as the schedule, or the option
    `depth`, asks. Its size stays a multiple of the block, so no window crosses its end."""

    name = "double-buffer"

    depth: int | None = None

    def rewrite(self, program: tile.ProgramOp) -> None:
        moved = {op.window.data.symbol for op in ops_in(program, noc.TransferOp)}
        for name, buffer in cb.buffers_of(program).items():
            if buffer.depth is not None:
                depth = max(1, self.depth or buffer.depth.data)
                remark(buffer, f"`{name}` holds {depth} blocks of {buffer.tiles.data} tiles")
                buffer.tiles, buffer.depth = CountAttr(buffer.tiles.data * depth), None
            elif name in moved:
                remark(buffer, f"`{name}` is not deepened: it is filled once, or the schedule has `depth` 1")
