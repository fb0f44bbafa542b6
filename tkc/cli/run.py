"""Run a kernel, and print its error against float64 and its modelled time."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING

from tkc.cli import options, progress
from tkc.cli.report import Report
from tkc.words import plural

if TYPE_CHECKING:
    from tkc.backends.timing.run import Timing
    from tkc.trial import Trial


def add_arguments(parser: ArgumentParser) -> None:
    options.add_kernel_options(parser)
    parser.add_argument("--backend", choices=("sim", "numpy", "ttnn"), default="sim", help="default: sim")
    options.add_data_options(parser)
    parser.add_argument("--out", dest="outputs", help="save a result", **options.named("FILE.npy", str))
    options.add_compile_options(parser)


def run(args: Namespace) -> Report:
    from tkc.arrays import write_npy
    from tkc.driver import prepare, read_source
    from tkc.execution import Executable
    from tkc.trial import check_names, run_trial

    scalars = options.by_name(args.scalars, "--set")
    outputs = options.by_name(args.outputs, "--out")
    options.check_outputs(args, list(outputs.values()), "--out")
    source = read_source(args.file)
    arrays = options.arrays_of(args)
    shapes = {name: array.shape for name, array in arrays.items()}
    job = prepare(source, options.options_for_backend(args), shapes)
    check_names(job.module, arrays, scalars, outputs)
    executable = Executable(job, options.compile_with_progress)
    trial = run_trial(executable, args.backend, arrays, scalars, args.seed, progress.show)
    for name, path in outputs.items():
        write_npy(path, trial.results[name])
    return _report(trial, args)


def _report(trial: Trial, args: Namespace) -> Report:
    from tkc.backends.timing.run import Figures

    lines = [f"{options.heading(trial.job)}, on {args.backend}"]
    lines += options.say_random(args, trial.random_tensors)
    lines += [f"  {name} = {value}, at random" for name, value in trial.random_scalars.items()]
    lines += [
        f"  {name}{list(trial.results[name].shape)}: relative error {error:.2e} against float64"
        for name, error in trial.errors.items()
    ]
    data = options.identity(trial.job) | {
        "backend": args.backend,
        "seed": args.seed,
        "random_tensors": trial.random_tensors,
        "random_scalars": trial.random_scalars,
        "relative_error": max(trial.errors.values(), default=0.0),
        "outputs": {
            name: {"shape": trial.results[name].shape, "relative_error": error}
            for name, error in trial.errors.items()
        },
    }
    if trial.timing is not None:
        lines.append(_timing_line(trial.timing))
        data |= {field.name: getattr(trial.timing, field.name) for field in fields(Figures)}
    return Report("\n".join(lines), data, warnings=trial.warnings)


def _timing_line(timing: Timing) -> str:
    return (
        f"  modelled time {timing.modelled_us:,.1f} us on {plural(timing.cores, 'core')}; "
        f"DRAM {timing.dram_read_bytes / 1e6:,.2f} MB read, {timing.dram_write_bytes / 1e6:,.2f} MB written"
    )
