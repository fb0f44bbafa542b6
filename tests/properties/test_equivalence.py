"""Random kernels have every property, and each property can fail."""

import itertools

import numpy as np
import pytest
from properties import campaigns

from tkc.backends.machine.engine import RandomClock
from tkc.backends.numpy.memory import Memory
from tkc.dialects import cb
from tkc.dialects.base import ops_in
from tkc.passes.base import erase
from tkc.passes.device.split_threads import SplitThreads
from tkc.tools.fuzz import properties
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.properties import Failure, check

DIFFERENCE = Case("kernel main(a: f32[40, 70], b: f32[70]) -> (y: f32[40, 70]) { y = a - b }\n")


@pytest.mark.parametrize(
    "campaign", [campaigns.any_kernels, pytest.param(campaigns.products, marks=pytest.mark.slow)]
)
def test_every_property_holds(campaign):
    findings = campaign(shrink_seconds=30)
    assert not findings.failures, "\n".join(case.as_file(str(why)) for case, why in findings.failures)
    assert sum(not each.was_refused for each in findings.passed) >= 9
    assert findings.after_every_pass >= 1


def failure_of(case, every_pass=True):
    with pytest.raises(Failure) as caught:
        check(case, every_pass)
    return caught.value.step, caught.value.summary


def test_ir_that_changes_when_parsed_is_noticed(monkeypatch):
    parse_ir = properties.parse_ir
    monkeypatch.setattr(properties, "parse_ir", lambda text: parse_ir(text.replace("@a", "@other")))
    assert failure_of(DIFFERENCE) == ("after the front end", "the IR does not parse back to itself")


def test_bits_that_depend_on_the_interleaving_are_noticed(monkeypatch):
    start, results = RandomClock.__init__, Memory.results

    def start_and_disturb(clock, seed):
        start(clock, seed)
        monkeypatch.setattr(Memory, "results", lambda memory: {"y": results(memory)["y"] * (1 + 2**-23)})

    monkeypatch.setattr(RandomClock, "__init__", start_and_disturb)
    assert failure_of(DIFFERENCE, False) == ("sim, interleaved at random", "the bits changed")


def test_a_case_with_a_wide_bound_is_run_on_sparse_data_too(monkeypatch):
    chain = Case("kernel main(a: f32[96, 96]) -> (y: f32[96, 96]) { y = a @ a @ a }\n", grid=(1, 1))
    results = Memory.results
    monkeypatch.setattr(Memory, "results", lambda memory: {"y": results(memory)["y"] * 1.01})
    with pytest.raises(Failure, match="with sparse data"), np.errstate(over="ignore"):
        check(chain, every_pass=False)


def test_output_that_the_checker_refuses_is_noticed(monkeypatch):
    split = SplitThreads.rewrite

    def split_and_lose_a_push(self, program):
        split(self, program)
        erase(ops_in(program, cb.PushOp)[0])

    monkeypatch.setattr(SplitThreads, "rewrite", split_and_lose_a_push)
    step, _ = failure_of(DIFFERENCE, False)
    assert step == "in the pass that follows allocate"


def test_a_plan_that_does_not_come_back_is_noticed(monkeypatch):
    emit, serial = properties.emit, itertools.count()
    monkeypatch.setattr(properties, "emit", lambda module: emit(module) | {"serial": next(serial)})
    assert failure_of(DIFFERENCE) == ("the plan, given back", "the C++ changed")
