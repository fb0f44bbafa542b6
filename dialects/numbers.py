"""The numbers that are known while compiling: whole ones exactly, and others in float64.

A number may also remember how it follows from the dims, so that printed source holds at other sizes.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from tkc.base.formats import DType
from tkc.dialects.functions import FUNCTIONS

MAX_RANK = 10
MAX_SIZE = 2**31 - 1
MAX_ELEMENTS = 2**48
LONGEST_SORTED, MOST_TAKEN = 2**25, 128
"""What `topk` can choose from, and how many. Each 32 that it takes are another pass."""
MAX_MULTIPLIED_POWER = 16
"""Whole powers up to this one are products, so they keep an i32 exact."""
EXACT_IN_F32 = 2**24
"""An f32 holds every whole number up to this."""

COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
LOGIC = {"and": "&", "or": "|", "xor": "^", "not": "~"}
SHIFTS = {"shl": "<<", "shr": ">>"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "neg": "-"}
SYMBOLS = _ARITHMETIC | COMPARISONS | LOGIC | SHIFTS
"""The elementwise functions that are written as operators."""
FUNCTION_OF = {symbol: function for function, symbol in SYMBOLS.items() if function != "neg"}


class Kind(IntEnum):
    """What the elements are. Mixing two kinds gives the later one."""

    MASK = 0
    COUNT = 1
    """Whole numbers made from masks and literals. They are held as floats until they meet an i32."""
    INT = 2
    FLOAT = 3

    @property
    def dtype(self) -> DType:
        return DType.I32 if self is Kind.INT else DType.F32

    @staticmethod
    def of(dtype: DType) -> Kind:
        return Kind.INT if dtype is DType.I32 else Kind.FLOAT


@dataclass(frozen=True, order=True)
class _Atom:
    """A dim, or anything else that a polynomial cannot express. Its text binds as tightly as a name."""

    text: str
    value: float
    quotient: tuple[Number, int] | None = field(default=None, compare=False)
    """For `a // 2`, the dividend and the constant divisor."""


_Term = tuple[tuple[_Atom, ...], int]


@dataclass(frozen=True, eq=False)
class Number:
    """A bool, an int or a float. The operators are for whole numbers, and `apply` is for any."""

    value: float
    name: str = ""
    """The dim that it is, if it is a plain one."""
    terms: tuple[_Term, ...] = ()
    """The part that changes with the dims, as a polynomial, in the order in which it was written."""

    @staticmethod
    def symbol(text: str, value: float, name: str = "", quotient: tuple[Number, int] | None = None) -> Number:
        return Number(value, name, (((_Atom(text, value, quotient),), 1),))

    @property
    def kind(self) -> Kind:
        if isinstance(self.value, bool):
            return Kind.MASK
        if isinstance(self.value, int):
            return Kind.COUNT if abs(self.value) <= EXACT_IN_F32 else Kind.INT
        return Kind.FLOAT

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Number) or self.value != other.value:
            return False
        return not _collected([*self.terms, *((atoms, -scale) for atoms, scale in other.terms)])

    def __hash__(self) -> int:
        return hash(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __add__(self, other: Number | int) -> Number:
        other = _lifted(other)
        return Number(self.value + other.value, terms=_collected(self.terms + other.terms))

    def __sub__(self, other: Number | int) -> Number:
        return self + -other

    def __neg__(self) -> Number:
        return self * -1

    def __mul__(self, other: Number | int) -> Number:
        other = _lifted(other)
        terms = ((a + b, j * k) for a, j in self._polynomial for b, k in other._polynomial)
        return Number(self.value * other.value, terms=_collected(terms))

    def __floordiv__(self, other: Number | int) -> Number:
        other = _lifted(other)
        value = self.value // other.value
        if self == other or not (self.terms or other.terms):
            return Number(value)
        if (exact := self._exact_quotient(other)) is not None:
            return exact
        for atom in other._polynomial[0][0]:
            a, b = (each._exact_quotient(Number(atom.value, terms=(((atom,), 1),))) for each in (self, other))
            if a is not None and b is not None:
                return a // b
        parts = (self, int(other)) if not other.terms and other.value > 0 else None
        return Number.symbol(f"({self.factor} // {other.factor})", value, quotient=parts)

    @property
    def _polynomial(self) -> tuple[_Term, ...]:
        constant = self.value - sum(k * math.prod(atom.value for atom in atoms) for atoms, k in self.terms)
        return self.terms + (((), int(constant)),) * (constant != 0 and type(self.value) is int)

    def _exact_quotient(self, other: Number) -> Number | None:
        (atoms, divisor), *rest = other._polynomial
        if rest or any(k % divisor or Counter(atoms) - Counter(own) for own, k in self._polynomial):
            return None
        terms = ((tuple((Counter(own) - Counter(atoms)).elements()), k // divisor) for own, k in self.terms)
        return Number(self.value // other.value, terms=_collected(terms))

    def is_never_negative(self) -> bool:
        """Whether that can be shown from each dim being 1 or more."""
        for (first, *others), scale in self.terms:
            if scale < 0:
                if others or first.quotient is None:
                    return False
                (dividend, divisor), atom = first.quotient, Number(first.value, terms=(((first,), 1),))
                return ((self - atom * scale) * divisor + dividend * scale).is_never_negative()
        return sum(k for atoms, k in self._polynomial if all(atom.text.isidentifier() for atom in atoms)) >= 0

    @property
    def factor(self) -> str:
        """Its text, with brackets if another expression would need them."""
        return text if (text := str(self)).replace(".", "").isalnum() or text.isidentifier() else f"({text})"

    def __str__(self) -> str:
        if not self.terms:
            return "inf - inf" if math.isnan(self.value) else repr(self.value).lower()
        text = ""
        for atoms, scale in sorted(self._polynomial, key=lambda term: term[1] < 0):
            factors = [str(abs(scale))] * (abs(scale) != 1 or not atoms) + [atom.text for atom in atoms]
            is_alone = len(factors) == 1 and factors[0].startswith("(") and (scale > 0 or bool(text))
            sign = (" - " if scale < 0 else " + ") if text else "-" * (scale < 0)
            text += sign + (factors[0][1:-1] if is_alone else " * ".join(factors))
        return text


ZERO, ONE = Number(0), Number(1)


def _lifted(value: Number | int) -> Number:
    return value if isinstance(value, Number) else Number(value)


def _collected(terms: Iterable[_Term]) -> tuple[_Term, ...]:
    found: dict[tuple[_Atom, ...], _Term] = {}
    for atoms, scale in terms:
        first, total = found.get(key := tuple(sorted(atoms)), (atoms, 0))
        found[key] = first, total + scale
    return tuple(term for term in found.values() if all(term))


def apply(function: str, *operands: Number) -> Number:
    """An elementwise function. The result is a bool, an int or a float, as in numpy."""
    value = _fold(function, *(each.value for each in operands))
    if not any(each.terms for each in operands):
        return Number(value)
    if type(value) is int and all(type(each.value) is int for each in operands):
        if function in ("add", "sub", "mul", "neg"):
            return getattr(operator, function)(*operands)
        for low, high in (operands, operands[::-1]) if function in ("minimum", "maximum") else ():
            if (high - low).is_never_negative():
                return low if function == "minimum" else high
    if function not in SYMBOLS:
        return Number.symbol(f"{function}({', '.join(map(str, operands))})", value)
    *left, right = (each.factor for each in operands)
    return Number.symbol(f"({' '.join([*left, SYMBOLS[function], right])})", value)


def _shift_left(n: int, count: int) -> int:
    return n << count if 0 <= count < 64 else 0


def _shift_right(n: int, count: int) -> int:
    return n >> count if 0 <= count < 64 else -(n < 0)


_WHOLE: dict[str, Callable[..., int]] = {
    **{name: getattr(int, f"__{name}__") for name in ("add", "sub", "mul", "neg", "and", "or", "xor", "abs")},
    "shl": _shift_left,
    "shr": _shift_right,
    "not": int.__invert__,
    "maximum": max,
    "minimum": min,
}


def _fold(function: str, *operands: float) -> float:
    if function == "where":
        chosen = operands[1] if operands[0] else operands[2]
        return float(chosen) if any(isinstance(each, float) for each in operands[1:]) else chosen
    is_logic = function in LOGIC and all(isinstance(each, bool) for each in operands)
    is_mask = is_logic or function in COMPARISONS
    if not is_mask and all(isinstance(each, int) for each in operands):
        is_product = function == "pow" and 0 <= operands[1] <= 4 * MAX_MULTIPLIED_POWER
        if is_product or function in _WHOLE:
            whole = operands[0] ** operands[1] if is_product else _WHOLE[function](*map(int, operands))
            if abs(whole) < 2**63:
                return whole
            if function in SHIFTS:
                return float(whole)
    with np.errstate(all="ignore"):
        result = FUNCTIONS[function].meaning(*map(np.float64, operands))
    return bool(result) if is_mask else float(result)
