"""The meanings that tensors, blocks and vector registers share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from xdsl.ir import SSAValue

from tkc.backends.numpy.frame import Frame
from tkc.backends.numpy.memory import poisoned
from tkc.base.formats import TILE, DType
from tkc.base.rounding import Array, host_type
from tkc.dialects import dst, tile
from tkc.dialects.base import dtype_of
from tkc.dialects.functions import FORMS, FUNCTIONS
from tkc.dialects.records import Formula, Scalar
from tkc.dialects.recurrences import Recurrence
from tkc.dialects.tile.largest import lowest


def evaluate_scalar(scalar: Scalar, scalars: Mapping[str, float]) -> float:
    if isinstance(scalar, Formula):
        operands = (np.float64(evaluate_scalar(operand, scalars)) for operand in scalar.operands)
        function = FUNCTIONS[scalar.function]
        typed = (
            operand.astype(np.int32) if dtype == "i32" else operand
            for operand, dtype in zip(operands, function.operands, strict=True)
        )
        return float(function.meaning(*typed))
    return scalars[scalar] if isinstance(scalar, str) else scalar


def held_as(numbers: Array | float, value: SSAValue) -> Array:
    """Numbers as the int32 or float32 that holds `value`."""
    return np.asarray(numbers).astype(host_type(dtype_of(value)), copy=False)


def number(frame: Frame, op: tile.ConstantOp | tile.ScalarOp) -> Array:
    """The one number in every element of the op's result."""
    scalar = op.value.data if isinstance(op, tile.ConstantOp) else op.formula.data
    return held_as(evaluate_scalar(scalar, frame.memory.scalars), op.result)


def scan(
    recurrence: Recurrence,
    values: Sequence[Array],
    axis: int,
    steps: range,
    apply: Callable[[str, list[Array]], Array] = lambda name, x: FORMS[name].function.meaning(*x),
) -> Iterator[Array]:
    """What each of the steps gives. `values` are the inputs, which may broadcast, and then the states."""
    inputs, states = values[: -len(recurrence.updates)], values[-len(recurrence.updates) :]
    for step in steps:
        own = [x if x.shape[axis] == 1 else x.take([step], axis) for x in inputs]
        given, states = recurrence.step(
            own,
            states,
            lambda name, x: np.asarray(apply(name, x), host_type(FORMS[name].function.result)),
            lambda number, dtype: np.asarray(number, host_type(dtype)),
        )
        yield given


def scan_rows(
    op: tile.ScanRowsOp | dst.ScanRowsOp,
    blocks: Sequence[Array],
    variables: Mapping[str, int],
    *apply: Callable[[str, list[Array]], Array],
) -> Array:
    count, rows = len(op.recurrence.data.updates), range(op.rows.data.evaluate(variables))
    rows, far_end = (rows[::-1], 0) if op.backwards else (rows, TILE - 1)
    values = [*blocks[:-count], *(block.take([far_end], -2) for block in blocks[-count:])]
    given = list(scan(op.recurrence.data, values, -2, rows, *apply))
    result = poisoned(blocks[0].shape, DType.I32 if given[0].dtype == np.int32 else DType.F32)
    for row, each in zip(rows, given, strict=True):
        result[..., row : row + 1, :] = each
    return result


def reducer(name: str) -> np.ufunc:
    return cast(np.ufunc, FORMS[name].function.meaning)


def reduce(name: str, array: Array, axes: tuple[int, ...]) -> Array:
    """Reduce, keeping the axes."""
    # numpy adds pairwise only along contiguous rows. Elsewhere a long float32 sum would drift.
    is_pairwise = axes == (array.ndim - 1,) and array.strides[-1] == array.itemsize
    width = np.float64 if name == "add" and not is_pairwise else array.dtype
    return np.asarray(reducer(name).reduce(array, axes, width, keepdims=True), array.dtype)


def largest(rows: Array, is_signed: bool) -> Array:
    filling = np.full((*rows.shape[:-2], TILE, rows.shape[-1]), lowest(is_signed), np.int32)
    return np.sort(np.concatenate([rows, filling], axis=-2), axis=-2)[..., : -TILE - 1 : -1, :]
