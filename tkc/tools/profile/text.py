"""A profile, for the terminal."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from tkc.base.formatting import duration, plural, size, table, times
from tkc.tools.profile.floor import Floor
from tkc.tools.profile.memory import Peak
from tkc.tools.profile.report import Mode, ProgramProfile, Summary

_WIDTH = 100
_MOST_STALLS = 6
_DETAILED_SHARE = 0.05
"""A program that takes less of the time than this gets one line."""
_UNBREAKABLE = re.compile(r"`[^`]*`|About \d+% less.*|\w+ [\d.]+(?:%| [KMG]?i?B\b| [mu]?s\b)")
"""A statement, or a figure with its name and unit."""
_GLUE = "\N{NO-BREAK SPACE}"

UNIT_NAMES = {
    "fpu": "FPU",
    "sfpu": "SFPU",
    "unpack": "unpack and set-up",
    "packer": "packer",
    "compute": "compute thread",
    "reader": "reader",
    "writer": "writer",
    "dram": "DRAM bank",
    "noc": "NoC link",
}


def render_text(summary: Summary, heading: str) -> str:
    lines = [heading, *_overview(summary)]
    if len(summary.programs) > 1:
        rows = [
            (
                each.name,
                duration(each.modelled_us),
                duration(each.floor.us) if each.floor else "-",
                each.findings[0].cause,
            )
            for each in summary.programs
        ]
        lines += ["", *_indented([("program", "modelled", "floor", "bound"), *rows], "<>><")]
    for program in summary.programs:
        if program.modelled_us >= min(_DETAILED_SHARE, 1 / len(summary.programs)) * summary.modelled_us:
            lines += ["", *_program(program)]
    return "\n".join(lines)


def _overview(summary: Summary) -> Iterator[str]:
    if summary.measured_us is not None:
        yield from _field("measured", f"{duration(summary.measured_us)} a launch, warm")
    method = "by the closed-form roofline" if summary.mode is Mode.ROOFLINE else "by the timed engine"
    method += ", extrapolated from shortened loops" * summary.extrapolated
    if summary.worst_case_of:
        names = " and ".join(f"`{name}`" for name in summary.worst_case_of)
        method += f"; the worst case of {names}, which --in and --set can give"
    yield from _field(
        "modelled", f"{duration(summary.modelled_us)} on {plural(summary.cores, 'core')}, {method}"
    )
    yield from _field("floor", _floor(summary.floor, summary.modelled_us))
    yield from _field("L1 peak", _peak(summary.l1_peak))
    yield from _field("DRAM peak", _peak(summary.dram_peak))
    yield from _field(
        "traffic",
        f"DRAM {size(summary.dram_read_bytes)} read and {size(summary.dram_write_bytes)} written; "
        f"NoC {size(summary.noc_bytes)}, with {plural(summary.multicasts, 'multicast')}",
    )
    alone = summary.transfers
    link = f", busiest NoC link {duration(alone.noc_us)}" if alone.noc_us else ""
    yield from _field(
        "transfers",
        f"DRAM {duration(alone.dram_us)}{link}; "
        f"host link {duration(alone.host_in_us)} in and {duration(alone.host_out_us)} out, not counted above",
    )


def _program(program: ProgramProfile) -> Iterator[str]:
    width, height = program.grid
    where = f"on {width}x{height} cores" + f", in {program.launches:,} launches" * (program.launches > 1)
    yield f"program {program.name}: {duration(program.modelled_us)} modelled, {where}"
    for number, finding in enumerate(program.findings):
        yield from _field("also" if number else "bound", finding.text)
        for advice in finding.advice:
            yield from _field("  try", str(advice))
    if program.sustained_gap_us:
        gap = duration(program.sustained_gap_us)
        yield from _field("includes", f"{gap} that long runs of products take on a card beyond their cycles")
    shares = asdict(program.utilisation)
    yield from _field(
        "busiest",
        ", ".join(f"{UNIT_NAMES[unit]} {share:.0%}" for unit, share in shares.items() if share >= 0.005),
    )
    if unfilled := [
        f"`{each.name}` {size(each.unfilled_bytes)}" for each in program.l1 if each.unfilled_bytes
    ]:
        yield from _field("unused L1", f"deeper than they are ever filled: {', '.join(unfilled)}")
    if program.stalls:
        rows = [
            (f"{stall.share:.0%}", stall.thread, stall.reason, f"{stall.file}:{stall.line}")
            for stall in program.stalls[:_MOST_STALLS]
        ]
        yield from ["", *_indented([("stalled", "thread", "while", "at"), *rows], "><<<")]
    traffic = [
        (each.tensor, "DRAM" if each.in_dram else "L1", *map(size, counts))
        for each in program.traffic
        for counts in [(each.nbytes, each.read_bytes, each.written_bytes, each.multicast_bytes)]
    ]
    yield from [
        "",
        *_indented([("tensor", "in", "size", "read", "written", "multicast"), *traffic], "<<>>>>"),
    ]


def _floor(floor: Floor | None, modelled_us: float) -> str:
    if floor is None or not floor.us:
        return (
            "none: the kernel does nothing"
            if floor
            else "unknown: IR past `tile` does not say what work is needed"
        )
    parts = {"FPU": floor.fpu_us, "SFPU": floor.sfpu_us, "DRAM": floor.dram_us}
    parts |= {"serial rounds": floor.serial_us, "launch": floor.launch_us}
    needs = ", ".join(f"{unit} {duration(us)}" for unit, us in parts.items() if us)
    in_turn = f"; FPU and SFPU in turn {duration(floor.math_us)}" if floor.fpu_us and floor.sfpu_us else ""
    return f"{duration(floor.us)}, and the plan takes {times(modelled_us / floor.us)} that ({needs}{in_turn})"


def _peak(peak: Peak) -> str:
    kinds = ", ".join(f"{kind} {size(nbytes)}" for kind, nbytes in peak.by_kind.items())
    return f"{size(peak.nbytes)} of {size(peak.capacity)}" + (
        f", in `{peak.program}`: {kinds}" if kinds else ""
    )


def _field(name: str, text: str) -> list[str]:
    glued = _UNBREAKABLE.sub(lambda found: found[0].replace(" ", _GLUE), text)
    wrapper = textwrap.TextWrapper(
        _WIDTH, f"  {name:<11}", " " * 13, break_long_words=False, break_on_hyphens=False
    )
    lines = wrapper.wrap(glued)
    return [line.replace(_GLUE, " ") for line in lines]


def _indented(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    return [f"  {line}" for line in table(rows, alignments)]
