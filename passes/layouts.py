"""The layout and the memory of each tensor of a kernel that has been cut into stages."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import SSAValue

from tkc.diagnostics import error
from tkc.dialects import tile
from tkc.dialects.attributes import LayoutAttr, MemoryAttr
from tkc.dialects.base import Op, dtype_of, flag, ops_in, tensor_of
from tkc.dialects.records import Role
from tkc.formats import TILE, ceil_div
from tkc.passes.base import producer, users
from tkc.placement import Layout, Memory
from tkc.schedule import Choices, Kind


def _tables(kernel: tile.KernelOp) -> set[str]:
    """The inputs that are only looked up in, so that their layout need suit nothing else."""

    def is_table(value: SSAValue) -> bool:
        return all(
            is_table(user.result)
            if isinstance(user, tile.ViewOp)
            else isinstance(user, tile.GatherOp) and value not in user.indices
            for user in users(value)
        )

    inputs = {name for name, op in kernel.tensors.items() if op.role.data is Role.INPUT}
    loads = [op for op in ops_in(kernel, tile.LoadOp) if op.tensor.data in inputs]
    return {op.tensor.data for op in loads} - {op.tensor.data for op in loads if not is_table(op.result)}


def _ranks(kernel: tile.KernelOp, tables: set[str]) -> Iterator[int]:
    for op in ops_in(kernel, Op):
        if isinstance(op, tile.LoopOp):
            yield 2
        elif (
            isinstance(op, tile.TensorOp)
            and op.role.data is not Role.TEMPORARY
            and op.symbol.data not in tables
        ):
            yield len(op.type.data.dims)
        elif isinstance(op, tile.MatmulOp | tile.MapOp | tile.GatherOp):
            yield (
                sum(not dim.is_unit for dim in tensor_of(op.result).dims) + isinstance(op, tile.MatmulOp) * 2
            )


def _widened(kernel: tile.KernelOp) -> dict[str, str]:
    """Each temporary that copies a block float, and its source. It must have that one's layout."""
    found: dict[str, str] = {}
    for store in ops_in(kernel, tile.StoreOp):
        source, name = producer(store.value), store.destination.data.symbol
        if isinstance(source, tile.MapOp) and source.function.name == "copy":
            source = producer(source.inputs[0])
        is_temporary = kernel.tensors[name].role.data is Role.TEMPORARY
        if is_temporary and isinstance(source, tile.LoadOp) and dtype_of(source.result).is_block_float:
            found[name] = source.tensor.data
    return found


def natural_layouts(kernel: tile.KernelOp, choices: Choices) -> dict[str, Layout]:
    """A kernel of nothing but vectors stores them flat, and so fills its tiles. So does any table."""
    shapes = {name: op.type.data.shape for name, op in kernel.tensors.items()}
    long = {name for name, shape in shapes.items() if len(shape) == 1 and shape[0] > TILE}
    pinned_tiled = any(choices.peek(Kind.LAYOUT, name, Layout.FLAT) == Layout.TILED for name in long)
    tables = _tables(kernel)
    flat = long if max(_ranks(kernel, tables), default=0) <= 1 and not pinned_tiled else long & tables
    return {name: Layout.FLAT if name in flat else Layout.TILED for name in shapes}


def place_tensors(kernel: tile.KernelOp, choices: Choices) -> None:
    tensors, naturals, widened = kernel.tensors, natural_layouts(kernel, choices), _widened(kernel)
    for name, op in tensors.items():
        layout = natural = tensors[widened[name]].layout.data if name in widened else naturals[name]
        if len(op.type.data.dims) == 1 or choices.peek(Kind.LAYOUT, name, natural) is not natural:
            layout = choices.ask(Kind.LAYOUT, name, natural)
        op.layout = LayoutAttr(natural if layout is Layout.ROW_MAJOR else layout)
        op.row_major = flag(layout is Layout.ROW_MAJOR)
        op.memory = MemoryAttr(choices.ask(Kind.PLACE, name, Memory()))
        _check_layout(op, choices)
        _check_shards(op, kernel, choices)


def _check_layout(op: tile.TensorOp, choices: Choices) -> None:
    name, storage = op.symbol.data, op.storage
    span = choices.span(Kind.LAYOUT, name)
    if storage.layout is Layout.FLAT and len(storage.tensor.dims) != 1:
        raise error(f"`{name}` is not a vector, so it cannot be flat", span)
    if not storage.row_major:
        return
    if op.role.data is Role.TEMPORARY:
        raise error(f"`{name}` is not an argument, so it cannot be row-major", span, "leave it in tiles")
    if storage.tensor.dtype.is_block_float:
        raise error(
            f"`{name}` is {storage.tensor.dtype}, which exists only in tiles", span, "declare it bf16"
        )
    if storage.memory.shards:
        raise error(f"`{name}` cannot be both row-major and sharded", span, "place it in `dram` or `l1`")


def _check_shards(op: tile.TensorOp, kernel: tile.KernelOp, choices: Choices) -> None:
    shards, name = op.memory.data.shards, op.symbol.data
    if shards is None:
        return
    span, width = choices.span(Kind.PLACE, name), op.storage.tile_grid[-1]
    count = ceil_div(op.storage.pages // width, shards.tiles[0]) * ceil_div(width, shards.tiles[1])
    (x, y), (most_x, most_y) = shards.grid, kernel.target.max_grid
    if x > most_x or y > most_y:
        raise error(
            f"{kernel.target.name} has no {x}x{y} grid", span, f"it has {most_x}x{most_y} cores at most"
        )
    if count > x * y:
        raise error(
            f"`{name}` has {count} such shards, but the grid has {x * y} cores", span, "use larger shards"
        )
