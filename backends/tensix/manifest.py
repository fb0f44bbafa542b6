"""The manifest: all that a host must know to launch a kernel's programs. The launcher reads it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tkc.backends.machine.engine.limits import buffer_bytes
from tkc.backends.machine.engine.memory import l1_map_of
from tkc.backends.machine.engine.packing import packings_of
from tkc.backends.tensix.kernel_file import (
    Address,
    Argument,
    KernelFile,
    RoundNumber,
    ScalarBits,
    SliceNumber,
    number_of,
)
from tkc.backends.tensix.launch import FORMAT
from tkc.backends.tensix.packed import described
from tkc.base.formats import TILE, DType
from tkc.base.placement import Layout, Memory
from tkc.dialects import cb, semaphore, tile
from tkc.dialects.base import ops_in
from tkc.dialects.records import Formula, Role, Scalar
from tkc.dialects.tile.launches import Launch

Json = dict[str, Any]


def describe(kernel: tile.KernelOp, programs: Mapping[tile.ProgramOp, Mapping[str, KernelFile]]) -> Json:
    """`programs` has each program's source files, by name."""
    l1, launches = l1_map_of(kernel), tile.launches_of(kernel)
    needs = (buffer_bytes(each.program) + held for each, held in zip(launches, l1.held, strict=True))
    orders = {name: described(packing) for name, packing in packings_of(kernel).items()}
    return {
        "format": FORMAT if orders or any(op.shard for op in ops_in(kernel, cb.BufferOp)) else 1,
        "kernel": kernel.symbol.data,
        "target": kernel.target.name,
        "arch": kernel.target.arch,
        "l1_bytes": max(needs, default=l1.arguments) - l1.arguments,
        "tensors": [_tensor(op, l1.depths.get(n)) | orders.get(n, {}) for n, op in kernel.tensors.items()],
        "scalars": [
            {"name": name, "default": None if op.default is None else _number(op.default.data)}
            | ({} if op.range is None else {"dtype": "i32", "range": list(op.range)})
            for name, op in kernel.parameters.items()
        ],
        "programs": [_program(each, programs[each.program]) for each in tile.every_launch(kernel)],
    }


def _tensor(op: tile.TensorOp, depth: range | None) -> Json:
    storage = op.storage
    shape, stored_shape = storage.tensor.shape, storage.shape
    if op.role.data is Role.TEMPORARY and storage.memory.shards and len(shape) > 2:
        # The same pages as one matrix, since ttnn cannot deal every shard that spans two batches.
        *down, across = storage.tile_grid
        shape = stored_shape = (math.prod(down) * TILE, across * TILE)
    return {
        "name": op.symbol.data,
        "role": op.role.data.value,
        "dtype": storage.tensor.dtype.value,
        "shape": list(shape),
        "stored_shape": list(stored_shape),
        "layout": (Layout.ROW_MAJOR if storage.row_major else storage.layout).value,
        "memory": _memory(storage.memory),
        **({"const": True} if op.is_const else {}),
    } | ({} if depth is None else {"l1_depth": [depth.start, depth.stop]})


def _memory(memory: Memory) -> Json:
    if memory.shards is None:
        return {"kind": "l1" if memory.in_l1 else "dram"}
    return {"kind": "sharded", "tiles": list(memory.shards.tiles), "grid": list(memory.shards.grid)}


def _program(launch: Launch, files: Mapping[str, KernelFile]) -> Json:
    op = launch.program
    return {
        "name": launch.op.symbol.data,
        "grid": list(op.grid.data),
        "buffers": [_buffer(buffer, launch) for buffer in cb.buffers_of(op).values()],
        "semaphores": [
            {"name": name, "number": number_of(s)} for name, s in semaphore.semaphores_of(op).items()
        ],
        "compute": {"fidelity": op.fidelity.data.value, "fp32_dst": op.dst.data is DType.F32},
        "kernels": [
            {
                "thread": file.thread.value,
                "source": name,
                "arguments": [_argument(a, launch) for a in file.arguments],
            }
            for name, file in files.items()
        ],
    } | ({"crossed": list(op.crossed_columns)} if op.crossed else {})


def _buffer(op: cb.BufferOp, launch: Launch) -> Json:
    return {
        "name": op.symbol.data,
        "number": number_of(op),
        "dtype": op.dtype.data.value,
        "tiles": op.tiles.data,
        "tile_bytes": op.dtype.data.tile_bytes,
        "direct": op.direct is not None,
    } | ({} if op.shard is None else {"shard": launch.tensor(op.shard.data)})


def _argument(argument: Argument, launch: Launch) -> Json:
    """Each `address` also puts its tensor's accessor arguments among the compile-time ones, in this order."""
    if isinstance(argument, Address):
        return {"kind": "address", "tensor": launch.tensor(argument.tensor)}
    if isinstance(argument, SliceNumber):
        return {
            "kind": "i32",
            "formula": {"number": launch.access(argument.first).index[argument.axis].offset},
        }
    if isinstance(argument, RoundNumber):
        return {"kind": "i32", "formula": {"number": launch.numbers[argument.variable]}}
    if isinstance(argument, ScalarBits):
        return {"kind": "i32" if argument.is_integer else "f32", "formula": _formula(argument.formula)}
    return {"kind": "noc_tables"}


def _formula(value: Scalar) -> Json:
    if isinstance(value, Formula):
        return {"function": value.function, "operands": [_formula(operand) for operand in value.operands]}
    return {"scalar": value} if isinstance(value, str) else {"number": _number(value)}


def _number(value: float) -> float | str:
    """JSON has no infinity."""
    return value if math.isfinite(value) else str(value)
