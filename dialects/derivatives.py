"""The form of a derivative in the table of functions, and those that are too long for their rows.

Each takes `f`, which applies a function by name, the gradient `g`, the result `y` and then the operands, all
with numpy's operators. It gives each operand's gradient, or None for one that has none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tkc.dialects.builder import Value

Apply = Callable[..., "Value"]
Gradients = Sequence["Value | None"]
Derivative = (
    Callable[[Apply, "Value", "Value", "Value"], Gradients]
    | Callable[[Apply, "Value", "Value", "Value", "Value"], Gradients]
    | Callable[[Apply, "Value", "Value", "Value", "Value", "Value"], Gradients]
)


def flat(f: Apply, g: Value, y: Value, *operands: Value) -> Gradients:
    """Of a function that only changes in steps."""
    return [None] * len(operands)


def power(f: Apply, g: Value, y: Value, base: Value, exponent: Value) -> Gradients:
    """`0 ** 0` and its neighbours would give 0 times infinity."""
    by_exponent = g * y * f("log", base)
    by_exponent = by_exponent if base.literal else f("where", f("ne", base, 0), by_exponent, 0)
    if (n := exponent.literal) is None:
        return f("where", f("ne", exponent, 0), g * exponent * base ** (exponent - 1), 0), by_exponent
    lower = base if n == 2 else base ** (int(n - 1) if n.is_integer() else n - 1)
    return None if n == 0 else g if n == 1 else exponent * g * lower, None


def extreme(wins: str) -> Derivative:
    """As in PyTorch and JAX, the two sides of a tie share the gradient."""

    def derivative(f: Apply, g: Value, y: Value, a: Value, b: Value) -> Gradients:
        share = g * f("where", f("eq", a, b), 0.5, 1)
        return f("where", f(wins, a, b), share, 0), f("where", f(wins, b, a), share, 0)

    return derivative


def silu(f: Apply, g: Value, y: Value, x: Value) -> Gradients:
    gate = f("sigmoid", x)
    return [g * gate * (1 + x * (1 - gate))]


def gelu(f: Apply, g: Value, y: Value, x: Value) -> Gradients:
    below = 0.5 * (1 + f("erf", x * math.sqrt(0.5)))
    return [g * (below + x * f("exp", -0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))]
