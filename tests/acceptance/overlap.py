"""Kernels in which the pack thread issues SFPU work, with a pattern that each one's IR must have."""

from dataclasses import replace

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

_ONLINE = """
dim S = 200, D = 40
kernel k(q: bf16[S, D], k: bf16[S, D], v: bf16[S, D]) -> (o: bf16[S, D]) {
    parallel i in blocks(S) {
        peak = full([i, 1], LOWEST)
        total = zeros([i, 1])
        acc = zeros([i, D])
        for j in blocks(S) {
            s = where(arange(S)[j] >= arange(S)[i, None], q[i, :] @ k[j, :].mT * 0.16, -inf)
            new_peak = maximum(peak, max(s, axis=-1, keepdims=true))
            p = exp(s - new_peak)
            fade = exp(peak - new_peak)
            total = total * fade + sum(p, axis=-1, keepdims=true)
            acc = acc * fade + p @ v[j, :]
            peak = new_peak
        }
        o[i, :] = acc / total
    }
}"""


def _attending(visible, scale):
    def answer(q, k, v):
        s = np.where(visible(np.ones((q.shape[-2],) * 2, bool)), q @ k.swapaxes(-1, -2) * scale, -np.inf)
        p = np.exp(s - s.max(-1, keepdims=True))
        return p @ v / p.sum(-1, keepdims=True)

    return answer


def online(lowest):
    """The first block of the last rows is wholly masked, so a peak that starts at -inf gives NaN there."""
    pins = "grid 1x1; block i = 2, j = 4, D = 2"
    return Case(_ONLINE.replace("LOWEST", lowest), _attending(np.triu, 0.16), pins=pins).using(
        disabled=("plan",)
    )


def _scaled(factor):
    return lambda rng, shape: factor * rng.standard_normal(shape)


_attention = example("attention").sized(B=1, S=250, D=64).using(disabled=("plan",))
_attention = replace(
    _attention, answer=_attending(np.tril, 1 / 8), pins="grid 1x1; block i = 2, j = 4, D = 2"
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
    "attention": (_attention, r"merged maximum[\s\S]*only_if.*\n(.*\n){,8}.*exp_at_rate[\s\S]*@ones"),
    "large scores": (_attention.given(q=_scaled(4), k=_scaled(4)), "exp_at_rate"),
    "huge scores": (_attention.given(3e-2, q=_scaled(1e6), k=_scaled(1e6)), "exp_at_rate"),
    "first blocks masked": (online("-3.4028234663852886e38"), "exp_at_rate"),
}
OVERLAP = {f"overlap: {name}": case for name, (case, _) in WITH_PATTERN.items()}
