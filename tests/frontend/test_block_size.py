"""A result that depends on the size of a loop's blocks is an error, and nothing else is."""

import numpy as np
import pytest

import tkc
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, prepare
from tkc.tools.cli import main

HEADING = "dim N\nkernel k(x: f32[N, N], v: f32[N], n: i32[N], s: f32) -> (y: f32[N, N]) {\n"
LOOP = "for j in blocks(N)"
ONLINE = (
    f"m = -inf; t = 0.0; {LOOP} {{ new = maximum(m, max(x[:, j], axis=1)); "
    "t = t * FADE + sum(exp(x[:, j] - new[:, None]), axis=1); m = new }; y = log(t) + m"
)
CAUSAL = (
    "parallel i in blocks(N) { t = 0.0; for j in blocks(STOP) { "
    "t = t + sum(where(MASK, x[i, j], 0), axis=1, keepdims=true) }; y[i] = t }"
)

DEPENDENT = [
    "parallel j in blocks(N) { y[:, j] = softmax(x[:, j]) }",
    "parallel j in blocks(N) { y[:, j] = x[:, j] - mean(x[:, j]) }",
    "parallel j in blocks(N) { y[j] = x[j, j] @ x[j] }",
    "parallel j in blocks(N) { y[j] = j.start }",
    "parallel j in blocks(N) { y[j] = x[j.stop - 1] }",
    "parallel j in blocks(N) { y[j] = x[j] * (max(x[j]) > 1e4) }",
    "parallel j in blocks(N) { y[j] = (n[j] == max(n[j]))[:, None] }",
    "parallel j in blocks(N) { y[j] = sqrt(x[j]) / sum(log(v[j])) }",
    "parallel j in blocks(N) { t = 0.0; for k in j.stop { t = t + v[k] }; y[j] = t }",
    f"t = 0; {LOOP} {{ t = t + 1 }}; y = t",
    f"t = 0.0; {LOOP} {{ t = t + mean(v[j]) }}; y = t",
    f"t = 0.0; {LOOP} {{ t = t + max(v[j]) }}; y = t > 1e30",
    f"t = 0.0; {LOOP} {{ t = sum(v[j]) }}; y = t",
    f"t = 0.0; {LOOP} {{ t = t + sum(v[j]) + 1e-6 }}; y = t",
    f"t = 0.0; {LOOP} {{ t = t * s + sum(v[j]) }}; y = 0; y[-1] = t",
    ONLINE.replace("FADE", "1"),
    CAUSAL.replace("STOP", "i.stop").replace("MASK", "true"),
    CAUSAL.replace("STOP", "i.start + 1").replace("MASK", "arange(N)[i, None] >= arange(N)[j]"),
    CAUSAL.replace("STOP", "N").replace("MASK", "i.start >= j.start"),
]

INDEPENDENT = [
    "parallel j in blocks(N) { y[j] = softmax(x[j]) + arange(N)[j, None] }",
    "parallel j in blocks(N) { e = exp(x[:, j] - max(x[:, j])); y[:, j] = e / sum(e, axis=0) }",
    "parallel j in blocks(N) { y[j] = sum(where(arange(N)[j, None] == arange(N)[j], x[j, j], 0), 1, true) }",
    "parallel j in blocks(N) { y[j] = where(arange(N)[j, None] < j.stop, x[j], 0) }",
    f"t = 0.0; {LOOP} {{ t = t + cast(x[:, j], bf16) @ cast(x[j], bfp8) }}; y = floor(t)",
    f"t = 0.0; {LOOP} {{ t = t + sum(v[j]) }}; y = t - sum(v)",
    f"t = 0.0; {LOOP} {{ t = t + mean(n[j]) * (j.stop - j.start) }}; y = cast(t, i32)",
    f"t = 0.0; {LOOP} {{ t = t + (sum(v[j]) - t * (j.stop - j.start)) / j.stop }}; y = t",
    f"t = 0.0; {LOOP} {{ t = t * 0.9 ** (j.stop - j.start) + v[j] @ 0.9 ** (j.stop - arange(N)[j]) }}; y = t",
    f"t = 0.0; {LOOP} {{ t = t + sum(v[j]); t = where(j.stop == N, t / N, t) }}; y = t",
    f"t = 0.0; {LOOP} {{ for k in j.stop - j.start {{ t = t + v[minimum(j.start + k, N - 1)] }} }}; y = t",
    f"t = 0.0; {LOOP} {{ y[:, j] = t + v[j] @ (arange(N)[j, None] <= arange(N)[j]); t = t + sum(v[j]) }}",
    # Welford's variance, as Chan merges it.
    f"c = 0; m = 0.0; q = 0.0; {LOOP} {{ k = j.stop - j.start; own = mean(v[j]); d = own - m; "
    "q = q + sum((v[j] - own) ** 2) + d * d * c * k / (c + k); "
    "m = m + d * k / (c + k); c = c + k }; y = q / c",
    f"top = -inf; at = 0; {LOOP} {{ own = max(v[j]); first = min(where(v[j] == own, arange(N)[j], N)); "
    "at = where(own > top, first, at); top = maximum(top, own) }; y = at",
    f"c = 0.0; m = 0.0; q = 0.0; {LOOP} {{ k = (j.stop - j.start) * N; own = mean(x[j]); d = own - m; "
    "q = q + sum((x[j] - own) ** 2) + d * d * c * k / (c + k); "
    "m = m + d * k / (c + k); c = c + k }; y = q / c",
    ONLINE.replace("FADE", "exp(m - new)"),
    # Any shift will do, so the carried values differ and the result does not.
    ONLINE.replace("FADE", "exp(m - new)").replace("maximum(m, max(", "(mean("),
    CAUSAL.replace("STOP", "i.stop").replace("MASK", "arange(N)[i, None] >= arange(N)[j]"),
    CAUSAL.replace("STOP", "i.stop").replace("MASK", "arange(N)[::-1][i, None] < arange(N)[::-1][j]"),
    CAUSAL.replace("STOP", "minimum(i.stop + 3, N)").replace(
        "MASK", "abs(arange(N)[i, None] - arange(N)[j]) <= 3"
    ),
]


def prepared(body, size):
    return prepare(parse(f"{HEADING}{body}\n}}", "k.tk"), Options(defines={"N": size}))


@pytest.mark.parametrize("size", [5, 30_000])
@pytest.mark.parametrize("body", DEPENDENT)
def test_refused(body, size):
    with pytest.raises(tkc.KernelError, match=r"k.tk:3:.*depends on the size of the blocks"):
        prepared(body, size)


@pytest.mark.parametrize("size", [1, 5, 100, 30_000])
@pytest.mark.parametrize("body", INDEPENDENT)
def test_accepted(body, size):
    assert prepared(body, size).dims == {"N": size}


def test_every_way_to_compile_refuses(tmp_path, capsys):
    path = tmp_path / "k.tk"
    path.write_text(
        "kernel k(x: f32[4, 99]) -> (y: f32[4, 99]) { "
        "parallel j in blocks(99) { y[:, j] = softmax(x[:, j]) } }"
    )
    for words in (
        "run",
        "run --backend numpy",
        f"compile -o {tmp_path}/out",
        "plan",
        "profile",
        "check",
        "grad",
    ):
        command, *options = words.split()
        assert main([command, str(path), *options]) == 1
        assert "depends on the size of the blocks of `j`" in capsys.readouterr().err
    for backend in ("numpy", "sim"):
        with pytest.raises(tkc.KernelError, match="depends on the size"):
            tkc.load(path, backend=backend)(np.ones((4, 99)))
