"""A kernel as a graph of terms: each is one operation of the language, with a symbolic shape."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any
from weakref import WeakValueDictionary

from tkc.formats import DType
from tkc.grad.sizes import ONE, Cut, Shape, Size, broadcast

ALL = Cut()
LOOKUP = "lookup"
"""In the index of a gather, stands for the next of its `i32` operands."""

Entry = Size | Cut | EllipsisType | str | None
Index = tuple[Entry, ...]

REDUCTIONS = frozenset({"sum", "mean", "max", "min"})
VIEWS = frozenset({"index", "transpose", "reshape", "full"})
STORES = frozenset({"store", "+=", "-="})
COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
_KEEP_WHOLE = frozenset({"+", "-", "*", "**", "neg", "abs", "maximum", "minimum", "where", "&", "|", "~"})


@dataclass(frozen=True, eq=False)
class Term:
    """Equal terms are one object. `op` is an operator or a function, or one of the words used below."""

    op: str
    operands: tuple[Term, ...]
    shape: Shape
    detail: Any
    is_float: bool

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def literal(self) -> float | None:
        """Its value, if it is a number that no dim changes."""
        if self.op == "size" and self.detail.is_constant:
            return self.detail.value
        return self.detail if self.op == "number" else None


_TERMS: WeakValueDictionary[Hashable, Term] = WeakValueDictionary()


def _term(
    op: str, operands: Sequence[Term], shape: Shape, detail: Hashable = None, is_float: bool | None = None
) -> Term:
    is_float = any(each.is_float for each in operands) if is_float is None else is_float
    # `repr` tells 0.0 from -0.0, and 1.0 from True.
    key = op, tuple(operands), shape, repr(detail) if op == "number" else detail, is_float
    return _TERMS.setdefault(key, Term(op, tuple(operands), shape, detail, is_float))


def parameter(name: str, shape: Shape, is_float: bool = True) -> Term:
    return _term("parameter", (), shape, name, is_float)


def lift(value: Term | Size | float) -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, bool | float):
        return _term("number", (), (), value, isinstance(value, float))
    return _term("size", (), (), Size.of(value), False)


def elementwise(op: str, *values: Term | Size | float) -> Term:
    operands = [lift(value) for value in values]
    is_float = op not in _KEEP_WHOLE or any(each.is_float for each in operands[op == "where" :])
    shape = broadcast(*(each.shape for each in operands))
    return _term(op, operands, shape, None, is_float and op not in COMPARISONS)


def cast(x: Term, dtype: DType) -> Term:
    return _term("cast", [x], x.shape, dtype, dtype is not DType.I32)


def matmul(a: Term, b: Term) -> Term:
    columns = b.shape[-1:] if b.rank > 1 else ()
    return _term("@", [a, b], broadcast(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns)


def reduce(op: str, x: Term, axes: Iterable[int], keepdims: bool) -> Term:
    """Its detail is the axes, counted from the end, and `keepdims`."""
    axes = tuple(sorted(n % x.rank - x.rank for n in axes))
    if not axes:
        return x
    kept = [None if n in axes else size for n, size in enumerate(x.shape, -x.rank)]
    shape = tuple(size or ONE for size in kept if size or keepdims)
    return _term(op, [x], shape, (axes, keepdims), x.is_float or op == "mean")


def transpose(x: Term, order: Sequence[int]) -> Term:
    order = tuple(n % x.rank for n in order)
    if x.op == "transpose":
        x, order = x.operands[0], tuple(x.detail[n] for n in order)
    if order == tuple(range(x.rank)):
        return x
    return _term("transpose", [x], tuple(x.shape[n] for n in order), order)


def last_two_swapped(rank: int) -> tuple[int, ...]:
    return *range(rank - 2), rank - 1, rank - 2


def reshape(x: Term, shape: Shape) -> Term:
    x = x.operands[0] if x.op == "reshape" else x
    return x if x.shape == shape else _term("reshape", [x], shape)


def full(shape: Shape, value: Term) -> Term:
    return value if value.shape == shape else _term("full", [value], shape)


def constant(op: str, n: Size) -> Term:
    """`arange(n)` or `hadamard(n)`."""
    return _term(op, (), (n,) if op == "arange" else (n, n), None, op != "arange")


def concatenate(pieces: Sequence[Term], axis: int) -> Term:
    shape = list(pieces[0].shape)
    for piece in pieces[1:]:
        shape[axis] += piece.shape[axis]
    return _term("concatenate", pieces, tuple(shape), axis % len(shape) - len(shape))


def index(x: Term, entries: Index, lookups: Sequence[Term] = ()) -> Term:
    if all(entry in (ALL, ...) for entry in entries):
        return x
    shape = indexed_shape(x.shape, entries, lookups)
    return _term("gather" if lookups else "index", [x, *lookups], shape, entries, x.is_float)


def store(base: Term, entries: Index, value: Term, op: str = "store") -> Term:
    """`base` after `base[entries] = value`, or after the `+=` or `-=` that `op` is."""
    return _term(op, [base, value], base.shape, entries)


def are_apart(a: Index, b: Index, rank: int) -> bool:
    """Whether it can be shown that two indices without look-ups share no element."""

    def cuts(entries: Index) -> list[Cut]:
        own = (entry for entry in expanded(entries, rank) if isinstance(entry, Cut | Size))
        return [entry if isinstance(entry, Cut) else Cut(entry, entry + 1) for entry in own]

    return any(one.misses(other) for one, other in zip(cuts(a), cuts(b), strict=True))


def expanded(entries: Index, rank: int) -> Index:
    """With `:` in place of `...`, and for the axes left out."""
    used = sum(entry not in (None, ...) for entry in entries)
    gap = entries.index(...) if ... in entries else len(entries)
    return *entries[:gap], *[ALL] * (rank - used), *entries[gap + 1 :]


def indexed_shape(shape: Shape, entries: Index, lookups: Sequence[Term] = ()) -> Shape:
    sizes, result = iter(shape), list[Size]()
    picked_at: list[int] = []
    for entry in expanded(entries, len(shape)):
        size = ONE if entry is None else next(sizes)
        if entry is None or isinstance(entry, Cut):
            result.append((entry or ALL).length(size))
        else:
            picked_at.append(len(result))
    # numpy puts the axes of the look-ups where they stood if they are adjacent, and otherwise first.
    picks = [n for n, entry in enumerate(entries) if isinstance(entry, Size | str)]
    place = picked_at[0] if picks and picks[-1] - picks[0] < len(picks) else 0
    return *result[:place], *broadcast(*(each.shape for each in lookups)), *result[place:]


def in_order(roots: Iterable[Term], given: Collection[Term] = ()) -> list[Term]:
    """The terms that `roots` need, operands first, without looking behind those that are `given`."""
    order: dict[Term, None] = {}
    pending = [(root, False) for root in roots][::-1]
    while pending:
        term, is_ready = pending.pop()
        if is_ready or term in given:
            order[term] = None
        elif term not in order:
            pending += [(term, True), *((operand, False) for operand in term.operands[::-1])]
    return list(order)
