"""What one run of each op of a device program costs on an idle chip.

The timed engine, the planner's closed form and the profiler all read these, and add only how ops wait for
each other and share the NoCs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.engine.instances import ByCore, Runs, by_core, locate, runs_of, tile_runs_of
from tkc.backends.machine.engine.packing import Seating
from tkc.backends.machine.timing.compute import ComputeCost, compute_cycles, skipped_cycles
from tkc.backends.machine.timing.fabric import Direction, Pages
from tkc.backends.machine.timing.mover import (
    AWAIT_STORES_CYCLES,
    gather_cycles,
    pieces_of,
    shuffle_cycles,
    zero_padding_cycles,
)
from tkc.backends.machine.timing.pages import scattered
from tkc.backends.machine.timing.routes import Core, Rect
from tkc.backends.machine.timing.rows import element_runs_of, row_move
from tkc.backends.machine.timing.transfer_time import multicast_cycles, transfer_cycles
from tkc.base.formats import TILE
from tkc.dialects import cb, dst, noc, semaphore, tile
from tkc.dialects.base import Op, ops_in, variables_of
from tkc.dialects.dst.routines import FILL_CYCLES, mask_cycles
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Condition
from tkc.dialects.records import Shape
from tkc.dialects.tile.blocks import TILES, somewhere
from tkc.dialects.tile.values import LANES

_WORD_BYTES = 4
_TAKE_NO_TIME = (
    cb.BufferOp | semaphore.DeclareOp | cb.QueueOp | noc.BarrierOp | semaphore.WaitOp | tile.YieldOp
)
"""Beyond what they wait for."""


class Costs:
    """Those of one program."""

    def __init__(self, program: tile.ProgramOp) -> None:
        kernel = tile.kernel_of(program)
        self.program, self.target, self.tensors = program, kernel.target, kernel.tensors
        self.buffers = cb.buffers_of(program)

    def ops(self) -> list[Op]:
        """Loops, branches and threads only hold other ops, and a `dst.compute` includes its steps."""
        holders = tile.ProgramOp | tile.ThreadOp | tile.ForOp | tile.IfOp
        return [
            op
            for op in ops_in(self.program, Op)
            if isinstance(op.parent_op(), holders) and not isinstance(op, holders)
        ]

    def of(self, op: Operation) -> Work | Compute | Move | Multicast:
        match op:
            case _ if isinstance(op, _TAKE_NO_TIME):
                return _NOTHING
            case dst.ComputeOp():
                return Compute(op)
            case dst.StateOp():
                return Work(self.target.compute.init_cycles)
            case cb.ZeroPaddingOp():
                each = zero_padding_cycles(self.buffers[op.window.data.symbol].dtype.data)
                return Work(AWAIT_STORES_CYCLES, each, Edges(op, op.shape.data, [op.keep.data]))
            case noc.TransferOp() if op.in_place is not None:
                return _NOTHING
            case noc.TransferOp() | noc.GatherOp():
                return Move(op, self)
            case noc.ShuffleOp():
                return Work(shuffle_cycles(op, self.buffers[op.window.data.symbol].dtype.data))
            case noc.RectangleOp():
                return Multicast(op, self)
            case semaphore.IncrementOp():
                return Work(self.target.noc.l1_write_issue_cycles + self.target.noc.page_address_cycles)
            case _:
                raise NotImplementedError(f"{op.name} has no cost")


class Edges:
    """The tiles of a block that have padding, once for each set of upper limits that they fail.

    With `weights`, such a tile counts as that many.
    """

    def __init__(
        self, op: Operation, shape: Shape, limits: Sequence[Sequence[Condition]], weights: Sequence[int] = ()
    ) -> None:
        self._op, self._shape, self._limits, self._weights = op, shape, limits, weights or [1] * len(limits)
        used = frozenset[str]().union(*(condition.variables for each in limits for condition in each))
        self._names = sorted(name for name in used - LANES - TILES if name[0] != "@")
        self._known: dict[tuple[int, ...], int] = {}

    def at(self, variables: Mapping[str, int]) -> int:
        if (key := tuple([variables[name] for name in self._names])) not in self._known:
            self._known[key] = int(self._count(variables, 1)[0])
        return self._known[key]

    def means(self, program: tile.ProgramOp) -> ByCore:
        """Over each core's runs."""
        tables = list(runs_of(self._op, frozenset(self._names)))
        counted = (
            Runs(runs.values, runs.times * self._count(runs.values, len(runs.times))) for runs in tables
        )
        return by_core(program, counted) / np.maximum(1, by_core(program, tables))

    def _count(self, variables: Mapping[str, Any], runs: int) -> Any:
        values: dict[str, Any] = {name: np.reshape(variables[name], (-1, 1, 1)) for name in self._names}
        values[TILE_ROW], values[TILE_COL] = np.indices(self._shape, sparse=True)
        total = np.zeros(runs, np.int64)
        for keep, weight in zip(self._limits, self._weights, strict=True):
            whole = np.ones((runs, *self._shape), np.bool_)
            for condition in keep:
                corner = {lane: (TILE - 1) * ((condition.lhs.stride(lane) or 0) > 0) for lane in (ROW, COL)}
                whole &= condition.evaluate(values | corner)
            total += weight * (~whole).sum(axis=(1, 2))
        return total


class Work:
    """Its thread is busy, and for longer with each tile that has padding."""

    def __init__(self, cycles: float, per_edge: float = 0, edges: Edges | None = None) -> None:
        self.cycles, self.per_edge, self.edges = cycles, per_edge, edges

    def means(self, program: tile.ProgramOp) -> ByCore | float:
        return self.cycles + (self.per_edge * self.edges.means(program) if self.edges else 0)


