"""The variables of one call: reading them, binding them, and storing to parts of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tkc.diagnostics import Span
from tkc.dialects.index import axis
from tkc.dialects.records import Role, Tensor
from tkc.frontend import indexing, stores
from tkc.frontend import syntax as s
from tkc.frontend.arithmetic import as_kind, numeric, tensor
from tkc.frontend.coverage import Box, first_gap
from tkc.frontend.graph import Graph, Loop, Names
from tkc.frontend.stores import Deferred, Touch
from tkc.frontend.values import Dims, Kind, Node, Number, Value, describe, dims_of, show
from tkc.frontend.views import broadcast, constant


class AlreadyReported(Exception):
    """A statement uses a variable whose own statement failed."""


@dataclass(frozen=True)
class Variable:
    value: Value
    span: Span
    depth: int
    """How many loops were open when it was bound."""
    written: tuple[Box, ...] | None = None
    """For an output that has never been assigned whole, the parts that have."""
    is_broken: bool = False


@dataclass
class Frame:
    g: Graph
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
    deferred: defaultdict[str, list[Deferred]] = field(default_factory=lambda: defaultdict(list))

    def bind(self, name: str, value: Value) -> None:
        self.variables[name] = Variable(value, self.g.span, len(self.g.loops))

    def assign(self, name: str, value: Value) -> None:
        """Binds, and names the value after the variable unless one nearer the kernel has named it."""
        self.bind(name, value)
        while isinstance(value, Node) and (value.named_at is None or value.named_at > self.call_depth):
            value.label, value.named_at = name, self.call_depth
            value = None if value.make else value.operands[0]

    def spoil(self, name: str) -> None:
        self.variables[name] = Variable(None, self.g.span, len(self.g.loops), is_broken=True)

    def declare_output(self, name: str) -> None:
        self.variables[name] = Variable(None, self.g.span, len(self.g.loops), written=())

    def read(self, name: str, entries: Sequence[Value] | None = None) -> Value:
        g, variable = self.g, self._variable(name)
        is_outer = variable.depth < len(g.loops) and isinstance(variable.value, Node)
        if entries is None and variable.written is None and not is_outer:
            return variable.value
        x = self._base(name) if variable.written is not None else tensor(g, variable.value)
        selection = indexing.select(g, x.dims, entries or ())
        if variable.written is not None or is_outer:
            touch = self._as_stored(name, stores.reach(g, selection, x.dims), x)
            stores.check_read(name, touch, [each.touch for each in self.deferred[name]])
            self.reads[name] += [touch] if is_outer else []
            if variable.written is not None and first_gap(touch.box, variable.written) is not None:
                raise g.error(
                    f"`{name}` is read before it is written", "an output starts empty; `inout` does not"
                )
        return indexing.read(g, x, selection) if entries is not None else x

    def _as_stored(self, name: str, touch: Touch, x: Node) -> Touch:
        """A store widens an output to its declared shape, where a narrower read may reach anything."""
        if name not in self.declared or self.declared[name][1].shape == x.type.shape:
            return touch
        dims = self.declared[name][1].dims
        return stores.reach(self.g, indexing.select(self.g, dims, ()), dims)

    def store(self, name: str, entries: Sequence[Value], value: Value) -> None:
        g, variable = self.g, self._variable(name)
        if name in self.declared and self.declared[name][0] is Role.INPUT:
            raise g.error(f"cannot store to the input `{name}`", f"declare it as `inout {name}`")
        if 0 < variable.depth < len(g.loops):
            help = "make it before the outermost loop, and do not assign it whole inside"
            raise g.error(f"cannot store to `{name}` here, as it gets its value in an outer loop", help)
        base = self._base(name)
        selection = indexing.select(g, base.dims, entries)
        placement = stores.place(g, name, selection, g.loops[variable.depth :])
        piece = self._fitted(name, value, selection.dims, base.kind)
        if variable.depth == len(g.loops):
            variables = [axis(n) for n in range(len(piece.dims))]
            self._update(name, stores.fill(g, base, piece, placement, variables), placement.box)
            return
        touch = Touch(selection.index, placement.box, tuple(g.loops), g.span)
        stores.check_store(name, touch, self.reads[name], [each.touch for each in self.deferred[name]])
        symbol = self.symbols.fresh(f"{name}.stored")
        self.deferred[name].append(stores.defer(g, symbol, piece, touch, placement))

    def forget(self, loop: Loop) -> None:
        """Drops the reads and stores of a loop whose body is about to run again."""
        for reads in self.reads.values():
            reads[:] = [each for each in reads if loop not in each.loops]
        for deferred in self.deferred.values():
            deferred[:] = [each for each in deferred if loop not in each.touch.loops]

    def apply_deferred(self) -> None:
        for name, all_deferred in self.deferred.items():
            for deferred in () if not all_deferred or self.variables[name].is_broken else all_deferred:
                self.g.span, self.g.owner = deferred.touch.span, name
                self._update(
                    name, stores.read_back(self.g, self._base(name), deferred), deferred.placement.box
                )
        self.deferred.clear()
        self.reads.clear()

    def result(self, name: str) -> Node:
        """The last value of an output or an `inout`, at its declared shape."""
        g, variable = self.g, self._variable(name)
        g.span, g.owner = variable.span, name
        if variable.written == ():
            raise g.error(f"the output `{name}` is never written", f"assign to it: `{name} = ...`")
        whole = tuple(map(range, self.declared[name][1].shape))
        if variable.written and (gap := first_gap(whole, variable.written)) is not None:
            help = f"nothing writes `{name}{list(gap)}`; to fill the rest, start with `{name} = 0`"
            raise g.error(f"the output `{name}` is left partly unwritten", help)
        return self._base(name)

    def _variable(self, name: str) -> Variable:
        if self.variables[name].is_broken:
            raise AlreadyReported
        return self.variables[name]

    def _base(self, name: str) -> Node:
        """The variable as a tensor to store into."""
        variable = self.variables[name]
        if name not in self.declared or self.declared[name][0] is Role.INPUT:
            return tensor(self.g, variable.value)
        type = self.declared[name][1]
        if variable.written == ():
            return constant(self.g, 0, type.dims, Kind.of(type.dtype))
        return self._fitted(name, variable.value, type.dims, Kind.of(type.dtype))

    def _fitted(self, name: str, value: Value, dims: Dims, kind: Kind) -> Node:
        g, given = self.g, numeric(self.g, value).kind
        if given is Kind.FLOAT and kind is not Kind.FLOAT:
            help = (
                "convert with `cast(x, i32)`"
                if kind is Kind.INT
                else f"make `{name}` from floats, such as `0.0`"
            )
            raise g.error(f"cannot store floats in `{name}`, which holds whole numbers", help)
        if given is Kind.INT and kind < Kind.INT:
            raise g.error(f"cannot store i32 in `{name}`", f"make `{name}` with `cast(..., i32)`")
        result = broadcast(
            g, as_kind(g, tensor(g, value, kind), max(kind, given) if kind < Kind.INT else kind), dims
        )
        if result is None:
            is_transposed = [dim.size for dim in dims_of(value)] == [
                dim.size for dim in dims[:-2] + dims[-2:][::-1]
            ]
            help = "it fits if it is transposed: add `.mT`" if is_transposed and len(dims) > 1 else None
            raise g.error(f"`{name}` takes {show(dims)} here, not {describe(value)}", help)
        return result

    def _update(self, name: str, value: Node, box: Box) -> None:
        written = self.variables[name].written
        self.assign(name, value)
        if written is not None:
            self.variables[name] = replace(self.variables[name], written=(*written, box))
