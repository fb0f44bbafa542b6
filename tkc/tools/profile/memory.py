"""What is in L1 and in DRAM while each program runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tkc.backends.machine.engine.instances import Runs, by_core, runs_of
from tkc.backends.machine.engine.memory import tensor_dram_bytes, tensor_l1_bytes
from tkc.dialects import cb, noc
from tkc.dialects.base import ops_in, variables_of
from tkc.dialects.records import Role
from tkc.dialects.tile import ProgramOp, TensorOp, kernel_of
from tkc.tools.profile.activity import tensor_transfers


class Holds(StrEnum):
    INPUT = "input buffers"
    KEPT = "kept panels"
    INTERMEDIATE = "intermediates"
    OUTPUT = "output buffers"
    TENSOR = "L1 tensors"
    ARGUMENT = "arguments"
    TEMPORARY = "temporaries"


@dataclass(frozen=True)
class Allocation:
    name: str
    kind: Holds
    nbytes: int
    unfilled_bytes: int = 0
    """The end of a buffer that no core ever reaches, because fewer tiles pass through than it holds."""


@dataclass(frozen=True)
class Peak:
    nbytes: int
    capacity: int
    program: str
    """The first in which the peak is reached."""
    by_kind: dict[Holds, int]


def l1_allocations(program: ProgramOp, tensors: Iterable[TensorOp]) -> list[Allocation]:
    """Of one core. Buffers are in address order from the bottom of L1, and tensors lie at its top."""
    kinds, pushed, target = _kinds(program), _most_pushed(program), kernel_of(program).target
    buffers = [
        Allocation(
            name,
            kinds.get(name, Holds.INTERMEDIATE),
            op.bytes,
            max(0, op.bytes - pushed[name] * op.dtype.data.tile_bytes) if name in pushed else 0,
        )
        for name, op in cb.buffers_of(program).items()
    ]
    return buffers + [
        Allocation(op.symbol.data, Holds.TENSOR, nbytes)
        for op in tensors
        if (nbytes := tensor_l1_bytes(op.storage, target))
    ]


def dram_allocations(tensors: Iterable[TensorOp]) -> list[Allocation]:
    kinds = {Role.TEMPORARY: Holds.TEMPORARY}
    return [
        Allocation(op.symbol.data, kinds.get(op.role.data, Holds.ARGUMENT), nbytes)
        for op in tensors
        if (nbytes := tensor_dram_bytes(op.storage, kernel_of(op).target))
    ]


def peak_of(programs: Iterable[tuple[str, list[Allocation]]], capacity: int) -> Peak:
    peaks: list[Peak] = []
    for name, allocations in programs:
        sizes = Counter[Holds]()
        for allocation in allocations:
            sizes[allocation.kind] += allocation.nbytes
        peaks.append(Peak(sizes.total(), capacity, name, dict(sizes.most_common())))
    return max(peaks, key=lambda peak: peak.nbytes, default=Peak(0, capacity, "", {}))


def _kinds(program: ProgramOp) -> dict[str, Holds]:
    kinds = {op.scratch.data: Holds.INPUT for op in ops_in(program, noc.GatherOp) if op.scratch}
    for op in tensor_transfers(program):
        kinds[op.window.data.symbol] = Holds.OUTPUT if isinstance(op, noc.WriteOp) else Holds.INPUT
    # A panel is filled block by block, and given back whole.
    blocks = {op.buffer.data: op.tiles.data.offset for op in ops_in(program, cb.PushOp)}
    pops = ops_in(program, cb.PopOp)
    return kinds | {
        op.buffer.data: Holds.KEPT for op in pops if op.tiles.data.offset > blocks[op.buffer.data]
    }


def _most_pushed(program: ProgramOp) -> dict[str, int]:
    """The tiles that pass through each buffer, on the core that has most."""
    totals = {op.buffer.data: np.zeros(program.grid.data) for op in ops_in(program, cb.PushOp)}
    for op in ops_in(program, cb.PushOp):
        tables = runs_of(op, variables_of(op))
        totals[op.buffer.data] += by_core(
            program, (Runs(t.values, t.times * t.column(op.tiles.data)) for t in tables)
        )
    return {name: int(tiles.max()) for name, tiles in totals.items()}
