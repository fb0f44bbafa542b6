"""Finds a maximum that only keeps an `exp` in range. Its gradient is zero, and is best not computed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tkc.dialects import tile
from tkc.dialects.builder import Value


class _Change(NamedTuple):
    """If the maximum grows by `t`, a value `x` becomes `(x + shift * t) * exp(scale * t)`."""

    shift: int = 0
    scale: int = 0


_NONE = _Change()


def cancels(extreme: Value, order: Sequence[Value], results: Iterable[Value]) -> bool:
    """Whether it is a maximum or a minimum, and every result is the same whatever value it has."""
    if not isinstance(extreme.op, tile.ReduceOp) or not extreme.op.selected:
        return False
    changes, axes = {extreme: _Change(shift=1)}, _axes(extreme.op)
    for x in order:
        operands = [changes.get(operand, _NONE) for operand in x.operands]
        if any(change != _NONE for change in operands):
            if (change := _change(x, operands[0], operands[-1], axes)) is None:
                return False
            changes[x] = change
    return all(changes.get(result, _NONE) == _NONE for result in results)


def _axes(op: tile.ReduceOp) -> set[int]:
    """Counted from the end, as broadcasting counts them."""
    return {n - len(op.reads[0]) for n in op.axes.data}


def _change(x: Value, a: _Change, b: _Change, axes: set[int]) -> _Change | None:
    """None if `x` changes in some other way. `t` is the same all along `axes`."""
    sign = -1 if x.function in ("sub", "div") else 1
    match x.function or x.op:
        case "exp" if not a.scale:
            return _Change(scale=a.shift)
        case "log" if not a.shift:
            return _Change(shift=a.scale)
        case "add" | "sub" if a.scale == b.scale and not (a.scale and (a.shift or b.shift)):
            return _Change(a.shift + sign * b.shift, a.scale)
        case "mul" | "div" if not (a.shift or b.shift):
            return _Change(scale=a.scale + sign * b.scale)
        case tile.MatmulOp() if not a.shift and b == _NONE and -1 in axes:
            return a
        case tile.ReduceOp() as op if _axes(op) <= axes:
            return a if op.selected or not a.shift else None
        case tile.ConvertOp():
            return a
        case _:
            return None
