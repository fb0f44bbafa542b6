"""Plans a kernel with no schedule but the pins given, and times it."""

from pathlib import Path
from typing import Any, NamedTuple

from tkc.backends.machine.timing.run import time_kernel
from tkc.frontends.tk import parse
from tkc.runtime.driver import Compiled, Options, compile_job, prepare
from tkc.tools.profile.floor import Floor, kernel_floor

EXAMPLES = Path(__file__).parents[2] / "examples"
STEP_BUDGET = 200_000


class Result(NamedTuple):
    us: float
    dram_mb: float
    floor: Floor
    compiled: Compiled


def example(name: str) -> str:
    return (EXAMPLES / f"{name}.tk").read_text(encoding="utf-8")


def planned(text: str, disabled: tuple[str, ...] = (), **options: Any) -> Result:
    compiled = compile_job(
        prepare(parse(text, "kernel.tk"), Options(disabled=(*disabled, "check"), **options))
    )
    timing = time_kernel(compiled.module, budget=STEP_BUDGET)
    traffic = (timing.dram_read_bytes + timing.dram_write_bytes) / 1e6
    return Result(timing.modelled_us, traffic, kernel_floor(compiled), compiled)


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
