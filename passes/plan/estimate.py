"""The closed-form time of a device program, by which the planner ranks its candidates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation

from tkc.backends.engine.instances import iterations_of, pages_moved
from tkc.backends.timing.compute import compute_cycles, products_cycles
from tkc.backends.timing.fabric import Direction
from tkc.backends.timing.mover import gather_cycles, pieces_of
from tkc.backends.timing.pages import histogram
from tkc.backends.timing.routes import Core
from tkc.backends.timing.rows import row_move
from tkc.backends.timing.transfer_time import (
    Flow,
    interleaved,
    multicast_cycles,
    steady_cycles,
    transfer_cycles,
)
from tkc.backends.timing.wall import sustained_gap_cycles
from tkc.dialects import cb, dst, noc, semaphore, tile
from tkc.dialects.base import variables_of
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Condition
from tkc.dialects.records import Role
from tkc.passes.plan.timeline import Await, Hand, Loop, Step, Work, finish_time
from tkc.placement import Thread
from tkc.targets import TARGETS

Cores = tuple[Core, ...]

_STATEMENT_CYCLES = 20
"""A buffer or semaphore call that need not wait."""

_SAMPLED_CORES = 4
_SHARING = 2
"""About how many transfers between cores' L1s want each link at once, if each has a source of its own."""

_OVERLAP = 8
"""Two limits that are close are seldom overlapped perfectly: they add up as this norm."""


class Estimate(NamedTuple):
    cycles: float
    dram_bytes: float
    spilled_bytes: float
    """The part of that which belongs to temporaries."""
    halo_bytes: float
    """The part that is the edges of other blocks."""
    steps: float
    """About how many steps the engine would take."""


class _Stream(NamedTuple):
    cores: Cores
    noc: int
    is_read: bool
    page_bytes: int


class _Move(NamedTuple):
    """One block to or from DRAM, on each core of a stream."""

    stream: _Stream
    nbytes: int
    bytes_by_bank: NDArray[np.int64]
    alone: float


class _Where(NamedTuple):
    thread: Thread
    cores: Cores
    times: float
    variables: Mapping[str, int]
    loop: str = ""


def estimate(program: tile.ProgramOp) -> Estimate:
    """Follows one core that is every stream's sender, slowed by all the cores that do the same at once."""
    estimator = _Estimator(program)
    everywhere = _Where(Thread.COMPUTE, tuple(program.cores), 1.0, {CORE_X: 0, CORE_Y: 0})
    alone = finish_time(list(estimator.steps(program.body.ops, everywhere)))
    streams = estimator.streams
    together = _steady(estimator.target.name, frozenset(streams.items())) if streams else 0.0
    cycles = (alone**_OVERLAP + together**_OVERLAP) ** (1 / _OVERLAP)
    dram_bytes = sum(len(stream.cores) * nbytes for stream, nbytes in streams.items())
    cycles += estimator.target.compute.launch_cycles + sustained_gap_cycles(
        estimator.target, estimator.fpu_cycles
    )
    return Estimate(cycles, dram_bytes, estimator.spilled_bytes, estimator.halo_bytes, estimator.count)


@lru_cache(maxsize=4096)
def _steady(target: str, streams: frozenset[tuple[_Stream, int]]) -> float:
    flows = [
        Flow(core, stream.noc, "read" if stream.is_read else "write", nbytes, stream.page_bytes)
        for stream, nbytes in sorted(streams)
        for core in stream.cores
    ]
    return steady_cycles(TARGETS[target], flows)


