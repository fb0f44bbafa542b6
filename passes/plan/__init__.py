"""`plan`: answers every question that the user's schedule leaves open."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from tkc.diagnostics import error
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.base import span_of
from tkc.passes.base import KernelPass, schedule_of
from tkc.passes.plan import cache
from tkc.passes.plan.kernel_search import KernelSearch, Staging
from tkc.passes.plan.pins import check_names, with_implied
from tkc.passes.plan.placement import place_temporaries
from tkc.passes.plan.reasons import explain
from tkc.passes.plan.streaming import is_streamed, with_streams, without_streams
from tkc.passes.plan.trial import Trial
from tkc.schedule import Kind, Schedule

_UNTRIED = {Kind.PLACE: "where the caller has it", Kind.LAYOUT: "flat, if the kernel has only vectors"}


@dataclass(frozen=True)
class Plan(KernelPass):
    """Attaches a full schedule to the kernel. `l1_budget` caps the bytes of L1 used on each core, and the
    plan must fit even `without` the passes named."""

    name = "plan"

    l1_budget: int | None = None
    without: tuple[str, ...] = ()

    def rewrite(self, kernel: tile.KernelOp) -> None:
        if any(isinstance(op, tile.StageOp | tile.ProgramOp) for op in kernel.body.ops):
            return
        key = cache.key_for(kernel, self)
        schedule = cache.load(key)
        if schedule is None:
            schedule = best_schedules(kernel, 1, self.l1_budget, self.without)[0][0]
            cache.store(key, schedule)
        kernel.schedule = ScheduleAttr(schedule)


def best_schedules(
    kernel: tile.KernelOp, count: int, l1_budget: int | None = None, without: Collection[str] = ()
) -> list[tuple[Schedule, float | None]]:
    """The chosen schedule, then runners-up that differ from it in one stage, with their modelled cycles."""
    pins = with_implied(schedule_of(kernel), kernel)
    budget = min(l1_budget or kernel.target.l1_bytes, kernel.target.l1_bytes)
    search = KernelSearch(kernel, without_streams(pins), budget, without)
    staging = search.cut()
    check_names(pins, kernel, staging)
    staging = place_temporaries(search, staging).after(staging)
    stages = list(zip(staging.searches, staging.budgets, strict=True))
    chosen = [stage.best(room) if is_streamed(stage, pins) else stage.finish(room) for stage, room in stages]
    for (stage, room), trial in zip(stages, chosen, strict=True):
        if trial.l1_bytes > room:
            raise _does_not_fit(stage.trials.stage, trial, budget - room, budget, pins)
    plans = [chosen]
    if count > 1:
        rivals = [
            (n, trial)
            for n, (stage, room) in enumerate(stages)
            for trial in stage.rivals(chosen[n], room, count)
        ]
        plans += [[*chosen[:n], trial, *chosen[n + 1 :]] for n, trial in rivals]
        plans[1:] = sorted(plans[1:], key=lambda trials: _cycles(trials) or 0)[: count - 1]
    ranked = [(_schedule(search, staging, trials), _cycles(trials)) for trials in plans]
    return with_streams(search, staging, chosen, pins, ranked)


def _cycles(trials: list[Trial]) -> float | None:
    times = [trial.simulated for trial in trials if trial.simulated is not None]
    return sum(times) if len(times) == len(trials) else None


def _schedule(search: KernelSearch, staging: Staging, trials: list[Trial]) -> Schedule:
    whole = {key: value for key, value in search.pins.answers.items() if key.kind in (Kind.SPILL, Kind.SPLIT)}
    answers = whole | staging.answers
    reasons = {key: _UNTRIED.get(key.kind, "") for key in answers} | search.reasons
    for stage, trial, room in zip(staging.searches, trials, staging.budgets, strict=True):
        answers |= trial.answers
        reasons |= explain(stage, trial, room)
    reasons |= {key: "pinned" for key in answers if not search.is_open(key)}
    return Schedule(answers, search.pins.spans, reasons)


def _does_not_fit(stage: tile.StageOp, trial: Trial, tensors: int, budget: int, pins: Schedule) -> Exception:
    name = stage.symbol.data
    pinned = [span for key, span in pins.spans.items() if key.stage in ("", name) and key.kind in _TAKE_ROOM]
    needed = trial.l1_bytes + tensors
    message = f"stage `{name}` needs {needed:,} bytes of L1 on each core, and there are {budget:,}"
    if pinned:
        return error(message, min(pinned), "pin smaller blocks, shallower buffers or fewer values in L1")
    if budget < tile.kernel_of(stage).target.l1_bytes:
        return error(message, span_of(stage), f"the least L1 budget found for it is {needed}")
    return error(
        message, span_of(stage), "what a loop carries must fit one core; put `parallel` loops around it"
    )


_TAKE_ROOM = (Kind.BLOCK, Kind.KEEP, Kind.DEPTH, Kind.PLACE)
