"""`use-shards`: a core works on its own shard of a tensor where that lies.

The transfer stays, as one that moves nothing, so coverage, races and the numpy meaning need no second form.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from tkc.backends.machine.checks.shards import is_read_before_written, sliced_tensors
from tkc.backends.machine.engine.instances import locate, tile_runs_of
from tkc.backends.machine.engine.memory import TensorUse
from tkc.base.formats import ceil_div
from tkc.base.placement import Thread
from tkc.dialects import cb, dst, noc, tile
from tkc.dialects.attributes import AccessAttr, CountAttr, SymbolAttr
from tkc.dialects.base import Op, accesses_of, enclosing, looked_up_in, ops_in
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_K, TILE_ROW, Expr, delinearise, linearise
from tkc.dialects.records import Access, Role, Shape, Storage
from tkc.passes.base import ProgramPass, ancestor_in, erase, remark
from tkc.passes.tensor.split_reductions import is_parts
from tkc.passes.tiling.lanes import row_major


@dataclass(frozen=True)
class UseShards(ProgramPass):
    """If each core reads or writes only its own shard of a tensor, and all in the same order, the buffer is
    laid on the shard. It is pushed once, whole, and the steps that use it name their tiles by their places in
    the shard. Nothing crosses the NoC, and the buffer takes no L1."""

    name = "use-shards"

    def rewrite(self, program: tile.ProgramOp) -> None:
        tensors, uses = tile.kernel_of(program).tensors, defaultdict[str, list[TensorUse]](list)
        for op in ops_in(program, Op):
            if isinstance(op, TensorUse):
                uses[op.tensor.data.symbol].append(op)
        # `join-streams` moves a streamed stage to other cores, and `join-stages` puts a loop around rounds.
        if program.rounds or any(tensors[name].memory.data.is_stream for name in uses):
            return
        if not any(tensors[name].memory.data.shards for name in uses):
            remark(program, f"no tensor of `{program.symbol.data}` is sharded")
        for name, ops in uses.items():
            # Other cores read partial results in the same launch.
            if tensors[name].storage.has_plain_shards and not (
                is_parts(name) or name in sliced_tensors(program)
            ):
                _use_in_place(program, tensors[name], ops)


class _Move(NamedTuple):
    """An operand or a result of an op, at its slot in the shard."""

    op: Operation
    property: str
    slot: Expr


def _use_in_place(program: tile.ProgramOp, tensor: tile.TensorOp, ops: Sequence[TensorUse]) -> None:
    name, found = tensor.symbol.data, dict[noc.TransferOp, list[_Move]]()
    for op in ops:
        if isinstance(op, noc.TransferOp) and (moves := _moves(program, op, tensor)) is not None:
            found[op] = moves
    if writes := sum(isinstance(op, noc.WriteOp) for op in ops):
        slots = [(move.op, move.slot) for moves in found.values() for move in moves]
        if writes > 1 or len(found) < len(ops) or not is_read_before_written(program, slots):
            found = {}
    if len(found) < len(ops):
        remark(
            ops[0], f"`{name}` crosses the NoC: the cores' blocks are not simply parts of their own shards"
        )
    for op, moves in found.items():
        remark(op, f"`{name}` is {'written' if isinstance(op, noc.WriteOp) else 'read'} where it lies")
        _lay_on_shard(program, op, moves, tensor.storage)


def _own_shard(storage: Storage) -> tuple[Shape, tuple[Expr, ...]]:
    """As a block, with its tiles' index in the tensor."""
    assert storage.memory.shards is not None
    shape, (*down, width) = Shape(*storage.memory.shards.tiles), storage.tile_grid
    number, across = (
        Expr.of(CORE_Y) * storage.memory.shards.grid[0] + Expr.of(CORE_X),
        ceil_div(width, shape.cols),
    )
    row = number // across * shape.rows + Expr.of(TILE_ROW)
    return shape, (*delinearise(row, down), number % across * shape.cols + Expr.of(TILE_COL))


