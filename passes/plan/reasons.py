"""Why each answer of a stage's plan is what it is, from the trials that the search made."""

from __future__ import annotations

import math

from tkc.base.schedule import Key, Kind
from tkc.base.schedule.writer import spell
from tkc.passes.plan.search import StageSearch
from tkc.passes.plan.trial import Trial
from tkc.passes.tiling.outline import Renaming

_UNTRIED = {
    Kind.GRID: "the cores that it may use",
    Kind.SPREAD: "the outermost parallel loops",
    Kind.DEAL: "neighbouring cores take neighbouring blocks",
    Kind.BLOCK: "it pads the loop least",
    Kind.SUBBLOCK: "it keeps the FPU busiest",
    Kind.FIDELITY: "the fewest phases that the precision allows",
    Kind.DST: "as the precision asks",
    Kind.KEEP: "it is needed more than once",
    Kind.MOVER: "NoC 0 reads fastest; what a row of cores shares uses NoC 1",
    Kind.DEPTH: "one block moves while another is used",
    Kind.STRIPS: "the first is on its way while the rest are finished",
    Kind.ASSIST: "NoC 0 is idle once the operands have arrived",
    Kind.SENDER: "the edge core needs no loopback",
    Kind.TURNS: "one data mover would do most of the work",
    Kind.BATCH: "its sender waits for the banks only once",
    Kind.CROSS: "one NoC alone would be slower than DRAM",
    Kind.LINKED: "the flag follows the data on one path",
}

_OUTLINE = frozenset({Kind.GRID, Kind.SPREAD, Kind.BLOCK, Kind.KEEP})
"""These are compared with any plan. The other answers are details of one outline."""

_SAME = Renaming({}, {})


def explain(search: StageSearch, chosen: Trial, l1_budget: int, renaming: Renaming = _SAME) -> dict[Key, str]:
    return {
        renaming.key(key): renaming.text(_reason(search, chosen, key, l1_budget)) for key in chosen.answers
    }


def compared(cost: float, other: float, alternative: str) -> str:
    if not math.isfinite(other):
        return f"{alternative} does not fit"
    loss = other / cost - 1
    return f"{alternative} is no better" if loss < 0.005 else f"{alternative} costs {loss:.0%} more"


def _reason(search: StageSearch, chosen: Trial, key: Key, l1_budget: int) -> str:
    """How the best trial with another answer did."""
    others = [
        t
        for t in search.trials.done.values()
        if t.answers.get(key, chosen.answers[key]) != chosen.answers[key]
    ]
    if not others:
        return _UNTRIED.get(key.kind, "")

    def ratio(other: Trial) -> float:
        if not other.fits(l1_budget):
            return math.inf
        on_engine = other.simulated is not None and chosen.simulated is not None
        return other.best_known_cost / chosen.best_known_cost if on_engine else other.cost / chosen.cost

    def is_comparable(other: Trial) -> bool:
        """Whether the difference in cost can be put down to this answer."""
        outline = (each for each in chosen.answers.items() if each[0].kind in _OUTLINE)
        return key.kind in _OUTLINE or all(other.answers.get(each, same) == same for each, same in outline)

    # What the engine has timed outranks what only the closed form has.
    rival = min(others, key=lambda other: (not is_comparable(other), other.simulated is None, ratio(other)))
    value = rival.answers[key]
    alternative = ("keeping it" if value else "redoing it") if key.kind is Kind.KEEP else f"`{spell(value)}`"
    if not is_comparable(rival):
        return f"no plan tried with {alternative} is better"
    return compared(1.0, ratio(rival), alternative)
