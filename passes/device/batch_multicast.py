"""`batch-multicast`: many tiles for one handshake."""

from __future__ import annotations

from dataclasses import dataclass

from tkc.dialects import noc, tile
from tkc.dialects.attributes import AccessAttr, CountAttr, ExprAttr
from tkc.dialects.base import flag, ops_in
from tkc.dialects.index import Expr
from tkc.dialects.records import Access
from tkc.passes.base import ProgramPass, block_around, remark, replace_op, take_ops
from tkc.passes.device.multicast import BATCH


@dataclass(frozen=True)
class BatchMulticast(ProgramPass):
    """A handshake is a round trip across the chip, and takes longer than sending a tile. A batch is the whole
    block, unless the schedule or the option `tiles` asks for less."""

    name = "batch-multicast"

    tiles: int | None = None

    def rewrite(self, program: tile.ProgramOp) -> None:
        for loop in ops_in(program, tile.ForOp):
            if isinstance(wanted := loop.attributes.pop(BATCH, None), CountAttr):
                _batch(loop, max(1, self.tiles or wanted.data))


def _batch(loop: tile.ForOp, most: int) -> None:
    tiles, counter = loop.count.data.offset, loop.variable.data
    batch = max(size for size in range(1, min(most, tiles) + 1) if tiles % size == 0)
    first_tile = Expr.of(counter) * batch if batch < tiles else Expr()
    for send in ops_in(loop, noc.MulticastOp):
        name, start = send.window.data.symbol, send.window.data.position.substitute({counter: first_tile})
        remark(send, f"`{name}` is sent {batch} tiles at a time")
        send.window, send.tiles = AccessAttr(Access(name, (start,))), CountAttr(batch)
        if send.linked is None and batch > 1:
            # Only the last packet may give up the path, or the next would ask for it while it is still held.
            last = send.clone()
            last.window, last.tiles = AccessAttr(Access(name, (start + batch - 1,))), CountAttr(1)
            send.tiles, send.linked = CountAttr(batch - 1), flag(True)
            block_around(send).insert_op_after(last, send)
    if batch < tiles:
        loop.count = ExprAttr(Expr.of(tiles // batch))
    else:
        replace_op(loop, take_ops(loop.body.block))
