"""`multicast`: a block that several cores need is fetched by one of them and sent to the rest.

A sender does not read ahead: no read may come between linked multicasts, and a column's reads and multicasts
share its links. Two streams overlap instead, on two data movers or by `overlap-streams`.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from tkc.base.formats import ceil_div
from tkc.base.placement import Sender
from tkc.dialects import cb, noc, semaphore, tile
from tkc.dialects.attributes import CountAttr
from tkc.dialects.base import Names, Op, enclosing, ops_in, variables_of
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Condition, Expr, linearise
from tkc.dialects.records import Access, Route
from tkc.passes.base import ProgramPass, block_around, remark
from tkc.passes.block.bufferize import finish_with

BATCH = "batch"
"""Marks a loop of one-tile handshakes with the tiles that the schedule wants in each."""

_CORE = CORE_X, CORE_Y
_GROUP_NAMES: dict[tuple[bool, ...], str] = {
    (True, False): "row",
    (False, True): "column",
    (True, True): "grid",
}


@dataclass(frozen=True)
class Multicast(ProgramPass):
    """A read whose index ignores an axis of the grid is shared along that axis: by row, by column or by all.

        receiver: reserve; increment the sender's `ready`; wait for `sent`; push
        sender:   reserve; read; wait for every `ready`; barrier; multicast; broadcast `sent`; flush; push

    A receiver gives its next credit only after its last was used, so no wait can be met by the wrong ones.
    For the same reason the streams of one thread and group, which take turns, share their two semaphores.
    On a card, a multicast that finds its path held can hang the NoC. So each that is not linked to the one
    before follows a write barrier.
    """

    name = "multicast"

    def rewrite(self, program: tile.ProgramOp) -> None:
        for read in ops_in(program, noc.ReadOp):
            if read.route is not None:
                route, read.route = read.route.data, None
                if (group := _group(program, read, route)) is not None:
                    _share(program, read, route, group)


@dataclass(frozen=True)
class _Group:
    """The cores that need one block."""

    name: str
    size: int
    sender: tuple[Expr, Expr]
    is_sender: list[Condition]
    rectangle: list[Expr]
    loopback: bool
    """A rectangle cannot leave out a core in its middle, so there the sender sends to itself too."""

    @property
    def count(self) -> int:
        return self.size - (not self.loopback)


def _fetch(read: noc.ReadOp) -> list[Operation]:
    """The ops that fill the reserved block."""
    ops: list[Operation] = [read]
    while (following := ops[-1].next_op) is not None and not isinstance(following, cb.PushOp):
        ops.append(following)
    return ops


def _group(program: tile.ProgramOp, read: noc.ReadOp, route: Route) -> _Group | None:
    name, sizes = read.tensor.data.symbol, program.grid.data
    used = frozenset[str]().union(*map(variables_of, (*_fetch(read), *enclosing(read, tile.ForOp))))
    shared = tuple(size > 1 and axis not in used for axis, size in zip(_CORE, sizes, strict=True))
    if shared not in _GROUP_NAMES:
        reason = "there is only one core" if sizes.tiles == 1 else "no two cores need the same block at once"
        remark(read, f"`{name}` is not multicast: {reason}")
        return None
    if route.sender is Sender.EACH:
        remark(read, f"`{name}` is not multicast: the schedule has each core read it")
        return None
    own = [Expr.of(axis) if size > 1 else Expr() for axis, size in zip(_CORE, sizes, strict=True)]
    extents = [size if is_shared else 1 for size, is_shared in zip(sizes, shared, strict=True)]
    turn = _turn(read, route, Expr() if all(shared) else own[shared[0]], extents) % (extents[0] * extents[1])
    turn = turn.simplify(tile.ranges_at(read))
    place = turn % extents[0], turn // extents[0] % extents[1]
    x, y = (place[n].simplify(tile.ranges_at(read)) if shared[n] else own[n] for n in range(2))
    loopback = all(shared) or turn != Expr()
    low = [Expr.of(int(not loopback)) if shared[n] else own[n] for n in range(2)]
    high = [Expr.of(sizes[n] - 1) if shared[n] else own[n] for n in range(2)]
    is_sender = [Condition(own[n], "==", (x, y)[n]) for n in range(2) if shared[n]]
    group = _Group(_GROUP_NAMES[shared], extents[0] * extents[1], (x, y), is_sender, low + high, loopback)
    remark(read, f"`{name}` is read once for each {group.name} of {group.size} cores")
    return group


def _turn(read: noc.ReadOp, route: Route, group_number: Expr, extents: list[int]) -> Expr:
    """The sender's number in its group, before wrapping round."""
    if route.sender is not Sender.ROTATE:
        # Columns are one step off, so that no core sends both along its row and down its column.
        is_column = CORE_X in group_number.variables
        return group_number + int(is_column) if route.sender is Sender.DIAGONAL else Expr()
    storage = tile.kernel_of(read).tensors[read.tensor.data.symbol].storage
    if (shards := storage.memory.shards) is None:
        loops = [loop for loop in enclosing(read, tile.ForOp) if loop.count.data.constant]
        return linearise(
            (Expr.of(loop.variable.data) for loop in loops), (loop.count.data.offset for loop in loops)
        )
    *outer, col = (expr.substitute({TILE_ROW: 0, TILE_COL: 0}) for expr in read.tensor.data.index)
    across = ceil_div(storage.tile_grid[-1], shards.tiles[1])
    number = linearise(outer, storage.tile_grid[:-1]) // shards.tiles[0] * across + col // shards.tiles[1]
    owner_x, owner_y = number % shards.grid[0], number // shards.grid[0]
    return owner_y * (extents[0] * (extents[1] > 1)) + owner_x * (extents[0] > 1)


