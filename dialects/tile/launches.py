"""A program is launched where it stands, and again by each `tile.launch` that names it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.irdl import irdl_op_definition, prop_def

from tkc.dialects.attributes import AccessAttr, AccessesAttr, SymbolAttr
from tkc.dialects.base import Op, ops_in, require
from tkc.dialects.records import Access
from tkc.dialects.tile.structure import KernelOp, ProgramOp, kernel_of

_TENSOR_PROPERTIES = "source", "destination", "tensor"
"""Those by which an op in a program names a tensor, and not a buffer."""


@irdl_op_definition
class LaunchOp(Op):
    """Runs an earlier program again, with `actuals` in place of its tensors `formals`.

    Each is stored as the one that it replaces. With numbers it is a slice along the leading axes, which the
    program only reads: `(@w[3]) for (@w[0])`.
    """

    name = "tile.launch"
    symbol = prop_def(SymbolAttr)
    program = prop_def(SymbolAttr)
    actuals = prop_def(AccessesAttr)
    formals = prop_def(AccessesAttr)
    assembly_format = "$symbol `=` $program `with` $actuals `for` $formals attr-dict"

    def __init__(self, symbol: str, program: str, bindings: Mapping[Access, Access]) -> None:
        self.assemble(
            symbol=SymbolAttr(symbol),
            program=SymbolAttr(program),
            actuals=AccessesAttr(tuple(bindings.values())),
            formals=AccessesAttr(tuple(bindings)),
        )

    def verify_(self) -> None:
        formals, actuals = self.formals.data, self.actuals.data
        lengths = [[len(each.index) for each in side] for side in (formals, actuals)]
        require(lengths[0] == lengths[1], "each tensor or slice replaces one like it")
        numbers = [expr.constant for each in (*formals, *actuals) for expr in each.index]
        require(None not in numbers, "a slice is picked by numbers")
        earlier = self.prev_op
        while earlier and not (isinstance(earlier, ProgramOp) and earlier.symbol == self.program):
            earlier = earlier.prev_op
        require(earlier, f"there is no earlier program @{self.program.data}")


class Launch(NamedTuple):
    op: ProgramOp | LaunchOp
    program: ProgramOp
    bindings: dict[Access, Access]

    def tensor(self, symbol: str) -> str:
        """The one that this launch uses, where the program names `symbol`."""
        return next((new.symbol for old, new in self.bindings.items() if old.symbol == symbol), symbol)

    def access(self, access: Access) -> Access:
        for old, new in self.bindings.items():
            if old == Access(access.symbol, access.index[: len(old.index)]):
                return Access(new.symbol, new.index + access.index[len(old.index) :])
        return Access(self.tensor(access.symbol), access.index)

    def written_out(self) -> ProgramOp:
        """As a program of its own, not yet in any kernel."""
        copy = self.program.clone()
        copy.symbol = self.op.symbol
        for op in ops_in(copy, Op):
            for name in _TENSOR_PROPERTIES:
                if isinstance(access := op.properties.get(name), AccessAttr):
                    op.properties[name] = AccessAttr(self.access(access.data))
        return copy


def launches_of(kernel: KernelOp) -> list[Launch]:
    """In order."""
    programs, launches = dict[str, ProgramOp](), list[Launch]()
    for op in kernel.body.ops:
        if isinstance(op, ProgramOp):
            programs[op.symbol.data] = op
            launches.append(Launch(op, op, {}))
        elif isinstance(op, LaunchOp):
            bindings = dict(zip(op.formals.data, op.actuals.data, strict=True))
            launches.append(Launch(op, programs[op.program.data], bindings))
    return launches


def without_launches(module: ModuleOp) -> ModuleOp:
    """The module, or a copy in which each `tile.launch` is written out."""
    if not any(isinstance(op, LaunchOp) for op in kernel_of(module).body.ops):
        return module
    kernel = kernel_of(module := module.clone())
    for launch in launches_of(kernel):
        if launch.op is not launch.program:
            kernel.body.block.insert_op_before(launch.written_out(), launch.op)
            kernel.body.block.erase_op(launch.op)
    return module
