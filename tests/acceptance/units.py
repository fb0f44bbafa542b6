"""Kernels in which the FPU or the packer takes work from the SFPU, with a step that each should have."""

import numpy as np
from acceptance.case import EXACT, Case, example, weights

from tkc.base.formats import Precision


def _unplanned(case, pins=""):
    return case.pinning(f"grid 1x1; {pins}").using(disabled=("plan",))


def _binary(expression, answer, a, b, y, tolerance=4e-3):
    text = f"dim M = 64, N = 120\nkernel k(a: {a}, b: {b}) -> (y: {y}[M, N]) {{ y = {expression} }}"
    return _unplanned(Case(text, answer, tolerance=tolerance))


def _fast(case):
    return case.using(precision=Precision.FAST)


_BROADCASTS = Case(
    """dim M = 64, N = 128
    kernel k(x: bfp8[M, N], row: bfp8[1, N], col: bfp4[M, 1], one: bfp8[1, 1])
            -> (u: bf16[M, N], v: bf16[M, N], w: bf16[M, N]) {
        u = row + x
        v = x * col
        w = x - one
    }""",
    lambda x, row, col, one: (row + x, x * col, x - one),
    tolerance=2.5e-3,
)
_EXTREMES = Case(
    """kernel k(x: bfp8[100, 200]) -> (across: bf16[100, 1], down: bf16[1, 200]) {
        across = max(x, axis=1, keepdims=true)
        down = max(x, axis=0, keepdims=true)
    }""",
    lambda x: (x.max(1, keepdims=True), x.max(0, keepdims=True)),
    {"x": lambda rng, shape: rng.standard_normal(shape) - 3},
    EXACT,
)
_SUMS = Case(
    "dim N = 300\nkernel k(x: bfp8[40, N]) -> (y: f32[40, 1]) { y = sum(x, axis=1, keepdims=true) }",
    lambda x: x.sum(1, keepdims=True),
    tolerance=EXACT,
)
_LAYERS = Case(
    """kernel k(x: bf16[64, 64], a: bf16[64, 96], b: bf16[96, 64]) -> (y: bf16[64, 64]) {
        y = relu(x @ a) @ b
    }""",
    lambda x, a, b: np.maximum(x @ a, 0) @ b,
    {"a": weights, "b": weights},
)
_BFP8, _BF16 = "bfp8[M, N]", "bf16[M, N]"
_softmax = example("softmax").sized(M=40, N=500)

WITH_STEP = {
    "a rectified sum": (
        _binary("relu(a + b)", lambda a, b: np.maximum(a + b, 0), _BFP8, _BF16, "bfp8", 1.2e-2),
        r"dst bf16[^$]*dst.pairwise add[^$]*dst.pack d0 rectified",
    ),
    "a product into 32 bits of DST": (
        _binary("a * b", np.multiply, _BF16, _BF16, "bfp8", 1.2e-2),
        r"dst.pairwise mul .* phases [34]",
    ),
    "a fast difference before a function": (
        _fast(_binary("exp(a - b)", lambda a, b: np.exp(a - b), _BF16, _BF16, "bf16", 1e-2)),
        r"dst.pairwise sub [^$]*dst.sfpu",
    ),
    "a fast relu": (
        _fast(_binary("relu(a)", lambda a, b: np.maximum(a, 0), _BF16, _BF16, "bf16")),
        "rectified",
    ),
    "a fast product with a row": (
        _fast(_binary("b * a", np.multiply, _BF16, "bf16[N]", "bf16", 6e-3)),
        r"dst.pairwise mul @a.* rows phases 4",
    ),
    "broadcasts": (_unplanned(_BROADCASTS), r"add .* rows[^$]*mul .* cols phases 2[^$]*sub .* rows cols"),
    "maxima": (_unplanned(_EXTREMES), r"dst.pool .* over cols[^$]*dst.pool .* over rows"),
    "a hidden maximum": (
        _unplanned(_softmax.given(3e-3), "block M = 1, N = 8; keep x"),
        r"dst.pool .* depth 8",
    ),
    "a fast softmax": (_fast(_unplanned(_softmax.given(1e-2), "block M = 2, N = 4; keep x, e")), r"dst.pool"),
    "sums of block floats": (_unplanned(_SUMS), r"fidelity LoFi[^$]*dst.matmul"),
    "a rectified product": (_unplanned(_LAYERS), r"dst.pack d0 rectified[^$]*dst.rectify\n"),
    "a guarded function": (
        _binary("tanh(a + b)", lambda a, b: np.tanh(a + b), _BF16, _BF16, "bf16"),
        r"tile.map carry",
    ),
    "a stored slice": (
        _unplanned(Case("kernel k(x: bf16[70, 40]) -> (y: bf16[67, 40]) { y = x[3:] }", lambda x: x[3:])),
        r"last verbatim[^%]*dst.pack",
    ),
}
UNITS = {name: case for name, (case, _) in WITH_STEP.items()}

ON_THE_SFPU = {
    "a sum that may be NaN": _binary("a + b", np.add, _BF16, _BF16, "bf16"),
    "a sum that is magnified": _binary("exp(a + b)", None, _BFP8, _BFP8, "bf16"),
    "a sum in 32 bits": _binary("a + b", np.add, _BFP8, _BFP8, "f32"),
    "an infinity that becomes finite": _binary("1 / (a * b)", None, _BF16, _BF16, "bfp8"),
    "a relu that may be NaN": _binary("relu(a * b)", None, _BF16, _BF16, "bf16"),
    "a maximum that may be NaN": _binary("b + max(a, axis=1, keepdims=true)", None, _BF16, _BF16, "bf16"),
    "a fast sum beside 32-bit data": _fast(_binary("a + b", np.add, _BF16, _BF16, "f32")),
}
