"""Runs a kernel, whatever the level of each of its parts."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tkc.backends.machine.engine import Engine
from tkc.backends.numpy.blocks import BLOCK_MEANINGS, run_blocks
from tkc.backends.numpy.compute import Arithmetic
from tkc.backends.numpy.device import DataObserver
from tkc.backends.numpy.frame import Frame
from tkc.backends.numpy.memory import Memory
from tkc.backends.numpy.tensors import TENSOR_MEANINGS, TensorFrame
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.run_time import integers_from

BLOCK_SIZE = 256
"""Elements in a block of a loop over `blocks(...)`, unless the caller says otherwise."""


def run(
    module: ModuleOp, inputs: Mapping[str, Array], scalars: Mapping[str, float], block_size: int = BLOCK_SIZE
) -> dict[str, Array]:
    """The outputs and inouts, rounded to their formats. `inputs` are rounded already, and stay as they are.

    A scalar that is not given takes its default.
    """
    kernel = tile.kernel_of(tile.without_launches(module))
    memory = Memory(kernel, inputs, scalars)
    with np.errstate(all="ignore"), integers_from(memory.integers, is_strict=True):
        TensorFrame(KERNEL_MEANINGS, memory, block_size).run(kernel.body)
        return memory.results()


def _program(frame: Frame, program: tile.ProgramOp) -> None:
    with integers_from(frame.memory.integers):
        if all(type(op) in BLOCK_MEANINGS for op in program.body.walk()):
            run_blocks(program, frame.memory)
        else:
            Engine(program, observers=[DataObserver(frame.memory, Arithmetic(program))]).run()


KERNEL_MEANINGS = {**TENSOR_MEANINGS, tile.ProgramOp: _program}
