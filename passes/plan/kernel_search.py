"""Searches how to cut a kernel into stages, and plans each. Equal stages share one search."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from xdsl.ir import Operation

from tkc.backends.machine.engine.memory import map_l1, tensor_l1_bytes, through_rounds
from tkc.base.diagnostics import KernelError, error
from tkc.base.schedule import Choices, Key, Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.base import label_of, ops_in
from tkc.passes.base import outer_operands, producer
from tkc.passes.plan.cuts import (
    fused_together,
    natural_cuts,
    never_stored,
    operand_copies,
    products_in,
    read_again,
    redone,
    slides,
    stored_on_purpose,
)
from tkc.passes.plan.homes import likely_places
from tkc.passes.plan.reasons import compared
from tkc.passes.plan.search import StageSearch
from tkc.passes.plan.splits import splits
from tkc.passes.plan.trial import Lowering, Trial, Trials
from tkc.passes.tensor.partition import Cut
from tkc.passes.tensor.spills import cuts_for_length, spill, values_of
from tkc.passes.tensor.staging import Stage, Stager
from tkc.passes.tiling import Obstacle
from tkc.passes.tiling.outline import Answers, Outline

_GLANCE = 8
"""How many plans of a stage are lowered to judge a cut."""
_TIE, _CLEAR = 0.02, 0.1
"""Of the stages where two cuts differ: a share that a glance cannot see, and one that it surely can."""
_TOO_CLOSE, _MINOR = 0.15, 0.4
"""Two cuts are searched in full if a glance puts those stages this near each other, unless they are no more
than this share of the kernel."""
_MANY_STAGES = 12
"""Among more different ones, no time is spent on a fusion that would repeat a product."""
_SLIGHT = 0.01
"""Nor on a choice or a stage that concerns less than this share of the time."""
_TRIALS = 1200
"""Divided by the number of different stages, which each trial goes over: the most that a round makes."""
_CRAMPED = 2.5
"""A stage's two halves together are seldom so many times slower than it would be."""
_BRIEF_LAUNCHES = 7
"""A stage that takes no longer than so many launches gains nothing by becoming two."""

_Ways = Mapping[Key, Sequence[Answers]]
"""For each choice, the ways to change it."""
Planned = Stage[StageSearch]


