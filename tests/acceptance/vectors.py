"""Vectors beside matrices, at ragged sizes."""

import numpy as np
from acceptance.case import EXACT, Case, integers
from acceptance.irregular import moved

LONG = 16_403


def _case(text, answer, **more):
    return Case(f"dim N = {LONG}\n{text}", answer, **more).using(grid=(2, 1))


LONG_VECTORS = {
    "beside a product": _case(
        """kernel step(a: f32[N], g: bf16[N], x: bf16[33, 33]) -> (b: f32[N], y: bf16[33, 33]) {
            b = a - g * max(a); y = x @ x
        }""",
        lambda a, g, x: (a - g * a.max(), x @ x),
    ),
    "from a matrix": moved("bf16", (411, 40), "reshape(x, [16440])"),
    "sums of columns": _case(
        "kernel total(x: bf16[3, N]) -> (y: bf16[N]) { y = tanh(sum(x, axis=0)) }",
        lambda x: np.tanh(x.sum(0)),
    ),
    "a loss over rows": _case(
        """kernel loss(x: bf16[N, 9], w: bf16[9], t: bf16[N]) -> (y: f32[]) { y = mean((x @ w - t) ** 2) }""",
        lambda x, w, t: np.mean((x @ w - t) ** 2),
    ),
    "each element twice": _case(
        "kernel twice(x: i32[N]) -> (y: i32[2 * N]) { y = reshape(x[:, None] + arange(2), [-1]) }",
        lambda x: (x[:, None] + np.arange(2)).ravel(),
        draws={"x": integers(-(2**30), 2**30)},
        tolerance=EXACT,
    ),
}
"""All their long vectors are flat."""

IN_ROWS = {
    "broadcast": _case(
        "kernel scale(x: bf16[9, N], g: bf16[N]) -> (y: bf16[9, N]) { y = x * (g + 1) }",
        lambda x, g: x * (g + 1),
    ),
    "as ttnn has it": _case(
        "kernel norm(x: bf16[N]) -> (y: f32[]) { y = sqrt(sum(x * x)) }",
        np.linalg.norm,
        pins="layout x = tiled",
    ),
}


VECTORS = LONG_VECTORS | IN_ROWS
