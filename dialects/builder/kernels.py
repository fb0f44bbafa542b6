"""A whole kernel as the builder wrote it: its ends, and new kernels made from its parts."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tkc.dialects import tile
from tkc.dialects.base import ops_in, reached
from tkc.dialects.builder.accumulations import Accumulations
from tkc.dialects.builder.values import Value
from tkc.dialects.records import Role, Tensor


class Port(NamedTuple):
    """A value as an argument of a new kernel."""

    name: str
    value: Value
    type: Tensor


class Builder(Accumulations):
    def output(self, name: str, type: Tensor, value: Value) -> None:
        """Or the last value of an `inout`."""
        if name not in self.kernel.tensors:
            self.declare(name, Role.OUTPUT, type)
        self.store(name, self.broadcast(value, type.dims))

    def sibling(self, name: str) -> Builder:
        """One for a new kernel, for the same chip."""
        old = self.kernel
        new = Builder(tile.KernelOp(name, old.target_name.data, old.precision.data).at(old), self.span)
        new.is_for_printing = self.is_for_printing
        return new

    @property
    def values(self) -> list[Value]:
        """Those outside loops, in order."""
        return [self.value(result) for op in self.kernel.body.ops for result in op.results]

    def values_within(self, root: Operation) -> list[Value]:
        """With those that loops carry, in order."""
        blocks = [block for region in root.regions for block in region.blocks]
        found = [self.value(each) for block in blocks for each in block.args]
        for op in (op for block in blocks for op in block.ops):
            found += [*self.values_within(op), *map(self.value, op.results)]
        return found

    def read_in(self, loop: tile.LoopOp) -> list[Value]:
        """The values from before the loop that its body uses."""
        used = (each for op in loop.body.walk() for each in op.operands)
        return [self.value(each) for each in dict.fromkeys(used) if not loop.body.is_ancestor(each.owner)]

    @property
    def loops_that_store(self) -> dict[str, tile.LoopOp]:
        """The outermost, by temporary."""
        loops = (op for op in self.kernel.body.ops if isinstance(op, tile.LoopOp))
        return {op.destination.data.symbol: loop for loop in loops for op in ops_in(loop, tile.StoreOp)}

    @property
    def inputs(self) -> dict[str, Value]:
        """The tensors and the scalars, in the order of their declarations."""
        tensors = {
            name for name, op in self.kernel.tensors.items() if op.role.data in (Role.INPUT, Role.INOUT)
        }
        leaves = (x for x in self.values if isinstance(x.op, tile.LoadOp | tile.ScalarOp))
        return {name: x for x in leaves if (name := x.written.form) in tensors or x.is_on_host}

    @property
    def results(self) -> dict[str, Value]:
        stores = (op for op in self.kernel.body.ops if isinstance(op, tile.StoreOp))
        return {op.destination.data.symbol: self.value(op.value) for op in stores}

    def behind(self, roots: Iterable[Value], given: Container[Value] = ()) -> list[Value]:
        """The values that `roots` need, in order, without looking behind those that are `given`. A loop is
        needed whole."""
        stores = self.loops_that_store

        def sources(x: Value) -> list[Value]:
            if not isinstance(op := _maker(x, stores), tile.LoopOp):
                return x.operands
            return [*map(self.value, op.initial), *self.read_in(op)]

        needed = reached(roots, lambda x: () if x in given else sources(x))
        return [x for x in self.values if x in needed]

    def extract(
        self, name: str, results: Sequence[Port], offered: Sequence[Port] = (), more: Sequence[Port] = ()
    ) -> Builder:
        """A new kernel that computes `results`. It takes this one's tensors, those of `offered` that spare it
        work, `more`, and then the scalars, which stay last so that a call can leave them out."""
        old, needed = (
            self.kernel,
            self.behind((port.value for port in results), {port.value for port in offered}),
        )
        new = self.sibling(name)
        ports = [Port(name, x, x.type) for name, x in self.inputs.items() if not x.is_on_host]
        copies: dict[SSAValue, SSAValue] = {}
        for port in (*ports, *(port for port in offered if port.value in needed), *more):
            new.span = port.value.written.span
            role = Role.INOUT if any(port.name == result.name for result in results) else Role.INPUT
            copies[port.value.ssa] = new.input(port.name, port.type, role).ssa
        for name, op in old.parameters.items():
            copies[self.inputs[name].ssa] = new.scalar(name, op.default and op.default.data, op.dtype).ssa
        stores, made = self.loops_that_store, [x for x in needed if x.ssa not in copies]
        ops, given = {op for x in made for op in (x.op, _maker(x, stores))}, dict(copies)
        for op in (op for op in old.body.ops if op in ops):
            if isinstance(op, tile.LoadOp):
                new.declare(op.tensor.data, Role.TEMPORARY, old.tensors[op.tensor.data].type.data)
            new.cursor.insert(op.clone(copies))
            copies |= given if isinstance(op, tile.LoopOp) else {}
        for port in results:
            new.span, new.owner = port.value.written.span, port.name
            new.output(port.name, port.type, new.value(copies[port.value.ssa]))
        return new

    def inline(self, other: Builder, arguments: Mapping[str, Value]) -> dict[str, Value]:
        """Takes the ops of another kernel, which is used up, and gives its results."""
        for name, x in other.inputs.items():
            x.ssa.replace_all_uses_with(arguments[name].ssa)
        results, unwanted = other.results, {x.op for x in other.inputs.values()}
        for op in list(other.kernel.body.ops):
            if isinstance(op, tile.TensorOp) and op.role.data is Role.TEMPORARY:
                self.declare(op.symbol.data, Role.TEMPORARY, op.type.data)
            elif isinstance(op, tile.StoreOp):
                Rewriter.erase_op(op)
            elif (
                isinstance(op, tile.MathOp | tile.LoadOp | tile.LoopOp | tile.ScatterOp)
                and op not in unwanted
            ):
                op.detach()
                self.cursor.insert(op)
        return {name: self.value(x.ssa) for name, x in results.items()}


def _maker(x: Value, stores: Mapping[str, tile.LoopOp]) -> Operation | None:
    return stores.get(x.op.tensor.data, x.op) if isinstance(x.op, tile.LoadOp) else x.op
