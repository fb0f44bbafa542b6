"""Derived kernels against float64 finite differences of the forward kernel."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.frontends.grad import backward_source
from tkc.frontends.reference import evaluate
from tkc.frontends.tk import bind_dims, elaborate, parse
from tkc.frontends.tk.dims import shape_of
from tkc.tools.fuzz.builder import Dice
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.gradients import slopes, wrong_gradients
from tkc.tools.fuzz.statements import random_kernel

EXAMPLES = Path(__file__).parents[2] / "examples"


def random_inputs(kernel, dims, rng):
    """Names say what is special: `pos...` and `v` are positive, and `i32` tensors are small indices."""

    def draw(each):
        shape = shape_of(each, dims)
        if each.dtype is DType.I32:
            return rng.integers(0, 2, shape)
        return rng.uniform(0.5, 2, shape) if re.fullmatch(r"pos.*|v", each.name) else rng.normal(size=shape)

    scalars = {each.name: each.default or rng.uniform(0.5, 2) for each in kernel.scalars}
    scalars |= {each.name: np.int32(each.default) for each in kernel.scalars if each.dtype is DType.I32}
    return {each.name: draw(each) for each in kernel.inputs} | scalars


def check(text, wrt=None, derived_at=None, run_at=None, name=None):
    kernel = (source := parse(text)).pick_kernel(name)
    derived = parse(backward_source(source, kernel, bind_dims(source, kernel, derived_at or {}, {}), wrt))
    dims = bind_dims(source, kernel, run_at or derived_at or {}, {})
    elaborate(derived, derived.pick_kernel(), dims, "n150", "default")
    found = list(slopes(source, kernel, derived, dims, random_inputs(kernel, dims, np.random.default_rng(0))))
    assert found
    for each in found:
        assert each.derived == pytest.approx((each.above + each.below) / 2, rel=1e-6, abs=1e-6), each.name


@pytest.mark.parametrize(
    ("example", "sizes", "other_sizes"),
    [
        ("swiglu", "M=5 D=4 H=6", "M=3 D=7 H=2"),
        ("layernorm", "M=5 N=5", "M=1 N=9"),
        ("softmax", "M=1 N=6", "M=4 N=3"),
        ("cross_entropy", "T=5 V=7", "T=2 V=3"),
        ("adamw", "M=2 N=3", "M=3 N=1"),
        ("attention", "B=2 S=3 D=2", "B=1 S=5 D=3"),
        ("batchnorm", "B=1 H=3 W=2 C=4", "B=3 H=2 W=2 C=1"),
        ("hadamard", "M=2 N=32", "M=3 N=64"),
        ("llama_layer", "S=3 D=4 HEADS=2 KV=2 E=2 H=3", "S=4 D=5 HEADS=6 KV=2 E=3 H=2"),
        ("lora", "M=2 K=3 N=4 R=1", "M=3 K=2 N=5 R=2"),
        ("maxpool", "B=1 H=2 W=4 C=3", "B=2 H=6 W=2 C=1"),
        ("mlp", "M=1 D=3 H=4 N=2", "M=4 D=2 H=5 N=3"),
        ("pipeline", "N=5", "N=8"),
        ("rope", "S=3 H=2 D=4", "S=2 H=3 D=7"),
        ("stencil", "H=3 W=5", "H=6 W=4"),
    ],
)
def test_examples_at_the_derived_sizes_and_at_others(example, sizes, other_sizes):
    first, second = (
        {n: int(v) for n, v in re.findall(r"(\w+)=(\d+)", each)} for each in (sizes, other_sizes)
    )
    text = (EXAMPLES / f"{example}.tk").read_text()
    check(text, derived_at=first)
    check(text, derived_at=first, run_at=second)


PRELUDE = """
dim B = 2, M = 3, N = 4, K = 5

