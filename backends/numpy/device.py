"""Gives the engine's run of a device program its data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.engine import Observer, Step, Transfer, Watcher, Worker
from tkc.backends.numpy import tiles
from tkc.backends.numpy.buffers import Buffers
from tkc.backends.numpy.compute import COMPUTE_MEANINGS, Arithmetic, ComputeFrame
from tkc.backends.numpy.memory import Memory, poisoned
from tkc.base.diagnostics import error
from tkc.base.formats import TILE
from tkc.base.rounding import Array
from tkc.dialects import cb, noc
from tkc.dialects.base import span_of

Landing = Callable[[], None]
"""Writes what a transfer read when it left."""


class DataObserver(Observer):
    """A transfer reads its source when it leaves and writes when it lands, so a race gives wrong data."""

    def __init__(self, memory: Memory, arithmetic: Arithmetic) -> None:
        self.memory = memory
        self.buffers = Buffers(arithmetic.program)
        self.formats = {name: op.dtype.data for name, op in cb.buffers_of(arithmetic.program).items()}
        self._compute = ComputeFrame(memory, self.buffers, arithmetic)
        self._in_flight: dict[Transfer, Landing] = {}

    def watch(self, step: Step) -> Watcher | None:
        if type(step.op) in COMPUTE_MEANINGS:
            return partial(self._compute.execute, step.op)
        meaning = MOVER_MEANINGS.get(type(step.op))
        return None if meaning is None else partial(meaning, self, step.op)

    def left(self, transfer: Transfer) -> None:
        if meaning := TRANSFER_MEANINGS.get(type(transfer.step.op)):
            self._in_flight[transfer] = meaning(self, transfer.step.op, transfer)

    def landed(self, transfer: Transfer) -> None:
        if landing := self._in_flight.pop(transfer, None):
            landing()


def _ends(data: DataObserver, op: noc.TransferOp, transfer: Transfer) -> tuple[Array, Array, Array]:
    """A transfer's slots, which of them have a tile inside the tensor, and the pages of those."""
    tensor, shape = data.memory.tensors[op.tensor.data.symbol], op.shape.data
    inside, pages = tensor.pages_at(tiles.for_tiles(op.tensor.data.index, shape, transfer.variables), shape)
    if op.clipped is None and pages.size < shape.tiles:
        message = f"core {transfer.worker.core.place} moves a tile that is outside `{tensor.name}`"
        raise error(message, span_of(op), "correct the index, or mark the transfer `clipped`")
    return data.buffers.slots(op, op.window.data, transfer.start, shape, transfer.variables), inside, pages


def _read(data: DataObserver, op: noc.ReadOp, transfer: Transfer) -> Landing:
    slots, inside, pages = _ends(data, op, transfer)
    tensor = data.memory.tensors[op.tensor.data.symbol]
    buffer, payload = data.buffers.of(transfer.worker.core, op.window.data.symbol), tensor.pages[pages]
    if op.pieces is not None:
        is_read = tiles.bytes_of_tile(op.pieces.data, op.packets(tensor.dtype)[1], tensor.dtype.tile_bytes)
        payload = np.where(is_read, payload, poisoned((), tensor.dtype))

    def land() -> None:
        if pages.size < slots.size:
            buffer[slots[~inside]] = poisoned((TILE, TILE), tensor.dtype)
        buffer[slots[inside]] = payload

    return land


def _write(data: DataObserver, op: noc.WriteOp, transfer: Transfer) -> Landing:
    slots, inside, pages = _ends(data, op, transfer)
    payload = data.buffers.of(transfer.worker.core, op.window.data.symbol)[slots[inside]]
    return partial(data.memory.tensors[op.tensor.data.symbol].write_pages, pages, payload)


def _multicast(data: DataObserver, op: noc.MulticastOp, transfer: Transfer) -> Landing:
    name, first = op.window.data.symbol, transfer.start + op.window.data.position.evaluate(transfer.variables)
    slots = data.buffers.checked(op, name, first + np.arange(op.tiles.data))
    payload = data.buffers.of(transfer.worker.core, name)[slots]

    def land() -> None:
        for core in transfer.receivers:
            data.buffers.of(core, name)[first : first + len(payload)] = payload

    return land


def _reserved(
    data: DataObserver, op: noc.GatherOp | noc.ShuffleOp | cb.ZeroPaddingOp, worker: Worker
) -> tuple[Array, Array]:
    """The buffer that an op fills, and the slots."""
    window, core = op.window.data, worker.core
    slots = data.buffers.slots(op, window, core.buffers[window.symbol].back, op.shape.data, worker.variables)
    return data.buffers.of(core, window.symbol), slots


def _gather(data: DataObserver, op: noc.GatherOp, worker: Worker) -> None:
    core, shape = worker.core, op.shape.data
    lookups: list[Array] = []
    for window in op.lookup_windows:
        slots = data.buffers.slots(op, window, core.buffers[window.symbol].front, shape, worker.variables)
        lookups.append(data.buffers.of(core, window.symbol)[slots])
    locate = partial(tiles.for_elements, op.tensor.data.index, shape, worker.variables)
    tensor = data.memory.tensors[op.tensor.data.symbol]
    pages = tensor.pages
    if op.table is not None:
        name = op.table.data.symbol
        first = core.buffers[name].front + op.table.data.position.evaluate(worker.variables)
        pages = data.buffers.of(core, name)[first:]
    buffer, slots = _reserved(data, op, worker)
    buffer[slots] = tiles.gathered(op, tensor, pages, locate, lookups)


def _shuffle(data: DataObserver, op: noc.ShuffleOp, worker: Worker) -> None:
    name, held = op.panel.data.symbol, op.held.data
    first = worker.core.buffers[name].front + op.panel.data.position.evaluate(worker.variables)
    panel = data.buffers.of(worker.core, name)[data.buffers.checked(op, name, first + np.arange(held.tiles))]
    dtype = data.formats[name]
    buffer, slots = _reserved(data, op, worker)
    buffer[slots] = tiles.shuffled(
        op, panel.reshape(*held, TILE, TILE), dtype, op.shape.data, worker.variables
    )


def _zero_padding(data: DataObserver, op: cb.ZeroPaddingOp, worker: Worker) -> None:
    buffer, slots = _reserved(data, op, worker)
    buffer[slots] = tiles.mask(buffer[slots], op.keep.data, 0, op.shape.data, worker.variables)


TRANSFER_MEANINGS: Mapping[type[Operation], Callable[[DataObserver, Any, Transfer], Landing]] = {
    noc.ReadOp: _read,
    noc.WriteOp: _write,
    noc.MulticastOp: _multicast,
}

MOVER_MEANINGS: Mapping[type[Operation], Callable[[DataObserver, Any, Worker], None]] = {
    noc.GatherOp: _gather,
    noc.ShuffleOp: _shuffle,
    cb.ZeroPaddingOp: _zero_padding,
}
"""What a data mover does itself, at once."""
