"""Finds a gather's index that is out of range, by running just the ops that indices come from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tkc.backends.numpy.frame import Frame
from tkc.backends.numpy.kernel import BLOCK_SIZE, KERNEL_MEANINGS
from tkc.backends.numpy.memory import Memory, share
from tkc.backends.numpy.tensors import TensorFrame, check_range
from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.rounding import Array


def check_indices(source: ModuleOp, inputs: Mapping[str, Array], scalars: Mapping[str, float]) -> None:
    """Raises what `run` would. `source` is the kernel on whole tensors."""
    if not (gathers := ops_in(source, tile.GatherOp)):
        return
    kernel, needed = tile.kernel_of(source), _behind_indices(source, gathers)

    def if_needed(meaning: Callable[..., Any], frame: Frame, op: Operation, *operands: Array) -> Any:
        if op in needed or op.regions:
            return meaning(frame, op, *operands)
        if isinstance(op, tile.GatherOp) and isinstance(frame, TensorFrame):
            check_range(frame, op, operands[1:])
        return [share(np.empty(0)) for _ in op.results]

    meanings = {kind: partial(if_needed, meaning) for kind, meaning in KERNEL_MEANINGS.items()}
    with np.errstate(all="ignore"):
        TensorFrame(meanings, Memory(kernel, inputs, scalars), BLOCK_SIZE).run(kernel.body)


def _behind_indices(source: ModuleOp, gathers: list[tile.GatherOp]) -> set[Operation]:
    stores, needed = ops_in(source, tile.StoreOp), set[Operation]()
    pending = [index.owner for op in gathers for index in op.indices]
    while pending:
        op = owner if isinstance(owner := pending.pop(), Operation) else owner.parent_op()
        if op is not None and op not in needed:
            needed.add(op)
            pending += [value.owner for value in op.operands]
            if isinstance(op, tile.LoopOp):
                pending += [value.owner for value in tile.yielded(op.body)]
            if isinstance(op, tile.LoadOp):
                pending += [each for each in stores if each.destination.data.symbol == op.tensor.data]
    return needed
