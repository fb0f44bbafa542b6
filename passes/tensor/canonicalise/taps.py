"""Spells out a reduction over short windows as a stencil, whose slices share one read of their tiles."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import product

from xdsl.dialects.builtin import UnitAttr

from tkc.dialects import tile
from tkc.dialects.builder import Value
from tkc.dialects.builder.contractions import CONTRACTED
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.values import ALL, UNIT, Cut
from tkc.dialects.index import axis
from tkc.dialects.numbers import Kind, Number
from tkc.passes.tensor.band_windows import FILTER, filter_of
from tkc.passes.tensor.rewriting import source_of

_MOST_TAPS = 64
_RUN = 8
"""Terms of a long window that are reduced together, once for all the windows that have them."""
_DEEPEST = 6
"""Ops between a reduction and the windows that it is of."""


def unrolled(x: Value) -> Value | None:
    if not isinstance(x.op, tile.ReduceOp):
        return None
    b, (terms,), function, axes = x.builder, x.operands, x.op.reducer, x.op.axes.data
    if terms.function and terms.written.form == CONTRACTED and filter_of(x.op):
        x.op.attributes[FILTER] = UnitAttr()
        return None
    for n in _window_axes(terms, _DEEPEST).intersection(axes):
        if (shorter := _in_runs(terms, n, function, x.kind)) is not None:
            whole = b.reduce(function.removeprefix("i"), shorter, axes, keepdims=True)
            return unrolled(whole) or whole
    chosen, taps = list[int](), 1
    for n in sorted(_window_axes(terms, _DEEPEST).intersection(axes)):
        if taps * terms.dims[n].size <= _MOST_TAPS:
            chosen, taps = [*chosen, n], taps * terms.dims[n].size
    if not chosen:
        return None
    from_end = [n - len(terms.dims) for n in chosen]
    places = product(*(range(terms.dims[n].size) for n in chosen))
    parts = (_at(terms, dict(zip(from_end, place, strict=True)), _DEEPEST) for place in places)
    total = _combined(function, x.kind, parts)
    if rest := [n - sum(k < n for k in chosen) for n in axes if n not in chosen]:
        total = b.reduce(function.removeprefix("i"), total, rest, keepdims=True)
    return b.index(total, [None if n in chosen else ALL for n in range(len(terms.dims))])


def _in_runs(windows: Value, n: int, function: str, kind: Kind) -> Value | None:
    """Reduces long windows along axis `n`, which stays with size 1. Neighbours share runs of their terms."""
    b, (source, index), size = windows.builder, source_of(windows.ssa), windows.dims[n].size
    holders = [k for k, expr in enumerate(index) if axis(n) in expr.variables]
    if size <= _RUN + _RUN // 2 or len(holders) != 1 or (x := b.value(source)).dims[holders[0]].is_block:
        return None
    (k,), gap = holders, index[holders[0]].stride(axis(n)) or 0
    start = index[k].substitute({axis(n): 0})
    if gap < 1 or len(start.terms) != 1 or not 0 < start.terms[0][1] * _RUN // 2 <= size:
        return None

    def slid(x: Value, count: int, gap: int) -> Value:
        length = x.dims[k].size - (count - 1) * gap

        def tap(x: Value, first: int) -> Value:
            return b.index(x, [*[ALL] * k, Cut(Number(first), Number(first + length))])

        runs = count // _RUN if count > _RUN + _RUN // 2 else 0
        parts = [tap(slid(slid(x, _RUN, gap), runs, _RUN * gap), 0)] if runs else []
        return _combined(function, kind, [*parts, *(tap(x, m * gap) for m in range(runs * _RUN, count))])

    dims = tuple(UNIT if m == n else dim for m, dim in enumerate(windows.dims))
    rest = [start if m == k else expr for m, expr in enumerate(index)]
    others = [m for m in _window_axes(windows, _DEEPEST) if m != n]
    return b.view(slid(x, size, gap), rest, dims, "runs", others)


def _combined(function: str, kind: Kind, parts: Iterable[Value]) -> Value:
    return reduce(lambda p, q: p.builder.mapped(function, [p, q], typed(p.dims, kind), "tap"), parts)


def _window_axes(x: Value, depth: int) -> set[int]:
    if not depth or not isinstance(x.op, tile.ViewOp | tile.MapOp):
        return set()
    if x.written.what == "runs":
        return set(x.written.form)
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
