"""Statements that once gave a wrong answer or were refused, each with numpy's answer."""

import numpy as np

import tkc

LEAST, MOST = -(2**31), 2**31 - 1
T = np.array([1700000001, 1700000000, 1699999999, 16777217, -16777217, MOST, LEAST, 3, -1], np.int64)
X = np.array([1.7e9, 1.7e9, 1.7e9, 2**24, -(2**24), 2**31, -np.inf, 3, -1.0000001], np.float32).astype(float)
M = np.array([1, 0, 1, 1, 1, 0, 0, 1, 0]) > 0
S = 1700000000.5
ROWS = np.arange(27.0).reshape(3, 9)


def bits(*masks):
    return sum(mask * 2**n for n, mask in enumerate(masks))


def all_six(a, b):
    """Every comparison of `a` with `b`, one in each bit."""
    text = " + ".join(f"({a} {op} {b}) * {2**n}" for n, op in enumerate(["<", "<=", ">", ">=", "==", "!="]))
    return f"y = {text}"


def compared(a, b):
    return bits(a < b, a <= b, a > b, a >= b, a == b, a != b)


WHOLE = {
    "a literal": (all_six("t", "1.7e9"), compared(T, 1.7e9)),
    "a literal on the left, between two integers": (all_six("1700000000.5", "t"), compared(S, T)),
    "a literal just above an integer": (all_six("t", "3.000000001"), compared(T, 3.000000001)),
    "literals outside i32": (
        "y = (t < 2147483648.0) + (t > -3000000000) * 2 + (t < inf) * 4 + (t != inf - inf) * 8",
        np.full(9, 15),
    ),
    "a scalar": (all_six("t", "s"), compared(T, S)),
    "a whole scalar": (all_six("t", "s + 0.5"), compared(T, S + 0.5)),
    "a scalar outside i32": (all_six("t", "s * 2"), compared(T, S * 2)),
    "a tensor": (all_six("t", "x"), compared(T, X)),
    "a choice": (all_six("where(m > 0, t, 0.5)", "1.7e9"), compared(np.where(M, T, 0.5), 1.7e9)),
    "a masked maximum": (
        "u = where(m > 0, t, -inf); y = (u == max(u)) + cast(max(u), i32)",
        (T == 1700000001) + 1700000001,
    ),
    "maximum and minimum": (
        "y = cast(minimum(maximum(t, -2e7), s + 7), i32)",
        np.clip(T, -2e7, S + 7).astype(int),
    ),
    "where and relu": (
        "y = cast(relu(where(m > 0, floor(t), x / 4)), i32)",
        np.where(M, T, X / 4).clip(0) // 1,
    ),
    "a difference": ("y = cast(t[:3] - 1.7e9, i32)[0] + cast(2 * (s - t[0]), i32) * 10", np.full(9, -9)),
    "a difference from a tensor": (
        "y = cast(where(abs(x) < 2e9, t - x, 0), i32)",
        [1, 0, -1, 1, -1, 0, 0, 0, 0],
    ),
    "a cast literal": (
        "y = cast(16777217.0, i32) + cast(full([9], 0.9999999999), i32)",
        np.full(9, 16777217),
    ),
    "cast scalars and dims": ("y = cast(s + 1, i32) - cast(B * 1.0, i32)", np.full(9, 1700000001 - 16777217)),
    "a cast to f32 still rounds": (
        "y = cast(cast(t[3], f32), i32) + cast(cast(16777217.0, f32), i32)",
        np.full(9, 2**25),
    ),
    "masks and literals": (
        "y = where(m > 0, 16777216, 0) + 1 + (m > 0) * 4097 * 4097",
        M * (16777216 + 4097**2) + 1,
    ),
    "a large literal": ("y = where(m > 0, 16777217, 0)", M * 16777217),
    "a sum of them": ("c = sum(where(m > 0, 16777215, 2)); y = c + (c == 83886083)", np.full(9, 83886084)),
    "a product of them": ("c = full([9, 9], 4097); y = (c @ c)[0]", np.full(9, 9 * 4097**2)),
    "carried": (
        "c = 0; for i in 5 { c = c + where(m > 0, 16777215, 1) }; y = c",
        np.where(M, 5 * 16777215, 5),
    ),
    "a carried choice": (
        "top = -inf; for i in 3 { top = maximum(top, t[i]) }; y = cast(top, i32)",
        np.full(9, 1700000001),
    ),
    "stored in a loop": (
        "c = full([9], 0); parallel i in blocks(9) { c[i] = (m[i] > 0) * 16777216 + 1 }; y = c",
        M * 16777216 + 1,
    ),
    "loop variables": (
        "parallel i in 9 { y[i] = (i + B > 16777218.0) + cast(maximum(i + B, 0.0), i32) }",
        (np.arange(9) > 1) + np.arange(9) + 16777217,
    ),
}

SLICES = {
    "interleaved stores": ("parallel i in 3 { y[i::3] = r[i, :3] }", ROWS[:, :3].T.ravel()),
    "of one value": ("parallel i in 3 { y[i::3] = r[1, :3] }", ROWS[1, :3].repeat(3)),
    "interleaved reads": (
        "parallel i in 3 { y[3 * i : 3 * i + 3] = r[1, i::3] }",
        ROWS[1].reshape(3, 3).T.ravel(),
    ),
    "backwards, from the end": ("parallel i in 3 { y[-1 - i :: -3] = r[0, i:100:3] }", ROWS[0, ::-1]),
    "a stop that varies": ("c = 0; for i in 3 { c = c + sum(r[0, : 9 - i : 3]) }; y = c", np.full(9, 27)),
    "with gaps": ("y = 0; parallel i in 2 { y[i::3] = r[i, 1:4] }", [1, 10, 0, 2, 11, 0, 3, 12, 0]),
}

CASES = {name: ("i32", *case) for name, case in WHOLE.items()} | {n: ("f32", *c) for n, c in SLICES.items()}
INPUTS = {"t": T.astype(np.int32), "x": X, "m": M * 1.0, "r": ROWS, "s": S}


def text_of(name):
    dtype, body, _ = CASES[name]
    inputs = "t: i32[9], x: f32[9], m: f32[9], r: f32[3, 9], s: f32"
    return f"dim B = 16777217\nkernel k({inputs}) -> (y: {dtype}[9]) {{ {body} }}"


def run(name, backend, folder):
    (folder / "k.tk").write_text(text_of(name))
    return tkc.load(folder / "k.tk", backend=backend, grid=(1, 1))(**INPUTS)