@dataclass(eq=False)
class Staging:
    """A kernel cut into stages."""

    cut: Cut
    answers: dict[Key, Hashable]
    stages: list[Planned]
    rooms: list[int]
    """The L1 that each stage has for buffers."""
    forced: dict[Key, str]
    """Why each spill that was not a choice is there."""
    uncut: Staging | None = None
    """The stages as they were asked for, if some were too big."""

    @cached_property
    def budgets(self) -> dict[StageSearch, int]:
        """Equal stages get one plan, so it must fit the least of their rooms."""
        budgets: dict[StageSearch, int] = {}
        for stage, room in zip(self.stages, self.rooms, strict=True):
            budgets[stage.found] = min(room, budgets.get(stage.found, room))
        return budgets

    @cached_property
    def uses(self) -> list[set[str]]:
        """The tensors that must be in memory while each stage runs."""
        return _uses(self.cut, self.stages)

    @cached_property
    def launches(self) -> Counter[StageSearch]:
        return Counter(stage.found for stage in self.stages)

    @cached_property
    def having(self) -> dict[str, list[Planned]]:
        """The stages that compute, load or store each value."""
        stages = defaultdict[str, list[Planned]](list)
        for stage in self.stages:
            for name in stage.outline.values:
                stages[name].append(stage)
        return stages

    def best(self, search: StageSearch) -> Trial:
        return search.best(self.budgets[search])

    def fits(self, search: StageSearch) -> bool:
        return self.best(search).fits(self.budgets[search])

    def is_cramped(self, search: StageSearch) -> bool:
        """Whether the plans whose code fits a core are far slower than one whose code does not."""
        longer = (trial.cost for trial in search.trials.done.values() if trial.is_too_long)
        return _CRAMPED * min(longer, default=math.inf) < self.best(search).cost

    @property
    def cost(self) -> float:
        return self.cost_of(self.launches)

    @property
    def dram_bytes(self) -> float:
        return sum(count * self.best(search).estimate.dram_bytes for search, count in self.launches.items())

    def cost_of(self, launches: Counter[StageSearch]) -> float:
        return sum(
            count * self.best(each).cost if self.fits(each) else math.inf for each, count in launches.items()
        )

    def after(self, earlier: Staging) -> Staging:
        """This staging, which was made from the answers of `earlier`, and so has the cuts forced on that."""
        return replace(self, forced=earlier.forced | self.forced, uncut=earlier.uncut or self.uncut)

    def improve(self, launches: Counter[StageSearch] | None = None, copies: int = 1) -> None:
        """Each stage gets effort by its share of the time."""
        total = sum(count * self.best(search).cost for search, count in self.launches.items())
        for search, count in (self.launches if launches is None else launches).items():
            share = min(1, copies * count * self.best(search).cost / total)
            if share >= _SLIGHT / 4 or len(self.launches) <= _MANY_STAGES or not self.fits(search):
                search.improve(self.budgets[search], share, len(self.launches))

    @property
    def most_trials(self) -> float:
        return _TRIALS // len(self.launches) if len(self.launches) > _MANY_STAGES else math.inf

    def stake(self, alike: Sequence[Key]) -> float:
        """The time of the stages that have the values."""
        return len(alike) * sum(
            self.best(each.found).cost for each in self.having[alike[len(alike) // 2].name]
        )

    def is_slight(self, alike: Sequence[Key]) -> bool:
        """Whether that is a small part of a kernel with many."""
        return len(self.launches) > _MANY_STAGES and self.stake(alike) < _SLIGHT * self.cost < math.inf

    def is_brief(self, label: str) -> bool:
        """Whether the stages that compute a value take hardly longer than a few launches."""
        cycles = sum(self.best(s.found).cost / s.found.trials.stage.times for s in self.having[label])
        return cycles < _BRIEF_LAUNCHES * self.cut.graph.kernel.target.compute.launch_cycles

    def unheeded(self, pins: Schedule) -> int:
        """How many pins are about a tensor that their stage does not move."""
        tensors = {stage.name: stage.tensors for stage in self.stages}
        named = (key for key in pins.answers if key.stage and key.kind in (Kind.MOVER, Kind.DEPTH))
        return sum(key.name not in tensors.get(key.stage, ()) for key in named)

    def situation(self, key: Key) -> Hashable:
        """Equal for the same value in stages of the same form, as in each layer of a stack."""
        stages = frozenset((each.found.form, each.outline.values[key.name]) for each in self.having[key.name])
        return key.kind, self.answers.get(key) or None, stages or key


class KernelSearch:
    def __init__(self, kernel: tile.KernelOp, pins: Schedule, l1_budget: int, lowering: Lowering) -> None:
        self.kernel, self.pins, self.l1_budget, self.lowering = kernel, pins, l1_budget, lowering
        self.reasons: dict[Key, str] = {}
        self._stager = Stager[StageSearch](kernel, pins, self._new_search)
        self._forms: dict[Hashable, tuple[StageSearch, Outline]] = {}
        self._namesakes: dict[str, StageSearch] = {}

    def is_open(self, key: Key) -> bool:
        return self.pins.find(key) is None

    def cut(self) -> Staging:
        """Start from separate products and split reductions. Try to change each cut and split in turn."""
        cuts = natural_cuts(self.kernel)
        cuts |= dict.fromkeys(operand_copies(self.kernel, cuts, self.pins), True)
        pinned = {key: value is True for key, value in self.pins.answers.items() if key.kind is Kind.SPILL}
        long = dict.fromkeys(cuts_for_length(self.kernel, cuts | pinned), True)
        self.reasons |= dict.fromkeys(long, "a core has no room for the code of a longer stage")
        wanted = stored_on_purpose(self.kernel)
        self.reasons |= dict.fromkeys(wanted, "other cores, or further passes, need it")
        grid = Choices(self.pins).peek(Kind.GRID, "", self.kernel.target.grid)
        parts, split = splits(self.kernel, math.prod(grid), cuts | long | pinned, self._unsplit(cuts | long))
        start = {key: value for key, value in (cuts | long | split).items() if self.is_open(key)}
        best = self._if_allowed(start) or self.stage(dict.fromkeys(filter(self.is_open, long), True))
        # Spills come before fusions, since a product is worth fusing once few stages need it.
        settled = long.keys() | wanted
        flips = {
            key: [{key: False}, {key: True}]
            for key in sorted(cuts, key=cuts.__getitem__)
            if key not in settled
        }
        for key, earlier in slides(self.kernel, cuts):
            if key in flips and all(each in flips and self.is_open(each) for each in earlier):
                flips[key].append({key: True} | dict.fromkeys(earlier, False))
        for keys in fused_together(self.kernel, cuts):
            if all(key in flips and self.is_open(key) for key in keys):
                flips[keys[0]].append(dict.fromkeys(keys, False))
        # A close call may shut out a clear gain, so it waits until those are taken.
        self.reasons |= dict.fromkeys(split, "it has too few results to occupy the cores")
        best = self._round(best, {key: ways for key, ways in parts.items() if key not in split})
        best = self._round(best, flips, only_clear=True)
        best = self._round(best, flips)
        fused = never_stored(self.kernel)
        while again := [key for key in redone(best.cut) if key not in flips and key not in fused]:
            flips |= (more := {key: [{key: True}] for key in again})
            best = self._round(best, more)
        best = self._round(best, {key: [{key: True}] for key in read_again(best.cut, self.l1_budget)})
        # A fusion changes what bounds a stage, and so how many parts suit it.
        best = self._round(best, parts)
        self.reasons |= best.forced
        return best

    def _unsplit(self, cuts: Answers) -> set[Key]:
        """The splits that the user has decided, if only by saying how a stage blocks the reduced axis."""
        decided = {key for key in self.pins.answers if key.kind is Kind.SPLIT}
        blocks = {(key.stage, key.name) for key in self.pins.answers if key.stage and key.kind is Kind.BLOCK}
        return decided | {
            Key("", Kind.SPLIT, label_of(op))
            for part in (self._stager.cut(cuts).cut.parts if blocks else ())
            for op in part.ops
            if isinstance(op, tile.ReduceOp) and any((part.name, dim.name) in blocks for dim in op.reduced)
        }

    def _round(self, best: Staging, ways: _Ways, only_clear: bool = False) -> Staging:
        """Takes each choice in turn, with all that are in the same situation, by trying one of them."""
        pending = [key for key in ways if self.is_open(key)]
        best.answers |= {k: 1 if k.kind is Kind.SPLIT else False for k in pending if k not in best.answers}
        allowed = best.most_trials
        while pending := [key for key in pending if key not in best.forced]:
            if allowed < 0 and best.cost < math.inf:
                self.reasons |= dict.fromkeys(
                    pending, "more of the time depends on the choices that were tried"
                )
                break
            groups = defaultdict[Hashable, list[Key]](list)
            for key in pending:
                groups[best.situation(key)].append(key)
            # The inner layers of a stack go first, or a change at one end would creep through them.
            is_rationed = len(groups) > allowed
            alike = max(groups.values(), key=best.stake if is_rationed else lambda group: len(group) > 2)
            key = alike[len(alike) // 2]
            others = {n: way for n, way in enumerate(ways[key]) if way[key] != best.answers[key]}
            if key.kind is Kind.SPLIT and best.answers[key] == 1 and best.is_brief(key.name):
                self.reasons[key], others = "it takes too little time to pay for another launch", {}
            if others and best.is_slight(alike):
                self.reasons[key], others = "too little of the time depends on it for a trial", {}
            if key.kind is Kind.SPILL and len(best.launches) > _MANY_STAGES and others:
                self.reasons[key] = "otherwise a product would be computed twice"
                others = {n: way for n, way in others.items() if not self._repeats_products(best, way)}
            tried = {
                each: n for n, way in others.items() if (each := self._if_allowed({**best.answers, **way}))
            }
            if others and not tried:
                self.reasons[key] = "the other way would need a cut that is ruled out"
            allowed -= len(tried)
            if tried and (winner := self._better(key, best, tried, len(alike), only_clear)) is not best:
                # Two changes to one stage may not help together as each does alone, so the second waits.
                alike, n = _apart(best, [key, *alike]), tried[winner]
                changes = {
                    k: value for each in alike for way in ways[each][n : n + 1] for k, value in way.items()
                }
                everywhere = None if changes == others[n] else self._if_allowed(best.answers | changes)
                best = (everywhere or winner).after(best)
            self.reasons |= dict.fromkeys(alike, self.reasons.get(key, ""))
            pending = [each for each in pending if each not in alike]
        return best

    def _repeats_products(self, present: Staging, way: Answers) -> bool:
        fuses = not all(way.values())
        count = products_in(present.cut) if fuses else 0
        return fuses and products_in(self._stager.only_cut({**present.answers, **way})) > count

    def _better(
        self, key: Key, present: Staging, tried: Iterable[Staging], copies: int, only_clear: bool
    ) -> Staging:
        """The difference between them is to be made at so many places."""
        other = min(tried, key=lambda staging: staging.cost)
        if other.answers[key] == present.answers[key]:
            self.reasons[key] = other.forced.get(key, "")
            return present
        if (own := present.unheeded(self.pins)) != (its := other.unheeded(self.pins)):
            self.reasons[key] = "the schedule's stages need it so"
            return present if own < its else other
        first, second = sorted((present, other), key=lambda staging: staging.cost)
        if only_clear and _is_close(first, second, _CLEAR):
            return present
        is_major = copies * first.cost_of(first.launches - second.launches) > _MINOR * first.cost
        if key.kind is Kind.SPILL and is_major and _is_close(first, second, _TOO_CLOSE):
            first.improve(first.launches - second.launches, copies)
            second.improve(second.launches - first.launches, copies)
            first, second = sorted((present, other), key=lambda staging: staging.cost)
        # The parts of a split are small enough for L1, so their bytes settle nothing.
        if key.kind is Kind.SPILL and _is_close(first, second, _TIE):
            first, second = sorted((present, other), key=lambda staging: staging.dram_bytes)
        everywhere = first.cost + copies * (second.cost - first.cost)
        self.reasons[key] = compared(first.cost, everywhere, _alternative(key, second.answers[key]))
        return first

    def _if_allowed(self, answers: Answers) -> Staging | None:
        """A cut of the planner's own may need another, which the schedule forbids. The user did not err."""
        try:
            return self.stage(answers)
        except KernelError:
            return None

    def stage(self, answers: Answers) -> Staging:
        """Cut the kernel as asked, and in the middle of each stage that is then too big."""
        staging = uncut = self.as_asked(answers, presumes=True)
        refused = set[Key]()
        while halves := [*filter(None, (self._middle(staging, each, refused) for each in staging.stages))]:
            try:
                halved = self.as_asked(staging.answers | dict.fromkeys(halves, True), presumes=True)
            except KernelError:  # It would need another cut, which the schedule forbids.
                refused.update(halves)
                continue
            staging = halved.after(staging)
            staging.forced |= dict.fromkeys(halves, "the stage would not fit on a core otherwise")
            staging.uncut = uncut
        return staging

    def as_asked(
        self, answers: Answers, ignored_when_idle: Collection[str] = (), presumes: bool = False
    ) -> Staging:
        """The stages, even if they do not fit. The tensors named take L1 only from their own users. If it
        `presumes`, each temporary is where it is likely to end up."""
        if presumes:
            # Shards from another cut may not suit a temporary's new shape.
            answers = {key: value for key, value in answers.items() if key.kind is not Kind.PLACE}
        cut, stages, forced, blocked = self._stager.cut(
            answers, lambda cut: likely_places(cut, self.pins, self.l1_budget) if presumes else {}
        )
        if blocked is not None:
            raise self._refusal(blocked)
        target, storages, uses = self.kernel.target, dict(cut.storages), _uses(cut, stages)
        sizes = {name: tensor_l1_bytes(storages.pop(name), target) for name in ignored_when_idle}
        rooms = [
            self.l1_budget - held - sum(sizes.get(name, 0) for name in names)
            for held, names in zip(map_l1(storages, cut.arguments, uses, target).held, uses, strict=True)
        ]
        # A place that an earlier cut gave a temporary means nothing once that value is fused.
        cuts = {key: value for key, value in answers.items() if key.kind in (Kind.SPILL, Kind.SPLIT)}
        why = {key: f"it {obstacle.reason}" for key, obstacle in forced.items()}
        staging = Staging(cut, cuts | dict.fromkeys(forced, True) | cut.choices.made, stages, rooms, why)
        for search, budget in staging.budgets.items():
            if not search.trials.done or not staging.fits(search):
                search.start(budget, min(_GLANCE, search.effort(len(staging.launches)).plans))
        return staging

    def _new_search(self, stage: tile.StageOp, outline: Outline) -> StageSearch | Obstacle:
        trials = Trials(stage, self.pins, self.lowering)
        if isinstance(obstacle := trials.tiled({}), Obstacle):
            return obstacle
        search = StageSearch(trials)
        first, its = self._forms.setdefault(outline.form, (search, outline))
        if first is not search:
            search.follow(first, its.renaming_to(outline), self.l1_budget)
        search.take_after(self._namesakes.setdefault(trials.name, search), self.l1_budget)
        return search

    def _refusal(self, obstacle: Obstacle) -> KernelError:
        key = Key("", Kind.SPILL, obstacle.label)
        if not obstacle.loops and self.pins.answers.get(key) is False:
            return error(
                f"{obstacle}, so it must be spilled",
                self.pins.spans.get(key),
                "remove this from the schedule",
            )
        hint = "give the loops inside this one constant lengths, and remove any `loop` pin for it"
        return error(str(obstacle), obstacle.span, hint)

    def _middle(self, staging: Staging, stage: Planned, refused: Collection[Key]) -> Key | None:
        """If the stage is too big, a value to spill that has about half of its work behind it."""
        if staging.fits(stage.found) and not staging.is_cramped(stage.found):
            return None
        body = stage.found.trials.stage.body
        stored = {op.value.owner for op in ops_in(stage.found.trials.stage, tile.StoreOp)}
        known = {label_of(op) for op in values_of(self.kernel)}
        computed = tile.MapOp | tile.MatmulOp | tile.ReduceOp | tile.InsertOp | tile.GatherOp
        behind: dict[Operation | None, frozenset[Operation]] = {}
        for op in body.ops:
            earlier = (behind.get(producer(value), ()) for value in outer_operands(op))
            behind[op] = frozenset([op] * isinstance(op, computed)).union(*earlier)
        half = sum(isinstance(op, computed) for op in body.ops) / 2
        balance = {
            key: abs(len(behind[op]) - half)
            for op in body.ops
            if isinstance(op, computed) and op not in stored
            if self.is_open(key := stage.renaming.key(spill(op))) and key.name in known
            if not staging.answers.get(key) and key not in refused
        }
        return min(balance, key=balance.__getitem__, default=None)


def _uses(cut: Cut, stages: Sequence[Planned]) -> list[set[str]]:
    return through_rounds([each.tensors for each in stages], [part.rounds for part in cut.parts])


def _is_close(faster: Staging, slower: Staging, share: float) -> bool:
    return slower.cost - faster.cost < share * faster.cost_of(faster.launches - slower.launches)


def _apart(staging: Staging, keys: Iterable[Key]) -> list[Key]:
    """Those that share no stage with an earlier one."""
    apart, touched = list[Key](), set[Planned]()
    for key in keys:
        if touched.isdisjoint(staging.having[key.name]):
            apart.append(key)
            touched.update(staging.having[key.name])
    return apart


def _alternative(key: Key, value: Hashable) -> str:
    if key.kind is Kind.SPILL:
        return "spilling it" if value else "fusing it"
    return f"{cast(int, value)} parts" if value != 1 else "not splitting it"
