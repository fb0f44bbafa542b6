"""`y[...] = value`. Inside loops the value goes to a temporary, read back after the outermost one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tkc.diagnostics import Diagnostic, KernelError, Span
from tkc.dialects import tile
from tkc.dialects.index import Expr, axis
from tkc.dialects.records import Dim, Tensor
from tkc.frontend.coverage import Box, overlap
from tkc.frontend.graph import Graph, Loop
from tkc.frontend.indexing import Selection
from tkc.frontend.values import UNIT, Dims, Node
from tkc.frontend.views import along, insert, reshape, view


@dataclass(frozen=True)
class Touch:
    """A read of a variable, or a store to it, and everything that it reaches over all iterations."""

    index: tuple[Expr, ...]
    box: Box
    loops: tuple[Loop, ...]
    span: Span

    def stays_with(self, other: Touch, loops: Sequence[Loop]) -> bool:
        """Whether the two can only meet in the same iteration of each of `loops`."""
        return all(
            any(a == b and loop.variable in a.variables for a, b in zip(self.index, other.index, strict=True))
            for loop in loops
            if loop in other.loops
        )


@dataclass(frozen=True)
class Placement:
    """A store fills `box` of its variable. Element `[d.0, ...]` of the box is `source` of the value."""

    box: Box
    source: dict[str, Expr]
    """By loop variable, and by axis variable of the value."""


@dataclass(frozen=True)
class Deferred:
    """A store in a loop."""

    touch: Touch
    placement: Placement
    store: Node
    symbol: str
    variables: tuple[str | None, ...]
    """What runs along each axis of the temporary."""


def reach(g: Graph, selection: Selection, dims: Dims) -> Touch:
    ranges = g.ranges | {axis(n): (0, dim.size - 1) for n, dim in enumerate(selection.dims)}
    box: list[range] = []
    for entry, dim in zip(selection.index, dims, strict=True):
        blocks = {
            loop.variable: 0 for loop in g.loops if loop.in_blocks and _walks(entry, loop, selection.dims)
        }
        low, high = entry.substitute(blocks).bounds(ranges)
        step = abs(entry.terms[0][1]) if len(entry.terms) == 1 and low >= 0 else 1
        box.append(range(max(low, 0), min(high + 1, dim.size), step))
    return Touch(selection.index, tuple(box), tuple(g.loops), g.span)


def _walks(entry: Expr, loop: Loop, dims: Dims) -> bool:
    """Whether the entry is the block loop's own variable."""
    return any(
        dim.is_block and dim.name == loop.variable and entry == Expr.of(loop.variable) + along(n)
        for n, dim in enumerate(dims)
    )


def place(g: Graph, name: str, selection: Selection, loops: Sequence[Loop]) -> Placement:
    """Inverts a store's index, which must reach no element twice as `loops` run."""
    if selection.lookups:
        raise g.error("cannot store at the positions in a tensor", "there is gather, but no scatter")
    for loop in loops:
        _check_loop(g, name, selection, loop)
    counts = {axis(n): dim.size for n, dim in enumerate(selection.dims)}
    counts |= {loop.variable: loop.extent.size for loop in loops if not loop.in_blocks}
    box: list[range] = []
    source: dict[str, Expr] = {}
    for n, entry in enumerate(selection.index):
        entry = entry.substitute({loop.variable: 0 for loop in loops if _walks(entry, loop, selection.dims)})
        if any(atom not in counts for atom, _ in entry.terms):
            help = "use the variables of loops that start after it is made, as in `b` or `b * 2 + 1`"
            raise g.error(f"cannot store to `{name}` at this index", help)
        # The variables of one axis are the digits of a number, as in `y[b * 4 + c]`.
        digits = sorted(
            (abs(scale), scale, str(atom)) for atom, scale in entry.terms if counts[str(atom)] > 1
        )
        start, step, count = entry.offset, digits[0][0] if digits else 1, 1
        for stride, scale, variable in digits:
            if stride != step * count:
                fault = "overlap" if stride < step * count else "leave uneven gaps"
                raise g.error(f"the stores to `{name}` {fault} along axis {n}")
            digit, last = along(n) // count % counts[variable], counts[variable] - 1
            source[variable] = digit if scale > 0 else digit * -1 + last
            start, count = start + min(scale, 0) * last, count * counts[variable]
        box.append(range(start, start + (count - 1) * step + 1, step))
    return Placement(tuple(box), source)


