"""Searches one stage's plans: downhill in closed form from a few starts, then on the engine from the best."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import TypeGuard

from tkc.dialects import tile
from tkc.dialects.base import enclosing, tensor_of
from tkc.formats import TILE, ceil_div
from tkc.passes.plan.moves import Changes, Space
from tkc.passes.plan.trial import Answers, Trial, Trials
from tkc.passes.tile import NeedsSpill
from tkc.schedule import Key, Kind, Spread

_EFFORTS = ((16, 3, 0), (400, 20, 40_000), (100_000, 40, 100_000), (math.inf, 80, 350_000))
"""Up to so many tile operations: how many plans to lower, and how many steps to spend on the engine."""

_FEW_STAGES = 2
"""In a kernel with more, a small stage is not worth a search: its launch takes longer than its work."""

_LOWERING_STEPS = 3000
"""Lowering a plan takes about as long as this many steps."""

_WORTHWHILE = 0.995
"""A change must cost less than this share of what it replaces."""

_HARMLESS = 0.01
"""A way to save L1 that loses less than this is taken without looking for a better one."""

_NEARLY_FITS = 1.8
"""A plan that needs more than this many times the L1 is not worth shrinking."""

_LIKELY_SPREADS = 3
_HOPELESS = 2.0
"""If big blocks cost this many times the best plan, smaller ones are not tried."""

_STARTS, _SECOND_START = 3, 1.25
"""How many starts are followed downhill, and how much more than the best start another may cost."""

_CLOSE = 1.15
"""The closed form may be wrong by this much, so up to `_FINALISTS` such plans go to the engine."""
_FINALISTS = 5


def tile_operations(stage: tile.StageOp) -> int:
    total = 0
    for op in stage.walk():
        if isinstance(op, tile.StoreOp | tile.MatmulOp | tile.MapOp | tile.ReduceOp):
            shape = tensor_of(
                op.operands[0] if isinstance(op, tile.StoreOp | tile.ReduceOp) else op.result
            ).shape
            tiles = math.prod(shape[:-2]) * math.prod(ceil_div(size, TILE) for size in shape[-2:])
            depth = ceil_div(tensor_of(op.lhs).shape[-1], TILE) if isinstance(op, tile.MatmulOp) else 1
            total += tiles * depth * _scalar_rounds(op)
    return total


def _scalar_rounds(op: tile.StoreOp | tile.MatmulOp | tile.MapOp | tile.ReduceOp) -> int:
    loops = (loop for loop in enclosing(op, tile.LoopOp) if loop.blocks is None)
    return math.prod(loop.stop.data.constant or 1 for loop in loops)


class StageSearch:
    def __init__(self, trials: Trials) -> None:
        """Raises NeedsSpill if the stage cannot be tiled as it is."""
        self.trials, self.target = trials, trials.target
        self.space = Space(trials)
        self.improved: set[int] = set()
        self.hints: list[Answers] = []
        work = tile_operations(trials.stage)
        if sum(isinstance(op, tile.StageOp) for op in trials.kernel.body.ops) > _FEW_STAGES and work <= 400:
            work = 0
        self.plans, self.engine_steps = next(
            (plans, steps) for most, plans, steps in _EFFORTS if work <= most
        )

    def attempt(self, answers: Answers | None) -> Trial | None:
        try:
            return None if answers is None else self.trials.attempt(answers)
        except NeedsSpill:
            return None

    def best(self, l1_budget: int) -> Trial:
        """The best plan so far that fits, or else the nearest to fitting."""
        return min(self.trials.done.values(), key=lambda trial: self.rank(trial, l1_budget))

    def rank(self, trial: Trial, l1_budget: int) -> tuple[bool, bool, float]:
        is_over = trial.l1_bytes > l1_budget
        return trial.is_too_long, is_over, trial.l1_bytes if is_over else trial.cost(self.target)

    def start(self, l1_budget: int, most: int | None = None) -> list[Trial]:
        """Some plans for each way of spreading the loops, best first. With `most`, only for the likeliest."""
        found = list(filter(None, map(self.attempt, self.hints)))
        limit = len(self.trials.done) + (most or self.plans // 2)
        for n, spread in enumerate([] if found else self.space.spreads()):
            is_enough = len(self.trials.done) >= limit and n >= min(
                _LIKELY_SPREADS, (most or self.plans) // 2
            )
            if is_enough and any(trial.fits(l1_budget) for trial in found):
                break
            with suppress(NeedsSpill):
                found += self.seeds(spread, l1_budget)
        found = found or [self.trials.attempt({})]
        found.sort(key=lambda trial: self.rank(trial, l1_budget))
        return [self.shrink(found[0], l1_budget), *found]

    def seeds(self, spread: Spread, l1_budget: int) -> Iterator[Trial]:
        """Ever smaller blocks, until they fit with nothing computed twice."""
        for largest in (10, 5, 2, 1):
            blocks = self.space.seed(spread, largest)
            answers = self.space.keeping(blocks, l1_budget * 2 // 3)
            yield (trial := self.trials.attempt(answers))
            repeats = trial.survey.repeated
            if not self.space.has_products and any(r.is_kept and not r.is_read for r in repeats.values()):
                # A cheap value is sooner made again than packed and unpacked.
                yield self.trials.attempt(self.space.keeping(blocks, l1_budget * 2 // 3, only_reads=True))
            if trial.l1_bytes > l1_budget and any(r.is_read and r.is_kept for r in repeats.values()):
                again = {self.space.key(Kind.KEEP, name): False for name, r in repeats.items() if r.is_read}
                yield (trial := self.trials.attempt({**answers, **again}))
            best = self.best(l1_budget)
            is_hopeless = best.fits(l1_budget) and self.is_cheaper(best, trial, False, 1 / _HOPELESS)
            is_done_once = all(r.is_read or r.is_kept for r in repeats.values())
            if is_done_once and (trial.l1_bytes <= l1_budget or is_hopeless):
                return

    def shrink(self, trial: Trial, l1_budget: int, to_beat: Trial | None = None) -> Trial:
        """Give up L1 where it costs least, until the plan fits or has lost its lead."""
        while trial.l1_bytes > l1_budget and (
            to_beat is None or self.is_cheaper(trial, to_beat, False, 0.98)
        ):
            excess, prices = trial.l1_bytes - l1_budget, list[tuple[float, Trial]]()
            for changes in self.space.smaller(trial):
                option = self.attempt(self.space.changed(trial, changes))
                if option is None or option.l1_bytes >= trial.l1_bytes:
                    continue
                loss = math.log(option.cost(self.target) / trial.cost(self.target))
                prices.append(
                    (max(loss + 0.01, 0.001) / min(excess, trial.l1_bytes - option.l1_bytes), option)
                )
                if loss < _HARMLESS:
                    prices = prices[-1:]
                    break
            if not prices:
                break
            trial = min(prices, key=lambda priced: priced[0])[1]
        return trial

    def improve(self, l1_budget: int) -> Trial:
        """Spend the stage's share of closed-form trials."""
        if l1_budget in self.improved:
            return self.best(l1_budget)
        self.improved.add(l1_budget)
        limit = len(self.trials.done) + self.plans
        found = self.start(l1_budget)
        too_big = (
            t for t in found if l1_budget < t.l1_bytes < _NEARLY_FITS * l1_budget and not t.is_too_long
        )
        for trial in self.distinct(too_big, self.spread_of)[:2]:
            best = self.best(l1_budget)
            found.append(self.shrink(trial, l1_budget, to_beat=best if best.fits(l1_budget) else None))
        starts = self.distinct((trial for trial in found if trial.fits(l1_budget)), self.spread_of)
        for trial in starts[: 1 if self.hints else _STARTS]:
            if self.is_cheaper(trial, starts[0], False, _SECOND_START):
                _Descent(self, trial, l1_budget, limit).run()
        return self.best(l1_budget)

    def follow(self, other: StageSearch, l1_budget: int) -> None:
        """Start from the best plans of the same stage with its tensors in other places."""
        fitting = (trial for trial in other.trials.done.values() if trial.fits(l1_budget))
        self.hints = [
            {key: value for key, value in trial.answers.items() if key.kind not in (Kind.SENDER, Kind.MOVER)}
            for trial in other.distinct(fitting, other.spread_of)[:2]
        ]

    def spread_of(self, trial: Trial) -> Hashable:
        return trial.answers[self.space.key(Kind.SPREAD)]

    def distinct(self, trials: Iterable[Trial], kind: Callable[[Trial], Hashable]) -> list[Trial]:
        """The cheapest of each kind, cheapest first. Plans that the closed form cannot tell apart are one."""
        kinds: dict[Hashable, Trial] = {}
        for trial in sorted(trials, key=lambda trial: (trial.cost(self.target), trial.l1_bytes)):
            if all(self.is_cheaper(other, trial, False, 0.9995) for other in kinds.values()):
                kinds.setdefault(kind(trial), trial)
        return list(kinds.values())

    def is_cheaper(self, trial: Trial, other: Trial, simulated: bool, share: float) -> bool:
        return trial.cost(self.target, simulated) < share * other.cost(self.target, simulated)

    def finish(self, l1_budget: int, stages: int = 1) -> Trial:
        """Simulate the best few, then tune the winner on the engine: the less, the more `stages` there are."""
        self.engine_steps = int(self.engine_steps / math.sqrt(stages))
        best = self.best(l1_budget)
        if not best.fits(l1_budget) or self.engine_steps <= 0 or self.is_settled(best):
            return best

        def is_close(trial: Trial | None, to: Trial) -> TypeGuard[Trial]:
            return trial is not None and trial.fits(l1_budget) and self.is_cheaper(trial, to, False, _CLOSE)

        def outline(trial: Trial) -> Hashable:
            blocks = (
                size for key, size in self.space.blocks(trial).items() if key.name in trial.survey.parallel
            )
            movers = (value for key, value in trial.answers.items() if key.kind in (Kind.MOVER, Kind.KEEP))
            return self.spread_of(trial), *blocks, *movers

        finalists = self.distinct(
            (trial for trial in self.trials.done.values() if is_close(trial, best)), outline
        )
        spare = self.engine_steps // 3
        self.engine_steps -= self.trials.simulate(best)
        for trial in finalists[:_FINALISTS]:
            if self.engine_steps > spare:
                best = self.faster(trial, best)
        start = None
        while best is not start:
            start = best
            for changes in list(self.space.fine(start)):
                other = self.attempt(self.space.changed(best, changes)) if self.engine_steps > 0 else None
                if is_close(other, best):
                    best = self.faster(other, best)
        return best

    def faster(self, trial: Trial, best: Trial) -> Trial:
        if trial.simulated is None:
            self.engine_steps -= self.trials.simulate(trial) + _LOWERING_STEPS
        return trial if self.is_cheaper(trial, best, True, _WORTHWHILE) else best

    def rivals(self, chosen: Trial, l1_budget: int, count: int) -> list[Trial]:
        """The next best plans, all timed on the engine."""
        distinct = {frozenset(trial.answers.items()): trial for trial in self.trials.done.values()}
        others = [
            trial for trial in distinct.values() if trial.fits(l1_budget) and trial.answers != chosen.answers
        ]
        others = sorted(others, key=lambda trial: trial.cost(self.target, simulated=True))[:count]
        for trial in (chosen, *others):
            self.trials.simulate(trial)
        return others

    def is_settled(self, trial: Trial) -> bool:
        """Whether the user has left nothing to choose."""
        return len(self.trials.done) == 1 and not any(
            self.space.changed(trial, c) for c in self.space.fine(trial)
        )


