"""Run-time positions: right at every value, with no new compile, and moving only what they touch."""

import numpy as np
import pytest
from acceptance.decoding import DECODING, LENGTH, appended

import tkc
from tkc.backends.sim import simulate
from tkc.dialects import tile
from tkc.dialects.base import ops_in, tensor_of
from tkc.dialects.run_time import integers_from
from tkc.tools.profile.needs import Needs


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("layer" in name)) for name in DECODING]
)
def test_a_step_of_decoding(name):
    case = DECODING[name]
    case.check(inputs := case.inputs(), simulate(case.module, inputs, {}).outputs)


@pytest.mark.parametrize("name", ["attention", "paged attention"])
def test_attention_copies_nothing_and_takes_longer_at_later_positions(name):
    case = DECODING[name]
    assert len(tile.kernel_of(case.module).programs) == 1
    first, last = (
        simulate(case.module, case.inputs() | {"pos": np.int32([n] * 4)}, {}) for n in (0, LENGTH - 1)
    )
    assert first.timing.modelled_us < 0.8 * last.timing.modelled_us


@pytest.mark.parametrize(("given", "share"), [({}, 1), ({"pos": np.int32([0, 31, 31, 30])}, 0.25)])
def test_the_floor_leaves_out_what_the_given_positions_mask(given, share):
    kernel = tile.kernel_of(DECODING["attention"].job.module)
    with integers_from(given.get):
        needs = Needs([kernel])
    caches = [op.result for op in ops_in(kernel, tile.LoadOp) if op.tensor.data in "kv"]
    assert [needs.elements(each) / tensor_of(each).elements for each in caches] == [share, share]


def test_a_position_out_of_range_is_refused_on_the_host_and_stores_nothing_on_a_device():
    case = DECODING["append"]
    inputs = case.inputs() | {"pos": np.int32([LENGTH, -1, -LENGTH - 1, 2**31 - 1])}
    wanted = inputs["cache"].copy()
    wanted[1] = appended(inputs["cache"], inputs["new"], -1)[1]
    np.testing.assert_array_equal(simulate(case.module, inputs, {}).outputs["cache"], wanted)
    with pytest.raises(tkc.KernelError, match=f"index {LENGTH}"):
        tkc.loads(case.text, backend="numpy")(**inputs)


@pytest.mark.parametrize("n", [0, 1, 33, 70])
def test_a_loop_of_run_time_length_stores_only_up_to_its_end(n):
    kernel = tkc.loads(
        """kernel k(x: f32[70, 3], inout y: f32[70, 3], n: i32) -> (sums: f32[70, 3], last: f32[3]) {
            parallel i in blocks(n) { y[i] = y[i] + x[i] }
            sums = -1; last = 0
            for t in n { last = last + x[t]; sums[t] = last }
        }""",
        backend="numpy",
    )
    x, y, is_inside = np.arange(210).reshape(70, 3), np.ones((70, 3)), np.arange(70)[:, None] < n
    sums, last = kernel(x, y, n)
    np.testing.assert_array_equal(y, 1 + x * is_inside)
    np.testing.assert_array_equal(sums, np.where(is_inside, x.cumsum(0), -1))
    np.testing.assert_array_equal(last, x[:n].sum(0))


def test_a_scalar_position_needs_one_compile_and_is_held_to_its_range():
    kernel = tkc.loads(
        """kernel k(x: f32[3, 100], pos: i32) -> (window: f32[3, 40], total: f32[3, 1]) {
            window = x[:, pos : pos + 40]
            total = 0
            for j in blocks(pos + 1) { total = total + sum(x[:, j], axis=1, keepdims=true) }
        }""",
        grid=(1, 1),
    )
    x = np.random.default_rng(0).integers(-9, 10, (3, 100))
    for pos in (0, 1, 31, 32, 60):
        window, total = kernel(x, pos)
        np.testing.assert_array_equal(window, x[:, pos : pos + 40])
        np.testing.assert_array_equal(total, x[:, : pos + 1].sum(1, keepdims=True))
    assert len(kernel._executables) == 1
    for pos in (61, 0.5):
        with pytest.raises(tkc.KernelError, match="`pos` was given"):
            kernel(x, pos)
