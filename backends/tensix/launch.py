"""Launches a kernel that tkc compiled. It needs ttnn and numpy, and the files beside it, but not tkc.

    kernel = Launcher.from_directory("build/swiglu")
    y = kernel.launch({"x": x, ...})["y"]      # ttnn tensors, which stay on the device
    y = kernel.run({"x": x, ...})["y"]         # numpy arrays

or, from a shell:

    python launch.py --in x=x.npy --set alpha=2 --out y=y.npy
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT = 1
MANIFEST = "manifest.json"
OWN_INCLUDE = re.compile(r'^#include "(tk_\w+\.h)"$', re.MULTILINE)

Json = Mapping[str, Any]
Tensor = Any
Device = Any

_TILE = 32
_MOST_BUFFERS = 64
DTYPES = {"bf16": "bfloat16", "f32": "float32", "bfp8": "bfloat8_b", "bfp4": "bfloat4_b", "i32": "int32"}


class LaunchError(ValueError):
    """The device, a tensor or a scalar is not what the kernel was compiled for."""


def reason_of(failure: Exception) -> str:
    """tt-metal's message without the C++ position before it and the backtrace after it."""
    return str(failure).split("\nbacktrace:")[0].split("info:\n")[-1].strip()


@cache
def load_ttnn() -> Any:
    try:
        return importlib.import_module("ttnn")
    except ImportError as failure:
        raise LaunchError(
            f"cannot import ttnn ({failure}); install it with `pip install ttnn==0.81.1`"
        ) from None


def default_device() -> Device:
    """ttnn's default device, or else device 0, which is opened once and closed at exit."""
    ttnn = load_ttnn()
    if (device := ttnn.GetDefaultDevice()) is not None:
        return device
    # ttnn lets a chip be opened twice, and then gives both owners the same memory. It keeps no list of them.
    handles = sum(isinstance(each, ttnn.MeshDevice) for each in gc.get_referrers(ttnn.MeshDevice))
    if handles > _own_device.cache_info().currsize:
        raise LaunchError(
            "this program has opened a device itself, and a second owner would overwrite its tensors; "
            "pass tensors that are on it, or call ttnn.SetDefaultDevice(device)"
        )
    return _own_device()


@cache
def _own_device() -> Device:
    ttnn = load_ttnn()
    try:
        device = ttnn.open_device(device_id=0)
    except (RuntimeError, IndexError) as failure:
        raise LaunchError(
            f"cannot open a Tenstorrent device ({reason_of(failure)}); "
            "it needs a card, its driver tt-kmd and the SFPI compiler, which tt-installer sets up"
        ) from None
    atexit.register(ttnn.close_device, device)
    return device


def arch_of(device: Device) -> str:
    return device.arch().name.lower().removesuffix("_b0")


def grid_of(device: Device) -> tuple[int, int]:
    size = device.compute_with_storage_grid_size()
    return size.x, size.y


def _round_bf16(x: float) -> float:
    bits = int(np.float32(x).view(np.uint32))
    return (
        x
        if math.isnan(x)
        else float(np.uint32(bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view(np.float32))
    )


def _to_int(x: float) -> float:
    return np.trunc(np.clip(np.nan_to_num(x), -(2**31), 2**31 - 1))


# fmt: off
_IN_NUMPY = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power", "neg": "negative",
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "and": "logical_and", "or": "logical_or", "not": "logical_not",
    "recip": "reciprocal", "copy": "float64", "to_float": "float32",
}
# fmt: on
_NOT_IN_NUMPY: dict[str, Callable[[float], Any]] = {
    "erf": math.erf,
    "to_int": _to_int,
    "round_bf16": _round_bf16,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: max(x, -1000) / (1 + np.exp(-x)),
    "gelu": lambda x: max(x, -64) * math.erfc(-x / math.sqrt(2)) / 2,
    "relu": lambda x: np.maximum(x, 0),
}


def evaluate(formula: Json, scalars: Mapping[str, float]) -> np.float64:
    if "function" not in formula:
        return np.float64(scalars[formula["scalar"]] if "scalar" in formula else formula["number"])
    name: str = formula["function"]
    function = _NOT_IN_NUMPY.get(name) or getattr(np, _IN_NUMPY.get(name, name))
    return np.float64(function(*(evaluate(operand, scalars) for operand in formula["operands"])))


