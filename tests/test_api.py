"""Kernels as Python functions, on the host. tests/metal/test_api.py has those on a device."""

import numpy as np
import pytest

import tkc

SOURCE = """dim M = 3, N = 5
kernel axpy(x: bf16[M, N], b: f32[N], alpha: f32 = 2) -> (y: bf16[M, N]) { y = alpha * x + b }
kernel step(inout w: f32[N], g: f32[N]) -> (before: f32[], n: i32[N]) {
    before = sum(w); n = cast(g, i32); w = w - g
}
kernel named(out: f32[N], backend: f32) -> (target: f32[N]) { target = out * backend }
"""
X, B = np.arange(15.0).reshape(3, 5), np.arange(5.0)


@pytest.fixture
def load(tmp_path):
    (tmp_path / "k.tk").write_text(SOURCE)
    return lambda name, **options: tkc.load(tmp_path / "k.tk", name, **{"backend": "numpy", **options})


def test_the_public_names():
    assert tkc.__all__ == ["Kernel", "KernelError", "Stack", "__version__", "load", "loads"]
    assert not hasattr(tkc, "Options")
    assert all(getattr(tkc, name) for name in tkc.__all__)


def test_a_kernel_is_compiled_once_for_each_shape(load, monkeypatch):
    axpy = load("axpy", backend="sim", grid=(1, 1))
    y = axpy(X, B)
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, 2 * X + B)
    np.testing.assert_array_equal(axpy(X[:1, :2], B[:2]), 2 * X[:1, :2] + B[:2])
    monkeypatch.setattr("tkc.runtime.api.prepare", None)
    np.testing.assert_array_equal(axpy(b=B.tolist(), x=-X, alpha=np.float32(3)), -3 * X + B)


def test_a_schedule_is_still_found_from_another_folder(load, tmp_path, monkeypatch):
    (tmp_path / "s.tk").write_text("schedule axpy { block Q = 1 }")
    monkeypatch.chdir(tmp_path)
    axpy = load("axpy", backend="sim", grid=(1, 1), schedule="s.tk")
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(tkc.KernelError, match=r"s\.tk:1:.*`Q`"):
        axpy(X, B)


def test_outputs_and_inouts_are_written_in_place(load):
    w, n = np.ones(10)[::2], np.zeros(5, np.int64)
    before, same = load("step")(w, B, out=(None, n))
    assert before.shape == () and before == 5 and same is n
    np.testing.assert_array_equal([w, n], [1 - B, B])


def test_a_kernels_own_names_come_before_the_options(load):
    result = np.empty(5)
    assert load("named", backend=None)(out=B, backend=3, backend_="numpy", out_=result) is result
    np.testing.assert_array_equal(result, 3 * B)


