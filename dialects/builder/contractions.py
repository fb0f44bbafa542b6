"""Sums of products over named axes, as `einsum` writes them, in terms of products, views and sums."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

from tkc.dialects import tile
from tkc.dialects.builder.values import ALL, Value, show
from tkc.dialects.builder.views import common_dims
from tkc.dialects.builder.windows import Windows
from tkc.dialects.index import along
from tkc.dialects.numbers import ZERO, Kind
from tkc.dialects.records import Dim

CONTRACTED = "contracted"
"""The form of an elementwise product that is part of an `einsum`."""


class Factor(NamedTuple):
    value: Value
    axes: Sequence[str]

    @property
    def dims(self) -> dict[str, Dim]:
        return dict(zip(self.axes, self.value.dims, strict=True))


class Contractions(Windows):
    def contract(self, factors: Sequence[Factor], result: Sequence[str]) -> Value:
        """The product of the factors, summed along each axis that `result` lacks."""
        factors = [self._diagonal(each) for each in factors]
        dims = self._common_dims(factors)
        factors = [Factor(self.broadcast(x, tuple(dims[name] for name in axes)), axes) for x, axes in factors]
        # One term needs no sum, but a product needs some axis to go along.
        summed = sorted((name for name in dims if name not in result), key=lambda name: dims[name].is_unit)
        factors = [
            self._without(each, [name for name in summed[1:] if dims[name].is_unit]) for each in factors
        ]

        def needed(pair: Collection[int]) -> set[str]:
            return set(result).union(*(each.axes for n, each in enumerate(factors) if n not in pair))

        def elements(pair: tuple[int, int]) -> int:
            own = {name for n in pair for name in factors[n].axes}
            return math.prod(dims[name].size for name in own & needed(pair))

        while len(factors) > 1:
            a, b = pair = min(combinations(range(len(factors)), 2), key=elements)
            factors[a] = self._product(factors[a], factors[b], needed(pair), result)
            del factors[b]
        return self.arranged(self._summed(factors[0], result), result)

    def arranged(self, factor: Factor, order: Sequence[str]) -> Value:
        """An axis that it lacks gets size 1."""
        own = [factor.axes.index(name) for name in order if name in factor.axes]
        entries = [ALL if name in factor.axes else None for name in order]
        return self.index(self.permute(factor.value, own), entries)

    def _common_dims(self, factors: Sequence[Factor]) -> dict[str, Dim]:
        found: dict[str, Dim] = {}
        for name, dim in (pair for each in factors for pair in each.dims.items()):
            if (both := common_dims((found.get(name, dim),), (dim,))) is None:
                sizes = " and ".join(show([each])[1:-1] for each in (found[name], dim))
                raise self.error(f"the axis `{name}` has two sizes, {sizes}")
            (found[name],) = both
        return found

    def _diagonal(self, factor: Factor) -> Factor:
        """With each axis once."""
        x, axes = factor
        name = next((each for each in axes if axes.count(each) > 1), None)
        if name is None:
            return factor
        same, rest = (
            [n for n, each in enumerate(axes) if (each == name) == wanted] for wanted in (True, False)
        )
        if any(x.dims[n].is_block or x.dims[n].size != x.dims[same[0]].size for n in same):
            raise self.error(f"{show(x.dims)} has no diagonal along `{name}`", "the axes need one fixed size")
        steps = self.iota(along(0), (x.dims[same[0]],))
        taken = self.index(self.permute(x, [*same, *rest]), [steps] * len(same))
        return self._diagonal(Factor(taken, [name, *(axes[n] for n in rest)]))

    def _without(self, factor: Factor, units: Collection[str]) -> Factor:
        entries = [ZERO if name in units else ALL for name in factor.axes]
        return Factor(self.index(factor.value, entries), [name for name in factor.axes if name not in units])

    def _summed(self, factor: Factor, kept: Collection[str]) -> Factor:
        x, axes = factor
        if not (gone := [n for n, name in enumerate(axes) if name not in kept]):
            return factor
        return Factor(self.reduce("add", x, gone, keepdims=False), [name for name in axes if name in kept])

    def _product(self, a: Factor, b: Factor, needed: set[str], result: Sequence[str]) -> Factor:
        a, b = self._summed(a, needed.union(b.axes)), self._summed(b, needed.union(a.axes))
        rows, cols = (
            [name for name in own.axes if name not in other.axes] for own, other in ((a, b), (b, a))
        )
        inner, dims = [name for name in a.axes if name not in needed], a.dims | b.dims
        if not (rows and cols and inner) or max(a.value.kind, b.value.kind) is Kind.INT:
            larger, smaller = sorted((a, b), key=lambda each: -each.value.type.elements)
            order = list(dict.fromkeys((*larger.axes, *smaller.axes)))
            if (terms := self.arranged(a, order) * self.arranged(b, order)).function == "mul" and terms.op:
                tile.set_written(terms.op, terms.written._replace(form=CONTRACTED))
            return self._summed(Factor(terms, order), needed)
        # The product sums along the longest axis. Merging the others into it would break up its tiles.
        depth = max(reversed(inner), key=lambda name: dims[name].size)
        places = {name: n for n, name in enumerate(result)}
        sides = [max(reversed(own), key=lambda name: places.get(name, -1)) for own in (rows, cols)]
        batch = sorted((name for name in dims if name not in (*sides, depth)), key=lambda name: name in inner)
        own = [name for n, name in enumerate(batch) if not set(batch[: n + 1]).isdisjoint(b.axes)]
        product = self.matmul(
            self.arranged(a, [*batch, sides[0], depth]), self.arranged(b, [*own, depth, sides[1]])
        )
        return self._summed(Factor(product, [*batch, *sides]), needed)
