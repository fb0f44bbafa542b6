"""The state of an interpreter, and the loop that runs ops from a table of their meanings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from xdsl.ir import Block, Operation, Region, SSAValue

from tkc.backends.numpy.memory import Memory, share
from tkc.base.diagnostics import KernelError, error
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.base import expressions_of, span_of
from tkc.dialects.run_time import OutOfRange

Meanings = Mapping[type[Operation], Callable[..., Array | list[Array] | None]]
"""For each kind of op, a function of the frame, the op and its operands that gives its results."""


class Frame:
    """Holds each value until its last use. An operand that reaches a meaning writeable is at its last."""

    def __init__(self, meanings: Meanings, memory: Memory) -> None:
        self.meanings = meanings
        self.memory = memory
        self.variables: dict[str, Any] = {}
        self._values: dict[SSAValue, Array] = {}
        self._steps: dict[Block, list[tuple[Operation, list[SSAValue]]]] = {}

    def run(self, body: Region, arguments: Sequence[Array] = ()) -> list[Array]:
        """Run a region, and return what it yields."""
        block = body.block
        if block not in self._steps:
            self._steps[block] = _with_last_uses(block)
        self._values.update(zip(block.args, arguments, strict=True))
        yielded: list[Array] = []
        for op, last_uses in self._steps[block]:
            operands = [self._operand(op, value, last_uses) for value in op.operands]
            try:
                results = self.meanings[type(op)](self, op, *operands)
            except OutOfRange as wrong:
                raise _out_of_range(op, wrong) from None
            if isinstance(op, tile.YieldOp):
                yielded = [share(self._values[value]) for value in op.operands]
            elif results is not None:
                self._values.update(
                    zip(op.results, results if isinstance(results, list) else [results], strict=True)
                )
            del operands, results
            for value in last_uses:
                del self._values[value]
        return yielded

    def _operand(self, op: Operation, value: SSAValue, last_uses: Iterable[SSAValue]) -> Array:
        array = self._values[value]
        is_last = value in last_uses and not op.regions
        return array if is_last or not array.flags.writeable else share(array.view())

    def pin(self, value: SSAValue) -> None:
        """Keep a value from being overwritten, because another one shares its memory."""
        share(self._values[value])


def _out_of_range(op: Operation, wrong: OutOfRange) -> KernelError:
    ranged = (atom for expr in expressions_of(op) for atom in expr.atoms() if atom.kind == "within")
    atom = next(each for each in ranged if (each.low, each.rhs.offset) == (wrong.low, wrong.high))
    names = " and ".join(f"`{name}`" for name in sorted(atom.lhs.looked_up))
    message = f"the position {wrong.value}, from {names}, is out of range"
    return error(message, span_of(op), f"here it must be from {wrong.low} to {wrong.high}")


def _with_last_uses(block: Block) -> list[tuple[Operation, list[SSAValue]]]:
    """Each op, with those of the block's own values that nothing after it needs."""
    steps = [(op, list[SSAValue]()) for op in block.ops]
    order = {op: n for n, op in enumerate(block.ops)}
    for n, op in enumerate(block.ops):
        for value in op.results:
            users = (block.find_ancestor_op_in_block(use.operation) for use in value.uses)
            steps[max((order[user] for user in users if user is not None), default=n)][1].append(value)
    return steps


def nothing(frame: Frame, op: Operation, *operands: Array) -> None:
    """The meaning of a declaration or a terminator."""
