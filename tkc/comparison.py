"""One run of a kernel beside its reference: the source in float64, or else the IR as it was given."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from tkc.arrays import as_argument, as_number, relative_error
from tkc.backends import numpy as numpy_backend
from tkc.backends.timing.run import Timing, time_kernel
from tkc.diagnostics import Diagnostic, KernelError, did_you_mean, error, quoting
from tkc.dialects import tile
from tkc.dialects.base import span_of
from tkc.dialects.records import Role
from tkc.driver import Job, Subject, check_fits_card
from tkc.execution import Executable
from tkc.host_memory import check_fits_host
from tkc.random_inputs import random_inputs
from tkc.reference import evaluate
from tkc.rounding import Array


@dataclass(frozen=True)
class Comparison:
    job: Subject
    reference: str
    """What the errors are against."""
    results: dict[str, Array]
    errors: dict[str, float]
    timing: Timing | None
    random_tensors: list[str]
    random_scalars: dict[str, float]
    warnings: list[str]


def check_names(
    module: ModuleOp, tensors: Iterable[str], scalars: Iterable[str], results: Iterable[str] = ()
) -> None:
    kernel = tile.kernel_of(module)
    roles = {name: op.role.data for name, op in kernel.tensors.items()}
    known = {
        "input": [name for name in roles if roles[name] in (Role.INPUT, Role.INOUT)],
        "scalar": list(kernel.parameters),
        "output": [name for name in roles if roles[name] in (Role.OUTPUT, Role.INOUT)],
    }
    problems: list[Diagnostic] = []
    for (kind, names), given in zip(known.items(), (tensors, scalars, results), strict=True):
        for name in (name for name in given if name not in names):
            elsewhere = [f"`{name}` is one of its {other}s" for other in known if name in known[other]]
            listed = f"its {kind}s are: {', '.join(names) or 'none'}"
            help = elsewhere[0] if elsewhere else did_you_mean(name, names) or listed
            problems.append(Diagnostic(f"`{kernel.symbol.data}` has no {kind} `{name}`", help=help))
    if problems:
        raise KernelError(*problems)


def given_inputs(module: ModuleOp, arrays: Mapping[str, Array]) -> dict[str, Array]:
    tensors, inputs = tile.kernel_of(module).tensors, dict[str, Array]()
    for name, array in arrays.items():
        declared, span = tensors[name].type.data, span_of(tensors[name])
        if array.shape != declared.shape:
            raise error(f"`{name}` should be {list(declared.shape)}, but was given {list(array.shape)}", span)
        inputs[name] = as_argument(array, name, declared.dtype, span)
    return inputs


def given_scalars(module: ModuleOp, scalars: Mapping[str, float]) -> dict[str, float]:
    declared = tile.kernel_of(module).parameters
    return {name: as_number(value, name, span_of(declared[name])) for name, value in scalars.items()}


def compare(
    executable: Executable,
    backend: str,
    arrays: Mapping[str, Array],
    scalars: Mapping[str, float],
    seed: int,
    announce: Callable[[str], None],
) -> Comparison:
    """The inputs that are not among `arrays` and `scalars` are random."""
    job = executable.job
    with quoting(job.texts):
        if backend != "numpy":
            check_fits_card(job)
        check_fits_host(job.module, as_tiles=backend != "numpy")
        given, scalars = given_inputs(job.module, arrays), given_scalars(job.module, scalars)
        module = None if backend == "numpy" else executable.compiled.module
        announce("computing the reference")
        if isinstance(job, Job):
            against, reference = "float64", partial(evaluate, job.source, job.kernel, job.dims)
        else:
            against, reference = "the IR on numpy", partial(numpy_backend.run, job.module)
        sample = random_inputs(job.module, reference, seed, given, scalars)
        announce(f"running on {backend}")
        outcome = executable.run(backend, sample.tensors, sample.scalars)
        timing = outcome.timing or (time_kernel(module) if module else None)
    errors = {name: relative_error(outcome.results[name], wanted) for name, wanted in sample.results.items()}
    warnings = [f"the result of {against} is not finite everywhere; the error is that of the rest"]
    warnings *= not sample.is_finite
    warnings += [
        f"`{name}` and the result of {against} differ in where they are NaN or infinite"
        for name in errors
        if not math.isfinite(errors[name])
    ]
    drawn = {name: value for name, value in sample.scalars.items() if name not in scalars}
    return Comparison(
        job,
        against,
        outcome.results,
        errors,
        timing,
        [n for n in sample.tensors if n not in given],
        drawn,
        warnings,
    )
