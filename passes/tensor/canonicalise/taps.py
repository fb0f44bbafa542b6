"""Spells out a reduction over short windows as a stencil, whose slices share one read of their tiles."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from itertools import product

from tkc.dialects import tile
from tkc.dialects.builder import Value
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.values import ALL
from tkc.dialects.index import axis
from tkc.dialects.numbers import Number

_MOST_TAPS = 64
_DEEPEST = 6
"""Ops between a reduction and the windows that it is of."""


def unrolled(x: Value) -> Value | None:
    if not isinstance(x.op, tile.ReduceOp):
        return None
    b, (terms,), function, axes = x.builder, x.operands, x.op.reducer, x.op.axes.data
    chosen, taps = list[int](), 1
    for n in sorted(_window_axes(terms, _DEEPEST).intersection(axes)):
        if taps * terms.dims[n].size <= _MOST_TAPS:
            chosen, taps = [*chosen, n], taps * terms.dims[n].size
    if not chosen:
        return None
    from_end = [n - len(terms.dims) for n in chosen]
    places = product(*(range(terms.dims[n].size) for n in chosen))
    parts = (_at(terms, dict(zip(from_end, place, strict=True)), _DEEPEST) for place in places)
    total = reduce(lambda p, q: b.mapped(function, [p, q], typed(p.dims, x.kind), "tap"), parts)
    if rest := [n - sum(k < n for k in chosen) for n in axes if n not in chosen]:
        total = b.reduce(function.removeprefix("i"), total, rest, keepdims=True)
    return b.index(total, [None if n in chosen else ALL for n in range(len(terms.dims))])


def _window_axes(x: Value, depth: int) -> set[int]:
    if not depth or not isinstance(x.op, tile.ViewOp | tile.MapOp):
        return set()
    found = set(range(len(x.operands[0].dims), len(x.dims)) if x.written.what == "windows" else ())
    for source, index in zip(x.operands, x.op.reads, strict=True):
        variables = {name for n in _window_axes(source, depth - 1) for name in index[n].variables}
        found |= {n for n, dim in enumerate(x.dims) if axis(n) in variables and not dim.is_block}
    return found


def _at(x: Value, place: Mapping[int, int], depth: int) -> Value:
    """Without the axes, which count from the end. Left as the last ones, they would empty the tiles."""
    b, own = x.builder, {n: k * (x.dims[n].size > 1) for n, k in place.items() if -n <= len(x.dims)}
    axes = range(-len(x.dims), 0)
    if own and x.function and _window_axes(x, depth):
        type = typed(tuple(x.dims[n] for n in axes if n not in own), x.kind, x.type.dtype)
        return b.mapped(x.function, [_at(each, own, depth - 1) for each in x.operands], type, x.written.what)
    return b.index(x, [Number(own[n]) if n in own else ALL for n in axes])