def _slot(program: tile.ProgramOp, op: noc.TransferOp, tensor: tile.TensorOp) -> Expr | None:
    """Where each tile of a transfer is in its core's shard, if it is there, and on every core alike."""
    storage, (rows, cols) = tensor.storage, op.shape.data
    shard, index = _own_shard(storage)
    ranges = tile.ranges_at(op) | {TILE_ROW: (0, rows - 1), TILE_COL: (0, cols - 1)}
    *down, col = (expr.substitute({CORE_X: 0, CORE_Y: 0}, ranges) for expr in op.tensor.data.index)
    row = linearise(down, storage.tile_grid[:-1]).simplify(ranges)
    bounds = zip((row.bounds(ranges), col.bounds(ranges)), shard, strict=True)
    assert storage.memory.shards is not None
    if program.grid.data[0] > storage.memory.shards.grid[0] or any(a < 0 or b >= n for (a, b), n in bounds):
        return None
    whole = noc.ReadOp(shard, Access(op.tensor.data.symbol, index), op.window.data, clipped=True)
    touched, is_write = np.zeros(shard, np.bool_), isinstance(op, noc.WriteOp)
    for runs in tile_runs_of(op):
        pages, inside = locate(op, storage, runs.values)
        place = {TILE_ROW: runs.column(row), TILE_COL: runs.column(col)}
        own_pages, is_held = locate(whole, storage, runs.values | place)
        if not (is_held & (pages == own_pages))[inside].all() or (is_write and (is_held > inside).any()):
            return None
        touched[place[TILE_ROW], place[TILE_COL]] = True
    # All of the shard is handed over, and only an input is sure to be full.
    return row * shard.cols + col if touched.all() or tensor.role.data is Role.INPUT else None


def _moves(program: tile.ProgramOp, op: noc.TransferOp, tensor: tile.TensorOp) -> list[_Move] | None:
    """Those of the ops at the other end of a transfer's buffer, unless it has to be a real one."""
    buffer, shape = op.window.data.symbol, op.shape.data
    if op.window.data.position != row_major(shape) or (slot := _slot(program, op, tensor)) is None:
        return None
    others = [each for each in ops_in(program, Op) if each is not op and buffer in _buffers_of(each)]
    is_read = isinstance(op, noc.ReadOp)
    if not all(isinstance(each, dst.StepOp | noc.WriteOp if is_read else dst.PackOp) for each in others):
        return None
    ends = [
        each for each in _queue_ops(program, buffer) if isinstance(each, cb.PopOp if is_read else cb.PushOp)
    ]
    if len(ends) != 1 or looked_up_in(op) or (isinstance(op, noc.ReadOp) and op.pieces is not None):
        return None
    # A panel is read a block at a time, in the loops that its last user is not in.
    loops = [loop for loop in enclosing(op, tile.ForOp) if not loop.is_ancestor(ends[0])]
    loops.sort(key=lambda loop: len(enclosing(loop, tile.ForOp)))
    sizes = [*(loop.count.data.constant or 0 for loop in loops), *shape]
    is_around = all(loop.is_ancestor(op) for loop in enclosing(ends[0], tile.ForOp))
    if ends[0].tiles.data.constant != math.prod(sizes) or not is_around:
        return None
    names = [*(loop.variable.data for loop in loops), TILE_ROW, TILE_COL]
    moves: list[_Move] = []
    for each in others:
        for name, value in each.properties.items():
            if name != "tensor" and isinstance(value, AccessAttr) and value.data.symbol == buffer:
                place = dict(zip(names, delinearise(value.data.position, sizes), strict=True))
                moves.append(_Move(each, name, slot.substitute(place, _ranges(each))))
    return moves if all(map(_is_allowed, moves)) else None


def _buffers_of(op: Operation) -> list[str]:
    """A tensor may have the same name as a buffer."""
    tensor = op.tensor.data if isinstance(op, TensorUse) else None
    return [access.symbol for access in accesses_of(op) if access is not tensor]


def _ranges(op: Operation) -> dict[str, tuple[int, int]]:
    assert isinstance(op, dst.StepOp | noc.WriteOp)
    sizes = (*op.compute.shape.data, op.terms_along_k) if isinstance(op, dst.StepOp) else (*op.shape.data, 1)
    own = zip((TILE_ROW, TILE_COL, TILE_K), sizes, strict=True)
    return {**tile.ranges_at(op), **{name: (0, size - 1) for name, size in own}}


