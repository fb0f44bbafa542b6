"""The conditions under which run-time integers cannot make a program hang or race.

They may choose data, and say how often a loop runs. `lengths.py` then proves the loops for every length.

No program writes the integers that it looks up, and each thread first waits for one copy of them in L1, so
all five processors agree. Intervals show each tile in range, unless the transfer is `clipped`. For races,
indices count as equal unless they differ at every value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.checks.periods import formulas
from tkc.backends.machine.engine.memory import TensorUse
from tkc.base.diagnostics import Diagnostic, KernelError, error
from tkc.base.formats import DType
from tkc.dialects import cb, noc, semaphore, tile
from tkc.dialects.base import Op, accesses_of, enclosing, looked_up_in, ops_in, span_of, variables_of
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Apply, Expr, looked_up_among
from tkc.dialects.records import Access
from tkc.dialects.tile.integers import table_of


def check_positions(program: tile.ProgramOp) -> None:
    tables = looked_up_in(program)
    for op in ops_in(program, Op):
        if isinstance(op, noc.WriteOp) and (name := op.tensor.data.symbol) in tables:
            help = "threads could disagree on them: write it in a later program"
            raise error(f"`{name}` is written by a program that looks up its elements", span_of(op), help)
        if isinstance(op, tile.ForOp):
            _check_range(op, op.count.data)
        elif any(looked_up_among(each.variables) for each in formulas(op, False)):
            help = "they may choose tiles of a tensor, masks and trip counts, and nothing else"
            raise error(f"this `{op.name}` depends on a run-time integer", span_of(op), help)
    _check_agreement(program)
    _check_windows(program)
    if any(op.number is not None for op in cb.buffers_of(program).values()):
        _check_tables(program)


def varying_around(op: Operation) -> list[tile.ForOp]:
    return [loop for loop in enclosing(op, tile.ForOp) if loop.count.data.looked_up]


def _check_range(loop: tile.ForOp, count: Expr) -> None:
    for atom in (atom for atom, _ in count.terms if isinstance(atom, Apply)):
        if atom.symbol or (atom.kind in ("mod", "wrap") and looked_up_among(atom.variables)):
            raise error(
                "this loop's length has no range", span_of(loop), "put `clamp` around its run-time part"
            )
        if atom.kind not in ("clamp", "within"):
            _check_range(loop, atom.lhs)
            _check_range(loop, atom.rhs)


def _axes_crossed(op: noc.RectangleOp | semaphore.IncrementOp, program: tile.ProgramOp) -> set[str]:
    """Those of the grid along which it may reach another core."""
    places = op.rectangle.data if isinstance(op, noc.RectangleOp) else op.core.data
    sides = enumerate(zip((CORE_X, CORE_Y), program.grid.data, strict=True))
    return {axis for n, (axis, size) in sides if size > 1 and set(places[n::2]) != {Expr.of(axis)}}


def _check_agreement(program: tile.ProgramOp) -> None:
    """Cores that signal each other in a loop, or whose windows must stay level, run it equally often."""
    pushing = defaultdict[str, list[tile.ForOp]](list)
    for push in ops_in(program, cb.PushOp):
        pushing[push.buffer.data] += varying_around(push)
    for op in ops_in(program, Op):
        if isinstance(op, noc.RectangleOp | semaphore.IncrementOp):
            level = pushing[op.window.data.symbol] if isinstance(op, noc.MulticastOp) else []
            for loop in (*varying_around(op), *level):
                around = (*enclosing(loop, tile.ForOp), loop)
                if _axes_crossed(op, program) & frozenset[str]().union(*map(variables_of, around)):
                    message = f"this `{op.name}` joins cores whose loops may have different lengths"
                    note = Diagnostic("the length of this loop is a run-time integer", span_of(loop))
                    raise KernelError(Diagnostic(message, span_of(op), notes=(note,)))


def _check_windows(program: tile.ProgramOp) -> None:
    """A buffer that moves in equal blocks, which divide it, is the same wherever a loop leaves off in it."""
    ops = ops_in(program, cb.QueueOp)
    moving = {op.buffer.data for op in ops if isinstance(op, cb.PushOp | cb.PopOp) and varying_around(op)}
    for name, buffer in cb.buffers_of(program).items():
        own = [op for op in ops if op.buffer.data == name] if name in moving else []
        for ends in (cb.ReserveOp | cb.PushOp, cb.WaitOp | cb.PopOp):
            side = [op for op in own if isinstance(op, ends)]
            if side and not _is_level(side, buffer.tiles.data):
                help = "push and pop it in blocks of one size, of which it holds a whole number"
                message = f"a loop of run-time length may leave a window of `{name}` across its end"
                raise error(message, span_of(side[0]), help)


def _is_level(side: Sequence[cb.QueueOp], capacity: int) -> bool:
    """The loops around an op may move a block in parts."""
    moves = [op for op in side if isinstance(op, cb.PushOp | cb.PopOp)]
    block = max(1, *(op.tiles.data.bounds(tile.ranges_at(op))[1] for op in side))

    def totals(op: cb.QueueOp) -> Iterator[int]:
        yield (tiles := op.tiles.data.constant or 0)
        for loop in enclosing(op, tile.ForOp)[::-1]:
            if sum(map(loop.is_ancestor, moves)) == 1:
                yield (tiles := tiles * (loop.count.data.constant or 0))

    shared = set(range(block, capacity + 1)).intersection(*map(totals, moves))
    return any(capacity % size == 0 for size in shared)


def _check_tables(program: tile.ProgramOp) -> None:
    """Each thread first waits for a copy of the whole tensor, in a buffer that nothing changes after that."""
    tensors, buffers = tile.kernel_of(program).tensors, cb.buffers_of(program)
    for thread in program.threads.values() if program.threaded else [program]:
        ready: set[str] = set()
        for op in thread.body.ops:
            if isinstance(op, cb.IntegersOp):
                _check_copy(program, op, buffers[op.buffer.data], tensors[op.tensor.data])
                ready.add(op.tensor.data)
            elif missing := sorted(looked_up_in(op) & tensors.keys() - ready):
                message = f"this thread looks up `{missing[0]}` before it has a copy of it"
                raise error(message, span_of(op), "wait for one with `cb.integers`, or run `fetch-integers`")


def _check_copy(
    program: tile.ProgramOp, op: cb.IntegersOp, buffer: cb.BufferOp, tensor: tile.TensorOp
) -> None:
    name, table = buffer.symbol.data, table_of(tensor.type.data)
    queued = [each for each in ops_in(program, cb.QueueOp) if each.buffer.data == name]
    moves = [each for each in ops_in(program, Op) if any(a.symbol == name for a in _windows_of(each))]
    is_whole = buffer.dtype.data is DType.I32 and buffer.tiles.data == op.tiles.data.constant == table.pages
    is_kept = not any(isinstance(each, cb.PopOp) for each in queued)
    fills = (each for each in moves if not isinstance(each, noc.MulticastOp))
    if not (is_whole and is_kept and all(_copies(each, tensor) for each in fills)):
        help = (
            f"read all of `{tensor.symbol.data}` into a buffer of {table.pages} i32 tiles, and never pop it"
        )
        raise error(f"`{name}` may not hold a copy of `{tensor.symbol.data}`", span_of(op), help)


def _windows_of(op: Operation) -> list[Access]:
    tensor = op.tensor.data if isinstance(op, TensorUse) else None
    return [access for access in accesses_of(op) if access is not tensor]


def _copies(op: Operation, tensor: tile.TensorOp) -> bool:
    if not isinstance(op, noc.ReadOp | noc.GatherOp) or op.tensor.data.symbol != tensor.symbol.data:
        return False
    if isinstance(op, noc.GatherOp):
        return not op.lookup_windows
    if not variables_of(op) <= {TILE_ROW, TILE_COL}:
        return False
    places = dict[str, Any](zip((TILE_ROW, TILE_COL), np.indices(op.shape.data), strict=True))
    is_in_order = not np.any(
        (tensor.storage.page(op.tensor.data.index) - op.window.data.position).evaluate(places)
    )
    return is_in_order and tensor.storage.tile_grid == table_of(tensor.type.data).tile_grid
