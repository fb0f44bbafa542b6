"""`torch.compile(model, backend="tkc")` gives what eager torch gives, forwards and backwards."""

import copy

import numpy as np
import pytest

import tkc

torch = pytest.importorskip("torch", reason="torch is not installed")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(model, **options):
    return torch.compile(model, backend="tkc", fullgraph=True, options={"backend": "numpy"} | options)


def assert_near(found, wanted, tolerance=1e-4):
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(11, 8), nn.LayerNorm(8)
        self.qkv, self.up, self.down = nn.Linear(8, 24), nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, ids, labels):
        x = self.tokens(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + self.down(F.gelu(self.up(x)))
        return F.cross_entropy((x @ self.tokens.weight.T).flatten(0, 1), labels.flatten())


def test_a_transformer_s_loss_tracks_eager_torch_as_it_trains():
    ids, model = torch.randint(11, (2, 7)), Transformer()

    def losses(model):
        optimiser = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
        for _ in range(5):
            optimiser.zero_grad()
            (loss := model(ids[:, :-1], ids[:, 1:])).backward()
            optimiser.step()
            yield loss.item()

    wanted = list(losses(copy.deepcopy(model)))
    assert wanted[-1] < 0.7 * wanted[0]
    np.testing.assert_allclose(list(losses(compiled(model))), wanted, rtol=1e-3)


def test_convolutions_and_pools_have_eager_s_gradients_and_buffers():
    model = nn.Sequential(
        nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2),
        nn.BatchNorm2d(6),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.ConvTranspose2d(6, 3, 3, stride=2, dilation=2, output_padding=1),
        nn.AvgPool2d(2, padding=1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(4),
    )
    eager, x = copy.deepcopy(model), torch.randn(2, 4, 9, 11)
    for each in (compiled(model), eager):
        each(x).square().sum().backward()
    assert_near(model.state_dict(), eager.state_dict())
    assert_near([p.grad for p in model.parameters()], [p.grad for p in eager.parameters()], 1e-3)


@torch.no_grad()
def test_a_dump_runs_by_itself_on_the_simulator_and_has_the_module_s_names(tmp_path):
    model, x = nn.ModuleDict({"fc": nn.Linear(40, 8)}), torch.randn(5, 40)
    y = compiled(lambda x: model["fc"](x).relu(), dump=tmp_path / "new", backend="sim", grid=(1, 1))(x)
    assert_near(y, model["fc"](x).relu(), 1e-2)
    (path,) = (tmp_path / "new").iterdir()
    assert "const fc_weight: f32[8, 40]" in path.read_text()
    again = tkc.load(path, grid=(1, 1))(x=x, fc_weight=model["fc"].weight, fc_bias=model["fc"].bias)
    assert torch.equal(again, y)


@torch.no_grad()
def test_a_changed_parameter_and_a_new_shape_take_effect():
    function = compiled(model := nn.Linear(4, 3))
    for rows in (2, 2, 5, 7):
        x = torch.randn(rows, 4)
        assert_near(function(x), model(x))
        model.weight.data += 1


def test_results_have_torch_s_dtypes_and_strides():
    def function(x, n, mask):
        return (x * 2).T, n // 3 + n.cumsum(0), mask & (n > 4), x.float().argmax(0), x[:0] + 1

    given = torch.randn(3, 4).bfloat16(), torch.arange(9), torch.rand(9) > 0.5
    found, wanted = compiled(function)(*given), function(*given)
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    assert found[0].stride() == wanted[0].stride()


def test_dropout_draws_afresh_and_its_gradient_has_the_same_mask():
    function, x = compiled(nn.Dropout(0.25)), torch.ones(64, 64, requires_grad=True)
    first, second = function(x), function(x)
    first.sum().backward()
    assert torch.equal(x.grad, first) and not torch.equal(first, second)
    assert 0.22 < (first == 0).float().mean() < 0.28


def test_an_op_that_tkc_lacks_is_named_at_the_user_s_line():
    def function(x):
        return torch.lgamma(x) + 1

    with pytest.raises(
        tkc.KernelError, match=r"(?s)test_torch_backend.py:\d+.*aten.lgamma.*lgamma\(x\) \+ 1"
    ):
        compiled(function)(torch.ones(3))


def test_a_wrong_option_is_named():
    with pytest.raises(Exception, match="did you mean `weights`"):
        compiled(nn.ReLU(), weight="bfp8")(torch.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: (n * n) // 7,
        lambda n: (n * 30_000 + n * 30_000) > 0,
        lambda n: (n * 20_000).sum(),
        lambda n: (n * 20_000).cumsum(0),
        lambda n: n.prod(),
        lambda n: n**2,
        lambda n: n[None] @ n[:, None],
        lambda n: (n * 1e5).long(),
        lambda n: torch.zeros_like(n).index_put((n * 0,), n * 20_000, accumulate=True),
    ],
)
def test_int64_is_right_or_refused_at_its_line(function):
    run, small = compiled(function), torch.tensor([3, -4, 5])
    assert torch.equal(run(small), function(small))
    with pytest.raises(tkc.KernelError, match=r"(?s)test_torch_backend.py.*does not fit 32 bits"):
        run(torch.tensor([50_000, 60_000, 70_000]))


