"""A reason blames an answer only for what that answer costs."""

from types import SimpleNamespace

from tkc.base.schedule import Key, Kind
from tkc.passes.plan.reasons import explain

BLOCK, DEPTH = Key("y", Kind.BLOCK, "M"), Key("y", Kind.DEPTH, "x")


def trial(block, depth, cost, simulated=None):
    return SimpleNamespace(
        answers={BLOCK: block, DEPTH: depth},
        cost=cost,
        simulated=simulated,
        best_known_cost=simulated or cost,
        fits=lambda budget: True,
    )


def reasons(*trials):
    search = SimpleNamespace(trials=SimpleNamespace(done=dict(enumerate(trials))))
    return explain(search, trials[0], l1_budget=1)


CHOSEN, SMALLER = trial(8, 1, 100, simulated=100), trial(4, 2, 120, simulated=125)


def test_a_detail_is_compared_with_a_plan_of_the_same_blocks():
    assert reasons(CHOSEN, SMALLER, trial(8, 2, 103)) == {
        BLOCK: "`4` costs 25% more",
        DEPTH: "`2` costs 3% more",
    }


def test_with_no_such_plan_no_figure_is_given():
    assert reasons(CHOSEN, SMALLER)[DEPTH] == "no plan tried with `2` is better"
