"""The barrier between two stages of one program.

    writer:      write barrier; increment `arrived` on core (0, 0)
    its reader:  wait for every `arrived`; broadcast `go`
    each reader: wait for `go`; pass it on to its own writer

A core's reads feed its writes, so once it has arrived they are over too.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from xdsl.ir import Operation

from tkc.backends.machine.timing.transfer_time import multicast_cycles, transfer_cycles
from tkc.base.placement import Thread
from tkc.dialects import noc, semaphore, tile
from tkc.dialects.base import fresh_name, ops_in
from tkc.dialects.index import CORE_X, CORE_Y, Condition, Expr
from tkc.dialects.records import Shape

_WORD_BYTES = 4


def coordinates(grid: Shape) -> list[Expr]:
    return [Expr.of(name if size > 1 else 0) for name, size in zip((CORE_X, CORE_Y), grid, strict=True)]


class Barriers:
    """Those of one program, which share their semaphores."""

    def __init__(self, grid: Shape, taken: Container[str]) -> None:
        self._grid = grid
        self._arrived, self._go, self._relay = (
            fresh_name(name, taken) for name in ("arrived", "go", "relay")
        )

    @property
    def declarations(self) -> list[Operation]:
        names = self._arrived, self._relay, *[self._go] * (self._grid.tiles > 1)
        return [semaphore.DeclareOp(name) for name in names]

    def arrive(self, writers: Sequence[Thread]) -> list[Operation]:
        first = Expr(), Expr()
        return [
            tile.ThreadOp(thread, [noc.WriteBarrierOp(), semaphore.IncrementOp(self._arrived, first)])
            for thread in writers
        ]

    def gather(self, arrivals: int) -> Operation:
        """For every core of the grid."""
        ops: list[Operation] = [semaphore.WaitOp(self._arrived, arrivals)]
        if (others := self._grid.tiles - 1) > 0:
            rectangle = [Expr(), Expr(), *(Expr.of(size - 1) for size in self._grid)]
            ops += [
                noc.WriteBarrierOp(),
                semaphore.BroadcastOp(self._go, rectangle, others, False),
                noc.FlushOp(),
            ]
            is_first = [Condition(each, "==", Expr()) for each in coordinates(self._grid) if each.variables]
            ops = [tile.IfOp(is_first, ops, [semaphore.WaitOp(self._go, 1)])]
        return tile.ThreadOp(Thread.READER, ops)

    def relay(self) -> list[Operation]:
        """For the cores that have work in the next stage."""
        return [
            tile.ThreadOp(Thread.READER, [semaphore.IncrementOp(self._relay, coordinates(self._grid))]),
            tile.ThreadOp(Thread.WRITER, [semaphore.WaitOp(self._relay, 1)]),
        ]


def writers_of(program: tile.ProgramOp) -> list[Thread]:
    """The writer always arrives, since it stands for the core's reads too."""
    return sorted({Thread.WRITER, *map(tile.thread_of, ops_in(program, noc.WriteOp))})


def barrier_cycles(program: tile.ProgramOp) -> float:
    """From the last write's arrival until the furthest core goes on: an increment, then a multicast."""
    target, (width, height) = tile.kernel_of(program).target, program.grid.data
    cycles = transfer_cycles(target, (width - 1, height - 1), 1, "write", (((0, 0), 1),), _WORD_BYTES)
    if width * height > 1:
        rectangle = 0, 0, width - 1, height - 1
        cycles += multicast_cycles(target, (0, 0), 0, rectangle, _WORD_BYTES, loopback=False, linked=False)
    return cycles