def test_an_infinity_may_be_cast_and_discarded():
    def buckets(n):
        return torch.where(n < 2, n, 2 + n.log().long())

    assert torch.equal(compiled(buckets)(torch.arange(9)), buckets(torch.arange(9)))


def test_a_constant_beyond_32_bits_is_refused_at_its_line():
    with pytest.raises(tkc.KernelError, match=r"test_torch_backend.py.*8589934592 does not fit 32 bits"):
        compiled(lambda n: n % 2**33)(torch.arange(3))


def test_int64_that_only_might_pass_32_bits_is_computed():
    n = torch.tensor([2**31 - 1, 1, 0])
    assert torch.equal(compiled(lambda n: n * n.flip(0) + n.flip(0))(n), n * n.flip(0) + n.flip(0))


def test_a_concatenation_that_extends_an_earlier_one_is_written_so(tmp_path):
    def dense(x):
        features = [x]
        for _ in range(3):
            features.append(torch.cat(features, 1).sum(1, keepdim=True).tanh())
        return torch.cat(features, 1)

    x = torch.randn(4, 5)
    assert_near(compiled(dense, dump=tmp_path)(x), dense(x))
    (source,) = tmp_path.iterdir()
    assert source.read_text().count("concatenate([x,") == 1


def test_resizing_and_weight_norm_have_eager_s_gradients():
    model = nn.Sequential(
        nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 3, 1)), nn.Upsample((7, 5), mode="bilinear")
    )
    eager, x = copy.deepcopy(model), torch.randn(2, 2, 3, 4)
    for each in (compiled(model), eager):
        each(x).sin().sum().backward()
    assert_near([p.grad for p in model.parameters()], [p.grad for p in eager.parameters()])


@pytest.mark.parametrize("axes", [(1, 2), (1, 3), (0, 2)])
def test_several_indices_add_along_any_axes(axes):
    def gradient(f):
        return torch.autograd.grad(f(x).square().sum(), x)

    def picked(x):
        return x[tuple(places[axes.index(n)] if n in axes else slice(None) for n in range(4))]

    x, places = (
        torch.randn(3, 4, 5, 3, requires_grad=True),
        [torch.randint(3, (6, 1)), torch.randint(3, (2,))],
    )
    assert_near(gradient(compiled(picked)), gradient(picked))


def test_integers_are_stored_in_a_tensor_of_zeros():
    def bordered(x):
        y = torch.zeros(4, 4, dtype=torch.int64)
        y[1:, 1:] = x
        return y

    x = torch.randint(2**30, (3, 3))
    assert torch.equal(compiled(bordered)(x), bordered(x))


PLACES = torch.tensor([[2, 0, 2], [1, 1, 0]])


def test_each_result_is_of_its_own_kind_for_the_next_op():
    def complements(x, mask):
        masks = mask.scatter(1, PLACES, 1), mask.masked_fill(x > 0, 2), mask.sort()[0], mask + mask.sign()
        whole = (
            x.sum(1, dtype=torch.int32),
            x.long().relu(),
            F.pad(x.long(), (1, 0), value=2.5),
            mask[0, 0].prod(),
        )
        return [~each for each in (*masks, *whole)]

    x, mask = 3 * torch.randn(3, 4), torch.rand(3, 4) > 0.5
    assert_near(compiled(complements)(x, mask), complements(x, mask), 0)


@pytest.mark.parametrize(
    "function", [lambda x: x.sort()[0], lambda x: x[5:].as_strided([2], [1], 0)], ids=["sort", "as_strided"]
)
def test_an_op_beyond_a_limit_is_refused_at_its_line(function):
    with pytest.raises(Exception, match=r"test_torch_backend.py:\d+:\d+: error: tkc has `aten\S+`, but not"):
        compiled(function)(torch.randn(200))
