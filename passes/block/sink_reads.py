"""`sink-reads`: a block that is wanted only after a reduction is not fetched before the reduction's terms."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.passes.base import ProgramPass, ancestor_in, block_around, remark, users


@dataclass(frozen=True)
class SinkReads(ProgramPass):
    """A data mover waits for each block before it asks for the next. So a read moves behind the loops that
    use the same mover and do not need it, and its wait then passes while the last of their blocks is
    computed. Products stay as they are, since their readers are far ahead of them anyway."""

    name = "sink-reads"

    def rewrite(self, program: tile.ProgramOp) -> None:
        for read in reversed(ops_in(program, tile.ReadOp)):
            if read.is_table is None and (loop := _last_loop_before_use(read)) is not None:
                remark(read, f"`{read.source.data.symbol}` is read after the loop that does not need it")
                read.detach()
                block_around(loop).insert_op_after(read, loop)


def _last_loop_before_use(read: tile.ReadOp) -> Operation | None:
    uses, found = {ancestor_in(block_around(read), user) for user in users(read.result)}, None
    op = read.next_op
    while op is not None and op not in uses and not (ops_in(op, tile.WriteOp) or ops_in(op, tile.MatmulOp)):
        if op.regions and any(
            each.route.data.mover is read.route.data.mover for each in ops_in(op, tile.ReadOp)
        ):
            found = op
        op = op.next_op
    return found
