"""`split-threads`: one sequential program becomes two data movers and a compute thread."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, Region

from tkc.base.placement import Thread
from tkc.dialects import cb, semaphore, tile
from tkc.passes.base import ProgramPass, erase, inherit


@dataclass(frozen=True)
class SplitThreads(ProgramPass):
    """Each thread keeps its own ops, in their order, and a copy of the loops around them. The buffers already
    carry every dependence between threads."""

    name = "split-threads"

    def rewrite(self, program: tile.ProgramOp) -> None:
        if program.threaded is not None:
            return
        work = [op for op in program.body.ops if not isinstance(op, cb.BufferOp | semaphore.DeclareOp)]
        for thread in (Thread.READER, Thread.COMPUTE, Thread.WRITER):
            if ops := [new for op in work for new in _share_of(thread, op)]:
                program.body.block.add_op(tile.ThreadOp(thread, ops).at(program))
        for op in work:
            erase(op)
        program.threaded = UnitAttr()


def _share_of(thread: Thread, op: Operation) -> list[Operation]:
    def within(region: Region) -> list[Operation]:
        return [new for block in region.blocks for inner in block.ops for new in _share_of(thread, inner)]

    match op:
        case tile.ThreadOp():
            return [inner.clone() for inner in op.body.ops] if op.thread.data is thread else []
        case tile.ForOp():
            body = within(op.body)
            return (
                [inherit(tile.ForOp(op.variable.data, op.count.data, tile.region(body)), op)] if body else []
            )
        case tile.IfOp():
            then, otherwise = within(op.then), within(op.otherwise)
            return [tile.IfOp(op.conditions.data, then, otherwise).at(op)] if then or otherwise else []
        case _:
            return [op.clone()] if thread is Thread.COMPUTE else []
