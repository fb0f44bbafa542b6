"""Reductions are right however they are spread, and do no more than they must."""

import numpy as np
import pytest
from acceptance.case import Case, example
from acceptance.reductions import LOOKED_UP, REDUCTIONS, RESCALED, SPLIT, UNROLLED
from plan.plans import statements

from tkc.backends.machine.timing.traffic import total, traffic_of
from tkc.backends.sim import simulate
from tkc.backends.tensix.emit import emit
from tkc.dialects import dst, noc, tile
from tkc.dialects.base import ops_in
from tkc.passes.base import collect_remarks
from tkc.passes.tensor.arrange_axes import ArrangeAxes


def programs(case):
    return tile.kernel_of(case.module).programs


@pytest.mark.parametrize("name", REDUCTIONS)
def test_result_on_sim(name):
    case = REDUCTIONS[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)


@pytest.mark.parametrize("name", ["two in one read", "labels outside", "distances", "softmax of long rows"])
def test_a_printed_plan_compiles_to_the_same_bytes(name):
    case = REDUCTIONS[name]
    assert emit(case.pinning(statements(case)).module) == emit(case.module)


def test_the_rows_under_a_final_reduction_go_to_every_core():
    case = example("cross_entropy").sized(T=192, V=2000).using(grid=(3, 2))
    assert len(programs(case)[0].cores) == 6


def test_two_reductions_of_one_tensor_read_it_once():
    case = SPLIT["two in one read"]
    assert total(map(traffic_of, programs(case))).dram_read_bytes == 24 * 2 * 2048


def test_a_long_row_is_read_once_for_its_maximum_and_its_sum():
    reads = ops_in(RESCALED["logsumexp of long columns"].module, noc.ReadOp)
    assert [op.tensor.data.symbol for op in reads].count("x") == 1


def test_a_vector_whose_sum_is_rescaled_stays_flat():
    assert tile.kernel_of(RESCALED["softmax of a flat vector"].module).tensors["x"].storage.pages == 129


def test_special_values_in_a_rescaled_sum():
    case = RESCALED["softmax of long rows"]
    x = np.zeros((3, 4100), np.float32)
    x[0], x[1, 77], x[2, 4099] = -np.inf, np.inf, np.nan
    assert np.isnan(simulate(case.module, {"x": x}, {}).outputs["y"]).all()


def test_a_stage_that_the_schedule_names_stays_apart():
    case = SPLIT["two in one read"]
    apart = case.pinning(case.pins + "; stage high.parts { depth x = 2 }")
    assert total(map(traffic_of, programs(apart))).dram_read_bytes == 2 * 24 * 2 * 2048


def test_one_element_of_each_row_is_looked_up():
    case = LOOKED_UP["labels outside"]
    assert [op.tensor.data.symbol for op in ops_in(case.module, noc.GatherOp)] == ["x"]
    assert not ops_in(case.module, dst.FoldOp)


def test_a_gather_of_rows_comes_before_the_function_and_one_of_columns_after_a_transpose():
    assert [op.tensor.data.symbol for op in ops_in(LOOKED_UP["rows of a function"].module, noc.GatherOp)] == [
        "x"
    ]
    (gather,) = ops_in(LOOKED_UP["columns"].module, noc.GatherOp)
    assert gather.tensor.data.symbol == "y.gather.rows"


def test_a_value_that_the_schedule_names_is_not_rewritten_away():
    assert not ops_in(LOOKED_UP["labels outside"].pinning("spill y.where").module, noc.GatherOp)


def unrolled(case):
    with collect_remarks() as remarks:
        ArrangeAxes().rewrite(tile.kernel_of(case.job.module.clone()))
    return bool(remarks)


@pytest.mark.parametrize("name", UNROLLED)
def test_a_short_axis_that_is_broadcast_is_unrolled(name):
    assert unrolled(UNROLLED[name])


def test_a_short_axis_that_is_stored_padded_is_not():
    assert not unrolled(Case("kernel k(x: f32[64, 64, 16]) -> (y: f32[64, 16]) { y = sum(x, axis=1) }", None))


@pytest.mark.parametrize("exponent", [1.5, -1.5])
def test_a_power_of_one_and_a_half_at_special_values(exponent):
    case = Case(f"kernel k(x: f32[9]) -> (y: f32[9]) {{ y = x ** {exponent} }}", None)
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -2, 4, 1e-20, 1e20], np.float32)
    with np.errstate(all="ignore"):
        wanted = x.astype(float) ** exponent
    np.testing.assert_allclose(simulate(case.module, {"x": x}, {}).outputs["y"], wanted, rtol=1e-6)


@pytest.mark.slow
def test_an_input_of_several_stages_is_read_from_dram_once():
    text = "kernel k(x: f32[512, 1024]) -> (y: f32[512, 1024], s: f32[]) { y = x * 2; s = sum(x) }"
    case = Case(text, lambda x: (x * 2, x.sum()), tolerance=1e-5)
    assert total(map(traffic_of, programs(case))).dram_read_bytes < 1.1 * 512 * 1024 * 4
    case.check(inputs := case.inputs(), simulate(case.module, inputs, {}).outputs)


def test_no_stage_only_copies_a_spilled_value_to_an_output():
    text = (
        "kernel k(x: f32[70, 45]) -> (y: bf16[70, 45], s: f32[45]) { e = exp(x); y = e; s = sum(e, axis=0) }"
    )
    case = Case(text, lambda x: (np.exp(x), np.exp(x).sum(0)), pins="spill e").using(grid=(2, 1))
    assert "y" not in [program.symbol.data for program in programs(case)]
    case.check(inputs := case.inputs(), simulate(case.module, inputs, {}).outputs)
