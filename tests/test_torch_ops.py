"""The ATen ops that tkc decomposes itself give what eager torch gives."""

import math

import pytest
from test_torch_backend import assert_near, compiled, fresh, torch  # noqa: F401

import tkc

F = torch.nn.functional

PLACES = torch.tensor([[2, 0, 2], [1, 1, 0]])
ROWS, STARTS = torch.tensor([2, 0, 1, 1, 2]), torch.tensor([0, 2, 2, 4])
OPS = {
    "a product through zeros": lambda x: (x * (x > -0.5)).cumprod(1),
    "a diagonal": lambda x: torch.einsum("ii->i", x[:, :3]) + x.diagonal(1).sum(),
    "replicated edges": lambda x: F.pad(x[None], (2, 1, 0, 3), mode="replicate"),
    "an adaptive maximum": lambda x: F.adaptive_max_pool2d(x[None], (1, 2)),
    "uneven maxima": lambda x: F.adaptive_max_pool2d(x[None], (2, 3)) * F.adaptive_max_pool1d(x[:2], 3),
    "uneven maxima of a volume": lambda x: F.adaptive_max_pool3d(x.view(1, 2, 3, 2), (1, 2, 3)),
    "a scattered mean": lambda x: x.scatter_reduce(1, PLACES, x[1:, 1:], "mean", include_self=False),
    "a scattered maximum": lambda x: x.scatter_reduce(0, PLACES, x[1:, 1:], "amax"),
    "an axis of rank 0": lambda x: x[0, 0].topk(1)[0] + x[0, 1].max(0)[0] + x[0, 2].unfold(0, 1, 1),
    "a range of floats": lambda x: x * torch.arange(0.5, 2.5, 0.5) + torch.linspace(-1, 2, 4),
    "angles": lambda x: x.tanh().acos() + torch.atan2(x, x.flip(0) - 0.1),
    "distances": lambda x: sum(torch.cdist(x, x[:2].flip(1), p) for p in (0, 0.5, 1, 2, 3, math.inf)),
    "distances of zero": lambda x: torch.cdist(x[None], x.expand(2, 3, 4)),
    "a bilinear layer": lambda x: F.bilinear(x, x[:, :3], x.view(1, 4, 3).sin()),
    "means of bags": lambda x: F.embedding_bag(ROWS, x, STARTS, padding_idx=0),
    "weighted bags": lambda x: F.embedding_bag(
        ROWS, x, STARTS, mode="sum", per_sample_weights=x.flatten()[:5]
    ),
    "bags with an end": lambda x: F.embedding_bag(ROWS[:4], x, STARTS, include_last_offset=True),
    "running extremes": lambda x: x.cummax(1)[0] * x.round().cummin(0)[1] + x.logcumsumexp(-1),
    "one hot, and shifts": lambda x: x.copysign(x.flip(0)) * F.one_hot((ROWS[:3] << 2) >> 3, 4),
    "a search": lambda x: x * torch.searchsorted(torch.arange(-1.0, 2), x.detach().round(), right=True),
}


@pytest.mark.parametrize("function", OPS.values(), ids=OPS)
def test_an_op_has_eager_s_result_and_gradient(function):
    x = torch.randn(3, 4, requires_grad=True)
    results = [each(x) for each in (compiled(function), function)]
    assert_near(*([y, *torch.autograd.grad(y.sin().sum(), x)] for y in results))


@pytest.mark.parametrize("backend", ["numpy", "sim"])
def test_functions_are_right_over_their_whole_range(backend):
    def functions(x, y):
        unary = torch.atan, torch.asin, torch.acos, torch.asinh, torch.acosh, torch.atanh
        binary = torch.atan2, torch.hypot, torch.fmax, torch.fmin
        return [each(x) for each in unary] + [each(x, y) for each in binary]

    sizes = torch.tensor([1e-20, 1e-4, 0.3, 0.7, 0.999, 1, 1.001, 3, 1e4, 1e17, math.inf])
    x = torch.cat([sizes, -sizes, torch.tensor([0, math.nan])])
    given = x, x[:, None].clone()
    found = compiled(functions, backend=backend, grid=(1, 1))(*given)
    torch.testing.assert_close(found, functions(*given), rtol=1e-5, atol=1e-30, equal_nan=True)


CAUSAL, PADDED = torch.ones(5, 5).triu(1) > 0, torch.arange(5) >= torch.tensor([[5], [3]])


@torch.no_grad()
@pytest.mark.parametrize(
    ("masks", "options"),
    [
        ((None, None), {}),
        ((CAUSAL, None), {"norm_first": True}),
        ((None, PADDED), {"activation": "gelu"}),
        ((CAUSAL, PADDED), {}),
    ],
)
def test_transformer_modules_run_without_gradients(masks, options):
    def function(x):
        attended = layer.self_attn(
            x, x, x, masks[1], attn_mask=masks[0], need_weights="norm_first" in options
        )
        return layer(x, *masks), attended

    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()
    for parameter in layer.parameters():
        parameter.normal_(0, 0.5)
    x = torch.randn(2, 5, 8)
    assert_near(compiled(function)(x), function(x))


@torch.no_grad()
def test_an_lstm_runs_without_gradients():
    model, x = torch.nn.LSTM(4, 3, bidirectional=True), torch.randn(3, 2, 4)
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_near(compiled(model)(x), model(x))
    assert torch.backends.mkldnn.enabled


WEIGHTS = torch.tensor([1.0, 0, 3, 4])
DRAWS = {
    "randn_like": lambda x: torch.randn_like(x),
    "randn": lambda x: torch.randn(x.shape) * torch.randn(x.shape),
    "normal": lambda x: torch.normal(x + 2, 3.0) + x.clone().normal_(1, 2),
    "uniform": lambda x: x.clone().uniform_(-3, 5),
    "randint": lambda x: torch.randint(-2, 5, x.shape) + torch.randint(3, x.shape),
    "with replacement": lambda x: torch.multinomial(WEIGHTS, len(x), replacement=True),
    "without": lambda x: torch.multinomial(x[:, None] + WEIGHTS, 2)[:, 1],
}


@pytest.mark.parametrize("function", DRAWS.values(), ids=DRAWS)
def test_a_draw_has_eager_s_distribution(function):
    found, wanted = (each(torch.zeros(20_000)) for each in (compiled(function), function))
    assert found.dtype == wanted.dtype
    marks = wanted[:200, None]
    # The Kolmogorov-Smirnov distance of equal distributions passes this once in a thousand times.
    assert ((found <= marks).float().mean(1) - (wanted <= marks).float().mean(1)).abs().max() < 0.02


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x * torch.arange(4.0, dtype=torch.float64).float(), "cannot compute in `torch.float64`"),
        (lambda x: x.double().sin().float(), "cannot compute in `torch.float64`"),
        (lambda x: torch.polar(x, x).real, "cannot compute in `torch.complex64`"),
        (lambda x: F.one_hot(x.argsort(), 3), "test_torch_ops.py.*must be smaller than num_classes"),
        (lambda x: x + torch.randint(2**30, (4,)), "no `aten.randint"),
        (lambda x: F.embedding_bag(ROWS, x, STARTS, mode="max"), "no `aten._embedding_bag"),
    ],
)
def test_what_a_decomposition_leaves_out_is_refused(function, words):
    with pytest.raises(tkc.KernelError, match=words):
        compiled(function)(torch.randn(3, 4))
