"""All the work that a device program does on each core, in closed form, and the roofline time from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.engine.instances import ByCore, Runs, by_core, runs_of
from tkc.backends.machine.engine.packing import Seating
from tkc.backends.machine.timing.cost import Compute, Costs, Move, Multicast, Work
from tkc.backends.machine.timing.fabric import Direction
from tkc.backends.machine.timing.routes import Core, noc_at
from tkc.backends.machine.timing.transfer_time import Flow, steady_cycles
from tkc.dialects import dst
from tkc.dialects.base import variables_of
from tkc.dialects.dst.rates import Rates
from tkc.dialects.index import Condition
from tkc.dialects.tile import ProgramOp, kernel_of, ranges_at, thread_of
from tkc.tools.profile.activity import Effort, activities_of


@dataclass(frozen=True)
class Stream:
    """All that one op moves between a tensor and the cores."""

    tensor: str
    direction: Direction
    in_dram: bool
    noc: int
    page_bytes: int
    nbytes: ByCore
    seating: Seating | None

    def flow(self, core: Core, crossed: Container[int]) -> Flow:
        which, banks = noc_at(core, self.noc, crossed), self.seating.in_a_lap(core) if self.seating else ()
        return Flow(core, which, self.direction, float(self.nbytes[core]), self.page_bytes, banks)


class Roofline:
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
        costs = Costs(program)
        adds_if: Sequence[Condition] | None = None
        for op in costs.ops():
            cost, times = costs.of(op), by_core(program, runs_of(op))
            if isinstance(op, dst.AccumulateOp | dst.OverwriteOp):
                adds_if = op.conditions.data if isinstance(op, dst.AccumulateOp) else None
            elif isinstance(cost, Compute):
                self._count_compute(cost, times, adds_if)
            elif isinstance(cost, Move):
                self._count_move(cost, times)
            elif isinstance(cost, Multicast):
                self._count_multicast(cost, times)
            if isinstance(cost, Work) and cost.cycles:
                self._spend(op, cycles := times * cost.means(program))
                self.math += cycles * isinstance(op, dst.StateOp)

    @property
    def cycles(self) -> float:
        """Everything overlaps perfectly, so the busiest thread, link or bank sets the time."""
        return max([self.fabric_cycles, *(sum(spent.values()) for spent in self.effort.values())])

    @cached_property
    def fabric_cycles(self) -> float:
        """What the traffic to and from DRAM needs of the busiest link, port or bank."""
        flows = [
            each.flow(core, self.program.crossed_columns)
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

    def _count_compute(self, compute: Compute, times: ByCore, adds_if: Sequence[Condition] | None) -> None:
        op, edges = compute.op, compute.mean_edges(self.program)
        adding = times * 0 if adds_if is None else by_core(self.program, _runs_where(op, adds_if))
        rates = Rates(self.program)
        # The SFPU counts with the other arithmetic, whichever thread issues its work.
        lent = sum(step.cycles(rates).sfpu for step in op.steps if step.is_on_pack_thread)
        for count, accumulating in ((times - adding, False), (adding, True)):
            cost = compute.cycles(accumulating, edges)
            self.math += count * cost.subblocks * (cost.math + lent)
            self.pack += count * cost.subblocks * (cost.pack - lent)
            self._spend(op, count * cost.busy)
        tiles = times * op.shape.data.tiles
        product_cycles = self.program.fidelity.data.phases * self.target.compute.matmul_phase_cycles
        for step in op.steps:
            self.sfpu += tiles / step.tiles * step.cycles(rates).sfpu
            if isinstance(step, dst.MatmulOp):
                self.fpu += tiles * step.depth.data * product_cycles
            elif isinstance(step, dst.PairwiseOp):
                self.fpu += tiles * step.phases.data * self.target.compute.eltwise_phase_cycles

    def _count_move(self, move: Move, times: ByCore) -> None:
        """A transfer that the tensor's edge cuts short takes its share of the time."""
        nbytes, name = move.bytes_by_core(self.program), move.op.tensor.data.symbol
        in_dram = not move.storage.memory.in_l1
        self.streams.append(
            Stream(name, move.direction, in_dram, move.noc, move.packet_bytes, nbytes, move.seating)
        )
        runs = times if move.held is not None else nbytes / (move.packets * move.packet_bytes)
        self._spend(move.op, runs * move.cycles((0, 0)))

    def _count_multicast(self, multicast: Multicast, times: ByCore) -> None:
        op = multicast.op
        if (runs := next(runs_of(op, variables_of(op)), None)) is None:
            return
        self._spend(
            op, times * multicast.cycles(runs.core(0), {name: int(v[0]) for name, v in runs.values.items()})
        )
        if not multicast.is_flag:
            tensor = self.activities[op].subject
            self.multicast_bytes[tensor] += int(times.sum()) * multicast.nbytes
            self.group_sizes[tensor] = op.count.data + (not multicast.loopback)


def _runs_where(op: Operation, conditions: Sequence[Condition]) -> Iterable[Runs]:
    known = [condition for condition in conditions if condition.variables <= ranges_at(op).keys()]
    for runs in runs_of(op, frozenset[str]().union(*(condition.variables for condition in known))):
        holds = np.ones(len(runs.times), np.bool_)
        for condition in known:
            holds &= condition.evaluate(runs.values)
        yield runs.select(holds)
