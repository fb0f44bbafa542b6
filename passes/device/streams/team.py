"""The cores of each stage of a pipeline, and the semaphores that two stages need between them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tkc.base.formats import ceil_div
from tkc.dialects.index import CORE_X, CORE_Y, Condition, Expr


@dataclass(frozen=True)
class Team:
    """`size` cores in reading order, from number `first` of a grid.

    Unit n goes to the one whose number has the same remainder as n, when divided by `size`.
    """

    first: int
    size: int
    grid: tuple[int, int]

    @property
    def own_number(self) -> Expr:
        return Expr.sum([(CORE_Y, self.grid[0] * (self.grid[1] > 1)), (CORE_X, 1)])

    @property
    def is_member(self) -> list[Condition]:
        after = [Condition(Expr.of(self.first - 1), "<", self.own_number)] * (self.first > 0)
        return [*after, Condition(self.own_number, "<", Expr.of(self.first + self.size))]

    @property
    def first_unit(self) -> Expr:
        return self.own_number % self.size

    def rounds(self, units: int) -> Expr:
        if units % self.size == 0:
            return Expr.of(units // self.size)
        return (Expr.of(units + self.size - 1) - self.first_unit) // self.size

    def number_for(self, unit: Expr) -> Expr:
        return (unit - self.first) % self.size + self.first

    def place_for(self, unit: Expr) -> tuple[Expr, Expr]:
        return self.number_for(unit) % self.grid[0], self.number_for(unit) // self.grid[0]


def teams_of(sizes: Sequence[int], widest: int) -> list[Team]:
    width = min(widest, sum(sizes))
    grid = width, ceil_div(sum(sizes), width)
    return [Team(first, size, grid) for first, size in zip(accumulate([0, *sizes]), sizes, strict=False)]


def peers(size: int, other: int) -> int:
    """With how many of a stage's `size` cores one core of a stage with `other` cores exchanges units."""
    return size // math.gcd(size, other)


def wraps(units: int, producers: int, slots: int) -> bool:
    """Whether any slot of a ring is used twice."""
    return units > producers * slots
