import numpy as np
import pytest
from hand_written import kernel, random_inputs

from tkc.backends.numpy import run
from tkc.backends.numpy.views import view
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType, Precision
from tkc.base.rounding import round_to
from tkc.dialects.index import Expr, axis, delinearise, linearise
from tkc.frontends.tk import elaborate, parse


def module_of(text):
    source = parse(text, "k.tk")
    return elaborate(source, source.pick_kernel(), {}, "n150", Precision.DEFAULT)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("expression", "formula"),
    [
        ("softmax(x)", softmax),
        ("x[::-1, 1::3].mT", lambda x: x[::-1, 1::3].T),
        ("reshape(x.mT, [4, 2, 48])", lambda x: x.T.reshape(4, 2, 48)),
        ("reshape(x, [32, 12]).mT", lambda x: x.reshape(32, 12).T),
        ("max(reshape(x, [3, 2, 32, 2]), axis=[1, 3])", lambda x: x.reshape(3, 2, 32, 2).max((1, 3))),
        ("concatenate([-x[:2], x], axis=0)", lambda x: np.concatenate([-x[:2], x])),
        ("x[:, ::2] @ x[:, 1::2].mT", lambda x: x[:, ::2] @ x[:, 1::2].T),
        ("where(arange(64) < 9, x, 2)", lambda x: np.where(np.arange(64) < 9, x, 2)),
        ("x[arange(3) - 2]", lambda x: x[[-2, -1, 0]]),
        ("x[arange(3)[:, None], arange(5) * 2]", lambda x: x[:3, :10:2]),
        ("sum(x + full([2, 1, 1], 1))", lambda x: 2 * (x + 1).sum()),
        ("x @ hadamard(64) @ hadamard(64)", lambda x: x * 64),
        ("cast(x, bfp4)", lambda x: round_to(x, DType.BFP4)),
    ],
)
def test_an_expression_means_what_it_does_in_numpy(expression, formula):
    x = np.random.default_rng(0).standard_normal((6, 64), np.float32)
    expected = formula(x.astype(np.float64))
    module = module_of(f"kernel k(x: f32[6, 64]) -> (y: f32{list(expected.shape)}) {{ y = {expression} }}")
    found = run(module, {"x": x}, {})["y"]
    assert found.dtype == np.float32 and found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


def test_a_function_of_a_large_broadcast_tensor():
    module = module_of(
        "kernel k(x: f32[700, 1], w: f32[99, 700]) -> (y: f32[700, 99]) { y = silu(x) > w.mT }"
    )
    inputs = random_inputs(module)
    x, w = inputs.values()
    assert np.array_equal(run(module, inputs, {})["y"], x / (1 + np.exp(-x)) > w.T)


def test_reusing_buffers_spoils_nothing_that_is_still_needed():
    module = module_of("""
    kernel k(x: f32[4, 4], inout s: f32[4, 4]) -> (a: bf16[4, 4], b: f32[4, 4], c: f32[4, 4]) {
        t = x + s; turned = t.mT; u = x * 3
        a = u; b = (u + 1) * (t + 1) + turned + s; c = x; s = s * 2
    }""")
    inputs = random_inputs(module)
    x, s = (array.copy() for array in inputs.values())
    found = run(module, inputs, {})
    assert np.array_equal(found["a"], round_to(x * 3, DType.BF16))
    assert np.array_equal(found["b"], (x * 3 + 1) * (x + s + 1) + (x + s).T + s)
    assert np.array_equal(found["s"], s * 2) and np.array_equal(found["c"], x)
    assert np.array_equal(inputs["x"], x) and np.array_equal(inputs["s"], s) and inputs["x"].flags.writeable
    assert all(y.flags.writeable and not np.shares_memory(y, inputs["x"]) for y in found.values())


@pytest.mark.parametrize("block_size", [1, 7, 32, 1000])
def test_block_loops_do_not_depend_on_the_block_size(block_size):
    module = module_of("""kernel k(x: f32[2, 40, 40]) -> (y: f32[2, 40, 1], z: bfp4[2, 40, 40]) {
        parallel b in 2, i in blocks(40) {
            total = zeros([i, 1])
            for j in blocks(i.stop) {
                seen = where(arange(40)[i, None] >= arange(40)[j], x[b, i, j], 0)
                total = total + sum(seen, axis=-1, keepdims=true)
            }
            y[b, i, :] = total
        }
        parallel j in blocks(40) { z[:, :, j] = x[:, :, j] }
    }""")
    inputs = random_inputs(module)
    found = run(module, inputs, {}, block_size)
    np.testing.assert_allclose(found["y"], np.tril(inputs["x"]).sum(-1, keepdims=True), atol=1e-5)
    assert np.array_equal(found["z"], round_to(inputs["x"], DType.BFP4))


def test_scalar_arithmetic_is_float64_and_has_defaults():
    module = module_of("kernel k(x: f32[], a: f32, b: f32 = 1) -> (y: f32[]) { y = x * (a - b) }")
    assert run(module, {"x": np.ones((), np.float32)}, {"a": 1 + 2**-40})["y"] == 2**-40


def test_a_long_sum_down_the_columns_does_not_drift():
    module = module_of("kernel k(x: f32[200000, 2]) -> (y: f32[2]) { y = sum(x, axis=0) }")
    found = run(module, {"x": np.full((200_000, 2), 0.1, np.float32)}, {})["y"]
    np.testing.assert_allclose(found, 20_000, rtol=1e-6)


@pytest.mark.parametrize("bad", [5, -6])
@pytest.mark.parametrize("body", ["y = t[n]", "parallel i in blocks(3) { y[i, :] = t[n[i, :]] }"])
def test_a_bad_gather_index_is_named(bad, body):
    module = module_of(f"kernel k(t: f32[5], n: i32[3, 2]) -> (y: f32[3, 2]) {{\n{body} }}")
    inputs = {"t": np.arange(5, dtype=np.float32), "n": np.int32([[0, -5], [4, -1], [1, bad]])}
    with pytest.raises(
        KernelError, match=rf"k.tk:2:.*index {bad} at position \[2, 1\] of `n` is out of range"
    ):
        run(module, inputs, {}, 2)


@pytest.mark.parametrize("index", ["d.0 + 1", "2 - d.0", "(d.0 floordiv 2) - 1"])
def test_a_view_cannot_leave_its_tensor(index):
    module = kernel(f"""tile.tensor @x input <f32[4]> tiled in dram
        %x = tile.load @x : !tile.tensor<f32[4]>
        %y = tile.view %x[{index}] : !tile.tensor<f32[4]> -> !tile.tensor<f32[4]>""")
    with pytest.raises(KernelError, match="reads outside a tensor of shape"):
        run(module, random_inputs(module), {})


@pytest.mark.parametrize(
    ("source", "shape"), [((6, 20), (3, 8, 5)), ((2, 3, 4, 5), (10, 12)), ((4, 6), (24,))]
)
def test_a_reshape_copies_nothing(source, shape):
    array = np.arange(np.prod(source)).reshape(source)
    index = delinearise(linearise([Expr.of(axis(n)) for n in range(len(shape))], shape), source)
    found = view(array, index, shape, {})
    assert np.array_equal(found, array.reshape(shape)) and np.shares_memory(found, array)
