"""The IR of small kernels computes what the reference does."""

import numpy as np
import pytest

from tkc.backends.numpy.kernel import run
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType, Precision
from tkc.base.rounding import round_to
from tkc.dialects import tile
from tkc.dialects.base import label_of, ops_in
from tkc.dialects.text import parse_ir, print_ir
from tkc.frontends.reference import evaluate
from tkc.frontends.tk import bind_dims, elaborate, parse
from tkc.frontends.tk.dims import shape_of

PRELUDE = """dim B = 4, M = 6, N = 10, L
fn halves(a) { return a[..., :5], a[..., 5:] }
fn exp(a) = a + 1
fn shifted(a, by = N / 2, M = M) = a + by * M
kernel scale(a: bf16[L], by: f32 = 3) -> (b: bf16[L]) { b = a * by / L }
kernel bump(inout a: f32[L]) { a[1:] = a[:-1] + 1 }
"""

CASES = """
f32[M, N]: y = x[0] ** 3 - x[1] ** -2 + abs(x[2]) ** 0.5 + abs(x[3]) ** -0.5 + 2 ** x[0] + x[1] ** 0
f32[N]: y = v / s + s / v + 1 / v + v / 3 + sqrt(s + N) * (s > 1) + where(s < 1, s, 2)
f32[N]: y = gelu(v) + silu(v) + erf(v) + relu(n) + floor(n / 4) + log1p(abs(v)) + exp(v) + softmax(v)
f32[N]: y = -(v > 0) + (v > 0) + (v > -1) + ((v > 0) & ~(n == 2) | false) * 2.5
i32[N]: y = n * 100003 * 100 + n ** 2 - abs(n) + maximum(n, 1) + (n & 3 | 4) + ~n + (v > 0) + cast(v * 3, i32)
i32[]: y = sum(v > 0) + max(n) + min(n) + sum(n) + sum(where(v > 0, 2, 7)) + 7 // -2 + 7 % 3 + 2 ** 20
f32[N]: y = cast(v, bf16) + cast(v, bfp4) + cast(n, bf16) + cast(v > 0, bfp8) + cast(1.001, bf16)
f32[B, N]: y = v @ x.mT @ x[0] + (x @ v)[:, :1] + v @ v + ((v > 0) @ (v > 0))
f32[M]: y = mean(x, axis=(0, 2)) + sum(x[:1], axis=0)[:, 0] + min(x, [0, -1], true)[0, :, 0] + mean(n)
f32[3, 4]: y = x[-1, ::-2, 8:0:-2] + x[None, 1, 1:100:2, -4:][0]
f32[15, 16]: y = reshape(transpose(reshape(transpose(x), [8, -1])), [15, 1, 16])[:, 0]
f32[B, 12, N]: y = concatenate([x, x[:, :2] > 0, full([B, 4, N], n)], axis=1)
f32[B, N, N]: y = x[:, n] + x[:, :, n][:, :1] + x[1, n, :][None] + x[2, n[:, None], n]
f32[N, M]: y = x[1, :, n] + x[arange(N) * 0, ..., n] + x[0][None, :, n][0].mT
f32[N]: y[::2] = v[:5]; y[9::-2] = y[::2] + 1
f32[M, N]: y = 1; y[2] = v; y[:, -1] = 7; t = zeros([M, N]); t[None, 1:3] = n; y = y + t
f32[B, M, 5]: a, b = halves(x); a, b = b, a; y = a - b
f32[N]: t = scale(v) + scale(n, by=s); bump(t); y = t + scale(v[:1])
f32[N]: t = v; for j in 3 { bump(t) }; y = t
f32[N, B, M]: parallel b in B, i in blocks(N) { y[i, B - 1 - b] = x[b, :, i].mT + b * (i.start < i.stop) }
f32[8, N]: parallel b in 2, c in 2 { y[b * 4 + c * 2] = x[b, c]; y[b * 4 + c * 2 + 1] = x[c, (b + 5) % 3] }
f32[B, M]: parallel b in B { for m in M { y[b, m] = sum(x[b // 2, m]) } }
f32[8, N]: parallel b in B { y[2 * b : 2 * b + 2] = x[b, b : b + 2] }
f32[N]: y = v; parallel i in blocks(7) { y[i] = y[i] * v[::-1][i] }
f32[N]: y = v; parallel b in N { y[b] = y[N - 1 - b] }
f32[M]: acc = 0; for j in blocks(N) { acc = acc + mean(x[0, :, j], axis=1) * (j.stop - j.start) }; y = acc
f32[N]: acc = 1; for b in B { acc = v + sum(acc) }; y = acc
i32[]: count = 0; unused = v; for b in N { count = count + n[b]; unused = unused * 2 }; y = count
f32[M]: parallel m in M { t = 0.0; for j in m { t = t + v[m - 1 - j] }; y[m] = t }
f32[N]: a = v; b = 0; for col in 3 { for of in 2 { a, b = b + of, a } }; y = a + b
f32[M, N]: parallel i in blocks(M) { t = zeros([i, 2, 5]); t[:, 1] = x[0, i, :5]; y[i] = reshape(t, [i, -1]) }
f32[2, N]: parallel b in 1, i in blocks(N) { y[b, i] = v[n[i]]; y[b + 1, i] = i.stop > 0 }
f32[32]: y = concatenate([v, v, v, v[:2]]) @ hadamard(32)
f32[8]: y = v[:8] @ hadamard(8) + hadamard(1)[0] + hadamard(2)[1, 1]
f32[N]: y = isnan(log(v)) + isfinite(1 / n) + sign(v) * sign(n) + round(v) + round(n / 2) + expm1(v)
f32[M, N]: y = clip(x[0], -1, v) + clip(n, None, 2) + clip(x[1], 0) + var(x, 0) + var(x[0], ddof=1) + var(n)
f32[M, N]: y = logsumexp(x, 0) + logsumexp(v) + log_softmax(x[0]) + softmax(x, axis=0)[0] + shifted(v)
f32[M, N]: y = cumsum(x[0], 0) + cumprod(x[1] / 3, -1) + cumsum(x)[:N] + prod(x, 0) + prod(x[0] / 2, (0, 1))
i32[N]: y = cumsum(n) + cumsum(v > 0) + cumprod(n + 40) + prod(n + 50) + cumsum(n[None], axis=0)[0]
f32[8, 13]: y = pad(x[0], [[1, 1], [0, 3]]) + pad(n, [2, 1], s) + pad(x[1, :, :1] > 0, [[2, 0], [0, 0]], 3)
f32[2, 4, 3, 3]: y = sliding_window_view(x[0], [3, 3])[::2, ::2] + sliding_window_view(v, [3, 3], [0, 0])[:4]
f32[B, M]: y = einsum("bmn,n->bm", x, v) + einsum("bmn,ckn,ckm->bm", x, x, x[..., :M])
f32[M]: y = einsum("ii->", x[0, :, :M]) + einsum("ibi->i", transpose(x[..., :M], [1, 0, 2]))
f32[B, M, B]: y = einsum("...n, c...n -> ...c", x, x[:, None]) + einsum("bmn,cmn->bc", x, x)[:, None]
i32[N, N]: y = einsum("i,j->ji", n, n + 1) + einsum('ij,jk->ik', n[:, None] + n, n[:, None] * n * 9999)
f32[M, N]: y = add_at(x[0], n[:B], x[1, :B]) + add_at(v, n, 1) + add_at(x[1], [arange(M), n[:M]], v[:M])
f32[B, M, N]: y = add_at(x, [n[:2, None] // 2, n[:3]], x[:2, :3]) + add_at(x, 2, s) + add_at(x, arange(B), x)
i32[N, 2]: y = add_at(full([N, 2], n[:, None]), n, n[:2] * 100000007)
f32[N]: y = concatenate([v[:0], v, zeros([0])]) + sum(x[:0]) + v[5:2] @ x[0, :0] + prod(v[N:]); y[:0] = 1
f32[N]: t = x[0, :0]; for j in 3 { t = t + v }; y = sum(reshape(exp(t), [-1, N])[n[:0]], 0) + pad(v[:0], 5)
f32[]: for = v; in = for; return = in; class = return; y = sum(class)
""".strip().splitlines()