class _Descent:
    """Takes each change that helps in closed form, until a whole round of them does not."""

    def __init__(self, search: StageSearch, start: Trial, l1_budget: int, most_trials: int) -> None:
        self.search, self.space, self.trial = search, search.space, start
        self.l1_budget, self.most_trials = l1_budget, most_trials

    def run(self) -> None:
        self.take_any(self.space.routes)
        start = None
        while self.trial is not start:
            start = self.trial
            self.take_any(lambda trial: self.space.fates(trial, self.l1_budget))
            for key in self.space.blocks(self.trial):
                if not self.resize(key, 1):
                    self.resize(key, -1)
            if self.trial is not start:
                self.take_any(self.space.routes)
            if self.trial is start or not self.space.has_products:
                self.take_any(self.space.buffers)
                start = self.trial if self.space.has_products else start

    def take_any(self, moves: Callable[[Trial], Iterable[Changes]]) -> None:
        for changes in list(moves(self.trial)):
            self.take(changes)

    def resize(self, key: Key, direction: int) -> bool:
        start = self.trial
        while any(map(self.take, self.space.next_sizes(self.trial, key, direction))):
            pass
        return self.trial is not start

    def take(self, changes: Changes) -> bool:
        search, answers, start = self.search, self.space.changed(self.trial, changes), self.trial
        if answers is None or len(search.trials.done) >= self.most_trials:
            return False
        with suppress(NeedsSpill):
            for variant in (answers, self.space.keeping(answers, self.l1_budget - start.l1_bytes // 3)):
                other = search.trials.attempt(variant)
                if not other.is_too_long and other.l1_bytes < _NEARLY_FITS * self.l1_budget:
                    other = search.shrink(other, self.l1_budget, to_beat=self.trial)
                if other.fits(self.l1_budget) and search.is_cheaper(other, self.trial, False, _WORTHWHILE):
                    self.trial = other
        return self.trial is not start
