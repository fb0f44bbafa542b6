"""Times attention under the schedules of ttnn's kernels, beside what Tenstorrent measured on a p100a.

    python benchmarks/attention.py

The grids, chunks and fidelities are theirs. The vector code is tkc's, whose `exp` is finer and slower. DST
has 32 bits even at HiFi2, where theirs has 16. Decoding has tkc's own plan.

The measurements are from tt-metal's issues 55759, 55758 and 57161. They test little but the products: at
HiFi4 the card's FPU counts 2.42 million cycles, and the model 2.24. tkc's `exp` takes about 440 cycles a
tile, and all of ttnn's SFPU work about 100.
"""

from tkc.backends.machine.timing.run import time_kernel
from tkc.base.formats import DType, Fidelity
from tkc.base.targets import TARGETS
from tkc.dialects.dst.rates import matmul_cycles
from tkc.dialects.records import Shape
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, compile_job, prepare

PREFILL = """
dim KV = 8, G = 4, S = 4096, E = 128
kernel k(q: bfp8[KV, G, S, E], k: bfp8[KV, 1, S, E], v: bfp8[KV, 1, S, E]) -> (o: bfp8[KV, G, S, E]) {{
    o = softmax(where(arange(S)[:, None] >= arange(S), q @ k.mT / sqrt(E), -inf)) @ v
}}
schedule k {{
    spread (S, G, KV) over all; deal backwards; block G = 1, E = 4, E_k = 4, S = {}, S_k = {}
    grid {}; fidelity {}; dst f32
}}"""
DECODE = """
dim B = 8, KV = 8, G = 4, T = 8192, E = 128
kernel k(q: bf16[B, KV, G, E], k: {0}[B, KV, T, E], v: {0}[B, KV, T, E]) -> (o: bf16[B, KV, G, E]) {{
    o = softmax(q @ k.mT / sqrt(E)) @ v
}}"""

# The setting, its number among tt-metal's issues, the microseconds, the kernel, and what ttnn's does without.
ROWS = [
    ("prefill, HiFi4, 64 cores", 55759, 2950, PREFILL.format(8, 8, "8x8", "HiFi4"), ["overlap-units"]),
    ("prefill, HiFi2, 256 x 128", 55758, 1347, PREFILL.format(8, 4, "11x10", "HiFi2"), ["multicast"]),
    ("prefill, HiFi2, 128 x 128", 55758, 1836, PREFILL.format(4, 4, "11x10", "HiFi2"), ["multicast"]),
    ("decode, bf16", 57161, 748, DECODE.format("bf16"), []),
    ("decode, bfp8", 57161, 416, DECODE.format("bfp8"), []),
]


def main() -> None:
    print(f"{'':28}{'issue':>7}{'measured':>10}{'modelled':>10}{'error':>7}")
    for name, issue, measured, text, without in ROWS:
        job = prepare(parse(text), Options(target="p100", disabled=(*without, "check")))
        modelled = time_kernel(compile_job(job).module).modelled_us
        print(f"{name:28}{issue:7}{measured:10}{modelled:10.0f}{modelled / measured - 1:+7.0%}", flush=True)
    # Heads, pairs of chunks, their tiles, and the terms of two products, over the cores.
    subblock, products = Shape(1, 4), 32 * (16 * 17 // 2) * 8 * 8 * (4 + 4) // 64
    each = matmul_cycles(TARGETS["p100"], subblock, DType.BFP8, DType.BFP8, Fidelity.HIFI4) / subblock.tiles
    print(
        f"The first row's FPU counts 2,418,688 cycles. Its products are modelled at {products * each:,.0f}."
    )


if __name__ == "__main__":
    main()
