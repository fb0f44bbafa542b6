"""Searches one stage's plans: downhill in closed form from a few starts, then on the engine from the best."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import cast

from tkc.base.placement import Sender
from tkc.base.schedule import Kind, Spread
from tkc.dialects import tile
from tkc.dialects.base import ops_in, tensor_of
from tkc.passes.base import behind_views
from tkc.passes.plan.burden import Burdens
from tkc.passes.plan.descent import NEARLY_FITS, Descent, shrink
from tkc.passes.plan.effort import Effort, effort_for
from tkc.passes.plan.moves import Moves
from tkc.passes.plan.redundant import repeating_reductions
from tkc.passes.plan.shards import following_shards
from tkc.passes.plan.space import Space
from tkc.passes.plan.trial import Trial, Trials
from tkc.passes.tiling.outline import Answers, Renaming

_LIKELY_SPREADS = 3
_SEED = 10
"""The longest side, in tiles, of the blocks that a search starts from."""
_SIDES = _SEED, _SEED // 2, 2, 1
_WHOLE_SHARE = 16
"""Blocks of up to this many tiles a side, with nothing kept, are the classic plan for a product. The
engine times it, so that no error of the closed form can lose to it."""
_HOPELESS = 2.0
"""If big blocks cost this many times the best plan, smaller ones are not tried."""

_HEAVY = 1.6
_TELLING_AT_A_GLANCE, _TELLING = 0.2, 0.4
"""A start is skipped if it gives a core so many times the least work, and this share of the best time."""
_SHORT_CYCLES = 40_000
"""So short a program is mostly fixed costs. A glance tries a plane only one way round, and for another cut of
the same stage only the spread that was best before."""

_STARTS, _SECOND_START = 3, 1.25
"""How many starts are followed downhill, and how much more than the best start another may cost."""

_OUTRUN = 1.2
"""A start is left alone once another has led to a plan that is this many times cheaper."""

_FINALISTS, _CLOSE = 5, 1.15
"""How many plans go to the engine, and by how much the closed form may have misjudged one."""

_NOTICEABLE = 0.998
"""On the engine, a change must cost less than this share of what it replaces."""

_STEPS_TO_LOWER_AN_OP = 150
"""Lowering takes about as long, for each op of the stage, as this many steps of the engine."""

_NOT_FOLLOWED = Kind.SENDER, Kind.MOVER, Kind.FIDELITY, Kind.DST
"""These depend on where the tensors are, or on their formats."""


class StageSearch:
    def __init__(self, trials: Trials) -> None:
        """For a stage that can be tiled as it is."""
        self.trials, self.space = trials, Space(trials)
        self.form = self
        """The first search of a stage that differs from this one at most in its details."""
        self.engine_steps = 0
        """What is left of its effort on the engine."""
        self._lowering_steps = _STEPS_TO_LOWER_AN_OP * max(20, sum(1 for _ in trials.stage.walk()))
        self.improved: set[int] = set()
        """The L1 budgets for which the closed-form search is done."""
        self._hints: list[Answers] = []
        self._is_following = False
        self._precedent: Spread | None = None
        self._glanced: dict[Hashable, Spread] = {}
        self._classics: list[Trial] = []
        self._local: list[Trial] = []
        """Plans in which cores share little. The closed form flatters those that crowd a few cores' L1."""

    def effort(self, stages: int) -> Effort:
        """In a kernel with so many different stages."""
        return effort_for(self.trials.stage, stages)

    def best(self, l1_budget: int) -> Trial:
        """The best plan so far that fits, or else the nearest to fitting."""
        return min(self.trials.done.values(), key=lambda trial: _rank(trial, l1_budget))

    def follow(self, other: StageSearch, renaming: Renaming, l1_budget: int) -> None:
        """Start from the best plans of the same stage with its tensors in other places or formats."""
        self.form, self._is_following = other, bool(other.improved)
        fitting = (trial for trial in other.trials.done.values() if trial.fits(l1_budget))
        self._hints = [
            {
                key._replace(stage=self.trials.name): value
                for key, value in renaming.answers(trial.answers).items()
                if key.kind not in _NOT_FOLLOWED
            }
            for trial in _distinct(fitting, _spread_of)[:2]
            if trial.cost < _SECOND_START * other.best(l1_budget).cost
        ]

    def take_after(self, other: StageSearch, l1_budget: int) -> None:
        """`other` stores the same value, with more or less fused in."""
        is_alike = other.trials.done and other.space.has_products == self.space.has_products
        # What is fused before a product is done again by every core of a row, unless the spread changes.
        is_alike = is_alike and (
            not self.space.has_products or other.computed_operands == self.computed_operands
        )
        if is_alike and (best := other.best(l1_budget)).fits(l1_budget) and best.cost < _SHORT_CYCLES:
            self._precedent = _spread_of(best)

    def start(self, l1_budget: int, most: int) -> list[Trial]:
        """Some plans for each way of spreading the loops, best first. The unlikely stop at `most`."""
        if self.space.is_dictated and (only := self.trials.attempt({})):
            return [shrink(self.space, only, l1_budget)]
        found = list(filter(None, map(self.trials.attempt, self._hints)))
        is_glance = not self.improved
        limit, fewest_spreads = len(self.trials.done) + most, min(_LIKELY_SPREADS, most // 2)
        spreads = [] if found and (self._is_following or is_glance) else self.space.spreads()
        burdens = {spread: self._burdens.of(spread) if spreads[1:] else 0 for spread in spreads}
        heavy = _HEAVY * min(burdens.values(), default=0)
        # Less work than a launch says nothing.
        unlikely = max(heavy, self.trials.target.compute.launch_cycles)
        spreads.sort(key=lambda spread: burdens[spread] > unlikely)
        if is_glance and any(each == self._precedent and burdens[each] <= unlikely for each in spreads):
            spreads.sort(key=lambda spread: spread != self._precedent)
            limit = fewest_spreads = 0
        for n, spread in enumerate(spreads):
            is_enough = len(self.trials.done) >= limit and n >= fewest_spreads
            if is_enough and any(trial.fits(l1_budget) for trial in found):
                break
            is_mirrored = Spread(x=spread.y, y=spread.x) in spreads[:n]
            if is_glance and is_mirrored and found and self.best(l1_budget).cost < _SHORT_CYCLES:
                limit -= 1
                continue
            if not (sides := self._sides(spread, heavy if found else 0, l1_budget)):
                continue
            found += self._seeds(spread, sides, l1_budget)
            if self.space.has_products and spread.x and spread.y and not is_glance:
                classic = list(filter(None, [self.trials.attempt(self.space.seed(spread, _WHOLE_SHARE))]))
                self._classics += classic
                found += classic
        for answers in (*following_shards(self.space), *repeating_reductions(self.space)):
            if trial := self.trials.attempt(self.space.keeping(answers, l1_budget * 2 // 3)):
                self._local.append(trial)
                found.append(trial)
        found = sorted(
            found or filter(None, [self.trials.attempt({})]), key=lambda trial: _rank(trial, l1_budget)
        )
        return [shrink(self.space, found[0], l1_budget), *found]

    @cached_property
    def computed_operands(self) -> int:
        """Of its products."""
        operands = (value for op in ops_in(self.trials.stage, tile.MatmulOp) for value in op.operands)
        return sum(not isinstance(behind_views(value), tile.LoadOp) for value in operands)

    @cached_property
    def _burdens(self) -> Burdens:
        return Burdens(self.space)

    def _sides(self, spread: Spread, heavy: float, l1_budget: int) -> Sequence[int]:
        """Those of the starts that are worth a trial. Large blocks may leave cores idle."""
        if not heavy or not ((best := self.best(l1_budget)).fits(l1_budget) or best.is_too_long):
            return _SIDES
        most = max(heavy, (_TELLING if self.improved else _TELLING_AT_A_GLANCE) * best.cost)
        # With smaller blocks a plain product would be as on a plane, but for the multicasts.
        count = 1 if self.space.has_products and len(self.space.survey.parallel) == 2 else len(_SIDES)
        light = (
            n for n in range(count) if self._burdens.of(spread, self.space.seed(spread, _SIDES[n])) <= most
        )
        return _SIDES[next(light, len(_SIDES)) :]

    def _seeds(self, spread: Spread, sides: Sequence[int], l1_budget: int) -> Iterator[Trial]:
        """Ever smaller blocks, until they fit with nothing computed twice."""
        for largest in sides:
            blocks = self.space.seed(spread, largest)
            # A loop of one block is not spread, so a glance may have seen this plan under another name.
            if (
                self._glanced.setdefault(self._burdens.dealing(spread, blocks), spread) != spread
                and not self.improved
            ):
                return
            answers = self.space.keeping(blocks, l1_budget * 2 // 3)
            if (trial := self.trials.attempt(answers)) is None:
                return
            yield trial
            repeats = trial.survey.repeated
            if not self.space.has_products and any(r.is_kept and not r.is_read for r in repeats.values()):
                # A cheap value is sooner made again than packed and unpacked.
                yield (
                    self.trials.attempt(self.space.keeping(blocks, l1_budget * 2 // 3, only_reads=True))
                    or trial
                )
            if trial.l1_bytes > l1_budget and any(r.is_read and r.is_kept for r in repeats.values()):
                again = {self.space.key(Kind.KEEP, name): False for name, r in repeats.items() if r.is_read}
                yield (trial := self.trials.attempt({**answers, **again}) or trial)
            best = self.best(l1_budget)
            is_hopeless = best.fits(l1_budget) and trial.cost > _HOPELESS * best.cost
            is_done_once = all(r.is_read or r.is_kept for r in repeats.values())
            if is_done_once and (trial.l1_bytes <= l1_budget or is_hopeless):
                return

    def improve(self, l1_budget: int, share: float = 1, stages: int = 1) -> Trial:
        """Spend the closed-form trials of a stage that takes this `share` of its kernel's time."""
        plans, self.engine_steps = self.effort(stages).for_share(share)
        if l1_budget in self.improved:
            return self.best(l1_budget)
        self.improved.add(l1_budget)
        limit = len(self.trials.done) + (plans // 2 if self._is_following else plans)
        found = self.start(l1_budget, max(1, plans // 2))
        if self.space.is_dictated:
            return self.best(l1_budget)
        too_big = [t for t in found if l1_budget < t.l1_bytes < NEARLY_FITS * l1_budget and not t.is_too_long]
        for trial in _distinct(too_big, _spread_of)[:2]:
            best = self.best(l1_budget)
            found.append(shrink(self.space, trial, l1_budget, to_beat=best if best.fits(l1_budget) else None))
        starts = _distinct((trial for trial in found if trial.fits(l1_budget)), self._start_of)
        for trial in starts[: 1 if self._is_following else _STARTS]:
            if trial is starts[0] or trial.cost < min(
                _SECOND_START * starts[0].cost, _OUTRUN * self.best(l1_budget).cost
            ):
                Descent(self.space, trial, l1_budget, limit).run()
        return self.best(l1_budget)

    def _start_of(self, trial: Trial) -> Hashable:
        kept = (name for name, each in trial.survey.repeated.items() if each.is_kept and not each.is_read)
        is_large = any(size > _SEED for size in Moves(self.space, trial).blocks.values())
        return _spread_of(trial), is_large, *kept

    def finish(self, l1_budget: int) -> Trial:
        """Simulate the best few, then tune the winner on the engine."""
        best = self.best(l1_budget)
        if not best.fits(l1_budget) or self.engine_steps <= 0 or self._is_settled(best):
            return best
        close = [t for t in self.trials.done.values() if t.fits(l1_budget) and t.cost < _CLOSE * best.cost]
        for_tuning = self.engine_steps // 3
        self.engine_steps -= self.trials.simulate(best, most_steps=self.engine_steps * 2 / 3)
        if best.simulated is None:
            # With no time for a second run there is nothing to compare.
            return self._unconfirmed(best, l1_budget)
        ahead = self.trials.attempt((moves := Moves(self.space, best)).apply(moves.ahead_of_streams()))
        if ahead is not None:
            ahead = shrink(self.space, ahead, l1_budget)
            best = self._faster(ahead, best) if ahead.fits(l1_budget) else best
        classics = sorted((t for t in self._classics if t in close), key=lambda trial: trial.cost)
        local = [t for t in self._local if t.fits(l1_budget) and t.cost < best.best_known_cost]
        for trial in [
            *filter(None, [self._uncrossed(best)]),
            *sorted(local, key=lambda trial: trial.cost)[:1],
            *classics[:1],
            *_distinct(close, _sharing_of)[:2],
            *_distinct(close, _outline_of)[:_FINALISTS],
        ]:
            if self.engine_steps > for_tuning:
                best = self._faster(trial, best)
        while (tuned := self._tuned(best, l1_budget)) is not best:
            best = tuned
        return best

    def _unconfirmed(self, best: Trial, l1_budget: int) -> Trial:
        """A core that goes down one column keeps to a few banks. Crossed, they may have only the slow NoC."""
        key, sums = self.space.key(Kind.CROSS), ops_in(self.trials.stage, tile.ReduceOp)
        if not best.answers.get(key) or all(len(tensor_of(op.input).dims) - 1 in op.axes.data for op in sums):
            return best
        plain = self.trials.attempt(Moves(self.space, best).apply({key: False}))
        return plain if plain is not None and plain.fits(l1_budget) else best

    def _uncrossed(self, best: Trial) -> Trial | None:
        """The closed form does not see a multicast hold up the reads that crossing puts on its NoC."""
        if (key := self.space.key(Kind.CROSS)) not in best.answers:
            return None
        other = self.trials.attempt(Moves(self.space, best).apply({key: False}))
        return other if other is not None and other.cost < _CLOSE * best.best_known_cost else None

    def _tuned(self, best: Trial, l1_budget: int) -> Trial:
        for changes in Moves(self.space, best).fine():
            if self.engine_steps <= 0:
                break
            other = self.trials.attempt(Moves(self.space, best).apply(changes))
            if other is None or not other.fits(l1_budget) or other.cost >= _CLOSE * best.cost:
                continue
            # A buffer is no deeper than the times that it is filled, whatever the schedule says.
            if other.l1_bytes != best.l1_bytes or any(key.kind is not Kind.DEPTH for key in changes):
                best = self._faster(other, best)
        return best

    def _faster(self, trial: Trial, best: Trial) -> Trial:
        if trial.simulated is None:
            self.engine_steps -= self.trials.simulate(trial) + self._lowering_steps
        return trial if trial.beats(best, _NOTICEABLE, on_engine=True) else best

    def rivals(self, chosen: Trial, l1_budget: int, count: int) -> list[Trial]:
        """The next best plans, all timed on the engine."""
        others = [t for t in self.trials.done.values() if t.fits(l1_budget) and t is not chosen]
        others = sorted(others, key=lambda trial: trial.best_known_cost)[:count]
        for trial in (chosen, *others):
            self.trials.simulate(trial)
        return others

    def _is_settled(self, trial: Trial) -> bool:
        """Whether the user has left nothing to choose."""
        moves = Moves(self.space, trial)
        is_alone = len(self.trials.done) == 1 and not any(map(moves.apply, moves.fine()))
        return is_alone or self.space.is_dictated


def _rank(trial: Trial, l1_budget: int) -> tuple[bool, bool, float, float]:
    is_over = trial.l1_bytes > l1_budget
    return trial.is_too_long, is_over, trial.l1_bytes if is_over else trial.cost, trial.estimate.dram_bytes


def _distinct(trials: Iterable[Trial], kind: Callable[[Trial], Hashable]) -> list[Trial]:
    """The cheapest of each kind, cheapest first. Plans that the closed form cannot tell apart are one."""
    kinds: dict[Hashable, Trial] = {}
    for trial in sorted(trials, key=lambda trial: (trial.cost, trial.estimate.dram_bytes, trial.l1_bytes)):
        if all(other.cost < 0.9995 * trial.cost for other in kinds.values()):
            kinds.setdefault(kind(trial), trial)
    return list(kinds.values())


def _spread_of(trial: Trial) -> Spread:
    return next(cast(Spread, value) for key, value in trial.answers.items() if key.kind is Kind.SPREAD)


def _sharing_of(trial: Trial) -> Hashable:
    """What is kept, and what each core reads for itself. The closed form judges these worst."""
    return frozenset(
        key
        for key, value in trial.answers.items()
        if value is Sender.EACH or (key.kind is Kind.KEEP and value)
    )


def _outline_of(trial: Trial) -> Hashable:
    return frozenset(
        (key, value)
        for key, value in trial.answers.items()
        if key.kind in (Kind.SPREAD, Kind.MOVER, Kind.KEEP) or key.name in trial.survey.parallel
    )
