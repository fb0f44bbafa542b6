"""Run a kernel, and print its error against float64 and its modelled time."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from tkc.base.diagnostics import quoting
from tkc.base.formatting import plural
from tkc.tools.cli import options, progress, subjects
from tkc.tools.cli.report import Report

if TYPE_CHECKING:
    from tkc.runtime.driver import Subject
    from tkc.runtime.execution import Outcome
    from tkc.runtime.random_inputs import Sample


def add_arguments(parser: ArgumentParser) -> None:
    subjects.add_arguments(parser)
    parser.add_argument("--backend", choices=("sim", "numpy", "ttnn"), default="sim", help="default: sim")
    options.add_data_options(parser)
    parser.add_argument("--out", dest="outputs", help="save a result", **options.named("FILE.npy", str))


def run(args: Namespace) -> Report:
    from tkc.backends import numpy as numpy_backend
    from tkc.backends.machine.timing.run import time_kernel
    from tkc.backends.tensix.launch import extra_axes_of_results
    from tkc.frontends.reference import evaluate
    from tkc.runtime.arguments import check_names, given_data
    from tkc.runtime.arrays import write_npy
    from tkc.runtime.driver import Job, check_fits_card
    from tkc.runtime.execution import Executable, Outcome
    from tkc.runtime.host_memory import check_fits_host
    from tkc.runtime.random_inputs import random_inputs

    scalars, outputs = options.by_name(args.scalars, "--set"), options.by_name(args.outputs, "--out")
    options.check_outputs(args, list(outputs.values()), "--out")
    arrays, on_cores = options.arrays_of(args), args.backend != "numpy"
    job = subjects.subject_of(args, {name: array.shape for name, array in arrays.items()})
    executable = Executable(job, options.compile_with_progress)
    with quoting(job.texts):
        check_names(job.module, arrays, scalars, outputs)
        if on_cores:
            check_fits_card(job)
        check_fits_host(job.module, as_tiles=on_cores)
        given = given_data(job.module, arrays, scalars)
        module = executable.compiled.module if on_cores else None
        progress.show("computing the reference")
        if isinstance(job, Job):
            against, reference = "float64", partial(evaluate, job.source, job.kernel, job.dims)
        else:
            against, reference = "the IR on numpy", partial(numpy_backend.run, job.module)
        sample = random_inputs(job.module, reference, args.seed, *given)
        progress.show(f"running on {args.backend}")
        outcome = executable.run(args.backend, sample.tensors, sample.scalars)
        if module and not outcome.timing:
            outcome = Outcome(outcome.results, cache(partial(time_kernel, executable.compiled.module)))
    extra = extra_axes_of_results((array.shape, given[0][name].ndim) for name, array in arrays.items())
    for name, path in outputs.items():
        write_npy(path, outcome.results[name][*[None] * extra, ...])
    return _report(args, job, sample, outcome, against)


def _report(args: Namespace, job: Subject, sample: Sample, outcome: Outcome, against: str) -> Report:
    from tkc.backends.machine.timing.run import Figures
    from tkc.runtime.arrays import relative_error

    results, given = outcome.results, dict(args.inputs + args.scalars)
    errors = {name: relative_error(results[name], wanted) for name, wanted in sample.results.items()}
    data: dict[str, Any] = options.identity(job) | {
        "backend": args.backend,
        "seed": args.seed,
        "random_tensors": [name for name in sample.tensors if name not in given],
        "random_scalars": {name: value for name, value in sample.scalars.items() if name not in given},
        "relative_error": max(errors.values(), default=0.0),
        "outputs": {name: {"shape": results[name].shape, "relative_error": errors[name]} for name in errors},
    }
    lines = [f"{options.heading(job)}, on {args.backend}", *options.say_random(args, data["random_tensors"])]
    lines += [f"  {name} = {value}, at random" for name, value in data["random_scalars"].items()]
    lines += [
        f"  {n}{list(results[n].shape)}: relative error {errors[n]:.2e} against {against}" for n in errors
    ]
    if timing := outcome.timing:
        lines.append(
            f"  modelled time {timing.modelled_us:,.1f} us on {plural(timing.cores, 'core')}; DRAM "
            f"{timing.dram_read_bytes / 1e6:,.2f} MB read, {timing.dram_write_bytes / 1e6:,.2f} MB written"
        )
        data |= {field.name: getattr(timing, field.name) for field in fields(Figures)}
    warnings = (
        [] if sample.is_finite else ["the reference is not finite everywhere; the error is that of the rest"]
    )
    unlike = (name for name in errors if not math.isfinite(errors[name]))
    warnings += [f"`{name}` and the reference differ in where they are NaN or infinite" for name in unlike]
    return Report("\n".join(lines), data, warnings=warnings)
