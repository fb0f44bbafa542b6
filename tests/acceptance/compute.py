"""Pinned plans that between them use every way of making the compute thread's work cheaper."""

import numpy as np
from acceptance.case import EXACT, Case, example, integers

from tkc.base.formats import Precision


def _unplanned(case, pins):
    return case.pinning(f"grid 1x1; {pins}").using(disabled=("plan",))


_EXTREMES = Case(
    """kernel extremes(x: bf16[70, 512], n: i32[70, 200]) -> (top: bf16[1, 512], low: i32[70, 1]) {
        top = max(x, axis=0, keepdims=true)
        low = min(n, axis=1, keepdims=true)
    }""",
    lambda x, n: (x.max(0, keepdims=True), n.min(1, keepdims=True)),
    {"n": integers(-(2**31), 2**31)},
    EXACT,
)

_POSITIONS = Case(
    """dim M = 40, N = 192
    kernel positions(x: f32[M, N], scale: f32[M, 1]) -> (y: f32[M, N]) {
        y = x * (scale * scale + arange(M)[:, None]) + arange(N)
    }""",
    lambda x, scale: x * (scale * scale + np.arange(40)[:, None]) + np.arange(192),
    tolerance=1e-7,
)

_FEW = Case(
    "kernel few(x: f32[40, 9], n: i32[3, 13]) -> (y: f32[40, 9], m: i32[3, 13]) {\n"
    "    y = exp(-abs(x)) + arange(40)[:, None] * arange(9)\n"
    "    m = n * n + arange(13)\n}",
    lambda x, n: (np.exp(-abs(x)) + np.arange(40)[:, None] * np.arange(9), n * n + np.arange(13)),
    {"n": integers(-1000, 1000)},
    1e-7,
)

_COLUMNS = Case(
    """kernel columns(x: bf16[70, 64]) -> (y: bf16[70, 64]) {
        y = x * rsqrt(mean(x * x, axis=0, keepdims=true) + 1e-5)
    }""",
    lambda x: x / np.sqrt((x * x).mean(0, keepdims=True) + 1e-5),
)

_softmax = example("softmax").sized(M=40, N=500).given(3e-3)
_layernorm = example("layernorm").given(2.5e-3)
_attention = example("attention")
_SOFTMAX_PLAN = "block M = 1, N = 8; keep x, e"

COMPUTE = {
    "shared maximum": _unplanned(_softmax, _SOFTMAX_PLAN),
    "shared in 16 bits": _unplanned(_softmax.given(1e-2).using(precision=Precision.FAST), _SOFTMAX_PLAN),
    "two shared": _unplanned(_layernorm.sized(M=40, N=370), "block M = 1, N = 6"),
    "unrolled sum": _unplanned(_layernorm.sized(M=40, N=512), "block M = 1, N = 8; keep x"),
    "summed pack": _unplanned(_softmax.sized(M=40, N=250), "block M = 1, N = 8"),
    "snake": _attention.sized(B=1, S=200, D=32)
    .pinning("grid 3x1; spread i over all; deal snake; block i = 1, j = 2")
    .using(disabled=("plan",)),
    "extremes": _unplanned(_EXTREMES, ""),
    "one row": _unplanned(_layernorm.sized(M=1, N=100), "block N = 2"),
    "one row on many cores": _layernorm.sized(M=2, N=170)
    .pinning("grid 3x1; spread N over all; block N = 2, N_r = 3; sender x = each")
    .using(disabled=("plan",)),
    "a few rows": _unplanned(_softmax.sized(M=10, N=100), "block N = 2"),
    "a few columns": _unplanned(_FEW, ""),
    "statistics of columns": _unplanned(_COLUMNS, ""),
    "positions": _unplanned(_POSITIONS, "block M = 1, N = 6"),
}
