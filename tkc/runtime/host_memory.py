"""Refuses a run that the host cannot hold, before it starts to swap or is killed."""

from __future__ import annotations

import math
import os
import resource
from contextlib import suppress
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tkc.backends.numpy import BLOCK_SIZE
from tkc.base.diagnostics import error
from tkc.base.formats import TILE
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import span_of
from tkc.dialects.records import Tensor

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_WORD_BYTES = 4
"""Every format is held as float32 or int32."""
_REFERENCE_BYTES = 8


def available_bytes() -> int:
    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)


def check_fits_host(module: ModuleOp, *, as_tiles: bool = True, with_reference: bool = True) -> None:
    """Each argument is an array, and perhaps also padded tiles. The reference holds intermediates whole."""
    kernel = tile.kernel_of(module)
    element_bytes = _WORD_BYTES + _REFERENCE_BYTES * with_reference
    stored = {
        op: _elements(op.type.data) * element_bytes
        + op.storage.least_pages * TILE**2 * _WORD_BYTES * as_tiles
        for op in kernel.tensors.values()
    }
    # The largest value stands beside an operand of its own size.
    values = {
        op: _elements(result.type.data) * 2 * _REFERENCE_BYTES * with_reference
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
