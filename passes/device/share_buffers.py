"""`share-buffers`: buffers that are never in use together become one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.ir import Attribute, Operation

from tkc.base.placement import Thread
from tkc.dialects import cb, dst, noc, tile
from tkc.dialects.attributes import AccessAttr, AccessesAttr, SymbolAttr
from tkc.dialects.base import Op, accesses_of, enclosing, fresh_name, ops_in, set_label
from tkc.dialects.records import Access
from tkc.passes.base import ProgramPass, erase


@dataclass(frozen=True)
class ShareBuffers(ProgramPass):
    """The compute thread's own buffers are always shared. A data mover's are shared only when there are too
    few buffer numbers, since it then cannot fetch one block until the other has been used."""

    name = "share-buffers"

    def rewrite(self, program: tile.ProgramOp) -> None:
        buffers = cb.buffers_of(program)
        order: dict[Operation, int] = {op: n for n, op in enumerate(ops_in(program, Op))}
        queue_ops = defaultdict[str, list[cb.QueueOp]](list)
        for op in ops_in(program, cb.QueueOp):
            queue_ops[op.buffer.data].append(op)
        lifetimes = {name: _lifetime(ops[0], ops[-1], order) for name, ops in queue_ops.items()}
        excess = len(buffers) - tile.kernel_of(program).target.max_buffers
        renamed: dict[str, str] = {}
        for of_movers in (False, True):
            free_from = defaultdict[Hashable, dict[str, int]](dict)
            for name in sorted(lifetimes, key=lifetimes.__getitem__):
                threads = {tile.thread_of(op) for op in queue_ops[name]}
                if (threads != {Thread.COMPUTE}) != of_movers:
                    continue
                alike, (start, end) = free_from[_kind(buffers[name], queue_ops[name])], lifetimes[name]
                host = next((other for other, free in alike.items() if free < start), name)
                if of_movers and len(renamed) >= excess:
                    host = name
                alike[host] = end
                if host != name:
                    renamed[name] = host
                    erase(buffers[name])
        # A buffer named after the first value in it would mislead wherever it holds another.
        for host in dict.fromkeys(renamed.values()):
            renamed[host] = fresh_name("shared", {*buffers, *renamed.values()})
            buffers[host].symbol = SymbolAttr(renamed[host])
        if renamed:
            _rename(program, {name: renamed.get(host, host) for name, host in renamed.items()})


def _kind(buffer: cb.BufferOp, ops: list[cb.QueueOp]) -> Hashable:
    """Buffers of one kind have the same two threads, and leave their pointers at the same places."""
    ends = {(type(op), tile.thread_of(op)) for op in ops}
    pops = {op.tiles.data for op in ops if isinstance(op, cb.PopOp)}
    return buffer.tiles, buffer.dtype, buffer.direct, buffer.depth, frozenset(ends), frozenset(pops)


def _lifetime(first: Operation, last: Operation, order: dict[Operation, int]) -> tuple[int, int]:
    """A buffer that is filled or emptied inside a loop is in use all through that loop."""

    def widened(op: Operation, other: Operation) -> Operation:
        return next((loop for loop in enclosing(op, tile.ForOp) if not loop.is_ancestor(other)), op)

    end = ops_in(widened(last, first), Op)[-1]
    return order[widened(first, last)], order[end]


def _rename(program: tile.ProgramOp, renamed: dict[str, str]) -> None:
    def moved(access: Access) -> Access:
        return Access(renamed.get(access.symbol, access.symbol), access.index)

    def updated(value: Attribute) -> Attribute:
        if isinstance(value, AccessesAttr):
            return AccessesAttr(tuple(map(moved, value.data)))
        return AccessAttr(moved(value.data)) if isinstance(value, AccessAttr) else value

    for op in ops_in(program, Op):
        if isinstance(op, dst.PackOp) and op.window.data.symbol in renamed:
            set_label(op, op.window.data.symbol)
        if isinstance(op, cb.QueueOp):
            op.buffer = SymbolAttr(renamed.get(op.buffer.data, op.buffer.data))
        elif any(accesses_of(op)):
            tensor = {"tensor": op.tensor} if isinstance(op, noc.TransferOp | noc.GatherOp) else {}
            op.properties = {name: updated(value) for name, value in op.properties.items()} | tensor
