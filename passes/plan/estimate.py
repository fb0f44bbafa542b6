"""The closed-form time of a device program, by which the planner ranks its candidates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation

from tkc.backends.machine.engine.instances import Flags, Integers, by_core, iterations_of, locate
from tkc.backends.machine.engine.packing import Seating
from tkc.backends.machine.timing.compute import products_cycles
from tkc.backends.machine.timing.cost import Compute, Costs, Move, Multicast
from tkc.backends.machine.timing.pages import histogram, home
from tkc.backends.machine.timing.routes import Core, busiest_link, noc_at
from tkc.backends.machine.timing.transfer_time import (
    Flow,
    steady_cycles,
)
from tkc.backends.machine.timing.wall import sustained_gap_cycles
from tkc.base.placement import Thread
from tkc.base.targets import TARGETS
from tkc.dialects import cb, dst, noc, tile
from tkc.dialects.index import CORE_X, CORE_Y, EACH_ROUND, TILE_COL, TILE_ROW, Condition
from tkc.passes.device.join_stages import round_of
from tkc.passes.device.join_stages.barriers import barrier_cycles
from tkc.passes.plan.timeline import Await, Hand, Loop, Step, Work, finish_time

Cores = tuple[Core, ...]

_OVERLAP = 8
"""Two limits that are close are seldom overlapped perfectly: they add up as this norm."""


class Estimate(NamedTuple):
    cycles: float
    dram_bytes: float


class _Stream(NamedTuple):
    cores: Cores
    noc: int
    is_read: bool
    page_bytes: int
    seating: Seating | None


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

    def first(self, core: Core) -> dict[str, int]:
        """The variables in a core's first iteration."""
        return {**self.variables, CORE_X: core[0], CORE_Y: core[1]}


def estimate(program: tile.ProgramOp) -> Estimate:
    """Follows one core that is every stream's sender, slowed by all the cores that do the same at once."""
    launch, ops = tile.kernel_of(program).target.compute.launch_cycles, list(program.body.ops)
    if (body := round_of(program)) is None:
        whole = _once(program, ops)
        return whole._replace(cycles=whole.cycles + launch)
    # As `join-stages` will have it: what does not change is done once, and a barrier ends each round.
    first, each = _once(program, ops[: ops.index(body)]), _once(program, body.body.ops)
    starts = program.times // program.rounds[-1].stop
    return Estimate(
        starts * (first.cycles + launch) + program.times * (each.cycles + barrier_cycles(program)),
        starts * first.dram_bytes + program.times * each.dram_bytes,
    )


def _once(program: tile.ProgramOp, ops: Iterable[Operation]) -> Estimate:
    estimator, variables = _Estimator(program), {CORE_X: 0, CORE_Y: 0, EACH_ROUND: 0, **program.first_round}
    alone = finish_time(
        list(estimator.steps(ops, _Where(Thread.COMPUTE, tuple(program.cores), 1.0, variables)))
    )
    streams = estimator.streams
    together = estimator.steady(streams.items()) if streams else 0.0
    cycles = (alone**_OVERLAP + together**_OVERLAP) ** (1 / _OVERLAP)
    dram_bytes = sum(len(stream.cores) * nbytes for stream, nbytes in streams.items())
    return Estimate(cycles + sustained_gap_cycles(estimator.target, estimator.fpu_cycles), dram_bytes)


@lru_cache(maxsize=4096)
def _steady(target: str, streams: frozenset[tuple[_Stream, int]], crossed: tuple[int, ...]) -> float:
    flows = [
        Flow(core, noc_at(core, usual, crossed), "read" if is_read else "write", nbytes, page_bytes, banks)
        for (cores, usual, is_read, page_bytes, seating), nbytes in sorted(streams, key=_in_order)
        for core in cores
        if (banks := seating.in_a_lap(core) if seating else ()) or not seating
    ]
    return steady_cycles(TARGETS[target], flows)


def _in_order(each: tuple[_Stream, int]) -> tuple[object, ...]:
    return *each[0][:-1], each[1]


