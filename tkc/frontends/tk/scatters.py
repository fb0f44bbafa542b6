"""`y[idx] = value`, and other stores at run-time positions. In loops they too wait for the outermost one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tkc.base.formats import FACE, DType
from tkc.dialects import tile
from tkc.dialects.base import Names
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.emitter import Loop, typed
from tkc.dialects.builder.indexing import Selection
from tkc.dialects.builder.values import UNIT, Argument, Dims, Position
from tkc.dialects.index import Expr, along, axis
from tkc.dialects.records import Role, Tensor
from tkc.frontends.tk.stores import Touch


def scatter(
    b: Builder, base: Value, selection: Selection, value: Value, dtype: DType | None, rounds: Dims = ()
) -> Value:
    """A store to an output or an `inout` rounds to its `dtype`, so that later reads may come from memory."""
    if dtype is None or dtype.is_32_bit:
        return b.scatter(base, selection, value, rounds)
    held = base.type.dtype if base.type.dtype in (dtype, DType.BF16) else None
    if held is not None and held.is_block_float and not _keeps_groups(selection, base.dims):
        held = DType.BF16
    return b.scatter(base, selection, b.cast(value, dtype), rounds, held)


def _keeps_groups(selection: Selection, dims: Dims) -> bool:
    """Whether it replaces whole runs of the elements that share an exponent, with the value's own."""
    last = len(selection.dims) - 1
    if last in selection.lookups or (
        selection.lookups and selection.lookups_at > last - len(selection.lookups)
    ):
        return False
    start, size = selection.index[-1] - along(last), selection.dims[last].size
    is_aligned = start % FACE == Expr() and axis(last) not in start.variables
    return is_aligned and (size % FACE == 0 or start.constant == dims[-1].size - size)


@dataclass(frozen=True)
class _Saved:
    """A value of every round, in a temporary."""

    symbol: str
    stored: Tensor
    dims: Dims

    def read_back(self, b: Builder) -> Value:
        b.declare(self.symbol, Role.TEMPORARY, self.stored)
        return b.reshape(b.add(tile.LoadOp(self.symbol, self.stored), "load"), self.dims)


@dataclass(frozen=True)
class DeferredScatter:
    """The loops that count become leading axes of the indices, so a later round wins."""

    touches: Sequence[Touch]
    selection: Selection
    rounds: Sequence[Loop]
    value: _Saved
    indices: dict[int, _Saved | Expr]
    rank: int
    """Of the indices in one round."""

    def apply(self, b: Builder, base: Value, dtype: DType | None) -> Value:
        rounds = tuple(loop.extent for loop in self.rounds)
        counters = {loop.variable: along(n) for n, loop in enumerate(self.rounds)}
        lookups = {
            place: each.read_back(b)
            if isinstance(each, _Saved)
            else b.iota(each.substitute(counters), rounds + (UNIT,) * self.rank)
            for place, each in self.indices.items()
        }
        return scatter(
            b, base, replace(self.selection, lookups=lookups), self.value.read_back(b), dtype, rounds
        )


def as_indices(b: Builder, entries: Sequence[Argument]) -> list[Argument]:
    """With a tensor in place of each loop variable, which numpy treats alike beside other tensors."""
    return [b.tensor(each) if isinstance(each, Position) else each for each in entries]


def defer(
    b: Builder, name: str, symbols: Names, selection: Selection, value: Value, touch: Touch
) -> DeferredScatter:
    found, variables = b.index_dims(selection), {loop.variable for loop in b.loops}
    if any(expr.looked_up or expr.variables & variables for expr in selection.index):
        help = "index with a tensor in its place, such as `p + arange(4)` or `arange(N)[i]`"
        raise b.error(f"in a loop, a slice of `{name}` cannot move beside a run-time position", help)
    for loop in b.loops:
        if loop.stop.terms:
            help = "loop over the whole axis, and choose values with `where`"
            raise b.error(f"cannot store in the loop `{loop.variable}`, whose length varies", help)
        if loop.in_blocks and not any(dim.is_block and dim.name == loop.variable for dim in found):
            raise b.error(
                f"the stores to `{name}` overlap: every block of `{loop.variable}` has the same indices"
            )
    rounds = [loop for loop in b.loops if not loop.in_blocks]

    def saved(x: Value, dims: Dims, what: str) -> _Saved:
        extents = {loop.variable: loop.extent for loop in b.loops}
        padding, leading = (UNIT,) * (2 - len(dims)) * bool(rounds), tuple(loop.extent for loop in rounds)
        whole = tuple(extents[dim.name] if dim.is_block else dim for dim in dims)
        starts = [Expr.of(loop.variable) for loop in rounds]
        starts += [Expr.of(dim.name if dim.is_block else 0) for dim in padding + dims]
        symbol = symbols.fresh(f"{name}.{what}")
        b.store(symbol, b.reshape(b.broadcast(x, dims), padding + dims), starts)
        return _Saved(symbol, typed(leading + padding + whole, x.kind), leading + whole)

    def index(x: Value) -> _Saved | Expr:
        counters = {loop.variable for loop in rounds}
        if isinstance(x.op, tile.IotaOp) and not x.dims and x.op.value.data.variables <= counters:
            return x.op.value.data
        return saved(x, found, "at")

    indices = {place: index(each) for place, each in selection.lookups.items()}
    return DeferredScatter(
        [touch], selection, rounds, saved(value, value.dims, "stored"), indices, len(found)
    )
