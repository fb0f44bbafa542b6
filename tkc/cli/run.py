"""Run a kernel, and print its error against float64 and its modelled time."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING

from tkc.cli import options, progress, subjects
from tkc.cli.report import Report
from tkc.formatting import plural

if TYPE_CHECKING:
    from tkc.backends.timing.run import Timing
    from tkc.comparison import Comparison


def add_arguments(parser: ArgumentParser) -> None:
    subjects.add_arguments(parser)
    parser.add_argument("--backend", choices=("sim", "numpy", "ttnn"), default="sim", help="default: sim")
    options.add_data_options(parser)
    parser.add_argument("--out", dest="outputs", help="save a result", **options.named("FILE.npy", str))


def run(args: Namespace) -> Report:
    from tkc.arrays import write_npy
    from tkc.comparison import check_names, compare
    from tkc.execution import Executable

    scalars = options.by_name(args.scalars, "--set")
    outputs = options.by_name(args.outputs, "--out")
    options.check_outputs(args, list(outputs.values()), "--out")
    arrays = options.arrays_of(args)
    job = subjects.subject_of(args, {name: array.shape for name, array in arrays.items()})
    check_names(job.module, arrays, scalars, outputs)
    executable = Executable(job, options.compile_with_progress)
    found = compare(executable, args.backend, arrays, scalars, args.seed, progress.show)
    for name, path in outputs.items():
        write_npy(path, found.results[name])
    return _report(found, args)


def _report(found: Comparison, args: Namespace) -> Report:
    from tkc.backends.timing.run import Figures

    lines = [f"{options.heading(found.job)}, on {args.backend}"]
    lines += options.say_random(args, found.random_tensors)
    lines += [f"  {name} = {value}, at random" for name, value in found.random_scalars.items()]
    lines += [
        f"  {name}{list(found.results[name].shape)}: relative error {error:.2e} against {found.reference}"
        for name, error in found.errors.items()
    ]
    data = options.identity(found.job) | {
        "backend": args.backend,
        "seed": args.seed,
        "random_tensors": found.random_tensors,
        "random_scalars": found.random_scalars,
        "relative_error": max(found.errors.values(), default=0.0),
        "outputs": {
            name: {"shape": found.results[name].shape, "relative_error": error}
            for name, error in found.errors.items()
        },
    }
    if found.timing is not None:
        lines.append(_timing_line(found.timing))
        data |= {field.name: getattr(found.timing, field.name) for field in fields(Figures)}
    return Report("\n".join(lines), data, warnings=found.warnings)


def _timing_line(timing: Timing) -> str:
    return (
        f"  modelled time {timing.modelled_us:,.1f} us on {plural(timing.cores, 'core')}; "
        f"DRAM {timing.dram_read_bytes / 1e6:,.2f} MB read, {timing.dram_write_bytes / 1e6:,.2f} MB written"
    )
