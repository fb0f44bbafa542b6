"""How much of a value a mask on run-time positions lets through, at the positions that were given."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import tensor_of
from tkc.dialects.index import along, axis
from tkc.dialects.run_time import unknown_among
from tkc.dialects.tile.integers import Tracer

_COMPARISONS = {"ilt": np.less, "ile": np.less_equal, "igt": np.greater, "ige": np.greater_equal}
_MOST_ELEMENTS = 1 << 24


def open_share(op: Operation) -> float:
    """Of the operand that a `where` chooses instead of a constant. It is 1 for any other op."""
    if isinstance(op, tile.MapOp) and op.function.name == "where":
        mask, *sides = op.inputs
        is_fixed = [isinstance(_unviewed(side), tile.ConstantOp) for side in sides]
        if any(is_fixed) and (share := _true_share(mask)) is not None:
            return share if is_fixed[1] else 1 - share
    return 1.0


def _true_share(mask: SSAValue) -> float | None:
    op = _unviewed(mask)
    if not isinstance(op, tile.MapOp):
        return None
    if op.function.name == "and":
        # The least that can pass both.
        shares = [_true_share(each) for each in op.inputs]
        return None if shares == [None, None] else max(0, sum(each or 0 for each in shares) - 1)
    shape = tensor_of(op.result).shape
    if op.function.name not in _COMPARISONS or math.prod(shape) > _MOST_ELEMENTS:
        return None
    tracer = Tracer(lambda value: value.owner.tensor.data if isinstance(value.owner, tile.LoadOp) else None)
    a, b = (tracer.at(each, [along(n) for n in range(len(shape))]) for each in op.inputs)
    if a is None or b is None or not (given := (a - b).looked_up) or unknown_among(given):
        return None
    places = {axis(n): each for n, each in enumerate(np.indices(shape, sparse=True))}
    if len((a - b).variables - places.keys()) > len(given):
        return None
    passes: Any = _COMPARISONS[op.function.name](np.asarray((a - b).evaluate(places)), 0)
    return float(passes.mean())


def _unviewed(value: SSAValue) -> object:
    while isinstance(value.owner, tile.ViewOp):
        value = value.owner.input
    return value.owner
