"""The search against every plan of a small kernel, each timed on the engine."""

from itertools import product
from pathlib import Path

from peers.plan import Plan, block

from planning.ours import example, heading, planned, row
from tkc.backends.machine.engine.limits import check_limits
from tkc.backends.machine.timing.run import time_kernel
from tkc.base.diagnostics import KernelError
from tkc.base.formats import TILE, ceil_div
from tkc.dialects.tile import kernel_of

_CASES = (
    ("matmul", "matmul", {"M": 128, "K": 128, "N": 128}, (2, 2)),
    ("matmul", "matmul", {"M": 256, "K": 192, "N": 128}, (4, 2)),
    ("matmul", "matmul", {"M": 64, "K": 256, "N": 256}, (2, 2)),
    ("softmax", "probabilities", {"M": 256, "N": 256}, (2, 2)),
    ("copy", "copy", {"M": 256, "N": 384}, (2, 2)),
)
_SPREADS = "M over y, N over x", "M over x, N over y", "M over all", "N over all", "(M, N) over all"
_OTHER_CHOICES = {
    "matmul": (
        ("subblock 2x2", "subblock 1x4"),
        ("mover a = writer, b = reader", "mover a = reader, b = writer", "mover a = reader, b = reader"),
        ("keep a, b", "recompute a, b"),
    ),
    "softmax": (
        ("keep x", "recompute x"),
        ("keep e", "recompute e"),
        ("depth x = 2, y = 2", "depth x = 4, y = 4"),
    ),
    "copy": (("deal band", "deal strided"), ("depth x = 2", "depth x = 4", "depth x = 8")),
}


def _time(plan: Plan) -> float:
    module = plan.lower()
    try:
        check_limits(kernel_of(module))
    except KernelError:
        return float("inf")
    return time_kernel(module).modelled_us


def exhaustive(data: Path, every: int) -> None:
    heading(
        "The search against enumeration, on n150", "Kernel", "Plans", "Best, modelled us", "Chosen", "Ratio"
    )
    for file, kernel, dims, grid in _CASES[::every]:
        tiles = {name: ceil_div(size, TILE) for name, size in dims.items()}
        blocks = [
            [f"block {name} = {n}" for n in range(1, size + 1) if size % n == 0]
            for name, size in tiles.items()
        ]
        plans = list(
            product(
                ["grid {}x{}".format(*grid)],
                [f"spread {s}" for s in _SPREADS],
                *blocks,
                *_OTHER_CHOICES[file],
            )
        )
        best = min(
            _time(Plan(example(file) + block(f"schedule {kernel}", lines), "n150", dims)) for lines in plans
        )
        chosen = planned(example(file), defines=dims, grid=grid).us
        name = f"{file} {'x'.join(map(str, dims.values()))} on {grid[0]}x{grid[1]}"
        row(name, len(plans), f"{best:.2f}", f"{chosen:.2f}", f"{chosen / best:.3f}")
