"""Measures each precision mode's error on tt-metal and on `sim`, for five ops. It needs ttnn and a device.

    python benchmarks/precision.py

An error is relative, in the Frobenius norm, against float64. Inputs are standard normal bf16, with weights
scaled by 1/sqrt(fan-in). Exits with 1 if `default` misses its bound, or `sim` is out by more than 1.5 times.
"""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tkc.base.formats import Precision
from tkc.base.rounding import Array, round_to
from tkc.frontends.reference import evaluate
from tkc.frontends.tk import parse, read_text
from tkc.frontends.tk.dims import shape_of
from tkc.runtime.arrays import relative_error
from tkc.runtime.driver import Job, Options, prepare
from tkc.runtime.execution import Executable, device_options

EXAMPLES = Path(__file__).parents[1] / "examples"
MOST_RATIO = 1.5
MODES = (Precision.FAST, Precision.DEFAULT)
"""Those for the device. A simulated one would take hours over the products of `exact`."""

FULL_ATTENTION = """
dim B = 4, S = 256, D = 64
kernel attention(q: bf16[B, S, D], k: bf16[B, S, D], v: bf16[B, S, D]) -> (o: bf16[B, S, D]) {
    o = softmax(q @ k.mT / sqrt(D)) @ v
}
"""


@dataclass(frozen=True)
class Op:
    text: str
    sizes: dict[str, int]
    bound: float
    weights: tuple[str, ...] = ()


def example(name: str) -> str:
    return read_text(EXAMPLES / f"{name}.tk")


OPS = {
    "matmul": Op(example("matmul"), {"M": 256, "K": 1024, "N": 256}, 2e-3, ("b",)),
    "SwiGLU": Op(example("swiglu"), {"M": 256, "D": 384, "H": 1024}, 4e-3, ("w1", "w3", "w2")),
    "softmax": Op(example("softmax"), {"M": 256, "N": 1000}, 3e-3),
    "layer norm": Op(example("layernorm"), {"M": 256, "N": 1000}, 2.5e-3),
    "attention": Op(FULL_ATTENTION, {"B": 4, "S": 256, "D": 64}, 5e-3),
}


def inputs_of(job: Job, op: Op) -> dict[str, Array]:
    rng, inputs = np.random.default_rng(0), dict[str, Array]()
    for tensor in job.kernel.inputs:
        shape = shape_of(tensor, job.dims)
        fan_in = shape[0] if tensor.name in op.weights else 1
        inputs[tensor.name] = round_to(rng.standard_normal(shape) / math.sqrt(fan_in), tensor.dtype)
    return inputs


def errors(op: Op, precision: Precision, backends: tuple[str, ...] = ("ttnn", "sim")) -> list[float]:
    """On tt-metal and on `sim`, which run the same program."""
    job = prepare(
        parse(op.text), Options(defines=op.sizes, precision=precision, **device_options(None, None))
    )
    executable, inputs = Executable(job), inputs_of(job, op)
    ((name, wanted),) = evaluate(job.source, job.kernel, job.dims, inputs, {}).items()
    return [relative_error(executable.run(on, inputs, {}).results[name], wanted) for on in backends]


def main() -> int:
    print("| Op | " + " | ".join(f"`{mode}` | on `sim`" for mode in MODES) + " | `exact` on `sim` |")
    print("|---" * (2 + 2 * len(MODES)) + "|")
    holds = True
    for name, op in OPS.items():
        pairs = {mode: errors(op, mode) for mode in MODES}
        columns = [*pairs.values(), errors(op, Precision.EXACT, ("sim",))]
        cells = [f"{error:.1e}".replace("e-0", "e-") for each in columns for error in each]
        print(f"| {name} {'x'.join(map(str, op.sizes.values()))} | {' | '.join(cells)} |", flush=True)
        holds &= pairs[Precision.DEFAULT][0] <= op.bound
        holds &= all(1 / MOST_RATIO <= real / simulated <= MOST_RATIO for real, simulated in pairs.values())
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
