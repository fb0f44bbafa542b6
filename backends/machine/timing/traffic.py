"""Exactly how much a program moves, counted without running it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tkc.backends.machine.engine.instances import by_core, runs_of
from tkc.backends.machine.timing.cost import Costs, Move, Multicast
from tkc.dialects import noc
from tkc.dialects.base import Op, ops_in
from tkc.dialects.tile import ProgramOp


class Traffic(NamedTuple):
    dram_read_bytes: int = 0
    dram_write_bytes: int = 0
    noc_bytes: int = 0  # all tile data put on the NoCs, with a multicast counted once
    multicasts: int = 0  # of data, not of semaphores


def total(parts: Iterable[Traffic]) -> Traffic:
    return Traffic(*map(sum, zip(*parts, strict=True)))


def traffic_of(program: ProgramOp) -> Traffic:
    costs, parts = Costs(program), list[Traffic]()
    for op in ops_in(program, Op):
        if isinstance(op, noc.MulticastOp):
            times = int(by_core(program, runs_of(op)).sum())
            parts.append(Traffic(noc_bytes=times * Multicast(op, costs).nbytes, multicasts=times))
        elif isinstance(op, noc.TransferOp | noc.GatherOp):
            nbytes = int((move := Move(op, costs)).bytes_by_core(program).sum())
            dram = 0 if move.storage.memory.in_l1 else nbytes
            parts.append(Traffic(0, dram, nbytes) if move.direction == "write" else Traffic(dram, 0, nbytes))
    return total(parts)
