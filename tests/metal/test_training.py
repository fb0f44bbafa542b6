"""Derived kernels and whole steps on tt-metal. Under `build-only` nothing runs, but memory is allocated."""

import os
from itertools import count

import numpy as np
import pytest
from support.command import tkc as command
from train.stacks import EXAMPLES, default_schedules

import tkc
from tkc.backends.tensix import launch
from tkc.frontends import reference
from tkc.frontends.grad import backward_source
from tkc.frontends.tk import parse
from tkc.runtime.arrays import relative_error
from tkc.runtime.driver import read_source
from tkc.runtime.train.devices import Card

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

RUNS = os.environ.get("TKC_RIG_MODE") != "build-only"
ADAMW = EXAMPLES / "adamw.tk"


def test_swiglus_backward(tmp_path):
    source, dims = read_source(EXAMPLES / "swiglu.tk"), {"M": 100, "D": 70, "H": 200}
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


STEP = """
kernel layer(x: bf16[40, 32], gain: bf16[32], w: bf16[32, 32]) -> (y: bf16[40, 32]) { y = tanh(x * gain @ w) }
kernel loss(y: bf16[40, 32]) -> (loss: f32[]) { loss = sum(y * y) }
"""


def allocated_bytes():
    view = ttnn.get_memory_view(launch.default_device(), ttnn.BufferType.DRAM)
    return view.total_bytes_allocated_per_bank * view.num_banks


def test_a_step_in_the_least_dram_is_right_and_the_allocator_peaks_as_estimated(tmp_path, monkeypatch):
    (file := tmp_path / "step.tk").write_text(STEP)
    normal, heights, generic_op = np.random.default_rng(0).normal, [], ttnn.generic_op
    x, weights = normal(size=(40, 32)), [{"gain": normal(size=32), "w": normal(0, 0.2, (32, 32))}] * 3

    def stack(backend, budget):
        layers, adamw = [tkc.load(file, "layer", backend=backend, grid=(1, 1))] * 3, tkc.load(ADAMW)
        return tkc.Stack(layers, weights, loss=tkc.load(file, "loss"), optimiser=adamw, dram_budget=budget)

    def watched(*arguments):
        heights.append(allocated_bytes())
        return generic_op(*arguments)

    with default_schedules():
        with pytest.raises(tkc.KernelError, match="smallest budget") as refusal:
            stack("ttnn", 0)
        tight, on_host = stack("ttnn", refusal.value.smallest), stack("numpy", None)
    assert tight.plan["layers"][1]["activations"]["x"] == "offload"
    losses = [tight.step(x, lr=0.01)]
    between, peak = allocated_bytes(), tight.plan["peak"]
    monkeypatch.setattr(ttnn, "generic_op", watched)
    losses += [tight.step(x, lr=0.01) for _ in range(2)]
    resident = peak["parameters_bytes"] + peak["optimiser_bytes"]
    assert resident + max(heights) - between == tight.plan["dram_peak_bytes"] == refusal.value.smallest
    assert allocated_bytes() == between
    if RUNS:
        assert losses == pytest.approx([on_host.step(x, lr=0.01) for _ in range(3)], rel=1e-2)
        for name, wanted in on_host.parameters[0].items():
            assert relative_error(tight.parameters[0][name], wanted) < 3e-2


def test_the_link_is_timed_in_each_direction():
    ticks = count()
    link = Card().measured_link(side=250, clock=lambda: next(ticks) * 140e-6)
    assert (link.to_host, link.to_device) == pytest.approx((1, 1))


def test_an_index_out_of_range_in_the_batch_is_refused(tmp_path):
    (tmp_path / "k.tk").write_text(
        """kernel layer(x: bf16[4, 8], w: bf16[8], table: bf16[5, 8], at: i32[4]) -> (y: bf16[4, 8]) {
            y = x * w + table[at]
        }"""
    )
    np.save(tmp_path / "at.npy", [0, 1, 5, 2])
    options = f"--wrt w --grid 1x1 --steps 1 --backend ttnn --in at={tmp_path}/at.npy".split()
    assert (
        "index 5, from `at`, is out of range" in command("train", tmp_path / "k.tk", *options, status=1).err
    )
