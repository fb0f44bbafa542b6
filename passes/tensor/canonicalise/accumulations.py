"""Spells out running sums and products as scans, and `add_at` as a product with a one-hot mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from tkc.base.formats import TILE, ceil_div
from tkc.dialects import tile
from tkc.dialects.builder import Value
from tkc.dialects.builder.contractions import Factor
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.values import ALL, UNIT, Cut, Dims
from tkc.dialects.index import along, axis
from tkc.dialects.numbers import Kind, Number
from tkc.dialects.records import Formula
from tkc.dialects.recurrences import Recurrence
from tkc.dialects.tile.integers import Tracer

_LONG_SUM, _FEW = 1024, 4
"""Terms, and cores for each tile beside them, from which a second pass costs less than the idle cores."""


def scanned(function: str, x: Value, n: int) -> Value:
    """`cumsum`, `cumprod` or `prod`."""
    if x.dims[n].is_unit:
        return x
    if function == "cumsum" and (chunked := _in_chunks(x, n)) is not None:
        return chunked
    return _in_turn(function, x, n)


def _in_turn(function: str, x: Value, n: int) -> Value:
    b, is_sum = x.builder, function == "cumsum"
    if len(x.dims) == 1:
        column = _in_turn(function, b.index(x, [ALL, None]), 0)
        return b.without_axes(column, [1])
    step = Formula("i" * (x.kind is Kind.INT) + ("add" if is_sum else "mul"), ("s0", "x0"))
    first = b.filled(int(not is_sum), (UNIT,) * len(x.dims), x.kind)
    type, last = typed(x.dims, x.kind), function == "prod"
    return b.add(
        tile.ScanOp(Recurrence(step, (step,)), [x.ssa, first.ssa], type, n, backwards=False, last=last),
        function,
    )


def _in_chunks(x: Value, n: int) -> Value | None:
    """For a long running sum with few beside it. Cores take a chunk each, then add what came before."""
    b, (dim, *after), before = x.builder, x.dims[n:], x.dims[:n]
    cores, beside = math.prod(b.kernel.target.grid), typed((*before, UNIT, *after), x.kind)
    if dim.size < _LONG_SUM or _FEW * beside.tiles > cores or any(each.is_block for each in x.dims):
        return None
    # Chunks fill the rows of tiles if nothing else does.
    k = n if not after and beside.elements < TILE * beside.tiles // 2 else 0
    wanted = cores * TILE // beside.elements if k == n and not after else cores // beside.tiles
    length = ceil_div(dim.size, wanted * TILE) * TILE
    count = ceil_div(dim.size, length)

    def with_size(x: Value, axis: int, size: int) -> Dims:
        return *x.dims[:axis], b.dim(Number(size), axis), *x.dims[axis + 1 :]

    if spare := count * length - dim.size:
        x = b.concatenate([x, b.zeros(with_size(x, n, spare), x.kind)], n)
    own, places = with_size(x, n, length), [along(m + (m >= k)) for m in range(len(x.dims))]
    places[n] += along(k) * length
    chunks = b.view(x, places, (*own[:k], b.dim(Number(count), len(own)), *own[k:]), "chunks")
    local = _in_turn("cumsum", chunks, n + 1)
    entries = {k: Cut(None, Number(-1)), n + 1: Cut(Number(-1), None)}
    ends = b.index(local, [entries.get(m, ALL) for m in range(n + 2)])
    earlier = scanned("cumsum", b.concatenate([b.zeros(with_size(ends, k, 1), x.kind), ends], k), k)
    back = [along(m) % length if m == n else along(m) for m in range(len(own))]
    return b.view(
        local + earlier, [*back[:k], along(n) // length, *back[k:]], (*before, dim, *after), "joined"
    )


def added_at(x: Value, terms: Value, indices: Sequence[Value]) -> Value:
    b, rank = x.builder, len(terms.dims) - len(x.dims) + len(indices)
    own, places = [axis(n) for n in range(len(x.dims))], [f"update.{k}" for k in range(rank)]
    for n, index in enumerate(indices):
        k = _counted_axis(index, terms.dims[:rank])
        if k is not None and terms.dims[k].size == x.dims[n].size and places[k] not in own:
            places[k] = own[n]
    tests = list[Factor]()
    for n, index in ((n, index) for n, index in enumerate(indices) if own[n] not in places):
        # The gather wraps a negative index, and refuses one out of range as any other would.
        positions = b.iota(along(0), x.dims[n : n + 1])
        wanted = b.index(b.index(positions, [index]), [..., None])
        tests.append(Factor(b.map("eq", wanted, positions), [*places[rank - len(index.dims) :], own[n]]))
    summed, rest = [name for name in places if name not in own], own[len(indices) :]
    if not tests or not summed or not rest or x.kind is Kind.INT:
        order = [*own[: len(indices)], *summed, *rest]
        chosen = b.arranged(Factor(terms, [*places, *rest]), order)
        for test in tests:
            chosen = b.map("where", b.arranged(test, order), chosen, 0)
        return x + b.reduce("add", chosen, [order.index(name) for name in summed], keepdims=False)
    order = [*own[: len(indices)], *summed]
    is_hit = Factor(reduce(Value.__and__, (b.arranged(test, order) for test in tests)), order)

    def total(values: Value) -> Value:
        return b.contract([is_hit, Factor(values, [*places, *rest])], own)

    # In a product, 0 times an infinity would spoil every row. A NaN counts as both infinities.
    rises, falls = (total(b.map("not", is_other)) > 0 for is_other in (terms < math.inf, terms > -math.inf))
    finite = total(b.map("where", b.map("abs", terms) < math.inf, terms, 0))
    # Added straight to a product, `x` would lose its own NaNs.
    return x + (b.map("where", rises, math.inf, finite) + b.map("where", falls, -math.inf, 0))


def _counted_axis(index: Value, dims: Dims) -> int | None:
    """The axis of the updates along which the index just counts, as `arange(B)` does."""
    expr = Tracer(lambda _: None).at(
        index.ssa, [along(k) for k in range(len(dims))][len(dims) - len(index.dims) :]
    )
    return next((k for k, dim in enumerate(dims) if expr == along(k) and not dim.is_block), None)
