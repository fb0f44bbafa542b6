"""Times the `numpy` backend against the same formulas written directly in float32 numpy.

    python benchmarks/numpy_speed.py [--size 4096] [--repeats 15]

Each figure is the least CPU time of the repeats. The backend's includes rounding its result to bf16, which
the direct formula leaves out. PyTorch's time, on one thread in bf16, is shown if torch is installed.
Exits with 1 if the backend takes more than 1.5 times as long as the direct formula.
"""

import argparse
import importlib
import importlib.util
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tkc.backends.numpy import run
from tkc.base.formats import DType, Precision
from tkc.base.rounding import Array, round_to
from tkc.frontends.tk import elaborate, parse

LIMIT = 1.5


def sigmoid(x: Array, gamma: Array, beta: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softmax(x: Array, gamma: Array, beta: Array) -> Array:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x: Array, gamma: Array, beta: Array) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gamma + beta


@dataclass(frozen=True)
class Case:
    expression: str
    direct: Callable[..., Array]
    in_torch: Callable[..., Any]


CASES = {
    "sigmoid": Case("sigmoid(x)", sigmoid, lambda torch, x, gamma, beta: torch.sigmoid(x)),
    "softmax": Case("softmax(x)", softmax, lambda torch, x, gamma, beta: torch.softmax(x, -1)),
    "layer norm": Case(
        "layernorm(x, gamma, beta, 1e-5)",
        layer_norm,
        lambda torch, x, gamma, beta: torch.nn.functional.layer_norm(x, gamma.shape, gamma, beta),
    ),
}


def contenders(case: Case, inputs: Mapping[str, Array]) -> dict[str, Callable[[], object]]:
    n = len(inputs["x"])
    signature = f"(x: bf16[{n}, {n}], gamma: bf16[{n}], beta: bf16[{n}]) -> (y: bf16[{n}, {n}])"
    source = parse(f"kernel timed{signature} {{ y = {case.expression} }}")
    module = elaborate(source, source.pick_kernel(), {}, "n150", Precision.DEFAULT)
    np.testing.assert_allclose(run(module, inputs, {})["y"], case.direct(**inputs), rtol=2**-7, atol=1e-5)
    calls: dict[str, Callable[[], object]] = {
        "tkc": lambda: run(module, inputs, {}),
        "numpy": lambda: case.direct(**inputs),
    }
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)
        tensors = {name: torch.from_numpy(array).bfloat16() for name, array in inputs.items()}
        calls["torch"] = lambda: case.in_torch(torch, **tensors)
    return calls


def best_milliseconds(calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The calls take turns, so that a busy spell on the machine slows them alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.process_time()
            call()
            best[name] = min(best[name], (time.process_time() - start) * 1000)
    return best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    shapes = {"x": (options.size, options.size), "gamma": options.size, "beta": options.size}
    inputs = {name: round_to(rng.standard_normal(shape), DType.BF16) for name, shape in shapes.items()}
    print("| Kernel | tkc, ms | float32 numpy, ms | Ratio | PyTorch bf16, ms |\n|---|---|---|---|---|")
    ratios: list[float] = []
    for name, case in CASES.items():
        best = best_milliseconds(contenders(case, inputs), options.repeats)
        ratios.append(best["tkc"] / best["numpy"])
        in_torch = f"{best['torch']:.0f}" if "torch" in best else "not installed"
        print(f"| {name} | {best['tkc']:.0f} | {best['numpy']:.0f} | {ratios[-1]:.2f} | {in_torch} |")
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