def _is_allowed(move: _Move) -> bool:
    """A product, for one, needs its operands evenly spaced."""
    old = _apply(move)
    try:
        move.op.verify_()
    except VerifyException:
        return False
    finally:
        move.op.properties[move.property] = old
    return True


def _apply(move: _Move, buffer: str | None = None) -> AccessAttr:
    old = move.op.properties[move.property]
    assert isinstance(old, AccessAttr)
    move.op.properties[move.property] = AccessAttr(Access(buffer or old.data.symbol, (move.slot,)))
    return old


def _queue_ops(program: tile.ProgramOp, buffer: str) -> list[cb.QueueOp]:
    return [op for op in ops_in(program, cb.QueueOp) if op.buffer.data == buffer]


def _lay_on_shard(
    program: tile.ProgramOp, op: noc.TransferOp, moves: Sequence[_Move], storage: Storage
) -> None:
    name, tensor, mover = op.window.data.symbol, op.tensor.data.symbol, tile.thread_of(op)
    buffers, user = cb.buffers_of(program), tile.thread_of(moves[0].op) if moves else Thread.COMPUTE
    twin = _twin(program, op, user) if isinstance(op, noc.ReadOp) else None
    for move in moves:
        _apply(move, twin)
    transfer = op.parent_op()
    assert isinstance(transfer, tile.ThreadOp)
    for each in _queue_ops(program, name):
        erase(each)
    _erase_with_its_loops(transfer, program)
    if twin is not None:
        return erase(buffers[name])
    shape, index = _own_shard(storage)
    buffer, ranges = buffers[name], tile.ranges_at(buffers[name])
    buffer.tiles, buffer.depth, buffer.shard = CountAttr(shape.tiles), None, SymbolAttr(tensor)
    shard = Access(tensor, tuple(expr.simplify(ranges) for expr in index))
    window = Access(name, (row_major(shape),))
    reserve, push, wait, pop = (
        kind(name, shape.tiles) for kind in (cb.ReserveOp, cb.PushOp, cb.WaitOp, cb.PopOp)
    )

    def on(thread: Thread, *ops: Op) -> list[Operation]:
        placed: list[Operation] = [each.at(buffer) for each in ops]
        return placed if thread is Thread.COMPUTE else [tile.ThreadOp(thread, placed).at(buffer)]

    if isinstance(op, noc.ReadOp):
        whole = noc.ReadOp(shape, shard, window, clipped=True)
        first, last = [*on(mover, reserve, whole, noc.ReadBarrierOp(), push), *on(user, wait)], on(user, pop)
    else:
        whole = noc.WriteOp(shape, window, shard, clipped=True)
        first, last = on(user, reserve), [*on(user, push), *on(mover, wait, whole, noc.FlushOp(), pop)]
    whole.in_place = UnitAttr()
    body = program.body.block
    body.insert_ops_after(first, [*cb.buffers_of(program).values()][-1])
    ends = (each for each in ops_in(program, noc.WriteBarrierOp) if not enclosing(each, tile.ForOp))
    barriers = (ancestor_in(body, each) for each in ends)
    if (barrier := next(barriers, None)) is None:
        return body.add_ops(last)
    body.insert_ops_before(last, barrier)


def _twin(program: tile.ProgramOp, read: noc.ReadOp, user: Thread) -> str | None:
    """A buffer that is on the same shard already, and is unpacked in the same way."""
    buffers = cb.buffers_of(program)
    for other in ops_in(program, noc.ReadOp):
        name = other.window.data.symbol
        if other.in_place is not None and other.tensor.data.symbol == read.tensor.data.symbol:
            users = {tile.thread_of(op) for op in _queue_ops(program, name) if isinstance(op, cb.PopOp)}
            if users == {user} and buffers[name].direct == buffers[read.window.data.symbol].direct:
                return name
    return None


def _erase_with_its_loops(op: Operation, program: tile.ProgramOp) -> None:
    parent = op.parent_op()
    erase(op)
    if isinstance(parent, tile.ForOp) and parent.body.block.first_op is None:
        _erase_with_its_loops(parent, program)
