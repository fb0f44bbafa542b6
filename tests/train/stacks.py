"""Small stacks of two kinds of layer, and their gradients in float64."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import tkc
from tkc.frontends import reference
from tkc.frontends.grad import backward_source
from tkc.frontends.tk import parse
from tkc.runtime import driver

EXAMPLES = Path(__file__).parents[2] / "examples"
LAYERS = {
    "gated": """
        kernel gated(x: bf16[40, 32], w1: bf16[32, 230], w3: bf16[32, 230], w2: bf16[230, 32])
                -> (y: bf16[40, 32]) {
            y = x + (silu(x @ w1) * (x @ w3)) @ w2
        }""",
    "normed": """
        kernel normed(x: bf16[40, 32], gain: bf16[32], w: bf16[32, 32], mix: f32[2, 1, 32], eps: f32 = 1e-5)
                -> (y: bf16[40, 32]) {
            y = x + sum(mix * tanh(rmsnorm(x, gain, eps) @ w), axis=0)
        }""",
}
_SHAPES = {
    "gated": {"w1": (32, 230), "w3": (32, 230), "w2": (230, 32)},
    "normed": {"gain": (32,), "w": (32, 32), "mix": (2, 1, 32)},
}


@contextmanager
def default_schedules():
    """A step has a dozen kernels, and what is tested holds for any schedule, so none is searched for."""
    whole = driver.pipeline
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "pipeline", lambda disabled, *rest: whole((*disabled, "plan"), *rest))
        yield


def weights_for(names):
    rng = np.random.default_rng(0)
    return [
        {
            name: rng.normal(0, 0.1 if len(shape) == 2 else 0.7, shape)
            for name, shape in _SHAPES[layer].items()
        }
        for layer in names
    ]


class Stacks:
    def __init__(self, folder):
        for name, text in LAYERS.items():
            (folder / f"{name}.tk").write_text(text)
        self.kernels = {
            name: tkc.load(folder / f"{name}.tk", backend="numpy", grid=(1, 1)) for name in LAYERS
        }
        self.loss, self.adamw = tkc.load(EXAMPLES / "cross_entropy.tk"), tkc.load(EXAMPLES / "adamw.tk")
        rng = np.random.default_rng(1)
        self.data = rng.normal(size=(40, 32)), {"labels": rng.integers(0, 32, 40)}
        # While these live, later stacks share their compiled kernels.
        self._made = []

    def make(self, names, optimised, **options):
        layers, optimiser = [self.kernels[name] for name in names], self.adamw if optimised else None
        self._made.append(
            tkc.Stack(layers, weights_for(names), loss=self.loss, optimiser=optimiser, **options)
        )
        return self._made[-1]

    def within(self, share, names, optimised, rate):
        """A stack and its budget, which is `share` of the way from the smallest to keeping everything."""
        roomy = self.make(names, optimised)
        if share is None:
            return roomy, roomy.plan["dram_peak_bytes"]
        with pytest.raises(tkc.KernelError, match="smallest budget") as refusal:
            self.make(names, optimised, dram_budget=0)
        smallest = refusal.value.smallest
        budget = smallest + int(share * (roomy.plan["dram_peak_bytes"] - smallest))
        return self.make(names, optimised, dram_budget=budget, host_bandwidth=rate), budget

    def in_float64(self, names):
        """The loss and each layer's gradients, from whole kernels that save nothing."""
        texts = [*(LAYERS[name] for name in names), (EXAMPLES / "cross_entropy.tk").read_text()]
        (x, batch), dims, calls = self.data, {"T": 40, "V": 32}, []
        for text, others in zip(texts, [*weights_for(names), batch], strict=True):
            kernel = (source := parse(text)).pick_kernel()
            calls.append((source, kernel, {kernel.inputs[0].name: x, **others}))
            (x,) = reference.evaluate(source, kernel, dims, calls[-1][2], {}).values()
        d_y, gradients = 1.0, []
        for source, kernel, inputs in reversed(calls):
            derived = parse(backward_source(source, kernel, {name: dims[name] for name in source.dims}))
            seed = {f"d_{kernel.outputs[0].name}": d_y}
            found = reference.evaluate(derived, derived.pick_kernel(), dims, inputs | seed, {})
            d_y = found.pop(f"d_{kernel.inputs[0].name}")
            gradients.insert(0, {name[2:]: gradient for name, gradient in found.items()})
        return float(x), gradients[:-1]
