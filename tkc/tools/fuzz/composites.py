"""The oracle's bounds for the functions that are made of simpler ones, from the bounds of those."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from tkc.base.rounding import Array
from tkc.frontends.reference import MEANINGS, Meanings, indices_in
from tkc.tools.fuzz.bounded import as_bounded, bounded, error_of, is_lost, value_of


@dataclass(frozen=True)
class Composites:
    simple: Meanings

    def meanings(self) -> dict[str, Callable[..., Any]]:
        return {
            "cumsum": partial(self.running, "+"),
            "cumprod": partial(self.running, "*"),
            "prod": self.prod,
            "var": self.var,
            "clip": self.clip,
            "einsum": self.einsum,
            "add_at": self.add_at,
        }

    def running(self, operator: str, x: Array, axis: int | None = None) -> Array:
        first, *rest = np.ravel(x) if axis is None else np.moveaxis(x, axis, 0)
        steps = accumulate(
            map(np.asarray, rest), self.simple[operator], initial=self.simple["*"](np.asarray(first), 1)
        )
        return np.stack(list(steps), axis or 0)

    def prod(self, x: Array, axis: Any = None, keepdims: Any = False) -> Array:
        axes = tuple(range(np.ndim(x))) if axis is None else tuple(map(int, np.ravel(axis).tolist()))
        for n in axes:
            x = np.take(self.running("*", x, n), [-1], n)
        return x if keepdims else np.squeeze(x, axes)

    def var(self, x: Array, axis: Any = None, keepdims: Any = False, ddof: float = 0) -> Array:
        f = self.simple
        centred = f["-"](x, f["mean"](x, axis, True))
        squares = f["sum"](f["*"](centred, centred), axis, keepdims)
        return f["/"](squares, max(np.size(x) / np.size(squares) - ddof, 0.0))

    def clip(self, x: Any, min: Any = None, max: Any = None) -> Any:
        raised = x if min is None else self.simple["maximum"](x, min)
        return raised if max is None else self.simple["minimum"](raised, max)

    def einsum(self, formula: str, *operands: Array) -> Array:
        """Of two operands, each of whose axes is in the other or in the result."""
        inputs, result = formula.split("->")
        names, inner = inputs.split(","), "".join(sorted(set(inputs) - {",", *result}))
        a, b = (
            np.einsum(f"{own}->{''.join(n for n in result + inner if n in own)}", x)[
                tuple(slice(None) if n in own else None for n in result + inner)
            ]
            for own, x in zip(names, operands, strict=True)
        )
        a, b = (each.reshape(*each.shape[: len(result)], -1) for each in (a, b))
        return self._sum_of_products(a, b, along_tiles=len(inner) > 1)

    def add_at(self, x: Array, idx: Any, v: Any) -> Array:
        indices = indices_in(idx)
        numbers = np.arange(np.size(x)).reshape(np.shape(x))[indices]
        rank = numbers.ndim - np.ndim(x) + len(indices)
        flat = (math.prod(numbers.shape[:rank]), -1)
        terms, places = np.broadcast_to(v, numbers.shape).reshape(flat).T, numbers.reshape(flat).T
        is_hit = np.arange(np.size(x)).reshape(-1, len(places), 1) == places
        total = self._sum_of_products(is_hit, np.where(is_hit, terms, np.zeros((), terms.dtype)), rank > 1)
        return self.simple["+"](x, total.reshape(np.shape(x)))

    def _sum_of_products(self, a: Array, b: Array, along_tiles: bool) -> Array:
        """Along the last axis, on whichever unit. `along_tiles`, each term may be added by itself."""
        terms = self.simple["*"](a, b)
        apart = np.moveaxis(terms, -1, 0)[..., None, None] if along_tiles else terms[..., None, :]
        on_sfpu = np.reshape(self.simple["sum"](apart, 0 if along_tiles else -1), terms.shape[:-1])
        if all(x.dtype.kind in "ib" for x in (a, b)):
            return MEANINGS["+"](on_sfpu, 0)
        on_fpu = self.simple["@"](a[..., None, :], b[..., None])[..., 0, 0]
        both = as_bounded(on_sfpu), as_bounded(on_fpu)
        total = bounded(
            value_of(both[0]), error_of(both[0]) + error_of(both[1]), is_lost(both[0]) | is_lost(both[1])
        )
        return total.astype(on_sfpu.dtype)
