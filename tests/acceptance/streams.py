"""Graphs of kernels joined by streams, small enough for any simulator, with rings that go round."""

import numpy as np
from acceptance.case import Case, example, weights
from frontend.test_examples import normalised

FORKS = Case(
    """
    dim M = 300, N = 50
    kernel forks(a: bf16[M, N], b: bf16[M, N]) -> (total: f32[M], y: bf16[N, M]) {
        p = 2.0 * a
        q = abs(b)
        r = p * q
        total = sum(r, axis=1)
        y = (r - p).mT
    }
    """,
    lambda a, b: ((2 * a * abs(b)).sum(1), (2 * a * abs(b) - 2 * a).T),
)

LAYERS = Case(
    """
    dim M = 200, D = 40, H = 70
    kernel layers(x: bf16[M, D], w1: bf16[D, H], g: bf16[H], b: bf16[H], w2: bf16[H, D]) -> (y: bf16[M, D]) {
        h = x @ w1
        n = layernorm(h, g, b, 1e-5)
        y = n @ w2
    }
    """,
    lambda x, w1, g, b, w2: (normalised(x @ w1, 1) * g + b) @ w2,
    {"w1": weights, "w2": weights},
    tolerance=8e-3,
)

IN_PLACE = Case(
    """
    kernel update(inout w: f32[200, 40], g: f32[200, 40]) {
        step = w * g
        w = w - step
    }
    """,
    lambda w, g: w - w * g,
    tolerance=1e-6,
)

WRITTEN_EARLY = Case(
    """
    kernel renew(inout w: f32[200, 40], g: f32[200, 40], m: f32[40, 40]) -> (y: f32[200, 40]) {
        old = w * w
        new = g * 2.0
        w = new
        y = old @ m + new
    }
    """,
    lambda w, g, m: (g * 2, (w * w) @ m + g * 2),
)

READ_LATE = Case(
    """
    kernel double(inout w: f32[96, 96], m: f32[96, 96]) -> (y: f32[96, 96]) {
        y = w @ m
        w = w * 2.0
    }
    """,
    lambda w, m: (w * 2, w @ m),
)

FROM_A_LOOP = Case(
    """
    dim B = 5, S = 40
    kernel scaled(x: f32[B, S, S]) -> (y: f32[B, S, S]) {
        t = x * x
        parallel b in B, i in blocks(S) {
            y[b, i, :] = t[b, i, :] + 1.0
        }
    }
    """,
    lambda x: x * x + 1,
    tolerance=1e-6,
)

WHOLE = Case(
    "kernel centred(x: f32[40, 70]) -> (y: f32[40, 70]) { t = x * x; m = mean(t); y = t - m }",
    lambda x: x * x - np.mean(x * x),
    tolerance=1e-6,
)

STREAMS = {
    "a stream": example("pipeline").using(grid=(4, 2)).pinning("stream t"),
    "a ragged stream from 2 cores to 3, through one slot": example("pipeline")
    .sized(N=13_001)
    .using(grid=(3, 2))
    .pinning("stream t; slots t = 1; block N = 1; stage t { cores 2 }; stage c { cores 3 }"),
    "streams with several inputs and outputs": FORKS.using(grid=(3, 2)).pinning("stream p, q, r"),
    "streams of rows between products": LAYERS.using(grid=(2, 2)).pinning("stream h, n"),
    "a stream that ends in place": IN_PLACE.using(grid=(2, 1)).pinning("stream step"),
    "a store in place that needs nothing of the stream": WRITTEN_EARLY.using(grid=(3, 2)).pinning(
        "stream old; stage old { cores 2 }; stage w { cores 3; block g.0 = 2; strips w = 2; assist w = 1 }"
    ),
    "an inout that is read after the stream is full": READ_LATE.using(grid=(3, 2)).pinning(
        "stream w.new; stage w { cores 3; block w.0 = 1, w.1 = 3, w.1_k = 1 }; stage w.copy { cores 2 }"
    ),
    "a stream into a block loop": FROM_A_LOOP.using(grid=(3, 1)).pinning("stream t"),
    "a stream of one unit": WHOLE.using(grid=(3, 1)).pinning("stream t"),
}
