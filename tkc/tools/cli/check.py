"""Check types and hardware limits, and prove that the program neither hangs nor races."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tkc.base.diagnostics import quoting
from tkc.base.formatting import plural
from tkc.tools.cli import progress, subjects
from tkc.tools.cli.report import Report


def add_arguments(parser: ArgumentParser) -> None:
    subjects.add_arguments(parser)


def run(args: Namespace) -> Report:
    from tkc.backends.machine.engine.limits import l1_bytes
    from tkc.dialects.tile import kernel_of, launches_of
    from tkc.passes.device.check import Check
    from tkc.passes.levels import is_device_code
    from tkc.runtime.driver import check_fits_card, run_passes

    subject = subjects.subject_of(args)
    check_fits_card(subject)
    progress.show("checking")
    with quoting(subject.texts):
        # Device code is proved as it stands: a pass would mend some of its faults.
        run_passes(subject.module, [Check()] if is_device_code(subject.module) else subject.passes)
    kernel = kernel_of(subject.module)
    name, target, programs = kernel.symbol.data, kernel.target, [each.program for each in launches_of(kernel)]
    cores = max((len(program.cores) for program in programs), default=0)
    l1 = max(map(l1_bytes, kernel.programs), default=0)
    text = (
        f"{name} for {target.name}: no hang, no race, within every limit\n"
        f"{plural(len(programs), 'program')} on up to {plural(cores, 'core')}, "
        f"using {l1:,} of {target.l1_bytes:,} bytes of L1"
    )
    figures = {"programs": len(programs), "cores": cores, "l1_peak_bytes": l1}
    return Report(text, {"kernel": name, "target": target.name, **figures})
