"""A compiled kernel: it checks its arguments, allocates the rest, and queues its programs."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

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
    layout_in_ttnn,
    memory_in_ttnn,
    memory_in_use,
    quirks_of,
    upload,
)

FORMAT = 2
"""The latest. Format 1 has no buffer on a shard, and is written where that is so."""
MANIFEST = "manifest.json"


class Launcher:
    """A compiled kernel. `read` gives the text of each of its files, by name."""

    def __init__(self, read: Callable[[str], str]) -> None:
        self.manifest: Json = json.loads(read(MANIFEST))
        if self.manifest.get("format") not in range(1, FORMAT + 1):
            raise LaunchError(f"this launcher reads manifests up to format {FORMAT} only", "compile it again")
        self.tensors: dict[str, Json] = {spec["name"]: spec for spec in self.manifest["tensors"]}
        self._read = read
        self._uses = [tensors_used(program) for program in self.manifest["programs"]]
        last_use = {name: n for n, names in enumerate(self._uses) for name in names}
        self._freed = [
            {name for name in names if last_use[name] == n and self.tensors[name]["role"] == "temporary"}
            for n, names in enumerate(self._uses)
        ]
        # What the first launch works out, so that later ones are quick.
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._checked_devices: set[int] = set()
        self._checked_specs: dict[str, Any] = {}
        self._allocations: dict[str, tuple[Any, Any, Any, Any]] = {}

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
    ) -> dict[str, NDArray[Any]]:
        """Runs on arrays, and returns the outputs and inouts."""
        check_names("tensor", arrays, self.names("input", "inout"), self.names("input", "inout"))
        values = self._scalar_values(scalars or {})
        arrays = {name: checked_array(array, self.tensors[name]) for name, array in arrays.items()}
        for check in self.manifest.get("index_checks", ()):
            check_index(check, arrays)
        device = default_device() if device is None else device
        self._check_device(device)
        tensors = {name: upload(array, self.tensors[name], device) for name, array in arrays.items()}
        results = self.launch(tensors, values, device)
        return {name: download(tensor, self.tensors[name]) for name, tensor in results.items()}

    def launch(
        self, tensors: Mapping[str, Tensor], scalars: Mapping[str, float] | None = None, device: Device = None
    ) -> dict[str, Tensor]:
        """Queues the programs without waiting. Outputs that are not among `tensors` are allocated."""
        values = self._scalar_values(scalars or {})
        self._check_tensors(tensors)
        if device is None:
            device = next(iter(tensors.values())).device() if tensors else default_device()
        if any(tensor.device().id() != device.id() for tensor in tensors.values()):
            raise LaunchError("the tensors are on different devices")
        self._check_device(device)
        live = dict(tensors)
        live |= {name: self.allocate(name, device) for name in self.names("output") if name not in live}
        if (top := free_l1_bytes(device)) < self.manifest.get("l1_bytes", 0):
            for name in live.keys() - tensors.keys():
                load_ttnn().deallocate(live[name])
            raise NoRoom(self.manifest["l1_bytes"], top)
        for n, (spec, names) in enumerate(zip(self.manifest["programs"], self._uses, strict=True)):
            new = sorted(
                set(names) - live.keys(), key=lambda name: (self.tensors[name].get("l1_depth", []), name)
            )
            live |= {name: self._temporary(name, top, device) for name in new}
            # A kernel's accessors are compiled for the way that each tensor's pages are dealt.
            key = device.id(), n, *(live[name].memory_config() for name in names)
            if key not in self._programs:
                self._programs[key] = Program(spec, self._read, live, device)
            if names:
                self._programs[key].launch({name: live[name] for name in names}, values)
            for name in self._freed[n]:
                load_ttnn().deallocate(live.pop(name))
        return {name: live[name] for name in self.names("output", "inout")}

    def allocate(self, name: str, device: Device) -> Tensor:
        ttnn, spec = load_ttnn(), self.tensors[name]
        if name not in self._allocations:
            shape = ttnn.Shape(device_shape(spec))
            self._allocations[name] = shape, dtype_in_ttnn(spec), layout_in_ttnn(spec), memory_in_ttnn(spec)
        shape, dtype, layout, memory = self._allocations[name]
        return ttnn.allocate_tensor_on_device(shape, dtype, layout, device, memory)

    def _temporary(self, name: str, top: int, device: Device) -> Tensor:
        if (depth := self.tensors[name].get("l1_depth")) is None:
            return self.allocate(name, device)
        return allocate_within(
            range(top - depth[1], top - depth[0]), lambda: self.allocate(name, device), device
        )

    def _scalar_values(self, given: Mapping[str, float]) -> dict[str, float]:
        defaults = {scalar["name"]: scalar["default"] for scalar in self.manifest["scalars"]}
        check_names("scalar", given, [name for name in defaults if defaults[name] is None], list(defaults))
        values = {name: scalar_within_f32(given.get(name, usual), name) for name, usual in defaults.items()}
        for scalar in self.manifest["scalars"]:
            if "range" in scalar:
                whole_within(values[scalar["name"]], scalar["name"], *scalar["range"])
        return values

    def _check_device(self, device: Device) -> None:
        if device.id() in self._checked_devices:
            return
        compiled = f"{self.manifest['kernel']} was compiled for {self.manifest['target']}"
        if (arch := arch_of(device)) != self.manifest["arch"]:
            raise LaunchError(f"{compiled}, but the device is a {arch}", "compile it for that --target")
        width, height = grid_of(device)
        parts = *self.manifest["programs"], *map(memory_in_use, self.tensors.values())
        for x, y in (part["grid"] for part in parts if "grid" in part):
            if x > width or y > height:
                fault = f"{compiled} with {x}x{y} cores, but the device has {width}x{height}"
                raise LaunchError(fault, f"compile it with --grid {min(x, width)}x{min(y, height)}")
        self._checked_devices.add(device.id())

    def _check_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        check_names("tensor", tensors, self.names("input", "inout"), self.names("input", "inout", "output"))
        for name, tensor in tensors.items():
            is_known = name in self._checked_specs and quirks_of(tensor) == self._checked_specs[name]
            if not is_known:
                check_storage(tensor, self.tensors[name])
                self._checked_specs[name] = quirks_of(tensor)
        places = {name: addresses_of(tensor) for name, tensor in tensors.items()}
        for name in filter(places.__contains__, self.names("output", "inout")):
            memory, own = places[name]
            for other, (other_memory, its) in places.items():
                if other != name and memory == other_memory and own.start < its.stop and its.start < own.stop:
                    raise LaunchError(
                        f"`{name}` is written, so it cannot be the same tensor as `{other}`, or overlap it"
                    )


def check_names(kind: str, given: Collection[str], required: list[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise LaunchError(f"the kernel has no {kind} `{name}`", f"it has {', '.join(known) or 'none'}")
    for name in required:
        if name not in given:
            raise LaunchError(f"the {kind} `{name}` is missing")