def _share(program: tile.ProgramOp, read: noc.ReadOp, route: Route, group: _Group) -> None:
    thread, tiles = tile.thread_of(read), read.shape.data.tiles
    ready, sent = (_semaphore(program, f"{thread}_{group.name}_{word}") for word in ("ready", "sent"))
    counter = Names(tile.ranges_at(read)).fresh("part")
    window = Access(read.window.data.symbol, (Expr.of(counter if tiles > 1 else 0),))

    def for_each_tile(ops: list[Op]) -> list[Operation]:
        located: list[Operation] = [op.at(read) for op in ops]
        if tiles == 1:
            return located
        loop = tile.ForOp(counter, tiles, tile.region(located)).at(read)
        loop.attributes[BATCH] = CountAttr(route.batch or tiles)
        return [loop]

    must_flush = tile.kernel_of(program).target.flush_before_flag
    sending: list[Op] = [
        semaphore.WaitOp(ready, group.size - 1),
        noc.WriteBarrierOp(),
        noc.MulticastOp(window, 1, group.rectangle, group.count, group.loopback, route.linked),
        *([noc.FlushOp()] * must_flush if route.linked else [noc.WriteBarrierOp()]),
        semaphore.BroadcastOp(sent, group.rectangle, group.count, group.loopback),
        # What the sender writes to itself must have landed before it moves on.
        noc.WriteBarrierOp() if group.loopback else noc.FlushOp(),
    ]
    receiving: list[Op] = [semaphore.IncrementOp(ready, group.sender), semaphore.WaitOp(sent, 1)]
    fetch = _fetch(read)
    block, push = block_around(read), fetch[-1].next_op
    assert push is not None
    branches = for_each_tile(sending), for_each_tile(receiving)
    for op in fetch:
        op.detach()
    block.insert_op_before(tile.IfOp(group.is_sender, fetch + branches[0], branches[1]).at(read), push)
    if not group.loopback:
        finish_with(program, thread, noc.WriteBarrierOp())
    finish_with(program, thread, noc.AtomicBarrierOp())


def _semaphore(program: tile.ProgramOp, name: str) -> str:
    if name not in semaphore.semaphores_of(program):
        first = next(op for op in program.body.ops if not isinstance(op, cb.BufferOp | semaphore.DeclareOp))
        program.body.block.insert_op_before(semaphore.DeclareOp(name), first)
    return name
