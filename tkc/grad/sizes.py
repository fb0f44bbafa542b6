"""Whole numbers as polynomials in the dims, so that a derived kernel holds at other sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True, order=True)
class Atom:
    """A dim, or anything else that a polynomial cannot express, with its value at the present sizes."""

    text: str
    value: int
    quotient: tuple[Size, int] | None = field(default=None, compare=False)
    """For `a // 2`, the dividend and the constant divisor."""


Monomial = tuple[Atom, ...]


@dataclass(frozen=True)
class Size:
    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(value: Size | Atom | int) -> Size:
        if isinstance(value, Size):
            return value
        return _collected([((value,), 1) if isinstance(value, Atom) else ((), value)])

    @property
    def value(self) -> int:
        return sum(scale * math.prod(atom.value for atom in atoms) for atoms, scale in self.terms)

    @property
    def is_constant(self) -> bool:
        return not any(atoms for atoms, _ in self.terms)

    def __add__(self, other: Size | int) -> Size:
        return _collected(self.terms + Size.of(other).terms)

    def __sub__(self, other: Size | int) -> Size:
        return self + Size.of(other) * -1

    def __mul__(self, other: Size | int) -> Size:
        return _collected((a + b, j * k) for a, j in self.terms for b, k in Size.of(other).terms)

    def __floordiv__(self, other: Size) -> Size:
        if self.is_constant and other.is_constant:
            return Size.of(self.value // other.value)
        if (exact := self._exact_quotient(other)) is not None:
            return exact
        for atom in other.terms[0][0]:
            a, b = (each._exact_quotient(Size.of(atom)) for each in (self, other))
            if a is not None and b is not None:
                return a // b
        parts = (self, other.value) if other.is_constant and other.value > 0 else None
        return Size.of(Atom(f"({self._factor()} // {other._factor()})", self.value // other.value, parts))

    def _exact_quotient(self, other: Size) -> Size | None:
        if self == other:
            return ONE
        if len(other.terms) != 1:
            return None
        needed, divisor = Counter(other.terms[0][0]), other.terms[0][1]
        if any(scale % divisor or needed - Counter(atoms) for atoms, scale in self.terms):
            return None
        return _collected((tuple((Counter(a) - needed).elements()), k // divisor) for a, k in self.terms)

    def is_never_negative(self) -> bool:
        """Whether that can be shown from each dim being 1 or more."""
        for atoms, scale in self.terms:
            if scale < 0 and atoms:
                first, *others = atoms
                if others or first.quotient is None:
                    return False
                dividend, divisor = first.quotient
                return ((self - Size.of(first) * scale) * divisor + dividend * scale).is_never_negative()
        return sum(k for atoms, k in self.terms if all(atom.text.isidentifier() for atom in atoms)) >= 0

    @property
    def is_factor(self) -> bool:
        """Whether its text needs no brackets inside another expression."""
        return str(self).isidentifier() or str(self).isdigit()

    def _factor(self) -> str:
        return str(self) if self.is_factor else f"({self})"

    def __str__(self) -> str:
        text = ""
        for atoms, scale in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            factors = [str(abs(scale))] * (abs(scale) != 1 or not atoms) + [atom.text for atom in atoms]
            is_alone = len(factors) == 1 and factors[0].startswith("(") and (scale > 0 or bool(text))
            sign = (" - " if scale < 0 else " + ") if text else "-" * (scale < 0)
            text += sign + (factors[0][1:-1] if is_alone else " * ".join(factors))
        return text or "0"


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Size:
    scales: Counter[Monomial] = Counter()
    for atoms, scale in terms:
        scales[tuple(sorted(atoms))] += scale
    return Size(tuple(sorted(term for term in scales.items() if term[1])))


ZERO, ONE = Size.of(0), Size.of(1)
Shape = tuple[Size, ...]


def product(sizes: Iterable[Size]) -> Size:
    total = ONE
    for size in sizes:
        total *= size
    return total


def smaller(a: Size, b: Size) -> Size:
    if (b - a).is_never_negative() or (a - b).is_never_negative():
        return a if (b - a).is_never_negative() else b
    return Size.of(Atom(f"minimum({a}, {b})", min(a.value, b.value)))


def larger(a: Size, b: Size) -> Size:
    if (least := smaller(a, b)) in (a, b):
        return b if least == a else a
    return Size.of(Atom(f"maximum({a}, {b})", max(a.value, b.value)))


def agree(a: Size, b: Size) -> bool:
    """Whether two sizes that meet are equal. One that is 1 only for now may be a broadcast."""
    return a == b or a.value == b.value > 1


def broadcast(*shapes: Shape) -> Shape:
    result: list[Size] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        size = ONE
        for other in (at(shape, axis) for shape in shapes):
            if agree(size, other):
                size = min(size, other, key=lambda each: len(str(each)))
            elif ONE in (size, other) or size.value != other.value:
                size = max(size, other, key=lambda each: (each.value, each != ONE))
            else:
                size = larger(size, other)
        result.append(size)
    return tuple(result)


def at(shape: Shape, axis: int) -> Size:
    """The size along an axis that is counted from the end, as broadcasting sees it."""
    return shape[axis] if -axis <= len(shape) else ONE


@dataclass(frozen=True)
class Cut:
    """A slice."""

    start: Size | None = None
    stop: Size | None = None
    step: Size | None = None

    def length(self, size: Size) -> Size:
        """An empty slice is an error, so only the bounds that could overrun the axis are clipped."""
        step = self.step or ONE
        if step.value > 0:
            first, end = _bound(self.start, size, ZERO, low=ZERO), _bound(self.stop, size, size, high=size)
            return (end - first + step - 1) // step
        first = _bound(self.start, size, size - 1, high=size - 1)
        end = _bound(self.stop, size, ZERO - 1, low=ZERO - 1)
        return (first - end - step - 1) // (ZERO - step)

    def misses(self, other: Cut) -> bool:
        """Whether it can be shown that the two share no element, at any sizes."""
        start, other_start = self.start or ZERO, other.start or ZERO
        step, other_step = self.step or ONE, other.step or ONE
        if min(start.value, other_start.value, step.value, other_step.value) < 0:
            return False
        gap = start - other_start
        if step == other_step and step.is_constant and gap.is_constant and gap.value % step.value:
            return True
        return any(
            stop is not None and stop.value >= 0 and (first - stop).is_never_negative()
            for stop, first in ((self.stop, other_start), (other.stop, start))
        )


def _bound(
    given: Size | None, size: Size, default: Size, low: Size | None = None, high: Size | None = None
) -> Size:
    if given is None:
        return default
    if given.value < 0:
        return given + size if low is None else larger(given + size, low)
    return given if high is None else smaller(given, high)
