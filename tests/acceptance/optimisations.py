"""One SwiGLU under every combination of the four optimisations."""

from itertools import combinations

from acceptance.case import example

PASSES = ("multicast", "batch-multicast", "l1-accumulate", "double-buffer")

# Each pass has something to do here: shared weights, blocks of several tiles, and several blocks to a sum.
_PLAN = """grid 2x2; spread M over all; block M = 1, D = 2, H = 2; keep h; recompute x, w1, w3, w2
    sender w1 = first, w3 = first, w2 = first; batch w1 = 4, w3 = 4, w2 = 4
    depth x = 2, w1 = 2, w3 = 2, w2 = 2, y = 2"""
_swiglu = example("swiglu").sized(M=150, D=128, H=128).pinning(_PLAN)

WITHOUT = {
    disabled: _swiglu.using(disabled=disabled)
    for count in range(len(PASSES) + 1)
    for disabled in combinations(PASSES, count)
}

_product = example("matmul").sized(M=70, K=100, N=170).using(grid=(6, 2))
_ON_A_PLANE = "cross true; spread N over x, M over y; block M = 1, K = 2, N = 1"

CROSSED = {
    "a softmax": example("softmax").sized(M=300, N=70).using(grid=(6, 2)).pinning("cross true"),
    "senders in turn": _product.pinning(f"{_ON_A_PLANE}; sender a = rotate, b = rotate"),
    "senders on a diagonal": _product.pinning(f"{_ON_A_PLANE}; sender a = diagonal, b = diagonal"),
}
"""Cores whose data movers have exchanged NoCs, among others that have not."""
