"""Integer expressions over named variables: loop counters, core coordinates and lanes.

An expression is kept as a sum of terms in one canonical order, so equal sums compare equal.
Division and remainder round down, as in Python.

An expression may look up run-time integers. Each scalar or tensor `x` that it does counts among its
variables, as `@x`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from tkc.dialects import run_time

Ranges = Mapping[str, tuple[int, int]]
"""The least and greatest value of each variable."""

_SomeRanges = frozenset[tuple[str, tuple[int, int]]]

_NO_VALUES: frozenset[tuple[str, Expr]] = frozenset()
_UNBOUNDED = 1 << 62
_SHORT_PERIOD = 2
_REMEMBERED = 1 << 15
"""The planner lowers a stage many times, and most of its arithmetic is the same each time."""

Kind = Literal["floordiv", "mod", "min", "max", "clamp", "within", "wrap", "scalar", "element"]
_RANGED, _LOOK_UPS = ("clamp", "within"), ("scalar", "element")


@dataclass(frozen=True)
class Apply:
    """A part of an expression that is not linear. Only `min` and `max` have a right side that varies.

    - `clamp` is the nearest value from `low` to `rhs`. So is `within`, for a value that the caller must
      keep in that range.
    - `wrap` is numpy's index into an axis of size `rhs`: from the end if negative, and `rhs` if outside.
    - `scalar` is the run-time integer `symbol`.
    - `element` is number `lhs` of the `rhs` elements of the i32 tensor `symbol`, or else the least i32.
    """

    kind: Kind
    lhs: Expr
    rhs: Expr
    low: int = 0
    symbol: str = ""

    @property
    def variables(self) -> frozenset[str]:
        own = self.lhs.variables | self.rhs.variables
        return own | {f"@{self.symbol}"} if self.symbol else own

    def on(self, lhs: Expr, rhs: Expr, ranges: Ranges | None = None) -> Expr:
        """The same function of other operands."""
        if self.kind in _LOOK_UPS:
            return Expr(((Apply(self.kind, lhs, rhs, symbol=self.symbol), 1),))
        if self.kind in _RANGED:
            return confined(self.kind, lhs, self.low, rhs.offset, ranges)
        return apply(self.kind, lhs, rhs, ranges)


Atom = str | Apply


@dataclass(frozen=True)
class Expr:
    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(value: Expr | int | str) -> Expr:
        return value if isinstance(value, Expr) else _leaf(value)

    @staticmethod
    def sum(terms: Iterable[tuple[Atom, int]], offset: int = 0) -> Expr:
        merged: dict[Atom, int] = {}
        for atom, scale in terms:
            merged[atom] = merged.get(atom, 0) + scale
        kept = [(atom, scale) for atom, scale in merged.items() if scale]
        if len(kept) > 1:
            kept.sort(key=lambda term: (-term[1], _spell_atom(term[0], IR)))
        return Expr(tuple(kept), offset)

    def __add__(self, other: Expr | int) -> Expr:
        return _add(self, Expr.of(other))

    def __sub__(self, other: Expr | int) -> Expr:
        return self + other * -1

    def __mul__(self, factor: int) -> Expr:
        return _scale(self, factor)

    def __floordiv__(self, divisor: int) -> Expr:
        return _divide(self, divisor, {})[0]

    def __mod__(self, divisor: int) -> Expr:
        return _divide(self, divisor, {})[1]

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _hash(self) -> int:
        return hash((self.terms, self.offset))

    @cached_property
    def _text(self) -> str:
        return self.spell(IR)

    @property
    def constant(self) -> int | None:
        return None if self.terms else self.offset

    @cached_property
    def variables(self) -> frozenset[str]:
        names: set[str] = set()
        for atom, _ in self.terms:
            names |= {atom} if isinstance(atom, str) else atom.variables
        return frozenset(names)

    @cached_property
    def looked_up(self) -> frozenset[str]:
        """The names of the run-time scalars and tensors in it."""
        return looked_up_among(self.variables)

    @property
    def greatest(self) -> Expr:
        """Over all values of the run-time integers, each of which must have a range."""
        return _extreme(self, self.looked_up, 1)

    def atoms(self) -> Iterator[Apply]:
        """At any depth, outermost first."""
        for atom, _ in self.terms:
            if isinstance(atom, Apply):
                yield from (atom, *atom.lhs.atoms(), *atom.rhs.atoms())

    def stride(self, name: str) -> int | None:
        """The step for each step of `name`, or None if the expression is not linear in it."""
        for atom, _ in self.terms:
            if isinstance(atom, Apply) and name in atom.lhs.variables | atom.rhs.variables:
                return None
        return dict(self.terms).get(name, 0)

    def period(self, name: str) -> int:
        """A short step of `name` that never changes the value, or 0 if there is none to be seen."""
        periods = (
            atom.rhs.offset if isinstance(atom, Apply) and atom.kind == "mod" and atom.lhs.stride(name) else 0
            for atom, _ in self.terms
            if name in Expr(((atom, 1),)).variables
        )
        return period if (period := math.lcm(*periods)) <= _SHORT_PERIOD else 0

    def substitute(self, values: Mapping[str, Expr | int], ranges: Ranges | None = None) -> Expr:
        """Replace variables, and simplify with what `ranges` says of those that remain."""
        if not self.terms:
            return self
        given = frozenset([(name, Expr.of(values[name])) for name in self.variables if name in values])
        names = self.variables.union(*[value.variables for _, value in given])
        return _substitute(self, given, _ranges_of(names, ranges or {}))

    def simplify(self, ranges: Ranges) -> Expr:
        return _substitute(self, _NO_VALUES, _ranges_of(self.variables, ranges)) if self.terms else self

    def bounds(self, ranges: Ranges) -> tuple[int, int]:
        low = high = self.offset
        for atom, scale in self.terms:
            ends = [end * scale for end in _atom_bounds(atom, ranges)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    @cached_property
    def evaluate(self) -> Callable[[Mapping[str, Any]], Any]:
        """Computes the value from the variables' values, which may be ints or numpy arrays."""
        if not self.looked_up:
            return _compile(_in_python(self))
        return lambda values: _assuming(self, run_time.unknown_among(self.looked_up))(values)

    def spell(self, style: Style) -> str:
        text = ""
        for atom, scale in self.terms:
            factor = _spell_atom(atom, style)
            if abs(scale) != 1:
                factor = f"{factor} * {abs(scale)}"
            text += (" - " if scale < 0 else " + ") + factor
        if self.offset > 0 and text.startswith(" - "):
            return f"{self.offset}{text}"
        if self.offset or not text:
            text += f" {'-' if self.offset < 0 else '+'} {abs(self.offset)}"
        return text[3:] if text.startswith(" + ") else "-" + text[3:]