fn halves(x) { return x[..., :N // 2], x[..., N // 2:] }
kernel scale(inout t: bf16[K, N], by: f32 = 3) { t = t * t * by }
kernel pairs(t: f32[M, 2 * K]) -> (u: f32[M, K], w: bf16[K]) { u = t[:, :K] * t[:, K:] / K; w = mean(t) }

kernel main(x: f32[M, N], row: f32[N], col: f32[M, 1], cube: f32[B, N, M], pos: f32[M, N], at: i32[M],
            alpha: f32) -> (y: f32[]) {
"""

BODIES = [
    *(f"t = {f}(x)" for f in ("exp", "abs", "tanh", "erf", "sin", "cos", "sigmoid", "silu", "gelu", "relu")),
    *(f"t = {f}(pos)" for f in ("log", "log1p", "sqrt", "rsqrt")),
    "t = floor(x) * x + cast(x, bf16) * cast(x * 3, i32)",
    "t = -x / pos - col / row + 1 / pos + alpha * x",
    "t = pos ** x + x ** 2 + x ** 3 + pos ** -1.5 + 2 ** x + pos ** alpha + x ** 1 + x ** 0",
    "t = maximum(x, row) * minimum(col, x) + maximum(x, x) + maximum(x, 0.1)",
    "t = where(x > 0, sqrt(x), col) + where((x < 0) | (row > 0), 1, log(x))",
    "t = x % pos + x // pos * x + 3 % pos + argmax(x, axis=0) * x",
    "best, places = topk(x * row, 2); t = best * places + best * best",
    "t = (x > 0) * x * ~(row > 0) + where(x, row, col)",
    "t = sum(x, axis=0) * mean(x, axis=1, keepdims=true) + sum(x + row) + mean(cube, axis=[0, 2])",
    "t = sum(max(cube, axis=1)) + min(x, axis=0) * max(x)",
    "t = max(concatenate([x, x, pos]), axis=0)",
    "m = max(x, axis=-1, keepdims=true); t = log(sum(exp(x - m), axis=-1, keepdims=true)) + m",
    "m = max(x, axis=-1, keepdims=true); t = exp(x - m) / sum(exp(x - m), axis=0, keepdims=true)",
    "e = exp(x - max(x, axis=-1, keepdims=true)); t = e @ cube / sum(e, axis=-1, keepdims=true)",
    "e = exp(x - max(x, axis=0, keepdims=true)); t = e @ cube / sum(e)",
    "t = x @ cube + cube.mT @ x.mT + (x @ row) + row @ row",
    "t = softmax(x) @ arange(N) + at @ col",
    "t = row @ cube + cube.mT @ row + row @ x.mT",
    "t = cube[:, None] @ (cube.mT * col)[None]",
    "t = transpose(cube, axes=[2, 0, 1]) * transpose(x.mT)[:, None] + sum(transpose(cube))",
    "t = reshape(cube, [-1, M]) * reshape(col, M)",
    "t = x[::-1, 1::2] * x[0, -1] + sum(x[-2:, :64]) + mean(x[:, :3]) + mean(x[:, 3:0:-2]) + mean(x[-3:])",
    "a, b = halves(x); t = concatenate([b * col, -a, col], axis=1)",
    "t = zeros([M, N]) + row; t[1:, ::2] = col[1:]; t[0] = t[1] * row; t[None, -1, 0] = 2",
    "t = 2 ** arange(N); t[1:] = row[1:]",
    "t = x * 1; t[:, ::2] = pos[:, ::2]; t[:, 1::2] = t[:, 1::2] * col; t[0] = t[1]; t[-1] = t[0] * t[-1]",
    "t = sum(x[:, :2]) * sum(x[:, 2:]) * sum(x[:, 1:3]) * sum(x[0]) * sum(x[-1]) * sum(x[1, None, 1::2])",
    "t = sum(row[:N // 2]) * sum(row[2:]) + sum(pos[:, ::2]) * sum(pos[:, 2::2]) + col[1] * col[-1]",
    "t = x[:, :2] @ hadamard(2)",
    "t = full([B, M, N], col) * full([N], alpha) * arange(N)",
    "t = arange(K)[at] * x.mT + (arange(K) * 1.0)[None, at[:, None]].mT",
    "t = layernorm(x, row, col, 0.1) * softmax(x) + rmsnorm(x=x, gamma=row, eps=alpha)",
    "t = x; scale(t); scale(t, by=alpha)",
    "u, w = pairs(concatenate([x, pos], axis=1)); t = u * w",
    "x = x * x; x = x + row; t = x * minimum(N, 3) * (N % 3) / sqrt(N)",
    "t = x[at] * x[at, at][:, None] + row[at[:, None]] + add_at(x, at, row * x) + add_at(row, at, alpha)",
    "t = cumsum(x, 0) * cumprod(x, 1) + prod(pos, 0)",
    "t = cumprod(x * (arange(N) != 1), 1) + prod(x * at[:, None], 0)",
    "t = var(x, 0, ddof=1) + logsumexp(x) * log_softmax(x) + expm1(x) * sign(x) + clip(x, -0.5, pos)",
    "t = pad(x, [[1, B], [0, 2]], alpha) * pad(row, 1) + sum(x[:0])",
    "t = sliding_window_view(x, [2, B], axis=[0, 1])[:, ::2] * sum(sliding_window_view(row, [N - 1])[0])",
    't = einsum("mn,bnk,k->bm", x, cube, col[:, 0]) + einsum("ii->i", x @ x.mT)',
    "t = row; for m in M { t = tanh(t * x[m]) + col[M - 1 - m] }",
    "t = zeros([M, N]); h = row; for m in M { t[M - 1 - m] = h; h = h * x[m // 2] + m * alpha }",
    "t = x * 2; parallel m in M { t[m, ::2] = pos[m, ::2] * sum(x[:, m % B]) }",
    "t = zeros([2 * M, N]); parallel m in M { t[2 * m] = x[m]; t[2 * m + 1] = x[m] * x[m : m + 1] }",
    "t = 0.0; for n in N - 2 { t = t * sum(row[n : n + 2]) + x[:, n + B - 2 : n + B - 1] }",
    "t = cube; parallel b in B { h = col[:, 0]; for n in N { h = sin(h) * cube[b, n]; t[b, n] = h } }",
    "a = row; b = x; for i in B { for j in 2 { a, b = tanh(sum(b, 0)) * pos[j], b[::-1] * a } }; t = b + a",
    "t = 1; n = 0; for m in M { u = x * t; t = u[m] + u[n]; n = at[m] }",
    "t = 0; for j in blocks(N) { t = t + x[:, j] @ exp(cube[0, j]) }",
]


@pytest.mark.parametrize("body", BODIES)
def test_each_part_of_the_language(body):
    text = f"{PRELUDE}    {body}\n    y = sum(sin(t))\n}}"
    options = {"wrt": ["x", "row", "col", "cube", "pos", "alpha"], "name": "main"}
    check(text, **options)
    check(text, **options, run_at={"B": 3, "M": 2, "N": 7})


@pytest.mark.parametrize(
    "text",
    [
        "kernel k(x: f32[4], b: f32[]) -> (y: f32[3, 4], z: f32[3, 4]) { y = x; z = b }",
        "kernel k(x: f32[4]) -> (y: f32[2, 4], n: i32[]) { y[0] = x; y[1] = y[0] * x; n = sum(x > 0) }",
        "kernel k(x: f32[4]) -> (y: f32[2, 4]) { y = 1; y[1] = x; y = y * y }",
        "kernel k(inout a: f32[4], inout b: f32[4]) { a, b = b, a * b; a[1:] = b[:-1] }",
        "kernel k(x: f32[3, 4], z: f32[4]) -> (y: f32[4]) { t = sum(x, axis=0) - z; t[1] = 0; y = t * z }",
        "kernel k(x: f32[4], unused: f32[2]) -> (y: f32[]) { y = sum(x + 1) }",
    ],
)
def test_results_that_are_broadcast_stored_in_parts_or_updated(text):
    check(text)


AT_RUN_TIME = """dim N = 6, D = 3, L = 2
kernel k(x: f32[N, D], w: f32[D, D], u: f32[4, D], at: i32[4], p: i32 = 2, n: i32 = 3) -> (y: f32[]) {{
    {}
    y = sum(sin(t))
}}"""


@pytest.mark.parametrize(
    "body",
    [
        "t = x[p : p + L] @ w",
        "t = (x * x)[p + 2 : p - 1 : -2, at[1] : at[1] + 2]",
        "t = x[None, p // 2 : (p + 4) // 2][0, at]",
        "t = x * x; t[at] = u",
        "t = x * x; t[at - N, at + 1] = u[:, 0]",
        "t = exp(x); t[1:, p] = u[0, 0]",
        "t = exp(x); t[p : p + L, 1:] = u[0, 1:]",
        "t = exp(x); t[p : p + L, at] = u[:, 0]",
        "t = exp(x).mT; t[:, reshape(at, [2, 2])] = reshape(u.mT, [D, 2, 2]); t = t.mT @ w",
        "m = x > 9; m[at] = u > 0; t = x * m",
        "t = x * x; for i in 4 { t[at[i]] = u[i] @ w }",
        "t = x * x; for i in 3 { t[at[i : i + 2], i] = u[i, :2] }",
        "t = zeros([D]); for i in 2 { t = t * u[i] + sum(x[p + i : p + i + L], axis=0) }",
    ],
)
def test_slices_and_stores_at_run_time_positions(body):
    check(AT_RUN_TIME.format(body), wrt=["x", "w", "u"])
    check(AT_RUN_TIME.format(body), wrt=["x", "w", "u"], run_at={"N": 8, "D": 4, "L": 3})


@pytest.mark.parametrize(
    "body",
    [
        "t = u[0]; for j in n { t = tanh(t @ w + x[j]) }",
        "t = u[0]; for j in n - 3 { t = t * x[j] }",
        "t = u[0]; for j in minimum(n, 9) { t = t + w[0] * log(abs(t)) }",
        "t = x * x; for j in n { t[j] = x[j] @ w }",
        "t = u[0]; for j in n { s = x * x[j]; s[at] = u * t; t = sum(s, axis=0) }",
        "t = u[0]; for i in N { for j in i + 1 { t = tanh(t + x[i - j] * x[j]) } }",
        "t = zeros([D]); for j in blocks(n) { t = t + sum(exp(x[j] @ w), axis=0) }",
        "t = u; for b in 4 { s = u[b]; for j in blocks(at[b] + p) { s = s + sum(x[j] * x[b]) }; t[b] = s }",
        "t = u[0]; for i in N { for j in blocks(i + 1) { t = t + sum(x[j] * x[i], axis=0) } }",
    ],
)
def test_loops_whose_length_varies(body):
    check(AT_RUN_TIME.format(body), wrt=["x", "w", "u"])


def test_what_lies_past_a_loops_end_reaches_no_gradient():
    source = parse(AT_RUN_TIME.format("t = u[0]; for j in n { t = tanh(t + x[j] @ w) }"))
    kernel, dims = source.pick_kernel(), {"N": 6, "D": 3, "L": 2}
    inputs = random_inputs(kernel, dims, np.random.default_rng(0)) | {"d_y": np.ones(())}
    inputs["x"][3:] = np.nan
    derived = parse(backward_source(source, kernel, dims))
    gradients = evaluate(derived, derived.pick_kernel(), {}, inputs, {})
    assert all(np.isfinite(each).all() for each in gradients.values())
    assert gradients["d_x"][:3].all()
    assert not gradients["d_x"][3:].any()


@pytest.mark.parametrize("run_at", [{"R": 1, "M": 3}, {"R": 3, "M": 3}])
@pytest.mark.parametrize("derived_at", [{"R": 1, "M": 1}, {"R": 1, "M": 4}])
def test_a_dim_that_is_1_for_now_may_or_may_not_broadcast(derived_at, run_at):
    text = "dim R, M\nkernel k(a: f32[R, 2], b: f32[M, 2], c: f32[]) -> (y: f32[]) { y = sum(a * (b + c)) }"
    check(text, derived_at=derived_at, run_at=run_at)


def test_a_size_that_is_left_to_be_inferred_has_no_common_factors():
    text = (
        "dim N, C, G\nkernel k(x: f32[N, C]) -> (y: f32[N, G]) { y = max(reshape(x, [N, G, -1]), axis=-1) }"
    )
    source, dims = parse(text), {"N": 3, "C": 6, "G": 2}
    assert "reshape(x, [N, G, C // G])" in backward_source(source, source.pick_kernel(), dims)
    check(text, derived_at=dims, run_at={"N": 2, "C": 12, "G": 3})


def test_slices_that_cannot_meet_are_not_added_up_or_cleared():
    source = parse(
        "dim N = 3\nkernel k(x: f32[2 * N]) -> (y: f32[2 * N]) { y[::2] = x[:N] * x[N:]; y[1::2] = x[:N] }"
    )
    body = backward_source(source, source.pick_kernel(), {"N": 3}).partition("{")[2]
    assert re.findall(r"(\w+)\[.*\] = ", body) == ["d_x", "d_x"]
    assert body.count("d_x[") == 2


@pytest.mark.slow
def test_a_long_chain_needs_no_recursion():
    chain = " + ".join(f"sin(x * {n / 99})" for n in range(1010))
    check(f"kernel k(x: f32[3]) -> (y: f32[3]) {{ y = {chain} }}")


def faults_of(seed):
    job = (case := Case(random_kernel(Dice(random.Random(seed).randrange)), seed=seed)).prepare()
    return wrong_gradients(job, *case.data(job))


@pytest.mark.slow
def test_random_kernels():
    found = {seed: faults for seed in range(60) if (faults := faults_of(seed)) is not None}
    assert len(found) > 30
    assert not {seed: faults for seed, faults in found.items() if faults}


def test_a_wrong_derivative_is_found(monkeypatch):
    monkeypatch.setattr(tile.ReduceOp, "derivative", lambda op, b, g, n: 1.01 * g)
    assert any(faults_of(seed) for seed in range(100))
