"""`x[...]`: slices, new axes, loop variables and gathers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tkc.dialects import tile
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.positions import Positions
from tkc.dialects.builder.values import (
    ALL,
    UNIT,
    Argument,
    Block,
    Cut,
    Dims,
    Position,
    Value,
    describe,
    first_of,
    index_expr,
    show,
    whole,
)
from tkc.dialects.builder.views import common_dims
from tkc.dialects.index import Expr, along, stop_of
from tkc.dialects.numbers import ONE, ZERO, Kind, Number, apply
from tkc.dialects.records import Dim
from tkc.dialects.tile.integers import Tracer

Entries = Sequence[Argument]


@dataclass(frozen=True)
class Selection:
    """Element `[d.0, d.1, ...]` of `dims` is element `index` of the tensor."""

    entries: tuple[Argument, ...]
    """As written, but with `:` for each tensor of indices."""
    index: tuple[Expr, ...]
    dims: Dims
    lookups: dict[int, Value]
    """The axes of `dims` that are still to be gathered along, with their indices."""
    lookups_at: int
    """Where numpy puts the axes of those indices."""

    @property
    def is_empty(self) -> bool:
        kept = (dim for n, dim in enumerate(self.dims) if n not in self.lookups)
        return not all(dim.size for dim in kept) or any(each.is_empty for each in self.lookups.values())

    @property
    def is_at_run_time(self) -> bool:
        return bool(self.lookups) or any(expr.looked_up for expr in self.index)


def expanded(entries: Entries, rank: int) -> list[Argument]:
    """With `:` in place of `...`, and for the axes left out."""
    used = sum(entry not in (None, ...) for entry in entries)
    gap = entries.index(...) if ... in entries else len(entries)
    return [*entries[:gap], *[ALL] * (rank - used), *entries[gap + 1 :]]


def as_cut(entry: Argument) -> Argument:
    return entry.cut if isinstance(entry, Block) and entry.cut else entry


class Indexing(Positions):
    def index(self, x: Value, entries: Entries) -> Value:
        return self.read(x, self.select(x.dims, entries))

    def flipped(self, x: Value, n: int) -> Value:
        return self.index(x, [*[ALL] * n, Cut(step=-ONE)])

    def select(self, dims: Dims, entries: Entries) -> Selection:
        entries = [as_cut(each) for each in entries]
        if (used := sum(entry not in (None, ...) for entry in entries)) > len(dims):
            raise self.error(f"too many indices for {show(dims)}: {used}")
        if entries.count(...) > 1:
            raise self.error("an index can have only one `...`")
        index: list[Expr] = []
        result: list[Dim] = []
        lookups: dict[int, Value] = {}
        first_pick: int | None = None
        for entry in expanded(entries, len(dims)):
            if entry is None:
                result.append(UNIT)
                continue
            dim, place = dims[len(index)], len(result)
            if dim.is_block and entry != ALL:
                raise self.error(f"axis {len(index)} is the block `{dim.name}`, which only `:` can index")
            if isinstance(entry, Cut | Block):
                expr, extent = self._run(entry, dim, place)
                index.append(expr)
                result.append(extent)
                continue
            first_pick = place if first_pick is None else first_pick
            if isinstance(entry, Value) and entry.kind in (Kind.INT, Kind.COUNT):
                lookups[place] = self.tensor(entry, Kind.INT)
                if not entry.dims and not self.loops and (own := Tracer(lambda _: None).at(entry.ssa, ())):
                    self.limit_scalar(own, -dim.size, dim.size - 1)
                index.append(along(place))
                result.append(dim)
            else:
                index.append(self._element(entry, dim))
        picks = [n for n, entry in enumerate(entries) if isinstance(entry, Value | Number | Position)]
        is_adjacent = bool(picks) and picks[-1] - picks[0] < len(picks)
        basic = tuple(ALL if isinstance(entry, Value) else entry for entry in entries)
        return Selection(basic, tuple(index), tuple(result), lookups, (first_pick or 0) if is_adjacent else 0)

    def read(self, x: Value, selection: Selection) -> Value:
        if any(entry not in (ALL, ...) for entry in selection.entries):
            x = self.view(x, selection.index, selection.dims, "index", selection.entries)
        if not (lookups := selection.lookups):
            return x
        indices, found = list(lookups.values()), self.index_dims(selection)
        table = self.permute(x, [*lookups, *(n for n in range(len(x.dims)) if n not in lookups)])
        dims = found + table.dims[len(indices) :]
        if all(dim.size for dim in found) and not all(dim.size for dim in table.dims[: len(indices)]):
            raise self.error("any index is outside an axis of size 0")
        gather = tile.GatherOp(table.ssa, [each.ssa for each in indices], typed(dims, x.kind))
        others, at = list(range(len(found), len(dims))), selection.lookups_at
        return self.permute(self.add(gather, "gather"), [*others[:at], *range(len(found)), *others[at:]])

    def index_dims(self, selection: Selection) -> Dims:
        """The shape to which its tensors of indices broadcast."""
        if (found := common_dims(*(each.dims for each in selection.lookups.values()))) is None:
            shapes = " and ".join(show(each.dims) for each in selection.lookups.values())
            raise self.error(f"cannot broadcast the indices {shapes}")
        return found

    def selected_dims(self, selection: Selection) -> Dims:
        """The shape of what it reads."""
        others = [dim for n, dim in enumerate(selection.dims) if n not in selection.lookups]
        return *others[: selection.lookups_at], *self.index_dims(selection), *others[selection.lookups_at :]

    def _element(self, entry: Argument, dim: Dim) -> Expr:
        expr = index_expr(entry)
        if expr is None:
            is_mask = isinstance(entry, Value) and entry.kind is Kind.MASK
            help = (
                "select with `where(mask, x, 0)`" if is_mask else "use whole numbers, slices or i32 tensors"
            )
            raise self.error(f"cannot index with {describe(entry)}", help)
        low, high = self.bounds(expr)
        if low >= 0 and high < dim.size:
            return expr
        if -dim.size <= low and high < 0:
            return expr + dim.size
        self.shorten_loops(expr, dim.size)
        reach = f"the index {low} is" if low == high else f"the index runs from {low} to {high},"
        raise self.error(f"{reach} outside an axis of size {dim.size}")

    def _run(self, entry: Cut | Block, dim: Dim, place: int) -> tuple[Expr, Dim]:
        """The index and the extent of a slice or a block."""
        if isinstance(entry, Block):
            name, size = entry.dim.name, entry.dim.size
            if size > dim.size:
                self.shorten_loops(Expr.of(stop_of(name)) - 1, dim.size)
                raise self.error(f"`{name}` runs up to {size}, outside an axis of size {dim.size}")
            return Expr.of(name) + along(place), entry.dim
        if entry == ALL or (self.is_for_printing and entry == Cut(stop=dim.number)):
            return along(place), dim
        step = 1 if entry.step is None else whole(entry.step)
        if not step:
            raise self.error(f"a slice's step is a whole number other than 0, not {describe(entry.step)}")
        entry = Cut(self.position(entry.start), self.position(entry.stop), entry.step)
        for bound in (entry.start, entry.stop):
            if bound is not None and index_expr(bound) is None:
                help = "divide sizes with `//`" if getattr(bound, "kind", None) is Kind.FLOAT else None
                raise self.error(f"a slice's bounds are whole numbers, not {describe(bound)}", help)
        if any(isinstance(bound, Position) and bound.expr.looked_up for bound in (entry.start, entry.stop)):
            start, length = self._run_time_window(entry, step, dim.size)
        elif isinstance(entry.start, Position) or isinstance(entry.stop, Position):
            start, length = self._window(entry, step, dim.size)
            if self.is_for_printing and (own := _first_length(entry, dim.number)).value == length.value:
                length = own
        else:
            chosen = range(dim.size)[whole(entry.start) : whole(entry.stop) : step]
            start, length = Expr.of(chosen.start), _length(entry, dim.number)
            length = length if chosen else apply("maximum", length, ZERO)
        name = getattr(entry.stop, "name", "") if whole(entry.stop) == length.value else ""
        length = replace(length, name=dim.name if length.value == dim.size else name)
        return start + along(place) * step, self.dim(length, place)

    def _run_time_window(self, cut: Cut, step: int, size: int) -> tuple[Expr, Number]:
        """The start and the length of a slice at a run-time position. It must lie inside its axis."""
        start, stop = index_expr(cut.start), index_expr(cut.stop)
        if start is None or stop is None or (span := (stop - start).constant) is None:
            help = (
                "write `x[p : p + 4]`; or take it all and mask it with `where`; or loop `for j in blocks(n)`"
            )
            raise self.error("the length of this slice depends on a run-time integer", help)
        count = len(range(0, span, step))
        if (reach := (count - 1) * abs(step)) >= size:
            raise self.error(f"this slice spans {reach + 1} elements, of an axis of size {size}")
        # A stop of -1 would count from the end.
        low, high = (0, size - 1 - reach) if step > 0 else (-span, size - 1)
        if not self.loops:
            self.limit_scalar(start, low, high)
        return self.required(start, min(low, high), high), Number(count)

    def _window(self, cut: Cut, step: int, size: int) -> tuple[Expr, Number]:
        """The start and the length of a slice that moves with a loop. It must have one length throughout."""
        first, end, _ = slice(whole(cut.start), whole(cut.stop), step).indices(size)

        def placed(bound: Argument, otherwise: int) -> Expr:
            if not isinstance(bound, Position):
                return Expr.of(otherwise)
            low, high = self.bounds(bound.expr)
            if low < 0 <= high:
                help = "a negative bound counts from the end: keep it to one sign"
                raise self.error(f"this bound of a slice runs from {low} to {high}", help)
            return bound.expr + size * (high < 0)

        def counts(stop: Expr) -> list[int]:
            return sorted(len(range(0, span, step)) for span in self.bounds(stop - start))

        for bound in (cut.start, cut.stop):
            if isinstance(bound, Position) and self.bounds(bound.expr)[1] > size:
                self.shorten_loops(bound.expr, size + 1)
        start, stop = placed(cut.start, first), placed(cut.stop, end)
        # As in numpy, the slice ends at the edge of the axis if that comes before its stop.
        fewest, most = map(min, counts(stop), counts(Expr.of(size if step > 0 else -1)))
        ends = [end for expr in (start, start + (most - 1) * step) for end in self.bounds(expr)]
        if fewest != most and (stop - start).terms:
            help = "index with a block loop's variable, or write `x[b * 4 : b * 4 + 4]`"
            raise self.error(f"this slice has from {fewest} to {most} elements, and needs one length", help)
        if most and (min(ends) < 0 or max(ends) >= size):
            raise self.error(
                f"the slice runs from {min(ends)} to {max(ends)}, outside an axis of size {size}"
            )
        return start, Number(most)


def _first_length(cut: Cut, size: Number) -> Number:
    """Of a slice that moves with a loop."""
    if not (isinstance(cut.start, Position) and isinstance(cut.stop, Position)):
        return _length(Cut(first_of(cut.start), first_of(cut.stop), cut.step), size)
    step = cut.step if isinstance(cut.step, Number) else ONE
    return (cut.stop.first - cut.start.first + step - (1 if step.value > 0 else -1)) // step


def _length(cut: Cut, size: Number) -> Number:
    """Only the bounds that could overrun the axis are clipped, so that of an empty slice may be negative."""

    def bound(given: Argument, edge: Number, is_upper: bool) -> Number:
        if not isinstance(given, Number):
            return edge
        if given.value < 0:
            return given + size if is_upper else apply("maximum", given + size, edge)
        return apply("minimum", given, edge) if is_upper else given

    step = cut.step if isinstance(cut.step, Number) else ONE
    if step.value > 0:
        return (bound(cut.stop, size, True) - bound(cut.start, ZERO, False) + step - 1) // step
    return (bound(cut.start, size - 1, True) - bound(cut.stop, -ONE, False) - step - 1) // -step