@dataclass(frozen=True)
class Style:
    """How a language writes an expression."""

    variable: Callable[[str], str]
    apply: Callable[[Apply, str, str], str]
    """From the operands' texts, a text that binds as tightly as a name."""


def infix(atom: Apply, lhs: str, symbol: str, rhs: str) -> str:
    is_simple = atom.lhs.offset == 0 and [scale for _, scale in atom.lhs.terms] == [1]
    return f"({lhs} {symbol} {rhs})" if is_simple else f"(({lhs}) {symbol} {rhs})"


def _spelling(symbols: Mapping[str, str]) -> Callable[[Apply, str, str], str]:
    def spell(atom: Apply, lhs: str, rhs: str) -> str:
        if atom.kind in _LOOK_UPS:
            return symbols[atom.kind].format(atom.symbol, lhs, rhs)
        if atom.kind in symbols:
            return infix(atom, lhs, symbols[atom.kind], rhs)
        return f"{atom.kind}({lhs}, {f'{atom.low}, ' * (atom.kind in _RANGED)}{rhs})"

    return spell


IR = Style(
    str, _spelling({"floordiv": "floordiv", "mod": "mod", "scalar": "@{}", "element": "@{}[{} of {}]"})
)
_PYTHON = Style(
    lambda name: f"values[{name!r}]",
    _spelling({"floordiv": "//", "mod": "%", "scalar": "scalar({!r})", "element": "element({!r}, {})"}),
)


