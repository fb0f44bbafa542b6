"""`y[...] = value`. Inside loops the value goes to a temporary, read back after the outermost one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tkc.base.diagnostics import Diagnostic, KernelError, Span
from tkc.dialects import tile
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.emitter import Loop, typed
from tkc.dialects.builder.indexing import Entries, Selection
from tkc.dialects.builder.updates import Box, Placement, Stored
from tkc.dialects.builder.values import UNIT, Dims
from tkc.dialects.index import Expr, along, axis
from tkc.dialects.records import Dim, Role, Tensor
from tkc.frontends.tk.coverage import overlap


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
class Deferred:
    """A store in a loop."""

    touches: Sequence[Touch]
    placements: Sequence[Placement]
    symbol: str
    type: Tensor
    variables: tuple[str | None, ...]
    """What runs along each axis of the temporary."""


def reach(b: Builder, selection: Selection, dims: Dims) -> Touch:
    ranges = b.ranges | {axis(n): (0, dim.size - 1) for n, dim in enumerate(selection.dims)}
    box: list[range] = []
    for entry, dim in zip(selection.index, dims, strict=True):
        blocks = {
            loop.variable: 0 for loop in b.loops if loop.in_blocks and _walks(entry, loop, selection.dims)
        }
        low, high = entry.substitute(blocks).bounds(ranges)
        step = abs(entry.terms[0][1]) if len(entry.terms) == 1 and low >= 0 else 1
        box.append(range(max(low, 0), min(high + 1, dim.size), step))
    return Touch(selection.index, tuple(box), tuple(b.loops), b.span)


def _walks(entry: Expr, loop: Loop, dims: Dims) -> bool:
    """Whether the entry is the block loop's own variable."""
    return any(
        dim.is_block and dim.name == loop.variable and entry == Expr.of(loop.variable) + along(n)
        for n, dim in enumerate(dims)
    )


def place(b: Builder, name: str, selection: Selection, loops: Sequence[Loop]) -> list[Placement]:
    """Where a store goes as `loops` run. A loop over blocks fills its axis, as one block would."""
    for loop in loops:
        _check_loop(b, name, selection, loop)
    index = tuple(
        entry.substitute({loop.variable: 0 for loop in loops if _walks(entry, loop, selection.dims)})
        for entry in selection.index
    )
    counts = {loop.variable: loop.extent.size for loop in loops if not loop.in_blocks}
    return b.place(name, replace(selection, index=index), counts)


def _check_loop(b: Builder, name: str, selection: Selection, loop: Loop) -> None:
    uses = sum(loop.variable in entry.variables for entry in selection.index)
    if uses == 0:
        help = f"index it with `{loop.variable}`, or add up in a variable and store that after the loop"
        raise b.error(
            f"the stores to `{name}` overlap: every `{loop.variable}` writes the same elements", help
        )
    if uses > 1:
        raise b.error(f"`{loop.variable}` can appear only once in the index of a store")
    if loop.in_blocks and not any(_walks(entry, loop, selection.dims) for entry in selection.index):
        raise b.error(
            f"a store takes the block `{loop.variable}` whole", f"index with `{loop.variable}` itself"
        )
    if loop.stop.greatest.terms:
        help = "loop over the whole axis, and choose values with `where`"
        raise b.error(f"cannot store in the loop `{loop.variable}`, whose length varies", help)


def within_loops(b: Builder, piece: Value, base: Value, selection: Selection) -> Value:
    """A loop of run-time length that stores is lengthened, and past its real end stores what was there."""
    for loop in (each for each in b.loops if each.stop.looked_up):
        own = [n for n, dim in enumerate(piece.dims) if dim.is_block and dim.name == loop.variable]
        dims = tuple(dim if n in own else UNIT for n, dim in enumerate(piece.dims))
        position = b.iota(sum(map(along, own), Expr.of(loop.variable)), dims)
        piece = b.map("where", b.map("lt", position, b.iota(loop.stop, ())), piece, b.read(base, selection))
    return piece


def defer(
    b: Builder,
    symbol: str,
    value: Value,
    touches: Sequence[Touch],
    placements: Sequence[Placement],
    entries: Entries,
) -> Deferred:
    in_order = [name for entry in touches[0].index for name, _ in entry.terms]
    scalars = sorted(
        (loop for loop in b.loops if not loop.in_blocks), key=lambda loop: in_order.index(loop.variable)
    )
    padding = max(0, 2 - len(value.dims)) if scalars else 0
    variables = (*(loop.variable for loop in scalars), *[None] * padding, *map(axis, range(len(value.dims))))
    if padding:
        value = b.view(
            value,
            [along(padding + n) for n in range(len(value.dims))],
            (UNIT,) * padding + value.dims,
            "piece",
        )
    extents = {loop.variable: loop.extent for loop in b.loops}
    dims: list[Dim] = [loop.extent for loop in scalars]
    dims += [extents[dim.name] if dim.is_block else dim for dim in value.dims]
    starts = [Expr.of(loop.variable) for loop in scalars]
    starts += [Expr.of(dim.name if dim.is_block else 0) for dim in value.dims]
    b.store(symbol, value, starts, entries)
    return Deferred(touches, placements, symbol, typed(tuple(dims), value.kind), variables)


def defer_at(b: Builder, symbol: str, dims: Dims, entries: Entries, value: Value) -> Deferred:
    """Into a new tensor of `dims`, which `read_back` makes after the outermost loop."""
    selection = b.select(dims, entries)
    placements = place(b, b.owner, selection, b.loops)
    touch = Touch(selection.index, placements[0].box, tuple(b.loops), b.span)
    return defer(b, symbol, b.broadcast(value, selection.dims), [touch], placements, selection.entries)


def read_back(b: Builder, base: Value, deferred: Deferred) -> Value:
    b.declare(deferred.symbol, Role.TEMPORARY, deferred.type)
    stored = b.add(tile.LoadOp(deferred.symbol, deferred.type), "load")
    form = Stored(deferred.symbol, deferred.placements, deferred.variables)
    if not b.is_for_printing:
        return b.fill_from(base, stored, form)
    type = typed(base.dims, max(base.kind, stored.kind))
    return b.add(tile.CompositeOp("stored", [base.ssa, stored.ssa], (), type), "stored", form)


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
