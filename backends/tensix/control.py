"""The C++ of what every thread has: loops, branches and queue operations, with a comment a phase."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from xdsl.ir import Operation

from tkc.backends.tensix.kernel_file import KernelFile, Spellings
from tkc.backends.tensix.named_indices import naming_indices
from tkc.backends.tensix.names import file_name
from tkc.backends.tensix.phases import computed_by, content_of, moved_by
from tkc.backends.tensix.rejoin import NO_SEQUEL, Sequel, take_sequel
from tkc.dialects import cb, dst, tile
from tkc.dialects.base import accesses_of, enclosing, label_of, ops_in, span_of
from tkc.dialects.index import Condition, Expr


def print_phases(ops: Iterable[Operation], out: KernelFile) -> None:
    """A phase's comment goes above the waits and the set-up that lead into it."""
    lead_in: list[Operation] = []
    unprinted, last_title = deque(ops), list[str]()
    while unprinted:
        lead_in.append(op := unprinted.popleft())
        if isinstance(op, cb.WaitOp | cb.ReserveOp | dst.StateOp) and not isinstance(op, _ENDINGS):
            continue
        own = _title(op, lead_in, out)
        # What the subblocks leave of a block is the same phase still.
        title, last_title = [] if own == last_title and isinstance(op, dst.ComputeOp) else own, own
        if title or (isinstance(op, tile.ForOp) and not enclosing(op, tile.ForOp)):
            out.paragraph()
        for line in title:
            out.remark(line)
        for waiting in lead_in[:-1]:
            out.print(waiting)
        lead_in.clear()
        if isinstance(op, tile.ForOp):
            _for(op, out, take_sequel(op, unprinted, out))
        else:
            out.print(op)
    for waiting in lead_in:
        out.print(waiting)


_ENDINGS = dst.StartupOp | dst.OverwriteOp


def _title(op: Operation, phase: list[Operation], out: KernelFile) -> list[str]:
    if isinstance(op, dst.ComputeOp) and op.preloads:
        names = (
            out.contents.get(each.symbol, each.symbol) for step in op.steps for each in accesses_of(step)
        )
        return [f"Leave {' and '.join(names)} in both halves of DST"]
    if isinstance(op, dst.ComputeOp):
        lines = computed_by(op, out.contents, _is_adding(op))
        out.contents |= {pack.window.data.symbol: content_of(pack) for pack in ops_in(op, dst.PackOp)}
        return [*lines[:-1], *(line + _position(op) for line in lines[-1:])]
    if isinstance(op, tile.ForOp) and label_of(op):
        is_outermost_loop = not enclosing(op, tile.ForOp) and op.count.data.bounds(out.ranges)[1] > 1
        # Of any other than the source's own, the comments in its body say all.
        is_in_source = label_of(op).endswith(".loop")
        return [f"Loop over {op.variable.data}{_position(op)}"] * (is_outermost_loop and is_in_source)
    if isinstance(op, tile.IfOp) and label_of(op):
        return [f"The cores of stage {label_of(op)}{_position(op)}"]
    return [words] if len(phase) > 1 and (words := moved_by([op]) or moved_by(_branches_from(op))) else []


def _is_adding(op: Operation | None) -> bool:
    while op is not None and not isinstance(op, dst.AccumulateOp | dst.OverwriteOp):
        op = op.prev_op
    return isinstance(op, dst.AccumulateOp)


def _branches_from(op: Operation | None) -> list[Operation]:
    """Multicasts that overlap are a run of branches, of which the first only give credits."""
    branches: list[Operation] = []
    while isinstance(op, tile.IfOp):
        branches.append(op)
        op = op.next_op
    return branches


def _position(op: Operation) -> str:
    span = span_of(op)
    return f"  ({file_name(span.file)}:{span.line})" if span else ""


def _for(op: tile.ForOp, out: KernelFile, sequel: Sequel = NO_SEQUEL) -> None:
    count = op.count.data + sequel.trips
    if count.simplify(out.ranges).bounds(out.ranges)[1] <= 0:
        return
    with out.loop(op.variable.data, count), naming_indices(op, out):
        is_early = [Condition(Expr.of(op.variable.data), "<", op.count.data)]
        chosen = {
            own: out.constant(
                "uint32_t", "cb_now", f"{out.test(is_early)} ? {out.buffer(own)} : {out.buffer(later)}"
            )
            for own, later in sequel.buffers.items()
        }
        with out.calling(chosen):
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
    cb.IntegersOp: lambda op, out: out.open_table(op),
    **dict.fromkeys(_QUEUE_CALLS, _queue),
}
