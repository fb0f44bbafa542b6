"""The planner's choices: they fit, obey, repeat, and lose to no plain alternative. Times are modelled."""

import itertools
import re

import pytest
from acceptance.case import example
from plan.plans import answer, schedule, statements, timing
from support.command import tkc

from tkc.backends.tensix.emit import emit
from tkc.base.diagnostics import KernelError
from tkc.base.placement import Memory
from tkc.base.schedule import Kind

MATMUL = example("matmul").sized(M=256, K=256, N=256).using(grid=(2, 2))
SWIGLU = example("swiglu").sized(M=128, D=64, H=256).using(grid=(2, 2))
SOFTMAX = example("softmax").sized(M=256, N=500).using(grid=(2, 2))
CASES = {"matmul": MATMUL, "swiglu": SWIGLU, "softmax": SOFTMAX}


@pytest.mark.parametrize("name", CASES)
def test_a_printed_plan_compiles_to_the_same_bytes(name):
    case = CASES[name]
    assert emit(case.pinning(statements(case)).module) == emit(case.module)


def test_a_whole_plan_gains_nothing_that_it_leaves_unsaid():
    case = MATMUL.sized(M=512)
    printed = statements(case)
    assert "strips" in printed
    without = re.sub(r"(strips|assist) c = \d+", "", printed)
    assert {Kind.STRIPS, Kind.ASSIST}.isdisjoint(key.kind for key in schedule(case.pinning(without)).answers)


@pytest.mark.parametrize("name", CASES)
def test_every_choice_has_a_reason(name):
    plan = schedule(CASES[name])
    assert [key for key in plan.answers if not plan.reasons.get(key)] == []


def test_the_search_is_close_to_the_best_of_an_enumeration():
    small = MATMUL.sized(M=128, K=128, N=128)
    spreads = "M over y, N over x", "M over all"
    rest = "subblock 1x4; recompute a, b; mover a = writer, b = reader; depth a = 2, b = 2, c = 2"
    times = [
        timing(small.pinning(f"spread {spread}; block M = {m}, N = {n}, K = {k}; {rest}")).modelled_us
        for spread, m, n, k in itertools.product(spreads, (1, 2), (1, 2), (1, 4))
    ]
    assert max(times) > 1.5 * min(times)
    assert timing(small).modelled_us <= 1.03 * min(times)


def test_pins_are_obeyed_and_the_rest_is_chosen():
    case = MATMUL.pinning("block K = 1; spread N over all")
    assert answer(case, "c", Kind.BLOCK, "K") == 1
    assert answer(case, "c", Kind.SPREAD).all == ("N",)
    assert answer(case, "c", Kind.BLOCK, "M") is not None
    assert timing(case).modelled_us > timing(MATMUL).modelled_us


def test_an_intermediate_that_fits_stays_out_of_dram():
    assert timing(SWIGLU).dram_write_bytes == 2 * 128 * 64


def test_a_spilled_value_is_sharded_in_l1_only_while_there_is_room():
    spilled = SWIGLU.pinning("spill h; spread M over all; block M = 1, D = 1, H = 1")
    assert answer(spilled, "", Kind.PLACE, "h").shards is not None
    assert answer(spilled.using(l1_budget=30_000), "", Kind.PLACE, "h") == Memory()


def test_the_l1_budget_holds():
    budget = 40_000
    assert timing(SWIGLU).l1_peak_bytes > budget
    assert timing(SWIGLU.using(l1_budget=budget)).l1_peak_bytes <= budget


def test_a_budget_too_small_is_refused_with_one_that_works():
    with pytest.raises(KernelError) as refusal:
        timing(MATMUL.using(l1_budget=4096))
    least = int(refusal.value.diagnostics[0].help.split()[-1])
    assert timing(MATMUL.using(l1_budget=least)).l1_peak_bytes <= least


def test_runners_up_are_other_schedules_with_their_times(tmp_path):
    source = tmp_path / "matmul.tk"
    source.write_text(MATMUL.text)
    options = source, "--grid", "2x2", "-DM=256", "-DK=256", "-DN=256", "--json"
    ranking = tkc("plan", *options, "--top", 3).json
    plans = [ranking, *ranking["runners_up"]]
    assert len({str([choice["value"] for choice in plan["choices"]]) for plan in plans}) == 3
    assert ranking["schedule"] == tkc("plan", *options).json["schedule"]
    (tmp_path / "third.tks").write_text(plans[2]["schedule"])
    profile = tkc("profile", *options, "--schedule", tmp_path / "third.tks").json
    assert profile["modelled_us"] == pytest.approx(plans[2]["modelled_us"], rel=0.02)
