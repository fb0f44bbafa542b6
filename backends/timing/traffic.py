"""Exactly how much a program moves, counted without running it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from tkc.backends.engine.instances import Runs, locate, runs_of, tile_runs_of
from tkc.backends.timing.mover import pieces_of
from tkc.backends.timing.rows import element_runs_of
from tkc.dialects import cb, noc
from tkc.dialects.records import Storage
from tkc.dialects.tile import ProgramOp, kernel_of


class Traffic(NamedTuple):
    dram_read_bytes: int = 0
    dram_write_bytes: int = 0
    noc_bytes: int = 0  # all tile data put on the NoCs, with a multicast counted once
    multicasts: int = 0  # of data, not of semaphores


def total(parts: Iterable[Traffic]) -> Traffic:
    return Traffic(*map(sum, zip(*parts, strict=True)))


def traffic_of(program: ProgramOp) -> Traffic:
    tensors, buffers = kernel_of(program).tensors, cb.buffers_of(program)
    parts: list[Traffic] = []
    for op in program.walk():
        if isinstance(op, noc.MulticastOp):
            times = _count(runs_of(op))
            nbytes = op.tiles.data * buffers[op.window.data.symbol].dtype.data.tile_bytes
            parts.append(Traffic(noc_bytes=times * nbytes, multicasts=times))
        elif isinstance(op, noc.TransferOp | noc.GatherOp):
            storage = tensors[op.tensor.data.symbol].storage
            moves, each_bytes = moves_of(op, storage)
            nbytes = _count(moves) * each_bytes
            dram = 0 if storage.memory.in_l1 else nbytes
            parts.append(
                Traffic(0, dram, nbytes) if isinstance(op, noc.WriteOp) else Traffic(dram, 0, nbytes)
            )
    return total(parts)


def _count(tables: Iterable[Runs]) -> int:
    return sum(int(runs.times.sum()) for runs in tables)


def moves_of(op: noc.TransferOp | noc.GatherOp, storage: Storage) -> tuple[Iterable[Runs], int]:
    """The runs of an op, or of its tiles if it leaves some out, and the bytes that each moves."""
    tiles = op.shape.data.tiles
    if isinstance(op, noc.GatherOp):
        pieces = pieces_of(op)
        return runs_of(op), tiles * pieces.per_tile * pieces.nbytes
    if storage.row_major:
        return element_runs_of(op, storage), storage.element_bytes
    tile_bytes = math.prod(op.packets(storage.tensor.dtype))
    if op.clipped is None:
        return runs_of(op), tiles * tile_bytes
    return (runs.select(locate(op, storage, runs.values)[1]) for runs in tile_runs_of(op)), tile_bytes
