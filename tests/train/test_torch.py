"""Kernels and stacks among torch's own operations."""

import pytest

import tkc

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")

KERNELS = """
dim M = 5, D = 4
kernel gate(x: f32[M, D], w: f32[D, D], alpha: f32 = 2) -> (y: f32[M, D]) { y = alpha * silu(x @ w) }
kernel pair(x: f32[M, D], at: i32[M]) -> (s: f32[M], n: i32[M], t: bf16[M, D]) {
    s = sum(x * x, axis=1) * at; n = at + 1; t = tanh(x)
}
kernel halve(inout x: f32[M, D]) { x = x / 2 }
kernel looped(x: f32[M, D], n: i32 = 1) -> (y: f32[M, D]) { y = x; for j in n { y = y + x } }
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "kernels.tk").write_text(KERNELS)
    torch.manual_seed(0)
    return lambda name, backend="numpy": tkc.load(tmp_path / "kernels.tk", name, backend=backend, grid=(1, 1))


def gate_in_torch(x, w, alpha=2):
    return alpha * torch.nn.functional.silu(x @ w)


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_gradients(found, wanted, inputs, tolerance=1e-4):
    gradients = (torch.autograd.grad(loss, inputs) for loss in (found, wanted))
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("backend", "tolerance"), [("numpy", 1e-4), ("sim", 5e-2)])
def test_a_kernel_is_a_node_between_ordinary_operations(load, backend, tolerance):
    inputs = x, w, alpha = leaves((7, 3), (3, 3), (), dtype=torch.float64)
    losses = (
        f(f(x.cos(), w, alpha).double() + x, w.T, alpha).sum() for f in (load("gate", backend), gate_in_torch)
    )
    assert_same_gradients(*losses, inputs, tolerance)


def test_second_derivatives(load):
    inputs = x, w = leaves((5, 4), (4, 4))
    firsts = (
        torch.autograd.grad(f(x, w).square().sum(), x, create_graph=True)[0]
        for f in (load("gate"), gate_in_torch)
    )
    assert_same_gradients(*(first.square().mean() for first in firsts), inputs, 1e-3)


def test_outputs_that_are_unused_or_whole_numbers_and_inputs_from_numpy(load):
    (x,), at = leaves((5, 4)), torch.arange(5)
    s, n, t = load("pair")(x, at.numpy())
    assert (n.requires_grad, t.requires_grad, t.dtype) == (False, True, torch.bfloat16)
    assert_same_gradients(s.sum(), (x.square().sum(1) * at).sum(), [x])


def test_writing_in_place_is_refused_unless_torch_is_not_recording(load):
    (x,) = leaves((5, 4))
    before = x.detach().clone()
    with pytest.raises(tkc.KernelError, match="cannot record"):
        load("halve")(x)
    with torch.no_grad():
        load("halve")(x)
    assert torch.equal(x, before / 2)


def test_a_kernel_with_no_gradient_runs_forward_and_fails_only_backward(load):
    (x,) = leaves((5, 4))
    y = load("looped")(x)
    assert torch.equal(y, 2 * x)
    with pytest.raises(tkc.KernelError, match="the gradient would keep all 1048576 rounds"):
        y.sum().backward()


def test_a_stack_is_a_node_and_follows_torchs_optimiser(load):
    x, *weights = inputs = leaves((5, 4), (4, 4), (4, 4), (4, 4))
    layers, parameters = [load("gate")] * 3, [{"w": w} for w in weights]
    roomy = tkc.Stack(layers, parameters)
    stack = tkc.Stack(layers, parameters, dram_budget=roomy.plan["dram_peak_bytes"] * 7 // 10)
    assert stack.plan["layers"][0]["kept_bytes"] == 0

    def in_torch(y, alpha):
        for w in weights:
            y = gate_in_torch(y, w, alpha)
        return y

    for _ in range(2):
        losses = (f(f(x.sin(), alpha=0.5), alpha=0.7).square().sum() for f in (stack, in_torch))
        assert_same_gradients(*losses, inputs)
        with torch.no_grad():
            weights[0] *= 0.5
    loss = stack(x).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(tkc.KernelError, match="only run once"):
        loss.backward()
