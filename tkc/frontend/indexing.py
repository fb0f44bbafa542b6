"""`x[...]`: slices, new axes, loop variables and gathers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tkc.dialects import tile
from tkc.dialects.index import Expr
from tkc.dialects.records import Dim
from tkc.frontend.arithmetic import tensor
from tkc.frontend.graph import Graph
from tkc.frontend.values import (
    UNIT,
    Block,
    Cut,
    Dims,
    Kind,
    Node,
    Position,
    Value,
    describe,
    index_expr,
    show,
    whole,
)
from tkc.frontend.views import along, common_dims, permute, view

_ALL = Cut(None, None, None)


@dataclass(frozen=True)
class Selection:
    """Element `[d.0, d.1, ...]` of `dims` is element `index` of the tensor."""

    index: tuple[Expr, ...]
    dims: Dims
    lookups: dict[int, Node]
    """The axes of `dims` that are still to be gathered along, with their indices."""
    lookups_at: int
    """Where numpy puts the axes of those indices."""


def select(g: Graph, dims: Dims, entries: Sequence[Value]) -> Selection:
    index: list[Expr] = []
    result: list[Dim] = []
    lookups: dict[int, Node] = {}
    picks = [n for n, entry in enumerate(entries) if isinstance(entry, Node) or index_expr(entry) is not None]
    first_pick: int | None = None
    for entry in _expanded(g, dims, entries):
        if entry is None:
            result.append(UNIT)
            continue
        dim, place = dims[len(index)], len(result)
        if dim.is_block and entry != _ALL:
            raise g.error(f"axis {len(index)} is the block `{dim.name}`, which only `:` can index")
        if isinstance(entry, Cut | Block):
            expr, extent = (
                _cut(g, entry, dim, place) if isinstance(entry, Cut) else _block(g, entry, dim, place)
            )
            index.append(expr)
            result.append(extent)
            continue
        first_pick = place if first_pick is None else first_pick
        if isinstance(entry, Node) and entry.kind in (Kind.INT, Kind.COUNT):
            lookups[place] = tensor(g, entry, Kind.INT)
            index.append(along(place))
            result.append(dim)
        else:
            index.append(_element(g, entry, dim))
    is_adjacent = bool(picks) and picks[-1] - picks[0] < len(picks)
    return Selection(tuple(index), tuple(result), lookups, (first_pick or 0) if is_adjacent else 0)


def read(g: Graph, x: Node, selection: Selection) -> Node:
    x, lookups = view(g, x, selection.index, selection.dims), selection.lookups
    if not lookups:
        return x
    indices = list(lookups.values())
    found = common_dims(*(each.dims for each in indices))
    if found is None:
        raise g.error(f"cannot broadcast the indices {' and '.join(show(each.dims) for each in indices)}")
    table = permute(g, x, [*lookups, *(n for n in range(len(x.dims)) if n not in lookups)])
    dims = found + table.dims[len(indices) :]
    gathered = g.add(
        "gather", (), [table, *indices], dims, x.kind, lambda v, t: tile.GatherOp(v[0], v[1:], t)
    )
    others, at = list(range(len(found), len(dims))), selection.lookups_at
    return permute(g, gathered, [*others[:at], *range(len(found)), *others[at:]])


def _expanded(g: Graph, dims: Dims, entries: Sequence[Value]) -> list[Value]:
    used = sum(entry is not None and entry is not ... for entry in entries)
    if used > len(dims):
        raise g.error(f"too many indices for {show(dims)}: {used}")
    gaps = [n for n, entry in enumerate(entries) if entry is ...]
    if len(gaps) > 1:
        raise g.error("an index can have only one `...`")
    gap = gaps[0] if gaps else len(entries)
    return [*entries[:gap], *[_ALL] * (len(dims) - used), *entries[gap + 1 :]]


def _element(g: Graph, entry: Value, dim: Dim) -> Expr:
    expr = index_expr(entry)
    if expr is None:
        is_mask = isinstance(entry, Node) and entry.kind is Kind.MASK
        help = "select with `where(mask, x, 0)`" if is_mask else "use whole numbers, slices or i32 tensors"
        raise g.error(f"cannot index with {describe(entry)}", help)
    low, high = g.bounds(expr)
    if low >= 0 and high < dim.size:
        return expr
    if -dim.size <= low and high < 0:
        return expr + dim.size
    reach = f"the index {low} is" if low == high else f"the index runs from {low} to {high},"
    raise g.error(f"{reach} outside an axis of size {dim.size}")


def _block(g: Graph, block: Block, dim: Dim, place: int) -> tuple[Expr, Dim]:
    if block.dim.size > dim.size:
        raise g.error(f"`{block.dim.name}` runs up to {block.dim.size}, outside an axis of size {dim.size}")
    return Expr.of(block.dim.name) + along(place), block.dim


def _cut(g: Graph, cut: Cut, dim: Dim, place: int) -> tuple[Expr, Dim]:
    if cut == _ALL:
        return along(place), dim
    step = 1 if cut.step is None else whole(cut.step)
    if not step:
        raise g.error(f"a slice's step is a whole number other than 0, not {describe(cut.step)}")
    for bound in (cut.start, cut.stop):
        if bound is not None and index_expr(bound) is None:
            help = "divide sizes with `//`" if getattr(bound, "kind", None) is Kind.FLOAT else None
            raise g.error(f"a slice's bounds are whole numbers, not {describe(bound)}", help)
    if isinstance(cut.start, Position) or isinstance(cut.stop, Position):
        start, count = _window(g, cut, step, dim)
    else:
        chosen = range(dim.size)[whole(cut.start) : whole(cut.stop) : step]
        start, count = Expr.of(chosen.start), len(chosen)
    if count == 0:
        raise g.error(f"this slice of an axis of size {dim.size} is empty")
    name = (
        dim.name if count == dim.size else getattr(cut.stop, "name", "") if whole(cut.stop) == count else ""
    )
    return start + along(place) * step, g.dim(count, place, name)


def _window(g: Graph, cut: Cut, step: int, dim: Dim) -> tuple[Expr, int]:
    """A slice that moves with a loop."""
    start, stop = index_expr(cut.start), index_expr(cut.stop)
    if start is None or stop is None or (stop - start).terms:
        help = "index with a block loop's variable, or write `x[b * 4 : b * 4 + 4]`"
        raise g.error("a slice's length cannot depend on a loop", help)
    count = len(range(0, (stop - start).offset, step))
    ends = [end for expr in (start, start + (count - 1) * step) for end in g.bounds(expr)]
    if count and (min(*ends, g.bounds(stop)[0]) < 0 or max(ends) >= dim.size):
        raise g.error(f"the slice runs from {min(ends)} to {max(ends)}, outside an axis of size {dim.size}")
    return start, count
