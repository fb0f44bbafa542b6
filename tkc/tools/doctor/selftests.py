"""What each kernel of `selftests.tk` tries, and how its results are judged."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tkc.backends import numpy as numpy_backend
from tkc.base.formats import DType
from tkc.base.rounding import Array, round_to
from tkc.dialects import tile
from tkc.dialects.records import Role
from tkc.runtime.driver import Job, Options, prepare, read_source

SOURCE = Path(__file__).with_name("selftests.tk")

_LARGEST = {DType.I32: 30, DType.F32: 2**20}
"""Inputs are whole numbers up to this size, or else up to 3, so that sums and products are exact."""


@dataclass(frozen=True)
class SelfTest:
    tries: str
    workaround: str | None = None
    tolerance: float = 0.0
    """Of each element, relative to the result's largest."""
    has_specials: bool = False
    is_timed: bool = False
    fills_grid: bool = False
    """As the timed ones do. The others' schedules pin a small grid."""


_WITHOUT_ACCUMULATION = "--disable-pass l1-accumulate"

SELF_TESTS = {
    "launch": SelfTest("a launch, and a tile from DRAM and back"),
    "cores": SelfTest("every core and DRAM bank", "a smaller --grid", fills_grid=True),
    "products": SelfTest("the FPU, with fp32 DST and a transposed operand"),
    "block_floats": SelfTest("unpacking bfp8 and bfp4, and packing bfp8"),
    "packer_products": SelfTest("the packer adding partial products in L1", _WITHOUT_ACCUMULATION),
    "packer_sums": SelfTest("accumulating packs in a tight sequence", _WITHOUT_ACCUMULATION),
    "functions": SelfTest("the SFPU's arithmetic and conditions", tolerance=1e-5),
    "lanes": SelfTest("the SFPU's reductions, broadcasts and shifts"),
    "words": SelfTest("32 bits through DST, transposed and as integers"),
    "specials": SelfTest("NaN and infinities through DST, in bf16", has_specials=True),
    "multicast": SelfTest("linked multicasts on both NoCs", "--disable-pass multicast"),
    "unlinked": SelfTest("unlinked multicasts on both NoCs", "`linked x = true` in the schedule"),
    "streams": SelfTest("writes and semaphores from core to core", "`spill x` in the schedule"),
    "l1_tensors": SelfTest("sharded and interleaved tensors in L1", "`place x = dram` in the schedule"),
    "row_major": SelfTest("row-major tensors", "tensors in tile layout"),
    "gathers": SelfTest("a data mover's loads, stores and short reads"),
    "time_launch": SelfTest("the host's dispatch", is_timed=True),
    "time_dram": SelfTest("a large copy", is_timed=True),
    "time_fpu": SelfTest("a large product on every core", "TT_MM_THROTTLE_PERF=5", is_timed=True),
    "time_sfpu": SelfTest("functions on every core", tolerance=1e-5, is_timed=True),
    "time_gather": SelfTest("look-ups on every core", is_timed=True),
}


def job_of(name: str, target: str, grid: tuple[int, int] | None = None) -> Job:
    grid = grid if SELF_TESTS[name].is_timed or SELF_TESTS[name].fills_grid else None
    return prepare(read_source(SOURCE), Options(kernel=name, target=target, grid=grid))


def first_fault(
    job: Job, run: Callable[[Mapping[str, Array]], Mapping[str, Array]], seconds: float
) -> tuple[int, str | None]:
    """The launches made, and what was wrong. A race may be rare, so it goes on for `seconds`, on new data."""
    test, launches, deadline = SELF_TESTS[job.kernel.name], 0, math.inf
    while launches < 2 or time.monotonic() < deadline:
        launches += 1
        inputs = _inputs(job, np.random.default_rng(launches))
        for array in inputs.values() if test.has_specials else ():
            array[array == 3], array[array == -3], array[array == 2] = np.inf, -np.inf, np.nan
        results = run(inputs)
        for name, wanted in numpy_backend.run(job.module, inputs, {}).items():
            slack = test.tolerance and test.tolerance * np.abs(wanted).max()
            if (is_wrong := ~np.isclose(results[name], wanted, 0, slack, equal_nan=True)).any():
                place: list[int] = np.argwhere(is_wrong)[0].tolist()
                example = f"{name}{place} is {results[name][*place]:.9g} and should be {wanted[*place]:.9g}"
                return (
                    launches,
                    f"{is_wrong.sum():,} of {wanted.size:,} wrong in launch {launches}: {example}",
                )
        # The first launch builds the kernels, so it does not count.
        deadline = min(deadline, time.monotonic() + seconds)
    return launches, None


def _inputs(job: Job, rng: np.random.Generator) -> dict[str, Array]:
    tensors = tile.kernel_of(job.module).tensors
    types = {name: op.type.data for name, op in tensors.items() if op.role.data is Role.INPUT}
    return {
        name: round_to(rng.integers(-most, most, type.shape, endpoint=True), type.dtype)
        for name, type in types.items()
        for most in [_LARGEST.get(type.dtype, 3)]
    }
