"""Other people's plans are real programs, and do what their authors' do."""

import numpy as np
import pytest
from peers import matmul, swiglu
from peers.plan import as_written

from tkc.backends.machine.engine.instances import locate, tile_runs_of
from tkc.backends.machine.engine.proof import check_kernel
from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.sim import simulate
from tkc.base.formats import DType, Fidelity
from tkc.base.rounding import round_to
from tkc.dialects import noc
from tkc.dialects.base import ops_in
from tkc.dialects.tile import kernel_of

PROBLEM = matmul.Problem("n150", (3, 2), 128, 384, 192, DType.BF16, Fidelity.HIFI4)
CONFIG = matmul.Config(per_core=(2, 2), block=(2, 2), depth=2, subblock=(1, 2))


def error(plan, reference, **shapes):
    module, rng = plan.lower(), np.random.default_rng(0)
    check_kernel(module)
    inputs = {
        name: round_to(rng.standard_normal(shape) / np.sqrt(shape[0]), DType.BF16)
        for name, shape in shapes.items()
    }
    (result,) = simulate(module, inputs, {}).outputs.values()
    expected = reference(**inputs)
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("sharded", ["", "ac", "abc"])
def test_the_matmul_is_right(sharded):
    plan = matmul.plan(PROBLEM, CONFIG, sharded)
    assert error(plan, lambda a, b: a @ b, a=(128, 384), b=(384, 192)) < 0.02


@pytest.mark.parametrize("variant", [swiglu.handwritten, swiglu.composite])
def test_the_swiglu_is_right(variant):
    def reference(x, w1, w3, w2):
        return ((x @ w1) / (1 + np.exp(-x @ w1)) * (x @ w3)) @ w2

    shapes = {"x": (96, 256), "w1": (256, 384), "w3": (256, 384), "w2": (384, 256)}
    assert error(variant(96, 256, 384), reference, **shapes) < 0.02


@pytest.mark.parametrize(
    "edits",
    [
        {},
        {
            "M over y, N over x": "N over all",
            "N = 2,": "N = 1,",
            "M = 2,": "M = 4,",
            "a = shards 2x4 on 3x2": "a = shards 4x4 on 2x2",
            "place b = shards 6x2 on 3x2": "",
        },
    ],
    ids=["rows and columns", "a narrower grid of shards"],
)
def test_the_core_that_holds_a_block_sends_it(edits):
    plan = matmul.plan(PROBLEM, CONFIG, "ab")
    for old, new in edits.items():
        assert old in plan.text
        plan = plan._replace(text=plan.text.replace(old, new))
    kernel, checked = kernel_of(plan.lower()), 0
    for read in ops_in(kernel, noc.ReadOp):
        storage = kernel.tensors[read.tensor.data.symbol].storage
        for runs in tile_runs_of(read) if storage.memory.shards else ():
            pages = locate(read, storage, runs.values)[0].tolist()
            assert [storage.owner(page) for page in pages] == [runs.core(row) for row in range(len(pages))]
            checked += len(pages)
    assert checked >= 48


def test_the_handwritten_swiglu_sends_what_its_author_s_does():
    timing = time_kernel(as_written(swiglu.handwritten(16384, 384, 1024).lower()), budget=1000)
    assert (timing.cores, timing.multicasts) == (56, 720)


def test_the_composite_takes_every_intermediate_through_dram():
    timing = time_kernel(swiglu.composite(256, 128, 512).lower())
    assert len(timing.programs) == 5
    assert timing.dram_write_bytes == 2 * (4 * 256 * 512 + 256 * 128)


def test_a_loop_that_fills_a_panel_is_extrapolated():
    module = swiglu.handwritten(64, 128, 5120).lower()
    whole, short = time_kernel(module), time_kernel(module, budget=1000, trace=True)
    assert not whole.programs[0].extrapolated
    # Filling the panel is two thirds of the time.
    assert short.programs[0].trace.cycles < whole.programs[0].cycles / 2
    assert short.modelled_us == pytest.approx(whole.modelled_us, rel=0.02)


@pytest.mark.parametrize(
    ("m", "k", "n", "block", "depth", "spread"),
    [
        (2048, 2048, 2048, (8, 8), 8, "M over y, N over x"),
        (4096, 4096, 4096, (8, 8), 16, "M over y, N over x"),
        (512, 1024, 2048, (16, 1), 2, "N over all"),
        (16384, 96, 64, (8, 2), 1, "M over all"),
    ],
)
def test_ttnn_s_default_choice(m, k, n, block, depth, spread):
    config = matmul.default_config(matmul.Problem("n150", (8, 8), m, k, n, DType.BF16, Fidelity.HIFI2))
    assert (config.block, config.depth, config.spread.format(m="M", n="N")) == (block, depth, spread)
