"""Runs a kernel on the timed engine, without data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tkc.backends.machine.engine import Engine
from tkc.backends.machine.engine.code import NO_SKIPS, Skips
from tkc.backends.machine.engine.limits import l1_bytes
from tkc.backends.machine.timing.clock import TimedClock
from tkc.backends.machine.timing.extrapolate import Shortening
from tkc.backends.machine.timing.network import Network
from tkc.backends.machine.timing.trace import Intervals, Tracer
from tkc.backends.machine.timing.traffic import Traffic, total, traffic_of
from tkc.backends.machine.timing.wall import fpu_cycles_of, throttling_us, wall_us
from tkc.base.diagnostics import KernelError
from tkc.dialects.tile import ProgramOp, kernel_of, launches_of

STEP_BUDGET = 300_000
"""A program with more steps than about this is extrapolated."""


@dataclass(frozen=True)
class Trace:
    """What was simulated. If the program was extrapolated, that is the run with its loops shortened."""

    cycles: float
    intervals: Intervals
    network: Network
    skips: Skips


@dataclass(frozen=True)
class Figures:
    modelled_us: float
    dram_read_bytes: int
    dram_write_bytes: int
    noc_bytes: int
    multicasts: int
    cores: int
    l1_peak_bytes: int


@dataclass(frozen=True)
class ProgramTiming(Figures):
    program: ProgramOp
    cycles: float  # without the launch
    extrapolated: bool
    trace: Trace | None


@dataclass(frozen=True)
class Timing(Figures):
    programs: tuple[ProgramTiming, ...]


def time_kernel(module: ModuleOp, *, trace: bool = False, budget: int = STEP_BUDGET) -> Timing:
    """Every launch of a program takes the time of its first."""
    kernel = kernel_of(module)
    timings = {each: time_program(each, trace=trace, budget=budget) for each in kernel.programs}
    return timing_of([timings[launch.program] for launch in launches_of(kernel)])


def timing_of(programs: Sequence[ProgramTiming]) -> Timing:
    """The figures of programs that run one after another, each in all of its rounds."""
    launches = [each for each in programs for _ in range(each.program.times)]
    traffic = total(
        Traffic(p.dram_read_bytes, p.dram_write_bytes, p.noc_bytes, p.multicasts) for p in launches
    )
    return Timing(
        sum(program.modelled_us for program in launches),
        *traffic,
        cores=max((program.cores for program in programs), default=0),
        l1_peak_bytes=max((program.l1_peak_bytes for program in programs), default=0),
        programs=tuple(programs),
    )


def time_program(program: ProgramOp, *, trace: bool = False, budget: int = STEP_BUDGET) -> ProgramTiming:
    return program_timing(program, *_run(program, Shortening(program, budget), trace))


def launched_cycles(program: ProgramOp, shortening: Shortening) -> float:
    """Only the time that a host waits, which is all that the planner needs."""
    target, (cycles, _, _) = kernel_of(program).target, _run(program, shortening, trace=False)
    return wall_us(target, cycles, fpu_cycles_of(program)) * 1000 * target.clock_ghz


def _run(program: ProgramOp, shortening: Shortening, trace: bool) -> tuple[float, bool, Trace | None]:
    clock, tracer = TimedClock(), Tracer()

    def run_first(skips: Skips) -> float:
        return Engine(program, clock, [tracer] if trace else [], skips).run()

    skips = shortening.skips
    try:
        simulated = run_first(skips)
        cycles = shortening.extrapolate(
            simulated, lambda skips: Engine(program, TimedClock(), (), skips).run()
        )
    except KernelError:
        if not skips:
            raise
        # Some thread needed an iteration that was left out.
        skips = NO_SKIPS
        simulated = cycles = run_first(skips)
    recorded = Trace(simulated, tracer.intervals, clock.network, skips) if trace else None
    return cycles, bool(skips), recorded


def program_timing(
    program: ProgramOp, cycles: float, extrapolated: bool = False, trace: Trace | None = None
) -> ProgramTiming:
    """The figures of a program for which the engine, with a `TimedClock`, took `cycles`."""
    target = kernel_of(program).target
    return ProgramTiming(
        wall_us(target, cycles, fpu_cycles_of(program)) + throttling_us(program),
        *traffic_of(program),
        cores=len(program.cores),
        l1_peak_bytes=l1_bytes(program),
        program=program,
        cycles=cycles,
        extrapolated=extrapolated,
        trace=trace,
    )
