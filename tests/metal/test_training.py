"""Derived kernels and whole steps on tt-metal. Under `build-only` nothing runs, but memory is allocated."""

import os
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from train.stacks import Stacks, default_schedules

import tkc
from tkc import reference
from tkc.arrays import relative_error
from tkc.backends.tensix import launch
from tkc.driver import read_source
from tkc.frontend import parse
from tkc.grad import backward_source
from tkc.train.devices import Card

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

RUNS = os.environ.get("TKC_RIG_MODE") != "build-only"


def test_swiglus_backward(tmp_path):
    source, dims = (
        read_source(Path(__file__).parents[2] / "examples/swiglu.tk"),
        {"M": 100, "D": 70, "H": 200},
    )
    text = backward_source(source, source.pick_kernel(), dims, defaults=dims)
    (tmp_path / "backward.tk").write_text(text)
    normal = np.random.default_rng(0).normal
    inputs = {name: normal(size=(100, 70)) for name in ("x", "d_y")}
    inputs |= {
        "w1": normal(0, 0.12, (70, 200)),
        "w3": normal(0, 0.12, (70, 200)),
        "w2": normal(0, 0.07, (200, 70)),
    }
    found = tkc.load(tmp_path / "backward.tk", backend="ttnn", grid=(2, 2))(**inputs)
    wanted = reference.evaluate(derived := parse(text), derived.pick_kernel(), dims, inputs, {})
    assert [each.shape for each in found] == [each.shape for each in wanted.values()]
    errors = list(map(relative_error, found, wanted.values()))
    assert not RUNS or max(errors) < 8e-3


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    with default_schedules():
        yield Stacks(tmp_path_factory.mktemp("kernels"), "ttnn")


def allocated_bytes():
    view = ttnn.get_memory_view(launch.default_device(), ttnn.BufferType.DRAM)
    return view.total_bytes_allocated_per_bank * view.num_banks


@pytest.mark.parametrize(("layer", "share", "optimised"), [("gated", None, False), ("normed", 0, True)])
def test_a_step_is_right_and_the_allocator_peaks_as_estimated(stacks, monkeypatch, layer, share, optimised):
    names, (x, inputs) = [layer] * 3, stacks.data
    stack, budget = stacks.within(share, names, optimised, rate=30)
    stack.step(x, **inputs, **({"lr": 0} if optimised else {}))
    heights, generic_op, between = [], ttnn.generic_op, allocated_bytes()

    def watched(*arguments):
        heights.append(allocated_bytes())
        return generic_op(*arguments)

    monkeypatch.setattr(ttnn, "generic_op", watched)
    loss, peak = stack.step(x, **inputs), stack.plan["peak"]
    resident = peak["parameters_bytes"] + peak["optimiser_bytes"]
    assert resident + max(heights) - between == stack.plan["dram_peak_bytes"] <= budget
    assert allocated_bytes() == between
    if RUNS:
        wanted_loss, wanted = stacks.in_float64(names)
        assert loss == pytest.approx(wanted_loss, rel=5e-3)
        for found, own in zip(stack.gradients, wanted, strict=True):
            assert len(found) == (0 if optimised else len(own))
            assert all(relative_error(found[name], own[name]) < 3e-2 for name in found)
        assert not optimised or stack.step(x, **inputs) < loss


def test_the_link_is_timed_in_each_direction():
    ticks = count()
    link = Card().measured_link(side=250, clock=lambda: next(ticks) * 140e-6)
    assert (link.to_host, link.to_device) == pytest.approx((1, 1))
