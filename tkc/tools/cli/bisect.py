"""Name the first pass after which the results change or the program hangs."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tkc.base.diagnostics import quoting
from tkc.tools.cli import options, progress, subjects
from tkc.tools.cli.report import Report, describe


def add_arguments(parser: ArgumentParser) -> None:
    subjects.add_arguments(parser)
    subjects.add_pass_options(parser)
    options.add_data_options(parser)


def run(args: Namespace) -> Report:
    from tkc.passes.pipeline import OPTIONAL
    from tkc.runtime.arguments import check_names, given_data
    from tkc.runtime.host_memory import check_fits_host
    from tkc.tools.debug.watch import Watch, first_bad_pass

    scalars = options.by_name(args.scalars, "--set")
    arrays = options.arrays_of(args)
    subject = subjects.subject_of(args, {name: a.shape for name, a in arrays.items()})
    passes = subjects.passes_of(args, subject)
    for mistake in subjects.too_early(subject, passes).values():
        raise mistake
    progress.show("running the IR after each pass")
    with quoting(subject.texts):
        check_names(subject.module, arrays, scalars)
        check_fits_host(subject.module)
        tensors, scalars = given_data(subject.module, arrays, scalars)
        watch = Watch(subject.module, args.seed, tensors, scalars, args.tolerance)
        bad = first_bad_pass(subject.module, passes, watch)
    good = [{"name": name, "relative_change": change} for name, change in watch.changes]
    drawn = options.say_random(args, [name for name in watch.sample.tensors if name not in arrays])
    if bad is None:
        largest = max((change for _, change in watch.changes), default=0.0)
        text = f"no bad pass among {len(passes)}; the results move by at most {largest:.1e}"
        return Report("\n".join([text, *drawn]), {"pass": None, "good_passes": good})
    (verdict,) = bad.diagnostics
    lines = [verdict.message, *(note.render(subject.texts, "note") for note in verdict.notes)]
    if bad.name in OPTIONAL:
        lines.append(f"help: --disable-pass {bad.name} works round it")
    data = {
        "pass": bad.name,
        "fault": bad.fault.name.lower(),
        "errors": [describe(verdict)],
        "good_passes": good,
    }
    return Report("\n".join(lines + drawn), data, status=1)
