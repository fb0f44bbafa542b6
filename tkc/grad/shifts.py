"""Finds a maximum that only keeps an `exp` in range. Its gradient is zero, and is best not computed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tkc.grad.terms import REDUCTIONS, Term


class _Change(NamedTuple):
    """If the maximum grows by `t`, a term `x` becomes `(x + shift * t) * exp(scale * t)`."""

    shift: int = 0
    scale: int = 0


_NONE = _Change()


def cancels(extreme: Term, order: Sequence[Term], results: Collection[Term]) -> bool:
    """Whether every result is the same whatever value the reduction `extreme` has."""
    axes, keepdims = extreme.detail
    if not keepdims:
        return False
    changes = {extreme: _Change(shift=1)}
    for term in order:
        operands = [changes.get(operand, _NONE) for operand in term.operands]
        if any(change != _NONE for change in operands):
            change = _change(term, operands, axes)
            if change is None:
                return False
            changes[term] = change
    return all(changes.get(result, _NONE) == _NONE for result in results)


def _change(term: Term, operands: Sequence[_Change], axes: Sequence[int]) -> _Change | None:
    """None if the term changes in some other way. `t` is the same all along `axes`."""
    a, b = operands[0], operands[-1]
    sign = -1 if term.op in ("-", "/") else 1
    match term.op:
        case "exp" if not a.scale:
            return _Change(scale=a.shift)
        case "log" if not a.shift:
            return _Change(shift=a.scale)
        case "+" | "-" if a.scale == b.scale and not (a.scale and (a.shift or b.shift)):
            return _Change(a.shift + sign * b.shift, a.scale)
        case "*" | "/" if not (a.shift or b.shift):
            return _Change(scale=a.scale + sign * b.scale)
        case "@" if not a.shift and b == _NONE and -1 in axes and min(x.rank for x in term.operands) > 1:
            return a
        case op if op in REDUCTIONS and term.detail[1] and set(term.detail[0]) <= set(axes):
            return None if op == "sum" and a.shift else a
        case "cast" if term.is_float:
            return a
        case _:
            return None
