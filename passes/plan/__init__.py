"""The planner, which answers every question that the user's schedule leaves open.

Every candidate is lowered through the real passes, so there is no second account of L1 to keep in step.

Cuts start where a library of separate ops would put them: after each product's elementwise epilogue, and on
each side of a reshape that scatters tiles. A chain that is too long for a core's code is cut, a costly value
that is needed much later is stored, and whatever cannot be tiled otherwise is spilled. The search then tries
to split each long reduction, to spill each computed operand or move the cuts behind it there, and to fuse
each cut. Clear gains go first, then close calls, and last the splits again. Meanwhile small temporaries are
taken to be in L1.

A stage's search seeds each way of spreading its loops, unless that plainly overloads a core, and walks
downhill from the best few. The closed form follows one core's three threads and the load of all cores on
links and banks, so it sees a stride that leaves banks idle. Residency's answer is then applied, and its
budget is tightened if the real allocation was over.

In the reasons, a spread, a block size or a `keep` is compared with the best plan that has another, and the
rest with plans that share those three.
"""

from __future__ import annotations

from collections.abc import Mapping

from tkc.base.diagnostics import KernelError, error
from tkc.base.placement import STREAM
from tkc.base.schedule import Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.base import span_of
from tkc.passes.base import schedule_of
from tkc.passes.plan.cache import Fingerprint, PlanCache
from tkc.passes.plan.kernel_search import KernelSearch, Planned, Staging
from tkc.passes.plan.pins import check_pins, migrated, with_implied
from tkc.passes.plan.placement import place_temporaries
from tkc.passes.plan.reasons import explain
from tkc.passes.plan.search import StageSearch
from tkc.passes.plan.streaming import Ranked, with_streams, without_streams
from tkc.passes.plan.trial import Lowering, Trial

Trials = Mapping[StageSearch, Trial]

_BEFORE_STAGES = (Kind.LOOP, Kind.ARRANGE, Kind.SPILL, Kind.SPLIT)
_UNTRIED = {Kind.PLACE: "where the caller has it", Kind.LAYOUT: "flat, if long or among vectors only"}
_TAKE_ROOM = (Kind.BLOCK, Kind.KEEP, Kind.DEPTH, Kind.PLACE)


def best_schedule(kernel: tile.KernelOp, l1_budget: int, lowering: Lowering) -> Schedule:
    """From the cache, if that has it."""
    cache = PlanCache(kernel, (l1_budget, lowering.without))
    if (schedule := cache.exact()) is not None:
        return schedule
    schedule, fingerprint = cache.for_other_sizes()
    if schedule is None or _fingerprint_of(kernel, schedule, l1_budget, lowering) != fingerprint:
        ((schedule, _),), fingerprint = _search(kernel, 1, l1_budget, lowering)
    cache.store(schedule, fingerprint)
    return schedule


def best_schedules(kernel: tile.KernelOp, count: int, l1_budget: int, lowering: Lowering) -> Ranked:
    """The chosen schedule, then runners-up that differ from it in one stage, with their modelled cycles."""
    return _search(kernel, count, l1_budget, lowering)[0]


def _search(kernel: tile.KernelOp, count: int, budget: int, lowering: Lowering) -> tuple[Ranked, Fingerprint]:
    pins = with_implied(migrated(schedule_of(kernel), kernel), kernel)
    search = KernelSearch(kernel, without_streams(pins), budget, lowering)
    staging = search.cut()
    check_pins(pins, kernel, staging)
    staging = place_temporaries(search, staging).after(staging)
    # A streamed stage will be planned again, as part of a pipeline.
    streams = (key.name for key, value in pins.answers.items() if value == STREAM)
    streamed = {stage.found for name in streams for stage in staging.having[name]}
    chosen = {
        each: each.best(room) if each in streamed else each.finish(room)
        for each, room in staging.budgets.items()
    }
    for stage, room in zip(staging.stages, staging.rooms, strict=True):
        if (needed := chosen[stage.found].l1_bytes + budget - room) > budget:
            raise _does_not_fit(stage, needed, budget, pins)
    plans: list[Trials] = [chosen]
    if count > 1:
        rivals = [
            chosen | {each: trial}
            for each, room in staging.budgets.items()
            for trial in each.rivals(chosen[each], room, count)
        ]
        plans += sorted(rivals, key=lambda trials: _cycles(staging, trials) or 0)[: count - 1]
    ranked = [(_schedule(search, staging, trials), _cycles(staging, trials)) for trials in plans]
    return with_streams(search, staging, chosen, pins, ranked), _fingerprint(staging, chosen)


def _fingerprint(staging: Staging, trials: Trials) -> Fingerprint:
    chosen = (trials[stage.found] for stage in staging.stages)
    return [(trial.cost, trial.l1_bytes, room) for trial, room in zip(chosen, staging.rooms, strict=True)]


def _fingerprint_of(
    kernel: tile.KernelOp, schedule: Schedule, budget: int, lowering: Lowering
) -> Fingerprint:
    """Each stage is lowered once, with nothing left to choose. Empty if the schedule does not serve."""
    try:
        staging = KernelSearch(kernel, schedule, budget, lowering).as_asked({})
    except KernelError:
        return []
    if staging.forced or not all(map(staging.fits, staging.budgets)):
        return []
    return _fingerprint(staging, {each: staging.best(each) for each in staging.budgets})


def _cycles(staging: Staging, trials: Trials) -> float | None:
    times = [time for stage in staging.stages if (time := trials[stage.found].simulated) is not None]
    return sum(times) if len(times) == len(staging.stages) else None


def _schedule(search: KernelSearch, staging: Staging, trials: Trials) -> Schedule:
    cuts = {key: value for key, value in search.pins.answers.items() if key.kind in _BEFORE_STAGES}
    stored = staging.cut.stored_labels
    answers = {
        key: value
        for key, value in (cuts | staging.answers).items()
        if value is not False or key.name not in stored
    }
    reasons = {key: _UNTRIED.get(key.kind, "") for key in answers} | search.reasons
    first: dict[StageSearch, Planned] = {}
    for stage in staging.stages:
        each, own = stage.found, stage.renaming.answers(trials[stage.found].answers)
        answers |= own
        if first.setdefault(each, stage) is stage:
            reasons |= explain(each, trials[each], staging.budgets[each], stage.renaming)
        else:
            reasons |= dict.fromkeys(own, f"as in `{first[each].name}`")
    reasons |= {key: search.pins.reasons.get(key, "pinned") for key in answers if not search.is_open(key)}
    return Schedule(answers, search.pins.spans, reasons)


def _does_not_fit(stage: Planned, needed: int, budget: int, pins: Schedule) -> KernelError:
    trials = stage.found.trials
    pinned = [
        span for key, span in pins.spans.items() if key.stage in ("", stage.name) and key.kind in _TAKE_ROOM
    ]
    message = f"stage `{stage.name}` needs {needed:,} bytes of L1 on each core, and there are {budget:,}"
    if pinned:
        return error(message, min(pinned), "pin smaller blocks, shallower buffers or fewer values in L1")
    if budget < trials.target.l1_bytes:
        return error(message, span_of(trials.stage), f"the least L1 budget found for it is {needed}")
    help = "what a loop carries must fit one core; put `parallel` loops around it"
    return error(message, span_of(trials.stage), help)
