"""Kernels that provoke the faults which people have hit when writing Tensix code by hand."""

import numpy as np
from acceptance.case import EXACT, Case, between, constant, example, integers, weights
from frontend.test_examples import sigmoid

_matmul, _ONE = example("matmul"), constant(1)
_all_ones = _matmul.given(EXACT, a=_ONE, b=_ONE).using(grid=(1, 1))

_double = Case(
    "dim M = 32\nkernel double(x: bf16[M, 32]) -> (y: bf16[M, 32]) { y = 2 * x }",
    lambda x: 2 * x,
    tolerance=EXACT,
)

COMMUNICATION = {
    "a multicast rectangle that is partly idle": _matmul.sized(M=28 * 32, K=32, N=32)
    .using(grid=(8, 4))
    .pinning("spread M over all; block M = 1; sender b = first"),
    "a multicast group of one core": _matmul.sized(M=64, K=64, N=32)
    .using(grid=(2, 2))
    .pinning("spread N over x, M over y; sender a = first, b = first"),
    **{
        f"multicasts by the {mover} through one slot": _matmul.sized(M=96, K=160, N=96)
        .using(grid=(3, 3))
        .pinning(
            "spread N over x, M over y; block M = 1, K = 1, N = 1; sender a = first, b = first;"
            f"mover a = {mover}, b = {mover}; depth a = 1, b = 1, c = 1"
        )
        for mover in ("reader", "writer")
    },
    "a sum across cores": Case(
        "kernel total(x: bf16[40, 500]) -> (y: f32[]) { y = sum(x) }",
        np.sum,
        {"x": integers(-9, 10)},
        EXACT,
        "split y.sum = 4",
    ),
    "a maximum across cores": Case(
        "kernel peak(x: bf16[5, 500]) -> (y: bf16[5]) { y = max(x, axis=1) }",
        lambda x: x.max(1),
        {"x": between(-9, -1)},
        EXACT,
        "split y.max = 3",
    ),
    "a product with K across cores": _matmul.sized(M=5, K=500, N=40).pinning("split c = 4"),
    **{
        f"an uneven split of {tiles} tiles": _double.sized(M=32 * tiles)
        .using(grid=(8, 8))
        .pinning("spread M over all; block M = 1")
        for tiles in (1, 63, 65, 72)
    },
}

BUFFERS = {
    "blocks that wrap round a buffer": _double.sized(M=32 * 11)
    .using(grid=(1, 1))
    .pinning("block M = 2; depth x = 3, y = 3"),
    "one row sum that needs another": Case(
        """kernel twice(x: bf16[32, 70]) -> (y: f32[32, 1]) {
            y = sum(x * sum(x, axis=1, keepdims=true), axis=1, keepdims=true)
        }""",
        lambda x: x.sum(1, keepdims=True) ** 2,
        {"x": integers(-3, 4)},
        1e-7,
    ).using(grid=(1, 1)),
    "nine carried tiles that are read and rewritten": Case(
        """kernel horner(x: bf16[3, 96, 96]) -> (y: f32[96, 96]) {
            acc = zeros([96, 96])
            for n in 3 { acc = 2 * acc + x[n, :, :] }
            y = acc
        }""",
        lambda x: 4 * x[0] + 2 * x[1] + x[2],
        {"x": integers(1, 100)},
        EXACT,
    ).using(grid=(1, 1)),
    "a temporary whose shards span its batches": Case(
        "kernel twice(x: bf16[3, 5, 70]) -> (y: bf16[3, 5, 70]) { t = x + x; y = t + x }",
        lambda x: 3 * x,
        {"x": integers(-9, 10)},
        EXACT,
        "place t = shards 2x1 on 2x3",
    ).using(grid=(2, 3)),
    "reads that are not aligned": Case(
        "kernel crop(x: bf16[40, 70]) -> (y: bf16[39, 51]) { y = x[1:, 19:] }",
        lambda x: x[1:, 19:],
        {},
        EXACT,
    ),
}

_LIVE = 10

