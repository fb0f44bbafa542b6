"""Every op on whole tensors, and every step in DST, says what it does, and what it says is true."""

import numpy as np
import pytest

from tkc.backends.numpy.kernel import run
from tkc.base.diagnostics import Span
from tkc.base.formats import DType, Precision
from tkc.dialects import dst, tile
from tkc.dialects.builder import Builder
from tkc.dialects.builder.values import ALL, Cut
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.numbers import Number
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile import tensors, values
from tkc.frontends.grad import Backward
from tkc.frontends.tk import elaborate, parse
from tkc.frontends.tk.printer import kernel_source
from tkc.passes.tensor.canonicalise import canonicalise

OPS = [op for op in tile.TILE_DIALECT.operations if op.__module__ in (tensors.__name__, values.__name__)]


@pytest.mark.parametrize("op", sorted(set(OPS) - {tile.LoadOp, tile.StoreOp, tile.LoopOp}, key=str))
@pytest.mark.parametrize("answer", ["reads", "is_exact", "derivative"])
def test_an_op_leaves_out_no_answer(op, answer):
    assert issubclass(op, tile.MathOp)
    assert not getattr(getattr(op, answer), "__isabstractmethod__", False)


@pytest.mark.parametrize("op", [op for op in dst.DST_DIALECT.operations if issubclass(op, dst.StepOp)])
@pytest.mark.parametrize("answer", ["unit", "set_up", "touches", "cycles", "tile_cycles"])
def test_a_step_leaves_out_no_answer(op, answer):
    assert not getattr(getattr(op, answer, None), "__isabstractmethod__", False)


def new_builder():
    return Builder(tile.KernelOp("k", "n150", Precision.EXACT), Span("model.py", 1, 1))


def of(*shape):
    return Tensor(DType.F32, tuple(map(Dim, shape)))


@pytest.mark.parametrize(
    "name",
    [name for name, f in FUNCTIONS.items() if not (f.is_internal or DType.I32 in (*f.operands, f.result))],
)
def test_a_functions_derivative_is_the_slope_of_its_meaning(name):
    function, b = FUNCTIONS[name], new_builder()
    inputs = dict(
        zip("abc", np.random.default_rng(0).uniform(0.2, 3, (len(function.operands), 50)), strict=False)
    )
    b.output("y", of(50), b.mapped(name, [b.input(each, of(50)) for each in inputs], of(50)))
    given = {each: x.astype(np.float32) for each, x in inputs.items()}
    found = run(canonicalise(Backward(b).kernel()), given | {"d_y": np.ones(50, np.float32)}, {})
    for each, x in inputs.items():
        above, below = (function.meaning(*(inputs | {each: x + step}).values()) for step in (1e-6, -1e-6))
        slope = (above - below) / 2e-6
        np.testing.assert_allclose(found[f"d_{each}"], slope, rtol=1e-4, atol=1e-5)


def test_the_builder_needs_no_syntax_tree_and_its_kernel_prints():
    def build():
        b = new_builder()
        x, w = b.input("x", of(4, 6)), b.input("w", of(3, 3))
        h = b.map("tanh", b.matmul(b.index(x, [ALL, Cut(step=Number(2))]), w)) + 1
        h.name("h", 0)
        b.output("y", of(4), b.reduce("mean", h * h, [1], keepdims=False))
        return b

    text = kernel_source(build())
    assert text == (
        "kernel k(x: f32[4, 6], w: f32[3, 3]) -> (y: f32[4]) {\n"
        "    h = tanh(x[:, ::2] @ w) + 1\n"
        "    y = mean(h * h, axis=-1)\n"
        "}\n"
    )
    x, w = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in [(4, 6), (3, 3)])
    source = parse(text)
    for module in canonicalise(build()), elaborate(source, source.pick_kernel(), {}, "n150", Precision.EXACT):
        found = run(module, {"x": x, "w": w}, {})["y"]
        np.testing.assert_allclose(found, np.mean((np.tanh(x[:, ::2] @ w) + 1) ** 2, axis=1), rtol=1e-5)
