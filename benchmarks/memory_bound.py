"""Modelled times of the kernels that DRAM or a data mover bounds, beside a copy of as many elements.

    python benchmarks/memory_bound.py [--target n150] [PART ...]

Prints the Markdown tables of docs/memory-bound.md.
"""

import argparse
from functools import cache

from planning.ours import Result, example, heading, planned, row

from tkc.base.formats import TILE
from tkc.base.targets import TARGETS
from tkc.frontends.tk import parse
from tkc.passes.tensor.view_costs import tiles_in

SIDE = 4096
ELEMENTS = SIDE * SIDE
LOOK_UPS = 1 << 20
BF16_MB = 2 / 1e6


@cache
def run(name: str, target: str, pins: str = "", **sizes: int) -> Result:
    text = example(name)
    text += f"schedule {parse(text, name).pick_kernel().name} {{ {pins} }}" * bool(pins)
    return planned(text, target=target, defines=sizes)


def streaming(target: str) -> None:
    heading("Streams and stencils", "Kernel", "us", "Against a copy, for each byte needed", "Read / input")
    copy = run("copy", target).us / (2 * ELEMENTS)
    pooled = {"B": 64, "H": 64, "W": 64, "C": 64}
    for name, sizes, read, written in (
        ("copy", {}, ELEMENTS, ELEMENTS),
        ("saxpy", {"N": ELEMENTS}, 2 * ELEMENTS, ELEMENTS),
        ("stencil", {"H": SIDE, "W": SIDE}, ELEMENTS, ELEMENTS),
        ("blur", {"H": SIDE, "W": SIDE}, ELEMENTS, ELEMENTS),
        ("maxpool", pooled, ELEMENTS, ELEMENTS // 4),
        ("rope", {"S": SIDE, "H": 32, "D": 128}, ELEMENTS + 4 * SIDE * 128, ELEMENTS),
    ):
        result = run(name, target, **sizes)
        reads = (result.dram_mb - written * BF16_MB) / (read * BF16_MB)
        row(name, result.us, f"{result.us / (read + written) / copy:.2f}", f"{reads:.2f}")


LAYOUTS = {
    "NCHW to NHWC": ([8, 128, 64, 64], "transpose(x, axes=[0, 2, 3, 1])", [8, 64, 64, 128]),
    "NHWC to NCHW, ragged": ([8, 56, 56, 96], "transpose(x, axes=[0, 3, 1, 2])", [8, 96, 56, 56]),
    "Flatten 56 by 56": ([8, 256, 56, 56], "reshape(x, [8, 256, -1])", [8, 256, 3136]),
    "Heads before tokens": ([4, 512, 32, 64], "transpose(x, axes=[0, 2, 1, 3])", [4, 32, 512, 64]),
    "Pixel shuffle": (
        [4, 64, 128, 128],
        "reshape(transpose(reshape(x, [64, 2, 2, 128, 128]), axes=[0, 3, 1, 4, 2]), [4, 16, 256, 256])",
        [4, 16, 256, 256],
    ),
    "Rows of 1,000 as rows of 1,500": ([3000, 1000], "reshape(x, [-1, 1500])", [2000, 1500]),
}


def layouts(target: str) -> None:
    heading("Layouts", "Kernel", "us", "Against a copy of as many tiles")
    copy = run("copy", target).us / (2 * ELEMENTS / TILE**2)
    for title, (source, value, result) in LAYOUTS.items():
        text = f"kernel move(x: bf16{source}) -> (y: bf16{result}) {{ y = {value} }}"
        us = planned(text, target=target).us
        row(title, us, f"{us / (tiles_in(tuple(source)) + tiles_in(tuple(result))) / copy:.2f}")


def hadamard(target: str) -> None:
    heading("Hadamard", "N", "us", "Against a copy", "With one more row")
    for size in (32 << n for n in range(7)):
        even, ragged = (run("hadamard", target, M=ELEMENTS // size + extra, N=size).us for extra in (0, 1))
        row(size, even, f"{even / run('copy', target).us:.2f}", f"{ragged / even - 1:+.1%}")


def deals(target: str) -> None:
    heading("Band against strided", "Kernel", "Band, us", "Strided, us")
    for title, name, sizes in (
        ("copy", "copy", {}),
        ("hadamard, N = 256", "hadamard", {"M": ELEMENTS // 256, "N": 256}),
        ("hadamard, N = 2048", "hadamard", {"M": ELEMENTS // 2048, "N": 2048}),
    ):
        row(title, *(run(name, target, f"deal {deal}", **sizes).us for deal in ("band", "strided")))


def tables(target: str) -> None:
    heading("Tables", "Kernel", "Table", "In L1, us", "In DRAM, us")
    for name, table, elements, sizes in (
        ("gather", "table", 5000, {"T": 5000, "N": LOOK_UPS}),
        ("gather", "table", 2_000_000, {"T": 2_000_000, "N": LOOK_UPS}),
        ("bilinear", "image", 256 * 256, {"H": 256, "W": 256, "N": LOOK_UPS}),
        ("embedding", "table", 256 * 1024, {"V": 256, "D": 1024, "S": ELEMENTS // 1024}),
        ("embedding", "table", 32_000 * 1024, {"V": 32_000, "D": 1024, "S": ELEMENTS // 1024}),
    ):
        fits = 2 * elements < TARGETS[target].l1_bytes
        kept = run(name, target, f"keep {table}", **sizes).us if fits else "does not fit"
        row(name, f"{elements:,}", kept, run(name, target, f"recompute {table}", **sizes).us)


PARTS = {part.__name__: part for part in (streaming, layouts, hadamard, deals, tables)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--target", choices=TARGETS, default="n150")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part called {part}")
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.target)


if __name__ == "__main__":
    main()
