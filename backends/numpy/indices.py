"""Finds a gather's index that is out of range, by running just the ops that indices come from."""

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
from tkc.backends.numpy.tensors import TensorFrame, check_range
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.base import ops_in, reached


def check_indices(source: ModuleOp, inputs: Mapping[str, Array], scalars: Mapping[str, float]) -> None:
    """Raises what `run` would. `source` is the kernel on whole tensors."""
    if not (gathers := ops_in(source, tile.GatherOp)):
        return
    kernel, needed = tile.kernel_of(source), origins(index for op in gathers for index in op.indices)

    def if_needed(meaning: Callable[..., Any], frame: Frame, op: Operation, *operands: Array) -> Any:
        if op in needed or op.regions:
            return meaning(frame, op, *operands)
        if isinstance(op, tile.GatherOp) and isinstance(frame, TensorFrame):
            check_range(frame, op, operands[1:])
        return [share(np.empty(0)) for _ in op.results]

    meanings = {kind: partial(if_needed, meaning) for kind, meaning in KERNEL_MEANINGS.items()}
    with np.errstate(all="ignore"):
        TensorFrame(meanings, Memory(kernel, inputs, scalars), BLOCK_SIZE).run(kernel.body)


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
