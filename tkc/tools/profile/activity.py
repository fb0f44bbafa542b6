"""What each op of a device program is doing, in the terms of the kernel's author."""

from __future__ import annotations

from collections import defaultdict
from enum import StrEnum
from functools import cache, partial
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.backends.machine.engine.code import NO_SKIPS, Skips
from tkc.backends.machine.engine.instances import runs_of
from tkc.backends.machine.engine.state import Place
from tkc.backends.machine.timing.run import Trace
from tkc.base.diagnostics import Span
from tkc.base.placement import Thread
from tkc.dialects import cb, dst, noc, semaphore
from tkc.dialects.base import accesses_of, label_of, ops_in, span_of
from tkc.dialects.tile import ProgramOp, kernel_of


class Doing(StrEnum):
    MATMUL = "multiplying for"
    VECTOR = "SFPU work for"
    COPY = "copying"
    SET_UP = "setting up"
    READ = "reading"
    GATHER = "picking elements of"
    MULTICAST = "multicasting"
    WRITE = "writing"
    SIGNAL = "signalling for"
    AWAIT_DATA = "waiting for"
    AWAIT_ROOM = "waiting for room for"
    AWAIT_SENDER = "waiting for the sender of"
    AWAIT_RECEIVERS = "waiting for the receivers of"


THREADS = Thread.READER, Thread.COMPUTE, Thread.WRITER
"""In the order that data takes, which is how they are drawn."""

MOVING = Doing.READ, Doing.GATHER, Doing.MULTICAST, Doing.WRITE
COMPUTING = Doing.MATMUL, Doing.VECTOR, Doing.COPY, Doing.SET_UP


class Activity(NamedTuple):
    doing: Doing
    subject: str
    """A tensor, a buffer or a value; empty if there is none."""
    span: Span | None

    @property
    def is_work(self) -> bool:
        return self.doing in MOVING or self.doing in COMPUTING

    def __str__(self) -> str:
        return f"{self.doing} `{self.subject}`" if self.subject else str(self.doing)


Activities = dict[Operation, Activity]
Lane = tuple[Place, Thread]
Effort = dict[Lane, defaultdict[Activity, float]]
"""The cycles that each thread of each core spends on each activity."""


def activities_of(program: ProgramOp) -> Activities:
    """A barrier continues the transfer that it waits for, and a handshake is about the buffer in hand."""
    tensors = {op.window.data.symbol: op.tensor.data.symbol for op in tensor_transfers(program)}
    uses = _first_uses(program, tensors)
    found: Activities = {}
    in_hand = ""
    reading = sending = Activity(Doing.SIGNAL, "", None)
    for op in program.walk():
        if isinstance(op, cb.QueueOp):
            in_hand = tensors.get(op.buffer.data, op.buffer.data)
        doing, subject = _doing(op), in_hand
        if isinstance(op, noc.TransferOp | noc.GatherOp):
            subject = op.tensor.data.symbol
        elif isinstance(op, dst.ComputeOp | dst.StateOp):
            subject = label_of(op) or in_hand if isinstance(op, dst.ComputeOp) else ""
        found[op] = Activity(doing, subject, uses.get((subject, span_of(op)), span_of(op)))
        if doing is Doing.READ:
            reading = found[op]
        elif doing in (Doing.WRITE, Doing.MULTICAST):
            sending = found[op]
        elif isinstance(op, noc.ReadBarrierOp | noc.FlushOp | noc.WriteBarrierOp):
            found[op] = reading if isinstance(op, noc.ReadBarrierOp) else sending
    return found


def _first_uses(program: ProgramOp, tensors: dict[str, str]) -> dict[tuple[str, Span | None], Span | None]:
    """A read is placed at its tensor's declaration, which says less than the line that wants the data."""
    declarations = kernel_of(program).tensors
    return {
        (name, span_of(declarations[name])): span_of(step)
        for op in reversed(ops_in(program, dst.ComputeOp))
        for step in op.body.ops
        for access in accesses_of(step)
        if (name := tensors.get(access.symbol))
    }


def tensor_transfers(program: ProgramOp) -> list[noc.TransferOp | noc.GatherOp]:
    return [op for op in program.walk() if isinstance(op, noc.TransferOp | noc.GatherOp)]


def effort_of(trace: Trace, activities: Activities) -> tuple[Effort, Effort]:
    """All of each thread's time in a trace, and the part of it that was stalled.

    Some loops are shortened more than others, so the time is shared out as the whole run would share it.
    """
    spent: Effort = {}
    stalled: Effort = {}
    weight = cache(partial(_runs_for_each_traced, skips=trace.skips))
    for lane, history in trace.intervals.items():
        by_op = defaultdict[tuple[Operation, bool], float](float)
        for interval in history:
            by_op[interval.op, interval.stalled] += interval.end - interval.start
        scale = history[-1].end / sum(cycles * weight(op) for (op, _), cycles in by_op.items())
        spent[lane], stalled[lane] = defaultdict(float), defaultdict(float)
        for (op, is_stall), cycles in by_op.items():
            spent[lane][activities[op]] += cycles * weight(op) * scale
            stalled[lane][activities[op]] += cycles * weight(op) * scale * is_stall
    return spent, stalled


def _runs_for_each_traced(op: Operation, skips: Skips) -> float:
    if not skips:
        return 1.0
    whole, traced = (sum(runs.times.sum() for runs in runs_of(op, skips=each)) for each in (NO_SKIPS, skips))
    return float(whole / traced)


def _doing(op: Operation) -> Doing:
    match op:
        case dst.ComputeOp():
            units = {step.unit for step in op.steps}
            return (
                Doing.MATMUL
                if any(isinstance(step, dst.MatmulOp) for step in op.steps)
                else Doing.VECTOR
                if dst.Unit.SFPU in units
                else Doing.COPY
            )
        case noc.ReadOp() | cb.ZeroPaddingOp():
            return Doing.READ
        case noc.GatherOp() | noc.ShuffleOp():
            return Doing.GATHER
        case noc.WriteOp():
            return Doing.WRITE
        case noc.RectangleOp():
            return Doing.MULTICAST
        case cb.WaitOp():
            return Doing.AWAIT_DATA
        case cb.ReserveOp():
            return Doing.AWAIT_ROOM
        case semaphore.WaitOp():
            sends = op.parent is not None and any(
                isinstance(other, noc.MulticastOp) for other in op.parent.ops
            )
            return Doing.AWAIT_RECEIVERS if sends else Doing.AWAIT_SENDER
        case semaphore.IncrementOp() | noc.BarrierOp():
            return Doing.SIGNAL
        case _:
            return Doing.SET_UP
