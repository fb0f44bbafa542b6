"""All the work that a device program does on each core, in closed form, and the roofline time from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation

from tkc.backends.engine.instances import Runs, runs_of
from tkc.backends.timing.compute import compute_cycles
from tkc.backends.timing.fabric import Direction
from tkc.backends.timing.mover import gather_cycles, pieces_of
from tkc.backends.timing.pages import scattered
from tkc.backends.timing.traffic import moves_of
from tkc.backends.timing.transfer_time import Flow, multicast_cycles, steady_cycles, transfer_cycles
from tkc.dialects import cb, dst, noc
from tkc.dialects.dst.rates import Rates
from tkc.dialects.index import CORE_X, CORE_Y, Condition
from tkc.dialects.tile import ProgramOp, kernel_of, ranges_at, thread_of
from tkc.profile.activity import Effort, activities_of

ByCore = NDArray[np.float64]
"""Indexed by x and y."""


@dataclass(frozen=True)
class Stream:
    """All that one op moves between a tensor and the cores."""

    tensor: str
    direction: Direction
    in_dram: bool
    noc: int
    page_bytes: int
    nbytes: ByCore


def by_core(program: ProgramOp, tables: Iterable[Runs]) -> ByCore:
    width, height = program.grid.data
    counts = np.zeros(width * height)
    for runs in tables:
        counts += np.bincount(runs.values[CORE_X] * height + runs.values[CORE_Y], runs.times, width * height)
    return counts.reshape(width, height)


class Census:
    """Each op is costed as if nothing else were on the chip. All times are in cycles."""

    def __init__(self, program: ProgramOp) -> None:
        self.program = program
        self.target = kernel_of(program).target
        self.activities = activities_of(program)
        self.fpu, self.sfpu, self.math, self.pack = (np.zeros(program.grid.data) for _ in range(4))
        self.effort: Effort = {}
        self.streams: list[Stream] = []
        self.multicast_bytes = defaultdict[str, int](int)
        self.group_sizes: dict[str, int] = {}
        """For each multicast tensor, the cores that share one read of it."""
        self._buffers = cb.buffers_of(program)
        adds_if: Sequence[Condition] | None = None
        for op in program.walk():
            match op:
                case dst.AccumulateOp() | dst.OverwriteOp():
                    adds_if = op.conditions.data if isinstance(op, dst.AccumulateOp) else None
                case dst.ComputeOp():
                    self._count_compute(op, adds_if)
                case dst.StateOp() if not isinstance(op.parent_op(), dst.ComputeOp):
                    cycles = by_core(program, runs_of(op)) * self.target.compute.init_cycles
                    self.math += cycles
                    self._spend(op, cycles)
                case noc.TransferOp() | noc.GatherOp():
                    self._count_transfer(op)
                case noc.MulticastOp():
                    self._count_multicast(op)
                case _:
                    pass

    @property
    def roofline_cycles(self) -> float:
        """Everything overlaps perfectly, so the busiest thread, link or bank sets the time."""
        return max([self.fabric_cycles, *(sum(spent.values()) for spent in self.effort.values())])

    @cached_property
    def fabric_cycles(self) -> float:
        """What the traffic to and from DRAM needs of the busiest link, port or bank."""
        flows = [
            Flow(core, each.noc, each.direction, float(each.nbytes[core]), each.page_bytes)
            for each in self.streams
            for core in self.program.cores
            if each.in_dram and each.nbytes[core]
        ]
        return steady_cycles(self.target, flows)

    @property
    def bank_cycles(self) -> float:
        """What it needs of the banks alone, at their sustained rate."""
        target, nbytes = self.target, self.dram_bytes("read") + self.dram_bytes("write")
        rate = target.dram_peak_gb_s * target.noc.dram_efficiency / target.clock_ghz
        return nbytes / rate / (1 - self.turning_share)

    @property
    def turning_share(self) -> float:
        """The part of the banks' time that goes on changing between reading and writing."""
        read, written = self.dram_bytes("read"), self.dram_bytes("write")
        lost = min(read, written) * self.target.noc.dram_turnaround
        return lost / (read + written + lost or 1)

    def dram_bytes(self, direction: Direction) -> float:
        return sum(float(s.nbytes.sum()) for s in self.streams if s.in_dram and s.direction == direction)

    def _spend(self, op: Operation, cycles: ByCore) -> None:
        thread, activity = thread_of(op), self.activities[op]
        for core in self.program.cores:
            self.effort.setdefault((core, thread), defaultdict(float))[activity] += float(cycles[core])

    def _count_compute(self, op: dst.ComputeOp, adds_if: Sequence[Condition] | None) -> None:
        times = by_core(self.program, runs_of(op))
        adding = times * 0 if adds_if is None else by_core(self.program, _runs_where(op, adds_if))
        for count, accumulating in ((times - adding, False), (adding, True)):
            cost = compute_cycles(op, accumulating=accumulating)
            self.math += count * cost.subblocks * cost.math
            self.pack += count * cost.subblocks * cost.pack
            self._spend(op, count * cost.busy)
        tiles = times * op.shape.data.tiles
        product_cycles = self.program.fidelity.data.phases * self.target.compute.matmul_phase_cycles
        rates = Rates(self.program)
        for step in op.steps:
            self.sfpu += tiles / step.tiles * step.cycles(rates).sfpu
            if isinstance(step, dst.MatmulOp):
                self.fpu += tiles * step.depth.data * product_cycles

    def _count_transfer(self, op: noc.TransferOp | noc.GatherOp) -> None:
        name, which, tiles = op.tensor.data.symbol, thread_of(op).noc, op.shape.data.tiles
        storage = kernel_of(op).tensors[name].storage
        direction: Direction = "write" if isinstance(op, noc.WriteOp) else "read"
        tables, each_bytes = moves_of(op, storage)
        nbytes = by_core(self.program, tables) * each_bytes
        if isinstance(op, noc.GatherOp):
            page_bytes = pieces_of(op).nbytes
            cycles = by_core(self.program, runs_of(op)) * tiles * gather_cycles(op)
        else:
            page_bytes, pages = op.packets(storage.tensor.dtype)[1], scattered(tiles, storage, self.target)
            page_cycles = transfer_cycles(self.target, (0, 0), which, direction, pages, page_bytes) / tiles
            cycles = nbytes / page_bytes * page_cycles
        self.streams.append(Stream(name, direction, not storage.memory.in_l1, which, page_bytes, nbytes))
        self._spend(op, cycles)

    def _count_multicast(self, op: noc.MulticastOp) -> None:
        variables = frozenset[str]().union(*(corner.variables for corner in op.rectangle.data))
        if (first := next(runs_of(op, variables), None)) is None:
            return
        x0, y0, x1, y1 = (int(first.column(corner)[0]) for corner in op.rectangle.data)
        nbytes = op.tiles.data * self._buffers[op.window.data.symbol].dtype.data.tile_bytes
        loopback, linked, which = op.loopback is not None, op.linked is not None, thread_of(op).noc
        cycles = multicast_cycles(
            self.target, first.core(0), which, (x0, y0, x1, y1), nbytes, loopback=loopback, linked=linked
        )
        times, tensor = by_core(self.program, runs_of(op)), self.activities[op].subject
        self._spend(op, times * cycles)
        self.multicast_bytes[tensor] += int(times.sum()) * nbytes
        self.group_sizes[tensor] = op.count.data + (not loopback)


def _runs_where(op: Operation, conditions: Sequence[Condition]) -> Iterable[Runs]:
    known = [condition for condition in conditions if condition.variables <= ranges_at(op).keys()]
    for runs in runs_of(op, frozenset[str]().union(*(condition.variables for condition in known))):
        holds = np.ones(len(runs.times), np.bool_)
        for condition in known:
            holds &= condition.evaluate(runs.values)
        yield runs.select(holds)
