"""Products over sliding windows, in each of the ways in which their tiles are shared."""

import numpy as np
from acceptance.case import Case
from numpy.lib.stride_tricks import sliding_window_view


def convolution(formula, x, w, axes, taps, step=1, padding=0, dtype="bf16", tolerance=5e-3):
    """The windows are the first operand of `formula` if that has their rank."""
    widths = [[padding, padding] if n in axes else [0, 0] for n in range(len(x))]
    steps = [step if n in axes else 1 for n in range(len(x))]
    first = formula.partition(",")[0]
    order = slice(None, None, 1 if len(first) == len(x) + len(axes) else -1)

    def answer(x, w):
        windows = sliding_window_view(np.pad(x, widths), taps, axes)
        return np.einsum(
            formula, *[windows[tuple(slice(None, None, n) for n in steps)], w][order], optimize=True
        )

    shape = list(answer(np.zeros(x), np.zeros(w)).shape)
    windows = (
        f"sliding_window_view(pad(x, {widths}), {taps}, axis={axes})[{', '.join(f'::{n}' for n in steps)}]"
    )
    result = "f32" if dtype == "f32" else "bf16"
    text = f"""kernel conv(x: {dtype}{x}, const w: {dtype}{w}) -> (y: {result}{shape}) {{
        y = einsum("{formula}", {", ".join([windows, "w"][order])})
    }}"""
    return Case(text, answer, tolerance=tolerance).using(grid=(2, 2))


_LAST, _FIRST = "nhwcij,ijco->nhwo", "nchwij,ijco->nhwo"

WINDOWS = {
    "whole channels": convolution(_LAST, [1, 5, 41, 64], [3, 3, 64, 33], [1, 2], [3, 3], padding=1),
    "ragged channels": convolution(_LAST, [1, 7, 70, 35], [3, 2, 35, 20], [1, 2], [3, 2], step=2),
    "short rows": convolution(_LAST, [6, 4, 5, 32], [3, 3, 32, 40], [1, 2], [3, 3], padding=1),
    "short rows in steps": convolution(_LAST, [16, 5, 7, 32], [3, 3, 32, 8], [1, 2], [3, 3], 2, 1),
    "few channels": convolution(_FIRST, [2, 3, 9, 70], [5, 5, 3, 33], [2, 3], [5, 5], 2, 2),
    "one channel": convolution("nwj,jo->nwo", [2, 77], [12, 34], [1], [12]),
    "channels first": convolution("ocij,nchwij->nohw", [1, 40, 4, 35], [6, 40, 2, 2], [2, 3], [2, 2]),
    "groups": convolution("wgcj,jgco->wgo", [40, 2, 32], [3, 2, 32, 9], [0], [3], padding=1),
    "block floats": convolution(_LAST, [1, 4, 37, 40], [2, 3, 40, 32], [1, 2], [2, 3], 1, 1, "bfp8"),
    "in pieces": convolution(_LAST, [1, 4, 37, 32], [2, 3, 32, 32], [1, 2], [2, 3], 1, 1, "f32", 5e-4),
}

_EACH, _ONE = "chwij,cij->chw", "chwij,ij->chw"

FILTERS = {
    "one for each plane": convolution(_EACH, [3, 35, 40], [3, 3, 3], [1, 2], [3, 3]),
    "wide and padded": convolution(_ONE, [2, 9, 150], [2, 5], [1, 2], [2, 5], padding=1),
    "in steps": convolution(_EACH, [2, 37, 141], [2, 3, 3], [1, 2], [3, 3], step=2),
    "long": convolution("ntk,k->nt", [5, 200], [70], [1], [70], dtype="f32", tolerance=5e-4),
    "one for each row": convolution("ctk,ck->ct", [3, 90], [3, 11], [1], [11]),
    "one signal": convolution("tk,k->t", [2100], [9], [0], [9]),
    "into one channel": convolution("chwij,ocij->ohw", [3, 6, 40], [1, 3, 3, 3], [1, 2], [3, 3]),
}
"""With one filter for each result."""
