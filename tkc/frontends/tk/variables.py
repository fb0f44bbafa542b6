"""The variables of one call: reading them, binding them, and storing to parts of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tkc.base.diagnostics import Span
from tkc.base.formats import DType
from tkc.dialects.base import Names
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.emitter import Loop
from tkc.dialects.builder.updates import Box, Placement
from tkc.dialects.builder.values import Argument, Dims, describe, dims_of, show
from tkc.dialects.builder.views import fits
from tkc.dialects.numbers import Kind, Number
from tkc.dialects.records import Role, Tensor
from tkc.frontends.tk import masked, scatters, stores
from tkc.frontends.tk import syntax as s
from tkc.frontends.tk.coverage import first_gap
from tkc.frontends.tk.stores import Deferred, Touch


class AlreadyReported(Exception):
    """A statement uses a variable whose own statement failed."""


@dataclass(frozen=True)
class Variable:
    value: Argument
    span: Span
    depth: int
    """How many loops were open when it was bound."""
    written: tuple[Box, ...] | None = None
    """For an output that has never been assigned whole, the parts that have."""
    is_broken: bool = False


@dataclass
class Frame:
    b: Builder
    definition: s.Definition
    dims: Mapping[str, Number]
    call_depth: int
    symbols: Names
    library_call: Span | None = None
    """In the library, the user's call, which stands for every position."""
    declared: dict[str, tuple[Role, Tensor]] = field(default_factory=dict[str, tuple[Role, Tensor]])
    variables: dict[str, Variable] = field(default_factory=dict[str, Variable])
    expired: set[str] = field(default_factory=set[str])
    """Variables of loops that have ended."""
    reads: defaultdict[str, list[Touch]] = field(default_factory=lambda: defaultdict(list))
    deferred: defaultdict[str, list[Deferred | scatters.DeferredScatter | masked.DeferredStore]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def bind(self, name: str, value: Argument) -> None:
        self.variables[name] = Variable(value, self.b.span, len(self.b.loops))

    def assign(self, name: str, value: Argument) -> None:
        """Binds, and names the value after the variable unless one nearer the kernel has named it."""
        self.bind(name, value)
        if isinstance(value, Value):
            value.name(name, self.call_depth)

    def spoil(self, name: str) -> None:
        self.variables[name] = Variable(None, self.b.span, len(self.b.loops), is_broken=True)

    def declare_output(self, name: str) -> None:
        self.variables[name] = Variable(None, self.b.span, len(self.b.loops), written=())

    def read(self, name: str, entries: Sequence[Argument] | None = None) -> Argument:
        b, variable = self.b, self._variable(name)
        is_outer = variable.depth < len(b.loops) and isinstance(variable.value, Value)
        if entries is None and variable.written is None and not is_outer:
            return variable.value
        x = self._base(name) if variable.written is not None else b.tensor(variable.value)
        if b.is_for_printing and entries:
            x, entries = masked.without_windows(b, x, entries)
        selection = b.select(x.dims, entries or ())
        # A masked loop reaches further than it really does, and was checked when it was measured.
        is_checked = selection.is_empty or any(loop.length is not None for loop in b.loops)
        if (variable.written is not None or is_outer) and not is_checked:
            touch = self._as_stored(name, stores.reach(b, selection, x.dims), x)
            stores.check_read(name, touch, self._stores(name))
            self.reads[name] += [touch] if is_outer else []
            if variable.written is not None and first_gap(touch.box, variable.written) is not None:
                raise b.error(
                    f"`{name}` is read before it is written", "an output starts empty; `inout` does not"
                )
        x = b.read(x, selection) if entries is not None else x
        return masked.fenced(b, x, b.loops[variable.depth :]) if x.kind is Kind.FLOAT else x

    def _as_stored(self, name: str, touch: Touch, x: Value) -> Touch:
        """A store widens an output to its declared shape, where a narrower read may reach anything."""
        if name not in self.declared or self.declared[name][1].shape == x.type.shape:
            return touch
        dims = self.declared[name][1].dims
        return stores.reach(self.b, self.b.select(dims, ()), dims)

    def store(self, name: str, entries: Sequence[Argument], value: Argument) -> None:
        b, variable = self.b, self._variable(name)
        if name in self.declared and self.declared[name][0] is Role.INPUT:
            raise b.error(f"cannot store to the input `{name}`", f"declare it as `inout {name}`")
        if 0 < variable.depth < len(b.loops):
            help = "make it before the outermost loop, and do not assign it whole inside"
            raise b.error(f"cannot store to `{name}` here, as it gets its value in an outer loop", help)
        base = self._base(name)
        entries = masked.safe_entries(b, entries) if b.is_for_printing else entries
        if b.is_for_printing and masked.first_window(b, base.dims, entries):
            return self._scatter_masked(name, base, entries, value)
        selection = b.select(base.dims, entries)
        if selection.is_empty:
            self._fitted(name, value, b.selected_dims(selection), base.kind)
            return
        if selection.is_at_run_time:
            return self._scatter(name, base, entries, value)
        placements = stores.place(b, name, selection, b.loops[variable.depth :])
        piece = self._fitted(name, value, selection.dims, base.kind)
        if variable.depth == len(b.loops):
            self._update(name, b.update(base, selection, piece), placements)
            return
        touches = [Touch(selection.index, each.box, tuple(b.loops), b.span) for each in placements]
        for touch in touches:
            stores.check_store(name, touch, self.reads[name], self._stores(name))
        symbol, piece = self.symbols.fresh(f"{name}.stored"), b.broadcast(piece, selection.dims)
        if any(loop.stop.looked_up for loop in b.loops):
            self._require_whole(name, base, "a store in a loop of run-time length")
            piece = stores.within_loops(b, piece, base, selection)
        if live := masked.is_live(b, b.loops):
            piece = b.map("where", live, piece, b.read(base, selection))
        self.deferred[name].append(stores.defer(b, symbol, piece, touches, placements, selection.entries))

    def _scatter(self, name: str, base: Value, entries: Sequence[Argument], value: Argument) -> None:
        b, variable = self.b, self.variables[name]
        self._require_whole(name, base, "a store at run-time positions")
        is_deferred = variable.depth < len(b.loops)
        if b.is_for_printing and not is_deferred:
            return self._scatter_masked(name, base, entries, value)
        selection = b.select(base.dims, scatters.as_indices(b, entries) if is_deferred else entries)
        dims = b.selected_dims(selection)
        piece = b.broadcast(self._fitted(name, value, dims, base.kind), dims)
        if not is_deferred:
            return self._update(name, scatters.scatter(b, base, selection, piece, self._format(name)), [])
        stores.check_store(
            name, touch := stores.reach(b, selection, base.dims), self.reads[name], self._stores(name)
        )
        defer = masked.defer if b.is_for_printing else scatters.defer
        self.deferred[name].append(defer(b, name, self.symbols, selection, piece, touch))

    def _scatter_masked(self, name: str, base: Value, entries: Sequence[Argument], value: Argument) -> None:
        b, dtype = self.b, self._format(name)
        piece = self._fitted(name, value, b.index(*masked.without_windows(b, base, entries)).dims, base.kind)
        piece = piece if dtype is None or dtype.is_32_bit else b.cast(piece, dtype)
        self._update(name, masked.stored(b, base, entries, piece), [])

    def _require_whole(self, name: str, base: Value, store: str) -> None:
        written = self.variables[name].written
        if written is not None and first_gap(tuple(map(range, base.type.shape)), written) is not None:
            help = f"start with `{name} = 0`, or declare it as `inout {name}`"
            raise self.b.error(f"`{name}` needs a value before {store}", help)

    def stores_in(self, loop: Loop) -> bool:
        return any(loop in touch.loops for name in list(self.deferred) for touch in self._stores(name))

    def _format(self, name: str) -> DType | None:
        return self.declared[name][1].dtype if name in self.declared else None

    def _stores(self, name: str) -> list[Touch]:
        return [touch for each in self.deferred[name] for touch in each.touches]

    def forget(self, loop: Loop) -> None:
        """Drops the reads and stores of a loop whose body is about to run again."""
        for reads in self.reads.values():
            reads[:] = [each for each in reads if loop not in each.loops]
        for deferred in self.deferred.values():
            deferred[:] = [each for each in deferred if loop not in each.touches[0].loops]

    def apply_deferred(self) -> None:
        for name, all_deferred in self.deferred.items():
            for deferred in () if not all_deferred or self.variables[name].is_broken else all_deferred:
                self.b.span, self.b.owner = deferred.touches[0].span, name
                if isinstance(deferred, Deferred):
                    self._update(
                        name, stores.read_back(self.b, self._base(name), deferred), deferred.placements
                    )
                else:
                    self._update(name, deferred.apply(self.b, self._base(name), self._format(name)), [])
        self.deferred.clear()
        self.reads.clear()

    def result(self, name: str) -> Value:
        """The last value of an output or an `inout`, at its declared shape."""
        b, variable = self.b, self._variable(name)
        b.span, b.owner = variable.span, name
        if variable.written == ():
            raise b.error(f"the output `{name}` is never written", f"assign to it: `{name} = ...`")
        whole = tuple(map(range, self.declared[name][1].shape))
        if variable.written and (gap := first_gap(whole, variable.written)) is not None:
            help = f"nothing writes `{name}{list(gap)}`; to fill the rest, start with `{name} = 0`"
            raise b.error(f"the output `{name}` is left partly unwritten", help)
        return self._base(name)

    def _variable(self, name: str) -> Variable:
        if self.variables[name].is_broken:
            raise AlreadyReported
        return self.variables[name]

    def _base(self, name: str) -> Value:
        """The variable as a tensor to store into."""
        variable = self.variables[name]
        if name not in self.declared or self.declared[name][0] is Role.INPUT:
            return self.b.tensor(variable.value)
        type = self.declared[name][1]
        kind = Kind.of(type.dtype)
        if variable.written == ():
            return self.b.zeros(type.dims, kind)
        return self.b.broadcast(
            self.b.as_kind(self._fitted(name, variable.value, type.dims, kind), kind), type.dims
        )

    def _fitted(self, name: str, value: Argument, dims: Dims, kind: Kind) -> Value:
        """The value, held as `kind` is, if it can be stored to a part of shape `dims`."""
        b, given = self.b, self.b.numeric(value).kind
        if given is Kind.FLOAT and kind is not Kind.FLOAT:
            help = (
                "convert with `cast(x, i32)`"
                if kind is Kind.INT
                else f"make `{name}` from floats, such as `0.0`"
            )
            raise b.error(f"cannot store floats in `{name}`, which holds whole numbers", help)
        if given is Kind.INT and kind < Kind.INT:
            raise b.error(f"cannot store i32 in `{name}`", f"make `{name}` with `cast(..., i32)`")
        if not fits(dims_of(value), dims):
            is_transposed = [dim.size for dim in dims_of(value)] == [
                dim.size for dim in dims[:-2] + dims[-2:][::-1]
            ]
            help = "it fits if it is transposed: add `.mT`" if is_transposed and len(dims) > 1 else None
            raise b.error(f"`{name}` takes {show(dims)} here, not {describe(value)}", help)
        return b.tensor(value, max(kind, given) if kind < Kind.INT else kind)

    def _update(self, name: str, value: Value, placements: Sequence[Placement]) -> None:
        written = self.variables[name].written
        self.assign(name, value)
        if written is not None:
            boxes = (each.box for each in placements)
            self.variables[name] = replace(self.variables[name], written=(*written, *boxes))
