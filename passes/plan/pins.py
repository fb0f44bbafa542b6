"""What a user's schedule implies, and whether it can be obeyed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import cast

from tkc.base.diagnostics import Diagnostic, KernelError, Span, did_you_mean
from tkc.base.schedule import Key, Kind, Schedule, Spread
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import fresh_name, label_of, ops_in
from tkc.passes.plan.kernel_search import Staging
from tkc.passes.tensor.operands import SUFFIX
from tkc.passes.tensor.spills import values_of
from tkc.passes.tensor.split_reductions import Reduction
from tkc.passes.tiling.context import other_way_label, panel_label

_ALWAYS_STORED = (
    "it is a temporary in memory, as a loop's result and a block float that is used again must be"
)


def migrated(pins: Schedule, kernel: tile.KernelOp) -> Schedule:
    """Without two things that stored plans may hold: answers about the reciprocal of a division that is
    correctly rounded, and has none; and `fuse` for a cast to a block float beside that cast's own stage."""
    labels = {label_of(op) for op in kernel.walk()}
    owners = {label_of(op).split(".")[0] for op in ops_in(kernel, tile.MapOp) if op.function.name == "div"}
    staged = {label_of(op) for op in ops_in(kernel, tile.ConvertOp)} & {key.stage for key in pins.answers}

    def is_gone(name: str) -> bool:
        return name not in labels and re.sub(r"\.recip(_\d+)?$", "", name) in owners - {name}

    answers = {
        key: answer
        for key, answer in pins.answers.items()
        if not (is_gone(key.stage) or is_gone(key.name))
        and not (key.kind is Kind.SPILL and key.name in staged and not answer)
    }
    return Schedule(answers, {key: span for key, span in pins.spans.items() if key in answers}, pins.reasons)


def with_implied(pins: Schedule, kernel: tile.KernelOp) -> Schedule:
    """A value that has a stage or a place is spilled, one that is kept or recomputed everywhere is not, and
    the partial results of a split reduction are."""
    tensors = kernel.tensors
    # A spilled `y` that is also a tensor's name is stored as `y_2`, which may be a later value's name too.
    copies = {fresh_name(name, tensors) for name in tensors if pins.answers.get(Key("", Kind.SPILL, name))}
    computed = {label_of(op) for op in values_of(kernel) if not isinstance(op, tile.LoadOp)}
    computed -= tensors.keys() | copies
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


def check_pins(pins: Schedule, kernel: tile.KernelOp, staging: Staging) -> None:
    problems = list(_stale(pins, kernel, staging))
    if staging.uncut is not None:
        # A name is not the user's mistake if only the planner's own cuts took it away.
        spans = {problem.span for problem in _stale(pins, kernel, staging.uncut)}
        problems = [problem for problem in problems if problem.span in spans]
    problems += _disobeyed(pins, kernel, staging) if not problems else ()
    if problems:
        raise KernelError(*sorted(problems, key=lambda problem: str(problem.span)))


def _stale(pins: Schedule, kernel: tile.KernelOp, staging: Staging) -> Iterator[Diagnostic]:
    stages = {
        each.name: list(map(each.renaming.loop, each.found.space.survey.parallel)) for each in staging.stages
    }
    everything, tensors = [*kernel.walk(), *staging.cut.graph.kernel.walk()], staging.cut.storages
    values = {label_of(op) for op in everything if op.results} | tensors.keys()
    values |= set(map(panel_label, tensors))
    values.update(*(each.outline.values for each in staging.stages))
    types = (
        value.type.data for op in everything for value in op.results if isinstance(value.type, TensorType)
    )
    loops = {dim.name for tensor in types for dim in tensor.dims if dim.name}
    loops |= {op.variable.data for op in ops_in(kernel, tile.LoopOp)}
    loops |= {each.renaming.loop(name) for each in staging.stages for name in each.found.space.survey.blocked}
    loops = loops.union(*stages.values())
    reductions = {label_of(op) for op in values_of(kernel) if isinstance(op, Reduction)}
    movers = {*map(other_way_label, tensors), *map(label_of, ops_in(kernel, tile.GatherOp))}
    for key, span in pins.spans.items():
        missing = partial(_missing, span)
        if key.stage and key.stage not in stages:
            yield missing("stage", key.stage, stages)
        elif key.kind is Kind.SPREAD:
            parallel = {n for name, own in stages.items() if key.stage in ("", name) for n in own}
            named = (name for group in cast(Spread, pins.answers[key]) for name in group)
            yield from (missing("parallel loop", name, parallel) for name in named if name not in parallel)
        elif key.kind is Kind.BLOCK:
            if key.name not in loops and re.sub(r"_(k|r|\d+)$", "", key.name) not in loops:
                yield missing("loop", key.name, loops)
        elif key.kind is Kind.LOOP:
            continue  # `simplify-loops` has obeyed it.
        elif key.kind is Kind.SPLIT:
            if key.name not in reductions:
                yield missing("product or reduction", key.name, reductions)
        elif key.kind in (Kind.KEEP, Kind.SPILL):
            if key.name not in values and key.name.removesuffix(SUFFIX) not in values:
                yield missing("value", key.name, values - {""})
        elif key.kind is Kind.MOVER and key.name in movers:
            continue
        elif key.name and key.name not in tensors and key.kind is not Kind.ARRANGE:
            yield missing("tensor in memory called", key.name, tensors)


def _disobeyed(pins: Schedule, kernel: tile.KernelOp, staging: Staging) -> Iterator[Diagnostic]:
    """A value in a loop cannot be spilled, and some values must be."""
    cut, help = staging.cut, "remove this from the schedule"
    stored, outside = cut.stored_labels, {label_of(op) for op in cut.graph.kernel.work}
    inside = {label_of(op) for op in kernel.walk()} - outside - cut.storages.keys()
    tied = set(map(label_of, cut.graph.ties.stored))
    for key, span in pins.spans.items():
        if key.kind in (Kind.PLACE, Kind.LAYOUT) and key.name in cut.twins:
            yield Diagnostic(
                f"`{key.name}` is stored as `{cut.twins[key.name]}` is", span, "pin that instead"
            )
        elif key.kind is Kind.SPILL and pins.answers[key] is False and key.name in stored:
            why = "it is compared with its own maximum or minimum" if key.name in tied else _ALWAYS_STORED
            yield Diagnostic(f"`{key.name}` cannot be fused: {why}", span, help)
        elif key.kind is Kind.SPILL and pins.answers[key] and key.name in inside:
            yield Diagnostic(
                f"`{key.name}` cannot be spilled: it is inside a loop, which is one stage", span, help
            )


def _missing(span: Span, what: str, name: str, known: Collection[str]) -> Diagnostic:
    hint = did_you_mean(name, known) or f"the choices are: {', '.join(sorted(known)) or 'none'}"
    return Diagnostic(f"there is no {what} `{name}`", span, hint)
