"""Walks downhill from one plan, in closed form."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tkc.base.schedule import Key
from tkc.passes.plan.moves import Changes, Moves
from tkc.passes.plan.space import Space
from tkc.passes.plan.trial import Trial

_WORTHWHILE = 0.995
"""A change must cost less than this share of what it replaces."""

NEARLY_FITS = 1.8
"""A plan that needs more than this many times the L1 is not worth shrinking."""

_HARMLESS = 0.01
"""A way to save L1 that loses less than this is taken without looking for a better one."""


def shrink(space: Space, trial: Trial, l1_budget: int, to_beat: Trial | None = None) -> Trial:
    """Give up L1 where it costs least, until the plan fits or has lost its lead."""
    while trial.l1_bytes > l1_budget and (to_beat is None or trial.cost < 0.98 * to_beat.cost):
        moves, prices = Moves(space, trial), list[tuple[float, Trial]]()
        for option in filter(None, map(space.trials.attempt, map(moves.apply, moves.smaller()))):
            if (saved := trial.l1_bytes - max(option.l1_bytes, l1_budget)) <= 0:
                continue
            if (loss := math.log(option.cost / trial.cost)) < _HARMLESS:
                prices = [(0.0, option)]
                break
            prices.append(((loss + _HARMLESS) / saved, option))
        if not prices:
            break
        trial = min(prices, key=lambda priced: priced[0])[1]
    return trial


class Descent:
    """Takes each change that helps, until a whole round of them does not, or `most_trials` have been made."""

    def __init__(self, space: Space, start: Trial, l1_budget: int, most_trials: int) -> None:
        self.space, self.moves = space, Moves(space, start)
        self.l1_budget, self.most_trials = l1_budget, most_trials

    def run(self) -> None:
        self.take_all(self.moves.routes())
        if self.space.survey.is_uneven or self.space.has_shards:
            self.take_all(self.moves.deals())
        while self.reshape() or (not self.space.has_products and self.take_all(self.moves.overlaps())):
            self.take_all(self.moves.routes())
        self.take_all(self.moves.overlaps())

    def reshape(self) -> bool:
        changed = [self.take_all(self.moves.fates(self.l1_budget))]
        changed += [self.resize(key, 1) or self.resize(key, -1) for key in self.moves.blocks]
        return any(changed)

    def resize(self, key: Key, direction: int) -> bool:
        start = self.moves
        while any(map(self.take, self.moves.next_sizes(key, direction))):
            pass
        return self.moves is not start

    def take_all(self, moves: Iterable[Changes]) -> bool:
        start = self.moves
        for changes in list(moves):
            self.take(changes)
        return self.moves is not start

    def take(self, changes: Changes) -> bool:
        """A change may make a value repeat, which is tried kept as well, or make the plan too large."""
        trials, start, answers = self.space.trials, self.moves, self.moves.apply(changes)
        if answers is None or len(trials.done) >= self.most_trials or trials.attempt(answers) is None:
            return False
        room = self.l1_budget - start.trial.l1_bytes // 3
        for other in filter(None, map(trials.attempt, (answers, self.space.keeping(answers, room)))):
            if not other.is_too_long and other.l1_bytes < NEARLY_FITS * self.l1_budget:
                other = shrink(self.space, other, self.l1_budget, to_beat=self.moves.trial)
            if other.fits(self.l1_budget) and other.beats(self.moves.trial, _WORTHWHILE):
                self.moves = Moves(self.space, other)
        return self.moves is not start
