"""Between the manifest's tensors and ttnn's."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tkc.backends.tensix.launch.devices import Device, LaunchError, core_rectangle, grid_of, load_ttnn
from tkc.backends.tensix.launch.inputs import within_dtype
from tkc.backends.tensix.launch.packing import packed
from tkc.backends.tensix.launch.scalars import Json, to_int

Tensor = Any

DTYPES = {"bf16": "bfloat16", "f32": "float32", "bfp8": "bfloat8_b", "bfp4": "bfloat4_b", "i32": "int32"}
_TILE = 32
_RETILE = "make it again from its values, without `tile=`"


def device_shape(spec: Json) -> list[int]:
    """A flat vector lives on the device folded into rows of 32."""
    return spec["stored_shape" if spec["layout"] in ("flat", "packed") else "shape"]


def dtype_in_ttnn(spec: Json) -> Any:
    return getattr(load_ttnn(), DTYPES[spec["dtype"]])


def layout_in_ttnn(spec: Json) -> Any:
    return load_ttnn().ROW_MAJOR_LAYOUT if spec["layout"] == "row_major" else load_ttnn().TILE_LAYOUT


def place_in_words(memory: Json) -> str:
    if memory["kind"] != "sharded":
        return memory["kind"].upper()
    return "L1, in shards of {}x{} tiles on {}x{} cores".format(*memory["tiles"], *memory["grid"])


def _shard_counts(shape: list[int], tiles: list[int]) -> tuple[int, int]:
    """Shards down and across. Batches are stacked as rows."""
    *batch, rows, cols = [1, 1, *shape]
    tile_rows = math.prod(batch) * math.ceil(rows / _TILE)
    return math.ceil(tile_rows / tiles[0]), math.ceil(cols / _TILE / tiles[1])


def _keeps_batches_apart(shape: list[int], tiles: list[int]) -> bool:
    return math.prod(shape[:-2]) == 1 or math.ceil(shape[-2] / _TILE) % tiles[0] == 0


def shard_count(spec: Json) -> int:
    return math.prod(_shard_counts(spec["stored_shape"], spec["memory"]["tiles"]))


def memory_in_use(spec: Json) -> Json:
    """A tensor's memory without the cores that hold no shard."""
    if (memory := spec["memory"])["kind"] != "sharded":
        return memory
    count = shard_count(spec)
    width = min(memory["grid"][0], count)
    return {**memory, "grid": [width, math.ceil(count / width)]}


def memory_in_ttnn(spec: Json) -> Any:
    ttnn, shape, memory = load_ttnn(), spec["stored_shape"], memory_in_use(spec)
    if memory["kind"] != "sharded":
        return ttnn.L1_MEMORY_CONFIG if memory["kind"] == "l1" else ttnn.DRAM_MEMORY_CONFIG
    cores, shard = core_rectangle(*memory["grid"]), [side * _TILE for side in memory["tiles"]]
    height, width = (tiles * _TILE for tiles in _shard_counts(shape, [1, 1]))
    if shard[1] == width or shard[0] == height:
        layout = "HEIGHT_SHARDED" if shard[1] == width else "WIDTH_SHARDED"
    elif _shard_counts(shape, memory["tiles"])[1] == memory["grid"][0]:
        layout = "BLOCK_SHARDED"
    elif _keeps_batches_apart(shape, memory["tiles"]):
        return ttnn.MemoryConfig(ttnn.BufferType.L1, ttnn.NdShardSpec(ttnn.Shape(shard), cores))
    else:
        raise LaunchError(f"ttnn cannot deal the shards of `{spec['name']}` onto that grid across batches")
    shards = ttnn.ShardSpec(cores, shard, ttnn.ShardOrientation.ROW_MAJOR)
    return ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, layout), ttnn.BufferType.L1, shards)


