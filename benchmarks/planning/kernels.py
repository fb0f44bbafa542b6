"""The headline kernels, and what each optimisation is worth."""

import csv
from itertools import product
from pathlib import Path

from peers import swiglu

from planning.ours import example, heading, planned, row
from tkc.base.schedule import write_schedule
from tkc.passes.pipeline import OPTIONAL

_HIFI4 = "schedule swiglu { fidelity HiFi4 }"


def swiglus(data: Path, every: int) -> None:
    columns = (
        "Shape",
        "Peer",
        "Measured, us",
        "Their plan, modelled",
        "tkc",
        "tkc at HiFi4",
        "Floor",
        "DRAM, MB",
    )
    heading("SwiGLU on n300", *columns)
    with (data / "swiglu.csv").open(newline="") as file:
        cases = list(csv.DictReader(file))
    for case in cases:
        sizes = int(case["rows"]), int(case["embed"]), int(case["hidden"])
        peer = (swiglu.handwritten if case["variant"] == "fused" else swiglu.composite)(*sizes)
        ours, careful = (
            planned(example("swiglu") + pin, defines=peer.dims, target="n300") for pin in ("", _HIFI4)
        )
        times = float(case["time_ms"]) * 1000, peer.modelled_us(), ours.us, careful.us, ours.floor.us
        row("x".join(map(str, sizes)), case["variant"], *times, ours.dram_mb)


def memory_bound(data: Path, every: int) -> None:
    heading("4096x4096 on n150", "Kernel", "Modelled, us", "Of copy", "Floor", "DRAM, MB")
    results = {
        name: planned(example(name), defines={"M": 4096, "N": 4096})
        for name in ("copy", "softmax", "layernorm")
    }
    for name, result in results.items():
        row(name, result.us, f"{result.us / results['copy'].us:.2f}", result.floor.us, result.dram_mb)


def attention(data: Path, every: int) -> None:
    heading(
        "Causal attention, 32x2048x128 on n150",
        "Modelled, us",
        "FPU floor",
        "SFPU floor",
        "Of their sum",
        "DRAM, MB",
    )
    result = planned(example("attention"), defines={"B": 32, "S": 2048, "D": 128})
    row(
        result.us,
        result.floor.fpu_us,
        result.floor.sfpu_us,
        f"{result.us / result.floor.math_us:.2f}",
        result.dram_mb,
    )


def pass_gains(data: Path, every: int) -> None:
    """One plan throughout, with room for the buffers that the slower programs need."""
    heading(
        "SwiGLU 2048x384x1024 on n150, without one pass", "Without", "Modelled, us", "Slow-down", "DRAM, MB"
    )
    sizes = {"M": 2048}
    plan = planned(example("swiglu"), defines=sizes, l1_budget=800_000)
    text = example("swiglu") + write_schedule(plan.compiled.schedule, "swiglu")
    row("nothing", plan.us, "1.00", plan.dram_mb)
    for name in OPTIONAL:
        result = planned(text, (name,), defines=sizes)
        row(name, result.us, f"{result.us / plan.us:.2f}", result.dram_mb)


def sweep(data: Path, every: int) -> None:
    heading("50 SwiGLUs on n300", "Shape", "tkc, modelled us", "Five ops", "Single sender", "Speed-up")
    widths = (128, 512), (384, 1024), (512, 2048), (768, 2048), (1024, 2816)
    gains = []
    for rows, (embed, hidden) in list(product((32, 64, 128, 256, 512, 1000, 2048, 3000, 4096, 8192), widths))[
        ::every
    ]:
        peers = [plan(rows, embed, hidden) for plan in (swiglu.composite, swiglu.handwritten)]
        ours = planned(example("swiglu") + _HIFI4, defines=peers[0].dims, target="n300")
        theirs = [peer.modelled_us() for peer in peers]
        gains.append(min(theirs) / ours.us)
        row(f"{rows}x{embed}x{hidden}", ours.us, *theirs, f"{gains[-1]:.2f}")
    print(f"\nAt HiFi4, against the better peer: from {min(gains):.2f}x to {max(gains):.2f}x.")
