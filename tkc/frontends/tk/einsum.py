"""Reads the formula of an `einsum`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.contractions import Factor
from tkc.dialects.builder.values import show

EXAMPLE = 'write `einsum("ij,jk->ik", a, b)`'

_AXES = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"
_MOST_OPERANDS = 32


def factors(b: Builder, formula: str, operands: Sequence[Value]) -> tuple[list[Factor], list[str]]:
    """Each operand with the names of its axes, and those of the result's."""
    left, arrow, output = formula.replace(" ", "").partition("->")
    inputs = left.split(",")
    if not all(re.fullmatch(_AXES, each) for each in (*inputs, output)):
        raise b.error("a formula has letters and perhaps `...` for each operand, and for the result", EXAMPLE)
    if not arrow:
        raise b.error("the formula needs `->` and the result's axes", EXAMPLE)
    if len(inputs) != len(operands):
        raise b.error(f"the formula has {len(inputs)} operands, and the call has {len(operands)}")
    if len(operands) > _MOST_OPERANDS:
        raise b.error(f"`einsum` has {len(operands)} operands, and the limit is {_MOST_OPERANDS}")
    found, widest = list[Factor](), 0
    for text, x in zip(inputs, operands, strict=True):
        unnamed = len(x.dims) - len(text.replace("...", ""))
        if unnamed < 0 or (unnamed and "..." not in text):
            raise b.error(f"`{text[:40]}` does not name the {len(x.dims)} axes of {show(x.dims)}")
        found.append(Factor(x, _names(text, unnamed)))
        widest = max(widest, unnamed)
    if widest and "..." not in output:
        raise b.error("the result needs `...` too")
    result = _names(output, widest)
    for name in result:
        if result.count(name) > 1:
            raise b.error(f"the result has the axis `{name}` twice")
        if not any(name in each.axes for each in found):
            raise b.error(f"no operand has the result's axis `{name}`")
    return found, result


def _names(text: str, unnamed: int) -> list[str]:
    """Those under `...` line up from the right."""
    before, _, after = text.partition("...")
    return [*before, *(f"...{n}" for n in range(-unnamed, 0)), *after]
