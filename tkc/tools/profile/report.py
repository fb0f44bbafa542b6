"""Puts the estimators together into one profile of a kernel."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

from tkc.backends.machine.engine.limits import check_limits
from tkc.backends.machine.engine.memory import live_tensors
from tkc.backends.machine.timing.run import ProgramTiming, Trace, program_timing, time_program, timing_of
from tkc.backends.machine.timing.transfer_time import host_link_cycles
from tkc.backends.machine.timing.wall import fpu_cycles_of, sustained_gap_cycles
from tkc.base.diagnostics import quoting
from tkc.base.placement import Thread
from tkc.dialects import tile
from tkc.dialects.base import looked_up_in, ops_in
from tkc.dialects.records import Role
from tkc.dialects.run_time import unknown_among
from tkc.dialects.tile.launches import Launch
from tkc.passes.device.check import Check
from tkc.runtime.driver import Compiled, Subject, compile_job
from tkc.tools.profile.advice import Adviser
from tkc.tools.profile.floor import Floor, available_cores, kernel_floor, microseconds, program_floor
from tkc.tools.profile.memory import Allocation, Peak, dram_allocations, l1_allocations, peak_of
from tkc.tools.profile.roofline import Roofline
from tkc.tools.profile.stages import Knobs, stage_names, stages_of
from tkc.tools.profile.usage import Usage, Utilisation
from tkc.tools.profile.verdict import Cause, Finding, findings_of

_LEAST_STALL = 0.005
_ADVICE_STEPS = 20_000
"""Each piece of advice is timed, so its loops are shortened more than the profile's own."""


class Mode(StrEnum):
    ENGINE = "engine"
    ROOFLINE = "roofline"


@dataclass(frozen=True)
class Stall:
    file: str
    line: int
    source: str
    thread: Thread
    reason: str
    share: float
    """Of the thread's time, averaged over the cores."""


@dataclass(frozen=True)
class TensorTraffic:
    tensor: str
    in_dram: bool
    nbytes: int
    read_bytes: int
    written_bytes: int
    multicast_bytes: int


@dataclass(frozen=True)
class ProgramProfile:
    name: str
    grid: tuple[int, int]
    fidelity: str
    launches: int
    """More than one in a loop that does not fit one program. The times and the traffic are of them all."""
    modelled_us: float
    launch_us: float
    sustained_gap_us: float
    """What long runs of products take on a card beyond their cycles. Like the launch, it is in the time."""
    extrapolated: bool
    floor: Floor | None
    findings: list[Finding]
    utilisation: Utilisation
    stalls: list[Stall]
    traffic: list[TensorTraffic]
    l1: list[Allocation]
    dram: list[Allocation]


@dataclass(frozen=True)
class TransferTimes:
    """Each as if nothing else took any time."""

    dram_us: float
    """The banks, at their sustained rate."""
    noc_us: float
    """The busiest link."""
    host_in_us: float
    host_out_us: float


@dataclass(frozen=True)
class Summary:
    """Plain data throughout: `--json` prints it."""

    kernel: str
    target: str
    dims: dict[str, int]
    mode: Mode
    modelled_us: float
    extrapolated: bool
    worst_case_of: list[str]
    """The run-time integers that were not given."""
    floor: Floor | None
    """None for IR past `tile`, which no longer says what work is needed."""
    bound: Cause | None
    """That of the slowest program."""
    dram_read_bytes: int
    dram_write_bytes: int
    noc_bytes: int
    multicasts: int
    cores: int
    l1_peak_bytes: int
    dram_peak_bytes: int
    l1_peak: Peak
    dram_peak: Peak
    transfers: TransferTimes
    programs: list[ProgramProfile]
    measured_us: float | None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Profile:
    compiled: Compiled
    summary: Summary
    usages: list[Usage]
    traces: list[Trace]
    """One for each program; none in roofline mode."""


def compile_unproved(job: Subject) -> Compiled:
    """Within the chip's limits, but without the proof, which a profile can do without."""
    options = replace(job.options, disabled=(*job.options.disabled, Check.name))
    module = compile_job(replace(job, options=options)).module
    with quoting(job.texts):
        check_limits(tile.kernel_of(module))
    return Compiled(job, module)


def profile_of(compiled: Compiled, mode: Mode = Mode.ENGINE, measured_us: float | None = None) -> Profile:
    kernel, stages = tile.kernel_of(compiled.module), stages_of(compiled)
    target = kernel.target
    launches, live = tile.launches_of(kernel), live_tensors(kernel)
    rooflines = {program: Roofline(program) for program in kernel.programs}
    with quoting(compiled.job.texts):
        times = {program: _time(roofline, mode) for program, roofline in rooflines.items()}
    uses = {program: Usage(rooflines[program], each.cycles, each.trace) for program, each in times.items()}
    timings, usages = [times[each.program] for each in launches], [uses[each.program] for each in launches]
    total = timing_of(timings)
    adviser = Adviser(compiled, partial(_quick_us, mode=mode), total.modelled_us)
    first = {
        each: _profile_program(compiled, stages, times[each], uses[each], live[each], adviser)
        for each in sorted(times, key=lambda each: -times[each].modelled_us)  # The slowest get advice first.
    }
    programs = [_at_launch(first[each.program], each, live[each.op]) for each in launches]
    l1 = peak_of(((each.name, each.l1) for each in programs), target.l1_bytes)
    dram = peak_of(((each.name, each.dram) for each in programs), target.dram_banks * target.dram_bank_bytes)
    slowest = max(programs, key=lambda each: each.modelled_us, default=None)
    summary = Summary(
        kernel=kernel.symbol.data,
        target=target.name,
        dims=compiled.job.dims,
        mode=mode,
        modelled_us=total.modelled_us,
        extrapolated=any(each.extrapolated for each in timings),
        worst_case_of=sorted(unknown_among(looked_up_in(kernel))),
        floor=None if ops_in(compiled.job.module, tile.ProgramOp) else kernel_floor(compiled),
        bound=slowest.findings[0].cause if slowest else None,
        dram_read_bytes=total.dram_read_bytes,
        dram_write_bytes=total.dram_write_bytes,
        noc_bytes=total.noc_bytes,
        multicasts=total.multicasts,
        cores=total.cores,
        l1_peak_bytes=total.l1_peak_bytes,
        dram_peak_bytes=dram.nbytes,
        l1_peak=l1,
        dram_peak=dram,
        transfers=_transfer_times(kernel, usages),
        programs=programs,
        measured_us=measured_us,
    )
    return Profile(compiled, summary, usages, [each.trace for each in timings if each.trace is not None])