class _Estimator:
    def __init__(self, program: tile.ProgramOp) -> None:
        self.program, self.costs = program, Costs(program)
        self.target = self.costs.target
        self.streams = Counter[_Stream]()
        """The bytes that each core of a stream moves to or from DRAM."""
        self.turn: list[_Move] = []
        self.fpu_cycles = 0.0
        self.accumulating = False

    def steady(self, streams: Iterable[tuple[_Stream, int]]) -> float:
        return _steady(self.target.name, frozenset(streams), self.program.crossed_columns)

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
                yield from self.steps(op.then.ops, where._replace(cores=_meeting(op.conditions.data, where)))
            elif isinstance(op, cb.QueueOp):
                yield self.queue_step(op, where)
            elif cycles := self.cycles(op, where):
                yield Work(where.thread, cycles)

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
        crowded = max(self.steady((move.stream, move.nbytes) for move in moves), busiest_bank)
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
        return max(1.0, float(by_core(self.program, iterations_of(loop, {})).max()) / where.times)

    def queue_step(self, op: cb.QueueOp, where: _Where) -> Step:
        name, tiles = op.buffer.data, op.tiles.data.evaluate(where.variables)
        if isinstance(op, cb.PushOp | cb.PopOp):
            return Hand(where.thread, (name, isinstance(op, cb.PushOp)), tiles)
        if isinstance(op, cb.WaitOp):
            return Await(where.thread, (name, True), tiles, op.tiles.data.stride(where.loop) or 0)
        return Await(where.thread, (name, False), tiles - self.costs.buffers[name].tiles.data)

    def cycles(self, op: Operation, where: _Where) -> float:
        match cost := self.costs.of(op):
            case Compute():
                block = cost.cycles(self.accumulating, cost.mean_edges(self.program))
                products = (step for step in cost.op.body.ops if isinstance(step, dst.MatmulOp))
                self.fpu_cycles += where.times * block.subblocks * sum(map(products_cycles, products))
                is_awaited = cost.op.overlapped or (not self.accumulating and block.subblocks < 3)
                # The inits are not there yet, and most blocks will need one.
                return (block.latency if is_awaited else block.busy) + self.target.compute.init_cycles
            case Move():
                return self.transfer(cost, where)
            case Multicast():
                return cost.cycles(where.cores[0], where.first(where.cores[0]))
            case _ if isinstance(op, dst.AccumulateOp | dst.OverwriteOp):
                self.accumulating = isinstance(op, dst.AccumulateOp)
                return 0.0  # The pack thread does it.
            case _:
                return float(np.max(cost.means(self.program))) if cost.edges else cost.cycles

    def transfer(self, move: Move, where: _Where) -> float:
        """0 for whole tiles of DRAM, which are costed with the rest of the turn."""
        nbytes, op = move.packets * move.packet_bytes, move.op
        stream = _Stream(where.cores, move.noc, move.direction == "read", move.packet_bytes, move.seating)
        if nbytes and not move.storage.memory.in_l1:
            self.streams[stream] += round(where.times * nbytes)
        if move.held is not None or not isinstance(op, noc.TransferOp):
            return move.cycles(where.cores[0])
        if move.storage.memory.in_l1:
            return self.l1_cycles(move, op, where)
        pages, _ = self.first_pages(move, op, where)
        banks = self.target.dram_banks
        by_bank = np.bincount(pages.ravel() % banks, minlength=banks) * (nbytes // op.shape.data.tiles)
        by_bank *= move.seating is None
        self.turn.append(_Move(stream, nbytes, by_bank, move.cycles(where.cores[0])))
        return 0.0

    def l1_cycles(self, move: Move, op: noc.TransferOp, where: _Where) -> float:
        """For the core with most to fetch from others, which waits for links or for the busiest owner."""
        pages, inside = self.first_pages(move, op, where)
        per_tile, rates = move.packets // op.shape.data.tiles, self.target.noc
        x, y = cast(tuple[Any, Any], home(pages, move.storage, self.target))
        own_x, own_y = np.array(where.cores).T[:, :, None, None]
        is_remote = inside & ((x != own_x) | (y != own_y))
        furthest = int(is_remote.sum(axis=(1, 2)).argmax())
        homes = histogram(pages[furthest][inside[furthest]].tolist(), move.storage, self.target)
        core = where.cores[furthest]
        alone = move.cycles(core, tuple((each, count * per_tile) for each, count in homes or ((core, 1),)))
        own = int(is_remote[furthest].sum())
        queue = np.bincount((y * self.target.max_grid[0] + x)[is_remote], minlength=1).max()
        homes_of = x[is_remote], y[is_remote]
        users = np.broadcast_to(own_x, x.shape)[is_remote], np.broadcast_to(own_y, y.shape)[is_remote]
        ends = (homes_of, users) if move.direction == "read" else (users, homes_of)
        crossing = busiest_link(self.target, move.noc, *ends)
        waiting = max(queue, crossing, own) - own
        return alone + float(waiting * per_tile * move.packet_bytes / rates.link_bytes * rates.flit_cycles)

    def first_pages(self, move: Move, op: noc.TransferOp, where: _Where) -> tuple[Integers, Flags]:
        """Of each core's first block, and whether they are in the tensor. A stride can leave banks idle."""
        x, y = np.array(where.cores).T[:, :, None, None]
        rows, cols = np.indices(op.shape.data, sparse=True)
        values = np.broadcast_arrays(x, y, rows, cols)
        return locate(
            op,
            move.storage,
            {**where.variables, **dict(zip((CORE_X, CORE_Y, TILE_ROW, TILE_COL), values, strict=True))},
        )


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
