"""Running sums and products, and sums at run-time positions."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.dialects import tile
from tkc.dialects.builder.contractions import Contractions
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.values import UNIT, Argument, Numeric, Value, describe, dims_of, show
from tkc.dialects.builder.views import fits
from tkc.dialects.numbers import Kind


class Accumulations(Contractions):
    def running(self, function: str, x: Value, n: int) -> Value:
        """`cumsum`, `cumprod`, or `prod`, whose axis stays with size 1."""
        if (dim := x.dims[n]).is_block:
            help = "the compiler picks the block's size; take the whole axis"
            raise self.error(f"`{function}` cannot run along the block `{dim.name}`", help)
        kind = max(x.kind, Kind.INT)
        dims = (*x.dims[:n], UNIT, *x.dims[n + 1 :]) if function == "prod" else x.dims
        if not dim.size:
            return self.filled(1, dims, kind)
        return self.add(
            tile.CompositeOp(function, [self.tensor(x, kind).ssa], [n], typed(dims, kind)), function
        )

    def add_at(self, x: Value, given: Sequence[Argument], value: Numeric) -> Value:
        """The indices are of `x`'s first axes."""
        indices = [self.tensor(each) for each in given]
        for each in (each for each in indices if each.kind not in (Kind.INT, Kind.COUNT)):
            raise self.error(f"cannot index with {describe(each)}", "use i32 tensors")
        selection = self.select(x.dims, indices)
        if not fits(dims_of(value), dims := self.selected_dims(selection)):
            raise self.error(f"these indices take {show(dims)}, not {describe(value)}")
        kind = max(x.kind, value.kind, Kind.INT)
        if not all(dim.size for dim in dims):
            return self.as_kind(x, kind)
        operands = [
            self.tensor(x, kind),
            self.broadcast(self.tensor(value, kind), dims),
            *selection.lookups.values(),
        ]
        return self.add(
            tile.CompositeOp("add_at", [each.ssa for each in operands], (), typed(x.dims, kind)), "add_at"
        )
