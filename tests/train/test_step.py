"""Steps that run: their numbers against float64, and their memory against the estimate."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from train.stacks import LAYERS, Stacks, weights_for

import tkc
from tkc.frontends import reference
from tkc.frontends.grad import backward_source
from tkc.frontends.tk import parse
from tkc.runtime.arrays import relative_error
from tkc.runtime.driver import Options, read_source
from tkc.runtime.train import devices
from tkc.runtime.train.layers import Definition, assemble
from tkc.runtime.train.step import LayerPlan

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    return Stacks(tmp_path_factory.mktemp("kernels"))


def test_the_example_tracks_float64_under_both_plans():
    example = runpy.run_path(EXAMPLES / "training/train.py")
    data = example["problem"](tokens=32, width=32, hidden=64, layers=3)
    wanted = example["train_in_float64"](*data, steps=5)
    (roomy, kept), (tight, squeezed) = example["train_with_tkc"](*data, "sim", steps=5, grid=(1, 1))
    assert wanted[-1] < 0.8 * wanted[0]
    assert kept == pytest.approx(wanted, rel=3e-3)
    assert squeezed == pytest.approx(wanted, rel=3e-3)
    made = [
        {*(c for layer in each.plan["layers"][:-1] for c in layer["activations"].values())}
        for each in (roomy, tight)
    ]
    assert made[0] == {"keep"}
    assert made[1] >= {"recompute", "offload"}


def host_peak(stack, x, inputs):
    """From the arrays that the run really holds, and the temporaries that its manifests list."""
    heights, perform = [], devices.Run.perform

    def watched(run, actions):
        for action in actions:
            perform(run, [action])
            held = [*run.state.items(), *run.on_device.items()]
            heights.append(sum(allocated(array.shape, tensor.dtype) for tensor, array in held))
            if program := getattr(action[1], "program", None):
                heights[-1] += temporaries(program)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices.Run, "perform", watched)
        stack.step(x, **inputs)
    return max(heights)


def allocated(shape, dtype):
    *batch, rows, cols = (1, 1, *shape)
    pages = math.prod(batch) * math.ceil(rows / 32) * math.ceil(cols / 32)
    return math.ceil(pages / 12) * 12 * {"bf16": 2048, "f32": 4096, "i32": 4096}[dtype]


def temporaries(program):
    manifest = program.executable.on_device._launcher.manifest
    uses = [
        {a.get("tensor") for kernel in each["kernels"] for a in kernel["arguments"]}
        for each in manifest["programs"]
    ]
    own = [
        each
        for each in manifest["tensors"]
        if (each["role"], each["memory"]["kind"]) == ("temporary", "dram")
    ]
    return max(
        sum(
            allocated(each["stored_shape"], each["dtype"])
            for each in own
            if each["name"] in set().union(*uses[: n + 1]) & set().union(*uses[n:])
        )
        for n in range(len(uses))
    )


@pytest.mark.slow
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(
    names=st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=5),
    optimised=st.booleans(),
    rate=st.sampled_from([0.01, 30, 1e4]),
    share=st.floats(0, 1.1),
)
def test_the_estimated_peak_is_the_executed_one_and_within_the_budget(stacks, names, optimised, rate, share):
    stack, budget = stacks.within(share, names, optimised, rate)
    assert host_peak(stack, *stacks.data) == stack.plan["dram_peak_bytes"] <= budget


@pytest.mark.parametrize("share", [None, 0, 0.3, 0.6])
def test_gradients_are_those_of_float64_under_any_plan(stacks, share):
    names = [*LAYERS, *LAYERS]
    stack, _ = stacks.within(share, names, optimised=False, rate=1e4 if share == 0.3 else 0.01)
    x, inputs = stacks.data
    loss = stack.step(x, **inputs)
    wanted_loss, wanted = stacks.in_float64(names)
    assert loss == pytest.approx(wanted_loss, rel=5e-3)
    for found, own in zip(stack.gradients, wanted, strict=True):
        assert found.keys() == own.keys()
        assert max(relative_error(found[name], own[name]) for name in own) < 3e-2


def test_the_optimiser_updates_any_rank_keeps_its_own_precision_and_leaves_the_rest(stacks):
    """AdamW's first step moves each weight by the rate, which is here far less than bf16 can hold."""
    stack = stacks.make(["normed"], optimised=True, wrt=["gain", "mix"])
    before = stack.parameters[0]
    stack.step(stacks.data[0], **stacks.data[1], lr=1e-5, decay=0, **{"adamw.eps": 1e-12})
    after, gradients = stack.parameters[0], stacks.in_float64(["normed"])[1][0]
    for name in ("gain", "mix"):
        assert np.abs(after[name] - before[name]) == pytest.approx(1e-5, rel=0.05)
        assert np.mean(np.sign(before[name] - after[name]) == np.sign(gradients[name])) > 0.95
    assert np.array_equal(after["w"], before["w"])
    assert stack.gradients == [{}]


