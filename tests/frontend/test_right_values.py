"""Whole numbers stay exact beside floats, and a slice may move with a loop."""

import numpy as np
import pytest
from frontend.right_values import CASES, INPUTS, run, text_of

from tkc.backends import numpy as numpy_backend
from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.frontends.reference import evaluate
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, prepare


@pytest.mark.parametrize("backend", ["numpy", "sim"])
@pytest.mark.parametrize("name", CASES)
def test_on_the_host(name, backend, tmp_path):
    np.testing.assert_array_equal(run(name, backend, tmp_path), CASES[name][2])


@pytest.mark.parametrize("name", CASES)
def test_the_reference(name):
    job = prepare(parse(text_of(name)), Options())
    np.testing.assert_array_equal(evaluate(job.source, job.kernel, job.dims, INPUTS, {})["y"], CASES[name][2])


def functions(body, size=64, dtype="f32"):
    text = f"kernel k(x: f32[{size}], n: i32[{size}], s: f32) -> (y: {dtype}[]) {{ {body} }}"
    module = prepare(parse(text), Options()).module
    return [op.function.name for op in ops_in(module, tile.MapOp)] + [
        op.reducer for op in ops_in(module, tile.ReduceOp)
    ]


def test_a_count_is_summed_as_i32_only_if_it_can_pass_2_to_the_24():
    assert functions("y = sum(x > 0)", 2**24 - 1, "i32") == ["gt", "to_int", "add"]
    assert functions("y = sum(x > 0)", 2**24 + 1, "i32") == ["gt", "to_int", "iadd"]
    assert functions("y = sum(x > 0)", 2**24 + 1, "f32") == ["gt", "add"]


def test_floats_and_small_numbers_pay_nothing():
    assert functions("y = sum((x > s) + (arange(64) < x))") == ["gt", "to_float", "lt", "add", "add"]
    assert functions("y = sum(n > 0.5)") == ["igt", "add"]
    assert functions("m = s; for i in 9 { m = maximum(m, s * i) }; y = sum(x - m)")[-2:] == ["sub", "add"]


@pytest.mark.parametrize("exponent", [-0.5, 0.5, -1, -2, -3, 0, 1, 5])
def test_a_constant_power_keeps_numpys_special_values(exponent):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 4, -2, 0.25, 2.0**-21], np.float32)
    job = prepare(parse(f"kernel k(x: f32[9]) -> (y: f32[9]) {{ y = x ** {exponent} }}"), Options())
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            numpy_backend.run(job.module, {"x": x}, {})["y"], x ** np.float32(exponent)
        )