def compiled(type, body):
    text = f"kernel k(x: f32[B, M, N], v: f32[N], n: i32[N], s: f32 = 1.5) -> (y: {type}) {{ {body} }}"
    source = parse(PRELUDE + text)
    kernel = source.pick_kernel("k")
    dims = bind_dims(source, kernel, {}, {})
    return source, kernel, dims, elaborate(source, kernel, dims, "n150", Precision.DEFAULT)


@pytest.mark.parametrize("case", CASES)
def test_ir_matches_reference(case):
    source, kernel, dims, module = compiled(*case.split(": ", 1))
    random = np.random.default_rng(1)
    inputs = {t.name: round_to(random.uniform(-5, 5, shape_of(t, dims)), t.dtype) for t in kernel.inputs}
    expected = evaluate(source, kernel, dims, inputs, {}, block_size=4)["y"]
    actual = run(parse_ir(print_ir(module)), inputs, {}, block_size=4)["y"]
    tolerance = 0 if kernel.outputs[0].dtype is DType.I32 else 1e-4
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def labels(body):
    module = compiled("f32[N]", body)[-1]
    return [label_of(op) for op in tile.kernel_of(module).body.ops if op.results]


def test_labels_follow_the_source():
    assert labels("h = silu(v * v) + tanh(v) * v; h = -h; dead = sin(h); y = h + v * v") == [
        *("v", "h.mul", "h.silu", "h.tanh", "h.mul_2", "h", "h_2", "y")
    ]


def test_views_that_undo_each_other_vanish():
    assert labels("y = reshape(reshape(v, [2, 5]).mT.mT, [N])[::-1][::-1]") == ["v"]


def test_scalar_arithmetic_is_one_formula():
    assert len(ops_in(compiled("f32[N]", "y = v / (1 - s ** 2 * sqrt(N))")[-1], tile.ScalarOp)) == 1


def test_long_sources_need_no_deep_recursion():
    assert len(labels("y = v\n" + "y = y * v\n" * 2000)) == 2001
    source, kernel, dims, _ = compiled("f32[]", "y = " + " + ".join(["s"] * 2000))
    inputs = {tensor.name: np.zeros(shape_of(tensor, dims)) for tensor in kernel.inputs}
    assert evaluate(source, kernel, dims, inputs, {"s": 2})["y"] == 4000


def test_reference_names_a_bad_index():
    source, kernel, dims, _ = compiled("f32[N]", "y = v[n]")
    inputs = {"x": np.zeros((4, 6, 10)), "v": np.zeros(10), "n": np.arange(10) * 2}
    with pytest.raises(KernelError, match=r"the index 10 at \[5\] is outside an axis of size 10"):
        evaluate(source, kernel, dims, inputs, {})
