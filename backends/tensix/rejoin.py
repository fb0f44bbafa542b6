"""Loops that a pass cut for the sake of one thread, and that another can print whole."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.backends.tensix.kernel_file import KernelFile
from tkc.dialects import cb, tile
from tkc.dialects.base import ops_in


class Sequel(NamedTuple):
    """More trips of a loop."""

    trips: int
    buffers: Mapping[str, str] = {}
    """Those that these trips fill in place of the loop's own."""


NO_SEQUEL = Sequel(0)


def take_sequel(loop: tile.ForOp, following: deque[Operation], out: KernelFile) -> Sequel:
    """Takes the first of `following` if they spell what more trips would: one written out, or a loop."""
    count, body = loop.count.data.constant, _body(loop)
    if count is None or not following:
        return NO_SEQUEL
    if _is_alike(trip := list(islice(following, len(body))), body):
        if _trip(loop, count, out) == _statements(trip, out):
            for _ in trip:
                following.popleft()
            return Sequel(1)
    elif isinstance(rest := following[0], tile.ForOp) and _is_alike([rest], [loop]):
        pushes = zip(ops_in(loop, cb.PushOp), ops_in(rest, cb.PushOp), strict=True)
        buffers = {old.buffer.data: new.buffer.data for old, new in pushes if old.buffer != new.buffer}
        trips = rest.count.data.constant or 0
        if trips and all(_trip(loop, count + n, out, buffers) == _trip(rest, n, out) for n in range(trips)):
            following.popleft()
            return Sequel(trips, buffers)
    return NO_SEQUEL


def _body(loop: tile.ForOp) -> list[Operation]:
    return [op for op in loop.body.ops if not isinstance(op, tile.YieldOp)]


def _is_alike(these: Iterable[Operation], those: Iterable[Operation]) -> bool:
    kinds = ([type(inner) for op in ops for inner in op.walk()] for ops in (these, those))
    return next(kinds) == next(kinds)


def _trip(loop: tile.ForOp, n: int, out: KernelFile, buffers: Mapping[str, str] = {}) -> list[str]:
    names = {old: out.buffer(new) for old, new in buffers.items()}
    with out.define(loop.variable.data, "", n, n), out.calling(names):
        return _statements(_body(loop), out)


def _statements(ops: Iterable[Operation], out: KernelFile) -> list[str]:
    """What the ops would print, whatever the comments and the line breaks."""
    start, contents = len(out.lines), dict(out.contents)
    with out.scope("{"):
        for op in ops:
            out.print(op)
    printed, out.lines[start:], out.contents = out.lines[start:], [], contents
    return "".join(line.partition("//")[0].strip() for line in printed).split(";")
