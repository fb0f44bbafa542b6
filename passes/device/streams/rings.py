"""Turns a streamed tensor into a ring of slabs on each producing core, and guards its slots."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from xdsl.ir import Block, Operation

from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.placement import Memory, Shards
from tkc.dialects import cb, noc, semaphore, tile
from tkc.dialects.attributes import AccessAttr
from tkc.dialects.base import Op, enclosing, fresh_name, ops_in
from tkc.dialects.index import UNIT, Condition, Expr
from tkc.dialects.records import Access, Dim, Storage, Tensor
from tkc.passes.base import ancestor_in, erase
from tkc.passes.device.streams.slabs import Slab, within_unit
from tkc.passes.device.streams.team import Team, peers, wraps

_THIS = Expr.of(UNIT)


@dataclass(frozen=True)
class Ring:
    """`slots` slabs on each core of the `producers`, which fill them in turn."""

    name: str
    slab: Slab
    slots: int
    units: int
    producers: Team

    def storage(self, dtype: DType) -> Storage:
        """A sharded tensor starts at core 0, so the cores before the producers have shards that go unused."""
        *batch, rows, cols = self.slab.extents
        cores, width = self.producers.first + self.producers.size, self.producers.grid[0]
        sizes = cores * self.slots, *batch, rows * TILE, cols * TILE
        shards = Shards((self.slots * self.slab.tiles // cols, cols), (width, ceil_div(cores, width)))
        return Storage(Tensor(dtype, tuple(map(Dim, sizes))), memory=Memory(True, shards, is_stream=True))

    def connect(
        self, producer: tile.ProgramOp, consumers: Sequence[tuple[tile.ProgramOp, Team]], taken: set[str]
    ) -> None:
        """A core has a semaphore for each peer, so that no peer's signal can stand in for another's.

        producer: wait for `free`; write; barrier; increment `full`
        consumer: wait for `full`; read; barrier; increment `free`

        The semaphores' names are added to those `taken`.
        """
        lap = self.slots * self.producers.size
        before_write: list[Op] = []
        after_write: list[Op] = [noc.WriteBarrierOp()]
        # Tiling may have found that a stage needs no element of what it loads.
        for program, team in (each for each in consumers if self._transfers(each[0])):
            stem = self.name if len(consumers) == 1 else f"{self.name}_{program.symbol.data}"
            full = _Signals(f"{stem}_full", self.producers, team, taken)
            after_write += full.send(_THIS)
            after_read: list[Op] = []
            if wraps(self.units, self.producers.size, self.slots):
                free = _Signals(f"{stem}_free", team, self.producers, taken)
                before_write += free.wait(_THIS - lap, Condition(Expr.of(lap - 1), "<", _THIS))
                after_read += free.send(_THIS, Condition(_THIS, "<", Expr.of(self.units - lap)))
            self._guard(program, full.wait(_THIS), after_read)
        self._guard(producer, before_write, after_write)

    def _transfers(self, program: tile.ProgramOp) -> list[noc.TransferOp]:
        return [op for op in ops_in(program, noc.TransferOp) if op.tensor.data.symbol == self.name]

    def _guard(self, program: tile.ProgramOp, before: list[Op], after: list[Op]) -> None:
        """One thread makes all of a stage's transfers of one tensor."""
        transfers = self._transfers(program)
        slot = self.producers.number_for(_THIS) * self.slots + _THIS // self.producers.size % self.slots
        for op in transfers:
            op.tensor = AccessAttr(Access(self.name, (slot, *map(within_unit, op.tensor.data.index))))
        _surround(transfers, before, after)


def write_after_reading(
    name: str, reader: tuple[tile.ProgramOp, Team], writer: tuple[tile.ProgramOp, Team], taken: set[str]
) -> None:
    """A stage overwrites a unit of an `inout` tensor only once an earlier stage has read all of that unit.

    A stream between the two is not enough: it may be full before the reading ends, or awaited after the
    writing starts.
    """
    (early, senders), (late, receivers) = reader, writer
    for reads, writes in product(_by_thread(early, noc.ReadOp, name), _by_thread(late, noc.WriteOp, name)):
        done = _Signals(f"{name}_read", senders, receivers, taken)
        _surround(reads, [], done.send(_THIS))
        _surround(writes, done.wait(_THIS), [])


def _by_thread(program: tile.ProgramOp, kind: type[noc.TransferOp], name: str) -> list[list[noc.TransferOp]]:
    threads = (ops_in(thread, kind) for thread in program.threads.values())
    return [own for ops in threads if (own := [op for op in ops if op.tensor.data.symbol == name])]


def _surround(transfers: Sequence[noc.TransferOp], before: list[Op], after: list[Op]) -> None:
    """Once in each unit: `before` the first of one thread's transfers, and `after` the last has ended."""
    body = _unit_body(transfers[0])
    first, last = (ancestor_in(body, op) for op in (transfers[0], transfers[-1]))
    assert first is not None and last is not None
    if isinstance(last, noc.TransferOp):
        while not isinstance(last, cb.PushOp | cb.PopOp):
            last = last.next_op
            assert last is not None
    for op in (*before, *after):
        for inner in ops_in(op, Op):
            inner.at(transfers[0])
    body.insert_ops_before(before, first)
    body.insert_ops_after(after, last)


def _unit_body(op: Operation) -> Block:
    loops = [loop for loop in enclosing(op, tile.ForOp) if loop.variable.data == UNIT]
    return (loops or enclosing(op, tile.ThreadOp))[0].body.block


class _Signals:
    """From the core of one team that has a unit, to the core of another team that has it."""

    def __init__(self, stem: str, senders: Team, receivers: Team, taken: set[str]) -> None:
        self._senders, self._receivers = senders, receivers
        count = peers(senders.size, receivers.size)
        wishes = [stem] if count == 1 else [f"{stem}_{n}" for n in range(count)]
        self._names = [fresh_name(wish.replace(".", "_"), taken) for wish in wishes]
        taken.update(self._names)

    def send(self, unit: Expr, *only_if: Condition) -> list[Op]:
        place = self._receivers.place_for(unit)
        return self._by_sender(unit, only_if, lambda name: semaphore.IncrementOp(name, place))

    def wait(self, unit: Expr, *only_if: Condition) -> list[Op]:
        return self._by_sender(unit, only_if, lambda name: semaphore.WaitOp(name, 1))

    def _by_sender(self, unit: Expr, only_if: Sequence[Condition], make: Callable[[str], Op]) -> list[Op]:
        which = unit % self._senders.size // math.gcd(self._senders.size, self._receivers.size)
        ops: list[Op] = [make(self._names[-1])]
        if len(self._names) > 1:
            named = enumerate(self._names)
            ops = [tile.IfOp([Condition(which, "==", Expr.of(n))], [make(name)]) for n, name in named]
        return [tile.IfOp(only_if, ops)] if only_if else ops


def settle(thread: tile.ThreadOp, streams: Sequence[str]) -> None:
    """End a thread with the barriers that it now needs, and no others."""
    writes, last = ops_in(thread, noc.WriteOp), thread.body.block.last_op
    if writes and writes[-1].tensor.data.symbol in streams and isinstance(last, noc.WriteBarrierOp):
        erase(last)
    if ops_in(thread, semaphore.IncrementOp):
        thread.body.block.add_op(noc.AtomicBarrierOp().at(thread))
