"""Solves a condition on positions for one of them, over all the lanes of a block."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from tkc.dialects.index import Apply, Atom, Expr, Kind, Ranges, apply

SWEPT = "swept.element"
"""The variable that is solved for."""

_RISING = ("floordiv", "min", "max", "clamp", "within")


class Interval(NamedTuple):
    """Its ends are expressions of the loops around it. None is no limit."""

    start: Expr | None = None
    stop: Expr | None = None


def extreme(value: Expr, free: Collection[str], ranges: Ranges, is_high: bool) -> Expr:
    """A bound that holds for all values of the `free` variables, as an expression of the others."""

    def of_atom(atom: Atom, is_high: bool) -> Expr:
        whole = Expr(((atom, 1),))
        if whole.variables.isdisjoint(free):
            return whole
        if isinstance(atom, str) or atom.kind not in _RISING:
            return Expr.of(whole.bounds(ranges)[is_high])
        lhs, rhs = (extreme(each, free, ranges, is_high) for each in (atom.lhs, atom.rhs))
        return atom.on(lhs, rhs, ranges)

    parts = (of_atom(atom, is_high == (scale > 0)) * scale for atom, scale in value.terms)
    return sum(parts, Expr.of(value.offset))


@dataclass(frozen=True)
class Solver:
    ranges: Ranges
    lanes: frozenset[str]

    @property
    def nowhere(self) -> Interval:
        return Interval(Expr.of(self.ranges[SWEPT][1] + 1), Expr())

    def lowest(self, value: Expr) -> Expr:
        return extreme(value, self.lanes, self.ranges, is_high=False)

    def hull(self, a: Interval, b: Interval) -> Interval:
        if self.nowhere in (a, b):
            return b if a == self.nowhere else a
        pairs = zip(("min", "max"), a, b, strict=True)
        return Interval(*(x and y and apply(kind, x, y, self.ranges) for kind, x, y in pairs))

    def common(self, a: Interval, b: Interval) -> Interval:
        def tighter(kind: Kind, x: Expr | None, y: Expr | None) -> Expr | None:
            return apply(kind, x, y, self.ranges) if x and y else x or y

        if self.nowhere in (a, b):
            return self.nowhere
        return Interval(tighter("max", a.start, b.start), tighter("min", a.stop, b.stop))

    def negative(self, value: Expr) -> Interval:
        """Outside the interval, `value` is below 0 in no lane."""
        low, high = value.bounds(self.ranges)
        if high < 0 or low >= 0:
            return Interval() if high < 0 else self.nowhere
        own = [term for term in value.terms if SWEPT in Expr((term,)).variables]
        rest = self.lowest(value - Expr(tuple(own)))
        if not own:
            size = self.ranges[SWEPT][1] + 1
            is_any = apply("min", apply("max", rest * -1, Expr(), self.ranges), Expr.of(1), self.ranges)
            return Interval() if is_any.constant else Interval(stop=is_any * size)
        if len(own) > 1:
            return Interval()
        ((atom, scale),), rises = own, own[0][1] > 0
        # The atom is below this if it rises, and otherwise at least this.
        edge = apply("floordiv", rest * -1 - 1 if rises else rest, Expr.of(abs(scale)), self.ranges) + 1
        return self._beside(atom, edge, rises)

    def _beside(self, atom: Atom, edge: Expr, is_below: bool) -> Interval:
        def side(value: Expr, edge: Expr) -> Interval:
            return self.negative(value - edge if is_below else edge - 1 - value)

        if not isinstance(atom, Apply):
            return Interval(stop=edge) if is_below else Interval(start=edge)
        if atom.kind not in ("min", "max"):
            return side(atom.lhs, edge * atom.rhs.offset) if atom.kind == "floordiv" else Interval()
        join = self.common if is_below == (atom.kind == "max") else self.hull
        return join(side(atom.lhs, edge), side(atom.rhs, edge))
