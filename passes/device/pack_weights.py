"""`pack-weights`: a `const` tensor is stored as it is read, so that DRAM gives it at the banks' own rate."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tkc.backends.machine.engine.instances import by_core, runs_of
from tkc.backends.machine.engine.packing import Core, Packing, Seating, counters_of, first_tiles, packed_reads
from tkc.backends.machine.timing.fabric import fabric_of
from tkc.backends.machine.timing.routes import noc_at
from tkc.base.formats import TILE, DType
from tkc.base.placement import Layout, Memory
from tkc.base.targets import TARGETS
from tkc.dialects import noc, tile
from tkc.dialects.attributes import CountsAttr, ExprAttr
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Expr, linearise
from tkc.dialects.records import Storage
from tkc.dialects.tile.blocks import TILES
from tkc.passes.base import ProgramPass, remark
from tkc.passes.device.streams.graph import tensor_uses
from tkc.passes.tiling.lanes import row_major

_MOST_GROWTH = 1.25
"""In the reads, for the blocks that reach past an edge or are wanted twice."""
_MOST_UNEVEN = 1.2
"""The busiest bank over the mean. With more, interleaved pages would be as quick."""
_TRIES = 12


@dataclass(frozen=True)
class PackWeights(ProgramPass):
    """Interleaved pages cross the whole chip, one short request at a time, and the links are full before the
    banks are. A packed block is one transfer, from a bank that is near the core that reads it.

    It needs at least as many readers as banks, which read whole blocks of one shape in one program.
    """

    name = "pack-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        super().apply(ctx, op)
        _unpack_shared(tile.kernel_of(op))

    def rewrite(self, program: tile.ProgramOp) -> None:
        tensors, uses = tile.kernel_of(program).tensors, defaultdict[str, list[Operation]](list)
        for op, name, _ in tensor_uses(program) if any(each.is_const for each in tensors.values()) else ():
            uses[name] += [op] * tensors[name].is_const
        for name, ops in uses.items():
            if ops:
                problem = _pack(program, ops, tensors[name].storage)
                remark(ops[0], f"`{name}` is not packed: {problem}" if problem else f"`{name}` is packed")


def _pack(program: tile.ProgramOp, ops: Sequence[Operation], storage: Storage) -> str:
    """Or says why not."""
    reads, target = [op for op in ops if isinstance(op, noc.ReadOp)], tile.kernel_of(program).target
    is_plain = (
        storage == Storage(storage.tensor, Layout.TILED, Memory()) and storage.tensor.dtype is not DType.I32
    )
    is_plain &= storage.shape[-3:] != (target.dram_banks, TILE, TILE)  # It would look packed already.
    if not is_plain or len(reads) < len(ops) or not all(map(_is_whole, reads)):
        return "it is not read from DRAM in whole blocks"
    turns = [math.prod(counters_of(op).values()) for op in reads]
    cores = [
        {core for core in program.cores if counts[core]}
        for counts in (by_core(program, runs_of(op)) for op in reads)
    ]
    tiles = sum(turns) * reads[0].shape.data.tiles
    if len(cores[0]) < target.dram_banks or tiles * target.dram_banks > storage.pages * _MOST_GROWTH:
        return "too few cores share its reads"
    readers = sorted(cores[0])
    is_read = np.hstack([first_tiles(op, storage, readers)[1] for op in reads])
    readers = tuple(core for n, core in enumerate(readers) if is_read[n].any())
    if len(readers) < target.dram_banks or any(each != cores[0] for each in cores):
        return "too few cores share its reads"
    if len(readers) * tiles > storage.pages * _MOST_GROWTH:
        return "several cores read the same tiles"
    seating = _seating(target.name, readers, tile.thread_of(reads[0]).noc, program.crossed_columns)
    blocks = np.bincount(seating.bank(*np.indices((len(readers), sum(turns)))).ravel())
    if blocks.max() > _MOST_UNEVEN * blocks.sum() / target.dram_banks:
        return "it has too few blocks to go round the banks"
    if Packing.of(reads, storage, seating) is None:
        return "its blocks follow no pattern"
    for n, op in enumerate(reads):
        counts = counters_of(op)
        op.turn = ExprAttr(linearise(map(Expr.of, counts), counts.values()) + sum(turns[:n]))
        op.readers = CountsAttr(tuple(place for core in seating.readers for place in core))
    return ""


def _is_whole(op: noc.ReadOp) -> bool:
    """Whether it fills a run of its buffer, and has no tile inside the tensor unless its first is."""
    ranges, index = tile.ranges_at(op), op.tensor.data.index
    known = {CORE_X, CORE_Y, *TILES, *(name for name, (low, _) in ranges.items() if low == 0)}
    if op.pieces is not None or any(not expr.variables <= known for expr in index):
        return False
    steps = [expr.stride(side) for expr in index for side in TILES]
    starts = [expr.substitute({TILE_ROW: 0, TILE_COL: 0}).bounds(ranges)[0] for expr in index]
    is_forward = all(each is not None and each >= 0 for each in (*steps, *starts))
    return is_forward and not (op.window.data.position - row_major(op.shape.data)).variables & TILES


@lru_cache(maxsize=64)
def _seating(chip: str, readers: tuple[Core, ...], usual: int, crossed: tuple[int, ...]) -> Seating:
    """Readers take the seats whose ways cost least. A link costs more, the busier it was in earlier tries."""
    fabric, line = fabric_of(TARGETS[chip]), Seating(readers, TARGETS[chip].dram_banks)
    ways = np.zeros((len(readers), line.banks, len(fabric.links)))
    for (n, core), bank in product(enumerate(readers), range(line.banks)):
        used = fabric.unicast(core, noc_at(core, usual, crossed), "read", ((bank, 1),), 1).resources
        ways[n, bank, used[used < len(fabric.links)]] = 1
    banks = line.bank(*np.indices((len(readers), line.lap)))
    order, prices, tried = (
        np.arange(len(readers)),
        np.ones(len(fabric.links)),
        list[tuple[float, list[int]]](),
    )
    for _ in range(_TRIES):
        _improve(order, (ways @ prices)[:, banks].sum(axis=2))
        loads = ways[order[:, None], banks].sum(axis=(0, 1))
        tried.append((float((loads**8).sum()), order.tolist()))
        prices *= 1 + (loads / loads.max()) ** 4 / 2
    return Seating(tuple(readers[n] for n in min(tried)[1]), line.banks)


def _improve(order: NDArray[np.intp], costs: NDArray[np.float64]) -> None:
    """Two readers change seats, for as long as that helps. `costs` are by reader and seat."""
    while True:
        moved = costs[order] - costs[order].diagonal()[:, None]
        first, second = np.unravel_index((moved + moved.T).argmin(), moved.shape)
        if moved[first, second] + moved[second, first] > -1e-9:
            return
        order[[first, second]] = order[[second, first]]


def _unpack_shared(kernel: tile.KernelOp) -> None:
    """A tensor has one order, so it stays as it is if two programs read it, or one reads it in slices."""
    launches, tensors = tile.launches_of(kernel), kernel.tensors
    if not any(op.is_const for op in tensors.values()):
        return
    users = defaultdict[str, set[tuple[tile.ProgramOp, str]]](set)
    for launch in launches:
        for _, name, _ in tensor_uses(launch.program):
            users[launch.tensor(name)].add((launch.program, name))
    for launch in launches:
        sliced = {old.symbol for old, new in launch.bindings.items() if old.index != new.index}
        for name, reads in packed_reads(launch.program).items():
            actual = launch.tensor(name)
            if name in sliced or len(users[actual]) > 1 or not tensors[actual].is_const:
                remark(reads[0], f"`{name}` is not packed after all: other launches read it in other ways")
                for op in reads:
                    op.turn = op.readers = None
