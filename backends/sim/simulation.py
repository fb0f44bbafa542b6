"""Runs a compiled kernel on the engine, with data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tkc.backends.machine.engine import Engine, RandomClock
from tkc.backends.machine.timing.run import Timing, time_kernel
from tkc.backends.numpy.device import DataObserver
from tkc.backends.numpy.memory import Memory
from tkc.backends.sim.arithmetic import ChipArithmetic
from tkc.base.diagnostics import error
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.base import looked_up_in, span_of
from tkc.dialects.run_time import integers_from


@dataclass(frozen=True)
class SimResult:
    outputs: dict[str, Array]
    module: ModuleOp
    integers: Mapping[str, Array | float]
    """Those that the programs looked up, on which their time depends."""

    @cached_property
    def timing(self) -> Timing:
        with integers_from(self.integers.get):
            return time_kernel(self.module)


def simulate(
    module: ModuleOp, inputs: Mapping[str, Array], scalars: Mapping[str, float], *, seed: int | None = None
) -> SimResult:
    """Takes what `numpy.run` takes. A `seed` picks a random interleaving, which leaves the timing alone.

    As on a device, an index out of range gives NaN or the least i32. `numpy.check_indices` makes it an error.
    """
    kernel = tile.kernel_of(tile.without_launches(module))
    for op in kernel.body.ops:
        if not isinstance(op, tile.TensorOp | tile.ParameterOp | tile.ProgramOp):
            raise error(f"`{op.name}` cannot run on a core", span_of(op), "run the passes up to `bufferize`")
    memory = Memory(kernel, inputs, scalars)
    integers: dict[str, Array | float] = {}
    clock = None if seed is None else RandomClock(seed)
    with np.errstate(all="ignore"), integers_from(memory.integers):
        for program in kernel.programs:
            integers |= {name: memory.integers(name) for name in looked_up_in(program)}
            Engine(program, clock, [DataObserver(memory, ChipArithmetic(program))]).run()
    return SimResult(memory.results(), module, integers)