def test_torch_tensors_come_back_as_torch_tensors(load):
    torch = pytest.importorskip("torch")
    x, b = torch.from_numpy(X).bfloat16().T.contiguous().T, torch.from_numpy(B)
    y = load("axpy")(x, b)
    assert y.dtype == torch.bfloat16 and torch.equal(y.double(), 2 * x + b)
    w = torch.ones(5)
    assert load("step")(w, b)[1].dtype == torch.int32 and torch.equal(w.double(), 1 - b)
    with pytest.raises(tkc.KernelError, match="cannot share memory"):
        load("step")(w, w.view(5))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((X,), {}, "needs a value for `b`"),
        ((X, B, 1, 2), {}, "too many"),
        ((X, B), {"x": X}, "given `x` twice"),
        ((X, B), {"alfa": 1}, "did you mean `alpha`"),
        ((X, B, B), {}, "is a scalar"),
        ((X, B, "2"), {}, "is a scalar"),
        ((X, B, 1e39), {}, r"`alpha` is f32, but was given 1e\+39\n"),
        ((X, B, np.ma.masked), {}, "has masked elements"),
        ((X * 1e38, B), {}, r"`x` is bf16, but was given 4e\+38 at \[0, 4\]"),
        ((X, np.ma.masked_equal(B, 2)), {}, "`b` has masked elements"),
        (([np.ma.masked_equal(row, 7) for row in X], B), {}, "`x` has masked elements"),
        ((X, None), {}, "not a tensor of real numbers"),
        ((X * 1j, B), {}, "not a tensor of real numbers"),
        ((X, [[1], [1, 2]]), {}, "not a tensor of real numbers"),
        ((X, B[1:]), {}, r"`b` should be \[5\], but was given \[4\]"),
        ((np.broadcast_to(0.0, (2**30, 2**17)), np.zeros(2**17)), {}, "and the host has"),
        ((X, B), {"backend": "nunpy"}, "did you mean `numpy`"),
        ((X, B), {"target": "gpu"}, "choose from n150"),
        ((X, B), {"out": X}, "cannot share memory with `x`"),
        ((X, B), {"out": X.T.copy()}, r"`y` should be \[3, 5\]"),
        ((X, B), {"out": X.astype(int)}, "cannot hold bf16"),
        ((X, B), {"out": np.broadcast_to(0.0, X.shape)}, "read-only or broadcast"),
        ((X, B), {"out": [X.copy(), X.copy()]}, "one tensor for each output"),
    ],
)
def test_a_wrong_call_is_refused(load, arguments, keywords, message):
    with pytest.raises(tkc.KernelError, match=message):
        load("axpy")(*arguments, **keywords)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (None, {}, "axpy"),
        ("axpi", {}, "did you mean `axpy`"),
        ("axpy", {"grid": "4x4"}, r"such as \(4, 4\)"),
        ("axpy", {"precision": "high"}, "choose from fast"),
        ("axpy", {"dims": {"M": 1.5}}, "whole number"),
        ("axpy", {"dims": {"MM": 1}}, "did you mean `M`"),
        ("axpy", {"schedule": "missing.tk"}, "cannot read missing.tk"),
        ("axpy", {"l1_budget": 0}, "from 1 up"),
        ("axpy", {"disable_passes": ["tile"]}, "not a pass that can be disabled"),
    ],
)
def test_wrong_options_are_refused_at_once(load, name, options, message):
    with pytest.raises(tkc.KernelError, match=message):
        load(name, **options)


def test_a_scalar_s_default_does_not_overflow(tmp_path):
    (tmp_path / "k.tk").write_text("kernel k(x: f32[5], s: f32 = 1e39) -> (y: f32[5]) { y = x * s }")
    with pytest.raises(tkc.KernelError, match="`s` is f32, but was given 1e"):
        tkc.load(tmp_path / "k.tk")(B)


def test_an_array_that_would_lose_its_updates_is_refused(load):
    w = np.ones(5, np.float16)
    with pytest.raises(tkc.KernelError, match="the float16 given cannot hold f32"):
        load("step")(w, B)
    with pytest.raises(tkc.KernelError, match="the float16 given cannot hold bf16"):
        load("axpy")(X, B, out=X.astype(np.float16))
    with pytest.raises(tkc.KernelError, match="the float32 given cannot hold i32"):
        load("step")(np.ones(5), B, out=(None, np.ones(5, np.float32)))
    assert (w == 1).all()


def test_a_torch_tensor_that_would_lose_its_updates_is_refused(load):
    torch = pytest.importorskip("torch")
    for dtype in (torch.bfloat16, torch.float16, torch.float8_e4m3fn):
        with pytest.raises(tkc.KernelError, match="given cannot hold f32"):
            load("step")(torch.ones(5).to(dtype), B)
    y = torch.zeros(3, 5, dtype=torch.bfloat16)
    assert load("axpy")(X, torch.tensor(B).to(torch.float8_e4m3fn), out=y).tolist() == (2 * X + B).tolist()
    with pytest.raises(tkc.KernelError, match=r"`b` is f32, but was given 1e\+39 at \[1\]"):
        load("axpy")(X, torch.tensor(B * 1e39))