COMPUTE = {
    "equal vector code on both sides of a call": Case(
        "kernel k(s: bf16[2, 4], m: bf16[2, 4]) -> (y: bf16[2, 4]) { y = softmax(s + m) }",
        lambda s, m: np.exp(s + m) / np.exp(s + m).sum(1, keepdims=True),
    ).using(grid=(1, 1)),
    "formats that change round a loop": Case(
        """kernel mixed(a: bf16[64, 64], w: bfp8[64, 32], b: f32[64, 32], c: bfp4[64, 32], d: bf16[64, 32])
            -> (y: f32[64, 32], z: bf16[64, 32]) { y = a @ w + b * c; z = d - b }""",
        lambda a, w, b, c, d: (a @ w + b * c, d - b),
        {"w": weights},
    ).using(grid=(1, 1)),
    "an ordinary pack after accumulating": Case(
        """dim M = 64, K = 96, N = 32
        kernel after(a: bf16[M, K], b: bf16[K, N]) -> (y: bf16[M, N]) { t = a @ b; y = t * t }""",
        lambda a, b: (a @ b) ** 2,
        pins="spill t; block M = 1, K = 1",
    ).using(grid=(1, 1)),
    "two batched products into one block": Case(
        """dim K = 96
        kernel both(a: bf16[3, 32, K], b: bf16[3, K, 32], c: bf16[K, 32]) -> (y: bf16[3, 32, 32]) {
            y = a @ b + a @ c
        }""",
        lambda a, b, c: a @ (b + c),
        pins="block K = 1",
    ).using(grid=(1, 1)),
    **{
        f"{blocks} partial products": _all_ones.sized(M=32, K=256, N=32).pinning(f"block K = {8 // blocks}")
        for blocks in (1, 2, 4, 8)
    },
    # Every sine is needed both before and after their total is known.
    "more live values than DST has slots": Case(
        "kernel crowd(x: f32[32, 40]) -> (y: f32[32, 40]) {\n"
        + "".join(f"s{n} = sin({n + 1} * x)\n" for n in range(_LIVE))
        + f"total = {' + '.join(f's{n}' for n in range(_LIVE))}\n"
        + f"y = {' + '.join(f'abs(s{n} - total)' for n in range(_LIVE))} }}",
        lambda x: np.abs((sines := np.sin(np.multiply.outer(range(1, _LIVE + 1), x))) - sines.sum(0)).sum(0),
        tolerance=1e-5,
    ).using(grid=(1, 1)),
    "more inputs than DST has slots": Case(
        f"kernel wide({', '.join(f'x{n}: bf16[32, 40]' for n in range(_LIVE))}) -> (y: f32[32, 40]) {{\n"
        f"total = {' + '.join(f'x{n}' for n in range(_LIVE))}\n"
        f"y = {' + '.join(f'abs(x{n} - total)' for n in range(_LIVE))} }}",
        lambda *xs: np.abs(np.array(xs) - sum(xs)).sum(0),
        tolerance=1e-6,
    ).using(grid=(1, 1)),
    "a value that is needed after a function of it": Case(
        "kernel gate(a: bf16[32, 32], b: bf16[32, 32]) -> (z: bf16[32, 32]){ y = a + b; z = y * sigmoid(y) }",
        lambda a, b: (a + b) * sigmoid(a + b),
    ),
    "each reduction with its broadcast": Case(
        """kernel spread(x: bf16[40, 50]) -> (y: f32[40, 50]) {
            y = x + sum(x) + 2 * sum(x, axis=0) + 4 * sum(x, axis=1, keepdims=true)
        }""",
        lambda x: x + x.sum() + 2 * x.sum(0) + 4 * x.sum(1, keepdims=True),
        {"x": integers(1, 10)},
        EXACT,
    ).using(grid=(1, 1)),
}


def _special_floats(rng, shape, *more):
    return rng.choice([np.nan, np.inf, -np.inf, -0.0, 0.0, 1.5, *more], shape)


def _awkward_floats(rng, shape):
    return _special_floats(rng, shape, 2.0**-130, -(2.0**-133))


def _log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=1, keepdims=True)


NUMERICS = {
    "the sum of exp of ten zeros is 10": Case(
        "kernel ten() -> (y: f32[]) { y = sum(exp(zeros([1, 10]))) }", lambda: 10, tolerance=EXACT
    ),
    "the sum of exp of ten zeros in memory is 10": Case(
        "kernel ten(x: bf16[1, 10]) -> (y: f32[]) { y = sum(exp(x)) }",
        lambda x: 10,
        {"x": constant(0)},
        EXACT,
    ),
    "the row maximum of four -1s is -1": Case(
        "kernel peak(x: bf16[1, 4]) -> (y: bf16[1]) { y = max(x, axis=-1) }",
        lambda x: [-1],
        {"x": constant(-1)},
        EXACT,
    ),
    "computed padding stays out of a product": Case(
        """kernel outer(a: bf16[12, 1, 1], b: bf16[12, 1, 16]) -> (y: bf16[12, 1, 16]) {
            y = (1 / a) @ (2 / b)
        }""",
        lambda a, b: np.full((12, 1, 16), 2),
        {"a": _ONE, "b": _ONE},
        EXACT,
    ).using(grid=(1, 1)),
    "6144 products of ones add up to 6144": _all_ones.sized(M=32, K=6144, N=32),
    **{
        f"the mean of {width} ones is 1": Case(
            f"kernel average(x: bf16[1, {width}]) -> (y: bf16[1]) {{ y = mean(x, axis=-1) }}",
            lambda x: [1],
            {"x": _ONE},
            EXACT,
        ).using(grid=(1, 1))
        for width in (800, 3200)
    },
    "the softmax of large values": Case(
        "kernel large(x: bf16[8, 40]) -> (y: bf16[8, 40]) { y = log(softmax(x)) }",
        _log_softmax,
        {"x": between(1000, 1040)},
    ),
    "a mask of a chain whose results fill DST": example("layernorm")
    .sized(M=32, N=4096)
    .using(grid=(1, 1))
    .pinning("spill centred.mean; fuse y.rsqrt; stage y { spread N over all; block N = 6; keep centred }"),
    "layernorm of width 4096": example("layernorm").sized(M=32, N=4096).using(grid=(1, 1)),
}


def _move(dtype, text, move):
    shape = list(move(np.empty((64, 40))).shape)
    kernel = f"kernel move(x: {dtype}[64, 40]) -> (y: {dtype}{shape}) {{ y = {text} }}"
    return Case(kernel, move, {"x": _awkward_floats}, EXACT).using(grid=(2, 1))


MOVES = {
    "a copy keeps the bits of bf16": _move("bf16", "x", np.copy),
    "a copy keeps the bits of f32": _move("f32", "x", np.copy),
    "a slice keeps the bits of f32": _move("f32", "x[3:, 5:]", lambda x: x[3:, 5:]),
    "a reshape keeps the bits of f32": _move("f32", "reshape(x, [40, 64])", lambda x: x.reshape(40, 64)),
    "a transpose keeps the bits of f32": _move("f32", "x.mT", np.transpose),
    # It selects on the SFPU, which flushes subnormals.
    "a concatenation keeps the bits of normal f32": _move(
        "f32", "concatenate([x, x], axis=1)", lambda x: np.tile(x, 2)
    ).given(x=_special_floats),
}

PITFALLS = COMMUNICATION | BUFFERS | COMPUTE | NUMERICS | MOVES