def _spell_atom(atom: Atom, style: Style) -> str:
    if isinstance(atom, str):
        return style.variable(atom)
    return style.apply(atom, atom.lhs.spell(style), atom.rhs.spell(style))


def _least(a: Any, b: Any) -> Any:
    return b + (a - b) * (a < b)


def _greatest(a: Any, b: Any) -> Any:
    return b + (a - b) * (a > b)


def _in_python(value: Expr) -> str:
    """Each part is worked out once."""
    known: dict[Apply, str] = {}

    def once(atom: Apply, lhs: str, rhs: str) -> str:
        if atom in known:
            return known[atom]
        known[atom] = f"part{len(known)}"
        return f"({known[atom]} := {_PYTHON.apply(atom, lhs, rhs)})"

    return value.spell(Style(_PYTHON.variable, once))


@lru_cache(maxsize=4096)
def _compile(text: str) -> Callable[[Mapping[str, Any]], Any]:
    # The engine evaluates these millions of times. Names reach the text only as quoted strings.
    return eval(f"lambda values: {text}", {"min": _least, "max": _greatest, **run_time.FUNCTIONS})


@lru_cache(maxsize=4096)
def _assuming(value: Expr, unknown: frozenset[str]) -> Callable[[Mapping[str, Any]], Any]:
    return _compile(_in_python(_extreme(value, unknown, 1)))


@lru_cache(maxsize=4096)
def _extreme(value: Expr, unknown: frozenset[str], sign: int) -> Expr:
    """The worst case of what is `unknown`: each range at the end that makes the value greatest, or with a
    `sign` of -1 least, and each element of a table different from its neighbours."""
    total = Expr.of(value.offset)
    for atom, scale in value.terms:
        part, own = Expr(((atom, 1),)), sign if scale > 0 else -sign
        if isinstance(atom, Apply) and part.looked_up & unknown:
            lhs, rhs = _extreme(atom.lhs, unknown, own), _extreme(atom.rhs, unknown, own)
            if atom.kind in _RANGED:
                part = Expr.of(_atom_bounds(atom, {})[own > 0])
            elif atom.symbol in unknown:
                part = lhs
            else:
                part = lhs % rhs.offset if atom.kind == "wrap" else atom.on(lhs, rhs)
        total += part * scale
    return total


def looked_up_among(variables: Iterable[str]) -> frozenset[str]:
    return frozenset(name[1:] for name in variables if name[0] == "@")


def scalar(symbol: str) -> Expr:
    return Expr(((Apply("scalar", Expr(), Expr(), symbol=symbol), 1),))


def element(symbol: str, position: Expr, count: int) -> Expr:
    return Expr(((Apply("element", position, Expr.of(count), symbol=symbol), 1),))


