"""Which temporaries stay sharded in L1 between their stages, chosen by the residency integer program."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping

from tkc.backends.machine.engine.memory import lifetimes, tensor_l1_bytes
from tkc.base.placement import Memory
from tkc.base.residency import Infeasible, Item, Option, Point, solve
from tkc.passes.plan.homes import held_by, in_shards, place
from tkc.passes.plan.kernel_search import KernelSearch, Staging
from tkc.passes.plan.reasons import compared
from tkc.passes.plan.trial import Trial

_LARGEST_SHARE = 0.5
"""A tensor that takes more of L1 than this starves its stages' buffers."""
_HARMLESS_SHARE = 0.1
"""If all of them together take no more than this, there is nothing to trade."""
_CLEARLY = 0.85
"""Nor is there if they take more, and leave no more than this share of the time."""
_MOST_COMPARED = 100
"""Different stages. Each other set of places that is tried plans most of them again."""


def place_temporaries(search: KernelSearch, presumed: Staging) -> Staging:
    """Searches the stages in full too. Each offers its plans, large and fast or small and slow, and each
    temporary can stay or go. The answer is applied, and tightened while the real allocation is over."""
    cut, target = presumed.cut, search.kernel.target
    every = in_shards(cut, search.pins)
    search.reasons |= dict.fromkeys(map(place, every), "it would leave too little L1 for buffers")
    largest = _LARGEST_SHARE * search.l1_budget
    sharded = {name: each for name, each in every.items() if tensor_l1_bytes(each, target) <= largest}
    candidates = {place(name): storage.memory for name, storage in sharded.items()}
    twins = [second for second, first in cut.twins.items() if first in sharded]
    if len(presumed.launches) > _MOST_COMPARED and presumed.cost < math.inf:
        search.reasons |= dict.fromkeys(candidates, "the smallest are in L1, among so many stages")
        presumed.improve()
        return presumed
    in_dram = search.as_asked(presumed.answers | dict.fromkeys(map(place, every), Memory()))
    is_harmless = held_by(cut, sharded) <= _HARMLESS_SHARE * search.l1_budget
    is_better = presumed.cost < (1 if is_harmless else _CLEARLY) * in_dram.cost
    if is_better and candidates.items() <= presumed.answers.items():
        search.reasons |= dict.fromkeys(candidates, compared(presumed.cost, in_dram.cost, "DRAM"))
        presumed.improve()
        return presumed
    in_dram.improve()
    if not candidates or in_dram.cost == math.inf:
        return in_dram
    # This only prices each temporary, so they need not fit all at once.
    in_l1 = search.as_asked(in_dram.answers | candidates, [*sharded, *twins])
    in_l1.improve()
    groups = defaultdict[Hashable, list[str]](list)
    for name in sharded:
        groups[in_dram.situation(place(name))].append(name)
    sizes = {name: tensor_l1_bytes(storage, target) for name, storage in sharded.items()}
    savings = _savings(in_dram, in_l1, [*sharded, *twins])
    for second in twins:
        sizes[first := cut.twins[second]] *= 2
        savings[first] += savings[second]
    items = [*_stage_items(in_dram), *_tensor_items(in_dram, savings, groups.values(), sizes)]
    points = [Point(search.l1_budget - room) for room in in_dram.rooms]
    budget = search.l1_budget
    while True:
        try:
            chosen = solve(points, items, budget)
        except Infeasible:
            return in_dram
        staying = (names[: int(chosen[f"tensor {names[0]}"])] for names in groups.values())
        kept = {place(name): sharded[name].memory for names in staying for name in names}
        applied = search.as_asked(in_dram.answers | kept)
        applied.improve()
        if applied.cost < math.inf:
            break
        budget -= search.l1_budget // 16
    # A large tensor loses if few cores hold what a stage reads at once, and that hides the others' gain.
    small = {
        key: home for key, home in kept.items() if sizes[key.name] <= _HARMLESS_SHARE * search.l1_budget / 4
    }
    if applied.cost >= in_dram.cost and 0 < len(small) < len(kept):
        applied, kept = search.as_asked(in_dram.answers | small), small
        applied.improve()
    best = min(applied, in_dram, key=lambda staging: staging.cost)
    for key in candidates:
        is_kept = best is applied and key in kept
        reason = (
            compared(applied.cost, in_dram.cost, "DRAM")
            if is_kept
            else "its L1 is worth more to other things"
        )
        search.reasons[key] = reason
    return best


def _savings(in_dram: Staging, in_l1: Staging, names: Collection[str]) -> dict[str, float]:
    """What L1 saves a stage is put down to its temporaries in proportion to their sizes."""
    savings = dict.fromkeys(names, 0.0)
    for slow, fast in zip(in_dram.stages, in_l1.stages, strict=True):
        lean, back = in_l1.best(fast.found), slow.renaming.inverse()
        same_in_dram = slow.found.trials.attempt(back.answers(fast.renaming.answers(lean.answers))) or lean
        sizes = {name: in_dram.cut.storages[name].bytes for name in slow.tensors if name in names}
        for name, size in sizes.items():
            savings[name] += max(0.0, same_in_dram.cost - lean.cost) * size / sum(sizes.values())
    return savings


def _stage_items(in_dram: Staging) -> Iterator[Item]:
    """Each stage's plans that no other beats in both time and L1, with every temporary in DRAM."""
    for number, (search, budget) in enumerate(in_dram.budgets.items()):
        front: list[Trial] = []
        for trial in sorted(search.trials.done.values(), key=lambda trial: trial.cost):
            if trial.fits(budget) and (not front or trial.l1_bytes < front[-1].l1_bytes):
                front.append(trial)
        at = [n for n, stage in enumerate(in_dram.stages) if stage.found is search]
        options = [
            Option(str(k), len(at) * t.cost, dict.fromkeys(at, t.l1_bytes)) for k, t in enumerate(front)
        ]
        yield Item(f"stage {number}", options)


def _tensor_items(
    in_dram: Staging, savings: Mapping[str, float], groups: Iterable[list[str]], sizes: Mapping[str, int]
) -> Iterator[Item]:
    """The same temporary of every layer is one item, of which the first so many stay. Else the layers
    would all differ, and the solver would try every permutation of them."""
    lives = lifetimes(in_dram.uses, ())
    for names in groups:
        options, held = list[Option](), Counter[int]()
        for count in range(len(names) + 1):
            options.append(Option(str(count), sum(savings[name] for name in names[count:]), dict(held)))
            for name in names[count : count + 1]:
                held.update(dict.fromkeys(lives.get(name, ()), sizes[name]))
        yield Item(f"tensor {names[0]}", options)
