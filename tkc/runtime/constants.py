"""The `const` arguments that a kernel holds."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from tkc.backends.tensix import launch
from tkc.backends.tensix.device import as_kernel_errors, storage_of
from tkc.base.formats import DType
from tkc.base.rounding import Array, round_to
from tkc.frontends.tk import TensorParameter
from tkc.runtime import host_tensors
from tkc.runtime.arrays import refusals_at


class Constant:
    """A copy on the host, which is packed and uploaded once for each order in which kernels read it."""

    def __init__(self, value: Any, parameter: TensorParameter) -> None:
        self.device = self.topology = None
        self.dtype: DType | None = None
        """Its own, if it came from a device."""
        shards = [value]
        if host_tensors.is_on_device(value):
            self.dtype = storage_of(value, parameter.name)[0]
            self.device, self.topology = value.device(), value.tensor_topology()
            shards = launch.load_ttnn().get_device_tensors(value.cpu())
        arrays = [host_tensors.to_array(shard, parameter) for shard in shards]
        self.extra_axes = launch.extra_axes(arrays[0].shape, len(parameter.shape))
        self.shape: tuple[int, ...] = arrays[0].shape[self.extra_axes :]
        self._parameter, self._shards = parameter, [np.array(each).reshape(self.shape) for each in arrays]
        self._rounded: dict[DType, list[Array]] = {}
        self._uploaded: dict[tuple[int, str], Any] = {}

    def shards(self, dtype: DType) -> list[Array]:
        """One for each chip, or one for all."""
        if dtype not in self._rounded:
            with refusals_at(self._parameter.span):
                held = [launch.within_dtype(each, self._parameter.name, dtype) for each in self._shards]
            self._rounded[dtype] = [round_to(each, dtype) for each in held]
            if self._parameter.dtype_name is None:
                self._shards = []
        return self._rounded[dtype]

    def on(self, device: Any, spec: launch.Json) -> Any:
        """As the manifest's tensor `spec`."""
        if (key := (device.id(), json.dumps(spec))) not in self._uploaded:
            with as_kernel_errors():
                first, *rest = (launch.as_stored(x, spec, device) for x in self.shards(DType(spec["dtype"])))
                host = launch.load_ttnn().from_host_shards([first, *rest], device.shape) if rest else first
                self._uploaded[key] = host.to(device, launch.memory_in_ttnn(spec))
        return self._uploaded[key]
