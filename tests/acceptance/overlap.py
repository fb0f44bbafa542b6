"""Kernels in which the pack thread issues SFPU work, with a pattern that each one's IR must have."""

import numpy as np
from acceptance.case import Case, example, weights

from tkc.base.formats import Precision

_swiglu = example("swiglu").sized(M=120, D=250, H=128)
_ONE_CORE = "grid 1x1; fuse h; block M = 4, H = 4, D = 8"
_GATED = r"overlapped.*\n(.*dst.(format|init_|unpack).*\n)*(.*dst.matmul.*\n){2}.*dst.sfpu"

_biased = Case(
    """kernel k(x: bf16[100, 384], w: bf16[384, 128]) -> (y: bf16[100, 128]) { y = tanh(x @ w) }""",
    lambda x, w: np.tanh(x @ w),
    {"w": weights},
    pins="grid 1x1; block x.0 = 4, w.1 = 4, x.1 = 4",
)
_normed = Case(
    """kernel k(x: bf16[256, 256], w: bf16[256, 128]) -> (y: bf16[256, 128]) {
        t = tanh(x @ w)
        y = t - max(t, axis=-1, keepdims=true)
    }""",
    lambda x, w: (t := np.tanh(x @ w)) - t.max(-1, keepdims=True),
    {"w": weights},
    pins="grid 1x1; fuse t; keep t; block x.0 = 4, w.1 = 4, x.1 = 8",
)
_mixed = Case(
    "kernel k(a: f32[64, 256], b: f32[64, 256], c: f32[64, 256]) -> (y: f32[64, 256]) { y = a * b + c }",
    lambda a, b, c: a * b + c,
    tolerance=1e-7,
    pins="grid 1x1; block a.0 = 2, a.1 = 4",
)

WITH_PATTERN = {
    "two products and their gate": (_swiglu.pinning(f"{_ONE_CORE}, D_k = 8"), _GATED),
    "the last steps of two sums": (_swiglu.pinning(f"{_ONE_CORE}, D_k = 3"), _GATED),
    "a gate in 16 bits": (
        _swiglu.pinning(f"{_ONE_CORE}, D_k = 4").using(precision=Precision.FAST).given(5e-2),
        _GATED,
    ),
    "an activation and a mask": (_biased, _GATED.replace("{2}", "")),
    "the SFPU changes hands": (_normed, r"overlapped[\s\S]*dst.reclaim_sfpu"),
    "three unpacks": (_mixed, "overlapped"),
}
OVERLAP = {f"overlap: {name}": case for name, (case, _) in WITH_PATTERN.items()}
