"""Searches how to cut a kernel into stages, and plans each."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import cast

from tkc.backends.engine import memory
from tkc.backends.engine.memory import arguments_of, map_l1, tensor_l1_bytes
from tkc.diagnostics import error
from tkc.dialects import tile
from tkc.dialects.base import label_of, ops_in, span_of
from tkc.passes.base import collect_remarks, tensors_of
from tkc.passes.partition import partition
from tkc.passes.plan.cuts import cuts_for_length, natural_cuts, spill, splits, values_of
from tkc.passes.plan.search import StageSearch
from tkc.passes.plan.trial import Answers, Trial, Trials
from tkc.passes.simplify_loops import MOST_UNROLLED
from tkc.passes.split_reductions import split_reductions
from tkc.passes.tile import NeedsSpill
from tkc.schedule import Choices, Key, Kind, Schedule

_GLANCE = 8
"""How many plans of a stage are lowered to judge a cut."""
_TOO_CLOSE, _MINOR = 0.3, 0.25
"""Two cuts are searched in full if a glance puts the stages in which they differ this near each other, unless
those are no more than this share of the kernel."""
_BRIEF_LAUNCHES = 7
"""A stage that takes no longer than so many launches gains nothing by becoming two."""

_Option = tuple[Key, list[dict[Key, Hashable]]]


@dataclass
class Staging:
    """A kernel cut into stages."""

    kernel: tile.KernelOp
    answers: dict[Key, Hashable]
    searches: list[StageSearch]
    budgets: list[int]
    """The L1 that each stage has for buffers."""
    forced: dict[Key, str]
    """Why each spill that was not a choice is there."""
    uncut: Staging | None = None
    """The stages as they were asked for, if some were too big."""

    @property
    def trials(self) -> list[Trial]:
        return [search.best(budget) for search, budget in zip(self.searches, self.budgets, strict=True)]

    @property
    def unfit(self) -> list[tile.StageOp]:
        stages = zip(self.searches, self.trials, self.budgets, strict=True)
        return [search.trials.stage for search, trial, budget in stages if not trial.fits(budget)]

    @property
    def cost(self) -> float:
        return self.cost_besides(None)

    def cost_besides(self, other: Staging | None) -> float:
        best = ((search.best(budget), budget) for search, budget in self._besides(other))
        return sum(trial.cost if trial.fits(budget) else math.inf for trial, budget in best)

    def after(self, earlier: Staging) -> Staging:
        """This staging, which was made from the answers of `earlier`, and so has the cuts forced on that."""
        return replace(self, forced=earlier.forced | self.forced, uncut=earlier.uncut or self.uncut)

    def improve(self, besides: Staging | None = None) -> None:
        """Each stage gets effort by its share of the time."""
        total = sum(trial.cost for trial in self.trials)
        for search, budget in self._besides(besides):
            search.improve(budget, search.best(budget).cost / total)

    def is_brief(self, label: str) -> bool:
        """Whether the stages that compute a value take hardly longer than a few launches."""
        stages = [search.trials.stage for search in self.searches]
        cycles = sum(
            trial.estimate.cycles
            for stage, trial in zip(stages, self.trials, strict=True)
            if label in map(label_of, stage.body.ops)
        )
        return cycles < _BRIEF_LAUNCHES * self.kernel.target.compute.launch_cycles

    def _besides(self, other: Staging | None) -> list[tuple[StageSearch, int]]:
        pairs = zip(self.searches, self.budgets, strict=True)
        return [pair for pair in pairs if other is None or pair[0] not in other.searches]


def lifetimes(kernel: tile.KernelOp) -> dict[str, range]:
    """The stages during which each tensor takes up memory."""
    used = [tensors_of(op) for op in kernel.body.ops if isinstance(op, tile.StageOp)]
    return memory.lifetimes(used, arguments_of(kernel))


class KernelSearch:
    def __init__(
        self, kernel: tile.KernelOp, pins: Schedule, l1_budget: int, without: Collection[str]
    ) -> None:
        self.kernel, self.pins, self.l1_budget, self.without = kernel, pins, l1_budget, without
        self.reasons: dict[Key, str] = {}
        self._searches: dict[tuple[Hashable, ...], StageSearch] = {}

    def is_open(self, key: Key) -> bool:
        return self.pins.find(key) is None

    def cut(self) -> Staging:
        """Start from separate products. Try to fuse each cut, and to split each reduction, in turn."""
        cuts = natural_cuts(self.kernel)
        pinned = {key: value is True for key, value in self.pins.answers.items() if key.kind is Kind.SPILL}
        long = dict.fromkeys(cuts_for_length(self.kernel, cuts | pinned), True)
        self.reasons |= dict.fromkeys(long, "a core has no room for the code of a longer stage")
        best = self.stage({key: value for key, value in (cuts | long).items() if self.is_open(key)})
        grid = Choices(self.pins).peek(Kind.GRID, "", self.kernel.target.grid)
        # Spills come before fusions, since a product is worth fusing once few stages need it.
        flips: list[_Option] = [(key, [{key: not cuts[key]}]) for key in sorted(cuts, key=cuts.__getitem__)]
        # A fusion changes what bounds a stage, and so how many parts suit it.
        parts = list(splits(self.kernel, math.prod(grid)))
        for key, changes in (*parts, *flips, *(parts if flips else ())):
            if self.is_open(key) and key not in long and key not in best.forced:
                best.answers.setdefault(key, 1 if key.kind is Kind.SPLIT else False)
                if key.kind is Kind.SPLIT and best.is_brief(key.name):
                    self.reasons[key] = "it takes too little time to pay for another launch"
                else:
                    others = (each for each in changes if each[key] != best.answers[key])
                    if stagings := [self.stage(best.answers | each) for each in others]:
                        best = self.better(key, [best, *stagings]).after(best)
        self.reasons |= best.forced
        return best

    def better(self, key: Key, stagings: list[Staging]) -> Staging:
        first, second = sorted(stagings, key=lambda staging: staging.cost)[:2]
        if first.answers[key] == second.answers[key]:
            return first
        own, gap = first.cost_besides(second), second.cost - first.cost
        if key.kind is Kind.SPILL and gap < _TOO_CLOSE * own and own > _MINOR * first.cost:
            first.improve(besides=second)
            second.improve(besides=first)
            first, second = sorted((first, second), key=lambda staging: staging.cost)
        self.reasons[key] = compared(first.cost, second.cost, _alternative(key, second.answers[key]))
        return first

    def stage(self, answers: Answers) -> Staging:
        """Cut the kernel as asked, and wherever else it has to be cut."""
        forced: dict[Key, str] = {}
        uncut: Staging | None = None
        while True:
            wanted = {**answers, **dict.fromkeys(forced, True)}
            schedule = self.pins.over(wanted)
            try:
                staging = self.as_asked(wanted)
            except NeedsSpill as need:
                forced[self.must_spill(need, schedule)] = f"it {need.reason}"
                continue
            halves = [key for stage in staging.unfit if (key := self.middle(stage, schedule))]
            if not halves:
                return replace(staging, forced=forced, uncut=uncut)
            uncut = uncut or staging
            forced |= dict.fromkeys(halves, "the stage would not fit on a core otherwise")

    def as_asked(self, answers: Answers, ignored_when_idle: Collection[str] = ()) -> Staging:
        """The stages, even if they do not fit. The tensors named take L1 only from their own users."""
        kernel, choices = self.kernel.clone(), Choices(self.pins.over(answers))
        with collect_remarks():
            split_reductions(kernel, choices)
        partition(kernel, choices)
        stages = [op for op in kernel.body.ops if isinstance(op, tile.StageOp)]
        storages = {name: op.storage for name, op in kernel.tensors.items()}
        sizes = {name: tensor_l1_bytes(storages.pop(name), kernel.target) for name in ignored_when_idle}
        used = list(map(tensors_of, stages))
        held = map_l1(storages, arguments_of(kernel), used, kernel.target).held
        budgets = [
            self.l1_budget - others - sum(sizes.get(name, 0) for name in names)
            for others, names in zip(held, used, strict=True)
        ]
        searches = [self.search(stage, budget) for stage, budget in zip(stages, budgets, strict=True)]
        # A place that an earlier cut gave a temporary means nothing once that value is fused.
        cuts = {key: value for key, value in answers.items() if key.kind in (Kind.SPILL, Kind.SPLIT)}
        return Staging(kernel, cuts | choices.made, searches, budgets, {})

    def search(self, stage: tile.StageOp, budget: int) -> StageSearch:
        """A stage that another cut of the kernel had too is not searched again."""
        tensors = tile.kernel_of(stage).tensors
        ops = tuple((op.name, label_of(op)) for op in stage.walk())
        key = stage.symbol.data, ops, tuple((name, tensors[name].storage) for name in tensors_of(stage))
        if key not in self._searches:
            twin = next((s for other, s in self._searches.items() if other[:2] == key[:2]), None)
            self._searches[key] = StageSearch(Trials(stage, self.pins, self.without))
            if twin is not None:
                self._searches[key].follow(twin, self.l1_budget)
        search = self._searches[key]
        if not search.trials.done or not search.best(budget).fits(budget):
            search.start(budget, min(_GLANCE, search.effort.plans))
        return search

    def must_spill(self, need: NeedsSpill, schedule: Schedule) -> Key:
        key = spill(need.op)
        if need.is_in_loop or schedule.answers.get(key) is True:
            hint = f"only a loop of up to {MOST_UNROLLED} rounds can do this; call a shorter one repeatedly"
            raise error(str(need), span_of(need.op), hint)
        if not self.is_open(key):
            raise error(
                f"{need}, so it must be spilled", self.pins.spans.get(key), "remove this from the schedule"
            )
        return key

    def middle(self, stage: tile.StageOp, schedule: Schedule) -> Key | None:
        """A value to spill from a stage that is too big."""
        stored = {op.value.owner for op in ops_in(stage, tile.StoreOp)}
        known = {label_of(op) for op in values_of(self.kernel)}
        computed = tile.MapOp | tile.MatmulOp | tile.ReduceOp | tile.InsertOp | tile.GatherOp
        keys = [spill(op) for op in stage.body.ops if isinstance(op, computed) and op not in stored]
        keys = [k for k in keys if self.is_open(k) and k.name in known and not schedule.answers.get(k)]
        return keys[len(keys) // 2] if keys else None


def _alternative(key: Key, value: Hashable) -> str:
    if key.kind is Kind.SPILL:
        return "spilling it" if value else "fusing it"
    return f"{cast(int, value)} parts" if value != 1 else "not splitting it"


def compared(cost: float, other: float, alternative: str) -> str:
    if other == math.inf:
        return f"{alternative} does not fit"
    loss = other / cost - 1
    return f"{alternative} is no better" if loss < 0.005 else f"{alternative} costs {loss:.0%} more"