def describe(tensor: Tensor, name: str) -> Json:
    """The dtype, shape, layout and memory of a tensor on the device, in the manifest's terms."""
    ttnn = load_ttnn()
    if not isinstance(tensor, ttnn.Tensor) or not ttnn.is_tensor_storage_on_device(tensor):
        raise LaunchError(f"`{name}` is not on a device", "move it there with ttnn.to_device")
    if not tensor.is_allocated():
        raise LaunchError(f"`{name}` has been deallocated")
    is_tiled = tensor.layout == ttnn.TILE_LAYOUT
    if not is_tiled and tensor.memory_config().is_sharded():
        raise LaunchError(
            f"`{name}` is both row-major and sharded", "interleave it with ttnn.to_memory_config"
        )
    if is_tiled and tensor.tile != ttnn.Tile([_TILE, _TILE]):
        raise LaunchError(f"`{name}` is not in tiles of 32x32", _RETILE)
    if is_tiled and (tensor.tile.transpose_of_faces or tensor.tile.transpose_within_face):
        raise LaunchError(f"`{name}` is in transposed tiles", _RETILE)
    if tensor.is_per_core_allocated():
        raise LaunchError(f"`{name}` has another address on each core", "allocate it in the usual way")
    dtype = next((ours for ours, theirs in DTYPES.items() if tensor.dtype == getattr(ttnn, theirs)), None)
    dtype = "i32" if tensor.dtype == ttnn.uint32 else dtype
    if dtype is None:
        fix = f"use ttnn.typecast to make it one of {', '.join(DTYPES.values())}"
        raise LaunchError(f"`{name}` is {tensor.dtype}", fix)
    shape, padded = list(tensor.shape), list(tensor.padded_shape)
    if _shard_counts(padded, [1, 1]) != _shard_counts(shape, [1, 1]):
        raise LaunchError(f"`{name}` is padded beyond its last tile, to {padded}")
    if not is_tiled and math.prod(padded) != math.prod(shape):
        raise LaunchError(f"`{name}` is row-major and padded, to {padded}")
    layout, memory = "tiled" if is_tiled else "row_major", _memory_of(tensor.memory_config(), shape, name)
    return {"dtype": dtype, "shape": shape, "layout": layout, "memory": memory}


def extra_axes(shape: Sequence[int], rank: int) -> int:
    """How many leading axes of size 1 a tensor has beyond the `rank` that it is declared with."""
    extra = max(len(shape) - rank, 0)
    return extra if all(size == 1 for size in shape[:extra]) else 0


def extra_axes_of_results(arguments: Iterable[tuple[Sequence[int], int]]) -> int:
    """From each one's shape and declared rank. Of those that have extra axes, the highest rank decides."""
    extras = ((rank, extra) for shape, rank in arguments if (extra := extra_axes(shape, rank)))
    return max(extras, default=(0, 0))[1]


def addresses_of(tensor: Tensor) -> tuple[Any, range]:
    """A tensor's memory, and what it has of each bank. `ttnn.narrow` makes tensors that lie inside others."""
    config, device, start = tensor.memory_config(), tensor.device(), tensor.buffer_address()
    if (shards := config.shard_spec or config.nd_shard_spec) is not None:
        banks = shards.grid.num_cores()
    else:
        in_dram = config.buffer_type == load_ttnn().BufferType.DRAM
        banks = device.dram_grid_size().x if in_dram else math.prod(grid_of(device))
    size = math.ceil(tensor.buffer_num_pages() / banks) * tensor.buffer_aligned_page_size()
    return config.buffer_type, range(start, start + size)


def _memory_of(config: Any, shape: list[int], name: str) -> Json:
    buffers = load_ttnn().BufferType
    if config.buffer_type == buffers.DRAM:
        return {"kind": "dram"}
    if config.buffer_type != buffers.L1:
        raise LaunchError(f"`{name}` is in neither DRAM nor L1", "move it with ttnn.to_memory_config")
    return _plain_shards(config, shape) or {"kind": "l1"}


