"""Which banks or cores hold the pages of a transfer."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from tkc.backends.machine.engine.instances import pages_moved
from tkc.backends.machine.engine.packing import Seating
from tkc.backends.machine.engine.state import Variables
from tkc.backends.machine.timing.fabric import Pages
from tkc.backends.machine.timing.routes import Endpoint
from tkc.backends.machine.timing.transfer_time import interleaved
from tkc.base.targets import Target
from tkc.dialects import noc
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Expr
from tkc.dialects.records import Storage


def home(page: Any, storage: Storage, target: Target) -> Endpoint:
    """Of one page, or of an array of them."""
    if storage.memory.shards:
        return storage.owner(page)
    if storage.memory.in_l1:
        row, column = divmod(page % math.prod(target.grid), target.grid[0])
        return column, row
    return page % target.dram_banks


def histogram(pages: Iterable[int], storage: Storage, target: Target) -> Pages:
    return tuple(sorted(Counter(home(page, storage, target) for page in pages).items()))


def scattered(reads: int, storage: Storage, target: Target) -> Pages:
    """Reads that are spread evenly over a tensor."""
    count = storage.rows if storage.row_major else storage.pages
    if reads <= count and not storage.memory.in_l1:
        return interleaved(target, reads)
    pages = np.arange(reads) * max(1, count // reads if storage.memory.shards else 1) % count
    return histogram(pages.tolist(), storage, target)


class PageFinder:
    """The histograms of one op's runs. Whole blocks that start in the same bank have the same one."""

    def __init__(self, op: noc.TransferOp, storage: Storage, target: Target) -> None:
        self._op, self._storage, self._target = op, storage, target
        self._known: dict[int, Pages] = {}
        self._seating = Seating.of(op)
        self._turn = op.turn.data if isinstance(op, noc.ReadOp) and op.turn is not None else Expr()
        memory = storage.memory
        interleaving = math.prod(target.grid) if memory.in_l1 else target.dram_banks
        self._period = storage.pages if memory.shards else interleaving

        index, (rows, cols) = op.tensor.data.index, op.shape.data
        origin = [expr.substitute({TILE_ROW: 0, TILE_COL: 0}) for expr in index]
        offsets = [expr - first for expr, first in zip(index, origin, strict=True)]
        self._is_rigid = all(offset.variables <= {TILE_ROW, TILE_COL} for offset in offsets)
        spans = [offset.bounds({TILE_ROW: (0, rows - 1), TILE_COL: (0, cols - 1)}) for offset in offsets]
        self._axes = [
            (first.evaluate, size, -low, size - high)
            for first, size, (low, high) in zip(origin, storage.tile_grid, spans, strict=True)
        ]

    def __call__(self, variables: Variables) -> Pages:
        if (seating := self._seating) is not None:
            if any(first(variables) >= size for first, size, _, _ in self._axes):
                return ()
            seat = seating.seats[variables[CORE_X], variables[CORE_Y]]
            return ((seating.bank(seat, self._turn.evaluate(variables)), 1),)
        page, is_whole = 0, self._is_rigid
        for evaluate, size, low, high in self._axes:
            coordinate = evaluate(variables)
            page = page * size + coordinate
            is_whole = is_whole and low <= coordinate < high
        if not is_whole:
            return self._count(variables)
        key = page % self._period
        if key not in self._known:
            self._known[key] = self._count(variables)
        return self._known[key]

    def _count(self, variables: Variables) -> Pages:
        pages, (packets, _) = (
            pages_moved(self._op, self._storage, variables),
            self._op.packets(self._storage.tensor.dtype),
        )
        return histogram(pages.tolist() * packets, self._storage, self._target)
