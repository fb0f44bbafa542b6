"""`batch-reads`: reads that follow one another share a barrier."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from xdsl.ir import Operation

from tkc.base.placement import Thread
from tkc.dialects import cb, noc, tile
from tkc.passes.base import ProgramPass, erase, remark, take_ops
from tkc.passes.device.join_stages import round_of

_IN_ORDER = cb.ReserveOp, noc.ReadOp, noc.ReadBarrierOp, cb.PushOp


@dataclass(frozen=True)
class BatchReads(ProgramPass):
    """Outside a loop nothing hides a round trip, so a thread starts all the reads that it can, then waits."""

    name = "batch-reads"

    def rewrite(self, program: tile.ProgramOp) -> None:
        each_round = round_of(program)
        for body in [program.body, *([each_round.body] if each_round else [])]:
            for are_reads, run in [(key, list(run)) for key, run in groupby(body.ops, _only_reads)]:
                for thread in (Thread.READER, Thread.WRITER) if are_reads else ():
                    _batch([op for op in run if isinstance(op, tile.ThreadOp) and op.thread.data is thread])


def _only_reads(op: Operation) -> bool:
    if not isinstance(op, tile.ThreadOp):
        return False
    is_plain = not any(isinstance(each, noc.ReadOp) and each.scratch for each in op.body.ops)
    return is_plain and tuple(kind for kind, _ in groupby(op.body.ops, type)) == _IN_ORDER


def _batch(turns: list[tile.ThreadOp]) -> None:
    buffers = [op.buffer for turn in turns for op in turn.body.ops if isinstance(op, cb.PushOp)]
    if len(turns) < 2 or len(set(buffers)) < len(buffers):
        return
    remark(turns[0], f"{len(turns)} reads share one barrier")
    ops = [op for turn in turns for op in take_ops(turn.body.block)]
    barriers = [op for op in ops if isinstance(op, noc.ReadBarrierOp)]
    started = [op for op in ops if isinstance(op, cb.ReserveOp | noc.ReadOp)]
    turns[0].body.block.add_ops([*started, barriers[0], *(op for op in ops if isinstance(op, cb.PushOp))])
    for turn in turns[1:]:
        erase(turn)
