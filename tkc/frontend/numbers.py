"""Arithmetic on the numbers that are known while compiling: whole ones exactly, others in float64."""

from collections.abc import Callable

import numpy as np

from tkc.dialects.functions import FUNCTIONS
from tkc.frontend.limits import MAX_MULTIPLIED_POWER

_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
OPERATORS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "**": "pow",
    "&": "and",
    "|": "or",
} | _COMPARISONS
"""The elementwise function behind each operator."""

TESTS = frozenset(_COMPARISONS.values())
LOGIC = frozenset({"and", "or", "not"})

_WHOLE: dict[str, Callable[..., int]] = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "neg": int.__neg__,
    "and": int.__and__,
    "or": int.__or__,
    "not": int.__invert__,
    "abs": int.__abs__,
    "maximum": max,
    "minimum": min,
}


def fold(function: str, *operands: float) -> float:
    """Applies a function or an operator. The result is a bool, an int or a float, as in numpy."""
    function = OPERATORS.get(function, function)
    if function == "where":
        chosen = operands[1] if operands[0] else operands[2]
        return float(chosen) if any(isinstance(each, float) for each in operands[1:]) else chosen
    is_mask = function in TESTS or (function in LOGIC and all(isinstance(each, bool) for each in operands))
    if not is_mask and all(isinstance(each, int) for each in operands):
        is_product = function == "pow" and 0 <= operands[1] <= 4 * MAX_MULTIPLIED_POWER
        if is_product or function in _WHOLE:
            whole = operands[0] ** operands[1] if is_product else _WHOLE[function](*map(int, operands))
            if abs(whole) < 2**63:
                return whole
    with np.errstate(all="ignore"):
        result = FUNCTIONS[function].meaning(*map(np.float64, operands))
    return bool(result) if is_mask else float(result)
