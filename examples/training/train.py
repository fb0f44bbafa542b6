"""Trains four SwiGLU blocks with AdamW: keeping everything, in the least DRAM, and in float64 numpy.

python examples/training/train.py [sim|numpy|ttnn]
"""

import sys
from pathlib import Path

import numpy as np

import tkc

HERE = Path(__file__).parent
LAYERS, STEPS, RATE = 4, 12, 2e-3


def train_with_tkc(x, target, weights, backend, steps=STEPS, grid=(2, 2)):
    """Each stack, with its losses."""
    block = tkc.load(HERE / "block.tk", dims={"M": len(x)}, backend=backend, grid=grid)
    loss, adamw = tkc.load(HERE / "squared_error.tk"), tkc.load(HERE.parent / "adamw.tk")

    def stack(budget):
        return tkc.Stack([block] * len(weights), weights, loss=loss, optimiser=adamw, dram_budget=budget)

    stacks = [stack(None)]
    try:
        stack(0)
    except tkc.KernelError as refusal:
        stacks.append(stack(refusal.smallest))
    return [(each, [each.step(x, target=target, lr=RATE) for _ in range(steps)]) for each in stacks]


def train_in_float64(x, target, weights, steps=STEPS):
    """The same model, differentiated by hand."""
    weights = [{name: w.astype(np.float64) for name, w in layer.items()} for layer in weights]
    moments = [dict.fromkeys(layer, (0, 0)) for layer in weights]
    losses = []
    for step in range(1, steps + 1):
        y, saved = x, []
        for w in weights:
            a, b = y @ w["w1"], y @ w["w3"]
            gate = 1 / (1 + np.exp(-a))
            saved.append((y, a, b, gate))
            y = y + (a * gate * b) @ w["w2"]
        losses.append(np.mean((y - target) ** 2))
        d_y = 2 * (y - target) / y.size
        for w, state, (y, a, b, gate) in reversed(list(zip(weights, moments, saved, strict=True))):
            d_h = d_y @ w["w2"].T
            d_a, d_b = d_h * b * gate * (1 + a * (1 - gate)), d_h * a * gate
            gradients = {"w1": y.T @ d_a, "w3": y.T @ d_b, "w2": (a * gate * b).T @ d_y}
            d_y = d_y + d_a @ w["w1"].T + d_b @ w["w3"].T
            for name, g in gradients.items():
                m, v = state[name] = 0.9 * state[name][0] + 0.1 * g, 0.999 * state[name][1] + 0.001 * g * g
                update = m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
                w[name] -= RATE * (update + 0.01 * w[name])
    return losses


def problem(tokens=128, width=64, hidden=192, layers=LAYERS):
    """An input, a target that depends on it, and each layer's first weights."""
    rng = np.random.default_rng(0)
    shapes = {"w1": (width, hidden), "w3": (width, hidden), "w2": (hidden, width)}
    weights = [
        {name: rng.normal(0, 0.7 / np.sqrt(shape[0]), shape) for name, shape in shapes.items()}
        for _ in range(layers)
    ]
    x = rng.normal(size=(tokens, width))
    return x, np.tanh(x @ rng.normal(0, 1 / np.sqrt(width), (width, width))), weights


if __name__ == "__main__":
    data = problem()
    (roomy, kept), (tight, squeezed) = train_with_tkc(*data, sys.argv[1] if sys.argv[1:] else "sim")
    print(f"{roomy}\n\n{tight}\n\nstep   float64  keep all  least DRAM")
    for step, losses in enumerate(zip(train_in_float64(*data), kept, squeezed, strict=True), 1):
        print("{:4}{:10.4f}{:10.4f}{:12.4f}".format(step, *losses))
