"""A program is launched where it stands, once in each of its rounds, and again by each `tile.launch`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, prop_def

from tkc.dialects.attributes import AccessAttr, AccessesAttr, SymbolAttr
from tkc.dialects.base import Op, looked_up_in, ops_in, require, substituted
from tkc.dialects.index import Expr
from tkc.dialects.records import Access, Rounds
from tkc.dialects.tile.structure import KernelOp, ProgramOp, RepeatedOp, StageOp, kernel_of

OpT = TypeVar("OpT", bound=Operation)
RepeatedT = TypeVar("RepeatedT", bound=RepeatedOp)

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
        require(not rounds_of(earlier), "a program that has rounds is launched only in them")


class Launch(NamedTuple):
    op: ProgramOp | LaunchOp
    program: ProgramOp
    bindings: dict[Access, Access]
    numbers: Mapping[str, int] = {}
    """Those of its rounds."""

    def tensor(self, symbol: str) -> str:
        """The one that this launch uses, where the program names `symbol`."""
        return self.access(Access(symbol, ())).symbol

    def access(self, access: Access) -> Access:
        return _bound(access, self.bindings)

    def written_out(self) -> ProgramOp:
        """As a program of its own, not yet in any kernel."""
        copy = _written_out(self.program, self.bindings, self.numbers)
        copy.symbol = self.op.symbol
        return copy


def rounds_of(op: Operation | None) -> tuple[Rounds, ...]:
    return op.rounds if isinstance(op, ProgramOp | StageOp) else ()


def launches_of(kernel: KernelOp) -> list[Launch]:
    """In order, but with one for all of a program's rounds."""
    programs, launches = dict[str, ProgramOp](), list[Launch]()
    for op in kernel.body.ops:
        if isinstance(op, ProgramOp):
            programs[op.symbol.data] = op
            launches.append(Launch(op, op, {}))
        elif isinstance(op, LaunchOp):
            bindings = dict(zip(op.formals.data, op.actuals.data, strict=True))
            launches.append(Launch(op, programs[op.program.data], bindings))
    return launches


def every_launch(kernel: KernelOp) -> Iterator[Launch]:
    """Round by round."""
    launches = {launch.op: launch for launch in launches_of(kernel)}
    for op, numbers, bindings in _in_turns(list(launches), {}, {}):
        yield launches[op]._replace(bindings=launches[op].bindings | bindings, numbers=numbers)


def _in_turns(
    ops: Sequence[OpT], numbers: dict[str, int], swapped: dict[Access, Access]
) -> Iterator[tuple[OpT, dict[str, int], dict[Access, Access]]]:
    depth = len(numbers)
    for loops, group in groupby(ops, lambda op: rounds_of(op)[depth : depth + 1]):
        members = list(group)
        if not loops:
            yield from ((op, numbers, swapped) for op in members)
        for loop in loops:
            for n in range(loop.stop):
                names = {Access(old, ()): Access(new, ()) for old, new in loop.names(n).items()}
                yield from _in_turns(members, numbers | {loop.variable: n}, swapped | names)


def _written_out(op: RepeatedT, bindings: Mapping[Access, Access], numbers: Mapping[str, int]) -> RepeatedT:
    copy = op.clone()
    copy.repeats = None
    tables = {f"@{old.symbol}": Expr.of(f"@{new.symbol}") for old, new in bindings.items()}
    values = {**numbers, **(tables if looked_up_in(copy) else {})}
    for inner in ops_in(copy, Op):
        if values:
            inner.properties = substituted(inner.properties, values)
        for name in _TENSOR_PROPERTIES:
            if isinstance(used := inner.properties.get(name), AccessAttr):
                inner.properties[name] = AccessAttr(_bound(used.data, bindings))
            elif isinstance(used, SymbolAttr):
                inner.properties[name] = SymbolAttr(_bound(Access(used.data, ()), bindings).symbol)
    return copy


def _bound(access: Access, bindings: Mapping[Access, Access]) -> Access:
    for old, new in bindings.items():
        if old == Access(access.symbol, access.index[: len(old.index)]):
            return Access(new.symbol, new.index + access.index[len(old.index) :])
    renamed = (new.symbol for old, new in bindings.items() if old.symbol == access.symbol)
    return Access(next(renamed, access.symbol), access.index)


def without_launches(module: ModuleOp) -> ModuleOp:
    """The module, or a copy in which each launch of a program, and each round of a stage, is written out."""
    if not any(isinstance(op, LaunchOp) or rounds_of(op) for op in kernel_of(module).body.ops):
        return module
    kernel = kernel_of(module := module.clone())
    launches, ops = {launch.op: launch for launch in launches_of(kernel)}, list(kernel.body.ops)
    for op in ops:
        op.detach()
    for op, numbers, bindings in _in_turns(ops, {}, {}):
        if isinstance(op, LaunchOp):
            op = launches[op].written_out()
        elif numbers and isinstance(op, ProgramOp | StageOp):
            op = _written_out(op, bindings, numbers)
        kernel.body.block.add_op(op)
    return module
