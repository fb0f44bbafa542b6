"""Slices, Hadamard transforms and gathers that take each of their lowerings' paths."""

import numpy as np
from acceptance.case import EXACT, Case, example, integers


def typed(name, dtype, shape):
    return f"{name}: {dtype}[{', '.join(map(str, shape))}]"


def with_infinities(rng, shape):
    return np.where(rng.random(shape) < 0.05, np.inf, rng.standard_normal(shape))


def moved(dtype, shape, expression, pins=""):
    """A kernel that only moves elements, so that every bit must arrive. The expression is numpy's too."""

    def answer(x):
        return eval(expression.replace(".mT", ".T"), vars(np), {"x": x})

    result = answer(np.zeros(shape)).shape
    text = f"kernel move({typed('x', dtype, shape)}) -> ({typed('y', dtype, result)}) {{ y = {expression} }}"
    draw = integers(-(2**31), 2**31) if dtype == "i32" else with_infinities
    return Case(text, answer, {"x": draw}, EXACT, pins).using(grid=(2, 1))


def sprinkled(x, p):
    y = x.copy()
    y[32:55:2, 0:41:2] = p
    return y


def sylvester(size):
    return np.ones((1, 1)) if size == 1 else np.kron([[1, 1], [1, -1]], sylvester(size // 2))


def transformed(rows, size, pins=""):
    """Rounding the answer to bf16 costs 1.7e-3, so this leaves no room for a second rounding."""
    text = example("hadamard").text
    case = Case(text, lambda x: x @ sylvester(size), {}, 2e-3, pins)
    return case.sized(M=rows, N=size).using(grid=(2, 1))


SLICES = {
    "rows and columns": moved("bf16", (100, 110), "x[3:, 37:]", "block y.0 = 2, y.1 = 2"),
    "f32 with steps": moved("f32", (100, 110), "x[1::2, 2::3]"),
    "i32 backwards": moved("i32", (70, 75), "x[::-1, 70:2:-2]"),
    "transposed": moved("bf16", (70, 75), "x.mT[5:, 1::2]"),
    "one row": moved("f32", (70, 75), "x[37, 3:]"),
    "one column": moved("bf16", (70, 75), "x[2:, 41:42]"),
    "16-bit DST": moved("bf16", (70, 75), "x[1:, 2:]", "dst bf16"),
    "flat": moved("bf16", (3001,), "x[45:]"),
    "flat with a step": moved("f32", (5000,), "x[4990:7:-3]"),
    "starts that change": moved("bf16", (40, 120), "transpose(reshape(x, [40, 3, 40]), axes=[1, 0, 2])"),
    "seams": moved("f32", (45, 50), "concatenate([x[:, 7:], x[:, :20], x], axis=1)"),
    "seams between tiles": moved("i32", (70, 96), "concatenate([x[:, 32:], x[:, :20]], axis=1)"),
    "too sparse for tiles": moved("bf16", (70, 400), "x[1:, ::11]", "recompute x.panel"),
    "a halo in pieces": example("stencil").sized(H=131, W=135).using(grid=(2, 2)),
    "a halo before the block": Case(
        """kernel back(x: f32[100, 70]) -> (y: f32[100, 70]) {
            y = x - concatenate([zeros([3, 70]), x[:-3]], axis=0)
        }""",
        lambda x: x - np.pad(x[:-3], [(3, 0), (0, 0)]),
        tolerance=EXACT,
    ).using(grid=(2, 1)),
    "repeated rows and columns": Case(
        """kernel enlarge(x: f32[40, 50]) -> (y: f32[80, 150]) {
            y = reshape(x[:, None, :, None] + zeros([40, 2, 50, 3]), [80, 150])
        }""",
        lambda x: x.repeat(2, 0).repeat(3, 1),
        tolerance=EXACT,
        pins="block y.0 = 3, y.1 = 2",
    ).using(grid=(2, 1)),
    "repeated by stores with a step": Case(
        """kernel weave(a: i32[33, 50], b: i32[33, 47]) -> (y: i32[33, 100]) {
            y[:, ::2] = a; y[:, 1::2] = -a; y[:, 7::2] = b
        }""",
        lambda a, b: np.stack([a, np.concatenate([-a[:, :3], b], 1)], 2).reshape(33, 100),
        dict.fromkeys("ab", integers(-(2**24), 2**24)),
        EXACT,
    ).using(grid=(2, 1)),
    "a function of the slice that it replaces": Case(
        """kernel halve(x: f32[70, 75]) -> (y: f32[70, 75]) {
            c = x; c[1::3, 4:60:2] = x[1::3, 4:60:2] * 0.5; y = c
        }""",
        lambda x: x * (1 - 0.5 * np.outer(np.arange(70) % 3 == 1, np.isin(np.arange(75), range(4, 60, 2)))),
        tolerance=EXACT,
    ).using(grid=(2, 1)),
    "block floats": Case(
        "kernel widen(x: bfp8[70, 80]) -> (y: bf16[69, 78]) { y = x[1:, 2:] }", lambda x: x[1:, 2:], {}, EXACT
    ).using(grid=(2, 1)),
}

COUNTERS = {
    "positions in a loop that the C++ compiler peels": Case(
        """kernel sprinkle(x: i32[64, 200], p: i32[12, 21]) -> (y: i32[64, 200]) {
            c = x; c[32:55:2, 0:41:2] = p; y = c
        }""",
        sprinkled,
        dict.fromkeys("xp", integers(-(2**31), 2**31)),
        EXACT,
        "spread (x.0, x.1) over all; block x.0 = 1, x.1 = 7",
    ).using(grid=(1, 1)),
    "two masks that the tiles in DST share": Case(
        "kernel twice(x: bf16[96, 16]) -> (y: bf16[96, 32]) { y[:, 1::2] = x; y[:, ::2] = x }",
        lambda x: x.repeat(2, 1),
        tolerance=EXACT,
        pins="spread y.0 over x; block y.0 = 2; dst f32",
    ).using(grid=(2, 1)),
}
"""A loop's counter goes into an SFPU instruction, which can crash the C++ compiler."""

SHORT_AXES = {
    "4x32": moved("bf16", (3, 37, 2), "x[:, :, 1]", "recompute x.panel"),
    "32x8": moved("f32", (37, 5, 3), "transpose(x, axes=[2, 0, 1])", "recompute x.panel"),
    "8x32": moved("bf16", (72, 40), "reshape(x, [9, 8, 40])", "recompute x.panel"),
    "2x16": moved("i32", (2, 9, 3, 3), "x[:, :, 2, 1]", "recompute x.panel"),
}
"""By the lanes of each tile that a gather has to fill."""

TRANSFORMS = {f"size {size}": transformed(37, size) for size in (32, 128, 512, 2048)} | {
    "blocks that do not divide a row": transformed(130, 256, "block M = 2, N = 3; deal band"),
    "from the left, between other work": Case(
        """kernel left(x: bf16[2, 128, 45]) -> (y: bf16[2, 128, 45]) {
            y = 0.125 * (hadamard(128) @ relu(x)) + x
        }""",
        lambda x: 0.125 * (sylvester(128) @ np.maximum(x, 0)) + x,
    ).using(grid=(2, 1)),
}


def looked_up(dtype, shape, indices, expression, pins=""):
    """`t` is the table, and `i` holds indices, negative ones too, that suit all its axes."""

    def answer(t, i):
        return eval(expression, vars(np), {"t": t, "i": i})

    result = answer(np.zeros(shape, int), np.zeros(indices, int)).shape
    inputs = f"{typed('t', dtype, shape)}, {typed('i', 'i32', indices)}"
    text = f"kernel look_up({inputs}) -> ({typed('y', dtype, result)}) {{ y = {expression} }}"
    draws = {
        "t": integers(-99, 99) if dtype == "i32" else with_infinities,
        "i": integers(-min(shape), min(shape)),
    }
    return Case(text, answer, draws, EXACT, pins).using(grid=(2, 1))


_LOOK_UPS = {
    "elements": ("bf16", (3000,), (37, 40), "t[i]"),
    "rows of bf16": ("bf16", (70, 75), (37,), "t[i]"),
    "rows of f32 at an offset": ("f32", (70, 75), (37,), "t[:, 4:][i]"),
    "shifted rows": ("bf16", (70, 75), (37,), "t[:, 1:][i]"),
    "columns": ("i32", (40, 70), (37,), "t[:, i]"),
    "one for each row": ("f32", (37, 75), (37,), "t[arange(37), i][:, None]"),
}
GATHERS = {
    f"{name} from {where}": looked_up(*arguments, f"{fate} t")
    for name, arguments in _LOOK_UPS.items()
    for where, fate in (("L1", "keep"), ("DRAM", "recompute"))
} | {
    "a table beyond L1": example("gather")
    .sized(T=2_000_000, N=1100)
    .given(left=integers(-2_000_000, 2_000_000), right=integers(0, 2_000_000)),
    "an index from the same table": looked_up("i32", (99,), (1100,), "t[t[i]] + t[0]", "keep t"),
}


def partly_bad(size):
    """Indices, of which a third are just outside the axis or far outside."""
    outside = [size, size + 1, -size - 1, 2**31 - 1, -(2**31), 2**31 - size, 65536]
    return lambda rng, shape: np.where(
        rng.random(shape) < 1 / 3, rng.choice(outside, shape), rng.integers(-size, size, shape)
    )


def missing(dtype, shape, indices, expression="t[i]", pins=""):
    """Wherever `i` or `j` is out of range, the result is NaN or the least i32."""
    size = min(shape)

    def value(t, i, j):
        return eval(expression, vars(np), {"t": t, "i": i, "j": j})

    def answer(t, i, j):
        found = value(t, i % size, j % size)
        # Beyond the axis lies a border, which the bad indices are sent to.
        border = np.pad(np.zeros(shape), [(0, int(n == size)) for n in shape], constant_values=1)
        is_bad = value(border, *(np.where((-size <= n) & (n < size), n % size, size) for n in (i, j)))
        return np.where(is_bad, -(2**31) if dtype == "i32" else np.nan, found)

    result = value(np.zeros(shape), *np.zeros((2, *indices), int)).shape
    inputs = ", ".join([typed("t", dtype, shape), typed("i", "i32", indices), typed("j", "i32", indices)])
    output = typed("y", "bf16" if "bfp" in dtype else dtype, result)
    draws = {"t": integers(-(2**31), 2**31) if dtype == "i32" else integers(-7, 8)}
    draws |= dict.fromkeys("ij", partly_bad(size))
    text = f"kernel missing({inputs}) -> ({output}) {{ y = {expression} }}"
    return Case(text, answer, draws, EXACT, pins).using(grid=(2, 1))


_BAD_LOOK_UPS = {
    "elements": ((50,), (1100,), "t[i]"),
    "rows": ((70, 75), (37,), "t[i]"),
    "short runs": ((70, 75), (37,), "t[:, 4:][i]"),
    "columns": ((75, 40), (37,), "t[:, i]"),
    "two indices": ((40, 40), (37, 5), "t[i, j]"),
    "rows as columns": ((70, 75), (37,), "transpose(t[i], axes=[1, 0])"),
}
_WAYS = {"L1": "keep t", "DRAM": "recompute t", "row-major DRAM": "recompute t; layout t = row_major"}
BAD_INDICES = {
    f"{name} of {dtype} from {where}": missing(dtype, *arguments, pins)
    for n, (name, arguments) in enumerate(_BAD_LOOK_UPS.items())
    for m, (where, pins) in enumerate(_WAYS.items())
    for dtype in [("bf16", "f32", "i32")[(n + m) % 3]]
} | {
    "an axis of one": missing("f32", (1, 40), (37,)),
    "block floats": missing("bfp8", (70, 80), (37,)),
}

SIDEWAYS = {
    f"{dtype} axes": moved(dtype, (37, 2, 70), "transpose(x, axes=[1, 2, 0])")
    for dtype in ("bf16", "f32", "i32")
} | {
    f"rows from {where}": looked_up(
        "f32", (70, 75), (37,), "transpose(t[i], axes=[1, 0])", f"fuse y.gather; {fate} t"
    )
    for where, fate in (("L1", "keep"), ("DRAM", "recompute"))
}
"""Neighbours in memory are wanted down the columns of each tile."""

_KINDS = {
    "counter": COUNTERS,
    "slice": SLICES,
    "lanes": SHORT_AXES,
    "hadamard": TRANSFORMS,
    "gather": GATHERS,
    "bad index": BAD_INDICES,
    "sideways": SIDEWAYS,
}
IRREGULAR = {f"{kind}: {name}": case for kind, cases in _KINDS.items() for name, case in cases.items()}
