"""Finds an index or a position that is out of range, by running just the ops that indices come from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tkc.backends.numpy.frame import Frame
from tkc.backends.numpy.kernel import BLOCK_SIZE, KERNEL_MEANINGS
from tkc.backends.numpy.memory import Memory, share
from tkc.backends.numpy.tensors import Indexed, TensorFrame, check_range
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.base import Op, expressions_of, looked_up_in, ops_in, reached
from tkc.dialects.run_time import integers_from


def check_indices(
    source: ModuleOp | tile.KernelOp, inputs: Mapping[str, Array], scalars: Mapping[str, float]
) -> None:
    """Raises what `run` would. `source` is the kernel on whole tensors."""
    gathers, tables = [op for op in ops_in(source, Op) if isinstance(op, Indexed)], looked_up_in(source)
    if not (gathers or tables):
        return
    stores = [op for op in ops_in(source, tile.StoreOp) if op.destination.data.symbol in tables]
    indices = [*(index for op in gathers for index in op.indices), *(op.value for op in stores)]
    kernel, needed = tile.kernel_of(source), {*origins(indices), *stores}

    def if_needed(meaning: Callable[..., Any], frame: Frame, op: Operation, *operands: Array) -> Any:
        if isinstance(op, tile.ProgramOp):
            return None
        if op in needed or op.regions:
            return meaning(frame, op, *operands)
        for expr in (
            each for each in expressions_of(op) if each.looked_up and isinstance(frame, TensorFrame)
        ):
            expr.evaluate(frame.variables | dict.fromkeys(expr.variables - frame.variables.keys(), 0))
        if isinstance(op, Indexed) and isinstance(frame, TensorFrame):
            check_range(frame, op, operands[len(operands) - len(op.indices) :])
        return [share(np.empty(0)) for _ in op.results]

    meanings = {kind: partial(if_needed, meaning) for kind, meaning in KERNEL_MEANINGS.items()}
    memory = Memory(kernel, inputs, scalars)
    with np.errstate(all="ignore"), integers_from(memory.integers, is_strict=True):
        TensorFrame(meanings, memory, BLOCK_SIZE).run(kernel.body)


def origins(
    values: Iterable[SSAValue], through: Callable[[Operation], bool] = lambda _: True
) -> set[Operation]:
    """The ops that values are made from, by way of loops and stores too, looking back only `through` some."""

    def owners(values: Iterable[SSAValue]) -> list[Operation]:
        found = (
            each.owner if isinstance(each.owner, Operation) else each.owner.parent_op() for each in values
        )
        return [op for op in found if op is not None]

    def sources(op: Operation) -> Sequence[Operation]:
        if not through(op):
            return []
        if isinstance(op, tile.LoadOp):
            stores = ops_in(tile.kernel_of(op), tile.StoreOp)
            return [each for each in stores if each.destination.data.symbol == op.tensor.data]
        return owners([*op.operands, *(tile.yielded(op.body) if isinstance(op, tile.LoopOp) else ())])

    return reached(owners(values), sources)