def _scalar_word(argument: Json, scalars: Mapping[str, float]) -> int:
    with np.errstate(all="ignore"):
        value = evaluate(argument["formula"], scalars)
        word = np.int32(_to_int(value)) if argument["kind"] == "i32" else np.float32(value)
    return int(word.view(np.uint32))


def device_shape(spec: Json) -> list[int]:
    """A flat vector lives on the device folded into rows of 32."""
    return spec["stored_shape" if spec["layout"] == "flat" else "shape"]


def _layout(spec: Json) -> Any:
    return load_ttnn().ROW_MAJOR_LAYOUT if spec["layout"] == "row_major" else load_ttnn().TILE_LAYOUT


def _shard_counts(shape: list[int], tiles: list[int]) -> tuple[int, int]:
    """Shards down and across. Batches are stacked as rows."""
    *batch, rows, cols = [1, 1, *shape]
    return math.ceil(math.prod(batch) * math.ceil(rows / _TILE) / tiles[0]), math.ceil(
        cols / _TILE / tiles[1]
    )


def _fitted(memory: Json, shape: list[int]) -> Json:
    """The memory without the cores that hold no shard."""
    if memory["kind"] != "sharded":
        return memory
    count = math.prod(_shard_counts(shape, memory["tiles"]))
    width = min(memory["grid"][0], count)
    return {**memory, "grid": [width, math.ceil(count / width)]}


def _cores(width: int, height: int) -> Any:
    ttnn = load_ttnn()
    return ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(width - 1, height - 1))])


def memory_config(spec: Json) -> Any:
    """The ttnn memory config of one of the manifest's tensors."""
    ttnn, shape = load_ttnn(), spec["stored_shape"]
    memory = _fitted(spec["memory"], shape)
    if memory["kind"] != "sharded":
        return ttnn.L1_MEMORY_CONFIG if memory["kind"] == "l1" else ttnn.DRAM_MEMORY_CONFIG
    cores, shard = _cores(*memory["grid"]), [side * _TILE for side in memory["tiles"]]
    height, width = (tiles * _TILE for tiles in _shard_counts(shape, [1, 1]))
    if shard[1] == width or shard[0] == height:
        layout = "HEIGHT_SHARDED" if shard[1] == width else "WIDTH_SHARDED"
    elif _shard_counts(shape, memory["tiles"])[1] == memory["grid"][0]:
        layout = "BLOCK_SHARDED"
    elif math.prod(shape[:-2]) == 1 or math.ceil(shape[-2] / _TILE) % memory["tiles"][0] == 0:
        return ttnn.MemoryConfig(ttnn.BufferType.L1, ttnn.NdShardSpec(ttnn.Shape(shard), cores))
    else:
        raise LaunchError(
            f"ttnn cannot deal the shards of `{spec['name']}` onto that grid across its batches"
        )
    shards = ttnn.ShardSpec(cores, shard, ttnn.ShardOrientation.ROW_MAJOR)
    return ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, layout), ttnn.BufferType.L1, shards)


def describe(tensor: Tensor, name: str) -> Json:
    """The dtype, shape, layout and memory of a tensor on the device, in the manifest's terms."""
    ttnn = load_ttnn()
    if not isinstance(tensor, ttnn.Tensor) or not ttnn.is_tensor_storage_on_device(tensor):
        raise LaunchError(f"`{name}` is not on a device; move it there with ttnn.to_device")
    if not tensor.is_allocated():
        raise LaunchError(f"`{name}` has been deallocated")
    is_tiled = tensor.layout == ttnn.TILE_LAYOUT
    if not is_tiled and tensor.memory_config().is_sharded():
        raise LaunchError(f"`{name}` is both row-major and sharded; interleave it with ttnn.to_memory_config")
    if is_tiled and tensor.tile != ttnn.Tile([_TILE, _TILE]):
        raise LaunchError(
            f"`{name}` is not in tiles of 32x32; convert it with ttnn.to_layout(..., ttnn.TILE_LAYOUT)"
        )
    dtype = next((ours for ours, theirs in DTYPES.items() if tensor.dtype == getattr(ttnn, theirs)), None)
    if dtype is None:
        raise LaunchError(
            f"`{name}` is {tensor.dtype}; use ttnn.typecast to make it one of {', '.join(DTYPES.values())}"
        )
    shape = list(tensor.shape)
    padded = list(tensor.padded_shape)
    if _shard_counts(padded, [1, 1]) != _shard_counts(shape, [1, 1]):
        raise LaunchError(f"`{name}` is padded beyond its last tile, to {padded}")
    if not is_tiled and math.prod(padded) != math.prod(shape):
        raise LaunchError(f"`{name}` is row-major and padded, to {padded}")
    layout, memory = "tiled" if is_tiled else "row_major", _memory_of(tensor.memory_config(), shape, name)
    return {"dtype": dtype, "shape": shape, "layout": layout, "memory": memory}


