"""Run-time positions and lengths as gathers, sums and masks, which can be printed and differentiated.

A loop whose length varies runs to its greatest length. In a round past its end every float and index that
comes from outside is 0, so nothing leaves an axis, and no gradient leaves the round, not even a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import Names
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.emitter import Loop
from tkc.dialects.builder.indexing import Entries, Selection, as_cut, expanded
from tkc.dialects.builder.values import ALL, Argument, Cut, Dims, Position, first_of
from tkc.dialects.index import along
from tkc.dialects.numbers import ONE, ZERO, Kind, Number, apply
from tkc.frontends.tk import stores

_ON_NUMBERS = "add", "sub", "mul", "neg", "minimum", "maximum"


def is_live(b: Builder, loops: Sequence[Loop]) -> Value | None:
    """Whether this round is before the end of each of `loops`. None if every round is."""
    live = None
    for loop in (each for each in loops if each.length is not None):
        own = b.map("lt", Position.of(loop.variable), loop.length)
        live = own if live is None else live & own
    return live


def fenced(b: Builder, x: Value, loops: Sequence[Loop]) -> Value:
    live = is_live(b, loops)
    return x if live is None else b.map("where", live, x, 0)


def safe_entries(b: Builder, entries: Entries) -> list[Argument]:
    return [fenced(b, each, b.loops) if isinstance(each, Value) else as_cut(each) for each in entries]


def first_window(b: Builder, dims: Dims, entries: Entries) -> tuple[list[Argument], list[Argument]] | None:
    """The gather that stands for the first slice at a run-time position, and the entries that follow it."""
    entries = expanded(entries, len(dims))
    for n, cut in enumerate(entries):
        if isinstance(cut, Cut) and (isinstance(cut.start, Value) or isinstance(cut.stop, Value)):
            step, before = cut.step if isinstance(cut.step, Number) else ONE, n - entries[:n].count(None)
            span = _at_zero(cut.stop) - _at_zero(cut.start)
            steps = b.iota(along(0), (b.dim((span + step - (1 if step.value > 0 else -1)) // step, before),))
            index = b.map("add", cut.start, steps if step == ONE else steps * step)
            return [*[ALL] * before, fenced(b, index, b.loops)], [*entries[:n], ALL, *entries[n + 1 :]]
    return None


def _at_zero(x: Argument) -> Number:
    """Where every run-time integer is 0. A slice is as long there as anywhere."""
    if not isinstance(x, Value):
        return number if isinstance(number := first_of(x), Number) else ZERO
    if isinstance(x.op, tile.ConstantOp | tile.IotaOp) and not x.dims:
        return _at_zero(x.written.form)
    if x.written.what == "floordiv" or x.written.what == "mod":
        a, divisor = map(_at_zero, x.operands)
        quotient = a // divisor if divisor.value else ZERO
        return quotient if x.written.what == "floordiv" else a - quotient * divisor
    function = x.function.removeprefix("i")
    return apply(function, *map(_at_zero, x.operands)) if function in _ON_NUMBERS else ZERO


def without_windows(b: Builder, x: Value, entries: Entries) -> tuple[Value, Entries]:
    """A tensor and entries that read the same, with no slice at a run-time position."""
    entries = safe_entries(b, entries)
    while found := first_window(b, x.dims, entries):
        x, entries = b.index(x, found[0]), found[1]
    return x, entries


def stored(b: Builder, base: Value, entries: Entries, value: Value) -> Value:
    """`base` after `base[entries] = value`."""
    if found := first_window(b, base.dims, entries):
        window, rest = found
        part = stored(b, b.index(base, window), rest, value)
        return _scattered(b, base, b.select(base.dims, window), part, are_distinct=True)
    selection = b.select(base.dims, entries)
    if not selection.lookups:
        return b.update(base, selection, value)
    return _scattered(b, base, selection, b.broadcast(value, b.selected_dims(selection)))


def _scattered(
    b: Builder, base: Value, selection: Selection, value: Value, rounds: int = 0, are_distinct: bool = False
) -> Value:
    """Clears the places that are stored to, and adds what wins them. The value's and the indices' first axes
    are `rounds` of loops."""
    places, indices, found = (
        list(selection.lookups),
        list(selection.lookups.values()),
        b.index_dims(selection),
    )
    order = [*places, *(n for n in range(len(selection.dims)) if n not in places)]
    basic = replace(selection, lookups={})
    table, first = b.permute(b.read(base, basic), order), rounds + selection.lookups_at
    own = [*range(rounds), *range(first, first + len(found) - rounds)]
    value = b.permute(value, [*own, *(n for n in range(len(value.dims)) if n not in own)])
    targets, spread = table.dims[: len(places)], [..., *[None] * (len(order) - len(places))]
    if found and not are_distinct:
        value = b.map("where", b.index(_wins(b, indices, targets, found), spread), value, 0)
    hits = b.add_at(b.zeros(targets), indices, b.tensor(1.0))
    table = b.add_at(b.map("where", b.index(hits > 0, spread), 0, table), indices, value)
    table = b.permute(table > 0 if max(base.kind, value.kind) is Kind.MASK else table, _inverse(order))
    is_whole = all(entry in (ALL, ...) for entry in selection.entries)
    return table if is_whole else b.update(b.as_kind(base, table.kind), basic, table)


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(n) for n in range(len(order))]


def _wins(b: Builder, indices: Sequence[Value], targets: Dims, found: Dims) -> Value:
    """Whether no later index is the same."""
    flat = (b.dim(math.prod((dim.number for dim in found), start=ONE), 0),)
    turn = b.iota(along(0), flat)
    beats = turn > b.index(turn, [ALL, None])
    for index, dim in zip(indices, targets, strict=True):
        place = b.reshape(b.broadcast(b.tensor(b.whole_division("%", index, dim.number)), found), flat)
        beats = beats & b.map("eq", place, b.index(place, [ALL, None]))
    return b.reshape(b.map("eq", b.reduce("maximum", beats, [1], False), 0), found)


@dataclass(frozen=True)
class _Stack:
    """A value of every round."""

    deferred: stores.Deferred
    dims: Dims
    kind: Kind

    def read_back(self, b: Builder) -> Value:
        return stores.read_back(b, b.zeros(self.dims, self.kind), self.deferred)


@dataclass(frozen=True)
class DeferredStore:
    """A scatter in loops, which become leading axes of its indices."""

    touches: Sequence[stores.Touch]
    selection: Selection
    rounds: int
    value: _Stack
    indices: dict[int, _Stack]

    def apply(self, b: Builder, base: Value, dtype: DType | None) -> Value:
        value, lookups = self.value.read_back(b), {n: each.read_back(b) for n, each in self.indices.items()}
        value = value if dtype is None or dtype.is_32_bit else b.cast(value, dtype)
        return _scattered(b, base, replace(self.selection, lookups=lookups), value, self.rounds)


def defer(
    b: Builder, name: str, symbols: Names, selection: Selection, value: Value, touch: stores.Touch
) -> DeferredStore:
    def stacked(x: Value, dims: Dims) -> _Stack:
        whole, b.owner = (*(loop.extent for loop in b.loops), *dims), f"{name}_rounds"
        at = [Position.of(loop.variable) for loop in b.loops]
        return _Stack(stores.defer_at(b, symbols.fresh(f"{name}.stored"), whole, at, x), whole, x.kind)

    indices = {place: stacked(each, b.index_dims(selection)) for place, each in selection.lookups.items()}
    return DeferredStore([touch], selection, len(b.loops), stacked(value, value.dims), indices)
