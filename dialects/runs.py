"""The runs in which a data mover fills a tile: neighbours there that are neighbours at the source too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tkc.base.formats import FACE, TILE, ceil_div
from tkc.dialects.index import COL, ROW, Apply, Expr, Ranges
from tkc.dialects.records import Shape

L1_ALIGNMENT = 16
"""Bytes. The NoC copies within L1 between addresses that are equal modulo this."""

_WORD_BYTES = 4
_LONG_ROW = 4 * FACE
"""Elements. Most runs of a face's width lie within one such row."""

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


FACE_ROW, RUN_ROW, RUN_COL = "run.face", "run.row", "run.col"
"""Count the faces down a tile, the runs down a face, and the runs across the tile."""


class Shuffle(NamedTuple):
    """How a data mover goes through a tile that it fills from a panel."""

    run: Run
    lanes: Shape
    """Those that it fills, which may be a few more than are wanted."""
    source: tuple[Expr, ...]
    """Where each run starts: among the panel's elements as they are stored, or else its row and column."""
    by_noc: bool
    down: tuple[int, ...] = ()
    """What each run down a face adds to that place, if they are not evenly spaced."""
    width: int = 0
    """If not 0, the tile's rows go along rows of the source that are so long, at any alignment. Then a run
    is a row of a face, which the data mover shifts into place, and `source` is over `row` and `col`."""

    @staticmethod
    def of(index: Sequence[Expr], held: Shape, lanes: Shape, element_bytes: int, ranges: Ranges) -> Shuffle:
        """`index` is a row and a column of a panel of the shape `held`."""
        run = longest_run(index, ranges, lanes)
        by_noc = run.piece_elements * element_bytes >= L1_ALIGNMENT
        if (
            run.piece_elements * element_bytes <= _WORD_BYTES
            and (width := _width_of(index, ranges)) >= _LONG_ROW * run.cols
        ):
            return Shuffle(
                Run(1, FACE),
                Shape(lanes.rows, ceil_div(lanes.cols, FACE) * FACE),
                (*index,),
                False,
                (),
                width,
            )
        # By itself it copies four rows at a time, and whole words.
        rows, cols = run if by_noc else (4, max(2, run.cols))
        lanes = Shape(ceil_div(lanes.rows, rows) * rows, ceil_div(lanes.cols, cols) * cols)
        place = {
            ROW: Expr.of(FACE_ROW) * FACE + Expr.of(RUN_ROW) * run.rows,
            COL: Expr.of(RUN_COL) * run.cols,
        }
        known = {**ranges, **Shuffle(run, lanes, (), by_noc).ranges}
        row, col = (expr.substitute(place, known) for expr in index)
        digits = row // TILE, col // TILE, row // FACE % 2, col // FACE % 2, row % FACE, col % FACE
        steps = held.cols * TILE * TILE, TILE * TILE, 2 * FACE * FACE, FACE * FACE, FACE, 1
        offset = sum(
            (digit.simplify(known) * step for digit, step in zip(digits, steps, strict=True)), Expr()
        )
        down = Expr(tuple(term for term in offset.terms if RUN_ROW in Expr((term,)).variables))
        if down.stride(RUN_ROW) is not None:
            return Shuffle(run, lanes, (offset,), by_noc)
        if len(down.variables) > 1:
            return Shuffle(run, lanes, (row, col), by_noc)
        steps = tuple(down.evaluate({RUN_ROW: n}) for n in range(known[RUN_ROW][1] + 1))
        return Shuffle(run, lanes, (offset - down,), by_noc, steps)

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        (rows, cols), run = self.lanes, self.run
        counts = ceil_div(rows, FACE), min(rows, FACE) // run.rows, cols // run.cols
        return {
            name: (0, count - 1) for name, count in zip((FACE_ROW, RUN_ROW, RUN_COL), counts, strict=True)
        }


def _width_of(index: Sequence[Expr], ranges: Ranges) -> int:
    """The length of the source's rows, if the next column is the next element in them."""
    row, col = index
    moving = [term for term in row.terms if COL in Expr((term,)).variables]
    match moving:
        case [(Apply("floordiv", _, _), 1)]:
            widths = (
                atom.rhs.offset * scale
                for atom, scale in col.terms
                if isinstance(atom, Apply) and atom.kind == "mod"
            )
            along = (width for width in widths if (row * width + col).simplify(ranges).stride(COL) == 1)
            return next(along, 0)
        case _:
            return 0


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
