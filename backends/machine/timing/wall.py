"""From a program's cycles to the time that a host waits for it."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np

from tkc.backends.machine.engine.instances import by_core, runs_of
from tkc.backends.machine.timing.compute import products_cycles
from tkc.base.targets import Target
from tkc.dialects import dst
from tkc.dialects.base import ops_in
from tkc.dialects.tile import ProgramOp, kernel_of

_THROTTLED_RATES = {"1": 0.73, "2": 0.67, "3": 0.5, "4": 0.4, "5": 0.33}
"""The most of the FPU's rate that each level leaves, as ttnn's `throttle_mm_perf` reports it."""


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
    return _on_busiest_core(program, products_cycles)


def throttling_us(program: ProgramOp) -> float:
    """What `TT_MM_THROTTLE_PERF` adds, if nothing hides it. Plans are made without it."""
    target, rate = kernel_of(program).target, _THROTTLED_RATES.get(os.environ.get("TT_MM_THROTTLE_PERF", ""))
    if rate is None or len(program.cores) <= target.unthrottled_cores:
        return 0.0
    product = program.fidelity.data.phases * target.compute.matmul_phase_cycles / rate

    def added(step: dst.MatmulOp) -> float:
        return max(0.0, step.depth.data * step.compute.subblock.data.tiles * product - products_cycles(step))

    return _on_busiest_core(program, added) / target.clock_ghz / 1000


def _on_busiest_core(program: ProgramOp, per_subblock: Callable[[dst.MatmulOp], float]) -> float:
    cycles = np.zeros(program.grid.data)
    for step in ops_in(program, dst.MatmulOp):
        subblocks = step.compute.shape.data.tiles // step.compute.subblock.data.tiles
        cycles += by_core(program, runs_of(step)) * subblocks * per_subblock(step)
    return float(cycles.max())