def _plain_shards(config: Any, shape: list[int]) -> Json | None:
    """If they are dealt one to a core, row by row from core (0, 0)."""
    ttnn = load_ttnn()
    if (spec := config.shard_spec or config.nd_shard_spec) is None:
        return None
    *batch, rows, cols = [1, *(spec.shape if config.shard_spec else spec.shard_shape)]
    tiles = [rows // _TILE, cols // _TILE]
    if math.prod(batch) > 1 or not (config.shard_spec or _keeps_batches_apart(shape, tiles)):
        return None
    down, across = _shard_counts(shape, tiles)
    by_rows = spec.orientation == ttnn.ShardOrientation.ROW_MAJOR
    owners = [(core.x, core.y) for core in ttnn.corerange_to_cores(spec.grid, None, by_rows)][: down * across]
    if config.memory_layout == ttnn.TensorMemoryLayout.BLOCK_SHARDED:
        x, y = owners[0]
        owners = [(x + j, y + i) if by_rows else (x + i, y + j) for i in range(down) for j in range(across)]
    width = 1 + max(x for x, _ in owners)
    if owners != [(n % width, n // width) for n in range(down * across)]:
        return None
    return {"kind": "sharded", "tiles": tiles, "grid": [width, owners[-1][1] + 1]}


def check_storage(tensor: Tensor, spec: Json) -> None:
    """That a tensor on the device is what the kernel was compiled for."""
    name, found = spec["name"], describe(tensor, spec["name"])
    shape = found["shape"][extra_axes(found["shape"], len(device_shape(spec))) :]

    def require(field: str, given: object, wanted: object, fix: str) -> None:
        if given != wanted:
            raise LaunchError(f"the {field} of `{name}` is {given}, but it was compiled for {wanted}", fix)

    pin = "compile with a schedule that says"
    resize = "compile for that size with -D"
    if spec["layout"] == "flat" and shape[extra_axes(shape, 1) :] == spec["shape"]:
        resize = f"fold it into rows of 32, or {pin} `layout {name} = tiled`"
    if spec["layout"] == "packed":
        resize = (
            "a `const` is stored in an order of its own: bind its values, or put them there with `upload`"
        )
    require("dtype", found["dtype"], spec["dtype"], "convert it with ttnn.typecast")
    require("shape", shape, device_shape(spec), resize)
    layout = "row_major" if spec["layout"] == "row_major" else "tiled"
    require("layout", found["layout"], layout, f"convert it, or {pin} `layout {name} = {found['layout']}`")
    # A kernel for interleaved L1 assumes nothing of which core holds a page.
    if (found["memory"]["kind"], spec["memory"]["kind"]) != ("sharded", "l1"):
        places = place_in_words(found["memory"]), place_in_words(memory_in_use(spec))
        require("memory", *places, f"move it with ttnn.to_memory_config, or {pin} `place {name} = ...`")


def checked_array(given: NDArray[Any], spec: Json) -> NDArray[Any]:
    name, array = spec["name"], within_dtype(given, spec["name"], spec["dtype"])
    if list(array.shape[extra_axes(array.shape, len(spec["shape"])) :]) != spec["shape"]:
        raise LaunchError(f"`{name}` has shape {list(array.shape)}, but the kernel takes {spec['shape']}")
    return array.reshape(spec["shape"])


def upload(array: NDArray[Any], spec: Json, device: Device, pad_value: float = 0.0) -> Tensor:
    """Puts an array where the kernel expects the tensor `spec`, with `pad_value` in its padding."""
    return as_stored(array, spec, device, pad_value).to(device, memory_in_ttnn(spec))


def as_stored(array: NDArray[Any], spec: Json, device: Device, pad_value: float = 0.0) -> Tensor:
    """A ttnn tensor on the host, with the bytes that the device is to hold."""
    array, is_integer = checked_array(array, spec), spec["dtype"] == "i32"
    pad_value = float(to_int(pad_value) if is_integer else pad_value)
    if spec["layout"] == "packed":
        if (banks := device.dram_grid_size().x) != spec["stored_shape"][1]:
            fault = (
                f"`{spec['name']}` is for {spec['stored_shape'][1]} DRAM banks, but the device has {banks}"
            )
            raise LaunchError(fault, "compile it for that --target")
        stored = packed(array.astype(np.float32, copy=False), spec, pad_value)
    else:
        stored = np.full(device_shape(spec), pad_value, np.int32 if is_integer else np.float32)
        stored.reshape(-1)[: array.size] = array.reshape(-1)
    return load_ttnn().Tensor(stored, dtype_in_ttnn(spec), None, layout_in_ttnn(spec), pad_value=pad_value)


def download(tensor: Tensor, spec: Json, padded: bool = False) -> NDArray[Any]:
    """As float32 or int32. With `padded`, in the shape that it has on the device, padding included."""
    ttnn, host = load_ttnn(), tensor.cpu()
    host = host if spec["dtype"] in ("f32", "i32") else ttnn.to_dtype(host, ttnn.float32)
    if padded:
        return np.array(ttnn.reshape(host, host.padded_shape, host.padded_shape).to_numpy())
    return np.array(host.to_numpy()).reshape(-1)[: math.prod(spec["shape"])].reshape(spec["shape"])
