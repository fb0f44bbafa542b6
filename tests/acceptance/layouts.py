"""Reshapes and permutations that take each of the ways to a block, at ragged sizes."""

from functools import reduce

import numpy as np
from acceptance.case import EXACT, Case, integers, weights
from acceptance.irregular import moved

_PIXELS = "reshape(transpose(reshape(x, {}), axes={}), {})".format

SHUFFLES = {
    "channels last": moved("bf16", (2, 37, 19, 41), "transpose(x, axes=[0, 2, 3, 1])"),
    "channels first": moved("f32", (2, 35, 20, 37), "transpose(x, axes=[0, 3, 1, 2])"),
    "flattened in halves of faces": moved("bf16", (37, 9, 40), "reshape(x, [37, 360])"),
    "flattened from odd rows": moved("i32", (2, 35, 7, 7), "reshape(x, [2, 35, 49])"),
    "flattened across a batch axis": moved("bf16", (33, 5, 7, 6), "reshape(x, [33, 210])"),
    "unflattened": moved("bf16", (37, 15 * 14), "reshape(x, [37, 15, 14])"),
    "heads apart": moved("bf16", (37, 6 * 64), "reshape(x, [37, 6, 64])"),
    "heads together": moved("bf16", (33, 2, 4, 64), "reshape(x, [33, 512])"),
    "pixel shuffle": moved("bf16", (8, 19, 21), _PIXELS([2, 2, 2, 19, 21], [0, 3, 1, 4, 2], [2, 38, 42])),
    "pixel unshuffle": moved("f32", (2, 39, 45), _PIXELS([2, 13, 3, 15, 3], [0, 2, 4, 1, 3], [18, 13, 15])),
    "patches of faces": moved("bf16", (2, 48, 80), _PIXELS([2, 3, 16, 5, 16], [1, 3, 0, 2, 4], [15, 512])),
    "patches of words": moved("bf16", (2, 30, 42), _PIXELS([2, 5, 6, 7, 6], [1, 3, 0, 2, 4], [35, 72])),
    "another width": moved("bf16", (45, 77), "reshape(x, [63, 55])"),
    "another width, in words": moved("f32", (35, 131), "reshape(x, [131, 35])"),
    "narrow rows of another width": moved("bf16", (45, 21), "reshape(x, [35, 27])"),
    "backwards": moved("bf16", (21, 35, 40), "transpose(x[::-1, ::-1], axes=[1, 0, 2])"),
}
"""Each is shuffled from a panel."""


def normed(x, shape, axes):
    groups = x.reshape(shape)
    centred = groups - groups.mean(axes, keepdims=True)
    return (centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-5)).reshape(x.shape)


def group_norm(shape, groups, axes, pins=""):
    text = f"""kernel norm(x: bf16{shape}) -> (y: bf16{shape}) {{
        groups = reshape(x, {groups})
        total = sum(groups, axis={axes}, keepdims=true)
        centred = groups - total / {np.prod([groups[n] for n in axes])}
        y = reshape(centred * rsqrt(mean(centred * centred, axis={axes}, keepdims=true) + 1e-5), {shape})
    }}"""
    return Case(text, lambda x: normed(x, groups, tuple(axes)), pins=pins).using(grid=(2, 1))


def tokens(rows):
    own = f"bf16[11, {rows}, 70]"
    text = f"""kernel tokens(x: {own}, w: bf16[70, 70], b: bf16[11, 1, 1]) -> (y: {own}) {{
        h = x @ w * b
        y = x + (h - max(h, axis=-1, keepdims=true)) @ w
    }}"""

    def answer(x, w, b):
        h = x @ w * b
        return x + (h - h.max(-1, keepdims=True)) @ w

    return Case(text, answer, {"w": weights}, pins="arrange h.matmul = folded").using(grid=(1, 1))


ARRANGED = {
    "groups of channels": ("split", group_norm([2, 6, 19, 41], [2, 2, 3 * 19 * 41], [2])),
    "heads": ("split", group_norm([70, 288], [70, 3, 96], [2], "arrange total = split; block y.1.by1 = 2")),
    "groups of the last axis": (
        "merged",
        group_norm([2, 150, 60], [2, 150, 6, 10], [1, 3], "arrange total = merged"),
    ),
    "small images": (
        "folded",
        Case(
            "kernel pool(x: bf16[2, 37, 5, 7]) -> (y: f32[2, 37]) { y = max(x, axis=[2, 3]) }",
            lambda x: x.max((2, 3)),
            tolerance=EXACT,
        ).using(grid=(1, 1)),
    ),
    "a token that a loop carries": (
        "folded",
        Case(
            """kernel step(x: bf16[5, 1, 40], w: bf16[40, 40]) -> (y: bf16[5, 1, 40]) {
                h = x
                for n in 3 { g = h @ w; h = h + tanh(g) }
                y = h
            }""",
            lambda x, w: reduce(lambda h, _: h + np.tanh(h @ w), range(3), x),
            {"w": weights},
            1e-2,
            "loop n = rolled; arrange g = folded",
        ).using(grid=(1, 1)),
    ),
    "one token": ("folded", tokens(1)),
    "three tokens": ("folded", tokens(3)),
    "queries that share their keys": (
        "folded",
        Case(
            """kernel scores(q: bf16[2, 9, 2, 70], k: bf16[2, 1, 70, 200]) -> (s: bf16[2, 9, 2, 200]) {
                s = q @ k
            }""",
            np.matmul,
            pins="arrange s = folded",
        ).using(grid=(2, 1)),
    ),
}
"""With how each is arranged."""

LAYOUTS = SHUFFLES | {name: case for name, (_, case) in ARRANGED.items()}
LAYOUTS |= {
    "interleaved": Case(
        """kernel weave(a: bf16[33, 50], b: bf16[33, 50]) -> (y: bf16[33, 150]) {
            y = reshape(concatenate([a[..., None], b[..., None], a[..., None]], axis=-1), [33, 150])
        }""",
        lambda a, b: np.stack([a, b, a], -1).reshape(33, 150),
        tolerance=EXACT,
    ).using(grid=(2, 1)),
    "rows of faces from memory": moved("bf16", (13, 4, 70), "reshape(x, [52, 70])"),
    "look-ups in turns": Case(
        "kernel pick(t: bf16[300], i: i32[40, 90]) -> (y: bf16[40, 90]) { y = t[i] }",
        lambda t, i: t[i],
        {"i": integers(-300, 300)},
        EXACT,
        "keep t; block i.1 = 3; turns true",
    ).using(grid=(2, 1)),
    "whole tiles looked up": Case(
        "kernel pick(t: bf16[5, 40, 50], i: i32[3]) -> (y: bf16[3, 40, 50]) { y = t[i] }",
        lambda t, i: t[i],
        {"i": integers(-5, 5)},
        EXACT,
        "recompute t",
    ).using(grid=(2, 1)),
    "without a panel": SHUFFLES["channels last"].pinning("recompute x.panel"),
}