def _time(roofline: Roofline, mode: Mode) -> ProgramTiming:
    if mode is Mode.ROOFLINE:
        return program_timing(roofline.program, roofline.cycles)
    return time_program(roofline.program, trace=True)


def _quick_us(program: tile.ProgramOp, mode: Mode) -> float:
    is_roofline = mode is Mode.ROOFLINE
    return (
        _time(Roofline(program), mode) if is_roofline else time_program(program, budget=_ADVICE_STEPS)
    ).modelled_us


def _profile_program(
    compiled: Compiled,
    stages: dict[str, tile.StageOp],
    timing: ProgramTiming,
    usage: Usage,
    live: list[tile.TensorOp],
    adviser: Adviser,
) -> ProgramProfile:
    program, target = timing.program, usage.roofline.target
    width, height = program.grid.data
    own = [stages[name] for name in stage_names(program) if name in stages]
    floor = program_floor(compiled, own, program) if own else None
    knobs = Knobs(stages.get(program.symbol.data), compiled)
    return ProgramProfile(
        name=program.symbol.data,
        grid=(width, height),
        fidelity=program.fidelity.data,
        launches=(times := program.times),
        modelled_us=times * timing.modelled_us,
        launch_us=times * microseconds(target, target.compute.launch_cycles),
        sustained_gap_us=times * microseconds(target, sustained_gap_cycles(target, fpu_cycles_of(program))),
        extrapolated=timing.extrapolated,
        floor=floor,
        findings=findings_of(
            usage,
            floor if times == 1 else None,
            knobs,
            available_cores(compiled),
            partial(adviser.saving, timing),
        ),
        utilisation=usage.utilisation(),
        stalls=_stalls(usage, compiled.job.texts),
        traffic=_traffic(usage.roofline),
        l1=l1_allocations(program, live),
        dram=dram_allocations(live),
    )


def _at_launch(first: ProgramProfile, launch: Launch, live: list[tile.TensorOp]) -> ProgramProfile:
    """Advice names the first launch's stage and values, so it is given only there."""
    if launch.op is launch.program:
        return first
    return replace(
        first,
        name=launch.op.symbol.data,
        findings=[replace(each, advice=()) for each in first.findings],
        traffic=[replace(each, tensor=launch.tensor(each.tensor)) for each in first.traffic],
        l1=l1_allocations(launch.program, live),
        dram=dram_allocations(live),
    )


def _stalls(usage: Usage, texts: dict[str, str]) -> list[Stall]:
    shares = defaultdict[tuple[str, int, Thread, str], float](float)
    for (thread, activity), share in usage.stalls().items():
        file, line = (activity.span.file, activity.span.line) if activity.span else ("", 0)
        shares[file, line, thread, str(activity)] += share
    lines = {file: text.split("\n") for file, text in texts.items()}
    stalls = [
        Stall(file, line, lines[file][line - 1].strip() if file in lines else "", thread, reason, share)
        for (file, line, thread, reason), share in shares.items()
        if share >= _LEAST_STALL
    ]
    # Compute's stalls come first: a data mover that waits is often just ahead.
    return sorted(stalls, key=lambda stall: (stall.thread is not Thread.COMPUTE, -stall.share))


def _traffic(roofline: Roofline) -> list[TensorTraffic]:
    moved = defaultdict[tuple[str, str], int](int)
    for stream in roofline.streams:
        moved[stream.tensor, stream.direction] += int(stream.nbytes.sum()) * roofline.program.times
    return [
        TensorTraffic(
            name,
            not op.storage.memory.in_l1,
            op.storage.bytes,
            moved[name, "read"],
            moved[name, "write"],
            roofline.multicast_bytes[name] * roofline.program.times,
        )
        for name, op in tile.kernel_of(roofline.program).tensors.items()
        if moved[name, "read"] or moved[name, "write"]
    ]


def _transfer_times(kernel: tile.KernelOp, usages: list[Usage]) -> TransferTimes:
    def host_cycles(role: Role) -> float:
        tensors = [op for op in kernel.tensors.values() if op.role.data in (role, Role.INOUT)]
        return host_link_cycles(kernel.target, sum(op.storage.bytes for op in tensors))

    dram = sum(usage.roofline.bank_cycles * usage.roofline.program.times for usage in usages)
    noc = sum(usage.utilisation().noc * usage.cycles * usage.roofline.program.times for usage in usages)
    cycles = dram, noc, host_cycles(Role.INPUT), host_cycles(Role.OUTPUT)
    return TransferTimes(*(microseconds(kernel.target, each) for each in cycles))
