"""Every example elaborates to valid IR, and the reference agrees with numpy written by hand."""

from pathlib import Path

import numpy as np
import pytest

from tkc.base.formats import DType, Precision
from tkc.base.rounding import round_to
from tkc.dialects import tile
from tkc.dialects.base import label_of, span_of
from tkc.dialects.text import parse_ir, print_ir
from tkc.frontends.reference import evaluate
from tkc.frontends.tk import bind_dims, elaborate, parse, read_text
from tkc.frontends.tk.dims import shape_of

EXAMPLES = Path(__file__).parents[2] / "examples"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def causal(q, k, v):
    scores = q @ k.T / np.sqrt(q.shape[1])
    return softmax(scores + np.triu(np.full(scores.shape, -np.inf), 1)) @ v


def rotate(x, cos, sin):
    low, high = np.split(x, 2, axis=1)
    return x * cos + np.hstack([-high, low]) * sin


def swiglu(x, w1, w3, w2):
    return (x @ w1 * sigmoid(x @ w1) * (x @ w3)) @ w2


def adamw(w, m, v, g):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return w * (1 - 1e-5) - 1e-3 * (m / 0.1) / (np.sqrt(v / 0.001) + 1e-8), m, v


def llama_layer(x, cos, sin, attention_gain, wq, wk, wv, wo, mlp_gain, w1, w3, w2):
    def norm(x, gain):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * gain

    q, k, v = (np.split(norm(x, attention_gain) @ w, n, axis=1) for w, n in ((wq, 4), (wk, 2), (wv, 2)))
    heads = [causal(rotate(q[h], cos, sin), rotate(k[h // 2], cos, sin), v[h // 2]) for h in range(4)]
    x = x + np.hstack(heads) @ wo
    return x + swiglu(norm(x, mlp_gain), w1, w3, w2)


def normalised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def pipeline(a, b):
    t = round_to(2 * a + b, DType.BF16).astype(float)
    return round_to(np.tanh(t) * sigmoid(t), DType.BF16)


def diamond(x, mean):
    def stored(value):
        return round_to(value, DType.BF16).astype(float)

    top = stored(x - mean)
    return stored(np.tanh(top)) * stored(sigmoid(2 * top)) + top


def bilinear(image, rows, cols):
    """Each pixel counts by how near it is."""
    places = [np.clip(at, 0, size - 1) for at, size in zip((rows, cols), image.shape, strict=True)]
    down, across = (
        np.maximum(1 - np.abs(at[:, None] - np.arange(size)), 0)
        for at, size in zip(places, image.shape, strict=True)
    )
    return ((down @ image) * across).sum(axis=1)


def blur(x):
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3))
    return np.tensordot(windows, np.outer([1, 2, 1], [1, 2, 1]) / 16)


def walsh_hadamard(x):
    n = x.shape[1]
    return x @ np.array([[(-1) ** (r & c).bit_count() for c in range(n)] for r in range(n)])


BY_HAND = {
    "adamw": adamw,
    "attention": lambda q, k, v: np.stack([causal(*each) for each in zip(q, k, v, strict=True)]),
    "batchnorm": lambda x, gamma, beta: normalised(x, (0, 1, 2)) * gamma + beta,
    "bilinear": bilinear,
    "blur": blur,
    "copy": lambda x: x,
    "cross_entropy": lambda logits, labels: -np.log(softmax(logits)[np.arange(len(labels)), labels]).mean(),
    "decode_matmul": np.matmul,
    "diamond": diamond,
    "embedding": lambda table, positions, tokens: np.take(table, tokens, axis=0) + positions,
    "gather": lambda table, left, right, t: table[left] + t * (table[right] - table[left]),
    "hadamard": walsh_hadamard,
    "layernorm": lambda x, gamma, beta: normalised(x, 1) * gamma + beta,
    "llama_layer": llama_layer,
    "lora": lambda x, w, a, b: x @ (w + a @ b),
    "matmul": np.matmul,
    "maxpool": lambda x: np.max([x[:, r::2, c::2] for r in (0, 1) for c in (0, 1)], axis=0),
    "mlp": lambda x, w1, b1, w2, b2, w3, b3: ((x @ w1 + b1).clip(0) @ w2 + b2).clip(0) @ w3 + b3,
    "pipeline": pipeline,
    "rope": lambda x, cos, sin: np.stack([rotate(head, cos, sin) for head in np.split(x, 6, axis=1)]),
    "saxpy": lambda x, y: 2 * x + y,
    "softmax": softmax,
    "stencil": lambda u: sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))[1:-1, 1:-1] / 4,
    "swiglu": swiglu,
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.tk")), ids=lambda path: path.stem)
def test_elaborates_to_labelled_ir(path):
    source = parse(read_text(path), path.name)
    kernel = source.pick_kernel()
    module = elaborate(source, kernel, bind_dims(source, kernel, {}, {}), "n150", Precision.DEFAULT)
    assert print_ir(parse_ir(print_ir(module))) == print_ir(module)
    ops = [
        op
        for op in tile.kernel_of(module).body.walk()
        if not isinstance(op, tile.TensorOp | tile.ParameterOp)
    ]
    assert len({label_of(op) for op in ops} - {""}) == len(ops)
    assert {span_of(op).file for op in ops} == {path.name}


@pytest.mark.parametrize("name", BY_HAND)
def test_reference_matches_numpy(name):
    source = parse(read_text(EXAMPLES / f"{name}.tk"), name)
    kernel = source.pick_kernel()
    dims = bind_dims(source, kernel, {"M": 33} if "M" in source.dims else {}, {})
    random = np.random.default_rng(0)
    inputs = {}
    for tensor in kernel.inputs:
        shape = shape_of(tensor, dims)
        if tensor.dtype is DType.I32:
            inputs[tensor.name] = random.integers(0, 1000, shape)
        else:
            values = random.uniform(0 if name == "adamw" else -0.5, 0.5, shape)
            inputs[tensor.name] = round_to(values, tensor.dtype).astype(float)
    expected = BY_HAND[name](*inputs.values())
    actual = evaluate(source, kernel, dims, inputs, {}, block_size=100)
    for got, wanted in zip(
        actual.values(), expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        assert got.dtype == np.float64 and got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-9)
