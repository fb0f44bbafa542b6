"""The modelled time of a training step against its DRAM budget, for six NanoLlama3 blocks with AdamW.

    python benchmarks/training.py [--plot docs/training.svg] [--target n150] [--tokens 16384]

Prints Markdown tables. It plans fifteen kernels at full size in about two minutes, and needs no data.
"""

import argparse
from pathlib import Path

import numpy as np

from tkc.base.targets import TARGETS, Target
from tkc.runtime.driver import Options, read_source
from tkc.runtime.train.estimate import Link, peak_of
from tkc.runtime.train.layers import Definition, assemble
from tkc.runtime.train.plan import BudgetError, Plan, plan_step
from tkc.runtime.train.samples import squared_error
from tkc.runtime.train.step import Choice, LayerPlan, Model, Step

EXAMPLES = Path(__file__).parents[1] / "examples"
MIB = 2**20
BLOCKS, BUDGETS = 6, 40
SLOW_LINK_GB_S = 8.0


def six_blocks(target: str, tokens: int) -> Model:
    options = Options(defines={"M": tokens, "D": 384, "H": 1024}, target=target)
    block = Definition(read_source(EXAMPLES / "swiglu.tk"), options)
    loss = Definition(squared_error(block), Options())
    adamw = Definition(read_source(EXAMPLES / "adamw.tk"), Options())
    return assemble([block] * BLOCKS, [{}] * BLOCKS, loss, adamw).model


def savings(model: Model, link: Link) -> None:
    print("| Each block saves | Kept, MiB | Peak, MiB | Modelled step, ms |\n|---|---|---|---|")
    *blocks, loss = model.layers
    for n, variant in enumerate(blocks[0].variants):
        plans = [LayerPlan.keeping(block, block.variants[n]) for block in blocks]
        step = Step(model, [*plans, LayerPlan.keeping(loss, loss.variants[0])])
        names = ", ".join(["x", *(tensor.name for tensor in variant.saved)])
        kept = sum(plan.kept_bytes for plan in plans)
        ms = Plan(step, link, None).figures()["modelled_us"] / 1e3
        print(f"| {names} | {kept / MIB:.1f} | {peak_of(step).bytes / MIB:.1f} | {ms:.1f} |")


def sweep(model: Model, target: Target, link: Link) -> list[tuple[float, float]]:
    """MiB and ms, from the smallest budget to the peak of keeping everything. Prints each new plan."""
    smallest, largest = 0, peak_of(plan_step(model, target, link, None).step).bytes
    try:
        plan_step(model, target, link, smallest)
    except BudgetError as refusal:
        smallest = refusal.smallest
    print(f"\nAt {link.to_host} GB/s:\n\n| Budget, MiB | Peak | Kept | Recomputed | Offloaded | Step, ms |")
    print("|---" * 6 + "|")
    curve: list[tuple[float, float]] = []
    for budget in np.geomspace(smallest, largest, BUDGETS).round().astype(int).tolist():
        plan = plan_step(model, target, link, budget)
        figures = plan.figures()
        ms = round(figures["modelled_us"] / 1e3, 3)
        if not curve or ms != curve[-1][1]:
            sizes = [budget, figures["dram_peak_bytes"], *map(plan.step.bytes_of, Choice)]
            print(f"| {' | '.join(f'{size / MIB:.0f}' for size in sizes)} | {ms:.1f} |")
        curve.append((budget / MIB, ms))
    return curve


def plot(curves: dict[float, list[tuple[float, float]]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for (rate, curve), line in zip(curves.items(), ("-", "--"), strict=True):
        axes.step(*zip(*curve, strict=True), line, where="post", label=f"host link at {rate} GB/s")
    axes.set(title=title, xlabel="DRAM budget, MiB", ylabel="modelled step time, ms", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--target", choices=list(TARGETS), default="n150")
    parser.add_argument("--tokens", type=int, default=16384)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    model, target = six_blocks(arguments.target, arguments.tokens), TARGETS[arguments.target]
    savings(model, Link(target.host_link_gb_s, target.host_link_gb_s))
    curves = {
        rate: sweep(model, target, Link(rate, rate)) for rate in (target.host_link_gb_s, SLOW_LINK_GB_S)
    }
    if arguments.plot:
        title = f"Six SwiGLU blocks of {arguments.tokens}x384x1024 with AdamW, on {target.name}"
        plot(curves, title, arguments.plot)


if __name__ == "__main__":
    main()
