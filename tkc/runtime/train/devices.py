"""Runs a step's actions on a backend."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tkc.backends.tensix import launch
from tkc.backends.tensix.device import as_kernel_errors, default_device
from tkc.backends.tensix.index_checks import index_checks
from tkc.backends.tensix.launch.inputs import check_index
from tkc.base.formats import DType
from tkc.base.rounding import Array
from tkc.runtime.train.estimate import COPY_US, Link
from tkc.runtime.train.program import Program
from tkc.runtime.train.step import Action, Download, Free, Launch, Tensor, Upload

_TIMED_COPIES = 5


class Device:
    """`numpy` or `sim`, whose DRAM is the host's own memory."""

    def __init__(self, backend: str) -> None:
        self._backend = backend

    def packed(self, array: Array, dtype: DType) -> Any:
        """On the host, in the form that is copied to the device."""
        return array

    def unpacked(self, value: Any) -> Array:
        return value.copy()

    def upload(self, value: Any) -> Any:
        return value

    def download(self, value: Any) -> Any:
        return value

    def free(self, value: Any) -> None:
        pass

    def check(self, program: Program, batch: Mapping[str, Array]) -> None:
        """Refuses an index out of range in `batch`. On the host, `launch` does that."""

    def launch(
        self, program: Program, tensors: Mapping[str, Any], scalars: Mapping[str, float]
    ) -> dict[str, Any]:
        return program.executable.run(self._backend, tensors, scalars).results


class Card(Device):
    """Through ttnn, on device 0. An offloaded tensor stays in tiles, so that it is only ever copied."""

    def __init__(self) -> None:
        self._device, self._ttnn = default_device(), launch.load_ttnn()

    def packed(self, array: Array, dtype: DType) -> Any:
        ttnn, values = self._ttnn, np.array(array, order="C")
        return ttnn.Tensor(values, getattr(ttnn, launch.DTYPES[dtype]), None, ttnn.TILE_LAYOUT)

    def unpacked(self, value: Any) -> Array:
        return np.array(self._ttnn.to_dtype(value, self._ttnn.float32).to_numpy()).reshape(tuple(value.shape))

    def upload(self, value: Any) -> Any:
        with as_kernel_errors():
            return value.to(self._device, self._ttnn.DRAM_MEMORY_CONFIG)

    def download(self, value: Any) -> Any:
        return value.cpu()

    def free(self, value: Any) -> None:
        self._ttnn.deallocate(value)

    def check(self, program: Program, batch: Mapping[str, Array]) -> None:
        for each in index_checks(program.executable.job.module):
            with as_kernel_errors(), suppress(KeyError):  # It may also need a tensor that only the card has.
                check_index(each, batch)

    def launch(
        self, program: Program, tensors: Mapping[str, Any], scalars: Mapping[str, float]
    ) -> dict[str, Any]:
        return program.executable.with_room(lambda kernel: kernel.launch(tensors, scalars, self._device))

    def measured_link(self, side: int = 4096, clock: Callable[[], float] = time.perf_counter) -> Link:
        """From the median time of a few copies of a square of bf16, made as a step makes them."""
        on_host = self.packed(np.zeros((side, side), np.float32), DType.BF16)
        on_device = self.upload(on_host)

        def seconds(copy: Callable[[], object]) -> float:
            self._ttnn.synchronize_device(self._device)
            start = clock()
            copy()
            self._ttnn.synchronize_device(self._device)
            return clock() - start

        def rate(copy: Callable[[], object]) -> float:
            median = statistics.median(seconds(copy) for _ in range(_TIMED_COPIES))
            return 2 * side**2 / (median - COPY_US / 1e6) / 1e9

        return Link(rate(lambda: self.download(on_device)), rate(lambda: self.upload(on_host)))


@dataclass
class Run:
    """The tensors of one step. `state` outlives it, and the rest go when it does."""

    device: Device
    state: dict[Tensor, Any]
    scalars: Mapping[str, Mapping[str, float]]
    """By the user's kernel."""
    on_device: dict[Tensor, Any] = field(default_factory=dict[Tensor, Any])
    on_host: dict[Tensor, Any] = field(default_factory=dict[Tensor, Any])
    given: dict[Tensor, Array] = field(default_factory=dict[Tensor, Array])

    def give(self, tensor: Tensor, array: Array) -> None:
        self.on_host[tensor], self.given[tensor] = self.device.packed(array, tensor.dtype), array

    def take(self, tensor: Tensor) -> Array:
        return self.device.unpacked(self.on_host.pop(tensor))

    def perform(self, actions: Iterable[tuple[int, Action]]) -> None:
        for _, action in actions:
            match action:
                case Upload(tensor):
                    self.on_device[tensor] = self.device.upload(self.on_host[tensor])
                case Download(tensor):
                    self.on_host[tensor] = self.device.download(self.on_device[tensor])
                case Free(tensor):
                    self.device.free(self.on_device.pop(tensor))
                case Launch():
                    self._launch(action)

    def _launch(self, action: Launch) -> None:
        program, tensors = action.program, action.tensors
        homes = {name: self.state if t in self.state else self.on_device for name, t in tensors.items()}
        present = {name: homes[name][t] for name, t in tensors.items() if t in homes[name]}
        self.device.check(program, {name: self.given[t] for name, t in tensors.items() if t in self.given})
        for name, value in self.device.launch(program, present, self.scalars[program.origin]).items():
            homes[name][tensors[name]] = value
