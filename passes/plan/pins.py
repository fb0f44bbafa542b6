"""What a user's schedule implies, and whether its names are still those of the kernel."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import cast

from tkc.diagnostics import Diagnostic, KernelError, Span, did_you_mean
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import label_of, ops_in
from tkc.passes.plan.cuts import values_of
from tkc.passes.plan.kernel_search import Staging
from tkc.passes.split_reductions import Reduction
from tkc.schedule import Key, Kind, Schedule, Spread


def with_implied(pins: Schedule, kernel: tile.KernelOp) -> Schedule:
    """A value that has a stage or a place is spilled, one that is kept or recomputed everywhere is not, and
    the partial results of a split reduction are."""
    computed = {
        label_of(op) for op in values_of(kernel) if not isinstance(op, tile.LoadOp)
    } - kernel.tensors.keys()
    implied: dict[Key, bool] = {}
    for key, value in pins.answers.items():
        name = key.stage or key.name
        if key.kind is Kind.SPLIT and value != 1:
            implied[Key("", Kind.SPILL, f"{name}.parts")] = True
        elif name in computed and (key.stage or key.kind is Kind.PLACE):
            implied[Key("", Kind.SPILL, name)] = True
        elif name in computed and key.kind is Kind.KEEP:
            implied.setdefault(Key("", Kind.SPILL, name), False)
    return pins.over(implied)


def check_names(pins: Schedule, kernel: tile.KernelOp, staging: Staging) -> None:
    problems = list(_stale(pins, kernel, staging))
    if staging.uncut is not None:
        # A name is not the user's mistake if only the planner's own cuts took it away.
        spans = {problem.span for problem in _stale(pins, kernel, staging.uncut)}
        problems = [problem for problem in problems if problem.span in spans]
    if problems:
        raise KernelError(*sorted(problems, key=lambda problem: str(problem.span)))


def _stale(pins: Schedule, kernel: tile.KernelOp, staging: Staging) -> Iterator[Diagnostic]:
    stages = {search.trials.name: search.space.survey for search in staging.searches}
    everything = [*kernel.walk(), *staging.kernel.walk()]
    values = {label_of(op) for op in everything if op.results} | staging.kernel.tensors.keys()
    types = (
        value.type.data for op in everything for value in op.results if isinstance(value.type, TensorType)
    )
    loops = {dim.name for tensor in types for dim in tensor.dims if dim.name}
    loops |= {op.variable.data for op in ops_in(kernel, tile.LoopOp)}
    loops |= {name for survey in stages.values() for name in (*survey.parallel, *survey.blocked)}
    reductions = {label_of(op) for op in values_of(kernel) if isinstance(op, Reduction)}
    for key, span in pins.spans.items():
        missing = partial(_missing, span)
        if key.stage and key.stage not in stages:
            yield missing("stage", key.stage, stages)
        elif key.kind is Kind.SPREAD:
            parallel = {
                n for name, survey in stages.items() if key.stage in ("", name) for n in survey.parallel
            }
            named = (name for group in cast(Spread, pins.answers[key]) for name in group)
            yield from (missing("parallel loop", name, parallel) for name in named if name not in parallel)
        elif key.kind is Kind.BLOCK:
            if key.name not in loops and re.sub(r"_(k|\d+)$", "", key.name) not in loops:
                yield missing("loop", key.name, loops)
        elif key.kind is Kind.SPLIT:
            if key.name not in reductions:
                yield missing("product or reduction", key.name, reductions)
        elif key.kind in (Kind.KEEP, Kind.SPILL):
            if key.name not in values:
                yield missing("value", key.name, values - {""})
        elif key.kind is Kind.MOVER and key.name in map(label_of, ops_in(kernel, tile.GatherOp)):
            continue
        elif key.name and key.name not in staging.kernel.tensors:
            yield missing("tensor in memory called", key.name, staging.kernel.tensors)


def _missing(span: Span, what: str, name: str, known: Collection[str]) -> Diagnostic:
    hint = did_you_mean(name, known) or f"the choices are: {', '.join(sorted(known)) or 'none'}"
    return Diagnostic(f"there is no {what} `{name}`", span, hint)
