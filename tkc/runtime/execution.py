"""Runs a kernel on host arrays, on any backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from tkc.backends import numpy as numpy_backend
from tkc.backends.machine.timing.run import Timing
from tkc.backends.sim import simulate
from tkc.base.diagnostics import quoting
from tkc.base.rounding import Array
from tkc.base.targets import TARGETS
from tkc.runtime.arguments import check_integers
from tkc.runtime.driver import Compiled, Subject, compile_job

if TYPE_CHECKING:
    from tkc.backends.tensix.device import DeviceKernel

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    results: dict[str, Array]
    time: Callable[[], Timing] | None = None
    """From `sim` only."""

    @property
    def timing(self) -> Timing | None:
        return self.time and self.time()


class Executable:
    """A kernel at fixed sizes, which is compiled when a backend first needs that."""

    def __init__(self, job: Subject, compile: Callable[[Subject], Compiled] = compile_job) -> None:
        self.job, self._compile = job, compile

    @cached_property
    def compiled(self) -> Compiled:
        return self._compile(self.job)

    @cached_property
    def on_device(self) -> DeviceKernel:
        from tkc.backends.tensix.device import DeviceKernel

        return DeviceKernel(self.compiled.module)

    def with_room(self, launch: Callable[[DeviceKernel], T]) -> T:
        """Plans again first, if the device holds more in L1 than the plan allows for."""
        from tkc.backends.tensix.device import OutOfL1

        try:
            return launch(self.on_device)
        except OutOfL1 as shortage:
            budget = shortage.budget
        self.plan_within(budget)
        return launch(self.on_device)

    def plan_within(self, l1_budget: int) -> None:
        options = replace(self.job.options, l1_budget=max(l1_budget, 1))
        smaller = Executable(replace(self.job, options=options), self._compile)
        self.job, self.compiled, self.on_device = smaller.job, smaller.compiled, smaller.on_device

    def run(
        self,
        backend: str,
        tensors: Mapping[str, Array],
        scalars: Mapping[str, float],
        uploaded: Callable[[DeviceKernel], Mapping[str, Any]] = lambda _: {},
    ) -> Outcome:
        """`tensors` are rounded to their dtypes already. Some may have been `uploaded` for good."""
        with quoting(self.job.texts):
            check_integers(self.job.module, scalars)
            if backend == "numpy":
                return Outcome(numpy_backend.run(self.job.module, tensors, scalars))
            numpy_backend.check_indices(self.job.module, tensors, scalars)
            if backend == "ttnn":
                return Outcome(self.with_room(lambda kernel: kernel.run(tensors, scalars, uploaded(kernel))))
            simulated = simulate(self.compiled.module, tensors, scalars)
            return Outcome(simulated.outputs, lambda: simulated.timing)


def device_options(target: str | None, grid: tuple[int, int] | None, device: Any = None) -> dict[str, Any]:
    """The `target` and `grid` of Options: those that were asked for, or else those of the device."""
    from tkc.backends.tensix.device import default_device, target_of

    own_target, (width, height) = target_of(default_device() if device is None else device)
    most_x, most_y = TARGETS[target].grid if target else (width, height)
    return {"target": target or own_target, "grid": grid or (min(width, most_x), min(height, most_y))}
