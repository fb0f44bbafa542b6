"""Runs a kernel on host arrays, on any backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tkc.backends import numpy as numpy_backend
from tkc.backends.engine.limits import tensor_l1_bytes
from tkc.backends.sim import simulate
from tkc.backends.timing.run import Timing
from tkc.diagnostics import quoting
from tkc.dialects import tile
from tkc.driver import Compiled, Job, compile_job
from tkc.placement import Memory
from tkc.rounding import Array
from tkc.targets import TARGETS

if TYPE_CHECKING:
    from tkc.backends.tensix.device import DeviceKernel


@dataclass(frozen=True)
class Outcome:
    results: dict[str, Array]
    timing: Timing | None = None
    """From `sim` only."""


class Executable:
    """A kernel at fixed sizes, which is compiled when a backend first needs that."""

    def __init__(self, job: Job, compile: Callable[[Job], Compiled] = compile_job) -> None:
        self.job, self._compile = job, compile

    @cached_property
    def compiled(self) -> Compiled:
        return self._compile(self.job)

    @cached_property
    def on_device(self) -> DeviceKernel:
        from tkc.backends.tensix.device import DeviceKernel

        return DeviceKernel(self.compiled.module)

    def run(self, backend: str, tensors: Mapping[str, Array], scalars: Mapping[str, float]) -> Outcome:
        """`tensors` are rounded to their dtypes already."""
        with quoting(self.job.texts):
            if backend == "numpy":
                return Outcome(numpy_backend.run(self.job.module, tensors, scalars))
            numpy_backend.check_indices(self.job.module, tensors, scalars)
            if backend == "ttnn":
                return Outcome(self.on_device.run(tensors, scalars))
            simulated = simulate(self.compiled.module, tensors, scalars)
            return Outcome(simulated.outputs, simulated.timing)


def device_options(target: str | None, grid: tuple[int, int] | None, device: Any = None) -> dict[str, Any]:
    """The `target` and `grid` of Options: those that were asked for, or else those of the device."""
    from tkc.backends.tensix.device import default_device, target_of

    own_target, (width, height) = target_of(default_device() if device is None else device)
    most_x, most_y = TARGETS[target].grid if target else (width, height)
    return {"target": target or own_target, "grid": grid or (min(width, most_x), min(height, most_y))}


def within_free_l1(job: Job, device: Any, places: Mapping[str, Memory]) -> Job:
    """The job, with a budget that leaves alone what L1 holds now. `places` are those of the given tensors."""
    from tkc.backends.tensix.device import free_l1_bytes

    kernel = tile.kernel_of(job.module)
    own = (replace(kernel.tensors[name].storage, memory=memory) for name, memory in places.items())
    room = free_l1_bytes(device) + sum(tensor_l1_bytes(storage, kernel.target) for storage in own)
    if room >= (job.options.l1_budget or kernel.target.l1_bytes):
        return job
    # A budget of zero would mean none.
    return replace(job, options=replace(job.options, l1_budget=max(room, 1)))
