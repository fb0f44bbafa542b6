"""The manifest's formulas of runtime scalars, which the host works out in float64."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Json = Mapping[str, Any]


def _round_bf16(x: float) -> float:
    if math.isnan(x):
        return x
    bits = int(np.float32(x).view(np.uint32))
    return float(np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))


def to_int(x: float) -> float:
    return np.trunc(np.clip(np.nan_to_num(x), -(2**31), 2**31 - 1))


# fmt: off
_IN_NUMPY = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power", "neg": "negative",
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "and": "logical_and", "or": "logical_or", "not": "logical_not",
    "xor": "logical_xor",
    "recip": "reciprocal", "copy": "float64", "to_float": "float32",
}
# fmt: on
_NOT_IN_NUMPY: dict[str, Callable[[float], Any]] = {
    "erf": math.erf,
    "to_int": to_int,
    "round_bf16": _round_bf16,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: max(x, -1000) / (1 + np.exp(-x)),
    "gelu": lambda x: max(x, -64) * math.erfc(-x / math.sqrt(2)) / 2,
    "relu": lambda x: np.maximum(x, 0),
}


def evaluate(formula: Json, scalars: Mapping[str, float]) -> np.float64:
    if "function" not in formula:
        return np.float64(scalars[formula["scalar"]] if "scalar" in formula else formula["number"])
    name: str = formula["function"]
    function = _NOT_IN_NUMPY.get(name) or getattr(np, _IN_NUMPY.get(name, name))
    return np.float64(function(*(evaluate(operand, scalars) for operand in formula["operands"])))


def scalar_word(argument: Json, scalars: Mapping[str, float]) -> int:
    with np.errstate(all="ignore"):
        value = evaluate(argument["formula"], scalars)
        word = np.int32(to_int(value)) if argument["kind"] == "i32" else np.float32(value)
    return int(word.view(np.uint32))
