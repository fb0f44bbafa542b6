"""Searches one stage's plans: downhill in closed form from a few starts, then on the engine from the best."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from tkc.dialects import tile
from tkc.dialects.base import enclosing, tensor_of
from tkc.formats import TILE, ceil_div
from tkc.passes.plan.moves import Changes, Space
from tkc.passes.plan.trial import Answers, Trial, Trials
from tkc.passes.tile import NeedsSpill
from tkc.schedule import Kind, Spread

_EFFORTS = ((150, 3, 0), (400, 10, 0), (100_000, 60, 120_000), (math.inf, 130, 500_000))
"""Up to so many tile operations: how many plans to lower, and how many steps to spend on the engine."""

_LOWERING_STEPS = 3000
"""Lowering a plan takes about as long as this many steps."""

_WORTHWHILE = 0.995
"""A change must cost less than this share of what it replaces."""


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
        work = tile_operations(trials.stage)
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
        """A plan for each way of spreading the loops, best first."""
        found: list[Trial] = []
        limit = len(self.trials.done) + (most or self.plans // 2)
        for spread in self.space.spreads():
            if found and len(self.trials.done) >= limit and any(trial.fits(l1_budget) for trial in found):
                break
            with suppress(NeedsSpill):
                found += self.seeds(spread, l1_budget)
        found = found or [self.trials.attempt({})]
        found.sort(key=lambda trial: self.rank(trial, l1_budget))
        return [self.shrink(found[0], l1_budget), *found[1:]]

    def seeds(self, spread: Spread, l1_budget: int) -> Iterator[Trial]:
        """Ever smaller blocks, until they fit with nothing computed twice."""
        for largest in (10, 5, 2, 1):
            answers = self.space.seed(spread, largest, l1_budget)
            yield (trial := self.trials.attempt(answers))
            repeats = trial.survey.repeated
            if trial.l1_bytes > l1_budget and any(r.is_read and r.is_kept for r in repeats.values()):
                read_again = {
                    self.space.key(Kind.KEEP, name): False for name, r in repeats.items() if r.is_read
                }
                yield (trial := self.trials.attempt(answers | read_again))
            if trial.l1_bytes <= l1_budget and all(r.is_read or r.is_kept for r in repeats.values()):
                return

    def shrink(self, trial: Trial, l1_budget: int, most_steps: float = math.inf) -> Trial:
        """Give up L1 where it costs least, until the plan fits."""
        while trial.l1_bytes > l1_budget and most_steps > 0:
            excess, before = trial.l1_bytes - l1_budget, trial
            options = (
                self.attempt(self.space.changed(trial, changes)) for changes in self.space.smaller(trial)
            )

            def price(option: Trial, before: Trial = before, excess: int = excess) -> float:
                loss = math.log(option.cost(self.target) / before.cost(self.target)) + 0.02
                return max(loss, 0.001) / min(excess, before.l1_bytes - option.l1_bytes)

            smaller = [
                option for option in options if option is not None and option.l1_bytes < before.l1_bytes
            ]
            if not smaller:
                break
            trial, most_steps = min(smaller, key=price), most_steps - 1
        return trial

    def improve(self, l1_budget: int) -> Trial:
        """Spend the stage's share of closed-form trials."""
        if l1_budget in self.improved:
            return self.best(l1_budget)
        self.improved.add(l1_budget)
        limit = len(self.trials.done) + self.plans
        starts = self.start(l1_budget)
        by_spread = {trial.answers[self.space.key(Kind.SPREAD)]: trial for trial in reversed(starts)}
        for trial in sorted(by_spread.values(), key=starts.index)[:3]:
            if trial.fits(l1_budget) and trial.cost(self.target) < 1.5 * self.best(l1_budget).cost(
                self.target
            ):
                self.descend(
                    trial, l1_budget, self.space.structural, lambda: len(self.trials.done) < limit, False
                )
        return self.best(l1_budget)

    def descend(
        self,
        trial: Trial,
        l1_budget: int,
        moves: Callable[[Trial], Iterable[Changes]],
        may_go_on: Callable[[], bool],
        simulated: bool,
    ) -> Trial:
        """Take each change that helps, until a whole round of them does not."""
        is_better = True
        while is_better:
            is_better = False
            for changes in list(moves(trial)):
                if not may_go_on():
                    return trial
                other = self.attempt(self.space.changed(trial, changes))
                if other is None or other.is_too_long:
                    continue
                if (
                    other.l1_bytes > l1_budget
                    and not simulated
                    and self.is_cheaper(other, trial, False, 0.97)
                ):
                    other = self.shrink(other, l1_budget, 1)
                if not other.fits(l1_budget) or (simulated and self.is_cheaper(trial, other, False, 0.85)):
                    continue
                if simulated:
                    self.engine_steps -= self.trials.simulate(other) + _LOWERING_STEPS
                if self.is_cheaper(other, trial, simulated, _WORTHWHILE):
                    trial, is_better = other, True
        return trial

    def is_cheaper(self, trial: Trial, other: Trial, simulated: bool, share: float) -> bool:
        return trial.cost(self.target, simulated) < share * other.cost(self.target, simulated)

    def finish(self, l1_budget: int) -> Trial:
        """Simulate the best few, then tune the winner's routes on the engine."""
        best = self.best(l1_budget)
        if not best.fits(l1_budget) or self.engine_steps <= 0 or self.is_settled(best):
            return best
        by_spread: dict[object, Trial] = {}
        for trial in sorted(self.trials.done.values(), key=lambda trial: trial.cost(self.target)):
            if trial.fits(l1_budget) and not self.is_cheaper(best, trial, False, 0.85):
                by_spread.setdefault(trial.answers[self.space.key(Kind.SPREAD)], trial)
        finalists = list(by_spread.values())[:3]
        for trial in finalists:
            self.engine_steps -= self.trials.simulate(trial)
        best = min(finalists, key=lambda trial: trial.cost(self.target, simulated=True))
        return self.descend(best, l1_budget, self.space.routes, lambda: self.engine_steps > 0, True)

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
            self.space.changed(trial, c) for c in self.space.routes(trial)
        )
