"""Compiles a large kernel with no data, and holds its modelled time against its floor."""

from __future__ import annotations

import math
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from tkc.backends.machine.timing.run import time_kernel
from tkc.base.diagnostics import KernelError
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, prepare
from tkc.tools.fuzz.large import Recipe
from tkc.tools.profile import compile_unproved
from tkc.tools.profile.floor import kernel_floor

MOST_SECONDS, _PATIENCE = 15, 60
"""Of CPU time: for a compile to be quick enough, and before it is stopped."""
_MOST_BYTES = 6 << 30
_STEPS = 100_000
"""Of the engine, for each program. A longer run is extrapolated."""


class Speed(NamedTuple):
    modelled_us: float = 0
    floor_us: float = 0
    seconds: float = 0
    """The CPU time of planning and lowering."""
    programs: str = ""
    refusal: str = ""
    """Why there is no time."""

    @property
    def ratio(self) -> float:
        return math.inf if self.refusal else self.modelled_us / self.floor_us

    def fault(self, most: float) -> str:
        """Which kind of cliff it is, if it is one."""
        if self.refusal:
            return "refused"
        if not 1 <= self.ratio <= most:
            return "far above its floor" if self.ratio > 1 else "under its floor"
        return "slow to compile" * (self.seconds > MOST_SECONDS)

    def __str__(self) -> str:
        return self.refusal or (
            f"{self.modelled_us:,.0f} us modelled, {self.ratio:.1f} times its floor, "
            f"compiled in {self.seconds:.1f} s: {self.programs}"
        )


def measure(text: str) -> Speed:
    """In a process of its own, since a compile may crash or never end."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(text, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        return Speed(seconds=_PATIENCE, refusal=f"no answer in {_PATIENCE} s")
    finally:
        process.kill()
        process.join()


def _serve(text: str, pipe: Connection) -> None:
    os.environ["TKC_CACHE_DIR"] = ""
    for limit, most in ((resource.RLIMIT_CPU, _PATIENCE), (resource.RLIMIT_DATA, _MOST_BYTES)):
        hard = resource.getrlimit(limit)[1]
        most = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(limit, (most, most))
    start = time.process_time()
    try:
        compiled = compile_unproved(prepare(parse(text, "case.tk"), Options()))
        seconds, timing = time.process_time() - start, time_kernel(compiled.module, budget=_STEPS)
        slowest = sorted(timing.programs, key=lambda each: -each.modelled_us)[:4]
        programs = ", ".join(f"{each.program.symbol.data} {each.modelled_us:,.0f}" for each in slowest)
        pipe.send(Speed(timing.modelled_us, kernel_floor(compiled).us, seconds, programs))
    except KernelError as refusal:
        pipe.send(Speed(seconds=time.process_time() - start, refusal=refusal.diagnostics[0].message))
    except Exception as crash:
        pipe.send(Speed(seconds=time.process_time() - start, refusal=f"{type(crash).__name__}: {crash}"))


def shrink(recipe: Recipe, speed: Speed, most: float) -> tuple[Recipe, Speed]:
    """Leaves out steps for as long as the fault stays the same."""
    for shorter in recipe.shorter():
        if (its := measure(shorter.text)).fault(most) == speed.fault(most):
            return shrink(shorter, its, most)
    return recipe, speed


def spread(speeds: Sequence[Speed]) -> dict[str, float]:
    """A refusal counts as infinitely slow."""
    ratios = sorted(each.ratio for each in speeds)
    return {
        "kernels": len(speeds),
        "refused": sum(bool(each.refusal) for each in speeds),
        "slow_to_compile": sum(each.seconds > MOST_SECONDS for each in speeds),
        "median": statistics.median_high(ratios),
        **{f"within_{times}": sum(ratio <= times for ratio in ratios) for times in (2, 5, 20)},
        "worst": max((ratio for ratio in ratios if math.isfinite(ratio)), default=0),
    }


def described(figures: dict[str, float]) -> str:
    shares = (f"{figures[f'within_{times}'] / figures['kernels']:.0%} within {times}" for times in (2, 5, 20))
    return (
        f"modelled time over the floor: {figures['median']:.2f} at the median, {', '.join(shares)}, "
        f"and {figures['worst']:.1f} at worst\n"
        f"refused: {figures['refused']}; over {MOST_SECONDS} s to compile: {figures['slow_to_compile']}"
    )
