"""The runs in which a data mover fills a tile: neighbours there that are neighbours at the source too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tkc.base.formats import FACE, TILE, ceil_div
from tkc.dialects.index import COL, ROW, Expr, Ranges
from tkc.dialects.records import Shape

L1_ALIGNMENT = 16
"""Bytes. The NoC copies within L1 between addresses that are equal modulo this."""

_START, _STEP = "run.start", "run.step"


class Run(NamedTuple):
    """Both sides are powers of two, and a run starts at a multiple of each. Only whole rows of a face are
    adjacent in memory, so a narrower run has one row."""

    rows: int
    cols: int

    @property
    def pieces(self) -> int:
        """A run as wide as a tile lies in two faces."""
        return ceil_div(self.cols, FACE)

    @property
    def piece_elements(self) -> int:
        return self.rows * min(self.cols, FACE)

    def count(self, lanes: Shape) -> int:
        """How many cover the first rows and columns of a tile."""
        return ceil_div(lanes.rows, self.rows) * ceil_div(lanes.cols, self.cols)


def longest_run(coordinates: Sequence[Expr], ranges: Ranges, most: Shape) -> Run:
    """For a tile whose elements are at `coordinates`, of which only the first `most` are wanted."""
    cols = _longest(coordinates, -1, COL, power_of_two(most.cols), ranges)
    rows = _longest(coordinates, -2, ROW, min(power_of_two(most.rows), FACE), ranges) if cols >= FACE else 1
    return Run(rows, cols)


def power_of_two(count: int) -> int:
    """The least that is no smaller."""
    return 1 << (count - 1).bit_length()


def _longest(coordinates: Sequence[Expr], axis: int, lane: str, length: int, ranges: Ranges) -> int:
    while length > 1:
        split = {lane: Expr.of(_START) * length + Expr.of(_STEP)}
        known = {**ranges, _START: (0, TILE // length - 1), _STEP: (0, length - 1)}
        fixed = [expr.substitute(split, known) for expr in coordinates]
        fixed[axis] -= Expr.of(_STEP)
        is_aligned = (fixed[axis] % length).simplify(known) == Expr()
        if is_aligned and not any(_STEP in expr.variables for expr in fixed):
            break
        length //= 2
    return length
