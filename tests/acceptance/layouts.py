"""Reshapes and permutations that take each of the ways to a block, at ragged sizes."""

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
    "backwards": moved("bf16", (21, 35, 40), "transpose(x[::-1, ::-1], axes=[1, 0, 2])"),
}
"""Each is shuffled from a panel."""

LAYOUTS = SHUFFLES | {
    "rows of faces from memory": moved("bf16", (13, 4, 70), "reshape(x, [52, 70])"),
    "without a panel": SHUFFLES["channels last"].pinning("recompute x.panel"),
}
