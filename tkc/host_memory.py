"""Refuses a run that the host cannot hold, before it starts to swap or is killed."""

from __future__ import annotations

import math
import os
import resource
from contextlib import suppress
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tkc.backends.numpy import BLOCK_SIZE
from tkc.diagnostics import error
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import span_of
from tkc.dialects.records import Tensor

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_STORED_BYTES = 16
"""For an element of an argument: float32 as an array and as tiles, and float64 in the reference."""
_VALUE_BYTES = 16
"""For an element of the largest value: float64, and an operand of the same size."""


def available_bytes() -> int:
    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)


def check_fits_host(module: ModuleOp) -> None:
    """For a run beside the float64 reference, which holds each intermediate whole."""
    _check_room(module, _STORED_BYTES, _VALUE_BYTES)


def check_tensors_fit_host(module: ModuleOp) -> None:
    """For a run alone, which holds each argument as float32 or int32 at the least."""
    _check_room(module, 4, 0)


def _check_room(module: ModuleOp, stored_bytes: int, value_bytes: int) -> None:
    kernel = tile.kernel_of(module)
    stored = {op: _elements(op.type.data) * stored_bytes for op in kernel.tensors.values()}
    values = {
        op: _elements(result.type.data) * value_bytes
        for op in kernel.walk()
        for result in op.results
        if isinstance(result.type, TensorType) and not isinstance(op, tile.ViewOp | tile.LoadOp)
    }
    needed, room = sum(stored.values()) + max(values.values(), default=0), available_bytes()
    if needed > room:
        largest, _ = max([*stored.items(), *values.items()], key=lambda pair: pair[1])
        message = f"this run needs about {needed / 2**30:,.1f} GiB, and the host has {room / 2**30:.1f} GiB"
        help = "use smaller sizes; `tkc compile`, `check` and `profile` need no data"
        raise error(message, span_of(largest), help)


def _elements(tensor: Tensor) -> int:
    return math.prod(min(dim.size, BLOCK_SIZE) if dim.is_block else dim.size for dim in tensor.dims)
