"""Kernels of several launches: with a hole in L1, and with one program launched many times."""

import numpy as np
from acceptance.case import Case, integers, weights

HOLE_BYTES = 280 * 2048
HOLE = Case(
    """
kernel k(x: bf16[32, 8960]) -> (y: bf16[32, 8960]) {
    a = cast(x + 1, bf16)
    b = cast(a * 2, bf16)
    y = b - max(b)
}
schedule k { spill a, b; fuse y.max; place a = shards 1x280 on 1x1, b = shards 1x280 on 1x1 }
""",
    lambda x: 2 * (x - x.max()),
).using(grid=(1, 1))
"""The last stage would like to keep all of `b`, for which the hole that `a` leaves is just large enough."""


def _layers(x, g, w):
    for gain, matrix in zip(g, w, strict=True):
        x = x + np.tanh((x * gain) @ matrix)
    return x


def _looked_up(x, at, tables):
    for table in tables:
        x = np.tanh(x + table[at] + table[::-1][:32]).T
    return x


LAYERS = Case(
    """
dim L = 5
kernel k(x: bf16[100, 128], g: bf16[L, 1, 128], w: bf16[L, 128, 128]) -> (y: bf16[100, 128]) {
    r = x
    for l in L {
        z = cast(r * g[l, 0], bf16)
        r = r + tanh(z @ w[l])
    }
    y = r
}
schedule k { spill r, r_2, r_3, r_4 }""",
    _layers,
    {"w": weights},
    2e-2,
).using(grid=(2, 2))
_CALLS = Case(
    """
fn step(x, at, table) = tanh(x + table[at] + table[::-1][:32]).mT
kernel k(x: f32[32, 32], at: i32[32], tables: f32[4, 40, 32]) -> (y: f32[32, 32]) {
    a = step(x, at, tables[0]); b = step(a, at, tables[1]); c = step(b, at, tables[2])
    y = step(c, at, tables[3])
}
schedule k { spill a, b, c; place a = dram, b = dram, c = dram }""",
    _looked_up,
    {"at": integers(0, 40)},
    1e-4,
).using(grid=(1, 1))
RELAUNCHED = {
    "a loop's body": LAYERS,
    "row-major slices": LAYERS.pinning("layout w = row_major, g = row_major"),
    "sharded slices": LAYERS.pinning("place w = shards 5x4 on 2x2"),
    "a function": _CALLS.pinning("recompute tables"),
    "a function whose table is kept": _CALLS.pinning("keep tables"),
}
