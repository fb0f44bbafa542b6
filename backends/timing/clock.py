"""The clock that gives the engine modelled times."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from tkc.backends.engine import steps
from tkc.backends.engine.runtime import Clock, Courier, Machine, Moments, Step, Timer, Transfer, Worker
from tkc.backends.engine.state import Variables
from tkc.backends.timing.compute import ComputeCost, compute_cycles, padded_tiles
from tkc.backends.timing.mover import AWAIT_STORES_CYCLES, gather_cycles, pieces_of, zero_padding_cycles
from tkc.backends.timing.network import Network
from tkc.backends.timing.pages import PageFinder, scattered
from tkc.backends.timing.rows import row_move
from tkc.dialects import cb, dst, noc
from tkc.dialects.base import ops_in
from tkc.dialects.index import Condition
from tkc.dialects.records import Shape
from tkc.dialects.tile import kernel_of
from tkc.dialects.tile.values import LANES
from tkc.placement import Thread

_WORD_BYTES = 4


class TimedClock(Clock):
    """Times one program after another, each on an idle chip. `network` is that of the latest."""

    def start(self, machine: Machine) -> None:
        self.network = Network(machine.target)
        self._target = machine.target
        self._tensors = kernel_of(machine.program).tensors
        self._buffers = cb.buffers_of(machine.program)
        self._packer_free = [0.0] * len(machine.workers)
        self._accumulating = [False] * len(machine.workers)

    def work(self, step: Step) -> Timer | None:
        match op := step.op:
            case dst.ComputeOp():
                return self._compute(op)
            case dst.AccumulateOp():
                return self._switch(op.conditions.data)
            case dst.OverwriteOp():
                return self._switch(None)
            case dst.StateOp():
                cycles = self._target.compute.init_cycles
                return lambda worker, now: now + cycles
            case noc.GatherOp():
                return self._gather(op, step.thread.noc)
            case cb.ZeroPaddingOp():
                padded = _padded_tiles(op.shape.data, op.keep.data)
                cycles = zero_padding_cycles(self._buffers[op.window.data.symbol].dtype.data)
                return lambda worker, now: now + cycles * padded(worker.variables) + AWAIT_STORES_CYCLES
            case _:
                return None

    def push(self, step: Step) -> Timer | None:
        packer_free = self._packer_free
        return (lambda worker, now: packer_free[worker.number]) if step.thread is Thread.COMPUTE else None

    def send(self, step: Step) -> Courier:
        network, which = self.network, step.thread.noc
        if isinstance(step, steps.RectangleSend):
            return self._multicast(step)
        if not isinstance(op := step.op, noc.TransferOp):
            return lambda transfer, now: Moments(
                *network.increment(transfer.worker.core.place, which, transfer.receivers[0].place, now)
            )
        storage = self._tensors[op.tensor.data.symbol].storage
        find, (_, page_bytes) = PageFinder(op, storage, self._target), op.packets(storage.tensor.dtype)
        move = network.read if isinstance(op, noc.ReadOp) else network.write
        if storage.row_major:
            rows, tiles = row_move(op, storage), op.shape.data.tiles

            def through_scratch(transfer: Transfer, now: float) -> Moments:
                """The mover is busy until its scratch is free again."""
                if not (inside := sum(count for _, count in find(transfer.variables))):
                    return Moments(now, now, now, now)
                sent = move(transfer.worker.core.place, which, rows.pages, rows.packet_bytes, now)
                free = max(now + rows.cycles * inside / tiles, sent.arrived)
                return Moments(free, free, free, max(free, sent.acknowledged))

            return through_scratch

        def moments(transfer: Transfer, now: float) -> Moments:
            if pages := find(transfer.variables):
                return Moments(*move(transfer.worker.core.place, which, pages, page_bytes, now))
            return Moments(now, now, now, now)

        return moments

    def _multicast(self, step: steps.RectangleSend) -> Courier:
        op, which, loopback = step.op, step.thread.noc, step.loopback
        nbytes, linked, storing = _WORD_BYTES, False, AWAIT_STORES_CYCLES
        if isinstance(op, noc.MulticastOp):
            nbytes = op.tiles.data * self._buffers[op.window.data.symbol].dtype.data.tile_bytes
            linked, storing = op.linked is not None, 0

        def moments(transfer: Transfer, now: float) -> Moments:
            place, rectangle = transfer.worker.core.place, step.rectangle(transfer.worker)
            return Moments(
                *self.network.multicast(
                    place, which, rectangle, nbytes, now + storing, loopback=loopback, linked=linked
                )
            )

        return moments

    def _compute(self, op: dst.ComputeOp) -> Timer:
        masks = [_padded_tiles(op.shape.data, mask.keep.data) for mask in ops_in(op, dst.MaskOp)]
        packer_free, accumulating = self._packer_free, self._accumulating

        @cache
        def cost(accumulates: bool, masked_tiles: int) -> ComputeCost:
            return compute_cycles(op, accumulating=accumulates, masked_tiles=masked_tiles)

        def timer(worker: Worker, now: float) -> float:
            number = worker.number
            masked = sum(mask(worker.variables) for mask in masks) if masks else 0
            free, packer_free[number] = cost(accumulating[number], masked).ends(now, packer_free[number])
            return free

        return timer

    def _switch(self, conditions: Sequence[Condition] | None) -> Timer:
        """The pack thread switches accumulation, once it has drained. The math thread does not wait."""
        cycles = self._target.compute.init_cycles

        def timer(worker: Worker, now: float) -> float:
            number, variables = worker.number, worker.variables
            self._accumulating[number] = conditions is not None and all(
                c.evaluate(variables) for c in conditions
            )
            self._packer_free[number] = max(now, self._packer_free[number]) + cycles
            return now

        return timer

    def _gather(self, op: noc.GatherOp, which: int) -> Timer:
        pieces, tiles = pieces_of(op), op.shape.data.tiles
        alone = tiles * gather_cycles(op) + AWAIT_STORES_CYCLES
        if not pieces.per_tile:
            return lambda worker, now: now + alone
        sources = scattered(
            tiles * pieces.per_tile, self._tensors[op.tensor.data.symbol].storage, self._target
        )

        def timer(worker: Worker, now: float) -> float:
            return max(
                now + alone, self.network.read(worker.core.place, which, sources, pieces.nbytes, now).arrived
            )

        return timer


def _padded_tiles(shape: Shape, keep: Sequence[Condition]) -> Callable[[Variables], int]:
    names = sorted(frozenset[str]().union(*(condition.variables for condition in keep)) - LANES)

    @cache
    def count(*values: int) -> int:
        return padded_tiles(shape, keep, dict(zip(names, values, strict=True)))

    return lambda variables: count(*[variables[name] for name in names])
