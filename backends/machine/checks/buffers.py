"""What each op does to the windows of its buffers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.backends.machine.checks.fault import fault
from tkc.backends.machine.checks.footprint import Footprint, block
from tkc.backends.machine.checks.order import Arrival, History
from tkc.backends.machine.checks.transfers import TransferRules
from tkc.backends.machine.checks.windows import Hold, Windows
from tkc.backends.machine.engine import steps
from tkc.backends.machine.engine.runtime import Machine, Observer, Step, Watcher, Worker
from tkc.backends.machine.engine.state import FLUSHES, READS, WRITES, Variables
from tkc.base.formats import TILE
from tkc.dialects import cb, dst, noc
from tkc.dialects.base import accesses_of, ops_in
from tkc.dialects.index import COL, ROW, TILE_COL, Expr
from tkc.dialects.records import Access
from tkc.dialects.tile import kernel_of

Switch = dst.AccumulateOp | dst.OverwriteOp

_QUEUE_RULES: dict[type[Step], Callable[[Windows, Operation, int, History], None]] = {
    steps.Reserve: Windows.reserve,
    steps.Push: Windows.push,
    steps.Wait: Windows.wait,
    steps.Pop: Windows.pop,
}
_LANES = {ROW: TILE, COL: TILE}


class _Pack(NamedTuple):
    footprint: Footprint
    switch: Switch | None  # the last one before it in the same body
    sums: bool
    is_block_float: bool


class BufferRules(Observer):
    def __init__(self, histories: Sequence[History], transfers: TransferRules) -> None:
        self._histories, self._movers = histories, transfers.movers
        self._accumulating: list[Operation | None] = [None] * len(histories)

    def start(self, machine: Machine) -> None:
        self._declared = cb.buffers_of(machine.program)
        cores = machine.cores.values()
        self._windows = {name: {core: Windows(name, core) for core in cores} for name in self._declared}

    def summary(self) -> Hashable:
        windows = tuple([each.summary() for by_core in self._windows.values() for each in by_core.values()])
        return windows, tuple(self._accumulating)

    def watch(self, step: Step) -> Watcher | None:
        if isinstance(step, steps.QueueStep):
            # `positions.py` shows that a buffer of integers never changes once it is full.
            return None if isinstance(step.op, cb.IntegersOp) else self._queue_op(step)
        match op := step.op:
            case dst.ComputeOp():
                return self._compute(op)
            case dst.AccumulateOp() | dst.OverwriteOp():
                return lambda worker: self._switch(op, worker)
            case noc.ReadOp():
                return self._read(op, step)
            case noc.WriteOp():
                return self._write(op, step)
            case noc.MulticastOp() if isinstance(step, steps.Multicast):
                return self._multicast(op, step)
            case noc.GatherOp() | noc.ShuffleOp() | cb.ZeroPaddingOp():
                return self._scalar_work(op)
            case _:
                return None

    def finish(self, machine: Machine) -> None:
        for worker, switch in zip(machine.workers, self._accumulating, strict=True):
            if switch is not None:
                raise fault(switch, worker.core.place, "accumulation is left on", "end with `dst.overwrite`")
        kept = {op.buffer.data for op in ops_in(machine.program, cb.IntegersOp)}
        for name, by_core in self._windows.items():
            for core, windows in by_core.items():
                if windows.reserved:
                    problem = f"{windows.reserved} reserved tiles of `{name}` are never pushed"
                    raise fault(windows.reserves[-1][2], core.place, problem, "add a `cb.push`")
                left = windows.queue.filled - windows.queue.pops.value
                if windows.last_push and left and name not in kept:
                    problem = f"{left} tiles pushed to `{name}` are never popped"
                    raise fault(windows.last_push, core.place, problem, "pushes and pops must balance")

    def _footprint(self, op: Operation, access: Access, extents: Mapping[str, int]) -> Footprint:
        return Footprint(op, access, extents, self._declared[access.symbol].tiles.data)

    def _queue_op(self, step: steps.QueueStep) -> Watcher:
        rule, windows, histories = _QUEUE_RULES[type(step)], self._windows[step.buffer], self._histories
        op, tiles = step.op, step.tiles
        return lambda worker: rule(
            windows[worker.core], op, tiles(worker.variables), histories[worker.number]
        )

    def _read(self, op: noc.ReadOp, step: Step) -> Watcher:
        footprint, tiles = self._footprint(op, op.window.data, block(op.shape.data)), op.shape.data.tiles
        by_core, movers = self._windows[footprint.buffer], self._movers[step.thread]

        def read(worker: Worker) -> None:
            windows, mover = by_core[worker.core], movers[worker.number]
            mask = windows.reserved_tiles(footprint, worker.variables)
            if mask.bit_count() < tiles:
                raise fault(op, worker.core.place, f"two tiles are read into one slot of `{windows.name}`")
            windows.write(op, mask, mover.history, worker.core, mover.next_barrier(READS, op))

        return read

    def _write(self, op: noc.WriteOp, step: Step) -> Watcher:
        footprint = self._footprint(op, op.window.data, block(op.shape.data))
        by_core, movers = self._windows[footprint.buffer], self._movers[step.thread]

        def write(worker: Worker) -> None:
            windows = by_core[worker.core]
            mask = windows.awaited_tiles(footprint, worker.variables)
            windows.sources.append((mask, op, movers[worker.number].next_barrier(FLUSHES, op)))

        return write

    def _multicast(self, op: noc.MulticastOp, step: steps.Multicast) -> Watcher:
        tiles = Access(step.buffer, (op.window.data.position + Expr.of(TILE_COL),))
        footprint = self._footprint(op, tiles, {TILE_COL: op.tiles.data})
        by_core, movers = self._windows[step.buffer], self._movers[step.thread]

        def multicast(worker: Worker) -> None:
            source, mover = by_core[worker.core], movers[worker.number]
            mask, history = source.reserved_tiles(footprint, worker.variables), mover.history
            source.check_written(op, mask, "multicast", "read it first")
            source.check_free(op, mask, history, worker.core, changes=False)
            flush, barrier = mover.next_barrier(FLUSHES, op), mover.next_barrier(WRITES, op)
            arrival = Arrival(barrier)
            mover.unflagged.setdefault(step.rectangle(worker), []).append((flush, arrival))
            source.holds.append(Hold(mask, op, Arrival(barrier) if step.loopback else flush, step.loopback))
            for core in step.receivers(worker):
                if core is not worker.core:
                    _deliver(op, mask, source, by_core[core], history, arrival)

        return multicast

    def _scalar_work(self, op: noc.GatherOp | noc.ShuffleOp | cb.ZeroPaddingOp) -> Watcher:
        extents = block(op.shape.data) | _LANES
        is_gather = isinstance(op, noc.GatherOp)
        lookups = [
            self._footprint(op, lookup, extents) for lookup in (op.lookup_windows if is_gather else ())
        ]
        if is_gather and op.table is not None:
            table, storage = op.table.data, kernel_of(op).tensors[op.tensor.data.symbol].storage
            pages = Access(table.symbol, (table.position + Expr.of(TILE_COL),))
            lookups.append(self._footprint(op, pages, {TILE_COL: storage.pages}))
        if isinstance(op, noc.ShuffleOp):
            panel = Access(op.panel.data.symbol, (op.panel.data.position + Expr.of(TILE_COL),))
            lookups.append(self._footprint(op, panel, {TILE_COL: op.held.data.tiles}))
        footprint = self._footprint(op, op.window.data, extents)

        def work(worker: Worker) -> None:
            for lookup in lookups:
                self._windows[lookup.buffer][worker.core].awaited_tiles(lookup, worker.variables)
            windows, history = self._windows[footprint.buffer][worker.core], self._histories[worker.number]
            mask = windows.reserved_tiles(footprint, worker.variables)
            if isinstance(op, cb.ZeroPaddingOp):
                windows.check_written(op, mask, "padded", "read it first")
            windows.write(op, mask, history, worker.core, history.now())

        return work

    def _switch(self, op: Switch, worker: Worker) -> None:
        self._accumulating[worker.number] = op if _turns_on(op, worker.variables) else None

    def _compute(self, op: dst.ComputeOp) -> Watcher:
        operands: list[Footprint] = []
        packs: list[_Pack] = []
        last_switch: Switch | None = None
        for step in op.body.ops:
            depth = step.terms_along_k if isinstance(step, dst.StepOp) else 1
            footprints = [
                self._footprint(step, each, block(op.shape.data, depth)) for each in accesses_of(step)
            ]
            if isinstance(step, Switch):
                last_switch = step
            elif isinstance(step, dst.PackOp):
                dtype = self._declared[step.window.data.symbol].dtype.data
                packs.append(_Pack(footprints[0], last_switch, step.summed is not None, dtype.is_block_float))
            else:
                operands += footprints
        # From the second subblock on, a pack before the body's first switch comes after its last.
        carried = last_switch if op.shape.data != op.subblock.data else None

        def compute(worker: Worker) -> None:
            core, variables, history = worker.core, worker.variables, self._histories[worker.number]
            for operand in operands:
                self._windows[operand.buffer][core].awaited_tiles(operand, variables)
            was_on = self._accumulating[worker.number] is not None or _turns_on(carried, variables)
            for footprint, switch, sums, is_block_float in packs:
                windows, pack = self._windows[footprint.buffer][core], footprint.op
                mask = windows.reserved_tiles(footprint, variables)
                adds = was_on if switch is None else _turns_on(switch, variables)
                if is_block_float and (adds or sums):
                    problem = f"the packer cannot add to `{windows.name}`, which holds block floats"
                    raise fault(pack, core.place, problem, "accumulate in bf16 or f32, and then convert")
                if adds and sums:
                    problem = "a `summed` pack finds the packer adding"
                    raise fault(pack, core.place, problem, "use `dst.overwrite`")
                if adds:
                    windows.check_written(pack, mask, "added to", "the first pack must overwrite")
                windows.write(pack, mask, history, core, history.now())
            if last_switch is not None:
                self._switch(last_switch, worker)

        return compute


def _turns_on(op: Switch | None, variables: Variables) -> bool:
    return isinstance(op, dst.AccumulateOp) and all(each.evaluate(variables) for each in op.conditions.data)


def _deliver(
    op: Operation, mask: int, source: Windows, to: Windows, history: History, arrival: Arrival
) -> None:
    """A multicast writes the sender's slots, wherever the receiver's window is."""
    theirs, ours = to.queue.back, source.queue.back
    mask = (mask << ours) >> theirs if (mask << ours) % (1 << theirs) == 0 else -1
    if mask >> to.reserved == 0:
        needed = mask.bit_length()
        for size, reserved_at, _ in to.reserves:
            if size >= needed and history.follows(reserved_at):
                to.write(op, mask, history, source.core, arrival)
                return
    problem = f"a multicast may land in `{to.name}` on core {to.core.place} before that core has reserved it"
    if theirs != ours:
        problem += f": the window is at slot {ours} here and at slot {theirs} there"
    help = "each receiver must reserve and then signal, and the sender must wait for all of them"
    raise fault(op, source.core.place, problem, help)
