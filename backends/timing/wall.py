"""From a program's cycles to the time that a host waits for it."""

from __future__ import annotations

import numpy as np

from tkc.backends.engine.instances import runs_of
from tkc.backends.timing.compute import products_cycles
from tkc.dialects import dst
from tkc.dialects.base import ops_in
from tkc.dialects.index import CORE_X, CORE_Y
from tkc.dialects.tile import ProgramOp
from tkc.targets import Target


def sustained_gap_cycles(target: Target, fpu_cycles: float) -> float:
    """The unexplained time that long matmuls take beyond the cycles that their cores count.

    A clock that slows under sustained load would explain it, so it grows with the busiest core's time in
    matrix products, and a program that only moves data has none.
    """
    return target.compute.sustained_gap * max(0.0, fpu_cycles - target.compute.sustained_onset_cycles)


def wall_us(target: Target, cycles: float, fpu_cycles: float) -> float:
    """One program of `cycles`, of which its busiest core spends `fpu_cycles` in matrix products."""
    waited = target.compute.launch_cycles + cycles + sustained_gap_cycles(target, fpu_cycles)
    return waited / target.clock_ghz / 1000


def fpu_cycles_of(program: ProgramOp) -> float:
    """The busiest core's time in matrix products, counted without running the program."""
    by_core = np.zeros(program.grid.data)
    for step in ops_in(program, dst.MatmulOp):
        subblocks = step.compute.shape.data.tiles // step.compute.subblock.data.tiles
        cycles = subblocks * products_cycles(step)
        for runs in runs_of(step):
            np.add.at(by_core, (runs.values[CORE_X], runs.values[CORE_Y]), runs.times * cycles)
    return float(by_core.max())