@pytest.mark.parametrize("backend", ["numpy", "sim"])
@pytest.mark.parametrize("host", [np.float32, np.float64])
def test_the_least_float_still_works_as_a_mask(backend, host, tmp_path):
    """Were it -inf, the row that is all masked would be NaN, and so would `0 * mask`."""
    text = "kernel k(x: bf16[2, 4], mask: bf16[2, 4]) -> (y: bf16[2, 4]) { y = softmax(x + mask) + 0 * mask }"
    (tmp_path / "k.tk").write_text(text)
    mask = np.array([[0, 1, 0, 1], [1, 1, 1, 1]], host) * np.finfo(host).min
    y = tkc.load(tmp_path / "k.tk", backend=backend, grid=(1, 1))(np.ones((2, 4)), mask)
    assert y.tolist() == [[0.5, 0, 0.5, 0], [0.25] * 4]


def test_what_is_not_finite_or_not_masked_goes_through(load):
    b = np.ma.masked_array([np.inf, -np.inf, np.nan, 0, 1], mask=False)
    np.testing.assert_array_equal(load("axpy")(0 * X, b)[0], b.data)
    assert (load("axpy")(1 + X, B, alpha=-np.inf) == -np.inf).all()


BOUND = """dim M = 2, K = 3, N = 4
dtype W = f32
kernel k(const w: W[K, N], x: f32[M, K], const bias: f32[N], alpha: f32 = 1) -> (y: f32[M, N]) {
    y = alpha * x @ w + bias
}"""


def test_bind_holds_copies_and_the_call_takes_the_rest():
    w, x, bias = np.arange(15.0).reshape(3, 5), np.ones((2, 3)), np.arange(5.0)
    kernel, wanted = tkc.loads(BOUND, backend="numpy"), x @ w + bias
    half = kernel.bind(w=w)
    whole = half.bind(bias=bias)
    np.testing.assert_array_equal(kernel(w, x, bias), wanted)
    w[:] = 0
    np.testing.assert_array_equal(half(x, bias), wanted)
    np.testing.assert_array_equal(whole(x, 2), 2 * wanted - bias)
    np.testing.assert_array_equal(whole.bind(w=w)(x), [bias, bias])
    assert repr(whole) == "<tkc.Kernel k(x, alpha) from <string>>"
    assert len(kernel._executables) == 3


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda k: k.bind(x=np.ones((2, 3))), "only a `const` can be bound"),
        (lambda k: k.bind(bais=np.ones(4)), "did you mean `bias`"),
        (lambda k: k.bind(w=np.ones((3, 4)), bias=np.ones(5)), r"`bias` should be \[4\]"),
        (lambda k: k.bind(bias="text"), "not a tensor of real numbers"),
        (lambda k: k.bind(w=np.ones((3, 4)))(np.ones((2, 3)), np.ones(4), w=1), "`w` is bound already"),
        (lambda k: k(np.ones((3, 4)), np.ones((2, 2, 3)), np.ones(4)), "declared with rank 2"),
        (lambda k: k(np.ones((3, 4)), np.ones((2, 3)), np.ones(4), memory_config=1), "back to the host"),
        (lambda k: tkc.loads(b"kernel"), "takes source text"),
        (lambda k: tkc.loads("kernel k() -> (y: f32[2]) { y = z }")(), r"<string>:1:33"),
    ],
)
def test_misuse_of_bind_and_loads(use, message):
    with pytest.raises(tkc.KernelError, match=message):
        use(tkc.loads(BOUND, backend="numpy"))


def test_results_get_the_extra_leading_axes_of_the_arguments():
    kernel, x = tkc.loads(BOUND, backend="numpy").bind(w=np.ones((1, 1, 3, 4))), np.ones((2, 3))
    assert kernel(x, np.zeros(4)).shape == (2, 4)
    assert kernel(x[None, None], np.zeros((1, 1, 1, 4))).shape == (1, 1, 2, 4)
    out = np.zeros((1, 2, 4))
    assert kernel(x, np.ones(4), out=out) is out and (out == 4).all()
