"""The text of a kernel, as it is written from a graph."""

from __future__ import annotations

import ast
import keyword
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tkc.base.formats import DType
from tkc.dialects.base import Names
from tkc.dialects.numbers import Kind
from tkc.frontends.tk.builtins import BUILTINS
from tkc.frontends.tk.scope import CONSTANTS, MARKERS, library

Shape = tuple[int, ...]

_WORDS = ("parallel", "blocks", "inout", "const", "dim", "dtype", "fn", "kernel", "schedule")


class Turned(NamedTuple):
    source: Term
    order: tuple[int, ...]


@dataclass(frozen=True)
class Term:
    """An expression. In a format string it has brackets, which its statement drops if it can."""

    text: str
    shape: Shape
    kind: Kind = Kind.FLOAT
    base: Term | None = None
    """What it is a reshape of. Torch flattens batches for each product, and tkc has no need to."""
    turned: Turned | None = None
    """What it is a transpose of, if later ops should work on that."""

    def __str__(self) -> str:
        return f"({self.text})"

    @property
    def rank(self) -> int:
        return len(self.shape)

    def permuted(self, order: Sequence[int]) -> Term:
        source, own = self.turned or (self, range(self.rank))
        both = tuple(own[n] for n in order)
        if list(both) == sorted(both):
            return source
        text, shape = f"transpose({source}, axes={list(both)})", tuple(self.shape[n] for n in order)
        return Term(text, shape, self.kind, turned=Turned(source, both))

    def reshaped(self, shape: Sequence[int]) -> Term:
        base, shape = self.base or self, tuple(shape)
        if shape == base.shape:
            return base
        return Term(f"reshape({base}, {list(shape)})", shape, self.kind, base)

    def rounded(self, dtype: DType) -> Term:
        """Before it is turned or flattened, so that no copy of it is."""
        if self.turned:
            return self.turned.source.rounded(dtype).permuted(self.turned.order)
        if self.base and self.base.shape[-1:] == self.shape[-1:]:
            return self.base.rounded(dtype).reshaped(self.shape)
        return Term(f"cast({self}, {dtype})", self.shape)

    def at(self, entries: dict[int, object]) -> str:
        """Indexed along some axes."""
        places = {n % self.rank: entry for n, entry in entries.items()}
        return (
            f"{self}[{', '.join(str(places.get(n, ':')) for n in range(max(places) + 1))}]"
            if places
            else self.text
        )


def literal(value: float, kind: Kind | None = None) -> str:
    if isinstance(value, bool) and kind in (None, Kind.MASK):
        return str(value).lower()
    if kind is Kind.MASK:
        return literal(bool(value))
    number = float(value) if kind is Kind.FLOAT or (kind is None and isinstance(value, float)) else int(value)
    return "(inf - inf)" if math.isnan(number) else f"({number!r})"


def name_of(op: Any) -> str:
    """Without its overload. A primitive is as the ATen op of the same name."""
    return getattr(op, "overloadpacket", op).__name__


def listed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def positions(size: int, axis: int, rank: int) -> str:
    """`arange` along one of so many axes."""
    after = rank - 1 - axis % rank
    return f"arange({size})" + (f"[:{', None' * after}]" if after else "")


class Body:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names = Names([*BUILTINS, *library(), *CONSTANTS, *MARKERS, *keyword.kwlist, *_WORDS])

    def name(self, wish: str) -> str:
        word = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_") or "value"
        return self._names.fresh(word if word[0].isalpha() else f"layer_{word}")

    def assign(self, target: str, text: str) -> None:
        # Expressions are written as in Python, which knows what brackets they need.
        self.lines.append(ast.unparse(ast.parse(f"{target} = {text}")).replace("'", '"'))

    def bind(self, term: Term, wish: str) -> Term:
        if term.base is not None:
            return self.bind(term.base, wish).reshaped(term.shape)
        if term.turned is not None:
            return self.bind(term.turned.source, wish).permuted(term.turned.order)
        if term.text.isidentifier():
            return term
        self.assign(name := self.name(wish), term.text)
        return replace(term, text=name)


@dataclass(frozen=True)
class Call:
    """One op of the graph, which a handler is to spell."""

    body: Body
    wish: str
    """For the names of any values that it needs on the way."""
    shape: Shape
    kind: Kind
    """Of its result, or of the first of several."""
    node: Any

    def term(self, text: str, shape: Sequence[int] | None = None, kind: Kind | None = None) -> Term:
        return Term(text, self.shape if shape is None else tuple(shape), self.kind if kind is None else kind)

    def let(self, term: Term) -> Term:
        return self.body.bind(term, self.wish)

    def spell(self, operand: Term | float) -> str:
        """A number becomes a float if the result is one."""
        return (
            str(operand)
            if isinstance(operand, Term)
            else literal(operand, self.kind if self.kind is Kind.FLOAT else None)
        )

    def element(self, operand: Term | float) -> str:
        """For a value that goes into the result as it is, and so takes its kind."""
        if not isinstance(operand, Term):
            return literal(operand, self.kind)
        if operand.kind is self.kind:
            return str(operand)
        return f"({operand} != 0)" if self.kind is Kind.MASK else f"cast({operand}, {self.kind.dtype})"

    def stored(self, base: Term, entries: dict[int, object], value: object) -> Term:
        """A copy of `base` with a part of it replaced."""
        # Whole numbers that are made from literals and masks are held as floats.
        whole = f"cast({base}, i32)" if base.kind is Kind.INT else base.text
        self.body.assign(name := self.body.name(self.wish), whole)
        copy = Term(name, base.shape, base.kind)
        self.body.assign(copy.at(entries), str(value))
        return copy


class Unsupported(Exception):
    """Says what tkc lacks, if that is less than the whole op."""
