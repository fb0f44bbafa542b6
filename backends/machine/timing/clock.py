"""The clock that gives the engine modelled times."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.backends.machine.engine import steps
from tkc.backends.machine.engine.runtime import (
    Clock,
    Courier,
    Machine,
    Moments,
    Step,
    Timer,
    Transfer,
    Worker,
)
from tkc.backends.machine.timing.compute import Halves
from tkc.backends.machine.timing.cost import Compute, Costs, Move, Multicast, Work
from tkc.backends.machine.timing.network import Network
from tkc.backends.machine.timing.pages import PageFinder
from tkc.base.placement import Thread
from tkc.dialects import dst, noc
from tkc.dialects.index import Condition


class TimedClock(Clock):
    """Times one program after another, each on an idle chip. `network` is that of the latest."""

    def start(self, machine: Machine) -> None:
        self.network = Network(machine.target, machine.program.crossed_columns)
        self._costs = Costs(machine.program)
        self._packed: list[Halves] = [(0.0, 0.0)] * len(machine.workers)
        self._accumulating = [False] * len(machine.workers)

    def work(self, step: Step) -> Timer | None:
        match step.op, self._costs.of(step.op):
            case _, Compute() as cost:
                return self._compute(cost)
            case _, Move() as cost:
                return self._gather(cost)
            case dst.AccumulateOp() as op, Work(cycles=cycles):
                return self._switch(op.conditions.data, cycles)
            case dst.OverwriteOp(), Work(cycles=cycles):
                return self._switch(None, cycles)
            case dst.ReclaimSfpuOp(), Work(cycles=cycles):
                return lambda worker, now: max(now, self._packed[worker.number][1]) + cycles
            case _, Work(cycles=cycles, per_edge=each, edges=edges) if cycles:
                return lambda worker, now: now + cycles + (each * edges.at(worker.variables) if edges else 0)
            case _:
                return None

    def push(self, step: Step) -> Timer | None:
        packed = self._packed
        return (lambda worker, now: packed[worker.number][1]) if step.thread is Thread.COMPUTE else None

    def send(self, step: Step) -> Courier:
        network, which = self.network, step.thread.noc
        if isinstance(step, steps.RectangleSend):
            return self._multicast(step)
        if not isinstance(op := step.op, noc.TransferOp):
            return lambda transfer, now: network.increment(
                transfer.worker.core.place, which, transfer.receivers[0].place, now
            )
        if op.in_place is not None:
            return lambda transfer, now: Moments(now, now, now, now)
        cost = Move(op, self._costs)
        find, page_bytes = PageFinder(op, cost.storage, cost.target), cost.packet_bytes
        move = network.read if cost.direction == "read" else network.write
        if (held := cost.held) is not None:
            rows, tiles = cost.spread, op.shape.data.tiles

            def through_scratch(transfer: Transfer, now: float) -> Moments:
                """The mover is busy until its scratch is free again."""
                if not (inside := sum(count for _, count in find(transfer.variables))):
                    return Moments(now, now, now, now)
                sent = move(transfer.worker.core.place, which, rows, page_bytes, now)
                free = max(now + held * inside / tiles, sent.arrived)
                return Moments(free, free, free, max(free, sent.acknowledged))

            return through_scratch

        def moments(transfer: Transfer, now: float) -> Moments:
            if pages := find(transfer.variables):
                return move(transfer.worker.core.place, which, pages, page_bytes, now)
            return Moments(now, now, now, now)

        return moments

    def _multicast(self, step: steps.RectangleSend) -> Courier:
        assert isinstance(step.op, noc.RectangleOp)
        cost, send = Multicast(step.op, self._costs), self.network.multicast

        def moments(transfer: Transfer, now: float) -> Moments:
            where = transfer.worker.core.place, cost.noc, step.rectangle(transfer.worker)
            return send(*where, cost.nbytes, now + cost.storing, loopback=cost.loopback, linked=cost.linked)

        return moments

    def _compute(self, cost: Compute) -> Timer:
        packed, accumulating, edges = self._packed, self._accumulating, cost.edges
        reclaims = any(isinstance(op, dst.ReclaimSfpuOp) for op in cost.op.body.ops)

        def timer(worker: Worker, now: float) -> float:
            number = worker.number
            cycles = cost.cycles(accumulating[number], edges.at(worker.variables) if edges else 0)
            start = max(now, packed[number][1]) if reclaims else now
            free, packed[number] = cycles.ends(start, packed[number])
            return free

        return timer

    def _switch(self, conditions: Sequence[Condition] | None, cycles: float) -> Timer:
        """The pack thread switches accumulation, once it has drained. The math thread does not wait."""

        def timer(worker: Worker, now: float) -> float:
            number, variables = worker.number, worker.variables
            self._accumulating[number] = conditions is not None and all(
                c.evaluate(variables) for c in conditions
            )
            earlier, last = self._packed[number]
            self._packed[number] = earlier, max(now, last) + cycles
            return now

        return timer

    def _gather(self, cost: Move) -> Timer:
        alone = cost.held or 0
        if not cost.packets:
            return lambda worker, now: now + alone
        sources = cost.spread

        def timer(worker: Worker, now: float) -> float:
            read = self.network.read(worker.core.place, cost.noc, sources, cost.packet_bytes, now)
            return max(now + alone, read.arrived)

        return timer
