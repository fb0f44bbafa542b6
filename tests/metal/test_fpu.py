"""`sim` gives the FPU's own bits, and the SFPU's shortcuts to bf16 keep special values."""

import os

import numpy as np
import pytest
from acceptance.case import Case

from tkc.backends.sim import simulate
from tkc.backends.tensix import launch
from tkc.backends.tensix.emit import emit
from tkc.base.formats import DType, Precision
from tkc.base.rounding import round_to
from tkc.dialects import dst, tile
from tkc.dialects.base import ops_in
from tkc.runtime.execution import device_options

pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

IS_BUILD_ONLY = os.environ.get("TKC_RIG_MODE") == "build-only"
"""Then the C++ must compile, and nothing runs."""

SOURCE = """dim M = 64, N = 128
kernel k(a: {0}[M, N], b: {0}[M, N]) -> (s: bf16[M, N], d: bf16[M, N], p: bf16[M, N]) {{
    s = a + b
    d = a - b
    p = a * b
}}"""
SPECIALS = [0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 2e-38, 1e-39, 1, -1, 0.25]


@pytest.mark.parametrize(
    ("dtype", "precision"), [(DType.BF16, Precision.FAST), (DType.BFP8, Precision.DEFAULT)]
)
def test_sim_has_the_chips_bits(dtype, precision):
    case = Case(SOURCE.format(dtype), None, pins="grid 1x1").using(precision=precision, disabled=("plan",))
    module = case.using(**device_options(None, None)).module
    assert {op.function.data for op in ops_in(module, dst.PairwiseOp)} == {"add", "sub", "mul"}
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 64, 128)) * 2.0 ** rng.integers(-7, 7, (2, 64, 1))
    if dtype is DType.BF16:
        a[:12, :12], b[:12, :12] = np.meshgrid(SPECIALS, SPECIALS)
    inputs = {"a": round_to(a, dtype), "b": round_to(b, dtype)}
    found = launch.Launcher(emit(module).__getitem__).run(inputs)
    if IS_BUILD_ONLY:
        return
    for name, wanted in simulate(module, inputs, {}).outputs.items():
        np.testing.assert_array_equal(found[name], wanted, name)


def test_rounding_by_a_carry_and_a_verbatim_slice_keep_special_values():
    names = ("tanh", "erf", "sigmoid", "silu", "gelu", "exp")
    results = ", ".join(f"y_{name}: bf16[32, 64]" for name in names)
    body = "".join(f"    y_{name} = {name}(x)\n" for name in names)
    source = f"kernel k(x: bf16[32, 64]) -> ({results}, cut: bf16[31, 64]) {{\n{body}    cut = x[1:]\n}}"
    module = Case(source, None).using(disabled=("plan",), **device_options(None, None)).module
    assert any(op.function.name == "carry" for op in ops_in(module, tile.MapOp))
    assert any(op.verbatim is not None for op in ops_in(module, dst.TakeRowsOp))
    x = np.linspace(-4.7, 4.7, 2048).reshape(32, 64) ** 3
    x[1, : len(SPECIALS)] = SPECIALS
    inputs = {"x": round_to(x, DType.BF16)}
    found = launch.Launcher(emit(module).__getitem__).run(inputs)
    if IS_BUILD_ONLY:
        return
    for name, wanted in simulate(module, inputs, {}).outputs.items():
        np.testing.assert_allclose(found[name], wanted, 2**-7, 2e-36, err_msg=name)
        assert not found[name][1, 3] or wanted[1, 3], f"{name}(-inf) is exactly 0"