def _check_loop(g: Graph, name: str, selection: Selection, loop: Loop) -> None:
    uses = sum(loop.variable in entry.variables for entry in selection.index)
    if uses == 0:
        help = f"index it with `{loop.variable}`, or add up in a variable and store that after the loop"
        raise g.error(
            f"the stores to `{name}` overlap: every `{loop.variable}` writes the same elements", help
        )
    if uses > 1:
        raise g.error(f"`{loop.variable}` can appear only once in the index of a store")
    if loop.in_blocks and not any(_walks(entry, loop, selection.dims) for entry in selection.index):
        raise g.error(
            f"a store takes the block `{loop.variable}` whole", f"index with `{loop.variable}` itself"
        )
    if loop.stop.terms:
        help = "loop over the whole axis, and choose values with `where`"
        raise g.error(f"cannot store in the loop `{loop.variable}`, whose length varies", help)


def fill(g: Graph, base: Node, value: Node, placement: Placement, variables: Sequence[str | None]) -> Node:
    """`base` with `value` in its place. `variables` run along the value's axes."""
    dims = tuple(
        dim if len(part) == dim.size else g.dim(len(part), n)
        for n, (part, dim) in enumerate(zip(placement.box, base.dims, strict=True))
    )
    piece = view(g, value, [placement.source.get(variable or "", Expr()) for variable in variables], dims)
    return insert(
        g, piece, base, [part.start for part in placement.box], [part.step for part in placement.box]
    )


def defer(g: Graph, symbol: str, value: Node, touch: Touch, placement: Placement) -> Deferred:
    in_order = [name for entry in touch.index for name, _ in entry.terms]
    scalars = sorted(
        (loop for loop in g.loops if not loop.in_blocks), key=lambda loop: in_order.index(loop.variable)
    )
    padding = max(0, 2 - len(value.dims)) if scalars else 0
    variables = (*(loop.variable for loop in scalars), *[None] * padding, *map(axis, range(len(value.dims))))
    value = reshape(g, value, (UNIT,) * padding + value.dims)
    extents = {loop.variable: loop.extent for loop in g.loops}
    dims: list[Dim] = [loop.extent for loop in scalars]
    dims += [extents[dim.name] if dim.is_block else dim for dim in value.dims]
    starts = [Expr.of(loop.variable) for loop in scalars]
    starts += [Expr.of(dim.name if dim.is_block else 0) for dim in value.dims]
    store = g.add(
        "store", symbol, [value], tuple(dims), value.kind, lambda v, _: tile.StoreOp(v[0], symbol, starts)
    )
    return Deferred(touch, placement, store, symbol, variables)


def read_back(g: Graph, base: Node, deferred: Deferred) -> Node:
    symbol, store = deferred.symbol, deferred.store
    load = g.add("load", symbol, [store], store.dims, store.kind, lambda _, t: tile.LoadOp(symbol, t))
    g.temporaries[load] = symbol, Tensor(load.type.dtype, load.dims)
    return fill(g, base, load, deferred.placement, deferred.variables)


def check_store(name: str, store: Touch, reads: Sequence[Touch], stores: Sequence[Touch]) -> None:
    """`reads` and `stores` come before `store` in the same nest of loops."""
    for other in stores:
        if overlap(store.box, other.box) and not store.stays_with(other, store.loops):
            note = Diagnostic("another iteration writes the same elements here", other.span)
            raise KernelError(Diagnostic(f"the stores to `{name}` overlap", store.span, notes=(note,)))
    sequential = [loop for loop in store.loops if not loop.is_parallel]
    for read in reads:
        if overlap(store.box, read.box) and not store.stays_with(read, sequential):
            raise _stale(name, read, store)


def check_read(name: str, read: Touch, stores: Sequence[Touch]) -> None:
    for store in stores:
        if overlap(store.box, read.box):
            raise _stale(name, read, store)


def _stale(name: str, read: Touch, store: Touch) -> KernelError:
    note = Diagnostic("the store is here", store.span)
    help = "a store takes effect after the outermost loop: keep the value in a variable instead"
    return KernelError(
        Diagnostic(f"this reads elements of `{name}` that the loop has stored", read.span, help, (note,))
    )
