"""The closed-form time of a device program, by which the planner ranks its candidates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from tkc.backends.engine.instances import iterations_of
from tkc.backends.timing.compute import compute_cycles
from tkc.backends.timing.mover import gather_cycles, pieces_of
from tkc.backends.timing.rows import row_move
from tkc.backends.timing.transfer_time import (
    Flow,
    interleaved,
    multicast_cycles,
    steady_cycles,
    transfer_cycles,
)
from tkc.dialects import cb, dst, noc, semaphore, tile
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Condition
from tkc.passes.plan.timeline import Await, Hand, Loop, Step, Work, finish_time
from tkc.placement import Thread
from tkc.targets import TARGETS

Cores = tuple[tuple[int, int], ...]

_STATEMENT_CYCLES = 20
"""A buffer or semaphore call that need not wait."""

_OVERLAP = 8
"""Two limits that are close are seldom overlapped perfectly: they add up as this norm."""


class Estimate(NamedTuple):
    cycles: float
    dram_bytes: float
    steps: float
    """About how many steps the engine would take."""


class _Stream(NamedTuple):
    cores: Cores
    noc: int
    is_read: bool
    page_bytes: int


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
    return Estimate(cycles + estimator.target.compute.launch_cycles, dram_bytes, estimator.count)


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
        self.count = 0.0
        self.accumulating = False

    def steps(self, ops: Iterable[Operation], where: _Where) -> Iterator[Step]:
        for op in ops:
            if isinstance(op, tile.ThreadOp):
                yield from self.steps(op.body.ops, where._replace(thread=op.thread.data))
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
                is_fed_back = not self.accumulating and cost.subblocks < 3
                return (cost.latency if is_fed_back else cost.busy) + self.target.compute.init_cycles
            case dst.AccumulateOp() | dst.OverwriteOp():
                self.accumulating = isinstance(op, dst.AccumulateOp)
                return _STATEMENT_CYCLES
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
            return transfer_cycles(target, core, where.thread.noc, direction, ((core, tiles),), page_bytes)
        stream = _Stream(where.cores, where.thread.noc, is_read, page_bytes)
        self.streams[stream] += round(where.times * tiles * page_bytes)
        alone = transfer_cycles(target, core, stream.noc, direction, interleaved(target, tiles), page_bytes)
        crowded = _steady(target.name, frozenset({(stream, page_bytes)})) * tiles
        bank_rate = target.dram_peak_gb_s / target.clock_ghz / target.dram_banks
        return max(alone, crowded, self.busiest_bank(op, where) * page_bytes / bank_rate)

    def busiest_bank(self, op: noc.TransferOp, where: _Where) -> int:
        """The most pages that all the cores' first blocks have in one bank. A stride can leave banks idle."""
        rows, cols = np.indices(op.shape.data)
        x, y = np.array(where.cores).T[:, :, None, None]
        values = {**where.variables, CORE_X: x, CORE_Y: y, TILE_ROW: rows, TILE_COL: cols}
        pages = self.tensors[op.tensor.data.symbol].storage.page(op.tensor.data.index).evaluate(values)
        banks = np.broadcast_to(pages % self.target.dram_banks, (len(where.cores), *op.shape.data))
        return int(np.bincount(banks.ravel()).max())


def _meeting(conditions: Iterable[Condition], where: _Where) -> Cores:
    x, y = np.array(where.cores).T
    holds = np.ones(len(x), np.bool_)
    for condition in conditions:
        holds &= condition.evaluate({**where.variables, CORE_X: x, CORE_Y: y})
    return tuple(core for core, is_in in zip(where.cores, holds, strict=True) if is_in) or where.cores[:1]
