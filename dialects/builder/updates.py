"""`x[...] = value`, which gives a new tensor, and what is made of that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.indexing import Entries, Indexing, Selection, expanded
from tkc.dialects.builder.values import ALL, UNIT, Argument, Cut, Dims, Value, show
from tkc.dialects.builder.views import same_shape
from tkc.dialects.index import Expr, along, axis
from tkc.dialects.numbers import ZERO, Kind, Number

Box = tuple[range, ...]
"""Elements with a positive step along each axis."""

_MOST_RUNS = 64
"""Evenly spaced runs along one axis of a store. Each is inserted by itself."""


class Placement(NamedTuple):
    """A store fills `box` of its tensor. Element `[d.0, ...]` of the box is `source` of the value."""

    box: Box
    source: dict[str, Expr]
    """By loop variable, and by axis variable of the value."""


class Stored(NamedTuple):
    """A temporary that loops have filled, and where its elements go."""

    symbol: str
    placements: Sequence[Placement]
    variables: Sequence[str | None]
    """What runs along each of its axes."""


class Updates(Indexing):
    def update(self, base: Value, selection: Selection, value: Value) -> Value:
        """`value` must fit the selection, and be held as `base` is."""
        if selection.is_empty:
            return base
        (placement,) = self.place("", selection, {})
        axes = enumerate(value.dims, len(selection.dims) - len(value.dims))
        variables = [None if dim.is_unit else axis(n) for n, dim in axes]
        return self.fill(base, value, placement, variables, selection.entries)

    def scatter(
        self, base: Value, selection: Selection, value: Value, rounds: Dims = (), dtype: DType | None = None
    ) -> Value:
        """`base`, with `value` at run-time positions. `value` has the axes `rounds` and then those that are
        selected, and the indices broadcast to `rounds` and then their own."""
        if any(dim.is_block for dim in base.dims + value.dims):
            raise self.error(
                "cannot store a block at run-time positions here", "store it in an output or an `inout`"
            )
        others = [n for n in range(len(selection.dims)) if n not in selection.lookups]
        first, count = (
            len(rounds) + selection.lookups_at * bool(selection.lookups),
            len(value.dims) - len(others),
        )
        own = [*range(len(rounds)), *range(first, first + count - len(rounds))]
        source = dict(zip(others, (n for n in range(len(value.dims)) if n not in own), strict=True))
        index, dims = [Expr()] * len(value.dims), [value.dims[n] for n in own]
        for place, n in enumerate(own):
            index[n] = along(place)
        starts, steps = list[Expr](), list[int]()
        for expr in selection.index:
            place = next((n for n in range(len(selection.dims)) if expr.stride(axis(n))), None)
            if place in selection.lookups:
                starts, steps = [*starts, Expr()], [*steps, 0]
                continue
            step, dim = (1, UNIT) if place is None else (expr.stride(axis(place)) or 1, selection.dims[place])
            if place is not None:
                index[source[place]] = (
                    along(len(dims)) if step > 0 else along(len(dims)) * -1 + (dim.size - 1)
                )
                expr = expr.substitute({axis(place): 0 if step > 0 else dim.size - 1})
            starts, steps, dims = [*starts, expr], [*steps, abs(step)], [*dims, dim]
        piece, indices = self.view(value, index, tuple(dims), "piece"), selection.lookups.values()
        type = typed(base.dims, max(value.kind, base.kind), dtype)
        op = tile.ScatterOp(piece.ssa, base.ssa, [each.ssa for each in indices], starts, steps, type)
        return self.add(op, "scatter")

    def place(self, name: str, selection: Selection, loops: Mapping[str, int]) -> list[Placement]:
        """Inverts a store's index, which must reach no element twice as `loops` run to their lengths."""
        counts = {axis(n): dim.size for n, dim in enumerate(selection.dims)} | dict(loops)
        for n, entry in enumerate(selection.index):
            if any(atom not in counts for atom, _ in entry.terms):
                help = "use the variables of loops that start after it is made, as in `b` or `b * 2 + 1`"
                raise self.error(f"cannot store to `{name}` at this index", help)
            reach = 0
            for stride, _, variable in _digits(entry, counts):
                if stride <= reach:
                    raise self.error(f"the stores to `{name}` overlap along axis {n}")
                reach += stride * (counts[variable] - 1)
        runs = [self._runs(name, entry, counts, n) for n, entry in enumerate(selection.index)]
        return [
            Placement(tuple(run for run, _ in parts), {k: v for _, own in parts for k, v in own.items()})
            for parts in product(*runs)
        ]

    def _runs(
        self, name: str, entry: Expr, counts: Mapping[str, int], n: int, copies: int = 1
    ) -> list[tuple[range, dict[str, Expr]]]:
        digits, source = _digits(entry, counts), dict[str, Expr]()
        start, step, count = entry.offset, digits[0][0] if digits else 1, 1
        for stride, scale, variable in digits:
            if stride != step * count:
                # The gaps are uneven, so each value of the shortest digit gets runs of its own.
                size, short = min((counts[each], each) for *_, each in digits)
                if copies * size > _MOST_RUNS:
                    help = "store whole slices, and choose their values with `where`"
                    raise self.error(
                        f"the stores to `{name}` leave too many uneven gaps along axis {n}", help
                    )
                return [
                    (run, own | {short: Expr.of(k)})
                    for k in range(size)
                    for run, own in self._runs(name, entry.substitute({short: k}), counts, n, copies * size)
                ]
            digit, last = along(n) // count % counts[variable], counts[variable] - 1
            source[variable] = digit if scale > 0 else digit * -1 + last
            start, count = start + min(scale, 0) * last, count * counts[variable]
        return [(range(start, start + (count - 1) * step + 1, step), source)]

    def fill_from(self, base: Value, value: Value, stored: Stored) -> Value:
        for placement in stored.placements:
            base = self.fill(base, value, placement, stored.variables)
        return base

    def fill(
        self, base: Value, value: Value, at: Placement, variables: Sequence[str | None], form: Entries = ()
    ) -> Value:
        """`base` with `value` in its place. `variables` run along the value's axes."""
        dims = tuple(
            dim if len(part) == dim.size else self.dim(Number(len(part)), n)
            for n, (part, dim) in enumerate(zip(at.box, base.dims, strict=True))
        )
        index = [at.source.get(variable or "", Expr()) for variable in variables]
        if same_shape(dims, base.dims) and not form and self.is_identity(value, index, dims):
            return value
        starts, steps = [part.start for part in at.box], [part.step for part in at.box]
        return self._insert(self.view(value, index, dims, "piece"), base, starts, steps, form)

    def _insert(
        self, piece: Value, base: Value, starts: Sequence[int], steps: Sequence[int], form: Entries
    ) -> Value:
        type = typed(base.dims, kind := max(piece.kind, base.kind))
        if piece.is_empty:
            return self.as_kind(base, kind)
        return self.add(tile.InsertOp(piece.ssa, base.ssa, starts, steps, type), "insert", form)

    def concatenate(self, values: Sequence[Argument], n: int) -> Value:
        kind = max(self.numeric(each).kind for each in values)
        pieces = [self.tensor(each, kind) for each in values]
        first = pieces[0].dims
        for dims in (piece.dims for piece in pieces):
            if len(dims) != len(first) or not same_shape(
                dims[:n] + dims[n + 1 :], first[:n] + first[n + 1 :]
            ):
                raise self.error(f"cannot concatenate {show(first)} and {show(dims)} along axis {n}")
            if dims[n].is_block:
                raise self.error(f"cannot concatenate along the block `{dims[n].name}`")
        joined = self.dim(sum((piece.dims[n].number for piece in pieces), ZERO), n)
        result, start = self.zeros((*first[:n], joined, *first[n + 1 :]), kind), ZERO
        for count, piece in enumerate(pieces, 1):
            stop = start + piece.dims[n].number
            form = (*[ALL] * n, Cut(start if count > 1 else None, stop if count < len(pieces) else None))
            starts = [int(start) * (k == n) for k in range(len(first))]
            result, start = self._insert(piece, result, starts, [1] * len(first), form), stop
        return result

    def zeros(self, dims: Dims, kind: Kind = Kind.FLOAT) -> Value:
        return self.filled(0, dims, kind)

    def scattered(self, x: Value, entries: Entries, dims: Dims) -> Value:
        """What broadcasts to zeros of shape `dims`, with `x` at `entries`."""
        axes, inverse = iter(dims), list[Argument]()
        for entry in expanded(entries, len(dims)):
            if entry is not None and not next(axes).is_unit and entry != ALL:
                return self.update(self.zeros(dims), self.select(dims, entries), x)
            inverse.append(ZERO if entry is None else ALL if isinstance(entry, Cut) else None)
        # The entries only added and dropped axes of size 1.
        while inverse and (inverse[0] is None or len(inverse) - inverse.count(None) > len(x.dims)):
            del inverse[0]
        return self.index(x, inverse)


def _digits(entry: Expr, counts: Mapping[str, int]) -> list[tuple[int, int, str]]:
    """The variables of one axis are the digits of a number, as in `y[b * 4 + c]`. Each has its stride."""
    return sorted((abs(scale), scale, str(atom)) for atom, scale in entry.terms if counts[str(atom)] > 1)
