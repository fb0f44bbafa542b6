"""Every run of an op at once, as arrays. Control flow ignores data, so this needs no simulation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation

from tkc.backends.machine.engine.code import Skips
from tkc.dialects import noc
from tkc.dialects.base import expressions_of
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Expr
from tkc.dialects.records import Storage
from tkc.dialects.tile import ForOp, IfOp, ProgramOp

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
ByCore = NDArray[np.float64]
"""Indexed by x and y."""

_MOST_ROWS = 1 << 19


class Runs(NamedTuple):
    """A table with a column for each variable. A row stands for `times` runs, which differ in no column."""

    values: dict[str, Integers]
    times: NDArray[np.float64]

    def column(self, expr: Expr) -> Integers:
        return np.broadcast_to(expr.evaluate(self.values), self.times.shape)

    def select(self, rows: Flags | Integers | slice) -> Runs:
        return Runs({name: column[rows] for name, column in self.values.items()}, self.times[rows])

    def core(self, row: int) -> tuple[int, int]:
        return int(self.values[CORE_X][row]), int(self.values[CORE_Y][row])


class _Loop(NamedTuple):
    variable: str
    trips: Expr
    skipped: range = range(0)


class _Guard(NamedTuple):
    op: IfOp
    taken: bool


def runs_of(
    op: Operation, wanted: frozenset[str] = frozenset(), skips: Skips | None = None
) -> Iterator[Runs]:
    """The runs of an op on all cores, with columns for the core and at least the `wanted` loop counters."""
    return _tables(op, [], wanted, skips or {})


def by_core(program: ProgramOp, tables: Iterable[Runs]) -> ByCore:
    """How many of the runs each core has."""
    width, height = program.grid.data
    counts = np.zeros(width * height)
    for runs in tables:
        counts += np.bincount(runs.values[CORE_X] * height + runs.values[CORE_Y], runs.times, width * height)
    return counts.reshape(width, height)


def iterations_of(loop: ForOp, skips: Skips) -> Iterator[Runs]:
    """The runs of a loop's body."""
    return _tables(loop, [_loop(loop, skips)], frozenset(), skips)


def tile_runs_of(op: noc.TransferOp, numbers: Mapping[str, int] = {}) -> Iterator[Runs]:
    """The runs of a transfer, tile by tile, in the first of its program's rounds or in that of `numbers`."""
    rows, cols = op.shape.data
    tiles = [_Loop(TILE_ROW, Expr.of(rows)), _Loop(TILE_COL, Expr.of(cols))]
    return _tables(
        op, tiles, frozenset[str]().union(*(e.variables for e in op.tensor.data.index)), {}, numbers
    )


def locate(op: noc.TransferOp, storage: Storage, values: Mapping[str, Any]) -> tuple[Integers, Flags]:
    """The page of each tile that `values` describe, and whether the tile is inside the tensor."""
    shape = max(map(np.shape, values.values()))
    pages, inside = np.zeros(shape, np.int64), np.ones(shape, np.bool_)
    for expr, size in zip(op.tensor.data.index, storage.tile_grid, strict=True):
        coordinate = expr.evaluate(values)
        pages = pages * size + coordinate
        inside &= (coordinate >= 0) & (coordinate < size)
    return pages, inside


def pages_moved(op: noc.TransferOp, storage: Storage, variables: Mapping[str, int]) -> Integers:
    """The pages that one run of a transfer moves."""
    rows, cols = np.indices(op.shape.data)
    pages, inside = locate(op, storage, {**variables, TILE_ROW: rows, TILE_COL: cols})
    return pages[inside]


def _loop(op: ForOp, skips: Skips) -> _Loop:
    return _Loop(op.variable.data, op.count.data, skips.get(op, range(0)))


def _tables(
    op: Operation,
    inner: Sequence[_Loop],
    wanted: frozenset[str],
    skips: Skips,
    numbers: Mapping[str, int] = {},
) -> Iterator[Runs]:
    levels: list[_Loop | _Guard] = list(inner)
    wanted = wanted.union(*(loop.trips.variables for loop in inner))
    child, periods = op, dict.fromkeys(wanted, 0)
    while not isinstance(parent := child.parent_op(), ProgramOp):
        assert parent is not None
        if isinstance(parent, ForOp):
            levels.insert(0, _loop(parent, skips))
        elif isinstance(parent, IfOp):
            levels.insert(0, _Guard(parent, child.parent_region() is parent.then))
        for expr in expressions_of(parent):
            periods |= {name: math.lcm(periods.get(name, 1), expr.period(name)) for name in expr.variables}
        child = parent
    xs, ys = np.array(parent.cores, np.int64).T
    rounds = {name: np.full(len(xs), number) for name, number in {**parent.first_round, **numbers}.items()}
    return _expand(Runs({CORE_X: xs, CORE_Y: ys, **rounds}, np.ones(len(xs))), levels, periods)


def _expand(runs: Runs, levels: Sequence[_Loop | _Guard], wanted: Mapping[str, int]) -> Iterator[Runs]:
    """`wanted` has the counters that matter, each with its period if only its remainder does, or else 0."""
    if not len(runs.times):
        return
    if not levels:
        yield runs
        return
    level, inner = levels[0], levels[1:]
    if isinstance(level, _Guard):
        holds = np.ones(len(runs.times), np.bool_)
        for condition in level.op.conditions.data:
            holds &= condition.evaluate(runs.values)
        yield from _expand(runs.select(holds if level.taken else ~holds), inner, wanted)
        return
    skipped = level.skipped
    trips = np.maximum(runs.column(level.trips), 0)
    trips = trips - np.clip(trips - skipped.start, 0, len(skipped))
    if level.variable not in wanted:
        yield from _expand(Runs(runs.values, runs.times * trips).select(trips > 0), inner, wanted)
        return
    if (period := wanted[level.variable]) and not skipped:
        for number in range(period):
            times = runs.times * ((trips - number + period - 1) // period)
            part = Runs(runs.values | {level.variable: np.full(len(trips), number)}, times)
            yield from _expand(part.select(times > 0), inner, wanted)
        return
    ends = np.cumsum(trips)
    for first in range(0, int(ends[-1]), _MOST_ROWS):
        numbers = np.arange(first, min(first + _MOST_ROWS, int(ends[-1])))
        rows = np.searchsorted(ends, numbers, side="right").astype(np.int64)
        counter = numbers - (ends - trips)[rows]
        part = runs.select(rows)
        part.values[level.variable] = counter + len(skipped) * (counter >= skipped.start)
        yield from _expand(part, inner, wanted)
