"""The one-pass form is derived from plain maths, and masks bound its loop."""

import numpy as np
import pytest
from acceptance.attention import ATTENTION, BACKWARD, CHAINED, E, T, masked, up_to_positions

from tkc.backends.machine.timing.traffic import total, traffic_of
from tkc.backends.sim import simulate
from tkc.dialects import dst, noc, tile
from tkc.dialects.base import ops_in
from tkc.dialects.records import Role

CASES = ATTENTION | CHAINED | {"backward": BACKWARD}
QUICK = (
    "window",
    "heads in one block",
    "sink, and rows with no keys",
    "one query, in parts",
    "least in a band",
)


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_result_on_sim_with_no_scores_in_memory(name):
    case = CASES[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)
    temporaries = (
        op for op in tile.kernel_of(case.module).tensors.values() if op.role.data is Role.TEMPORARY
    )
    assert all(min((1, *op.type.data.shape)[-2:]) <= E for op in temporaries)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sink as a column", "transposed scores", "attention with its logsumexp"])
def test_each_score_is_made_once(name):
    reads = [op.tensor.data.symbol for op in ops_in(CASES[name].module, noc.ReadOp)]
    assert reads.count("k") == 1


@pytest.mark.parametrize("name", ["window", "block-diagonal"])
def test_masked_blocks_are_not_read(name):
    def read(case):
        return total(map(traffic_of, tile.kernel_of(case.module).programs)).dram_read_bytes

    assert read(ATTENTION[name]) < 0.75 * read(masked("back < 1000", True))


def test_keys_beyond_a_run_time_position_may_hold_anything():
    case = up_to_positions([0, 31, 32, T - 1])
    inputs = case.inputs()
    spoilt = {
        **inputs,
        "k": np.where(np.arange(T)[:, None] <= inputs["pos"][:, None, None], inputs["k"], np.nan),
    }
    case.check(inputs, simulate(case.module, {**spoilt, "k": spoilt["k"].astype(np.float32)}, {}).outputs)


def test_exp_takes_the_scale_and_a_product_takes_the_sum():
    module = ATTENTION["window"].module
    assert "exp_at_rate" in {op.function.name for op in ops_in(module, tile.MapOp)}
    assert "add" not in {op.function.data for op in ops_in(module, dst.CombineOp)}
