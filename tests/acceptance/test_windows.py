"""Products over windows are right, and each tile of their operands is shifted, or cut in pieces, once."""

import numpy as np
import pytest
from acceptance.case import Case
from acceptance.windows import FILTERS, WINDOWS

import tkc
from tkc.backends.sim import simulate
from tkc.base.formats import DType
from tkc.base.schedule import write_schedule
from tkc.dialects import dst, tile
from tkc.dialects.base import ops_in
from tkc.dialects.records import Role
from tkc.dialects.text import print_ir

QUICK = "whole channels", "short rows", "few channels", "block floats", "one for each plane", "long"


def temporaries(case):
    return [
        op.storage for op in tile.kernel_of(case.module).tensors.values() if op.role.data is Role.TEMPORARY
    ]


def products(case):
    return [op for op in tile.kernel_of(case.module).programs if ops_in(op, dst.MatmulOp)]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in WINDOWS]
)
def test_result_on_sim_with_no_shift_beside_the_products_and_no_window_in_dram(name):
    case = WINDOWS[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}).outputs)
    assert not [op for program in products(case) for op in ops_in(program, dst.TakeRowsOp)]
    assert all(each.memory.in_l1 for each in temporaries(case))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("whole channels", (7, 3, 41, 64)), ("short rows", (6, 3, 30, 32)), ("few channels", (2, 13, 35, 32))],
)
def test_only_the_taps_along_the_rows_are_copied(name, shape):
    assert shape in [each.shape for each in temporaries(WINDOWS[name])]


def test_shifted_block_floats_stay_so():
    assert {each.tensor.dtype for each in temporaries(WINDOWS["block floats"]) if each.shape[0] == 6} == {
        DType.BFP8
    }


def test_a_plan_that_pins_the_product_s_split_can_be_given_back():
    case = WINDOWS["one channel"].pinning("split y = 1")
    plan = write_schedule(tile.kernel_of(case.module).schedule.data, "k")
    assert "y.rows" in plan
    assert print_ir(case.pinning(plan.partition("{")[2].rpartition("}")[0]).module) == print_ir(case.module)


def test_wide_operands_are_cut_once_and_the_plan_says_so():
    text = "kernel wide(a: f32[384, 128], b: f32[128, 384]) -> (y: f32[384, 384]) { y = a @ b }"
    case = Case(text, lambda a, b: a @ b, tolerance=5e-4).using(grid=(4, 4))
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}).outputs)
    assert [each.tensor.dtype for each in temporaries(case)] == [DType.BF16] * 6
    plan = write_schedule(tile.kernel_of(case.module).schedule.data, "wide")
    again = case.pinning(plan.partition("{")[2].rpartition("}")[0])
    assert print_ir(again.module).count("noc.") == print_ir(case.module).count("noc.")
    assert not temporaries(case.pinning("stage y { block a.0 = 2 }"))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in FILTERS]
)
def test_a_filter_along_the_columns_is_a_product_with_its_band(name):
    case = FILTERS[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}).outputs)
    assert products(case)


def test_a_special_value_stays_within_its_windows():
    case = FILTERS["one for each plane"]
    inputs = case.inputs()
    plain = simulate(case.module, inputs, {}).outputs["y"]
    inputs["x"][0, 9, 9], inputs["x"][1, 9, 9] = np.nan, np.inf
    is_changed = np.zeros(plain.shape, bool)
    is_changed[:2, 7:10, 7:10] = True
    special = simulate(case.module, inputs, {}).outputs["y"]
    assert np.array_equal(~np.isclose(special, plain, 0.01, 0.01), is_changed)


@pytest.mark.parametrize("function", ["sum", "max"])
def test_long_windows_share_runs_of_their_terms(function):
    kernel = tkc.loads(
        f"""kernel k(x: i32[3, 300]) -> (y: i32[3, 41]) {{
            y = {function}(sliding_window_view(x, [219], axis=[1])[:, ::2, ::2], axis=-1)
        }}""",
        backend="numpy",
    )
    x = np.random.default_rng(0).integers(-999, 999, (3, 300), np.int32)
    windows = np.lib.stride_tricks.sliding_window_view(x, 219, 1)[:, ::2, ::2]
    assert np.array_equal(kernel(x), getattr(np, function)(windows, -1))


@pytest.mark.parametrize(
    ("shape", "axis"), [([70001], 0), ([3, 5000], 1), ([40, 1025], 1), ([2050, 33], 0), ([2, 1030, 3, 5], 1)]
)
def test_a_long_running_sum_is_right_in_chunks(shape, axis):
    text = f"kernel k(x: i32{shape}) -> (y: i32{shape}) {{ y = cumsum(x, axis={axis}) }}"
    x = np.random.default_rng(0).integers(-999, 999, shape, np.int32)
    assert np.array_equal(tkc.loads(text, backend="numpy")(x), np.cumsum(x, axis))


def test_a_long_running_sum_is_shared_among_the_cores():
    text = "kernel k(x: f32[32, 1030]) -> (y: f32[32, 1030]) { y = cumsum(x, axis=1) }"
    case = Case(text, lambda x: np.cumsum(x, 1), tolerance=1e-6)
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}).outputs)
    assert len(tile.kernel_of(case.module).programs[0].cores) > 16
