"""Choose where values live, so as to add the least time while a memory budget holds at every point.

This is an integer program, and knows nothing of which memory it fills. A schedule is a sequence of points,
which options name by position:

    keep = Option("keep", held={0: 64, 1: 64})
    redo = Option("recompute", time=3.0, held={1: 64})
    solve([Point(100), Point(20)], [Item("h", (keep, redo))], budget=128)  # {"h": "recompute"}

HiGHS solves it, unless it is a chain such as a stack of layers. There branch and bound would try every
permutation of equal layers, and dynamic programming gives the same answer at once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Plans tie if their times differ by less than this share of the largest single cost.
_TIE = 1e-6
# One solve settles the ties of several items, as the digits of a number that stays below this.
_TIE_BREAK_RANGE = 10_000


@dataclass(frozen=True)
class Point:
    """A step of the schedule, with the bytes in use whatever is chosen."""

    used: int = 0


@dataclass(frozen=True)
class Option:
    """One way to provide an item: the time it adds, and the bytes it holds at each point it names."""

    name: str
    time: float = 0.0
    held: Mapping[int, int] = field(default_factory=dict[int, int])


@dataclass(frozen=True)
class Item:
    """A value to place. Its options are in order of preference."""

    name: str
    options: Sequence[Option]


class Infeasible(Exception):
    """No choice meets the budget. `smallest` is the least budget that can be met."""

    def __init__(self, budget: int, smallest: int) -> None:
        super().__init__(f"a budget of {budget} bytes cannot be met; the smallest that can is {smallest}")
        self.smallest = smallest


def solve(points: Sequence[Point], items: Sequence[Item], budget: int) -> dict[str, str]:
    """The option to take for each item. Raises Infeasible if no choice keeps every point within `budget`.

    Among plans of equal time the first item gets its earliest option, then the second, and so on.
    """
    _validate(points, items)
    chosen = [min(item.options, key=lambda option: option.time) for item in items]
    if peak(points, chosen) > budget:
        chosen = (_search_chain if _is_chain(points, items) else _search)(points, items, budget)
    return {item.name: option.name for item, option in zip(items, chosen, strict=True)}


def peak(points: Sequence[Point], chosen: Sequence[Option]) -> int:
    """The most bytes in use at any point."""
    used = [point.used for point in points]
    for option in chosen:
        for position, size in option.held.items():
            used[position] += size
    return max(used, default=0)


def _validate(points: Sequence[Point], items: Sequence[Item]) -> None:
    if len({item.name for item in items}) < len(items):
        raise ValueError("two items have the same name")
    for item in items:
        if not item.options:
            raise ValueError(f"{item.name} has no options")
        for option in item.options:
            if not all(0 <= position < len(points) for position in option.held):
                raise ValueError(f"{item.name}: {option.name} names a point that is not in the schedule")


def _is_chain(points: Sequence[Point], items: Sequence[Item]) -> bool:
    """Each item has a point, from the last back. It holds nothing before that, and one amount after it."""
    return len(items) == len(points) and all(
        min(option.held, default=own) >= own
        and len({option.held.get(later, 0) for later in range(own + 1, len(points))}) <= 1
        for own, item in enumerate(reversed(items))
        for option in item.options
    )


def _search_chain(points: Sequence[Point], items: Sequence[Item], budget: int) -> list[Option]:
    # For each point, a row for each option: the bytes in use there, and those that it leaves held.
    sizes = [
        np.array([(point.used + each.held.get(n, 0), each.held.get(n + 1, 0)) for each in item.options])
        for n, (point, item) in enumerate(zip(points, reversed(items), strict=True))
    ]
    times = [np.array([each.time for each in item.options], float) for item in reversed(items)]
    smallest = 0
    for working, kept in (each.T for each in reversed(sizes)):
        smallest = int(np.maximum(working, kept + smallest).min())
    if smallest > budget:
        raise Infeasible(budget, smallest)
    # For each point, what the items before it can leave held, rising, and their least time, falling.
    fronts: list[tuple[Any, Any]] = [(np.zeros(1, np.int64), np.zeros(1))]
    for (working, kept), own in zip((each.T for each in sizes), times, strict=True):
        held, spent = fronts[-1]
        fits = working[:, None] + held <= budget
        held, spent = (kept[:, None] + held)[fits], (own[:, None] + spent)[fits]
        fronts.append(_unbeaten(held, spent))
    left = fronts.pop()[1][-1] + _TIE * max(float(np.abs(own).max()) for own in times)
    chosen, later = list[Option](), 0
    for item, (working, kept), own in zip(items, (each.T for each in sizes[::-1]), times[::-1], strict=True):
        held, spent = fronts.pop()
        needs = np.maximum(working, kept + later)
        rest = np.append(math.inf, spent)[np.searchsorted(held, budget - needs, side="right")]
        pick = int(np.argmax(own + rest <= left))
        chosen.append(item.options[pick])
        left, later = left - own[pick], int(needs[pick])
    return chosen


def _unbeaten(held: Any, spent: Any) -> tuple[Any, Any]:
    order = np.argsort(held, kind="stable")
    held, spent = held[order], np.minimum.accumulate(spent[order])
    is_last_of_size = np.append(held[:-1] < held[1:], True)
    held, spent = held[is_last_of_size], spent[is_last_of_size]
    is_quicker = np.append(True, spent[1:] < spent[:-1])
    return held[is_quicker], spent[is_quicker]


def _search(points: Sequence[Point], items: Sequence[Item], budget: int) -> list[Option]:
    program = _Program(points, items, budget)
    picks = program.minimise(program.times)
    if picks is None:
        raise Infeasible(budget, _smallest_budget(points, items))
    program.require(program.times, sum(program.times[n] for n in picks) + _TIE)
    for settled, columns in enumerate(program.columns):
        if settled >= program.ranked and picks[settled] != columns.start:
            picks = program.minimise(program.rank(settled), start=picks) or picks
        program.fix(picks[settled])
    return program.options_at(picks)


def _smallest_budget(points: Sequence[Point], items: Sequence[Item]) -> int:
    program = _Program(points, items, None)
    picks = program.minimise({program.peak_column: 1.0})
    assert picks is not None, "with no budget, every choice is a solution"
    # HiGHS minimises in floating point, so the last bytes are settled by asking for one less.
    while True:
        smallest = peak(points, program.options_at(picks))
        picks = _Program(points, items, smallest - 1).minimise({})
        if picks is None:
            return smallest


class _Program:
    """The HiGHS model. Its columns are a binary for each option, and the peak."""

    def __init__(self, points: Sequence[Point], items: Sequence[Item], budget: int | None) -> None:
        self.points, self.budget = points, budget
        self.options = [option for item in items for option in item.options]
        self.columns: list[range] = []
        for item in items:
            first = self.columns[-1].stop if self.columns else 0
            self.columns.append(range(first, first + len(item.options)))
        self.peak_column = len(self.options)
        self.ranked = 0
        unit = max((abs(option.time) for option in self.options), default=0) or 1.0
        self.times = {n: option.time / unit for n, option in enumerate(self.options)}
        self.highs = _new_model(binaries=len(self.options), reals=1)
        for columns in self.columns:
            self.require(dict.fromkeys(columns, 1.0), 1.0, least=1.0)
        self._limit_memory()

    def _limit_memory(self) -> None:
        largest = max((size for option in self.options for size in option.held.values()), default=0) or 1
        for position, point in enumerate(self.points):
            sizes: dict[int, int] = {}
            used = point.used
            for columns in self.columns:
                held = {n: self.options[n].held.get(position, 0) for n in columns}
                least = min(held.values())
                used += least
                sizes |= {n: size - least for n, size in held.items() if size > least}
            if self.budget is None:
                row = {n: size / largest for n, size in sizes.items()}
                self.require(row | {self.peak_column: -1.0}, -used / largest)
            else:
                # Whole multiples of the common size let the bound round down, which shortens the search.
                common = math.gcd(*sizes.values()) or 1
                row = {n: size / common for n, size in sizes.items()}
                self.require(row, (self.budget - used) // common)

    def options_at(self, picks: Sequence[int]) -> list[Option]:
        return [self.options[n] for n in picks]

    def require(self, row: Mapping[int, float], most: float, least: float = -math.inf) -> None:
        self.highs.addRow(least, most, len(row), list(row), list(row.values()))

    def fix(self, column: int) -> None:
        self.highs.changeColBounds(column, 1.0, 1.0)

    def rank(self, first: int) -> dict[int, float]:
        """Costs that order the choices of the items from `first` as a dictionary would, as far as fits."""
        costs: dict[int, float] = {}
        scale = 1
        for columns in self.columns[first:]:
            scale *= len(columns)
            if costs and scale > _TIE_BREAK_RANGE:
                break
            costs = {n: cost * len(columns) for n, cost in costs.items()}
            costs |= {n: float(n - columns.start) for n in columns}
            first += 1
        self.ranked = first
        return costs

    def minimise(self, costs: Mapping[int, float], start: Sequence[int] = ()) -> list[int] | None:
        """The column picked for each item, or None if there is no solution."""
        every = range(self.peak_column + 1)
        self.highs.changeColsCost(len(every), list(every), [costs.get(n, 0.0) for n in every])
        while True:
            if start:
                values = [float(n in start) for n in range(len(self.options))]
                self.highs.setSolution(len(values), list(range(len(values))), values)
            self.highs.run()
            if (status := self.highs.getModelStatus().name) == "kInfeasible":
                return None
            if status != "kOptimal":
                raise RuntimeError(f"HiGHS failed, with the status {status}")
            solution: list[float] = self.highs.getSolution().col_value
            picks = [max(columns, key=solution.__getitem__) for columns in self.columns]
            # HiGHS accepts a limit that is broken by less than its tolerance, and we do not.
            if self.budget is None or peak(self.points, self.options_at(picks)) <= self.budget:
                return picks
            self.require(dict.fromkeys(picks, 1.0), len(picks) - 1)


def _new_model(binaries: int, reals: int) -> Any:
    import highspy

    highs: Any = highspy.Highs()
    # `threads` is left alone: a process has one pool, and a solve that asks for another size fails.
    settings = {"output_flag": False, "mip_rel_gap": 0.0, "mip_abs_gap": _TIE / 10}
    for name, value in (settings | {"mip_feasibility_tolerance": _TIE / 100}).items():
        highs.setOptionValue(name, value)
    highs.addVars(binaries + reals, [0.0] * (binaries + reals), [1.0] * binaries + [math.inf] * reals)
    highs.changeColsIntegrality(binaries, list(range(binaries)), [1] * binaries)
    return highs