@pytest.mark.parametrize(("target", "mib"), [("p150", 768), ("n150", 768.375)])
def test_six_nanollama3_blocks_that_save_nothing_hold_768_mib_less(target, mib):
    """The n150 has 12 banks, and rounds each 32 MiB up by 8 pages."""
    block = Definition(read_source(EXAMPLES / "swiglu.tk"), Options(defines={"M": 16384}, target=target))
    layers = assemble([block] * 6, [{}] * 6).layers
    assert [each.shape for each in layers[0].variants[0].saved] == [(16384, 1024)] * 4
    every, none = (sum(LayerPlan.keeping(e, e.variants[n]).kept_bytes for e in layers) for n in (0, -1))
    assert every - none == mib * 2**20


@pytest.mark.parametrize(
    "body",
    [
        "s = x @ w; y = where(s == max(s, axis=-1, keepdims=true) * 1.0, s * s, 0)",
        "s = x @ w; y = x * max(s * s, axis=-1, keepdims=true)",
        "s = 50 * (x @ w); y = (s - floor(s)) * x * tanh(x)",
    ],
)
def test_what_rounding_would_break_is_not_saved(tmp_path, body):
    text = f"kernel k(x: bf16[32, 32], w: bf16[32, 32]) -> (y: bf16[32, 32]) {{ {body} }}"
    (tmp_path / "k.tk").write_text(text)
    (tmp_path / "sum.tk").write_text("kernel total(y: bf16[32, 32]) -> (loss: f32[]) { loss = sum(y) }")
    x, w = np.random.default_rng(1).normal(size=(2, 32, 32))
    stack = tkc.Stack(
        [tkc.load(tmp_path / "k.tk", backend="numpy")], [{"w": w}], loss=tkc.load(tmp_path / "sum.tk")
    )
    stack.step(x)
    derived = parse(backward_source(source := parse(text), source.pick_kernel(), {}))
    wanted = reference.evaluate(
        derived, derived.pick_kernel(), {}, {"x": x, "w": w, "d_y": np.ones((32, 32))}, {}
    )
    assert relative_error(stack.gradients[0]["w"], wanted["d_w"]) < 0.1


def test_a_step_that_is_refused_changes_nothing(stacks):
    stack, (x, inputs) = stacks.make(["gated", "normed"], optimised=True), stacks.data
    before = stack.parameters
    for given_x, others, message in [
        (x[:5], inputs, r"`x` should be \[40, 32\], but was given \[5, 32\]"),
        (x, {}, "needs a value for `labels`"),
        (x, inputs | {"labels": inputs["labels"] + 0.5}, "`labels` is i32"),
        (x, inputs | {"lrr": 1}, "did you mean `lr`"),
        (x, inputs | {"lr": "fast"}, "`lr` is a scalar"),
        (x, inputs | {"eps": 1}, "name it as normed.eps or adamw.eps"),
    ]:
        with pytest.raises(tkc.KernelError, match=message):
            stack.step(given_x, **others)
    np.testing.assert_equal(stack.parameters, before)


def test_what_cannot_be_stacked_is_refused(stacks):
    gated, weights = stacks.kernels["gated"], weights_for(["gated"])
    for layers, parameters, options, message in [
        (gated, weights, {}, "a list of kernels"),
        ([gated] * 2, weights, {}, "a dict of parameters for each"),
        (["gated.tk"], weights, {}, "not of str"),
        ([gated], [{}], {}, "`gated` takes w1, w3, w2"),
        ([gated], weights, {"wrt": ["w11"]}, "did you mean `w1`"),
        ([gated], weights, {"loss": gated}, "a loss is one number"),
        ([gated], weights, {"optimiser": stacks.adamw}, "needs a loss"),
        ([gated], weights, {"loss": stacks.loss, "optimiser": gated}, "the form of an optimiser"),
        ([gated], weights, {"loss": stacks.adamw}, "cannot be a loss"),
        ([gated], weights, {"dram_budget": "1G"}, "whole number of bytes"),
        ([gated], weights, {"host_bandwidth": 0}, "positive number"),
        ([gated], weights, {"host_bandwidth": "measure"}, "no host link to measure"),
    ]:
        with pytest.raises(tkc.KernelError, match=message):
            tkc.Stack(layers, parameters, **options)


def test_with_a_loss_the_first_layer_gives_its_input_no_gradient(stacks):
    first, second, _ = stacks.make(["gated", "gated"], optimised=False)._assembly.layers
    assert ["d_x" in layer.variants[0].backward.tensors for layer in (first, second)] == [False, True]
