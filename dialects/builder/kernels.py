"""A whole kernel as the builder wrote it: its ends, and new kernels made from its parts."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from tkc.dialects import tile
from tkc.dialects.base import reached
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
        return Builder(tile.KernelOp(name, old.target_name.data, old.precision.data).at(old), self.span)

    @property
    def values(self) -> list[Value]:
        """Those outside loops, in order."""
        return [self.value(result) for op in self.kernel.body.ops for result in op.results]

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
        """The values that `roots` need, in order, without looking behind those that are `given`."""
        needed = reached(roots, lambda x: () if x in given else x.operands)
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
        new.cursor.insert([x.op.clone(copies) for x in needed if x.op is not None and x.ssa not in copies])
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
