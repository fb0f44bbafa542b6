"""One run of a kernel beside its float64 reference, as `tkc run` makes it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from tkc.arrays import as_argument, as_number, relative_error
from tkc.backends.timing.run import Timing, time_kernel
from tkc.diagnostics import Diagnostic, KernelError, did_you_mean, error, quoting
from tkc.dialects import tile
from tkc.dialects.base import ops_in, span_of
from tkc.dialects.records import Role
from tkc.driver import Job, check_fits_card
from tkc.execution import Executable
from tkc.formats import TILE
from tkc.host_memory import check_fits_host
from tkc.random_inputs import Sample, random_inputs
from tkc.reference import evaluate
from tkc.rounding import Array

_SAME_BUT_FOR_ORDER = 1e-6
"""How far two float64 results may differ when only the order of their sums does."""
_SAME_BUT_FOR_CASTS = 1e-2
"""The same, where values are rounded on the way."""


@dataclass(frozen=True)
class Trial:
    job: Job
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


def run_trial(
    executable: Executable,
    backend: str,
    arrays: Mapping[str, Array],
    scalars: Mapping[str, float],
    seed: int,
    announce: Callable[[str], None],
) -> Trial:
    """The inputs that are not among `arrays` and `scalars` are random."""
    job = executable.job
    with quoting(job.texts):
        if backend != "numpy":
            check_fits_card(job)
        check_fits_host(job.module, as_tiles=backend != "numpy")
        given, scalars = given_inputs(job.module, arrays), given_scalars(job.module, scalars)
        module = None if backend == "numpy" else executable.compiled.module
        announce("computing the float64 reference")
        reference = partial(evaluate, job.source, job.kernel, job.dims)
        sample = random_inputs(job.module, reference, seed, given, scalars)
        warnings = list(_block_size_warnings(job, sample, reference))
        announce(f"running on {backend}")
        outcome = executable.run(backend, sample.tensors, sample.scalars)
        timing = outcome.timing or (time_kernel(module) if module else None)
    errors = {name: relative_error(outcome.results[name], wanted) for name, wanted in sample.results.items()}
    if not sample.is_finite:
        warnings.append("the float64 result is not finite everywhere; the error is that of the rest")
    warnings += [
        f"`{name}` and the float64 result differ in where they are NaN or infinite"
        for name in errors
        if not math.isfinite(errors[name])
    ]
    drawn = {name: value for name, value in sample.scalars.items() if name not in scalars}
    return Trial(
        job, outcome.results, errors, timing, [n for n in sample.tensors if n not in given], drawn, warnings
    )


def _block_size_warnings(
    job: Job, sample: Sample, reference: Callable[..., dict[str, Array]]
) -> Iterator[str]:
    loops = [loop for loop in ops_in(job.module, tile.LoopOp) if loop.blocks is not None]
    if not loops:
        return
    # A loop of a tile or less is one block under any schedule, so this size splits all that can be split.
    other = reference(sample.tensors, sample.scalars, block_size=TILE)
    rounds = any(op.function.name == "round_bf16" for loop in loops for op in ops_in(loop, tile.MapOp))
    for name, wanted in sample.results.items():
        change = relative_error(other[name], wanted)
        if change > (_SAME_BUT_FOR_CASTS if rounds else _SAME_BUT_FOR_ORDER):
            yield (
                f"{span_of(loops[0])}: `{name}` depends on the block size, which the compiler picks: "
                f"another size changes it by {change:.1e}"
            )
