"""`batch-multicast`: many tiles for one handshake."""

from __future__ import annotations

from dataclasses import dataclass

from tkc.dialects import noc, tile
from tkc.dialects.attributes import AccessAttr, CountAttr, ExprAttr
from tkc.dialects.base import ops_in
from tkc.dialects.index import Expr
from tkc.dialects.records import Access
from tkc.passes.base import ProgramPass, remark, replace_op, take_ops
from tkc.passes.multicast import BATCH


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
        window = send.window.data
        send.window = AccessAttr(Access(window.symbol, (window.position.substitute({counter: first_tile}),)))
        send.tiles = CountAttr(batch)
        remark(send, f"`{window.symbol}` is sent {batch} tiles at a time")
    if batch < tiles:
        loop.count = ExprAttr(Expr.of(tiles // batch))
    else:
        replace_op(loop, take_ops(loop.body.block))