_NOTHING = Work(0)


class Compute:
    def __init__(self, op: dst.ComputeOp) -> None:
        steps = (step for step in op.body.ops if isinstance(step, dst.MaskOp | dst.ChooseOp))
        limits = [(step, limit) for step in steps for limit in step.keep.data]
        keeps: list[Sequence[Condition]] = [[limit] for _, limit in limits]
        weights = [mask_cycles(*each) for each in limits]
        for step, limit in limits:
            if isinstance(step, dst.MaskOp):
                keeps.append([somewhere(limit)])
                weights.append(FILL_CYCLES - mask_cycles(step, limit))
        for step in op.body.ops:
            if isinstance(step, dst.SfpuOp) and step.only_if is not None:
                keeps.append(step.only_if.data)
                weights.append(-skipped_cycles(step))
        self.op, self.edges = op, Edges(op, op.shape.data, keeps, weights) if keeps else None
        """It counts the cycles of the masks, less those of the loops that are skipped."""

        @cache
        def cycles(accumulating: bool, edges: int) -> ComputeCost:
            return compute_cycles(op, accumulating=accumulating, masking=edges)

        self.cycles = cycles

    def mean_edges(self, program: tile.ProgramOp) -> int:
        """On the core that has most."""
        return math.ceil(self.edges.means(program).max() - 0.5) if self.edges else 0


class Move:
    """Packets between a tensor and a buffer."""

    def __init__(self, op: noc.TransferOp | noc.GatherOp, costs: Costs) -> None:
        self.op, self.target, self.noc = op, costs.target, tile.thread_of(op).noc
        self.storage = storage = costs.tensors[op.tensor.data.symbol].storage
        self.direction: Direction = "write" if isinstance(op, noc.WriteOp) else "read"
        self.held: float | None = None
        """For how long it keeps its data mover, if that must put the packets' contents in their places."""
        self.seating, tiles = Seating.of(op), op.shape.data.tiles
        if isinstance(op, noc.GatherOp):
            per_tile, self.packet_bytes = pieces_of(op)
            self.packets, self.held = tiles * per_tile, gather_cycles(op) + AWAIT_STORES_CYCLES
        elif self.seating is not None:
            self.packets, self.packet_bytes = 1, tiles * storage.tensor.dtype.tile_bytes
        elif storage.row_major:
            self.packets, self.packet_bytes, self.held = row_move(op, storage)
        else:
            per_tile, self.packet_bytes = op.packets(storage.tensor.dtype)
            self.packets = tiles * per_tile

    @property
    def spread(self) -> Pages:
        """Its packets, if they are spread evenly over the tensor."""
        return scattered(self.packets, self.storage, self.target)

    def cycles(self, core: Core, pages: Pages | None = None) -> float:
        """Until its barrier returns."""
        if self.held is not None:
            return self.held
        return transfer_cycles(
            self.target, core, self.noc, self.direction, pages or self.spread, self.packet_bytes
        )

    def bytes_by_core(self, program: tile.ProgramOp) -> ByCore:
        """Of all its runs, exactly."""
        op, storage, each = self.op, self.storage, self.packets * self.packet_bytes
        tables: Iterable[Runs] = runs_of(op)
        if isinstance(op, noc.TransferOp) and op.in_place is not None:
            each = 0
        elif isinstance(op, noc.TransferOp) and storage.row_major:
            tables, each = element_runs_of(op, storage), storage.element_bytes
        elif isinstance(op, noc.TransferOp) and self.seating is not None:
            corner, blocks = {TILE_ROW: 0, TILE_COL: 0}, runs_of(op, variables_of(op))
            tables = (runs.select(locate(op, storage, {**runs.values, **corner})[1]) for runs in blocks)
        elif isinstance(op, noc.TransferOp) and op.clipped is not None:
            tables = (runs.select(locate(op, storage, runs.values)[1]) for runs in tile_runs_of(op))
            each //= op.shape.data.tiles
        return by_core(program, tables) * each


class Multicast:
    """Of tiles, or of a semaphore's word, which is first stored and read back."""

    def __init__(self, op: noc.RectangleOp, costs: Costs) -> None:
        self.op, self.target, self.noc = op, costs.target, tile.thread_of(op).noc
        self.loopback, self.is_flag = op.loopback is not None, not isinstance(op, noc.MulticastOp)
        self.nbytes, self.linked, self.storing = _WORD_BYTES, False, AWAIT_STORES_CYCLES
        if isinstance(op, noc.MulticastOp):
            self.nbytes = op.tiles.data * costs.buffers[op.window.data.symbol].dtype.data.tile_bytes
            self.linked, self.storing = op.linked is not None, 0

    def cycles(self, core: Core, variables: Mapping[str, int]) -> float:
        """A flag that is linked to its data only follows that, which pays for the path."""
        earlier = self.op.prev_op
        earlier = earlier.prev_op if isinstance(earlier, noc.FlushOp) else earlier
        if self.is_flag and isinstance(earlier, noc.MulticastOp) and earlier.linked is not None:
            return self.storing + self.target.noc.l1_write_issue_cycles
        x0, y0, x1, y1 = (int(corner.evaluate(variables)) for corner in self.op.rectangle.data)
        rectangle: Rect = x0, y0, x1, y1
        flags = {"loopback": self.loopback, "linked": self.linked}
        return self.storing + multicast_cycles(self.target, core, self.noc, rectangle, self.nbytes, **flags)