class _Estimator:
    def __init__(self, program: tile.ProgramOp) -> None:
        kernel = tile.kernel_of(program)
        self.program, self.target, self.tensors = program, kernel.target, kernel.tensors
        self.buffers = cb.buffers_of(program)
        self.streams = Counter[_Stream]()
        """The bytes that each core of a stream moves to or from DRAM."""
        self.turn: list[_Move] = []
        self.count = self.fpu_cycles = self.spilled_bytes = self.halo_bytes = 0.0
        self.accumulating = False

    def steps(self, ops: Iterable[Operation], where: _Where) -> Iterator[Step]:
        for op in ops:
            if isinstance(op, tile.ThreadOp):
                yield from self.moving(op, where._replace(thread=op.thread.data))
            elif isinstance(op, tile.ForOp):
                rounds, name = self.rounds(op, where), op.variable.data
                inner = where._replace(
                    times=where.times * rounds, variables={**where.variables, name: 0}, loop=name
                )
                yield Loop(rounds, list(self.steps(op.body.ops, inner)))
            elif isinstance(op, tile.IfOp):
                self.count += 2 * where.times * len(where.cores)
                yield from self.steps(op.then.ops, where._replace(cores=_meeting(op.conditions.data, where)))
            elif not isinstance(op, cb.BufferOp | semaphore.DeclareOp):
                self.count += where.times * len(where.cores)
                if isinstance(op, cb.QueueOp):
                    yield self.queue_step(op, where)
                yield Work(where.thread, self.cycles(op, where))

    def moving(self, op: tile.ThreadOp, where: _Where) -> list[Step]:
        """One turn of a data mover. Its DRAM transfers are costed together, before it hands anything on."""
        self.turn = []
        steps = list(self.steps(op.body.ops, where))
        if self.turn:
            rest = _work_in(steps)
            first_hand = next((n for n, step in enumerate(steps) if isinstance(step, Hand)), len(steps))
            steps.insert(first_hand, Work(where.thread, self.turn_cycles(rest) - rest))
        return steps

    def turn_cycles(self, sending: float) -> float:
        target, moves = self.target, self.turn
        bank_rate = target.dram_peak_gb_s / target.clock_ghz / target.dram_banks
        busiest_bank = float(np.sum([move.bytes_by_bank for move in moves], axis=0).max()) / bank_rate
        crowded = max(
            _steady(target.name, frozenset((move.stream, move.nbytes) for move in moves)), busiest_bank
        )
        if len(moves) == 1:
            # The groups drift apart, so that some read while others send.
            return max(crowded, moves[0].alone + sending)
        senders = [core for move in moves for core in move.stream.cores]
        together = max if len(set(senders)) == len(senders) else sum
        return max(crowded, together(move.alone for move in moves)) + sending

    def rounds(self, loop: tile.ForOp, where: _Where) -> float:
        """If the count varies, its mean on the core that has most to do."""
        if (count := loop.count.data.constant) is not None:
            return max(1, count)
        width, height = self.program.grid.data
        totals = np.zeros(width * height)
        for runs in iterations_of(loop, {}):
            totals += np.bincount(runs.values[CORE_Y] * width + runs.values[CORE_X], runs.times, len(totals))
        return max(1.0, float(totals.max()) / where.times)

    def queue_step(self, op: cb.QueueOp, where: _Where) -> Step:
        name, tiles = op.buffer.data, op.tiles.data.evaluate(where.variables)
        if isinstance(op, cb.PushOp | cb.PopOp):
            return Hand(where.thread, (name, isinstance(op, cb.PushOp)), tiles)
        if isinstance(op, cb.WaitOp):
            return Await(where.thread, (name, True), tiles, op.tiles.data.stride(where.loop) or 0)
        return Await(where.thread, (name, False), tiles - self.buffers[name].tiles.data)

    def cycles(self, op: Operation, where: _Where) -> float:
        match op:
            case dst.ComputeOp():
                cost = compute_cycles(op, accumulating=self.accumulating)
                self.fpu_cycles += (
                    where.times
                    * cost.subblocks
                    * sum(products_cycles(step) for step in op.body.ops if isinstance(step, dst.MatmulOp))
                )
                is_fed_back = not self.accumulating and cost.subblocks < 3
                return (cost.latency if is_fed_back else cost.busy) + self.target.compute.init_cycles
            case dst.AccumulateOp() | dst.OverwriteOp():
                self.accumulating = isinstance(op, dst.AccumulateOp)
                return _STATEMENT_CYCLES
            case noc.WriteBarrierOp() if isinstance(op.next_op, noc.MulticastOp):
                return 0.0  # Each multicast is costed up to its acknowledgements.
            case noc.TransferOp():
                return self.transfer(op, where)
            case noc.GatherOp():
                pieces = pieces_of(op)
                stream = _Stream(where.cores, where.thread.noc, True, pieces.nbytes)
                self.streams[stream] += round(
                    where.times * op.shape.data.tiles * pieces.per_tile * pieces.nbytes
                )
                return op.shape.data.tiles * gather_cycles(op)
            case noc.MulticastOp():
                core = where.cores[0]
                values = {**where.variables, CORE_X: core[0], CORE_Y: core[1]}
                x0, y0, x1, y1 = (corner.evaluate(values) for corner in op.rectangle.data)
                nbytes = op.tiles.data * self.buffers[op.window.data.symbol].dtype.data.tile_bytes
                flags = {"loopback": op.loopback is not None, "linked": op.linked is not None}
                return multicast_cycles(
                    self.target, core, where.thread.noc, (x0, y0, x1, y1), nbytes, **flags
                )
            case _:
                return _STATEMENT_CYCLES

    def transfer(self, op: noc.TransferOp, where: _Where) -> float:
        storage, target = self.tensors[op.tensor.data.symbol].storage, self.target
        packets, page_bytes = op.packets(storage.tensor.dtype)
        tiles, is_read = op.shape.data.tiles * packets, isinstance(op, noc.ReadOp)
        direction, core = "read" if is_read else "write", where.cores[0]
        if storage.row_major:
            rows = row_move(op, storage)
            if not storage.memory.in_l1:
                stream = _Stream(where.cores, where.thread.noc, is_read, rows.packet_bytes)
                self.streams[stream] += round(where.times * rows.packets * rows.packet_bytes)
            return rows.cycles
        if storage.memory.in_l1:
            return self.l1_transfer(op, where, direction)
        stream = _Stream(where.cores, where.thread.noc, is_read, page_bytes)
        self.streams[stream] += round(where.times * tiles * page_bytes)
        if self.tensors[op.tensor.data.symbol].role.data is Role.TEMPORARY:
            self.spilled_bytes += where.times * tiles * page_bytes * len(where.cores)
        if page_bytes < storage.tensor.dtype.tile_bytes:
            self.halo_bytes += where.times * tiles * page_bytes * len(where.cores)
        alone = transfer_cycles(target, core, stream.noc, direction, interleaved(target, tiles), page_bytes)
        by_bank = self.pages_by_bank(op, where) * packets * page_bytes
        self.turn.append(_Move(stream, tiles * page_bytes, by_bank, alone))
        return 0.0

    def l1_transfer(self, op: noc.TransferOp, where: _Where, direction: Direction) -> float:
        """The mean of a few cores' first blocks, each of which may lie on that core or on others."""
        storage = self.tensors[op.tensor.data.symbol].storage
        packets, page_bytes = op.packets(storage.tensor.dtype)
        used = variables_of(op)
        blocks = {(x * (CORE_X in used), y * (CORE_Y in used)) for x, y in where.cores}
        sharing = max(_SHARING, len(where.cores) / len(blocks))
        times: list[float] = []
        for core in where.cores[:: len(where.cores) // _SAMPLED_CORES + 1]:
            moved = pages_moved(op, storage, {**where.variables, CORE_X: core[0], CORE_Y: core[1]}).tolist()
            homes = histogram(moved, storage, self.target) or ((core, 1),)
            pages = tuple((home, count * packets) for home, count in homes)
            alone = transfer_cycles(self.target, core, where.thread.noc, direction, pages, page_bytes)
            times.append(alone if all(home == core for home, _ in homes) else alone * sharing)
        return sum(times) / len(times)

    def pages_by_bank(self, op: noc.TransferOp, where: _Where) -> NDArray[np.int64]:
        """Of all the cores' first blocks. A stride can leave banks idle."""
        rows, cols = np.indices(op.shape.data)
        x, y = np.array(where.cores).T[:, :, None, None]
        values = {**where.variables, CORE_X: x, CORE_Y: y, TILE_ROW: rows, TILE_COL: cols}
        pages = self.tensors[op.tensor.data.symbol].storage.page(op.tensor.data.index).evaluate(values)
        banks = np.broadcast_to(pages % self.target.dram_banks, (len(where.cores), *op.shape.data))
        return np.bincount(banks.ravel(), minlength=self.target.dram_banks)


def _work_in(steps: Iterable[Step]) -> float:
    return sum(
        step.cycles if isinstance(step, Work) else step.rounds * _work_in(step.body)
        for step in steps
        if isinstance(step, Work | Loop)
    )


def _meeting(conditions: Iterable[Condition], where: _Where) -> Cores:
    x, y = np.array(where.cores).T
    holds = np.ones(len(x), np.bool_)
    for condition in conditions:
        holds &= condition.evaluate({**where.variables, CORE_X: x, CORE_Y: y})
    return tuple(core for core, is_in in zip(where.cores, holds, strict=True) if is_in) or where.cores[:1]
