"""The residency solver, against brute force and on cases small enough to work by hand."""

import itertools
import random
import subprocess
import sys

import pytest

from tkc.base.residency import Infeasible, Item, Option, Point, peak, solve


def random_problem(rng, scale):
    count = rng.randint(1, 5)

    def window():
        start = rng.randrange(count)
        return range(start, rng.randint(start, count))

    def option(name):
        size = rng.randint(0, 6) * scale + rng.randint(0, 2)
        return Option(name, rng.randint(0, 3), dict.fromkeys(window(), size))

    points = [Point(rng.randint(0, 5) * scale) for _ in range(count)]
    items = [
        Item(f"v{n}", [option(f"o{k}") for k in range(rng.randint(1, 3))]) for n in range(rng.randint(0, 6))
    ]
    return points, items


def random_chain(rng, scale):
    count = rng.randint(1, 5)

    def option(name, own):
        held = dict.fromkeys(range(own, count), rng.randint(0, 4) * scale) | {own: rng.randint(0, 8) * scale}
        return Option(name, rng.randint(0, 3) / 10, held)

    items = [Item(f"v{n}", [option(f"o{k}", n) for k in range(rng.randint(1, 3))]) for n in range(count)]
    return [Point(rng.randint(0, 2)) for _ in items], items[::-1]


@pytest.mark.parametrize("scale", [1, 1 << 30])
@pytest.mark.parametrize("problem", [random_problem, random_chain])
def test_matches_brute_force_at_each_budget_that_matters(problem, scale):
    rng = random.Random(scale)
    for _ in range(40):
        points, items = problem(rng, scale)
        plans = [
            (round(sum(option.time for option in chosen), 9), peak(points, chosen), chosen)
            for chosen in itertools.product(*(item.options for item in items))
        ]
        peaks = sorted({plan[1] for plan in plans})
        with pytest.raises(Infeasible) as refusal:
            solve(points, items, peaks[0] - 1)
        assert refusal.value.smallest == peaks[0]
        for budget in {peaks[0], max(peaks[0], rng.choice(peaks) - 1), peaks[-1]}:
            # `min` takes the first of equals, and `product` counts in order of preference.
            best = min((plan for plan in plans if plan[1] <= budget), key=lambda plan: plan[0])
            assert list(solve(points, items, budget).values()) == [option.name for option in best[2]]


def test_the_first_of_many_equal_items_are_kept():
    items = [Item(f"v{n}", [Option("keep", held={0: 3}), Option("redo", 1e-7)]) for n in range(40)]
    assert list(solve([Point(1)], items, 53).values()) == ["keep"] * 17 + ["redo"] * 23


def test_highs_is_not_imported_when_the_cheapest_choice_fits():
    script = (
        "import sys; from tkc.base.residency import *;"
        "print(solve([Point()], [Item('v', [Option('keep', held={0: 1})])], 1), 'highspy' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout == "{'v': 'keep'} False\n"


@pytest.mark.parametrize("first", ["theirs(); ours()", "ours(); theirs(0)"])
def test_the_process_may_use_highs_with_any_number_of_threads(first):
    script = f"""
import highspy
from tkc.base.residency import *
def theirs(threads=3):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False), highs.setOptionValue("threads", threads), highs.addVar(0, 1)
    assert highs.run().name == "kOk"
def ours():
    items = [Item(name, [Option("keep", held={{0: 1}}), Option("redo", 1)]) for name in "ab"]
    assert solve([Point()], items, 1) == {{"a": "keep", "b": "redo"}}
{first}"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_failed_solve_is_not_read_as_infeasible(monkeypatch):
    monkeypatch.setattr("highspy.Highs.run", lambda self: None)
    items = [Item(name, [Option("keep", held={0: 1}), Option("redo", 1)]) for name in "ab"]
    with pytest.raises(RuntimeError, match="HiGHS failed"):
        solve([Point()], items, 1)


def test_a_point_outside_the_schedule_is_refused():
    with pytest.raises(ValueError, match="not in the schedule"):
        solve([Point()], [Item("v", [Option("keep", held={-1: 1})])], 1)


def test_a_long_chain_of_equal_items_needs_no_branching(monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    sizes, count = {"keep": (5, 0), "half": (3, 1), "redo": (0, 3)}, 90
    items = [
        Item(
            f"v{n}",
            [Option(way, us, dict.fromkeys(range(n, count), size)) for way, (size, us) in sizes.items()],
        )
        for n in reversed(range(count))
    ]
    assert list(solve([Point()] * count, items, 225).values()) == ["half"] * 75 + ["redo"] * 15
    assert list(solve([Point()] * count, items, 300).values()) == ["keep"] * 15 + ["half"] * 75
