"""A compiled kernel: it checks its arguments, allocates the rest, and queues its programs."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tkc.backends.tensix.launch.devices import (
    Device,
    LaunchError,
    arch_of,
    default_device,
    grid_of,
    load_ttnn,
)
from tkc.backends.tensix.launch.inputs import check_index, scalar_within_f32, whole_within
from tkc.backends.tensix.launch.memo import Memo
from tkc.backends.tensix.launch.memory import NoRoom, allocate_within, free_l1_bytes
from tkc.backends.tensix.launch.program import Program, tensors_used
from tkc.backends.tensix.launch.scalars import Json
from tkc.backends.tensix.launch.tensors import (
    Tensor,
    addresses_of,
    check_storage,
    checked_array,
    device_shape,
    download,
    dtype_in_ttnn,
    extra_axes_of_results,
    layout_in_ttnn,
    memory_in_ttnn,
    memory_in_use,
    upload,
)

FORMAT = 2
"""The latest. Format 1 has no buffer on a shard, and is written where that is so."""
MANIFEST = "manifest.json"


class Prepared(NamedTuple):
    """What a first launch works out."""

    device: Device
    allocations: dict[str, tuple[Any, ...]]
    outputs: list[str]
    """Those that are not given."""
    rivals: list[tuple[str, int, str, int]]
    """Each written tensor with each other in its memory, and how much they have of a bank."""
    programs: dict[int, Program]


class _Step(NamedTuple):
    """The temporaries that begin and end with a program, and a tensor of it that is no input, if possible."""

    new: list[str]
    freed: list[str]
    last: str | None


class Launcher:
    """A compiled kernel. `read` gives the text of each of its files, by name."""

    def __init__(self, read: Callable[[str], str]) -> None:
        self.manifest: Json = json.loads(read(MANIFEST))
        if self.manifest.get("format") not in range(1, FORMAT + 1):
            raise LaunchError(f"this launcher reads manifests up to format {FORMAT} only", "compile it again")
        self.tensors: dict[str, Json] = {spec["name"]: spec for spec in self.manifest["tensors"]}
        self._read = read
        self._defaults = {scalar["name"]: scalar["default"] for scalar in self.manifest["scalars"]}
        self._ranges = {each["name"]: each["range"] for each in self.manifest["scalars"] if "range" in each}
        self._required = {name for name, default in self._defaults.items() if default is None}
        self._results, self._steps = self.names("output", "inout"), self._schedule()
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._prepared = Memo[Prepared]()

    @classmethod
    def from_directory(cls, directory: str | Path = Path(__file__).parent) -> Launcher:
        folder = Path(directory).absolute()
        return cls(lambda name: (folder / name).read_text(encoding="utf-8"))

    def names(self, *roles: str) -> list[str]:
        return [name for name, spec in self.tensors.items() if spec["role"] in roles]

    def run(
        self,
        arrays: Mapping[str, NDArray[Any]],
        scalars: Mapping[str, float] | None = None,
        device: Device = None,
        uploaded: Mapping[str, Tensor] | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Runs on arrays, and returns the outputs and inouts. Some may have been `uploaded` already."""
        check_names("tensor", arrays, self.names("input", "inout"), self.names("input", "inout"))
        values, tensors = self._scalar_values(scalars or {}), dict(uploaded or {})
        ranks = ((np.shape(array), len(self.tensors[name]["shape"])) for name, array in arrays.items())
        leading, new = (
            (None,) * extra_axes_of_results(ranks),
            [name for name in arrays if name not in tensors],
        )
        arrays = {**arrays, **{name: checked_array(arrays[name], self.tensors[name]) for name in new}}
        for check in self.manifest.get("index_checks", ()):
            check_index(check, arrays)
        device = default_device() if device is None else device
        self._check_device(device)
        tensors |= {name: upload(arrays[name], self.tensors[name], device) for name in new}
        results = self.launch(tensors, values, device)
        return {name: download(each, self.tensors[name])[*leading, ...] for name, each in results.items()}

    def launch(
        self, tensors: Mapping[str, Tensor], scalars: Mapping[str, float] | None = None, device: Device = None
    ) -> dict[str, Tensor]:
        """Queues the programs without waiting. Outputs that are not among `tensors` are allocated."""
        device = default_device() if device is None and not tensors else device
        settings = None if device is None else device.id()
        prepared = self._prepared.get(tensors, lambda: self.prepare(tensors, device), settings)
        return self.queue(prepared, tensors, scalars or {})

    def prepare(self, tensors: Mapping[str, Tensor], device: Device = None) -> Prepared:
        """Checks all that depends only on how the tensors are stored."""
        check_names("tensor", tensors, self.names("input", "inout"), self.names("input", "inout", "output"))
        for name, tensor in tensors.items():
            check_storage(tensor, self.tensors[name])
        device = next(iter(tensors.values())).device() if device is None else device
        if any(tensor.device().id() != device.id() for tensor in tensors.values()):
            raise LaunchError("the tensors are on different devices")
        self._check_device(device)
        extra = extra_axes_of_results(
            (list(each.shape), len(device_shape(self.tensors[name]))) for name, each in tensors.items()
        )
        new = {name: self._allocation(name, extra, device) for name in self.names("output")}
        new |= {name: self._allocation(name, 0, device) for name in self.names("temporary")}
        places = {name: addresses_of(tensor) for name, tensor in tensors.items()}
        rivals = [
            (name, len(places[name][1]), other, len(addresses))
            for name in filter(places.__contains__, self._results)
            for other, (memory, addresses) in places.items()
            if other != name and memory == places[name][0]
        ]
        outputs = [name for name in self.names("output") if name not in tensors]
        return Prepared(device, new, outputs, rivals, {})

    def queue(
        self, prepared: Prepared, tensors: Mapping[str, Tensor], scalars: Mapping[str, float]
    ) -> dict[str, Tensor]:
        """`launch`, for tensors that are stored like those that it was `prepared` with."""
        ttnn, live = load_ttnn(), dict(tensors)
        values = self._scalar_values(scalars) if scalars or self._defaults else {}
        for name, size, other, other_size in prepared.rivals:
            if -size < live[name].buffer_address() - live[other].buffer_address() < other_size:
                fault = f"`{name}` is written, so it cannot be the same tensor as `{other}`, or overlap it"
                raise LaunchError(fault)
        for name in prepared.outputs:
            live[name] = ttnn.allocate_tensor_on_device(*prepared.allocations[name])
        if (top := free_l1_bytes(prepared.device)) < self.manifest.get("l1_bytes", 0):
            for name in prepared.outputs:
                ttnn.deallocate(live[name])
            raise NoRoom(self.manifest["l1_bytes"], top)
        for n, step in enumerate(self._steps):
            for name in step.new:
                live[name] = self._temporary(name, top, prepared)
            if n not in prepared.programs:
                prepared.programs[n] = self._program(n, live, prepared.device)
            if step.last:
                prepared.programs[n].launch(live, values, step.last)
            for name in step.freed:
                ttnn.deallocate(live.pop(name))
        return {name: live[name] for name in self._results}

    def _schedule(self) -> list[_Step]:
        uses = [tensors_used(program) for program in self.manifest["programs"]]
        steps = [_Step([], [], max(names, key=self._is_written, default=None)) for names in uses]
        for name in sorted(self.names("temporary"), key=lambda x: (self.tensors[x].get("l1_depth", []), x)):
            if users := [step for step, names in zip(steps, uses, strict=True) if name in names]:
                users[0].new.append(name)
                users[-1].freed.append(name)
        return steps

    def _is_written(self, name: str) -> bool:
        return self.tensors[name]["role"] != "input"

    def _program(self, n: int, tensors: Mapping[str, Tensor], device: Device) -> Program:
        spec = self.manifest["programs"][n]
        # A kernel's accessors are compiled for the way that each tensor's pages are dealt.
        key = device.id(), n, *(tensors[name].memory_config() for name in tensors_used(spec))
        if key not in self._programs:
            self._programs[key] = Program(spec, self._read, tensors, device)
        return self._programs[key]

    def allocate(self, name: str, device: Device) -> Tensor:
        return load_ttnn().allocate_tensor_on_device(*self._allocation(name, 0, device))

    def _allocation(self, name: str, extra: int, device: Device) -> tuple[Any, ...]:
        spec = self.tensors[name]
        shape = load_ttnn().Shape([1] * extra + device_shape(spec))
        return shape, dtype_in_ttnn(spec), layout_in_ttnn(spec), device, memory_in_ttnn(spec)

    def _temporary(self, name: str, top: int, prepared: Prepared) -> Tensor:
        allocate = partial(load_ttnn().allocate_tensor_on_device, *prepared.allocations[name])
        if (depth := self.tensors[name].get("l1_depth")) is None:
            return allocate()
        return allocate_within(range(top - depth[1], top - depth[0]), allocate, prepared.device)

    def _scalar_values(self, given: Mapping[str, float]) -> dict[str, float]:
        if not self._required <= given.keys() <= self._defaults.keys():
            check_names("scalar", given, sorted(self._required), list(self._defaults))
        values = {name: scalar_within_f32(given.get(name, x), name) for name, x in self._defaults.items()}
        for name, (low, high) in self._ranges.items():
            whole_within(values[name], name, low, high)
        return values

    def _check_device(self, device: Device) -> None:
        compiled = f"{self.manifest['kernel']} was compiled for {self.manifest['target']}"
        if (arch := arch_of(device)) != self.manifest["arch"]:
            raise LaunchError(f"{compiled}, but the device is a {arch}", "compile it for that --target")
        width, height = grid_of(device)
        parts = *self.manifest["programs"], *map(memory_in_use, self.tensors.values())
        for x, y in (part["grid"] for part in parts if "grid" in part):
            if x > width or y > height:
                fault = f"{compiled} with {x}x{y} cores, but the device has {width}x{height}"
                raise LaunchError(fault, f"compile it with --grid {min(x, width)}x{min(y, height)}")


def check_names(kind: str, given: Collection[str], required: list[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise LaunchError(f"the kernel has no {kind} `{name}`", f"it has {', '.join(known) or 'none'}")
    for name in required:
        if name not in given:
            raise LaunchError(f"the {kind} `{name}` is missing")
