"""The least box of a tensor that holds a block's elements, wherever the loops put that block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tkc.base.formats import ceil_div
from tkc.dialects.index import Apply, Atom, Expr, Ranges, delinearise, linearise
from tkc.dialects.tile.values import LANES


@dataclass(frozen=True)
class Side:
    """One side of a box. Its nth element is at `origin + n * step`, or that modulo `cycle` after `base`."""

    origin: Expr
    extent: int
    place: Expr
    """The n of each element of the block."""
    step: int = 1
    cycle: int = 0
    base: Expr = Expr()  # noqa: RUF009 (immutable)

    def at(self, n: Expr) -> Expr:
        moved = self.origin + n * self.step
        return self.base + moved % self.cycle if self.cycle else moved

    def in_grains(self, grain: int, ranges: Ranges) -> Side:
        """Widened to start and end at multiples of `grain`."""
        skipped = (self.origin % grain).simplify(ranges)
        extent = ceil_div(self.extent + skipped.bounds(ranges)[1], grain) * grain
        origin = (self.origin // grain).simplify(ranges) * grain
        return replace(self, origin=origin, extent=extent, place=self.place + skipped)


def side_of(coordinate: Expr, size: int, ranges: Ranges, grain: int = 0) -> Side | None:
    """With a `grain` it has every element between its ends, which are multiples of that. `ranges` has those
    of the lanes too. None if the coordinate takes a minimum or a maximum."""
    moving, fixed = parted(coordinate, LANES)
    if (reach := _reach(coordinate, ranges)) is None:
        return None
    origin, span = reach
    side = Side(origin, span + 1, coordinate - origin)
    match moving.terms:
        case [(Apply("mod", inner, Expr(offset=cycle)), 1)] if inner.variables - LANES:
            low, span = _reach(inner, ranges) or (Expr(), cycle)
            if span + 1 < cycle and cycle % max(grain, 1) == 0 and fixed % max(grain, 1) == Expr():
                side = Side(low, span + 1, inner - low, cycle=cycle, base=fixed)
        case _ if not grain and moving.variables and moving.variables <= LANES:
            step = _values(moving, _own(moving, ranges))[2]
            side = Side(origin, span // step + 1, (side.place // step).simplify(ranges), step)
        case _:
            pass
    if not side.cycle and side.step == 1 and side.extent > size:
        side = Side(Expr(), size, coordinate)
    return side.in_grains(grain, ranges) if grain else side


def joined(coordinates: Sequence[Expr], sizes: Sequence[int], ranges: Ranges) -> list[range]:
    """The runs of axes that a reshape made of one, along which a box is narrower than along each."""
    runs: list[range] = []
    for n in reversed(range(len(coordinates))):
        run = range(n, runs[-1].stop) if runs else range(0)
        own, its = coordinates[run.start : run.stop], sizes[run.start : run.stop]
        whole = linearise(own, its).simplify(ranges)
        if runs and _divisions([whole]) < _divisions([own[0], linearise(own[1:], its[1:]).simplify(ranges)]):
            runs[-1] = run
        else:
            runs.append(range(n, n + 1))
    return runs[::-1]


def places_in(sides: Sequence[Side], number: Expr) -> list[Expr]:
    """The coordinates of the box's element `number`, counted row-major."""
    places = delinearise(number, (side.extent for side in sides))
    return [side.at(n if side.extent > 1 else Expr()) for side, n in zip(sides, places, strict=True)]


def number_in(sides: Sequence[Side]) -> Expr:
    """Where each element of the block is in the box, counted row-major."""
    places = (side.place if side.extent > 1 else Expr() for side in sides)
    return linearise(places, (side.extent for side in sides))


def parted(expr: Expr, names: frozenset[str]) -> tuple[Expr, Expr]:
    """The terms that have any of the variables, and the rest."""
    having = Expr(tuple(term for term in expr.terms if _variables(term[0]) & names))
    return having, expr - having


def _variables(atom: Atom) -> frozenset[str]:
    return Expr(((atom, 1),)).variables


def _divisions(exprs: Sequence[Expr]) -> int:
    return sum(
        isinstance(atom, Apply) and bool(_variables(atom) & LANES) for e in exprs for atom, _ in e.terms
    )


def _reach(expr: Expr, ranges: Ranges) -> tuple[Expr, int] | None:
    """The least value over the lanes, and the most by which any exceeds it."""
    moving, origin = parted(expr, LANES)
    mixed, own = parted(moving, moving.variables - LANES)
    low, high, _ = _values(own, _own(own, ranges))
    origin, span = origin + low, high - low
    for atom, scale in mixed.terms:
        assert isinstance(atom, Apply)
        if atom.kind == "mod":
            least, more = Expr(), atom.rhs.offset - 1
        elif atom.kind == "floordiv" and (inner := _reach(atom.lhs, ranges)):
            skipped = (inner[0] % atom.rhs.offset).simplify(ranges).bounds(ranges)[1]
            least, more = inner[0] // atom.rhs.offset, (skipped + inner[1]) // atom.rhs.offset
        else:
            return None
        origin, span = origin + (least if scale > 0 else least + more) * scale, span + more * abs(scale)
    return origin.simplify(ranges), span


def _own(expr: Expr, ranges: Ranges) -> tuple[tuple[str, int], ...]:
    return tuple((name, ranges[name][1] + 1) for name in sorted(expr.variables))


@lru_cache(maxsize=4096)
def _values(expr: Expr, counts: tuple[tuple[str, int], ...]) -> tuple[int, int, int]:
    """The least, the greatest, and the step between them."""
    places = np.indices([count for _, count in counts], sparse=True)
    values = np.asarray(expr.evaluate({name: each for (name, _), each in zip(counts, places, strict=True)}))
    low = int(values.min())
    return low, int(values.max()), max(1, int(np.gcd.reduce((values - low).ravel())))
