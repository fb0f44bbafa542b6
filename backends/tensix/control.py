"""The C++ of what every thread has: loops, branches and queue operations, with a comment a phase."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Operation

from tkc.backends.tensix.kernel_file import KernelFile, Spellings
from tkc.backends.tensix.names import comment, file_name
from tkc.dialects import cb, dst, noc, tile
from tkc.dialects.base import enclosing, label_of, ops_in, span_of


def print_phases(ops: Iterable[Operation], out: KernelFile) -> None:
    """A phase's comment goes above the waits and the set-up that lead into it."""
    lead_in: list[Operation] = []
    for op in ops:
        lead_in.append(op)
        if isinstance(op, cb.WaitOp | cb.ReserveOp | dst.StateOp) and not isinstance(op, _ENDINGS):
            continue
        title, span = _title(op, lead_in), span_of(op)
        if title or (isinstance(op, tile.ForOp) and not enclosing(op, tile.ForOp)):
            out.paragraph()
        if title:
            out.line(comment(f"{title} ({file_name(span.file)}:{span.line})" if span else title))
        for waiting in lead_in:
            out.print(waiting)
        lead_in.clear()
    for waiting in lead_in:
        out.print(waiting)


_ENDINGS = dst.StartupOp | dst.OverwriteOp


def _title(op: Operation, phase: list[Operation]) -> str:
    if isinstance(op, dst.ComputeOp):
        return _work_of(op)
    if isinstance(op, tile.ForOp) and label_of(op):
        return "" if enclosing(op, tile.ForOp) else f"The loop for {label_of(op)}"
    if len(phase) == 1:
        return ""
    verbs: dict[type[Operation], str] = {noc.ReadOp: "Read", noc.WriteOp: "Write", noc.GatherOp: "Gather"}
    moved = (inner for inner in op.walk() if isinstance(inner, noc.TransferOp | noc.GatherOp))
    return _listed(f"{verbs[type(inner)]} {inner.tensor.data.symbol}" for inner in moved)


def _work_of(op: dst.ComputeOp) -> str:
    """Such as `h: x @ w, silu`."""
    made = label_of(op) or _listed(pack.window.data.symbol for pack in ops_in(op, dst.PackOp))
    return f"{made}: {_listed(filter(None, map(_step_words, op.walk()))) or 'copy'}"


def _step_words(op: Operation) -> str:
    match op:
        case dst.MatmulOp():
            return f"{op.lhs.data.symbol} @ {op.rhs.data.symbol}{'.mT' * (op.flipped is not None)}"
        case dst.UnpackOp() if op.flipped is not None:
            return "transpose"
        case dst.FoldOp() | dst.CombineOp():
            return f"reduce by {op.function.data}"
        case dst.SpreadOp() | dst.MaskOp():
            return op.name.removeprefix("dst.")
        case dst.SfpuOp() if not ops_in(op, dst.LoadOp):
            return "fill"
        case tile.MapOp():
            return op.function.name
        case _:
            return ""


def _listed(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


def _for(op: tile.ForOp, out: KernelFile) -> None:
    if op.count.data.simplify(out.ranges).bounds(out.ranges)[1] > 0:
        with out.loop(op.variable.data, op.count.data):
            print_phases(op.body.ops, out)


def _if(op: tile.IfOp, out: KernelFile) -> None:
    conditions = out.undecided(op.conditions.data)
    otherwise = list(op.otherwise.ops) if op.otherwise.blocks else []
    if any(condition.decided(out.ranges) is False for condition in conditions):
        print_phases(otherwise, out)
        return
    with out.when(conditions):
        print_phases(op.then.ops, out)
        if conditions and otherwise:
            out.otherwise()
            print_phases(otherwise, out)


def _yield(op: tile.YieldOp, out: KernelFile) -> None:
    """At this level it carries no values, so the closing brace says it all."""


_QUEUE_CALLS: dict[type[Operation], str] = {
    cb.ReserveOp: "cb_reserve_back",
    cb.PushOp: "cb_push_back",
    cb.WaitOp: "cb_wait_front",
    cb.PopOp: "cb_pop_front",
}


def _queue(op: cb.QueueOp, out: KernelFile) -> None:
    out.call(_QUEUE_CALLS[type(op)], out.buffer(op.buffer.data), op.tiles.data)


SPELLINGS: Spellings = {
    tile.ForOp: _for,
    tile.IfOp: _if,
    tile.YieldOp: _yield,
    **dict.fromkeys(_QUEUE_CALLS, _queue),
}
