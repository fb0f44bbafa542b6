"""Spells out `argmax`, `argmin` and `topk`, as reductions of integers that sort as the elements do.

A bf16 leaves room in such a *key* for 15 bits of its place, so one pass over the keys finds both. Anything
wider takes a pass for the values, and another for the places that hold them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr

from tkc.base.formats import TILE, ceil_div
from tkc.dialects import tile
from tkc.dialects.builder import Value
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.values import ALL, UNIT, Cut
from tkc.dialects.index import along, linearise
from tkc.dialects.numbers import LONGEST_SORTED, Kind, Number
from tkc.dialects.records import Dim
from tkc.dialects.tile.largest import lowest
from tkc.passes.base import WORTH_STORING

_CHUNK = 2**15
"""The places that a key can tell apart."""
_MIDDLE = 2**30
"""Added to half an ordinal, it leaves no key negative, and those are compared quickest."""

_FEWEST_TILES = 4
"""A shorter part is searched in the time that merging it would take."""
_MOST_MERGED = 16
"""Parts. One core merges more of them slower than two stages do."""
_FEWEST_SIFTED = 256
"""Elements of a row. Fewer are each compared with the top values quicker than they are sifted and fetched."""


def _is_short(x: Value) -> bool:
    return x.kind is Kind.MASK or not x.type.dtype.is_32_bit


def _whole(function: str, x: Value) -> Value:
    return x.builder.mapped(function, [x], typed(x.dims, Kind.INT))


def _ordinals(x: Value) -> Value:
    return _whole("ordinal", x) if x.kind is Kind.FLOAT else x.builder.tensor(x, Kind.INT)


def _stored(x: Value) -> Value:
    """As it is, and not as the view that it may be of something else."""
    if x.builder.loops:
        return x
    x = _whole("icopy", x) if isinstance(x.op, tile.ViewOp) else x
    assert x.op is not None
    x.op.attributes[WORTH_STORING] = UnitAttr()
    return x


def _spare_cores(x: Value, axis: int) -> int:
    """How many could share each search along an axis."""
    if x.builder.loops:
        return 1
    searches = typed(tuple(UNIT if n == axis else dim for n, dim in enumerate(x.dims)), x.kind).tiles
    cores, tiles = math.prod(x.builder.kernel.target.grid), ceil_div(x.dims[axis].size, TILE)
    return max(1, min(cores // searches, tiles // _FEWEST_TILES))


def _in_parts(x: Value, axis: int, parts: int, size: int, fill: float) -> Value:
    """With an axis cut into parts, which lie along a new first one."""
    b, dim, rank = x.builder, x.dims[axis], len(x.dims)
    if extra := parts * size - dim.size:
        dims = (*x.dims[:axis], b.dim(Number(extra), axis), *x.dims[axis + 1 :])
        x = b.concatenate([x, b.constant(Number(fill), dims, max(x.kind, Kind.COUNT))], axis)
    index = [along(n + 1) + along(0) * size * (n == axis) for n in range(rank)]
    return b.view(x, index, (Dim(parts, "chunks"), *x.dims[:axis], Dim(size, dim.name), *x.dims[axis + 1 :]))


def _places(x: Value, axes: Sequence[int], step: int = 1, start: int = 0) -> Value:
    dims = tuple(dim if n in axes else UNIT for n, dim in enumerate(x.dims))
    return x.builder.iota(linearise(map(along, axes), (x.dims[n].size for n in axes)) * step + start, dims)


def _first_largest(ordinals: Value, places: Value, axes: Sequence[int]) -> Value:
    b = ordinals.builder
    is_largest = b.map("eq", ordinals, b.reduce("maximum", ordinals, axes, keepdims=True))
    return b.reduce("minimum", b.map("where", is_largest, places, 2**31 - 1), axes, keepdims=True)


def arg_extreme(x: Value, axes: Sequence[int], is_least: bool) -> Value:
    b, count, is_short = x.builder, math.prod(x.dims[n].size for n in axes), _is_short(x)
    if count == 1:
        return b.zeros(x.dims, Kind.INT)
    if is_least:
        x = b.map("not", b.tensor(x, Kind.INT)) if x.kind in (Kind.INT, Kind.COUNT) else -x
    if not is_short or (count > _CHUNK and (len(axes) > 1 or b.loops)):
        return _first_largest(_ordinals(x), _places(x, axes), axes)
    if count <= _CHUNK:
        return _place_in(_largest_key(x, axes))
    (axis,), chunks = axes, ceil_div(count, _CHUNK)
    size = ceil_div(count, chunks * TILE) * TILE
    # The chunks must be a batch axis, even for a vector.
    rows = b.index(x, [None]) if len(x.dims) == 1 else x
    axis += len(rows.dims) - len(x.dims)
    best = _largest_key(_in_parts(rows, axis, chunks, size, -math.inf), [axis + 1])
    found = _first_largest(best & -_CHUNK, _places(best, [0], size) + _place_in(best), [0])
    return b.without_axes(found, range(len(found.dims) - len(x.dims)))


def _largest_key(x: Value, axes: Sequence[int]) -> Value:
    keys = _whole("half_ordinal", x) + _places(x, axes, -1, _MIDDLE + _CHUNK - 1)
    return x.builder.reduce("maximum", keys, axes, keepdims=True)


def _place_in(key: Value, span: int = _CHUNK) -> Value:
    """Places count down, so that the first of equals has the largest key."""
    return key.builder.map("not", key) & (span - 1)


class _Top(NamedTuple):
    """Each search has a column."""

    ordinals: Value
    places: Value


def top(x: Value, count: Dim) -> tuple[Value, Value]:
    """The values, and their places. Each pass takes the next 32."""
    b, is_vector = x.builder, len(x.dims) == 1
    is_short = x.kind is Kind.FLOAT and _is_short(x) and not (b.loops and x.dims[-1].size > _CHUNK)
    x = x if x.kind is Kind.FLOAT else b.tensor(x, Kind.INT)
    columns = b.index(x, [ALL, None]) if is_vector else b.swap_last_two(x)
    found = list[_Top]()
    for first in range(0, count.size, TILE):
        search = _top_of_short if is_short else _top_of_wide
        found.append(search(columns, min(TILE, count.size - first), found[-1] if found else None))

    def joined(parts: Sequence[Value]) -> Value:
        rows = parts[0] if len(parts) == 1 else b.concatenate(parts, len(columns.dims) - 2)
        whole = b.index(rows, [ALL, Number(0)]) if is_vector else b.swap_last_two(rows)
        return b.view(whole, [*map(along, range(len(x.dims)))], (*x.dims[:-1], count))

    values = joined([each.ordinals + each.ordinals if is_short else each.ordinals for each in found])
    if x.kind is Kind.FLOAT:
        values = b.mapped("from_ordinal", [values], typed(values.dims, Kind.FLOAT))
    return values, joined([each.places for each in found])


def _rows(x: Value, start: int, stop: int) -> Value:
    return x.builder.index(x, [..., Cut(Number(start), Number(stop)), ALL])


def _only_after(
    last: _Top | None, ordinals: Value, places: Value, chosen: Value, otherwise: int = 0
) -> Value:
    """`chosen`, for the elements that sort after all that the last pass took."""
    if last is None:
        return chosen
    f, (ordinal, place) = chosen.builder.map, (_rows(each, TILE - 1, TILE) for each in last)
    return f(
        "where", f("or", ordinals < ordinal, f("eq", ordinals, ordinal) & (places > place)), chosen, otherwise
    )


def _largest(keys: Value, is_signed: bool = False) -> Value:
    b = keys.builder
    return b.add(tile.LargestOp(keys.ssa, Dim(TILE, "ranks"), is_signed), "largest")


def _stacked(x: Value, count: int) -> Value:
    """Each `count` parts, of 32 rows each, become one."""
    parts, *batch, _, cols = x.dims
    row = along(len(batch) + 1)
    index = [
        along(0) * count + row // TILE,
        *map(along, range(1, len(batch) + 1)),
        row % TILE,
        along(len(batch) + 2),
    ]
    dims = Dim(parts.size // count, "chunks"), *batch, Dim(count * TILE, "candidates"), cols
    return x.builder.view(x, index, dims)


def _merges(cores: int) -> list[int]:
    """How many parts each stage after the first merges into one."""
    return [] if cores < 2 else [cores] if cores <= _MOST_MERGED else [math.isqrt(cores)] * 2


def _merged(keys: Value, merges: Sequence[int], is_signed: bool = False) -> Value:
    best = _largest(keys, is_signed)
    for count in merges:
        best = _largest(_stacked(_stored(best), count), is_signed)
    return best


def _largest_of_all(keys: Value, cores: int, is_signed: bool = False) -> Value:
    if not (merges := _merges(cores)):
        return _largest(keys, is_signed)
    axis, parts = len(keys.dims) - 2, math.prod(merges)
    size = ceil_div(keys.dims[axis].size, parts * TILE) * TILE
    best = _merged(_in_parts(keys, axis, parts, size, lowest(is_signed)), merges, is_signed)
    return keys.builder.index(_stored(best), [Number(0)])


def _taken(x: Value, places: Value) -> Value:
    """Those rows of each column. They are stored, since a data mover fetches them."""
    rows = len(x.dims) - 2
    return x.builder.index(x, [places if n == rows else _places(places, [n]) for n in range(len(x.dims))])


def _top_of_short(x: Value, count: int, last: _Top | None) -> _Top:
    b, axis = x.builder, len(x.dims) - 2
    chunks = ceil_div(x.dims[axis].size, _CHUNK)
    merges = _merges(_spare_cores(x, axis) // chunks)
    parts = math.prod(merges)
    size = ceil_div(x.dims[axis].size, chunks * parts * TILE) * TILE
    while parts * size > _CHUNK:
        chunks += 1
        size = ceil_div(x.dims[axis].size, chunks * parts * TILE) * TILE
    is_cut, place = chunks * parts > 1, along(axis)
    if is_cut:
        x, place = _in_parts(x, axis, chunks * parts, size, -math.inf), along(0) * size + along(axis + 1)
    dims = tuple(dim if n == len(x.dims) - 2 or (is_cut and not n) else UNIT for n, dim in enumerate(x.dims))
    within = place - along(0) // parts * (parts * size) if is_cut else place
    halves = _whole("half_ordinal", x)
    keys = halves + b.iota(within * -1 + _MIDDLE + _CHUNK - 1, dims)
    best = _merged(_only_after(last, halves, b.iota(place, dims), keys), merges)
    places = _place_in(best)
    if chunks > 1:
        # The candidates lie in the order in which ties go, so their places can stand in for the real ones.
        rivals = b.index(_stacked(_stored(best), chunks), [Number(0)])
        keys = (rivals & -_CHUNK) + _places(rivals, [axis], -1, _CHUNK - 1)
        best = _stored(_largest_of_all(keys, _spare_cores(keys, axis)))
        rival = _place_in(_rows(best, 0, count))
        places = b.map("shr", rival, TILE.bit_length() - 1) * (parts * size)
        places += _place_in(_taken(_stored(rivals), rival))
    elif is_cut:
        best, places = (b.index(each, [Number(0)]) for each in (best, places))
    return _Top(_rows((best & -_CHUNK) - _MIDDLE, 0, count), _rows(places, 0, count))


def _top_of_wide(x: Value, count: int, last: _Top | None) -> _Top:
    b, axis = x.builder, len(x.dims) - 2
    cores, ordinals, places = _spare_cores(x, axis), _ordinals(x), _places(x, [axis])
    left = _only_after(last, ordinals, places, ordinals, lowest(True))
    best, farthest = (
        _rows(_stored(_largest_of_all(left, cores, is_signed=True)), 0, count),
        LONGEST_SORTED - 1,
    )
    if x.dims[axis].size >= _FEWEST_SIFTED and not b.loops:
        # All that are above the last value are taken, and then the first of those that equal it.
        limit, nearness = _rows(best, count - 1, count), _places(x, [axis], -1, LONGEST_SORTED + farthest)
        keys = b.map(
            "where",
            ordinals > limit,
            nearness + LONGEST_SORTED,
            b.map("where", b.map("eq", ordinals, limit), nearness, 0),
        )
        sifted = _stored(_largest_of_all(_only_after(last, ordinals, places, keys), cores))
        places = _place_in(_rows(sifted, 0, count), LONGEST_SORTED)
        ordinals, cores, last = _ordinals(_taken(x, places)), 1, None
    each_value = b.view(
        best,
        [*map(along, range(1, axis + 1)), along(0), along(axis + 2)],
        (best.dims[axis], *best.dims[:axis], UNIT, best.dims[-1]),
    )
    reached = b.tensor(b.reduce("add", ordinals >= each_value, [0], keepdims=False), Kind.INT)
    keys = b.map("shl", reached, LONGEST_SORTED.bit_length() - 1) + (farthest - places)
    sorted_keys = _largest_of_all(_only_after(last, ordinals, places, keys), cores)
    return _Top(best, _place_in(_rows(sorted_keys, 0, count), LONGEST_SORTED))