def confined(kind: Kind, value: Expr, low: int, high: int, ranges: Ranges | None = None) -> Expr:
    """`clamp` or `within`. An offset moves outside, where it cannot overflow. So does a factor of a value
    that must be in range, which shows that it is aligned."""
    least, greatest = value.bounds(ranges or {})
    if low <= least and greatest <= high:
        return value
    if not value.terms:
        return Expr.of(min(max(value.offset, low), high))
    offset, factor = value.offset, math.gcd(*(scale for _, scale in value.terms)) if kind == "within" else 1
    factor = factor if -((offset - low) // factor) <= (high - offset) // factor else 1
    inner = Expr(tuple((atom, scale // factor) for atom, scale in value.terms))
    atom = Apply(kind, inner, Expr.of((high - offset) // factor), -((offset - low) // factor))
    return Expr(((atom, factor),), offset)


def _ranges_of(names: Iterable[str], ranges: Ranges) -> _SomeRanges:
    return frozenset([(name, ranges[name]) for name in names if name in ranges])


@lru_cache(_REMEMBERED, typed=True)
def _leaf(value: int | str) -> Expr:
    return Expr(((value, 1),)) if isinstance(value, str) else Expr((), value)


@lru_cache(_REMEMBERED)
def _add(lhs: Expr, rhs: Expr) -> Expr:
    return Expr.sum(lhs.terms + rhs.terms, lhs.offset + rhs.offset)


@lru_cache(_REMEMBERED, typed=True)
def _scale(value: Expr, factor: int) -> Expr:
    return Expr.sum(((atom, scale * factor) for atom, scale in value.terms), value.offset * factor)


@lru_cache(_REMEMBERED)
def _substitute(value: Expr, given: frozenset[tuple[str, Expr]], known: _SomeRanges) -> Expr:
    values, ranges = dict(given), dict(known)
    terms: list[tuple[Atom, int]] = []
    offset = value.offset
    for atom, scale in value.terms:
        if isinstance(atom, str):
            part = Expr.of(values.get(atom, atom))
            if atom not in values and atom in ranges and ranges[atom][0] == ranges[atom][1]:
                part = Expr.of(ranges[atom][0])
        else:
            lhs, rhs = atom.lhs.substitute(values, ranges), atom.rhs.substitute(values, ranges)
            if renamed := values.get(f"@{atom.symbol}"):
                atom = replace(atom, symbol=min(renamed.looked_up))
            part = atom.on(lhs, rhs, ranges)
        terms += [(inner, inner_scale * scale) for inner, inner_scale in part.terms]
        offset += part.offset * scale
    return _rejoin(Expr.sum(terms, offset), ranges)


def apply(kind: Kind, lhs: Expr, rhs: Expr, ranges: Ranges | None = None) -> Expr:
    ranges = ranges or {}
    if kind in ("floordiv", "mod"):
        return _divide(lhs, rhs.offset, ranges)[kind == "mod"]
    if kind == "wrap":
        (low, high), size = lhs.bounds(ranges), rhs.offset
        if low >= 0 and high <= size:
            return lhs
        return lhs + size if -size <= low and high < 0 else Expr(((Apply(kind, lhs, rhs), 1),))
    low, high = (lhs - rhs).bounds(ranges)
    if high <= 0 or low >= 0:
        return lhs if (high <= 0) == (kind == "min") else rhs
    return Expr(((Apply(kind, lhs, rhs), 1),))


def _divide(value: Expr, divisor: int, ranges: Ranges) -> tuple[Expr, Expr]:
    """Quotient and remainder, with as much as possible left linear."""
    return _divide_within(value, divisor, _ranges_of(value.variables, ranges))


@lru_cache(_REMEMBERED, typed=True)
def _divide_within(value: Expr, divisor: int, known: _SomeRanges) -> tuple[Expr, Expr]:
    ranges = dict(known)
    whole = Expr.sum(((a, s // divisor) for a, s in value.terms if s % divisor == 0), value.offset // divisor)
    rest = value - whole * divisor
    low, high = rest.bounds(ranges)
    if low // divisor == high // divisor:
        return whole + low // divisor, rest - low // divisor * divisor
    # (32 * a + b) // 64 is a // 2 when b < 32: this is what shows that a reshape keeps tiles whole.
    for factor in sorted({math.gcd(scale, divisor) for _, scale in rest.terms} - {1}, reverse=True):
        coarse = Expr.sum(((a, s // factor) for a, s in rest.terms if s % factor == 0), rest.offset // factor)
        fine = rest - coarse * factor
        low, high = fine.bounds(ranges)
        if low // factor == high // factor:
            quotient, remainder = _divide(coarse + low // factor, divisor // factor, ranges)
            return whole + quotient, remainder * factor + fine - low // factor * factor
    by = Expr.of(divisor)
    return whole + Expr(((Apply("floordiv", rest, by), 1),)), Expr(((Apply("mod", rest, by), 1),))


def _rejoin(value: Expr, ranges: Ranges) -> Expr:
    """Turn `(a floordiv n) * n + (a mod n)` back into `a`, so that a reshape undoes a reshape."""
    scales = dict(value.terms)
    for atom, scale in value.terms:
        if isinstance(atom, Apply) and atom.kind == "mod":
            quotient, size = Apply("floordiv", atom.lhs, atom.rhs), atom.rhs.offset
            if scales.get(quotient) == scale * size:
                parts = Expr.sum([(atom, scale), (quotient, scale * size)])
                return _rejoin(value - parts + atom.lhs * scale, ranges)
    return value


def _atom_bounds(atom: Atom, ranges: Ranges) -> tuple[int, int]:
    if isinstance(atom, str):
        return ranges.get(atom, (-_UNBOUNDED, _UNBOUNDED))
    if atom.kind == "mod":
        return 0, atom.rhs.offset - 1
    if atom.kind in _LOOK_UPS:
        return run_time.LEAST, run_time.GREATEST
    if atom.kind == "wrap":
        return 0, atom.rhs.offset
    if atom.kind in _RANGED:
        low, high = (min(max(end, atom.low), atom.rhs.offset) for end in atom.lhs.bounds(ranges))
        return low, high
    (low, high), (other_low, other_high) = atom.lhs.bounds(ranges), atom.rhs.bounds(ranges)
    if atom.kind == "floordiv":
        return low // other_low, high // other_low
    pick = min if atom.kind == "min" else max
    return pick(low, other_low), pick(high, other_high)


Relation = Literal["<", "==", "!="]
_RELATIONS: dict[Relation, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "==": operator.eq,
    "!=": operator.ne,
}


@dataclass(frozen=True)
class Condition:
    lhs: Expr
    relation: Relation
    rhs: Expr

    def __str__(self) -> str:
        return f"{self.lhs} {self.relation} {self.rhs}"

    @property
    def variables(self) -> frozenset[str]:
        return self.lhs.variables | self.rhs.variables

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """What is not known of the run-time integers lets as much through as it can."""
        lhs = self.lhs
        if lhs.looked_up:
            lhs = _extreme(lhs, run_time.unknown_among(lhs.looked_up), -1)
        return _RELATIONS[self.relation](lhs.evaluate(values), self.rhs.evaluate(values))

    def decided(self, ranges: Ranges) -> bool | None:
        """The truth of the condition, if it is the same all over `ranges`."""
        low, high = (self.lhs - self.rhs).bounds(ranges)
        if self.relation == "<":
            return True if high < 0 else False if low >= 0 else None
        if low == high or low > 0 or high < 0:
            return (low == high == 0) == (self.relation == "==")
        return None


def linearise(index: Iterable[Expr], shape: Iterable[int]) -> Expr:
    """The row-major position of `index` in `shape`."""
    position = Expr()
    for coordinate, size in zip(index, shape, strict=True):
        position = position * size + coordinate
    return position


def delinearise(position: Expr, shape: Iterable[int]) -> tuple[Expr, ...]:
    """The inverse of `linearise`. A position past the end gives a first coordinate past the end."""
    sizes = list(shape)
    index: list[Expr] = []
    for size in reversed(sizes[1:]):
        index.append(position % size)
        position //= size
    return (position, *reversed(index)) if sizes else ()


CORE_X, CORE_Y = "core_x", "core_y"
"""The logical coordinates of the core that runs the code."""

TILE_ROW, TILE_COL, TILE_K = "tr", "tc", "tk"
"""A tile's place in the block that an op works on, and the step of an op's own inner loop."""

ROW, COL = "row", "col"
"""An element's place in its tile."""

UNIT = "stream.unit"
"""Counts the parts in which the stages of a stream hand on their work."""

EACH_ROUND = "each.round"
"""Names a loop of one trip, around what a program must do again in each of its innermost rounds."""

RESERVED_VARIABLES = frozenset({CORE_X, CORE_Y, TILE_ROW, TILE_COL, TILE_K, ROW, COL}).union(
    ("min", "max", "mod", "wrap", "clamp", "within")
)


def axis(number: int) -> str:
    """The variable that runs along one axis of a whole-tensor op's result."""
    return f"d.{number}"


def along(number: int) -> Expr:
    return Expr.of(axis(number))


def lookup(number: int) -> str:
    """The variable that holds an element of a gather's index operand."""
    return f"lookup.{number}"


def stop_of(block_variable: str) -> str:
    """The variable that holds the end of a block loop's current block."""
    return f"{block_variable}.stop"
