"""`overlap-streams`: a row's multicast and a column's, on one data mover, run at the same time."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from tkc.dialects import cb, semaphore, tile
from tkc.dialects.base import ops_in
from tkc.dialects.index import Condition
from tkc.passes.base import ProgramPass, erase, inherit, remark, replace_op, take_ops


@dataclass(frozen=True)
class OverlapStreams(ProgramPass):
    """Every core gives both credits before it sends or waits, so two different senders work side by side.

    Both operands of a product can then come over NoC 0, which reads DRAM far faster than NoC 1 does, and the
    writer is left free to store the last result.
    """

    name = "overlap-streams"

    def rewrite(self, program: tile.ProgramOp) -> None:
        earlier: _Stream | None = None
        for stream in filter(None, map(_as_stream, ops_in(program, tile.ThreadOp))):
            if earlier is not None and _can_overlap(earlier, stream):
                _overlap(earlier, stream)
                earlier = None
            else:
                earlier = stream


@dataclass(frozen=True)
class _Stream:
    """What `multicast` makes of a read that a row or a column shares, with one handshake for the block."""

    op: tile.ThreadOp
    reserve: cb.ReserveOp
    sending: tile.IfOp
    credit: semaphore.IncrementOp
    wait: semaphore.WaitOp
    push: cb.PushOp

    def on_receivers(self, op: Operation) -> Operation:
        (is_sender,) = self.sending.conditions.data
        return tile.IfOp([Condition(is_sender.lhs, "!=", is_sender.rhs)], [op.clone()]).at(op)

    def on_sender(self) -> Operation:
        return tile.IfOp(self.sending.conditions.data, take_ops(self.sending.then.block)).at(self.sending)


def _as_stream(op: tile.ThreadOp) -> _Stream | None:
    match list(op.body.ops):
        case [cb.ReserveOp() as reserve, tile.IfOp() as sending, cb.PushOp() as push]:
            is_line = len(sending.conditions.data) == 1 and sending.otherwise.blocks
            match list(sending.otherwise.ops) if is_line else []:
                case [semaphore.IncrementOp() as credit, semaphore.WaitOp() as wait]:
                    return _Stream(op, reserve, sending, credit, wait, push)
                case _:
                    return None
        case _:
            return None


def _can_overlap(first: _Stream, second: _Stream) -> bool:
    """Streams that share their semaphores or their buffer rely on taking turns."""
    return (
        first.op.next_op is second.op
        and first.op.thread == second.op.thread
        and first.credit.semaphore != second.credit.semaphore
        and first.push.buffer != second.push.buffer
    )


def _overlap(first: _Stream, second: _Stream) -> None:
    remark(second.op, f"`{first.push.buffer.data}` and `{second.push.buffer.data}` are sent at the same time")
    both = first, second
    ops = [
        *(stream.reserve.clone() for stream in both),
        *(stream.on_receivers(stream.credit) for stream in both),
        *(stream.on_sender() for stream in both),
        *(op for stream in both for op in (stream.on_receivers(stream.wait), stream.push.clone())),
    ]
    erase(second.op)
    replace_op(first.op, [inherit(tile.ThreadOp(first.op.thread.data, ops), first.op)])
