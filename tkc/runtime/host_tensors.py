"""A caller's numpy, torch or ttnn tensors on the host, as arrays and back.

Neither torch nor ttnn is imported here: whoever has one of their tensors has done that.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tkc.backends.tensix import launch
from tkc.base.diagnostics import error
from tkc.base.formats import DType
from tkc.base.rounding import Array
from tkc.frontends.tk import TensorParameter
from tkc.frontends.tk.dims import Shapes
from tkc.runtime.arrays import refusals_at

_FLOATS = "float32", "float64", "float128"
_HOLDERS = {DType.F32: _FLOATS, DType.I32: ("int32", "int64", *_FLOATS[1:])}
"""The host's dtypes that hold every value of a format. bfloat16 holds the other formats too."""


def _is_from(library: str, value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), "Tensor", ()))


def is_on_device(value: object) -> bool:
    return _is_from("ttnn", value) and sys.modules["ttnn"].is_tensor_storage_on_device(value)


def to_array(value: Any, parameter: TensorParameter) -> Array:
    try:
        if _is_from("torch", value):
            value = value.detach().cpu()
            return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()
        if _is_from("ttnn", value):
            ttnn = sys.modules["ttnn"]
            is_narrow = value.dtype in (ttnn.bfloat16, ttnn.bfloat8_b, ttnn.bfloat4_b)
            wide = ttnn.to_dtype(value, ttnn.float32) if is_narrow else value
            return np.array(wide.to_numpy()).reshape(tuple(value.shape))
        with refusals_at(parameter.span):
            array = launch.unmasked(value, parameter.name)
        if np.can_cast(array.dtype, np.longdouble):
            return array
        reason = f"{type(value).__name__} of {array.dtype}" if array.ndim else type(value).__name__
    except (TypeError, ValueError, RuntimeError) as failure:
        reason = str(failure).partition("\n")[0]
    help = "pass a numpy, torch or ttnn tensor"
    raise error(f"`{parameter.name}` is not a tensor of real numbers: {reason}", parameter.span, help)


def declared_shapes(shapes: Shapes, parameters: Mapping[str, TensorParameter]) -> dict[str, tuple[int, ...]]:
    """Without extra leading axes of size 1."""
    return {
        name: each[launch.extra_axes(each, len(parameters[name].shape)) :] for name, each in shapes.items()
    }


def extra_axes_of_results(shapes: Shapes, parameters: Mapping[str, TensorParameter]) -> int:
    return launch.extra_axes_of_results((each, len(parameters[name].shape)) for name, each in shapes.items())


def from_array(array: Array, dtype: DType, arguments: Sequence[Any]) -> Any:
    """As the kind of the first argument that is not numpy's."""
    for argument in arguments:
        if _is_from("torch", argument):
            tensor = sys.modules["torch"].from_numpy(array).to(argument.device)
            return tensor if dtype.is_32_bit else tensor.bfloat16()
        if _is_from("ttnn", argument):
            ttnn = sys.modules["ttnn"]
            return ttnn.Tensor(array, getattr(ttnn, launch.DTYPES[dtype]), None, ttnn.TILE_LAYOUT)
    return array


def check_destination(value: Any, parameter: TensorParameter) -> None:
    """That a result can be written into `value`."""
    name, span = parameter.name, parameter.span
    is_torch, is_numpy = _is_from("torch", value), issubclass(type(value), np.ndarray)
    if not (is_torch or is_numpy):
        help = "pass a numpy array, a torch tensor, or a ttnn tensor on a device"
        raise error(f"`{name}` is written in place, which this {type(value).__name__} cannot be", span, help)
    memory = _memory_of(value)
    is_repeated = any(size > 1 and not step for size, step in zip(memory.shape, memory.strides, strict=True))
    if is_repeated or not memory.flags.writeable:
        raise error(f"`{name}` is written in place, but it is read-only or broadcast", span, "pass a copy")
    given = str(value.dtype).removeprefix("torch.") if is_torch else memory.dtype.name
    if given not in (holders := _HOLDERS.get(parameter.dtype, (*_FLOATS, "bfloat16"))):
        message = f"`{name}` is written in place, but the {given} given cannot hold {parameter.dtype}"
        raise error(message, span, f"pass {holders[0]}, or declare it with another dtype")


def overlap(first: Any, second: Any) -> bool:
    return first is second or np.shares_memory(_memory_of(first), _memory_of(second))


def write_into(destination: Any, array: Array) -> None:
    if _is_from("torch", destination):
        destination.detach().copy_(sys.modules["torch"].from_numpy(array))
    else:
        destination[...] = array


def _memory_of(value: Any) -> Array:
    """An array over the same bytes, where numpy can have one."""
    if not _is_from("torch", value):
        return np.empty(0) if _is_from("ttnn", value) else np.asarray(value)
    tensor, torch = value.detach().cpu(), sys.modules["torch"]
    # numpy lacks some of torch's dtypes, and any of the same width will do.
    return tensor.view(getattr(torch, f"int{8 * min(tensor.itemsize, 8)}")).numpy()
