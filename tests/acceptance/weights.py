"""Kernels with `const` tensors, which are stored in the order of their reads."""

import numpy as np
from acceptance.case import Case, weights


def _projection(dtype, m, k, n, pins):
    text = f"""dim M = {m}, K = {k}, N = {n}
        kernel project(x: bf16[M, K], const w: {dtype}[K, N]) -> (y: bf16[M, N]) {{ y = x @ w }}"""
    return Case(text, lambda x, w: x @ w, {"w": weights}, pins=pins).using(grid=(7, 2))


PACKED = {
    "ragged blocks, after all of the other operand": _projection(
        "bfp8", 20, 300, 850, "spread N over all; block N = 2, K = 2; keep x; batch x = 4096; cross true"
    ),
    "several columns for each core": _projection(
        "bfp4", 8, 192, 896, "spread N over all; block N = 1, K = 2"
    ),
    "a last step of its own": _projection(
        "bf16", 64, 192, 448, "spread N over all; block M = 2, N = 1, K = 1; strips y = 2"
    ),
    "transposed, in a loop": Case(
        """kernel layers(inout x: bf16[8, 416], const w: bf16[2, 416, 416]) {
            for n in 2 { x = tanh(x @ w[n].mT) }
        }""",
        lambda x, w: np.tanh(np.tanh(x @ w[0].T) @ w[1].T),
        {"w": weights},
        pins="loop n = rolled",
    ).using(grid=(7, 2)),
}