def _memory_of(config: Any, shape: list[int], name: str) -> Json:
    """`sharded` is one shard a core, row by row from core (0, 0). Any other dealing is `l1` or `dram`."""
    ttnn = load_ttnn()
    in_l1 = config.buffer_type == ttnn.BufferType.L1
    if not in_l1 and config.buffer_type != ttnn.BufferType.DRAM:
        raise LaunchError(f"`{name}` is in neither DRAM nor L1; move it with ttnn.to_memory_config")
    spec = config.shard_spec or config.nd_shard_spec
    if in_l1 and spec is not None:
        *batch, rows, cols = [1, *(spec.shape if config.shard_spec else spec.shard_shape)]
        tiles = [rows // _TILE, cols // _TILE]
        down, across = _shard_counts(shape, tiles)
        by_rows = spec.orientation == ttnn.ShardOrientation.ROW_MAJOR
        cores = [(core.x, core.y) for core in ttnn.corerange_to_cores(spec.grid, None, by_rows)]
        if config.memory_layout == ttnn.TensorMemoryLayout.BLOCK_SHARDED:
            (x, y), steps = (
                cores[0],
                [(j, i) if by_rows else (i, j) for i in range(down) for j in range(across)],
            )
            cores = [(x + right, y + below) for right, below in steps]
        width = 1 + max(x for x, _ in cores[: down * across])
        is_stacked = (
            config.shard_spec or math.prod(shape[:-2]) == 1 or math.ceil(shape[-2] / _TILE) % tiles[0] == 0
        )
        dealt = [(n % width, n // width) for n in range(down * across)]
        if math.prod(batch) == 1 and is_stacked and cores[: len(dealt)] == dealt:
            return {"kind": "sharded", "tiles": tiles, "grid": [width, dealt[-1][1] + 1]}
    return {"kind": "l1" if in_l1 else "dram"}


def upload(array: NDArray[Any], spec: Json, device: Device, pad_value: float = 0.0) -> Tensor:
    """Puts an array where the kernel expects the tensor `spec`, with `pad_value` in its padding."""
    ttnn, array = load_ttnn(), np.asarray(array)
    if list(array.shape) != spec["shape"]:
        raise LaunchError(
            f"`{spec['name']}` has shape {list(array.shape)}, but the kernel takes {spec['shape']}"
        )
    pad_value = _to_int(pad_value) if spec["dtype"] == "i32" else pad_value
    stored = np.full(device_shape(spec), pad_value, np.int32 if spec["dtype"] == "i32" else np.float32)
    if not np.can_cast(array.dtype, np.longdouble):
        raise LaunchError(f"`{spec['name']}` is {array.dtype}, and not real numbers")
    with np.errstate(all="ignore"):
        stored.reshape(-1)[: array.size] = array.reshape(-1)
    if spec["dtype"] == "i32" and (stored.reshape(-1)[: array.size] != array.reshape(-1)).any():
        raise LaunchError(f"`{spec['name']}` is i32, but was given numbers that an i32 cannot hold")
    dtype = getattr(ttnn, DTYPES[spec["dtype"]])
    host = ttnn.Tensor(stored, dtype, None, _layout(spec), pad_value=float(pad_value))
    return host.to(device, memory_config(spec))


def download(tensor: Tensor, spec: Json, padded: bool = False) -> NDArray[Any]:
    """As float32 or int32. With `padded`, in the shape that it has on the device, padding included."""
    ttnn, host = load_ttnn(), tensor.cpu()
    host = host if spec["dtype"] in ("f32", "i32") else ttnn.to_dtype(host, ttnn.float32)
    if padded:
        return np.array(ttnn.reshape(host, host.padded_shape, host.padded_shape).to_numpy())
    return np.array(host.to_numpy()).reshape(-1)[: math.prod(spec["shape"])].reshape(spec["shape"])


def _with_headers(name: str, read: Callable[[str], str]) -> str:
    """A file with tkc's headers written into it, so that tt-metal's caches see any change to them."""

    def guarded(include: re.Match[str]) -> str:
        guard = include[1].upper().replace(".", "_")
        text = _with_headers(include[1], read).replace("#pragma once\n", "")
        return f"#ifndef {guard}\n#define {guard}\n{text}#endif"

    return OWN_INCLUDE.sub(guarded, read(name))


class _Program:
    """One program on one device. Its descriptor is built once; a launch only renews the arguments."""

    def __init__(
        self, spec: Json, read: Callable[[str], str], tensors: Mapping[str, Tensor], device: Device
    ) -> None:
        ttnn, (width, height) = load_ttnn(), spec["grid"]
        self._spec, self._cores = spec, _cores(width, height)
        on_noc = device.worker_core_from_logical_core
        self._noc_tables = [on_noc(ttnn.CoreCoord(x, 0)).x for x in range(width)]
        self._noc_tables += [on_noc(ttnn.CoreCoord(0, y)).y for y in range(height)]
        self._descriptor = ttnn.ProgramDescriptor(
            kernels=[self._kernel(kernel, read, tensors) for kernel in spec["kernels"]],
            semaphores=[
                ttnn.SemaphoreDescriptor(id=semaphore["number"], core_ranges=self._cores, initial_value=0)
                for semaphore in spec["semaphores"]
            ],
            cbs=[self._buffer(buffer) for buffer in spec["buffers"]],
        )

    def launch(self, tensors: Mapping[str, Tensor], scalars: Mapping[str, float]) -> None:
        for kernel, descriptor in zip(self._spec["kernels"], self._descriptor.kernels, strict=True):
            words = (self._words(argument, tensors, scalars) for argument in kernel["arguments"])
            descriptor.common_runtime_args = [word for some in words for word in some]
        used = list(tensors.values())
        # generic_op wants an input and an output at least, and uses them only to find the device.
        load_ttnn().generic_op([*used, used[-1]], self._descriptor)

    def _words(
        self, argument: Json, tensors: Mapping[str, Tensor], scalars: Mapping[str, float]
    ) -> list[int]:
        if argument["kind"] == "address":
            return [tensors[argument["tensor"]].buffer_address()]
        return self._noc_tables if argument["kind"] == "noc_tables" else [_scalar_word(argument, scalars)]

    def _buffer(self, spec: Json) -> Any:
        ttnn = load_ttnn()
        dtype, size = getattr(ttnn, DTYPES[spec["dtype"]]), spec["tile_bytes"]
        page = ttnn.CBFormatDescriptor(buffer_index=spec["number"], data_format=dtype, page_size=size)
        return ttnn.CBDescriptor(
            total_size=spec["tiles"] * size, core_ranges=self._cores, format_descriptors=[page]
        )

    def _kernel(self, spec: Json, read: Callable[[str], str], tensors: Mapping[str, Tensor]) -> Any:
        ttnn = load_ttnn()
        accessors = [ttnn.TensorAccessorArgs(tensors[name]) for name in _tensors_of([spec])]
        return ttnn.KernelDescriptor(
            kernel_source=_with_headers(spec["source"], read),
            source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
            core_ranges=self._cores,
            compile_time_args=[word for accessor in accessors for word in accessor.get_compile_time_args()],
            config=self._config(spec["thread"]),
        )

    def _config(self, thread: str) -> Any:
        ttnn, compute = load_ttnn(), self._spec["compute"]
        if thread != "compute":
            return ttnn.ReaderConfigDescriptor() if thread == "reader" else ttnn.WriterConfigDescriptor()
        fidelity = getattr(ttnn.MathFidelity, compute["fidelity"])
        config = ttnn.ComputeConfigDescriptor(math_fidelity=fidelity, fp32_dest_acc_en=compute["fp32_dst"])
        direct = {buffer["number"] for buffer in self._spec["buffers"] if buffer["direct"]}
        mode = ttnn.UnpackToDestMode
        config.unpack_to_dest_mode = [
            mode.UnpackToDestFp32 if n in direct else mode.Default for n in range(_MOST_BUFFERS)
        ]
        return config


def _tensors_of(kernels: list[Json]) -> list[str]:
    return [a["tensor"] for kernel in kernels for a in kernel["arguments"] if a["kind"] == "address"]


class Launcher:
    """A compiled kernel. `read` gives the text of each of its files, by name."""

    def __init__(self, read: Callable[[str], str]) -> None:
        self.manifest: Json = json.loads(read(MANIFEST))
        if self.manifest.get("format") != FORMAT:
            raise LaunchError(
                f"this launcher reads manifests of format {FORMAT} only; compile the kernel again"
            )
        self.tensors: dict[str, Json] = {spec["name"]: spec for spec in self.manifest["tensors"]}
        self._read = read
        self._uses = [_tensors_of(program["kernels"]) for program in self.manifest["programs"]]
        self._last_use = {name: n for n, names in enumerate(self._uses) for name in names}
        self._programs: dict[tuple[Any, ...], _Program] = {}
        self._checked_devices: set[int] = set()
        self._accepted: dict[str, Any] = {}
        self._allocations: dict[str, tuple[Any, Any, Any, Any]] = {}

    @classmethod
    def from_directory(cls, directory: str | Path = Path(__file__).parent) -> Launcher:
        return cls(lambda name: Path(directory, name).read_text(encoding="utf-8"))

    def names(self, *roles: str) -> list[str]:
        return [name for name, spec in self.tensors.items() if spec["role"] in roles]

    def run(
        self,
        inputs: Mapping[str, NDArray[Any]],
        scalars: Mapping[str, float] | None = None,
        device: Device = None,
        pad_value: float = 0.0,
        padded: bool = False,
    ) -> dict[str, NDArray[Any]]:
        """Runs on arrays, and returns the outputs and inouts. See `upload` and `download` for the padding."""
        _check_names("tensor", inputs, self.names("input", "inout"), self.names("input", "inout"))
        device = default_device() if device is None else device
        self._check_device(device)
        tensors = {
            name: upload(array, self.tensors[name], device, pad_value) for name, array in inputs.items()
        }
        results = self.launch(tensors, scalars, device)
        return {name: download(tensor, self.tensors[name], padded) for name, tensor in results.items()}

    def launch(
        self, tensors: Mapping[str, Tensor], scalars: Mapping[str, float] | None = None, device: Device = None
    ) -> dict[str, Tensor]:
        """Queues the programs without waiting. Outputs that are not among `tensors` are allocated."""
        values = self._scalar_values(scalars or {})
        self._check_tensors(tensors)
        if device is None:
            device = next(iter(tensors.values())).device() if tensors else default_device()
        self._check_device(device)
        live = dict(tensors)
        live |= {name: self._allocate(name, device) for name in self.names("output") if name not in live}
        for n, (spec, names) in enumerate(zip(self.manifest["programs"], self._uses, strict=True)):
            live |= {name: self._allocate(name, device) for name in dict.fromkeys(names) if name not in live}
            # A kernel's accessors are compiled for the way that each tensor's pages are dealt.
            key = device.id(), n, *(live[name].memory_config() for name in names)
            if key not in self._programs:
                self._programs[key] = _Program(spec, self._read, live, device)
            if names:
                self._programs[key].launch({name: live[name] for name in names}, values)
            for name in self.names("temporary"):
                if self._last_use.get(name) == n:
                    load_ttnn().deallocate(live.pop(name))
        return {name: live[name] for name in self.names("output", "inout")}

    def _allocate(self, name: str, device: Device) -> Tensor:
        ttnn, spec = load_ttnn(), self.tensors[name]
        if name not in self._allocations:
            dtype = getattr(ttnn, DTYPES[spec["dtype"]])
            self._allocations[name] = (
                ttnn.Shape(device_shape(spec)),
                dtype,
                _layout(spec),
                memory_config(spec),
            )
        shape, dtype, layout, memory = self._allocations[name]
        return ttnn.allocate_tensor_on_device(shape, dtype, layout, device, memory)

    def _scalar_values(self, given: Mapping[str, float]) -> dict[str, float]:
        defaults = {scalar["name"]: scalar["default"] for scalar in self.manifest["scalars"]}
        _check_names("scalar", given, [name for name in defaults if defaults[name] is None], list(defaults))
        return {name: float(given.get(name, default)) for name, default in defaults.items()}

    def _check_device(self, device: Device) -> None:
        if device.id() in self._checked_devices:
            return
        compiled = f"{self.manifest['kernel']} was compiled for {self.manifest['target']}"
        if arch_of(device) != self.manifest["arch"]:
            raise LaunchError(
                f"{compiled}, but the device is a {arch_of(device)}; compile it for that --target"
            )
        width, height = grid_of(device)
        memories = [_fitted(spec["memory"], spec["stored_shape"]) for spec in self.tensors.values()]
        for x, y in (part["grid"] for part in (*self.manifest["programs"], *memories) if "grid" in part):
            if x > width or y > height:
                raise LaunchError(
                    f"{compiled} with {x}x{y} cores, but the device has {width}x{height}; "
                    f"compile it with --grid {width}x{height}"
                )
        self._checked_devices.add(device.id())

    def _check_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        _check_names("tensor", tensors, self.names("input", "inout"), self.names("input", "inout", "output"))
        for name, tensor in tensors.items():
            if (
                name not in self._accepted
                or getattr(tensor, "spec", None) != self._accepted[name]
                or not _is_live(tensor)
            ):
                self._check_storage(name, tensor)
                self._accepted[name] = tensor.spec
        places = {
            name: (self.tensors[name]["memory"]["kind"] == "dram", t.buffer_address())
            for name, t in tensors.items()
        }
        for name in self.names("output", "inout"):
            for other in places:
                if other != name and places[other] == places.get(name):
                    raise LaunchError(f"`{name}` is written, so it cannot be the same tensor as `{other}`")

    def _check_storage(self, name: str, tensor: Tensor) -> None:
        spec, shape = self.tensors[name], device_shape(self.tensors[name])
        wanted = {"dtype": spec["dtype"], "shape": shape, "memory": _fitted(spec["memory"], shape)}
        wanted["layout"] = "row_major" if spec["layout"] == "row_major" else "tiled"
        for field, found in describe(tensor, name).items():
            is_in_l1 = wanted[field] == {"kind": "l1"} and found["kind"] == "sharded"
            if found != wanted[field] and not is_in_l1:
                raise LaunchError(
                    f"the {field} of `{name}` is {found}, but the kernel was compiled for {wanted[field]}"
                )


def _is_live(tensor: Tensor) -> bool:
    return load_ttnn().is_tensor_storage_on_device(tensor) and tensor.is_allocated()


def _check_names(kind: str, given: Mapping[str, Any], required: list[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise LaunchError(f"the kernel takes no {kind} `{name}`; it takes {', '.join(known) or 'none'}")
    for name in required:
        if name not in given:
            raise LaunchError(f"the {kind} `{name}` is missing")


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the compiled kernel in this folder on device 0.")
    for option, value in (("in", "NAME=FILE.npy"), ("out", "NAME=FILE.npy"), ("set", "NAME=NUMBER")):
        parser.add_argument(f"--{option}", metavar=value, action="append", default=[])
    given = {
        option: dict(p.partition("=")[::2] for p in pairs)
        for option, pairs in vars(parser.parse_args()).items()
    }
    try:
        kernel = Launcher.from_directory()
        _check_names("output", given["out"], [], kernel.names("output", "inout"))
        inputs = {name: np.load(path, allow_pickle=False) for name, path in given["in"].items()}
        results = kernel.run(inputs, {name: float(number) for name, number in given["set"].items()})
        for name, path in given["out"].items():
            with open(path, "wb") as stream:
                np.save(stream, results[name])
    except (ValueError, OSError, EOFError, RuntimeError) as failure:
        print(f"error: {reason_of(failure)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
