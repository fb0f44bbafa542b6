"""A `const` tensor that is stored in the order of its reads, each block whole in a bank near its reader.

The readers sit in a line, which is cut into an equal share for each bank. One whose seat lies across a cut
takes its blocks from both sides in turn. Pages that are `banks` apart are neighbours in one bank.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tkc.backends.machine.engine.instances import Flags, Integers, locate
from tkc.base.diagnostics import error
from tkc.dialects import noc, tile
from tkc.dialects.base import ops_in, span_of
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW
from tkc.dialects.records import Storage

Core = tuple[int, int]


@dataclass(frozen=True)
class Seating:
    readers: tuple[Core, ...]
    banks: int

    @staticmethod
    def of(op: noc.TransferOp | noc.GatherOp) -> Seating | None:
        if not isinstance(op, noc.ReadOp) or op.readers is None:
            return None
        places = op.readers.data
        return Seating(
            tuple(zip(places[::2], places[1::2], strict=True)), tile.kernel_of(op).target.dram_banks
        )

    @cached_property
    def seats(self) -> dict[Core, int]:
        return {core: seat for seat, core in enumerate(self.readers)}

    @property
    def lap(self) -> int:
        """After so many turns, each bank has given as many blocks as any other."""
        return self.banks // math.gcd(self.banks, len(self.readers))

    @property
    def share(self) -> int:
        """The blocks that one bank gives in a lap."""
        return len(self.readers) * self.lap // self.banks

    def bank(self, seat: Any, turn: Any) -> Any:
        return (seat * self.lap + turn % self.lap) // self.share

    def in_a_lap(self, core: Core) -> tuple[tuple[int, int], ...]:
        """How many of a core's blocks are in each bank. Nothing if it has none."""
        turns = range(self.lap) if core in self.seats else ()
        return tuple(Counter(self.bank(self.seats[core], turn) for turn in turns).items())


def first_tiles(op: noc.ReadOp, storage: Storage, cores: Sequence[Core]) -> tuple[Integers, Flags]:
    """For each core and each of the op's own turns, its block's first page, and whether there is a block."""
    counts = counters_of(op)
    x, y = np.array(cores).T[:, :, None]
    numbers = np.unravel_index(np.arange(math.prod(counts.values())), (1, *counts.values()))
    x, y, zero, *numbers = np.broadcast_arrays(x, y, *numbers)
    values = {CORE_X: x, CORE_Y: y, TILE_ROW: zero, TILE_COL: zero}
    return locate(op, storage, values | dict(zip(counts, numbers, strict=True)))


def counters_of(op: noc.ReadOp) -> dict[str, int]:
    """The loops that a read's index follows, outermost first, and their lengths."""
    used = frozenset[str]().union(*(expr.variables for expr in op.tensor.data.index)) - {CORE_X, CORE_Y}
    return {name: high + 1 for name, (_, high) in tile.ranges_at(op).items() if name in used}


class Packing(NamedTuple):
    """The block of a seat and a turn has the pages `firsts[seat] + steps[turn] + tiles[n]` of the tensor."""

    seating: Seating
    firsts: list[int]
    steps: list[int]
    tiles: list[int]

    @staticmethod
    def of(reads: Sequence[noc.ReadOp], storage: Storage, seating: Seating) -> Packing | None:
        """The turns of each read follow those of the one before. None if the blocks have no such pattern."""
        pages = np.hstack([first_tiles(op, storage, seating.readers)[0] for op in reads])
        firsts, steps = pages[:, 0], pages[0] - pages[0, 0]
        numbers = [storage.page(op.tensor.data.index) for op in reads]
        forms = {
            (op.shape.data, n.stride(TILE_ROW), n.stride(TILE_COL))
            for op, n in zip(reads, numbers, strict=True)
        }
        ((rows, cols), down, across), *others = forms
        if others or down is None or across is None or (pages != firsts[:, None] + steps).any():
            return None
        tiles = [row * down + col * across for row in range(rows) for col in range(cols)]
        return Packing(seating, firsts.tolist(), steps.tolist(), tiles)

    @property
    def pages_in_a_bank(self) -> int:
        return math.ceil(len(self.steps) / self.seating.lap) * self.seating.share * len(self.tiles)


def packed_reads(program: tile.ProgramOp) -> dict[str, list[noc.ReadOp]]:
    """By tensor, in the order of their turns."""
    reads: dict[str, list[noc.ReadOp]] = {}
    for op in ops_in(program, noc.ReadOp):
        if op.turn is not None:
            reads.setdefault(op.tensor.data.symbol, []).append(op)
    return reads


def packings_of(kernel: tile.KernelOp) -> dict[str, Packing]:
    packings: dict[str, Packing] = {}
    for launch in tile.launches_of(kernel):
        for name, reads in packed_reads(launch.program).items():
            seating = Seating.of(reads[0])
            packing = seating and Packing.of(reads, kernel.tensors[name].storage, seating)
            if packing is None:
                raise error(f"the blocks of `{name}` cannot be packed", span_of(reads[0]), "remove `readers`")
            packings[launch.tensor(name)] = packing
    return packings
