"""Streams and row-major tensors in modelled time. docs/streams.md has the results."""

import argparse
from pathlib import Path

from tkc.backends.machine.timing.run import Timing, time_kernel
from tkc.base.schedule import Kind, Schedule
from tkc.base.schedule.writer import spell
from tkc.base.targets import TARGETS
from tkc.frontends.tk import parse, read_text
from tkc.runtime.driver import Options, compile_job, prepare

EXAMPLES = Path(__file__).parents[1] / "examples"
ELEMENTS = 1 << 22

STEPS = {"first": "tanh(x) * sigmoid(x)", "second": "erf(x) * sigmoid(x)", "third": "gelu(x) * sigmoid(x)"}
"""Three stages that compute for about as long as each other."""

ROUNDED = """
dim N = 1
kernel rounded(a: bf16[N], b: bf16[N]) -> (c: bf16[N]) { t = cast(a * b, bfp8); c = t + t }
"""
"""Only a store can round to a block float, so `t` cannot be fused."""


def compiled(text: str, pins: str, target: str, **dims: int) -> tuple[Timing, Schedule]:
    name = parse(text, "benchmark.tk").pick_kernel().name
    source = parse(f"{text}\nschedule {name} {{ {pins} }}", "benchmark.tk")
    result = compile_job(prepare(source, Options(target=target, defines=dims)))
    return time_kernel(result.module), result.schedule


def row(title: str, timing: Timing) -> None:
    dram = (timing.dram_read_bytes + timing.dram_write_bytes) / 2**20
    print(f"{title:44}{timing.modelled_us:9.1f} us{dram:8.1f} MiB of DRAM{timing.cores:5} cores", flush=True)


def step(name: str) -> str:
    return f"kernel {name}(x: bf16[N]) -> (y: bf16[N]) {{ y = {STEPS[name]} }}\n"


def fates(target: str) -> None:
    for pins in ("fuse t", "stream t", "place t = dram"):
        row(
            f"pipeline.tk, {pins}", compiled(read_text(EXAMPLES / "pipeline.tk"), pins, target, N=ELEMENTS)[0]
        )


def three_stages(target: str) -> None:
    """Each stage alone is planned freely, from DRAM to DRAM, on as many cores as it has in the pipeline."""
    width, height = TARGETS[target].grid
    chain = "kernel chain(x: bf16[N]) -> (y: bf16[N]) { s = first(x); t = second(s); y = third(t) }"
    text = "dim N = 1\n" + "".join(map(step, STEPS)) + chain
    together, _ = compiled(text, f"stream s, t; cores {width * (height // 3)}", target, N=ELEMENTS)
    row("three stages, equal cores", together)
    alone = [
        compiled("dim N = 1\n" + step(name), f"grid {width}x{height // 3}", target, N=ELEMENTS)[0]
        for name in STEPS
    ]
    for name, timing in zip(STEPS, alone, strict=True):
        row(f"  the {name} alone", timing)
    slowest = max(timing.modelled_us for timing in alone)
    print(f"  the pipeline has {slowest / together.modelled_us:.1%} of its slowest stage's rate")
    row("three stages, the planner's cores", compiled(text, "stream s, t", target, N=ELEMENTS)[0])
    row("three stages, fused", compiled(text, "fuse s, t", target, N=ELEMENTS)[0])


def unfusable(target: str) -> None:
    timing, schedule = compiled(ROUNDED, "", target, N=1 << 26)
    (fate,) = (value for key, value in schedule.answers.items() if key[1:] == (Kind.PLACE, "t"))
    row(f"2^26 through bfp8, the planner's {spell(fate)}", timing)
    row("2^26 through bfp8, place t = dram", compiled(ROUNDED, "place t = dram", target, N=1 << 26)[0])


def layouts(target: str) -> None:
    text = read_text(EXAMPLES / "copy.tk")
    for pins in ("", "layout x = row_major", "layout x = row_major, y = row_major"):
        row(f"copy.tk, {pins or 'tiled'}", compiled(text, pins, target, M=2048, N=2048)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, default="n150")
    target = parser.parse_args().target
    for part in (fates, three_stages, unfusable, layouts):
        part(target)


if __name__ == "__main__":
    main()
