"""`tile.view` on numpy arrays: by strides where the index is linear, and else by an array of indices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tkc.base.rounding import Array
from tkc.dialects.index import Expr, axis, linearise

Sizes = tuple[int, ...]


def coordinates(shape: Sizes) -> dict[str, Array]:
    """The variable of each axis, as arrays that broadcast to `shape`."""
    return {axis(n): values for n, values in enumerate(np.indices(shape, sparse=True))}


def view(array: Array, index: tuple[Expr, ...], shape: Sizes, variables: Mapping[str, Any]) -> Array:
    """Raises IndexError if the index leaves the array."""
    if _steps(index, len(shape)) is None:
        position = _position(index, array.shape, shape)
        if _steps((position,), len(shape)) is not None:
            array, index = np.ascontiguousarray(array).reshape(-1), (position,)
    steps = _steps(index, len(shape))
    if steps is not None:
        origin = {**variables, **{axis(n): 0 for n in range(len(shape))}}
        return _strided(array, [expr.evaluate(origin) for expr in index], steps, shape)
    everywhere = {**variables, **coordinates(shape)}
    picked = tuple(expr.evaluate(everywhere) for expr in index)
    if any(np.min(along) < 0 for along in picked):
        raise IndexError
    return np.broadcast_to(array[picked], shape)


def compact(array: Array) -> Array:
    """The same array with each broadcast axis cut to one element."""
    return array[(..., *(slice(None) if stride else slice(1) for stride in array.strides))]


@lru_cache(maxsize=1024)
def _steps(index: tuple[Expr, ...], rank: int) -> Array | None:
    """How far each coordinate moves for a step along each of the result's axes, if that is constant."""
    steps = [expr.stride(axis(n)) for expr in index for n in range(rank)]
    return None if None in steps else np.array(steps, np.int64).reshape(len(index), rank)


@lru_cache(maxsize=1024)
def _position(index: tuple[Expr, ...], source: Sizes, shape: Sizes) -> Expr:
    """The row-major position of `index`, in which a reshape's divisions cancel."""
    return linearise(index, source).simplify({axis(n): (0, size - 1) for n, size in enumerate(shape)})


def _strided(array: Array, starts: Sequence[int], steps: Array, shape: Sizes) -> Array:
    reach = steps * (np.array(shape, np.int64) - 1)
    lowest, highest = np.minimum(reach, 0).sum(axis=1), np.maximum(reach, 0).sum(axis=1)
    if np.any(lowest + starts < 0) or np.any(highest + starts >= array.shape):
        raise IndexError
    first = array[(..., *(slice(start, None) for start in starts))]
    return as_strided(first, shape, (np.array(array.strides, np.int64) @ steps).tolist(), writeable=False)
