"""Spells out `//` and `%`, which round down as numpy's do."""

from __future__ import annotations

from tkc.dialects.builder import Value
from tkc.dialects.numbers import Kind


def divided(function: str, a: Value, b: Value) -> Value:
    """`floordiv` or `mod`."""
    if a.kind is not Kind.INT:
        return _of_floats(a, b)[function == "mod"]
    n = 0 if b.dims else int(b.literal or 0)
    if n > 0 and n.bit_count() == 1:
        return a & (n - 1) if function == "mod" else a.builder.map("shr", a, n.bit_length() - 1)
    return a.builder.map(function, a, b)


def _of_floats(a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient and the remainder. The one that is not wanted is dead code."""
    f = a.builder.map
    rest = f("fmod", a, b)
    is_over = f("or", (rest < 0) & (b > 0), (rest > 0) & (b < 0))
    quotient = f("floor", (a - rest) / b + 0.5) - is_over
    quotient = quotient if b.literal else f("where", f("eq", b, 0), a / b, quotient)
    return quotient, f("where", is_over, rest + b, rest)
