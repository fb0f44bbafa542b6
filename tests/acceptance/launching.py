"""A kernel whose plan must allow for how tt-metal hands out L1."""

from acceptance.case import Case

HOLE_BYTES = 280 * 2048
HOLE = Case(
    """
kernel k(x: bf16[32, 8960]) -> (y: bf16[32, 8960]) {
    a = cast(x + 1, bf16)
    b = cast(a * 2, bf16)
    y = b - max(b)
}
schedule k { spill a, b; place a = shards 1x280 on 1x1, b = shards 1x280 on 1x1 }
""",
    lambda x: 2 * (x - x.max()),
).using(grid=(1, 1))
"""The last stage would like to keep all of `b`, for which the hole that `a` leaves is just large enough."""
